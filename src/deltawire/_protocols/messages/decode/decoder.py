"""Anthropic Messages events, in which each block is opened, added to and stopped by its index.

    content_block_start   {"index": 0, "content_block": {"type": "tool_use", "name": "ls"}}
    content_block_delta   {"index": 0, "delta": {"type": "input_json_delta", "partial_json": "{}"}}
    content_block_stop    {"index": 0}
    message_delta         {"delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 9}}
    message_stop          {}

Each block is one part. A block stops in the same way whether the model finished it or met the
token limit, and the reason comes only afterwards. So a call with valid arguments completes at its
stop, and a later reason may revoke it. A call with no arguments waits in `ended_calls` until the
next block or the reason shows whether it was cut.

Servers that imitate the protocol leave out starts and stops, and use an index twice. Text finds a
block regardless. Tool input for which no block is open fails the stream, as its call is unknown.
"""

from collections.abc import Iterable
from typing import Any

from deltawire._base.enums import DropReason, Json, PartKind, State, StopReason
from deltawire._base.errors import ErrorInfo, MalformedReply
from deltawire._core import (
    Assembler,
    EventHandler,
    EventTable,
    Part,
    ShapeRule,
    ToolCall,
    covers,
    dumps,
    label_of,
    list_of,
    name_of,
    object_of,
    report_conflict,
    report_unread,
    text_of,
)
from deltawire._model.replies.decoder import (
    LIMIT_UNSTATED,
    NO_EFFECT,
    ProtocolDecoder,
    as_object,
    parsed,
)
from deltawire._model.result import BLOCK_INCOMPLETE
from deltawire._protocols.common.bookkeeping import MESSAGES_DELTA, MESSAGES_EVENT, MESSAGES_MESSAGE
from deltawire._protocols.common.stops import (
    FAILED,
    REVOKED,
    UNSTATED,
    WHOLE,
    Stop,
    at_limit,
    failure_of,
    hidden_failure,
    judge,
    prevailing,
    report_unstated,
    shown_reason,
    unproven_ending,
    withdrawn,
)
from deltawire._protocols.messages.decode import usage as counts

