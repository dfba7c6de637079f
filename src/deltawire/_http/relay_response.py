"""The Starlette response that `relay` returns. Only this module imports Starlette."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from time import monotonic
from typing import Any

from starlette.responses import Response

from deltawire._core import dumps
from deltawire._engine.conversion import Conversion
from deltawire._exchange.exchange import Exchange
from deltawire._exchange.upstream import HttpRequest, Upstream
from deltawire._http.asgi import AsgiMessage, ClientConnection, Receive, Responder, Send
from deltawire._http.async_sources import async_body
from deltawire._http.asynchronous import close_on_exit
from deltawire._http.sources import unwrap
from deltawire._http.tracker import OnSummary, areport

# Stands for the upstream until its response shows where the request went.
_UNKNOWN_URL = "http://upstream.invalid"


class RelayResponse(Response):
    """The status and headers follow from the upstream's. Headers that the route sets are added."""

    def __init__(
        self,
        exchange: Exchange,
        source: Any,
        conversion: Conversion,
        on_summary: OnSummary | None,
    ) -> None:
        super().__init__()
        self.raw_headers = []
        self._source, self._on_summary, self._exchange = unwrap(source), on_summary, exchange
        self._is_open = hasattr(self._source, "headers")
        if not (self._is_open or hasattr(source, "__aenter__")):
            raise TypeError(f"expected an async request or response, not {type(source).__name__}")
        self._protocol = conversion.target
        upstream = Upstream.of_request(_UNKNOWN_URL, self._protocol, {})
        # The request is kept only so that the summary can leave out quotes of it.
        exchange.adopt(upstream, conversion, dumps(conversion.body) if on_summary else b"")

    async def __call__(self, scope: AsgiMessage, receive: Receive, send: Send) -> None:
        connect = partial(ClientConnection, self._open)
        try:
            await Responder(self._exchange, connect, receive, partial(self._send, send)).run()
        finally:
            # The client may have left before anything took charge of the response.
            if self._is_open and (body := async_body(self._source)):
                async with AsyncExitStack() as closing:
                    close_on_exit(body, closing)
            if self._on_summary:
                await areport(self._on_summary, self._exchange.record.as_summary(monotonic()))
        if self.background:
            await self.background()

    @asynccontextmanager
    async def _open(self, request: HttpRequest) -> AsyncIterator[Any]:
        async with AsyncExitStack() as sent:
            response, is_open, self._is_open = self._source, self._is_open, False
            if not is_open:
                response = unwrap(await sent.enter_async_context(response))
            asked = getattr(response, "request_info", None) or response.request
            self._exchange.locate(
                Upstream.of_request(str(asked.url), self._protocol, asked.headers)
            )
            yield response

    async def _send(self, send: Send, message: AsgiMessage) -> None:
        if message["type"] == "http.response.start":
            message["headers"] = [*message["headers"], *self.raw_headers]
        await send(message)
