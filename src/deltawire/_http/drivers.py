"""Drivers of an exchange for a caller who reads its output: one blocking, one for anyio.

`Transport` and the tool loop use these. Both go round once for each attempt: ask the exchange for a
request, send it, and pass each chunk of the response to `receive`, yielding whatever that adds to
the output. The connection is closed as soon as the exchange has no more use for it.

They send no heartbeats and have no store. A blocking read is bounded by its client's own timeouts,
and by the wait for the first output. The gateway's driver is in `callbacks.py`.
"""

from collections.abc import AsyncGenerator, Callable, Generator, Iterator, Mapping
from contextlib import AsyncExitStack, ExitStack, nullcontext, suppress
from functools import partial
from time import monotonic
from typing import Any

import anyio

from deltawire._base.errors import Interrupted, disconnected
from deltawire._exchange.deadlines import BoundedBody, error_buffer, linger_buffer
from deltawire._exchange.descriptions import Fetch, Inquiry
from deltawire._exchange.exchange import Exchange
from deltawire._exchange.relays.base import Relay
from deltawire._exchange.steps import FetchToken, Output, Phase
from deltawire._exchange.summary import Summary
from deltawire._exchange.upstream import HttpRequest
from deltawire._http.async_sources import async_body
from deltawire._http.asynchronous import close_on_exit, read_bounded
from deltawire._http.blocking import finish, linger
from deltawire._http.fetching import MAX_BYTES
from deltawire._http.read_timer import Read, ReadTimer
from deltawire._http.sources import Body, blocking_body
from deltawire._http.tokens import afetch_token, fetch_token
from deltawire._http.tracker import closed_early

# Gives a context manager, sync or async as its client is, whose value is the unread response.
Sender = Callable[[HttpRequest], Any]

# Classes are known by their names, so that httpx and httpx2 both count and neither is imported.
_FAULTS = {"RequestError", "ClientError", "OSError"}
_BEFORE_SENDING = {"ConnectError", "ConnectTimeout", "PoolTimeout"}
_BEFORE_SENDING |= {"ClientConnectorError", "ConnectionTimeoutError"}

# Looking a member up on its enum is slow, and these are needed for each chunk.
_REPLYING, _LINGERING = (Phase.STREAMING, Phase.WHOLE_BODY), Phase.LINGERING


def send(client: Any, request: HttpRequest) -> Any:
    """Make a request with a client of httpx or aiohttp. With the client bound, it is a `Sender`."""
    method, url, headers, content, stream, timeout = request
    if not hasattr(client, "stream"):
        return client.request(method, url, data=content, headers=headers, allow_redirects=False)
    if timeout:
        return client.stream(method, url, content=content, headers=headers, timeout=timeout)
    if not stream:
        return client.stream(method, url, content=content, headers=headers)
    from httpx_sse import aconnect_sse, connect_sse

    connect = aconnect_sse if hasattr(client, "aclose") else connect_sse
    return connect(client, method, url, content=content, headers=headers)


def is_connection_fault(error: BaseException) -> bool:
    """Whether sending failed for the network or the server, and not for a bug."""
    return any(kind.__name__ in _FAULTS for kind in type(error).__mro__)


def may_have_sent(error: BaseException) -> bool:
    """Whether any byte of the request may have left before this fault."""
    return not any(kind.__name__ in _BEFORE_SENDING for kind in type(error).__mro__)


def drive(exchange: Exchange, send: Sender) -> Generator[Output, None, None]:
    """Yield the output of an exchange that has its request. Closing this hangs up."""
    output = exchange.output
    while output:  # It was answered without an upstream.
        yield output.popleft()
    while exchange.phase is Phase.READY:
        with ExitStack() as connection:
            request = exchange.next_request(monotonic())
            if output:
                _take_step(exchange, send)
            body = request and _open(exchange, send, request, connection)
            while output or (body and exchange.is_connected):
                if output:
                    yield output.popleft()
                elif body and (relay := exchange.flowing_relay):
                    yield from _flow(exchange, relay, body.chunks)
                elif body:
                    _read(exchange, body)


