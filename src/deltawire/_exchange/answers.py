"""The headers that a client gets, and the errors that it gets in place of a reply.

Every such error is a `Rejection`, whether the upstream sent it or this side found it. The client's
SDK must be able to parse it, so the upstream's own body is passed on only if it already has the
shape of the client's protocol. Otherwise the error is written afresh.

Of the upstream's headers only a listed few pass. The rest describe its connection or its account.
"""

import re
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from math import ceil

from deltawire._base.enums import ProtocolName
from deltawire._base.errors import ErrorInfo, ErrorKind, Interrupted, LimitExceeded, unreadable
from deltawire._base.losses import Loss
from deltawire._engine.translator import write_error
from deltawire._exchange.upstream import Upstream
from deltawire._servers.errors import crowded_window, read_error, request_id

JSON_HEADERS = {"content-type": "application/json"}
STREAM_HEADERS = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
}
ADVICE_HEADERS = ("retry-after", "x-should-retry", "x-ratelimit-", "anthropic-ratelimit-")
# The headers that this side writes about a request.
OWN_HEADERS = {
    "x-deltawire-losses": "The losses so far by code, as `cache_breakpoint=3, hint_dropped=1`",
    "x-deltawire-upstream": "The name of the last upstream that was asked",
    "x-request-id": "The upstream's id for the request",
    "request-id": "The same id, under the name that Anthropic's SDK reads",
    "retry-after": "The seconds to wait before trying again",
    "x-should-retry": "`false` if a resend cannot help, or a hosted tool may have run",
}
_KINDS = {401: ErrorKind.AUTH, 403: ErrorKind.AUTH, 404: ErrorKind.NOT_FOUND}

is_safe_header = re.compile(r"[\w-]+:[ -~]*", re.ASCII).fullmatch


class Rejection(Exception):
    """An HTTP error for the client. `body` is the upstream's own, if the client can read that."""

    def __init__(self, error: ErrorInfo, body: bytes | None = None) -> None:
        self.error = error
        self.body = body
        self.headers: dict[str, str] = {}


def rejection(status: int, code: str, message: str) -> Rejection:
    """Return the `Rejection` for a fault that was found on this side."""
    kind = ErrorKind.SERVER if status >= 500 else _KINDS.get(status, ErrorKind.INVALID_REQUEST)
    return Rejection(ErrorInfo(kind, message, retryable=status >= 500, status=status, code=code))


def broken(cause: BaseException) -> Rejection:
    """Return the `Rejection` for an upstream that could not be reached or waited for."""
    status = 504 if isinstance(cause, TimeoutError) else 502
    if isinstance(cause, Interrupted):
        return rejection(max(status, 503), cause.code, str(cause))
    if isinstance(cause, LimitExceeded):
        return Rejection(unreadable(cause, None))
    # Only the class is named, since the text can hold a URL with a key in it.
    message = f"the connection to the upstream failed ({type(cause).__name__})"
    return rejection(status, "disconnected", message)


def upstream_error(
    upstream: Upstream,
    client: ProtocolName,
    status: int,
    headers: Mapping[str, str],
    body: bytes,
    request: bytes | None = None,
) -> Rejection:
    """Return the `Rejection` for an upstream's status other than success, without its key."""
    if status < 400:
        message = f"the upstream answered HTTP {status}, and redirects are not followed"
        return rejection(502, "upstream_redirect", message)
    body = upstream.secrets.redact_bytes(body)
    error = read_error(body, status, headers, request=request)
    is_readable = upstream.protocol == client and _has_own_shape(error, client)
    return Rejection(error, body if is_readable else None)


def was_turned_away(error: ErrorInfo) -> bool:
    """Whether an error status says that no work began. A proxy's own 503 page does not."""
    if error.status in (503, 529):
        return isinstance(error.native, dict) and "error" in error.native
    return error.status in (401, 402, 403, 404, 405, 429)


def passed_headers(
    upstream: Mapping[str, str], losses: list[Loss], retry_after: float | None = None
) -> dict[str, str]:
    """Return the headers that a client gets about its upstream.

    They hold the advice on retrying, the request id under each SDK's name, and the loss codes.
    """
    headers = {} if retry_after is None else {"retry-after": str(ceil(retry_after))}
    for name in _advice_among(tuple(upstream)):
        if is_safe_header(f"{name}:{upstream[name]}"):
            headers[name.lower()] = upstream[name]
    if (found := request_id(upstream)) and found.isascii():
        headers["x-request-id"] = headers["request-id"] = found
    if losses:
        # Paths hold the client's text and have no bound, so only codes and counts go here.
        counts = Counter([loss.code for loss in losses])
        headers["x-deltawire-losses"] = ", ".join([f"{code}={n}" for code, n in counts.items()])
    return headers


@lru_cache(maxsize=32)  # An upstream sends the same names each time.
def _advice_among(names: tuple[str, ...]) -> list[str]:
    return [name for name in names if name.lower().startswith(ADVICE_HEADERS)]


def _has_own_shape(error: ErrorInfo, protocol: ProtocolName) -> bool:
    """Whether the upstream's error body is one that this protocol's clients read rightly."""
    theirs, ours = error.native, write_error(error, protocol)[1]
    if not (isinstance(theirs, dict) and isinstance(theirs.get("error"), dict)):
        return False
    # Agents compact on an overflow, but only if it is worded as their own vendor words it.
    is_reworded = error.kind is ErrorKind.CONTEXT_OVERFLOW or crowded_window(error)
    return theirs.get("type") == ours.get("type") and not is_reworded
