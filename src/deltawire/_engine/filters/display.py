"""Masking the arguments of calls, in the copies that are only for display.

A call that is to run is never masked, since it would then do something else. So each decoder here
keeps the call as the model wrote it, and masks a second copy of its arguments:

    FilteredFieldDecoder   for a caller who runs the calls: only their fields are masked
    DisplayDecoder         for one who watches a tool loop run them: every copy is masked
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from deltawire._base.enums import Limits, PartKind, State
from deltawire._base.errors import LimitExceeded
from deltawire._base.losses import ReplyLosses
from deltawire._core import (
    ArgumentsDelta,
    Event,
    FieldViews,
    LogprobsAdded,
    Part,
    PartEnded,
    PartStarted,
    StreamEnded,
    ToolCall,
    ToolCallCompleted,
    ToolCallDropped,
    ToolCallStarted,
)
from deltawire._engine.decoder import Decoder
from deltawire._engine.filters.adapters import FilteredDecoder
from deltawire._engine.filters.base import CALL_MASKED, Filter, Rewriter
from deltawire._engine.filters.json_text import TextOrJson
from deltawire._engine.filters.natives import is_run_by_client, masked_part
from deltawire._engine.filters.pipeline import is_cut
from deltawire._model.replies.decoder import parsed
from deltawire._model.result import Result

_INVALID = "\0"  # No JSON holds this anywhere, so a view that is given it drops its fields.


class FilteredFieldDecoder(FilteredDecoder):
    """Reads fields from what has passed the filters, so that none shows what they removed."""

    def __init__(self, decoder: Decoder, filters: Iterable[Filter], limits: Limits | None) -> None:
        super().__init__(decoder, filters)
        self._with_fields = FieldViews(limits).follow
        self._max_held = (limits or Limits()).max_argument_bytes
        self._masks: dict[int, Rewriter | None] = {}  # by call; None once too much has waited

    def _filtered(self, events: list[Event]) -> list[Event]:
        events = super()._filtered(events)
        if not self._pipeline.report.rewriting:
            return self._with_fields(events)
        try:
            return [shown for event in events for shown in self._shown(event)]
        except BaseException as error:
            self._pipeline.fail(error)
            return self._with_fields(self._pipeline.take())

    def _shown(self, event: Event) -> list[Event]:
        """Return what is shown for a filtered event: itself, and the field events that it gives."""
        if type(event) is ArgumentsDelta and event.index in self._masks:
            return [event, *self._masked(event, False)[1]]
        if type(event) is ToolCallCompleted and event.index in self._masks:
            return [*self._masked(ArgumentsDelta(event.index, ""), True)[1], event]
        if type(event) is ToolCallStarted and not event.free_form:
            self._masks[event.index] = self._new_mask()
        return self._with_fields([event])

    def _new_mask(self) -> Rewriter:
        """Return a rewriter for the arguments of one call."""
        return TextOrJson(self._new_rewriter(), self._new_rewriter, self._max_held)

    def _new_rewriter(self) -> Rewriter:
        """Return a rewriter for one string of the arguments."""
        return self._pipeline.report.new_rewriter(PartKind.TEXT) or Rewriter()

    def _masked(self, delta: ArgumentsDelta, is_last: bool) -> tuple[list[Event], list[Event]]:
        """Mask the next piece of a call's arguments. Return its delta, if any, and its fields."""
        if (mask := self._masks[delta.index]) is None:
            return [], []
        try:
            [text] = mask._feed_parts([delta.text], is_last)
        except LimitExceeded:
            # The call is sound, so too much waiting text costs it only its display.
            self._masks[delta.index] = None
            return [], self._with_fields([ArgumentsDelta(delta.index, _INVALID)])[1:]
        if not text:
            return [], []
        shown = self._with_fields([ArgumentsDelta(delta.index, text, delta.choice)])
        return shown[:1], shown[1:]


