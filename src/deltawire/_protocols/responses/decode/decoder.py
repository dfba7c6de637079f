"""OpenAI Responses events, which say everything several times.

    response.output_item.added    {"output_index": 0, "item": {"type": "message", "id": "m"}}
    response.output_text.delta    {"output_index": 0, "item_id": "m", "delta": "Hi"}
    response.output_text.done     {"output_index": 0, "item_id": "m", "text": "Hi"}
    response.output_item.done     {"output_index": 0, "item": {... "Hi" ...}}
    response.completed            {"response": {"status": "completed", "output": [... "Hi" ...]}}

Servers leave out any of these, and their copies may disagree. What was streamed stands. A later
copy adds what goes beyond it, and one that contradicts it is reported, or drops its call.

This file routes each event by the table at its end, and reads how the response ended from the last
event, whose `response` is called the snapshot. `output.py` finds an event's item and settles the
items, `items.py` follows one item, and `sections.py` the text within it.
"""

from binascii import a2b_base64
from typing import Any

from deltawire._base.enums import Json, PartKind, State, StopReason
from deltawire._base.errors import ErrorInfo, MalformedReply
from deltawire._core import (
    Assembler,
    EventHandler,
    EventTable,
    Part,
    ShapeRule,
    Synonyms,
    as_count,
    covers,
    label_of,
    list_of,
    name_of,
    object_of,
    report_conflict,
    report_unread,
    text_of,
    unread,
)
from deltawire._model.replies.decoder import LIMIT_UNSTATED, NO_EFFECT, ProtocolDecoder, as_object
from deltawire._protocols.common.bookkeeping import (
    PADDING,
    RESPONSES_ADDRESS,
    RESPONSES_RESPONSE,
    omits_reasoning,
)
from deltawire._protocols.common.stops import (
    FAILED,
    OLLAMA_SIGNS,
    REVOKED,
    UNSTATED,
    Stop,
    at_limit,
    failure_of,
    hidden_failure,
    judge,
    report_unstated,
    shown_reason,
    unproven_ending,
)
from deltawire._protocols.responses.decode.items import (
    ARGUMENT_FIELDS,
    REPLAYING,
    SECTION_FIELDS,
    OutputItem,
    checked_item,
    type_of,
)
from deltawire._protocols.responses.decode.output import OutputItems

_NOISE = [(name,) for name in PADDING]
_RULE = ShapeRule([("delta",)], _NOISE)
_SCORED_RULE = ShapeRule([("delta",)], _NOISE, attached=("logprobs",), rounds=True)
_SCORED: Json = {"logprobs": True}
_SCORED_OUTPUT: Json = {"output": {"content": _SCORED}}
_DRIFTING_RULE = ShapeRule([("delta",)], [*_NOISE, ("item_id",)])
# For each family of text events: the item's type, the section's type and its index field.
_SECTIONS = {
    "output_text": ("message", "output_text", "content_index"),
    "refusal": ("message", "refusal", "content_index"),
    "reasoning_summary_text": ("reasoning", "summary_text", "summary_index"),
    "reasoning_text": ("reasoning", "reasoning_text", "content_index"),
    "reasoning": ("reasoning", "reasoning_text", "content_index"),
}
# For each family of part events: the item's usual type, its field and the index field.
_PARTS = {
    "content_part": ("message", "content", "content_index"),
    "reasoning_part": ("reasoning", "content", "content_index"),
    "reasoning_summary_part": ("reasoning", "summary", "summary_index"),
}
_CALLS = {"function_call_arguments": "function_call", "custom_tool_call_input": "custom_tool_call"}
_EMPTY_SECTIONS = (
    {"type": "output_text", "text": "", "annotations": [], "logprobs": []},
    {"type": "output_text", "text": "", "annotations": []},
    {"type": "summary_text", "text": ""},
    None,
)
_NO_WORSE = ("in_progress", "completed")
_AT_LIMIT = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
_OPENINGS = (
    *("response.created", "response.queued", "response.in_progress"),
    "response.output_item.added",
)
_LIMIT_FIELDS = frozenset({"reason"})
_NOT_NATIVE = ("id", "model", "created_at", "output", "output_text", "usage")
_READ_AT_START = frozenset({*RESPONSES_RESPONSE, "usage", "error"})
# The opening events echo the request, tools and all. Only the final snapshot's copy is kept.
_UNREAD_AT_START = ("response", {*RESPONSES_RESPONSE} - {"id", "model", "created_at"})
_STOP, _RECEIVING = StopReason.STOP, State.RECEIVING
_ENDED = ("completed", "incomplete", None)
# Servers that wrap a Chat backend may keep its names.
_COUNTS = Synonyms(
    "usage",
    ("input_tokens", "prompt_tokens"),
    ("output_tokens", "completion_tokens"),
    ("input_tokens_details.cached_tokens", "prompt_tokens_details.cached_tokens", "cached_tokens"),
    ("input_tokens_details.cache_write_tokens", "prompt_tokens_details.cache_write_tokens"),
    (
        "output_tokens_details.reasoning_tokens",
        "completion_tokens_details.reasoning_tokens",
        "reasoning_tokens",
    ),
    ("total_tokens",),
    # These are xAI's and OpenRouter's. OpenAI's count stands beside the usage.
    (
        "server_side_tool_usage_details.web_search_calls",
        "server_tool_use_details.web_search_requests",
    ),
)


