"""The JSON of a Messages reply: the pieces that events share, and the whole response."""

from collections.abc import Iterable

from deltawire._core import Part, ToolCall, Usage
from deltawire._errors import ErrorInfo, ErrorKind
from deltawire._result import Result
from deltawire._vocabulary import PartKind, StopReason
from deltawire.protocols._audience import (
    WRAPPED_FIELD,
    Audience,
    ClientCall,
    UpstreamCall,
    without_namespace,
)
from deltawire.protocols._reader import Json, as_object

_STOP_REASONS = {
    StopReason.STOP: "end_turn",
    StopReason.TOOL_CALLS: "tool_use",
    StopReason.LENGTH: "max_tokens",
    StopReason.CONTENT_FILTER: "refusal",
}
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


def error_body(error: ErrorInfo) -> Json:
    error_type, message = _ERROR_TYPES[error.kind], error.message
    if error.kind is ErrorKind.CONTEXT_OVERFLOW and _OVERFLOW not in message:
        message = f"{_OVERFLOW}: {message}"
    elif error.kind is ErrorKind.RATE_LIMIT and not error.retryable:
        error_type = "billing_error"
    elif error.status == 403:
        error_type = "permission_error"
    fields = {"type": error_type, "message": message}
    if error.code:
        fields["code"] = error.code
    return {"type": "error", "error": fields, "request_id": error.request_id}


def client_call(audience: Audience, upstream: UpstreamCall) -> ClientCall:
    return without_namespace(audience, upstream.index, audience.client_call(upstream, False))


def tool_block(audience: Audience, call: ClientCall, native: object, arguments: Json) -> Json:
    block = {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}
    return as_object(native) | block if audience.is_native else block


def note_refusal(audience: Audience, index: int) -> None:
    audience.lose(index, "refusal_as_text", "it is shown as text, with the stop reason 'refusal'")


def state_block(state: Json | str, text: str) -> Json:
    """The block that brings opaque state, and the reasoning text if there is any."""
    if not isinstance(state, str):
        return state
    if text:
        return {"type": "thinking", "thinking": text, "signature": state}
    return {"type": "redacted_thinking", "data": state}


def usage_object(audience: Audience, usage: Usage) -> Json:
    """The counts that are known. Messages counts the cache beside the input, not within it."""
    fields = dict(usage.native) if audience.is_native and usage.native else {}
    read, written = usage.cache_read_tokens, usage.cache_write_tokens
    if usage.input_tokens is not None:
        fields["input_tokens"] = max(0, usage.input_tokens - (read or 0) - (written or 0))
    if read is not None:
        fields["cache_read_input_tokens"] = read
    if written is not None:
        fields["cache_creation_input_tokens"] = written
    if hosted := as_object(fields.get("server_tool_use")):
        fields["server_tool_use"] = {"web_search_requests": 0, "web_fetch_requests": 0} | hosted
    fields["output_tokens"] = usage.output_tokens or 0
    if usage.reasoning_tokens is not None:
        fields["output_tokens_details"] = {"thinking_tokens": usage.reasoning_tokens}
    return fields


def stop_fields(
    audience: Audience, stop: StopReason, raw: str | None, native: Json | None, refused: bool
) -> Json:
    reason = "refusal" if refused and stop is StopReason.STOP else _STOP_REASONS[stop]
    fields: Json = {"stop_reason": reason, "stop_sequence": None}
    if audience.is_native:
        fields |= native or {}
        container = as_object(fields.get("container"))
        if container and (tagged := audience.tag({"container": container.get("id")})):
            fields["container"] = container | {"id": tagged}
        if raw and raw not in _STOP_REASONS.values() and stop is not StopReason.TOOL_CALLS:
            fields["stop_reason"] = raw
    return fields


def message_object(audience: Audience, upstream_id: str | None, model: str | None) -> Json:
    return {
        "id": audience.reply_id(upstream_id, "msg_"),
        "type": "message",
        "role": "assistant",
        "model": model or audience.model or "",
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
    }


def response_body(audience: Audience, result: Result, parts: Iterable[Part]) -> Json:
    body = message_object(audience, result.id, result.model)
    content: list[Json] = body["content"]
    refused = False
    for part in parts:
        if isinstance(part, ToolCall):
            call = client_call(audience, part)
            arguments = {WRAPPED_FIELD: part.arguments} if part.free_form else part.arguments
            content.append(tool_block(audience, call, part.native, arguments))
            if state := audience.carry(part, call.id):
                content.append(state_block(state, ""))
        elif part.kind is PartKind.REASONING:
            if (state := audience.carry(part)) or part.size:
                content.append(state_block(state or "", part.text))
        elif part.kind is PartKind.NATIVE:
            content.append(part.native)
        elif part.size:
            if part.kind is PartKind.REFUSAL:
                refused = True
                note_refusal(audience, part.index)
            content.append({"type": "text", "text": part.text})
            if audience.is_native and (citations := part.annotations):
                content[-1]["citations"] = citations
    stop = audience.stop(result.stop_reason, result.raw_stop_reason)
    body |= stop_fields(audience, stop, result.raw_stop_reason, result.native, refused)
    audience.required_counts(result.usage)
    body["usage"] = {"input_tokens": 0} | usage_object(audience, result.usage)
    return body
