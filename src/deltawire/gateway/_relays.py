"""The way for a stream that stays untouched, with the interface of a `Translator`."""

import re

from deltawire._core import Event, StreamEnded, StreamStarted
from deltawire._decoder import Decoder
from deltawire._errors import ErrorInfo, LimitExceeded, unreadable
from deltawire._losses import Loss
from deltawire._result import Result
from deltawire._translator import _ENCODERS, Translator
from deltawire._vocabulary import Limits, State
from deltawire.protocols._encoder import Encoder

MAX_PREAMBLE_BYTES = 1 << 16
MAX_HELD_BYTES = Limits().max_frame_bytes

_BLANK_LINES = (b"\n\n", b"\n\r\n", b"\r\r")
_FRAME_END = re.compile(b"|".join(_BLANK_LINES)).search
_NUMBERED = b'"sequence_number":'
_SEQUENCE_NUMBERS = re.compile(_NUMBERED + rb" ?([0-9]{1,15})").findall
# How a frame begins if the protocol's clients take it for a failure without our help.
_OWN_FAILURES = {
    "chat": b'data: {"error"',
    "responses": b"event: response.failed",
    "messages": b"event: error",
}


class Passthrough:
    """Taps a stream and hands on whole frames, so that a heartbeat or an error can follow any."""

    __slots__ = (
        "_decoder",
        "_held",
        "_latest",
        "_passed",
        "_protocol",
        "_start",
        "ended",
        "error",
        "losses",
    )

    def __init__(self, protocol: str) -> None:
        self._protocol = protocol
        self._decoder = Decoder(protocol, keep_text=False)
        self._held = bytearray()
        self._passed = 0
        self._latest = b""  # the last bytes passed on that may hold a sequence number
        self.losses: list[Loss] = []
        self._start: StreamStarted | None = None
        self.ended = False
        self.error: ErrorInfo | None = None

    @property
    def result(self) -> Result:
        return self._decoder.result

    def feed(self, chunk: bytes) -> bytes:
        events, held = self._decoder.feed(chunk), self._held
        if events:
            if self._start is None:
                self._start = next((e for e in events if type(e) is StreamStarted), None)
            if type(events[-1]) is StreamEnded:
                held += chunk
                return self._end(events)
        if self._start and not held and chunk.endswith(b"\n\n"):
            self._passed += len(chunk)
            if events or _NUMBERED in chunk:
                self._latest = chunk
            return chunk
        held += chunk
        # The decoder keeps no comment, so its own limit never sees a frame made of them.
        if len(held) > MAX_HELD_BYTES + len(chunk):
            return self.fail(unreadable(LimitExceeded("max_frame_bytes", MAX_HELD_BYTES), None))
        # Comments ahead of the first event wait for it, since an error may yet come in its place.
        if self._start is None and len(held) < MAX_PREAMBLE_BYTES:
            return b""
        return self._release(self._last_frame_end(max(0, len(held) - len(chunk) - 2)))

    def close(self, error: BaseException | None = None) -> bytes:
        last = self._end(self._decoder.close(error))
        if self.error or not last.strip():
            return last
        if last.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
            # A whole response came in place of events, and a streaming client cannot read that.
            translator = Translator(self._protocol, self._protocol)
            last = translator.feed(last) + translator.close()
            self.error, self.losses = translator.error, translator.losses
            return last
        return last if last.endswith(_BLANK_LINES) else last + b"\n\n"

    def fail(self, error: ErrorInfo) -> bytes:
        return self._end(self._decoder.fail(error))

    def heartbeat(self) -> bytes:
        # The upstream will use the next number, so a heartbeat repeats the last.
        return self._encoder(step=0).heartbeat()

    def _end(self, events: list[Event]) -> bytes:
        ending = events[-1]
        assert isinstance(ending, StreamEnded)
        self.ended, self.error = True, ending.error
        if ending.error is None:
            return self._release(len(self._held))
        # What follows the frame at fault stays back, since it may well claim success.
        sound = self._release(self._last_frame_end(0) if self._start else 0, ending.error.offset)
        own = b""
        if ending.error.native is not None and (end := _FRAME_END(self._held)):
            own = self._release(end.end())
        if own.lstrip().startswith(_OWN_FAILURES[self._protocol]):
            return sound + own
        failure = StreamEnded(State.FAILED, usage=ending.usage, error=ending.error)
        return sound + own + self._encoder(step=1).encode(failure)

    def _last_frame_end(self, start: int) -> int:
        found = ((self._held.rfind(blank, start), len(blank)) for blank in _BLANK_LINES)
        return max(0 if at < 0 else at + size for at, size in found)

    def _release(self, size: int, before: int | None = None) -> bytes:
        if before is not None:
            size = max(0, min(size, before - self._passed))
        data = bytes(self._held[:size])
        del self._held[:size]
        self._passed += size
        if _NUMBERED in data:
            self._latest = data
        return data

    def _encoder(self, step: int) -> Encoder[object]:
        """An encoder that has already written whatever opening the client has had."""
        encoder = _ENCODERS[self._protocol](self._protocol)
        if self._start and self._passed:
            encoder.encode(self._start)
        if numbers := _SEQUENCE_NUMBERS(self._latest):
            encoder._out.sequence = int(numbers[-1]) + step
        return encoder


Relay = Translator | Passthrough
