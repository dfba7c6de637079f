"""The JSON of a Chat reply: the pieces that chunks share, and the whole response.

A choice has one message, so its parts are gathered into that message's fields:

    {"role": "assistant", "content": "Hi", "reasoning_content": "...", "tool_calls": [...]}

OpenAI defines no field for opaque state. It goes in `reasoning_details`, which OpenRouter
introduced and its clients send back. The encoder uses the same functions, so that a stream adds up
to the message of the whole response.
"""

import time
from base64 import b64encode
from collections.abc import Iterable
from typing import Any

from deltawire._base.enums import Json, PartKind, StopReason
from deltawire._core import Part, StreamStarted, ToolCall, Usage
from deltawire._model.replies.client_forms import (
    ClientCall,
    UpstreamCall,
    arguments_text,
    carry,
    restore_call,
    unsigned_tag,
    without_namespace,
)
from deltawire._model.replies.context import FieldLossFinder, ReplyContext, ReplyFormat, Stops
from deltawire._model.replies.decoder import as_object
from deltawire._model.result import ReasoningGaps, Result
from deltawire._protocols.chat.decode.reasoning import as_block, is_block
from deltawire._protocols.chat.decode.values import EXTRAS
from deltawire._protocols.common import bookkeeping
from deltawire._protocols.common.replies import (
    LOSS_CODES,
    error_body,
    unshown_usage,
    with_own_counts,
)

# Looking a member up on its enum costs as much as a call.
_TEXT, _REFUSAL, _REASONING = PartKind.TEXT, PartKind.REFUSAL, PartKind.REASONING
_STOP = StopReason.STOP


def labels(context: ReplyContext, upstream: StreamStarted | Result) -> tuple[str, int, str]:
    """The reply's id, time and model."""
    created = upstream.created
    return (
        context.reply_id(upstream.id, "chatcmpl-"),
        int(time.time()) if created is None else created,
        upstream.model or context.model or "",
    )


def head(reply_id: str, kind: str, created: object, model: str) -> Json:
    """The fields that open a response, and every chunk of a stream."""
    return {"id": reply_id, "object": kind, "created": created, "model": model}


def client_call(context: ReplyContext, upstream: UpstreamCall) -> ClientCall:
    """A call as a Chat client is to see it, which is without a namespace."""
    call = restore_call(context, upstream, upstream.free_form and _takes_custom_calls(context))
    return without_namespace(context, upstream.index, call) if call.namespace else call


def _takes_custom_calls(context: ReplyContext) -> bool:
    # The SDK's stream helper breaks on a custom call, so only a client that has one gets one.
    tools = (context.request or {}).get("tools")
    return context.is_native or (
        isinstance(tools, list) and any(as_object(tool).get("custom") for tool in tools)
    )


def call_entry(call: ClientCall, text: str) -> Json:
    """The entry of `tool_calls` for a call with these arguments."""
    if call.free_form:
        return {"id": call.id, "type": "custom", "custom": {"name": call.name, "input": text}}
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": text}}


def reasoning_field(context: ReplyContext, raw_kind: str | None) -> str:
    """The field for reasoning text: the upstream's own within Chat, or `reasoning_content`."""
    is_kept = context.is_native and raw_kind in ("reasoning", "reasoning_text")
    return raw_kind if is_kept and raw_kind else "reasoning_content"


def reasoning_details(
    context: ReplyContext, part: Part, call_id: str | None
) -> tuple[list[Json], Json]:
    """A part's opaque state, as a pair of which at most one side is filled.

    The first is a list of entries for `reasoning_details`. The second is for state that belongs in
    a call's own entry, and has that call's `call_id` and `fields`.
    """
    state = carry(context, part, call_id)
    if isinstance(state, str):
        return [_carrier(state)], {}
    if state is not None:
        return ([], state) if _is_call_state(state) else (state["reasoning_details"], {})
    if part.kind is not _REASONING:
        return [], {}
    native = as_object(part.native) if context.is_native else {}
    details = native["reasoning_details"] if _has_details(native) else []
    envelope = unsigned_tag(context, part.raw_kind) if part.size else None
    return [*details, _carrier(envelope)] if envelope else details, {}


def _carrier(envelope: str) -> Json:
    """The entry of `reasoning_details` that holds an envelope."""
    return {"type": "reasoning.encrypted", "data": envelope, "format": "deltawire-v1"}


def _has_details(state: Json) -> bool:
    details = state.get("reasoning_details")
    return isinstance(details, list) and all(isinstance(detail, dict) for detail in details)


