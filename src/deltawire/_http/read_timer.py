"""Interrupting an async read when a deadline passes.

A cancel scope around each read would cost many times what decoding a frame does. So on asyncio the
reader only notes when it began to wait, and one timer for the whole stream looks at that note.
Trio can interrupt a task only through a scope, and a scope must not stay open while the caller's
code runs between two reads. `trio_reads.py` has the rules for that.
"""

import asyncio
from asyncio import current_task
from collections.abc import Awaitable, Callable
from math import inf
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar

import anyio

from deltawire._exchange.deadlines import Deadlines

if TYPE_CHECKING:
    from deltawire._http.trio_reads import TrioReader

Read = Callable[[], Awaitable[bytes]]
Value = TypeVar("Value")


class ReadTimer:
    """Keeps the deadlines of one response's reads. After `start`, each read has this form:

        try:
            chunk = await timer.read()
        except BaseException as error:
            cause = timer.blame(error)
        else:
            timer.waiter = None

    That is left to the reader since a coroutine around it would be one more for every chunk.
    """

    def __init__(self, deadlines: Deadlines) -> None:
        self.deadlines = deadlines
        self.waiter: asyncio.Task[Any] | None = None
        self._reason: Exception | None = None
        self._cancelled: asyncio.Task[Any] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._scope: anyio.CancelScope | TrioReader | None = None
        self._prior_cancellations = 0
        self.loop: asyncio.AbstractEventLoop | None = None

    @property
    def has_deadline(self) -> bool:
        """Whether any wait could outlast its time."""
        return self.deadlines.due < inf

    def start(self, read: Read) -> None:
        """Begin to time the reads of a body, which this function makes."""
        if anyio.get_cancelled_exc_class() is not asyncio.CancelledError:
            from deltawire._http.trio_reads import TrioReader

            self._scope = reader = TrioReader(read, self.deadlines, self.reason)
            self.next_chunk: Read = reader.read
            return
        self.next_chunk, self.loop = read, asyncio.get_running_loop()
        task = current_task()
        self._prior_cancellations = task.cancelling() if task else 0
        self._check()

    def read(self) -> Awaitable[bytes]:
        """Note that a wait begins, and return the read to await. Raises if the time is up.

        `astream` has a copy of these lines for speed, so change the two together.
        """
        deadlines, loop = self.deadlines, self.loop
        deadlines.heard = now = monotonic()
        if now >= deadlines.end:
            raise self.reason()
        if loop:
            self.waiter = current_task(loop)
        return self.next_chunk()

    def stop(self) -> None:
        """Cancel the timer, and take back any cancellation that it has asked for."""
        if self._timer:
            self._timer.cancel()
        self._withdraw()

    async def in_scope(self, wait: Callable[[], Awaitable[Value]]) -> Value:
        """Await one thing under a cancel scope, and raise the reason if it takes too long."""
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
        """Return why a read raised, or None for the end of the body.

        Our own cancellation stands for its deadline. A caller's cancellation is raised again.
        """
        self.waiter = None
        if self._withdraw():
            return self.reason()
        if not isinstance(error, Exception):
            raise error
        return None if isinstance(error, StopAsyncIteration) else error

    def reason(self) -> Exception:
        """Return the exception for an interrupted read: the one given, or else the deadline's."""
        return self._reason or self.deadlines.reason()

    def _withdraw(self) -> bool:
        """Take back our own cancellation, and say whether it was the only one."""
        task, self._cancelled = self._cancelled, None
        return task is not None and task.uncancel() <= self._prior_cancellations

    def _check(self) -> None:
        """Interrupt a read that is overdue, or else look again when one next could be."""
        now, deadlines = monotonic(), self.deadlines
        due = deadlines.due if self.waiter else min(now + deadlines.idle, deadlines.end)
        if now < due < inf:
            self._timer = asyncio.get_running_loop().call_later(due - now, self._check)
        elif due <= now and self.waiter:
            self.interrupt(self.reason())
