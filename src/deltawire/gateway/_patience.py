"""How long a step of an exchange waits for the store, whose work runs in another thread.

What is too long depends on the history's length, or a healthy store could never give back a long
one. That length shows only as the work goes on, so the deadline is looked at anew when it falls.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from time import monotonic
from typing import Any, TypeVar

from deltawire.stores import StoreError
from deltawire.stores._histories import Histories

# A history gets this much more for each entry, which is several times what a healthy store needs.
SECONDS_PER_ENTRY = 0.0002

_T = TypeVar("_T")
_R = TypeVar("_R")


def has_succeeded(work: Future[Any]) -> bool:
    """Return False if the work is not done, or the store failed it. Raise any other error."""
    # Raised here, an error would join its future in a cycle that keeps the request in memory.
    if not work.done() or isinstance(work.exception(), StoreError | TimeoutError):
        return False
    work.result()
    return True


class Patience:
    """The time that one step gives the store: some seconds, and more for the `watched` entries."""

    def __init__(self, seconds: float, histories: Histories) -> None:
        self.watched, self._deadline = [histories], monotonic() + seconds

    def wait(self, work: Future[_T], read: Callable[[Future[_T]], _R]) -> asyncio.Future[_R]:
        """Return a future for what `read` makes of the work, once that is done or out of time.

        Work that is out of time goes on.
        """
        return _Watch(self, work, read).outcome

    def wait_or_cancel(
        self, work: Future[_T], read: Callable[[Future[_T]], _R]
    ) -> asyncio.Future[_R]:
        """As `wait`, but work that has yet to begin is dropped."""
        outcome = self.wait(work, read)
        outcome.add_done_callback(lambda _: work.cancel())
        return outcome

    def seconds_left(self) -> float:
        entries = sum([histories.entries for histories in self.watched])
        return self._deadline + entries * SECONDS_PER_ENTRY - monotonic()


class _Watch:
    """One wait. As a task around `asyncio.wait`, it would take four turns of the event loop."""

    def __init__(self, patience: Patience, work: Future[Any], read: Callable[[Any], Any]) -> None:
        self._patience, self._read, self._loop = patience, read, asyncio.get_running_loop()
        self._work: Future[Any] | None = work
        self.outcome: asyncio.Future[Any] = self._loop.create_future()
        self._timer = self._loop.call_later(patience.seconds_left(), self._look)
        work.add_done_callback(self._wake)

    def _wake(self, work: Future[Any]) -> None:
        with suppress(RuntimeError):  # Late work may end after its loop has closed.
            self._loop.call_soon_threadsafe(self._look)

    def _look(self) -> None:
        """Conclude the wait if the work is done or out of time, and else look again later."""
        self._timer.cancel()
        if (work := self._work) is None:
            return
        if not work.done() and (seconds := self._patience.seconds_left()) > 0:
            self._timer = self._loop.call_later(seconds, self._look)
            return
        self._work = None  # It refers back to this watch.
        if self.outcome.cancelled() or work.cancelled():
            self.outcome.cancel()
            return
        try:
            self.outcome.set_result(self._read(work))
        except Exception as error:
            self.outcome.set_exception(error)
