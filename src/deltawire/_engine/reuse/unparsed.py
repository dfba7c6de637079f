"""A history in the client's own bytes, cut where its pieces end, so that a store need not parse it.

    [opening, ...piece 0..., ...piece 1..., marked, ...piece 2..., guard, new cycles]
     ^^^^^^^^^^^^^^^^^^^^^^  ^^^^^^^^^^^^^  ^^^^^^^^^^^^^^^^^^^^^  ^^^^^^^^^^^^^^^^^
     run 0                   run 1          run 2                  the rest

A run takes in the entries before its piece that did not settle. They are a part of the prefix by
which the conversation is known, so they change no more than the piece does.
"""

from typing import NamedTuple

from deltawire._core import objects_end
from deltawire._engine.reuse.settled import Gap, Piece


class UnparsedHistory(NamedTuple):
    """A request whose history lies between two offsets. Each of its entries is an object."""

    content: bytes
    start: int
    end: int
    pieces: list[Piece]

    @classmethod
    def of(cls, content: bytes, start: int, gaps: tuple[Gap, ...]) -> "UnparsedHistory | None":
        """Return the history that begins at `start`, or None if it has an entry of another type."""
        pieces: list[Piece] = []
        for gap in gaps:
            pieces += gap.pieces
        # The earlier entries are objects, or `Settling.kinds` would not have let a piece settle.
        end = objects_end(content, start + pieces[-1].end)
        return cls(content, start, end, pieces) if end >= 0 else None

    def run(self, number: int) -> bytes:
        """Return the run that ends with one of the pieces, as a JSON list."""
        first = self.start + (self.pieces[number - 1].end if number else 1)
        last_comma = self.content.rindex(b",", 0, self.start + self.pieces[number].end)
        return b"".join((b"[", memoryview(self.content)[first:last_comma], b"]"))

    @property
    def rest(self) -> bytes:
        """The entries after the last run, without brackets. There is always one."""
        return self.content[self.start + self.pieces[-1].end : self.end]
