"""Asking an upstream what it is, so that its URL is enough to start a gateway.

    kind      from the host if that is a vendor's, or else from the signs in `_servers/signs.py`
    protocol  the one that the URL ends in, the best for that kind, or the first whose path exists
    model     the one that it lists, if it lists only one
    window    that model's, from the list or from the server's own paths
    images    whether that model lacks vision, on a server that would not say so

What the user has given is not asked for. The requests go through the gateway's own client, so that
its proxy and certificates apply, and none of them spends a token.
"""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import fields, replace
from operator import is_
from typing import NamedTuple
from urllib.parse import urlsplit

from deltawire._base.enums import Json, ProtocolName
from deltawire._base.errors import ConfigError
from deltawire._base.settings import config_path
from deltawire._core import as_object, loads
from deltawire._exchange.answers import Rejection, upstream_error
from deltawire._exchange.upstream import DISCOVERY_HEADERS, HttpRequest, Upstream
from deltawire._http.fetching import Fetched, fetch
from deltawire._http.tokens import authorized
from deltawire._protocols import PROTOCOLS
from deltawire._servers import clouds, signs
from deltawire.gateway._client.dial import Dialer
from deltawire.gateway._client.pool import ConnectionPool
from deltawire.gateway._config import Config
from deltawire.gateway._resources import make_dialer

FIRST_GUESS = next(iter(PROTOCOLS.values())).name  # the protocol of an upstream until it is asked

# The path is missing, or the answer does not tell whether it is there.
_PROVES_NO_PATH = (401, 403, 404, 405, 501)


class Discovered(NamedTuple):
    """What an upstream is. Each value is the user's own if there was one, and None if unknown."""

    server: str | None  # the name of its built-in profile
    protocol: ProtocolName | None
    model: str | None
    window: int | None
    models: Sequence[str] = ()  # all that it lists
    problem: str | None = None  # why it gave no list
    ignores_images: bool = False  # whether the model would never see an image, with no error


def discover(upstream: Upstream, has_protocol: bool, dialer: Dialer) -> Discovered:
    """Return what an upstream is. Without `has_protocol`, its `protocol` is only a first guess."""

    async def ask() -> Discovered:
        with closing(ConnectionPool(dialer)) as pool:
            return await _Discovery(upstream, has_protocol, pool).run()

    # The caller's thread may be running an event loop already.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, ask()).result()


class Unrecognized(Upstream):
    """An upstream that a file gives without a protocol, until `recognize` replaces it."""


def recognize(config: Config, findings: dict[bytes, Discovered]) -> Config:
    """Return the config with each `Unrecognized` upstream as its server describes it.

    `findings` keeps the answers, so that workers agree, and a reload needs no server that an
    earlier load has asked. Raises `ConfigError` for an upstream that tells nothing.
    """
    routes = list(config.routes)
    for index, route in enumerate(config.routes):
        upstreams = list(route.upstreams)
        for position, upstream in enumerate(route.upstreams):
            if isinstance(upstream, Unrecognized):
                with config_path(f"routes[{index}].upstreams[{position}]"):
                    upstreams[position] = _recognized(upstream, config, findings)
                routes[index] = replace(route, upstreams=upstreams.copy())
    is_same = all(map(is_, routes, config.routes))
    return config if is_same else replace(config, routes=routes)


def _recognized(given: Upstream, config: Config, findings: dict[bytes, Discovered]) -> Upstream:
    """Return an upstream with what was found in the place of each setting that it lacks."""
    if not given.discovery:
        raise ConfigError("protocol", "missing, and discovery is off")
    # A window that a file gave must not outlive its line.
    key = given.identity + bytes([given.window is None])
    found = findings.get(key) or discover(given, False, make_dialer(config))
    if found.protocol is None:
        problem = f"missing, and the server does not tell it: {found.problem}"
        raise ConfigError("protocol", problem)
    findings[key] = found
    settings = {each.name: getattr(given, each.name) for each in fields(given)}
    settings |= {"protocol": found.protocol, "model": found.model}
    upstream = Upstream(**settings if given.has_profile else settings | {"profile": found.server})
    # Ollama is asked for each model's window as it is used, which also finds a change.
    return (
        upstream
        if upstream.descriptions
        else replace(upstream, window=given.window or found.window)
    )


