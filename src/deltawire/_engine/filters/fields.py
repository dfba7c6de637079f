"""`fields=True` together with filters.

A call is shown as the model wrote it, since a changed one would do something else. Its fields are
only for display, so they are read from a second copy of its arguments, which is masked.
"""

from collections.abc import Iterable

from deltawire._core import ArgumentsDelta, Event, FieldViews, ToolCallCompleted, ToolCallStarted
from deltawire._engine.decoder import Decoder
from deltawire._engine.filters.base import Filter, Rewriter
from deltawire._engine.filters.joints import FilteredDecoder
from deltawire._engine.filters.json_text import TextOrJson
from deltawire._model.enums import Limits, PartKind
from deltawire._model.errors import LimitExceeded

_INVALID = "\0"  # No JSON holds this anywhere, so a view that is given it drops its fields.


class FilteredFieldDecoder(FilteredDecoder):
    """Reads fields from what has passed the filters, so that none shows what they removed."""

    def __init__(self, decoder: Decoder, filters: Iterable[Filter], limits: Limits | None) -> None:
        super().__init__(decoder, filters)
        self._views = FieldViews(limits)
        self._max_held = (limits or Limits()).max_argument_bytes
        self._masks: dict[int, Rewriter | None] = {}  # by call; None once its fields are dropped

    def _filtered(self, events: list[Event]) -> list[Event]:
        events = super()._filtered(events)
        if not self._pipeline.report.rewriting:
            return self._views.follow(events)
        try:
            return [shown for event in events for shown in self._with_fields(event)]
        except BaseException as error:
            self._pipeline.fail(error)
            return self._views.follow(self._pipeline.take())

    def _with_fields(self, event: Event) -> list[Event]:
        if type(event) is ArgumentsDelta and event.index in self._masks:
            return [event, *self._masked_fields(event.index, event.text, False)]
        if type(event) is ToolCallCompleted and event.index in self._masks:
            return [*self._masked_fields(event.index, "", True), event]
        if type(event) is ToolCallStarted and not event.free_form:
            self._masks[event.index] = TextOrJson(self._new(), self._new, self._max_held)
        return self._views.follow([event])

    def _new(self) -> Rewriter:
        return self._pipeline.report.new_rewriter(PartKind.TEXT) or Rewriter()

    def _masked_fields(self, index: int, text: str, is_last: bool) -> list[Event]:
        if (mask := self._masks[index]) is None:
            return []
        try:
            [text] = mask._feed_parts([text], is_last)
        except LimitExceeded:
            # The call is sound, so too much waiting text costs it only its display.
            text, self._masks[index] = _INVALID, None
        return self._views.follow([ArgumentsDelta(index, text)])[1:] if text else []
