"""OpenAI Responses events."""

from binascii import a2b_base64
from collections.abc import Iterator
from typing import Any

from deltawire._core import Assembler, Part, ShapeRule, ToolCall
from deltawire._vocabulary import PartKind, State, StopReason
from deltawire.protocols._reader import Json, Reader, as_object
from deltawire.protocols.responses.items import ARGUMENT_FIELDS, Item, Streamed
from deltawire.protocols.responses.matching import Matcher

STOP_REASONS = {
    None: StopReason.LENGTH,
    "max_output_tokens": StopReason.LENGTH,
    "max_tokens": StopReason.LENGTH,
    "content_filter": StopReason.CONTENT_FILTER,
}

_NOISE = [("sequence_number",), ("obfuscation",)]
_RULE = ShapeRule([("delta",)], _NOISE)
_DRIFTING_RULE = ShapeRule([("delta",)], [*_NOISE, ("item_id",)])
# For each family of text events: the item's type, the section's type and its index field.
_SECTIONS = {
    "response.output_text": ("message", "output_text", "content_index"),
    "response.refusal": ("message", "refusal", "content_index"),
    "response.reasoning_summary_text": ("reasoning", "summary_text", "summary_index"),
    "response.reasoning_text": ("reasoning", "reasoning_text", "content_index"),
    "response.reasoning": ("reasoning", "reasoning_text", "content_index"),
}
_CALLS = {
    "response.function_call_arguments": "function_call",
    "response.custom_tool_call_input": "custom_tool_call",
}
# These only announce or repeat what the text events and the finished item say.
_REDUNDANT = frozenset(
    {
        f"response.{name}.{moment}"
        for name in ("content_part", "reasoning_summary_part", "reasoning_part")
        for moment in ("added", "done")
    }
    | {"response.audio.done", "response.audio.transcript.done"}
)
_NOT_NATIVE = ("id", "model", "created_at", "output", "output_text", "usage")


