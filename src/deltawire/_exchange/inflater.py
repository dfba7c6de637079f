"""gzip and deflate, undone piece by piece."""

import zlib
from collections.abc import Iterator

ENCODINGS = frozenset({"gzip", "x-gzip", "deflate"})
PIECE_BYTES = 1 << 16


class Inflater:
    """Undoes one body's encoding. `close` raises EOFError if the body was cut."""

    def __init__(self) -> None:
        self._member: zlib._Decompress | None = None

    def feed(self, data: bytes) -> Iterator[bytes]:
        """Yield bounded pieces, since a small chunk can hold a thousand times its size."""
        piece = b""
        while data or len(piece) == PIECE_BYTES:
            if self._member is None or self._member.eof:
                if not data:
                    return
                # Servers send "deflate" both with and without zlib's header.
                has_header = data[0] == 0x1F or data[0] & 0x0F == zlib.DEFLATED
                self._member = zlib.decompressobj(32 + 15 if has_header else -15)
            piece = self._member.decompress(data, PIECE_BYTES)
            data = self._member.unused_data or self._member.unconsumed_tail
            if piece:
                yield piece

    def close(self) -> None:
        if self._member is not None and not self._member.eof:
            raise EOFError("the compressed body stops before its end")


def inflate(chunks: Iterator[bytes]) -> Iterator[bytes]:
    inflater = Inflater()
    for chunk in chunks:
        yield from inflater.feed(chunk)
    inflater.close()
