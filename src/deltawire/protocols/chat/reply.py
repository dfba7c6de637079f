"""The JSON of a Chat reply: the pieces that chunks share, and the whole response."""

import time
from base64 import b64encode
from collections.abc import Iterable
from typing import Any

from deltawire._core import Part, ToolCall, Usage
from deltawire._result import Result
from deltawire._vocabulary import PartKind, StopReason
from deltawire.protocols._audience import (
    Audience,
    ClientCall,
    UpstreamCall,
    arguments_text,
    without_namespace,
)
from deltawire.protocols._openai import error_body
from deltawire.protocols._reader import Json, as_object
from deltawire.protocols.chat.choice import EXTRAS

__all__ = ["error_body", "response_body"]


def client_call(audience: Audience, upstream: UpstreamCall) -> ClientCall:
    # The SDK's stream helper breaks on a custom call, so only a client that has one gets one.
    tools = (audience.request or {}).get("tools") or () if upstream.free_form else ()
    expected = audience.is_native or any(as_object(tool).get("custom") for tool in tools)
    return without_namespace(audience, upstream.index, audience.client_call(upstream, expected))


def call_entry(call: ClientCall, text: str) -> Json:
    if call.free_form:
        return {"id": call.id, "type": "custom", "custom": {"name": call.name, "input": text}}
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": text}}


def reasoning_field(audience: Audience, raw_kind: str | None) -> str:
    is_kept = audience.is_native and raw_kind in ("reasoning", "reasoning_text")
    return raw_kind if is_kept and raw_kind else "reasoning_content"


def reasoning_details(
    audience: Audience, part: Part, call_id: str | None
) -> tuple[list[Json], Json]:
    """The entries that carry a part's state, or else a call's own fields with its `call_id`."""
    state = audience.carry(part, call_id)
    if isinstance(state, str):
        return [{"type": "reasoning.encrypted", "data": state, "format": "deltawire-v1"}], {}
    if state is None:
        state = as_object(part.native) if audience.is_native and call_id is None else {}
    return state.get("reasoning_details", []), state if "fields" in state else {}


def usage_object(audience: Audience, usage: Usage) -> Json | None:
    if usage.input_tokens is None and usage.output_tokens is None:
        return None
    fields = dict(usage.native) if audience.is_native and usage.native else {}
    prompt, completion = audience.required_counts(usage)
    fields["prompt_tokens"], fields["completion_tokens"] = prompt, completion
    if type(fields.get("total_tokens")) is not int:
        fields["total_tokens"] = prompt + completion
    for group, name, count in (
        ("prompt_tokens_details", "cached_tokens", usage.cache_read_tokens),
        ("prompt_tokens_details", "cache_write_tokens", usage.cache_write_tokens),
        ("completion_tokens_details", "reasoning_tokens", usage.reasoning_tokens),
    ):
        if count is not None:
            fields[group] = as_object(fields.get(group)) | {name: count}
    return fields


def native_fields(audience: Audience, native: Json | None) -> Json:
    """The upstream's own top-level fields, such as citations or timings."""
    if not (audience.is_native and native):
        return {}
    fields = {name: value for name, value in native.items() if name not in EXTRAS}
    if fields.get("service_tier") not in _SERVICE_TIERS:
        del fields["service_tier"]
        audience.lose("service_tier", "native_field", "the value is not one of the protocol's")
    return fields


_SERVICE_TIERS = (None, "auto", "default", "flex", "scale", "priority", "fast")


def response_body(audience: Audience, result: Result, parts: Iterable[Part]) -> Json:
    stops = {0: (result.stop_reason, result.raw_stop_reason), **(result.further_stops or {})}
    by_choice: dict[int, list[Part]] = {index: [] for index in stops}
    for part in parts:
        by_choice.setdefault(part.choice, []).append(part)
    body = {
        **native_fields(audience, result.native),
        "id": audience.reply_id(result.id, "chatcmpl-"),
        "object": "chat.completion",
        "created": int(time.time()) if result.created is None else result.created,
        "model": result.model or audience.model or "",
        "choices": [
            _choice(audience, index, by_choice[index], *stops.get(index, (None, None)))
            for index in sorted(by_choice)
        ],
    }
    if usage := usage_object(audience, result.usage):
        body["usage"] = usage
    return body


def _choice(
    audience: Audience, index: int, parts: list[Part], reason: StopReason | None, raw: str | None
) -> Json:
    texts: dict[str, list[str]] = {}
    lists: dict[str, list[Any]] = {}
    logprobs: dict[str, list[Any]] = {}
    message: Json = {"role": "assistant", "content": None}
    call_fields: dict[str, Json] = {}
    for part in parts:
        field, call_id = "refusal" if part.kind is PartKind.REFUSAL else "content", None
        if audience.is_native:
            if not are_logprobs(entries := part.logprobs):
                audience.lose_logprobs(part.index)
            elif entries:
                logprobs.setdefault(field, []).extend(entries)
            if entries := part.annotations:
                lists.setdefault("annotations", []).extend(entries)
        if isinstance(part, ToolCall):
            call = client_call(audience, part)
            entry = call_entry(call, arguments_text(audience, part, call))
            lists.setdefault("tool_calls", []).append(entry)
            call_id = call.id
        elif part.kind is PartKind.AUDIO:
            audio = {"data": b64encode(part.audio).decode(), "transcript": part.text}
            message["audio"] = as_object(part.native) | audio
        elif part.kind is PartKind.NATIVE:
            add_native(message, part.native)
        elif part.size:
            if part.kind is PartKind.REASONING:
                field = reasoning_field(audience, part.raw_kind)
            texts.setdefault(field, []).append(part.text)
        if part.opaque or (part.kind is PartKind.REASONING and part.native):
            details, own = reasoning_details(audience, part, call_id)
            if details:
                lists.setdefault("reasoning_details", []).extend(details)
            if own:
                call_fields[own["call_id"]] = own["fields"]
    calls = lists.get("tool_calls", [])
    for entry in calls if call_fields else ():
        entry.update(call_fields.get(entry["id"], {}) | entry)
    for field, pieces in texts.items():
        message[field] = "".join(pieces)
    return {
        "index": index,
        "message": message | lists,
        "logprobs": {"content": None, "refusal": None} | logprobs if logprobs else None,
        "finish_reason": str(audience.stop(reason, raw, index)),
    }


def add_native(message: Json, native: Json) -> None:
    for name, value in native.items():
        if isinstance(value, list):
            # `content` must stay a string, so typed parts with no neutral form stand beside it.
            message.setdefault("content_parts" if name == "content" else name, []).extend(value)
        else:
            message[name] = as_object(message.get(name)) | value


def are_logprobs(entries: list[Any]) -> bool:
    """Some servers fill the field with a format of their own, which clients cannot read."""
    return all(
        _is_logprob(entry)
        and type(top := entry.get("top_logprobs")) is list
        and all(map(_is_logprob, top))
        for entry in entries
    )


def _is_logprob(entry: object) -> bool:
    return isinstance(entry, dict) and "token" in entry and entry.get("logprob") is not None
