"""The JSON of a Responses reply: the pieces that events share, and the whole response."""

import time
from collections.abc import Iterable
from hashlib import blake2s

from deltawire._core import Part, ToolCall, Usage
from deltawire._model.enums import PartKind, StopReason
from deltawire._model.replies.client_calls import (
    ClientCall,
    UpstreamCall,
    arguments_text,
    exact_arguments,
    restore_call,
)
from deltawire._model.replies.client_state import carry, tag, unsigned_tag
from deltawire._model.replies.context import ReplyContext, ReplyFormat, Stops
from deltawire._model.replies.decoder import Json, as_object
from deltawire._model.replies.native_fields import NativeFields
from deltawire._model.replies.visibility import lose_part
from deltawire._model.result import Result
from deltawire._protocols.common import bookkeeping
from deltawire._protocols.common.native_data import LOSS_CODES, indirect_caller, unshown_usage
from deltawire._protocols.common.openai_replies import error_body

_ECHOED = (
    "instructions",
    "max_output_tokens",
    "metadata",
    "parallel_tool_calls",
    "previous_response_id",
    "reasoning",
    "store",
    "temperature",
    "text",
    "tool_choice",
    "tools",
    "top_p",
)
_INCOMPLETE = {StopReason.LENGTH: "max_output_tokens", StopReason.CONTENT_FILTER: "content_filter"}
_ID_PREFIXES = {"message": "msg", "reasoning": "rs", "custom_tool_call": "ctc"}
# The fields of a message or reasoning item that are written from its parts.
_WRITTEN_FIELDS = ("id", "type", "role", "status", "content", "summary", "encrypted_content")
_CALL_FIELDS = ("name", "namespace", "arguments", "input", "caller")
_OWN_FIELDS = ("status", "error", "incomplete_details")


