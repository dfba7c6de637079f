"""`Transport`: the driver of an exchange for an SDK, as its HTTP client's transport."""

import sys
from collections.abc import Callable, Sequence
from time import monotonic
from typing import TYPE_CHECKING, Any, Self

from deltawire._engine.conversion import fit_request, parse_body
from deltawire._engine.filters.base import Filter
from deltawire._exchange.answers import rejection
from deltawire._exchange.exchange import Exchange
from deltawire._exchange.operations import find_target
from deltawire._exchange.routing import Route, Routing
from deltawire._exchange.summary import Summary
from deltawire._exchange.upstream import Upstream
from deltawire._http.sdk_call import AsyncSdkCall, BlockingSdkCall, library_of, transport_for
from deltawire._model.enums import Limits
from deltawire._model.errors import MalformedRequest
from deltawire._model.protocol import WireProtocol
from deltawire._protocols import PROTOCOLS

if TYPE_CHECKING:
    import ssl

# No one class derives from the transports of both libraries, but a type checker lets Any do so.
_AnyTransport: Any = object
# The SDK's own timeouts go along with each request, and no others apply.
_NEVER = float(sys.maxsize)
_KEPT_CONNECTIONS = 100


class Transport(_AnyTransport):  # type: ignore[misc]
    """A transport for the sync and async clients of httpx and httpx2.

    With upstreams, it answers the SDK from the first of them that can, in any protocol. With none,
    requests go where the SDK sent them, and a cut or failed stream raises. `proxy`, `verify`,
    `trust_env`, `http2` and `transport` are httpx's options for the connections that it makes.
    """

    def __init__(
        self,
        *upstreams: Upstream,
        filters: Sequence[Filter] = (),
        on_summary: Callable[[Summary], object] | None = None,
        corrections: bool = True,
        first_output_timeout: float | None = None,
        rest: float = Routing.rest,
        max_rest: float = Routing.max_rest,
        limits: Limits | None = None,
        proxy: Any = None,
        verify: "ssl.SSLContext | bool" = True,
        trust_env: bool = True,
        http2: bool = False,
        transport: Any = None,
    ) -> None:
        if proxy is not None and transport is not None:
            raise TypeError("httpx would send past `transport`: give the proxy to that instead")
        self._guards, self._on_summary = not upstreams, on_summary
        self._routing = Routing(
            [Route("*", upstreams)] if upstreams else (),
            idle_timeout=_NEVER,
            total_timeout=_NEVER,
            max_body_bytes=sys.maxsize,
            limits=limits,
            filters=filters,
            corrections=corrections,
            first_output_timeout=first_output_timeout,
            rest=rest,
            max_rest=max_rest,
        )
        self._options = {"proxy": proxy, "verify": verify, "trust_env": trust_env}
        self._options |= {"http2": http2, "transport": transport}
        self._clients: dict[type, Any] = {}

    def handle_request(self, request: Any) -> Any:
        """Answer a request of a sync client."""
        client = self._client(request, "Client")
        if (protocol := self._protocol_for(request)) is not None:
            request.read()
            if exchange := self._exchange(request, protocol):
                call = BlockingSdkCall(exchange, request, client, self._on_summary)
                return call.respond(self._options["http2"])
        return transport_for(client, request).handle_request(request)

    async def handle_async_request(self, request: Any) -> Any:
        """Answer a request of an async client."""
        client = self._client(request, "AsyncClient")
        if (protocol := self._protocol_for(request)) is not None:
            await request.aread()
            if exchange := self._exchange(request, protocol):
                return await AsyncSdkCall(exchange, request, client, self._on_summary).respond()
        return await transport_for(client, request).handle_async_request(request)

    def close(self) -> None:
        """Close the connections made for sync clients. Another request opens new ones."""
        for kind in [kind for kind in self._clients if hasattr(kind, "close")]:
            self._clients.pop(kind).close()

    async def aclose(self) -> None:
        """The same for async clients."""
        for kind in [kind for kind in self._clients if hasattr(kind, "aclose")]:
            await self._clients.pop(kind).aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def _client(self, request: Any, name: str) -> Any:
        """A client, unlike a bare transport, also follows the environment's proxies."""
        library = library_of(request)
        kind = getattr(library, name)
        if kind not in self._clients:
            pool = library.Limits(max_connections=None, max_keepalive_connections=_KEPT_CONNECTIONS)
            self._clients.setdefault(kind, kind(limits=pool, **self._options))
        return self._clients[kind]

    def _protocol_for(self, request: Any) -> WireProtocol | None:
        """None for a request that is no part of a conversation with a model."""
        path = request.url.path.rstrip("/") + "/"
        for protocol in PROTOCOLS.values():
            endpoint = protocol.endpoint
            root, found, rest = path.rpartition(f"{endpoint.path}/")
            # Other APIs have paths that end alike, such as /threads/{id}/messages.
            is_ours = root.endswith("/v1") or all(
                h in request.headers for h in endpoint.fixed_headers
            )
            if found and is_ours and not (self._guards and (rest or request.method != "POST")):
                return protocol
        return None

    def _exchange(self, request: Any, protocol: WireProtocol) -> Exchange | None:
        now, path = monotonic(), protocol.endpoint.path
        exchange = Exchange(self._routing, protocol.name, now, request.headers)
        if self._guards:
            return exchange if self._guard(exchange, request, protocol) else None
        asked = request.url.path.rstrip("/")
        below = path + asked.rpartition(path)[2]
        if request.method == "POST" and asked.endswith(path):
            exchange.receive_request(request.content, False, now)
        elif target := find_target(request.method, below, request.url.raw_path):
            exchange.aim(target.without_foreign_query())
            exchange.receive_request(request.content, False, now)
        else:
            # Passing it through would show the conversation to a vendor that was not to see it.
            message = f"a Transport with upstreams does not serve this request under {path}"
            exchange.reject(rejection(404, "unknown_route", message))
        return exchange

    def _guard(self, exchange: Exchange, request: Any, protocol: WireProtocol) -> bool:
        """Have the exchange watch the SDK's own request, if a model's reply will answer that."""
        try:
            body = parse_body(request.content)
        except MalformedRequest:
            # It may be compressed. The response will show whether it asked for a stream.
            body = {}
        if isinstance(obstacle := protocol.requests().relay_obstacle(body, False), str):
            # Its reply comes later, by a way that no filter would see.
            if self._routing.filters:
                exchange.reject(rejection(400, "unsupported", obstacle))
            return bool(self._routing.filters)
        upstream = Upstream.of_request(str(request.url), protocol.name, request.headers)
        conversion = fit_request(body, protocol.name, None, None, ())
        exchange.adopt(upstream, conversion, request.content, verbatim=True)
        return True
