"""Neutral events as Messages events, with one block open at a time."""

from collections import deque
from enum import Enum, auto
from typing import Any, Unpack

from deltawire._core import DeltaTemplate, NativeEvent, Part, StreamEnded, StreamStarted, ToolCall
from deltawire._model.enums import PartKind, ProtocolName, State
from deltawire._model.errors import ErrorInfo
from deltawire._model.replies.client_state import carry, names_upstream, unsigned_tag
from deltawire._model.replies.context import ReplyOptions, Stops
from deltawire._model.replies.decoder import Json, as_object
from deltawire._model.replies.encoder import Encoder, Slot
from deltawire._protocols.messages import reply

_DELTA = (
    b'event: content_block_delta\ndata: {"type":"content_block_delta","index":%d,'
    b'"delta":{"type":%b:"'
)
_DELTA_END = b'"}}\n\n'
_STOP = b'event: content_block_stop\ndata: {"type":"content_block_stop","index":%d}\n\n'
_TEXT, _THINKING = b'"text_delta","text"', b'"thinking_delta","thinking"'
_INPUT = b'"input_json_delta","partial_json"'


class _Stage(Enum):
    OPEN = auto()
    YIELDING = auto()  # open, but it closes for a later block, and its part goes on in a new one
    CLOSED = auto()
    ABANDONED = auto()


class _Block:
    __slots__ = ("number", "opening", "slot", "stage", "template", "trailing")

    def __init__(
        self, number: int, slot: "Slot[_Block]", opening: Json, template: DeltaTemplate
    ) -> None:
        self.number = number
        self.slot = slot
        self.opening: Json | None = opening  # None once it has been sent
        self.template = template
        self.stage = _Stage.OPEN
        self.trailing: list[Json] = []  # deltas other than text, while the block is queued


