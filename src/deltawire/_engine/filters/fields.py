"""`fields=True` together with filters."""

from collections.abc import Iterable

from deltawire._core import Event, FieldViews
from deltawire._engine.decoder import Decoder
from deltawire._engine.filters.base import Filter
from deltawire._engine.filters.joints import FilteredDecoder
from deltawire._model.enums import Limits


class FilteredFieldDecoder(FilteredDecoder):
    """Reads fields from what has passed the filters, so that none shows what they removed."""

    def __init__(self, decoder: Decoder, filters: Iterable[Filter], limits: Limits | None) -> None:
        super().__init__(decoder, filters)
        self._views = FieldViews(limits)

    def _filtered(self, events: list[Event]) -> list[Event]:
        return self._views.follow(super()._filtered(events))
