"""A request's bytes, of which only what is new is parsed and converted.

An agent sends its whole conversation with each turn, and nearly all of it is as it was:

    {"messages": [opening, ...settled cycles..., guard, new cycles], "system": ..., "tools": ...}

If the history begins with the bytes that were remembered of an earlier turn, the settled cycles
are cut out (`abridged.py`). The rest is converted by the ordinary readers, writers and rules, which
know nothing of this. The remembered output, losses and ids are then put back (`spliced.py`). When
enough new cycles have gathered, they are proved settled too (`runs.py`, `learning.py`).

It is only a cache. Whenever a check fails, or the abridged request raises any error, the whole
request is converted as if there were none.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from deltawire._base.enums import Json, ProtocolName
from deltawire._base.errors import DeltawireError, NotOwned
from deltawire._core import array_start, may_round
from deltawire._engine.conversion import Conversion, held_state, parse_body
from deltawire._engine.reuse.abridged import Abridged, Filler, abridge, entries_of
from deltawire._engine.reuse.learning import (
    Convert,
    Converted,
    Trial,
    find_run,
    fixed_fields,
    still_holds,
)
from deltawire._engine.reuse.settled import MIN_RUN_BYTES, Piece, Settled, Shelf, keys_within
from deltawire._engine.reuse.spliced import Spliced, filled
from deltawire._model.requests.plain_json import as_plain
from deltawire._model.requests.settling import MIN_ENTRIES, Settling
from deltawire._model.requests.state import HeldState
from deltawire._protocols import PROTOCOLS

MIN_REQUEST_BYTES = 2 * MIN_RUN_BYTES
# What looking at a malformed history can raise, and what orjson raises for a value beyond it.
_UNFIT = (DeltawireError, NotOwned, LookupError, AttributeError, TypeError)


class SettledEntries(NamedTuple):
    """Some entries of a history that have not been parsed."""

    piece: Piece
    parse: Callable[[], list[Json]]


class LongRequest:
    """One request and what a shelf knows of it. Making one only compares bytes.

    With `passes_unchanged`, the caller will send the client's own bytes if `is_unchanged`.
    """

    def __init__(
        self,
        content: bytes,
        protocol: ProtocolName,
        source: Settling,
        shelf: Shelf,
        passes_unchanged: bool,
    ) -> None:
        self._content, self._protocol, self._source = content, protocol, source
        self._shelf, self._passes_unchanged = shelf, passes_unchanged
        self._start = array_start(content, source.history_field.encode())
        self._settled = next(self._matches(), None)
        self._abridged: Abridged | None = None  # It has the gaps of `_settled`.
        self._whole: Json | None = None
        self._tracks_state = False

    @classmethod
    def of(
        cls, content: bytes, protocol: ProtocolName, shelf: Shelf, passes_unchanged: bool = True
    ) -> "LongRequest | None":
        """Return the request, or None if it is too short or its protocol declares nothing."""
        source = PROTOCOLS[protocol].requests().settling
        if source is None or len(content) < MIN_REQUEST_BYTES:
            return None
        return cls(content, protocol, source, shelf, passes_unchanged)

    @property
    def spared(self) -> int:
        """How many of its bytes will probably not be parsed."""
        gaps = self._settled.gaps if self._settled else ()
        return sum(gap.pieces[-1].end - gap.pieces[0].start for gap in gaps)

    def outline(self) -> Json:
        """Return the body, perhaps without settled entries and the insides of large media."""
        return self._parsed().body

    def whole(self) -> Json:
        """Return the whole body. Raises `MalformedRequest` as `parse_body` does."""
        if self._whole is None:
            self._whole = parse_body(self._content)
        return self._whole

    def recognizable(self) -> Json:
        """Return a body whose opening is whole, for `conversation_marks`."""
        abridged = self._parsed()
        if not abridged.media:
            return abridged.body
        with_media = self._abridge(self._settled, cuts_media=False)
        return with_media.body if with_media else self.whole()

    def held_state(self) -> HeldState:
        """Return the state that the whole request holds. Raises as the function does."""
        self._tracks_state = True
        if self._settled and self._settled.held is None:
            self._shelf.keep(None, self._settled)
            self._settled = self._abridged = None
        try:
            held = held_state(self.outline(), self._protocol)
        except DeltawireError:
            return held_state(self.whole(), self._protocol)
        return held | self._settled.held if self._settled and self._settled.held else held

    def may_round(self) -> bool:
        """Return whether the request may hold a decimal that a float cannot."""
        abridged = self._parsed()
        return as_plain(abridged.body)[1] and may_round(abridged.text)

    def is_unchanged(self, conversion: Conversion) -> bool:
        """Return whether a conversion's body equals the client's."""
        if isinstance(conversion, Spliced) and conversion.is_unchanged is not None:
            return conversion.is_unchanged
        return conversion.body == self.whole()

    def with_pieces(self) -> Json | None:
        """Return the body with `SettledEntries` for the pieces of its history, if it has any."""
        settled = self._settled
        if not (settled and (abridged := self._abridge(settled, cuts_media=False))):
            return None
        entries: list[Json | SettledEntries] = abridged.body[self._source.history_field]
        for gap in reversed(settled.gaps):
            entries[gap.at : gap.at] = [
                SettledEntries(piece, partial(entries_of, piece, self._content, self._start))
                for piece in gap.pieces
            ]
        return abridged.body

    def release(self) -> None:
        """Free what has been parsed."""
        self._abridged = self._whole = None

    def convert(self, convert: Convert, target: ProtocolName, setting: object) -> Conversion:
        """Return what `convert` makes of the whole body. `setting` is all else that it reads."""
        declared = PROTOCOLS[target].requests().settling
        if declared is None or self._start < 0:
            return convert(self.whole())
        setting = self._protocol, target, setting
        if self._settled and self._settled.setting != setting:
            self._settled = next((s for s in self._matches() if s.setting == setting), None)
            self._abridged = None
        if self._parsed().cuts and self._settled:
            with suppress(*_UNFIT):
                if conversion := self._reuse(self._settled, convert, declared):
                    self._shelf.note_outcome(self._sighting(), True)
                    return conversion
            self._shelf.keep(None, self._settled)
            self._shelf.note_outcome(self._sighting(), False)
            self._settled = self._abridged = None
        return self._convert_afresh(convert, declared, setting)

    def _matches(self) -> Iterator[Settled]:
        content, start = self._content, self._start
        if start >= 0:
            for settled in self._shelf.candidates(keys_within(content, start, len(content))):
                if content.startswith(settled.prefix, start) and settled.source is self._source:
                    yield settled

    def _sighting(self) -> Hashable:
        """Return a number that stays the same while the conversation grows, until it doubles."""
        middle = (self._start + len(self._content)) // 2
        return hash(next(keys_within(self._content, self._start, middle), None))

    def _abridge(self, settled: Settled | None, cuts_media: bool) -> Abridged | None:
        gaps = settled.gaps if settled else ()
        return abridge(self._content, self._start, gaps, self._source, cuts_media)

    def _parsed(self) -> Abridged:
        if self._abridged is None and (self._settled or self._whole is None):
            self._abridged = self._abridge(self._settled, cuts_media=True)
        if self._abridged is None:
            self._settled, self._abridged = None, Abridged(self.whole(), self._content, [], [])
        elif not self._abridged.cuts:
            self._whole = self._abridged.body
        return self._abridged

    def _reuse(self, settled: Settled, convert: Convert, target: Settling) -> Conversion | None:
        """Convert the request without its gaps. Return None if they no longer hold."""
        body = self.outline()
        if fixed_fields(body, self._source) != settled.fixed_fields:
            return None
        now = Converted(body, convert(body), self._source, target)
        if not still_holds(settled, now):
            return None
        if settled.can_grow and (grown := self._grow(settled, now, convert)):
            return grown
        self._shelf.keep(settled, None)
        return self._splice(settled, now, convert, self._all_media())

    def _convert_afresh(self, convert: Convert, target: Settling, setting: object) -> Conversion:
        """Convert a request of which nothing is known, and settle what can be."""
        abridged = self._parsed()
        if not abridged.media:
            now = Converted(abridged.body, convert(abridged.body), self._source, target)
            return self._begin(now, convert, setting) or now.conversion
        with suppress(*_UNFIT):
            now = Converted(abridged.body, convert(abridged.body), self._source, target)
            if _is_local(now) and (
                conversion := self._begin(now, convert, setting)
                or self._splice(None, now, convert, self._all_media())
            ):
                return conversion
        return convert(self.whole())

    def _begin(self, now: Converted, convert: Convert, setting: object) -> Conversion | None:
        """Settle a conversation's first run. Return None if there is none to settle."""
        entries = now.body.get(self._source.history_field)
        if not (isinstance(entries, list) and len(entries) >= MIN_ENTRIES):
            return None
        if not self._shelf.admits(self._sighting()):
            return None
        empty = Settled(
            memoryview(b""),
            None,
            self._source,
            setting,
            fixed_fields(now.body, self._source),
            now.tool_names,
            held=HeldState() if self._tracks_state else None,
        )
        return self._grow(empty, now, convert) if _is_local(now) else None

    def _grow(self, old: Settled, now: Converted, convert: Convert) -> Conversion | None:
        """Settle one more run and return the request's conversion, or None if that fails."""
        last = old.gaps[-1] if old.gaps else None
        with suppress(*_UNFIT):
            found = find_run(now, self._parsed(), last.at if last else 0, len(old.gaps))
            if found is None:
                return None
            trial = Trial(now, found, convert)
            if trial.locate(last) and (conversion := self._adopt(old, now, trial, convert)):
                return conversion
        # The same run would fail again with each turn.
        old.can_grow = False
        self._shelf.note_outcome(self._sighting(), False)
        return None

    def _adopt(
        self, old: Settled, now: Converted, trial: Trial, convert: Convert
    ) -> Conversion | None:
        """Keep a run whose output has been found, if the rest of the conversion is equal too."""
        unused, field = self._all_media(), self._source.history_field
        output = None if self._will_pass(old, now) else trial.write(self._parsed(), unused)
        new = trial.extended(old, self._content, self._start, output)
        if not still_holds(new, trial.after):
            return None
        conversion = self._splice(new, trial.after, convert, unused)
        if not conversion or conversion.losses != old.losses_with(now.losses, field):
            return None
        if not self._parsed().cuts:
            conversion._make_body = lambda: now.conversion.body
        self._shelf.keep(new, old)
        self._settled, self._abridged = new, None
        return conversion

    def _will_pass(self, settled: Settled | None, now: Converted) -> bool:
        """Return whether the client's own bytes will be sent, so that no output is needed."""
        return (
            self._passes_unchanged
            and now.source is now.target
            and (settled is None or settled.is_unchanged)
            and now.conversion.body == now.body
        )

    def _all_media(self) -> set[int]:
        return set(range(len(self._parsed().media)))

    def _splice(
        self, settled: Settled | None, now: Converted, convert: Convert, unused: set[int]
    ) -> Spliced | None:
        """Return the whole request's conversion, or None if its output cannot be put together."""
        pieces: Filler | None = None
        make_body: Callable[[], Json] | None = None
        if is_unchanged := self._will_pass(settled, now):
            make_body = partial(_converted_body, convert, self._content)
        elif settled and not settled.is_written:
            return None
        else:
            field, media = now.target.history_field, self._parsed().media
            pieces = filled(now.conversion.body, field, settled, media, unused)
            if unused:
                return None  # Some media was not copied, so it may have been read.
        conversion = Spliced(now.conversion, pieces, make_body, is_unchanged)
        if settled:
            conversion.add(settled, settled.losses_with(now.losses, self._source.history_field))
        return conversion


def _is_local(now: Converted) -> bool:
    places = PROTOCOLS[now.conversion.target].requests().places
    return now.target.allows(now.conversion._profile, places)


def _converted_body(convert: Convert, content: bytes) -> Json:
    return convert(parse_body(content)).body
