"""The HTTP server of `deltawire serve`, which writes to a client from the upstream's callback.

Under ASGI each chunk of a stream costs a message and a task switch. Here the callback that reads
the upstream's socket feeds the exchange and writes the client's socket, with nothing in between:

    upstream's socket -> Link -> _DirectResponder -> client's socket

Deltas are most of a gateway's CPU. A translated one costs three system calls (wait, read, write)
and three Python calls (`Link.data_received`, `on_data` and `Exchange.receive`), so add none there.

`DirectProtocol` is a protocol class for uvicorn's `http` setting, and the app must be a `Gateway`.
uvicorn still listens, runs the workers and drains. Its constructor's arguments and `server_state`
are not public, which is why the dependency has an upper bound.

A connection answers one request at a time. One that is sent ahead of its turn waits, and reading
pauses meanwhile. A reply that cannot be finished ends with an aborted connection and no last chunk,
so that a client never takes it for whole.

No connection is upgraded. Java's client offers h2c with each request, and expects HTTP/1.1 to go on
if the offer is ignored (RFC 9110, 7.8). httptools stops after such a head, so it is parsed again.
"""

import asyncio
import logging
from collections import deque
from functools import lru_cache
from http import HTTPStatus
from time import monotonic
from typing import Any
from urllib.parse import unquote

import httptools

from deltawire._exchange.exchange import Exchange
from deltawire._exchange.steps import Head, Phase
from deltawire._http.callbacks import CallbackDriver, Connect
from deltawire.gateway._client.heads import MAX_HEAD_BYTES, as_headers
from deltawire.gateway._service import Service, admit_bug

logger = logging.getLogger("uvicorn.error")

_STREAMING = Phase.STREAMING  # Looking a member up on its enum is slow.
_PHRASES = {status.value: status.phrase for status in HTTPStatus}
_UNREADABLE = (
    b"HTTP/1.1 400 Bad Request\r\ncontent-type: text/plain\r\ncontent-length: 51\r\n"
    b"connection: close\r\n\r\nThe request is not valid HTTP, or its head too long"
)


class _Incoming:
    """What has been read of a request."""

    __slots__ = ("body", "headers", "is_old", "is_whole", "keeps_alive", "method", "path", "url")

    method: str
    path: str
    headers: dict[str, str]
    is_old: bool  # HTTP/1.0, which has no chunks
    keeps_alive: bool

    def __init__(self) -> None:
        self.url, self.is_whole = b"", False
        self.body: list[bytes] = []


