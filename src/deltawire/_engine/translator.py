"""Replies from one protocol to another: a decoder joined to an encoder.

    upstream's bytes -> decoder -> events -> filters, if any -> encoder -> client's bytes

`Translator` does this for a stream. Most deltas never become events: once the encoder has opened a
part, the core copies their text straight into the encoder's template.

`translate_response` does it for a whole response. It decodes to a `Result`, which `write_response`
writes as one JSON body. Both ways take their decisions from a `VisibilityJudge`, so a client is
shown the same whether or not it asked for a stream.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Unpack

from deltawire._base.enums import Json, Limits, ProtocolName, State
from deltawire._base.errors import ErrorInfo, ErrorKind, misused
from deltawire._base.losses import Loss
from deltawire._base.reprs import short_repr
from deltawire._core import DecodingEngine, TranslatingEngine, dumps, with_direct_feed
from deltawire._engine.decoder import EndingOptions, set_up
from deltawire._model.replies.context import ReplyContext, ReplyOptions, Untranslatable, http_status
from deltawire._model.replies.visibility import VisibilityJudge
from deltawire._model.result import Result
from deltawire._protocols import PROTOCOLS
from deltawire._servers.errors import add_headers, read_error

# Filters are imported only where some are given.
if TYPE_CHECKING:
    from deltawire._engine.filters.base import Filter
    from deltawire._engine.filters.pipeline import Pipeline
    from deltawire._engine.search_replies import SearchStage
    from deltawire._model.search import WebSearch

_COMPLETED = State.COMPLETED  # looking a member up on its enum costs as much as a call


class FilteredOptions(ReplyOptions, total=False):
    """The options that a `Translator` and `translate_response` share."""

    filters: "Sequence[Filter] | None"
    _search: "WebSearch | None"  # A `Conversion` gives the one that it carried.


class ReadingOptions(FilteredOptions, EndingOptions, total=False):
    """The options for writing a reply, with those for decoding the upstream's."""

    think_tags: bool


class TranslatorOptions(ReadingOptions, total=False):
    """The options of a `Translator`."""

    limits: Limits | None
    shape_cache: bool


class ResponseOptions(ReadingOptions, total=False):
    """The options of `translate_response`."""

    status: int
    headers: Mapping[str, str] | None
    limits: Limits | None


def _asked_limit(request: object, client: ProtocolName) -> int | None:
    """The output limit in the client's request, which stands in for the option."""
    return PROTOCOLS[client].decoder.output_limit(request) if isinstance(request, dict) else None


def _search_stage(search: "WebSearch", context: ReplyContext) -> "SearchStage":
    from deltawire._engine.search_replies import SearchStage

    return SearchStage(search, context)


@with_direct_feed
class Translator(TranslatingEngine):
    """Takes the bytes of a stream or whole response, and gives the target protocol's stream.

    A source of None is detected. With source equal to target, a bent stream comes out conforming.

    - `request` is the client's. It says whether the client takes several choices, a structured
      answer or a stop string, and gives `output_limit` its default. A Responses reply echoes its
      settings, with the protocol's default for any that it leaves out.
    - `issuer` names the upstream in envelopes. Within one protocol, state is sealed only if it is
      given.
    - `model` is the model to name if the upstream names none.
    - `include_usage=False` leaves out Chat's usage chunk.
    - `response_id` is a function from the upstream's response id to the client's.
    - `stored` says whether you keep the reply, which a Responses reply states as `store`.
    - `filters` mask text or refuse calls. The other options are those of `Decoder`.

    A client that takes one answer gets the calls of the first choice that has any. The text of a
    free-form tool that went upstream as a function leaves whole, at the call's end. Responses
    requires its cache and reasoning counts, so an unknown one is 0 there.

    An upstream's failure keeps its class and message. The translation's own have the codes
    `broken_tool_call`, `tool_name_changed` and `schema_enforcement_failed`.
    """

    __slots__ = ("_encoder", "_pipeline")

    def __init__(
        self,
        source: ProtocolName | None,
        target: ProtocolName,
        *,
        limits: Limits | None = None,
        shape_cache: bool = True,
        think_tags: bool = True,
        output_limit: int | None = None,
        states_stop_reason: bool = True,
        failure_signs: Sequence[str] = (),
        filters: "Sequence[Filter] | None" = None,
        _search: "WebSearch | None" = None,
        **options: Unpack[ReplyOptions],
    ) -> None:
        if output_limit is None and "request" in options:
            output_limit = _asked_limit(options["request"], target)
        set_up(
            self,
            source,
            limits,
            True,
            shape_cache,
            think_tags,
            output_limit,
            states_stop_reason,
            failure_signs,
        )
        self._encoder = encoder = PROTOCOLS[target].encoder()(source, **options)
        self._pipeline: Pipeline | None = None
        write: Callable[[list[Any], str | None], None] = encoder._write
        if _search:
            write = _search_stage(_search, encoder._context).before(write)
        if not filters:
            self._connect(encoder._out, write)
            return
        from deltawire._engine.filters import adapters, pipeline

        self._pipeline = pipeline.Pipeline(filters, encoder._context)
        self._connect(encoder._out, adapters.filtering_sink(self._pipeline, encoder, write))

    @property
    def result(self) -> Result:
        """What the upstream has sent so far, less what filters have removed or still hold."""
        result = Result(*self._result_fields())
        result._shown = self._encoder._context.shown
        return result if self._pipeline is None else self._pipeline.result(result)

    @property
    def state(self) -> State:
        """The stream's state, without the cost of building a result. A filter can fail it."""
        ending = self._pipeline and self._pipeline.ending
        return ending.state if ending else super().state

    @property
    def error(self) -> ErrorInfo | None:
        """The failure that the client was sent: the upstream's, or the translation's own."""
        return self._encoder.error

    @property
    def losses(self) -> list[Loss]:
        """All that the client has not been shown so far."""
        if self._encoder._ending and self._pipeline is None:
            return self._encoder.losses  # which spares building a result
        result = self.result
        return self._encoder._context.all_losses(result.losses, result.native, result.usage)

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

    def _final_response(self) -> Json | None:
        """The response that ended a completed stream, if any, less its echo of the request."""
        return self._encoder._final_response()


