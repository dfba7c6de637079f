"""The ASGI callable: paths, access and the life of shared resources."""

import asyncio

import aiohttp

from deltawire._endpoints import PATHS
from deltawire._json import dumps
from deltawire.gateway._access import Access
from deltawire.gateway._client import Client, Failure, Message, Receive, Send, refusal
from deltawire.gateway._config import Config, blaming
from deltawire.gateway._conversations import Conversations
from deltawire.gateway._exchange import Exchange
from deltawire.gateway._models import list_models
from deltawire.gateway._record import Record
from deltawire.gateway._upstream import open_session
from deltawire.gateway._watch import GRACE_SECONDS
from deltawire.stores import open_store

_PROTOCOLS = {f"/v1{path}": protocol for protocol, path in PATHS.items()}
_NO_ROUTE = f"the gateway serves only POST {', '.join(_PROTOCOLS)} and GET /v1/models, /health"


class Gateway:
    """An ASGI app on asyncio. A host app that mounts it should await `aclose` at its shutdown."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self._access = Access(config)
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
        client = Client(_PROTOCOLS.get(path) or _likely(path, headers), headers, receive, send)
        record = Record()
        is_health = path == "/health" and scope["method"] in ("GET", "HEAD")
        self._in_flight += 1
        try:
            self._access.check_place(headers, (scope.get("client") or [None])[0])
            if is_health:
                await client.answer(200, b'{"status":"ok"}')
            else:
                await self._serve(scope["method"], path, client, record)
        except Failure as failure:
            record.error = failure.error
            await client.fail(failure)
        except Exception:
            # The server logs the traceback, and breaks off a reply that has begun.
            bug = refusal(500, "internal_error", "the gateway failed: its log has the cause")
            record.error = bug.error
            if client.status is None:
                await client.fail(bug)
            raise
        except BaseException:
            record.error = record.error or refusal(500, "aborted", "the request was cut").error
            raise
        finally:
            self._in_flight -= 1
            if record.error or not is_health:
                record.log(client)

    async def aclose(self) -> None:
        """Close the connections to upstreams and the store. Another request reopens them."""
        if session := self._sessions.pop(asyncio.get_running_loop(), None):
            await session.close()
        if self._conversations:
            await asyncio.to_thread(self._conversations.store.close)

    async def _serve(self, method: str, path: str, client: Client, record: Record) -> None:
        owner, config = self._access.identify(client.headers), self.config
        if method == "POST" and path in _PROTOCOLS:
            await Exchange(
                config, self._session(), self._conversations, client, owner, record
            ).run()
        elif method == "GET" and path == "/v1/models":
            await client.answer(200, dumps(await list_models(config, self._session())))
        else:
            raise refusal(404, "unknown_route", _NO_ROUTE)

    def _session(self) -> aiohttp.ClientSession:
        # A mounted app is told of no start-up, and a session belongs to the loop that made it.
        loop = asyncio.get_running_loop()
        if loop not in self._sessions:
            self._sessions = {old: s for old, s in self._sessions.items() if not old.is_closed()}
            self._sessions[loop] = open_session(self.config)
        return self._sessions[loop]

    async def _live(self, receive: Receive, send: Send) -> None:
        while (await receive())["type"] == "lifespan.startup":
            await send({"type": "lifespan.startup.complete"})
        # Requests that the server has just cancelled are still telling their clients so.
        loop = asyncio.get_running_loop()
        deadline = loop.time() + GRACE_SECONDS
        while self._in_flight and loop.time() < deadline:
            await asyncio.sleep(0.01)
        await self.aclose()
        await send({"type": "lifespan.shutdown.complete"})


def _joined(pairs: list[tuple[bytes, bytes]]) -> dict[bytes, bytes]:
    headers: dict[bytes, bytes] = {}
    for name, value in pairs:
        headers[name] = headers[name] + b"," + value if name in headers else value
    return headers


def _likely(path: str, headers: dict[bytes, bytes]) -> str:
    """The protocol whose error shape the caller of some other path expects."""
    return "messages" if "/messages" in path or b"anthropic-version" in headers else "chat"
