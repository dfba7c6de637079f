"""A history in the client's own bytes, cut where its pieces end, so that a store need not parse it.

    [opening, ...piece 0..., ...piece 1..., marked, ...piece 2..., guard, new cycles]
     ^^^^^^^^^^^^^^^^^^^^^^  ^^^^^^^^^^^^^  ^^^^^^^^^^^^^^^^^^^^^  ^^^^^^^^^^^^^^^^^
     run 0                   run 1          run 2                  the rest

A run takes in the entries before its piece that did not settle. They are a part of the prefix by
which the conversation is known, so they change no more than the piece does. The runs are read from
that prefix, which the cache holds anyway. So a request need not outlive the start of its reply.
"""

from typing import NamedTuple

from deltawire._core import objects_end
from deltawire._engine.reuse.settled import Piece, Settled


class UnparsedHistory(NamedTuple):
    """A history of which some has settled. Each of its entries is an object."""

    prefix: memoryview
    pieces: list[Piece]
    rest: bytes | memoryview  # the entries after the last run, of which there is always one

    @classmethod
    def of(cls, settled: Settled, content: bytes, start: int) -> "UnparsedHistory | None":
        """Return the history that begins at `start`, or None if it has an entry of another type."""
        pieces: list[Piece] = []
        for gap in settled.gaps:
            pieces += gap.pieces
        # The earlier entries are objects, or `Settling.kinds` would not have let a piece settle.
        if not pieces or (end := objects_end(content, first := start + pieces[-1].end)) < 0:
            return None
        rest = memoryview(content)[first:end]
        return cls(settled.prefix, pieces, rest if settled.prefix.obj is content else bytes(rest))

    @property
    def unstored(self) -> int:
        """How many of its bytes a store probably lacks."""
        # A store may have lost what it was given, so that is trusted only so far.
        stored = next((piece.end for piece in reversed(self.pieces) if piece.stored), 0)
        return max(self.pieces[-1].end - stored, stored // 16) + len(self.rest)

    def run(self, number: int) -> bytes:
        """Return the run that ends with one of the pieces, as a JSON list."""
        first = self.pieces[number - 1].end if number else 1
        with_comma = bytes(self.prefix[first : self.pieces[number].end]).rstrip()
        return b"".join((b"[", memoryview(with_comma)[:-1], b"]"))
