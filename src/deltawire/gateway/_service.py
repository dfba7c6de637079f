"""The part of the gateway that does not depend on its HTTP server.

`_app.py` serves through ASGI, and `_direct.py` as a protocol class of uvicorn's. Both hand each
request to one `Service`, which reads its path, checks its key, and afterwards logs and counts it.
The service also owns what requests share: the store, and the connections to upstreams.

A reload replaces the config for new requests only. What the old one had open is closed when the
last request that began under it has ended.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from time import monotonic

from deltawire._base.enums import ProtocolName
from deltawire._core import dumps
from deltawire._exchange.answers import Rejection, rejection
from deltawire._exchange.exchange import Exchange
from deltawire._exchange.gateway_settings import IN_MEMORY, Allowance
from deltawire._exchange.operations import AskedOperation, find_operation
from deltawire._exchange.safe_logging import as_url_path
from deltawire._exchange.steps import Phase, Wait
from deltawire._http.callbacks import GRACE_SECONDS, CallbackDriver, UseStore
from deltawire._model.protocol import Ask, ModelList
from deltawire._protocols import PROTOCOLS
from deltawire._servers.clouds import AWS_REPLY_PATH, NO_AWS_API
from deltawire.gateway._access import Access
from deltawire.gateway._client.pool import ConnectionPool
from deltawire.gateway._config import Config
from deltawire.gateway._log import LogFile, timestamp
from deltawire.gateway._metrics import CONTENT_TYPE, Metrics
from deltawire.gateway._models import list_models
from deltawire.gateway._resources import Resources
from deltawire.gateway._shares import ClientMeter, Shares

logger = logging.getLogger("deltawire.gateway")

# These are logged and counted only if they fail.
MONITORING = {
    "/health": "200, without a key",
    "/ready": "200, without a key and for any `Host`, or 503 while the store does not answer",
    "/metrics": "The metrics, for Prometheus",
}
_NO_LIMITS = Allowance()

# Writes that are this far apart reach a client in separate reads.
_PAUSE = Wait(lambda: asyncio.sleep(0.1))


class Service:
    """One gateway's state. A server calls `admit`, drives the exchange, and then calls `report`."""

    def __init__(self, config: Config) -> None:
        self._paths = {
            root + each.endpoint.path: each.name
            for each in PROTOCOLS.values()
            if not each.endpoint.ask_in_url
            for root in each.endpoint.served_roots
        }
        self._pools: dict[asyncio.AbstractEventLoop, ConnectionPool] = {}
        self.shares = Shares()
        self._is_stopping = False
        self._use(config, Resources(config))
        self._retiring: dict[asyncio.Task[None], Callable[[], None]] = {}  # with what each closes
        self._reloading = asyncio.Lock()
        self.metrics = Metrics()
        self.drivers: set[CallbackDriver] = set()  # of the requests in flight
        self.log_file: LogFile | None = None  # If set, it takes the place of `logging`.
        self.after_drain: Callable[[], None] = lambda: None

    def pool(self) -> ConnectionPool:
        """Return the running loop's connections to upstreams.

        They are made on first use, since a mounted app is told of no start-up.
        """
        loop = asyncio.get_running_loop()
        if loop not in self._pools:
            self._pools = {old: pool for old, pool in self._pools.items() if not old.is_closed()}
            self._pools[loop] = ConnectionPool(self._resources.dialer)
        return self._pools[loop]

    def admit(
        self, method: str, path: str, headers: dict[str, str], peer: str | None, raw: bytes = b""
    ) -> tuple[Exchange, Awaitable[None] | None]:
        """Return a request's exchange, and any work that answers it in place of a model.

        `path` is decoded, and `raw` is the URL as it was sent, with its query.
        """
        protocol, in_url = self._paths.get(path), None
        if protocol is None:
            protocol, in_url = _reply_in_url(path, raw)
        spoken = protocol or _likely(path, headers)
        exchange = Exchange(self._config, spoken, monotonic(), headers)
        exchange.in_url, exchange.answering.pause = in_url, _PAUSE
        try:
            if path == "/ready" and method in ("GET", "HEAD"):
                # A load balancer asks from elsewhere, by any name and with no key.
                return exchange, self._show_readiness(exchange)
            self._access.check_place(headers, peer)
            if "upgrade" in headers and "websocket" in headers["upgrade"].lower():
                raise _no_websocket()
            if path == "/health" and method in ("GET", "HEAD"):
                exchange.answer(200, b'{"status":"ok"}')
                return exchange, None
            parameter = PROTOCOLS[spoken].endpoint.key_parameter
            exchange.owner = self._access.identify(headers, parameter, raw)
            client = exchange.record.client = self._access.names.get(exchange.owner)
            if method == "GET" and (page := self._page(exchange, path)):
                return exchange, page
            if client in self._limited:
                exchange.meter = ClientMeter(self.shares, client, self._limited[client])
            if method != "POST" or protocol is None:
                return exchange, self._begin_operation(exchange, _operation(method, path, raw))
        except Rejection as failure:
            exchange.reject(failure)
        return exchange, None

    def report(self, exchange: Exchange, path: str) -> None:
        """Write a request's one line of the log."""
        record = exchange.record
        capture, record.capture = record.capture, None  # It refers back to the record.
        if exchange.meter:
            exchange.meter.settle(record)
        if path in MONITORING and not record.error:
            return
        path = as_url_path(path)
        self.metrics.count(record, path)
        level = logging.WARNING if record.error or record.stored is False else logging.INFO
        if not (self.log_file or capture or logger.isEnabledFor(level)):
            return
        summary = record.summary(monotonic(), {"time": timestamp(), "path": path})
        if capture and record.error and not record.has_client_left:
            capture(summary)
        if not self.log_file:
            return logger.log(level, "%s", dumps(summary).decode(), extra={"summary": summary})
        self.log_file.write(dumps(summary) + b"\n")

    async def reload(self, config: Config) -> None:
        """Admit requests under a new config, with what still holds of the old one's state."""
        async with self._reloading:
            earlier, replaced = self._config, self._resources
            resources = await asyncio.to_thread(Resources, config, replaced)
            config.inherit(earlier)
            self._use(config, resources)
        is_same_way = (config.ca_file, config.proxy) == (earlier.ca_file, earlier.proxy)
        for loop, pool in self._pools.items():
            pool.dialer = resources.dialer
            if not (is_same_way or loop.is_closed()):
                loop.call_soon_threadsafe(_start_afresh, pool)
        close = partial(replaced.close, keeping=resources.conversations)
        task = asyncio.create_task(self._retire(close, self.drivers.copy()))
        self._retiring[task] = close
        task.add_done_callback(self._retiring.pop)

    async def shut_down(self) -> None:
        """End the requests that outlasted the server's drain, and let them tell their clients."""
        self._is_stopping = True
        self.after_drain()
        for driver in list(self.drivers):
            driver.shut_down()
        with suppress(TimeoutError):
            async with asyncio.timeout(GRACE_SECONDS + 0.1):
                while self.drivers:
                    await asyncio.sleep(0.01)

    async def aclose(self) -> None:
        if self.log_file:
            self.log_file.flush(GRACE_SECONDS)  # Only a process that is ending has one.
        if pool := self._pools.get(asyncio.get_running_loop()):
            pool.close()
        if self.shares.settling:
            await asyncio.to_thread(self.shares.finish)
        for task, close in list(self._retiring.items()):
            task.cancel()
            await asyncio.to_thread(close)
        await asyncio.to_thread(self._resources.close)
        self._is_stopping = False  # The app may be served again.

    def _use(self, config: Config, resources: Resources) -> None:
        self._config, self._access, self._resources = config, Access(config), resources
        self.captures, conversations = resources.captures, resources.conversations
        self.use_store: UseStore | None = conversations.serve if conversations else None
        is_lasting = config.store != IN_MEMORY
        self.shares.store = conversations.store if conversations and is_lasting else None
        self._limited = {name: each for name, each in config.allowances.items() if each.is_limited}

    async def _retire(self, close: Callable[[], None], users: set[CallbackDriver]) -> None:
        """Close what a reload has replaced, once the requests that began with it have ended."""
        while users := users & self.drivers:
            await asyncio.sleep(0.1)
        await asyncio.to_thread(close)

    def _begin_operation(self, exchange: Exchange, asked: AskedOperation) -> Awaitable[None] | None:
        """Tell the exchange of its operation. Return the work, if the gateway answers by itself."""
        exchange.set_operation(asked)
        conversations = self._resources.conversations
        if conversations and asked.deletes_minted:
            return conversations.delete(exchange, asked)
        return None

    def _page(self, exchange: Exchange, path: str) -> Awaitable[None] | None:
        """Return the work that answers a GET of the metrics or the models, if it is one."""
        client = exchange.record.client
        allowance = self._config.allowances.get(client or "", _NO_LIMITS)
        if path == "/metrics":
            return self._show_metrics(exchange, None if allowance.monitoring else client)
        form = _model_list(exchange.record.protocol, path)
        return self._list_models(exchange, form, allowance) if form else None

    async def _show_readiness(self, exchange: Exchange) -> None:
        check = self._resources.store_check
        has_store = check is None or await check.passes()
        if exchange.phase is Phase.DONE:
            return
        if self._is_stopping:
            exchange.reject(rejection(503, "shutdown", "the gateway is shutting down"))
        elif not has_store:
            exchange.reject(
                rejection(503, "store_unavailable", "the gateway cannot read its store")
            )
        else:
            exchange.answer(200, b'{"status":"ready"}')

    async def _show_metrics(self, exchange: Exchange, client: str | None) -> None:
        text = await asyncio.to_thread(self.metrics.render, client)
        if exchange.phase is not Phase.DONE:
            exchange.answer(200, text, {"content-type": CONTENT_TYPE})

    async def _list_models(self, exchange: Exchange, form: ModelList, allowance: Allowance) -> None:
        try:
            listed = await list_models(self._config, self.pool().connect, form, allowance.allows)
        except Rejection as failure:
            if exchange.phase is not Phase.DONE:  # as it is after a deadline
                exchange.reject(failure)
        else:
            if exchange.phase is not Phase.DONE:
                exchange.answer(200, listed)


