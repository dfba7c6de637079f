"""The JSON of a Responses reply: the pieces that events share, and the whole response.

A call or a native part is one item of `output`. Text and reasoning are sections of an item, and
several parts can share one:

    {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "..."}, ...]}
    {"type": "message", "id": "msg_1", "content": [{"type": "output_text", "text": "Hi"}]}

A part whose `continued` is set leaves its item open for the next. Every item needs an id: within
the protocol it keeps the upstream's, and otherwise one is made from the reply's id and its
position. Opaque state from another protocol travels in a reasoning item's `encrypted_content`.

The encoder and `response_body` both use a `ResponseBuilder`, so the two forms agree.
"""

import time
from collections.abc import Iterable
from functools import lru_cache
from hashlib import blake2s
from typing import Any

from deltawire._base.enums import Json, PartKind, StopReason
from deltawire._core import Part, Slot, StreamStarted, ToolCall, Usage
from deltawire._model.envelopes import DROPPED
from deltawire._model.replies.client_forms import (
    ClientCall,
    UpstreamCall,
    arguments_text,
    carry,
    exact_arguments,
    restore_call,
    tag,
    unsigned_tag,
)
from deltawire._model.replies.context import FieldLossFinder, ReplyContext, ReplyFormat, Stops
from deltawire._model.replies.decoder import as_object
from deltawire._model.replies.visibility import lose_part
from deltawire._model.result import Result
from deltawire._protocols.common import bookkeeping
from deltawire._protocols.common.replies import (
    LOSS_CODES,
    error_body,
    indirect_caller,
    unshown_usage,
    with_own_counts,
)
from deltawire._protocols.responses.decode.items import asks_for_action
from deltawire._protocols.responses.encode import echo

# Looking a member up on its enum costs as much as a call.
_REASONING, _REFUSAL = PartKind.REASONING, PartKind.REFUSAL
_NATIVE, _AUDIO = PartKind.NATIVE, PartKind.AUDIO
_INCOMPLETE = {StopReason.LENGTH: "max_output_tokens", StopReason.CONTENT_FILTER: "content_filter"}
# The fields of a message or reasoning item that are written from its parts.
_WRITTEN_FIELDS = ("id", "type", "role", "status", "content", "summary", "encrypted_content")
_CALL_FIELDS = ("name", "namespace", "arguments", "input", "caller")
_OWN_FIELDS = ("status", "error", "incomplete_details")

# A section's type, and the item's field that lists it.
SectionForm = tuple[str, str]


