"""The async kinds of source, brought to the form `Body` under the rules of `sources.py`.

A blocking source without a status, such as a file, is also taken, and read in a thread.

Two things about aiohttp have no public way round them. It hides whether a gzip body had its
trailer (`_end_check`), and it raises a connection's error ahead of the bytes that came before it
(`_unread_by_aiohttp`). Both read private names, and both fail safely if those go: a stream may then
be reported as cut, but a cut one is never reported as whole.
"""

import gc
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import suppress
from inspect import iscoroutinefunction
from typing import Any

import anyio.to_thread

from deltawire._exchange.inflater import ENCODINGS, adistrust_end, ainflate
from deltawire._http.sources import (
    BYTES,
    READ_BYTES,
    Body,
    blocking_body,
    describe_httpx,
    encoding_of,
    is_compressed,
    methods,
    take_httpx_stream,
    unwrap,
)


def async_body(source: Any) -> Body | None:
    """Return a source's async `Body`, or None for a request that is sent by entering it."""
    source = unwrap(source)
    if hasattr(source, "aiter_raw"):
        return _httpx_body(source)
    if hasattr(getattr(source, "content", None), "readany"):
        return _aiohttp_body(source)
    # Iterating over a file or a stream reader would wait for whole lines.
    for read in methods("read1", source) + methods("read", source):
        if iscoroutinefunction(read):
            return Body(_reads(read))
    if hasattr(source, "__aiter__"):
        chunks = aiter(source)
        return Body(chunks, methods("aclose", chunks, source))
    if hasattr(source, "__aenter__"):
        return None
    body = blocking_body(source)
    if body is None or body.status is not None:
        raise _blocks(source)
    in_memory = isinstance(source, (*BYTES, list, tuple))
    chunks = _inline(body.chunks) if in_memory else _threaded(body)
    return Body(chunks, methods("aclose", chunks))


def _blocks(source: object) -> TypeError:
    return TypeError(f"this {type(source).__name__} is not async: use stream, collect or tap")


def _httpx_body(response: Any) -> Body:
    if not response.is_closed and not hasattr(response.stream, "__aiter__"):
        raise _blocks(response)
    encoding = encoding_of(response)
    stream = take_httpx_stream(response, encoding)
    chunks = raw = response.aiter_bytes() if stream is None else aiter(stream)
    if stream is not None and encoding in ENCODINGS:
        chunks = ainflate(raw)
    elif stream is None and is_compressed(response):
        chunks = adistrust_end(raw)
    closers = methods("aclose", chunks, raw) + ([] if response.is_closed else [response.aclose])
    return describe_httpx(response, chunks, closers)


def _aiohttp_body(response: Any) -> Body:
    chunks = raw = _aiohttp_chunks(response.content)
    # aiohttp counts compressed bytes only when it undoes the encoding itself.
    undecoded = getattr(response.content, "total_compressed_bytes", 0) is None
    if undecoded and encoding_of(response) in ENCODINGS:
        chunks = ainflate(raw)
    elif is_compressed(response):
        chunks = adistrust_end(raw, _end_check(response.content))
    # A body that was read to its end has already given its connection back.
    closers = [*methods("aclose", chunks, raw), response.close]
    return Body(chunks, closers, response.status, response.headers, response.url)


def _end_check(content: Any) -> Callable[[], bool]:
    """Return a function that says, later, whether the body that aiohttp inflates had its trailer.

    aiohttp does not check gzip's. Its parser holds the decompressor in a field that only the
    garbage collector can see, and only until the body ends. If that is not found the answer is no,
    and a whole Chat stream that lacks `[DONE]` is reported as disconnected.
    """
    parser = getattr(getattr(content, "_protocol", None), "_parser", None)
    in_python = getattr(getattr(parser, "_payload_parser", None), "payload", None)
    buffers: list[Any] = [
        o for o in (in_python, *gc.get_referents(parser)) if getattr(o, "out", None) is content
    ]

    def is_whole() -> bool:
        with suppress(AttributeError, IndexError, zlib.error):
            state = buffers[0].decompressor._decompressor
            # After a trailer, newer versions start afresh, and only then can a member follow.
            return bool(
                state.eof or (state.decompress(zlib.compress(b"?", wbits=31)) == b"?" and state.eof)
            )
        return False

    return is_whole


async def _aiohttp_chunks(content: Any) -> AsyncIterator[bytes]:
    try:
        while chunk := await content.readany():
            yield chunk
    except Exception:
        if unread := _unread_by_aiohttp(content):
            yield unread
        raise


async def _reads(read: Callable[[int], Awaitable[bytes]]) -> AsyncIterator[bytes]:
    while chunk := await read(READ_BYTES):
        yield chunk


async def _inline(chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
    for chunk in chunks:
        yield chunk


async def _threaded(body: Body) -> AsyncIterator[bytes]:
    def read() -> Any:
        return next(body.chunks, body)

    try:
        while (chunk := await anyio.to_thread.run_sync(read, abandon_on_cancel=True)) is not body:
            yield chunk
    finally:
        for close in body.closers:
            with suppress(ValueError):  # A generator that is still blocked in its thread.
                close()


def _unread_by_aiohttp(content: object) -> bytes:
    """Return the bytes that arrived before a connection's error, which aiohttp raises first."""
    return b"".join(getattr(content, "_buffer", ()))
