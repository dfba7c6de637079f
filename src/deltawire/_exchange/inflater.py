"""Compressed bodies: undone piece by piece, and never taken for whole when cut.

HTTP clients accept a compressed body that stops before its trailer, and report a clean end. A Chat
stream may complete by a clean end alone, without `[DONE]`, so a cut could then pass for success.

Where the raw bytes can be had, they are inflated here, and a missing trailer raises EOFError. Where
the client has already undone the encoding, `distrust_end` raises that at every end. A stream that
has had its protocol's last event is complete by then, and any other is disconnected.
"""

import sys
import zlib
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from deltawire._base.errors import require

# These need only the standard library.
ENCODINGS = frozenset({"gzip", "x-gzip", "deflate"})
PIECE_BYTES = 1 << 16
_ZSTD_MODULE = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_BLANK = b"\xef\xbb\xbf \t\r\n"


class Inflater:
    """Undoes one body's gzip or deflate. `close` raises EOFError if the body was cut."""

    def __init__(self) -> None:
        self._member: Any = None  # the decompressor of the latest member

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


class ZstdInflater(Inflater):
    """Undoes one body's zstd. `feed` raises ValueError for invalid data."""

    def feed(self, data: bytes) -> Iterator[bytes]:
        zstd = require(_ZSTD_MODULE, "gateway")
        while data or (self._member and not self._member.needs_input):
            frame = self._member = self._member or zstd.ZstdDecompressor()
            try:
                piece = frame.decompress(data, PIECE_BYTES)
            except zstd.ZstdError as error:
                raise ValueError(error) from None
            data, self._member = (frame.unused_data, None) if frame.eof else (b"", frame)
            if piece:
                yield piece


INFLATERS = dict.fromkeys(ENCODINGS, Inflater) | {"zstd": ZstdInflater}


def inflate(chunks: Iterator[bytes], encoding: str = "gzip") -> Iterator[bytes]:
    """Yield the plain bytes of a compressed body. Raises EOFError if it was cut."""
    inflater = INFLATERS[encoding]()
    for chunk in chunks:
        yield from inflater.feed(chunk)
    inflater.close()


async def ainflate(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """The async form of `inflate`."""
    inflater = Inflater()
    async for chunk in chunks:
        for piece in inflater.feed(chunk):
            yield piece
    inflater.close()


def distrust_end(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Yield a body that its client decoded, and then raise EOFError unless it is JSON."""
    opening = b""
    for chunk in chunks:
        opening = opening or chunk.lstrip(_BLANK)[:1]
        yield chunk
    _check_end(opening, bool)


async def adistrust_end(
    chunks: AsyncIterator[bytes], is_whole: Callable[[], bool] = bool
) -> AsyncIterator[bytes]:
    """The async form of `distrust_end`. It does not raise if `is_whole` is true at the end."""
    opening = b""
    async for chunk in chunks:
        opening = opening or chunk.lstrip(_BLANK)[:1]
        yield chunk
    _check_end(opening, is_whole)


def _check_end(opening: bytes, is_whole: Callable[[], bool]) -> None:
    # A JSON body shows its own end.
    if not opening.startswith(b"{") and not is_whole():
        raise EOFError("the HTTP client does not show that the compressed body was whole")
