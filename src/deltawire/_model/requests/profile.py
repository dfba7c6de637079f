"""What one server does differently from its protocol's own API, as plain data."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache
from operator import attrgetter
from typing import Any, Self, TypeAlias

from deltawire._base.settings import (
    FLAG,
    TABLE,
    TEXT,
    TEXTS,
    Rule,
    at_least,
    check,
    list_of,
    one_of,
)
from deltawire._model.protocol import PROTOCOLS
from deltawire._servers.profiles import SERVERS

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
SAMPLING_FIELDS = (
    "temperature",
    "top_p",
    "top_k",
    "seed",
    "frequency_penalty",
    "presence_penalty",
    "logit_bias",
)
# Each alphabet for call ids, with the characters that it refuses.
ID_CHARACTERS = {"any": None, "word": "[^A-Za-z0-9_-]", "alphanumeric": "[^A-Za-z0-9]"}
MIN_THINKING_BUDGET = 1024


@dataclass(frozen=True, slots=True, kw_only=True)
class Profile:
    """The defaults describe the API of the protocol's vendor; None stands for that API's rule.

    Within one protocol, a key that is left at its default changes nothing, but see
    `orders_results`.
    """

    mid_conversation_system: bool = True
    developer_role: bool = True
    user_after_tool: bool = True
    ordered_results: bool | None = None
    several_prefills: bool = True
    text_parts: bool = True
    images: bool = True
    image_urls: bool = True
    files: bool = True
    file_part: str | None = None
    audio: bool = True
    result_media: bool = True
    thinking_parts: bool = True
    json_schema: bool = True
    drop_attribution: bool = False
    drop_web_search: bool = False
    prefill_field: str | None = None
    max_tokens_field: str | None = None
    max_output_tokens: int | None = None
    default_max_tokens: int = 16384
    sampling: Sequence[str] | None = None
    thinking: str | None = None
    thinking_field: str | None = None
    thinking_budgets: Mapping[str, int] = field(default_factory=dict)
    efforts: Sequence[str] | None = None
    reasoning_replay: bool | None = None
    reasoning_field: str = "reasoning_content"
    think_tags: bool = True
    states_stop_reason: bool = True
    cache_field: str | None = None
    auto_cache: str | None = None
    freeform_tools: bool | None = None
    tool_choice: str = "allowed_tools"
    max_tools: int | None = None
    unsigned_call_fields: Mapping[str, Any] = field(default_factory=dict)
    id_characters: str | None = None
    id_min_length: int = 1
    id_max_length: int | None = None
    ignored_fields: Sequence[str] = ()
    rejected_fields: Sequence[str] = ()
    renamed_fields: Mapping[str, str] = field(default_factory=dict)
    extra_fields: Mapping[str, Any] = field(default_factory=dict)
    rejected_tools: Sequence[str] = ()
    rejected_keywords: Sequence[str] = ()
    protocols: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for entry in fields(self):
            rule, value = _RULES.get(entry.name, FLAG), getattr(self, entry.name)
            if not (value is None and entry.default is None):
                check(rule, **{f"profile key {entry.name!r}": value})
        if self.id_min_length > (self.id_max_length or 64):
            raise ValueError("profile key 'id_min_length' is above 'id_max_length'")
        for protocol, table in self.protocols.items():
            _check_keys(table)
            self.for_protocol(PROTOCOLS[protocol].name)

    @classmethod
    def from_dict(cls, table: Mapping[str, Any]) -> Self:
        """Build a profile from a TOML table or JSON object; a bad key raises ValueError.

        `extends` names the built-in profile that gives the keys which the table leaves out.
        """
        _check_keys(table, "extends", "protocols")
        own = {key: table[key] for key in table if key != "extends"}
        if "extends" not in table:
            return cls(**own)
        check(one_of(*SERVERS), **{"profile key 'extends'": table["extends"]})
        base = SERVERS[table["extends"]].table()
        protocols = dict(cls(**own).protocols)
        for protocol, keys in base["protocols"].items():
            inherited = {key: keys[key] for key in keys if key not in own}
            protocols[protocol] = {**inherited, **protocols.get(protocol, {})}
        base.update(own, protocols=protocols)
        return cls(**base)

    def orders_results(self) -> bool:
        """Whether a request that stays in its protocol gets its results in call order.

        Only the vendors are known to pair results by id, and a profile that says nothing of
        requests describes a vendor.
        """
        if self.ordered_results is None:
            return _request_keys(self) != _request_keys(_VENDOR)
        return self.ordered_results

    def for_protocol(self, protocol: str) -> Self:
        """The profile with that protocol's entry of `protocols` applied."""
        if not self.protocols:
            return self
        return replace(self, protocols={}, **self.protocols.get(protocol, {}))


