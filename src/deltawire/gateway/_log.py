"""The log of `deltawire serve`, which goes straight to a file at a fraction of `logging`'s cost."""

import asyncio
from functools import lru_cache
from math import inf
from time import gmtime, strftime, time_ns
from typing import BinaryIO

# A pipe keeps a write of this size whole, whatever other workers write (PIPE_BUF on Linux).
MAX_BATCH_BYTES = 4096
# Lines less than BUSY_SECONDS apart are gathered, and none waits longer than BATCH_SECONDS.
BUSY_SECONDS, BATCH_SECONDS = 0.002, 0.01


class LogFile:
    """Writes whole lines: at once while they are few, and several to a system call under load."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._size, self._latest, self._has_timer = file, 0, -inf, False

    def write(self, line: bytes, now: float) -> None:
        """Write a line that came at the time `now`.

        Under load it waits briefly in the file's own buffer, which Python also flushes at exit.
        """
        is_busy, self._latest = now - self._latest < BUSY_SECONDS, now
        if self._size + len(line) > MAX_BATCH_BYTES:
            self.flush()
        self._size += len(line)
        try:
            self._file.write(line)
        except OSError:
            return  # A full disk or a closed pipe is no reason to stop serving.
        if not is_busy:
            self.flush()
        elif not self._has_timer:
            self._has_timer = True
            asyncio.get_running_loop().call_later(BATCH_SECONDS, self._end_batch)

    def flush(self) -> None:
        """Write the lines that are waiting."""
        self._size = 0
        try:
            self._file.flush()
        except OSError:
            return

    def _end_batch(self) -> None:
        self._has_timer = False
        self.flush()


def timestamp() -> str:
    """The time in UTC, in ISO 8601 with milliseconds."""
    now = time_ns() // 1_000_000
    return _second(now // 1000) % (now % 1000)


@lru_cache(maxsize=1)
def _second(second: int) -> str:
    """Return a whole second's timestamp as a template, with a place for the milliseconds."""
    return strftime("%Y-%m-%dT%H:%M:%S", gmtime(second)) + ".%03d+00:00"