async def adrive(exchange: Exchange, send: Sender) -> AsyncGenerator[Output, None]:
    """The async form of `drive`, which also keeps the exchange's deadlines."""
    output = exchange.output
    while output:
        yield output.popleft()
    while exchange.phase is Phase.READY:
        async with AsyncExitStack() as connection:
            timer = ReadTimer(exchange.deadlines)
            connection.callback(timer.stop)
            body = await _abegin(exchange, send, connection, timer)
            while output or (body and exchange.is_connected):
                if output:
                    yield output.popleft()
                elif body and (relay := exchange.flowing_relay):
                    # This is `_flow`, written out so that no piece passes one more generator.
                    read = _reader(body, timer)
                    while True:
                        try:
                            chunk = await read()
                        except BaseException as error:
                            _end(exchange, timer.blame(error))
                            break
                        timer.waiter, piece = None, relay.feed(chunk)
                        if relay.ended:
                            exchange.receive_last_piece(piece, monotonic())
                            break
                        if piece:
                            yield piece
                elif body:
                    await _aread(exchange, body, timer)


def end_if_left(exchange: Exchange) -> None:
    """End an exchange whose driver was closed or cancelled before the reply was over."""
    if exchange.phase not in (_LINGERING, Phase.DONE):
        exchange.abandon(disconnected(closed_early(), 0, False))


def final_summary(exchange: Exchange) -> Summary:
    """Return the summary of an exchange whose driver has stopped, for whatever reason."""
    end_if_left(exchange)
    return exchange.record.as_summary(monotonic())


async def _abegin(
    exchange: Exchange, send: Sender, connection: AsyncExitStack, timer: ReadTimer
) -> Body | None:
    """Send the next request, and return its response's body if there is one to read."""
    request = exchange.next_request(monotonic())
    if exchange.output:
        await _atake_step(exchange, send)
    body = await _aopen(exchange, send, request, connection, timer) if request else None
    if body and timer.has_deadline:
        timer.start(body.chunks.__anext__)
    return body


def _reader(body: Body, timer: ReadTimer) -> Read:
    """Return what reads a chunk. A `Transport` has no deadline but that for a first output."""
    return timer.read if timer.has_deadline else body.chunks.__anext__


async def _aread(exchange: Exchange, body: Body, timer: ReadTimer) -> None:
    """Pass the exchange a reply's next chunk, or all of a body that has short bounds of its own."""
    if exchange.phase not in _REPLYING:
        bounds = linger_buffer if exchange.phase is _LINGERING else error_buffer
        return _end_with(exchange, await read_bounded(body, bounds(monotonic())))
    read = _reader(body, timer)
    try:
        chunk = await read()
    except BaseException as error:
        return _end(exchange, timer.blame(error))
    timer.waiter = None
    exchange.receive(chunk, monotonic())


def _take_step(exchange: Exchange, send: Sender) -> None:
    """Fetch a token or make an inquiry, if that is the exchange's next output."""
    if type(step := exchange.output[0]) is FetchToken:
        exchange.output.popleft()
        exchange.receive_token(fetch_token(*step), monotonic())
    elif type(step) is Inquiry:
        exchange.output.popleft()
        tokens = step.upstream.tokens
        token = tokens and fetch_token(tokens, step.token_seconds)
        finish(step.run(partial(_fetch_blocking, send), token, monotonic))


async def _atake_step(exchange: Exchange, send: Sender) -> None:
    """The async form of `_take_step`."""
    if type(step := exchange.output[0]) is FetchToken:
        exchange.output.popleft()
        exchange.receive_token(await afetch_token(*step), monotonic())
    elif type(step) is Inquiry:
        exchange.output.popleft()
        await ainquire(step, partial(_fetch, send))


async def ainquire(inquiry: Inquiry, fetch: Fetch) -> None:
    """Make an inquiry on an event loop, with a token if its upstream has a key hook."""
    tokens = inquiry.upstream.tokens
    token = tokens and await afetch_token(tokens, inquiry.token_seconds)
    await inquiry.run(fetch, token, monotonic)


async def _fetch_blocking(send: Sender, request: HttpRequest) -> bytes | None:
    """With `send` bound, this is a `Fetch` that never suspends."""
    answer = BoundedBody(monotonic(), request.timeout or 0, MAX_BYTES)
    # A caller's own transport may raise anything for a path that it does not expect.
    with suppress(Exception), ExitStack() as connection:
        body = blocking_body(connection.enter_context(send(request)))
        assert body is not None
        for close in reversed(body.closers):
            connection.callback(close)
        if body.status != 200:
            return b""
        if not any(answer.add(chunk, monotonic()) for chunk in body.chunks):
            return bytes(answer.data)
    return None


