"""The driver of an exchange for an ASGI client, on asyncio.

The upstream's connection calls back with what arrives, and a timer with the time. Neither waits for
the client: the request's own task does that, and holds the upstream back while it does.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, MutableMapping
from contextlib import AsyncExitStack
from time import monotonic
from typing import Any, Protocol

from deltawire._exchange.answers import rejection
from deltawire._exchange.exchange import Exchange, Head, Load, Phase, Save
from deltawire._exchange.upstream import HttpRequest
from deltawire._http.async_sources import async_body
from deltawire._http.asynchronous import close_on_exit
from deltawire._http.sending import Sender, is_connection_fault, may_have_sent
from deltawire._model.errors import Interrupted

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
UseStore = Callable[[Exchange, Load | Save], Awaitable[None]]

# How long a client gets to take the error that ends its request.
GRACE_SECONDS = 2.0


class Connection(Protocol):
    """One request to an upstream. It calls its responder's `on_` methods until it is closed."""

    def pause(self) -> None: ...

    def resume(self) -> None: ...

    def close(self) -> None: ...


Connect = Callable[[HttpRequest, "Responder"], Connection]


class Responder:
    """Answers one ASGI request."""

    def __init__(
        self,
        exchange: Exchange,
        connect: Connect,
        receive: Receive,
        send: Send,
        use_store: UseStore | None = None,
    ) -> None:
        self._exchange, self._connect, self._use_store = exchange, connect, use_store
        self._receive, self._send = receive, send
        self._loop = asyncio.get_running_loop()
        self._connection: Connection | None = None
        self._wakeup: asyncio.Future[None] | None = None  # set while the task waits for news
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = 0.0
        self._bug: Exception | None = None
        self._is_sent = False  # the response has ended, or cannot

    async def run(self) -> None:
        """Return once the response has been sent, or the client has left."""
        listener = asyncio.create_task(self._listen())
        try:
            async with asyncio.timeout(None) as self._grace:
                try:
                    await self._respond()
                except asyncio.CancelledError:
                    if not self._grace.expired():
                        message = "the gateway shut down before the end of the reply"
                        self._exchange.interrupt(Interrupted("shutdown", message), monotonic())
                        self._allow(GRACE_SECONDS)
                        await self._flush()
                    raise
        except OSError:  # from sending to the client, or as the TimeoutError of the grace
            self._abandon()
        finally:
            self._is_sent = True
            listener.cancel()
            self._hang_up()
            if self._timer:
                self._timer.cancel()

    def on_head(self, status: int, headers: Mapping[str, str]) -> None:
        self._exchange.receive_head(status, headers, monotonic())
        self._wake()

    def on_data(self, chunk: bytes) -> None:
        self._exchange.receive(chunk, monotonic())
        if self._wakeup is None and self._connection:
            self._connection.pause()  # The client is slower than the upstream.
        self._wake()

    def on_end(self, cause: BaseException | None, sent: bool = True) -> None:
        self._exchange.receive_end(monotonic(), cause, sent)
        self._wake()

    def on_bug(self, error: Exception) -> None:
        """Have the request's task raise what a callback raised."""
        self._bug = error
        self._hang_up()
        self._wake()

    async def _respond(self) -> None:
        exchange = self._exchange
        while not self._is_sent:
            if self._bug:
                raise self._bug
            if self._timer is None or exchange.due < self._timer_due:
                self._arm()
            if exchange.output or exchange.phase is Phase.DONE:
                await self._flush()
            elif exchange.phase is Phase.READY:
                if request := exchange.next_request(monotonic()):
                    self._connection = self._connect(request, self)
            else:
                if self._connection:
                    self._connection.resume()
                self._wakeup = self._loop.create_future()
                await self._wakeup

    async def _flush(self) -> None:
        """Work through the output, with one write for all bytes that are waiting."""
        exchange, output = self._exchange, self._exchange.output
        while not self._is_sent and (output or exchange.phase is Phase.DONE):
            pieces = []
            while output and type(output[0]) is bytes:
                pieces.append(output[0])
                output.popleft()
            self._is_sent = exchange.phase is Phase.DONE and not output
            if pieces or self._is_sent:
                body, more = b"".join(pieces), not self._is_sent
                await self._send({"type": "http.response.body", "body": body, "more_body": more})
            elif type(step := output.popleft()) is Head:
                headers = [(name.encode(), value.encode()) for name, value in step.headers.items()]
                start = {"type": "http.response.start", "status": step.status, "headers": headers}
                await self._send(start)
            elif self._use_store and isinstance(step, Load | Save):
                await self._use_store(exchange, step)

    async def _listen(self) -> None:
        """Read the client's body, and then wait for it to leave."""
        exchange = self._exchange
        while (message := await self._receive())["type"] != "http.disconnect":
            if exchange.phase is Phase.UPLOADING:
                more = message.get("more_body", False)
                exchange.receive_request(message.get("body", b""), more, monotonic())
                self._wake()
        if not self._is_sent:
            self._abandon()
            self._allow(0)

    def _abandon(self) -> None:
        # A client may hang up once it has the last event, and that is no fault.
        if self._exchange.phase not in (Phase.LINGERING, Phase.DONE):
            self._exchange.abandon(rejection(499, "client_left", "the client left").error)

    def _allow(self, seconds: float) -> None:
        """Cancel whatever the request's task is waiting for by then."""
        self._hang_up()
        if not self._grace.expired():
            self._grace.reschedule(self._loop.time() + seconds)

    def _wake(self) -> None:
        if self._connection and not self._exchange.is_connected:
            self._hang_up()
        wakeup, self._wakeup = self._wakeup, None
        if wakeup and not wakeup.done():
            wakeup.set_result(None)

    def _hang_up(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def _arm(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer_due = self._exchange.due
        self._timer = self._loop.call_later(max(self._timer_due - monotonic(), 0.001), self._tick)

    def _tick(self) -> None:
        exchange = self._exchange
        try:
            exchange.tick(monotonic())
        except Exception as error:
            return self.on_bug(error)
        if exchange.phase is not Phase.DONE:
            self._arm()
        elif exchange.record.error or exchange.deadlines.due <= monotonic():
            self._allow(GRACE_SECONDS)
        else:
            self._allow(exchange.deadlines.idle)  # A whole reply waits for a slow client.
        self._wake()


class ClientConnection:
    """A `Connection` that reads an HTTP client's response in a task of its own."""

    def __init__(self, send: Sender, request: HttpRequest, responder: Responder) -> None:
        self._flowing = asyncio.Event()
        self._flowing.set()
        self.pause, self.resume = self._flowing.clear, self._flowing.set
        self._task = asyncio.create_task(self._run(send, request, responder))
        self._is_closed = False

    def close(self) -> None:
        self._is_closed = True
        if self._task is not asyncio.current_task():
            self._task.cancel()

    async def _run(self, send: Sender, request: HttpRequest, responder: Responder) -> None:
        try:
            async with AsyncExitStack() as connection:
                try:
                    body = async_body(await connection.enter_async_context(send(request)))
                except Exception as error:
                    if not is_connection_fault(error):
                        raise
                    return responder.on_end(error, may_have_sent(error))
                assert body is not None
                close_on_exit(body, connection)
                responder.on_head(body.status or 200, body.headers)
                while not self._is_closed:
                    try:
                        chunk = await anext(body.chunks)
                    except Exception as error:
                        return responder.on_end(
                            None if type(error) is StopAsyncIteration else error
                        )
                    responder.on_data(chunk)
                    if not (self._flowing.is_set() or self._is_closed):
                        await self._flowing.wait()
        except Exception as error:
            responder.on_bug(error)
