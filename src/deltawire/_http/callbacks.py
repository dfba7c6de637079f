"""The driver of an exchange on asyncio's callbacks. A chunk passes with no task switch or future.

Three things call in, and each tells the exchange and then calls `advance`:

    the client     on_request, unblock, leave
    the upstream   on_head, on_data, on_end
    one timer      _tick, for deadlines and heartbeats

Nothing here waits. While the client is behind, output stays in the exchange and the upstream is
paused. Work that does wait, for the store or a key hook, runs as the one `_job`, and output stays
behind it too. A large body is converted by a job in a thread. An exchange is not safe for two
threads, so until that job ends, whatever else would touch the exchange is postponed.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from math import inf
from time import monotonic
from typing import Any, Protocol

from deltawire._base.errors import Interrupted
from deltawire._exchange.answers import rejection
from deltawire._exchange.descriptions import Inquiry
from deltawire._exchange.exchange import Exchange
from deltawire._exchange.steps import FetchToken, Head, Load, Output, Phase, Save, Wait
from deltawire._exchange.upstream import HttpRequest
from deltawire._http.drivers import ainquire
from deltawire._http.fetching import fetch_answer
from deltawire._http.tokens import afetch_token

# How long a client gets to take the error that ends its request.
GRACE_SECONDS = 2.0
# Above this, a body is converted in a thread. Below it, the hand-over costs more than it saves.
MAX_INLINE_BYTES = 1 << 18

# Looking a member up on its enum is slow.
_UPLOADING, _READY, _STREAMING, _DONE = Phase.UPLOADING, Phase.READY, Phase.STREAMING, Phase.DONE


class Connection(Protocol):
    """One request to an upstream. It calls its listener until it ends or is closed."""

    def pause(self) -> None: ...

    def resume(self) -> None: ...

    def close(self) -> None: ...


class Listener(Protocol):
    """What a `Connection` tells of its response. It passes what these raise to `on_bug`."""

    @property
    def may_resend(self) -> bool:
        """Whether it would do no harm if the upstream got the request twice."""

    def on_resend(self) -> None:
        """The request is being sent again, since a kept connection turned out to be closed."""

    def on_head(self, status: int, headers: Mapping[str, str]) -> None: ...

    def on_data(self, chunk: bytes) -> None: ...

    def on_end(self, cause: BaseException | None, sent: bool = True, last: bytes = b"") -> None:
        """`sent` is false if no byte of the request left. `last` is the body's final piece."""

    def on_bug(self, error: Exception) -> None: ...


Connect = Callable[[HttpRequest, Any], Connection]
UseStore = Callable[[Exchange, Load | Save], Awaitable[None] | None]  # None if it is done already


