"""The driver of an exchange for an ASGI client, on asyncio.

A `CallbackDriver` never waits, and ASGI's `send` and `receive` must be awaited. So `Responder`
queues what the driver writes, and counts as blocked until its task has sent the queue. A second
task reads the client's body, and then waits to hear that the client has left.

`ClientConnection` does the same on the other side, for an upstream that is reached through httpx or
aiohttp and not through the gateway's own client.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, MutableMapping
from contextlib import AsyncExitStack
from typing import Any

from deltawire._exchange.exchange import Exchange
from deltawire._exchange.steps import Head
from deltawire._exchange.upstream import HttpRequest
from deltawire._http.async_sources import async_body
from deltawire._http.asynchronous import close_on_exit
from deltawire._http.callbacks import GRACE_SECONDS, CallbackDriver, Connect, Listener, UseStore
from deltawire._http.drivers import Sender, is_connection_fault, may_have_sent

AsgiMessage = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[AsgiMessage]]
Send = Callable[[AsgiMessage], Awaitable[None]]


class Responder(CallbackDriver):
    """Answers one ASGI request. Only `run` waits for the client."""

    def __init__(
        self,
        exchange: Exchange,
        connect: Connect,
        receive: Receive,
        send: Send,
        use_store: UseStore | None = None,
    ) -> None:
        super().__init__(exchange, connect, use_store, asyncio.get_running_loop())
        self._receive, self._send = receive, send
        self._messages: deque[AsgiMessage] = deque()
        self._wakeup: asyncio.Future[None] | None = None
        self._patience: asyncio.Timeout | None = None  # cancels a send that the client holds up
        self._bug: Exception | None = None

    async def run(self) -> None:
        """Return once the response has been sent, or the client has left."""
        listener = asyncio.create_task(self._listen())
        try:
            async with asyncio.timeout(None) as patience:
                self._patience = patience
                try:
                    self.advance()
                    await self._respond()
                except asyncio.CancelledError:
                    if not (patience.expired() or self.is_over):
                        patience.reschedule(self._loop.time() + GRACE_SECONDS)
                        self.shut_down()
                        await self._respond()
                    raise
                finally:
                    self._patience = None
        except OSError:  # from sending to the client, or as the TimeoutError of our patience
            self.leave()
        finally:
            listener.cancel()
            self._end(False)
        if self._bug:
            raise self._bug

    def _write(self, head: Head | None, body: bytes, is_last: bool) -> None:
        if head:
            headers = [(name.encode(), value.encode()) for name, value in head.headers.items()]
            start = {"type": "http.response.start", "status": head.status, "headers": headers}
            self._messages.append(start)
        if body or is_last:
            message = {"type": "http.response.body", "body": body, "more_body": not is_last}
            self._messages.append(message)
        self.is_blocked = True
        self._wake()

    def _finish(self, is_whole: bool, bug: Exception | None) -> None:
        self._bug = bug
        if not is_whole and self._patience and not self._patience.expired():
            self._patience.reschedule(self._loop.time() + (GRACE_SECONDS if bug else 0))
        self._wake()

    def _wake(self) -> None:
        if self._wakeup and not self._wakeup.done():
            self._wakeup.set_result(None)

    async def _respond(self) -> None:
        while self._messages or not self.is_over:
            if self._messages:
                await self._send(self._messages.popleft())
            elif self.is_blocked:
                self.unblock()
            else:
                self._wakeup = self._loop.create_future()
                await self._wakeup

    async def _listen(self) -> None:
        """Read the client's body, and then wait for it to leave."""
        while (message := await self._receive())["type"] != "http.disconnect":
            self.on_request(message.get("body", b""), message.get("more_body", False))
            del message  # It would otherwise be held for as long as the reply lasts.
        # Servers also report a disconnect once the response's end has been sent.
        if self._messages or not self._is_written:
            self.leave()


class ClientConnection:
    """A `Connection` that reads an HTTP client's response in a task of its own."""

    def __init__(self, send: Sender, request: HttpRequest, responder: Listener) -> None:
        self._flowing = asyncio.Event()
        self._flowing.set()
        self.pause, self.resume = self._flowing.clear, self._flowing.set
        self._task = asyncio.create_task(self._run(send, request, responder))
        self._is_closed = False

    def close(self) -> None:
        self._is_closed = True
        if self._task is not asyncio.current_task():
            self._task.cancel()

    async def _run(self, send: Sender, request: HttpRequest, responder: Listener) -> None:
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
