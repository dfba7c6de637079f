"""What a stream can be read from, brought to the one form `Body`.

A source is recognised by its attributes, so that no HTTP library is imported: `iter_raw` is httpx,
`iter_content` is requests, and `read` is a file or a response of urllib. The async kinds are in
`async_sources.py`.

Each library's usual way to read would fail a stream somewhere, so two rules hold for all of them:

- A chunk is handed on when it arrives. `iter_content` and a buffered `read` wait for a full buffer.
- A body that was cut raises, and does not just end. Clients overlook a missing gzip trailer, and
  `http.client` a body that is shorter than its content-length.
"""

import io
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from deltawire._exchange.inflater import ENCODINGS, distrust_end, inflate
from deltawire._http.watchdog import after

READ_BYTES = 1 << 16
BYTES = (bytes, bytearray, memoryview)


@dataclass(slots=True)
class Body:
    """A source, in the one form that the drivers read."""

    chunks: Any
    # Called in order. In an async body, each may return an awaitable.
    closers: list[Callable[[], Any]] = field(default_factory=list)
    status: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    endpoint: object = None
    # Makes blocking reads give up after so many seconds, where the client offers a way.
    read_timeout: Callable[[float], AbstractContextManager[object]] | None = None
    # The body of the request that this answers, where the client keeps it.
    sent: object = field(default=None, repr=False)


def unwrap(source: Any) -> Any:
    """Return the response inside an SDK's response or stream or an `EventSource`, or the source."""
    for name in ("http_response", "response"):
        if hasattr(inner := getattr(source, name, None), "status_code"):
            return inner
    return source


def error_response(error: BaseException) -> Any:
    """Return the response behind the error that an SDK raises for a bad status, or else None."""
    response = unwrap(error)
    return response if hasattr(response, "iter_bytes") else None


def encoding_of(response: Any) -> str:
    return str(response.headers.get("content-encoding", "")).strip().lower() or "identity"


def is_compressed(response: Any) -> bool:
    encoding = encoding_of(response)
    return encoding in (*ENCODINGS, "br", "zstd") or "," in encoding


def _decoded_by_client(response: Any, chunks: Iterator[bytes]) -> Iterator[bytes]:
    return distrust_end(chunks) if is_compressed(response) else chunks


def take_httpx_stream(response: Any, encoding: str) -> Any:
    """Claim and return the undecoded stream, or None if it was read or httpx has to decode it."""
    if response.is_stream_consumed or response.is_closed:
        return None
    if encoding != "identity" and encoding not in ENCODINGS:
        return None
    response.is_stream_consumed = True
    return response.stream


def describe_httpx(response: Any, chunks: Any, closers: list[Callable[[], Any]]) -> Body:
    """Return a `Body` of these chunks, with an httpx response's status, headers and URL."""
    body = Body(chunks, closers, response.status_code, response.headers)
    # A response that was made by hand has no request, and a streamed request keeps no content.
    with suppress(RuntimeError):
        body.endpoint = response.url
        # After a redirect, only the first request has it.
        body.sent = (response.history or [response])[0].request.content
    return body


def methods(name: str, *owners: Any) -> list[Callable[..., Any]]:
    """Return the method of this name from each distinct owner that has one."""
    distinct = {id(owner): owner for owner in owners}
    return [getattr(owner, name) for owner in distinct.values() if hasattr(owner, name)]


def blocking_body(source: Any) -> Body | None:
    """Return a source's `Body`, or None for a request that is sent by entering it.

    Raises TypeError, with what to pass instead, for anything that cannot be read here.
    """
    source = unwrap(source)
    if hasattr(source, "iter_raw"):  # This is the usual source, and the next checks are slow.
        return _httpx_body(source)
    if isinstance(source, BYTES):
        return Body(iter([bytes(source)]))
    if isinstance(source, str | io.TextIOBase):
        raise TypeError("the source holds text: pass bytes, or open the file in binary mode")
    if isinstance(source, os.PathLike):
        raise TypeError('the source is a path: pass the file, as from open(path, "rb")')
    if isinstance(source, Mapping):
        raise TypeError("the source is parsed JSON: pass its bytes, or use translate_response")
    if hasattr(source, "__await__") and not hasattr(source, "__aenter__"):
        raise TypeError("the source has not been awaited: await it, and pass the response")
    if hasattr(source, "iter_content"):
        return _requests_body(source)
    if hasattr(source, "__aenter__") and not hasattr(source, "__enter__"):
        raise _needs_async(source)
    if hasattr(source, "read"):
        return _file_body(source)
    if isinstance(source, Iterable):
        chunks = iter(source)
        return Body(chunks, methods("close", chunks, source))
    if hasattr(source, "__enter__"):
        return None
    if hasattr(source, "__aiter__"):
        raise _needs_async(source)
    raise not_a_source(source)


