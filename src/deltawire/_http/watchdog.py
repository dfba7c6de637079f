"""Interrupting a blocking read in time, for HTTP clients that offer no timeout of their own for it.

After a stream's last event its body is read a little further, so that the connection can be reused,
and an upstream may hold it open for ever. A blocked thread cannot give up by itself, so another one
shuts its socket down. One thread watches all such reads, since starting one for each would cost
more than a short reply does.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from math import inf
from time import monotonic


class Watchdog:
    """Interrupts blocks that outlast their time. Its thread ends when nothing is watched."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget every watch, as a forked child must, since it inherits no thread."""
        self._changed = threading.Condition(threading.Lock())
        self._watched: dict[object, tuple[float, Callable[[], object]]] = {}
        self._wakes_at = inf  # when the thread next looks, if there is one

    @contextmanager
    def after(self, seconds: float, interrupt: Callable[[], object]) -> Iterator[None]:
        """Call `interrupt`, which must not block, unless the block has been left by then."""
        watch, due = object(), monotonic() + seconds
        with self._changed:
            self._watched[watch] = due, interrupt
            if self._wakes_at == inf:
                threading.Thread(None, self._watch, "deltawire-watchdog", daemon=True).start()
            elif due < self._wakes_at:
                self._changed.notify()
            self._wakes_at = min(self._wakes_at, due)
        try:
            yield
        finally:
            # Once the connection is back in its pool, it may be serving another request.
            with self._changed:
                self._watched.pop(watch, None)

    def _watch(self) -> None:
        with self._changed:
            while self._wakes_at < inf:
                self._changed.wait(self._wakes_at - monotonic())
                now = monotonic()
                for watch in [watch for watch, (due, _) in self._watched.items() if due <= now]:
                    with suppress(Exception):  # The connection has just ended by itself.
                        self._watched.pop(watch)[1]()
                self._wakes_at = min((due for due, _ in self._watched.values()), default=inf)


_watchdog = Watchdog()
after = _watchdog.after
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_watchdog.reset)
