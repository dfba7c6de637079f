"""`relay`: an upstream's response as the response of a Starlette or FastAPI route."""

from collections.abc import Sequence
from time import monotonic
from typing import TYPE_CHECKING

from deltawire._base.enums import Limits
from deltawire._engine.conversion import Conversion
from deltawire._engine.filters.base import Filter
from deltawire._exchange.exchange import Exchange
from deltawire._exchange.routing import Routing
from deltawire._http.tracker import OnSummary, check_callable

if TYPE_CHECKING:
    from starlette.responses import Response


def relay(
    source: object,
    conversion: Conversion,
    *,
    filters: Sequence[Filter] = (),
    on_summary: OnSummary | None = None,
    heartbeat: float = Routing.heartbeat,
    idle_timeout: float = Routing.idle_timeout,
    total_timeout: float = Routing.total_timeout,
    limits: Limits | None = None,
) -> "Response":
    """Answer a route's client, in its own protocol, with the upstream's reply or error.

    `source` is the request for `conversion.body` that an async client of httpx or aiohttp has yet
    to send, such as `client.stream(...)`, or else its unread response. `conversion` is needed even
    if both sides speak one protocol.

    An upstream's error keeps its status and loses the upstream's key, and a cut stream ends in an
    error event. Headers that you set on the response are added.

    `heartbeat` is the silence before a keep-alive frame, `idle_timeout` the wait for the next
    bytes, and `total_timeout` that for the whole reply. Times are in seconds.
    """
    from deltawire._http.relay_response import RelayResponse

    if not isinstance(conversion, Conversion):
        raise TypeError("pass the Conversion that convert_request made for this request")
    check_callable(on_summary)
    routing = Routing(
        (),
        heartbeat=heartbeat,
        idle_timeout=idle_timeout,
        total_timeout=total_timeout,
        limits=limits,
        filters=filters,
    )
    exchange = Exchange(routing, conversion.source, monotonic())
    return RelayResponse(exchange, source, conversion, on_summary)
