"""The list of models that the routes serve."""

import asyncio
from collections.abc import Mapping
from contextlib import closing

from deltawire._base.errors import LimitExceeded
from deltawire._core import dumps
from deltawire._exchange import answers
from deltawire._exchange.answers import Rejection
from deltawire._exchange.routing import Route, Routing
from deltawire._exchange.upstream import Upstream
from deltawire._http.callbacks import Connect
from deltawire._http.tokens import authorized
from deltawire._model.protocol import ModelList

LIST_SECONDS = 10.0
MAX_LIST_BYTES = 16 << 20


async def list_models(routing: Routing, connect: Connect, form: ModelList) -> bytes:
    """Return the body that lists every name that has a route.

    A pattern stands for the upstream's names that it matches. An upstream's failure is raised only
    if no name at all was found.
    """
    found = await asyncio.gather(
        *[_names(route, connect, routing.connect_timeout) for route in routing.routes]
    )
    names = list(dict.fromkeys(n for each in found if isinstance(each, list) for n in each))
    failures = [each for each in found if isinstance(each, Rejection)]
    if failures and not names:
        raise failures[0]
    return dumps(form.write(names))


async def _names(route: Route, connect: Connect, token_seconds: float) -> list[str] | Rejection:
    """Return a route's names, from the first upstream that gives any list, or the last failure."""
    if not route.is_pattern:
        return [route.model]
    for upstream in route.upstreams:
        try:
            names = (
                [upstream.model] if upstream.model else await _ask(upstream, connect, token_seconds)
            )
        except Rejection as error:
            failure = error
        else:
            return [name for name in names if route.matches(name)]
    return failure


async def _ask(upstream: Upstream, connect: Connect, token_seconds: float) -> list[str]:
    """Return the names that an upstream lists. Raises `Rejection` if it gives no list."""
    upstream = await authorized(upstream, token_seconds)
    response = _WholeResponse()
    with closing(connect(upstream.list_models(), response)):
        await asyncio.wait([response.ending], timeout=LIST_SECONDS)
    cause = response.ending.result() if response.ending.done() else TimeoutError()
    status, headers, content = response.status, response.headers, bytes(response.content)
    if status not in (0, 200):
        error = answers.upstream_error(upstream, upstream.protocol, status, headers, content).error
        failure = Rejection(error)
        failure.headers = answers.passed_headers(headers, [], error.retry_after)
        raise failure
    if cause:
        raise answers.broken(cause)
    if (names := upstream.read_models(content)) is None:
        raise answers.rejection(502, "malformed_list", "the upstream sent no list of models")
    return names


class _WholeResponse:
    """A `Listener` that gathers a body. The value of `ending` is what broke it, if anything."""

    may_resend = True

    def __init__(self) -> None:
        self.status = 0
        self.headers: Mapping[str, str] = {}
        self.content = bytearray()
        self.ending: asyncio.Future[BaseException | None] = asyncio.Future()

    def on_head(self, status: int, headers: Mapping[str, str]) -> None:
        self.status, self.headers = status, headers

    def on_data(self, chunk: bytes) -> None:
        self.content += chunk
        if len(self.content) > MAX_LIST_BYTES:
            self.on_end(LimitExceeded("max_stream_bytes", MAX_LIST_BYTES))

    def on_end(self, cause: BaseException | None, sent: bool = True, last: bytes = b"") -> None:
        self.content += last
        if not self.ending.done():
            self.ending.set_result(cause)

    def on_bug(self, error: Exception) -> None:
        if not self.ending.done():
            self.ending.set_exception(error)