class ResponsesReader(Reader):
    __slots__ = ("audio", "matcher", "waiting")

    protocol = "responses"
    event_prefixes = ("response.",)

    def __init__(self, stream: Assembler) -> None:
        self.stream = stream
        self.matcher = Matcher(stream)
        self.waiting: list[Item] = []  # done calls that a limit could have left empty
        self.audio: Part | None = None

    @staticmethod
    def is_response(document: Json) -> bool:
        return document.get("object") == "response" or type(document.get("output")) is list

    @staticmethod
    def notable_fields(native: Json, in_own_protocol: bool) -> Iterator[str]:
        # The rest of a response object repeats the request.
        names = () if in_own_protocol else ("moderation", "content_filters")
        return (name for name in names if native.get(name))

    def read(self, payload: Json, event: str) -> ShapeRule | None:
        kind = payload.get("type") or event
        if entry := _HANDLERS.get(kind):
            rule: ShapeRule | None = entry[0](self, payload, entry[1])
            return rule
        if kind not in _REDUNDANT:
            self._read_other(kind, payload, event)
        return None

    def read_response(self, response: Json) -> None:
        if not self.is_response(response):
            return self.refuse_document(response)
        if response.get("status") in ("queued", "in_progress"):
            raise ValueError(f"the response is still {response['status']}")
        self._end({"response": response}, "completed")

    def read_captured(self, usage: Json) -> None:
        if type(usage) is dict:
            cache = as_object(usage.get("input_tokens_details"))
            self.stream.count(
                usage.get("input_tokens"),
                usage.get("output_tokens"),
                cache.get("cached_tokens"),
                cache.get("cache_write_tokens"),
                as_object(usage.get("output_tokens_details")).get("reasoning_tokens"),
                usage,
            )

    def _start(self, payload: Json, _: None) -> None:
        if self.stream.model is None:
            response = payload.get("response") or {}
            self.stream.start(response.get("id"), response.get("model"), response.get("created_at"))

    def _add(self, native: Json, index: Any) -> Item:
        if self.waiting:
            self._settle(False)
        if self.matcher.items:
            self.matcher.items[-1].hold_place()
        self.stream.reserve(1024)
        self.stream.forget_shapes()
        item = Item(self.stream, native)
        self.matcher.items.append(item)
        self.matcher.label(item, native, index)
        return item

    def _owner(self, payload: Json, item_type: str) -> Item:
        """The item that an event belongs to, opened here if nothing announced it."""
        item_id, index = payload.get("item_id"), payload.get("output_index")
        item = self.matcher.find(item_type, payload.get("call_id"), item_id, index)
        if item is None:
            self.stream.quirk("item_added_missing")
            item = self._add({"type": item_type, "id": item_id}, index)
        return item

    def _item_added(self, payload: Json, _: None) -> None:
        native, index = payload["item"], payload.get("output_index")
        item = self.matcher.labelled(index, native.get("id"))
        if item is not None and item.may_be_replayed_by(native, index):
            # Its done event will show whether this is a replay or an item of its own.
            item.replaying = True
            self.stream.forget_shapes()
            return
        self.stream.keep_frame()
        if item is None or not item.awaits(native):
            self._add(native, index)
            return
        item.native = native
        item.identify(native)
        self.stream.forget_shapes()
        self.matcher.label(item, native, index)

    def _item_done(self, payload: Json, _: None) -> None:
        native, index = payload["item"], payload.get("output_index")
        item_type = native.get("type") or "message"
        call_id = native.get("call_id") if item_type in ARGUMENT_FIELDS else None
        item = self.matcher.find(item_type, call_id, native.get("id"), index)
        if item is not None and item.done:
            if item.is_repeated_by(native, index):
                return self.stream.quirk("item_done_repeated")
            item = None
        self.stream.keep_frame()
        self._finish(item or self._add(native, index), native)

    def _finish(self, item: Item, native: Json) -> None:
        self.stream.forget_shapes()
        if not item.finish(native):
            self.waiting.append(item)

    def _text_delta(self, payload: Json, section: tuple[str, str, str]) -> ShapeRule | None:
        text, logprobs = payload["delta"], payload.get("logprobs")
        if not (text or logprobs):
            return None
        item = self._owner(payload, section[0])
        if item.replaying:
            return None
        part = item.section(section[1], payload.get(section[2]) or 0)
        self.stream.append(part, text or "")
        if logprobs:
            self.stream.add_logprobs(part, logprobs)
            return None
        return self._rule(item, payload)

    def _rule(self, item: Item, payload: Json) -> ShapeRule:
        """The item's id may vary only where the index alone has routed the delta."""
        if item.drifting and not payload.get("call_id"):
            by_index = self.matcher.by_index.get(payload.get("output_index"))
            return _DRIFTING_RULE if by_index is item else _RULE
        return _RULE

    def _text_done(self, payload: Json, section: tuple[str, str, str]) -> None:
        if text := payload.get("text") or payload.get("refusal"):
            item = self._owner(payload, section[0])
            if not item.done:
                latest = Streamed([item.part] if item.part else [])
                item.restate_section(section[1], payload.get(section[2]) or 0, text, latest)

    def _annotation(self, payload: Json, _: None) -> None:
        item = self._owner(payload, "message")
        if not item.replaying:
            part = item.section("output_text", payload.get("content_index") or 0)
            self.stream.annotate(part, payload["annotation"])

    def _arguments_delta(self, payload: Json, item_type: str) -> ShapeRule | None:
        if not (text := payload["delta"]):
            return None
        item = self._owner(payload, item_type)
        if item.replaying:
            return None
        if item.part is None or item.part.state is not State.RECEIVING:
            raise ValueError("arguments arrived for a call that had already ended")
        self.stream.append(item.part, text)
        return self._rule(item, payload)

    def _arguments_done(self, payload: Json, item_type: str) -> None:
        item = self._owner(payload, item_type)
        item.ended = True
        if isinstance(item.part, ToolCall) and not item.part.name:
            self.stream.identify(item.part, payload.get("call_id"), payload.get("name"))
        item.restate_arguments(payload.get(ARGUMENT_FIELDS[item_type]))

    def _audio(self, payload: Json, is_transcript: bool) -> None:
        self.audio = self.audio or self.stream.open(PartKind.AUDIO, "audio")
        if is_transcript:
            self.stream.append(self.audio, payload["delta"])
        else:
            self.stream.add_audio(self.audio, a2b_base64(payload["delta"]))

    def _read_other(self, kind: str, payload: Json, event: str) -> None:
        item = self.matcher.labelled(payload.get("output_index"), payload.get("item_id"))
        part = item.part if item else None
        if part and part.kind is PartKind.NATIVE and kind.startswith("response."):
            self.stream.add_native_event(part.index, kind, payload)
        else:
            self.read_foreign(kind, payload, event)

    def _settle(self, cut: bool) -> None:
        for item in self.waiting:
            if isinstance(item.part, ToolCall):
                self.stream.finish(item.part, cut)
        self.waiting.clear()

    def _end(self, payload: Json, status: str) -> None:
        stream = self.stream
        response = payload.get("response") or {}
        if usage := response.get("usage"):
            self.read_captured(usage)
        stream.start(response.get("id"), response.get("model"), response.get("created_at"))
        if stream.keep_text:
            stream.native.update(response)
            for name in _NOT_NATIVE:
                stream.native.pop(name, None)
        if status == "completed" and response.get("status") not in (None, "in_progress"):
            status = response["status"]
        error = response.get("error") or payload.get("error")
        if error or status not in ("completed", "incomplete"):
            return self.fail({"error": error or {"message": f"the response ended as {status}"}})
        reason = as_object(response.get("incomplete_details")).get("reason")
        cut = status == "incomplete" or bool(reason)
        self._fill_gaps(response.get("output") or [], cut)
        for item in self.matcher.items:
            if not item.done:
                stream.quirk("item_done_missing")
                if cut and item.is_runnable and not item.ended:
                    item.abandon()
                else:
                    self._finish(item, item.assumed_end())
        self._settle(cut)
        if cut:
            stream.complete(STOP_REASONS.get(reason, StopReason.OTHER), reason or status)
        else:
            stream.complete(StopReason.STOP, status)

    def _fill_gaps(self, output: list[Json], cut: bool) -> None:
        """Take from the final snapshot whatever the events did not bring."""
        # Only what follows a waiting call in the snapshot's order can vouch for it.
        unplaced, self.waiting = self.waiting, []
        for native, item in self.matcher.pair(output):
            if item is None:
                if "json_body" not in self.stream.quirks:
                    self.stream.quirk("item_only_in_snapshot")
                item = self._add(native, None)
                may_be_cut = native is output[-1] and item.type != "function_call"
            elif item in unplaced:
                unplaced.remove(item)
                may_be_cut = False
            elif item.done:
                item.compare_with_snapshot(native)
                continue
            else:
                self.stream.quirk("item_done_missing")
                may_be_cut = item.type != "function_call"
            status = native.get("status")
            is_cut = status == "in_progress" or (may_be_cut and status != "completed")
            if cut and is_cut and item.is_runnable and not item.ended:
                item.restate_arguments(native.get(ARGUMENT_FIELDS.get(item.type, "")))
                item.abandon()
            else:
                self._finish(item, native)
        self.waiting += unplaced


_HANDLERS: dict[str, tuple[Any, Any]] = {
    "response.created": (ResponsesReader._start, None),
    "response.queued": (ResponsesReader._start, None),
    "response.in_progress": (ResponsesReader._start, None),
    "response.output_item.added": (ResponsesReader._item_added, None),
    "response.output_item.done": (ResponsesReader._item_done, None),
    "response.output_text.annotation.added": (ResponsesReader._annotation, None),
    "response.audio.delta": (ResponsesReader._audio, False),
    "response.audio.transcript.delta": (ResponsesReader._audio, True),
    **{f"{name}.delta": (ResponsesReader._text_delta, key) for name, key in _SECTIONS.items()},
    **{f"{name}.done": (ResponsesReader._text_done, key) for name, key in _SECTIONS.items()},
    **{f"{name}.delta": (ResponsesReader._arguments_delta, key) for name, key in _CALLS.items()},
    **{f"{name}.done": (ResponsesReader._arguments_done, key) for name, key in _CALLS.items()},
    **{
        f"response.{status}": (ResponsesReader._end, status)
        for status in ("completed", "incomplete", "failed", "cancelled")
    },
}
