"""One reply's way through its filters: a decoder's events in, and those to be shown out.

Masking deltas is not enough, because a reply repeats its text. In Responses one address comes in
each of these, and again in logprobs, citations and signed reasoning:

    response.output_text.delta    "delta": "ada@exa"    and then    "delta": "mple.com"
    response.output_text.done     "text": "ada@example.com"
    response.completed            "output": [{"content": [{"text": "ada@example.com"}]}]

The rule is that nothing leaves until the filters have read it, and that every copy is built from
what was shown. `Pipeline` sends each event to the one part that can decide it:

- `Proofs` first delays what would release a part's last words, which may have been cut.
- `texts.py` passes text, reasoning, refusals and transcripts through their rewriters.
- `calls.py` holds calls until they are judged and their turn has ended.
- `natives.py` reads a native part once it is whole, and the response's own fields.
- `errors.py` reads an upstream's error.

A part that no filter is concerned with passes untouched. If a filter raises, the stream fails, and
nothing that was held is shown.
"""

import logging
import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from deltawire._base.enums import PartKind, State, StopReason
from deltawire._base.errors import ErrorInfo, ErrorKind, LimitExceeded, unreadable
from deltawire._core import (
    Delta,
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
    Usage,
)
from deltawire._engine.filters.base import FILTER_FAILED, Contained, Filter, checked
from deltawire._engine.filters.calls import HeldCalls, has_state
from deltawire._engine.filters.errors import scrubbed_error
from deltawire._engine.filters.natives import (
    has_offsets,
    scrubbed_fields,
    scrubbed_part,
    without_offsets,
)
from deltawire._engine.filters.report import FilterReport
from deltawire._engine.filters.texts import Text
from deltawire._model.replies.context import ReplyContext
from deltawire._model.replies.decoder import WHOLE_STOPS
from deltawire._model.replies.event_completer import EventCompleter
from deltawire._model.result import Result

# Two functions for the deltas of one part: the first rewrites a delta, and the second records the
# text that was shown for it.
Shortcut = tuple[Callable[[str], str], Callable[[str], None]]


# When the last words of a part are known to be whole.
#
# Servers end a part in the usual way even if a token limit has cut it, and its last word may then
# be most of a secret, which no pattern matches. So the end of a part proves nothing. The proof is a
# later part that the model has written something into, or a stop that is known to mean a whole
# turn.

# A pause falls between two steps of a turn. A result that a caller has built may name no stop.
_UNCUT = frozenset({*WHOLE_STOPS, StopReason.PAUSE, None})


def is_cut(ending: StreamEnded, choice: int) -> bool:
    """Whether an ending leaves it open that the last words of a choice are whole."""
    stop = (ending.further_stops or {}).get(choice, (ending.stop_reason,))[0]
    return ending.state is not State.COMPLETED or stop not in _UNCUT


class Proofs:
    """Delays the events that would release a part's last words, until the proof or the ending.

    Those are the end of a native part, and all events of a later part while it is still empty.
    """

    def __init__(self, report: FilterReport) -> None:
        self._report = report
        self._unproved: dict[int, int] = {}  # by choice, the index of the last part that has ended
        self._delayed: dict[int, list[Event]] = {}  # by choice
        self._empty: dict[int, int] = {}  # by index, the choice of each delayed part

    def admit(self, event: Any) -> list[Event]:
        """Take a decoder's event, and return the events that may now be followed."""
        kind = type(event)
        if kind is StreamEnded:
            return [*(e for events in self._delayed.values() for e in events), event]
        if kind is PartStarted or kind is ToolCallStarted:
            return self._start(event)
        if kind is PartEnded:
            choice = event.part.choice
            self._unproved[choice] = max(event.index, self._unproved.get(choice, 0))
            if event.part.kind is PartKind.NATIVE:
                return self._delay(choice, event)
        if not self._empty or (index := getattr(event, "index", -1)) not in self._empty:
            return [event]
        if isinstance(event, Delta):
            return self._prove(self._empty[index], event)
        return self._delay(self._empty[index], event)

    def _start(self, start: PartStarted | ToolCallStarted) -> list[Event]:
        """Take the start of a part. A call or native output is proof, but an empty text is not."""
        if self._unproved.get(start.choice, start.index) >= start.index:
            return [start]
        if isinstance(start, ToolCallStarted):
            return self._prove(start.choice, start)
        if start.kind is not PartKind.NATIVE:
            self._empty[start.index] = start.choice
            return self._delay(start.choice, start)
        if self._report.structure.has_native_output:
            return self._prove(start.choice, start)
        return [start]

    def _delay(self, choice: int, event: Event) -> list[Event]:
        self._delayed.setdefault(choice, []).append(event)
        return []

    def _prove(self, choice: int, proof: Event) -> list[Event]:
        """Return a choice's delayed events, followed by the event that has released them."""
        self._unproved.pop(choice, None)
        self._empty = {index: other for index, other in self._empty.items() if other != choice}
        return [*self._delayed.pop(choice, ()), proof]


