"""Proving that a run of entries has settled, and recording what it adds to a conversion.

No reader or writer says which output came from which entry. So the request is converted a second
time without the run, and the two results are compared:

    with      a b R S T c d        The run became R S T, at index 2. Everything else must be
    without   a b c d              equal: the other fields, the tools' names and the losses.

That proves the run for this request. That it holds for later ones rests on the declarations in
`_model/requests/settling.py`, and on the checks of `still_holds`.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from deltawire._base.enums import Json
from deltawire._base.losses import Loss
from deltawire._core import dumps, entry_starts
from deltawire._engine.conversion import Conversion, held_state
from deltawire._engine.reuse.abridged import Abridged, written
from deltawire._engine.reuse.runs import Run, runs, sealed_ids, without_open_cycles
from deltawire._engine.reuse.settled import (
    MIN_RUN_BYTES,
    Gap,
    Piece,
    Settled,
    keys_within,
    shifted,
)
from deltawire._model.requests.settling import (
    MIN_ENTRIES,
    WHOLE_HISTORY,
    Settling,
    entry_of,
    in_history_order,
)
from deltawire._model.requests.state import HeldState
from deltawire._protocols import PROTOCOLS

Convert = Callable[[Json], Conversion]


class Converted(NamedTuple):
    """An abridged body and its conversion, with what the two protocols declare."""

    body: Json
    conversion: Conversion
    source: Settling
    target: Settling

    @property
    def entries(self) -> list[Any]:
        entries: list[Any] = self.body[self.source.history_field]
        return entries

    @property
    def output(self) -> list[Any]:
        output: list[Any] = self.conversion.body[self.target.history_field]
        return output

    @property
    def tool_names(self) -> object:
        """All that a call's output takes from the tools. It also shows whether a writer ran."""
        names = self.conversion._names
        return [*names.upstream_names.items()], len(names.first_calls), names.wraps_freeform

    @property
    def losses(self) -> list[Loss]:
        """The losses in the order that those of a long history have already."""
        losses = self.conversion.losses
        if len(losses) < 2 or len(self.entries) >= MIN_ENTRIES:
            return losses
        return in_history_order(losses, self.source.history_field)


class Found(NamedTuple):
    """A run that is worth proving, with its offsets in the request and the ids that it seals."""

    run: Run
    offsets: Run
    ids: set[object]


def fixed_fields(body: Json, source: Settling) -> bytes:
    """Return the JSON of the top-level fields on which a settled entry's output may depend."""
    free, history = source.free_fields, source.history_field
    return dumps({key: body[key] for key in body if key not in free and key != history})


def still_holds(settled: Settled, now: Converted) -> bool:
    """Return whether a request without its gaps was converted as it would have been with them."""
    last, output = settled.gaps[-1], now.output
    total = len(now.entries) + sum(gap.entries for gap in settled.gaps)
    later = (*now.source.ids(now.entries[last.at :]), *now.target.ids(output[last.written_at :]))
    return (
        total >= MIN_ENTRIES
        and now.tool_names == settled.tool_names
        and all(map(settled.sealed_ids.isdisjoint, later))
        and not _has_clashing_ids(now)
        # The indexes of losses that come after a message that was superseded whole are not exact.
        and all(loss.code != "superseded" for loss in now.conversion.losses)
        and all(dumps(output[gap.written_at]) == gap.anchor for gap in settled.gaps)
        # The guard's user side must be in the output too, or a prefill's rules could reach a gap.
        and now.target.kinds(output[last.written_at :]).lower().strip("mt") != ""
    )


def _has_clashing_ids(now: Converted) -> bool:
    """Return whether two calls want one id. The later's then depends on the count of calls."""
    conversion = now.conversion
    if all(loss.code != "renamed" for loss in conversion.losses):
        return False
    rule = PROTOCOLS[conversion.target].requests().writer.id_rule(conversion._profile)
    calls = now.source.ids(now.entries)[0]
    wanted = {rule.fitted(call, ()) if isinstance(call, str) else call for call in calls}
    made_up = set(conversion.client_ids.values()).difference(calls)
    return len(wanted) < len(calls) or bool(made_up)


def find_run(now: Converted, abridged: Abridged, first: int, gap_count: int) -> Found | None:
    """Return the first run from the index `first` on that is long enough and closed."""
    entries, source = now.entries, now.source
    # The text still has a stand-in for each gap, and all of those come before `first`.
    starts = entry_starts(abridged.text, source.history_field.encode())[gap_count:]
    if len(starts) != len(entries):
        return None
    if abridged.offset(starts[-1]) - abridged.offset(starts[first]) < MIN_RUN_BYTES:
        return None
    kinds = _with_first_calls_kept(source.kinds(entries), now)
    for is_last_try in (False, True):
        for run in runs(kinds, first):
            offsets = Run(*[abridged.offset(starts[index]) for index in run])
            if offsets.end - offsets.start < MIN_RUN_BYTES:
                continue
            if (ids := sealed_ids(entries, run, source)) is not None:
                return Found(run, offsets, ids)
            if not is_last_try:
                kinds = without_open_cycles(kinds, entries, source)
                break
        else:
            break
    return None


