"""Completing the events that an encoder is given by a caller or by the filters.

An encoder expects what a decoder gives: each part has a start, deltas and an end, and the end holds
the whole text. A server that makes its own reply would rather give only this:

    TextDelta(0, "Hi"), StreamEnded()

`EventCompleter` supplies the starts and ends that were left out:

    StreamStarted(), PartStarted(0, TEXT), TextDelta(0, "Hi"), PartEnded(0, part), StreamEnded()

The deltas are the truth. A part ends with the text of the deltas that were given, whatever its end
event says, so text that was withheld or rewritten on the way cannot return in a done event. What
vouches for the original text, such as a signature or logprobs, is then dropped and reported. A call
is never completed on the caller's behalf: one that is still open at the end is dropped.
"""

from contextlib import suppress
from typing import Any, Protocol

from deltawire._base.enums import DropReason, PartKind, State
from deltawire._base.losses import LossCode
from deltawire._core import (
    DELTA_OF_KIND,
    AnnotationAdded,
    ArgumentsDelta,
    AudioDelta,
    Delta,
    Event,
    FieldCompleted,
    FieldDelta,
    FieldsDropped,
    LogprobsAdded,
    Part,
    PartEnded,
    PartStarted,
    StreamEnded,
    StreamStarted,
    ToolCall,
    ToolCallCompleted,
    ToolCallDropped,
    ToolCallStarted,
    loads,
)
from deltawire._model.replies.structure import structure_of

# A delta of one of these kinds needs no start event, since its type says all that one would.
_DELTAS = {
    kind: DELTA_OF_KIND[kind] for kind in (PartKind.TEXT, PartKind.REFUSAL, PartKind.REASONING)
}
_KINDS: dict[type, PartKind] = {delta: kind for kind, delta in _DELTAS.items()}


class Reporter(Protocol):
    """What the completer tells of the stream's protocol, and of what its events lose."""

    source: str | None

    def set_source(self, source: str | None) -> None: ...

    def lose(self, where: int | str, code: LossCode, detail: str) -> None: ...


class _Given:
    """What has been given of one open part."""

    def __init__(self, start: PartStarted | ToolCallStarted) -> None:
        self.start = start
        self.texts: list[str] = []
        self.audio: list[bytes] = []
        self.annotations: list[Any] = []
        self.logprobs: list[Any] = []
        self.waiting: list[LogprobsAdded] = []


