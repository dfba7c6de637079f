"""Idle and total deadlines for async reads.

A cancel scope around each read would cost many times what decoding a frame does. So on asyncio the
reader only notes when it began to wait, and one timer for the whole stream looks at that note.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from math import inf
from time import monotonic
from typing import Any, TypeVar

import anyio

from deltawire.live._tracker import DeadlinePassed

Read = Callable[[], Awaitable[bytes]]
Value = TypeVar("Value")


class Deadlines:
    """Around each read, the reader sets `waiter` to its task and `since` to the time."""

    def __init__(self, idle_timeout: float | None, total_timeout: float | None) -> None:
        self.idle = _seconds("idle_timeout", idle_timeout)
        self.total = _seconds("total_timeout", total_timeout)
        self.since = monotonic()
        self.end = self.since + self.total
        self.waiter: asyncio.Task[Any] | None = None
        self._reason: Exception | None = None
        self._cancelled: asyncio.Task[Any] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._scope: anyio.CancelScope | None = None
        self._prior_cancellations = 0

    def start(self, read: Read) -> tuple[Read, asyncio.AbstractEventLoop | None]:
        """Return the read to use and, on asyncio, the loop whose current task is the `waiter`."""
        if anyio.get_cancelled_exc_class() is not asyncio.CancelledError:
            # Trio can interrupt a task only through a scope.
            return partial(self.in_scope, read), None
        task = asyncio.current_task()
        self._prior_cancellations = task.cancelling() if task else 0
        self._check()
        return read, asyncio.get_running_loop()

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._withdraw()

    async def in_scope(self, wait: Callable[[], Awaitable[Value]]) -> Value:
        with anyio.move_on_after(min(self.idle, self.end - self.since)) as self._scope:
            return await wait()
        raise self.reason()

    def interrupt(self, reason: Exception) -> None:
        """Make the read that is waiting, or else the next one, end with this reason."""
        if self._reason is None:
            self._reason, self.end = reason, -inf
            if self.waiter:
                self._cancelled = self.waiter
                self.waiter.cancel()
            elif self._scope:
                self._scope.cancel()

    def blame(self, error: BaseException) -> BaseException | None:
        """Why a read raised: None for the end of input. A caller's cancellation is raised again."""
        if self._withdraw():
            return self.reason()
        if not isinstance(error, Exception):
            raise error
        return None if isinstance(error, StopAsyncIteration) else error

    def reason(self) -> Exception:
        if self._reason:
            return self._reason
        if self.since + self.idle < self.end:
            return DeadlinePassed(f"nothing arrived for {self.idle:g} s", "idle_timeout")
        return DeadlinePassed(f"the stream did not end within {self.total:g} s", "total_timeout")

    def _withdraw(self) -> bool:
        """Take back our own cancellation, and say whether it was the only one."""
        task, self._cancelled = self._cancelled, None
        return task is not None and task.uncancel() <= self._prior_cancellations

    def _check(self) -> None:
        now = monotonic()
        due = min((self.since if self.waiter else now) + self.idle, self.end)
        if now < due < inf:
            self._timer = asyncio.get_running_loop().call_later(due - now, self._check)
        elif due <= now and self.waiter:
            self.interrupt(self.reason())


def _seconds(name: str, value: float | None) -> float:
    if value is not None and not value > 0:
        raise ValueError(f"{name} must be a positive number of seconds or None, not {value!r}")
    return inf if value is None else value
