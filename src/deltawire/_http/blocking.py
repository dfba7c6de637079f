"""`stream`, `collect` and `tap`: the engine over a source whose reads block."""

from collections import deque
from collections.abc import Awaitable, Generator, Iterator
from contextlib import ExitStack, suppress
from time import monotonic
from typing import Any, Generic, Self, TypeVar, Unpack

from deltawire._base.enums import ProtocolName
from deltawire._core import Event, StreamEnded
from deltawire._exchange.deadlines import linger_buffer
from deltawire._http.sources import Body, blocking_body, error_response, not_a_source
from deltawire._http.tracker import Options, Tracked, Tracker, check_blocking, report
from deltawire._model.result import Result

Item = TypeVar("Item")


class Stream(Tracked, Generic[Item]):
    """The events of one response or, for a tap, its bytes. Leaving `with` closes the response.

    `result` and `summary` describe what has arrived, and `status` and `headers` are the upstream's.
    """

    __slots__ = ("_driver", "_items")

    def __init__(self, source: object, tracker: Tracker) -> None:
        check_blocking(tracker.on_summary)
        self._tracker = tracker
        # The generator does not refer back to this object, so dropping it closes the response.
        self._driver = _Driver(source, tracker)
        self._items = self._driver.items()

    def __iter__(self) -> Iterator[Item]:
        if self._tracker.closed:
            self._tracker.raise_unless_completed()
        return self._items

    def __next__(self) -> Item:
        return next(iter(self))

    def __enter__(self) -> Self:
        self._driver.open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the response. A stream that has not ended yet becomes disconnected."""
        try:
            self._driver.linger()
        finally:
            self._items.close()
            self._driver.close()


def stream(
    source: object, protocol: ProtocolName | None = None, **options: Unpack[Options]
) -> Stream[Event]:
    """Yield events as they arrive, then raise a `StreamError` unless the stream completed.

    `source` is one of these:

    - A response of httpx, httpx2, requests (`stream=True`) or urllib, or httpx-sse's `EventSource`.
      The async forms also take aiohttp's.
    - An OpenAI or Anthropic SDK's `with_streaming_response`, or its unread `Stream`.
    - A request that is sent by entering it, such as `client.stream(...)`. An SDK's error for a bad
      status becomes `StreamFailed`. If no response comes, the client's own error is raised.
    - A binary file, bytes, or an iterable of bytes. A file is left open.

    `filters` mask text or refuse calls. `on_summary` is called once with the `Summary`, however the
    stream ends, and `started_at` is the `time.monotonic()` from which its times count. The other
    options are those of `Decoder`. `output_limit` defaults to the limit in the response's own
    request, which httpx, requests and the SDKs keep.

    Content encodings are undone, though any but gzip and deflate need the client's support. A Chat
    stream can complete without `[DONE]` only if its body is known to have ended cleanly, which is
    not so where the client hides the trailer of its compression.

    After the last event the body is read a little further, so that the connection can be reused. A
    reader that leaves early ends the stream as disconnected, with the code `closed_early`.
    """
    return Stream(source, Tracker(protocol, is_tap=False, **options))


def tap(
    source: object, protocol: ProtocolName | None = None, **options: Unpack[Options]
) -> Stream[bytes]:
    """Yield the body's bytes as they arrive, then raise as `stream` does. No text is kept.

    Every chunk passes unchanged, including an error's body and frames that cannot be read. So a tap
    takes neither `fields` nor `filters`. Pass `keep_text=True` to have the text in its result.

    On a plain iterable or HTTP/2 the wait after the last event cannot be bounded, and the source is
    read until it ends.
    """
    return Stream(source, Tracker(protocol, is_tap=True, **options))


def collect(
    source: object, protocol: ProtocolName | None = None, **options: Unpack[Options]
) -> Result:
    """Return the result of a completed stream, or raise a `StreamError` that holds it."""
    with stream(source, protocol, **options) as events:
        deque(events, maxlen=0)
    return events.result


def finish(awaitable: Awaitable[Item]) -> Item:
    """Run a coroutine that blocks wherever it would wait, and return its value."""
    try:
        awaitable.send(None)  # type: ignore[attr-defined]
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    raise AssertionError("a blocking coroutine suspended")


def linger(body: Body) -> bytes:
    """Read what follows a stream's last event, if that can be done without hanging."""
    rest = linger_buffer(monotonic())
    if body.read_timeout:
        with suppress(Exception), body.read_timeout(rest.seconds):
            any(rest.add(chunk, monotonic()) for chunk in body.chunks)
    return bytes(rest.data)


class _Driver:
    """Reads one source into its tracker. It is apart from `Stream` so as not to keep that alive."""

    __slots__ = ("_source", "_tracker")

    def __init__(self, source: Any, tracker: Tracker) -> None:
        self._source, self._tracker = source, tracker
        if body := blocking_body(source):
            tracker.attach(body)

    def open(self) -> Body:
        """Return the body, first sending the request if the source is one."""
        if self._tracker.body:
            return self._tracker.body
        with ExitStack() as request:
            try:
                response = request.enter_context(self._source)
            except BaseException as error:
                if (response := error_response(error)) is None:
                    self._tracker.end(error)
                    self.close()
                    raise
            if (body := blocking_body(response)) is None:
                raise not_a_source(self._source)
            body.closers.append(request.pop_all().close)
        return self._tracker.attach(body)

    def items(self) -> Generator[Any, None, None]:
        """Yield the events or chunks, close the source, and raise unless the stream completed."""
        tracker = self._tracker
        try:
            chunks = self.open().chunks
            feed, is_tap, untimed = tracker.feeder(), tracker.is_tap, True
            done = False
            while not done:
                try:
                    chunk = next(chunks)
                except Exception as error:
                    events = tracker.end(None if isinstance(error, StopIteration) else error)
                    chunk, done = b"", True
                else:
                    events = feed(chunk)
                    if events and (untimed or type(events[-1]) is StreamEnded):
                        done = tracker.note(events)
                        untimed = tracker.first_delta is None
                if not is_tap:
                    yield from events
                elif chunk:
                    yield chunk
            if is_tap and tracker.lingers and not self.open().read_timeout:
                # The wait cannot be bounded here, and a tap must not lose bytes.
                with suppress(Exception):
                    yield from chunks
            elif (rest := self.linger()) and is_tap:
                yield rest
        finally:
            self.close()
        tracker.raise_unless_completed()

    def linger(self) -> bytes:
        """Read and return what follows the last event, once, so the connection can be reused."""
        tracker, rest = self._tracker, b""
        if tracker.lingers and tracker.body:
            tracker.lingers = False
            rest = linger(tracker.body)
            tracker.decoder.feed(rest)
        return rest

    def close(self) -> None:
        tracker = self._tracker
        if not tracker.closed:
            tracker.closed, tracker.lingers = True, False
            with ExitStack() as steps:
                steps.callback(self._finish)
                for close in reversed(tracker.body.closers if tracker.body else ()):
                    steps.callback(close)

    def _finish(self) -> None:
        tracker = self._tracker
        tracker.finish()
        if tracker.on_summary:
            report(tracker.on_summary, tracker.summary())
