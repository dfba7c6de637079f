"""The base of every protocol's decoder, and the interface through which the core calls one.

A decoder does no I/O and keeps no text. The core splits the bytes into frames and calls a `read_`
method for each, and the decoder tells its `Assembler` what the frame means.

The base class reads what is the same in every protocol. That is mostly errors, which servers and
proxies write wherever they can:

    data: {"error": {"message": "overloaded"}}     in a frame
    error: {"message": "overloaded"}               in a field that SSE does not have
    upstream connect error                         as a bare line
    <html><title>502 Bad Gateway</title>           in place of the stream

Each of these fails the stream. So does a frame that cannot be read, since skipping it could change
what the rest means. An unknown event is kept and reported, and a heartbeat is passed over.
"""

import re
from contextlib import suppress
from typing import Any, ClassVar

from deltawire._base.enums import Json, ProtocolName, StopReason
from deltawire._base.errors import MalformedReply
from deltawire._base.repeats import HEARTBEAT_FIELDS, HEARTBEATS
from deltawire._core import (
    Assembler,
    EventTable,
    Part,
    ShapeRule,
    ToolCall,
    Usage,
    as_count,
    loads,
    name_of,
    report_unread,
)
from deltawire._core import as_object as as_object
from deltawire._model.protocol import PROTOCOLS
from deltawire._servers.errors import envelope_error, error_in_event, is_error

DONE = b"[DONE]"
_PING = {"type": "ping"}
# After any other stop, the last thing that the model wrote may be unfinished.
WHOLE_STOPS = frozenset({StopReason.STOP, StopReason.TOOL_CALLS})
# The quirk of a reply that says it has finished, and whose count shows that it met its limit.
LIMIT_UNSTATED = "limit_unstated"
# What may give away a failed reply that says it has finished: see `common/stops.py`.
FAILURE_SIGNS = ("zero_count", "plain_stop_after_call")
_ENDING_CAUSES = ("cut", "stream_failed", "stream_disconnected")
_PROXY_ERROR = rb"(?i)error|exception|timed? ?out|bad gateway|unavailable|<html"
# For a frame that changed nothing, so that the learned shapes still hold.
NO_EFFECT = ShapeRule()


def hides_cut(call: ToolCall) -> bool:
    """Whether the turn's ending dropped a call whose JSON is closed, so that it looks runnable."""
    return call.reason in _ENDING_CAUSES and call._closed


def parsed(text: str) -> Any:
    """The value of a JSON text, or None if it is not one."""
    try:
        return loads(text)
    except ValueError:
        return None


def report_differing_text(stream: Assembler) -> None:
    """Report that a text, as it is restated at its end, contradicts its deltas."""
    stream.quirk("text_differs_in_done")
    stream.lose("parts", "conflicting_text", "the streamed text stands, not the final")


def decoder_for(kind: str, payload: Json) -> "type[ProtocolDecoder] | None":
    """The decoder of the protocol that a frame or a whole response is evidently in."""
    for protocol in PROTOCOLS.values():
        if kind.startswith(protocol.decoder.event_prefixes) or protocol.decoder.is_response(
            payload
        ):
            return protocol.decoder
    return None