async def _fetch(send: Sender, request: HttpRequest) -> bytes | None:
    """The async form of `_fetch_blocking`."""
    answer = BoundedBody(monotonic(), request.timeout or 0, MAX_BYTES)
    with suppress(Exception), anyio.move_on_after(answer.seconds):
        async with AsyncExitStack() as connection:
            body = async_body(await connection.enter_async_context(send(request)))
            assert body is not None
            close_on_exit(body, connection)
            if body.status != 200:
                return b""
            async for chunk in body.chunks:
                if answer.add(chunk, monotonic()):
                    return None
            return bytes(answer.data)
    return None


def _open(
    exchange: Exchange, send: Sender, request: HttpRequest, connection: ExitStack
) -> Body | None:
    """Send a request and pass on its head. Return the body, or None if no response came."""
    try:
        body = blocking_body(connection.enter_context(send(request)))
    except Exception as error:
        return _unanswered(exchange, error)
    assert body is not None
    for close in reversed(body.closers):
        connection.callback(close)
    exchange.receive_head(body.status or 200, plain_headers(body.headers), monotonic())
    return body


async def _aopen(
    exchange: Exchange,
    send: Sender,
    request: HttpRequest,
    connection: AsyncExitStack,
    timer: ReadTimer,
) -> Body | None:
    """The async form of `_open`."""
    try:
        enter = partial(connection.enter_async_context, send(request))
        response = await (timer.in_scope(enter) if timer.has_deadline else enter())
    except Exception as error:
        return _unanswered(exchange, error)
    body = async_body(response)
    assert body is not None
    close_on_exit(body, connection)
    exchange.receive_head(body.status or 200, plain_headers(body.headers), monotonic())
    return body


def plain_headers(headers: Any) -> Mapping[str, str]:
    """Return httpx's headers as a dict, since it goes through them all for each that is asked."""
    return dict(headers.items()) if hasattr(headers, "multi_items") else headers


def _flow(exchange: Exchange, relay: Relay[Any], chunks: Iterator[bytes]) -> Iterator[Output]:
    """Yield the relay's piece for each chunk, until the reply or the body ends.

    An SDK's work on each piece evicts this code from the processor's caches. Going round the
    exchange would then cost as much again as the relay does.
    """
    feed = relay.feed
    while True:
        try:
            chunk = next(chunks)
        except Exception as error:
            return _end(exchange, error)
        piece = feed(chunk)
        if relay.ended:
            return exchange.receive_last_piece(piece, monotonic())
        if piece:
            yield piece


def _read(exchange: Exchange, body: Body) -> None:
    """Pass the exchange its next chunk, or all that follows a stream's last event."""
    if exchange.phase is _LINGERING:
        return _end_with(exchange, linger(body))
    try:
        chunk = _read_in_time(exchange, body) if exchange.deadlines.output else next(body.chunks)
    except Exception as error:
        return _end(exchange, error)
    exchange.receive(chunk, monotonic())


def _read_in_time(exchange: Exchange, body: Body) -> bytes:
    """Return a chunk while the first output is awaited. Past the deadline, raise instead."""
    deadlines = exchange.deadlines
    left = deadlines.end - monotonic()
    try:
        with body.read_timeout(left) if body.read_timeout else nullcontext():
            chunk: bytes = next(body.chunks)
    finally:
        if monotonic() >= deadlines.end:
            raise deadlines.reason()
    return chunk


def _unanswered(exchange: Exchange, error: Exception) -> Body | None:
    """Tell the exchange that no response came, and return None. A bug is raised again."""
    if not is_connection_fault(error):
        raise error
    deadlines = exchange.deadlines
    is_late = deadlines.output and monotonic() >= deadlines.end
    _end(exchange, deadlines.reason() if is_late else error)
    return None


def _end_with(exchange: Exchange, rest: bytes) -> None:
    """Pass on the last bytes of a body, and then its end."""
    exchange.receive(rest, monotonic())
    if exchange.is_connected:
        exchange.receive_end(monotonic())


def _end(exchange: Exchange, cause: BaseException | None) -> None:
    """Tell the exchange that the body has ended, has broken, or was given up at a deadline."""
    if cause is None or isinstance(cause, StopIteration):
        exchange.receive_end(monotonic())
    elif isinstance(cause, Interrupted):
        exchange.interrupt(cause, monotonic())
    else:
        exchange.receive_end(monotonic(), cause, sent=may_have_sent(cause))
