"""Idle and total deadlines for async reads.

A cancel scope around each read would cost many times what decoding a frame does. So on asyncio the
reader only notes when it began to wait, and one timer for the whole stream looks at that note.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from math import inf
from time import monotonic
from typing import Any

import anyio

from deltawire.live._tracker import Interrupted

Read = Callable[[], Awaitable[bytes]]


class Deadlines:
    """Around each read, the reader sets `waiter` to its task and `since` to the time."""

    __slots__ = ("_cancelled", "_prior", "_timer", "end", "idle", "since", "total", "waiter")

    def __init__(self, idle_timeout: float | None, total_timeout: float | None) -> None:
        self.idle = _seconds("idle_timeout", idle_timeout)
        self.total = _seconds("total_timeout", total_timeout)
        self.since = monotonic()
        self.end = self.since + self.total
        self.waiter: asyncio.Task[Any] | None = None
        self._cancelled: asyncio.Task[Any] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._prior = 0

    def start(self, read: Read) -> tuple[Read, Callable[[], asyncio.Task[Any] | None]]:
        """Return the read to use, and the function that gives `waiter`."""
        if anyio.get_cancelled_exc_class() is not asyncio.CancelledError:
            # Trio can interrupt a task only through a scope.
            return partial(self._read_in_scope, read), lambda: None
        task = asyncio.current_task()
        self._prior = task.cancelling() if task else 0
        self._check()
        return read, partial(asyncio.current_task, asyncio.get_running_loop())

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._withdraw()

    def blame(self, error: BaseException) -> BaseException | None:
        """Why a read raised: None for the end of input. A caller's cancellation is raised again."""
        if self._withdraw():
            return self.passed()
        if not isinstance(error, Exception):
            raise error
        return None if isinstance(error, StopAsyncIteration) else error

    def passed(self) -> Interrupted:
        if self.since + self.idle < self.end:
            return Interrupted("idle_timeout", f"nothing arrived for {self.idle:g} s")
        return Interrupted("total_timeout", f"the stream did not end within {self.total:g} s")

    def _withdraw(self) -> bool:
        """Take back the timer's cancellation, and say whether it was the only one."""
        task, self._cancelled = self._cancelled, None
        return task is not None and task.uncancel() <= self._prior

    def _check(self) -> None:
        now = monotonic()
        due = min((self.since if self.waiter else now) + self.idle, self.end)
        if now < due < inf:
            self._timer = asyncio.get_running_loop().call_later(due - now, self._check)
        elif due <= now and self.waiter:
            self._cancelled = self.waiter
            self.waiter.cancel()

    async def _read_in_scope(self, read: Read) -> bytes:
        with anyio.move_on_after(min(self.idle, self.end - self.since)):
            return await read()
        raise self.passed()


def _seconds(name: str, value: float | None) -> float:
    if value is not None and not value > 0:
        raise ValueError(f"{name} must be a positive number of seconds or None, not {value!r}")
    return inf if value is None else value
