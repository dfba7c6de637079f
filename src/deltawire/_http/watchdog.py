"""Ending a blocking read that has no timeout of its own.

After a stream's last event its body is read a little further, so that the connection can be reused,
and an upstream may hold it open for ever. Some clients have no timeout for that read, and a blocked
thread cannot give up by itself, so another one shuts its socket down. One thread watches all such
reads, since starting one for each would cost more than a short reply does.
"""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from math import inf
from time import monotonic

# An agent's streams end many seconds apart, and waking a thread costs a sixth of starting one.
IDLE_SECONDS = 120.0
# A fork waits at most so long for the thread to end, which another stream may prevent.
_RETIRING_SECONDS = 0.1


class Watch:
    """A block that is interrupted if it has not been left within so many seconds."""

    __slots__ = ("_seconds", "_watchdog", "interrupt")

    def __init__(
        self, watchdog: "Watchdog", seconds: float, interrupt: Callable[[], object]
    ) -> None:
        self._watchdog, self._seconds, self.interrupt = watchdog, seconds, interrupt

    def __enter__(self) -> None:
        self._watchdog.add(self, monotonic() + self._seconds)

    def __exit__(self, *exception: object) -> None:
        self._watchdog.remove(self)


class Watchdog:
    """Interrupts blocks that outlast their time. Its thread ends once it has long been idle."""

    def __init__(self, idle_seconds: float = IDLE_SECONDS) -> None:
        self._idle_seconds = idle_seconds
        self.reset()

    def reset(self) -> None:
        """Forget every watch, as a forked child must, since it inherits no thread."""
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._thread: threading.Thread | None = None
        self._due: dict[Watch, float] = {}
        self._wakes_at = inf  # when the thread next looks, if there is one
        self._ends_at = 0.0  # when it may end, if nothing is watched by then

    def after(self, seconds: float, interrupt: Callable[[], object]) -> Watch:
        """Call `interrupt`, which must not block, unless the block has been left by then."""
        return Watch(self, seconds, interrupt)

    def add(self, watch: Watch, due: float) -> None:
        with self._lock:
            self._due[watch], self._ends_at = due, due + self._idle_seconds
            if due >= self._wakes_at:
                return
            if self._wakes_at == inf:
                thread = threading.Thread(None, self._watch, "deltawire-watchdog", daemon=True)
                thread.start()
                self._thread = thread
            self._changed.notify()
            self._wakes_at = due

    def remove(self, watch: Watch) -> None:
        """Once this returns, the connection may go back to its pool and serve another request."""
        with self._lock:
            self._due.pop(watch, None)

    def retire(self) -> None:
        """End the thread if it is idle, since Python warns when a process with threads forks."""
        with self._lock:
            if self._due or self._wakes_at == inf or not (thread := self._thread):
                return
            self._wakes_at = self._ends_at = monotonic()
            self._changed.notify()
        thread.join(_RETIRING_SECONDS)

    def _watch(self) -> None:
        with self._lock:
            while self._wakes_at < inf:
                # A wait beyond the platform's limit would raise, and end the watching for good.
                self._changed.wait(min(self._wakes_at - monotonic(), IDLE_SECONDS))
                now = monotonic()
                if now < self._wakes_at:
                    continue  # It was given an earlier time, or has waited only a part of it.
                for watch in [watch for watch, due in self._due.items() if due <= now]:
                    del self._due[watch]
                    with suppress(Exception):  # The connection has just ended by itself.
                        watch.interrupt()
                when_idle = self._ends_at if now < self._ends_at else inf
                self._wakes_at = min(self._due.values(), default=when_idle)


_watchdog = Watchdog()
after = _watchdog.after
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_watchdog.retire, after_in_child=_watchdog.reset)
