"""Everything about a live stream but its I/O, for `stream`, `astream` and their kin.

A driver in `blocking.py` or `asynchronous.py` reads the source, and uses a `Tracker` in this order:

    attach                   once the response is there
    feeder                   for the function that takes each chunk
    note                     with the events up to the first delta, and with the last ones
    end                      if the body ends or breaks before the stream's last event
    finish                   when the response has been closed
    raise_unless_completed   so that a cut or failed stream cannot pass for success

An error status takes the same course. Its body is gathered and becomes a failed `StreamEnded`.

This is apart from `Exchange` since a wrapper has no request or upstream, and must be light to
import. The functions at the end call a user's `on_summary`, and `Transport` uses them too.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from inspect import isawaitable, iscoroutine, iscoroutinefunction
from time import monotonic
from typing import TYPE_CHECKING

from deltawire._base.enums import Limits, ProtocolName, State
from deltawire._base.errors import (
    Interrupted,
    StreamDisconnected,
    StreamFailed,
    misused,
    unknown_option,
)
from deltawire._core import AudioDelta, Delta, Event, StreamEnded, ToolCallStarted
from deltawire._engine.decoder import Decoder, EndingOptions, requested_limit
from deltawire._exchange.deadlines import error_buffer
from deltawire._exchange.summary import Summary, log_unknown_events, summarize
from deltawire._http.sources import Body
from deltawire._model.result import Result
from deltawire._servers.errors import add_headers, read_error

if TYPE_CHECKING:
    from deltawire._engine.filters.adapters import FilteredDecoder
    from deltawire._engine.filters.base import Filter


OnSummary = Callable[[Summary], object]

_CANNOT_AWAIT = (
    "on_summary is async, and a sync client or stream cannot await it: pass a plain function"
)


_OUTPUT = (Delta, AudioDelta, ToolCallStarted)


class Options(EndingOptions, total=False):
    """The options of every wrapper."""

    limits: Limits | None
    keep_text: bool
    think_tags: bool
    fields: bool
    filters: "Sequence[Filter] | None"
    started_at: float | None
    on_summary: OnSummary | None


def closed_early() -> Interrupted:
    """Return the cause for a stream whose reader closed it, or was cancelled."""
    return Interrupted("closed_early", "the reader left before the end of the stream")


def _misplaced_option(unknown: dict[str, object]) -> Exception:
    """Return the error for options that a wrapper does not take."""
    if timeouts := unknown.keys() & {"idle_timeout", "total_timeout"}:
        return TypeError(
            f"only astream, acollect and atap take {min(timeouts)}: "
            "a blocking read has its HTTP client's timeout"
        )
    return unknown_option(unknown, Options.__annotations__)


class Tracker:
    """Decodes one response, times it and gives the verdict."""

    __slots__ = (
        "_cause",
        "_ended_at",
        "_error_body",
        "_started_at",
        "_without_limit",
        "body",
        "closed",
        "decoder",
        "ending",
        "first_delta",
        "is_tap",
        "lingers",
        "on_summary",
    )

    def __init__(
        self,
        protocol: ProtocolName | None,
        is_tap: bool,
        *,
        limits: Limits | None = None,
        keep_text: bool | None = None,
        think_tags: bool = True,
        output_limit: int | None = None,
        states_stop_reason: bool = True,
        failure_signs: Sequence[str] = (),
        fields: bool = False,
        filters: "Sequence[Filter] | None" = None,
        started_at: float | None = None,
        on_summary: OnSummary | None = None,
        **unknown: object,
    ) -> None:
        if unknown:
            raise _misplaced_option(unknown)
        check_callable(on_summary)
        keep_text = not is_tap if keep_text is None else keep_text
        if filters and (is_tap or not keep_text):
            raise ValueError(
                "a tap's bytes pass untouched, so it takes no filters: use a Translator"
                if is_tap
                else "filters compare whole texts, so they need keep_text=True"
            )
        if fields and is_tap:
            raise ValueError("a tap yields bytes, so it has no fields: use stream or astream")
        decoder = Decoder(
            protocol,
            limits=limits,
            keep_text=keep_text,
            think_tags=think_tags,
            output_limit=output_limit,
            states_stop_reason=states_stop_reason,
            failure_signs=failure_signs,
            fields=fields and not filters,
        )
        self.decoder: Decoder | FilteredDecoder = decoder
        if filters and fields:
            from deltawire._engine.filters.display import FilteredFieldDecoder

            self.decoder = FilteredFieldDecoder(decoder, filters, limits)
        elif filters:
            from deltawire._engine.filters import adapters

            self.decoder = adapters.FilteredDecoder(decoder, filters)
        # What `attach` needs to give the decoder the limit of the response's own request.
        self._without_limit = (
            (decoder, protocol, states_stop_reason, failure_signs) if output_limit is None else None
        )
        self.is_tap = is_tap
        self.body: Body | None = None
        self.first_delta: float | None = None
        self.ending: StreamEnded | None = None
        self.lingers = self.closed = False
        self._started_at = monotonic() if started_at is None else started_at
        self._ended_at: float | None = None
        self.on_summary = on_summary
        self._cause: BaseException | None = None

    @property
    def has_error_status(self) -> bool:
        return self.body is not None and not 200 <= (self.body.status or 200) < 300

    def attach(self, body: Body) -> Body:
        self.body = body
        if self.has_error_status:
            self._error_body = error_buffer(monotonic())
        elif body.sent and self._without_limit and isinstance(body.sent, bytes | str):
            # Some servers call a reply finished at its token limit, and only the request shows it.
            decoder, protocol, states_stop_reason, signs = self._without_limit
            limit = partial(requested_limit, body.sent, protocol)
            decoder._expect(limit, states_stop_reason, tuple(signs or ()))
        return body

    def feeder(self) -> Callable[[bytes], list[Event]]:
        """Return the function that takes each chunk and returns its events."""
        return self._feed_error if self.has_error_status else self.decoder.feed

    def note(self, events: list[Event]) -> bool:
        """Take the time of the first delta and of the end. Return whether to stop reading.

        A tap reads on after a fault that this side found, since it must not lose bytes.
        """
        if self.first_delta is None and any(isinstance(event, _OUTPUT) for event in events):
            self.first_delta = monotonic() - self._started_at
        ending = events[-1]
        if type(ending) is not StreamEnded:
            return False
        self.ending, self._ended_at = ending, monotonic()
        if ending.error and self.body:
            add_headers(ending.error, self.body.headers)
        # When it is this side that finds fault, the upstream may have much more to say.
        self.lingers = not self.has_error_status and not (
            ending.error and ending.error.native is None
        )
        return self.lingers or not self.is_tap

    def end(self, cause: BaseException | None) -> list[Event]:
        """Return the last events of a body that has ended, or has broken with this cause."""
        self._cause = cause
        events = self._fail() if self.has_error_status else self.decoder.close(cause)
        if events:
            self.note(events)
            self.lingers = False
        return events

    def finish(self) -> None:
        """Settle a stream that was left early, and log the events that it did not know."""
        if self.ending is None:
            self.end(closed_early())
        log_unknown_events(self.decoder.result)

    def raise_unless_completed(self) -> None:
        if self.ending is None or self.ending.state is not State.COMPLETED:
            result = self.decoder.result
            failure = StreamFailed if result.state is State.FAILED else StreamDisconnected
            raise failure(result) from self._cause

    def summary(self) -> Summary:
        body = self.body or Body(None)
        return summarize(
            self.decoder.result,
            endpoint=body.endpoint,
            status=body.status,
            headers=body.headers,
            time_to_first_delta=self.first_delta,
            duration=(self._ended_at or monotonic()) - self._started_at,
        )

    def _feed_error(self, chunk: bytes) -> list[Event]:
        if self.ending is not None:
            return []
        return self._fail() if self._error_body.add(chunk, monotonic()) else []

    def _fail(self) -> list[Event]:
        assert self.body is not None
        return self.decoder.fail(read_error(bytes(self._error_body.data), self.body.status))


class Tracked:
    """What every stream and tap tells about itself, during and after its life."""

    __slots__ = ("_tracker",)

    _tracker: Tracker

    @property
    def result(self) -> Result:
        """What has arrived so far."""
        return self._tracker.decoder.result

    @property
    def summary(self) -> Summary:
        """How the stream has gone so far, in a form that is safe to log."""
        return self._tracker.summary()

    @property
    def status(self) -> int | None:
        """The HTTP status, if the source is a response."""
        return self._tracker.body.status if self._tracker.body else None

    @property
    def headers(self) -> Mapping[str, str]:
        """The response's headers, or an empty mapping if the source is no response."""
        return self._tracker.body.headers if self._tracker.body else {}


