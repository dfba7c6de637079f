"""Neutral events as Messages events, with one block open at a time.

    content_block_start    {"index": 0, "content_block": {"type": "text", "text": ""}}
    content_block_delta    {"index": 0, "delta": {"type": "text_delta", "text": "Hi"}}
    content_block_stop     {"index": 0}

Messages sends its blocks one after another, but other protocols interleave the deltas of text and
of several calls. So blocks stand in a queue. The first is being written, and the deltas of the
others are held in their templates.

A text block yields: it closes as soon as another block waits, and its part goes on in a new block.
A call cannot be split, and clients run it at its `content_block_stop`, so it keeps the front of the
queue until its turn stands. If the turn does not, the call is abandoned, and never gets a stop.
"""

from collections import deque
from enum import Enum, auto
from typing import Any

from deltawire._base.enums import Json, PartKind, State
from deltawire._base.errors import ErrorInfo
from deltawire._core import (
    DeltaTemplate,
    NativeEvent,
    Part,
    Slot,
    StreamEnded,
    StreamStarted,
    ToolCall,
    dumps,
    filled,
    loads,
)
from deltawire._model.replies.client_forms import carry, names_upstream, unsigned_tag
from deltawire._model.replies.context import Stops
from deltawire._model.replies.decoder import as_object
from deltawire._model.replies.encoder import Encoder, json_pattern
from deltawire._protocols.messages.encode import reply


def _event(kind: str, **fields: object) -> bytes:
    """The pattern of an event, for `Output.fill`."""
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), json_pattern({"type": kind, **fields}))


def _deltas(kind: str, field: str) -> bytes:
    return _event("content_block_delta", index="%j", delta={"type": kind, field: "%t"})


_MESSAGE_START = _event("message_start", message=reply.message_object("%j", "%j") | {"usage": "%j"})
_START = _event("content_block_start", index="%j", content_block="%b")
_DELTA = _event("content_block_delta", index="%j", delta="%j")
_TEXT, _THINKING = _deltas("text_delta", "text"), _deltas("thinking_delta", "thinking")
_INPUT = _deltas("input_json_delta", "partial_json")
_STOP = _event("content_block_stop", index="%j")
_MESSAGE_DELTA = _event("message_delta", delta="%j", usage="%j")
_MANAGED_DELTA = _event("message_delta", delta="%j", context_management="%j", usage="%j")
_MESSAGE_STOP, _PING = _event("message_stop"), _event("ping")

_TEXT_BLOCK = json_pattern({"type": "text", "text": ""})
_THINKING_BLOCK = json_pattern({"type": "thinking", "thinking": "", "signature": ""})
_TOOL_BLOCK = json_pattern(reply.tool_block("%j", "%j", {}))


class _MessageStage(Enum):
    OPEN = auto()
    YIELDING = auto()  # open, but it closes for a later block, and its part goes on in a new one
    CLOSED = auto()
    ABANDONED = auto()


# Looking a member up on its enum costs as much as a call.
_OPEN, _YIELDING, _CLOSED, _ABANDONED = _MessageStage
_REASONING, _REFUSAL, _NATIVE = PartKind.REASONING, PartKind.REFUSAL, PartKind.NATIVE


class _Block:
    """One content block, which is being written or waits in the queue."""

    __slots__ = ("number", "opening", "slot", "stage", "template", "trailing")

    def __init__(
        self, number: int, slot: "Slot[_Block]", stage: _MessageStage, template: DeltaTemplate
    ) -> None:
        self.number = number
        self.slot = slot
        self.stage = stage
        self.template = template
        # While the block waits behind another: its opening, and its deltas other than text.
        self.opening: bytes | None = None
        self.trailing: list[Json] = []


