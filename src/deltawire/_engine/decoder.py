"""The engine's public face: bytes in, events out, and no I/O."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, TypedDict

from deltawire._base.enums import Limits, ProtocolName
from deltawire._base.errors import misused
from deltawire._core import Assembler, DecodingEngine, Engine, rounded_loads, with_direct_feed
from deltawire._model.replies.decoder import FAILURE_SIGNS, ProtocolDecoder
from deltawire._model.result import Result
from deltawire._protocols import PROTOCOLS

if TYPE_CHECKING:
    from deltawire._engine.detection import DetectingDecoder


class EndingOptions(TypedDict, total=False):
    """What a caller knows of the request and its server, by which a decoder judges the ending."""

    output_limit: int | None
    states_stop_reason: bool
    failure_signs: Sequence[str]


def requested_limit(sent: bytes | str, protocol: ProtocolName | None) -> int | None:
    """The output limit in a request's JSON, or None. Without a protocol, any one's field counts."""
    try:
        request = rounded_loads(sent)
    except ValueError:
        return None
    if not isinstance(request, dict):
        return None
    protocols = PROTOCOLS.values() if protocol is None else [PROTOCOLS[protocol]]
    return min(filter(None, (p.decoder.output_limit(request) for p in protocols)), default=None)


def checked_signs(failure_signs: Sequence[str]) -> tuple[str, ...]:
    """The option `failure_signs`, as a tuple. Raises ValueError for an unknown name."""
    for sign in failure_signs:
        if sign not in FAILURE_SIGNS:
            raise ValueError(f"failure_signs must be a list of {', '.join(FAILURE_SIGNS)}")
    return tuple(failure_signs)


@cache
def detecting() -> "type[DetectingDecoder]":
    """The decoder for an unnamed protocol. It is imported late, since few programs need it."""
    from deltawire._engine.detection import DetectingDecoder

    return DetectingDecoder


def tag_keeping(protocol: ProtocolName | None) -> Callable[[Assembler], ProtocolDecoder]:
    """The factory of a protocol's decoder that leaves `<think>` tags in the answer's text."""
    if protocol is None:
        return _tag_keeping_detector
    return PROTOCOLS[protocol].tag_keeping_decoder or PROTOCOLS[protocol].decoder


def _tag_keeping_detector(stream: Assembler) -> ProtocolDecoder:
    detector = detecting()(stream)
    detector.default = tag_keeping(detector.default.protocol)(stream)
    return detector


def set_up(
    engine: Engine,
    protocol: ProtocolName | None,
    limits: Limits | None,
    keep_text: bool,
    shape_cache: bool,
    think_tags: bool,
    output_limit: int | None,
    states_stop_reason: bool,
    failure_signs: Sequence[str],
) -> None:
    """Make a new engine ready for its first byte. The options are those of `Decoder`."""
    decoder = detecting() if protocol is None else PROTOCOLS[protocol].decoder
    engine._attach(decoder if think_tags else tag_keeping(protocol), limits, keep_text, shape_cache)
    if output_limit is not None or not states_stop_reason or failure_signs:
        if output_limit is not None and type(output_limit) is not int:
            raise misused("output_limit", "an integer or None", output_limit)
        signs = checked_signs(failure_signs) if failure_signs else ()
        engine._expect(output_limit, states_stop_reason, signs)


@with_direct_feed
class Decoder(DecodingEngine):
    """Decodes one stream, or one whole response. Omit the protocol to have it detected.

    With `keep_text=False` the result has calls, usage and the ending but no text, so memory stays
    constant. `shape_cache=False` sends every frame through Python and changes nothing but speed.
    `think_tags=False` leaves a `<think>` block that opens a Chat answer in its text.
    `fields=True` adds the fields of each call's arguments, and of a JSON answer, as events.
    `output_limit` is the request's token limit: a reply that has just so many tokens was cut.
    `states_stop_reason=False` is for a server that never says why a reply stopped.
    `failure_signs` is for one that reports failed replies as finished, as the profile key says.

    Bad input fails the stream, with the cause and the byte offset in `result.error`, and all that
    came before it is kept. An exception from a callback or from the library itself is raised, and
    fails the stream as `internal_error`. A second thread that enters a decoder gets a RuntimeError.

    A stream that has a stop reason completes at these points:

    - Chat: at `[DONE]`, or at a clean end of input if no content has followed a finish reason.
    - Responses: at `response.completed`, `response.incomplete` or `response.done`.
    - Messages: at `message_stop`.
    - Gemini: at a clean end of input. Both SSE and the JSON array are read.

    Lone surrogates and long integers keep their value, but an integer beyond Python's
    `int_max_str_digits` fails the stream. A long decimal keeps its digits in `raw_arguments` and in
    translation, and is a float in `arguments`. Only logprobs may be rounded.

    With `fields=True`, each field event follows the delta that brought it. `FieldCompleted` comes
    for every value, members before their container, and last for the path `()`. If a key comes
    twice, the later value stands. A free-form call has no fields, and neither has JSON in a code
    fence. Values are held even with `keep_text=False`, under an allowance of their own of
    `max_stream_bytes`. Fields that pass a limit are dropped, and the stream goes on.
    """

    __slots__ = ()

    def __init__(
        self,
        protocol: ProtocolName | None = None,
        *,
        limits: Limits | None = None,
        keep_text: bool = True,
        shape_cache: bool = True,
        think_tags: bool = True,
        fields: bool = False,
        output_limit: int | None = None,
        states_stop_reason: bool = True,
        failure_signs: Sequence[str] = (),
    ) -> None:
        set_up(
            self,
            protocol,
            limits,
            keep_text,
            shape_cache,
            think_tags,
            output_limit,
            states_stop_reason,
            failure_signs,
        )
        if fields:
            self._show_fields(limits)

    @property
    def result(self) -> Result:
        """What has arrived so far."""
        return Result(*self._result_fields())
