"""The relay for a stream that stays untouched.

The bytes pass as they came, while a decoder that keeps no text (the "tap") watches how the stream
ends. They pass in whole frames, so that a heartbeat or an error of ours can follow any of them.

There is one exception. A server that meets its token limit may close the call that it was writing,
and may even say that the turn has finished:

    content_block_stop                                      <- an agent runs the call here
    message_delta {"stop_reason": "max_tokens"}

So the frames from such a closing wait until more content comes or the stream ends, which is at
once. If the ending disproves them, the protocol amends them before they pass. If the stream fails,
they never pass. Gemini's clients run a call on sight, so there all frames from the first call on
wait for the ending. A stream fails if what waits outgrows the limit on a reply, or for Gemini that
on a frame.

The tap reports places as offsets in the upstream's stream. `_passed` is the offset at which `_held`
begins, so an offset less `_passed` is an index into `_held`.
"""

import re

from deltawire._base.enums import Json, Limits, ProtocolName, State
from deltawire._base.errors import ErrorInfo, LimitExceeded, unreadable
from deltawire._base.losses import Loss
from deltawire._core import Event, StreamEnded, StreamStarted, ToolCall
from deltawire._engine.decoder import Decoder, EndingOptions
from deltawire._engine.translator import Translator
from deltawire._exchange.relays.base import Relay
from deltawire._exchange.relays.frames import amend_frames, last_number, renumbered
from deltawire._exchange.relays.skimming import Skimmer, is_past_limit, is_whole_turn
from deltawire._model.replies.decoder import LIMIT_UNSTATED, WHOLE_STOPS
from deltawire._model.replies.encoder import Encoder
from deltawire._model.replies.visibility import broken_call
from deltawire._model.result import Result
from deltawire._protocols import PROTOCOLS

MAX_PREAMBLE_BYTES = 1 << 16
_TORN_TAIL_BYTES = 1 << 10
# A frame of up to this size is handed on whole, however low the limit is set.
_MIN_FRAME_BYTES = Limits().max_frame_bytes
# This much may wait for the ending. In Responses that restates the whole reply, images and all.
_MIN_UNPROVEN_BYTES = Limits().max_stream_bytes

_BLANK_LINES = (b"\n\n", b"\n\r\n", b"\r\r")
_IS_DOCUMENT = re.compile(rb"[\xef\xbb\xbf\s]*[{[]").match
_FRAME_END = re.compile(b"|".join(_BLANK_LINES)).search


def _has_unfinished_call(result: Result) -> bool:
    """Whether a choice that claims a whole turn has a call which its server never finished."""
    choices = {p.choice for p in result.parts if isinstance(p, ToolCall) and p.reason == "cut"}
    return any(result.choice(index).stop_reason in WHOLE_STOPS for index in choices)


