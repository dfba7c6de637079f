"""Putting results in the order of their calls.

Many chat templates show the model no call ids, so it takes the nth result for that of the nth call.
Clients such as Claude Code send results in the order in which the tools finished. The rule here
serves both a converted request and one that stays in its protocol, so it knows only places: a place
is whatever the caller finds a call or result by.
"""

from collections import deque
from collections.abc import Callable, Hashable, Iterable
from typing import TypeAlias, TypeVar

from deltawire._model.requests.neutral import Path
from deltawire._model.requests.policy import LossReport

Place = TypeVar("Place", bound=Hashable)
# A call's id with None, or a result's call id with its place.
Step: TypeAlias = tuple[object, Place | None]
# The ids of a history's calls, and those of its results. Equal lists mean that nothing has to move.
CallIds: TypeAlias = tuple[list[object], list[object]]


def in_call_order(
    steps: Iterable[Step[Place]], path_of: Callable[[Place], Path], report: LossReport
) -> dict[Place, list[Place]]:
    """Say which results are to stand at each place that changes, and report each that moves.

    A result moves up to just before the first result of a later call. Nothing else moves, so a
    result whose call the server holds keeps its place, as does any text between results.
    """
    places, ranks = _ranked(steps)
    if ranks == sorted(ranks):
        return {}
    arrivals: dict[Place, deque[Place]] = {place: deque() for place in places}
    first = len(places)  # the earliest position of a result whose call is not an earlier one
    for at in sorted(range(len(places)), key=lambda at: (ranks[at], at), reverse=True):
        first = min(first, at)
        arrivals[places[first]].appendleft(places[at])
    for place in places:
        if not arrivals[place]:
            report.note(path_of(place), "reordered", "results follow the order of their calls")
    return {place: list(results) for place, results in arrivals.items()}


def _ranked(steps: Iterable[Step[Place]]) -> tuple[list[Place], list[int]]:
    """The place of each result that answers a call, and the number of that call."""
    places: list[Place] = []
    ranks: list[int] = []
    waiting: dict[str, deque[int]] = {}  # Some servers give all their calls one id.
    answered: dict[str, int] = {}
    for number, (call_id, place) in enumerate(steps):
        if not isinstance(call_id, str):
            continue
        if place is None:
            waiting.setdefault(call_id, deque()).append(number)
            # From here on, a further output of an answered call is news, and stays where it is.
            answered = {}
            continue
        if waiting.get(call_id):
            answered[call_id] = waiting[call_id].popleft()
        if call_id in answered:
            places.append(place)
            ranks.append(answered[call_id])
    return places, ranks
