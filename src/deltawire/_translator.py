"""Replies from one protocol to another: a decoder joined to an encoder."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Unpack

from deltawire._core import Part, ToolCall, TranslatingEngine, dumps, with_direct_feed
from deltawire._decoder import Decoder
from deltawire._diagnosis import add_headers, read_error
from deltawire._errors import WRONG_TYPE, ErrorInfo, ErrorKind, unreadable
from deltawire._losses import Loss
from deltawire._result import Result
from deltawire._vocabulary import Limits, PartKind, State, check_protocol
from deltawire.protocols._audience import Audience, ReplyOptions, Untranslatable
from deltawire.protocols._detection import READERS
from deltawire.protocols._encoder import Encoder
from deltawire.protocols._reader import Json
from deltawire.protocols.chat import reply as chat
from deltawire.protocols.chat.encoder import ChatEncoder
from deltawire.protocols.messages import reply as messages
from deltawire.protocols.messages.encoder import MessagesEncoder
from deltawire.protocols.responses import reply as responses
from deltawire.protocols.responses.encoder import ResponsesEncoder

_ENCODERS: dict[str, type[Encoder[Any]]] = {
    "chat": ChatEncoder,
    "responses": ResponsesEncoder,
    "messages": MessagesEncoder,
}
_WRITERS = {"chat": chat, "responses": responses, "messages": messages}
_STATUSES = {
    ErrorKind.RATE_LIMIT: 429,
    ErrorKind.OVERLOADED: 503,
    ErrorKind.CONTEXT_OVERFLOW: 400,
    ErrorKind.AUTH: 401,
    ErrorKind.NOT_FOUND: 404,
    ErrorKind.INVALID_REQUEST: 400,
    ErrorKind.SERVER: 502,
}


@with_direct_feed
class Translator(TranslatingEngine):
    """Takes the bytes of a stream or whole response, and gives the target protocol's stream.

    A source of None is detected. With source equal to target, a bent stream comes out conforming.
    """

    __slots__ = ("_encoder",)

    def __init__(
        self,
        source: str | None,
        target: str,
        *,
        limits: Limits | None = None,
        shape_cache: bool = True,
        **options: Unpack[ReplyOptions],
    ) -> None:
        self._attach(
            READERS[source if source is None else check_protocol(source)], limits, True, shape_cache
        )
        self._encoder = encoder = _ENCODERS[check_protocol(target)](source, **options)
        self._connect(encoder._out, encoder._write)

    @property
    def result(self) -> Result:
        """What the upstream has sent so far."""
        return Result(*self._result_fields())

    @property
    def error(self) -> ErrorInfo | None:
        """The failure that the client was sent: the upstream's, or the translation's own."""
        return self._encoder.error

    @property
    def losses(self) -> list[Loss]:
        """All that the client has not been shown so far."""
        return _all_losses(self._encoder._audience, self.result)

    @property
    def sent(self) -> bool:
        """Whether any byte has been handed out. Until then, another upstream can be tried."""
        return self._encoder.sent

    @property
    def ended(self) -> bool:
        """Whether the client's stream is over, so that the upstream need not be read further."""
        return self._encoder._out.closed

    def heartbeat(self) -> bytes:
        """Bytes to send during a silence, which the target's clients ignore."""
        return self._encoder.heartbeat()


@dataclass(slots=True)
class Reply:
    """A whole HTTP response. A failure has the target's error body, a status and `error`."""

    body: Json
    status: int
    result: Result
    error: ErrorInfo | None
    _audience: Audience = field(repr=False, compare=False)

    @property
    def content(self) -> bytes:
        return dumps(self.body)

    @property
    def losses(self) -> list[Loss]:
        return _all_losses(self._audience, self.result)


