"""What both ways of serving share: paths, access, the log, the store and upstream connections."""

import asyncio
import logging
from collections.abc import Awaitable
from contextlib import suppress
from datetime import UTC, datetime
from time import monotonic
from typing import Any, BinaryIO

from deltawire._core import dumps
from deltawire._exchange.answers import Rejection, rejection
from deltawire._exchange.exchange import Exchange, Phase
from deltawire._exchange.operations import Target, find_target
from deltawire._http.callbacks import GRACE_SECONDS, CallbackDriver, UseStore
from deltawire._model.enums import ProtocolName
from deltawire._model.errors import ConfigError
from deltawire._model.labels import as_url_path
from deltawire._model.settings import blaming
from deltawire._protocols import PROTOCOLS
from deltawire.gateway._access import Access
from deltawire.gateway._client.dial import Dialer
from deltawire.gateway._client.pool import Pool
from deltawire.gateway._config import Config
from deltawire.gateway._conversations import Conversations
from deltawire.gateway._models import list_models
from deltawire.stores import open_store

logger = logging.getLogger("deltawire.gateway")


class Service:
    """One gateway's state. A server calls `admit`, drives the exchange, and then calls `report`."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._access = Access(config)
        self._paths = {f"/v1{each.endpoint.path}": each.name for each in PROTOCOLS.values()}
        self._dialer = _dialer(config)
        self._pools: dict[asyncio.AbstractEventLoop, Pool] = {}
        self._conversations = None
        self.use_store: UseStore | None = None
        if config.store is not None:
            with blaming("store"):
                self._conversations = Conversations(open_store(config.store), config.store_ttl)
            self.use_store = self._conversations.serve
        self.drivers: set[CallbackDriver] = set()  # of the requests in flight
        # If set, log lines go straight here, which costs a fraction of what `logging` does.
        self.log_file: BinaryIO | None = None

    def pool(self) -> Pool:
        """A mounted app is told of no start-up, and connections belong to one loop."""
        loop = asyncio.get_running_loop()
        if loop not in self._pools:
            self._pools = {old: pool for old, pool in self._pools.items() if not old.is_closed()}
            self._pools[loop] = Pool(self._dialer)
        return self._pools[loop]

    def admit(
        self, method: str, path: str, headers: dict[str, str], peer: str | None, raw: bytes = b""
    ) -> tuple[Exchange, Awaitable[None] | None]:
        """A request's exchange, and any work that answers it in place of a model.

        `path` is decoded, and `raw` is the URL as it was sent, with its query.
        """
        protocol = self._paths.get(path)
        exchange = Exchange(self._config, protocol or _likely(path, headers), monotonic(), headers)
        try:
            self._access.check_place(headers, peer)
            if path == "/health" and method in ("GET", "HEAD"):
                exchange.answer(200, b'{"status":"ok"}')
                return exchange, None
            exchange.owner = self._access.identify(headers)
            exchange.record.client = self._access.names.get(exchange.owner)
            if method == "GET" and path == "/v1/models":
                return exchange, self._list_models(exchange)
            if method != "POST" or protocol is None:
                exchange.aim(_target(method, path, raw))
        except Rejection as failure:
            exchange.reject(failure)
        return exchange, None

    def report(self, exchange: Exchange, path: str) -> None:
        """Write a request's one line of the log."""
        record = exchange.record
        if path == "/health" and not record.error:
            return
        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        opening: dict[str, Any] = {"time": time, "path": as_url_path(path)}
        if self.log_file:
            try:
                self.log_file.write(dumps(record.summary(monotonic(), opening)) + b"\n")
                self.log_file.flush()
            except OSError:
                pass  # A full disk or a closed pipe is no reason to stop serving.
            return
        level = logging.WARNING if record.error or record.stored is False else logging.INFO
        if logger.isEnabledFor(level):
            summary = record.summary(monotonic(), opening)
            logger.log(level, "%s", dumps(summary).decode(), extra={"summary": summary})

    async def shut_down(self) -> None:
        """End the requests that outlasted the server's drain, and let them tell their clients."""
        for driver in list(self.drivers):
            driver.shut_down()
        with suppress(TimeoutError):
            async with asyncio.timeout(GRACE_SECONDS + 0.1):
                while self.drivers:
                    await asyncio.sleep(0.01)

    async def aclose(self) -> None:
        if pool := self._pools.get(asyncio.get_running_loop()):
            pool.close()
        if self._conversations:
            await asyncio.to_thread(self._conversations.close)

    async def _list_models(self, exchange: Exchange) -> None:
        try:
            listed = await list_models(self._config, self.pool().connect)
        except Rejection as failure:
            if exchange.phase is not Phase.DONE:  # as it is after a deadline
                exchange.reject(failure)
        else:
            if exchange.phase is not Phase.DONE:
                exchange.answer(200, listed)


def admit_bug(exchange: Exchange) -> bool:
    """End an exchange that raised. True means that it now has a 500 to send."""
    bug = rejection(500, "internal_error", "the gateway failed: its log has the cause")
    exchange.abandon(bug.error)
    if exchange.record.status is not None:
        return False
    exchange.reject(bug)
    return True


def _dialer(config: Config) -> Dialer:
    with blaming("proxy"):
        dialer = Dialer(config.connect_timeout, config.ca_file, config.proxy)
    urls = [upstream.endpoint for route in config.routes for upstream in route.upstreams]
    if config.ca_file or any(url.startswith("https:") for url in urls):
        try:
            _ = dialer.tls  # so that a mistake shows at start-up, and no request waits for this
        except OSError as error:
            problem = f"cannot read certificates from {config.ca_file}: {error.strerror}"
            raise ConfigError("ca_file", problem) from None
    return dialer


def _target(method: str, path: str, raw: bytes) -> Target:
    """Raises the 404 for a request that is neither for a reply nor for any other operation."""
    if path.startswith("/v1/") and (target := find_target(method, path.removeprefix("/v1"), raw)):
        return target
    endpoints = [protocol.endpoint for protocol in PROTOCOLS.values()]
    served = [f"POST /v1{endpoint.path}" for endpoint in endpoints]
    served += [f"{o.method} /v1{o.path}" for endpoint in endpoints for o in endpoint.operations]
    listed = ", ".join(dict.fromkeys([*served, "GET /v1/models"]))
    raise rejection(404, "unknown_route", f"the API's paths that the gateway serves are {listed}")


def _likely(path: str, headers: dict[str, str]) -> ProtocolName:
    """The protocol whose error shape the caller of some other path expects."""
    for protocol in reversed(PROTOCOLS.values()):
        if protocol.endpoint.path in path or headers.keys() & protocol.endpoint.fixed_headers:
            break
    return protocol.name
