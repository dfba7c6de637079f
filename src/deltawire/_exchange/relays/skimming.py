"""Following an untouched reply that is past the decoder's limits, only to learn how it ends.

The limits bound what a decoder keeps, and an untouched reply needs none of that. It would be wrong
to fail it for its size, and yet a cut one must still be told from a whole one. So from the point
where a limit is passed, a second decoder gets only an `Outline` of what can bear on the ending:

    tap_whole   a JSON response that is held in memory
    Skimmer     a stream, frame by frame, in place of the decoder in a `Passthrough`
    LongBody    a JSON response that is too large to hold, as a relay of its own

The result then has the quirk `past_limit`, and lacks the parts that came after that point.

An outline cannot tell which call was cut. So a stream's frames wait from its first call on, and a
reply that has a call fails with the limit's error unless its turn is whole.
"""

from collections.abc import Callable
from dataclasses import fields, replace
from typing import Unpack

from deltawire._base.enums import Limits, ProtocolName, State
from deltawire._base.errors import ErrorInfo, LimitExceeded, disconnected, unreadable
from deltawire._base.losses import Loss
from deltawire._core import Event, StreamEnded, ToolCall, Usage, loads
from deltawire._engine.decoder import Decoder, EndingOptions
from deltawire._exchange.relays.base import Relay
from deltawire._exchange.relays.outline import MAX_OUTLINE_BYTES, Outline
from deltawire._model.replies.decoder import LIMIT_UNSTATED, WHOLE_STOPS
from deltawire._model.result import Result
from deltawire._protocols import PROTOCOLS
from deltawire._servers.errors import is_error

QUIRK = "past_limit"
_LINE_ENDS = (b"\n", b"\r")


def is_past_limit(error: ErrorInfo) -> bool:
    """Whether the fault is a limit on this side. An upstream's error may have the same code."""
    return error.code == "limit_exceeded" and error.native is None


def is_whole_turn(ending: StreamEnded | Result) -> bool:
    """Whether every choice of a completed reply has stopped by itself."""
    further = ending.further_stops
    return ending.stop_reason in WHOLE_STOPS and (
        not further or all(stop in WHOLE_STOPS for stop, _ in further.values())
    )


def _judged(result: Result, has_call: bool, limit: ErrorInfo) -> Result:
    """Return an outline's result with its quirk, as a failure if a call in it may have been cut."""
    result = replace(result, quirks=[*result.quirks, QUIRK])
    if has_call and result.state is State.COMPLETED and not is_whole_turn(result):
        return replace(result, state=State.FAILED, error=limit)
    return result


def tap_whole(
    protocol: ProtocolName, content: bytes, limits: Limits | None, **ending: Unpack[EndingOptions]
) -> Result:
    """Return the result of a whole response that passes untouched, even one past the limits."""
    result = _decoded(protocol, content, limits, ending)
    limit = result.error
    if limit and is_past_limit(limit) and (outline := _outline_of(protocol, content)):
        result = _decoded(protocol, bytes(outline.text), None, ending)
        return _judged(result, outline.has_call, limit)
    return result


def outlined(protocol: ProtocolName, content: bytes) -> bytes:
    """Return the outline of a whole body. It is empty if none can be made."""
    outline = _outline_of(protocol, content)
    return bytes(outline.text) if outline else b""


def _outline_of(protocol: ProtocolName, content: bytes) -> Outline | None:
    if (ending := PROTOCOLS[protocol].ending) is None:
        return None
    outline = Outline(ending)
    try:
        outline.feed(content)
    except LimitExceeded:
        return None
    return outline


def _decoded(
    protocol: ProtocolName, content: bytes, limits: Limits | None, ending: EndingOptions
) -> Result:
    decoder = Decoder(protocol, limits=limits, keep_text=False, think_tags=False, **ending)
    decoder.feed(content)
    decoder.close()
    return decoder.result


