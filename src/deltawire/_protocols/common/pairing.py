"""Giving each call of a history its result, for a request that stays in its protocol.

An agent that is interrupted, or that trims its history, leaves a call or a result alone:

    call a, user "Stop"                -> call a, result a "No result was recorded", user "Stop"
    call a, user "Hurry", result a     -> call a, result a, user "Hurry"
    user "Hi", result b                -> user "Hi", user "[Result of an earlier call] ..."

Most servers reject each of these, and so every later request of that conversation. A turn whose
results all follow it directly is left as it is. `Pairing` has the rule, and each protocol's
subclass says how its calls and results are spelled.
"""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import ClassVar, NamedTuple

from deltawire._base.enums import Json
from deltawire._core import dumps
from deltawire._model.requests.neutral import Path
from deltawire._protocols.common.places import Places, tool_name

LONE_RESULT = "[Result of an earlier call]"
_TOLD = ("namespace", "name", "arguments", "input", "args")


class Kind(Enum):
    """What one piece of a history is."""

    CALL = auto()
    RESULT = auto()
    MODEL = auto()  # anything else that the model wrote
    USER = auto()  # anything else that it was told


class Element(NamedTuple):
    """A message, or a part of one. A call and its result have the same `key`."""

    kind: Kind
    message: Json
    value: Json
    key: str = ""


@dataclass(slots=True, eq=False)
class _CallingTurn:
    last: Json  # the model's last message
    calls: list[Element] = field(default_factory=list)
    results: dict[int, Element] = field(default_factory=dict)  # by the position of their calls
    is_scattered: bool = False  # Something stands between the turn and one of its results.


# For each key, a turn and the positions of its calls that have no result yet.
_Waiting = dict[str, tuple[_CallingTurn, deque[int]]]