def admit_bug(exchange: Exchange) -> bool:
    """End an exchange that raised, and return whether it now has a 500 to send."""
    bug = rejection(500, "internal_error", "the gateway failed: its log has the cause")
    exchange.abandon(bug.error)
    if exchange.record.status is not None:
        return False
    exchange.reject(bug)
    return True


def _no_websocket() -> Rejection:
    """Return the 426 on which Codex turns to HTTP at once. After other statuses it tries again."""
    failure = rejection(426, "websocket_unsupported", "the gateway has no WebSocket: use HTTP")
    failure.headers |= {"upgrade": "HTTP/1.1", "connection": "upgrade"}
    return failure


def _start_afresh(pool: ConnectionPool) -> None:
    """Reuse no connection that is now open. One in use returns to a list that has been let go."""
    pool.close()
    pool.idle.clear()


def _below_roots(path: str, protocol: ProtocolName) -> list[str]:
    """Return what follows each of the protocol's roots that the path begins with."""
    roots = PROTOCOLS[protocol].endpoint.served_roots
    return [path.removeprefix(root) for root in roots if path.startswith(f"{root}/")]


def _reply_in_url(path: str, raw: bytes) -> tuple[ProtocolName | None, Ask | None]:
    """Return the protocol, model and stream flag of a URL that holds them, or else two Nones."""
    query = raw.partition(b"?")[2].decode("latin-1")
    for protocol in PROTOCOLS.values():
        if form := protocol.endpoint.ask_in_url:
            for rest in _below_roots(path, protocol.name):
                if ask := form.read(rest, query):
                    return protocol.name, ask
    return None, None


