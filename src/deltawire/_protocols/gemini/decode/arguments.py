"""Joining the arguments that Vertex streams into JSON text.

Each piece names the place of a value, and a string may come in several:

    {"jsonPath": "$.files[0].name", "stringValue": "a.t"}     {"files":[{"name":"a.t
    {"jsonPath": "$.files[0].name", "stringValue": "xt"}      xt
    {"jsonPath": "$.force", "boolValue": true}                "}],"force":true

The model writes its JSON from left to right, so the text can leave as the pieces come. A piece that
goes back to a finished place, skips an index or gives a new place no value breaks that. The model
wrote a wrong path then (github.com/vercel/ai/issues/14358), so its call is dropped.
"""

import re

from deltawire._base.enums import Json
from deltawire._core import dumps, loads
from deltawire._protocols.gemini.spelling import both, field

Steps = tuple[str | int, ...]

_VALUES = ("stringValue", "numberValue", "boolValue")
# A string ends where another path begins or the call closes, whatever `willContinue` says.
PIECE_FIELDS = both("jsonPath", *_VALUES, "nullValue", "willContinue")
_PLACE_FIELDS = both("jsonPath", "willContinue")
# The steps of RFC 9535 that name one place. Google leaves names such as `a-b` unquoted.
_STEP = r"""\.([^.\[]+)|\[([0-9]{1,9})\]|\['((?:[^'\\]|\\.)*)'\]|\["((?:[^"\\]|\\.)*)"\]"""


class OutOfOrder(Exception):
    """A piece cannot follow those before it."""


class StreamedArguments:
    """The state of one call's JSON text. Each method returns the text to append."""

    __slots__ = ("_in_string", "_members", "_path")

    def __init__(self) -> None:
        self._path: Steps = ()  # of the latest value
        self._members: list[set[str | int]] = []  # what each container on that path has so far
        self._in_string = False

    def add_piece(self, piece: Json) -> str:
        """Take an entry of `partialArgs`. One with no value can only end the latest string."""
        path = _steps(field(piece, "jsonPath"))
        if self._in_string and path == self._path and piece.keys() <= _PLACE_FIELDS:
            return ""
        return self.add(path, _value(piece))

    def add(self, path: Steps, value: object) -> str:
        """Take a value, or more of the latest string."""
        text = dumps(value).decode()
        is_string = isinstance(value, str)
        if is_string and self._in_string and path == self._path:
            return text[1:-1]
        shared = 0
        while shared < min(len(path), len(self._path)) and path[shared] == self._path[shared]:
            shared += 1
        if self._path and shared in (len(path), len(self._path)):
            raise OutOfOrder
        closing = self._close_down_to(shared + 1)
        opening = "".join([self._enter(depth, path[depth]) for depth in range(shared, len(path))])
        self._path, self._in_string = path, is_string
        return closing + opening + (text[:-1] if is_string else text)

    def close(self) -> str:
        """End the arguments."""
        return self._close_down_to(0) or "{}"

    def _close_down_to(self, depth: int) -> str:
        """End the latest string, and all but the outermost `depth` containers."""
        del self._members[depth:]
        brackets = ["]" if type(step) is int else "}" for step in reversed(self._path[depth:])]
        return '"' * self._in_string + "".join(brackets)

    def _enter(self, depth: int, step: str | int) -> str:
        """Begin a member of the container at `depth`, which is opened if it is new."""
        is_index = type(step) is int
        if depth == len(self._members):
            self._members.append(set())
        members = self._members[depth]
        is_other_kind = members and is_index != (type(self._path[depth]) is int)
        if is_other_kind or step in members or (is_index and step != len(members)):
            raise OutOfOrder
        before = "," if members else "[" if is_index else "{"
        members.add(step)
        return before if is_index else f"{before}{dumps(step).decode()}:"


def _steps(path: object) -> Steps:
    """The keys and indexes of a JSON Path that names one place in an object."""
    if not (isinstance(path, str) and re.fullmatch(rf"\$(?:{_STEP})++", path)):
        raise OutOfOrder
    steps = [
        name or (int(index) if index else _unescaped(single or double))
        for name, index, single, double in re.findall(_STEP, path[1:])
    ]
    if type(steps[0]) is int:
        raise OutOfOrder
    return tuple(steps)


def _unescaped(name: str) -> str:
    """A quoted name's text. Its escapes are JSON's, apart from the two quotation marks."""
    as_json = re.sub(r'\\.|"', lambda m: {"\\'": "'", '"': '\\"'}.get(m[0], m[0]), name)
    try:
        return str(loads(f'"{as_json}"'))
    except ValueError:
        raise OutOfOrder from None


def _value(piece: Json) -> object:
    for name in _VALUES:
        if (value := field(piece, name)) is not None:
            return value
    if "nullValue" in piece or "null_value" in piece:
        return None
    raise OutOfOrder
