"""Grouping a request's flat items into turns, each with its results in the order of its calls.

A client may send this, but Chat and Messages want each result directly after its call's turn:

    call a, call b, result b, user "Hurry up", result a
    -> Turn(items=[call a, call b], results=[result a, result b]), user "Hurry up"

`History` does that for a writer. On the way it gives each call an id and a name that the target
takes, and reports a call without a result or a result without a call.

The order matters because many chat templates show the model no call ids, so that it takes the nth
result for that of the nth call. Clients such as Claude Code send results in the order in which the
tools finished. `in_call_order` has that rule, both for `History` and for a request that stays in
its protocol. It therefore knows only places: a place is whatever its caller finds a result by.
"""

import re
from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterable
from functools import partial
from typing import TypeAlias, TypeVar, final

from deltawire._model.requests.names import Names, substitute
from deltawire._model.requests.neutral import (
    Call,
    CallResult,
    Instruction,
    Item,
    Media,
    Message,
    Path,
    Reasoning,
    Scope,
    as_parts,
)
from deltawire._model.requests.policy import LossReport, quoted
from deltawire._model.requests.profile import ID_CHARACTERS

ResultPlace = TypeVar("ResultPlace", bound=Hashable)
# A call's id with None, or a result's call id with its place.
Occurrence: TypeAlias = tuple[object, ResultPlace | None]
# The ids of a history's calls, and those of its results. Equal lists mean that nothing has to move.
CallIds: TypeAlias = tuple[list[object], list[object]]
NO_RESULT = "No result was recorded for this call."


def in_call_order(
    steps: Iterable[Occurrence[ResultPlace]],
    path_of: Callable[[ResultPlace], Path],
    report: LossReport,
) -> dict[ResultPlace, list[ResultPlace]]:
    """Say which results are to stand at each place that changes, and report each that moves.

    A result moves up to just before the first result of a later call. Nothing else moves, so a
    result whose call the server holds keeps its place, as does any text between results.
    """
    places, ranks = _ranked(steps)
    if ranks == sorted(ranks):
        return {}
    arrivals: dict[ResultPlace, deque[ResultPlace]] = {place: deque() for place in places}
    first = len(places)  # the earliest position of a result whose call is not an earlier one
    for at in sorted(range(len(places)), key=lambda at: (ranks[at], at), reverse=True):
        first = min(first, at)
        arrivals[places[first]].appendleft(places[at])
    for place in places:
        if not arrivals[place]:
            report.note(path_of(place), "reordered", "results follow the order of their calls")
    return {place: list(results) for place, results in arrivals.items()}


def _ranked(steps: Iterable[Occurrence[ResultPlace]]) -> tuple[list[ResultPlace], list[int]]:
    """The place of each result that answers a call, and the number of that call."""
    places: list[ResultPlace] = []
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


@final
class Turn:
    """One assistant turn under the upstream's ids and names, and the results of its calls."""

    __slots__ = ("items", "reasons", "results")

    def __init__(self) -> None:
        self.items: list[Message | Call | Reasoning] = []
        self.results: list[CallResult] = []
        self.reasons = False


HistoryEntry: TypeAlias = Instruction | Message | Turn
# A call with its turn, the upstream's id for it, and its number among all the calls.
_Waiting: TypeAlias = tuple[Turn, Call, str, int]


class IdRule:
    """The call ids that a server takes."""

    def __init__(self, characters: str, least: int, most: int) -> None:
        self.least, self.most = least, most
        refused = ID_CHARACTERS[characters]
        self._find_refused = re.compile(refused).search if refused else None
        # Most ids are ASCII identifiers, and that test takes a fraction of a search's time.
        self._takes_identifiers = not (self._find_refused and self._find_refused("_"))
        self._length = max(min(most, 29), least)
        self._stem = "call_" if characters != "alphanumeric" and self._length > 20 else ""

    def fitted(self, call_id: str, used: Collection[str]) -> str:
        """The id itself if the server takes it and it is not in `used`, and else a hash of it."""
        if (
            call_id in used
            or not self.least <= len(call_id) <= self.most
            or (
                self._find_refused
                and not (self._takes_identifiers and call_id.isascii() and call_id.isidentifier())
                and self._find_refused(call_id)
            )
        ):
            return substitute(call_id, self._stem, self._length, used, len(used))
        return call_id