def _with_first_calls_kept(kinds: str, now: Converted) -> str:
    """Return the letters with a capital for each entry whose call gave an undefined tool a name."""
    field, letters = now.source.history_field, list(kinds)
    for path in now.conversion._names.first_calls:
        index = entry_of(field, Loss(path, "renamed"))
        letters[index] = letters[index].upper()
    return "".join(letters)


class Trial:
    """The comparison of a request `before` and `after` a run was taken out of it."""

    def __init__(self, before: Converted, found: Found, convert: Convert) -> None:
        self._before, self._found, run = before, found, found.run
        kept = before.entries[: run.start] + before.entries[run.end :]
        body = before.body | {before.source.history_field: kept}
        self.after = before._replace(body=body, conversion=convert(body))
        self._entries = before.entries[run.start : run.end]
        self._output: list[Any] = []
        self._at = 0  # where the run's output stood

    def locate(self, last: Gap | None) -> bool:
        """Find the run's output after the `last` gap. Return whether that is all that it changed.

        Where cycles repeat, several places fit. The earliest is taken, since only what comes before
        the guard is sure to be the same in the next request.
        """
        longer, shorter, target = self._before.output, self.after.output, self.after.target
        count, blank = len(longer) - len(shorter), {target.history_field: None}
        if count <= 0 or self._before.conversion.body | blank != self.after.conversion.body | blank:
            return False
        at = len(shorter)
        while (
            at > max(last.written_at if last else 0, 1)
            and longer[at - 1 + count] == shorter[at - 1]
        ):
            at -= 1
        while at < len(shorter) and not _opens_cycle(target, shorter[at - 1 : at + 1]):
            at += 1
        self._at, self._output = at, longer[at : at + count]
        if last and (last.at == self._found.run.start) != (last.written_at == at):
            return False  # Gaps must adjoin on both sides or on neither.
        return at < len(shorter) and longer[:at] == shorter[:at]

    def extended(self, old: Settled, content: bytes, start: int, output: bytes | None) -> Settled:
        """Return `old` with the run, whose `output` may be left out, as its last piece."""
        run, offsets, ids = self._found
        own, general = self._losses(sum(gap.entries for gap in old.gaps))
        piece = Piece(offsets.start - start, offsets.end - start, output)
        anchor = bytes(memoryview(dumps(self.after.output[self._at])))
        gap = Gap(run.start, run.end - run.start, self._at, anchor, (piece,), own)
        names, rest = self._before.conversion._names, self.after.conversion._names
        if any(loss.code == "renamed" for loss in self._before.conversion.losses):
            ids.update(*self.after.target.ids(self._before.output[: self._at + len(self._output)]))
        return replace(
            old,
            prefix=memoryview(content)[start : offsets.guarded],
            key=next(keys_within(content, start, offsets.guarded)),
            gaps=_joined(old.gaps, gap),
            general_losses=old.general_losses + general,
            sealed_ids=old.sealed_ids.union(ids),
            upstream_ids=old.upstream_ids.union(names.upstream_ids - rest.upstream_ids),
            client_ids={
                **old.client_ids,
                **{new: given for new, given in names.client_ids.items() if given in ids},
            },
            held=old.held and old.held | self._held(),
            is_unchanged=old.is_unchanged and self._output == self._entries,
            is_written=old.is_written and output is not None,
            written_bytes=old.written_bytes + len(output or b""),
        )

    def write(self, abridged: Abridged, unused: set[int]) -> bytes:
        """Return the run's output as JSON without brackets, and with its media."""
        return b"".join(written(self._output, abridged.media, unused))[1:-1]

    def _held(self) -> HeldState:
        before = self._before
        return held_state({before.source.history_field: self._entries}, before.conversion.source)

    def _losses(self, left_out: int) -> tuple[tuple[Loss, ...], tuple[Loss, ...]]:
        """Return the losses that point into the run, and those that it adds to the history's."""
        field, run = self._before.source.history_field, self._found.run

        def between(losses: list[Loss], first: int, last: int) -> list[Loss]:
            find = partial(bisect_left, losses, key=partial(entry_of, field))
            return losses[find(first) : find(last)]

        general = Counter(between(self._before.losses, WHOLE_HISTORY, 0))
        if general:
            general.subtract(between(self.after.losses, WHOLE_HISTORY, 0))
        own = shifted(between(self._before.losses, run.start, run.end), field, left_out)
        return tuple(own), tuple(general.elements())


def _opens_cycle(target: Settling, pair: list[Any]) -> bool:
    """Return whether the second of two entries begins a turn of the model."""
    first, second = target.kinds(pair).lower()
    return first not in "mt" and second in "mt"


def _joined(gaps: tuple[Gap, ...], new: Gap) -> tuple[Gap, ...]:
    """Return the gaps and a later one, which joins the last if no entry parts them."""
    if not gaps or gaps[-1].at != new.at:
        return (*gaps, new)
    last = gaps[-1]
    entries, pieces = last.entries + new.entries, last.pieces + new.pieces
    joined = Gap(last.at, entries, last.written_at, new.anchor, pieces, last.losses + new.losses)
    return (*gaps[:-1], joined)
