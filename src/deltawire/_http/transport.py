"""`Transport`: the driver of an exchange for an SDK, as its HTTP client's transport.

It has two uses. With upstreams it routes: the SDK's request is converted and sent to one of them,
and nothing goes to the SDK's own URL. With none it guards: the request goes where the SDK sent it,
and the reply is only watched and filtered.

An SDK sends more than requests for replies through its client, so `_course` first decides from the
method and path what each one is. `_prepare` then makes its exchange, and `sdk_call.py` drives that.
"""

import sys
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from math import inf
from time import monotonic
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

from deltawire._base.enums import Limits
from deltawire._base.errors import ConfigError, MalformedRequest, misused
from deltawire._base.losses import Loss
from deltawire._engine.conversion import Conversion, unconverted
from deltawire._engine.filters.base import Filter
from deltawire._engine.reuse.request import MIN_REQUEST_BYTES
from deltawire._exchange.answers import Rejection, rejection
from deltawire._exchange.exchange import Exchange
from deltawire._exchange.operations import AskedOperation
from deltawire._exchange.routing import Route, Routing
from deltawire._exchange.upstream import Upstream
from deltawire._http import paths
from deltawire._http.cache import ConversionCache
from deltawire._http.connections import Connections, is_transport
from deltawire._http.drivers import plain_headers
from deltawire._http.sdk_call import AsyncSdkCall, BlockingSdkCall
from deltawire._http.sdk_requests import cloud_request, mended
from deltawire._http.tracker import OnSummary, check_blocking, check_callable
from deltawire._model.protocol import Ask, WireProtocol
from deltawire._model.requests.plain_json import parse_body
from deltawire._protocols import PROTOCOLS
from deltawire._servers.clouds import AWS_REPLY_PATH, NO_AWS_API

if TYPE_CHECKING:
    import ssl

# No one class derives from the transports of both libraries, but a type checker lets Any do so.
_AnyTransport: Any = object

# A request is for a reply in some protocol, or for another operation, or it is refused.
Course = WireProtocol | AskedOperation | Rejection

_PAST_UPSTREAMS = (
    "a Transport with upstreams does not serve {asked}, and sends nothing to the SDK's own URL. "
    "To send this request to the SDK's own URL, give the Transport pass_through=[{asked!r}]"
)
_ON_AWS = (
    f"{{asked}} is refused. {NO_AWS_API}: use the SDK's plain client, or AnthropicBedrockMantle. "
    "To send it unwatched, give the Transport pass_through=[{asked!r}]"
)
_PAST_FILTERS = (
    "{asked} is refused, since its answer may hold model output that no filter would see. "
    "To send it unfiltered, give the Transport pass_through=[{asked!r}]"
)