class History:
    """Sorts items into `prompt`, the opening instructions, and `entries`, all that follows.

    Each decision rests only on earlier items. A conversation's next request therefore begins with
    the same text as this one, which a server's prefix cache needs.
    """

    def __init__(self, names: Names, id_rule: IdRule, report: LossReport) -> None:
        self.prompt: list[Instruction] = []
        self.entries: list[HistoryEntry] = []
        self._names = names
        self._report = report
        self._fitted_id = id_rule.fitted
        self._waiting: dict[str, _Waiting] = {}
        self._duplicates: dict[str, deque[_Waiting]] = {}
        self._called: dict[str, _Waiting] = {}  # the latest call with each of the client's ids
        # Further outputs for answered calls, by the upstream's id.
        self._further: dict[str, list[CallResult]] = {}
        self._latest = 0  # the highest number of a call that has been answered
        self._unordered: dict[Turn, None] = {}  # the turns whose results may be out of order

    def arrange(self, items: list[Item]) -> None:
        """Fill `prompt` and `entries` from a request's items."""
        self._group(items)
        if self._further:
            self._join_further_outputs()
        if self._waiting or self._duplicates:
            self._supply_missing_results()
        for turn in self._unordered:
            self._order_results(turn)

    def _group(self, items: list[Item]) -> None:
        """Sort the items into turns. The first branch is the usual result: in time and in order."""
        entries, waiting = self.entries, self._waiting
        turn, renamed = None, self._names.client_ids
        for item in items:
            if type(item) is CallResult:
                asked = waiting.pop(item.call_id, None)
                if asked and asked[0] is entries[-1] and asked[3] > self._latest and not renamed:
                    asked[0].results.append(item)
                    self._latest = asked[3]
                else:
                    self._answer(item, asked)
                turn = None
            elif type(item) is Instruction:
                if self._joins_prompt(item):
                    self.prompt.append(item)
                else:
                    entries.append(item)
                    turn = None
            elif type(item) is Message and item.role == "user":
                entries.append(item)
                turn = None
            else:
                if turn is None:
                    turn = Turn()
                    entries.append(turn)
                if type(item) is Call:
                    item = self._open(item, turn)
                elif type(item) is Reasoning:
                    turn.reasons = True
                turn.items.append(item)

    def _joins_prompt(self, item: Instruction) -> bool:
        return item.scope == Scope.GLOBAL or (item.scope == Scope.ONWARD and not self.entries)

    def _supply_missing_results(self) -> None:
        """Report each unanswered call, and give it an error result in case that is allowed."""
        unanswered = [*self._waiting.values()]
        for duplicates in self._duplicates.values():
            unanswered += duplicates
        for turn, call, upstream_id, _ in unanswered:
            self._unordered[turn] = None
            self._report.note(call.path, "unpaired_call", f"call {quoted(call.id)} has no result")
            turn.results.append(CallResult(upstream_id, NO_RESULT, True, call.path))

    def _order_results(self, turn: Turn) -> None:
        results = turn.results
        steps: list[Occurrence[int]] = [
            (item.id, None) for item in turn.items if type(item) is Call
        ]
        steps += [(result.call_id, at) for at, result in enumerate(results)]
        moves = in_call_order(steps, lambda at: results[at].path, self._report)
        turn.results = [results[at] for i in range(len(results)) for at in moves.get(i, (i,))]

    def _open(self, call: Call, turn: Turn) -> Call:
        """Record that a call awaits a result. Returns it under the upstream's id and name."""
        names = self._names
        used = names.upstream_ids
        client_id = call.id
        upstream_id = self._fitted_id(client_id, used)
        if upstream_id is not client_id:
            names.client_ids[upstream_id] = client_id
            self._report.note(call.path, "renamed", f"the call's id is now {upstream_id}")
        used.add(upstream_id)
        waiting = turn, call, upstream_id, len(used)
        if client_id in self._waiting:
            self._report.note(
                call.path, "ambiguous_call_id", f"call {quoted(client_id)} is already open"
            )
            self._duplicates.setdefault(client_id, deque()).append(waiting)
        else:
            self._waiting[client_id] = self._called[client_id] = waiting
        name = call.name
        if call.namespace or name not in names.unchanged:
            defined = len(names.tools)
            name = names.upstream_name(name, call.namespace, call.freeform)
            if len(names.tools) > defined:
                names.first_calls.append(partial(self._report.locate, call.path))
                if name != call.name:
                    self._report.note(call.path, "renamed", f"its undefined tool is now {name}")
        if call.freeform and names.wraps_freeform:
            return Call(upstream_id, name, {"input": call.arguments}, call.path)
        if upstream_id is client_id and name == call.name:
            return call
        return Call(upstream_id, name, call.arguments, call.path, None, call.freeform)

    def _answer(self, result: CallResult, waiting: _Waiting | None) -> None:
        """Place a result that may be late, out of order, renamed or without a call."""
        client_id = result.call_id
        if waiting is None and client_id in self._called:
            self._add_further_output(result)
            return
        if waiting is None:
            self._report.note(
                result.path, "unpaired_result", f"no open call has the id {quoted(client_id)}"
            )
            return
        if self._duplicates.get(client_id):
            self._waiting[client_id] = self._duplicates[client_id].popleft()
        turn, _, upstream_id, number = waiting
        if number < self._latest:
            self._unordered[turn] = None
        else:
            self._latest = number
        if turn is not self.entries[-1]:
            self._report.note(result.path, "reordered", "the result moved up to follow its call")
        if upstream_id != client_id:
            result = CallResult(upstream_id, result.content, result.is_error, result.path)
        turn.results.append(result)

    def _add_further_output(self, result: CallResult) -> None:
        """Place a second result for an answered call.

        Codex reports a call's progress and then its result, but other protocols have one result for
        a call.
        """
        turn, call, upstream_id, _ = self._called[result.call_id]
        if turn is self.entries[-1]:
            self._report.note(result.path, "reordered", "it joined its call's first result")
            self._further.setdefault(upstream_id, []).append(result)
        else:
            # The model has answered the first result, so that stays as it was.
            self._report.note(result.path, "content_as_text", "a later output of an answered call")
            heading = f"[Further output of {call.name}, call {upstream_id}]"
            self.entries.append(Message("user", [heading, *as_parts(result.content)], result.path))

    def _join_further_outputs(self) -> None:
        for turn in self.entries:
            if type(turn) is not Turn:
                continue
            for index, first in enumerate(turn.results):
                if further := self._further.get(first.call_id):
                    outputs = [first, *further]
                    parts: list[str | Media] = [p for o in outputs for p in as_parts(o.content)]
                    is_error = any(output.is_error for output in outputs)
                    turn.results[index] = CallResult(first.call_id, parts, is_error, first.path)