def not_a_source(source: object) -> TypeError:
    return TypeError(
        f"cannot read a stream from {type(source).__name__}: "
        "pass an HTTP response, a binary file or an iterable of bytes"
    )


def _needs_async(source: object) -> TypeError:
    return TypeError(f"this {type(source).__name__} is async: use astream, acollect or atap")


def _httpx_body(response: Any) -> Body:
    if response.is_closed:
        return describe_httpx(response, _decoded_by_client(response, response.iter_bytes()), [])
    if not isinstance(response.stream, Iterable):
        raise _needs_async(response)
    encoding = encoding_of(response)
    stream = take_httpx_stream(response, encoding)
    chunks = response.iter_bytes() if stream is None else iter(stream)
    body = describe_httpx(response, chunks, [*methods("close", chunks), response.close])
    if stream is None:
        body.chunks = _decoded_by_client(response, chunks)
    else:
        if encoding in ENCODINGS:
            body.chunks = inflate(chunks)
        # HTTP/2 shares its socket with other requests, and keeps it when one is closed.
        network = response.extensions.get("network_stream")
        sock = network and network.get_extra_info("socket")
        if sock and response.http_version != "HTTP/2":
            body.read_timeout = partial(_shut_down_after, sock)
    return body


def _requests_body(response: Any) -> Body:
    raw = response.raw
    body = Body(None, [response.close], response.status_code, response.headers, response.url)
    body.sent = getattr(response.request, "body", None)
    if not (hasattr(raw, "read1") and hasattr(raw, "connection")) or raw.closed:
        body.chunks = _decoded_by_client(response, iter(response.iter_content(None)))
        return body
    # `iter_content` waits for a full buffer unless the body is chunked.
    ours = encoding_of(response) in ENCODINGS
    chunks = iter(partial(raw.read1, READ_BYTES, decode_content=not ours), b"")
    body.chunks = inflate(chunks) if ours else _decoded_by_client(response, chunks)
    body.read_timeout = partial(_time_out_after, raw)
    return body


def _file_body(file: Any) -> Body:
    # A buffered `read` would wait until it has all that was asked for.
    read = file.read1 if hasattr(file, "read1") else file.read
    chunks = iter(partial(read, READ_BYTES), b"")
    if hasattr(file, "status") and hasattr(file, "headers"):
        body = Body(None, [file.close], file.status, file.headers, getattr(file, "url", None))
        body.chunks = _to_stated_length(file, chunks)
        # urllib3's response undoes the encoding itself if it was told to.
        if getattr(file, "decode_content", False):
            body.chunks = _decoded_by_client(file, body.chunks)
        elif encoding_of(file) in ENCODINGS:
            body.chunks = inflate(body.chunks)
        return body
    return Body(chunks)


def _to_stated_length(response: Any, chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Yield the chunks, and raise if they fell short of the content-length, as urllib does not."""
    yield from chunks
    if getattr(response, "length", None):
        raise EOFError("the body stops before its stated length")


def _time_out_after(raw: Any, seconds: float) -> AbstractContextManager[None]:
    # urllib3 sets the timeout afresh for the connection's next request.
    if sock := getattr(raw.connection, "sock", None):
        sock.settimeout(seconds)
        return nullcontext()
    # A connection that will not be reused has passed its socket on to the response.
    return after(seconds, raw.shutdown) if hasattr(raw, "shutdown") else nullcontext()


def _shut_down_after(sock: Any, seconds: float) -> AbstractContextManager[None]:
    # httpx fixes its read timeout when the body starts, so only this can wake a read.
    import socket

    # A TLS socket's own `shutdown` would let a later read return undecrypted bytes.
    return after(seconds, partial(socket.socket.shutdown, sock, socket.SHUT_RDWR))