def _is_call_state(state: Json) -> bool:
    return isinstance(state.get("call_id"), str) and isinstance(state.get("fields"), dict)


def usage_object(context: ReplyContext, usage: Usage) -> Json | None:
    """The `usage` of a reply, or None if the upstream gave no counts."""
    if usage.input_tokens is None and usage.output_tokens is None:
        return None
    prompt, completion = context.required_counts(usage)
    fields: Json = {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
    }
    cached = {}
    if (count := usage.cache_read_tokens) is not None:
        cached["cached_tokens"] = count
    if (count := usage.cache_write_tokens) is not None:
        cached["cache_write_tokens"] = count
    if cached:
        fields["prompt_tokens_details"] = cached
    if (count := usage.reasoning_tokens) is not None:
        fields["completion_tokens_details"] = {"reasoning_tokens": count}
    if not (context.is_native and (own := usage.native)):
        return fields
    if type(own.get("total_tokens")) is int:
        del fields["total_tokens"]
    return with_own_counts(own, fields)


def native_fields(context: ReplyContext, native: Json | None) -> Json:
    """The upstream's own top-level fields, such as citations or timings, for its own protocol."""
    if not native:
        return {}
    fields = {name: value for name, value in native.items() if name not in EXTRAS}
    if "stop_sequence" in fields and "choices[]" in native:
        # The decoder's note of the matched stop string, which Chat has no field for.
        del fields["stop_sequence"]
        context.lose("stop_sequence", "native_field", "chat has no such field")
    if fields.get("service_tier") not in _SERVICE_TIERS:
        del fields["service_tier"]
        context.lose("service_tier", "native_field", "the value is not one of the protocol's")
    return fields


_SERVICE_TIERS = (None, "auto", "default", "flex", "scale", "priority", "fast")


def response_body(
    context: ReplyContext, result: Result, parts: Iterable[Part], stops: Stops
) -> Json:
    """The JSON of a whole response, from the parts and stops that the client is shown."""
    messages = {}
    for index in stops:
        messages[index] = _GatheredChoice(context)
    for part in parts:
        index = part.choice and (part.choice if _takes_choices(context.request) else 0)
        (messages.get(index) or messages.setdefault(index, _GatheredChoice(context))).add(part)
    reply_id, created, model = labels(context, result)
    body = head(reply_id, "chat.completion", created, model)
    if context.is_native:
        body = native_fields(context, result.native) | body
    body["choices"] = choices = []
    for index in sorted(messages) if len(messages) > 1 else messages:
        choices.append(messages[index].choice(index, stops.get(index, _STOP)))
    if usage := usage_object(context, result.usage):
        body["usage"] = usage
    return body


