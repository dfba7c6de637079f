"""Anthropic Messages events."""

from typing import Any

from deltawire._core import (
    Assembler,
    EventHandler,
    EventTable,
    Part,
    ShapeRule,
    ToolCall,
    as_count,
    covers,
    dumps,
    label_of,
    list_of,
    loads,
    name_of,
    object_of,
    report_conflict,
    report_unread,
    text_of,
)
from deltawire._model.enums import PartKind, State, StopReason
from deltawire._model.errors import MalformedReply
from deltawire._model.replies.decoder import (
    NO_EFFECT,
    Json,
    ProtocolDecoder,
    as_object,
)
from deltawire._protocols.common.bookkeeping import MESSAGES_DELTA, MESSAGES_EVENT, MESSAGES_MESSAGE
from deltawire._protocols.messages.stops import STOP_REASONS, Damage, damage_of

_TEXT, _REASONING, _NATIVE = PartKind.TEXT, PartKind.REASONING, PartKind.NATIVE
_RECEIVING, _OTHER_STOP = State.RECEIVING, StopReason.OTHER
_UNDAMAGED, _REVOKED, _FAILED = Damage.NONE, Damage.REVOKED, Damage.FAILED


def _fields(*names: str) -> frozenset[str]:
    return frozenset({"type", *names})


# For each delta that appends text: its field, its kind of part, its rule and all that is read.
_APPENDS = {
    delta: (
        field,
        kind,
        ShapeRule([("delta", field)], [("delta", name) for name in MESSAGES_DELTA]),
        _fields(field, *MESSAGES_DELTA),
    )
    for delta, field, kind in (
        ("text_delta", "text", _TEXT),
        ("thinking_delta", "thinking", _REASONING),
        ("input_json_delta", "partial_json", PartKind.TOOL_CALL),
    )
}
# What is read of the blocks that an encoder writes anew. Any other block is kept whole.
_BLOCK_FIELDS = {
    "text": _fields("text", "citations"),
    "thinking": _fields("thinking", "signature"),
}
_CITATION_FIELDS, _SIGNATURE_FIELDS = _fields("citation"), _fields("signature")
_STOP_FIELDS = _fields("stop_reason", "usage")
# The service tier is bookkeeping too, but a client of this protocol is shown it.
_MESSAGE_FIELDS = _STOP_FIELDS | {"content", *MESSAGES_MESSAGE} - {"service_tier"}