class DirectProtocol(asyncio.Protocol):
    """One client's connection. The parser's callbacks only take notes, and `_serve` acts."""

    transport: asyncio.Transport

    def __init__(self, config: Any, server_state: Any, app_state: Any, _loop: Any = None) -> None:
        self.service: Service = config.loaded_app._service
        self.server_state, self._keep_alive_seconds = server_state, config.timeout_keep_alive
        self.loop = asyncio.get_running_loop()
        self.connect: Connect = self.service.pool().connect
        self._parser: Any = httptools.HttpRequestParser(self)
        self._reading = _Incoming()
        self._waiting: deque[_Incoming] = deque()  # pipelined requests, in order
        self._reply: _DirectResponder | None = None
        self._fields: list[bytes] = []
        self._bytes_without_body = 0
        self._is_unreadable = self._is_read_paused = self.is_write_paused = self.is_draining = False

    # The server's calls.

    def shutdown(self) -> None:
        """Close once the open request has been answered."""
        self.is_draining = True
        if self._reply is None:
            self.transport.close()

    # The transport's callbacks.

    def connection_made(self, transport: Any) -> None:
        self.transport = transport
        address = transport.get_extra_info("peername")
        self._peer = address[0] if isinstance(address, tuple) else None
        self.server_state.connections.add(self)
        self._idle_since = monotonic()
        self._expire()

    def data_received(self, data: bytes) -> None:
        if self._is_unreadable:
            return
        self._bytes_without_body += len(data)
        try:
            try:
                self._parser.feed_data(data)
            except httptools.HttpParserUpgrade as offer:
                self._decline_upgrades(memoryview(data)[offer.args[0] :])
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            return self._stop_reading()
        # The parser gathers a header or a trailer for as long as it goes on.
        if self._bytes_without_body > MAX_HEAD_BYTES:
            return self._stop_reading()
        self._serve()

    def connection_lost(self, error: Exception | None) -> None:
        self.server_state.connections.discard(self)
        self._timer.cancel()
        self._parser = None  # It refers back to this protocol.
        self._waiting.clear()
        if self._reply:
            self._reply.leave()

    def pause_writing(self) -> None:
        self.is_write_paused = True
        if self._reply:
            self._reply.is_blocked = True

    def resume_writing(self) -> None:
        self.is_write_paused = False
        if self._reply:
            self._reply.unblock()

    # The parser's callbacks.

    def on_message_begin(self) -> None:
        self._reading, self._fields = _Incoming(), []

    def on_url(self, url: bytes) -> None:
        self._reading.url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self._fields += name, value

    def on_headers_complete(self) -> None:
        request, parser = self._reading, self._parser
        request.method, request.path = parser.get_method().decode(), _path(request.url)
        request.is_old = parser.get_http_version() != "1.1"
        request.keeps_alive = parser.should_keep_alive() and not request.is_old
        request.headers = as_headers(self._fields)
        self._bytes_without_body = 0
        self._waiting.append(request)

    def on_body(self, body: bytes) -> None:
        self._bytes_without_body = 0
        self._reading.body.append(body)

    def on_message_complete(self) -> None:
        self._reading.is_whole = True

    # Taking turns.

    def end_reply(self, keeps_alive: bool) -> None:
        """Finish with the open request: close the connection, or go on to the next request."""
        self._reply, self._idle_since = None, monotonic()
        if not keeps_alive or self.is_draining:
            self.transport.close()
        elif self._waiting:
            self.loop.call_soon(self._serve)

    def answer_bug(self, request: _Incoming, exchange: Exchange) -> None:
        """Send the 500 that an exchange now holds."""
        self._reply = _DirectResponder(self, request, exchange)
        self._reply.advance()

    def _serve(self) -> None:
        """Act on what was parsed: feed the open request its body, or start the next request."""
        if self._reply:
            self._reply.upload()
        elif self._waiting and not self.transport.is_closing():
            self._start(self._waiting.popleft())
        else:
            self._reading.body.clear()  # Its request was refused before all of it had come.
        # A request that is sent ahead of its turn waits in the socket.
        if bool(self._waiting) != self._is_read_paused and not self.transport.is_closing():
            self._is_read_paused = not self._is_read_paused
            (self.transport.pause_reading if self._waiting else self.transport.resume_reading)()

    def _start(self, request: _Incoming) -> None:
        """Admit a request, begin its reply, and answer `expect: 100-continue` if it may go on."""
        headers, admit = request.headers, self.service.admit
        exchange, work = admit(request.method, request.path, headers, self._peer, request.url)
        self._reply = reply = _DirectResponder(self, request, exchange)
        if work:
            reply.wait_for(work)
        is_asking = not request.is_whole and headers.get("expect", "").lower() == "100-continue"
        keeps_alive = request.keeps_alive
        # If it is refused, there is no telling whether its body or another request comes next.
        request.keeps_alive = keeps_alive and not is_asking
        reply.upload()
        if is_asking and exchange.phase is Phase.UPLOADING and not request.is_old:
            request.keeps_alive = keeps_alive
            self.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def _decline_upgrades(self, rest: memoryview) -> None:
        """Parse the latest request anew without its offer, and then the bytes after its head."""
        while True:
            head = _head_without_offer(self._waiting.pop(), self._fields)
            self._parser = httptools.HttpRequestParser(self)
            self._parser.feed_data(head)  # CONNECT raises again, and is unreadable.
            try:
                self._parser.feed_data(rest)
            except httptools.HttpParserUpgrade as offer:
                rest = rest[offer.args[0] :]
            else:
                return

    def _stop_reading(self) -> None:
        """Nothing more can be parsed. A request that was whole before that is still answered."""
        self._is_unreadable = self.is_draining = True
        if self._reply or (self._waiting and self._waiting[0].is_whole):
            self._serve()
            if self._reply is None or self._reply.request.is_whole:
                return
        if not (self.transport.is_closing() or (self._reply and self._reply.has_begun)):
            self.transport.write(_UNREADABLE)
        self.transport.close()

    def _expire(self) -> None:
        """Close the connection if it has been idle for too long, or else look again later."""
        # One timer serves many requests, which is cheaper than setting one after each.
        left = self._keep_alive_seconds - (0 if self._reply else monotonic() - self._idle_since)
        self._timer = self.loop.call_later(max(left, 0.01), self._expire)
        if left <= 0:
            self.transport.abort()


