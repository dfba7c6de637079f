"""The one place where a request is handed to an HTTP client."""

from collections.abc import Callable
from typing import Any

from deltawire._exchange.upstream import HttpRequest

# Gives a context manager, sync or async as its client is, whose value is the unread response.
Sender = Callable[[HttpRequest], Any]

# Classes are known by their names, so that httpx and httpx2 both count and neither is imported.
_FAULTS = {"RequestError", "ClientError", "OSError"}
_BEFORE_SENDING = {"ConnectError", "ConnectTimeout", "PoolTimeout"}
_BEFORE_SENDING |= {"ClientConnectorError", "ConnectionTimeoutError"}


def send(client: Any, request: HttpRequest) -> Any:
    """A `Sender`, once it is given a client of httpx or aiohttp."""
    method, url, headers, content, stream = request
    if not hasattr(client, "stream"):
        return client.request(method, url, data=content, headers=headers, allow_redirects=False)
    if not stream:
        return client.stream(method, url, content=content, headers=headers)
    from httpx_sse import aconnect_sse, connect_sse

    connect = aconnect_sse if hasattr(client, "aclose") else connect_sse
    return connect(client, method, url, content=content, headers=headers)


def is_connection_fault(error: BaseException) -> bool:
    """Whether sending failed for the network or the server, and not for a bug."""
    return any(kind.__name__ in _FAULTS for kind in type(error).__mro__)


def may_have_sent(error: BaseException) -> bool:
    """Whether any byte of the request may have left before this fault."""
    return not any(kind.__name__ in _BEFORE_SENDING for kind in type(error).__mro__)
