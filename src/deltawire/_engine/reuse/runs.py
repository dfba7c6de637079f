"""Choosing the run of cycles that is to settle next, from the letters of `Settling.kinds`.

    i u mr mr mru mr Mr mR
        ^^^^^^^^^            the run
                  ^^         its guard

A run is whole cycles of self-contained entries. So is the *guard* that follows it, which stays in
the request and keeps whatever comes later from standing next to the run. A capital, such as a
cache breakpoint, ends both. The user's first words always stay, since the conversation is known by
them, and instructions that come before them are treated differently from later ones.
"""

import re
from collections import Counter
from typing import Any, NamedTuple

from deltawire._core import has_object_named
from deltawire._model.requests.history import CallIds
from deltawire._model.requests.plain_json import MAX_DEPTH
from deltawire._model.requests.policy import CACHE_FIELDS
from deltawire._model.requests.settling import Settling

# An instruction alone does not part two turns of the model, since a writer may hold it back.
_CYCLES = re.compile(r"(?<![mtMT])(?:(t*+m[mt]*+i*+[ur][uri]*+)(?=[mtMT]))++")
_CYCLE = re.compile(r"[mtMT]*+[^mtMT]*+")
_USER = re.compile(r"[uU]")


class Run(NamedTuple):
    """The indexes at which a run starts, its guard starts, and its guard ends."""

    start: int
    end: int
    guarded: int


class Entries:
    """A history, which lists the ids of its newest entries only once for all who ask."""

    __slots__ = ("_ids_from", "parsed", "settling")

    def __init__(self, parsed: list[Any], settling: Settling) -> None:
        self.parsed, self.settling = parsed, settling
        self._ids_from: dict[int, CallIds] = {}

    def ids_from(self, start: int) -> CallIds:
        """Return the ids of the calls and of the results from an index on."""
        if start not in self._ids_from:
            self._ids_from[start] = self.settling.ids(self.parsed[start:])
        return self._ids_from[start]

    def ids_between(self, start: int, end: int) -> CallIds:
        """Return the ids in a range, by leaving out as many as follow it.

        A protocol may list a result as a call if `end` parts the two. The range then ends with the
        id of a later result, and so is never taken for closed.
        """
        calls, results = self.ids_from(start)
        later_calls, later_results = self.ids_from(end)
        return calls[: len(calls) - len(later_calls)], results[: len(results) - len(later_results)]


def runs(kinds: str, first: int) -> list[Run]:
    """Return the runs from the index `first` on."""
    if not (user := _USER.search(kinds)):
        return []
    matches = _CYCLES.finditer(kinds, max(first, user.end()))
    return [Run(found.start(), *found.span(1)) for found in matches]


def sealed_ids(entries: Entries, run: Run) -> set[object] | None:
    """Return the call ids up to a run's end, or None unless the run is closed.

    It is closed if each call in it and before it has its results on the same side of each cut, no
    call in it shares its id, and it holds no cache breakpoint.
    """
    if _holds_breakpoint(entries.parsed[run.start : run.end]):
        return None
    calls, results = entries.ids_between(run.start, run.end)
    earlier_calls, earlier_results = entries.settling.ids(entries.parsed[: run.start])
    later_calls, later_results = entries.ids_from(run.end)
    own, earlier = set(calls), set(earlier_results)
    is_paired = len(own) == len(calls) and (calls == results or own == set(results))
    if not (is_paired and earlier.issuperset(earlier_calls) and own.isdisjoint(earlier)):
        return None
    own |= earlier
    return own if own.isdisjoint(later_calls) and own.isdisjoint(later_results) else None


def without_open_cycles(kinds: str, entries: list[Any], settling: Settling) -> str:
    """Return the letters with capitals for each cycle that is not closed by itself."""
    cycles = [found.span() for found in _CYCLE.finditer(kinds)]
    listed = [settling.ids(entries[start:end]) for start, end in cycles]
    uses = Counter(call_id for calls, results in listed for call_id in (*calls, *set(results)))
    letters = ""
    for (start, end), (calls, results) in zip(cycles, listed, strict=True):
        is_closed = set(calls) == set(results) and all(uses[call_id] == 2 for call_id in calls)
        is_closed = is_closed and not _holds_breakpoint(entries[start:end])
        letters += kinds[start:end] if is_closed else kinds[start:end].upper()
    return letters


def _holds_breakpoint(entries: list[Any]) -> bool:
    """Return whether any object in some entries is marked, however deep it lies.

    A server takes only the last few breakpoints, so each one depends on all that follow it.
    """
    return has_object_named(entries, CACHE_FIELDS, MAX_DEPTH)
