"""A request's bytes, of which only what is new is parsed and converted.

An agent sends its whole conversation with each turn, and nearly all of it is as it was:

    {"messages": [opening, ...settled cycles..., guard, new cycles], "system": ..., "tools": ...}

If the history begins with the bytes that were remembered of an earlier turn, the settled cycles
are cut out (`abridged.py`). The rest is converted by the ordinary readers, writers and rules, which
know nothing of this. If `checks.py` agrees, the remembered output, losses and ids are put back
(`spliced.py`). When enough new cycles have gathered, they settle too (`runs.py`, `learning.py`,
`extending.py`). Tools that stay the same are spared in a like way (`toolset.py`).

It is only a cache. Whenever a check fails, or the abridged request raises any error, the whole
request is converted as if there were none.
"""

from collections.abc import Hashable
from contextlib import suppress
from functools import partial

from deltawire._base.enums import Json, ProtocolName
from deltawire._base.errors import DeltawireError, NotOwned
from deltawire._core import array_start, may_round
from deltawire._engine.conversion import Conversion, held_state
from deltawire._engine.reuse.abridged import Abridged, abridge, locate_tools, written
from deltawire._engine.reuse.checks import Convert, Converted, fixed_fields, is_local, still_holds
from deltawire._engine.reuse.extending import Extension, extended
from deltawire._engine.reuse.learning import (
    Found,
    entry_offsets,
    evidence_of,
    find_run,
    propose,
    prove,
    shared_entries,
)
from deltawire._engine.reuse.runs import Entries
from deltawire._engine.reuse.settled import (
    MIN_RUN_BYTES,
    Evidence,
    Gap,
    Settled,
    Shelf,
    key_of,
)
from deltawire._engine.reuse.spliced import Spliced, filled, with_holes, without_holes
from deltawire._engine.reuse.toolset import learn_toolset
from deltawire._engine.reuse.unparsed import UnparsedHistory
from deltawire._model.requests.plain_json import as_plain, parse_body
from deltawire._model.requests.settling import MIN_ENTRIES, Settling
from deltawire._model.requests.state import HeldState
from deltawire._protocols import PROTOCOLS