class ResponsesDecoder(ProtocolDecoder):
    """Routes each event to its item, and reads how the response ended."""

    __slots__ = ("audio", "early_fields", "opening", "output", "searches")

    protocol = "responses"
    event_prefixes = ("response.",)
    rounded = (
        _SCORED
        | _SCORED_OUTPUT
        | {"part": _SCORED, "item": {"content": _SCORED}, "response": _SCORED_OUTPUT}
    )
    limit_fields = ("max_output_tokens",)

    def __init__(self, stream: Assembler) -> None:
        self.stream, self.foreign_error = stream, None
        self.output = OutputItems(stream)
        self.audio: Part | None = None
        self.opening: Json | None = None
        self.searches: object = None  # the number of web searches that the latest usage states
        self.early_fields: Json = {}  # unknown fields that the final snapshot should repeat

    @staticmethod
    def is_response(document: Json) -> bool:
        if document.get("object") == "response":
            return True
        # Some events of hosted tools have an `output` too.
        is_event = str(document.get("type")).startswith("response.")
        return type(document.get("output")) is list and not is_event

    def read_response(self, response: Json) -> None:
        if not self.is_response(response):
            return self.fail_document(response)
        if response.get("status") in ("queued", "in_progress"):
            raise MalformedReply(f"the response is still {response['status']}")
        self._end({"response": response}, None, OLLAMA_SIGNS if _is_ollamas(response) else ())

    def amended(self, payload: Json) -> Json | None:
        if payload.get("type") in _OPENINGS:
            return payload  # It claims no ending, and the events that follow depend on it.
        if self.output.hides_cut(payload.get("item"), payload.get("output_index")):
            return None  # Codex runs a call on its done event, whatever follows.
        response = as_object(payload.get("response"))
        output = list_of(response.get("output"))
        standing = [item for at, item in enumerate(output) if not self.output.hides_cut(item, at)]
        if len(standing) < len(output):
            response = response | {"output": standing}
            payload = payload | {"response": response}
        if response and LIMIT_UNSTATED in self.stream.quirks:
            return payload | {"type": "response.incomplete", "response": response | _AT_LIMIT}
        return payload

    def read_captured(self, usage: Json) -> None:
        if type(usage) is not dict:
            return self.stream.lose("usage", "usage_detail", "it is not an object")
        given, made, cached, written, reasoning, total, self.searches = _COUNTS.pick(
            self.stream, usage
        )
        given, made, total = as_count(given), as_count(made), as_count(total)
        if total and given is not None and made is not None and total != given + made:
            if omits_reasoning(total, given, made, as_count(reasoning)):
                self.stream.quirk("reasoning_outside_output")
                made = total - given
            else:
                self.stream.lose("usage.total_tokens", "usage_detail", "it is not the counts' sum")
        self.stream.count(given, made, cached, written, reasoning, usage)

    def read_attached(self, part: Part, logprobs: Any) -> None:
        if logprobs:
            self.stream.add_logprobs(part, list_of(logprobs))

    def _start(self, payload: Json) -> None:
        """Read an opening event, whose response has the id and model and echoes the request."""
        stream = self.stream
        response = object_of(payload.get("response") or {}, "response")
        if response == self.opening:
            return  # `in_progress` nearly always repeats `created`
        self.opening = response
        if usage := response.get("usage"):
            self.read_captured(usage)
        if stream.model is None:
            stream.start(response.get("id"), response.get("model"), response.get("created_at"))
        if fields := unread(response, _READ_AT_START):
            replaced = stream.keep_fields(fields, _READ_AT_START, self.early_fields) or {}
            for name, earlier in replaced.items():
                if not covers(fields[name], earlier):
                    report_conflict(stream, name)
        if response.get("error"):
            self.fail(payload)

    def _owner(self, payload: Json, item_type: str) -> OutputItem:
        """The item that an event belongs to, opened here if nothing announced it."""
        item_id, index = payload.get("item_id"), payload.get("output_index")
        item = self.output.matcher.find(item_type, payload.get("call_id"), item_id, index)
        if item is None:
            self.stream.quirk("item_added_missing")
            item = self.output.add({"type": item_type, "id": item_id}, index)
        return item

    def _item_added(self, payload: Json) -> None:
        self.opening = None  # it may have the request's tools, which are too large to hold on to
        self.output.announce(checked_item(payload.get("item")), payload.get("output_index"))

    def _item_done(self, payload: Json) -> None:
        self.output.conclude(checked_item(payload.get("item")), payload.get("output_index"))

    def _text_delta(self, payload: Json, section: tuple[str, str, str]) -> ShapeRule | None:
        text, logprobs = text_of(self.stream, payload.get("delta")), payload.get("logprobs")
        if not (text or logprobs):
            return NO_EFFECT
        item = self._owner(payload, section[0])
        if item.stage is REPLAYING:
            return None
        part = item.sections.open(section[1], label_of(payload.get(section[2]) or 0, section[2]))
        self.stream.append(part, text)
        if logprobs:
            self.read_attached(part, logprobs)
            return _SCORED_RULE
        return self._drifting_rule(item, payload) if item.drifting else _RULE

    def _drifting_rule(self, item: OutputItem, payload: Json) -> ShapeRule:
        """The rule for a delta of an item whose id changes from event to event.

        The shape may ignore the id only where the index alone has routed the delta.
        """
        by_index = self.output.matcher.by_index.get(payload.get("output_index"))
        return _DRIFTING_RULE if by_index is item and not payload.get("call_id") else _RULE

    def _text_done(self, payload: Json, section: tuple[str, str, str]) -> None:
        for field in ("text", "refusal"):
            if field in payload and (text := text_of(self.stream, payload[field])):
                item = self._owner(payload, section[0])
                position = label_of(payload.get(section[2]) or 0, section[2])
                if not item.done:
                    item.sections.end_text(section[1], position, text)
                elif item.stage is not REPLAYING and self.stream.keep_text:
                    item.sections.restate_section(section[1], position, text, item_is_done=True)

    def _part(self, payload: Json, family: tuple[str, str, str]) -> None:
        """Read a part event. Its section waits for the item's final form, which usually has it."""
        section = payload.get("part")
        if section in _EMPTY_SECTIONS or not self.stream.keep_text:
            return
        item = self.output.matcher.labelled(payload.get("output_index"), payload.get("item_id"))
        if item is None or item.type not in SECTION_FIELDS:
            is_reasoning = as_object(section).get("type") == "reasoning_text"
            item = self._owner(payload, "reasoning" if is_reasoning else family[0])
        position = label_of(payload.get(family[2]) or 0, family[2])
        if not item.done:
            self.stream.keep_frame()
            item.drafts.append((family[1], position, section))
        elif item.stage is not REPLAYING:
            raw_kind = SECTION_FIELDS[item.type].get(family[1], "output_text")
            item.sections.restate_section(raw_kind, position, section, item_is_done=True)

    def _annotation(self, payload: Json) -> None:
        item = self._owner(payload, "message")
        if item.stage is not REPLAYING and payload.get("annotation") is not None:
            position = label_of(payload.get("content_index") or 0, "content_index")
            part = item.sections.open("output_text", position)
            item.sections.annotate(part, payload["annotation"])

    def _arguments_delta(self, payload: Json, item_type: str) -> ShapeRule | None:
        if not (text := text_of(self.stream, payload.get("delta"))):
            return NO_EFFECT
        item = self._owner(payload, item_type)
        if item.stage is REPLAYING:
            return None
        if item.part is None or item.part.state is not _RECEIVING:
            raise MalformedReply("arguments arrived for a call that had already ended")
        self.stream.append(item.part, text)
        return self._drifting_rule(item, payload) if item.drifting else _RULE

    def _arguments_done(self, payload: Json, item_type: str) -> None:
        self._owner(payload, item_type).end_arguments(payload)

    def _audio(self, payload: Json, is_transcript: bool) -> None:
        if "delta" not in payload:
            return
        self.audio = self.audio or self.stream.open(PartKind.AUDIO, "audio")
        text = text_of(self.stream, payload["delta"])
        if is_transcript:
            return self.stream.append(self.audio, text)
        try:
            data = a2b_base64(text)
        except ValueError:
            raise MalformedReply("a frame's audio is not base64") from None
        self.stream.add_audio(self.audio, data)

    def read_foreign(self, kind: str, payload: Json, event: str) -> None:
        kind = name_of(kind, "type") or ""
        item = self.output.matcher.labelled(payload.get("output_index"), payload.get("item_id"))
        part = item.part if item else None
        is_hosted = kind.startswith("response.") and kind != "response.error"
        if part and part.kind is PartKind.NATIVE and is_hosted:
            self.stream.add_native_event(part.index, kind, payload)
        else:
            super().read_foreign(kind, payload, event)

    def _end(self, payload: Json, named: str | None, signs: tuple[str, ...] = ()) -> None:
        """End the stream by its snapshot. `named` is the status in the event's name, if any."""
        stream = self.stream
        response = object_of(payload.get("response") or {}, "response")
        self._read_fields(response, payload.get("usage"))
        status = _status(named, name_of(response.get("status"), "status"))
        error = response.get("error") or payload.get("error")
        if error or status not in _ENDED:
            return self.fail({"error": error or {"message": f"the response ended as {status}"}})
        stop = self._stop(response, status)
        if stop.damage is FAILED:
            return self.fail(failure_of(stop))
        if doubt := self._doubt(stop, signs):
            self._read_output(response, Stop(StopReason.OTHER, REVOKED), named is not None)
            return stream.disconnect(doubt)
        stop = self._read_output(response, stop, named is not None)
        if stop.word is None:
            report_unstated(stream, "stop_reason_missing")
        elif stop.word == "incomplete":
            stream.lose("stop_reason", "stop_reason_missing", "the upstream gave no reason")
        stream.complete(shown_reason(stream, stop) if stop.damage else _STOP, stop.word)

    def _doubt(self, stop: Stop, signs: tuple[str, ...]) -> ErrorInfo | None:
        """The error of a response that has ended with no proof that it is whole, or None."""
        if stop.word is None and self.stream.states_stop_reason:
            return unproven_ending()
        has_signs = signs or self.stream.failure_signs
        return hidden_failure(self.stream, stop, signs) if has_signs else None

    def _stop(self, response: Json, status: str | None) -> Stop:
        """How a response ended. Its reason counts even beside the status `completed`."""
        stream = self.stream
        stop = judge(status) if status else UNSTATED
        if (details := response.get("incomplete_details")) and (word := self._reason(details)):
            stated = judge(word)
            stop = stated if stated.damage else stop
        # A response echoes the limit of its request.
        limit = stream.output_limit or response.get("max_output_tokens")
        return at_limit(stream, stop, limit) if limit else stop

    def _read_output(self, response: Json, stop: Stop, is_streamed: bool) -> Stop:
        """Settle the items against the final snapshot. Return the stop, which a refusal changes."""
        output = list_of(response.get("output"))
        if not (is_restated := self.output.is_restated_by(output)):
            for native in output:
                checked_item(native)
        if stop.damage < REVOKED and self.output.refuses_calls(output):
            stop = Stop(StopReason.CONTENT_FILTER, REVOKED, stop.word)
        elif not stop.damage and self.output.ends_unfinished(output):
            stop = Stop(StopReason.OTHER, REVOKED, stop.word)
        # mistral.rs puts the reasoning itself where OpenAI echoes the reasoning settings.
        if (thought := response.get("reasoning")) and type(thought) is not dict:
            self._read_stray_text("reasoning", thought, PartKind.REASONING, output)
        if stop.damage or not is_restated:
            self.output.end(output, stop, is_streamed)
        if text := response.get("output_text"):
            self._read_stray_text("output_text", text, PartKind.TEXT, [])
        return stop

    def _read_fields(self, response: Json, usage_beside: Any) -> None:
        """Read the snapshot's usage and labels, and keep its other fields as native data."""
        stream = self.stream
        if usage_beside:
            self.read_captured(usage_beside)
        if usage := response.get("usage"):
            self.read_captured(usage)
        if tools := response.get("tool_usage"):
            self.searches = as_object(as_object(tools).get("web_search")).get("num_requests")
        if self.searches is not None and as_count(self.searches) is not None:
            self.output.counts_searches = False
            stream.count_searches(self.searches)
        stream.start(response.get("id"), response.get("model"), response.get("created_at"))
        for name in self.early_fields:
            is_kept = covers(response.get(name), self.early_fields[name])
            if not is_kept and not (name == "output" and stream.parts):
                report_conflict(stream, name)
        if stream.keep_text:
            native = stream.native
            native.update(response)
            for name in _NOT_NATIVE:
                native.pop(name, None)

    def _reason(self, details: Any) -> str | None:
        """The reason in `incomplete_details`."""
        if type(details) is not dict:
            return name_of(details, "incomplete_details")
        report_unread(self.stream, details, _LIMIT_FIELDS, "incomplete_details")
        return name_of(details.get("reason"), "reason")

    def _read_stray_text(self, name: str, value: Any, kind: PartKind, to_come: list[Json]) -> None:
        """Read text that stands beside `output`, unless the items bring it."""
        stream = self.stream
        text = text_of(stream, value)
        stream.native.pop(name, None)
        said = [part.text for part in stream.parts if part.kind is kind and part.size] or [
            text_of(stream, as_object(section).get("text"))
            for native in to_come
            if type_of(native) == name
            for field in SECTION_FIELDS[name]
            for section in list_of(native.get(field))
        ]
        if not said:
            stream.quirk("text_outside_output")
            stream.append(part := stream.open(kind, name), text)
            stream.close(part)
        elif stream.keep_text and "".join(text.split()) != "".join("".join(said).split()):
            stream.lose(name, "conflicting_text", "the text of the items stands")