@short_repr("body")
@dataclass(slots=True)
class Reply:
    """A whole HTTP response. A failure has the target's error body, a status and `error`."""

    body: Json
    status: int
    result: Result
    error: ErrorInfo | None
    _context: ReplyContext = field(repr=False, compare=False)

    @property
    def content(self) -> bytes:
        """The bytes to send. Unlike `json.dumps`, they keep every digit of a long decimal."""
        return dumps(self.body)

    @property
    def losses(self) -> list[Loss]:
        """All that the client is not shown."""
        result = self.result
        return self._context.all_losses(result.losses, result.native, result.usage)


def write_response(
    result: Result,
    protocol: ProtocolName,
    *,
    filters: "Sequence[Filter] | None" = None,
    _search: "WebSearch | None" = None,
    **options: Unpack[ReplyOptions],
) -> Reply:
    """Write a result as a protocol's JSON response. In its own, every native part is kept."""
    if not isinstance(result, Result):
        raise misused("result", "the Result of a stream", result)
    context = ReplyContext(
        result.protocol or protocol, PROTOCOLS[protocol].encoder().format, **options
    )
    if filters and (result.text_kept or result.state is not State.COMPLETED):
        from deltawire._engine.filters.adapters import filter_result

        result = filter_result(result, filters, context)
    shown = _search_stage(_search, context).whole(result) if _search else result
    judge = VisibilityJudge(context)
    if shown.state is _COMPLETED:
        if not result.text_kept:
            raise ValueError("this result has no text to write: decode with keep_text=True")
        try:
            parts, stops = judge.whole_reply(shown)
            body = context.format.response_body(context, shown, parts, stops)
            if context.shown is not result._shown:
                result = replace(result, _shown=context.shown)
            return Reply(body, 200, result, None, context)
        except Untranslatable as failure:
            error = failure.error
    else:
        error = shown.error or ErrorInfo(ErrorKind.SERVER, f"the stream is {result.state}")
    judge.fail(error)
    status, body = write_error(error, protocol)
    return Reply(body, status, replace(result, _shown=context.shown), error, context)


def write_error(error: ErrorInfo, protocol: ProtocolName) -> tuple[int, Json]:
    """The HTTP status and the body that tell a protocol's client of an error."""
    if not isinstance(error, ErrorInfo):
        raise misused("error", "an ErrorInfo", error)
    return http_status(error), PROTOCOLS[protocol].encoder().format.error_body(error)


def translate_response(
    body: bytes | Json,
    source: ProtocolName | None,
    target: ProtocolName,
    *,
    status: int = 200,
    headers: Mapping[str, str] | None = None,
    limits: Limits | None = None,
    think_tags: bool = True,
    output_limit: int | None = None,
    states_stop_reason: bool = True,
    failure_signs: Sequence[str] = (),
    **options: Unpack[FilteredOptions],
) -> Reply:
    """Convert a JSON response, a finished stream or an HTTP error to the target's JSON.

    `status` and `headers` are the upstream's. The other options are those of `Translator`.
    """
    if output_limit is None and "request" in options:
        output_limit = _asked_limit(options["request"], target)
    decoder = DecodingEngine()
    set_up(
        decoder,
        source,
        limits,
        True,
        True,
        think_tags,
        output_limit,
        states_stop_reason,
        failure_signs,
    )
    if not 200 <= status < 300:
        decoder.fail(read_error(body, status))
    elif isinstance(body, dict):
        decoder._load(body)
    elif isinstance(body, (bytes, bytearray, memoryview)):
        decoder.feed(body)
        decoder.close()
    else:
        raise misused("body", "the bytes of a response, or their parsed JSON", body)
    result = Result(*decoder._result_fields())
    if result.error and headers:
        add_headers(result.error, headers)
    return write_response(result, target, **options)
