"""One request of an SDK to a `Transport`, and the response that it reads.

The SDK expects an httpx response, and an exchange gives a `Head` and then bytes. `respond` drives
the exchange up to its head, and returns a response whose body drives it further as the SDK reads.

A failure has to reach the SDK's user as an exception. A broken connection raises httpx's own error,
as it would with no `Transport`. Any other failed stream gets its protocol's error event, and then a
`ReadError`, since an SDK takes some of those events for ordinary ones.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from functools import lru_cache, partial
from time import monotonic
from typing import Any

from deltawire._base.enums import State
from deltawire._base.errors import StreamDisconnected, StreamFailed
from deltawire._exchange.answering import VerbatimAnswer
from deltawire._exchange.exchange import Exchange
from deltawire._exchange.steps import Head, Output, Phase
from deltawire._exchange.summary import with_error
from deltawire._exchange.upstream import HttpRequest
from deltawire._http.connections import Connections, library_of
from deltawire._http.drivers import adrive, drive, end_if_left
from deltawire._http.sdk_response import body_class, streamed_class
from deltawire._http.tracker import OnSummary, areport, report

# The body is handed on without its encoding, and an error may be added to it.
_FRAMING_HEADERS = (b"content-encoding", b"content-length", b"transfer-encoding")
_OWN_HEADERS = {"accept-encoding": "gzip", "user-agent": "deltawire"}


@lru_cache(maxsize=256)
def _address(library: Any, url: str) -> tuple[Any, dict[str, str]]:
    """Return an upstream's URL as httpx has it, and the headers that every request there has.

    Working them out takes a twentieth of a short call.
    """
    sample = library.Request("GET", url, headers=_OWN_HEADERS)
    return sample.url, dict(sample.headers)


class SdkCall:
    """All of a call but its waiting, which `BlockingSdkCall` and `AsyncSdkCall` add."""

    def __init__(
        self,
        exchange: Exchange,
        request: Any,
        connections: Connections,
        on_summary: OnSummary | None,
    ) -> None:
        self._exchange, self._request, self._connections = exchange, request, connections
        self._on_summary, self._library = on_summary, library_of(request)
        self._is_verbatim = isinstance(exchange.answering, VerbatimAnswer)
        self._upstream_response: Any = None
        exchange.record.is_summarized = on_summary is not None

    def _outgoing(self, request: HttpRequest) -> Any:
        """Return the httpx request to send: the SDK's own, or one made from the exchange's."""
        if self._is_verbatim:
            return self._request
        timeouts = dict(self._request.extensions.get("timeout", {}))
        if request.timeout:
            timeouts = dict.fromkeys(("connect", "write", "read", "pool"), request.timeout)
        (url, usual), content = _address(self._library, request.url), request.content
        # Of the SDK's request only its timeouts and trace go along, so its key cannot.
        headers = usual | request.headers
        if content is not None and "transfer-encoding" not in headers:
            headers["content-length"] = str(len(content))
        body = self._library.ByteStream(content or b"")
        outgoing = self._library.Request(
            request.method, url, headers=headers, stream=body, extensions={"timeout": timeouts}
        )
        outgoing.read()  # A user's own transport may ask for its `content`.
        if url.userinfo:
            return next(self._library.BasicAuth(url.username, url.password).auth_flow(outgoing))
        return outgoing

    def _response(self, head: Output, stream: type) -> Any:
        """Return the SDK's response for the exchange's head. `stream` is its body's base class."""
        assert isinstance(head, Head)
        # The SDK knows best what to make of a timeout, but it would send the request again.
        if head.status >= 400 and head.headers.get("x-should-retry") != "false":
            self._raise_connection_fault()
        headers: Any = head.headers
        theirs, extensions = self._upstream_response, {}
        if self._is_verbatim and theirs and theirs.status_code == head.status:
            headers = [h for h in theirs.headers.raw if h[0].lower() not in _FRAMING_HEADERS]
            extensions = theirs.extensions
        is_streamed = self._exchange.phase is Phase.STREAMING
        kind = streamed_class(self._library) if is_streamed else self._library.Response
        body = body_class(stream)(self)
        return kind(head.status, headers=headers, stream=body, extensions=extensions)

    def _raise_connection_fault(self) -> None:
        """Let a broken connection raise in the SDK just as it would with no `Transport`."""
        cause = self._exchange.cause
        if self._exchange.record.error and isinstance(cause, self._library.RequestError):
            raise cause

    def _raise_if_failed(self) -> None:
        """Raise at the end of a failed stream, whose error event the SDK may have passed over."""
        record = self._exchange.record
        if record.error and record.result and record.status == 200:
            result = with_error(record.result, record.error)
            failure = StreamFailed if result.state is State.FAILED else StreamDisconnected
            raise self._library.ReadError(str(record.error)) from failure(result)

    def _settle(self) -> OnSummary | None:
        """End an exchange that was left early. Return `on_summary`, but only the first time."""
        end_if_left(self._exchange)
        on_summary, self._on_summary = self._on_summary, None
        return on_summary


