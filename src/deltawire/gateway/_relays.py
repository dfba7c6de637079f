"""The way for a stream that stays untouched, with the interface of a `Translator`."""

import re

from deltawire._core import Event, StreamEnded, StreamStarted
from deltawire._decoder import Decoder
from deltawire._errors import ErrorInfo
from deltawire._losses import Loss
from deltawire._result import Result
from deltawire._translator import _ENCODERS, Translator
from deltawire._vocabulary import State
from deltawire.protocols._encoder import Encoder

MAX_PREAMBLE_BYTES = 1 << 16

_BLANK_LINES = (b"\n\n", b"\n\r\n", b"\r\r")
_FRAME_END = re.compile(b"|".join(_BLANK_LINES)).search
# How a frame begins if the protocol's clients take it for a failure without our help.
_OWN_FAILURES = {
    "chat": b'data: {"error"',
    "responses": b"event: response.failed",
    "messages": b"event: error",
}


class Passthrough:
    """Taps a stream and hands on whole frames, so that a heartbeat or an error can follow any."""

    __slots__ = ("_decoder", "_held", "_passed", "_protocol", "_start", "ended", "error")

    def __init__(self, protocol: str) -> None:
        self._protocol = protocol
        self._decoder = Decoder(protocol, keep_text=False)
        self._held = bytearray()
        self._passed = 0
        self._start: StreamStarted | None = None
        self.ended = False
        self.error: ErrorInfo | None = None

    @property
    def result(self) -> Result:
        return self._decoder.result

    @property
    def losses(self) -> list[Loss]:
        return []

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
            return chunk
        held += chunk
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
            return translator.feed(last) + translator.close()
        return last if last.endswith(_BLANK_LINES) else last + b"\n\n"

    def fail(self, error: ErrorInfo) -> bytes:
        return self._end(self._decoder.fail(error))

    def heartbeat(self) -> bytes:
        return self._encoder().heartbeat()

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
        return sound + own + self._encoder().encode(failure)

    def _last_frame_end(self, start: int) -> int:
        found = ((self._held.rfind(blank, start), len(blank)) for blank in _BLANK_LINES)
        return max(0 if at < 0 else at + size for at, size in found)

    def _release(self, size: int, before: int | None = None) -> bytes:
        if before is not None:
            size = max(0, min(size, before - self._passed))
        data = bytes(self._held[:size])
        del self._held[:size]
        self._passed += size
        return data

    def _encoder(self) -> Encoder[object]:
        """An encoder that has already written whatever opening the client has had."""
        encoder = _ENCODERS[self._protocol]()
        if self._start and self._passed:
            encoder.encode(self._start)
        return encoder


Relay = Translator | Passthrough
