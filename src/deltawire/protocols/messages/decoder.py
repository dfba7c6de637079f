"""Anthropic Messages events."""

from typing import Any

from deltawire._core import Assembler, Part, ShapeRule, ToolCall, as_count
from deltawire._json import dumps, loads
from deltawire._vocabulary import PartKind, State, StopReason
from deltawire.protocols._reader import WHOLE_STOPS, Json, Reader, as_object

STOP_REASONS = {
    None: StopReason.STOP,
    "end_turn": StopReason.STOP,
    "stop_sequence": StopReason.STOP,
    "tool_use": StopReason.TOOL_CALLS,
    "max_tokens": StopReason.LENGTH,
    "model_context_window_exceeded": StopReason.LENGTH,
    "refusal": StopReason.CONTENT_FILTER,
    "pause_turn": StopReason.PAUSE,
    "compaction": StopReason.PAUSE,
}

_TEXT, _REASONING, _NATIVE = PartKind.TEXT, PartKind.REASONING, PartKind.NATIVE
_RECEIVING = State.RECEIVING
# For each delta that appends text: its field, the kind of part it belongs to, and its rule.
_APPENDS = {
    delta: (field, kind, ShapeRule([("delta", field)], [("delta", "estimated_tokens")]))
    for delta, field, kind in (
        ("text_delta", "text", _TEXT),
        ("thinking_delta", "thinking", _REASONING),
        ("input_json_delta", "partial_json", PartKind.TOOL_CALL),
    )
}
_MESSAGE_FIELDS = frozenset({"id", "type", "role", "model", "content", "stop_reason", "usage"})
_DELTA_EVENT_FIELDS = frozenset({"type", "delta", "usage"})


