"""The losses of one request's conversion, and whether they stop it.

Readers, writers and fitters do not stop at the first thing that they cannot carry. Each notes it in
a `LossReport`, under a path into the client's body, and goes on:

    hint_dropped at metadata
    hosted_tool at tools[0]: the type "web_search_20250305"

At the end `LossReport.settle` raises one `Unsupported` that names every cause, so that the caller
can mend or allow them all at once. `_base/losses.py` says which codes make a request unsupported.
"""

import json
from bisect import bisect_right
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import NamedTuple

from deltawire._base.enums import Json
from deltawire._base.errors import MalformedRequest, Unsupported
from deltawire._base.losses import REQUEST_CODES, UNSUPPORTED_CODES, Loss, LossCode
from deltawire._model.protocol import PROTOCOLS
from deltawire._model.requests.neutral import Path

CACHE_FIELDS = PROTOCOLS.forms("cache_field")  # each field that makes a cache breakpoint
_JSON_TYPES = {
    dict: "an object",
    list: "an array",
    str: "a string",
    bool: "a boolean",
    int: "an integer",
    float: "a number",
    type(None): "nothing",
}


def check_codes(codes: Iterable[str]) -> frozenset[str]:
    """The codes of an `allow=` as a set. One that no request can have raises ValueError."""
    allowed = frozenset([codes] if isinstance(codes, str) else codes)
    for code in allowed:
        if code not in REQUEST_CODES:
            known = ", ".join(UNSUPPORTED_CODES)
            raise ValueError(f"unknown loss code {code!r}: those that need allowing are {known}")
    return allowed


def quoted(label: str) -> str:
    """An id, name or key, made safe for a message, header or terminal."""
    return json.dumps(label if len(label) <= 200 else label[:200] + "...")


def type_name(kind: type) -> str:
    """A Python type's name in JSON's terms, such as "an array" for `list`."""
    return _JSON_TYPES.get(kind) or f"a Python {kind.__name__}"


def spell(path: Path) -> str:
    """A path as text, in which each name has a dot before it."""
    if isinstance(path, tuple):
        return "".join(map(spell, path))
    if not isinstance(path, str):
        return f"[{path}]"
    if len(path) <= 200 and path.isascii() and path.isidentifier():
        return "." + path
    return f"[{quoted(path)}]"


class Breakpoint(NamedTuple):
    """A cache breakpoint as the client wrote it, and the loss that was noted for it, if any."""

    field: str
    value: Json
    loss: Loss | None


class LossReport:
    """The losses of one conversion, in the order in which they were met."""

    def __init__(self) -> None:
        self.losses: list[Loss] = []
        self.indispensable: Collection[str] = ()  # paths whose loss nothing can allow
        # The field that history was put in front of, and how many items that was.
        self.spliced: tuple[str, int] | None = None
        # The field from which entries have been removed, and for each the number kept before it.
        self.left_out: tuple[str, list[int]] | None = None
        # The kinds of breakpoint that the target can carry, and those met, by what they mark.
        self.cache_fields: Collection[str] = ()
        self.breakpoints: dict[Path, Breakpoint] = {}
        self.web_searches: list[Loss] = []  # the losses that are offers of a hosted web search
        self.excused: set[Loss] = set()  # those that the profile asks for, which need no `allow`

    def note(self, path: Path, code: LossCode, detail: str = "") -> None:
        """Report a loss at a path into the source."""
        self.losses.append(Loss(self.locate(path), code, detail))

    def mend(self, path: Path, code: LossCode, detail: str) -> None:
        """Report a change that the profile asks for, and that therefore needs no `allow`."""
        self.note(path, code, detail)
        self.excused.add(self.losses[-1])

    def amend(self, loss: Loss, detail: str | None) -> None:
        """Reword a loss, or with None withdraw it."""
        at = self.losses.index(loss)
        self.losses[at : at + 1] = [] if detail is None else [replace(loss, detail=detail)]

    def unread(
        self, source: Json, known: Collection[str], path: Path, hints: Collection[str] = ()
    ) -> None:
        """Report each field of `source` that holds something and that its reader does not use."""
        for key in source:
            if key not in known and source[key] not in (None, [], {}):
                if key in CACHE_FIELDS:
                    self.note((path, key), "cache_breakpoint")
                    if key in self.cache_fields and isinstance(mark := source[key], dict):
                        self.breakpoints[path] = Breakpoint(key, mark, self.losses[-1])
                else:
                    self.note((path, key), "hint_dropped" if key in hints else "unknown_field")

    def malformed(self, path: Path, expected: str, found: object) -> MalformedRequest:
        """The error to raise for a value of the wrong type. It names the type, never the value."""
        kind = type_name(type(found))
        if isinstance(found, str) and expected.startswith("one of"):
            kind = "another string"
        return MalformedRequest(self.locate(path), expected, kind)

    def settle(self, target: str, allow: frozenset[str], strict: bool) -> list[Loss]:
        """Return the losses, or raise `Unsupported` if any needs an allowance that it lacks.

        With `strict`, every loss needs one.
        """
        if not self.losses:
            return self.losses
        causes = [
            loss
            for loss in self.losses
            if loss.path in self.indispensable
            or (
                (strict or (loss.code in UNSUPPORTED_CODES and loss not in self.excused))
                and loss.code not in allow
            )
        ]
        if causes:
            raise Unsupported(target, causes, allowable=not self.indispensable)
        return self.losses

    def locate(self, path: Path) -> str:
        """A path as text that points into the client's own body, or into `history`.

        Stored history may have been put in front of the client's items, which shifts their indexes.
        So does an entry that was left out before a profile's rules ran.
        """
        text = spell(path).removeprefix(".") or "$"
        if self.left_out and text.startswith(self.left_out[0] + "["):
            field, places = self.left_out
            digits, _, rest = text[len(field) + 1 :].partition("]")
            text = f"{field}[{int(digits) + bisect_right(places, int(digits))}]{rest}"
        if self.spliced and text.startswith(self.spliced[0] + "["):
            field, count = self.spliced
            digits, _, rest = text[len(field) + 1 :].partition("]")
            index = int(digits)
            return f"history[{index}]{rest}" if index < count else f"{field}[{index - count}]{rest}"
        return text