class MessagesEncoder(Encoder[_Block]):
    """Writes events as a Messages stream."""

    __slots__ = ("_count", "_queue", "_refused")

    format = reply.FORMAT
    can_abandon_calls = True
    _client_call = staticmethod(reply.client_call)

    def _begin(self, start: StreamStarted) -> None:
        self._queue: deque[_Block] = deque()  # the first is open, and the others wait
        self._count = 0
        self._refused = False
        reply_id, model = reply.labels(self._context, start)
        usage = {"input_tokens": 0} | reply.usage_object(self._context, start.usage)
        self._out.fill(_MESSAGE_START, reply_id, model, usage)

    def _add_block(
        self, slot: Slot[_Block], opening: bytes, deltas: bytes, stage: _MessageStage
    ) -> DeltaTemplate:
        """Queue a block for a part, and return the template of its deltas."""
        if self._context.is_native and slot.native and slot.kind is not _NATIVE:
            opening = dumps(reply.with_own_fields(self._context, slot.native, loads(opening)))
        number, queue = self._count, self._queue
        self._count += 1
        template = self._out.template(deltas, number)
        slot.place = block = _Block(number, slot, stage, template)
        queue.append(block)
        if len(queue) == 1 and stage is not _CLOSED:
            self._out.fill(_START, number, opening)
        else:
            block.opening = opening
            template.hold()
            self._advance()
        return template

    def _advance(self) -> None:
        """Send as much of the queue as one open block allows."""
        queue, out = self._queue, self._out
        while queue:
            block = queue[0]
            slot, stage = block.slot, block.stage
            if block.opening is not None:
                out.fill(_START, block.number, block.opening)
                block.opening = None
                block.template.release()
                for delta in block.trailing:
                    self._send_delta(block, delta)
            if stage is _OPEN or (stage is _YIELDING and len(queue) == 1):
                return
            if stage is _YIELDING and slot.kind is _REASONING:
                self._sign(block, unsigned_tag(self._context, slot.raw_kind))
            if stage is not _ABANDONED:
                out.fill(_STOP, block.number)
            if slot.place is block:
                slot.place = slot.template = None
                out.route(slot.index, None)
            queue.popleft()

    def _send_delta(self, block: _Block, delta: Json) -> None:
        """Send a delta other than text, or keep it while its block waits."""
        if block.opening is None:
            self._out.fill(_DELTA, block.number, delta)
        else:
            block.trailing.append(delta)

    def _sign(self, block: _Block, signature: object) -> None:
        if signature:
            self._send_delta(block, {"type": "signature_delta", "signature": signature})

    def _add_state(self, opening: Json) -> None:
        """Queue a whole block of opaque state, which belongs to no open part."""
        self._add_block(Slot(-1, _NATIVE), dumps(opening), _TEXT, _CLOSED)

    def _end_block(self, slot: Slot[_Block], stage: _MessageStage) -> None:
        if block := slot.place:
            block.stage = stage
            self._advance()

    def _open_text(self, slot: Slot[_Block]) -> DeltaTemplate:
        if slot.place is not None:
            return slot.place.template
        kind = slot.kind
        if kind is _REASONING:
            # A signature vouches for the whole text of its block, which therefore cannot be split.
            stage = _OPEN if self._context.is_native else _YIELDING
            return self._add_block(slot, _THINKING_BLOCK, _THINKING, stage)
        if kind is _REFUSAL:
            self._refused = True
            reply.note_refusal(self._context, slot.index)
        return self._add_block(slot, _TEXT_BLOCK, _TEXT, _YIELDING)

    def _is_sealed(self, slot: Slot[_Block]) -> bool:
        """Whether a part is a compaction that leaves whole at its end, inside an envelope."""
        return slot.raw_kind == "compaction" and names_upstream(self._context)

    def _open_native(self, slot: Slot[_Block]) -> bool:
        if slot.kind is _NATIVE:
            opening = as_object(slot.native)
            if self._is_sealed(slot):
                opening = opening | {"content": None, "encrypted_content": None}
            self._add_block(slot, dumps(opening), _INPUT, _OPEN)
        return slot.kind is _NATIVE

    def _close_part(self, slot: Slot[_Block], part: Part) -> None:
        kind = part.kind
        if kind is _REASONING:
            self._close_reasoning(slot, part)
        elif kind is _NATIVE:
            self._close_native(slot, part)
        else:
            self._end_block(slot, _CLOSED)

    def _close_native(self, slot: Slot[_Block], part: Part) -> None:
        if part.state is not State.COMPLETED:
            return self._end_block(slot, _ABANDONED)
        if slot.place is not None and self._is_sealed(slot):
            block = reply.native_block(self._context, as_object(part.native))
            fields = {name: block.get(name) for name in ("content", "encrypted_content")}
            self._send_delta(slot.place, {"type": "compaction_delta", **fields})
        self._end_block(slot, _CLOSED)

    def _close_reasoning(self, slot: Slot[_Block], part: Part) -> None:
        """End a thinking block with its signature, or send its state as a block of its own."""
        state = carry(self._context, part)
        block = reply.state_block(state, part.text if slot.place else "") if state else {}
        is_signed = block.get("type") == "thinking"
        if is_signed and slot.place is None:
            self._open_text(slot).write(block.get("thinking", ""))
        if slot.place is not None:
            mark = None if is_signed else unsigned_tag(self._context, part.raw_kind)
            self._sign(slot.place, block.get("signature") if is_signed else mark)
        self._end_block(slot, _CLOSED)
        if block and not is_signed:
            self._add_state(block)

    def _open_call(self, slot: Slot[_Block]) -> DeltaTemplate:
        call = slot.call
        return self._add_block(slot, filled(_TOOL_BLOCK, call.id, call.name), _INPUT, _OPEN)

    def _finish_call(self, slot: Slot[_Block], call: ToolCall) -> None:
        if call.opaque and (state := carry(self._context, call, slot.call.id)):
            self._add_state(reply.state_block(state, ""))

    def _close_call(self, slot: Slot[_Block]) -> None:
        self._end_block(slot, _CLOSED)

    def _abandon_call(self, slot: Slot[_Block]) -> None:
        self._end_block(slot, _ABANDONED)

    def _annotate(self, slot: Slot[_Block], annotation: Any) -> None:
        self._open_text(slot)
        if slot.place is not None:
            self._send_delta(slot.place, {"type": "citations_delta", "citation": annotation})

    def _forward(self, slot: Slot[_Block], event: NativeEvent) -> bool:
        delta = as_object(as_object(event.data).get("delta"))
        if slot.place is None or event.type != "content_block_delta" or not delta:
            return False
        if not self._is_sealed(slot):
            self._send_delta(slot.place, delta)
        return True

    def _complete(self, ending: StreamEnded, stops: Stops) -> None:
        context, raw, usage = self._context, ending.raw_stop_reason, ending.usage
        context.required_counts(usage)
        delta = reply.stop_fields(context, stops[0], raw, ending.native, self._refused)
        counts = reply.usage_object(context, usage)
        if "context_management" in delta:
            edits = delta.pop("context_management")
            self._out.fill(_MANAGED_DELTA, delta, edits, counts)
        else:
            self._out.fill(_MESSAGE_DELTA, delta, counts)
        self._out.write(_MESSAGE_STOP)

    def _fail(self, error: ErrorInfo, ending: StreamEnded) -> None:
        self._out.frame("error", self.format.error_body(error))

    def _beat(self) -> None:
        self._out.write(_PING)
