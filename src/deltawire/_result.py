"""Everything that a stream delivered."""

from dataclasses import dataclass, field
from typing import Any

from deltawire._core import Part, ToolCall, Usage
from deltawire._errors import ErrorInfo
from deltawire._vocabulary import PartKind, State, StopReason


@dataclass(slots=True)
class Result:
    """What has arrived so far. Check `state` before trusting that it is all there is.

    The properties describe choice 0; `parts` holds every choice, in order of arrival.
    """

    state: State
    protocol: str | None = None
    id: str | None = None
    model: str | None = None
    created: int | None = None
    parts: list[Part] = field(default_factory=list)
    stop_reason: StopReason | None = None
    raw_stop_reason: str | None = None
    usage: Usage = field(default_factory=Usage)
    error: ErrorInfo | None = None
    quirks: list[str] = field(default_factory=list)
    unknown_events: list[str] = field(default_factory=list)
    native: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def text(self) -> str:
        """The answer, without reasoning or refusal."""
        return self._joined(PartKind.TEXT)

    @property
    def reasoning(self) -> str:
        return self._joined(PartKind.REASONING)

    @property
    def refusal(self) -> str:
        return self._joined(PartKind.REFUSAL)

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The calls whose end arrived with valid arguments."""
        return [call for call in self._calls() if call.state is State.COMPLETED]

    @property
    def dropped_calls(self) -> list[ToolCall]:
        """The calls that must not run, each with its `state`, `reason` and `raw_arguments`."""
        return [call for call in self._calls() if call.reason and not call.duplicate]

    def _joined(self, kind: PartKind) -> str:
        return "".join([part.text for part in self.parts if part.kind is kind and not part.choice])

    def _calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall) and not part.choice]
