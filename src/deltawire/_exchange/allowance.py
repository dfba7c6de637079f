"""`Allowance`, which says what one client of a gateway may do. `gateway/_shares.py` enforces it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from deltawire._base.settings import FLAG, TEXTS, at_least, check_settings, setting
from deltawire._exchange.routing import model_pattern


@dataclass(kw_only=True)
class Allowance:
    """One client's limits, which all its keys share. None is no limit."""

    models: Sequence[str] | None = field(
        default=None,
        metadata=setting(TEXTS, "The names that it may ask for, or patterns with * and ?"),
    )
    requests_per_minute: int | None = field(
        default=None, metadata=setting(at_least(1), "How many requests it may make in a minute")
    )
    tokens_per_day: int | None = field(
        default=None,
        metadata=setting(at_least(1), "How many input and output tokens it may use in 24 hours"),
    )
    monitoring: bool = field(
        default=False, metadata=setting(FLAG, "Whether /metrics shows it every client's series")
    )

    def __post_init__(self) -> None:
        check_settings(self)
        self._patterns = [model_pattern(each) for each in self.models or ()]
        self.is_counted = bool(self.requests_per_minute or self.tokens_per_day)
        self.is_limited = self.is_counted or self.models is not None

    def allows(self, model: str) -> bool:
        """Whether the client may ask for a model by this name."""
        return self.models is None or any(each.match(model) for each in self._patterns)
