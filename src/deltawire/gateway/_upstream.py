"""The upstream's side of one request, over aiohttp."""

import asyncio
import re
from contextlib import suppress
from math import ceil
from time import monotonic

import aiohttp

from deltawire._diagnosis import read_error, request_id
from deltawire._errors import ErrorInfo, ErrorKind, LimitExceeded, unreadable
from deltawire._translator import write_error
from deltawire._vocabulary import Limits
from deltawire.gateway._client import Failure, refusal
from deltawire.gateway._config import Config, Upstream
from deltawire.gateway._watch import Interrupted, Watch
from deltawire.live._tracker import (
    LINGER_SECONDS,
    MAX_ERROR_BYTES,
    MAX_ERROR_SECONDS,
    MAX_LINGER_BYTES,
)

Response = aiohttp.ClientResponse

MAX_REPLY_BYTES = Limits().max_stream_bytes
# The only headers of a client that go upstream, and only to one of its own protocol.
_FEATURE_HEADERS = (b"anthropic-version", b"anthropic-beta", b"openai-beta")
_ADVICE_HEADERS = (b"retry-after", b"x-should-retry", b"x-ratelimit-", b"anthropic-ratelimit-")
_SAFE_HEADER = re.compile(rb"[\w-]+:[ -~]*").fullmatch


def open_session(config: Config) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        # A cookie that one client's request earned must not travel with another's.
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(connect=config.connect_timeout),
    )


def headers_for(upstream: Upstream, protocol: str, asked: dict[bytes, bytes]) -> dict[str, str]:
    headers = {
        "content-type": "application/json",
        "accept-encoding": "identity",
        "user-agent": "deltawire",
        **upstream.headers,
    }
    if upstream.protocol == protocol:
        for name in _FEATURE_HEADERS:
            if name in asked and _SAFE_HEADER(b"%b:%b" % (name, asked[name])):
                headers[name.decode()] = asked[name].decode()
    return headers


def passed_headers(response: Response) -> list[tuple[bytes, bytes]]:
    """The upstream's request id, under each SDK's name for it, and its advice on retrying."""
    headers = [
        (lowered, value)
        for name, value in response.raw_headers
        if (lowered := name.lower()).startswith(_ADVICE_HEADERS)
    ]
    if found := request_id(response.headers):
        value = found.encode(errors="replace")
        headers += [(b"x-request-id", value), (b"request-id", value)]
    return [header for header in headers if _SAFE_HEADER(b"%b:%b" % header)]


def broken(cause: Exception) -> ErrorInfo:
    """The error for an upstream that could not be reached, or not be waited for any longer."""
    if isinstance(cause, Interrupted):
        return refusal(503 if cause.code == "shutdown" else 504, cause.code, str(cause)).error
    if isinstance(cause, LimitExceeded):
        return unreadable(cause, None)
    # Only the class is named, since the text can hold a URL with a key in it.
    message = f"the connection to the upstream failed ({type(cause).__name__})"
    return refusal(504 if isinstance(cause, TimeoutError) else 502, "disconnected", message).error


async def read_whole(response: Response, watch: Watch) -> bytes:
    body = bytearray()
    while chunk := await response.content.readany():
        watch.heard = monotonic()
        body += chunk
        if len(body) > MAX_REPLY_BYTES:
            raise LimitExceeded("max_stream_bytes", MAX_REPLY_BYTES)
    return bytes(body)


async def read_rest(response: Response, seconds: float, limit: int) -> bytes:
    """As much of the body as comes within the bounds."""
    rest = bytearray()
    with suppress(Exception):
        async with asyncio.timeout(seconds):
            while len(rest) < limit and (chunk := await response.content.readany()):
                rest += chunk
    return bytes(rest)


async def linger(response: Response) -> bytes:
    """Wait a moment for the end of the body, which lets the connection be used again."""
    return await read_rest(response, LINGER_SECONDS, MAX_LINGER_BYTES)


async def refused(response: Response, upstream: Upstream, protocol: str) -> Failure:
    """The failure for a status other than success."""
    if response.status < 400:
        message = f"the upstream answered HTTP {response.status}, and redirects are not followed"
        return refusal(502, "upstream_redirect", message)
    body = upstream.censor(await read_rest(response, MAX_ERROR_SECONDS, MAX_ERROR_BYTES))
    error = read_error(body, response.status, response.headers)
    headers = passed_headers(response)
    if error.retry_after is not None and "retry-after" not in response.headers:
        headers.append((b"retry-after", b"%d" % ceil(error.retry_after)))
    readable = upstream.protocol == protocol and _has_own_shape(error, protocol)
    return Failure(error, headers, body if readable else None)


def _has_own_shape(error: ErrorInfo, protocol: str) -> bool:
    theirs, ours = error.native, write_error(error, protocol)[1]
    if not (isinstance(theirs, dict) and isinstance(theirs.get("error"), dict)):
        return False
    # Agents compact on an overflow, but only if it is worded as their own vendor words it.
    return theirs.get("type") == ours.get("type") and error.kind is not ErrorKind.CONTEXT_OVERFLOW
