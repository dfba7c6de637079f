"""Relays that change what another relay returns: they hold it back, lock its ids or reframe it."""

from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING

from deltawire._base.enums import Json, Limits, PartKind
from deltawire._base.errors import ErrorInfo
from deltawire._core import Tokenizer
from deltawire._exchange.answers import JSON_HEADERS, STREAM_HEADERS
from deltawire._exchange.deadlines import Deadlines
from deltawire._exchange.ownership import OwnedIds
from deltawire._exchange.relays.base import Relay
from deltawire._exchange.relays.frames import split_bare_error
from deltawire._model.result import Result


class Wrapper(Relay[bytes]):
    """Answers for an inner relay in everything but the bytes, which a subclass changes."""

    if not TYPE_CHECKING:
        ended = property(attrgetter("_inner.ended"))
        error = property(attrgetter("_inner.error"))
        losses = property(attrgetter("_inner.losses"))

    def __init__(self, inner: Relay[bytes]) -> None:
        self._inner = inner

    @property
    def result(self) -> Result:
        return self._inner.result

    @property
    def has_waiting_opening(self) -> bool:
        return self._inner.has_waiting_opening

    def final_response(self) -> Json | None:
        return self._inner.final_response()


class Withholding(Wrapper):
    """Keeps a stream's opening events from the client until real output follows them.

    It is used while a fallback could replace an upstream whose reply turns out to be late, failed
    or empty. The opening events name the response and its model, so after them no other upstream
    could take over. Unless the first output has a deadline, they wait only until a heartbeat is
    due, since a model may think in silence for longer than its client would wait.
    """

    # Once the opening has been released, this is the inner relay's own method.
    feed: Callable[[bytes], bytes]

    def __init__(self, inner: Relay[bytes], deadlines: Deadlines, is_filtered: bool) -> None:
        super().__init__(inner)
        self._deadlines, self._is_filtered = deadlines, is_filtered
        self._held = bytearray()
        self.feed = self._hold

    @property
    def has_waiting_opening(self) -> bool:
        return bool(self._held) and not self._deadlines.output

    def close(self, error: BaseException | None = None) -> bytes:
        return self._release(self._inner.close(error))

    def fail(self, error: ErrorInfo) -> bytes:
        return self._release(self._inner.fail(error))

    def heartbeat(self) -> bytes:
        return self._release(self._inner.heartbeat())

    def _hold(self, chunk: bytes, /) -> bytes:
        self._held += self._inner.feed(chunk)
        return self._release(b"") if self.ended or self._has_output() else b""

    def _has_output(self) -> bool:
        # Reasoning counts as soon as it begins, since many models do not show it. What a filter
        # is still holding looks like an empty text.
        return any(
            part.text or part.kind is not PartKind.TEXT or self._is_filtered
            for part in self.result.parts
        )

    def _release(self, last: bytes) -> bytes:
        """Lift the deadline for the first output, and return all that was held and then `last`."""
        self._deadlines.expect_output(None)
        self.feed, held, self._held = self._inner.feed, self._held, bytearray()
        return bytes(held) + last


class Locking(Wrapper):
    """Locks each id in a stream to the client's key. The inner relay must return whole frames."""

    def __init__(self, inner: Relay[bytes], ids: OwnedIds) -> None:
        super().__init__(inner)
        self._lock = ids.lock_frames

    def feed(self, chunk: bytes, /) -> bytes:
        frames = self._inner.feed(chunk)
        return frames and self._lock(frames)

    def close(self, error: BaseException | None = None) -> bytes:
        return self._lock(self._inner.close(error))

    def fail(self, error: ErrorInfo) -> bytes:
        return self._lock(self._inner.fail(error))

    def heartbeat(self) -> bytes:
        return self._lock(self._inner.heartbeat())


class InArray(Wrapper):
    """Writes the data of each frame as a member of one JSON array.

    An error is the last member, and its array stays open. Clients that read such a stream skip the
    fields that they do not know, and would take a closed array for a success.
    """

    headers = STREAM_HEADERS | JSON_HEADERS

    def __init__(self, inner: Relay[bytes]) -> None:
        super().__init__(inner)
        # The inner relay has held the stream to its limits.
        self._tokenizer = Tokenizer(limits=Limits(max_frame_bytes=1 << 40))
        self._separator = b"["

    def feed(self, chunk: bytes, /) -> bytes:
        return self._members(self._inner.feed(chunk))

    def close(self, error: BaseException | None = None) -> bytes:
        return self._members(self._inner.close(error))

    def fail(self, error: ErrorInfo) -> bytes:
        return self._members(self._inner.fail(error))

    def heartbeat(self) -> bytes:
        return self._members(self._inner.heartbeat())

    def _members(self, piece: bytes) -> bytes:
        frames, error = split_bare_error(piece) if self.error else (piece, b"")
        members = [event.data for event in self._tokenizer.feed(frames)]
        written: list[bytes] = []
        for member in (*members, error):
            if member.lstrip().startswith(b"{"):  # A proxy may add a sentinel.
                written += self._separator, member
                self._separator = b",\r\n"
        if self.ended and not self.error:
            written.append(b"]")
        return b"".join(written)
