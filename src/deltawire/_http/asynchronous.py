"""`astream`, `acollect` and `atap`: the engine over an async source, on asyncio or trio."""

import weakref
from asyncio import current_task
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from inspect import isasyncgen, isawaitable
from time import monotonic
from typing import TYPE_CHECKING, Any, Generic, NoReturn, Self, TypeVar, Unpack

import anyio

from deltawire._base.enums import ProtocolName
from deltawire._base.errors import Interrupted
from deltawire._base.settings import NUMBER, Rule, check, optional
from deltawire._core import Event, StreamEnded
from deltawire._exchange.deadlines import BoundedBody, Deadlines, error_buffer, linger_buffer
from deltawire._http.async_sources import async_body
from deltawire._http.read_timer import ReadTimer
from deltawire._http.sources import Body, error_response, not_a_source
from deltawire._http.tracker import Options, Tracked, Tracker, areport, closed_early
from deltawire._model.result import Result

# A reasoning model can think for minutes before its first byte.
IDLE_TIMEOUT = 300.0
TOTAL_TIMEOUT = 3600.0
MAX_CLOSE_SECONDS = 5.0

_TIMEOUT = optional(Rule("a positive number or None", lambda v: NUMBER.fits(v) and v > 0))

Item = TypeVar("Item")


class AsyncOptions(Options, total=False):
    """The options of the async wrappers."""

    idle_timeout: float | None
    total_timeout: float | None


class AsyncStream(Tracked, Generic[Item]):
    """The async form of `Stream`. Cancelling a read also closes the response."""

    # As a slot, `__anext__` can be the generator's own, which saves a Python call for each item.
    # Pyright would take the slot for an attribute, and the stream for no iterator.
    if TYPE_CHECKING:

        def __anext__(self) -> Awaitable[Item]: ...

    else:
        __slots__ = ("__anext__", "__weakref__", "_driver", "_items")

    def __init__(
        self,
        source: object,
        protocol: ProtocolName | None,
        is_tap: bool,
        *,
        idle_timeout: float | None = IDLE_TIMEOUT,
        total_timeout: float | None = TOTAL_TIMEOUT,
        **options: Unpack[Options],
    ) -> None:
        self._tracker = Tracker(protocol, is_tap, **options)
        check(_TIMEOUT, idle_timeout=idle_timeout, total_timeout=total_timeout)
        timer = ReadTimer(Deadlines(monotonic(), idle_timeout, total_timeout))
        self._driver = _AsyncDriver(source, self, timer)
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
            self._driver.timer.interrupt(closed_early())
            return
        try:
            await self._driver.linger()
        finally:
            await self._items.aclose()
            await self._driver.close()


def astream(
    source: object, protocol: ProtocolName | None = None, **options: Unpack[AsyncOptions]
) -> AsyncStream[Event]:
    """The async form of `stream`, with an `idle_timeout` and a `total_timeout` in seconds.

    The first is the longest wait for bytes, and the second the longest life of the stream. None
    lifts either. The one that passes is the `code` of the `StreamDisconnected`'s error.

    It runs on asyncio and trio, awaits an async `on_summary`, and reads a blocking file or iterator
    in a worker thread.
    """
    return AsyncStream(source, protocol, is_tap=False, **options)


def atap(
    source: object, protocol: ProtocolName | None = None, **options: Unpack[AsyncOptions]
) -> AsyncStream[bytes]:
    """The async form of `tap`."""
    return AsyncStream(source, protocol, is_tap=True, **options)


async def acollect(
    source: object, protocol: ProtocolName | None = None, **options: Unpack[AsyncOptions]
) -> Result:
    """The async form of `collect`."""
    async with astream(source, protocol, **options) as events:
        async for _ in events:
            pass
    return events.result


class _AsyncDriver:
    """The async form of `blocking._Driver`, which also keeps the deadlines."""

    __slots__ = ("_source", "_stream", "_tracker", "timer")

    def __init__(self, source: Any, stream: AsyncStream[Any], timer: ReadTimer) -> None:
        self._source, self._tracker, self.timer = source, stream._tracker, timer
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
                response = await self.timer.in_scope(send)
            except BaseException as error:
                if (response := error_response(error)) is None:
                    self._tracker.end(error)
                    await self.close()
                    if isinstance(error, Interrupted):
                        self._tracker.raise_unless_completed()
                    raise
            if (body := async_body(response)) is None:
                raise not_a_source(self._source)
            body.closers.append(request.pop_all().aclose)
        return self._tracker.attach(body)

    async def items(self) -> AsyncGenerator[Any, None]:
        tracker, timer, deadlines = self._tracker, self.timer, self.timer.deadlines
        try:
            body = await self.open()
            if tracker.has_error_status:
                deadlines.idle = min(deadlines.idle, error_buffer(0).seconds)
            timer.start(body.chunks.__anext__)
            read, loop = timer.next_chunk, timer.loop
            feed, is_tap, untimed = tracker.feeder(), tracker.is_tap, True
            done = False
            while not done:
                try:
                    # This is `timer.read` written out: the call would add an eighth to each chunk.
                    deadlines.heard = now = monotonic()
                    if now >= deadlines.end:
                        raise timer.reason()
                    timer.waiter = current_task(loop) if loop else None
                    chunk = await read()
                except BaseException as error:
                    events = tracker.end(timer.blame(error))
                    chunk, done = b"", True
                else:
                    timer.waiter = None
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
        tracker, rest = self._tracker, b""
        if tracker.lingers and tracker.body:
            tracker.lingers = False
            rest = await read_bounded(tracker.body, linger_buffer(monotonic()))
            tracker.decoder.feed(rest)
        return rest

    async def close(self) -> None:
        tracker = self._tracker
        if not tracker.closed:
            tracker.closed, tracker.lingers = True, False
            self.timer.stop()
            # A generator that was cancelled would from now on look like one that had finished.
            if stream := self._stream():
                stream.__anext__ = self._repeat_verdict  # type: ignore[method-assign]
            async with AsyncExitStack() as steps:
                steps.push_async_callback(self._finish)
                if tracker.body:
                    close_on_exit(tracker.body, steps)

    async def _finish(self) -> None:
        tracker = self._tracker
        tracker.finish()
        if tracker.on_summary:
            await areport(tracker.on_summary, tracker.summary())

    async def _repeat_verdict(self) -> NoReturn:
        """Stand in for `__anext__` once closed, so that reading on raises what the end did."""
        self._tracker.raise_unless_completed()
        raise StopAsyncIteration


async def read_bounded(body: Body, bounded: BoundedBody) -> bytes:
    """Return as much of a body as comes within the bounds, and before any error."""
    with suppress(Exception), anyio.move_on_after(bounded.seconds):
        async for chunk in body.chunks:
            if bounded.add(chunk, monotonic()):
                break
    return bytes(bounded.data)


def close_on_exit(body: Body, stack: AsyncExitStack) -> None:
    """Have a body closed when the stack is left, even by cancellation."""
    for close in reversed(body.closers):
        stack.push_async_callback(_despite_cancellation, close)


async def _despite_cancellation(close: Callable[[], Any]) -> None:
    reader = getattr(close, "__self__", None)
    if isasyncgen(reader) and reader.ag_frame is None:
        return  # It has run to its end, as most have. A cancel scope costs as much as many frames.
    with anyio.move_on_after(MAX_CLOSE_SECONDS, shield=True):
        if isawaitable(closing := close()):
            await closing
