"""A client's body: gathering it, its bound, and its content encoding.

A few kilobytes of gzip or zstd can unpack to gigabytes. So the bound holds for the unpacked size
too, and the body is unpacked in small pieces, with a check after each.
"""

import zlib
from collections.abc import Mapping

from deltawire._base.errors import MissingExtra
from deltawire._exchange.answers import Rejection, rejection
from deltawire._exchange.inflater import INFLATERS, inflate

# A decompressor copies what follows each member's end, so many small members need short slices.
_SLICE_BYTES = 1 << 13


class Upload:
    """Gathers a client's body, which may be at most `limit` bytes both packed and unpacked."""

    __slots__ = ("_headers", "_limit", "pieces", "size")

    def __init__(self, headers: Mapping[str, str], limit: int) -> None:
        self._headers, self._limit = headers, limit
        self.pieces: list[bytes] = []
        self.size = 0  # how many bytes there are to convert; the exchange adds any stored history

    def add(self, data: bytes, more: bool) -> Rejection | None:
        """Keep a piece. Return the error for a body that is too large, or says that it will be."""
        self.pieces.append(data)
        self.size += len(data)
        stated = self._headers.get("content-length", "")
        if self.size > self._limit or (stated.isdecimal() and float(stated) > self._limit):
            return too_large(self._limit)
        if not more and "content-encoding" in self._headers:
            self.size = self._limit  # Until it is unpacked, allow for the most that it may hold.
        return None

    def if_plain(self) -> bytes | None:
        """Return the whole body, unless it has a content encoding. It stays here too."""
        if "content-encoding" in self._headers:
            return None
        self.pieces = [b"".join(self.pieces)]
        return self.pieces[0]

    def take(self) -> bytes:
        """Return the whole body, unpacked, and let go of it. Raises `Rejection` as `unpacked`."""
        content, self.pieces = b"".join(self.pieces), []
        if "content-encoding" in self._headers:
            content = unpacked(content, self._headers["content-encoding"], self._limit)
            self.size = len(content)
        return content


def too_large(limit: int) -> Rejection:
    """Return the 413 for a request of more than `limit` bytes."""
    return rejection(413, "request_too_large", f"the request is larger than {limit} bytes")


def unpacked(content: bytes, encoding: str, limit: int) -> bytes:
    """Return a body without its content encoding.

    Raises `Rejection` for an unknown encoding, for invalid data, and as soon as it passes `limit`.
    """
    encoding = encoding.strip().lower()
    if encoding in ("", "identity"):
        return content
    if encoding not in INFLATERS:
        raise _unreadable_encoding(
            "the request's content-encoding is none of gzip, deflate and zstd"
        )
    slices = (content[at : at + _SLICE_BYTES] for at in range(0, len(content), _SLICE_BYTES))
    plain = bytearray()
    try:
        for piece in inflate(slices, encoding):
            plain += piece
            if len(plain) > limit:
                raise too_large(limit)
    except MissingExtra as error:
        raise _unreadable_encoding(f"the request's content-encoding is zstd, but {error}") from None
    except (EOFError, ValueError, zlib.error) as error:
        message = f"the request's body is not valid {encoding}: {error}"
        raise rejection(400, "malformed_request", message) from None
    return bytes(plain)


def _unreadable_encoding(message: str) -> Rejection:
    failure = rejection(415, "unsupported_encoding", message)
    failure.headers["accept-encoding"] = "gzip, deflate, zstd"
    return failure
