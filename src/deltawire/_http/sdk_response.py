"""The response that a `Transport` gives an SDK, as subclasses of its own library's classes.

An SDK reads a stream with `iter_bytes`. On the way there, httpx passes each chunk through two
generators, a decoder of the content encoding and two chunkers. A call's pieces are decoded already,
so those would change nothing, and they cost more than relaying a frame does. A streamed response
therefore hands its pieces straight on. It still reads them from `stream`, which a client or a
middleware may have wrapped, and leaves every other way of reading to httpx.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, suppress
from functools import cache
from typing import Any

# This stands for the class of either library, which only `streamed_class` can name.
_AnyResponse: Any = object


@cache
def body_class(base: type) -> type:
    """Return a subclass of `base` that reads a call. A client insists on its own library's base."""

    class Body(base):  # type: ignore[misc]
        def __init__(self, call: Any) -> None:
            self._call = call

        def __iter__(self) -> Any:
            return self._call.chunks()

        def close(self) -> Any:
            return self._call.close()

        __aiter__, aclose = __iter__, close

    return Body


@cache
def streamed_class(library: Any) -> type:
    """Return the subclass of a library's `Response` for a streamed reply."""
    return type("Response", (Streamed, library.Response), {"_library": library})


class Streamed(_AnyResponse):  # type: ignore[misc]
    """Hands a stream's pieces straight on, with all else that httpx does as it reads them."""

    _library: Any
    is_stream_consumed: bool

    def iter_bytes(self, chunk_size: int | None = None) -> Iterator[bytes]:
        if not self._claim(self._library.SyncByteStream, chunk_size):
            yield from super().iter_bytes(chunk_size)
            return
        try:
            for piece in self.stream:
                if piece:
                    self._num_bytes_downloaded += len(piece)
                    yield piece
        except self._library.RequestError as error:
            self._name_request(error)
            raise
        finally:
            self.close()

    async def aiter_bytes(self, chunk_size: int | None = None) -> AsyncIterator[bytes]:
        if not self._claim(self._library.AsyncByteStream, chunk_size):
            async with aclosing(super().aiter_bytes(chunk_size)) as pieces:
                async for piece in pieces:
                    yield piece
            return
        pieces = aiter(self.stream)
        try:
            async for piece in pieces:
                if piece:
                    self._num_bytes_downloaded += len(piece)
                    yield piece
        except self._library.RequestError as error:
            self._name_request(error)
            raise
        finally:
            if isinstance(pieces, AsyncGenerator):
                await pieces.aclose()
            await self.aclose()

    def __reduce__(self) -> tuple[object, ...]:
        # A copy has no stream. It is a plain response, whose class can be found by its name.
        return object.__new__, (self._library.Response,), self.__getstate__()

    def _claim(self, kind: type, chunk_size: int | None) -> bool:
        """Mark the stream as read and return True, unless this read is left to httpx."""
        is_spent = self.is_stream_consumed or self.is_closed
        if is_spent or chunk_size is not None or not isinstance(self.stream, kind):
            return False
        self.is_stream_consumed, self._num_bytes_downloaded = True, 0
        return True

    def _name_request(self, error: Any) -> None:
        with suppress(RuntimeError):  # Only a client gives a response its request.
            error.request = self.request