class _Discovery:
    """The questions to one upstream."""

    def __init__(self, upstream: Upstream, has_protocol: bool, pool: ConnectionPool) -> None:
        self._upstream, self._pool, self._tokens = upstream, pool, upstream.tokens
        self._path = urlsplit(upstream.url.strip()).path.rstrip("/")
        self._vendor = upstream.server if upstream.is_vendor else None
        self._protocol = upstream.protocol if has_protocol else self._protocol_of_url()

    async def run(self) -> Discovered:
        given = self._upstream
        if self._vendor in clouds.NAMES:
            # No list of theirs tells a model's protocol or window, and Vertex has none.
            problem = None if self._protocol else "a cloud serves each model in its own protocol"
            return Discovered(self._vendor, self._protocol, given.model, given.window, (), problem)
        try:
            listed = await self._list()
        except Rejection as silence:
            found = Discovered(self._vendor, self._protocol, given.model, given.window)
            return found._replace(problem=silence.error.message)
        server = self._vendor
        if server is None and listed.status == 200:
            server = await signs.identify(listed.content, self._ask)
        names = self._upstream.read_models(listed.content) if listed.status == 200 else None
        protocol = self._protocol or await self._choose_protocol(server, names is not None)
        model = given.model or _lone(names or ())
        window = given.window or await self._window(server, model, listed.content)
        problem = self._problem(listed) if names is None else None
        engine = None if self._vendor else server
        is_blind = model is not None and await signs.ignores_images(engine, model, self._ask)
        return Discovered(server, protocol, model, window, names or (), problem, is_blind)

    def _protocol_of_url(self) -> ProtocolName | None:
        """Return the protocol whose path the URL ends in, or the best at its vendor's host."""
        for protocol in PROTOCOLS.values():
            if self._path.endswith(protocol.endpoint.path):
                return protocol.name
        if self._vendor in clouds.NAMES:
            return clouds.best_protocol(self._path, self._upstream.model or "")
        return signs.best_protocol(self._vendor, self._path) if self._vendor else None

    def _candidates(self) -> list[Upstream]:
        """Return the upstream as it would be in each protocol that it may speak."""
        names = [each.name for each in PROTOCOLS.values() if not each.endpoint.ask_in_url]
        return [
            replace(self._upstream, protocol=name, profile=None)
            for name in ([self._protocol] if self._protocol else names)
        ]

    async def _authorized(self, candidate: Upstream) -> Upstream:
        """Return a candidate with a token, if it has a key hook. Raises `Rejection` for none."""
        candidate.tokens = self._tokens  # so that the hook's token serves them all
        return await authorized(candidate, signs.ASK_SECONDS)

    async def _list(self) -> Fetched:
        """Return the list of models, or the first refusal. Raises `Rejection` if nothing answers.

        Protocols put the key in different headers, so each way of asking is tried once.
        """
        refusals, tried = [], []
        for candidate in self._candidates():
            upstream = await self._authorized(candidate)
            if (request := upstream.list_models()) in tried:
                continue
            tried.append(request)
            if (answer := await self._send(request)).status == 200:
                self._upstream = upstream
                return answer
            refusals.append(answer)
        return refusals[0]

    async def _choose_protocol(self, server: str | None, has_list: bool) -> ProtocolName | None:
        """Return the best protocol of a known server, or the first whose path another one has.

        An empty object names no model and holds no prompt, so a path that exists refuses it.
        """
        if server:
            return signs.best_protocol(server, self._path)
        for candidate in self._candidates():
            with suppress(Rejection):
                upstream = await self._authorized(candidate)
                answer = await self._send(upstream.post(b"{}", False))
                is_page = "html" in answer.headers.get("content-type", "")
                if not (answer.status in _PROVES_NO_PATH or answer.status // 100 == 3 or is_page):
                    return upstream.protocol
        # Some servers answer 404 for the missing model, but a list shows that the API is there.
        return self._upstream.protocol if has_list else None

    async def _window(self, server: str | None, model: str | None, listing: bytes) -> int | None:
        if model is None:
            return None
        listed = signs.listed_windows(listing).get(model)
        # A vendor's host has none of the paths that its engine has on a machine of one's own.
        engine = None if self._vendor else server
        return listed or await signs.running_window(engine, model, self._ask)

    async def _ask(self, path: str, body: Json | None) -> Json:
        """Ask at one of the server's own paths, as `signs.AskServer` describes."""
        with suppress(Rejection, ValueError):
            answer = await self._send(self._upstream.question(path, body), signs.seconds_for(path))
            return as_object(loads(answer.content)) if answer.status == 200 else {}
        return {}

    async def _send(self, request: HttpRequest, seconds: float = signs.ASK_SECONDS) -> Fetched:
        request = request._replace(headers=DISCOVERY_HEADERS | request.headers)
        return await fetch(self._pool.connect, request, seconds)

    def _problem(self, listed: Fetched) -> str:
        """Return why an answer is no list of models, without the upstream's key."""
        if listed.status == 200:
            return "the upstream sent no list of models"
        upstream = self._upstream
        error = upstream_error(upstream, upstream.protocol, *listed).error
        return f"HTTP {listed.status} for its list of models: {error.message[:200]}"


def _lone(names: Sequence[str]) -> str | None:
    """Return the only model of a list. A proxy may list a pattern, which is no model's name."""
    is_lone = len(set(names)) == 1 and names[0].isprintable() and "*" not in names[0]
    return names[0] or None if is_lone else None