class Draft:
    """One response, and the items of its output as they take shape."""

    __slots__ = ("context", "continued", "head", "ids", "output", "stem", "unfinished")

    def __init__(
        self, context: ReplyContext, upstream_id: str | None, model: str | None, created: int | None
    ) -> None:
        self.context = context
        self.head: Json = {
            "id": context.reply_id(upstream_id, "resp_"),
            "object": "response",
            "created_at": int(time.time()) if created is None else created,
            "model": model or context.model or "",
        }
        self.stem = blake2s(self.head["id"].encode(errors="replace"), digest_size=12).hexdigest()
        self.output: list[Json] = []
        # Positions left out of the final output, since some clients run all that is listed.
        self.unfinished: set[int] = set()
        self.ids: dict[str, int] = {}  # the position of the item that has each
        self.continued: dict[str, int] = {}  # by type, the item that the next section joins

    def add(self, item_type: str, native: object, **fields: object) -> int:
        """Start an item and return its position."""
        own = as_object(native) if self.context.is_native else {}
        item_id = own.get("id")
        if not (item_id and isinstance(item_id, str)) or item_id in self.ids:
            item_id = f"{_ID_PREFIXES.get(item_type, 'fc')}_{self.stem}{len(self.output):02x}"
        self.ids[item_id] = len(self.output)
        self.output.append({**own, "id": item_id, "type": item_type, **fields})
        return len(self.output) - 1

    def add_call(self, call: ClientCall, native: object) -> int:
        if call.item:
            return self.add(
                call.item,
                None,
                status="in_progress",
                call_id=call.id,
                execution="client",
                arguments={},
            )
        item_type, field = call_form(call)
        fields = {"status": "in_progress", "call_id": call.id, "name": call.name, field: ""}
        if call.namespace:
            fields["namespace"] = call.namespace
        return self.add(item_type, native, **fields)

    def finish_call(self, position: int, call: ClientCall, part: ToolCall) -> Json:
        item = self.output[position]
        if self.context.is_native:
            item = self.output[position] = as_object(part.native) | item
        if call.namespace:
            item["namespace"] = call.namespace
        arguments = exact_arguments(part) if call.item else arguments_text(self.context, part, call)
        item[call_form(call)[1]] = arguments
        item["status"] = "completed"
        return item

    def add_sectioned(self, kind: PartKind, native: object) -> int:
        if kind is not PartKind.REASONING:
            return self.add("message", native, status="in_progress", role="assistant", content=[])
        position = self.add("reasoning", native, summary=[])
        for name in ("content", "encrypted_content", "status"):
            self.output[position].pop(name, None)
        return position

    def state_of(self, part: Part) -> Json | str | None:
        state = carry(self.context, part)
        is_item_end = part.kind is PartKind.REASONING and not part.continued
        if state is None and is_item_end and (native := as_object(part.native)).get("id"):
            # Even without encrypted content, the id means something to its issuer alone.
            return tag(self.context, native)
        return state

    def native_item(self, native: object) -> Json:
        """A compaction or other encrypted item may return to its issuer alone."""
        item = as_object(native)
        has_state = item.get("encrypted_content") or item.get("type") == "compaction"
        envelope = tag(self.context, item) if has_state else None
        return item | {"encrypted_content": envelope} if envelope else item

    def earlier_item(self, part: Part) -> int | None:
        """The item that a part completes, when state has come only with the final snapshot."""
        if part.size or not part.opaque or not self.context.is_native:
            return None
        item_id = as_object(part.native).get("id")
        position = self.ids.get(item_id) if isinstance(item_id, str) else None
        return (
            position if position is None or self.output[position]["type"] == "reasoning" else None
        )

    def shows_empty(self, item_type: str) -> bool:
        """OpenAI wants a reasoning item back with the call after it, even one with no text."""
        return item_type == "reasoning" and self.context.is_native

    def section_type(self, kind: PartKind, raw_kind: str | None) -> tuple[str, str]:
        """A section's type, and the item's field that lists it."""
        if kind is not PartKind.REASONING:
            return "refusal" if kind is PartKind.REFUSAL else "output_text", "content"
        if raw_kind == "reasoning_text" and self.context.is_native:
            return raw_kind, "content"
        return "summary_text", "summary"

    def section(self, section_type: str, part: Part | None) -> Json:
        text = part.text if part else ""
        if section_type == "refusal":
            return {"type": "refusal", "refusal": text}
        section: Json = {"type": section_type, "text": text}
        if section_type == "output_text":
            own = part if self.context.is_native else None
            section["annotations"] = own.annotations if own else []
            section["logprobs"] = []
            if own and own.has_logprobs:
                if are_logprobs(entries := own.logprobs):
                    section["logprobs"] = [_logprob(entry) for entry in entries]
                else:
                    self.context.lose_form(own.index, "logprobs")
        return section

    def finish_sectioned(self, position: int, part: Part, state: Json | str | None) -> Json | None:
        """Close a message or reasoning item. Return state that needs an item of its own."""
        item = self.output[position]
        if self.context.is_native:
            for name, value in as_object(part.native).items():
                if value is not None and name not in _WRITTEN_FIELDS:
                    item[name] = value
        if state is None and item["type"] == "reasoning":
            state = unsigned_tag(self.context)
        if item["type"] == "message":
            item["status"] = "completed"
        elif isinstance(state, str):
            item["encrypted_content"] = state
        elif state is not None and state.get("id") in (item["id"], None):
            # The id and the encrypted content are one unit, and go back as they came.
            self.output[position] = (
                item | state | {"id": item["id"], "summary": state.get("summary") or []}
            )
        elif state is not None:
            return state | {"summary": []}
        return None

    def add_state(self, state: Json | str) -> int:
        if isinstance(state, str):
            return self.add("reasoning", None, summary=[], encrypted_content=state)
        self.output.append(state | {"summary": state.get("summary") or []})
        return len(self.output) - 1

    def snapshot(
        self, status: str, usage: Usage | None = None, native: Json | None = None, echo: bool = True
    ) -> Json:
        context = self.context
        response: Json = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
        if context.is_native and native:
            response |= {k: v for k, v in native.items() if v is not None and k not in _OWN_FIELDS}
        if echo and (request := context.request):
            response |= {name: request[name] for name in _ECHOED if request.get(name) is not None}
        return {
            **self.head,
            "status": status,
            "error": None,
            "incomplete_details": None,
            **response,
            **self.head,
            "output": [] if usage is None else self._finished(),
            "usage": None if usage is None else _usage_object(context, usage),
        }

    def _finished(self) -> list[Json]:
        if not self.unfinished:
            return self.output
        return [
            item for position, item in enumerate(self.output) if position not in self.unfinished
        ]

    def final(self, stop: StopReason, raw: str | None, usage: Usage, native: Json | None) -> Json:
        if stop not in _INCOMPLETE:
            return self.snapshot("completed", usage, native)
        reason = _INCOMPLETE[stop]
        if self.context.is_native and raw in _OTHER_LIMITS:
            reason = raw
        elif self.context.is_native and stop is StopReason.LENGTH and raw not in _TOKEN_LIMITS:
            self.context.lose("stop_reason", "stop_reason", "it is shown as a token limit")
        response = self.snapshot("incomplete", usage, native)
        response["incomplete_details"] = {"reason": reason}
        return response