class _DirectResponder(CallbackDriver):
    """The response to one request."""

    def __init__(self, client: DirectProtocol, request: _Incoming, exchange: Exchange) -> None:
        service, connect = client.service, client.connect
        if service.captures:
            connect = service.captures.watch(exchange, request.headers, connect)
        super().__init__(exchange, connect, service.use_store, client.loop)
        self._client, self.request, self._transport = client, request, client.transport
        self.is_blocked = client.is_write_paused
        self.has_begun = self._is_chunked = False
        service.drivers.add(self)

    def upload(self) -> None:
        """Hand the exchange what has come of the request's body."""
        data = b"".join(self.request.body)
        self.request.body.clear()
        self.on_request(data, not self.request.is_whole)

    def on_data(self, chunk: bytes) -> None:
        """Relay a chunk. Deltas are most of a gateway's work, so this writes them itself."""
        if self.is_blocked or self._job is not None or not self._is_chunked:
            return CallbackDriver.on_data(self, chunk)
        piece = self.exchange.receive(chunk, monotonic(), True)
        if piece is None:
            if self.exchange.output or self.exchange.phase is not _STREAMING:
                self.advance()
        elif self._transport.is_closing():
            self.leave()
        else:
            self._transport.write(b"".join((_size_line(len(piece)), piece, b"\r\n")))

    def _write(self, head: Head | None, body: bytes, is_last: bool) -> None:
        if self._transport.is_closing():
            return self.leave()
        pieces = [self._head_bytes(head)] if head else []
        if self._is_chunked:
            pieces += (_size_line(len(body)), body, b"\r\n") if body else ()
            pieces += (b"0\r\n\r\n",) if is_last else ()
        elif self.request.method != "HEAD":
            pieces.append(body)
        self._transport.write(b"".join(pieces))

    def _head_bytes(self, head: Head) -> bytes:
        """Return the status line and headers, and choose between chunks and a stated length."""
        (status, headers), request = head, self.request
        lines = ""
        for name, value in headers.items():
            if "\r" in (line := f"{name}: {value}") or "\n" in line:
                raise ValueError("a header of the response holds a line break")
            lines += line + "\r\n"
        self.has_begun = True
        if "content-length" not in headers and not request.is_old:
            self._is_chunked = True
            lines += "transfer-encoding: chunked\r\n"
        if not request.keeps_alive or self._client.is_draining:
            lines += "connection: close\r\n"
        closing = _last_lines(*self._client.server_state.default_headers)
        return (_status_line(status) + lines).encode() + closing

    def _finish(self, is_whole: bool, bug: Exception | None) -> None:
        """End the reply and log it. A bug gets a 500 if nothing was sent yet, or else an abort."""
        client, request, exchange = self._client, self.request, self.exchange
        try:
            if bug:
                logger.error("Exception in the gateway", exc_info=bug)
                was_answered = exchange.record.status == 500
                if admit_bug(exchange) and not (was_answered or self.has_begun):
                    is_whole = True
                    return client.answer_bug(request, exchange)
            client.end_reply(is_whole and request.keeps_alive)
            client.service.report(exchange, request.path)
        finally:
            client.service.drivers.discard(self)
            if not is_whole:
                self._transport.abort()


def _head_without_offer(request: _Incoming, fields: list[bytes]) -> bytes:
    """Return a request's head with no `upgrade` among its connection's options."""
    version = b"1.0" if request.is_old else b"1.1"
    lines = [b"%b %b HTTP/%b" % (request.method.encode(), request.url, version)]
    pairs = zip(fields[::2], fields[1::2], strict=True)
    # The parser takes the options from `proxy-connection` too.
    lines += [b"%b: %b" % pair for pair in pairs if not pair[0].lower().endswith(b"connection")]
    lines += [] if request.keeps_alive else [b"connection: close"]
    return b"\r\n".join([*lines, b"", b""])


@lru_cache(maxsize=1024)
def _size_line(size: int) -> bytes:
    return b"%x\r\n" % size


@lru_cache(maxsize=64)
def _status_line(status: int) -> str:
    return f"HTTP/1.1 {status} {_PHRASES.get(status, '')}\r\n"


@lru_cache(maxsize=1)
def _last_lines(*headers: tuple[bytes, bytes]) -> bytes:
    """Return the end of a head: the server's own headers, such as the date, and the blank line."""
    return b"".join([b"%b: %b\r\n" % pair for pair in headers]) + b"\r\n"


@lru_cache(maxsize=64)
def _path(url: bytes) -> str:
    return unquote((httptools.parse_url(url).path or b"").decode("ascii")).rstrip("/")
