"""The connections of a `Transport`, which clients, threads, event loops and processes all share.

A connection works only in the process that opened it, and an async one only on its own event loop.
Two processes that read one socket get each other's replies. So each process and loop has its own
pool, and three rules say when a pool is closed:

- A client that closes its transport does not say which requests were its own. The pool is
  therefore closed only once no response is open. A later request opens a new one.
- A loop that ends closes its pool, since nothing could do so afterwards.
- A forked child never closes an inherited pool. It only gives up its copies of the sockets.

httpx reads the proxy variables only in a client, and a client logs each URL, which may hold a key.
A `Transport` therefore uses bare transports and chooses among them here. The standard library's own
test of `NO_PROXY` will not do, since it knows no networks and reads a leading dot differently.
"""

import asyncio
import os
import sys
import threading
from collections.abc import AsyncGenerator
from contextlib import suppress
from functools import cache, lru_cache
from ipaddress import ip_address, ip_network
from typing import Any, NamedTuple
from urllib.parse import urlsplit
from urllib.request import getproxies
from weakref import WeakSet

import anyio

from deltawire._base.errors import ConfigError, misused

_DEFAULT_PORTS = {"http": 80, "https": 443}
_KEPT_CONNECTIONS = 100
_IN_MEMORY = ("MockTransport", "ASGITransport", "WSGITransport")

# It is re-entrant because the garbage collector may close a response at any point.
_lock = threading.RLock()
_network_streams: WeakSet[Any] = WeakSet()


def library_of(request: object) -> Any:
    """Return httpx or httpx2, whichever made this request. Neither takes the other's objects."""
    return sys.modules[type(request).__mro__[-2].__module__.partition(".")[0]]


def is_transport(value: object) -> bool:
    """Return whether this is a transport of httpx or httpx2, sync or async."""
    kind = type(value)
    return hasattr(kind, "handle_request") or hasattr(kind, "handle_async_request")


class Home(NamedTuple):
    """Where a connection can be used. `loop` is None for sync clients."""

    process: int
    loop: Any
    library: Any


class TransportPool:
    """The httpx transports of one home, and the requests that are using them."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self.by_proxy: dict[Any, Any] = {}
        self.by_origin: dict[tuple[str, str, int | None], Any] = {}
        # The set is weak, so a response that was dropped unclosed does not keep the pool open.
        self.leases: WeakSet[Lease] = WeakSet()
        self.should_close = False
        self.closer: AsyncGenerator[None, None] | None = None


class Lease:
    """One request's use of a pool. It stands in for the response's body, to see that closed."""

    body: Any

    def __init__(self, connections: "Connections", pool: TransportPool) -> None:
        self._connections, self.pool = connections, pool
        pool.leases.add(self)

    def cover(self, response: Any) -> bool:
        """Take the place of a response's body. Return False if that has been read already."""
        if (stream := response.extensions.get("network_stream")) is not None:
            with suppress(TypeError):  # A user's own class may allow no weak reference.
                _network_streams.add(stream)
        if response.is_closed:
            return False
        self.body, response.stream = response.stream, self
        return True

    def __iter__(self) -> Any:
        return iter(self.body)

    def __aiter__(self) -> Any:
        return aiter(self.body)

    def close(self) -> None:
        try:
            self.body.close()
        finally:
            self.release()

    async def aclose(self) -> None:
        try:
            await self.body.aclose()
        finally:
            await self.arelease()

    def release(self) -> None:
        self.pool.leases.discard(self)
        if self.pool.should_close:
            self._connections.close_if_idle(self.pool)

    async def arelease(self) -> None:
        self.pool.leases.discard(self)
        if self.pool.should_close:
            await self._connections.aclose_if_idle(self.pool)


@cache
def _lease_class(base: type) -> type[Lease]:
    """A client insists on its own library's class for the body of a response."""
    return type("Lease", (Lease, base), {})