class ResponseBuilder:
    """One response, and the items of its output as they take shape."""

    __slots__ = ("context", "continued", "ids", "labels", "output", "stem", "unfinished")

    def __init__(self, context: ReplyContext, upstream: StreamStarted | Result) -> None:
        self.context = context
        reply_id, created = context.reply_id(upstream.id, "resp_"), upstream.created
        created = int(time.time()) if created is None else created
        self.labels = reply_id, created, upstream.model or context.model or ""
        self.stem = blake2s(reply_id.encode("utf-8", "replace"), digest_size=12).hexdigest()
        self.output: list[Json] = []
        # Positions left out of the final output, since some clients run all that is listed.
        self.unfinished: set[int] = set()
        self.ids: dict[str, int] = {}  # the position of the item that has each, in its own protocol
        self.continued: dict[str, int] = {}  # by type, the item that the next section joins

    def add(self, prefix: str, item: Json, native: object) -> int:
        """Add an item to the output, give it its id, and return its position."""
        position = len(self.output)
        item["id"] = f"{prefix}_{self.stem}{_in_hex(position)}"
        if self.context.is_native:
            own = as_object(native)
            own_id = own.get("id")
            if own_id and isinstance(own_id, str) and own_id not in self.ids:
                item["id"] = own_id
            self.ids[item["id"]] = position
            item = own | item
        self.output.append(item)
        return position

    def add_call(self, call: ClientCall, native: object) -> int:
        """Add the item of a call, without arguments yet, and return its position."""
        item_type, field = call_form(call)
        item: Json = {"id": "", "type": item_type, "status": "in_progress", "call_id": call.id}
        if call.item:
            item |= {"type": call.item, "execution": "client", "arguments": {}}
            return self.add("fc", item, None)
        item["name"], item[field] = call.name, ""
        if call.namespace:
            item["namespace"] = call.namespace
        return self.add("ctc" if call.free_form else "fc", item, native)

    def finish_call(self, position: int, call: ClientCall, part: ToolCall) -> Json:
        """Complete a call's item with its arguments, and return it."""
        item = self.output[position]
        if self.context.is_native:
            item = self.output[position] = as_object(part.native) | item
        if call.namespace:
            item["namespace"] = call.namespace
        arguments = exact_arguments(part) if call.item else arguments_text(self.context, part, call)
        item[call_form(call)[1]] = arguments
        item["status"] = "completed"
        return item

    def add_sectioned(self, item_type: str, native: object) -> int:
        """Add an empty message or reasoning item, and return its position."""
        if item_type == "message":
            return self.add("msg", new_message(), native)
        position = self.add("rs", {"id": "", "type": "reasoning", "summary": []}, native)
        if self.context.is_native:
            for name in ("content", "encrypted_content", "status"):
                self.output[position].pop(name, None)
        return position

    def state_of(self, part: Part) -> Json | str | None:
        """The opaque state that the client must be given with a part, native or sealed."""
        if part.opaque is not None:
            return carry(self.context, part)
        is_item_end = part.kind is _REASONING and not part.continued
        if is_item_end and (native := as_object(part.native)).get("id"):
            # Even without encrypted content, the id means something to its issuer alone.
            return tag(self.context, native)
        return None

    def native_item(self, native: object) -> Json:
        """A native item as the client gets it.

        A compaction or other encrypted item may return to its issuer alone, so it is sealed if the
        upstream is one of several.
        """
        item = as_object(native)
        has_state = item.get("encrypted_content") or item.get("type") == "compaction"
        envelope = tag(self.context, item) if has_state else None
        return item | {"encrypted_content": envelope} if envelope else item

    def earlier_item(self, part: Part) -> int | None:
        """The position of the reasoning item that a part only brings the state of, or None.

        Some servers send that state only with the final snapshot.
        """
        if part.size or not part.opaque or not self.context.is_native:
            return None
        item_id = as_object(part.native).get("id")
        position = self.ids.get(item_id) if isinstance(item_id, str) else None
        return (
            position if position is None or self.output[position]["type"] == "reasoning" else None
        )

    def shows_empty(self, item_type: str) -> bool:
        """Whether an item of this type is shown even with no text.

        OpenAI wants a reasoning item back with the call after it, even an empty one.
        """
        return item_type == "reasoning" and self.context.is_native

    def section_form(self, part: Part | Slot[Any]) -> SectionForm:
        """The type of a part's section, and the item's field that lists it."""
        kind = part.kind
        if kind is not _REASONING:
            return ("refusal", "content") if kind is _REFUSAL else ("output_text", "content")
        if part.raw_kind == "reasoning_text" and self.context.is_native:
            return "reasoning_text", "content"
        return "summary_text", "summary"

    def add_section(self, position: int, form: SectionForm, part: Part) -> Json:
        """Add a part's text to an item as a finished section, and return that."""
        section_type, field = form
        section = new_section(section_type, part.text)
        if self.context.searches is not None and section_type == "output_text":
            section["annotations"] = part.annotations
        if self.context.is_native and section_type == "output_text":
            section["annotations"] = part.annotations
            if are_logprobs(entries := part.logprobs):
                section["logprobs"] = [_logprob(entry) for entry in entries]
            else:
                self.context.lose_form(part.index, "logprobs")
        self.output[position].setdefault(field, []).append(section)
        return section

    def finish_sectioned(self, position: int, part: Part, state: Json | str | None) -> Json | None:
        """Close a message or reasoning item. Return state that needs an item of its own."""
        item = self.output[position]
        if self.context.is_native:
            for name, value in as_object(part.native).items():
                if value is not None and name not in _WRITTEN_FIELDS:
                    item[name] = value
        if item["type"] == "message":
            item["status"] = "completed"
            return None
        if state is None:
            state = (
                DROPPED if self._has_lost_id(item) else unsigned_tag(self.context, part.raw_kind)
            )
        if isinstance(state, str):
            item["encrypted_content"] = state
        elif state is not None and state.get("id") in (item["id"], None):
            # The id and the encrypted content are one unit, and go back as they came.
            self.output[position] = (
                item | state | {"id": item["id"], "summary": state.get("summary") or []}
            )
        elif state is not None:
            return state | {"summary": []}
        return None

    def _has_lost_id(self, item: Json) -> bool:
        """Whether an item only summarises reasoning that its server knows under another id."""
        is_invented = self.context.is_native and self.stem in item["id"]
        return is_invented and not item.get("content")

    def add_state(self, state: Json | str) -> int:
        """Add a reasoning item that holds only opaque state, and return its position."""
        if isinstance(state, str):
            item = {"id": "", "type": "reasoning", "summary": [], "encrypted_content": state}
            return self.add("rs", item, None)
        self.output.append(state | {"summary": state.get("summary") or []})
        return len(self.output) - 1

    def response(self, outcome: Json, native: Json | None) -> Json:
        """The whole response: its labels, the request's settings and how it ended."""
        context, response = self.context, echo.own_copy(_BLANK_RESPONSE)
        if context.is_native and native:
            response |= {name: value for name, value in native.items() if value is not None}
            outcome["completed_at"] = native.get("completed_at")
        if request := context.request:
            response |= echo.settings(request, context.stored) | echo.prompt(request)
        response |= new_head(*self.labels)
        response |= outcome
        return response

    def outcome(self, status: str, usage: Usage) -> Json:
        """The fields that say how the response ended, with the items that were finished."""
        output = self.output
        if self.unfinished:
            output = [item for at, item in enumerate(output) if at not in self.unfinished]
        return new_outcome(status, output, _usage_object(self.context, usage))

    def final_outcome(self, stop: StopReason, raw: str | None, usage: Usage) -> Json:
        """The outcome of a stream that completed, which a limit makes "incomplete"."""
        if stop not in _INCOMPLETE:
            return self.outcome("completed", usage)
        reason = _INCOMPLETE[stop]
        if self.context.is_native and raw in _OTHER_LIMITS:
            reason = raw
        elif self.context.is_native and stop is StopReason.LENGTH and raw not in _TOKEN_LIMITS:
            self.context.lose("stop_reason", "stop_reason", "it is shown as a token limit")
        return self.outcome("incomplete", usage) | {"incomplete_details": {"reason": reason}}


