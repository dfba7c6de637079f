"""Keeping deadlines on Trio, at next to no cost while a reader finds its frames already there.

Trio interrupts a task through a cancel scope, which costs ten times what decoding a frame does.
That is little beside a read that waits, so each of those has one around it. But once several reads
in a row have not waited, the next is started with no scope, and gets one only if it suspends.

By then the read may have opened scopes and nurseries of its own. A scope inside those would break
through their shields and miss their tasks, so ours is moved outside them. From there on Trio sees
what it would have seen had the scope been opened first, and the read is cancelled like any other.

Trio has no public way to move a scope. This uses the private names with which `Nursery.start` moves
a task's scopes, and if one of them is gone, every read gets its scope before it starts.
"""

from collections.abc import Awaitable, Callable, Coroutine, Generator
from operator import attrgetter
from time import monotonic
from types import coroutine
from typing import Any

import trio
from trio import CancelScope, current_time
from trio.lowlevel import current_task, enable_ki_protection

from deltawire._exchange.deadlines import Deadlines

# A read that takes no longer has not waited for the network.
QUICK_SECONDS = 100e-6
# Finding out too late that a read waits costs more than a scope, so a few frames are no burst.
BURST_READS = 4

try:
    attrgetter("Task._cancel_status", "Task._activate_cancel_status")(trio.lowlevel)
    CAN_MOVE_SCOPES = attrgetter("_core._run.CancelStatus.parent.fset")(trio) is not None
except AttributeError:
    CAN_MOVE_SCOPES = False

# Trio keeps the open scopes in a tree of these, and each task points to its innermost.
CancelStatus = Any


class TrioReader:
    """Makes a body's reads. One that is late or given up raises what `reason` returns."""

    def __init__(
        self,
        read: Callable[[], Awaitable[bytes]],
        deadlines: Deadlines,
        reason: Callable[[], Exception],
    ) -> None:
        self._read, self._deadlines, self._reason = read, deadlines, reason
        self._quick_reads = 0
        self._scope: CancelScope | None = None

    def read(self) -> Awaitable[bytes]:
        """Return the next read. The deadlines' `heard` must be the present moment."""
        return self._scope_later() if self._quick_reads >= BURST_READS else self._scope_first()

    def cancel(self) -> None:
        """Give up the read that is under way, if one is."""
        if self._scope:
            self._scope.cancel()

    def _due(self) -> float:
        """Return the read's deadline on Trio's clock, which a test may run at any speed."""
        return current_time() + self._deadlines.due - self._deadlines.heard

    async def _scope_first(self) -> bytes:
        with CancelScope(deadline=self._due()) as self._scope:
            chunk = await self._read()
            is_quick = CAN_MOVE_SCOPES and monotonic() - self._deadlines.heard < QUICK_SECONDS
            self._quick_reads = self._quick_reads + 1 if is_quick else 0
            return chunk
        raise self._reason()

    @coroutine
    def _scope_later(self) -> Generator[Any, Any, bytes]:
        callers, steps = current_task()._cancel_status, self._steps()
        try:
            request = steps.send(None)
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]
        self._quick_reads = 0
        with CancelScope(deadline=self._due()) as self._scope:
            _move_innermost_scope(callers)
            return (yield from _await_rest(steps, request))
        raise self._reason()

    async def _steps(self) -> bytes:
        """Return the read as a coroutine, since another awaitable may have no `send`."""
        return await self._read()


@enable_ki_protection
def _move_innermost_scope(parent: CancelStatus) -> None:
    """Move the task's innermost scope outward, until it lies directly inside `parent`."""
    task = current_task()
    moved: CancelStatus = task._cancel_status
    innermost = outermost = moved.parent
    while outermost is not None and outermost.parent is not parent:
        outermost = outermost.parent
    # None is found if the read has opened no scope, and then ours is in its place already.
    if outermost is not None:
        moved.parent = parent
        outermost.parent = moved
        task._activate_cancel_status(innermost)


def _await_rest(steps: Coroutine[Any, Any, bytes], request: object) -> Generator[Any, Any, bytes]:
    """Do what `await` does, for a coroutine that has already yielded its first request to Trio."""
    try:
        while True:
            try:
                answer = yield request
            except BaseException as error:
                request = steps.throw(error)
            else:
                request = steps.send(answer)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    finally:
        # An answer that holds an exception would form a cycle with this frame, by its traceback.
        answer = None