ProfileLike: TypeAlias = Profile | Mapping[str, Any] | str


def resolve_profile(profile: ProfileLike, protocol: str) -> Profile:
    """What a built-in name, a table or a profile says of one protocol."""
    if isinstance(profile, str):
        return _built_in(profile, protocol)
    if type(profile) is not Profile and isinstance(profile, Mapping):  # The second test is slow.
        profile = Profile.from_dict(profile)
    if not isinstance(profile, Profile):
        raise ValueError("a profile is a name, a table or a Profile")
    return profile.for_protocol(protocol)


def load_profile(name_or_path: str | os.PathLike[str]) -> Profile:
    """The built-in profile of that name, or else the one in that TOML file. Raises ValueError."""
    import tomllib  # slow to import, and only files need it

    name = os.fspath(name_or_path)
    if name in SERVERS:
        return Profile(**SERVERS[name].table())
    try:
        with open(name, encoding="utf-8-sig") as file:
            return Profile.from_dict(tomllib.loads(file.read()))
    except OSError as error:
        known = f"the built-in profiles are {', '.join(SERVERS)}"
        raise ValueError(f"cannot read {name}: {error.strerror}; {known}") from None
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


@cache
def _built_in(name: str, protocol: str) -> Profile:
    if name not in SERVERS:
        raise ValueError(f"unknown profile {name!r}: the built-in ones are {', '.join(SERVERS)}")
    return load_profile(name).for_protocol(protocol)


def _check_keys(table: Mapping[str, Any], *others: str) -> None:
    names = [*(entry.name for entry in fields(Profile) if entry.name != "protocols"), *others]
    for key in table:
        if key not in names:
            raise ValueError(f"unknown profile key {key!r}: the keys are {', '.join(names)}")


def _are_budgets(value: Any) -> bool:
    fits = at_least(MIN_THINKING_BUDGET).fits
    return TABLE.fits(value) and all(key in EFFORTS and fits(value[key]) for key in value)


def _table_of(rule: Rule, plural: str) -> Rule:
    return Rule(f"a table of {plural}", lambda v: TABLE.fits(v) and all(map(rule.fits, v.values())))


def _is_json(value: Any) -> bool:
    """TOML also has dates."""
    if isinstance(value, dict | list | tuple):
        return all(map(_is_json, value.values() if isinstance(value, dict) else value))
    return value is None or isinstance(value, str | int | float)


_RULES = {
    "file_part": one_of("file", "document_url", "image_url"),
    "prefill_field": one_of("prefix", "continue_final_message"),
    "max_tokens_field": one_of("max_completion_tokens", "max_tokens"),
    "sampling": list_of(one_of(*SAMPLING_FIELDS), ", ".join(SAMPLING_FIELDS)),
    "thinking": one_of("adaptive", "budget", "none"),
    "thinking_field": one_of("thinking", "reasoning"),
    "thinking_budgets": Rule(
        f"a table from efforts to {MIN_THINKING_BUDGET} or more", _are_budgets
    ),
    "efforts": list_of(one_of(*EFFORTS), ", ".join(EFFORTS)),
    "reasoning_field": one_of("reasoning_content", "reasoning"),
    "cache_field": one_of("cache_control", "prompt_cache_breakpoint", "none"),
    "auto_cache": one_of("request", "block", "none"),
    "tool_choice": one_of("allowed_tools", "named", "required", "auto"),
    "id_characters": one_of(*ID_CHARACTERS),
    "id_max_length": at_least(6),
    "renamed_fields": _table_of(TEXT, "strings"),
    "protocols": _table_of(TABLE, "tables"),
    **dict.fromkeys(
        ("max_output_tokens", "default_max_tokens", "max_tools", "id_min_length"), at_least(1)
    ),
    **dict.fromkeys(
        ("ignored_fields", "rejected_fields", "rejected_tools", "rejected_keywords"), TEXTS
    ),
    **dict.fromkeys(
        ("extra_fields", "unsigned_call_fields"), _table_of(Rule("", _is_json), "JSON values")
    ),
}
_VENDOR = Profile()
_REPLY_KEYS = ("think_tags", "states_stop_reason")
_request_keys = attrgetter(*(key.name for key in fields(Profile) if key.name not in _REPLY_KEYS))
