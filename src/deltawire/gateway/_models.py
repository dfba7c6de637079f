"""The list of models that the routes serve."""

import asyncio
from time import monotonic

from deltawire._core import dumps
from deltawire._exchange import answers
from deltawire._exchange.answers import Rejection
from deltawire._exchange.deadlines import BoundedBody
from deltawire._exchange.routing import Route, Routing
from deltawire._exchange.upstream import Upstream
from deltawire._http.async_sources import async_body
from deltawire._http.asynchronous import read_bounded
from deltawire._http.sending import Sender, is_connection_fault
from deltawire._protocols.common.model_list import read_model_list, write_model_list

LIST_SECONDS = 10.0
MAX_LIST_BYTES = 16 << 20


async def list_models(routing: Routing, send: Sender) -> bytes:
    """Every name that has a route. A pattern stands for the upstream's names that it matches."""
    found = await asyncio.gather(*[_names(route, send) for route in routing.routes])
    names = list(dict.fromkeys(n for each in found if isinstance(each, list) for n in each))
    failures = [each for each in found if isinstance(each, Rejection)]
    if failures and not names:
        raise failures[0]
    return dumps(write_model_list(names))


async def _names(route: Route, send: Sender) -> list[str] | Rejection:
    if not route.is_pattern:
        return [route.model]
    for upstream in route.upstreams:
        try:
            names = [upstream.model] if upstream.model else await _ask(upstream, send)
        except Rejection as error:
            failure = error
        else:
            return [name for name in names if route.matches(name)]
    return failure


async def _ask(upstream: Upstream, send: Sender) -> list[str]:
    try:
        async with asyncio.timeout(LIST_SECONDS), send(upstream.list_models()) as response:
            body = async_body(response)
            assert body is not None
            content = await read_bounded(
                body, BoundedBody(monotonic(), LIST_SECONDS, MAX_LIST_BYTES)
            )
    except Exception as error:
        if not is_connection_fault(error):
            raise
        raise answers.broken(error) from None
    if body.status and body.status != 200:
        cause = answers.upstream_error(
            upstream, upstream.protocol, body.status, body.headers, content
        )
        failure = Rejection(cause.error)
        failure.headers = answers.passed_headers(body.headers, [], cause.error.retry_after)
        raise failure
    if (names := read_model_list(content)) is None:
        raise answers.rejection(502, "malformed_list", "the upstream sent no list of models")
    return names
