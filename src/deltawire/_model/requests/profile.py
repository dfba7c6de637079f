"""A profile: what one server does differently from its protocol's own API, as plain data.

    extends = "vllm"
    images = false
    protocols.chat.max_tokens_field = "max_tokens"

Each key is declared once, as a field of `Profile` with its default, the rule for its values and its
meaning. The checks on a profile and docs/reference/profiles.md come from those declarations.

To add a key, declare it here, and give it a function and a row as `fitter.py` describes.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple, Self, TypeAlias

from deltawire._base.reprs import short_repr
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
from deltawire._model.replies.decoder import FAILURE_SIGNS
from deltawire._model.requests.neutral import SAMPLING_SETTINGS
from deltawire._servers.profiles import SERVERS

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
# Each alphabet for call ids, with the characters that it refuses.
ID_CHARACTERS = {"any": None, "word": "[^A-Za-z0-9_-]", "alphanumeric": "[^A-Za-z0-9]"}
MIN_THINKING_BUDGET = 1024
MIN_DESCRIPTION_LENGTH = 128


class ProfileKey(NamedTuple):
    """The declaration of one profile key."""

    default: Any
    rule: Rule  # what a value must be
    meaning: str  # the manual's description
    shown: str  # the manual's words for the default, where the value alone would mislead

    def shown_default(self) -> str:
        """The default as the manual gives it."""
        if self.shown or self.default is None:
            return self.shown or "unset"
        if isinstance(self.default, str):
            return f"`{self.default}`"
        return "empty" if self.default in ((), {}) else str(self.default).lower()


def _key(default: Any, rule: Rule, meaning: str, shown: str = "") -> Any:
    """A dataclass field that carries its `ProfileKey`."""
    metadata = {"key": ProfileKey(default, rule, meaning, shown)}
    if default == {}:
        return field(default_factory=dict, metadata=metadata)
    return field(default=default, metadata=metadata)


def _some_of(choices: Sequence[str]) -> Rule:
    return list_of(one_of(*choices), ", ".join(choices))


def _form(key: str, *others: str) -> Rule:
    """The rule for a key that chooses a form on the wire. The protocols say which there are."""
    return one_of(*PROTOCOLS.forms(key), *others)


def _are_budgets(value: Any) -> bool:
    fits = at_least(MIN_THINKING_BUDGET).fits
    return TABLE.fits(value) and all(key in EFFORTS and fits(value[key]) for key in value)


def _table_of(rule: Rule, plural: str) -> Rule:
    return Rule(f"a table of {plural}", lambda v: TABLE.fits(v) and all(map(rule.fits, v.values())))


def _is_json(value: Any) -> bool:
    """Whether a value can be written as JSON. One from TOML may hold a date, which cannot."""
    if isinstance(value, dict | list | tuple):
        return all(map(_is_json, value.values() if isinstance(value, dict) else value))
    return value is None or isinstance(value, str | int | float)


_BUDGETS = Rule(f"a table from efforts to {MIN_THINKING_BUDGET} or more", _are_budgets)
_JSON_FIELDS = _table_of(Rule("", _is_json), "JSON values")


@short_repr("extra_fields", "unsigned_call_fields", "protocols")
@dataclass(frozen=True, slots=True, kw_only=True)
class Profile:
    """What one server does differently from the API of its protocol's vendor.

    The defaults describe that API, and None stands for whatever it does in the protocol at hand.
    Within one protocol, a key that is left at its default changes nothing, except for
    `ordered_results`. docs/reference/profiles.md explains each key.
    """

    mid_conversation_system: bool = _key(
        True,
        FLAG,
        "The server takes system messages after the first. If not, they become marked user text.",
    )
    developer_role: bool = _key(
        True, FLAG, "The server takes the `developer` role. Messages never does."
    )
    ordered_results: bool | None = _key(
        None,
        FLAG,
        "Within one protocol, put results in the order of their calls, since many templates show "
        "the model no ids. Unset means true as soon as the profile has any key about requests. "
        "Conversion always does so.",
        shown="unset; false for `openai` and `anthropic`",
    )
    several_prefills: bool = _key(
        True, FLAG, "A Chat request may end on several assistant messages. If not, they are joined."
    )
    user_after_tool: bool = _key(
        True,
        FLAG,
        "In Chat and Messages, the user's words may follow a tool result. If not, a short "
        "assistant note goes between.",
    )
    text_parts: bool = _key(
        True,
        FLAG,
        "Content may be an array of texts. If not, they are joined by blank lines. "
        "In Responses that concerns only results.",
    )
    images: bool = _key(True, FLAG, "The model reads images. If not, each becomes a marker.")
    image_urls: bool = _key(True, FLAG, "The server fetches an image by its URL.")
    files: bool = _key(
        True,
        FLAG,
        "The server takes files. If not, a text file becomes text, and any other a marker.",
    )
    file_part: str | None = _key(
        None,
        _form("file_part"),
        "The Chat part for a file: `file`, `document_url` or `image_url`.",
    )
    audio: bool = _key(True, FLAG, "The server takes audio.")
    result_media: bool = _key(
        True,
        FLAG,
        "A tool result may keep its media. If not, that moves to a user message, as it always "
        "does in conversion to Chat.",
    )
    thinking_parts: bool = _key(True, FLAG, "The server takes Mistral's `thinking` parts.")
    json_schema: bool = _key(
        True,
        FLAG,
        "The answer's format can be a schema. If not, the schema goes in the prompt, and Chat "
        "gets JSON mode.",
    )
    json_mode: bool = _key(
        True, FLAG, "The server honours the format `json_object`. If not, the prompt asks for JSON."
    )
    prefill_field: str | None = _key(
        None,
        _form("prefill_field"),
        "How Chat continues an assistant's turn: `prefix` or `continue_final_message`.",
    )
    web_search: bool | None = _key(
        None,
        FLAG,
        "The server runs its protocol's web search, so another protocol's is sent to "
        "it. Unset, only a search whose reply is checked is sent, and none to Chat.",
        shown="unset; true where a vendor is known to search, false for local servers",
    )
    drop_web_search: bool = _key(
        False,
        FLAG,
        "In conversion, drop a hosted web search that cannot be sent and is offered beside other "
        "tools, as Codex's is.",
        shown="false; true in every built-in profile",
    )
    drop_attribution: bool = _key(
        False, FLAG, "Leave out Claude Code's changing first line, which defeats prefix caches."
    )
    max_tokens_field: str | None = _key(
        None,
        _form("max_tokens_field"),
        "Chat's token limit, or `max_tokens`.",
        shown="`max_completion_tokens`",
    )
    max_output_tokens: int | None = _key(
        None, at_least(1), "The highest token limit. A higher one is lowered."
    )
    default_max_tokens: int = _key(
        16384, at_least(1), "What Messages is sent when the request has no limit."
    )
    sampling: Sequence[str] | None = _key(
        None,
        _some_of(SAMPLING_SETTINGS),
        'The sampling fields that the server takes, such as `["temperature", "top_k"]`.',
        shown="The SDK's fields; none for Messages",
    )
    thinking: str | None = _key(
        None,
        one_of("adaptive", "budget", "none"),
        "`budget` for Messages models that need `budget_tokens`; `none` sends no reasoning "
        "settings.",
        shown="`adaptive`",
    )
    thinking_field: str | None = _key(
        None,
        _form("thinking_field"),
        "Chat's other reasoning field: DeepSeek's `thinking` switch, or OpenRouter's `reasoning` "
        "budget.",
    )
    thinking_budgets: Mapping[str, int] = _key(
        {},
        _BUDGETS,
        "The budget for each effort, such as `{low = 2048}`. One that does not fit the token "
        "limit becomes half of that.",
    )
    efforts: Sequence[str] | None = _key(
        None,
        _some_of(EFFORTS),
        "The efforts that the server takes. Others become the nearest.",
        shown="The SDK's levels",
    )
    reasoning_replay: bool | None = _key(
        None,
        FLAG,
        "True replays unsigned reasoning text, unless another upstream wrote it. Unset replays, "
        "between protocols, only the upstream's own that led to calls. False replays none.",
    )
    reasoning_field: str = _key(
        PROTOCOLS.forms("reasoning_field")[0],
        _form("reasoning_field"),
        "The field of a Chat message that holds replayed reasoning text: `reasoning_content` or "
        "`reasoning`. While `reasoning_replay` is unset, a server's own text returns as it came.",
    )
    think_tags: bool = _key(
        True, FLAG, "A Chat answer's opening `<think>` block, or the like, is reasoning."
    )
    states_stop_reason: bool = _key(
        True,
        FLAG,
        "The server says why each reply ended. If it never does, set false: a reply that reaches "
        "its protocol's end marker without a reason then counts as whole.",
    )
    states_limit: bool = _key(
        True,
        FLAG,
        "The server says when a reply met its token limit. If not, a Chat stream is asked for its "
        "count, which shows that, and is rewritten for a client that wanted none.",
    )
    failure_signs: Sequence[str] = _key(
        (),
        _some_of(FAILURE_SIGNS),
        "What gives away a failed reply that the server calls finished: a `zero_count` of output "
        "tokens, or a `plain_stop_after_call`. The client then gets the error `failure_unstated`.",
    )
    avoided_protocols: Sequence[str] = _key(
        (),
        _some_of(("responses", "messages")),
        "The protocols in which the server calls a failed reply finished, with no sign. An "
        "upstream of one is asked for its replies in Chat.",
    )
    trims_prompt: bool = _key(
        False,
        FLAG,
        "The server shortens a prompt that is over its window, with no error. One that cannot fit "
        "the upstream's `window` is then refused, and a trimmed one is reported.",
    )
    stream_only: bool = _key(
        False,
        FLAG,
        "Ask for a stream even if the client wants a whole reply, which is then gathered from it.",
    )
    cache_field: str | None = _key(
        None,
        _form("cache_field", "none"),
        "The form of a cache breakpoint: `cache_control`, `prompt_cache_breakpoint` or `none`.",
        shown="The vendor's",
    )
    auto_cache: str | None = _key(
        None,
        one_of("request", "block", "none"),
        "Where a conversation gets `cache_control` unasked: on the `request`, on its last "
        "`block`, or `none`.",
        shown="`request` for Messages; else `none`",
    )
    tool_choice: str = _key(
        "allowed_tools",
        one_of("allowed_tools", "named", "required", "auto"),
        "The richest choice that works: `allowed_tools`, `named`, `required` or `auto`. For a "
        "richer one, only the chosen tools are sent.",
    )
    max_tools: int | None = _key(
        None,
        at_least(1),
        "The most tools in a converted Chat or Responses request.",
        shown="128 for Chat",
    )
    unsigned_call_fields: Mapping[str, Any] = _key(
        {},
        _JSON_FIELDS,
        "Fields for a Chat turn's first call if it lacks them, such as Gemini's placeholder "
        "signature.",
    )
    freeform_tools: bool | None = _key(
        None,
        FLAG,
        "The server takes OpenAI's `custom` tools. Messages never does.",
        shown="Responses only",
    )
    id_characters: str | None = _key(
        None,
        one_of(*ID_CHARACTERS),
        "The alphabet of call ids: `any`, `word` (letters, digits, `_`, `-`) or `alphanumeric`.",
        shown="`any`; `word` for Messages",
    )
    id_min_length: int = _key(1, at_least(1), "The shortest call id.")
    id_max_length: int | None = _key(
        None, at_least(6), "The longest call id.", shown="64; 65536 for Messages"
    )
    ignored_fields: Sequence[str] = _key(
        (),
        TEXTS,
        "Fields that the server accepts but ignores, such as `response_format` or `text.format`. "
        "Each is reported, or refused if it binds the model beyond a token limit, stop sequences "
        "or serial calls.",
    )
    rejected_fields: Sequence[str] = _key(
        (),
        TEXTS,
        "Fields that the server rejects. They are removed, and accounted for as `ignored_fields` "
        "are. `messages.refusal` names a field of each Chat message.",
    )
    renamed_fields: Mapping[str, str] = _key(
        {},
        _table_of(TEXT, "strings"),
        'Fields that the server knows by another name, such as `{seed = "random_seed"}`.',
    )
    extra_fields: Mapping[str, Any] = _key(
        {}, _JSON_FIELDS, "Fields to add to every body. The request's own values win."
    )
    rejected_tools: Sequence[str] = _key(
        (),
        TEXTS,
        "Types of hosted tool to drop within one protocol, unless nothing else is offered.",
    )
    rejected_keywords: Sequence[str] = _key((), TEXTS, "JSON Schema keywords to remove.")
    schema_references: bool = _key(
        True,
        FLAG,
        "The server follows `$ref`. If not, definitions are inlined. In a tool, one that is "
        "recursive or would make the schema five times as long is described instead.",
    )
    boolean_schemas: bool = _key(
        True, FLAG, "A property's schema may be `true` or `false`. If not, it becomes an object."
    )
    tool_keywords: Sequence[str] | None = _key(
        None,
        TEXTS,
        "The keywords of a tool's parameter that the model is shown. The others move into its "
        "description.",
        shown="All",
    )
    strict_tools: bool = _key(
        True,
        FLAG,
        "The server enforces a strict tool's schema. If not, that is reported, and Messages is "
        "not sent the flag.",
    )
    format_with_tools: bool = _key(
        True,
        FLAG,
        "The model can call tools while the answer has a JSON format. If not, the format moves to "
        "the prompt in such a request, and is not enforced.",
    )
    extended_items: bool = _key(
        True,
        FLAG,
        "The server takes more than functions, messages, reasoning, calls and results. If not, "
        "namespaces, free-form tools, hosted tools and rarer blocks are treated within Responses "
        "and Messages as in conversion.",
    )
    hosted_tools: Sequence[str] = _key(
        (),
        TEXTS,
        "How the types begin of the hosted tools that stay although `extended_items` is false.",
    )
    stored_responses: bool = _key(
        True,
        FLAG,
        "The server keeps responses and threads. If not, the gateway's store supplies the history "
        "for `previous_response_id`, and any other handle is refused.",
    )
    error_flags: bool = _key(
        True, FLAG, "The server reads a Messages result's `is_error`. If not, its text says so."
    )
    text_after_results: bool = _key(
        True,
        FLAG,
        "A Messages user message may go on after its results. If not, the rest becomes a message.",
    )
    tool_choice_none: bool = _key(
        True, FLAG, "Messages honours the tool choice `none`. If not, no tool is sent."
    )
    loose_schemas: bool = _key(
        True,
        FLAG,
        "The server takes any valid schema. If not, types, `properties` and `items` are spelled "
        "out, `$schema` is left out, and the forms of older drafts are rewritten.",
    )
    loose_forms: bool = _key(
        True,
        FLAG,
        "Within one protocol, the server works out what a request leaves unsaid. If not, text "
        "parts, functions and calls get their types, Responses gets `input` as a list and its "
        "functions flat, and Messages gets a limit. Values get their JSON types, and a message "
        "with an unknown role becomes marked user text.",
    )
    repeated_roles: bool = _key(
        True, FLAG, "Two neighbouring messages may have one role. If not, they are joined."
    )
    empty_values: bool = _key(
        True,
        FLAG,
        "The server takes nulls, empty lists, blank texts and empty messages. If not, they are "
        "left out, and an empty result gets a marker.",
    )
    unpaired_calls: bool = _key(
        True,
        FLAG,
        "Within one protocol, a call may lack its result, or a result its call. If not, the call "
        "gets an error as its result, and the result becomes user text.",
    )
    any_tool_names: bool = _key(
        True,
        FLAG,
        "Within one protocol, a tool may have any name. If not, it is renamed as in conversion. "
        "Gemini's are left as they are.",
    )
    prefill: bool = _key(
        True,
        FLAG,
        "A request may end on the assistant's words. If not, a user message asks it to go on.",
    )
    system_role: bool = _key(
        True,
        FLAG,
        "The server takes a system message. If not, the prompt becomes Responses' `instructions`, "
        "or marked user text in Chat and Gemini.",
    )
    json_object: bool = _key(
        True,
        FLAG,
        "The server takes the format `json_object`. If not, a schema asks for an object.",
    )
    lone_surrogates: bool = _key(
        True, FLAG, "A text may hold half of a surrogate pair. If not, that becomes U+FFFD."
    )
    instructions_field: bool = _key(
        True, FLAG, "Responses takes `instructions`. If not, they become a system message."
    )
    opening_assistant: bool = _key(
        True,
        FLAG,
        "A history may open on the assistant's turn. If not, a user's marker goes before that.",
    )
    undefined_calls: bool = _key(
        True,
        FLAG,
        "The history may call a tool that the request lacks. If not, such a call and its result "
        "become text.",
    )
    duplicates: bool = _key(
        True,
        FLAG,
        "A tool or an id may occur twice. If not, tools that differ at most in their descriptions "
        "become one, and a later call gets a new id.",
    )
    wrong_labels: bool = _key(
        True, FLAG, "An image may have a wrong media type. If not, it gets the one of its bytes."
    )
    rich_schemas: bool = _key(
        True,
        FLAG,
        "A tool's schema may have any shape. If not, each parameter gets one type or a bare "
        "`anyOf`, a string if it had none. What else it said goes in its description.",
    )
    max_description_length: int | None = _key(
        None,
        at_least(MIN_DESCRIPTION_LENGTH),
        "The most characters in a tool's description. The rest moves to the prompt.",
    )
    required_fields: Sequence[str] = _key(
        (),
        TEXTS,
        "Optional fields that the server demands, and that get a neutral value. Any tool can get "
        "a `description`, a schema's objects `additionalProperties`, and an answer's schema a full "
        "list of `required`. Chat has a result's `name`, `max_tokens`, and the off values of "
        "`reasoning_effort` and `enable_thinking`. Responses has `instructions`, and an item's "
        "`type`, `status`, `summary` and `annotations`. Messages has a calling turn's `thinking`.",
    )
    stated_defaults: Sequence[str] = _key(
        (),
        TEXTS,
        "Fields whose default differs from the vendor's, so that conversion keeps the client's "
        "value even if it is the usual one.",
    )
    silent_content: str | None = _key(
        None,
        one_of("empty", "null"),
        "The content of a Chat turn without words: an `empty` string, or `null` beside calls.",
    )
    broken_arguments: bool = _key(
        True,
        FLAG,
        "An earlier call's arguments may be any text. If not, they become the string field "
        "`invalid_arguments`.",
    )
    kept_reasoning: str = _key(
        "all",
        one_of("all", "live", "none"),
        "Which turns keep their reasoning, even if it is signed: `all`, only the `live` one, or "
        "`none`.",
    )
    forced_call_switches: Sequence[str] = _key(
        (),
        _some_of(PROTOCOLS.forms("forced_call_switches")),
        "How to switch thinking off when a call is forced: by `thinking`, `enable_thinking` or "
        "the `effort`.",
    )
    min_output_tokens: int | None = _key(
        None, at_least(1), "The lowest token limit. A lower one is raised."
    )
    rejected_paths: Sequence[str] = _key(
        (),
        TEXTS,
        "Nested fields to remove, such as `input.*.status`. `*` is each entry of a list, and "
        "`*message` each of that type. A last step such as `*HARM_CATEGORY_HARASSMENT` removes the "
        "entries that have that value.",
    )
    rejected_images: Sequence[str] = _key(
        (), TEXTS, "The SHA-256, in hex, of the URL or base64 text of each image to replace."
    )
    rejected_features: Sequence[str] = _key(
        (), TEXTS, "Values of a client's header, such as `anthropic-beta`, not to pass on."
    )
    protocols: Mapping[str, Mapping[str, Any]] = _key(
        {},
        _table_of(TABLE, "tables"),
        "Keys that hold for one protocol only, such as `protocols.chat.images = false`.",
    )

    def __post_init__(self) -> None:
        for name, key in KEYS.items():
            value = getattr(self, name)
            if value is not key.default:
                check(key.rule, **{f"profile key {name!r}": value})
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
            return _request_keys(self) != _request_keys(VENDOR)
        return self.ordered_results

    def for_protocol(self, protocol: str) -> Self:
        """The profile with that protocol's entry of `protocols` applied."""
        if not self.protocols:
            return self
        return replace(self, protocols={}, **self.protocols.get(protocol, {}))


ProfileLike: TypeAlias = Profile | Mapping[str, Any] | str


def resolve_profile(profile: ProfileLike, protocol: str) -> Profile:
    """The `Profile` for one protocol, from a built-in name, a table of keys or a `Profile`."""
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
    names = [*(name for name in KEYS if name != "protocols"), *others]
    for key in table:
        if key not in names:
            raise ValueError(f"unknown profile key {key!r}: the keys are {', '.join(names)}")


KEYS: dict[str, ProfileKey] = {entry.name: entry.metadata["key"] for entry in fields(Profile)}
VENDOR = Profile()  # the profile of a server that does exactly as its protocol's vendor
_REPLY_KEYS = (
    *("think_tags", "states_stop_reason", "states_limit", "failure_signs", "stream_only"),
    *("avoided_protocols", "trims_prompt"),
)
_request_keys = attrgetter(*(name for name in KEYS if name not in _REPLY_KEYS))
