"""The way for a stream that stays untouched, with the interface of a `Translator`."""

import re

from deltawire._core import Event, StreamEnded, StreamStarted
from deltawire._engine.decoder import Decoder
from deltawire._engine.translator import Translator
from deltawire._model.enums import Limits, ProtocolName, State
from deltawire._model.errors import ErrorInfo, LimitExceeded, unreadable
from deltawire._model.losses import Loss
from deltawire._model.replies.encoder import Encoder
from deltawire._model.result import Result
from deltawire._protocols import PROTOCOLS

MAX_PREAMBLE_BYTES = 1 << 16
_DEFAULT_LIMITS = Limits()

_BLANK_LINES = (b"\n\n", b"\n\r\n", b"\r\r")
_FRAME_END = re.compile(b"|".join(_BLANK_LINES)).search


class Passthrough:
    """Taps a stream and hands on whole frames, so that a heartbeat or an error can follow any."""

    __slots__ = (
        "_decoder",
        "_format",
        "_held",
        "_latest",
        "_most_held",
        "_passed",
        "_protocol",
        "_start",
        "ended",
        "error",
        "losses",
    )

    def __init__(self, protocol: ProtocolName, limits: Limits | None = None) -> None:
        self._format = PROTOCOLS[protocol].encoder().format
        self._most_held = (limits or _DEFAULT_LIMITS).max_frame_bytes
        self._protocol = protocol
        self._decoder = Decoder(protocol, limits=limits, keep_text=False)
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
            if events or ((key := self._format.sequence_key) and key in chunk):
                self._latest = chunk
            return chunk
        held += chunk
        # The decoder keeps no comment, so its own limit never sees a frame made of them.
        if len(held) > self._most_held + len(chunk):
            return self.fail(unreadable(LimitExceeded("max_frame_bytes", self._most_held), None))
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
        if own.lstrip().startswith(self._format.failure_frame):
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
        if (key := self._format.sequence_key) and key in data:
            self._latest = data
        return data

    def _encoder(self, step: int) -> Encoder[object]:
        """An encoder that has already written whatever opening the client has had."""
        encoder = PROTOCOLS[self._protocol].encoder()(self._protocol)
        if self._start and self._passed:
            encoder.encode(self._start)
        key = self._format.sequence_key
        if key and (numbers := re.findall(key + rb" ?([0-9]{1,15})", self._latest)):
            encoder._out.sequence = int(numbers[-1]) + step
        return encoder