def _status(named: str | None, stated: str | None) -> str | None:
    """The worse of the statuses in the last event's name and in its snapshot, if either has one."""
    if named is None or named == "done":
        return "completed" if stated == "done" else stated
    # Some servers never update the status in their last snapshot.
    return (
        named if not stated or stated in _NO_WORSE or named in ("failed", "cancelled") else stated
    )


def _is_ollamas(response: Json) -> bool:
    """Whether a response has Ollama's ids: `resp_4102` with `rs_resp_4102` or `fc_resp_4102_0`.

    A message's id does not repeat the response's, so a reply that has only text does not show it.
    """
    name = response.get("id")
    if not (type(name) is str and name.removeprefix("resp_").isdigit()):
        return False
    ids = (as_object(item).get("id") for item in list_of(response.get("output")))
    return any(each in (f"rs_{name}", f"fc_{name}_0") for each in ids)


_R = ResponsesDecoder
# Each event's handler, the handler's argument, and the fields that it reads.
_EVENTS: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("created", "queued", "in_progress"), (_R._start, None, "response")),
    "output_item.added": (_R._item_added, None, "item"),
    "output_item.done": (_R._item_done, None, "item"),
    "output_text.annotation.added": (_R._annotation, None, "annotation"),
    **dict.fromkeys(("audio.delta", "audio.done"), (_R._audio, False, "delta")),
    "audio.transcript.delta": (_R._audio, True, "delta"),
    "audio.transcript.done": (_R._audio, True, "delta"),
    **{f"{name}.added": (_R._part, key, "part") for name, key in _PARTS.items()},
    **{f"{name}.done": (_R._part, key, "part") for name, key in _PARTS.items()},
    **{
        f"{name}.delta": (_R._text_delta, key, "delta", "logprobs")
        for name, key in _SECTIONS.items()
    },
    **{
        f"{name}.done": (_R._text_done, key, "text", "refusal", "logprobs")
        for name, key in _SECTIONS.items()
    },
    **{f"{name}.delta": (_R._arguments_delta, key, "delta") for name, key in _CALLS.items()},
    **{
        f"{name}.done": (_R._arguments_done, key, "name", ARGUMENT_FIELDS[key])
        for name, key in _CALLS.items()
    },
    # OpenRouter has named its last event `response.done`, as the Realtime API does.
    **{
        status: (_R._end, status, "response", "usage", "error")
        for status in ("completed", "incomplete", "failed", "cancelled", "done")
    },
}
_R.event_table = EventTable(
    "type",
    {
        f"response.{name}": EventHandler(
            method,
            {"type", *PADDING, *RESPONSES_ADDRESS, *fields},
            argument,
            _UNREAD_AT_START if method is _R._start else None,
        )
        for name, (method, argument, *fields) in _EVENTS.items()
    },
)
