"""The conversion of a whole request, put together from that of an abridged one."""

from collections.abc import Callable
from dataclasses import fields, replace

from deltawire._base.enums import Json
from deltawire._base.losses import Loss
from deltawire._core import loads
from deltawire._engine.conversion import Conversion
from deltawire._engine.reuse.abridged import Filler, hole, written
from deltawire._engine.reuse.settled import Settled

_COPIED = [each.name for each in fields(Conversion) if each.name != "body"]


class Spliced(Conversion):
    """A conversion that has its bytes ready, and makes its `body` only if that is asked for."""

    __slots__ = ("_abridged", "_make_body", "_pieces", "_whole", "is_unchanged")

    def __init__(
        self,
        abridged: Conversion,
        pieces: Filler | None,
        make_body: Callable[[], Json] | None,
        is_unchanged: bool,
    ) -> None:
        """It needs `pieces`, which join to its content, or `make_body`, or both."""
        for name in _COPIED:
            setattr(self, name, getattr(abridged, name))
        self._abridged, self._pieces, self._make_body = abridged.body, pieces, make_body
        self._whole: Json | None = None
        # Whether it equals the client's request. None once a caller has the body and can edit it.
        self.is_unchanged: bool | None = is_unchanged

    @property
    def body(self) -> Json:
        if self._whole is None:
            self.body = self._make_body() if self._make_body else loads(self.content)
        assert self._whole is not None
        return self._whole

    @body.setter
    def body(self, body: Json) -> None:
        self._abridged = self._whole = body
        self._pieces = self._make_body = self.is_unchanged = None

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
        self._names = replace(
            names,
            upstream_ids=names.upstream_ids.union(settled.upstream_ids),
            client_ids={**settled.client_ids, **names.client_ids},
        )


def filled(
    body: Json, history: str, settled: Settled | None, media: list[Filler], unused: set[int]
) -> Filler:
    """Return the pieces of an output, with its gaps and its media. Raises as `written` does."""
    fillers = media.copy()
    if settled:
        body = body | {history: (entries := body[history].copy())}
        for gap in reversed(settled.gaps):
            entries.insert(gap.written_at, hole(len(fillers)))
            filler: Filler = [b","] * (2 * len(gap.pieces) - 1)
            filler[::2] = [piece.written or b"" for piece in gap.pieces]
            fillers.append(filler)
    return written(body, fillers, unused)
