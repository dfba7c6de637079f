"""Filling in the events that a server, writing its own, may leave out."""

from deltawire._core import (
    ArgumentsDelta,
    Delta,
    Event,
    Part,
    PartEnded,
    PartStarted,
    ReasoningDelta,
    RefusalDelta,
    StreamEnded,
    StreamStarted,
    TextDelta,
    ToolCall,
    ToolCallCompleted,
    ToolCallDropped,
    ToolCallStarted,
)
from deltawire._vocabulary import PartKind, State

_KINDS: dict[type, PartKind] = {
    TextDelta: PartKind.TEXT,
    RefusalDelta: PartKind.REFUSAL,
    ReasoningDelta: PartKind.REASONING,
}


class OwnEvents:
    def __init__(self) -> None:
        self.started = False
        self.open: dict[int, tuple[PartStarted | ToolCallStarted, list[str]]] = {}

    def complete(self, event: Event) -> list[Event]:
        """The event, after whatever should have come before it."""
        if not isinstance(event, Event):
            raise TypeError(f"expected an event, not {type(event).__name__}")
        before: list[Event] = []
        failed_at_once = isinstance(event, StreamEnded) and event.state != State.COMPLETED
        if not self.started and not isinstance(event, StreamStarted) and not failed_at_once:
            before.append(StreamStarted())
        self.started = True
        match event:
            case PartStarted() | ToolCallStarted():
                self.open[event.index] = (event, [])
            case Delta():
                before += self._add(event)
            case PartEnded(index, part):
                start = PartStarted(index, part.kind, part.choice, part.raw_kind, part.native)
                delta = next((type_ for type_, kind in _KINDS.items() if kind is part.kind), None)
                before += self._catch_up(start, delta, part.text)
            case ToolCallCompleted(index, call):
                opening = ToolCallStarted(
                    index, call.id, call.name, call.namespace, call.free_form, call.choice
                )
                before += self._catch_up(opening, ArgumentsDelta, call.raw_arguments)
            case ToolCallDropped(index):
                self.open.pop(index, None)
            case StreamEnded(state):
                before += [_ending(*entry, state) for entry in self.open.values()]
                self.open.clear()
        return [*before, event]

    def _add(self, delta: Delta) -> list[Event]:
        before: list[Event] = []
        if delta.index not in self.open:
            if type(delta) not in _KINDS:
                raise ValueError(
                    f"{type(delta).__name__} for part {delta.index}, which is not open"
                )
            start = PartStarted(delta.index, _KINDS[type(delta)], delta.choice)
            self.open[delta.index] = (start, [])
            before.append(start)
        opened = self.open[delta.index][0]
        kind = opened.kind if isinstance(opened, PartStarted) else PartKind.TOOL_CALL
        wanted = PartKind.TOOL_CALL if type(delta) is ArgumentsDelta else _KINDS.get(type(delta))
        if wanted not in (kind, None):
            raise ValueError(f"{type(delta).__name__} for part {delta.index}, which is {kind}")
        self.open[delta.index][1].append(delta.text)
        return before

    def _catch_up(
        self, start: PartStarted | ToolCallStarted, delta: type[Delta] | None, whole: str
    ) -> list[Event]:
        known = self.open.pop(start.index, None)
        before: list[Event] = [] if known else [start]
        sent = "".join(known[1]) if known else ""
        if not whole.startswith(sent):
            raise ValueError(f"part {start.index} ends with other text than its deltas brought")
        if delta and len(whole) > len(sent):
            before.append(delta(start.index, whole[len(sent) :], start.choice))
        return before


def _ending(start: PartStarted | ToolCallStarted, texts: list[str], state: State) -> Event:
    text, index, choice = "".join(texts), start.index, start.choice
    if isinstance(start, PartStarted):
        part = Part(start.kind, text, index=index, choice=choice, native=start.native, state=state)
        return PartEnded(index, part)
    call = ToolCall(
        start.id,
        start.name,
        None,
        raw_arguments=text,
        reason="cut",
        index=index,
        choice=choice,
        state=State.FAILED,
    )
    return ToolCallDropped(index, call)