class Transport(_AnyTransport):  # type: ignore[misc]
    """A transport for the sync and async clients of httpx and httpx2.

    With upstreams, it answers the SDK from the first of them that can, in any protocol. With none,
    requests go where the SDK sent them, and a cut or failed stream raises. A request that would go
    past the upstreams or the filters is refused, unless `pass_through` names its path. An entry
    is a whole path, in which `*` stands for any text, after an optional method. No entry takes a
    request for a reply away from the upstreams or filters.

    An upstream gets nothing of the SDK's but the body, the trace headers and, within one protocol,
    `anthropic-beta`. A guard changes a request only to leave out reasoning whose state a filter
    dropped. If AWS's signature forbids that change, the request gets a 400.

    `on_summary` is called once for each request, and may be async if the client is. `corrections`,
    `first_output_timeout`, `rest` and `max_rest` are the gateway's settings of those names.

    Long conversations stay in memory, so that only each turn's new part is parsed: `cache_bytes` in
    all, for `cache_ttl` seconds after their last turn, and apart for each key that an SDK sends.

    Clients, threads, event loops and forked processes may share one. `proxy`, `verify`,
    `trust_env`, `http2` and `transport` are httpx's options for the connections that it makes.
    `HTTPS_PROXY`, `NO_PROXY` and `SSL_CERT_FILE` apply. A `transport` of your own has connections
    for one process and loop only, so to share it, pass a function that makes it.
    """

    def __init__(
        self,
        *upstreams: Upstream,
        filters: Sequence[Filter] = (),
        pass_through: Sequence[str] = (),
        on_summary: OnSummary | None = None,
        corrections: bool = True,
        first_output_timeout: float | None = None,
        rest: float = Routing.rest,
        max_rest: float = Routing.max_rest,
        limits: Limits | None = None,
        cache_bytes: int = Routing.cache_bytes,
        cache_ttl: float = Routing.cache_ttl,
        proxy: Any = None,
        verify: "ssl.SSLContext | bool" = True,
        trust_env: bool = True,
        http2: bool = False,
        transport: Any = None,
    ) -> None:
        for upstream in upstreams:
            if not isinstance(upstream, Upstream):
                expected = "an Upstream, as in Transport(first, second) or Transport(*upstreams)"
                raise misused("each positional argument", expected, upstream)
        check_callable(on_summary)
        self._named = paths.NamedPaths(pass_through)
        self._guards, self._on_summary = not upstreams, on_summary
        self._routing = Routing(
            [Route("*", upstreams)] if upstreams else (),
            max_body_bytes=sys.maxsize,
            max_body_values=sys.maxsize,
            limits=limits,
            filters=filters,
            corrections=corrections,
            first_output_timeout=first_output_timeout,
            rest=rest,
            max_rest=max_rest,
            cache_bytes=cache_bytes,
            cache_ttl=cache_ttl,
        )
        # The SDK's own timeouts go along with each request, and no others apply.
        self._routing.idle_timeout = self._routing.total_timeout = inf
        self._routing.cache = self._cache = ConversionCache(cache_bytes, cache_ttl)
        self._connections = Connections(proxy, verify, trust_env, http2, transport)

    def check(self, client: object) -> None:
        """Raise `ConfigError` unless every HTTP request of `client` goes through this transport.

        `client` is an httpx client, an SDK's client or a framework's model. Nothing is sent.
        """
        check_clients(client, self)

    def handle_request(self, request: Any) -> Any:
        """Answer a request of a sync client."""
        course, exchange = self._course(request), None
        if course is not None:
            check_blocking(self._on_summary)
            if not isinstance(course, Rejection):
                request.read()
            request, exchange = self._prepare(request, course)
        if exchange is None:
            return self._connections.send(request)
        return BlockingSdkCall(exchange, request, self._connections, self._on_summary).respond()

    async def handle_async_request(self, request: Any) -> Any:
        """Answer a request of an async client."""
        course, exchange = self._course(request), None
        if course is not None:
            if not isinstance(course, Rejection):
                await request.aread()
            request, exchange = self._prepare(request, course)
        if exchange is None:
            return await self._connections.asend(request)
        return await AsyncSdkCall(exchange, request, self._connections, self._on_summary).respond()

    def close(self) -> None:
        """Close the sync clients' connections once no response is open. It can be used again."""
        self._connections.close()

    async def aclose(self) -> None:
        """Close the running event loop's connections, in the same way."""
        await self._connections.aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def _course(self, request: Any) -> Course | None:
        """Decide what becomes of a request, before its body is read.

        Return None for one that goes to its own URL, unread and unwatched.
        """
        # Replies come first, so that no wide pattern of the user's can switch the transport off.
        if protocol := paths.reply_protocol(request):
            return protocol
        cloud = cloud_request(request)
        target = cloud.course if cloud else paths.asked_operation(request)
        if isinstance(target, WireProtocol):
            return target
        is_named = self._named.covers(request)
        if not self._guards:
            return None if is_named else target or self._refusal(request)
        if not is_named and (failure := self._refusal(request)):
            return failure
        # A count of tokens is not watched, but its conversation may need mending like a reply's.
        return target if target and target.operation.has_conversation else None

    def _refusal(self, request: Any) -> Rejection | None:
        """Return why a request that is not served may not go to its own URL, or None if it may."""
        path = paths.sent_path(request)
        asked = f"{request.method} {path}"
        # A whole reply that is cut is no JSON, so the SDK needs no guard to notice that.
        is_harmless = self._guards and not self._routing.filters and not path.endswith("stream")
        if AWS_REPLY_PATH.search(path) and not is_harmless:
            return rejection(400, "unsupported", _ON_AWS.format(asked=asked))
        if not self._guards:
            return rejection(404, "unknown_route", _PAST_UPSTREAMS.format(asked=asked))
        if self._routing.filters and not paths.shows_no_output(request):
            return rejection(400, "unsupported", _PAST_FILTERS.format(asked=asked))
        return None

    def _prepare(self, request: Any, course: Course) -> tuple[Any, Exchange | None]:
        """Return the request as it is to be sent, and its exchange unless it goes unwatched."""
        if isinstance(course, Rejection):
            return request, self._reject(request, paths.error_protocol(request), course)
        protocol = PROTOCOLS[course.protocol] if isinstance(course, AskedOperation) else course
        try:
            if not self._guards:
                return request, self._route(request, protocol, course)
            headers = plain_headers(request.headers)
            request, losses = mended(request, headers, protocol)
        except Rejection as failure:
            return request, self._reject(request, protocol, failure)
        if isinstance(course, AskedOperation):
            return request, None
        return request, self._guard(request, headers, protocol, losses)

    def _route(self, request: Any, protocol: WireProtocol, course: Course) -> Exchange:
        """Return the exchange that takes a request to the upstreams. Raises `Rejection`."""
        if cloud := cloud_request(request):
            request = cloud.as_plain(request)
        headers = plain_headers(request.headers)
        exchange = Exchange(self._routing, protocol.name, monotonic(), headers)
        if isinstance(course, AskedOperation):
            exchange.set_operation(course.without_foreign_query())
        else:
            exchange.in_url = paths.url_ask(request, protocol)
        exchange.party = _party(request, headers, protocol)
        exchange.receive_request(request.content, False, monotonic())
        return exchange

    def _guard(
        self, request: Any, headers: Mapping[str, str], protocol: WireProtocol, losses: list[Loss]
    ) -> Exchange | None:
        """Return the exchange that watches the SDK's own request, or None if no reply will come."""
        exchange = Exchange(self._routing, protocol.name, monotonic(), headers)
        conversion = self._as_it_is(request, headers, protocol)
        obstacle = protocol.requests().relay_obstacle(conversion._outline, False)
        if isinstance(obstacle, str):
            # Its reply comes later, by a way that no filter would see.
            failure = rejection(400, "unsupported", obstacle)
            return self._reject(request, protocol, failure) if self._routing.filters else None
        upstream = Upstream.of_request(str(request.url), protocol.name, headers)
        conversion.losses = losses  # The SDK's bytes are sent, so only mending can lose anything.
        exchange.in_url = paths.url_ask(request, protocol)
        exchange.adopt(upstream, conversion, request.content, verbatim=True)
        return exchange

    def _as_it_is(
        self, request: Any, headers: Mapping[str, str], protocol: WireProtocol
    ) -> Conversion:
        """Return a conversion that changes nothing, and tells what a guarded request asks."""
        name, cloud = protocol.name, cloud_request(request)
        ask = cloud.ask if cloud else paths.url_ask(request, protocol) or Ask()
        convert = partial(unconverted, protocol=name, ask=ask)
        try:
            if long := self._cache._open(request.content, name, _party(request, headers, protocol)):
                return long.convert(convert, name, ask)
            return convert(parse_body(request.content))
        except MalformedRequest:
            # It may be compressed. The response will show whether it asked for a stream.
            return convert({})

    def _reject(self, request: Any, protocol: WireProtocol, failure: Rejection) -> Exchange:
        exchange = Exchange(self._routing, protocol.name, monotonic(), request.headers)
        exchange.reject(failure)
        return exchange


