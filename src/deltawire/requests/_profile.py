"""What one server does differently from its protocol's own API, as plain data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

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
    """The defaults describe the API of the protocol's vendor; None stands for that API's rule."""

    mid_conversation_system: bool = True
    developer_role: bool = True
    text_parts: bool = True
    drop_attribution: bool = False
    max_tokens_field: str = "max_completion_tokens"
    default_max_tokens: int = 16384
    sampling: Sequence[str] | None = None
    thinking: str = "adaptive"
    thinking_budgets: Mapping[str, int] = field(default_factory=dict)
    efforts: Sequence[str] | None = None
    reasoning_replay: bool | None = None
    reasoning_field: str = "reasoning_content"
    freeform_tools: bool | None = None
    id_characters: str | None = None
    id_min_length: int = 1
    id_max_length: int | None = None
    ignored_fields: Sequence[str] = ()
    rejected_fields: Sequence[str] = ()
    rejected_keywords: Sequence[str] = ()

    def __post_init__(self) -> None:
        for entry in fields(self):
            value = getattr(self, entry.name)
            expected, fits = _RULES.get(entry.name, _FLAG)
            if not (value is None and entry.default is None) and not fits(value):
                raise ValueError(f"profile key {entry.name!r} must be {expected}, not {value!r}")
        if self.id_min_length > (self.id_max_length or 64):
            raise ValueError("profile key 'id_min_length' is above 'id_max_length'")

    @classmethod
    def from_dict(cls, table: Mapping[str, Any]) -> Self:
        """Build a profile from a TOML table or JSON object; a bad key raises ValueError."""
        names = [entry.name for entry in fields(cls)]
        for key in table:
            if key not in names:
                raise ValueError(f"unknown profile key {key!r}: the keys are {', '.join(names)}")
        return cls(**table)


_Rule = tuple[str, Callable[[Any], bool]]


def _one_of(*choices: str) -> _Rule:
    return f"one of {', '.join(choices)}", lambda value: value in choices


def _list_of(*choices: str) -> _Rule:
    def fits(value: Any) -> bool:
        return isinstance(value, list | tuple) and all(
            isinstance(entry, str) and (not choices or entry in choices) for entry in value
        )

    return f"a list of {', '.join(choices) or 'strings'}", fits


def _at_least(least: int) -> _Rule:
    return f"an integer from {least}", lambda value: type(value) is int and least <= value < 1 << 31


def _are_budgets(value: Any) -> bool:
    fits = _at_least(MIN_THINKING_BUDGET)[1]
    return isinstance(value, Mapping) and all(key in EFFORTS and fits(value[key]) for key in value)


_FLAG: _Rule = ("true or false", lambda value: isinstance(value, bool))
_RULES: dict[str, _Rule] = {
    "max_tokens_field": _one_of("max_completion_tokens", "max_tokens"),
    "default_max_tokens": _at_least(1),
    "sampling": _list_of(*SAMPLING_FIELDS),
    "thinking": _one_of("adaptive", "budget", "none"),
    "thinking_budgets": (f"a table from efforts to {MIN_THINKING_BUDGET} or more", _are_budgets),
    "efforts": _list_of(*EFFORTS),
    "reasoning_field": _one_of("reasoning_content", "reasoning"),
    "id_characters": _one_of(*ID_CHARACTERS),
    "id_min_length": _at_least(1),
    "id_max_length": _at_least(6),
    "ignored_fields": _list_of(),
    "rejected_fields": _list_of(),
    "rejected_keywords": _list_of(),
}
