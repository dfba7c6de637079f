"""Interrupts a request's task for a heartbeat, a deadline or a client that left.

A timeout around each read would cost more than translating the chunk. So the task only notes the
time, and one timer for the whole request looks at that note.
"""

import asyncio
import zlib
from time import monotonic

from aiohttp import ClientError
from aiohttp.http import HttpProcessingError

from deltawire._errors import LimitExceeded
from deltawire.gateway._client import ClientLeft, Receive
from deltawire.gateway._config import Config

# How long a client gets to take the error that ends its request.
GRACE_SECONDS = 2.0

_UPSTREAM_FAULTS = (ClientError, HttpProcessingError, OSError, EOFError, zlib.error, LimitExceeded)


class Silence(Exception):
    """The client is due a heartbeat."""


class Interrupted(Exception):
    """The gateway stopped waiting."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class Watch:
    """The task sets `heard` and `spoke` as bytes move, and `may_beat` only around a read."""

    __slots__ = (
        "_config",
        "_end",
        "_listener",
        "_prior",
        "_reason",
        "_task",
        "_timer",
        "cancelled",
        "heard",
        "is_over",
        "may_beat",
        "spoke",
    )

    def __init__(self, config: Config) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._config, self._task, self._prior = config, task, task.cancelling()
        self.heard = self.spoke = now = monotonic()
        self._end = now + config.total_timeout
        self._reason: Exception | None = None
        self._listener: asyncio.Task[None] | None = None
        self.may_beat = False
        self.is_over = False  # no time is left for another upstream
        self.cancelled = False  # by the server, which must see its cancellation in the end
        self._arm(now)

    def listen(self, receive: Receive) -> None:
        self._listener = asyncio.create_task(self._await_disconnect(receive))

    def stop_listening(self) -> None:
        """A client may hang up once it has the last event, and that is no fault."""
        if self._listener:
            self._listener.cancel()

    def stop(self) -> None:
        self.stop_listening()
        self._timer.cancel()

    def explain(self, error: BaseException) -> Exception:
        """Why a wait for the upstream raised. `ClientLeft` and our own bugs are raised again."""
        self.may_beat = False
        reason, self._reason = self._reason, None
        is_ours = reason is not None and self._task.uncancel() <= self._prior
        if isinstance(reason, ClientLeft) and is_ours:
            raise reason
        if reason is not None and is_ours:
            return reason
        if isinstance(error, Exception):
            # aiohttp has no class of its own for a read from a connection that is gone.
            if isinstance(error, _UPSTREAM_FAULTS) or error.args == ("Connection closed.",):
                return error
            raise error
        self.cancelled = True
        self._wind_up()
        self._timer.cancel()
        self._arm(monotonic())
        return Interrupted("shutdown", "the gateway shut down before the end of the reply")

    async def _await_disconnect(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self._interrupt(ClientLeft())

    def _interrupt(self, reason: Exception) -> None:
        if self._reason is None:
            self._task.cancel()
        if not isinstance(self._reason, ClientLeft):
            self._reason = reason

    def _wind_up(self) -> None:
        self.is_over, self._end = True, monotonic() + GRACE_SECONDS

    def _arm(self, now: float) -> None:
        config = self._config
        due = min(self._end, self.heard + config.idle_timeout, self.spoke + config.heartbeat)
        self._timer = self._task.get_loop().call_later(max(due - now, 0.001), self._check)

    def _check(self) -> None:
        config, now = self._config, monotonic()
        if now >= self._end:
            self._wind_up()
            message = f"the reply did not end within {config.total_timeout:g} s"
            self._interrupt(Interrupted("total_timeout", message))
        elif now >= self.heard + config.idle_timeout:
            self.heard = now
            message = f"nothing arrived for {config.idle_timeout:g} s"
            self._interrupt(Interrupted("idle_timeout", message))
        elif now >= self.spoke + config.heartbeat:
            self.spoke = now
            if self.may_beat and self._reason is None:
                self._interrupt(Silence())
        self._arm(now)