class Passthrough(Relay[bytes]):
    """Hands on an upstream's own frames, and ends a cut stream with its protocol's error event.

    Past the decoder's limits a `Skimmer` becomes the tap, and a frame too large to hold passes in
    pieces, unless the caller needs `whole_frames`. The client of a `resumable` stream may hand an
    event's number back to the upstream, so those numbers must stay as they are. The events that
    this side adds restate settings of the `request`.
    """

    __slots__ = (
        "_decoder",
        "_ending",
        "_format",
        "_held",
        "_is_holding",
        "_is_plain",
        "_is_resumable",
        "_is_torn",
        "_latest",
        "_limits",
        "_passed",
        "_protocol",
        "_request",
        "_shift",
        "_start",
        "_whole_frames",
        "ended",
        "error",
        "losses",
    )

    is_transparent = True

    def __init__(
        self,
        protocol: ProtocolName,
        limits: Limits | None = None,
        whole_frames: bool = False,
        resumable: bool = False,
        request: Json | None = None,
        ending: EndingOptions | None = None,
    ) -> None:
        self._format = PROTOCOLS[protocol].encoder().format
        self._protocol, self._limits, self._request = protocol, limits, request
        self._whole_frames, self._is_resumable = whole_frames, resumable
        self._ending = ending = ending or {}
        self._decoder: Decoder | Skimmer
        self._decoder = Decoder(
            protocol, limits=limits, keep_text=False, think_tags=False, **ending
        )
        self._is_plain = False  # whether a chunk of whole frames can pass as it is
        self._is_holding = False  # whether frames wait for the ending to prove them
        self._is_torn = False  # whether the client has had only a piece of the latest frame
        self._shift = 0  # how many numbers our own events have taken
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
                self._note_start(events)
            if type(events[-1]) is StreamEnded:
                held += chunk
                return self._end(events)
        closing = self._decoder._closing_offset
        if self._is_plain and closing is None and not held and chunk.endswith(_BLANK_LINES):
            self._passed += len(chunk)
            # `in` would first try the key as an integer, which costs more than the search.
            if events or ((key := self._format.sequence_key) and chunk.find(key) >= 0):
                self._latest = chunk
            return chunk
        return self._hold(chunk, closing)

    def close(self, error: BaseException | None = None) -> bytes:
        last = self._end(self._decoder.close(error))
        if not self.ended:  # Its very end passed a limit.
            last += self._end(self._decoder.close(error))
        if self.error or not last.strip():
            return last
        if self._passed == len(last) and _IS_DOCUMENT(last):
            # A whole response came in place of events, and a streaming client cannot read that.
            translator = Translator(
                self._protocol, self._protocol, limits=self._limits, **self._ending
            )
            last = translator.feed(last) + translator.close()
            self.error, self.losses = translator.error, translator.losses
            return last
        return last if last.endswith(_BLANK_LINES) else last + b"\n\n"

    def fail(self, error: ErrorInfo) -> bytes:
        return self._end(self._decoder.fail(error))

    def heartbeat(self) -> bytes:
        if self._is_torn:
            return b""
        beat = self._encoder(step=0 if self._is_resumable else 1).heartbeat()
        if (key := self._format.sequence_key) and key in beat and not self._is_resumable:
            # It has taken the upstream's next number, so each later event moves up by one.
            self._latest, self._shift, self._is_plain = beat, self._shift + 1, False
        return beat

    def _note_start(self, events: list[Event]) -> None:
        self._start = next((event for event in events if type(event) is StreamStarted), None)
        self._is_plain = self._start is not None

    def _hold(self, chunk: bytes, closing: int | None) -> bytes:
        """Add a chunk to what is held, and return the frames that may now pass.

        `closing` is the offset of the first frame that only the stream's ending can prove.
        """
        held = self._held
        held += chunk
        if len(held) > _MIN_FRAME_BYTES + len(chunk):
            limit = self._limit_on_held(closing is not None or self._is_holding)
            if len(held) > limit.value + len(chunk) + MAX_PREAMBLE_BYTES:
                return self._shed(len(chunk), limit)
        # Comments ahead of the first event wait for it, since an error may yet come in its place.
        if self._start is None and len(held) < MAX_PREAMBLE_BYTES:
            return b""
        if self._is_array():
            return b""
        if closing is not None:
            self._is_holding = True
            return self._release(len(held), closing)
        # Whole frames that were held may stand before the place where the last search stopped.
        start = 0 if self._is_holding else max(0, len(held) - len(chunk) - 2)
        self._is_holding = False
        return self._release(self._last_frame_end(start))

    def _is_array(self) -> bool:
        """Whether a JSON array came in place of events. It waits whole, for `close` to rewrite."""
        return not self._passed and bool(
            PROTOCOLS[self._protocol].decoder.reads_arrays and _IS_DOCUMENT(self._held)
        )

    def _limit_on_held(self, is_unproven: bool) -> LimitExceeded:
        """Return the limit on what is held, which is one frame unless frames wait for proof."""
        limits = self._limits or Limits()
        if is_unproven and not self._format.runs_on_sight:
            most = max(_MIN_UNPROVEN_BYTES, limits.max_stream_bytes)
            return LimitExceeded("max_stream_bytes", most)
        return LimitExceeded("max_frame_bytes", max(_MIN_FRAME_BYTES, limits.max_frame_bytes))

    def _shed(self, latest: int, limit: LimitExceeded) -> bytes:
        """Return most of a frame that is too large to hold, or else fail the stream.

        The frame's tail stays back, so that the client cannot use it before the tap has judged it.
        """
        is_unproven = self._decoder._closing_offset is not None
        # The decoder keeps no comment, so its own limit never sees a frame made of them.
        if is_unproven or self._whole_frames or isinstance(self._decoder, Decoder):
            return self.fail(unreadable(limit, None))
        piece = self._release(len(self._held) - latest - _TORN_TAIL_BYTES)
        self._is_torn, self._is_plain = True, False
        return piece + self._release(self._last_frame_end(0))

    def _skim(self, offset: int) -> bytes:
        """Make a `Skimmer` the tap, and read again from the frame that passed a limit."""
        kept = max(offset - self._passed, 0)
        self._decoder = Skimmer(
            self._protocol, self._decoder.result, self._passed + kept, self._ending
        )
        unread = bytes(self._held[kept:])
        del self._held[kept:]
        return self.feed(unread)

    def _can_skim(self, error: ErrorInfo) -> bool:
        """Whether an error is only a decoder's limit, past which the stream can still flow."""
        if not (is_past_limit(error) and isinstance(self._decoder, Decoder)):
            return False
        # A whole response in place of events has to be translated, which the limits do bound.
        is_document = not self._passed and _IS_DOCUMENT(self._held)
        return PROTOCOLS[self._protocol].ending is not None and not is_document

    def _end(self, events: list[Event]) -> bytes:
        """Return the client's last bytes, given the tap's last events.

        A failed stream ends with the upstream's own error frame if that has the protocol's form,
        and otherwise with one of ours. If the tap only met a limit, the stream goes on.
        """
        ending = events[-1]
        assert isinstance(ending, StreamEnded)
        if (error := ending.error) and error.offset is not None and self._can_skim(error):
            return self._skim(error.offset)
        if self._format.runs_on_sight and not error and _has_unfinished_call(self.result):
            ending = StreamEnded(State.FAILED, usage=ending.usage, error=broken_call().error)
        self.ended, self.error = True, ending.error
        if ending.error is None:
            return self._release_ending(ending)
        # What follows the frame at fault stays back, since it may well claim success.
        sound = self._release_proven(ending.error.offset)
        own, failure_frame = b"", self._format.failure_frame
        if failure_frame and ending.error.native is not None and (end := _FRAME_END(self._held)):
            own = self._release(end.end())
        if failure_frame and own.lstrip().startswith(failure_frame):
            return sound + own
        # vLLM closes a call's JSON in the very frame that says that it has aborted.
        own = amend_frames(own, self._decoder._amended)
        failure = StreamEnded(State.FAILED, usage=ending.usage, error=ending.error)
        own += b"\n\n" if self._is_torn else b""
        return sound + own + self._encoder(step=1).encode(failure)

    def _release_proven(self, fault: int | None) -> bytes:
        """Return the frames before a fault, and discard those that were waiting for proof."""
        end = self._passed + (self._last_frame_end(0) if self._start else 0)
        end = end if fault is None else min(end, fault)
        sound = self._release(max(0, end - self._passed), self._decoder._closing_offset)
        if (unproven := end - self._passed) > 0:
            del self._held[:unproven]
            self._passed = end
        return sound

    def _release_ending(self, ending: StreamEnded) -> bytes:
        """Return the rest of a completed stream, amended if it claims more than its result."""
        if is_whole_turn(ending) or (not self._passed and _IS_DOCUMENT(self._held)):
            return self._release(len(self._held))
        closing = self._decoder._closing_offset
        if closing is None and LIMIT_UNSTATED not in self.result.quirks:
            return self._release(len(self._held))
        sound = b"" if closing is None else self._release(len(self._held), closing)
        last = self._release(len(self._held))
        amended = amend_frames(last, self._decoder._amended)
        if amended != last:
            self.losses = [Loss("stop_reason", "stop_reason", "the reply is shown as cut")]
        return sound + amended

    def _last_frame_end(self, start: int) -> int:
        """Return the index in `_held` after the last blank line from `start` on, or 0."""
        found = ((self._held.rfind(blank, start), len(blank)) for blank in _BLANK_LINES)
        return max(0 if at < 0 else at + size for at, size in found)

    def _release(self, size: int, before: int | None = None) -> bytes:
        """Remove and return `size` held bytes, but none from the stream's offset `before` on."""
        if before is not None:
            size = max(0, min(size, before - self._passed))
        data = bytes(self._held[:size])
        del self._held[:size]
        self._passed += size
        self._is_torn = self._is_torn and not size
        if (key := self._format.sequence_key) and key in data:
            data = renumbered(data, key, self._shift) if self._shift else data
            self._latest = data
        return data

    def _encoder(self, step: int) -> Encoder[object]:
        """Return an encoder for an event of ours, in the state that the client's stream is in.

        Its first event has the latest number that the client has seen, plus `step`.
        """
        encoder = PROTOCOLS[self._protocol].encoder()(self._protocol, request=self._request)
        if self._start and self._passed:
            encoder.encode(self._start)
        key = self._format.sequence_key
        if key and (number := last_number(self._latest, key)) is not None:
            encoder._out.sequence = number + step
        return encoder