class ProtocolDecoder:
    """Tells the assembler what each frame of one protocol means.

    The core calls these methods, and fails the stream if one raises `MalformedReply`.
    A method that returns a ProtocolDecoder hands the stream over to it.
    """

    __slots__ = ("foreign_error", "stream")

    protocol: ClassVar[ProtocolName | None] = None
    event_prefixes: ClassVar[tuple[str, ...]] = ()
    # If there is one, the core calls its handlers in place of `read`.
    event_table: ClassVar[EventTable | None] = None
    # The members whose decimals may become plain floats, as `parse_rounding` in the core has it.
    rounded: ClassVar[Json | None] = None
    # The fields in which a request limits the tokens of its reply.
    limit_fields: ClassVar[tuple[str, ...]] = ()
    # Whether a body that is a JSON array is a stream, whose members go to `read_member`.
    reads_arrays: ClassVar[bool] = False

    def __init__(self, stream: Assembler) -> None:
        self.stream = stream
        # What the latest frame of an unknown kind holds in a vendor's envelope for errors. Such a
        # frame may be harmless, so this counts only if the reply then fails to end.
        self.foreign_error: Json | None = None

    def read(self, payload: Json, event: str) -> "ShapeRule | ProtocolDecoder | None":
        """Read a frame that holds a JSON object.

        Return a rule if this frame, sent again with another string, would only append that string.
        """
        if self.event_table is None:
            raise NotImplementedError
        return self.event_table.read(self, payload, event)

    def read_member(self, payload: Json) -> "ProtocolDecoder | None":
        """Read a frame that came as a member of a JSON array."""
        self.read(payload, "")
        return None

    def read_extra_fields(self, payload: Json, known: frozenset[str]) -> bool:
        """Read the fields that an event's handler does not. False means that one is an error."""
        if payload.get("error") and "error" not in known:
            self.fail(loads(self.stream.frame) | {"type": "error"})
            return False
        report_unread(self.stream, payload, known, "events[]")
        return True

    def read_response(self, response: Json) -> "ProtocolDecoder | None":
        """Read a whole response, sent in place of events."""
        raise NotImplementedError

    def read_captured(self, usage: Json) -> None:
        """Apply a usage object, from a frame that was read or one that a shape has matched."""
        raise NotImplementedError

    @classmethod
    def output_limit(cls, request: Json) -> int | None:
        """The most tokens that a request allows its reply, if it says."""
        lowest = None
        for name in cls.limit_fields:
            if (limit := as_count(request.get(name))) and (lowest is None or limit < lowest):
                lowest = limit
        return lowest

    def amended(self, payload: Json) -> Json | None:
        """One of an ended stream's last frames, changed to claim no more than has been proven.

        Returns the same payload if it is true as it is, and None if it must be left out.
        """
        return payload

    @staticmethod
    def total_usage(usage: Usage) -> Usage:
        """The counts of an answer, with those of any other work that its native usage lists."""
        return usage

    def read_attached(self, part: Part, logprobs: Any) -> None:
        """Apply a rule's `attached` value. The frame that was learned went to `part`."""
        raise NotImplementedError

    def read_restated(self, part: Part, message: Any, text: str) -> None:
        """Apply a value that `restates` the stream, from a frame that added `text` to `part`."""
        raise NotImplementedError

    def read_done(self) -> "ProtocolDecoder | None":
        """Read `[DONE]`, which ends only the Chat protocol."""
        return None

    def read_end(self) -> None:
        """The input ended between frames. Unless this completes the stream, it is disconnected."""
        if self.foreign_error:
            self.fail({"error": self.foreign_error})

    def read_cut(self) -> None:
        """Append any text that was held back, since the stream will not complete."""

    def has_event(self, name: str) -> bool:
        """Whether an event's name is of the protocol's own kind."""
        return name.startswith(self.event_prefixes)

    def is_sentinel(self, data: bytes) -> bool:
        """Whether data that is no JSON object is a whole frame, even if no blank line follows."""
        return data == DONE

    def read_text(self, data: bytes, event: str) -> "ProtocolDecoder | None":
        """Read a frame whose data is not a JSON object."""
        if data == DONE:
            return self.read_done()
        if event == "error":
            self.fail(data)
        elif data in (b"", b"null") or event in HEARTBEATS:
            pass
        elif event and event != "message" and not self.has_event(event):
            self.stream.add_unknown_event(None, event, data.decode(errors="replace"))
        else:
            try:
                value = loads(data)
            except ValueError:
                raise MalformedReply("a frame is not valid JSON") from None
            if not (isinstance(value, list) and value and is_error(as_object(value[0]))):
                raise MalformedReply(f"a frame holds a JSON {type(value).__name__}, not an object")
            self.fail(value)
        return None

    def read_fields(self, lines: bytes) -> None:
        """Read the lines of a frame that SSE does not define. Some servers put errors there."""
        for line in lines.splitlines():
            if line.startswith(b"error:"):
                self.stream.quirk("error_as_sse_field")
                return self.fail(line[6:])
        with suppress(ValueError):
            value = loads(lines)
            payload = value[0] if isinstance(value, list) and value else value
            if isinstance(payload, dict) and is_error(payload):
                self.stream.quirk("error_outside_frame")
                return self.fail(value)
        if not self.stream.started:
            from deltawire._servers.clouds import NO_AWS_API, is_aws_event_stream

            if is_aws_event_stream(lines):
                raise MalformedReply(f"the body is not SSE: {NO_AWS_API}")
        if b"data:" in lines or b'{"' in lines:
            # Skipping a frame could leave arguments that are still valid, and mean something else.
            raise MalformedReply("a frame is damaged: its data is not on a data line")
        if self.stream.started and re.search(_PROXY_ERROR, lines):
            # A proxy that loses its upstream may say so in plain text, and then end as if whole.
            return self.fail(lines)
        self.stream.quirk("unknown_sse_field")
        self.stream.lose("events", "unread_line", "a line that is no part of an event was skipped")

    def read_document(self, document: Any) -> "ProtocolDecoder | None":
        """Read a body that is not an event stream: parsed JSON, or the bytes of anything else."""
        if isinstance(document, dict) and (self.is_response(document) or not is_error(document)):
            self.stream.quirk("json_body")
            return self.read_response(document)
        if isinstance(document, bytes) and not document.startswith(b"<"):
            raise MalformedReply("the body is neither an event stream nor valid JSON")
        self.fail(document)
        return None

    @staticmethod
    def is_response(document: Json) -> bool:
        """Whether this is a whole response of the reader's protocol."""
        return False

    def fail_document(self, document: Json) -> None:
        """Fail for a JSON body that is no response, with the server's own words if it has any."""
        if "message" not in document and not envelope_error(document):
            self._suspect("", document)
            problem = f"the body is JSON, but not a {self.protocol or 'known'} response"
            raise MalformedReply(problem + self.stream.suspicion)
        self.fail(document)

    def read_foreign(self, kind: str, payload: Json, event: str) -> None:
        """Read a frame that is none of the protocol's own events."""
        if payload == _PING and event != "error":
            return
        if is_error(payload, event):
            self.fail(payload)
        elif self.is_response(payload) and not self.stream.parts:
            self.stream.quirk("response_in_frame")
            self.read_response(payload)
        elif payload and name_of(kind, "type") not in HEARTBEATS:
            self.foreign_error = envelope_error(payload)
            self._suspect(kind or "", payload)
            self.stream.add_unknown_event(None, kind or "unnamed", payload)
        else:
            report_unread(self.stream, payload, HEARTBEAT_FIELDS, "events[]")

    def _suspect(self, kind: str, payload: Json) -> None:
        """Note that the caller may have named the wrong protocol, for the error to say so."""
        if not (self.stream.started or self.stream.suspicion):
            other = decoder_for(kind, payload)
            if other is not None and other.protocol != self.protocol:
                self.stream.suspicion = (
                    f": it seems to be in the protocol {other.protocol!r}, not {self.protocol!r}"
                )

    def fail(self, body: Any) -> None:
        """Fail the stream with the error that a frame or body holds, in any server's form."""
        self.stream.fail(error_in_event(body))
