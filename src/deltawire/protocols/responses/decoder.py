"""OpenAI Responses events."""

from binascii import a2b_base64
from collections.abc import Iterator
from typing import Any

from deltawire._core import Assembler, Part, ShapeRule, ToolCall
from deltawire._vocabulary import PartKind, State, StopReason
from deltawire.protocols._reader import Json, Reader, as_object
from deltawire.protocols.responses.items import ARGUMENT_FIELDS, Item, Streamed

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
# What an item's opening form says in these fields is outdated by its deltas.
_CONTENT = ("arguments", "input", "content", "summary", "status")
_NOT_NATIVE = ("id", "model", "created_at", "output", "output_text", "usage")


class ResponsesReader(Reader):
    __slots__ = ("audio", "by_id", "by_index", "items", "waiting")

    protocol = "responses"
    event_prefixes = ("response.",)

    def __init__(self, stream: Assembler) -> None:
        self.stream = stream
        self.items: list[Item] = []
        self.by_id: dict[str, Item] = {}  # call ids and item ids
        self.by_index: dict[Any, Item] = {}
        self.waiting: list[Item] = []  # done calls that a limit could have left empty
        self.audio: Part | None = None

    @staticmethod
    def is_response(document: Json) -> bool:
        return document.get("object") == "response" or type(document.get("output")) is list

    @staticmethod
    def notable_fields(native: Json) -> Iterator[str]:
        # The rest of a response object repeats the request.
        return (name for name in ("moderation", "content_filters") if native.get(name))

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
        if self.items:
            self.items[-1].hold_place()
        self.stream.reserve(1024)
        self.stream.forget_shapes()
        item = Item(self.stream, native)
        self.items.append(item)
        self._label(item, native, index)
        return item

    def _label(self, item: Item, native: Json, index: Any) -> None:
        if index is not None:
            self.by_index[index] = item
        if item_id := native.get("id"):
            self.by_id[item_id] = item
        if item.type in ARGUMENT_FIELDS and (call_id := native.get("call_id")):
            self.by_id[call_id] = item

    def _find(self, item_type: str, call_id: Any, item_id: Any, index: Any) -> Item | None:
        at_index = self.by_index.get(index)
        if at_index is not None and at_index.type == item_type:
            known = at_index.native
            # This also tells apart items that share an id.
            if item_id == known.get("id") and (not call_id or call_id == known.get("call_id")):
                return at_index
        else:
            at_index = None
        if at_index is not None and at_index.drifting and not call_id:
            return at_index
        for label in (call_id, item_id):
            if (item := self.by_id.get(label)) is not None and item.type == item_type:
                return item
        if at_index is not None:
            if item_id and at_index.native.get("id") and not at_index.drifting:
                self.stream.quirk("item_id_changes")
                self.stream.forget_shapes()
                at_index.drifting = True
            return at_index
        if index is None and self.items and (last := self.items[-1]).type == item_type:
            labelled = item_id and (last.native.get("id") or last.native.get("call_id"))
            return None if last.done or labelled else last
        return None

    def _owner(self, payload: Json, item_type: str) -> Item:
        """The item that an event belongs to, opened here if nothing announced it."""
        item_id, index = payload.get("item_id"), payload.get("output_index")
        item = self._find(item_type, payload.get("call_id"), item_id, index)
        if item is None:
            self.stream.quirk("item_added_missing")
            item = self._add({"type": item_type, "id": item_id}, index)
        return item

    def _item_added(self, payload: Json, _: None) -> None:
        native, index = payload["item"], payload.get("output_index")
        item = self.by_index.get(index) or self.by_id.get(native.get("id"))
        self.stream.keep_frame()
        if item is None or not item.awaits(native):
            self._add(native, index)
            return
        item.native = native
        item.identify(native)
        self.stream.forget_shapes()
        self._label(item, native, index)

    def _item_done(self, payload: Json, _: None) -> None:
        native, index = payload["item"], payload.get("output_index")
        item_type = native.get("type") or "message"
        call_id = native.get("call_id") if item_type in ARGUMENT_FIELDS else None
        item = self._find(item_type, call_id, native.get("id"), index)
        if item is not None and item.done:
            if not _is_another(item, native):
                return self.stream.quirk("item_done_repeated")
            item = None
        self.stream.keep_frame()
        self._finish(item or self._add(native, index), native)

    def _finish(self, item: Item, native: Json) -> None:
        if not item.finish(native):
            self.waiting.append(item)

    def _text_delta(self, payload: Json, section: tuple[str, str, str]) -> ShapeRule | None:
        text, logprobs = payload["delta"], payload.get("logprobs")
        if not (text or logprobs):
            return None
        item = self._owner(payload, section[0])
        part = item.section(section[1], payload.get(section[2]) or 0)
        self.stream.append(part, text or "")
        if logprobs:
            self.stream.add_logprobs(part, logprobs)
            return None
        return _DRIFTING_RULE if item.drifting and "output_index" in payload else _RULE

    def _text_done(self, payload: Json, section: tuple[str, str, str]) -> None:
        if text := payload.get("text") or payload.get("refusal"):
            item = self._owner(payload, section[0])
            if not item.done:
                latest = Streamed([item.part] if item.part else [])
                item.restate_section(section[1], payload.get(section[2]) or 0, text, latest)

    def _annotation(self, payload: Json, _: None) -> None:
        item = self._owner(payload, "message")
        part = item.section("output_text", payload.get("content_index") or 0)
        self.stream.annotate(part, payload["annotation"])

    def _arguments_delta(self, payload: Json, item_type: str) -> ShapeRule | None:
        if not (text := payload["delta"]):
            return None
        item = self._owner(payload, item_type)
        if item.part is None or item.part.state is not State.RECEIVING:
            raise ValueError("arguments arrived for a call that had already ended")
        self.stream.append(item.part, text)
        return _DRIFTING_RULE if item.drifting and "output_index" in payload else _RULE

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
        item = self.by_index.get(payload.get("output_index"))
        part = (item := item or self.by_id.get(payload.get("item_id", ""))) and item.part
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
        cut = status == "incomplete"
        self._fill_gaps(response.get("output") or [], cut)
        for item in self.items:
            if not item.done:
                stream.quirk("item_done_missing")
                if item.ended or not (cut and item.type in ARGUMENT_FIELDS):
                    self._finish(item, {k: v for k, v in item.native.items() if k not in _CONTENT})
        self._settle(cut)
        if cut:
            reason = as_object(response.get("incomplete_details")).get("reason")
            stream.complete(STOP_REASONS.get(reason, StopReason.OTHER), reason or status)
        else:
            stream.complete(StopReason.STOP, status)

    def _fill_gaps(self, output: list[Json], cut: bool) -> None:
        """Take from the final snapshot whatever the events did not bring."""
        streamed = bool(self.items)
        for native, item in self._pair(output):
            if item is None:
                if "json_body" not in self.stream.quirks:
                    self.stream.quirk("item_only_in_snapshot")
                item = self._add(native, None)
            elif item.done:
                if item.type == "reasoning" and native.get("encrypted_content"):
                    item.add_late_state(native)
                continue
            elif streamed:
                self.stream.quirk("item_done_missing")
            is_last = native is output[-1] and native.get("status") != "completed"
            if cut and is_last and item.type == "custom_tool_call" and not item.ended:
                native = native | {"status": "incomplete"}
            self._finish(item, native)

    def _pair(self, output: list[Json]) -> list[tuple[Json, Item | None]]:
        """Match snapshot entries to streamed items: by id, and else in order within each type."""
        unmatched = dict.fromkeys(self.items)
        pairs: list[tuple[Json, Item | None]] = []
        for native in output:
            item = self.by_id.get(native.get("id", "")) or self.by_id.get(native.get("call_id", ""))
            if item in unmatched and item and item.type == (native.get("type") or "message"):
                del unmatched[item]
                pairs.append((native, item))
            else:
                pairs.append((native, None))
        if not unmatched:
            return pairs
        spare: dict[tuple[str, Any], list[Item]] = {}
        for item in reversed(unmatched):
            name = item.part.name if isinstance(item.part, ToolCall) else None
            spare.setdefault((item.type, name or None), []).append(item)
        for position, (native, item) in enumerate(pairs):
            item_type = native.get("type") or "message"
            same = spare.get((item_type, native.get("name"))) or spare.get((item_type, None))
            if item is None and same:
                pairs[position] = (native, same.pop())
        return pairs


def _is_another(item: Item, native: Json) -> bool:
    """Whether a done event that points at a finished item is really about a new one."""
    if isinstance(item.part, ToolCall):
        # The assembler knows a replayed call by its id, name and arguments.
        return bool(native.get("call_id"))
    return bool(item.native) and native != item.native and native.get("id") != item.native.get("id")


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
