"""The HTTP drivers of the tool loop."""

import time
from collections import deque
from collections.abc import AsyncGenerator, Generator, Mapping
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    aclosing,
    closing,
    nullcontext,
    suppress,
)
from typing import Any

import anyio
import httpx
from httpx_sse import aconnect_sse, connect_sse

from deltawire._core import Event
from deltawire._endpoints import endpoint_url, request_headers
from deltawire._errors import StreamError
from deltawire._json import dumps
from deltawire._vocabulary import Limits
from deltawire.live.asynchronous import IDLE_TIMEOUT, astream
from deltawire.live.blocking import stream
from deltawire.protocols._reader import Json
from deltawire.tools._course import Bounds, Course, Retrying, Transcript
from deltawire.tools._outcome import Outcome
from deltawire.tools._run import Runner
from deltawire.tools._runtime import BLOCKING, CONCURRENT, Runtime, finish
from deltawire.tools._toolbox import Toolbox, check_counts, check_seconds
from deltawire.tools._turns import check_chain, turns_of

LoopEvent = Event | Outcome | Retrying | Transcript
Request = Mapping[str, Any]

_TIMEOUT = httpx.Timeout(IDLE_TIMEOUT, connect=10.0)
# Each of these is also in the stream's result, which is where the course looks.
_FAULTS = (StreamError, httpx.RequestError)


class ToolLoop:
    """Sends a request, runs the calls in its response and repeats, until the model answers.

    Without a `client`, each run opens its own. A loop keeps nothing between runs.
    """

    def __init__(
        self,
        toolbox: Toolbox,
        protocol: str,
        base_url: str,
        *,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        client: httpx.Client | httpx.AsyncClient | None = None,
        chain: bool = False,
        max_turns: int = 10,
        max_retries: int = 2,
        max_retry_wait: float = 60.0,
        limits: Limits | None = None,
    ) -> None:
        check_counts(1, max_turns=max_turns)
        check_counts(0, max_retries=max_retries)
        check_seconds(max_retry_wait=max_retry_wait or None)
        self._toolbox, self._protocol, self._client = toolbox, protocol, client
        self._url = endpoint_url(base_url, protocol)
        self._headers = httpx.Headers(request_headers(protocol, api_key))
        self._headers.update({"content-type": "application/json", **(headers or {})})
        self._chain, self._limits = chain, limits
        self._bounds = Bounds(max_turns, max_retries, max_retry_wait)

    def run(self, request: Request, *, scope: str, context: Any = None) -> Transcript:
        """Return once the model has answered, or raise `LoopStopped`.

        `scope` names one caller's one task, and stays the same when that is retried.
        """
        course = self._begin(request, BLOCKING, scope, context)
        deque(self._events(course), maxlen=0)
        return course.transcript

    async def arun(self, request: Request, *, scope: str, context: Any = None) -> Transcript:
        """`run` for asyncio and Trio."""
        course = self._begin(request, CONCURRENT, scope, context)
        async for _ in self._async_events(course):
            pass
        return course.transcript

    def stream(
        self, request: Request, *, scope: str, context: Any = None
    ) -> AbstractContextManager[Generator[LoopEvent, None, None]]:
        """`run`, giving the streams' events, each `Outcome` and `Retrying`, and a `Transcript`."""
        return closing(self._events(self._begin(request, BLOCKING, scope, context)))

    def astream(
        self, request: Request, *, scope: str, context: Any = None
    ) -> AbstractAsyncContextManager[AsyncGenerator[LoopEvent, None]]:
        """`stream` for asyncio and Trio."""
        return aclosing(self._async_events(self._begin(request, CONCURRENT, scope, context)))

    def _begin(self, request: Request, runtime: Runtime, scope: str, context: Any) -> Course:
        wanted = httpx.Client if runtime is BLOCKING else httpx.AsyncClient
        if not isinstance(self._client, wanted | None):
            raise TypeError(f"this method needs the client to be an httpx.{wanted.__name__}")
        if self._chain:
            check_chain(self._protocol, request)
        turns = turns_of(self._protocol)
        first = {**request, "stream": True}
        first |= turns.replayable(first)
        given = list(request.get("tools") or ())
        names = {turns.name_of(definition) for definition in given}
        own = [
            d for d in self._toolbox.definitions(self._protocol) if turns.name_of(d) not in names
        ]
        if own:
            first["tools"] = given + own
        runner = Runner(self._toolbox._rules, runtime, scope, context)
        return Course(self._protocol, self._bounds, self._chain, runner, Transcript(first))

    def _post(self, course: Course) -> Json:
        body = dumps(course.transcript.request)
        return {
            "method": "POST",
            "url": self._url,
            "content": body,
            "headers": self._headers.copy(),
        }

    def _events(self, course: Course) -> Generator[LoopEvent, None, None]:
        given: Any = self._client
        with nullcontext(given) if given else httpx.Client(timeout=_TIMEOUT) as client:
            while not course.finished:
                time.sleep(course.delay)
                source = connect_sse(client, **self._post(course))
                events = stream(source, self._protocol, limits=self._limits)
                with suppress(*_FAULTS), events:
                    yield from events
                yield from finish(course.advance(events.result))

    async def _async_events(self, course: Course) -> AsyncGenerator[LoopEvent, None]:
        given: Any = self._client
        async with nullcontext(given) if given else httpx.AsyncClient(timeout=_TIMEOUT) as client:
            while not course.finished:
                await anyio.sleep(course.delay)
                source = aconnect_sse(client, **self._post(course))
                events = astream(source, self._protocol, limits=self._limits)
                with suppress(*_FAULTS):
                    async with events:
                        async for event in events:
                            yield event
                for notice in await course.advance(events.result):
                    yield notice