_OTHER_LIMITS = ("max_messages", "steered", "reasoning_deadline_exceeded")
_TOKEN_LIMITS = (None, "incomplete", "max_output_tokens", "max_tokens")


def are_logprobs(entries: object) -> bool:
    """Whether a list has the protocol's form, which clients rely on."""
    return isinstance(entries, list) and all(
        isinstance(entry, dict)
        and isinstance(entry.get("token") or "", str)
        and are_logprobs(entry.get("top_logprobs") or [])
        for entry in entries
    )


def _logprob(entry: Json) -> Json:
    """Deltas leave out the `bytes` that a finished part must have."""
    token = entry.get("token") or ""
    filled = {"bytes": list(token.encode(errors="replace"))} | entry
    return filled | {"top_logprobs": [_logprob(top) for top in entry.get("top_logprobs") or ()]}


def call_form(call: ClientCall) -> tuple[str, str]:
    return ("custom_tool_call", "input") if call.free_form else ("function_call", "arguments")


def client_call(context: ReplyContext, upstream: UpstreamCall) -> ClientCall:
    return restore_call(context, upstream, True)


def item_type_of(kind: PartKind) -> str:
    return "reasoning" if kind is PartKind.REASONING else "message"


def is_item(kind: PartKind, raw_kind: str | None) -> bool:
    """Whether a native or audio part of a Responses stream can stand in `output`."""
    return kind is PartKind.NATIVE and raw_kind != "content_part"


def _usage_object(context: ReplyContext, usage: Usage) -> Json | None:
    if usage.input_tokens is None and usage.output_tokens is None:
        return None
    own = usage.native if context.is_native and usage.native else {}
    input_tokens, output_tokens = context.required_counts(usage)
    return own | {
        "input_tokens": input_tokens,
        "input_tokens_details": as_object(own.get("input_tokens_details"))
        | {
            "cached_tokens": usage.cache_read_tokens or 0,
            "cache_write_tokens": usage.cache_write_tokens or 0,
        },
        "output_tokens": output_tokens,
        "output_tokens_details": as_object(own.get("output_tokens_details"))
        | {"reasoning_tokens": usage.reasoning_tokens or 0},
        "total_tokens": input_tokens + output_tokens,
    }


def response_body(
    context: ReplyContext, result: Result, parts: Iterable[Part], stops: Stops
) -> Json:
    """The whole response."""
    draft = Draft(context, result.id, result.model, result.created)
    for part in parts:
        state = None
        if isinstance(part, ToolCall):
            call = client_call(context, part)
            draft.finish_call(draft.add_call(call, part.native), call, part)
            state = carry(context, part, call.id)
        elif part.kind is not PartKind.NATIVE and part.kind is not PartKind.AUDIO:
            state = _add_section(draft, part)
        elif is_item(part.kind, part.raw_kind):
            draft.output.append(draft.native_item(part.native))
        else:
            lose_part(context, part.index, part.kind, part.raw_kind)
        if state:
            draft.add_state(state)
    return draft.final(stops[0], result.raw_stop_reason, result.usage, result.native)


def _add_section(draft: Draft, part: Part) -> Json | str | None:
    item_type, state = item_type_of(part.kind), draft.state_of(part)
    position = draft.continued.pop(item_type, None)
    if position is None:
        position = draft.earlier_item(part)
    if position is None:
        if not (part.size or draft.shows_empty(item_type)):
            return state
        position = draft.add_sectioned(part.kind, part.native)
    if part.size:
        section_type, field = draft.section_type(part.kind, part.raw_kind)
        draft.output[position].setdefault(field, []).append(draft.section(section_type, part))
    if part.continued:
        draft.continued[item_type] = position
        return None
    return draft.finish_sectioned(position, part, state)


def _is_native_call(native: object) -> bool:
    item = as_object(native)
    return bool(item.get("call_id")) and not str(item.get("type")).endswith("_output")


FORMAT = ReplyFormat(
    "responses",
    response_body,
    error_body,
    is_state=lambda state: state.get("type") == "reasoning",
    native=NativeFields(
        frozenset({*bookkeeping.RESPONSES_RESPONSE, *_OWN_FIELDS}),
        frozenset({*bookkeeping.RESPONSES_ITEM, *_WRITTEN_FIELDS, *_CALL_FIELDS}),
        codes=LOSS_CODES,
        nested=indirect_caller,
        unshown_usage=unshown_usage,
        is_commentary=lambda native: as_object(native).get("phase") == "commentary",
    ),
    failure_frame=b"event: response.failed",
    sequence_key=b'"sequence_number":',
    is_native_call=_is_native_call,
)
