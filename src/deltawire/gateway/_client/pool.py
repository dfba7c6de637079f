"""Sending requests over kept connections, with decompression and flow control.

A server may close an idle connection just as a request is on its way, and that says nothing of its
health. Such a request is sent once more on a new connection, but only if the connection was a kept
one, it closed at once, no byte of a reply came, and the listener's `may_resend` allows it. A server
that hangs up later has been working on the request, and would bill it twice.

A small compressed chunk can unpack to a huge one. So a compressed body is handed on in bounded
pieces, and the socket is not read while pieces are left or the listener has paused.
"""

import asyncio
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from time import monotonic

from deltawire._exchange.inflater import INFLATERS, Inflater
from deltawire._exchange.upstream import HttpRequest
from deltawire._http.callbacks import Listener
from deltawire.gateway._client.dial import Dialer
from deltawire.gateway._client.heads import Origin, request_head
from deltawire.gateway._client.link import Link, MalformedResponse

# The news that a connection was closed takes one round trip, and this allows for a slow one.
AT_ONCE_SECONDS = 1.0
# Any other word in `content-encoding` is ignored, as httpx does. Some servers put a charset there.
_COMPRESSIONS = {*INFLATERS, "br", "compress", "x-compress"}


class ConnectionPool:
    """The connections of one event loop. There is no limit on how many are open."""

    def __init__(self, dialer: Dialer) -> None:
        self.dialer = dialer
        self.idle: defaultdict[Origin, dict[Link, None]] = defaultdict(dict)

    def connect(self, request: HttpRequest, listener: Listener) -> "PooledRequest":
        """Send a request. The listener is first called after this has returned."""
        return PooledRequest(self, request, listener)

    def close(self) -> None:
        """Close the connections that no request is using."""
        for links in self.idle.values():
            for link in list(links):
                link.abort()


class PooledRequest:
    """One request and its response, as a `Connection`. The body is handed on decompressed."""

    _link: Link | None = None
    _dialing: asyncio.Task[None] | None = None
    _inflation: "_Inflation | None" = None
    _was_sent = _is_paused = False
    _resend_until = 0.0  # It is set only on a kept connection.

    def __init__(self, pool: ConnectionPool, request: HttpRequest, listener: Listener) -> None:
        method, body = request.method, request.body
        pieces = body if isinstance(body, list) else [body] if body else []
        self._origin, head = request_head(method, request.url, request.headers)
        size = len(body) if type(body) is bytes else sum(map(len, pieces))
        head += b"\r\n" if body is None else b"content-length: %d\r\n\r\n" % size
        self._message = [head, *pieces], method != "HEAD"
        self._pool, self._listener = pool, listener
        self.take_data: Callable[[bytes], None] = listener.on_data
        if idle := pool.idle[self._origin]:
            self._resend_until = monotonic() + AT_ONCE_SECONDS
            self._send(idle.popitem()[0])  # The latest is the least likely to have been closed.
        else:
            self._dialing = asyncio.create_task(self._dial())

    def pause(self) -> None:
        if self._inflation:
            self._inflation.is_paused = True
        self.hold(True)

    def resume(self) -> None:
        if self._inflation:
            self._inflation.resume()
        else:
            self.hold(False)

    def close(self) -> None:
        if self._dialing:
            self._dialing.cancel()
        if self._link:
            self._link.abort()
        if self._inflation:
            self._inflation.close()
        self._link = self._dialing = self._inflation = None

    def hold(self, is_paused: bool) -> None:
        """Stop or start reading from the socket."""
        if self._link and is_paused != self._is_paused:
            transport, self._is_paused = self._link.transport, is_paused
            (transport.pause_reading if is_paused else transport.resume_reading)()

    def take_head(self, status: int, headers: dict[str, str]) -> None:
        self._message = [], self._message[1]  # It will not be sent again.
        encoding = headers.pop("content-encoding", "")
        encoding = encoding and _compressions_in(encoding)
        if encoding in INFLATERS:
            headers.pop("content-length", None)
            self._inflation = _Inflation(self, self._listener, INFLATERS[encoding]())
            self.take_data = self._inflation.feed
        self._listener.on_head(status, headers)
        if encoding and self._link and not self._inflation:
            self.close()
            self._listener.on_end(MalformedResponse("the body has an unknown content encoding"))

    def take_end(self, cause: BaseException | None, last: bytes) -> None:
        link = self._link
        if self._is_paused and link and not link.transport.is_closing():
            self.hold(False)
        self._link, self._is_paused = None, False
        if self._inflation:
            self._inflation.end(cause, last)
        elif link and not link.has_answered and self._may_resend():
            self._resend_until = 0.0
            self._listener.on_resend()
            self._dialing = asyncio.create_task(self._dial())
        else:
            self._listener.on_end(cause, last=last)

    def take_bug(self, error: Exception) -> None:
        self.close()
        self._listener.on_bug(error)

    def _may_resend(self) -> bool:
        return monotonic() < self._resend_until and self._listener.may_resend

    def _send(self, link: Link) -> None:
        self._link, self._was_sent = link, True
        link.send(self, *self._message)

    async def _dial(self) -> None:
        try:
            try:
                factory = partial(Link, self._pool.idle[self._origin])
                link = await self._pool.dialer.dial(self._origin, factory)
                if link.transport.is_closing():
                    raise ConnectionResetError("the upstream hung up before the request")
            except OSError as error:
                self._dialing = None
                self._listener.on_end(error, self._was_sent)
            else:
                self._dialing = None
                self._send(link)
        except Exception as error:
            self.take_bug(error)


def _compressions_in(encoding: str) -> str:
    """Return a `content-encoding` without the words that name no compression."""
    words = map(str.strip, encoding.lower().split(","))
    return ",".join(word for word in words if word in _COMPRESSIONS)


class _Inflation:
    """Unpacks a body, a bounded piece in each turn of the loop, while the socket waits."""

    def __init__(self, request: PooledRequest, listener: Listener, inflater: Inflater) -> None:
        self._request, self._listener, self._inflater = request, listener, inflater
        self._pieces: Iterator[bytes] = iter(())
        self._next: asyncio.Handle | None = None
        self._cause: BaseException | None = None
        self._has_ended = self._is_closed = self.is_paused = False

    def feed(self, chunk: bytes) -> None:
        self._pieces = chain(self._pieces, self._inflater.feed(chunk))
        self._request.hold(True)
        self._schedule()

    def end(self, cause: BaseException | None, last: bytes) -> None:
        self._has_ended, self._cause = True, cause
        self.feed(last)

    def resume(self) -> None:
        self.is_paused = False
        self._schedule()

    def close(self) -> None:
        self._is_closed = True

    def _schedule(self) -> None:
        self._next = self._next or asyncio.get_running_loop().call_soon(self._step)

    def _step(self) -> None:
        self._next = None
        if not (self.is_paused or self._is_closed):
            try:
                self._hand_on()
            except Exception as error:
                self._request.take_bug(error)

    def _hand_on(self) -> None:
        try:
            piece = next(self._pieces, None)
            if piece is None and self._has_ended and not self._cause:
                self._inflater.close()
        except (EOFError, ValueError, zlib.error) as error:
            piece, self._has_ended, self._cause = None, True, error
        if piece is not None:
            self._schedule()
            self._listener.on_data(piece)
        elif self._has_ended:
            self._request.close()
            self._listener.on_end(self._cause)
        else:
            self._pieces = iter(())
            self._request.hold(False)