class CallbackDriver:
    """A `Listener` that answers one client. A subclass says how bytes reach that client."""

    def __init__(
        self,
        exchange: Exchange,
        connect: Connect,
        use_store: UseStore | None,
        loop: asyncio.AbstractEventLoop,
    ) -> None:
        self.exchange, self._connect, self._use_store = exchange, connect, use_store
        self._loop = loop
        self._connection: Connection | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = inf
        self._job: asyncio.Future[Any] | None = None  # Output waits for this.
        # While a thread has the exchange, this holds whatever else is to be done to it.
        self._postponed: list[Callable[[], None]] | None = None
        self.is_blocked = False  # whether the client has yet to take what was written
        self._is_written = False  # whether that includes the response's end
        self.is_over = False

    def _write(self, head: Head | None, body: bytes, is_last: bool) -> None:
        """Send without waiting. If the client is behind, set `is_blocked` until `unblock`."""
        raise NotImplementedError

    def _finish(self, is_whole: bool, bug: Exception | None) -> None:
        """Called once, at the end. A response that is not whole is to be broken off."""
        raise NotImplementedError

    # The client's side.

    def on_request(self, data: bytes, more: bool) -> None:
        """Take a piece of the client's body."""
        if self._job is None and self.exchange.phase is _UPLOADING:
            self.exchange.receive_request(data, more, monotonic())
        self.advance()

    def unblock(self) -> None:
        """The client has caught up."""
        self.is_blocked = False
        self.advance()
        if self._connection and not self.is_blocked:
            self._connection.resume()

    def leave(self) -> None:
        """The client has left, or is given up on."""
        if self._postponed is not None:
            return self._postponed.append(self.leave)
        # A client may hang up once it has the last event, and that is no fault.
        if not self.is_over and self.exchange.phase not in (Phase.LINGERING, _DONE):
            self.exchange.abandon(rejection(499, "client_left", "the client left").error)
        self._end(False)

    def shut_down(self) -> None:
        """End the reply with an error, since the server is stopping."""
        if self._postponed is not None:
            return self._postponed.append(self.shut_down)
        if not self.is_over:
            message = "the gateway shut down before the end of the reply"
            self.exchange.interrupt(Interrupted("shutdown", message), monotonic())
            self._allow(GRACE_SECONDS)
            self.advance()

    # The upstream's side.

    @property
    def may_resend(self) -> bool:
        return not self.exchange.may_have_acted

    def on_resend(self) -> None:
        self.exchange.record.resent += 1

    def on_head(self, status: int, headers: Mapping[str, str]) -> None:
        self.exchange.receive_head(status, headers, monotonic())
        if status >= 300 or self.exchange.output:
            self.advance()

    def on_data(self, chunk: bytes) -> None:
        if self.is_blocked or self._job:
            self.exchange.receive(chunk, monotonic())
            if self._connection:
                self._connection.pause()
        # With nothing to hold it up, `advance` has left no output, so a piece can go at once.
        elif piece := self.exchange.receive(chunk, monotonic(), True):
            return self._write(None, piece, False)
        elif self.exchange.phase is _STREAMING and not self.exchange.output:
            return
        self.advance()

    def on_end(self, cause: BaseException | None, sent: bool = True, last: bytes = b"") -> None:
        exchange, now = self.exchange, monotonic()
        if last:
            exchange.receive(last, now)
        if exchange.is_connected:
            if exchange.backlog > MAX_INLINE_BYTES:
                self._hang_up()
                return self._in_thread(partial(exchange.receive_end, now, cause, sent))
            exchange.receive_end(now, cause, sent)
        self.advance()

    def on_bug(self, error: Exception) -> None:
        self._end(False, error)

    # Carrying out what the exchange asks for.

    def advance(self) -> None:
        """Carry out all that the exchange asks for and that needs no waiting. Set the timer."""
        exchange = self.exchange
        if self.is_over or self._postponed is not None:
            return
        try:
            if self._connection and not exchange.is_connected:
                self._hang_up()
            self._work()
            if (
                self._postponed is None
                and not self.is_over
                and (due := exchange.due) < self._timer_due
            ):
                self._set_timer(due, self._tick)
        except Exception as error:
            self.on_bug(error)

    def _work(self) -> None:
        """Write output and send requests, until there is something to wait for."""
        exchange = self.exchange
        while not (self.is_blocked or self._job or self.is_over):
            if self._is_written:
                self._end(True)
            elif exchange.output or exchange.phase is _DONE:
                self._flush()
            elif exchange.phase is not _READY:
                break
            elif exchange.backlog > MAX_INLINE_BYTES:
                self._in_thread(partial(exchange.next_request, monotonic()))
            elif request := exchange.next_request(monotonic()):
                self._connection = self._connect(request, self)

    def wait_for(self, work: Awaitable[Any]) -> None:
        """Run `work` as the job, and hold all output until it ends. Send any request it gives."""
        self._job = asyncio.ensure_future(work)
        self._job.add_done_callback(self._take_job)

    def _flush(self) -> None:
        """Make one write of all that is ready, or else start on the store or a key hook."""
        output, head, pieces = self.exchange.output, None, []
        while output:
            if type(step := output[0]) is bytes:
                pieces.append(step)
            elif type(step) is Head:
                head = step
            elif head or pieces:
                break
            elif work := self._work_for(step):
                output.popleft()
                return self.wait_for(work)
            output.popleft()
        self._is_written = self.exchange.phase is _DONE and not output
        self._write(head, b"".join(pieces), self._is_written)

    def _work_for(self, step: Output) -> Awaitable[None] | None:
        """Return the work that carries out a step, or None if there is nothing to wait for."""
        if type(step) is FetchToken:
            return self._fetch_token(step)
        if type(step) is Wait:
            return step.work()
        if type(step) is Inquiry:
            return ainquire(step, partial(fetch_answer, self._connect))
        if self._use_store and isinstance(step, Load | Save):
            return self._use_store(self.exchange, step)
        return None

    async def _fetch_token(self, step: FetchToken) -> None:
        token = await afetch_token(*step)
        if self.exchange.phase is _READY:  # and not ended by a deadline
            self.exchange.receive_token(token, monotonic())

    def _in_thread(self, step: Callable[[], HttpRequest | None]) -> None:
        """Run a step of the exchange as the job, in a thread."""
        self._postponed = []
        self.wait_for(asyncio.to_thread(step))

    def _take_job(self, job: asyncio.Future[Any]) -> None:
        """Go on after the job: do what was postponed, and send any request that it gave."""
        postponed, self._postponed, self._job = self._postponed, None, None
        if job.cancelled():
            return self._end(False)
        try:
            request = job.result()
            for action in postponed or ():
                action()
            if request and not self.is_over and self.exchange.is_connected:
                self.exchange.deadlines.heard = monotonic()
                self._connection = self._connect(request, self)
        except Exception as error:
            return self.on_bug(error)
        if not self.is_blocked:
            self.unblock()

    def _hang_up(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def _end(self, is_whole: bool, bug: Exception | None = None) -> None:
        if not self.is_over:
            self.is_over = True
            if self._connection:
                self._hang_up()
            if self._timer:
                self._timer.cancel()
            if self._job:
                self._job.cancel()
            self._finish(is_whole, bug)

    # Time.

    def _set_timer(self, due: float, action: Callable[[], None]) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer_due = due
        self._timer = self._loop.call_later(max(due - monotonic(), 0.001), action)

    def _allow(self, seconds: float) -> None:
        """Give the client this long to take the rest. No other timer replaces this one."""
        self._set_timer(monotonic() + seconds, self.leave)
        self._timer_due = -inf

    def _tick(self) -> None:
        exchange, now, self._timer_due = self.exchange, monotonic(), inf
        if self._postponed is not None:
            return
        try:
            exchange.tick(now)
        except Exception as error:
            return self.on_bug(error)
        if exchange.phase is _DONE:
            # A whole reply waits longer for a slow client than an error does.
            is_late = exchange.record.error or exchange.deadlines.due <= now
            self._allow(GRACE_SECONDS if is_late else exchange.deadlines.idle)
        self.advance()