@lru_cache
def _in_hex(position: int) -> str:
    # Formatting a number costs as much as the rest of adding an item.
    return f"{position:02x}"


def new_head(reply_id: str, created: object, model: str) -> Json:
    return {"id": reply_id, "object": "response", "created_at": created, "model": model}


def new_outcome(status: str, output: object, usage: object) -> Json:
    """The fields of a response that change as it is written."""
    return {
        "status": status,
        "completed_at": None,  # no other protocol tells it, and a recording may be years old
        "error": None,
        "incomplete_details": None,
        "output": output,
        "usage": usage,
    }


# Copying a dict that has every key is several times cheaper than growing one.
_BLANK_RESPONSE = new_head("", 0, "") | new_outcome("", None, None) | echo.SETTINGS | echo.PROMPT


def new_message() -> Json:
    return {
        "id": "",
        "type": "message",
        "status": "in_progress",
        "role": "assistant",
        "content": [],
    }


def new_section(section_type: str, text: str) -> Json:
    if section_type == "output_text":
        return {"type": section_type, "text": text, "annotations": [], "logprobs": []}
    return {"type": section_type, "refusal" if section_type == "refusal" else "text": text}


_OTHER_LIMITS = ("max_messages", "steered", "reasoning_deadline_exceeded")
_TOKEN_LIMITS = (None, "completed", "incomplete", "max_output_tokens", "max_tokens")


