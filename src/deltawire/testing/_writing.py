"""A scripted turn as the status, headers and chunks of a response, written by the encoders."""

from collections.abc import Iterator
from typing import NamedTuple

from deltawire._base.enums import Json, ProtocolName, State
from deltawire._base.errors import ScriptError, misused
from deltawire._core import Event, StreamEnded, dumps
from deltawire._engine.decoder import Decoder
from deltawire._engine.translator import write_error, write_response
from deltawire._exchange.relays.base import Relay
from deltawire._exchange.relays.wrappers import InArray
from deltawire._model.protocol import Ask
from deltawire._model.result import Result
from deltawire._protocols import PROTOCOLS
from deltawire.testing._script import Cut, HttpError, Turn

_JSON = {"content-type": "application/json"}
_EVENTS = {"content-type": "text/event-stream"}


class Written(NamedTuple):
    """A response that is ready to be sent."""

    status: int
    headers: dict[str, str]
    chunks: list[bytes]


class _Passing(Relay[bytes]):
    """A relay that changes nothing, through which frames reach the writer of JSON arrays."""

    def feed(self, chunk: bytes, /) -> bytes:
        return chunk


def encode_turn(turn: Turn, protocol: ProtocolName, *, stream: bool = True) -> bytes:
    """Return the body in which a `ScriptedModel` would send a turn, for a test with no client."""
    if not isinstance(turn, Turn):
        raise misused("turn", "a Turn", turn)
    return b"".join(write_turn(turn, protocol, Ask(stream=stream), None).chunks)


def write_turn(turn: Turn, protocol: ProtocolName, ask: Ask, request: Json | None) -> Written:
    """Return the response for a turn, up to any fault. `request` is the client's body, if known."""
    fault = turn.fault
    if isinstance(fault, HttpError) and not ask.stream:
        return write_failure(fault, protocol)
    result = turn._result(ask.model or "scripted")
    at = fault.at if isinstance(fault, Cut) else None
    is_unfinished = fault is not None and at is None
    if ask.stream:
        events = turn._events(result)
        if is_unfinished:
            # The end of the last part goes too, since it would prove a call to be whole.
            del events[-2 if result.parts else -1 :]
        if isinstance(fault, HttpError):
            events.append(StreamEnded(State.FAILED, error=fault._info()))
        chunks = list(_stream(events, protocol, ask, request))
    else:
        body = _whole(result, protocol, request)
        chunks = [body[: len(body) // 2] if is_unfinished else body]
    if fault is None:
        _check_invalid_calls(result, protocol, chunks)
    headers = _EVENTS if ask.stream and not ask.in_array else _JSON
    return Written(200, headers, chunks if at is None else [b"".join(chunks)[:at]])


def write_failure(failure: HttpError, protocol: ProtocolName) -> Written:
    """Return the response with an error's status."""
    _, body = write_error(failure._info(), protocol)
    wait = {} if failure.retry_after is None else {"retry-after": f"{failure.retry_after:g}"}
    return Written(failure.status, _JSON | wait, [dumps(body)])


def _check_invalid_calls(result: Result, protocol: ProtocolName, chunks: list[bytes]) -> None:
    """Raise `ScriptError` if a call that was scripted as invalid has come out as a valid one.

    A protocol that gives arguments as an object has no way to send broken JSON.
    """
    if invalid := {call.id for call in result.tool_calls if call.arguments is None}:
        decoder = Decoder(protocol)
        decoder.feed(b"".join(chunks))
        decoder.close()
        if any(call.id in invalid for call in decoder.result.tool_calls):
            raise ScriptError(
                f"this {protocol} reply cannot hold arguments that are no JSON object"
            )


def _whole(result: Result, protocol: ProtocolName, request: Json | None) -> bytes:
    reply = write_response(result, protocol, request=request)
    if reply.error:
        raise ScriptError(f"{protocol} has no form for this turn: {reply.error.message}")
    return reply.content


def _stream(
    events: list[Event], protocol: ProtocolName, ask: Ask, request: Json | None
) -> Iterator[bytes]:
    """Yield a chunk for each event that the protocol shows."""
    record = PROTOCOLS[protocol]
    wants_usage = request is None or record.requests().wants_usage(request)
    encoder = record.encoder()(request=request, include_usage=wants_usage)
    passing = _Passing()
    relay = InArray(passing) if ask.in_array else passing
    for event in events:
        chunk = encoder.encode(event)
        passing.ended, passing.error = isinstance(event, StreamEnded), encoder.error
        if chunk := relay.feed(chunk):
            yield chunk
