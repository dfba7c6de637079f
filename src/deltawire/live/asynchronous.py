"""`astream`, `acollect` and `atap`: the engine over an async source, on asyncio or trio."""

import weakref
from asyncio import current_task
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from inspect import isawaitable
from time import monotonic
from typing import TYPE_CHECKING, Any, Generic, NoReturn, Self, TypeVar, Unpack

import anyio

from deltawire._core import Event, StreamEnded
from deltawire._result import Result
from deltawire.live._async_sources import async_body
from deltawire.live._deadlines import Deadlines
from deltawire.live._sources import Body, refused_response
from deltawire.live._tracker import (
    LINGER_SECONDS,
    MAX_ERROR_SECONDS,
    MAX_LINGER_BYTES,
    ClosedEarly,
    DeadlinePassed,
    Options,
    Tracked,
    Tracker,
)

# A reasoning model can think for minutes before its first byte.
IDLE_TIMEOUT = 300.0
TOTAL_TIMEOUT = 3600.0
MAX_CLOSE_SECONDS = 5.0

Item = TypeVar("Item")


class AsyncOptions(Options, total=False):
    idle_timeout: float | None
    total_timeout: float | None


class AsyncStream(Tracked, Generic[Item]):
    """The async form of `Stream`. Cancelling a read also closes the response."""

    # As a slot, `__anext__` can be the generator's own, which saves a Python call for each item.
    __slots__ = ("__anext__", "__weakref__", "_driver", "_items")

    if TYPE_CHECKING:

        def __anext__(self) -> Awaitable[Item]: ...

    def __init__(
        self,
        source: object,
        protocol: str | None,
        is_tap: bool,
        *,
        idle_timeout: float | None = IDLE_TIMEOUT,
        total_timeout: float | None = TOTAL_TIMEOUT,
        **options: Unpack[Options],
    ) -> None:
        self._tracker = Tracker(protocol, is_tap, **options)
        self._driver = _Driver(source, self, Deadlines(idle_timeout, total_timeout))
        self._items: AsyncGenerator[Item, None] = self._driver.items()
        self.__anext__ = self._items.__anext__  # type: ignore[method-assign]

    def __aiter__(self) -> Self:
        return self

    async def __aenter__(self) -> Self:
        await self._driver.open()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Close the response. A stream that has not ended yet becomes disconnected."""
        if getattr(self._items, "ag_running", False):
            # Another task is reading. It closes the response as it wakes.
            self._driver.deadlines.interrupt(ClosedEarly())
            return
        try:
            await self._driver.linger()
        finally:
            await self._items.aclose()
            await self._driver.close()


def astream(
    source: object, protocol: str | None = None, **options: Unpack[AsyncOptions]
) -> AsyncStream[Event]:
    """The async form of `stream`, with an `idle_timeout` and a `total_timeout` in seconds."""
    return AsyncStream(source, protocol, is_tap=False, **options)


def atap(
    source: object, protocol: str | None = None, **options: Unpack[AsyncOptions]
) -> AsyncStream[bytes]:
    """The async form of `tap`."""
    return AsyncStream(source, protocol, is_tap=True, **options)


async def acollect(
    source: object, protocol: str | None = None, **options: Unpack[AsyncOptions]
) -> Result:
    """The async form of `collect`."""
    async with astream(source, protocol, **options) as events:
        async for _ in events:
            pass
    return events.result


class _Driver:
    __slots__ = ("_source", "_stream", "_tracker", "deadlines")

    def __init__(self, source: Any, stream: AsyncStream[Any], deadlines: Deadlines) -> None:
        self._source, self._tracker, self.deadlines = source, stream._tracker, deadlines
        # The reference is weak so that dropping the stream closes the response.
        self._stream = weakref.ref(stream)
        if body := async_body(source):
            self._tracker.attach(body)

    async def open(self) -> Body:
        if self._tracker.body:
            return self._tracker.body
        async with AsyncExitStack() as request:
            send = partial(request.enter_async_context, self._source)
            try:
                response = await self.deadlines.in_scope(send)
            except BaseException as error:
                if (response := refused_response(error)) is None:
                    self._tracker.end(error)
                    await self.close()
                    if isinstance(error, DeadlinePassed | ClosedEarly):
                        self._tracker.raise_unless_completed()
                    raise
            if (body := async_body(response)) is None:
                raise TypeError(f"entering {type(self._source).__name__} gave no response")
            body.closers.append(request.pop_all().aclose)
        return self._tracker.attach(body)

    async def items(self) -> AsyncGenerator[Any, None]:
        tracker, deadlines = self._tracker, self.deadlines
        try:
            body = await self.open()
            if tracker.refused:
                deadlines.idle = min(deadlines.idle, MAX_ERROR_SECONDS)
            read, loop = deadlines.start(body.chunks.__anext__)
            feed, is_tap, untimed = tracker.feeder(), tracker.is_tap, True
            done = False
            while not done:
                try:
                    deadlines.since = now = monotonic()
                    if now >= deadlines.end:
                        raise deadlines.reason()
                    deadlines.waiter = current_task(loop) if loop else None
                    chunk = await read()
                except BaseException as error:
                    deadlines.waiter = None
                    events = tracker.end(deadlines.blame(error))
                    chunk, done = b"", True
                else:
                    deadlines.waiter = None
                    events = feed(chunk)
                    if events and (untimed or type(events[-1]) is StreamEnded):
                        done = tracker.note(events)
                        untimed = tracker.first_delta is None
                if not is_tap:
                    for event in events:
                        yield event
                elif chunk:
                    yield chunk
            if (rest := await self.linger()) and is_tap:
                yield rest
        finally:
            await self.close()
        tracker.raise_unless_completed()

    async def linger(self) -> bytes:
        """Read what follows the last event, for a moment at most."""
        tracker, rest = self._tracker, bytearray()
        if tracker.lingers and tracker.body:
            tracker.lingers = False
            with suppress(Exception), anyio.move_on_after(LINGER_SECONDS) as scope:
                async for chunk in tracker.body.chunks:
                    rest += chunk
                    if len(rest) > MAX_LINGER_BYTES or anyio.current_time() > scope.deadline:
                        break
            tracker.decoder.feed(rest)
        return bytes(rest)

    async def close(self) -> None:
        tracker = self._tracker
        if not tracker.closed:
            tracker.closed, tracker.lingers = True, False
            self.deadlines.stop()
            # A generator that was cancelled would from now on look like one that had finished.
            if stream := self._stream():
                stream.__anext__ = self._repeat_verdict  # type: ignore[method-assign]
            async with AsyncExitStack() as steps:
                steps.callback(tracker.finish)
                for close in reversed(tracker.body.closers if tracker.body else ()):
                    steps.push_async_callback(_despite_cancellation, close)

    async def _repeat_verdict(self) -> NoReturn:
        self._tracker.raise_unless_completed()
        raise StopAsyncIteration


async def _despite_cancellation(close: Callable[[], Any]) -> None:
    with anyio.move_on_after(MAX_CLOSE_SECONDS, shield=True):
        if isawaitable(closing := close()):
            await closing
