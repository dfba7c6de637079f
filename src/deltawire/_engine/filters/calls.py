"""Judging the calls of a turn.

The calls of a turn may depend on each other, as a deletion does on its backup, so one refusal
revokes them all. A call that has been shown cannot be taken back, since many clients run whatever
they find. So an allowed call waits for the turn's end, and later parts wait behind it to keep their
order.
"""

from inspect import isawaitable
from typing import Any

from deltawire._base.enums import State, StopReason
from deltawire._core import (
    Delta,
    Event,
    Part,
    PartEnded,
    PartStarted,
    StreamEnded,
    ToolCall,
    ToolCallCompleted,
    ToolCallDropped,
    dumps,
)
from deltawire._engine.filters.report import FilterReport
from deltawire._model.replies.client_forms import WRAPPED_FIELD
from deltawire._model.replies.context import ReplyContext


class HeldCalls:
    """The calls of one reply. `client` is the context of the reply's writer, if it has one."""

    def __init__(self, report: FilterReport, client: ReplyContext | None) -> None:
        self._report, self._client = report, client
        # All of these are by the part's index.
        self.open: dict[int, list[Any]] = {}  # the events of calls that are yet to be judged
        self._allowed: dict[int, ToolCall] = {}
        self.withheld: dict[int, ToolCall] = {}  # refused, or revoked with one that was
        self._behind: set[int] = set()  # the allowed calls, and the parts that began after one
        self.waiting: list[Any] = []  # filtered events that `let_through` has kept back

    def end(self, event: ToolCallCompleted | ToolCallDropped) -> list[Event]:
        """Judge the calls that are now whole, in order, and return the allowed ones' events."""
        if event.index in self.withheld:
            return []
        if event.index in self._allowed:
            return [event]  # The turn's stop has withdrawn it.
        self.open.setdefault(event.index, []).append(event)
        released: list[Event] = []
        while self.open:
            events = self.open[index := next(iter(self.open))]
            if type(last := events[-1]) is ToolCallDropped:
                released.append(ToolCallDropped(index, _blank(last.call)))
            elif type(last) is not ToolCallCompleted:
                break
            elif self._allows(index, self._as_declared(last.call)):
                released += events
            del self.open[index]
        return released

    def allows_native(self, index: int, part: Part) -> bool:
        """Judge a whole native part, if it asks the client to run or approve something."""
        call = self._report.structure.as_call(part) if self._report.judges else None
        if call is None:
            return True
        if call.arguments is None:
            return self._refuse(index, call, "a filter cannot judge invalid arguments")
        return self._allows(index, call)

    def let_through(self, events: list[Any], is_over: bool) -> list[Event]:
        """Take filtered events, and return those that need not wait for the turn's end."""
        shown: list[Event] = []
        for event in events:
            if self._waits(event):
                self.waiting.append(event)
            elif self._behind:
                shown.append(event)
            else:
                # A call's own signature can come just before it, in reasoning that names the call.
                shown += self.waiting
                self.waiting.clear()
                (self.waiting if has_state(event) else shown).append(event)
        if is_over:
            shown += [e for e in self.waiting if getattr(e, "index", None) not in self.withheld]
            self.waiting.clear()
        return shown

    def settle(self, ending: StreamEnded) -> None:
        """Revoke the calls of each choice in which one was refused, and end it as filtered."""
        revoked = {call.choice for call in self.withheld.values()}
        for index, call in list(self._allowed.items()):
            if call.choice in revoked:
                self.withheld[index] = self._allowed.pop(index)
                self._report.lose(index, "dropped_call", "a filter refused a call of its turn")
        if not revoked or ending.state is not State.COMPLETED:
            return
        client = self._client
        # Some servers put a turn's calls in a second choice, which a client of one is shown.
        is_single = client is not None and not client.format.takes_choices(client.request)
        if 0 in revoked or (is_single and not self._allowed):
            ending.stop_reason, ending.raw_stop_reason = StopReason.CONTENT_FILTER, None
        if further := dict.fromkeys(revoked - {0}, (StopReason.CONTENT_FILTER, None)):
            ending.further_stops = {**(ending.further_stops or {}), **further}

    def withhold_all(self) -> None:
        """Withhold every call that is still waiting, because a filter has failed."""
        self.withheld |= self._allowed

    def names_withheld(self, value: object) -> bool:
        """Whether native JSON holds the id of a call that the client does not get."""
        text = dumps(value) if self.withheld else b""
        return any(dumps(call.id) in text for call in self.withheld.values())

    def _waits(self, event: Any) -> bool:
        """Whether a filtered event must wait, being an allowed call or coming after one."""
        index = getattr(event, "index", -1)
        is_call = index in self._allowed or index in self.withheld
        if is_call or (self._behind and type(event) is PartStarted):
            self._behind.add(index)
        # Some deltas of a part that is being shown go straight to the encoder, so none may wait.
        return index in self._behind if isinstance(event, Delta) else bool(self._behind)

    def _allows(self, index: int, call: ToolCall) -> bool:
        """Ask every filter about a call, and record and return their verdict."""
        for judge in self._report.judges:
            if isawaitable(verdict := judge.allows(call)):
                raise TypeError("a filter cannot await its verdict on a call")
            if not verdict:
                return self._refuse(index, call, "a filter refused the call")
        self._allowed[index] = call
        return True

    def _refuse(self, index: int, call: ToolCall, detail: str) -> bool:
        """Withhold a call and report it. Returns False, as the verdict."""
        self.withheld[index], self._report.has_changed = call, True
        self._report.lose(index, "call_refused", detail)
        return False

    def _as_declared(self, call: ToolCall) -> ToolCall:
        """The call under the name and in the form that the client would run it."""
        if self._client is None or self._client.calls is None:
            return call
        name, namespace, was_wrapped = self._client.calls.client_tool(call.name)
        text = call.arguments.get(WRAPPED_FIELD) if was_wrapped and not call.free_form else None
        declared = call.replace(name=name, namespace=namespace or call.namespace)
        return declared.replace(arguments=text) if isinstance(text, str) else declared


def has_state(event: Event) -> bool:
    """Whether an event ends a part that has opaque state."""
    return type(event) is PartEnded and bool(event.part.opaque)


def _blank(call: ToolCall) -> ToolCall:
    """A dropped call without its id, name and arguments, which no filter has judged."""
    place: dict[str, Any] = {"index": call.index, "choice": call.choice, "state": call.state}
    return ToolCall("", "", None, raw_arguments="", reason=call.reason, **place)
