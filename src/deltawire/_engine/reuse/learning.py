"""Settling a run of entries: proposing it, and then proving it.

No reader or writer says which output came from which entry. So the request is converted a second
time without the run, and the two outputs are compared as bytes:

    with      {..."messages":[a,b,R,S,T,c,d],...}       The run became R,S,T, at index 2. All else
    without   {..."messages":[a,b,c,d],...}             must be equal, and the losses too.

The first conversion is recorded as `Evidence`, `propose` adds the run as a gap, and `prove` holds
the evidence against the second conversion. On a miss only the evidence is kept, which costs next to
nothing. The rest waits until the conversation comes back.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import compress, count
from operator import ne
from typing import NamedTuple

from deltawire._base.losses import Loss
from deltawire._core import dumps, entry_starts
from deltawire._engine.reuse.abridged import Abridged
from deltawire._engine.reuse.checks import Converted, still_holds
from deltawire._engine.reuse.runs import Entries, Run, runs, sealed_ids, without_open_cycles
from deltawire._engine.reuse.settled import (
    MIN_RUN_BYTES,
    Evidence,
    Gap,
    Piece,
    Settled,
    key_of,
    shifted,
    with_more,
)
from deltawire._model.requests.settling import WHOLE_HISTORY, entry_of
from deltawire._model.requests.state import HeldState


class Found(NamedTuple):
    """A run that is worth proving, with its offsets in the request and the ids that it seals."""

    run: Run
    offsets: Run
    ids: set[object]
    kinds: str  # the letters of all the entries


def evidence_of(
    old: Settled, now: Converted, content: bytes, start: int, output: bytes | None
) -> Evidence:
    """Return the record of a conversion that lacks the gaps of `old`. `output` is its JSON."""
    names, losses, unchanged = now.conversion._names, now.losses, len(now.entries)
    if output is not None and now.entries != now.output:
        unchanged = next(compress(count(), map(ne, now.entries, now.output)), len(now.output))
    return Evidence(
        content,
        start,
        output,
        tuple(old.losses_with(losses, now.source.history_field)),
        losses.copy(),
        names.upstream_ids.copy(),
        names.client_ids.copy(),
        set[object]().union(*now.target.ids(now.output)) if "renamed" in now.codes else set(),
        names.first_calls,
        len(now.entries),
        unchanged,
    )


def shared_entries(evidence: Evidence, content: bytes, start: int, starts: list[int]) -> int:
    """Return how many entries of a request have all before them as the evidence's request had."""
    earlier, view = evidence.content, memoryview(content)

    def differs(offset: int) -> bool:
        return not earlier.startswith(view[start:offset], evidence.start)

    return bisect_left(starts, True, key=differs)


def entry_offsets(old: Settled, abridged: Abridged) -> list[int]:
    """Return the offset in the request of each entry that `abridged` has, from its last gap on.

    The earlier ones are there too, but only so that the indexes are right.
    """
    field = old.source.history_field
    # The text still has a stand-in for each gap.
    starts = entry_starts(abridged.text, field.encode())[len(old.gaps) :]
    if len(starts) != len(abridged.body[field]):
        return []
    return abridged.offsets(starts)


def find_run(
    old: Settled, entries: Entries, starts: list[int], first_calls: list[Callable[[], str]]
) -> Found | None:
    """Return the first long and closed run after the gaps, among the entries of `starts`."""
    source, first = old.source, old.gaps[-1].at if old.gaps else 0
    if not starts or starts[-1] - starts[first] < MIN_RUN_BYTES:
        return None
    kinds = source.kinds(entries.parsed)
    if first_calls:
        # The first call of an undefined tool decides its name, and so must stay.
        naming = {entry_of(source.history_field, Loss(path(), "renamed")) for path in first_calls}
        kinds = "".join([kind.upper() if at in naming else kind for at, kind in enumerate(kinds)])
    return _closed_run(kinds, entries, starts, first)


def _closed_run(kinds: str, entries: Entries, starts: list[int], first: int) -> Found | None:
    for is_last_try in (False, True):
        for run in runs(kinds[: len(starts)], first):
            offsets = Run(starts[run.start], starts[run.end], starts[run.guarded])
            if offsets.end - offsets.start < MIN_RUN_BYTES:
                continue
            if (ids := sealed_ids(entries, run)) is not None:
                return Found(run, offsets, ids, kinds)
            if not is_last_try:
                kinds = without_open_cycles(kinds, entries.parsed, entries.settling)
                break
        else:
            break
    return None


def propose(
    old: Settled,
    evidence: Evidence,
    found: Found,
    content: bytes,
    start: int,
    held: HeldState | None,
) -> Settled:
    """Return `old` with a run of this request as one more gap. `held` is the state in that run."""
    run, offsets, ids, _ = found
    piece = Piece(offsets.start - start, offsets.end - start)
    return replace(
        old,
        prefix=memoryview(content)[start : offsets.guarded],
        key=key_of(content, start, offsets.guarded - start),
        gaps=(*old.gaps, Gap(run.start, run.end - run.start, 0, b"", (piece,), ())),
        sealed_ids=with_more(old.sealed_ids, ids),
        held=held and (old.held or HeldState()) | held,
        is_unchanged=old.is_unchanged and run.end <= evidence.unchanged_entries,
        evidence=evidence,
    )


