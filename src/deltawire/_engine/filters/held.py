"""The parts that wait until they are whole: calls to be judged, and native parts."""

from inspect import isawaitable
from typing import Any

from deltawire._core import (
    Event,
    NativeDelta,
    NativeEvent,
    Part,
    PartEnded,
    PartStarted,
    StreamEnded,
    ToolCall,
    ToolCallCompleted,
    ToolCallDropped,
    dumps,
    loads,
)
from deltawire._engine.filters.report import Report
from deltawire._model.enums import State, StopReason
from deltawire._model.replies.client_calls import WRAPPED_FIELD
from deltawire._model.replies.context import ReplyContext
from deltawire._protocols import PROTOCOLS
from deltawire._protocols.common.structure import as_call, is_fragment


class Held:
    """`client` is the context of the reply's writer, if it has one."""

    def __init__(self, report: Report, client: ReplyContext | None) -> None:
        self._report, self._client = report, client
        self._allowed: dict[int, int] = {}  # the choice of each call, by index
        self.refused: dict[int, ToolCall] = {}
        self.calls: dict[int, list[Any]] = {}
        self.natives: dict[int, list[Any]] = {}

    def end_call(self, event: ToolCallCompleted | ToolCallDropped) -> list[Event]:
        """The events of the calls that may now leave. None overtakes an earlier one."""
        if event.index in self.refused:
            return []
        if self._allowed.pop(event.index, None) is not None:
            return [event]  # The turn's stop has withdrawn it.
        self.calls.setdefault(event.index, []).append(event)
        released: list[Event] = []
        while self.calls:
            events = self.calls[index := next(iter(self.calls))]
            if type(last := events[-1]) is ToolCallDropped:
                released.append(ToolCallDropped(index, _blank(last.call)))
            elif type(last) is not ToolCallCompleted:
                break
            elif self._allows(index, self._as_declared(last.call)):
                released += events
            del self.calls[index]
        return released

    def end_native(self, event: PartEnded) -> list[Event]:
        """The events of a native part that has ended."""
        start, *middle = self.natives.pop(event.index)
        index, part = event.index, event.part
        if part.state is not State.COMPLETED:
            # What was cut cannot be judged.
            self._report.lose(index, "native_part", "it was cut while a filter held it")
            return []
        if self._is_runnable(part):
            return [start, *middle, event] if self._allows(index, as_call(part)) else []
        scrub = self._report.scrub
        whole = [e for e in middle if type(e) is NativeEvent and not is_fragment(e.data)]
        given = [start.native, part.native, _parsed(part.text), [e.data for e in whole]]
        if (scrubbed := scrub(given)) == given:
            return [start, *middle, event]
        self._report.lose(index, "text_filtered", "a filter changed text in a native part")
        opening, native, value, data = scrubbed
        text = value if isinstance(value, str) else dumps(value).decode()
        start = PartStarted(index, start.kind, start.choice, start.raw_kind, opening)
        whole = [NativeEvent(index, e.type, d) for e, d in zip(whole, data, strict=True)]
        return self._rebuilt(start, whole, part, native, text)

    def settle(self, ending: StreamEnded) -> None:
        """End each choice that is left with no call as filtered."""
        emptied = {call.choice for call in self.refused.values()} - {*self._allowed.values()}
        client = self._client
        # Some servers put a turn's calls in a second choice, which a client of one is shown.
        is_single = client is not None and not client.format.takes_choices(client.request)
        if 0 in emptied or (emptied and is_single and not self._allowed):
            ending.stop_reason, ending.raw_stop_reason = StopReason.CONTENT_FILTER, None
        if further := dict.fromkeys(emptied - {0}, (StopReason.CONTENT_FILTER, None)):
            ending.further_stops = {**(ending.further_stops or {}), **further}

    def names_refused(self, value: object) -> bool:
        """Whether native JSON holds the id of a refused call."""
        text = dumps(value) if self.refused else b""
        return any(dumps(call.id) in text for call in self.refused.values())

    def _is_runnable(self, part: Part) -> bool:
        source = self._report.source
        return source is not None and PROTOCOLS[source].encoder().format.is_native_call(part.native)

    def _allows(self, index: int, call: ToolCall) -> bool:
        for judge in self._report.judges:
            if isawaitable(verdict := judge.allows(call)):
                raise TypeError("a filter cannot await its verdict on a call")
            if not verdict:
                self.refused[index], self._report.has_changed = call, True
                self._report.lose(index, "call_refused", "a filter refused the call")
                return False
        self._allowed[index] = call.choice
        return True

    def _as_declared(self, call: ToolCall) -> ToolCall:
        """The call under the name and in the form that the client would run it."""
        if self._client is None or self._client.calls is None:
            return call
        name, namespace, was_wrapped = self._client.calls.client_tool(call.name)
        text = call.arguments.get(WRAPPED_FIELD) if was_wrapped and not call.free_form else None
        return ToolCall(
            call.id,
            name,
            text if isinstance(text, str) else call.arguments,
            raw_arguments=text if isinstance(text, str) else call.raw_arguments,
            namespace=namespace or call.namespace,
            index=call.index,
            choice=call.choice,
            native=call.native,
        )

    @staticmethod
    def _rebuilt(
        start: PartStarted, middle: list[Any], part: Part, native: Any, text: str
    ) -> list[Event]:
        index, choice = start.index, start.choice
        rebuilt = Part(
            part.kind,
            text,
            index=index,
            choice=choice,
            native=native,
            raw_kind=part.raw_kind,
        )
        deltas = [NativeDelta(index, text, choice)] if text else []
        return [start, *deltas, *middle, PartEnded(index, rebuilt)]


def _blank(call: ToolCall) -> ToolCall:
    """A dropped call was never judged, so only the fact of it is passed on."""
    place: dict[str, Any] = {"index": call.index, "choice": call.choice, "state": call.state}
    return ToolCall("", "", None, raw_arguments="", reason=call.reason, **place)


def _parsed(text: str) -> Any:
    try:
        return loads(text) if text else text
    except ValueError:
        return text