class _GatheredChoice:
    """One choice of a whole response, gathered from its parts."""

    __slots__ = ("call_fields", "context", "fields", "gaps", "lists", "logprobs", "texts")

    def __init__(self, context: ReplyContext) -> None:
        self.context = context
        self.fields: Json = {"role": "assistant", "content": None}
        self.texts: dict[str, list[str]] = {}
        self.lists: dict[str, list[Any]] = {}
        self.logprobs: dict[str, list[Any]] = {}
        self.call_fields: dict[str, tuple[int, Json]] = {}
        self.gaps: ReasoningGaps | None = None

    def add(self, part: Part) -> None:
        context, kind = self.context, part.kind
        field = "refusal" if kind is _REFUSAL else "content"
        if context.is_native:
            self._add_own_data(part, field)
        elif context.searches is not None:
            self._add_citations(part)
        if kind is _TEXT or kind is _REFUSAL:
            if text := part.text:
                self.texts.setdefault(field, []).append(text)
        elif type(part) is ToolCall:
            call = client_call(context, part)
            entry = call_entry(call, arguments_text(context, part, call))
            self.lists.setdefault("tool_calls", []).append(entry)
            if part.opaque:
                self._add_state(part, call.id)
        elif kind is _REASONING:
            if part.size:
                self._add_reasoning(part)
            self._add_state(part, None)
        elif kind is PartKind.AUDIO:
            audio = {"data": b64encode(part.audio).decode(), "transcript": part.text}
            self.fields["audio"] = as_object(part.native) | audio
        else:
            add_native(context, self.fields, part)

    def _add_reasoning(self, part: Part) -> None:
        self.gaps = self.gaps or ReasoningGaps()
        field = reasoning_field(self.context, part.raw_kind)
        self.texts.setdefault(field, []).append(self.gaps.before(part) + part.text)

    def _add_own_data(self, part: Part, field: str) -> None:
        """Add the logprobs and citations of a part that came from a Chat upstream."""
        if entries := part.logprobs:
            if are_logprobs(entries):
                self.logprobs.setdefault(field, []).extend(entries)
            else:
                self.context.lose_form(part.index, "logprobs")
        self._add_citations(part)

    def _add_citations(self, part: Part) -> None:
        if entries := part.annotations:
            self.lists.setdefault("annotations", []).extend(entries)

    def _add_state(self, part: Part, call_id: str | None) -> None:
        details, own = reasoning_details(self.context, part, call_id)
        for detail in details:
            if is_block(detail):
                self.lists.setdefault("thinking_blocks", []).append(as_block(detail))
            else:
                self.lists.setdefault("reasoning_details", []).append(detail)
        if own:
            self.call_fields[own["call_id"]] = part.index, own["fields"]

    def choice(self, index: int, stop: StopReason) -> Json:
        """The finished entry of `choices`."""
        if self.call_fields:
            calls = {entry["id"]: entry for entry in self.lists.get("tool_calls", ())}
            for call_id, (part_index, fields) in self.call_fields.items():
                if entry := calls.get(call_id):
                    entry.update(fields | entry)
                else:
                    lose_call_state(self.context, part_index)
        for field, pieces in self.texts.items():
            self.fields[field] = "".join(pieces)
        if "thinking_blocks" in self.lists and (unknown := self.fields.get("thinking_blocks")):
            # Blocks in an unknown form came as a native part, and must not be overwritten.
            self.lists["thinking_blocks"] += unknown if type(unknown) is list else [unknown]
        self.fields |= self.lists
        logprobs = self.logprobs
        return {
            "index": index,
            "message": self.fields,
            "logprobs": {"content": None, "refusal": None} | logprobs if logprobs else None,
            "finish_reason": str(stop),
        }


def lose_call_state(context: ReplyContext, index: int) -> None:
    """Report state that belongs to a call which the client does not get."""
    context.lose(index, "opaque_state", "its call is not in this reply")


def add_native(context: ReplyContext, message: Json, part: Part) -> None:
    """Join a native part's fields to a message's: lists in order, and objects by key."""
    for name, value in as_object(part.native).items():
        if name == "content":
            # It must stay a string, so typed parts with no neutral form stand beside it.
            name, value = "content_parts", value if isinstance(value, list) else [value]
        known = message.get(name)
        if isinstance(value, list) and isinstance(known, list):
            known += value
        elif isinstance(value, dict) and isinstance(known, dict):
            known |= value
        elif known is None and name not in _OWN_FIELDS:
            message[name] = value.copy() if isinstance(value, list | dict) else value
        else:
            context.lose_form(part.index, "native_field")


_OWN_FIELDS = ("role", "refusal", "annotations", "tool_calls")


def are_logprobs(entries: list[Any]) -> bool:
    """Whether entries have the protocol's form. Some servers use one that clients cannot read."""
    return all(
        _is_logprob(entry)
        and type(top := entry.get("top_logprobs")) is list
        and all(map(_is_logprob, top))
        for entry in entries
    )


def _is_logprob(entry: object) -> bool:
    return isinstance(entry, dict) and "token" in entry and entry.get("logprob") is not None


def _takes_choices(request: Json | None) -> bool:
    """Whether the client asked for several choices. With no request, it is assumed to."""
    return request is None or request.get("n") not in (None, 1)


def _wants_json(request: Json) -> bool:
    return as_object(request.get("response_format")).get("type") in ("json_schema", "json_object")


def _nested_fields(native: Json, is_native: bool) -> list[str]:
    """The names of the lost fields that lie deeper in a part's native data."""
    if is_native:
        # The SDK joins the fields of a call's function, so unknown ones are never written.
        return ["function"] if "function" in native else []
    if not _has_details(native):
        return []
    details = native["reasoning_details"]
    return [name for detail in details for name in detail.keys() - {"type", "text", "summary"}]


FORMAT = ReplyFormat(
    "chat",
    response_body,
    error_body,
    is_state=lambda state: _is_call_state(state) or _has_details(state),
    native=FieldLossFinder(
        frozenset(bookkeeping.CHAT_SERVING),
        frozenset({"reasoning_details"}),
        EXTRAS,
        LOSS_CODES,
        _nested_fields,
        unshown_usage,
    ),
    failure_frame=b'data: {"error"',
    takes_choices=_takes_choices,
    wants_json=_wants_json,
    keeps_raw_stop=False,
)
