"""The list of models that the routes serve, with each one's window where that is known."""

import asyncio
from collections.abc import Callable

from deltawire._core import dumps
from deltawire._exchange import answers
from deltawire._exchange.answers import Rejection
from deltawire._exchange.routing import Route, Routing
from deltawire._exchange.upstream import Upstream
from deltawire._http.callbacks import Connect
from deltawire._http.fetching import fetch
from deltawire._http.tokens import authorized
from deltawire._model.protocol import ModelList
from deltawire._servers.signs import listed_windows

LIST_SECONDS = 10.0

Models = dict[str, int | None]  # each name, with its window


async def list_models(
    routing: Routing, connect: Connect, form: ModelList, allows: Callable[[str], bool]
) -> bytes:
    """Return the body that lists every name that has a route, and that `allows` passes.

    A pattern stands for the upstream's names that it matches. An upstream's failure is raised only
    if no name at all was found.
    """
    found = await asyncio.gather(
        *[_models(route, connect, routing.connect_timeout) for route in routing.routes]
    )
    models: Models = {}
    for each in found:
        for name, window in each.items() if isinstance(each, dict) else ():
            models.setdefault(name, window)  # The first route that matches is the one that serves.
    failures = [each for each in found if isinstance(each, Rejection)]
    if failures and not models:
        raise failures[0]
    models = {name: window for name, window in models.items() if allows(name)}
    listed = form.write(list(models))
    if form.add_windows:
        form.add_windows(listed, models)
    return dumps(listed)


async def _models(route: Route, connect: Connect, token_seconds: float) -> Models | Rejection:
    """Return a route's models, from the first upstream that gives any list, or the last failure."""
    # A conversation may move to any of the route's upstreams, so it must fit the smallest.
    stated = min((each.window for each in route.upstreams if each.window), default=None)
    if not route.is_pattern:
        return {route.model: stated}
    for upstream in route.upstreams:
        try:
            models = await _ask(upstream, connect, token_seconds)
        except Rejection as error:
            failure = error
        else:
            return {name: stated or own for name, own in models.items() if route.matches(name)}
    return failure


async def _ask(upstream: Upstream, connect: Connect, token_seconds: float) -> Models:
    """Return an upstream's fixed model or those that it lists. Raises `Rejection` for no list."""
    if upstream.model:
        return {upstream.model: None}
    upstream = await authorized(upstream, token_seconds)
    status, headers, content = await fetch(connect, upstream.list_models(), LIST_SECONDS)
    if status != 200:
        error = answers.upstream_error(upstream, upstream.protocol, status, headers, content).error
        failure = Rejection(error)
        failure.headers = answers.passed_headers(headers, [], error.retry_after)
        raise failure
    if (names := upstream.read_models(content)) is None:
        raise answers.rejection(502, "malformed_list", "the upstream sent no list of models")
    windows = listed_windows(content)
    return {name: windows.get(name) for name in names}
