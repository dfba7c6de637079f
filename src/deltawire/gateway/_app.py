"""The ASGI callable: paths, access, the log and the life of shared resources."""

import asyncio
import logging
from functools import partial
from time import monotonic

import aiohttp

from deltawire._core import dumps
from deltawire._exchange.answers import Rejection, rejection
from deltawire._exchange.exchange import Exchange
from deltawire._exchange.record import Record
from deltawire._http import sending
from deltawire._http.asgi import GRACE_SECONDS, ClientConnection, Message, Receive, Responder, Send
from deltawire._model.enums import ProtocolName
from deltawire._model.settings import blaming
from deltawire._protocols import PROTOCOLS
from deltawire.gateway._access import Access
from deltawire.gateway._config import Config
from deltawire.gateway._conversations import Conversations
from deltawire.gateway._models import list_models
from deltawire.stores import open_store

logger = logging.getLogger("deltawire.gateway")


class Gateway:
    """An ASGI app on asyncio. A host app that mounts it should await `aclose` at its shutdown."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self._access = Access(config)
        self._paths = {f"/v1{each.endpoint.path}": each.name for each in PROTOCOLS.values()}
        self._conversations = None
        if config.store is not None:
            with blaming("store"):
                self._conversations = Conversations(open_store(config.store), config.store_ttl)
        self._sessions: dict[asyncio.AbstractEventLoop, aiohttp.ClientSession] = {}
        self._in_flight = 0

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._live(receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})
        path = scope["path"].removeprefix(scope.get("root_path", "")).rstrip("/")
        headers = _joined(scope["headers"])
        protocol = self._paths.get(path) or _likely(path, headers)
        exchange = Exchange(self.config, protocol, monotonic(), headers)
        connect = partial(ClientConnection, self._sender())
        use_store = self._conversations.serve if self._conversations else None
        self._in_flight += 1
        try:
            await self._admit(exchange, scope, path, headers)
            await Responder(exchange, connect, receive, send, use_store).run()
        except Exception:
            # The server logs the traceback, and breaks off a reply that has begun.
            bug = rejection(500, "internal_error", "the gateway failed: its log has the cause")
            exchange.abandon(bug.error)
            if exchange.record.status is None:
                exchange.reject(bug)
                await Responder(exchange, connect, receive, send).run()
            raise
        finally:
            self._in_flight -= 1
            if exchange.record.error or path != "/health":
                _log(exchange.record)

    async def aclose(self) -> None:
        """Close the connections to upstreams and the store. Another request reopens them."""
        if session := self._sessions.pop(asyncio.get_running_loop(), None):
            await session.close()
        if self._conversations:
            await asyncio.to_thread(self._conversations.store.close)

    async def _admit(
        self, exchange: Exchange, scope: Message, path: str, headers: dict[str, str]
    ) -> None:
        """Answer whatever is no request for a model's reply."""
        method = scope["method"]
        try:
            self._access.check_place(headers, (scope.get("client") or [None])[0])
            if path == "/health" and method in ("GET", "HEAD"):
                return exchange.answer(200, b'{"status":"ok"}')
            exchange.owner = self._access.identify(headers)
            if method == "GET" and path == "/v1/models":
                exchange.answer(200, await list_models(self.config, self._sender()))
            elif method != "POST" or path not in self._paths:
                served = f"POST {', '.join(self._paths)} and GET /v1/models, /health"
                raise rejection(404, "unknown_route", f"the gateway serves only {served}")
        except Rejection as failure:
            exchange.reject(failure)

    def _sender(self) -> sending.Sender:
        # A mounted app is told of no start-up, and a session belongs to the loop that made it.
        loop = asyncio.get_running_loop()
        if loop not in self._sessions:
            self._sessions = {old: s for old, s in self._sessions.items() if not old.is_closed()}
            self._sessions[loop] = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                headers={"accept-encoding": "identity", "user-agent": "deltawire"},
                # A cookie that one client's request earned must not travel with another's.
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(connect=self.config.connect_timeout),
                # aiohttp would take a gzip body that lacks its trailer for a whole one.
                auto_decompress=False,
            )
        return partial(sending.send, self._sessions[loop])

    async def _live(self, receive: Receive, send: Send) -> None:
        while (await receive())["type"] == "lifespan.startup":
            await send({"type": "lifespan.startup.complete"})
        # Requests that the server has just cancelled are still telling their clients so.
        deadline = monotonic() + GRACE_SECONDS
        while self._in_flight and monotonic() < deadline:
            await asyncio.sleep(0.01)
        await self.aclose()
        await send({"type": "lifespan.shutdown.complete"})


def _log(record: Record) -> None:
    level = logging.WARNING if record.error or record.stored is False else logging.INFO
    if logger.isEnabledFor(level):
        summary = record.summary(monotonic())
        logger.log(level, "%s", dumps(summary).decode(), extra={"summary": summary})


def _joined(pairs: list[tuple[bytes, bytes]]) -> dict[str, str]:
    headers: dict[str, str] = {}
    for raw_name, raw_value in pairs:
        name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1")
        headers[name] = f"{headers[name]},{value}" if name in headers else value
    return headers


def _likely(path: str, headers: dict[str, str]) -> ProtocolName:
    """The protocol whose error shape the caller of some other path expects."""
    for protocol in reversed(PROTOCOLS.values()):
        if protocol.endpoint.path in path or headers.keys() & protocol.endpoint.fixed_headers:
            break
    return protocol.name