class Pairing:
    """Pairs the calls and results of one body."""

    # The field of a message that holds results. With None, each result is a message itself.
    parts_field: ClassVar[str | None] = None
    # Whether the model's neighbouring messages are one turn.
    joins_messages: ClassVar[bool] = True

    def __init__(self, places: Places) -> None:
        self.places = places

    def pieces(self) -> Iterable[Element]:
        """Yield the history's pieces in their order."""
        raise NotImplementedError

    def missing_result(self, call: Json) -> Json:
        """Return the result that says that this call has none."""
        raise NotImplementedError

    def make_text(self, result: Element) -> None:
        """Turn a result into what the user says, with all its content."""
        raise NotImplementedError

    def tell(self, call: Element, text: str) -> None:
        """Put the model's text in the place of a call."""
        raise NotImplementedError

    def tell_all(self, told: list[tuple[Element, str]]) -> None:
        """Put each text in the place of its call. The calls are in the order of the history."""
        for call, text in told:
            self.tell(call, text)

    def tell_undefined_calls(self) -> None:
        """Make text of each call of a tool that the request lacks, and so of its result.

        The other calls stay, since a model that reads its calls as text will write them as text.
        """
        places = self.places
        defined = {tool_name(tool) for tool in places.tools()} - {"", None}
        calls = [piece for piece in self.pieces() if piece.kind is Kind.CALL]
        undefined = [call for call in calls if _name(call.value) not in defined]
        if not undefined or places.continues_stored_history():
            return
        for call in undefined:
            places.report.note(self._path(call), "content_as_text", "the request lacks its tool")
        self.tell_all([(call, _as_text(call.value)) for call in undefined])
        self.mend()

    def mend(self) -> None:
        """Edit the body so that each turn's calls are followed by their results."""
        turns, lone = self._turns()
        for result in lone:
            self.places.report.note(self._path(result), "content_as_text", "it answers no call")
            self.make_text(result)
        broken = [t for t in turns if t.is_scattered or len(t.results) < len(t.calls)]
        following = {id(turn.last): self._results(turn) for turn in broken}
        gone = self._take_out([result for turn in broken for result in turn.results.values()])
        messages, mended = self.places.messages(), []
        for message in messages:
            if id(message) not in gone:
                mended += [message, *following.get(id(message), ())]
        messages[:] = mended

    def _turns(self) -> tuple[list[_CallingTurn], list[Element]]:
        """Return the model's turns with their results, and the results that answer no call."""
        turns: list[_CallingTurn] = []
        lone: list[Element] = []
        waiting: _Waiting = {}
        before, may_be_stored = Kind.USER, self.places.continues_stored_history()
        for piece in self.pieces():
            if piece.kind in (Kind.CALL, Kind.MODEL):
                if before is not Kind.MODEL or not self._goes_on(turns[-1], piece):
                    turns.append(_CallingTurn(piece.message))
                _add(piece, turns[-1], waiting)
                before = Kind.MODEL
            elif piece.kind is Kind.USER:
                before = Kind.USER
            elif piece.key in waiting:
                turn = _answer(piece, waiting)
                turn.is_scattered |= before is Kind.USER or turn is not turns[-1]
                before = Kind.USER if before is Kind.USER else Kind.RESULT
            elif not may_be_stored:
                lone.append(piece)
                before = Kind.USER
        return turns, lone

    def _goes_on(self, turn: _CallingTurn, piece: Element) -> bool:
        return self.joins_messages or piece.message is turn.last

    def _results(self, turn: _CallingTurn) -> list[Json]:
        """Return the messages that hold a result for each of a turn's calls."""
        report, results = self.places.report, []
        for position, call in enumerate(turn.calls):
            if result := turn.results.get(position):
                report.note(self._path(result), "reordered", "results follow their calls")
            else:
                report.mend(self._path(call), "unpaired_call", "it was given an error as a result")
            results.append(result.value if result else self.missing_result(call.value))
        return [{"role": "user", self.parts_field: results}] if self.parts_field else results

    def _take_out(self, results: list[Element]) -> set[int]:
        """Remove these results from their messages, and return the ids of the messages that go."""
        messages = {id(result.message): result.message for result in results}
        if (key := self.parts_field) is None:
            return set(messages)
        unwanted = {id(result.value) for result in results}
        for message in messages.values():
            message[key][:] = [part for part in message[key] if id(part) not in unwanted]
        return {identity for identity, message in messages.items() if not message[key]}

    def _path(self, piece: Element) -> Path:
        return self.places.path(piece.value, piece.message)


def _called(call: Json) -> Json:
    """Return the object that holds a call's name and arguments."""
    inner = map(call.get, ("function", "custom", "functionCall", "function_call"))
    return next((each for each in inner if isinstance(each, dict)), call)


def _as_text(call: Json) -> str:
    fields = _called(call)
    return f"[Earlier call: {dumps({key: fields[key] for key in _TOLD if key in fields}).decode()}]"


def _name(call: Json) -> str | None:
    return name if isinstance(name := _called(call).get("name"), str) else None


def _add(piece: Element, turn: _CallingTurn, waiting: _Waiting) -> None:
    turn.last = piece.message
    if piece.kind is Kind.CALL:
        # Some servers use one id again and again. A result then belongs to the latest turn.
        if piece.key not in waiting or waiting[piece.key][0] is not turn:
            waiting[piece.key] = turn, deque()
        waiting[piece.key][1].append(len(turn.calls))
        turn.calls.append(piece)


def _answer(result: Element, waiting: _Waiting) -> _CallingTurn:
    """Give a result to the first call that waits for it, and return that call's turn."""
    turn, positions = waiting[result.key]
    turn.results[positions.popleft()] = result
    if not positions:
        del waiting[result.key]
    return turn


def headed(content: object, text_type: str) -> list[Json]:
    """Return a lone result's content as parts, after one that says what it is."""
    if isinstance(content, list):
        return [{"type": text_type, "text": LONE_RESULT}, *content]
    return [{"type": text_type, "text": f"{LONE_RESULT}\n{content or ''}".rstrip()}]
