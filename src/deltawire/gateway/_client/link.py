"""One connection to an upstream, and the reading of responses from it.

A connection that is used again must hold nothing of the last exchange, or one client would get a
part of another's reply. So a link goes back to the pool only if its response was read to the very
end, nothing followed it, the server allows reuse, and the whole request had been sent. In every
other case it is closed, as it is when bytes arrive while it is idle.

A body ends properly in one of three ways: at its stated length, at the last chunk, or, if it has
neither kind of framing, when the server closes. Any other ending reaches the reader with a cause,
so that a cut never looks like a whole reply.
"""

import asyncio
from collections import deque
from time import monotonic
from typing import Any, Protocol

import httptools

from deltawire.gateway._client.heads import (
    MAX_RESPONSE_HEAD_BYTES,
    as_headers,
    response_parser,
    with_one_length,
)

# Routers forget a silent connection without telling either end.
IDLE_SECONDS = 15.0
# Only a new connection looks up its host, so under steady load a change of DNS would never count.
MAX_AGE_SECONDS = 60.0


class MalformedResponse(ConnectionError):
    """The upstream broke HTTP's rules, or passed a bound."""


class Reader(Protocol):
    """Whoever has borrowed a link. Once `take_end` is called, the link is no longer theirs."""

    def take_head(self, status: int, headers: dict[str, str]) -> None: ...

    def take_data(self, chunk: bytes, /) -> None: ...

    def take_end(self, cause: BaseException | None, last: bytes) -> None: ...

    def take_bug(self, error: Exception) -> None: ...