def _party(request: Any, headers: Mapping[str, str], protocol: WireProtocol) -> str:
    """Return a name for the key of a request that is long enough to be cached."""
    if len(request.content) < MIN_REQUEST_BYTES:
        return ""
    names = "authorization", "api-key", *protocol.endpoint.key_header("")
    return str(hash(tuple(map(headers.get, names))))


# Finding the HTTP clients of an SDK or a framework that would send past a `Transport`.
#
# httpx gives a client a second transport for `proxy` and `mounts`, and a framework makes a client
# of its own where it was given none. A trial request would find these only by leaking. So this
# looks at what the objects hold, by type and under whatever name, and accepts a client only if the
# transport in question is the only one that it has.

# Enough for an agent, its model, that model's provider, its SDK and the SDK's HTTP client.
_MAX_DEPTH = 6
_BYPASSES = (
    "this {kind} can send past the Transport: "
    "make it with transport= and without proxy or mounts, and give the proxy to the Transport"
)


def check_clients(owner: object, transport: object) -> None:
    """Raise `ConfigError` unless `owner` is or holds HTTP clients, which all use `transport`."""
    clients = list(_http_clients(owner))
    if not clients:
        problem = "it holds no httpx client: pass the SDK's client, or the HTTP client itself"
        raise ConfigError(type(owner).__name__, problem)
    for path, client in clients:
        if not _sends_only_through(client, transport, _MAX_DEPTH):
            raise ConfigError(path, _BYPASSES.format(kind=type(client).__name__))


