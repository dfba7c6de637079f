"""The upstream's side of one request, over aiohttp."""

import asyncio
import re
import zlib
from collections.abc import Iterator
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
from deltawire.live._async_sources import unread_by_aiohttp
from deltawire.live._inflate import ENCODINGS, Inflater
from deltawire.live._sources import encoding_of
from deltawire.live._tracker import (
    LINGER_SECONDS,
    MAX_ERROR_BYTES,
    MAX_ERROR_SECONDS,
    MAX_LINGER_BYTES,
)

Response = aiohttp.ClientResponse
# The failures that come before any byte of a request is sent.
NOT_CONNECTED = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)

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
        # aiohttp would take a gzip body that lacks its trailer for a whole one.
        auto_decompress=False,
    )


class Body:
    """A response's bytes without their encoding. A read that is cancelled loses none."""

    __slots__ = ("_content", "_inflater", "_pieces", "read")

    def __init__(self, response: Response) -> None:
        self._content = response.content
        self._inflater = Inflater() if encoding_of(response) in ENCODINGS else None
        self._pieces: Iterator[bytes] = iter(())
        self.read = self._inflated if self._inflater else self._content.readany

    def unread(self) -> Iterator[bytes]:
        """What had arrived when a read failed."""
        data = unread_by_aiohttp(self._content)
        with suppress(zlib.error):
            yield from self._inflater.feed(data) if self._inflater else [data]

    async def _inflated(self) -> bytes:
        assert self._inflater is not None
        while not (piece := next(self._pieces, b"")):
            if not (chunk := await self._content.readany()):
                self._inflater.close()
                break
            self._pieces = self._inflater.feed(chunk)
        return piece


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
    body, read = bytearray(), Body(response).read
    while chunk := await read():
        watch.heard = monotonic()
        body += chunk
        if len(body) > MAX_REPLY_BYTES:
            raise LimitExceeded("max_stream_bytes", MAX_REPLY_BYTES)
    return bytes(body)


async def read_rest(body: Body, seconds: float, limit: int) -> bytes:
    """As much of the body as comes within the bounds."""
    rest = bytearray()
    with suppress(Exception):
        async with asyncio.timeout(seconds):
            while len(rest) < limit and (chunk := await body.read()):
                rest += chunk
    return bytes(rest)


async def linger(body: Body) -> bytes:
    """Wait a moment for the end of the body, which lets the connection be used again."""
    return await read_rest(body, LINGER_SECONDS, MAX_LINGER_BYTES)


async def refused(response: Response, upstream: Upstream, protocol: str) -> Failure:
    """The failure for a status other than success."""
    if response.status < 400:
        message = f"the upstream answered HTTP {response.status}, and redirects are not followed"
        return refusal(502, "upstream_redirect", message)
    body = upstream.censor(await read_rest(Body(response), MAX_ERROR_SECONDS, MAX_ERROR_BYTES))
    error = read_error(body, response.status, response.headers)
    headers = passed_headers(response)
    if error.retry_after is not None and "retry-after" not in response.headers:
        headers.append((b"retry-after", b"%d" % ceil(error.retry_after)))
    readable = upstream.protocol == protocol and _has_own_shape(error, protocol)
    return Failure(error, headers, body if readable else None)


def was_turned_away(error: ErrorInfo) -> bool:
    """Whether an error status says that no work began. A proxy's own 503 page does not."""
    if error.status in (503, 529):
        return isinstance(error.native, dict) and "error" in error.native
    return error.status in (401, 402, 403, 404, 405, 429)


def _has_own_shape(error: ErrorInfo, protocol: str) -> bool:
    theirs, ours = error.native, write_error(error, protocol)[1]
    if not (isinstance(theirs, dict) and isinstance(theirs.get("error"), dict)):
        return False
    # Agents compact on an overflow, but only if it is worded as their own vendor words it.
    return theirs.get("type") == ours.get("type") and error.kind is not ErrorKind.CONTEXT_OVERFLOW