class MessagesEncoder(Encoder[_Block]):
    """Writes events as a Messages stream."""

    __slots__ = ("_count", "_queue", "_refused")

    format = reply.FORMAT
    _client_call = staticmethod(reply.client_call)

    def __init__(self, source: ProtocolName | None = None, **options: Unpack[ReplyOptions]) -> None:
        super().__init__(source, **options)
        self._queue: deque[_Block] = deque()
        self._count = 0
        self._refused = False

    def _send(self, payload: Json) -> None:
        self._out.frame(payload["type"], payload)

    def _begin(self, start: StreamStarted) -> None:
        message = reply.message_object(self._context, start.id, start.model)
        message["usage"] = {"input_tokens": 0} | reply.usage_object(self._context, start.usage)
        self._send({"type": "message_start", "message": message})

    def _add_block(self, slot: Slot[_Block], opening: Json, delta: bytes, stage: _Stage) -> _Block:
        template = DeltaTemplate(self._out, _DELTA % (self._count, delta), _DELTA_END, None, True)
        block = slot.place = _Block(self._count, slot, opening, template)
        block.stage = stage
        self._count += 1
        self._queue.append(block)
        self._advance()
        return block

    def _advance(self) -> None:
        """Send as much of the queue as one open block allows."""
        queue = self._queue
        while queue:
            block = queue[0]
            if block.opening is not None:
                start = {"type": "content_block_start", "index": block.number}
                self._send(start | {"content_block": block.opening})
                block.opening = None
                block.template.release()
                for delta in block.trailing:
                    self._send_delta(block, delta)
            if block.stage is _Stage.OPEN or (block.stage is _Stage.YIELDING and len(queue) == 1):
                return
            if block.stage is _Stage.YIELDING and block.slot.kind is PartKind.REASONING:
                self._sign(block, unsigned_tag(self._context))
            if block.stage is not _Stage.ABANDONED:
                self._out.write(_STOP % block.number)
            if block.slot.place is block:
                block.slot.place = block.slot.template = None
                self._out.route(block.slot.index, None)
            queue.popleft()

    def _send_delta(self, block: _Block, delta: Json) -> None:
        if block.opening is None:
            self._send({"type": "content_block_delta", "index": block.number, "delta": delta})
        else:
            block.trailing.append(delta)

    def _sign(self, block: _Block, signature: object) -> None:
        if signature:
            self._send_delta(block, {"type": "signature_delta", "signature": signature})

    def _add_state(self, opening: Json) -> None:
        """Send a whole block after the part's own, which keeps its place."""
        self._add_block(Slot(-1, PartKind.NATIVE, 0, None, None), opening, _TEXT, _Stage.CLOSED)

    def _end_block(self, slot: Slot[_Block], stage: _Stage) -> None:
        if slot.place is not None:
            slot.place.stage = stage
            self._advance()

    def _open_text(self, slot: Slot[_Block]) -> DeltaTemplate:
        if slot.place is not None:
            return slot.place.template
        if slot.kind is PartKind.REASONING:
            # A signature vouches for the whole text of its block, which therefore cannot be split.
            stage = _Stage.OPEN if self._context.is_native else _Stage.YIELDING
            opening = {"type": "thinking", "thinking": "", "signature": ""}
            opening = reply.with_own_fields(self._context, slot.native, opening)
            return self._add_block(slot, opening, _THINKING, stage).template
        if slot.kind is PartKind.REFUSAL:
            self._refused = True
            reply.note_refusal(self._context, slot.index)
        opening = reply.with_own_fields(self._context, slot.native, {"type": "text", "text": ""})
        return self._add_block(slot, opening, _TEXT, _Stage.YIELDING).template

    def _is_sealed(self, slot: Slot[_Block]) -> bool:
        """Whether it is a compaction, which leaves whole at its end, inside its envelope."""
        return slot.raw_kind == "compaction" and names_upstream(self._context)

    def _open_native(self, slot: Slot[_Block]) -> bool:
        if slot.kind is PartKind.NATIVE:
            opening = as_object(slot.native)
            if self._is_sealed(slot):
                opening = opening | {"content": None, "encrypted_content": None}
            self._add_block(slot, opening, _INPUT, _Stage.OPEN)
        return slot.kind is PartKind.NATIVE

    def _close_part(self, slot: Slot[_Block], part: Part) -> None:
        if part.kind is PartKind.REASONING:
            return self._close_reasoning(slot, part)
        if part.kind is PartKind.NATIVE and part.state is not State.COMPLETED:
            return self._end_block(slot, _Stage.ABANDONED)
        if slot.place is not None and self._is_sealed(slot):
            block = reply.native_block(self._context, as_object(part.native))
            fields = {name: block.get(name) for name in ("content", "encrypted_content")}
            self._send_delta(slot.place, {"type": "compaction_delta", **fields})
        self._end_block(slot, _Stage.CLOSED)

    def _close_reasoning(self, slot: Slot[_Block], part: Part) -> None:
        state = carry(self._context, part)
        block = reply.state_block(state, part.text if slot.place else "") if state else {}
        is_signed = block.get("type") == "thinking"
        if is_signed and slot.place is None:
            self._open_text(slot).write(block.get("thinking", ""))
        if slot.place is not None:
            signature = block.get("signature") if is_signed else unsigned_tag(self._context)
            self._sign(slot.place, signature)
        self._end_block(slot, _Stage.CLOSED)
        if block and not is_signed:
            self._add_state(block)

    def _open_call(self, slot: Slot[_Block]) -> DeltaTemplate:
        opening = reply.tool_block(self._context, slot.call, slot.native, {})
        return self._add_block(slot, opening, _INPUT, _Stage.OPEN).template

    def _finish_call(self, slot: Slot[_Block], call: ToolCall) -> None:
        if state := carry(self._context, call, slot.call.id):
            self._add_state(reply.state_block(state, ""))

    def _close_call(self, slot: Slot[_Block]) -> None:
        self._end_block(slot, _Stage.CLOSED)

    def _abandon_call(self, slot: Slot[_Block]) -> None:
        self._end_block(slot, _Stage.ABANDONED)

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
        context, raw = self._context, ending.raw_stop_reason
        context.required_counts(ending.usage)
        delta = reply.stop_fields(context, stops[0], raw, ending.native, self._refused)
        event = {"type": "message_delta", "delta": delta}
        if "context_management" in delta:
            event["context_management"] = delta.pop("context_management")
        self._send(event | {"usage": reply.usage_object(context, ending.usage)})
        self._out.write(b'event: message_stop\ndata: {"type":"message_stop"}\n\n')

    def _fail(self, error: ErrorInfo, ending: StreamEnded) -> None:
        self._send(self.format.error_body(error))

    def _beat(self) -> None:
        self._out.write(b'event: ping\ndata: {"type":"ping"}\n\n')