class MessagesDecoder(ProtocolDecoder):
    """Follows the blocks by their indexes, and reads how the message stopped."""

    __slots__ = ("blocks", "damage", "ended_calls", "raw_stop", "signatures")

    protocol = "messages"
    event_prefixes = ("message_", "content_block_")

    def __init__(self, stream: Assembler) -> None:
        self.stream = stream
        self.blocks: dict[Any, Part] = {}
        # By part index: stopped, but a limit could be why they are empty.
        self.ended_calls: dict[int, ToolCall] = {}
        self.signatures: dict[int, list[str]] = {}  # by part index, the pieces so far
        self.raw_stop: str | None = None
        self.damage = _UNDAMAGED

    @staticmethod
    def is_response(document: Json) -> bool:
        return document.get("type", "message") == "message" and "content" in document

    def read_response(self, response: Json) -> None:
        if not self.is_response(response) and not response.get("error"):
            return self.refuse_document(response)
        self._start_message(response)
        if self.stream.ending is None:
            self._complete()

    def read_captured(self, usage: Json) -> None:
        if type(usage) is not dict:
            return self.stream.lose("usage", "usage_detail", "it is not an object")
        known, get = self.stream.usage, usage.get
        fresh = as_count(get("input_tokens"))
        read = as_count(get("cache_read_input_tokens"))
        written = as_count(get("cache_creation_input_tokens"))
        # The neutral input count includes the cache, which Messages counts beside it.
        known_read, known_written = known.cache_read_tokens or 0, known.cache_write_tokens or 0
        # Some servers end with zeros for the counts that they gave at the start.
        if not fresh and known.input_tokens is not None:
            fresh = max(0, known.input_tokens - known_read - known_written)
        if fresh is not None:
            fresh += (read or known_read) + (written or known_written)
        details = get("output_tokens_details")
        thinking = as_object(details).get("thinking_tokens") if details else None
        # Servers that wrap a Chat backend may keep its names.
        made = get("output_tokens") or get("completion_tokens", get("output_tokens"))
        self.stream.count(
            fresh or get("prompt_tokens", fresh), made, read, written, thinking, usage
        )

    def _read_message_start(self, payload: Json) -> None:
        if "usage" in payload or "stop_reason" in payload:
            self._read_stop(payload)
        self._start_message(object_of(payload.get("message") or {}, "message"))

    def _start_message(self, message: Json) -> None:
        stream = self.stream
        if stream.parts:
            raise MalformedReply("a second message began before the first had ended")
        if message.get("error"):
            return self.fail(message)
        self._read_stop(message)
        stream.start(message.get("id"), message.get("model"), None)
        stream.keep_fields(message, _MESSAGE_FIELDS, stream.native)
        if (content := message.get("content")) is not None and content != []:
            self._read_whole_blocks(content if type(content) is list else [content])

    def _read_whole_blocks(self, blocks: list[Any]) -> None:
        cut = self.damage
        for index, block in enumerate(blocks):
            if block in ("", {}, None):
                continue
            # Some servers write the content as bare text, as a request may.
            part = self._start_block(index, block if type(block) is dict else {"text": block})
            is_doubtful = self.damage >= _REVOKED or (cut and index == len(blocks) - 1)
            if isinstance(part, ToolCall):
                self._add_input(part)
                if is_doubtful:
                    # The server has parsed what there was, so valid input proves nothing.
                    self.stream.drop(part, "cut")
                else:
                    self._end_call(part)
            else:
                self._stop_block(part)

    def _start_block(self, index: Any, block: Json) -> Part:
        stream = self.stream
        if earlier := self.blocks.get(index):
            stream.quirk("block_index_reused")
            self._stop_block(earlier)
        if self.ended_calls:
            self._settle(False)
        kind = name_of(block.get("type"), "block's type") or ("text" if "text" in block else "")
        if fields := _BLOCK_FIELDS.get(kind):
            report_unread(stream, block, fields, "content[]")
        part: Part
        if kind == "text":
            part = stream.open(_TEXT, kind)
            if "citations" in block:
                for citation in list_of(block["citations"]):
                    stream.annotate(part, citation)
        elif kind == "tool_use":
            part = stream.open_call()
            part.native = block
            stream.keep_frame()
            stream.identify(
                part, name_of(block.get("id"), "id"), name_of(block.get("name"), "name")
            )
        else:
            stream.keep_frame()
            part = stream.open(
                _REASONING if kind in ("thinking", "redacted_thinking") else _NATIVE, kind, block
            )
        if kind in ("text", "thinking") and (text := text_of(stream, block.get(kind))):
            stream.append(part, text)
        self.blocks[index] = part
        return part

    def _read_block_start(self, payload: Json) -> None:
        index = label_of(payload.get("index", 0), "index")
        self._start_block(index, object_of(payload.get("content_block"), "content_block"))

    def _read_block_stop(self, payload: Json) -> None:
        if part := self.blocks.get(label_of(payload.get("index", 0), "index")):
            self._stop_block(part)

    def _read_delta(self, payload: Json) -> ShapeRule | None:
        index = label_of(payload.get("index", 0), "index")
        delta = object_of(payload.get("delta"), "delta")
        kind, part = delta.get("type"), self.blocks.get(index)
        if type(kind) is not str or kind not in _APPENDS:
            self._read_other_delta(payload, name_of(kind, "delta's type"), part)
            return None
        field, part_kind, rule, fields = _APPENDS[kind]
        if len(delta) > 2 or type(text := delta.get(field)) is not str:
            report_unread(self.stream, delta, fields, "events[].delta")
            text = text_of(self.stream, delta.get(field))
        if not text:
            return NO_EFFECT
        if part is None or part.kind is not part_kind or part.state is not _RECEIVING:
            part = self._place(index, part, field)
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
                self.blocks[object()] = part  # a call ends only with a stop of its own
            return self._start_block(index, {"type": field})
        if part is None or part.kind is not _NATIVE or part.state is not _RECEIVING:
            raise MalformedReply("tool input arrived for a block that is not an open tool block")
        return part

    def _read_other_delta(self, payload: Json, kind: str | None, part: Part | None) -> None:
        stream, delta, index = self.stream, payload["delta"], payload.get("index", 0)
        open_kind = part.kind if part is not None and part.state is _RECEIVING else None
        if kind == "citations_delta":
            report_unread(stream, delta, _CITATION_FIELDS, "events[].delta")
            if part is None or open_kind is not _TEXT:
                part = self._place(index, part, "text")
            if delta.get("citation") is not None:
                stream.annotate(part, delta["citation"])
        elif kind == "signature_delta":
            report_unread(stream, delta, _SIGNATURE_FIELDS, "events[].delta")
            self._sign(index, part, name_of(delta.get("signature"), "signature") or "")
        elif kind == "compaction_delta" and part is not None and open_kind is _NATIVE:
            stream.keep_frame()
            stream.reserve(16 * len(part.native))  # copying the block is a cost too
            part.native = part.native | delta | {"type": part.raw_kind}
            stream.add_native_event(part.index, "content_block_delta", payload)
        else:
            stream.add_unknown_event(part.index if part else None, kind or "delta", payload)

    def _sign(self, index: Any, part: Part | None, piece: str) -> None:
        is_open = part is not None and part.state is _RECEIVING
        if part is not None and not is_open and part.raw_kind == "thinking":
            # Some servers stop the block first, so the signature needs a part of its own.
            self.stream.quirk("signature_after_block")
            part = self.blocks[index] = self.stream.open(_REASONING, "signature", part.native)
        elif part is None or not is_open or part.kind is not _REASONING:
            part = self._place(index, part, "thinking")
        self.stream.reserve(len(piece) + 64)
        self.signatures.setdefault(part.index, []).append(piece)
        if part.raw_kind == "signature":
            self._stop_block(part)

    def _add_input(self, call: ToolCall) -> None:
        """Use the input in a call's block, which counts only when no deltas follow."""
        if arguments := call.native.get("input"):
            if type(arguments) is not str:
                arguments = dumps(arguments).decode()
            self.stream.append(call, arguments)

    def _stop_block(self, part: Part) -> None:
        stream = self.stream
        if part.state is not _RECEIVING or part.index in self.ended_calls:
            return
        if isinstance(part, ToolCall):
            return self._stop_call(part)
        if part.kind is _REASONING:
            block = part.native or {}
            if part.raw_kind == "thinking":
                block = part.native = block | {"thinking": part.text}
            if pieces := self.signatures.pop(part.index, None):
                begun = name_of(block.get("signature"), "signature") or ""
                block = part.native = block | {"signature": begun + "".join(pieces)}
            if block.get("signature") or block.get("data"):
                part.opaque = block
        elif part.kind is _NATIVE and part.size and stream.keep_text:
            self._stop_hosted_call(part)
        stream.close(part)

    def _stop_call(self, call: ToolCall) -> None:
        stated = call.native.get("input")
        if stated and not call.size:
            self.stream.quirk("input_in_block_start")
            self._add_input(call)
        elif stated and stated != call.text and not covers(_parsed(call.text), stated):
            report_conflict(self.stream, "content[].input")
        self._end_call(call)

    def _end_call(self, call: ToolCall) -> None:
        if not self.stream.try_finish(call):
            self.ended_calls[call.index] = call

    def _stop_hosted_call(self, part: Part) -> None:
        value = _parsed(part.text)
        if value is None:
            self.stream.quirk("hosted_input_invalid")
            self.stream.lose("content[].input", "native_field", "a hosted tool's input is not JSON")
            return
        if not covers(value, part.native.get("input")):
            report_conflict(self.stream, "content[].input")
        part.native = part.native | {"input": value}

    def _read_message_delta(self, payload: Json) -> None:
        native = self.stream.native
        delta = object_of(payload.get("delta") or {}, "delta")
        if edits := payload.get("context_management"):
            delta = delta | {"context_management": edits}
        if replaced := self.stream.keep_fields(delta, _MESSAGE_FIELDS, native):
            for name, earlier in replaced.items():
                if native[name] and not covers(native[name], earlier):
                    report_conflict(self.stream, name)
        if "content" in delta:
            report_unread(self.stream, {"content": delta["content"]}, _STOP_FIELDS, "delta")
        self._read_stop(delta)
        self._read_stop(payload)
        if delta.get("error"):
            self.fail(delta)

    def _read_message_stop(self, payload: Json) -> None:
        if "usage" in payload or "stop_reason" in payload:
            self._read_stop(payload)
        self._complete()

    def _read_stop(self, fields: Json) -> None:
        """Read the usage and the stop reason, which servers put in any of the message's events."""
        if usage := fields.get("usage"):
            self.read_captured(usage)
        if reason := fields.get("stop_reason"):
            damage = damage_of(name_of(reason, "stop_reason"))
            # A later, milder stop must not hide a limit, a refusal or a failure.
            if self.damage and reason != self.raw_stop:
                report_conflict(self.stream, "stop_reason")
            if not self.damage or damage > self.damage:
                self.raw_stop, self.damage = reason, damage
                if self.ended_calls:
                    self._settle(bool(damage))

    def _settle(self, cut: bool) -> None:
        for call in self.ended_calls.values():
            self.stream.finish(call, cut)
        self.ended_calls.clear()

    def _complete(self) -> None:
        stream, raw = self.stream, self.raw_stop
        cut = bool(self.damage)
        if self.damage is _FAILED:
            return self.fail({"message": f"the stop reason is {raw}", "code": raw})
        if self.damage is _REVOKED:
            for call in stream.parts:
                if isinstance(call, ToolCall):
                    stream.drop(call, "cut")
        if self.ended_calls:
            self._settle(cut)
        for part in self.blocks.values():
            if part.state is _RECEIVING:
                stream.quirk("block_stop_missing")
                if not (cut and isinstance(part, ToolCall)):
                    self._stop_block(part)
                    self._settle(cut or raw is None)
        if raw is None:
            stream.quirk("stop_reason_missing")
            stream.lose("stop_reason", "stop_reason_missing", "the upstream gave no reason")
        stream.complete(STOP_REASONS.get(raw, _OTHER_STOP), raw)

    event_table = EventTable(
        "type",
        {
            "content_block_start": EventHandler(
                _read_block_start, _fields("content_block", *MESSAGES_EVENT)
            ),
            "content_block_delta": EventHandler(_read_delta, _fields("delta", *MESSAGES_EVENT)),
            "content_block_stop": EventHandler(_read_block_stop, _fields(*MESSAGES_EVENT)),
            "message_start": EventHandler(_read_message_start, _fields("message", "usage")),
            "message_delta": EventHandler(
                _read_message_delta, _STOP_FIELDS | {"delta", "context_management"}
            ),
            "message_stop": EventHandler(_read_message_stop, _STOP_FIELDS),
        },
    )


def _parsed(text: str) -> Any:
    try:
        return loads(text)
    except ValueError:
        return None
