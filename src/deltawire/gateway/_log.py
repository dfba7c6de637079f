"""The log of `deltawire serve`, which goes to a file at a fraction of `logging`'s cost.

A write to a pipe blocks once its reader has stalled, and so does one to a disk that hangs. On the
event loop that would stop every stream. So lines wait in a queue, and a thread writes them. The
queue is bounded: a line that does not fit is dropped and counted, as is one that cannot be written.
"""

import io
import os
import threading
from collections.abc import Callable
from functools import lru_cache
from queue import SimpleQueue
from time import gmtime, monotonic, sleep, strftime, time_ns
from typing import IO, Any

MAX_QUEUED_BYTES = 4 << 20  # about 10,000 lines
# A pipe keeps a write of this size whole, whatever other workers write (PIPE_BUF on Linux).
MAX_BATCH_BYTES = 4096
# The thread rests this long after it has caught up, so that under load it wakes for many lines.
BATCH_SECONDS = 0.01
# It rests longer if it found several, since each waking takes Python's lock from the event loop.
BUSY_BATCH_SECONDS = 0.08

# What a line holds besides the fields of a `Summary`, or in another form than they have there.
LOG_FIELDS = {
    "time": "When the request ended, in UTC and ISO 8601",
    "path": "The first steps of the URL's path. One that no API has, such as an id, is `[?]`",
    "client": "The name of the client's key",
    "client_protocol": "The protocol that the client spoke",
    "route": "The `model` of the route that was taken",
    "upstream": "The last upstream that was asked",
    "refused": "The loss codes for which the request was refused, as `allow` takes them",
    "passed_over": (
        "Each upstream that did not serve, with its `status`, `error_kind`, `error_type`, "
        "`error_code`, `request_id` and `refused`"
    ),
    "attempts": "Each attempt's `AttemptSummary`, if there were several. `usage` is their sum",
    "corrections": "The cause of each correction, after which the request was sent again",
    "losses": "The first few paths for each loss code. A step that could quote the prompt is `[?]`",
    "resent": "How often a kept connection was found closed, and the request sent again",
    "stored": "Whether the conversation reached the store in time",
    "capture": "The name of its capture, or `false` if too many were waiting for the disk",
}


class LogFile:
    """Writes whole lines: at once while they are few, and several to a system call under load.

    Only one thread at a time may call `write`. `on_drop` is told the number of lines each time that
    some are lost, and never by two threads at once.
    """

    def __init__(
        self,
        file: IO[Any],
        on_drop: Callable[[int], None] = lambda lines: None,
        busy_seconds: float = BUSY_BATCH_SECONDS,
    ) -> None:
        self._busy_seconds = busy_seconds
        # Python's own file has a lock, for which the interpreter would wait at its exit.
        self._descriptor = os.dup(file.fileno())
        self._lines: SimpleQueue[bytes] = SimpleQueue()
        self._taken = self._done = 0  # in bytes; each has one thread that adds to it
        self.on_drop, self._dropping = on_drop, threading.Lock()
        threading.Thread(target=self._write_forever, name="deltawire-log", daemon=True).start()

    @property
    def backlog(self) -> int:
        """How many bytes are waiting to be written."""
        return self._taken - self._done

    def write(self, line: bytes) -> None:
        """Queue a line, or drop it if the queue is full. This never waits."""
        if self._taken - self._done + len(line) > MAX_QUEUED_BYTES:
            return self._drop(line)
        self._taken += len(line)
        self._lines.put(line)

    def flush(self, seconds: float) -> None:
        """Wait until all lines have been written, but no longer than this."""
        deadline = monotonic() + seconds
        while self.backlog and monotonic() < deadline:
            sleep(0.001)

    def _write_forever(self) -> None:
        while True:
            batch = self._lines.get()
            rest = BATCH_SECONDS if self._lines.empty() else self._busy_seconds
            while not self._lines.empty():
                line = self._lines.get()
                if len(batch) + len(line) > MAX_BATCH_BYTES:
                    self._write_whole(batch)
                    batch = b""
                batch += line
            self._write_whole(batch)
            sleep(rest)

    def _write_whole(self, batch: bytes) -> None:
        rest = batch
        while rest:
            try:
                rest = rest[os.write(self._descriptor, rest) :]
            except BlockingIOError:  # The parent process has made the pipe non-blocking.
                sleep(BATCH_SECONDS)
            except OSError:  # A full disk or a closed pipe is no reason to stop serving.
                self._drop(rest)
                break
        self._done += len(batch)

    def _drop(self, lines: bytes) -> None:
        with self._dropping:
            self.on_drop(lines.count(b"\n"))


class QueuedText(io.TextIOBase):
    """A stand-in for standard error, which often shares its reader with the log."""

    # A message may be a process's last, so it is waited for, unless the reader is behind already.
    _PATIENCE_SECONDS = 0.1

    def __init__(self, file: IO[Any]) -> None:
        self._file, self._lock = file, threading.RLock()
        self.log = LogFile(file, busy_seconds=BATCH_SECONDS)

    def write(self, text: str) -> int:
        with self._lock:
            is_behind = self.log.backlog > 0
            self.log.write(text.encode(errors="backslashreplace"))
        self.log.flush(0 if is_behind else self._PATIENCE_SECONDS)
        return len(text)

    def fileno(self) -> int:
        return self._file.fileno()

    def isatty(self) -> bool:
        return self._file.isatty()


def timestamp() -> str:
    """The time in UTC, in ISO 8601 with milliseconds."""
    now = time_ns() // 1_000_000
    return _second(now // 1000) % (now % 1000)


@lru_cache(maxsize=1)
def _second(second: int) -> str:
    """Return a whole second's timestamp as a template, with a place for the milliseconds."""
    return strftime("%Y-%m-%dT%H:%M:%S", gmtime(second)) + ".%03d+00:00"
