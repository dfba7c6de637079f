"""When to stop waiting for an upstream. Drivers own the timers, and ask here what is due.

A request has up to three limits: on a silence (`idle`), on its whole length (`total`), and, while a
fallback could take over, on the wait for the first output. The last only brings `end` forward for
a while, so that a reader has just one moment to compare with the clock.

Two bodies are read although no reply depends on them: that of an error status, and whatever follows
a stream's last event. An upstream could keep either going for ever, so each has a short bound.
"""

from math import inf

from deltawire._base.errors import DeadlinePassed

MAX_ERROR_BYTES = 1 << 20
MAX_ERROR_SECONDS = 5.0
# A body normally ends just after its last event. Waiting for that keeps the connection reusable.
LINGER_SECONDS = 0.25
MAX_LINGER_BYTES = 1 << 20


class Deadlines:
    """The idle and total limits of one request. Its reader sets `heard` to when a wait began."""

    __slots__ = ("end", "heard", "idle", "output", "total", "total_end")

    def __init__(self, now: float, idle: float | None, total: float | None) -> None:
        self.idle, self.total = idle or inf, total or inf
        self.heard, self.end = now, now + self.total
        self.output: float | None = None  # the time for the first output, while `end` is that

    def expect_output(self, seconds: float | None, now: float = 0.0) -> None:
        """Set `end` to at most `seconds` from now, for the first output. None restores it."""
        if self.output:
            self.output, self.end = None, self.total_end
        if seconds and now + seconds < self.end:
            self.total_end: float = self.end
            self.output, self.end = seconds, now + seconds

    @property
    def due(self) -> float:
        """The moment at which the first of the limits passes, unless something arrives."""
        idle_end = self.heard + self.idle
        return idle_end if idle_end < self.end else self.end  # `min` costs three times as much.

    def reason(self) -> DeadlinePassed:
        """Return the exception for the limit that falls due first."""
        if self.heard + self.idle < self.end:
            return DeadlinePassed("idle_timeout", f"nothing arrived for {self.idle:g} s")
        if self.output:
            return DeadlinePassed("first_output_timeout", f"no output came in {self.output:g} s")
        return DeadlinePassed("total_timeout", f"the stream did not end within {self.total:g} s")


class BoundedBody:
    """Bytes that are gathered whole, but only up to a size and for a time."""

    __slots__ = ("data", "due", "limit", "seconds")

    def __init__(self, now: float, seconds: float, limit: int) -> None:
        self.data = bytearray()
        self.seconds, self.due, self.limit = seconds, now + seconds, limit

    def add(self, chunk: bytes, now: float) -> bool:
        """Keep a chunk, and say whether a bound has been passed."""
        self.data += chunk
        return len(self.data) > self.limit or now > self.due


def error_buffer(now: float) -> BoundedBody:
    """Return a buffer for the body of a status other than success."""
    return BoundedBody(now, MAX_ERROR_SECONDS, MAX_ERROR_BYTES)


def linger_buffer(now: float) -> BoundedBody:
    """Return a buffer for whatever follows a stream's last event."""
    return BoundedBody(now, LINGER_SECONDS, MAX_LINGER_BYTES)
