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
from deltawire._engine.reuse.settled import Settled
from deltawire._model.requests.settling import (
    MIN_ENTRIES,
    OUTSIDE,
    Settling,
    entry_of,
    in_history_order,
)
from deltawire._protocols import PROTOCOLS

Convert = Callable[[Json], Conversion]


@dataclass(slots=True, repr=False, eq=False)
class Converted:
    """An abridged body and its conversion, with what the two protocols declare."""

    body: Json
    conversion: Conversion
    source: Settling
    target: Settling
    _surroundings: object = None

    @property
    def entries(self) -> list[Any]:
        entries: list[Any] = self.body[self.source.history_field]
        return entries

    @property
    def output(self) -> list[Any]:
        output: list[Any] = self.conversion.body[self.target.history_field]
        return output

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
    last, output = settled.gaps[-1], now.output
    total = len(now.entries) + settled.left_out
    later = (*now.source.ids(now.entries[last.at :]), *now.target.ids(output[last.written_at :]))
    return (
        total >= MIN_ENTRIES
        and now.tool_names == settled.tool_names
        and (settled.surroundings is None or settled.surroundings == now.surroundings)
        and all(map(settled.sealed_ids.isdisjoint, later))
        and not _has_clashing_ids(now)
        # The indexes of losses that come after a message that was superseded whole are not exact.
        and all(loss.code != "superseded" for loss in now.conversion.losses)
        and all(dumps(output[gap.written_at]) == gap.anchor for gap in settled.gaps)
        # The guard's user side must be in the output too, or a prefill's rules could reach a gap.
        and any(now.target.kinds([entry]).strip("mtMT") for entry in output[last.written_at :])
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
