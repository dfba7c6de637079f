"""The JSON of a Messages reply: the pieces that events share, the whole response, and errors.

Each part becomes one block of `content`. Opaque state from another protocol travels in the two
kinds of block that clients send back unchanged:

    {"type": "thinking", "thinking": "Let me see.", "signature": "deltawire.v1...."}
    {"type": "redacted_thinking", "data": "deltawire.v1...."}

The encoder uses the same functions, so that a stream adds up to the whole response.
"""

from collections.abc import Iterable

from deltawire._base.enums import Json, PartKind, StopReason
from deltawire._base.errors import ErrorInfo, ErrorKind
from deltawire._core import Part, StreamStarted, ToolCall, Usage
from deltawire._model.replies.client_forms import (
    WRAPPED_FIELD,
    ClientCall,
    UpstreamCall,
    carry,
    exact_arguments,
    restore_call,
    tag,
    unsigned_tag,
    without_namespace,
)
from deltawire._model.replies.context import FieldLossFinder, ReplyContext, ReplyFormat, Stops
from deltawire._model.replies.decoder import WHOLE_STOPS, as_object
from deltawire._model.result import Result
from deltawire._protocols.common import bookkeeping
from deltawire._protocols.common.replies import (
    LOSS_CODES,
    indirect_caller,
    unshown_usage,
    with_own_counts,
)
from deltawire._protocols.common.stops import judge
from deltawire._servers.errors import crowded_window, is_exhausted

_STOP_REASONS = {
    StopReason.STOP: "end_turn",
    StopReason.TOOL_CALLS: "tool_use",
    StopReason.LENGTH: "max_tokens",
    StopReason.CONTENT_FILTER: "refusal",
}
# Looking a member up on its enum costs as much as a call.
_REASONING, _NATIVE_PART, _REFUSAL = PartKind.REASONING, PartKind.NATIVE, PartKind.REFUSAL


def client_call(context: ReplyContext, upstream: UpstreamCall) -> ClientCall:
    """A call as a Messages client is to see it, which is never free-form."""
    call = restore_call(context, upstream, False)
    if not call.namespace or (context.is_native and call.namespace == upstream.namespace):
        return call  # within the protocol, the block keeps its own `toolset_name`
    return without_namespace(context, upstream.index, call)


def with_own_fields(context: ReplyContext, native: object, block: Json) -> Json:
    """A block, with the upstream's other fields added if that speaks Messages too."""
    if not (context.is_native and native):
        return block
    return {k: v for k, v in as_object(native).items() if k != "citations"} | block


def tool_block(call_id: str, name: str, arguments: Json) -> Json:
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


def native_block(context: ReplyContext, block: Json) -> Json:
    """A native block as the client gets it.

    A compaction stands for the conversation and may return to its issuer alone, so it is sealed if
    the upstream is one of several.
    """
    envelope = tag(context, block) if block.get("type") == "compaction" else None
    return block | {"encrypted_content": envelope} if envelope else block


def note_refusal(context: ReplyContext, index: int) -> None:
    """Report that a model's refusal is shown as text, since Messages has no block for one."""
    context.lose(index, "refusal_as_text", "it is shown as text, with the stop reason 'refusal'")


def state_block(state: Json | str, text: str) -> Json:
    """The block that brings opaque state, and the reasoning text if there is any."""
    if not isinstance(state, str):
        return state
    if text:
        return {"type": "thinking", "thinking": text, "signature": state}
    return {"type": "redacted_thinking", "data": state}


def usage_object(context: ReplyContext, usage: Usage) -> Json:
    """The counts that are known. Messages counts the cache beside the input, not within it."""
    fields: Json = {}
    total, read, written = usage.input_tokens, usage.cache_read_tokens, usage.cache_write_tokens
    if total is not None:
        uncached = total - (read or 0) - (written or 0)
        fields["input_tokens"] = uncached if uncached > 0 else 0
    if read is not None:
        fields["cache_read_input_tokens"] = read
    if written is not None:
        fields["cache_creation_input_tokens"] = written
    fields["output_tokens"] = usage.output_tokens or 0
    if (thinking := usage.reasoning_tokens) is not None:
        fields["output_tokens_details"] = {"thinking_tokens": thinking}
    if context.is_native and usage.native:
        fields = with_own_counts(usage.native, fields)
        if hosted := as_object(fields.get("server_tool_use")):
            fields["server_tool_use"] = {"web_search_requests": 0, "web_fetch_requests": 0} | hosted
    elif context.searches:
        fields["server_tool_use"] = {
            "web_search_requests": context.searches,
            "web_fetch_requests": 0,
        }
    return fields


def stop_fields(
    context: ReplyContext, stop: StopReason, raw: str | None, native: Json | None, refused: bool
) -> Json:
    """The fields that say how a message ended. `refused` means that it holds a refusal."""
    reason = _STOP_REASONS[stop]
    if refused and stop is StopReason.STOP:
        reason = "refusal"
        context.stop_for_refusal()
    fields: Json = {"stop_reason": reason, "stop_sequence": None}
    if context.is_native:
        fields |= native or {}
        container = as_object(fields.get("container"))
        if container and (tagged := tag(context, {"container": container.get("id")})):
            fields["container"] = container | {"id": tagged}
        if raw and _passes(raw, stop):
            fields["stop_reason"] = raw
    elif (
        native and reason == "end_turn" and isinstance(matched := native.get("stop_sequence"), str)
    ):
        # A server also names stop strings of its own, which the client never asked for.
        asked = [matched] if context.request is None else context.request.get("stop_sequences")
        if isinstance(asked, list) and matched in asked:
            context.shown_fields = ("stop_sequence",)
            return {"stop_reason": "stop_sequence", "stop_sequence": matched}
    return fields


