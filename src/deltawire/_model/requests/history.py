"""Grouping the flat items into turns, with each result beside its call."""

import re
from collections import deque
from typing import TypeAlias, final

from deltawire._model.requests.names import Names, substitute
from deltawire._model.requests.neutral import (
    Call,
    CallResult,
    Instruction,
    Item,
    Message,
    Reasoning,
    Scope,
)
from deltawire._model.requests.policy import LossReport, quoted
from deltawire._model.requests.profile import ID_CHARACTERS, Profile

NO_RESULT = "No result was recorded for this call."


@final
class Turn:
    """One assistant turn under the upstream's ids and names, and the results of its calls."""

    __slots__ = ("items", "reasons", "results")

    def __init__(self) -> None:
        self.items: list[Message | Call | Reasoning] = []
        self.results: list[CallResult] = []
        self.reasons = False


Entry: TypeAlias = Instruction | Message | Turn
_Waiting: TypeAlias = tuple[Turn, Call, str]


class History:
    """Each decision rests only on earlier items, so a longer history extends a shorter one."""

    def __init__(
        self, names: Names, profile: Profile, characters: str, max_length: int, report: LossReport
    ) -> None:
        self.prompt: list[Instruction] = []
        self.entries: list[Entry] = []
        self._names = names
        self._report = report
        self._least = least = profile.id_min_length
        self._most = max_length
        refused = ID_CHARACTERS[characters]
        self._find_refused = re.compile(refused).search if refused else None
        self._id_length = max(min(max_length, 29), least)
        self._id_stem = "call_" if characters != "alphanumeric" and self._id_length > 20 else ""
        self._waiting: dict[str, _Waiting] = {}
        self._duplicates: dict[str, deque[_Waiting]] = {}

    def arrange(self, items: list[Item]) -> None:
        entries, waiting = self.entries, self._waiting
        turn = None
        for item in items:
            if type(item) is CallResult:
                asked = waiting.pop(item.call_id, None)
                if asked and asked[0] is entries[-1] and not self._names.client_ids:
                    asked[0].results.append(item)
                else:
                    self._answer(item, asked)
                turn = None
            elif type(item) is Instruction:
                if item.scope == Scope.GLOBAL or (item.scope == Scope.ONWARD and not entries):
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
        unanswered = [*self._waiting.values()]
        for duplicates in self._duplicates.values():
            unanswered += duplicates
        for turn, call, upstream_id in unanswered:
            self._report.note(call.path, "unpaired_call", f"call {quoted(call.id)} has no result")
            turn.results.append(CallResult(upstream_id, NO_RESULT, True, call.path))

    def _open(self, call: Call, turn: Turn) -> Call:
        names = self._names
        used = names.upstream_ids
        upstream_id = client_id = call.id
        if (
            client_id in used
            or not self._least <= len(client_id) <= self._most
            or (self._find_refused and self._find_refused(client_id))
        ):
            upstream_id = substitute(client_id, self._id_stem, self._id_length, used, len(used))
            names.client_ids[upstream_id] = client_id
            self._report.note(call.path, "renamed", f"the call's id is now {upstream_id}")
        used.add(upstream_id)
        if client_id in self._waiting:
            self._report.note(
                call.path, "ambiguous_call_id", f"call {quoted(client_id)} is already open"
            )
            self._duplicates.setdefault(client_id, deque()).append((turn, call, upstream_id))
        else:
            self._waiting[client_id] = (turn, call, upstream_id)
        name = call.name
        if call.namespace or name not in names.unchanged:
            defined = len(names.tools)
            name = names.upstream_name(name, call.namespace, call.freeform)
            if len(names.tools) > defined and name != call.name:
                self._report.note(call.path, "renamed", f"its undefined tool is now {name}")
        if call.freeform and names.wraps_freeform:
            return Call(upstream_id, name, {"input": call.arguments}, call.path)
        if upstream_id is client_id and name == call.name:
            return call
        return Call(upstream_id, name, call.arguments, call.path, None, call.freeform)

    def _answer(self, result: CallResult, waiting: _Waiting | None) -> None:
        """Place a result that may be late, renamed or without a call."""
        client_id = result.call_id
        if waiting is None:
            self._report.note(
                result.path, "unpaired_result", f"no open call has the id {quoted(client_id)}"
            )
            return
        if self._duplicates.get(client_id):
            self._waiting[client_id] = self._duplicates[client_id].popleft()
        turn, _, upstream_id = waiting
        if turn is not self.entries[-1]:
            self._report.note(result.path, "reordered", "the result moved up to follow its call")
        if upstream_id != client_id:
            result = CallResult(upstream_id, result.content, result.is_error, result.path)
        turn.results.append(result)
