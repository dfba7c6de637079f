"""What one server does differently from its protocol's own API, as plain data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

from deltawire._model.settings import FLAG, TABLE, TEXTS, Rule, at_least, check, list_of, one_of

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
            rule, value = _RULES.get(entry.name, FLAG), getattr(self, entry.name)
            if not (value is None and entry.default is None):
                check(rule, **{f"profile key {entry.name!r}": value})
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


def _are_budgets(value: Any) -> bool:
    fits = at_least(MIN_THINKING_BUDGET).fits
    return TABLE.fits(value) and all(key in EFFORTS and fits(value[key]) for key in value)


_RULES = {
    "max_tokens_field": one_of("max_completion_tokens", "max_tokens"),
    "default_max_tokens": at_least(1),
    "sampling": list_of(one_of(*SAMPLING_FIELDS), ", ".join(SAMPLING_FIELDS)),
    "thinking": one_of("adaptive", "budget", "none"),
    "thinking_budgets": Rule(
        f"a table from efforts to {MIN_THINKING_BUDGET} or more", _are_budgets
    ),
    "efforts": list_of(one_of(*EFFORTS), ", ".join(EFFORTS)),
    "reasoning_field": one_of("reasoning_content", "reasoning"),
    "id_characters": one_of(*ID_CHARACTERS),
    "id_min_length": at_least(1),
    "id_max_length": at_least(6),
    **dict.fromkeys(("ignored_fields", "rejected_fields", "rejected_keywords"), TEXTS),
}