_TEXT, _REASONING, _NATIVE = PartKind.TEXT, PartKind.REASONING, PartKind.NATIVE
_RECEIVING = State.RECEIVING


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

    __slots__ = ("blocks", "ended_calls", "handed_over", "incomplete", "signatures", "stop")

    protocol = "messages"
    event_prefixes = ("message_", "content_block_")
    limit_fields = ("max_tokens",)
    total_usage = staticmethod(counts.total_usage)

    def __init__(self, stream: Assembler) -> None:
        self.stream, self.foreign_error = stream, None
        self.blocks: dict[Any, Part] = {}
        # By part index: stopped, but a limit could be why they are empty.
        self.ended_calls: dict[int, ToolCall] = {}
        self.signatures: dict[int, list[str]] = {}  # by part index, the pieces so far
        # By part index: marked incomplete, and no other model has yet taken over from them.
        self.incomplete: dict[int, Part] = {}
        self.handed_over = 0  # how many parts the models that were declined have written
        self.stop = UNSTATED

    @staticmethod
    def is_response(document: Json) -> bool:
        return document.get("type", "message") == "message" and "content" in document

    def amended(self, payload: Json) -> Json | None:
        if payload.get("type") == "content_block_stop":
            block = self.blocks.get(label_of(payload.get("index", 0), "index"))
            # Claude Code runs a call as its block stops, unless the stop itself disowns it.
            is_dropped = isinstance(block, ToolCall) and block.reason
            return None if is_dropped and not payload.get("incomplete") else payload
        delta = as_object(payload.get("delta"))
        if "stop_reason" in delta and LIMIT_UNSTATED in self.stream.quirks:
            return payload | {"delta": delta | {"stop_reason": "max_tokens"}}
        return payload

    def read_response(self, response: Json) -> None:
        if not self.is_response(response) and not response.get("error"):
            return self.fail_document(response)
        self._start_message(response)
        if self.stream.ending is None:
            self._complete()

    def read_captured(self, usage: Json) -> None:
        counts.read_usage(self.stream, usage)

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
        for index, block in enumerate(blocks):
            if not block and block in ("", {}, None):
                continue
            # Some servers write the content as bare text, as a request may.
            block = block if type(block) is dict else {"text": block}
            part = self._start_block(index, block)
            if type(part) is ToolCall:
                self._add_input(part)
            if block.get("incomplete"):
                self._leave_incomplete(part)
            elif type(part) is ToolCall:
                self._end_call(part)
            else:
                self._stop_block(part)

    def _start_block(self, index: Any, block: Json) -> Part:
        stream = self.stream
        kind = name_of(block.get("type"), "block's type") or ("text" if "text" in block else "")
        if kind == "fallback":
            self._hand_over(block)
        elif index in self.blocks:
            stream.quirk("block_index_reused")
            self._stop_block(self.blocks[index])
        if self.ended_calls and not self.stop.damage:
            self._settle(False)
        part = self.blocks[index] = self._open_block(kind, block)
        if kind in ("text", "thinking") and (text := text_of(stream, block.get(kind))):
            stream.append(part, text)
        return part

    def _open_block(self, kind: str, block: Json) -> Part:
        stream = self.stream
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
            if "toolset_name" in block:
                # A member of a toolset is not the plain tool that has the same name.
                part.namespace = name_of(block["toolset_name"], "toolset_name") or None
            stream.keep_frame()
            stream.identify(
                part, name_of(block.get("id"), "id"), name_of(block.get("name"), "name")
            )
        else:
            stream.keep_frame()
            part = stream.open(
                _REASONING if kind in ("thinking", "redacted_thinking") else _NATIVE, kind, block
            )
            if kind == "web_search_tool_result":
                counts.count_search(stream, block)
        return part

    def _hand_over(self, fallback: Json) -> None:
        """Take the block at which a model that was declined gives way to another.

        The first model's calls never run, and the second makes its own. So they are dropped for
        a reason that leaves the rest of the turn standing.
        """
        stream = self.stream
        self._drop_calls(stream.parts[self.handed_over :], "superseded")
        for part in stream.parts[self.handed_over :]:
            self._stop_block(part)
        self.handed_over = len(stream.parts)
        self.incomplete.clear()
        if model := name_of(as_object(fallback.get("to")).get("model"), "model"):
            stream.model = model

    def _leave_incomplete(self, part: Part) -> None:
        """Take a block that its server has disowned. A call waits to learn why it is dropped."""
        self.stream.quirk(BLOCK_INCOMPLETE)
        self.incomplete[part.index] = part
        self.ended_calls.pop(part.index, None)
        if not isinstance(part, ToolCall) and part.state is _RECEIVING:
            self.stream.abandon(part)
            self.stream.lose(f"parts[{part.index}]", "dropped_call", "the block is incomplete")

    def _drop_calls(self, parts: Iterable[Part], reason: DropReason) -> None:
        for part in parts:
            if isinstance(part, ToolCall):
                self.ended_calls.pop(part.index, None)
                self.stream.drop(part, reason)

    def _read_block_start(self, payload: Json) -> None:
        index = label_of(payload.get("index", 0), "index")
        self._start_block(index, object_of(payload.get("content_block"), "content_block"))

    def _read_block_stop(self, payload: Json) -> None:
        if part := self.blocks.get(label_of(payload.get("index", 0), "index")):
            if payload.get("incomplete"):
                self._leave_incomplete(part)
            else:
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
        """The part for a delta that does not fit the block at its index. Text opens a new one."""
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
        """Add a piece of a signature to its thinking block."""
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
        if part.state is not _RECEIVING:
            return
        if type(part) is ToolCall:
            is_waiting = part.index in self.ended_calls or part.index in self.incomplete
            return None if is_waiting else self._stop_call(part)
        stream, kind = self.stream, part.kind
        if kind is _REASONING:
            block = part.native or {}
            if part.raw_kind == "thinking":
                block = part.native = block | {"thinking": part.text}
            if pieces := self.signatures.pop(part.index, None):
                begun = name_of(block.get("signature"), "signature") or ""
                block = part.native = block | {"signature": begun + "".join(pieces)}
            if block.get("signature") or block.get("data"):
                part.opaque = block
        elif kind is _NATIVE and part.size and stream.keep_text:
            self._stop_hosted_call(part)
        stream.close(part)

    def _stop_call(self, call: ToolCall) -> None:
        """End a call's block. Its opening `input` stands in for deltas, or must match them."""
        stated = call.native.get("input")
        if stated and not call.size:
            self.stream.quirk("input_in_block_start")
            self._add_input(call)
        elif stated and stated != call.text and not covers(parsed(call.text), stated):
            report_conflict(self.stream, "content[].input")
        self._end_call(call)

    def _end_call(self, call: ToolCall) -> None:
        """Settle a call whose block has stopped, or make it wait for the stop reason."""
        if self.stop.damage or not self.stream.try_finish(call):
            self.ended_calls[call.index] = call
        if call.reason is None:
            self.stream.mark_closing()

    def _stop_hosted_call(self, part: Part) -> None:
        """Put the input that was streamed for a provider's own tool into its native block."""
        value = parsed(part.text)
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
            counts.read_usage(self.stream, usage)
        if reason := fields.get("stop_reason"):
            earlier, stream = self.stop, self.stream
            stop = judge(name_of(reason, "stop_reason") or "")
            if earlier.damage:
                if reason != earlier.word:
                    report_conflict(stream, "stop_reason")
                stop = prevailing(earlier, stop)
            self.stop = stop
            if stop.damage > earlier.damage:
                # The stream may yet be cut off, and its result must not show these as complete.
                self._drop_calls(withdrawn(stream, stop), "cut")
            elif stream.output_limit:
                stream.mark_closing()
            if self.ended_calls:
                self._settle(bool(stop.damage))

    def _settle(self, cut: bool) -> None:
        for call in self.ended_calls.values():
            self.stream.finish(call, cut)
        self.ended_calls.clear()

    def _final_stop(self) -> Stop:
        """The stated stop, unless the count or an incomplete block says that it is not whole."""
        stream, stop = self.stream, self.stop
        if limit := stream.output_limit:
            stop = at_limit(stream, stop, limit)
        if not stop.damage and (self.incomplete or stream.native.get("incomplete_content")):
            return Stop(StopReason.OTHER, REVOKED, stop.word)
        return stop

    def _distrust(self, error: ErrorInfo) -> None:
        """End a stream that may have been given up. A server closes its calls even then."""
        closed = [part for part in self.stream.parts if part.state is not _RECEIVING]
        self._drop_calls(closed, "stream_disconnected")
        self.stream.disconnect(error)

    def _complete(self) -> None:
        """End the stream at `message_stop`, and settle each open block by the stop reason."""
        stream = self.stream
        if self.stop.word is None:
            if stream.states_stop_reason:
                # vLLM writes null for a generation that it has aborted.
                return self._distrust(unproven_ending())
            report_unstated(stream, "stop_reason_missing")
        stop = self._final_stop()
        if stop.damage is FAILED:
            return self.fail(failure_of(stop))
        if stream.failure_signs and (error := hidden_failure(stream, stop)):
            return self._distrust(error)
        if is_cut := stop.damage is not WHOLE:
            self._drop_calls([*self.incomplete.values(), *withdrawn(stream, stop)], "cut")
        if self.ended_calls:
            self._settle(is_cut)
        for part in self.blocks.values():
            if part.state is _RECEIVING:
                stream.quirk("block_stop_missing")
                if not (is_cut and isinstance(part, ToolCall)):
                    self._stop_block(part)
                    self._settle(is_cut or stop.word is None)
        stream.complete(shown_reason(stream, stop) if is_cut else stop.reason, stop.word)

    event_table = EventTable(
        "type",
        {
            "content_block_start": EventHandler(
                _read_block_start, _fields("content_block", *MESSAGES_EVENT)
            ),
            "content_block_delta": EventHandler(_read_delta, _fields("delta", *MESSAGES_EVENT)),
            "content_block_stop": EventHandler(
                _read_block_stop, _fields("incomplete", *MESSAGES_EVENT)
            ),
            "message_start": EventHandler(_read_message_start, _fields("message", "usage")),
            "message_delta": EventHandler(
                _read_message_delta, _STOP_FIELDS | {"delta", "context_management"}
            ),
            "message_stop": EventHandler(_read_message_stop, _STOP_FIELDS),
        },
    )
