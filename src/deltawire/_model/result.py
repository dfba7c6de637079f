"""`Result`, which holds everything that a stream delivered, and the rule for joining reasoning."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar, overload

from deltawire._base.enums import PartKind, ProtocolName, State, StopReason
from deltawire._base.errors import ErrorInfo
from deltawire._base.losses import Loss
from deltawire._base.reprs import short_repr
from deltawire._core import Part, ToolCall, Usage, joined_text

GAP = "\n\n"


class ReasoningGaps:
    """Follows the reasoning parts of one choice, and says what goes between their texts.

    Two summaries such as "**Planning**" and "**Checking**" must not run together, so a blank line
    separates one block, item or summary from the next. But a server may also have just one string,
    which the answer interrupts, even within a word. Those parts have no native data and never stand
    side by side. They are joined as they came.
    """

    __slots__ = ("_ends_blank", "_index", "_is_item")

    def __init__(self) -> None:
        self._index = -1  # of the latest part with text
        self._ends_blank = True
        self._is_item = True

    def begin(self, index: int) -> str:
        """Note that a part's text begins, and return what goes before it."""
        is_apart = self._is_item or index == self._index + 1
        gap = GAP if is_apart and not self._ends_blank else ""
        # If the next part begins while this one is open, the two are separate.
        self._index, self._ends_blank, self._is_item = index, False, True
        return gap

    def end(self, part: Part) -> None:
        """Note that a part has ended."""
        if part.index == self._index:
            self._ends_blank = part.text[-1:].isspace()
            self._is_item = part.native is not None or part.opaque is not None or part.continued

    def before(self, part: Part) -> str:
        """Take a whole part that has text, and return what goes before it."""
        gap = self.begin(part.index)
        self.end(part)
        return gap


# The quirk of a reply with a part that its server disowned, and that is no part of the answer.
BLOCK_INCOMPLETE = "block_incomplete"
Model = TypeVar("Model")
_TEXT, _CALL, _COMPLETED = PartKind.TEXT, PartKind.TOOL_CALL, State.COMPLETED


class Shown(NamedTuple):
    """How a translated reply ended for its client, where that is not how the upstream's did."""

    error: ErrorInfo | None
    stop_reason: StopReason | None
    choice: int  # the one whose calls were meant for the client
    has_calls: bool  # whether the client may run those


@short_repr()
@dataclass(slots=True)
class Result:
    """What has arrived so far. Check `state` before trusting that it is all there is.

    The properties describe choice 0; `parts` holds every choice, in order of arrival.

    `error` is set if the stream failed or was disconnected. A tool that the provider ran is a
    native part, and never a call. `native` has the response's fields that have no neutral form,
    such as the `stop_sequence` that matched. `unknown_events` has the types of unknown events, and
    `native_events` their data. `losses` says what could not be kept or had to be supplied.

    If a server sends a token count twice, `usage` has the later, but a zero never replaces a count.
    """

    state: State
    protocol: ProtocolName | None = None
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
    native_events: list[bytes] = field(default_factory=list, repr=False)
    further_stops: dict[int, tuple[StopReason, str | None]] | None = field(default=None, repr=False)
    text_kept: bool = field(default=True, repr=False)
    losses: tuple[Loss, ...] = field(default=(), repr=False)
    choice_index: int = field(default=0, repr=False)
    _shown: Shown | None = field(default=None, repr=False, compare=False)  # for a summary

    _json_attributes = ("text", "reasoning", "refusal", "tool_calls", "dropped_calls")

    def choice(self, index: int) -> "Result":
        """The same result, with its properties and stop reasons describing another choice."""
        stops = {**(self.further_stops or {})}
        if self.stop_reason is not None:
            stops[self.choice_index] = (self.stop_reason, self.raw_stop_reason)
        stop, raw_stop = stops.pop(index, (None, None))
        return replace(
            self,
            choice_index=index,
            stop_reason=stop,
            raw_stop_reason=raw_stop,
            further_stops=stops or None,
        )

    @property
    def text(self) -> str:
        """The answer, without reasoning or refusal."""
        parts = self.parts
        if self.quirks and BLOCK_INCOMPLETE in self.quirks and self.state is _COMPLETED:
            parts = [part for part in parts if part.state is _COMPLETED]
        return joined_text(parts, _TEXT, self.choice_index)

    @property
    def reasoning(self) -> str:
        """The reasoning, with a blank line between items that would otherwise run together."""
        gaps, texts = ReasoningGaps(), []
        for part in self.parts:
            is_wanted = part.kind is PartKind.REASONING and part.choice == self.choice_index
            if is_wanted and (text := part.text):
                gap = gaps.before(part)
                texts.append(text if text.startswith(GAP) else gap + text)
        return "".join(texts)

    @property
    def refusal(self) -> str:
        """The text in which the model declined to answer, or an empty string."""
        return joined_text(self.parts, PartKind.REFUSAL, self.choice_index)

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The calls whose end arrived with valid arguments.

        A failed stream can have some, so check `state` before you run them. Empty or null arguments
        mean `{}`, unless a limit may have cut them or no stop reason came.
        """
        calls: list[Any] = []
        for part in self.parts:
            if part.kind is _CALL and part.state is _COMPLETED and part.choice == self.choice_index:
                calls.append(part)
        return calls

    @property
    def dropped_calls(self) -> list[ToolCall]:
        """The calls that must not run, each with its `state`, `reason` and `raw_arguments`.

        - `cut`: a limit may have cut it, its server marked it incomplete, or the stop revoked it.
        - `superseded`: another model took over the turn. The later calls stand.
        - `invalid_json`, `not_an_object`, `missing_name`: it was finished, and is no valid call.
        - `conflicting_arguments`: its final form contradicts its deltas.
        - `stream_failed`, `stream_disconnected`: the stream ended first.
        """
        calls: list[Any] = []
        for part in self.parts:
            is_dropped = isinstance(part, ToolCall) and part.reason and not part.duplicate
            if is_dropped and part.choice == self.choice_index:
                calls.append(part)
        return calls

    @overload
    def parse(self, model: type[Model]) -> Model: ...
    @overload
    def parse(self, model: object) -> Any: ...
    def parse(self, model: object) -> Any:
        """The answer, validated against a JSON Schema or any type that pydantic takes.

        Raises `InvalidAnswer` for a cut, a token limit, a refusal, other text or a mismatch.

        A type needs the `pydantic` extra. Nothing is repaired, and a schema's `$ref` is never
        fetched.
        """
        from deltawire._model.answers import parse_answer

        return parse_answer(self, model)

    def as_dict(self) -> dict[str, Any]:
        """The fields and properties as plain JSON values, with "Result" under "type"."""
        from deltawire._base.json_form import as_dict

        return as_dict(self)
