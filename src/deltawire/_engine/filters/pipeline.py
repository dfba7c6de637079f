"""One reply's way through its filters: a decoder's events in, and those to be shown out."""

import logging
import traceback
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from deltawire._core import (
    Event,
    LogprobsAdded,
    NativeEvent,
    Part,
    PartEnded,
    PartStarted,
    StreamEnded,
    StreamStarted,
    ToolCall,
    ToolCallCompleted,
    ToolCallDropped,
    ToolCallStarted,
)
from deltawire._engine.filters.base import FILTER_FAILED, Contained, Filter, checked
from deltawire._engine.filters.held import Held
from deltawire._engine.filters.report import Report
from deltawire._engine.filters.texts import Text
from deltawire._model.enums import PartKind, State
from deltawire._model.errors import ErrorInfo, ErrorKind, LimitExceeded, unreadable
from deltawire._model.replies.context import ReplyContext
from deltawire._model.replies.own_events import OwnEvents
from deltawire._model.result import Result
from deltawire._protocols import PROTOCOLS

# For a part whose deltas need no more than this: rewrite one, and record what is shown of it.
Shortcut = tuple[Callable[[str], str], Callable[[str], None]]


class Pipeline:
    """After `run`, even if that raises, `take` gives the events to be shown."""

    # These are set as the first event arrives, since `Filter.start` may raise too.
    _report: Report
    _held: Held
    _own: OwnEvents

    def __init__(self, filters: Iterable[Filter], client: ReplyContext | None = None) -> None:
        self._filters, self._client = checked(filters), client
        self._is_contained = isinstance(filters, Contained)
        self._has_begun = False
        self._prepare(())
        self._out: list[Event] = []
        self._receiving: dict[int, Text] = {}
        self._resting: dict[tuple[PartKind, int], Text] = {}  # the next part may continue these
        self._untouched: set[int] = set()
        self._shown: dict[int, Part | PartStarted] = {}
        self.ending: StreamEnded | None = None

    def run(self, events: Iterable[Event]) -> None:
        """Take a decoder's events."""
        try:
            if not self._has_begun:
                self._has_begun = True
                self._filters = checked([entry.start() for entry in self._filters])
                self._prepare(self._filters)
            for event in events:
                if self.ending is None:
                    self._follow(event)
        except BaseException as error:
            self.fail(error)

    def fail(self, cause: BaseException) -> None:
        """End the stream with nothing that was held, and raise unless the cause is a limit."""
        # Only the class is named, since the message goes to the client and may quote the text.
        message = f"a filter raised {type(cause).__name__}"
        error = ErrorInfo(ErrorKind.SERVER, message, code=FILTER_FAILED)
        if isinstance(cause, LimitExceeded):
            error = replace(unreadable(cause, None), code=FILTER_FAILED)
        self._receiving.clear()
        self.ending = StreamEnded(
            State.FAILED, error=error, losses=(*self._report.losses.values(),)
        )
        self._out += self._own.complete(self.ending)
        if isinstance(cause, LimitExceeded):
            return
        if not (self._is_contained and isinstance(cause, Exception)):
            raise cause
        frames = "".join(traceback.format_tb(cause.__traceback__))
        logging.getLogger("deltawire").error("%s\n%s", message, frames)

    def take(self) -> list[Event]:
        """The events that may be shown by now."""
        count = len(self._out)
        # A call's own signature can come just before it, in reasoning that names the call.
        if count and self._report.judges and _has_state(self._out[-1]):
            count -= 1
        events = self._out[:count]
        del self._out[:count]
        if self._held.refused:
            events = [self._disowned(e) if _has_state(e) else e for e in events]
        for event in events:
            if type(event) is PartStarted:
                self._shown[event.index] = event
            elif type(event) is PartEnded:
                self._shown[event.index] = event.part
            elif type(event) is ToolCallCompleted or type(event) is ToolCallDropped:
                self._shown[event.index] = event.call
        return events

    @property
    def rewritten(self) -> Iterable[int]:
        """The open parts whose deltas must come here."""
        return self._receiving

    def shortcut(self, index: int) -> Shortcut | None:
        """A way around `run` for the deltas of a rewritten part, until `run` is next called."""
        text = self._receiving[index]
        return (text.feed, self._own.texts(index).append) if len(text.sections) == 1 else None

    def result(self, upstream: Result) -> Result:
        """A decoder's result, as far as it has been shown."""
        parts = [self._shown_part(index, part) for index, part in enumerate(upstream.parts)]
        losses = (*upstream.losses, *self._report.losses.values())
        result = replace(upstream, parts=parts, native={}, native_events=[], losses=losses)
        if (ending := self.ending) is not None:
            result.state, result.error, result.native = (
                ending.state,
                ending.error,
                ending.native or {},
            )
            result.stop_reason, result.raw_stop_reason = ending.stop_reason, ending.raw_stop_reason
            result.further_stops = ending.further_stops
        return result

    def _prepare(self, filters: tuple[Filter, ...]) -> None:
        self._report = Report(filters)
        self._held = Held(self._report, self._client)
        self._own = OwnEvents(self._report)

    def _disowned(self, event: Any) -> Any:
        """The end of a part, without state that names a refused call."""
        if not self._held.names_refused(event.part.opaque):
            return event
        self._report.lose(event.index, "opaque_state", "its call was refused")
        return PartEnded(event.index, _changed(event.part, native=None, opaque=None))

    def _shown_part(self, index: int, part: Part) -> Part:
        shown = self._shown.get(index)
        if isinstance(shown, Part):
            return shown
        if index in self._untouched and self.ending is None and not part.has_logprobs:
            return part
        if isinstance(part, ToolCall) and part.duplicate and not self._report.judges:
            return part
        place: dict[str, Any] = {"index": index, "choice": part.choice, "state": State.RECEIVING}
        if shown is not None and self.ending is None:
            ends = [e for e in self._out if type(e) is PartEnded and e.index == index]
            whole = ends[0].part if ends else part if index in self._untouched else None
            text = whole.text if whole else "".join(self._own.texts(index))
            return Part(part.kind, text, raw_kind=part.raw_kind, **place)
        # An empty part keeps the place of one that is withheld, so that indexes hold. A native one
        # stays native: it is the sign that a hosted tool may have run.
        if part.kind is PartKind.NATIVE and index not in self._held.refused:
            place["state"] = State.FAILED if self.ending else State.RECEIVING
            return Part(part.kind, raw_kind=part.raw_kind, **place)
        return Part(PartKind.TEXT, index=index, choice=part.choice)

    def _follow(self, event: Any) -> None:
        kind = type(event)
        if kind is StreamStarted:
            self._out += self._own.complete(event)
        elif kind is StreamEnded:
            self._end(event)
        elif kind is PartStarted or kind is ToolCallStarted:
            self._open(event)
        elif kind is NativeEvent and event.index not in self._held.natives:
            self._report.lose("events", "native_event", "no filter can read an unknown event")
            self._out.append(NativeEvent(None, event.type, None))
        elif text := self._receiving.get(event.index):
            text.add(event)
            if kind is PartEnded:
                self._rest(self._receiving.pop(event.index), event.part)
        else:
            self._hold_or_pass(event)

    def _hold_or_pass(self, event: Any) -> None:
        held, kind = self._held, type(event)
        if kind is LogprobsAdded:
            return  # Its part has them too, and they are decided at its end.
        if self._report.judges and (kind is ToolCallCompleted or kind is ToolCallDropped):
            self._pass(held.end_call(event))
        elif kind is PartEnded and event.index in held.natives:
            self._pass(held.end_native(event))
        elif waiting := held.calls.get(event.index) or held.natives.get(event.index):
            waiting.append(event)
        elif event.index in self._untouched or kind is ToolCallDropped:
            self._pass([event])

    def _pass(self, events: list[Any]) -> None:
        """Show events of parts that no rewriter has, with each part's logprobs before its end."""
        for event in events:
            part = getattr(event, "part", None) or getattr(event, "call", None)
            if part is not None and self._report.hides_logprobs(part):
                event = type(event)(event.index, _changed(part, logprobs=()))
            elif part is not None and part.has_logprobs:
                self._out.append(LogprobsAdded(event.index, part.logprobs))
            self._out.append(event)

    def _open(self, start: PartStarted | ToolCallStarted) -> None:
        kind = start.kind if isinstance(start, PartStarted) else PartKind.TOOL_CALL
        text = self._resting.pop((kind, start.choice), None)
        self._close_before(kind, start.choice)
        if isinstance(start, ToolCallStarted):
            if self._report.judges:
                self._held.calls[start.index] = [start]
                return
        elif kind is PartKind.NATIVE:
            self._held.natives[start.index] = [start]
            return
        elif text or (rewriters := self._report.rewriters(kind)):
            text = text or Text(rewriters, self._report, self._own, self._out)
            self._receiving[start.index] = text
            return text.open(start)
        self._untouched.add(start.index)
        self._out.append(start)

    def _close_before(self, kind: PartKind, choice: int) -> None:
        """Close the texts that a part of another kind ends."""
        for key, text in list(self._resting.items()):
            # Some servers mix reasoning into the deltas of one answer, which is no item of its own.
            is_mixed = kind is PartKind.REASONING and text.sections[-1].start.native is None
            if key[1] == choice and not is_mixed:
                self._resting.pop(key).close(State.COMPLETED)

    def _rest(self, text: Text, part: Part) -> None:
        if earlier := self._resting.pop((part.kind, part.choice), None):
            earlier.close(part.state)
        self._resting[part.kind, part.choice] = text

    def _end(self, upstream: StreamEnded) -> None:
        for text in (*self._resting.values(), *self._receiving.values()):
            text.close(upstream.state)
        self._receiving.clear()
        ending = replace(upstream, native=self._native_fields(upstream))
        if error := ending.error:
            message, native = self._report.scrub([error.message, error.native])
            ending.error = replace(error, message=message, native=native)
        if ending.state is State.COMPLETED:
            self._held.settle(ending)
        ending.losses = (*upstream.losses, *self._report.losses.values())
        for entry in self._filters:
            entry.on_end(ending)
        self.ending = ending
        self._out.append(ending)

    def _native_fields(self, ending: StreamEnded) -> dict[str, Any]:
        """The response's own fields, less any that may repeat what was filtered."""
        report, fields = self._report, dict(ending.native or {})
        if not (report.has_changed and report.source):
            return fields
        groups = PROTOCOLS[report.source].encoder().format.native.groups
        scrubbed = report.scrub(fields)
        kept = {}
        for name, value in fields.items():
            # A group gathers unknown fields of the deltas, which may be the text token by token.
            if name not in groups and not self._held.names_refused(value):
                kept[name] = scrubbed[name]
            if name not in kept or kept[name] != value:
                report.lose(name[:64], "native_field", "it may repeat what was filtered")
        return kept


def _has_state(event: Event) -> bool:
    return type(event) is PartEnded and bool(event.part.opaque)


def _changed(part: Any, **changes: object) -> Any:
    """A copy of a part or call, made as a pickle's would be."""
    rebuild, (part_type, fields) = part.__reduce__()
    return rebuild(part_type, fields | changes)
