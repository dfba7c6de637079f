"""Interrupting an async read when a deadline passes.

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

from deltawire._exchange.deadlines import Deadlines

Read = Callable[[], Awaitable[bytes]]
Value = TypeVar("Value")


class ReadTimer:
    """Around each read, the reader sets `waiter` to its task and `deadlines.heard` to the time."""

    def __init__(self, deadlines: Deadlines) -> None:
        self.deadlines = deadlines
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
        with anyio.move_on_after(self.deadlines.due - self.deadlines.heard) as self._scope:
            return await wait()
        raise self.reason()

    def interrupt(self, reason: Exception) -> None:
        """Make the read that is waiting, or else the next one, end with this reason."""
        if self._reason is None:
            self._reason, self.deadlines.end = reason, -inf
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
        return self._reason or self.deadlines.reason()

    def _withdraw(self) -> bool:
        """Take back our own cancellation, and say whether it was the only one."""
        task, self._cancelled = self._cancelled, None
        return task is not None and task.uncancel() <= self._prior_cancellations

    def _check(self) -> None:
        now, deadlines = monotonic(), self.deadlines
        due = deadlines.due if self.waiter else min(now + deadlines.idle, deadlines.end)
        if now < due < inf:
            self._timer = asyncio.get_running_loop().call_later(due - now, self._check)
        elif due <= now and self.waiter:
            self.interrupt(self.reason())