def prove(proposed: Settled, after: Converted, output: bytes | None) -> Settled | None:
    """Return the proposal with its last gap complete, or None if that is not all that differs.

    `after` is the same request without that gap, and `output` is its output.
    """
    evidence, (*earlier, gap) = proposed.evidence, proposed.gaps
    assert evidence is not None
    if not (place := _place(proposed.gaps, evidence.output, output, after)):
        return None
    (at, written), field = place, after.source.history_field
    own = losses_between(evidence.own_losses, field, gap.at, gap.at + gap.entries)
    own = shifted(own, field, sum(each.entries for each in earlier))
    general = Counter(losses_between(evidence.own_losses, field, WHOLE_HISTORY, 0))
    if general:
        general.subtract(losses_between(after.losses, field, WHOLE_HISTORY, 0))
    piece = Piece(gap.pieces[0].start, gap.pieces[0].end, written)
    anchor = bytes(memoryview(dumps(after.output[at])))
    names = after.conversion._names
    ids = evidence.upstream_ids - names.upstream_ids
    # Within one protocol `upstream_ids` has the client's own, so it cannot tell which were renamed.
    renamed = {new: old for new, old in evidence.client_ids.items() if new not in names.client_ids}
    sealed = proposed.sealed_ids
    if evidence.written_ids:
        later = after.target.ids(after.output[at:])
        sealed = with_more(sealed, evidence.written_ids.difference(*later))
    proven = replace(
        proposed,
        gaps=_joined(earlier, Gap(gap.at, gap.entries, at, anchor, (piece,), tuple(own))),
        general_losses=(*proposed.general_losses, *general.elements()),
        sealed_ids=sealed,
        has_renamed=proposed.has_renamed or bool(evidence.written_ids),
        upstream_ids=with_more(proposed.upstream_ids, ids),
        client_ids={**proposed.client_ids, **renamed},
        is_written=proposed.is_written and written is not None,
        written_bytes=proposed.written_bytes + _kept_bytes(written),
        evidence=None,
        surroundings=after.surroundings,
    )
    has_all_losses = tuple(proven.losses_with(after.losses, field)) == evidence.losses
    return proven if has_all_losses and still_holds(proven, after) else None


def _place(
    gaps: tuple[Gap, ...], longer: bytes | None, shorter: bytes | None, after: Converted
) -> tuple[int, bytes | memoryview | None] | None:
    """Return where the last gap's output stands and its JSON, or None if it is not one run."""
    if longer is None or shorter is None:
        return (gaps[-1].at, None) if longer is shorter else None
    if len(gaps) == 1:
        return _locate(longer, shorter, after, 1)
    place = _locate(longer, shorter, after, gaps[-2].written_at)
    # Gaps must adjoin on both sides or on neither.
    is_sound = place and (gaps[-2].at == gaps[-1].at) == (gaps[-2].written_at == place[0])
    return place if is_sound else None


def _locate(
    longer: bytes, shorter: bytes, after: Converted, first: int
) -> tuple[int, bytes | memoryview] | None:
    """Return the index from `first` on before which `longer` has more entries, and their JSON.

    Where cycles repeat, several places fit. The earliest is taken, since only what comes before
    the guard is sure to be the same in the next request.
    """
    starts = entry_starts(shorter, after.target.history_field.encode())
    kinds, view = after.target.kinds(after.output).lower(), memoryview(shorter)
    extra = len(longer) - len(shorter)
    for at in range(first, len(starts)) if extra > 0 else ():
        if kinds[at - 1] not in "mt" and kinds[at] in "mt" and longer.endswith(view[starts[at] :]):
            written = memoryview(longer)[starts[at] : starts[at] + extra]
            # A view keeps all of the output alive, which is worth it only for most of it.
            kept = written if 4 * extra > 3 * len(longer) else bytes(written)
            return (at, kept) if longer.startswith(view[: starts[at]]) else None
    return None


def _kept_bytes(written: bytes | memoryview | None) -> int:
    return memoryview(memoryview(written or b"").obj).nbytes


def losses_between(losses: list[Loss], field: str, first: int, last: int) -> list[Loss]:
    """Return those of some losses whose entries are in a range."""
    return [loss for loss in losses if first <= entry_of(field, loss) < last]


def _joined(gaps: list[Gap], new: Gap) -> tuple[Gap, ...]:
    """Return the gaps and a later one, which joins the last if no entry parts them."""
    if not gaps or gaps[-1].at != new.at:
        return (*gaps, new)
    last = gaps[-1]
    entries, pieces = last.entries + new.entries, last.pieces + new.pieces
    joined = Gap(last.at, entries, last.written_at, new.anchor, pieces, last.losses + new.losses)
    return (*gaps[:-1], joined)
