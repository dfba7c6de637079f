"""Adding an ordinary run to the gap that it follows, with no second conversion.

An agent's turn brings a few more cycles much like those that were proved. Each gives one cycle of
output, so the run's output is found by counting:

    request   u [gap] mr mr mr MR          Two cycles are the run, and the third is its guard.
    output    u [gap] mrr mr mr mr         So the gap grows by `mrr mr`.

The next turn lacks the run, and so completes the proof: `still_holds` demands that the guard's
output stands where the run's did, and that the output's settings and their losses are as they were.
Any run that is not ordinary is left to `learning.py`.
"""

import re
from typing import NamedTuple

from deltawire._base.losses import Loss
from deltawire._core import dumps
from deltawire._engine.reuse.abridged import written
from deltawire._engine.reuse.checks import Converted
from deltawire._engine.reuse.learning import Found
from deltawire._engine.reuse.settled import Gap, Piece, Settled, key_of, shifted, with_more
from deltawire._model.requests.settling import entry_of
from deltawire._model.requests.state import HeldState

_TURN = re.compile(r"[mtMT]+")


class Extension(NamedTuple):
    """What is known with one more run settled, and the index at which the run's output ends."""

    grown: Settled
    end: int


def extended(
    old: Settled,
    now: Converted,
    found: Found,
    media: list[memoryview] | None,
    request: tuple[bytes, int],
    held: HeldState | None,
) -> Extension | None:
    """Return `old` with a run added to its last gap, or None if that needs a proof.

    `request` is the client's bytes and the offset of their history. `held` is the run's state.
    `media` is what was cut from the request, or None if the client's own bytes will be sent.
    """
    (*earlier, last), (content, start) = old.gaps, request
    run, offsets, field = found.run, found.offsets, now.source.history_field
    if (own := _ordinary_losses(now, found, last)) is None:
        return None
    end, output = run.end, None
    if media is not None:
        if not (end := _end_of_output(now, found, last.written_at)):
            return None
        # With one more at its end, the list has a comma after each of the run's entries.
        output = written([*now.output[last.written_at : end], {}], media)[0][1:-3]
    gap = Gap(
        last.at,
        last.entries + run.end - run.start,
        last.written_at,
        bytes(memoryview(dumps(now.output[end]))),
        (*last.pieces, Piece(offsets.start - start, offsets.end - start, output)),
        (*last.losses, *shifted(own, field, old.left_out)),
    )
    new = old.copy()
    new.prefix = memoryview(content)[start : offsets.guarded]
    new.key = key_of(content, start, offsets.guarded - start)
    new.gaps = (*earlier, gap)
    new.sealed_ids = with_more(old.sealed_ids, found.ids)
    new.upstream_ids = with_more(old.upstream_ids, now.conversion._names.upstream_ids & found.ids)
    new.held = held and (old.held or HeldState()) | held
    new.is_unchanged = old.is_unchanged and now.entries[: run.end] == now.output[: run.end]
    new.is_written &= output is not None
    new.written_bytes += len(output or b"")
    new.surroundings = now.surroundings
    return Extension(new, end)


def _ordinary_losses(now: Converted, found: Found, gap: Gap) -> list[Loss] | None:
    """Return a run's losses, or None unless it follows a gap and does nothing that is new to it."""
    run, losses, field = found.run, now.losses, now.source.history_field
    if (
        run.start != gap.at
        or "i" in found.kinds[run.start : run.end]  # A writer may move it to the prompt.
        or now.conversion._names.client_ids
    ):
        return None
    own = []
    for loss in losses:
        if loss.path.startswith(field):
            if (entry := entry_of(field, loss)) < 0:
                return None  # It may be any entry's.
            if run.start <= entry < run.end:
                own.append(loss)
    is_new = own and {loss.code for loss in own} - {loss.code for loss in gap.losses}
    return None if is_new else own


def _end_of_output(now: Converted, found: Found, first: int) -> int:
    """Return the end of a run's output that begins at `first`, or 0 if cycles or calls differ."""
    run, output = found.run, now.output
    later = found.kinds[run.end :]
    # Calls on both sides of the cut would show any miscount, so then only the end is counted.
    has_calls = found.kinds[run.end - 1] == "r" and later.lstrip("mt").startswith("r")
    following = len(_TURN.findall(later))
    # The output seldom has more entries than the request, so as many are looked at first.
    for reach in (len(later) + 1, 2 * len(later) + 2) if has_calls else (len(output),):
        since = max(first, len(output) - reach)
        made = [*_TURN.finditer(now.target.kinds(output[since:]))]
        if len(made) >= following and made[-following].start():
            break
    if len(made) < following or (
        not has_calls and len(made) != len(_TURN.findall(found.kinds, run.start))
    ):
        return 0
    end = since + made[-following].start()
    read, wrote = now.histories
    if has_calls and "renamed" not in now.codes:
        is_right = wrote.ids_from(end)[0] == read.ids_from(run.end)[0]
    else:
        is_right = wrote.ids_between(first, end)[0] == read.ids_between(run.start, run.end)[0]
    return end if end > since and is_right else 0