class BlockingSdkCall(SdkCall):
    """A call of a sync client."""

    def respond(self) -> Any:
        self._outputs = drive(self._exchange, self._send)
        try:
            return self._response(next(self._outputs), self._library.SyncByteStream)
        except BaseException:
            self.close()
            raise

    def chunks(self) -> Iterator[Output]:
        exchange = self._exchange
        try:
            for chunk in self._outputs:
                if exchange.cause and not exchange.output and exchange.record.status == 200:
                    self._raise_connection_fault()
                yield chunk
        finally:
            self.close()
        self._raise_if_failed()

    def close(self) -> None:
        if getattr(self._outputs, "gi_running", False):
            # Another thread is reading, and ends the call when that fails.
            self._exchange.attempts.stop()
            return self._upstream_response.close()  # type: ignore[no-any-return]
        try:
            if self._exchange.phase is Phase.LINGERING:
                for _ in self._outputs:
                    pass
        finally:
            self._outputs.close()
            if on_summary := self._settle():
                report(on_summary, self._exchange.record.as_summary(monotonic()))

    def _send(self, request: HttpRequest) -> AbstractContextManager[Any]:
        outgoing, seconds = self._outgoing(request), self._exchange.deadlines.output
        # In HTTP/2, a read that times out fails every request on its connection.
        if seconds and not self._connections.http2:
            timeouts = outgoing.extensions["timeout"]
            own = {step: timeouts.get(step) for step in ("connect", "write", "read")}
            timeouts |= {step: min(limit or seconds, seconds) for step, limit in own.items()}
            self._upstream_response = self._connections.send(outgoing)
            timeouts |= own  # httpx looks again when the body starts.
        else:
            self._upstream_response = self._connections.send(outgoing)
        return nullcontext(self._upstream_response)


class AsyncSdkCall(SdkCall):
    """A call of an async client."""

    async def respond(self) -> Any:
        self._outputs = adrive(self._exchange, self._send)
        try:
            return self._response(await anext(self._outputs), self._library.AsyncByteStream)
        except BaseException:
            await self.close()
            raise

    async def chunks(self) -> AsyncIterator[Output]:
        exchange = self._exchange
        try:
            async for chunk in self._outputs:
                if exchange.cause and not exchange.output and exchange.record.status == 200:
                    self._raise_connection_fault()
                yield chunk
        finally:
            await self._finish()
        self._raise_if_failed()

    async def close(self) -> None:
        if getattr(self._outputs, "ag_running", False):
            # Another task is reading, and ends the call when that fails.
            self._exchange.attempts.stop()
            return await self._upstream_response.aclose()  # type: ignore[no-any-return]
        await self._finish()

    async def _finish(self) -> None:
        """Hang up and report. The loop may be closing the driver too, if the stream was left."""
        try:
            if not getattr(self._outputs, "ag_running", False):
                await self._stop_driver()
        finally:
            if on_summary := self._settle():
                await areport(on_summary, self._exchange.record.as_summary(monotonic()))

    async def _stop_driver(self) -> None:
        try:
            if self._exchange.phase is Phase.LINGERING:
                async for _ in self._outputs:
                    pass
        finally:
            await self._outputs.aclose()

    def _send(self, request: HttpRequest) -> AbstractAsyncContextManager[Any]:
        return _OnEntry(partial(self._fetch, request))

    async def _fetch(self, request: HttpRequest) -> Any:
        self._upstream_response = await self._connections.asend(self._outgoing(request))
        return self._upstream_response


class _OnEntry(AbstractAsyncContextManager[Any]):
    """Awaits a function as it is entered.

    It is no generator, since a loop that ends might close that before the block is left.
    """

    def __init__(self, enter: Callable[[], Awaitable[Any]]) -> None:
        self._enter = enter

    async def __aenter__(self) -> Any:
        return await self._enter()

    async def __aexit__(self, *exception: object) -> None:
        pass
