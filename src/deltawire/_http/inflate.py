"""gzip and deflate. HTTP clients take a body that stops mid-member for a whole one."""

from collections.abc import AsyncIterator, Callable, Iterator

from deltawire._exchange.inflater import ENCODINGS, Inflater, inflate

__all__ = ["ENCODINGS", "adistrust_end", "ainflate", "distrust_end", "inflate"]

_BLANK = b"\xef\xbb\xbf \t\r\n"


def _check_end(opening: bytes, is_whole: Callable[[], bool]) -> None:
    # A JSON body shows its own end.
    if not opening.startswith(b"{") and not is_whole():
        raise EOFError("the HTTP client does not show that the compressed body was whole")


def distrust_end(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """For a body that its client decoded: only the protocol's own last event can complete it."""
    opening = b""
    for chunk in chunks:
        opening = opening or chunk.lstrip(_BLANK)[:1]
        yield chunk
    _check_end(opening, bool)


async def adistrust_end(
    chunks: AsyncIterator[bytes], is_whole: Callable[[], bool] = bool
) -> AsyncIterator[bytes]:
    """The same, unless `is_whole` vouches for the body once it has ended."""
    opening = b""
    async for chunk in chunks:
        opening = opening or chunk.lstrip(_BLANK)[:1]
        yield chunk
    _check_end(opening, is_whole)


async def ainflate(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    inflater = Inflater()
    async for chunk in chunks:
        for piece in inflater.feed(chunk):
            yield piece
    inflater.close()