MIN_REQUEST_BYTES = 2 * MIN_RUN_BYTES
# What looking at a malformed history can raise, and writing a value that is odd or very deep.
_UNFIT = (DeltawireError, NotOwned, LookupError, AttributeError, TypeError, RecursionError)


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
        self._settled = self._match()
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
        if self._settled and self._settled.gaps and self._settled.held is None:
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
        return as_plain(abridged.body, abridged.survey)[1] and may_round(abridged.text)

    def is_unchanged(self, conversion: Conversion) -> bool:
        """Return whether a conversion's body equals the client's."""
        if isinstance(conversion, Spliced) and conversion.is_unchanged is not None:
            return conversion.is_unchanged
        return conversion.body == self.whole()

    def unparsed(self) -> UnparsedHistory | None:
        """Return the history as a store can take it, or None if that has to be parsed."""
        settled = self._settled
        return UnparsedHistory.of(settled, self._content, self._start) if settled else None

    def convert(self, convert: Convert, target: ProtocolName, setting: object) -> Conversion:
        """Return what `convert` makes of the whole body. `setting` is all else that it reads."""
        declared = PROTOCOLS[target].requests().settling
        if declared is None or self._start < 0:
            return convert(self.whole())
        setting = self._protocol, target, setting
        if self._settled and self._settled.setting != setting:
            self._settled = self._match(setting)
            self._abridged = None
        if self._parsed() and self._settled and self._settled.evidence:
            self._settle_first(self._settled, self._settled.evidence, convert, declared)
        if self._parsed() and self._settled:
            try:
                conversion = self._reuse(self._settled, convert, declared)
            except _UNFIT:
                conversion = None
            self._shelf.note_outcome(self._sighting(), conversion is not None)
            if conversion:
                return conversion
            self._shelf.keep(None, self._settled)
            self._settled = self._abridged = None
        return self._convert_afresh(convert, declared, setting)

    def _match(self, setting: object = None) -> Settled | None:
        """Return the likeliest conversation that this continues, with `setting` if it is given."""
        content, start = self._content, self._start
        length = len(content) - start
        while start >= 0 and (key := key_of(content, start, length)):
            for settled in self._shelf.candidates(key):
                is_alike = settled.source is self._source and setting in (None, settled.setting)
                if is_alike and content.startswith(settled.prefix, start):
                    return settled
            length //= 2
        return None

    def _first_key(self) -> Hashable:
        """Return the key of the request's first half, which its next turn is likely to share."""
        return key_of(self._content, self._start, (len(self._content) - self._start) // 2)

    def _sighting(self) -> Hashable:
        """Return a number that stays the same while the conversation grows, until it doubles."""
        return hash(self._first_key())

    def _abridge(self, settled: Settled | None, cuts_media: bool) -> Abridged | None:
        gaps, toolset = (settled.gaps, settled.toolset) if settled else ((), None)
        cuts_media &= not (settled and settled.reads_media)
        return abridge(self._content, self._start, gaps, self._source, cuts_media, toolset)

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
        now = Converted(body, _sparing(settled, convert, body), self._source, target)
        if not still_holds(settled, now):
            return None
        self._learn_tools(settled, now, convert)
        is_written = not self._passes(settled, now)
        if is_written and not settled.is_written:
            return None
        found, extension = self._next_run(settled, now, is_written)
        output, gaps = None, settled.gaps
        if is_written and extension and not self._parsed().media:
            # The run has just been written, so it too is left out of the rest.
            output, gaps = self._output(settled, now, extension.end), extension.grown.gaps
        elif is_written:
            output = self._output(settled, now)
        conversion = self._splice(now, output, gaps, convert)
        conversion.add(settled, settled.losses_with(now.losses, self._source.history_field))
        grown = extension.grown if extension else None
        if found and not grown:
            grown = self._prove_run(settled, now, found, output, convert)
        self._shelf.keep(grown or settled, settled)
        if grown:
            self._settled, self._abridged = grown, None
        return conversion

    def _learn_tools(self, settled: Settled, now: Converted, convert: Convert) -> None:
        """Remember the request's tools, unless they are known or have changed too often."""
        if (known := settled.toolset) and now.body.get(known.field) is known.tools:
            return
        abridged, settled.toolset = self._parsed(), None
        if settled.toolset_tries > 0 and not abridged.media:
            settled.toolset_tries -= 1
            with suppress(*_UNFIT):
                settled.toolset = learn_toolset(now, abridged.text, convert)
            if settled.toolset:
                settled.toolset.marked(now.conversion)
                locate_tools(self._content, abridged.cuts, settled.toolset)

    def _settle_first(
        self, seen: Settled, evidence: Evidence, convert: Convert, target: Settling
    ) -> None:
        """Settle what this request shares with the one by which its conversation was first seen."""
        self._settled, abridged, is_own = None, self._parsed(), False
        with suppress(*_UNFIT):
            starts = entry_offsets(seen, abridged)
            del starts[shared_entries(evidence, self._content, self._start, starts) :]
            is_own = 2 * len(starts) > evidence.entries  # and not another with the same opening
            entries = abridged.body[self._source.history_field]
            if found := find_run(
                seen, Entries(entries, self._source), starts, evidence.first_calls
            ):
                proposed = self._propose(seen, evidence, found, entries)
                gaps, cuts_media = proposed.gaps, not seen.reads_media
                earlier = abridge(evidence.content, evidence.start, gaps, self._source, cuts_media)
                if earlier is None:
                    raise LookupError("the earlier request has its history elsewhere")
                after = Converted(earlier.body, convert(earlier.body), self._source, target)
                self._settled = self._prove(proposed, after, earlier.media)
        if is_own:
            self._shelf.keep(None, seen)
        if self._settled:
            self._abridged = None
        elif is_own:
            self._shelf.note_outcome(self._sighting(), False)

    def _propose(
        self, old: Settled, evidence: Evidence, found: Found, entries: list[Json]
    ) -> Settled:
        held = self._held_in(old, found, entries)
        return propose(old, evidence, found, self._content, self._start, held)

    def _held_in(self, old: Settled, found: Found, entries: list[Json]) -> HeldState | None:
        """Return the state in a run, if each turn so far has asked for its state."""
        if not self._tracks_state or (old.gaps and not old.held):
            return None
        run = {self._source.history_field: entries[found.run.start : found.run.end]}
        return held_state(run, self._protocol)

    def _next_run(
        self, old: Settled, now: Converted, is_written: bool
    ) -> tuple[Found | None, Extension | None]:
        """Return the run that is to settle next, if any, and its extension if it needs no proof."""
        if not old.can_grow:
            return None, None
        abridged = self._parsed()
        try:
            starts, first_calls = entry_offsets(old, abridged), now.conversion._names.first_calls
            if not (found := find_run(old, now.histories[0], starts, first_calls)):
                return None, None
            request, held = (self._content, self._start), self._held_in(old, found, now.entries)
            media = abridged.media if is_written else None
            return found, extended(old, now, found, media, request, held)
        except _UNFIT:
            old.can_grow = False  # The same run would fail again with each turn.
            return None, None

    def _prove_run(
        self, old: Settled, now: Converted, found: Found, output: bytes | None, convert: Convert
    ) -> Settled | None:
        """Return what is known with a run settled by a second conversion, or None if that fails."""
        with suppress(*_UNFIT):
            output = output and without_holes(output)
            evidence = evidence_of(old, now, self._content, self._start, output)
            proposed = self._propose(old, evidence, found, now.entries)
            kept = now.entries[: found.run.start] + now.entries[found.run.end :]
            body = now.body | {self._source.history_field: kept}
            after = Converted(body, _sparing(old, convert, body), now.source, now.target)
            if proven := self._prove(proposed, after, self._parsed().media):
                return proven
        old.can_grow = False
        return None

    def _prove(
        self, proposed: Settled, after: Converted, media: list[memoryview]
    ) -> Settled | None:
        assert proposed.evidence is not None
        if proposed.evidence.output is not None:
            return prove(proposed, after, written(_for_writing(proposed, after), media)[0])
        return prove(proposed, after, None) if after.conversion.body == after.body else None

    def _convert_afresh(self, convert: Convert, target: Settling, setting: object) -> Conversion:
        """Convert a request of which nothing is known, and keep the evidence of it."""
        abridged = self._parsed()
        if not abridged.media:
            now = Converted(abridged.body, convert(abridged.body), self._source, target)
            with suppress(*_UNFIT):
                if (key := self._key_if_promising(now)) and is_local(now):
                    return self._begin(now, convert, setting, key)
            return now.conversion
        with suppress(*_UNFIT):
            now = Converted(abridged.body, convert(abridged.body), self._source, target)
            if is_local(now) and not now.reads_media:
                return self._begin(now, convert, setting, self._key_if_promising(now))
        self._abridged = Abridged(self.whole(), self._content, [], [])
        return self._convert_afresh(convert, target, setting)

    def _key_if_promising(self, now: Converted) -> Hashable:
        """Return the first key, or None unless the request is long and likely to come back."""
        entries = now.body.get(self._source.history_field)
        is_long = isinstance(entries, list) and len(entries) >= MIN_ENTRIES
        return self._first_key() if is_long and self._shelf.admits(self._sighting()) else None

    def _begin(
        self, now: Converted, convert: Convert, setting: object, key: Hashable
    ) -> Conversion:
        """Return the conversion of a request that has no gaps. With a key, keep its evidence."""
        abridged = self._parsed()
        output = None if self._passes(None, now) else self._output(None, now)
        conversion = self._splice(now, output, (), convert)
        if not abridged.media:
            conversion.make_body = lambda: now.conversion.body
        content, start = self._content, self._start
        if key:
            half = memoryview(content)[start : (start + len(content)) // 2]
            fixed = fixed_fields(now.body, self._source)
            seen = Settled(half, key, self._source, setting, fixed, now.tool_names)
            seen.reads_media = now.reads_media
            seen.evidence = evidence_of(seen, now, content, start, output)
            self._shelf.keep(seen, None)
        return conversion

    def _passes(self, settled: Settled | None, now: Converted) -> bool:
        """Return whether the client's own bytes will be sent, so that nothing need be written."""
        may_pass = self._passes_unchanged and now.source is now.target
        is_unchanged = not settled or settled.is_unchanged
        return may_pass and is_unchanged and now.conversion.body == now.body

    def _output(self, settled: Settled | None, now: Converted, run_end: int = 0) -> bytes:
        """Return a conversion's JSON with its media and holes. `run_end` is as in `with_holes`."""
        body = _for_writing(settled, now)
        if settled:
            body = with_holes(body, now.target.history_field, settled.gaps, run_end)
        output, has_all_media = written(body, self._parsed().media)
        if not has_all_media:
            raise LookupError("some media was not copied, so it may have been read")
        return output

    def _splice(
        self, now: Converted, output: bytes | None, gaps: tuple[Gap, ...], convert: Convert
    ) -> Spliced:
        """Return the whole request's conversion, given an output with holes for these gaps."""
        if output is not None:
            return Spliced(now.conversion, filled(output, gaps))
        conversion = Spliced(now.conversion, None)
        conversion.make_body = partial(_converted_body, convert, self._content)
        return conversion


def _sparing(settled: Settled, convert: Convert, body: Json) -> Conversion:
    """Return what `convert` makes of a body, but spare the conversation's tools."""
    return toolset.convert(convert, body) if (toolset := settled.toolset) else convert(body)


def _for_writing(settled: Settled | None, now: Converted) -> Json:
    toolset = settled.toolset if settled else None
    return toolset.for_writing(now.conversion.body) if toolset else now.conversion.body


def _converted_body(convert: Convert, content: bytes) -> Json:
    return convert(parse_body(content)).body