# Calling a user's `on_summary`.


def check_callable(on_summary: OnSummary | None) -> None:
    """Raise TypeError unless this is a function or None."""
    if not (on_summary is None or callable(on_summary)):
        raise misused("on_summary", "a function", on_summary)


def check_blocking(on_summary: OnSummary | None) -> None:
    """Raise TypeError for an async function, before a blocking request is made."""
    if on_summary is None:
        return
    if iscoroutinefunction(on_summary) or iscoroutinefunction(type(on_summary).__call__):
        raise TypeError(_CANNOT_AWAIT)


def report(on_summary: OnSummary, summary: Summary) -> None:
    """Call `on_summary` from blocking code. Raises TypeError if its result needs awaiting.

    `check_blocking` cannot see that a lambda returns a coroutine.
    """
    if _needs_awaiting(result := on_summary(summary)):
        if iscoroutine(result):
            result.close()
        raise TypeError(_CANNOT_AWAIT)


async def areport(on_summary: OnSummary, summary: Summary) -> None:
    """Call the function and await its result, even for a request that was cancelled."""
    result = on_summary(summary)
    if isawaitable(result) and _needs_awaiting(result):
        import anyio  # The blocking wrappers, which share this module, start faster without it.

        with anyio.CancelScope(shield=True):
            await result


def _needs_awaiting(result: object) -> bool:
    """Whether a result must be awaited. A task or future runs by itself, and need not be."""
    return isawaitable(result) and not hasattr(result, "add_done_callback")