def _passes(word: str, stop: StopReason) -> bool:
    """Whether the upstream's own word says more than ours, without claiming too much."""
    if stop in WHOLE_STOPS:
        return stop is StopReason.STOP and word == "stop_sequence"
    return bool(judge(word).damage) and word not in _STOP_REASONS.values()


def labels(context: ReplyContext, upstream: StreamStarted | Result) -> tuple[str, str]:
    """The reply's id and model."""
    return context.reply_id(upstream.id, "msg_"), upstream.model or context.model or ""


def message_object(reply_id: str, model: str) -> Json:
    """A message with no content, stop reason or usage yet."""
    return {
        "id": reply_id,
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
    }


def response_body(
    context: ReplyContext, result: Result, parts: Iterable[Part], stops: Stops
) -> Json:
    """The JSON of a whole response, from the parts and stops that the client is shown."""
    reply_id, model = labels(context, result)
    body = message_object(reply_id, model)
    content: list[Json] = body["content"]
    refused = False
    for part in parts:
        kind = part.kind
        if type(part) is ToolCall:
            content += _call_blocks(context, part)
        elif kind is _REASONING:
            content += _reasoning_blocks(context, part)
        elif kind is _NATIVE_PART:
            content.append(native_block(context, as_object(part.native)))
        elif part.size:
            if kind is _REFUSAL:
                refused = True
                note_refusal(context, part.index)
            content.append(
                with_own_fields(context, part.native, {"type": "text", "text": part.text})
            )
            if context.is_native and (citations := part.annotations):
                content[-1]["citations"] = citations
    body |= stop_fields(context, stops[0], result.raw_stop_reason, result.native, refused)
    context.required_counts(result.usage)
    body["content"] = content
    body["usage"] = {"input_tokens": 0} | usage_object(context, result.usage)
    return body


def _call_blocks(context: ReplyContext, part: ToolCall) -> list[Json]:
    """The block of a call, and one for its opaque state if it has any."""
    call = client_call(context, part)
    arguments = {WRAPPED_FIELD: part.arguments} if part.free_form else exact_arguments(part)
    block = with_own_fields(context, part.native, tool_block(call.id, call.name, arguments))
    state = part.opaque and carry(context, part, call.id)
    return [block, state_block(state, "")] if state else [block]


def _reasoning_blocks(context: ReplyContext, part: Part) -> list[Json]:
    """The block of a reasoning part, or none if it has neither text nor state."""
    if state := carry(context, part):
        return [state_block(state, part.text)]
    if not part.size:
        return []
    mark = unsigned_tag(context, part.raw_kind) or ""
    return [with_own_fields(context, part.native, state_block(mark, part.text))]


_ERROR_TYPES = {
    ErrorKind.RATE_LIMIT: "rate_limit_error",
    ErrorKind.OVERLOADED: "overloaded_error",
    ErrorKind.CONTEXT_OVERFLOW: "invalid_request_error",
    ErrorKind.AUTH: "authentication_error",
    ErrorKind.NOT_FOUND: "not_found_error",
    ErrorKind.INVALID_REQUEST: "invalid_request_error",
    ErrorKind.SERVER: "api_error",
}
# The protocol has no type for an overflow, and its clients look for these words.
_OVERFLOW = "prompt is too long"
# On these words and the three counts, Claude Code lowers its output limit and tries again.
_CROWDED = "input length and `max_tokens` exceed context limit"
# After an error with this in its details, the SDK's tool runner sends the whole conversation.
NO_THREADS = "thread_unsupported_request"


def error_body(error: ErrorInfo) -> Json:
    """An error as a Messages body, in the words by which its clients recognise the cause."""
    error_type, message = _ERROR_TYPES[error.kind], error.message
    if error.kind is ErrorKind.CONTEXT_OVERFLOW and _OVERFLOW not in message:
        message = f"{_OVERFLOW}: {message}"
    elif (window := crowded_window(error)) and not message.startswith(_CROWDED):
        message = f"{_CROWDED}: {window.prompt} + {window.asked} > {window.size}. {message}"
    elif is_exhausted(error):
        error_type = "billing_error"
    elif error.status == 403:
        error_type = "permission_error"
    fields: Json = {"type": error_type, "message": message}
    if error.code == NO_THREADS:
        fields["details"] = {"error_code": NO_THREADS}
    if error.code:
        fields["code"] = error.code
    return {"type": "error", "error": fields, "request_id": error.request_id}


def _is_state(state: Json) -> bool:
    """Whether some state is a block that a Messages client can hold as it is."""
    kind = state.get("type")
    return kind == "redacted_thinking" or (
        kind == "thinking" and isinstance(state.get("thinking", ""), str)
    )


def _wants_json(request: Json) -> bool:
    return bool(
        as_object(request.get("output_config")).get("format") or request.get("output_format")
    )


_OF_BLOCK = frozenset(
    ("type", "id", "name", "input", "text", "citations", "thinking", "signature", "caller")
)
_NATIVE = FieldLossFinder(
    frozenset(bookkeeping.MESSAGES_MESSAGE),
    _OF_BLOCK,
    (),
    LOSS_CODES,
    indirect_caller,
    unshown_usage,
)
FORMAT = ReplyFormat(
    "messages",
    response_body,
    error_body,
    _is_state,
    _NATIVE,
    wants_json=_wants_json,
)