class Link(asyncio.Protocol):
    """A connection that serves one `Reader` at a time, and waits in `idle` between them.

    The parser's callbacks only take notes. The reader is told once a whole read has been parsed, so
    that it gets one piece for each read, and its exceptions do not pass through the parser.
    """

    transport: asyncio.Transport
    _opening = b""  # the reads so far, while a head is arriving in several

    def __init__(self, idle: dict["Link", None]) -> None:
        self._idle = idle
        self._pieces: deque[bytes] = deque()  # A list would free its storage after each read.
        self.on_body = self._pieces.append
        self._parser: Any = response_parser(self)
        self._timer: asyncio.TimerHandle | None = None
        self._too_old_at = self._expiry = monotonic() + MAX_AGE_SECONDS
        self._reader: Reader | None = None
        self._fields: list[bytes] = []
        self._head: tuple[int, dict[str, str]] | None = None  # parsed, and not yet handed on
        self._status = self._bytes_without_body = 0
        self._has_body = self._ends_with_close = self._is_whole = self._is_reusable = False
        self.has_answered = False  # whether any byte has come since the latest request

    def send(self, reader: Reader, pieces: list[bytes | memoryview], has_body: bool) -> None:
        """Write a request's pieces. `has_body` is false if its response cannot have one."""
        self._reader, self._has_body = reader, has_body
        self._status = self._bytes_without_body = 0
        self._ends_with_close = self._is_whole = self.has_answered = False
        self.transport.writelines(pieces)

    def abort(self) -> None:
        """Close at once, and tell the reader nothing more."""
        self._reader = None
        self._idle.pop(self, None)
        if not self.transport.is_closing():
            self.transport.abort()

    # The transport's callbacks.

    def connection_made(self, transport: Any) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        reader, pieces = self._reader, self._pieces
        if reader is None:
            return self.abort()  # No request could have this for its answer.
        self._bytes_without_body += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            is_read = self._forgive(error, data)
            fault = MalformedResponse("the response is not valid HTTP, or its head is too long")
            self._is_reusable = False
            return self._hand_on(reader, None if is_read else fault)
        if len(pieces) != 1 or self._head is not None or self._is_whole:
            self._opening = b"" if self._status else self._opening + data
            return self._hand_on(reader, None)
        # Nearly every read of a stream is one piece from the middle of its body.
        self._bytes_without_body = 0
        try:
            reader.take_data(pieces.pop())
        except Exception as error:
            reader.take_bug(error)

    def _forgive(self, error: Exception, data: bytes) -> bool:
        """Parse a head anew if it only repeats its length. Return whether the response goes on."""
        if self._status or "Content-Length" not in str(error):
            return False
        self._opening += data
        # Until the head is whole, the parser that has failed raises the same for each read.
        if response := with_one_length(self._opening):
            self._opening, self._parser = b"", response_parser(self)
            try:
                self._parser.feed_data(response)
            except (httptools.HttpParserError, httptools.HttpParserUpgrade):
                return False
        return True

    def _hand_on(self, reader: Reader, fault: MalformedResponse | None) -> None:
        """Tell the reader of all that a read has brought: a head, a piece of body, an end."""
        self.has_answered = True
        if pieces := self._pieces:
            chunk, self._bytes_without_body = b"".join(pieces), 0
            pieces.clear()
        else:
            # The parser gathers a header or a trailer for as long as it goes on.
            chunk = b""
            if self._bytes_without_body > 2 * MAX_RESPONSE_HEAD_BYTES:
                fault = MalformedResponse("the response's head or trailer is too long")
        try:
            if self._head:
                head, self._head = self._head, None
                reader.take_head(*head)
                if self._reader is not reader:
                    return
            if self._is_whole:
                self._release()
                reader.take_end(None, chunk if self._has_body else b"")
            elif fault:
                self.abort()
                reader.take_end(fault, chunk)
            elif chunk:
                reader.take_data(chunk)
        except Exception as error:
            reader.take_bug(error)

    def eof_received(self) -> None:
        self._end(None)

    def connection_lost(self, error: Exception | None) -> None:
        self._end(error)
        self._parser = None  # It refers back to this link.
        if self._timer:
            self._timer.cancel()

    # The parser's callbacks.

    def on_message_begin(self) -> None:
        if self._is_whole:
            raise MalformedResponse("bytes follow the response")
        self._fields = []

    def on_header(self, name: bytes, value: bytes) -> None:
        self._fields += name, value

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if status < 200:
            return
        # A field is counted as at most twice its bytes on the wire, so few heads need the sum.
        most, fields = MAX_RESPONSE_HEAD_BYTES, self._fields
        if self._bytes_without_body > most // 2 and sum(map(len, fields)) + 2 * len(fields) > most:
            raise MalformedResponse("the head is too long")
        headers = as_headers(fields)
        # The lenient parser takes "content-length :" for a length, and the code below would not.
        if " " in "".join(headers):
            raise MalformedResponse("a header's name holds a space")
        self._fields = []  # Trailers go here, and are ignored.
        coding = headers.get("transfer-encoding")
        if coding is not None and coding.lower() != "chunked":
            raise MalformedResponse("the transfer coding is not one that was asked for")
        self._status, self._head = status, (status, headers)
        self._ends_with_close = coding is None and "content-length" not in headers
        # The parser cannot be told that a response to HEAD has no body, and would wait for one.
        self._is_whole = not self._has_body
        self._is_reusable = self._has_body and self._parser.should_keep_alive()
        if coding and headers.pop("content-length", None):
            self._is_reusable = False  # A proxy may have ended it elsewhere (RFC 9112, 6.3).

    def on_message_complete(self) -> None:
        self._is_whole = self._status > 0

    def _end(self, cause: Exception | None) -> None:
        """Tell the reader that the connection has closed, with a cause if that cut the response."""
        reader = self._reader
        self.abort()
        if reader:
            if cause is None and not self._ends_with_close:
                cause = ConnectionResetError("the upstream hung up before the end of its response")
            try:
                reader.take_end(cause, b"")
            except Exception as error:
                reader.take_bug(error)

    def _release(self) -> None:
        """Return to the pool after a whole response, or close if reuse would be unsafe."""
        now = monotonic()
        # After an early answer, the rest of this request would be read as the start of the next.
        if not self._is_reusable or self.transport.get_write_buffer_size():
            return self.abort()
        if now >= self._too_old_at:
            return self.abort()
        self._reader, self._idle[self], self._expiry = None, None, now + IDLE_SECONDS
        if self._timer is None:
            self._expire()

    def _expire(self) -> None:
        # One timer serves many requests, which is cheaper than setting one after each.
        self._timer, left = None, min(self._expiry, self._too_old_at) - monotonic()
        if self._reader is None and left > 0:
            self._timer = asyncio.get_running_loop().call_later(left + 0.001, self._expire)
        elif self._reader is None:
            self.abort()
