"""`Gateway`, the public ASGI app. It adapts ASGI's messages to the `Service` that does the work.

`deltawire serve` reaches the same service through `_direct.py`, without ASGI.
"""

import asyncio

from deltawire._base.errors import misused
from deltawire._exchange.answers import rejection
from deltawire._exchange.exchange import Exchange
from deltawire._exchange.steps import Phase
from deltawire._http.asgi import AsgiMessage, Receive, Responder, Send
from deltawire._http.callbacks import Connect
from deltawire.gateway._config import Config
from deltawire.gateway._service import Service, admit_bug


class Gateway:
    """The gateway as an ASGI app on asyncio, which serves the routes of `config`.

    A host app that mounts it should await `aclose` at its shutdown. A mounted gateway differs from
    `deltawire serve` in these ways:

    - Its log goes to the logger `deltawire.gateway`, where `record.summary` is a line as a dict.
    - Its metrics are its own, apart from other processes and from prometheus-client's registry.
    - A client that stops reading loses its upstream at `idle_timeout`, but the host's server may
      keep that client's socket.
    - uvicorn's httptools protocol drops the body of a request that offers h2c, as Java's client
      does, and the answer is 400. For such clients, run uvicorn with `--http h11`.
    """

    def __init__(self, config: Config) -> None:
        if not isinstance(config, Config):
            raise misused("config", "a Config, such as load_config(path) gives", config)
        self.config = config
        self._service = Service(config)

    async def __call__(self, scope: AsgiMessage, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._live(receive, send)
        if scope["type"] != "http":
            return await self._refuse_websocket(scope, send)
        service = self._service
        connect: Connect = service.pool().connect
        path = scope["path"].removeprefix(scope.get("root_path", "")).rstrip("/")
        peer = (scope.get("client") or [None])[0]
        headers = _joined(scope["headers"])
        raw = b"%b?%b" % (scope.get("raw_path") or b"", scope.get("query_string", b""))
        exchange, work = service.admit(scope["method"], path, headers, peer, raw)
        if service.captures:
            connect = service.captures.watch(exchange, headers, connect)
        if "upgrade" in headers:
            receive = _noticing_a_lost_body(exchange, headers, receive)
        responder = Responder(exchange, connect, receive, send, service.use_store)
        service.drivers.add(responder)
        try:
            if work:
                responder.wait_for(work)
            await responder.run()
        except Exception:
            # The server logs the traceback, and breaks off a reply that has begun.
            if admit_bug(exchange):
                await Responder(exchange, connect, receive, send).run()
            raise
        finally:
            service.report(exchange, path)
            service.drivers.discard(responder)

    async def reload(self, config: Config) -> None:
        """Serve new requests under `config`. Those that have begun end under the old one.

        If its store, folder or certificates cannot be used, this raises and nothing changes.
        """
        await self._service.reload(config)
        self.config = config

    async def aclose(self) -> None:
        """Close the connections to upstreams and the store. Another request reopens them."""
        await self._service.aclose()

    async def _refuse_websocket(self, scope: AsgiMessage, send: Send) -> None:
        """Answer a handshake as the HTTP request that it is, if the server lets an app do so."""
        if "websocket.http.response" not in (scope.get("extensions") or {}):
            return await send({"type": "websocket.close"})

        async def deny(message: AsgiMessage) -> None:
            await send({**message, "type": f"websocket.{message['type']}"})

        headers = [*scope["headers"], (b"upgrade", b"websocket")]  # HTTP/2 has no such header.
        request = {**scope, "type": "http", "method": "GET", "headers": headers}
        await self(request, asyncio.Future[AsgiMessage], deny)  # No body will come.

    async def _live(self, receive: Receive, send: Send) -> None:
        """Follow ASGI's lifespan protocol: confirm the start, and close at the shutdown."""
        while (await receive())["type"] == "lifespan.startup":
            await send({"type": "lifespan.startup.complete"})
        await self._service.shut_down()
        await self.aclose()
        await send({"type": "lifespan.shutdown.complete"})


def _noticing_a_lost_body(exchange: Exchange, headers: dict[str, str], receive: Receive) -> Receive:
    """Return a `receive` that names the cause if the server drops the body after an offer of h2c.

    uvicorn does so when it parses with httptools, and an app cannot get the body back.
    """
    is_awaited = headers.get("content-length", "0") != "0" or "transfer-encoding" in headers

    async def checked() -> AsgiMessage:
        nonlocal is_awaited
        message = await receive()
        is_awaited = is_awaited and not message.get("body")
        is_last = message["type"] == "http.request" and not message.get("more_body")
        if is_awaited and is_last and exchange.phase is Phase.UPLOADING:
            problem = "the ASGI server dropped the body of a request that offers an upgrade"
            remedy = "have the client use HTTP/1.1, or run uvicorn with --http h11"
            exchange.reject(rejection(400, "malformed_request", f"{problem}: {remedy}"))
        return message

    return checked


def _joined(pairs: list[tuple[bytes, bytes]]) -> dict[str, str]:
    """Return ASGI's headers as a dict, with the values of a repeated name joined by commas."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in pairs:
        name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1")
        headers[name] = f"{headers[name]},{value}" if name in headers else value
    return headers
