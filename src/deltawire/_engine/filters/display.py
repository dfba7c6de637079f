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
        self._changes = ReplyLosses()

    def shown_result(self, result: Result) -> Result:
        """Return this decoder's result, with each call as the events showed it."""
        parts = [self.shown_call(p) if isinstance(p, ToolCall) else p for p in result.parts]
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

    def _shown(self, event: Event) -> list[Event]:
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

    def _end_call(self, event: ToolCallCompleted | ToolCallDropped) -> list[Event]:
        """Return the last of a call's masked arguments, and its end with the masked call."""
        index, call = event.index, event.call
        deltas, fields = list[Event](), list[Event]()
        if type(event) is ToolCallCompleted and index in self._masks:
            deltas, fields = self._masked(ArgumentsDelta(index, "", call.choice), True)
        self._calls[index] = shown = self._masked_call(call)
        return deltas + fields + self._with_fields([type(event)(index, shown)])

    def _masked_call(self, call: ToolCall) -> ToolCall:
        """Return an ended call as it may be shown. Its text is read anew, as an end may mend it."""
        is_whole = call.state is State.COMPLETED
        try:
            [text] = self._new_mask()._feed_parts([call.raw_arguments], is_whole)
        except LimitExceeded:
            text = ""
        if call.has_logprobs:
            self._changes.lose(call.index, "logprobs", "they may spell out what was filtered")
        if text == call.raw_arguments:
            return call.replace(native=self._native(call.native), logprobs=())
        self._changes.lose(call.index, "text_filtered", CALL_MASKED)
        return _with_arguments(call, text)

    def _native(self, native: Any) -> Any:
        """Return the block or item of a call, unless a filter would change it."""
        return native if self._pipeline.report.scrub_part(native, PartKind.TEXT) == native else None


def _with_arguments(call: ToolCall, text: str) -> ToolCall:
    """Return a call with this text for its arguments, and with no copy of its own."""
    arguments = None if call.arguments is None else text if call.free_form else parsed(text)
    return call.replace(
        arguments=arguments, raw_arguments=text, native=None, opaque=None, logprobs=()
    )
