"""The conversion of a whole request, put together from that of an abridged one."""

from collections.abc import Callable
from dataclasses import fields
from operator import attrgetter

import orjson

from deltawire._base.enums import Json
from deltawire._base.losses import Loss
from deltawire._core import loads
from deltawire._engine.conversion import Conversion
from deltawire._engine.reuse.abridged import Filler
from deltawire._engine.reuse.settled import Gap, Settled

_fields_of = attrgetter(*[each.name for each in fields(Conversion)])
# JSON has this byte only as an escape, so nothing that a client sends can be taken for a hole.
_HOLE = b"\0"
_HOLE_ENTRY = orjson.Fragment(_HOLE)


class Spliced(Conversion):
    """A conversion that has its bytes ready, and makes its `body` only if that is asked for."""

    __slots__ = ("_abridged", "_pieces", "_whole", "is_unchanged", "make_body")

    def __init__(self, abridged: Conversion, pieces: Filler | None) -> None:
        """`pieces` join to its content. With None it is the client's own, and needs `make_body`."""
        Conversion.__init__(self, *_fields_of(abridged))
        self._abridged, self._pieces = abridged.body, pieces
        self.make_body: Callable[[], Json] | None = None
        self._whole: Json | None = None
        # Whether it equals the client's request. None once a caller has the body and can edit it.
        self.is_unchanged: bool | None = pieces is None

    @property  # type: ignore[misc]
    def __class__(self) -> type[Conversion]:  # type: ignore[override]
        # `==` and `dataclasses.replace` go by this, and so treat it as a plain conversion.
        return Conversion

    def __reduce__(self) -> tuple[type[Conversion], tuple[object, ...]]:
        # A copy is a plain conversion, since the pieces belong to the cache.
        return Conversion, _fields_of(self)

    @property
    def body(self) -> Json:
        if self._whole is None:
            self.body = self.make_body() if self.make_body else loads(self.content)
        assert self._whole is not None
        return self._whole

    @body.setter
    def body(self, body: Json) -> None:
        self._abridged = self._whole = body
        self._pieces = self.make_body = self.is_unchanged = None

    @property
    def content(self) -> bytes:
        return super().content if self._pieces is None else b"".join(self._pieces)

    @property
    def _outline(self) -> Json:
        return self._abridged

    def add(self, settled: Settled, losses: list[Loss]) -> None:
        """Take the whole request's losses, and the ids of its gaps."""
        names = self._names
        self.losses = losses
        self._names = names.with_ids(names.upstream_ids, {**settled.client_ids, **names.client_ids})
        self._names.settled_ids = settled.upstream_ids


def pieces_of(conversion: Conversion) -> bytes | Filler:
    """Return a conversion's content, in pieces if joining them is all that is left to do."""
    return (isinstance(conversion, Spliced) and conversion._pieces) or conversion.content


def with_holes(body: Json, history: str, gaps: tuple[Gap, ...], run_end: int) -> Json:
    """Return an output whose JSON will have a hole for each gap, which `filled` can find.

    The last hole also takes the place of any entries from there up to the index `run_end`.
    """
    entries = [*body[history]]
    del entries[gaps[-1].written_at : run_end]
    for gap in reversed(gaps):
        entries.insert(gap.written_at, _HOLE_ENTRY)
    return body | {history: entries}


def without_holes(output: bytes) -> bytes:
    """Return the JSON of a request without its gaps, given that `with_holes`."""
    return output.replace(_HOLE + b",", b"")


def filled(output: bytes, gaps: tuple[Gap, ...]) -> Filler:
    """Return the pieces of a whole output, given the JSON `with_holes` for these gaps."""
    view, done = memoryview(output), 0
    pieces: Filler = []
    for gap in gaps:
        hole = output.index(_HOLE, done)
        pieces.append(view[done:hole])
        pieces += [piece.written or b"" for piece in gap.pieces]
        done = hole + len(_HOLE + b",")
    return [*pieces, view[done:] if done else output]