class DisplayDecoder(FilteredFieldDecoder):
    """Gives events in which calls are masked too. Only `result` has the calls that may run."""

    def __init__(
        self, decoder: Decoder, filters: Iterable[Filter], limits: Limits | None, fields: bool
    ) -> None:
        super().__init__(decoder, filters, limits)
        if not fields:
            self._with_fields = lambda events: events
        self._calls: dict[int, ToolCall] = {}  # each call that has ended, as it was shown
        self._natives: dict[int, list[Event]] = {}  # the events of each native part, until its end
        self._items: dict[int, Part] = {}  # each item for the caller to run, as it was shown
        self._pieces: dict[int, tuple[list[str], list[str]]] = {}  # by call, as written and masked
        self._changes = ReplyLosses()

    def shown_result(self, result: Result) -> Result:
        """Return this decoder's result, with each call and item as the events showed it."""
        parts = list(map(self._shown_part, result.parts))
        return replace(result, parts=parts, losses=(*result.losses, *self._changes.losses.values()))

    def shown_call(self, call: ToolCall) -> ToolCall:
        """Return a call of the result as the events showed it. One that they did not is empty."""
        if not self._pipeline.report.rewriting:
            return call
        return self._calls.get(call.index) or _with_arguments(call, "")

    def shown_value(self, value: Any) -> Any:
        """Return JSON that may quote this reply, with each string, key and number masked."""
        scrubber = self._pipeline.report.scrubber()
        scrubber.reads_numbers = True
        return scrubber.scrub(value)

    def _shown_part(self, part: Part) -> Part:
        if isinstance(part, ToolCall):
            return self.shown_call(part)
        report = self._pipeline.report
        if report.rewriting and is_run_by_client(report, part):
            return self._items.get(part.index) or part.replace(text="", native=None)
        return part

    def _shown(self, event: Event) -> list[Event]:
        if type(event) is PartStarted and event.kind is PartKind.NATIVE:
            self._natives[event.index] = []
        if self._natives and (index := getattr(event, "index", -1)) in self._natives:
            # The pipeline releases a native part's events together, so this delays nothing.
            self._natives[index].append(event)
            return self._end_native(event) if type(event) is PartEnded else []
        if type(event) is ArgumentsDelta:
            deltas, fields = self._masked(event, False)
            return deltas + fields
        if type(event) is ToolCallCompleted or type(event) is ToolCallDropped:
            return self._end_call(event)
        if type(event) is LogprobsAdded and event.index in self._masks:
            return []  # They spell out the arguments.
        if type(event) is ToolCallStarted:
            self._masks[event.index] = self._new_mask()
            event = replace(event, native=self._native(event.native))
        elif type(event) is StreamEnded:
            event = replace(event, losses=(*event.losses, *self._changes.losses.values()))
        return self._with_fields([event])

    def _end_native(self, end: PartEnded) -> list[Event]:
        """Return all the events of a native part, masked if the pipeline has left it to be run."""
        events, report = self._natives.pop(end.index), self._pipeline.report
        if is_run_by_client(report, end.part):
            ending = self._pipeline.ending
            masked = masked_part(report, events, bool(ending and is_cut(ending, end.part.choice)))
            if masked is not events:
                self._changes.lose(end.index, "text_filtered", CALL_MASKED)
            events, self._items[end.index] = masked, masked[-1].part
        return self._with_fields(events)

    def _masked(self, delta: ArgumentsDelta, is_last: bool) -> tuple[list[Event], list[Event]]:
        deltas, fields = super()._masked(delta, is_last)
        written, masked = self._pieces.setdefault(delta.index, ([], []))
        written.append(delta.text)
        if deltas and type(shown := deltas[0]) is ArgumentsDelta:
            masked.append(shown.text)
        return deltas, fields

    def _end_call(self, event: ToolCallCompleted | ToolCallDropped) -> list[Event]:
        """Return the last of a call's masked arguments, and its end with the masked call."""
        index, call = event.index, event.call
        deltas, fields = list[Event](), list[Event]()
        if type(event) is ToolCallCompleted and index in self._masks:
            deltas, fields = self._masked(ArgumentsDelta(index, "", call.choice), True)
        self._calls[index] = shown = self._masked_call(call, self._masked_arguments(event))
        return deltas + fields + self._with_fields([type(event)(index, shown)])

    def _masked_arguments(self, end: ToolCallCompleted | ToolCallDropped) -> str:
        """Return an ended call's masked text. It is read anew if its end has cut or mended it."""
        call, (written, masked) = end.call, self._pieces.pop(end.index, ((), ()))
        is_read = type(end) is ToolCallCompleted and self._masks.get(end.index) is not None
        if is_read and "".join(written) == call.raw_arguments:
            return "".join(masked)
        is_whole = call.state is State.COMPLETED
        try:
            return self._new_mask()._feed_parts([call.raw_arguments], is_whole)[0]
        except LimitExceeded:
            return ""

    def _masked_call(self, call: ToolCall, text: str) -> ToolCall:
        """Return an ended call as it may be shown, given its masked text."""
        if call.has_logprobs:
            self._changes.lose(call.index, "logprobs", "they may spell out what was filtered")
        if text == call.raw_arguments:
            if (opaque := self._native(call.opaque)) != call.opaque:
                self._changes.lose(call.index, "opaque_state", "it holds filtered text")
            return call.replace(native=self._native(call.native), opaque=opaque, logprobs=())
        self._changes.lose(call.index, "text_filtered", CALL_MASKED)
        return _with_arguments(call, text)

    def _native(self, native: Any) -> Any:
        """Return the block, item or opaque state of a call, unless a filter would change it."""
        return native if self._pipeline.report.scrub_part(native, PartKind.TEXT) == native else None


def _with_arguments(call: ToolCall, text: str) -> ToolCall:
    """Return a call with this text for its arguments, and with no copy of its own."""
    arguments = None if call.arguments is None else text if call.free_form else parsed(text)
    return call.replace(
        arguments=arguments, raw_arguments=text, native=None, opaque=None, logprobs=()
    )