def _http_clients(owner: object) -> Iterator[tuple[str, object]]:
    """Yield each HTTP client within reach, with the shortest path of attributes to it."""
    waiting, seen = deque([(type(owner).__name__, owner, 0)]), {id(owner)}
    while waiting:
        path, value, depth = waiting.popleft()
        if _is_http_client(value):
            yield path, value
        elif depth < _MAX_DEPTH and not is_transport(value):
            for step, member in _members_to_search(value):
                if id(member) not in seen:
                    seen.add(id(member))
                    waiting.append((path + step, member, depth + 1))


def _members_to_search(value: object) -> list[tuple[str, object]]:
    """Return an object's members, or of an SDK's client only the HTTP client for its requests.

    Deeper inside an SDK there may be another, with which it only fetches its credentials.
    """
    members = _members(value)
    own = [(step, member) for step, member in members if _is_http_client(member)]
    return own if own and hasattr(type(value), "base_url") else members


def _sends_only_through(sender: object, transport: object, depth: int) -> bool:
    """Return whether a client, or a transport that wraps others, ends in `transport` alone."""
    if sender is transport or not depth:
        return sender is transport
    held = [member for _, member in _members(sender)]
    held += [item for member in held if isinstance(member, dict) for item in member.values()]
    inner = [member for member in held if is_transport(member)]
    return bool(inner) and all(_sends_only_through(each, transport, depth - 1) for each in inner)


def _is_http_client(value: object) -> bool:
    return any(
        kind.__name__ in ("Client", "AsyncClient")
        and kind.__module__.partition(".")[0] in ("httpx", "httpx2")
        for kind in type(value).__mro__
    )


def _members(value: object) -> list[tuple[str, object]]:
    """Return what an object holds, without running any property. Keys may be secrets."""
    kind = type(value)
    if issubclass(kind, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return [("[...]", item) for item in list(items)]  # type: ignore[call-overload]
    if issubclass(kind, type | ModuleType) or not kind.__dictoffset__:
        return []
    return [(f".{name}", member) for name, member in list(vars(value).items())]