class Pipeline:
    """The filters of one reply. After `run`, even if that raises, `take` gives what to show."""

    # These are set as the first event arrives, since `Filter.start` may raise too.
    _report: FilterReport
    _calls: HeldCalls
    _proofs: Proofs | None
    _completer: EventCompleter

    def __init__(self, filters: Iterable[Filter], client: ReplyContext | None = None) -> None:
        self._filters, self._client = checked(filters), client
        self._is_contained = isinstance(filters, Contained)
        self._has_begun = False
        self._prepare(())
        self._out: list[Event] = []
        self._receiving: dict[int, Text] = {}
        self._resting: list[Text] = []  # their last part has ended, and the next may continue them
        self._natives: dict[int, list[Any]] = {}  # the events of open native parts, which wait
        # The events of each ended native part that has offsets in the answer, until that is whole.
        self._pointing: list[list[Any]] = []
        self._upstream_ending: StreamEnded | None = None
        self._untouched: set[int] = set()
        self._shown: dict[int, Part | PartStarted] = {}
        self.ending: StreamEnded | None = None

    def run(self, events: Iterable[Event]) -> None:
        """Pass a decoder's events through the filters. What may be shown waits for `take`."""
        try:
            if not self._has_begun:
                self._has_begun = True
                self._filters = checked([entry.start() for entry in self._filters])
                self._prepare(self._filters)
            for event in events:
                if type(event) is StreamEnded:
                    self._upstream_ending = event
                for proved in self._proofs.admit(event) if self._proofs else (event,):
                    if self.ending is None:
                        self._follow(proved)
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
        self._calls.withhold_all()
        self.ending = StreamEnded(
            State.FAILED, error=error, losses=(*self._report.losses.values(),)
        )
        self._out += self._completer.complete(self.ending)
        if isinstance(cause, LimitExceeded):
            return
        if not (self._is_contained and isinstance(cause, Exception)):
            raise cause
        frames = "".join(traceback.format_tb(cause.__traceback__))
        logging.getLogger("deltawire").error("%s\n%s", message, frames)

    def take(self) -> list[Event]:
        """The events that may be shown by now."""
        events = self._out[:]
        self._out.clear()
        if self._report.judges:
            events = self._calls.let_through(events, self.ending is not None)
        if self._calls.withheld:
            events = [self._disowned(e) if has_state(e) else e for e in events]
        for event in events:
            if type(event) is PartStarted:
                self._shown[event.index] = event
            elif type(event) is PartEnded:
                self._shown[event.index] = event.part
            elif type(event) is ToolCallCompleted or type(event) is ToolCallDropped:
                self._shown[event.index] = event.call
        return events

    @property
    def report(self) -> FilterReport:
        return self._report

    @property
    def rewritten(self) -> Iterable[int]:
        """The indexes of the open parts whose deltas must not go straight to an encoder."""
        return self._receiving

    @property
    def held_calls(self) -> Mapping[int, list[Any]]:
        """By index, the events of each call that waits to be judged.

        Until `run` is next called, all that it would do with such a call's delta is to add it here.
        """
        return self._calls.open if self.ending is None else {}

    def shortcut(self, index: int) -> Shortcut | None:
        """A way around `run` for the deltas of a rewritten part, until `run` is next called.

        None means that the part waits behind an earlier one, so its deltas need the whole way.
        """
        text = self._receiving[index]
        return (
            (text.rewriter.feed, self._completer.texts(index).append)
            if len(text.sections) == 1
            else None
        )

    def result(self, upstream: Result) -> Result:
        """A decoder's result, as far as it has been shown."""
        parts = [self._shown_part(index, part) for index, part in enumerate(upstream.parts)]
        result = replace(upstream, parts=parts, native={}, native_events=[])
        ending, report = self.ending, self._report
        if report.rewriting:
            # What the upstream says of the whole reply is read at its end, and waits until then.
            result.usage = replace(upstream.usage, native=ending and ending.usage.native)
            result.losses = ()
        if ending is None:
            result.losses += (*report.losses.values(),)
            return result
        result.losses = tuple(dict.fromkeys((*ending.losses, *report.losses.values())))
        result.state, result.error, result.native = ending.state, ending.error, ending.native or {}
        result.stop_reason, result.raw_stop_reason = ending.stop_reason, ending.raw_stop_reason
        result.further_stops = ending.further_stops
        return result

    def _prepare(self, filters: tuple[Filter, ...]) -> None:
        """Set up the helpers that depend on which filters there are."""
        self._report = FilterReport(filters)
        self._calls = HeldCalls(self._report, self._client)
        self._proofs = Proofs(self._report) if self._report.rewriting else None
        self._completer = EventCompleter(self._report)

    def _disowned(self, event: Any) -> Any:
        """The event that ends a part, without its opaque state if that names a withheld call."""
        if not self._calls.names_withheld(event.part.opaque):
            return event
        self._report.lose(event.index, "opaque_state", "its call was refused")
        return PartEnded(event.index, event.part.replace(native=None, opaque={}))

    def _shown_part(self, index: int, part: Part) -> Part:
        """One part of the decoder's result, as far as the client has been shown it."""
        shown = self._shown.get(index)
        if isinstance(shown, Part):
            return shown
        if index in self._untouched and self.ending is None and not part.has_logprobs:
            return part
        if isinstance(part, ToolCall) and part.duplicate and not self._report.judges:
            return part
        if shown is not None and self.ending is None:
            return self._open_part(index, part)
        return self._placeholder(index, part)

    def _open_part(self, index: int, part: Part) -> Part:
        """A part whose start has been shown and whose end has not, with its text so far."""
        ends = [e for e in self._calls.waiting if type(e) is PartEnded and e.index == index]
        whole = ends[0].part if ends else part if index in self._untouched else None
        text = whole.text if whole else "".join(self._completer.texts(index))
        return _bare_part(index, part, text, State.RECEIVING)

    def _placeholder(self, index: int, part: Part) -> Part:
        """An empty part that keeps the place of one that is withheld, so that indexes hold."""
        # A native one stays native: it is the sign that a hosted tool may have run.
        if part.kind is PartKind.NATIVE and index not in self._calls.withheld:
            return _bare_part(index, part, "", State.FAILED if self.ending else State.RECEIVING)
        return Part(PartKind.TEXT, index=index, choice=part.choice)

    def _follow(self, event: Any) -> None:
        """Send one event to whatever decides on it."""
        kind = type(event)
        if kind is StreamStarted:
            self._completer.complete(event)
            self._out.append(replace(event, usage=self._usage(event.usage)))
        elif kind is StreamEnded:
            self._end(event)
        elif kind is PartStarted or kind is ToolCallStarted:
            self._open(event)
        elif kind is NativeEvent and event.index not in self._natives:
            self._report.lose("events", "native_event", "no filter can read an unknown event")
            self._out.append(NativeEvent(None, event.type, None))
        elif text := self._receiving.get(event.index):
            text.add(event)
            if kind is PartEnded:
                self._resting.append(self._receiving.pop(event.index))
        else:
            self._hold_or_pass(event)

    def _hold_or_pass(self, event: Any) -> None:
        """Take an event of a call, of a native part, or of a part that no filter rewrites."""
        kind = type(event)
        if kind is LogprobsAdded:
            return  # Its part has them too, and they are decided at its end.
        if self._report.judges and (kind is ToolCallCompleted or kind is ToolCallDropped):
            self._pass(self._calls.end(event))
        elif waiting := self._calls.open.get(event.index) or self._natives.get(event.index):
            waiting.append(event)
            if kind is PartEnded:
                self._end_native(self._natives.pop(event.index))
        elif event.index in self._untouched or kind is ToolCallDropped:
            self._pass([event])

    def _end_native(self, events: list[Any]) -> None:
        """Take all the events of a native part that has ended, and show what may be shown."""
        index, part = events[-1].index, events[-1].part
        if part.state is not State.COMPLETED:
            # What was cut cannot be judged.
            self._report.lose(index, "native_part", "it was cut while a filter held it")
        elif has_offsets(self._report, part):
            self._pointing.append(events)
        elif self._calls.allows_native(index, part):
            self._pass(scrubbed_part(self._report, events, self._is_cut(part.choice)))

    def _is_cut(self, choice: int) -> bool:
        """Whether the stream has ended in a way that may have cut the choice's last words."""
        return self._upstream_ending is not None and is_cut(self._upstream_ending, choice)

    def _pass(self, events: list[Any]) -> None:
        """Show events of parts that no rewriter has, with each part's logprobs before its end."""
        for event in events:
            part = getattr(event, "part", None) or getattr(event, "call", None)
            if part is not None and self._report.hides_logprobs(part):
                event = type(event)(event.index, part.replace(logprobs=()))
            elif part is not None and part.has_logprobs:
                self._out.append(LogprobsAdded(event.index, part.logprobs))
            self._out.append(event)

    def _open(self, start: PartStarted | ToolCallStarted) -> None:
        """Take the start of a part, and decide whether it is held, rewritten or untouched."""
        if isinstance(start, ToolCallStarted):
            self._close_before(start, PartKind.TOOL_CALL)
            if self._report.judges:
                self._calls.open[start.index] = [start]
                return
        elif start.kind is PartKind.NATIVE:
            if self._report.structure.has_native_output:
                self._close_before(start, start.kind)
            self._natives[start.index] = [start]
            return
        elif text := self._text_for(start):
            self._receiving[start.index] = text
            return text.open(start)
        self._untouched.add(start.index)
        self._out.append(start)

    def _text_for(self, start: PartStarted) -> Text | None:
        """The text that a part continues or begins, or None if no filter rewrites its kind."""
        text = None
        for resting in self._resting:
            earlier = resting.sections[-1].start
            if (earlier.kind, earlier.choice) == (start.kind, start.choice):
                text = resting
        if text is not None:
            self._resting.remove(text)
        self._close_before(start, start.kind)
        if text is None and (rewriter := self._report.rewriter(start.kind)) is not None:
            return Text(rewriter, self._report, self._completer, self._out)
        return text

    def _close_before(self, start: PartStarted | ToolCallStarted, kind: PartKind) -> None:
        """Close the texts that a later part ends."""
        for text in self._resting[:]:
            earlier = text.sections[-1].start
            # Some servers mix reasoning into the deltas of one answer, which is no item of its own.
            is_mixed = kind is PartKind.REASONING and earlier.native is None
            # A call can be announced long after it began, and then says nothing of later text.
            if earlier.choice == start.choice and earlier.index < start.index and not is_mixed:
                self._resting.remove(text)
                text.close(State.COMPLETED, self._is_cut(start.choice))

    def _end(self, upstream: StreamEnded) -> None:
        """Close all texts, settle the calls, and show the ending with its native data filtered."""
        report = self._report
        self._close_texts(upstream.state)
        ending = replace(upstream, usage=self._usage(upstream.usage))
        self._calls.settle(ending)
        names_withheld = self._calls.names_withheld
        is_any_cut = any(map(self._is_cut, (0, *(upstream.further_stops or ()))))
        ending.native = scrubbed_fields(report, upstream.native, is_any_cut, names_withheld)
        ending.error = ending.error and scrubbed_error(report, ending.error)
        decoded = [replace(loss, path=report.shown_path(loss.path)) for loss in upstream.losses]
        ending.losses = (*decoded, *report.losses.values())
        for entry in self._filters:
            entry.on_end(ending)
        self.ending = ending
        self._out.append(ending)

    def _close_texts(self, state: State) -> None:
        """Close all texts, and show the native parts that waited to learn whether any changed."""
        report, at = self._report, len(self._out)
        for text in (*self._resting, *self._receiving.values()):
            text.close(state, self._is_cut(text.sections[-1].start.choice))
        self._receiving.clear()
        shown: list[Event] = []
        for events in self._pointing:
            kept = without_offsets(report, events) if report.has_changed else events
            shown += scrubbed_part(report, kept, self._is_cut(events[0].choice))
        # A citation can be given to another protocol's text only while that text is open.
        self._out[at:at] = shown

    def _usage(self, usage: Usage) -> Usage:
        """The usage, with the strings of its native form filtered."""
        native = self._report.scrub(usage.native, self._report.structure.usage)
        if native == usage.native:
            return usage
        self._report.lose("usage", "native_field", "a filter changed text in it")
        return replace(usage, native=native)


def _bare_part(index: int, part: Part, text: str, state: State) -> Part:
    """A part of the same kind and choice, with none of the data that filters have yet to read."""
    return Part(
        part.kind, text, index=index, choice=part.choice, state=state, raw_kind=part.raw_kind
    )
