"""Keeping deadlines on Trio, at next to no cost while a reader finds its frames already there.

Trio interrupts a task through a cancel scope, which costs ten times what decoding a frame does.
That is little beside a read that waits, so each of those has one around it. But once several reads
in a row have not waited, the next is started with no scope, and stepped by hand. If it suspends
after all, it yields *traps* that are meant for Trio:

    a wait, which has an `abort_func`    is passed on under a scope of its own
    a checkpoint, which has none         is passed on as it is

The read may have opened scopes and nurseries by then, so ours lies inside those and does not cancel
them. Such a read is therefore ended as Trio ends one for Ctrl-C: its wait raises an exception that
is no cancellation, and which makes a nursery cancel its own tasks.
"""

from collections.abc import Awaitable, Callable, Coroutine, Generator
from math import inf
from time import monotonic
from types import coroutine
from typing import Any, NoReturn

from outcome import Error, acapture
from trio import CancelScope, current_time
from trio.lowlevel import Abort, wait_task_rescheduled

from deltawire._exchange.deadlines import Deadlines

# A read that takes no longer has not waited for the network.
QUICK_SECONDS = 100e-6
# Finding out too late that a read waits costs more than a scope, so a few frames are no burst.
BURST_READS = 4
# How long a read that was given up may take to clean up, before it is interrupted again.
GRACE_SECONDS = 1.0
# An exception at a checkpoint could leave a lock held, so a late read is left to reach a wait or
# its end. One that passes this many checkpoints and does neither is polling, and never will.
MAX_LATE_CHECKPOINTS = 1000

# Trio does not document its traps. If they have changed, every read gets a scope around it.
KNOWS_TRAPS = hasattr(wait_task_rescheduled(lambda _: Abort.FAILED).send(None), "abort_func")

RaiseCancel = Callable[[], NoReturn]
Reason = Callable[[], Exception]


class TrioReader:
    """Makes a body's reads. One that is late or cancelled raises what `reason` returns."""

    def __init__(
        self, read: Callable[[], Awaitable[bytes]], deadlines: Deadlines, reason: Reason
    ) -> None:
        self._read, self._deadlines, self._reason = read, deadlines, reason
        self._quick_reads = 0
        self._pending: CancelScope | _SuspendedRead | None = None

    def read(self) -> Awaitable[bytes]:
        """Return the next read. The deadlines' `heard` must be the present moment."""
        return self._by_hand() if self._quick_reads >= BURST_READS else self._in_scope()

    def cancel(self) -> None:
        """Give up the read that is under way, if one is."""
        if self._pending:
            self._pending.cancel()

    def _due(self) -> float:
        """Return the read's deadline on Trio's clock, which a test may run at any speed."""
        return current_time() + self._deadlines.due - self._deadlines.heard

    async def _in_scope(self) -> bytes:
        with CancelScope(deadline=self._due()) as self._pending:
            chunk = await self._read()
            is_quick = KNOWS_TRAPS and monotonic() - self._deadlines.heard < QUICK_SECONDS
            self._quick_reads = self._quick_reads + 1 if is_quick else 0
            return chunk
        raise self._reason()

    @coroutine
    def _by_hand(self) -> Generator[Any, Any, bytes]:
        steps = self._steps()
        try:
            trap = steps.send(None)
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]
        self._quick_reads, self._pending = 0, _SuspendedRead(self._due(), self._reason)
        return (yield from self._pending.finish(steps, trap))

    async def _steps(self) -> bytes:
        """Return the read as a coroutine, since another awaitable may have no `send`."""
        return await self._read()


class ReadOverdue(BaseException):
    """Unwinds a read that was given up. Like a cancellation, it passes `except Exception`."""


def _raise_overdue() -> NoReturn:
    raise ReadOverdue


class _SuspendedRead:
    """The rest of a read that was started with no scope, and has suspended."""

    def __init__(self, due: float, reason: Reason) -> None:
        self._due, self._reason = due, reason
        self._scope: CancelScope | None = None
        self._late_checkpoints = 0
        self._is_given_up = False

    def cancel(self) -> None:
        """Give the read up now."""
        if not self._is_given_up:
            self._due = -inf
            if self._scope:
                self._scope.cancel()

    @coroutine
    def finish(self, steps: Coroutine[Any, Any, bytes], trap: object) -> Generator[Any, Any, bytes]:
        """Step a read that has yielded this trap, until it returns or raises."""
        outcome: object
        try:
            while True:
                if abort := getattr(trap, "abort_func", None):
                    outcome = yield from acapture(self._wait, abort).__await__()
                else:
                    outcome = self._after_checkpoint((yield trap))
                trap = steps.send(outcome)
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]
        except (ReadOverdue, BaseExceptionGroup, Exception):
            # A source may wrap the interruption, or swallow it and seem to have ended.
            if self._is_given_up:
                raise self._reason() from None
            raise

    async def _wait(self, abort: Callable[[RaiseCancel], Abort]) -> object:
        """Sleep in the read's place, and return what it is woken with."""

        def abort_wait(raise_cancel: RaiseCancel) -> Abort:
            if current_time() < self._due:
                return abort(raise_cancel)
            self._give_up()
            return abort(_raise_overdue)

        with CancelScope(deadline=self._due) as self._scope:
            return await wait_task_rescheduled(abort_wait)
        raise ReadOverdue

    def _after_checkpoint(self, outcome: object) -> object:
        """Return what to resume the read with: Trio's own answer, unless it polls for too long."""
        self._late_checkpoints += current_time() >= self._due
        if self._late_checkpoints <= MAX_LATE_CHECKPOINTS:
            return outcome
        self._give_up()
        return Error(ReadOverdue())

    def _give_up(self) -> None:
        self._is_given_up, self._late_checkpoints = True, 0
        self._due = current_time() + GRACE_SECONDS