class Connections:
    """Sends requests over the pool of the caller's process and loop. The options are httpx's.

    `transport` is the user's own transport, or a function that makes one for each pool.
    """

    def __init__(
        self, proxy: Any, verify: Any, trust_env: bool, http2: bool, transport: Any
    ) -> None:
        if not (transport is None or is_transport(transport) or callable(transport)):
            raise misused("transport", "an httpx transport or a function that makes one", transport)
        if proxy is not None and transport is not None:
            raise TypeError("`transport` makes the connections: give the proxy to that instead")
        self._proxy, self._verify, self._trust_env = proxy, verify, trust_env
        self.http2, self._given = http2, transport
        self._pools: dict[Home, TransportPool] = {}

    def send(self, request: Any) -> Any:
        """Return the unread response to a sync client's request."""
        library = library_of(request)
        lease = self._lease(Home(os.getpid(), None, library), library.SyncByteStream)
        is_open = False
        try:
            response = self._transport(lease.pool, request.url).handle_request(request)
            is_open = lease.cover(response)
            return response
        finally:
            if not is_open:
                lease.release()

    async def asend(self, request: Any) -> Any:
        """Return the unread response to an async client's request."""
        library = library_of(request)
        lease = self._lease(Home(os.getpid(), _running_loop(), library), library.AsyncByteStream)
        pool, is_open = lease.pool, False
        try:
            if pool.closer is None:
                pool.closer = self._close_with_loop(pool)
                await anext(pool.closer)
            response = await self._transport(pool, request.url).handle_async_request(request)
            is_open = lease.cover(response)
            return response
        finally:
            if not is_open:
                await lease.arelease()

    def close(self) -> None:
        """Close this process's sync connections, as soon as no response is using them."""
        for pool in self._pools_of(None):
            pool.should_close = True
            self.close_if_idle(pool)

    async def aclose(self) -> None:
        """Close the running loop's connections, as soon as no response is using them."""
        for pool in self._pools_of(_running_loop()):
            pool.should_close = True
            await self.aclose_if_idle(pool)

    def close_if_idle(self, pool: TransportPool) -> None:
        # The lock keeps a new request from starting on a user's transport while that is closing.
        with _lock:
            if not pool.leases and self._remove(pool):
                for transport in pool.by_proxy.values():
                    transport.close()

    async def aclose_if_idle(self, pool: TransportPool) -> None:
        if not pool.leases and self._remove(pool) and pool.closer:
            await pool.closer.aclose()

    async def _close_with_loop(self, pool: TransportPool) -> AsyncGenerator[None, None]:
        """Wait at a `yield`, and close the pool when this generator is closed.

        Neither asyncio nor Trio has a hook for the end of a loop, but both close the async
        generators that are still suspended then.
        """
        try:
            yield
        finally:
            self._remove(pool)
            if pool.home.process == os.getpid():
                with anyio.CancelScope(shield=True):
                    for transport in pool.by_proxy.values():
                        await transport.aclose()

    def _pools_of(self, loop: Any) -> list[TransportPool]:
        with _lock:
            pools = list(self._pools.values())
        return [pool for pool in pools if pool.home[:2] == (os.getpid(), loop)]

    def _remove(self, pool: TransportPool) -> bool:
        """Take a pool out of use. Return False if it is out already, or is another process's."""
        with _lock:
            if self._pools.get(pool.home) is not pool or pool.home.process != os.getpid():
                return False
            del self._pools[pool.home]
            return True

    def _lease(self, home: Home, body_class: type) -> Lease:
        with _lock:
            pool = self._pools.get(home) or self._add_pool(home)
            return _lease_class(body_class)(self, pool)

    def _add_pool(self, home: Home) -> TransportPool:
        if is_transport(self._given):
            self._check_not_shared(home)
        # A loop that was closed by hand did not close its generators. Its sockets close when the
        # garbage collector gets its pool.
        for pool in list(self._pools.values()):
            if isinstance(loop := pool.home.loop, asyncio.AbstractEventLoop) and loop.is_closed():
                self._remove(pool)
        pool = self._pools[home] = TransportPool(home)
        return pool

    def _check_not_shared(self, home: Home) -> None:
        """Refuse to use the user's one transport here while it has connections elsewhere."""
        in_memory = [getattr(home.library, name) for name in _IN_MEMORY]
        if type(self._given) in in_memory or getattr(self._given, "_is_in_memory", False):
            return
        for other in self._pools:
            are_both_async = other.loop is not None and home.loop is not None
            if other.process != home.process or (are_both_async and other.loop is not home.loop):
                raise ConfigError(
                    "transport",
                    "its connections belong to another process or event loop: "
                    "pass a function that makes the transport, so that each gets its own",
                )

    def _transport(self, pool: TransportPool, url: Any) -> Any:
        """Return the pool's transport for a URL, which is made on first use."""
        origin = url.scheme, url.host, url.port
        if (transport := pool.by_origin.get(origin)) is None:
            proxy = self._proxy
            if proxy is None and self._given is None and self._trust_env:
                proxy = environment_proxy(*origin)
            with _lock:
                if proxy not in pool.by_proxy:
                    pool.by_proxy[proxy] = self._make_transport(pool.home, proxy)
                transport = pool.by_origin[origin] = pool.by_proxy[proxy]
        return transport

    def _make_transport(self, home: Home, proxy: Any) -> Any:
        if self._given is not None:
            return self._given if is_transport(self._given) else self._given()
        library = home.library
        context = tls_context(library, self._verify, self._trust_env, self.http2)
        kind = library.HTTPTransport if home.loop is None else library.AsyncHTTPTransport
        limits = library.Limits(max_connections=None, max_keepalive_connections=_KEPT_CONNECTIONS)
        return kind(
            verify=context,
            trust_env=self._trust_env,
            http2=self.http2,
            limits=limits,
            proxy=proxy,
        )