class EventCompleter:
    """Follows the events of one stream, and makes each part whole and true to its deltas."""

    def __init__(self, context: Reporter) -> None:
        self._context = context
        self._started = False
        self._decoded = False  # a decoder gives every delta, so one that is missing was withheld
        self._open: dict[int, _Given] = {}
        self._replaced: set[str] = set()  # the original texts of reasoning that was changed

    def complete(self, event: Event) -> list[Event]:
        """Take the next event, and return the events to write in its place."""
        if not isinstance(event, Event):
            raise TypeError(f"expected an event, not {type(event).__name__}")
        if isinstance(event, FieldDelta | FieldCompleted | FieldsDropped):
            return []  # they only repeat the deltas
        is_first, self._started = not self._started, True
        if isinstance(event, StreamStarted):
            if event.protocol:
                self._decoded = True
                self._context.set_source(event.protocol)
            return [event]
        failed = isinstance(event, StreamEnded) and event.state != State.COMPLETED
        events = self._follow(event)
        return [StreamStarted(), *events] if is_first and not failed else events

    def texts(self, index: int) -> list[str]:
        """The deltas given of an open part. Appending to the list stands for giving another."""
        return self._open[index].texts

    def _follow(self, event: Event) -> list[Event]:
        """Record an event in its open part, and return the events to write for it."""
        match event:
            case PartStarted() | ToolCallStarted():
                self._open[event.index] = _Given(event)
            case Delta():
                return self._add(event)
            case AnnotationAdded(index, annotation) if index in self._open:
                self._open[index].annotations.append(annotation)
            case AudioDelta(index, data) if index in self._open:
                self._open[index].audio.append(data)
            case LogprobsAdded(index) if index in self._open:
                return _add_logprobs(self._open[index], event, self._context.source)
            case PartEnded(index, part):
                return self._end_part(index, part)
            case ToolCallCompleted(index, call):
                return self._end_call(index, call)
            case ToolCallDropped(index):
                self._open.pop(index, None)
            case StreamEnded(state):
                ends = [self._end_open(given, state) for given in list(self._open.values())]
                return [*(end for events in ends for end in events), event]
        return [event]

    def _add(self, delta: Delta) -> list[Event]:
        """Record a delta, and return it, after a start if its part had none."""
        events: list[Event] = [delta]
        name = f"{type(delta).__name__} for part {delta.index}"
        if delta.index not in self._open:
            if type(delta) not in _KINDS:
                raise ValueError(f"{name}, which is not open")
            start = PartStarted(delta.index, _KINDS[type(delta)], delta.choice)
            events[:0] = self._follow(start)
        given = self._open[delta.index]
        kind = given.start.kind if isinstance(given.start, PartStarted) else PartKind.TOOL_CALL
        wanted = PartKind.TOOL_CALL if type(delta) is ArgumentsDelta else _KINDS.get(type(delta))
        if wanted not in (kind, None):
            raise ValueError(f"{name}, which is {kind}")
        given.texts.append(delta.text)
        return events

    def _end_part(self, index: int, part: Part) -> list[Event]:
        """The events that end a part, rebuilt from what has been given of it."""
        events: list[Event] = []
        if index not in self._open:
            start = PartStarted(index, part.kind, part.choice, part.raw_kind, part.native)
            events += self._follow(start)
            # A server may give a part of its own whole, as one event.
            if not self._decoded and part.size and part.kind in _DELTAS:
                events += self._add(_DELTAS[part.kind](index, part.text, part.choice))
        given = self._open.pop(index)
        text, native, opaque = "".join(given.texts), part.native, part.opaque
        is_changed = text != part.text
        events += self._release_logprobs(given, is_changed)
        if part.kind is PartKind.REASONING and (is_changed or self._quotes([native, opaque])):
            # A signature vouches for the original text, and the state around it repeats that.
            self._replaced.add(part.text)
            if opaque:
                self._context.lose(index, "opaque_state", "the text that it signs was changed")
            native, opaque = None, None if opaque is None else {}
        sent = part.replace(
            text=text,
            index=index,
            native=native,
            opaque=opaque,
            annotations=given.annotations,
            logprobs=given.logprobs,
            audio=b"".join(given.audio),
        )
        return [*events, PartEnded(index, sent)]

    def _quotes(self, value: object) -> bool:
        """Whether state repeats changed text, as that of a summary's last section does."""
        if not self._replaced:
            return False
        if isinstance(value, dict | list):
            return any(map(self._quotes, value.values() if isinstance(value, dict) else value))
        return value != "" and value in self._replaced

    def _release_logprobs(self, given: _Given, is_changed: bool) -> list[LogprobsAdded]:
        """The logprobs that waited for the end of a part, or none if its text was changed."""
        if given.waiting and is_changed:
            self._context.lose(given.start.index, "logprobs", "their text was changed")
            return []
        given.logprobs += [entry for event in given.waiting for entry in event.logprobs]
        return given.waiting

    def _end_call(self, index: int, call: ToolCall) -> list[Event]:
        """The events that end a call. Changed arguments that are invalid drop it."""
        events: list[Event] = []
        if is_whole := index not in self._open:
            fields = (call.id, call.name, call.namespace, call.free_form, call.choice, call.native)
            events += self._follow(ToolCallStarted(index, *fields))
        if is_whole or not (self._decoded or self._open[index].texts):
            events += self._add(ArgumentsDelta(index, call.raw_arguments, call.choice))
        given = self._open.pop(index)
        text = "".join(given.texts)
        events += self._release_logprobs(given, text != call.raw_arguments)
        if text == call.raw_arguments:
            return [*events, ToolCallCompleted(index, call)]
        arguments = text if call.free_form else _parsed(text)
        if arguments is None or not text:
            return [*events, _dropped(given, call.id, call.name, "invalid_json")]
        # The call's logprobs spell out the arguments that were replaced.
        sent = call.replace(arguments=arguments, raw_arguments=text, index=index, logprobs=())
        return [*events, ToolCallCompleted(index, sent)]

    def _end_open(self, given: _Given, state: State) -> list[Event]:
        """The events that end a part which is still open at the stream's end."""
        start = given.start
        if isinstance(start, ToolCallStarted):
            return self._follow(_dropped(given, start.id, start.name, "cut"))
        # The text that waiting logprobs belong to is unknown.
        self._release_logprobs(given, True)
        given.waiting = []
        text = "".join(given.texts)
        part = Part(start.kind, text, choice=start.choice, native=start.native, state=state)
        return self._end_part(start.index, part)


def _add_logprobs(given: _Given, event: LogprobsAdded, source: str | None) -> list[Event]:
    """Return the event if its tokens are just the last delta, and else keep it for the end.

    Tokens spell out the text, so they must not show more than the deltas have.
    """
    _, spelling = structure_of(source)
    tokens = spelling.logprob_tokens(event.logprobs)
    if given.waiting or given.texts[-1:] != [tokens]:
        given.waiting.append(event)
        return []
    given.logprobs += event.logprobs
    return [event]


def _parsed(text: str) -> dict[str, Any] | None:
    """The arguments in a text, or None if it is no JSON object."""
    with suppress(ValueError):
        if isinstance(arguments := loads(text), dict):
            return arguments
    return None


def _dropped(given: _Given, call_id: str, name: str, reason: DropReason) -> ToolCallDropped:
    """The event that drops a call, with the arguments that have been given so far."""
    index, choice = given.start.index, given.start.choice
    call = ToolCall(
        call_id,
        name,
        None,
        raw_arguments="".join(given.texts),
        reason=reason,
        index=index,
        choice=choice,
        state=State.FAILED,
    )
    return ToolCallDropped(index, call)