def _model_list(protocol: ProtocolName, path: str) -> ModelList | None:
    """Return the form in which to list the models, if that is what the path asks for."""
    is_asked = "/models" in _below_roots(path, protocol)
    return PROTOCOLS[protocol].endpoint.model_list if is_asked else None


def _operation(method: str, path: str, raw: bytes) -> AskedOperation:
    """Return the operation that a request asks for. Raises a 404 that lists the paths if none."""
    for protocol in PROTOCOLS.values():
        for rest in _below_roots(path, protocol.name):
            if (asked := find_operation(method, rest, raw)) and asked.protocol == protocol.name:
                return asked
    if AWS_REPLY_PATH.search(path):
        raise rejection(404, "unknown_route", f"{NO_AWS_API}, as this gateway does under /v1")
    endpoints = [protocol.endpoint for protocol in PROTOCOLS.values()]
    served = [f"POST {each.served_roots[0]}{each.path}" for each in endpoints]
    for each in endpoints:
        if each.ask_in_url:
            streamed = "?".join(filter(None, each.ask_in_url.write("{model}", True)))
            served.append(f"POST {each.served_roots[0]}{streamed}")
    served += [f"{o.method} {e.served_roots[0]}{o.path}" for e in endpoints for o in e.operations]
    listed = ", ".join(dict.fromkeys([*served, "GET /v1/models"]))
    raise rejection(404, "unknown_route", f"the API's paths that the gateway serves are {listed}")


def _likely(path: str, headers: dict[str, str]) -> ProtocolName:
    """Return the protocol that the caller of a path other than a reply's seems to speak.

    That decides the form of its errors and of the list of models. The default is the first.
    """
    protocols = list(PROTOCOLS.values())
    default = protocols[0]
    for protocol in protocols[1:][::-1]:
        endpoint = protocol.endpoint
        has_own_root = _below_roots(path, protocol.name) and not _below_roots(path, default.name)
        if endpoint.path in path or has_own_root or headers.keys() & endpoint.telling_headers:
            return protocol.name
        for rest in _below_roots(path, protocol.name) if endpoint.ask_in_url else ():
            if (asked := find_operation("POST", rest, b"")) and asked.protocol == protocol.name:
                return protocol.name
    return default.name