class Skimmer:
    """Takes a `Decoder`'s place from the frame that begins at `offset` in the stream.

    `earlier` is that decoder's result. A `data:` line that holds an object is outlined as it
    comes, and a frame's other lines are kept as they are.
    """

    def __init__(
        self, protocol: ProtocolName, earlier: Result, offset: int, ending: EndingOptions
    ) -> None:
        self._protocol, self._earlier = PROTOCOLS[protocol], earlier
        assert self._protocol.ending is not None
        self._fields = self._protocol.ending
        self._decoder = Decoder(
            protocol, keep_text=False, think_tags=False, shape_cache=False, **ending
        )
        self._amended = self._decoder._amended
        self._position = self._frame_start = offset
        self._has_call = any(isinstance(part, ToolCall) for part in earlier.parts)
        # As the decoder's, but in the real stream.
        self._closing_offset: int | None = 0 if self._has_call else None
        self._line = bytearray()  # what has come of a line that is not being outlined
        self._other_lines = bytearray()  # those of the frame that hold no JSON object
        self._outline: Outline | None = None
        self._is_in_data = self._follows_return = False

    @property
    def result(self) -> Result:
        earlier, later = self._earlier, self._decoder.result
        counts = {f.name: getattr(later.usage, f.name) for f in fields(Usage)}
        assert earlier.error is not None
        joined = replace(
            later,
            id=earlier.id or later.id,
            model=earlier.model or later.model,
            # The first decoder dropped the calls that were open, but the client gets them.
            parts=[p for p in earlier.parts if not (isinstance(p, ToolCall) and p.reason)],
            usage=replace(earlier.usage, **{name: n for name, n in counts.items() if n}),
            quirks=[*earlier.quirks, *{LIMIT_UNSTATED}.intersection(later.quirks)],
        )
        return _judged(joined, self._has_call, earlier.error)

    def feed(self, chunk: bytes) -> list[Event]:
        events: list[Event] = []
        try:
            for piece in chunk.splitlines(keepends=True):
                events += self._take(piece)
                if events and type(events[-1]) is StreamEnded:
                    break
        except LimitExceeded as error:
            events += self._decoder.fail(unreadable(error, None))
        return self._located(events)

    def close(self, error: BaseException | None = None) -> list[Event]:
        if any(part.choice for part in self._earlier.parts):
            # Only a last event can vouch for choices that this decoder may not have seen.
            error = error or EOFError()
        self._note_call()
        events = self._decoder.feed(self._frame() + self._line)
        return self._located(events + self._decoder.close(error))

    def fail(self, error: ErrorInfo) -> list[Event]:
        return self._located(self._decoder.fail(error))

    def _take(self, piece: bytes) -> list[Event]:
        """Read a line, or as much of one as the chunk has."""
        self._position += len(piece)
        follows_return, self._follows_return = self._follows_return, piece.endswith(b"\r")
        if follows_return and piece == b"\n":
            return []
        line = self._line
        if not self._is_in_data:
            if not line and piece.startswith(_LINE_ENDS):
                return self._end_frame()
            line += piece
            if line.startswith(b"data:") and (self._outline or line.startswith(_OBJECT_DATA)):
                self._outline, self._is_in_data = self._outline or Outline(self._fields), True
                piece = bytes(line[len(b"data:") :])
                line.clear()
        if self._outline and self._is_in_data:
            self._outline.feed(piece)
            self._is_in_data = not piece.endswith(_LINE_ENDS)
        elif len(line) + len(self._other_lines) > MAX_OUTLINE_BYTES:
            raise LimitExceeded("the outline of a frame", MAX_OUTLINE_BYTES)
        elif piece.endswith(_LINE_ENDS):
            self._other_lines += line.rstrip(b"\r\n") + b"\n"
            line.clear()
        return []

    def _frame(self) -> bytes:
        """Return the current frame with its outline as the data, and no blank line after it."""
        data = b"data: " + self._outline.text + b"\n" if self._outline else b""
        return bytes(self._other_lines + data)

    def _end_frame(self) -> list[Event]:
        events = [] if self._is_mere_content() else self._decoder.feed(self._frame() + b"\n")
        self._note_call()
        if self._decoder._closing_offset is None and not self._has_call:
            self._closing_offset = None
        elif self._closing_offset is None:
            self._closing_offset = self._frame_start
        if not (events and type(events[-1]) is StreamEnded):
            self._frame_start = self._position
        self._outline, self._other_lines = None, bytearray()
        return events

    def _note_call(self) -> None:
        self._has_call |= self._outline is not None and self._outline.has_call

    def _is_mere_content(self) -> bool:
        """Whether the frame is a sound event of a type that says nothing of the ending."""
        try:
            payload = loads(self._outline.text if self._outline else b"")
        except ValueError:
            return False
        kind = payload.get("type")
        if not isinstance(kind, str) or kind in self._fields.events or is_error(payload):
            return False
        return not (b"error" in self._other_lines or self._protocol.decoder.is_response(payload))

    def _located(self, events: list[Event]) -> list[Event]:
        """End with the result's verdict, and give an error its frame's real offset."""
        if events and type(ending := events[-1]) is StreamEnded:
            if not ending.error and (error := self.result.error):
                events[-1] = ending = StreamEnded(State.FAILED, usage=ending.usage, error=error)
            if ending.error:
                ending.error.offset = self._frame_start
        return events


_OBJECT_DATA = (b"data:{", b"data: {")


class LongBody(Relay[bytes]):
    """The relay for an untouched whole reply that is too large to hold.

    `judge` gives the result of the body's outline. The closing brace waits for that verdict,
    so a body that was cut or has failed never reaches the client as valid JSON. `limit` is the
    size that the body has passed.
    """

    def __init__(
        self, protocol: ProtocolName, judge: Callable[[bytes], Result], limit: int
    ) -> None:
        ending = PROTOCOLS[protocol].ending
        assert ending is not None
        self._outline, self._judge, self._last = Outline(ending), judge, b""
        self._limit = unreadable(LimitExceeded("max_stream_bytes", limit), None)
        self._result = Result(State.RECEIVING, protocol)
        self.losses: list[Loss] = []
        self.ended = False
        self.error: ErrorInfo | None = None

    @property
    def result(self) -> Result:
        return self._result

    def feed(self, chunk: bytes) -> bytes:
        try:
            self._outline.feed(chunk)
        except LimitExceeded as error:
            return self.fail(unreadable(error, None))
        data = self._last + chunk
        end = max(len(data.rstrip()) - 1, 0)
        self._last = data[end : end + 1024]
        return data[:end]

    def close(self, error: BaseException | None = None) -> bytes:
        if error:
            return self.fail(disconnected(error, 0, False))
        result = self._judge(bytes(self._outline.text))
        self._result = _judged(result, self._outline.has_call, self._limit)
        self.ended, self.error = True, self._result.error
        return b"" if self.error else self._last

    def fail(self, error: ErrorInfo) -> bytes:
        self.ended, self.error = True, error
        self._result = replace(self.result, state=State.FAILED, error=error)
        return b""

    def heartbeat(self) -> bytes:
        return b""