def write_response(result: Result, protocol: str, **options: Unpack[ReplyOptions]) -> Reply:
    """Write a result as a protocol's JSON response. In its own, every native part is kept."""
    audience = Audience(result.protocol or protocol, check_protocol(protocol), **options)
    if result.state is State.COMPLETED:
        if not result.text_kept:
            raise ValueError("this result has no text to write: decode with keep_text=True")
        try:
            body = _WRITERS[protocol].response_body(audience, result, _shown(audience, result))
            return Reply(body, 200, result, None, audience)
        except Untranslatable as failure:
            error = failure.error
        except WRONG_TYPE as cause:
            error = unreadable(cause, None)
    else:
        error = result.error or ErrorInfo(ErrorKind.SERVER, f"the stream is {result.state}")
    status, body = write_error(error, protocol)
    return Reply(body, status, result, error, audience)


def write_error(error: ErrorInfo, protocol: str) -> tuple[int, Json]:
    """The HTTP status and the body that tell a protocol's client of an error."""
    status = error.status if error.status and 400 <= error.status < 600 else _STATUSES[error.kind]
    return status, _WRITERS[check_protocol(protocol)].error_body(error)


def translate_response(
    body: bytes | Json,
    source: str | None,
    target: str,
    *,
    status: int = 200,
    headers: Mapping[str, str] | None = None,
    limits: Limits | None = None,
    **options: Unpack[ReplyOptions],
) -> Reply:
    """Convert a JSON response, a finished stream or an HTTP error to the target's JSON."""
    decoder = Decoder(source, limits=limits)
    if not 200 <= status < 300:
        decoder.fail(read_error(body, status))
    elif isinstance(body, dict):
        decoder._load(body)
    else:
        decoder.feed(body)
        decoder.close()
    result = decoder.result
    if result.error and headers:
        add_headers(result.error, headers)
    return write_response(result, target, **options)


def _shown(audience: Audience, result: Result) -> Iterator[Part]:
    """The parts that the client can be shown. The others, and their trimmings, are reported."""
    is_native = audience.is_native
    for part in result.parts:
        if part.choice and audience.target != "chat":
            audience.lose_choice(part.choice)
            continue
        if isinstance(part, ToolCall):
            if part.reason:
                if not part.duplicate:
                    audience.lose_call(part)
                continue
            audience.choices_with_calls.add(part.choice)
        elif part.state is not State.COMPLETED:
            audience.lose_cut_part(part)
            continue
        if not is_native:
            if part.kind is PartKind.NATIVE or part.kind is PartKind.AUDIO:
                audience.lose_part(part.index, part.kind, part.raw_kind)
                continue
            if part.annotations:
                audience.lose_citations(part.index)
            if part.has_logprobs:
                audience.lose_logprobs(part.index)
        audience.check_extras(part)
        yield part
    for name in result.unknown_events:
        audience.lose_event(name)


def _all_losses(audience: Audience, result: Result) -> list[Loss]:
    """Add the response's own fields and counts, which are only worth finding when asked for."""
    losses = [*audience.losses.values(), *result.losses]
    if "text_differs_in_done" in result.quirks:
        losses.append(Loss("parts", "conflicting_text", "the streamed text stands, not the final"))
    is_native = result.protocol == audience.target
    detail = f"{audience.target} has no such field"
    for name in READERS[result.protocol].notable_fields(result.native, is_native):
        code = "citations" if name in ("citations", "search_results") else "native_field"
        losses.append(Loss(name[:64], code, detail))
    if not is_native:
        for path in _other_counts(result.usage.native, "usage"):
            losses.append(Loss(path, "usage_detail", detail))
    return losses


# Counts that the neutral usage holds, or that follow from those it holds.
_CARRIED_COUNTS = frozenset(
    f"{name}_tokens"
    for name in (
        *("input", "output", "prompt", "completion", "total", "text", "reasoning", "thinking"),
        *("cached", "cache_write", "cache_read_input", "cache_creation_input"),
        *("prompt_cache_hit", "prompt_cache_miss"),
    )
)


def _other_counts(usage: object, path: str) -> Iterator[str]:
    if isinstance(usage, dict):
        for name, value in usage.items():
            if name not in _CARRIED_COUNTS:
                yield from _other_counts(value, f"{path}.{name[:64]}")
    elif usage and type(usage) in (int, float):
        yield path