class MessagesReader(Reader):
    __slots__ = ("blocks", "ended_calls", "raw_stop")

    protocol = "messages"
    event_prefixes = ("message_", "content_block_")

    def __init__(self, stream: Assembler) -> None:
        self.stream = stream
        self.blocks: dict[Any, Part] = {}
        self.ended_calls: list[ToolCall] = []  # stopped, but a limit could be why they are empty
        self.raw_stop: str | None = None

    @staticmethod
    def is_response(document: Json) -> bool:
        return document.get("type", "message") == "message" and "content" in document

    def read(self, payload: Json, event: str) -> ShapeRule | None:
        kind = payload.get("type") or event
        if kind == "content_block_delta":
            return self._read_delta(payload)
        if kind == "content_block_start":
            self._start_block(payload.get("index"), payload["content_block"])
        elif kind == "content_block_stop":
            if part := self.blocks.get(payload.get("index")):
                self._stop_block(part)
        elif kind == "message_start":
            self._start_message(payload.get("message") or {})
        elif kind == "message_delta":
            self._read_stop(payload)
        elif kind == "message_stop":
            self._complete()
        elif kind != "ping":
            self.read_foreign(kind, payload, event)
        return None

    def read_response(self, response: Json) -> None:
        if response.get("error"):
            return self.fail(response)
        if not self.is_response(response):
            return self.refuse_document(response)
        self._start_message(response)
        self._complete()

    def read_captured(self, usage: Json) -> None:
        if type(usage) is not dict:
            return
        known = self.stream.usage
        fresh = as_count(usage.get("input_tokens"))
        read = as_count(usage.get("cache_read_input_tokens"))
        written = as_count(usage.get("cache_creation_input_tokens"))
        # The neutral input count includes the cache, which Messages counts beside it.
        known_read, known_written = known.cache_read_tokens or 0, known.cache_write_tokens or 0
        if fresh is None and known.input_tokens is not None:
            fresh = known.input_tokens - known_read - known_written
        if fresh is not None:
            fresh += known_read if read is None else read
            fresh += known_written if written is None else written
        details = usage.get("output_tokens_details")
        thinking = as_object(details).get("thinking_tokens") if details else None
        self.stream.count(fresh, usage.get("output_tokens"), read, written, thinking, usage)

    def _start_message(self, message: Json) -> None:
        stream = self.stream
        if stream.parts:
            raise ValueError("a second message began before the first had ended")
        if usage := message.get("usage"):
            self.read_captured(usage)
        stream.start(message.get("id"), message.get("model"), None)
        self.stream.keep_fields(message, _MESSAGE_FIELDS, stream.native)
        self.raw_stop = message.get("stop_reason")
        if content := message.get("content"):
            *whole, last = content
            for index, block in enumerate(whole):
                self._stop_block(self._start_block(index, block))
            if (
                last.get("type") == "tool_use"
                and STOP_REASONS.get(self.raw_stop) not in WHOLE_STOPS
            ):
                self._drop_parsed_call(last)
            else:
                self._stop_block(self._start_block(len(whole), last))

    def _drop_parsed_call(self, block: Json) -> None:
        """The server has parsed what there was of the input, so its validity proves nothing."""
        self._settle(False)
        call = self.stream.open_call()
        self.stream.append(call, dumps(block.get("input")).decode())
        self.stream.identify(call, block.get("id"), block.get("name"))
        self.stream.drop(call, "cut")

    def _start_block(self, index: Any, block: Json) -> Part:
        stream = self.stream
        if earlier := self.blocks.get(index):
            stream.quirk("block_index_reused")
            self._stop_block(earlier)
        if self.ended_calls:
            self._settle(False)
        kind = block.get("type")
        part: Part
        if kind == "text":
            part = stream.open(_TEXT, kind)
            if text := block.get("text"):
                stream.append(part, text)
            for citation in block.get("citations") or ():
                stream.annotate(part, citation)
        elif kind == "tool_use":
            part = stream.open_call()
            part.native = block
            stream.keep_frame()
            stream.identify(part, block.get("id"), block.get("name"))
        else:
            stream.keep_frame()
            is_reasoning = kind in ("thinking", "redacted_thinking")
            part = stream.open(_REASONING if is_reasoning else _NATIVE, kind, block)
            if kind == "thinking" and (text := block.get("thinking")):
                stream.append(part, text)
        self.blocks[index] = part
        return part

    def _read_delta(self, payload: Json) -> ShapeRule | None:
        delta = payload["delta"]
        kind = delta.get("type")
        part = self.blocks.get(payload.get("index"))
        if kind not in _APPENDS:
            self._read_other_delta(payload, kind, part)
            return None
        field, part_kind, rule = _APPENDS[kind]
        if not (text := delta[field]):
            return None
        if part is None or part.kind is not part_kind or part.state is not _RECEIVING:
            part = self._place(payload.get("index"), part, field)
        self.stream.append(part, text)
        return rule

    def _place(self, index: Any, part: Part | None, field: str) -> Part:
        """Find a home for a delta that does not fit the block at its index."""
        if field != "partial_json":
            self.stream.quirk("block_start_missing")
            self.blocks.pop(index, None)
            if part is not None and part.kind is not PartKind.TOOL_CALL:
                self._stop_block(part)
            elif part is not None:
                self.blocks[object()] = part
            return self._start_block(index, {"type": field})
        if part is None or part.kind is not _NATIVE or part.state is not _RECEIVING:
            raise ValueError("tool input arrived for a block that is not an open tool block")
        return part

    def _read_other_delta(self, payload: Json, kind: str, part: Part | None) -> None:
        stream, delta = self.stream, payload["delta"]
        is_open = part is not None and part.state is _RECEIVING
        if kind == "citations_delta":
            if part is None or not is_open:
                part = self._place(payload.get("index"), part, "text")
            stream.annotate(part, delta["citation"])
        elif kind == "signature_delta":
            if part is not None and not is_open and part.raw_kind == "thinking":
                stream.quirk("signature_after_block")
                part = stream.open(_REASONING, "signature", part.native)
                self.blocks[payload.get("index")] = part
            elif part is None or not is_open or part.kind is not _REASONING:
                part = self._place(payload.get("index"), part, "thinking")
            signature = (as_object(part.native).get("signature") or "") + (delta["signature"] or "")
            stream.reserve(len(signature))
            part.native = (part.native or {}) | {"signature": signature}
            if part.raw_kind == "signature":
                self._stop_block(part)
        elif kind == "compaction_delta" and part is not None and is_open and part.kind is _NATIVE:
            stream.keep_frame()
            part.native = part.native | delta | {"type": part.raw_kind}
            stream.add_native_event(part.index, "content_block_delta", payload)
        else:
            stream.add_unknown_event(part.index if part else None, kind or "delta", payload)

    def _stop_block(self, part: Part) -> None:
        stream = self.stream
        if part.state is not _RECEIVING:
            return
        if isinstance(part, ToolCall):
            if not part.size and (arguments := part.native.get("input")):
                if "json_body" not in stream.quirks:
                    stream.quirk("input_in_block_start")
                stream.append(
                    part, arguments if type(arguments) is str else dumps(arguments).decode()
                )
            if not stream.try_finish(part):
                self.ended_calls.append(part)
            return
        if part.kind is _REASONING:
            block = part.native or {}
            if part.raw_kind == "thinking":
                block = part.native = block | {"thinking": part.text}
            if block.get("signature") or block.get("data"):
                part.opaque = block
        elif part.kind is _NATIVE and part.size and stream.keep_text:
            try:
                part.native = part.native | {"input": loads(part.text)}
            except ValueError:
                stream.quirk("hosted_input_invalid")
        stream.close(part)

    def _read_stop(self, payload: Json) -> None:
        native = self.stream.native
        if usage := payload.get("usage"):
            self.read_captured(usage)
        if delta := payload.get("delta"):
            self.stream.keep_fields(delta, _MESSAGE_FIELDS, native)
            # A later normal stop must not hide that a limit was hit.
            if (reason := delta.get("stop_reason")) and (
                STOP_REASONS.get(self.raw_stop) in WHOLE_STOPS or reason == "error"
            ):
                self.raw_stop = reason
                if self.ended_calls:
                    self._settle(STOP_REASONS.get(reason) not in WHOLE_STOPS)
        if len(payload) > 3 or "usage" not in payload:
            self.stream.keep_fields(payload, _DELTA_EVENT_FIELDS, native)
        if payload.get("error"):
            self.fail(payload | {"type": "error"})

    def _settle(self, cut: bool) -> None:
        for call in self.ended_calls:
            self.stream.finish(call, cut)
        self.ended_calls.clear()

    def _complete(self) -> None:
        stream = self.stream
        if self.raw_stop == "error":
            return self.fail({"message": "the stop reason is error"})
        stop = STOP_REASONS.get(self.raw_stop, StopReason.OTHER)
        cut = stop not in WHOLE_STOPS
        if self.ended_calls:
            self._settle(cut)
        for part in self.blocks.values():
            if part.state is _RECEIVING:
                stream.quirk("block_stop_missing")
                if not (cut and isinstance(part, ToolCall)):
                    self._stop_block(part)
                    self._settle(cut or self.raw_stop is None)
        if self.raw_stop is None:
            stream.quirk("stop_reason_missing")
        stream.complete(stop, self.raw_stop)