def are_logprobs(entries: object) -> bool:
    """Whether a list has the protocol's form, which clients rely on."""
    return isinstance(entries, list) and all(
        isinstance(entry, dict)
        and isinstance(entry.get("token") or "", str)
        and are_logprobs(entry.get("top_logprobs") or [])
        for entry in entries
    )


def _logprob(entry: Json) -> Json:
    """A logprob with the `bytes` that a finished part must have, and that deltas leave out."""
    token = entry.get("token") or ""
    filled = {"bytes": list(token.encode(errors="replace"))} | entry
    return filled | {"top_logprobs": [_logprob(top) for top in entry.get("top_logprobs") or ()]}


def call_form(call: ClientCall) -> tuple[str, str]:
    """The type of a call's item, and the field that holds its arguments."""
    return ("custom_tool_call", "input") if call.free_form else ("function_call", "arguments")


def client_call(context: ReplyContext, upstream: UpstreamCall) -> ClientCall:
    return restore_call(context, upstream, True)


def item_type_of(kind: PartKind) -> str:
    return "reasoning" if kind is _REASONING else "message"


def is_item(kind: PartKind, raw_kind: str | None) -> bool:
    """Whether a native or audio part of a Responses stream can stand in `output`."""
    return kind is _NATIVE and raw_kind != "content_part"


def _usage_object(context: ReplyContext, usage: Usage) -> Json | None:
    if usage.input_tokens is None and usage.output_tokens is None:
        return None
    input_tokens, output_tokens = context.required_counts(usage)
    counts = {
        "input_tokens": input_tokens,
        "input_tokens_details": {
            "cached_tokens": usage.cache_read_tokens or 0,
            "cache_write_tokens": usage.cache_write_tokens or 0,
        },
        "output_tokens": output_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
        "total_tokens": input_tokens + output_tokens,
    }
    return with_own_counts(usage.native, counts) if context.is_native and usage.native else counts


def response_body(
    context: ReplyContext, result: Result, parts: Iterable[Part], stops: Stops
) -> Json:
    """The JSON of a whole response, from the parts and stops that the client is shown."""
    draft = ResponseBuilder(context, result)
    for part in parts:
        kind, state = part.kind, None
        if type(part) is ToolCall:
            call = client_call(context, part)
            draft.finish_call(draft.add_call(call, part.native), call, part)
            state = part.opaque and carry(context, part, call.id)
        elif kind is not _NATIVE and kind is not _AUDIO:
            state = _add_section(draft, part)
        elif is_item(kind, part.raw_kind):
            draft.output.append(draft.native_item(part.native))
        else:
            lose_part(context, part.index, kind, part.raw_kind)
        if state:
            draft.add_state(state)
    outcome = draft.final_outcome(stops[0], result.raw_stop_reason, result.usage)
    return draft.response(outcome, result.native)


def _add_section(draft: ResponseBuilder, part: Part) -> Json | str | None:
    """Add a text or reasoning part to the draft. Return state that needs an item of its own."""
    item_type, state = item_type_of(part.kind), draft.state_of(part)
    position = draft.continued.pop(item_type, None)
    if position is None and state:
        position = draft.earlier_item(part)
    if position is None:
        if not (part.size or draft.shows_empty(item_type)):
            return state
        position = draft.add_sectioned(item_type, part.native)
    if part.size:
        draft.add_section(position, draft.section_form(part), part)
    if part.continued:
        draft.continued[item_type] = position
        return None
    return draft.finish_sectioned(position, part, state)


def _is_native_call(native: object) -> bool:
    """Whether a native item asks its client to do something."""
    item = as_object(native)
    return asks_for_action(item) and not str(item.get("type")).endswith("_output")


FORMAT = ReplyFormat(
    "responses",
    response_body,
    error_body,
    is_state=lambda state: state.get("type") == "reasoning",
    native=FieldLossFinder(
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