def environment_proxy(scheme: str, host: str, port: int | None) -> str | None:
    """Return the URL of the proxy for this origin, or None if it is reached directly."""
    settings = getproxies()
    proxy = settings.get(scheme) or settings.get("all")
    port = port or _DEFAULT_PORTS.get(scheme)
    entries = settings.get("no", "").lower().split(",")
    if not proxy or any(_exempts(entry.strip(), scheme, host, port) for entry in entries):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _exempts(entry: str, scheme: str, host: str, port: int | None) -> bool:
    """Return whether one entry of `NO_PROXY` covers an origin. An unreadable one covers none."""
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry, strict=False)
    try:
        named = urlsplit(entry if "://" in entry else f"all://{entry}")
        if named.scheme not in ("all", scheme) or named.port not in (None, port):
            return False
    except ValueError:
        return False
    name = named.hostname or ""
    if name == "*":
        return True
    # A name covers itself and its subdomains. After a dot, it covers only the subdomains.
    name = name.removeprefix("*")
    return bool(name) and (host == name or host.endswith("." + name.removeprefix(".")))


def tls_context(
    library: Any, verify: Any = True, trust_env: bool = True, http2: bool = False
) -> Any:
    """Return the shared context for these settings, with the certificates as they are on disk."""
    return _tls_context(library, verify, trust_env, http2, _certificate_versions(verify))


@lru_cache(maxsize=8)
def _tls_context(library: Any, verify: Any, trust_env: bool, http2: bool, versions: object) -> Any:
    """Return a context that all transports with these settings share.

    Loading certificates takes longer than many a reply. The last two arguments only keep contexts
    apart: a connection writes its HTTP versions into its context, and certificates get replaced.
    """
    return library.create_ssl_context(verify=verify, trust_env=trust_env)


def _certificate_versions(verify: object) -> tuple[tuple[str, float], ...]:
    """Return each path that may be read for certificates, with the time of its last change."""
    named = (verify, os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
    paths = [path for path in named if isinstance(path, str)]
    return tuple((path, os.path.getmtime(path) if os.path.exists(path) else 0) for path in paths)


def _running_loop() -> object:
    if anyio.get_cancelled_exc_class() is asyncio.CancelledError:
        return asyncio.get_running_loop()
    return sys.modules["trio"].lowlevel.current_trio_token()


def _leave_parent() -> None:
    """In a forked child, point the descriptors of inherited connections at the null device.

    While the child held a copy of a socket, the parent could not hang up on its upstream. Closing
    the descriptor would free its number, which an inherited object may still read or close.
    """
    global _lock
    _lock = threading.RLock()  # The thread that held it does not exist here.
    for stream in list(_network_streams):
        with suppress(Exception), open(os.devnull, "rb") as null:  # It may be closed already.
            os.dup2(null.fileno(), stream.get_extra_info("socket").fileno(), inheritable=False)
    _network_streams.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_parent)
