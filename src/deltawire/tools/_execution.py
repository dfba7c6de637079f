"""Which claimed calls this process is still running.

A timeout ends the wait for a tool, but not its thread, nor a coroutine that ignores cancellation.
The ledger asks here before it releases a claim. The register is one for the process, since any
toolbox on the same store can do the releasing.
"""

import os
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from inspect import isawaitable
from typing import Any

_running: set[str] = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_running.clear)


def is_running(token: str) -> bool:
    """Whether this process is still at work on the claim with this token."""
    return token in _running


class Execution:
    """One claim's run. It lasts until both its owner and the tool's code have left it."""

    __slots__ = ("_holders", "_lock", "_on_return", "_returned", "_token")

    def __init__(self, token: str) -> None:
        self._token = token
        self._lock = threading.Lock()
        self._holders = 1
        self._returned: list[Any] = []
        self._on_return: Callable[[Any], None] | None = None
        _running.add(token)

    def leave(self) -> None:
        """Give up one hold. The owner has the first."""
        with self._lock:
            self._holders -= 1
            if not self._holders:
                _running.discard(self._token)

    def call(self, function: Callable[[], Any]) -> Any:
        """Call the tool, and hold the execution until it has ended."""
        with self._held():
            value = function()
            if isawaitable(value):
                return self._awaited(value)
            with self._lock:
                self._returned.append(value)
                on_return = self._on_return
            if on_return is not None:
                on_return(value)
            return value

    def on_return(self, callback: Callable[[Any], None]) -> None:
        """Pass a sync tool's value to `callback`: now if it has one, or else on its own thread."""
        with self._lock:
            self._on_return = callback
            returned = self._returned.copy()
        for value in returned:
            callback(value)

    async def _awaited(self, awaitable: Awaitable[Any]) -> Any:
        with self._held():
            return await awaitable

    @contextmanager
    def _held(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                # The claim may have been released by now, so a late start could repeat the effect.
                raise TimeoutError("the call timed out before it started")
            self._holders += 1
        try:
            yield
        finally:
            self.leave()
