"""The checks that a request without its gaps was converted as it would have been with them.

The declarations in `_model/requests/settling.py` say that a gap's entries mind their own business.
A few things still pass between any two parts of a history: call ids must be unique, and a call's
output depends on the names of the tools. Each hit checks those, and that no gap has moved.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from deltawire._base.enums import Json
from deltawire._base.losses import Loss
from deltawire._core import dumps
from deltawire._engine.conversion import Conversion
from deltawire._engine.reuse.runs import Entries
from deltawire._engine.reuse.settled import Gap, Settled
from deltawire._model.requests.settling import (
    MIN_ENTRIES,
    OUTSIDE,
    Settling,
    entry_of,
    in_history_order,
)
from deltawire._protocols import PROTOCOLS

Convert = Callable[[Json], Conversion]
_NO_IDS: frozenset[object] = frozenset()


@dataclass(slots=True, repr=False, eq=False)
class Converted:
    """An abridged body and its conversion, with what the two protocols declare."""

    body: Json
    conversion: Conversion
    source: Settling
    target: Settling
    _surroundings: object = None
    _histories: tuple[Entries, Entries] | None = None

    @property
    def entries(self) -> list[Any]:
        entries: list[Any] = self.body[self.source.history_field]
        return entries

    @property
    def output(self) -> list[Any]:
        output: list[Any] = self.conversion.body[self.target.history_field]
        return output

    @property
    def histories(self) -> tuple[Entries, Entries]:
        """`entries` and `output`, for asking after their ids."""
        if self._histories is None:
            self._histories = Entries(self.entries, self.source), Entries(self.output, self.target)
        return self._histories

    @property
    def reads_media(self) -> bool:
        """Whether the profile knows images by all their bytes, so that none may be cut."""
        return bool(self.conversion._profile.rejected_images)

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

    @property
    def codes(self) -> set[str]:
        return {loss.code for loss in self.conversion.losses}

    @property
    def surroundings(self) -> object:
        """The output's settings and their losses, on which no settled entry may have an effect."""
        if self._surroundings is None:
            body, field = self.conversion.body, self.source.history_field
            losses = [loss for loss in self.losses if entry_of(field, loss) == OUTSIDE]
            self._surroundings = set(body), fixed_fields(body, self.target), losses
        return self._surroundings


def is_local(now: Converted) -> bool:
    """Return whether all that a conversion's profile does is declared to be local."""
    places = PROTOCOLS[now.conversion.target].requests().places
    return now.target.allows(now.conversion._profile, places)


def fixed_fields(body: Json, source: Settling) -> bytes:
    """Return the JSON of the top-level fields on which a settled entry's output may depend."""
    free, history = source.free_fields, source.history_field
    return dumps({key: body[key] for key in body if key not in free and key != history})


def still_holds(settled: Settled, now: Converted) -> bool:
    """Return whether a request without its gaps was converted as it would have been with them."""
    last, (read, written) = settled.gaps[-1], now.histories
    later, codes = _NO_IDS.union(*read.ids_from(last.at)), now.codes
    # The output has only the request's ids, unless one was renamed or a reader made one up.
    has_others = "renamed" in codes or not later >= now.conversion._names.upstream_ids
    if settled.has_renamed or has_others:
        later = later.union(*written.ids_from(last.written_at))
    return (
        len(read.parsed) + settled.left_out >= MIN_ENTRIES
        and now.tool_names == settled.tool_names
        and settled.surroundings == now.surroundings
        and all(map(later.isdisjoint, settled.sealed_ids))
        and not ("renamed" in codes and _has_clashing_ids(now))
        # The indexes of losses that come after a message that was superseded whole are not exact.
        and "superseded" not in codes
        and _keeps_places(settled.gaps, written.parsed, now.target)
    )


def _keeps_places(gaps: tuple[Gap, ...], output: list[Any], target: Settling) -> bool:
    """Return whether an output has what stood after each gap, and a user's side after the last."""
    for gap in gaps:
        if dumps(output[gap.written_at]) != gap.anchor:
            return False
    # Without the guard's user side, a prefill's rules could reach a gap. It is seldom far.
    at = gaps[-1].written_at
    is_near = target.kinds(output[at : at + 3]).strip("mtMT")
    return bool(is_near or target.kinds(output[at:]).strip("mtMT"))


def _has_clashing_ids(now: Converted) -> bool:
    """Return whether two calls want one id. The later's then depends on the count of calls."""
    conversion = now.conversion
    rule = PROTOCOLS[conversion.target].requests().writer.id_rule(conversion._profile)
    calls = now.source.ids(now.entries)[0]
    wanted = {rule.fitted(call, ()) if isinstance(call, str) else call for call in calls}
    made_up = set(conversion.client_ids.values()).difference(calls)
    return len(wanted) < len(calls) or bool(made_up)
