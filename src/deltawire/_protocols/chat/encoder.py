"""Neutral events as Chat Completions chunks."""

import time
from base64 import b64encode
from typing import Any, Unpack

from deltawire._core import DeltaTemplate, Part, StreamEnded, StreamStarted, ToolCall, dumps
from deltawire._model.enums import PartKind, ProtocolName, StopReason
from deltawire._model.errors import ErrorInfo
from deltawire._model.replies.context import ReplyOptions, Stops
from deltawire._model.replies.decoder import Json
from deltawire._model.replies.encoder import Encoder, Slot
from deltawire._protocols.chat import reply

_TEXT_FIELDS = {PartKind.TEXT: b"content", PartKind.REFUSAL: b"refusal"}
_CHOICE_END = b',"logprobs":null,"finish_reason":null}]}\n\n'


class _Choice:
    __slots__ = ("call_numbers", "deferred", "details", "opening", "unsigned")

    def __init__(self, opening: bytes) -> None:
        self.opening = opening  # a chunk, up to its delta
        self.call_numbers: dict[str, int] = {}
        self.details = 0
        self.unsigned: tuple[Json, int] | None = None  # the last entry sent, and its index
        # The SDK cannot merge lists of objects that have no index, so each is sent once, last.
        self.deferred: Json = {}


class ChatEncoder(Encoder[int]):
    """Writes events as a Chat Completions stream."""

    __slots__ = ("_choices", "_gap", "_head")

    format = reply.FORMAT
    _client_call = staticmethod(reply.client_call)

    def __init__(self, source: ProtocolName | None = None, **options: Unpack[ReplyOptions]) -> None:
        super().__init__(source, **options)
        self._choices: dict[int, _Choice] = {}
        self._head: Json = {}
        self._gap = ""  # what goes before the next reasoning text

    def _begin(self, start: StreamStarted) -> None:
        self._head = {
            "id": self._context.reply_id(start.id, "chatcmpl-"),
            "object": "chat.completion.chunk",
            "created": int(time.time()) if start.created is None else start.created,
            "model": start.model or self._context.model or "",
        }
        self._choice(0)

    def _choice(self, index: int) -> _Choice:
        choice = self._choices.get(index)
        if choice is None:
            # The SDK places a choice by its order of arrival, so earlier ones must come first.
            for earlier in range(len(self._choices), min(index, 128)):
                self._choice(earlier)
            opening = b'data: %b,"choices":[{"index":%d,"delta":' % (dumps(self._head)[:-1], index)
            choice = self._choices[index] = _Choice(opening)
            self._out.write(opening + b'{"role":"assistant"}' + _CHOICE_END)
        return choice

    def _delta(self, index: int, delta: Json) -> None:
        self._out.write(self._choice(index).opening + dumps(delta) + _CHOICE_END)

    def _template(self, slot: Slot[int], before: bytes, after: bytes) -> DeltaTemplate:
        return DeltaTemplate(
            self._out, self._choice(slot.choice).opening + before, after + _CHOICE_END
        )

    def _open_text(self, slot: Slot[int]) -> DeltaTemplate:
        if slot.kind is PartKind.AUDIO:
            return self._template(slot, b'{"audio":{"transcript":"', b'"}}')
        if field := _TEXT_FIELDS.get(slot.kind):
            return self._template(slot, b'{"%b":"' % field, b'"}')
        field = reply.reasoning_field(self._context, slot.raw_kind).encode()
        template = self._template(slot, b'{"%b":"' % field, b'"}')
        template.write(self._gap)
        return template

    def _open_native(self, slot: Slot[int]) -> bool:
        return True

    def _close_part(self, slot: Slot[int], part: Part) -> None:
        if part.kind is PartKind.REASONING:
            self._gap = reply.gap_after(part, self._gap)
            self._send_state(slot, part, None)
        elif part.kind is PartKind.AUDIO and part.native:
            self._delta(slot.choice, {"audio": part.native})
        elif part.kind is PartKind.NATIVE:
            reply.add_native(self._context, self._choice(slot.choice).deferred, part)

    def _open_call(self, slot: Slot[int]) -> DeltaTemplate:
        numbers = self._choice(slot.choice).call_numbers
        number = numbers[slot.call.id] = len(numbers)
        entry = {"index": number, **reply.call_entry(slot.call, "")}
        self._delta(slot.choice, {"tool_calls": [entry]})
        field = b'"custom":{"input"' if slot.call.free_form else b'"function":{"arguments"'
        return self._template(slot, b'{"tool_calls":[{"index":%d,%b:"' % (number, field), b'"}}]}')

    def _finish_call(self, slot: Slot[int], call: ToolCall) -> None:
        if call.opaque:
            self._send_state(slot, call, slot.call.id)

    def _send_state(self, slot: Slot[int], part: Part, call_id: str | None) -> None:
        choice = self._choice(slot.choice)
        details, own = reply.reasoning_details(self._context, part, call_id)
        for detail in details:
            # The SDK merges entries that share an index.
            index = detail.get("index")
            index = max(index, choice.details) if type(index) is int else choice.details
            if choice.unsigned and (signature := detail.get("signature")):
                earlier, earlier_index = choice.unsigned
                if earlier | {"signature": signature} == detail:
                    detail, index = (
                        {"type": detail.get("type"), "signature": signature},
                        earlier_index,
                    )
            choice.unsigned = None if detail.get("signature") else (detail, index)
            choice.details = max(choice.details, index + 1)
            self._delta(slot.choice, {"reasoning_details": [detail | {"index": index}]})
        if own and own["call_id"] in choice.call_numbers:
            # The SDK expects a function in every entry.
            number = choice.call_numbers[own["call_id"]]
            entry = own["fields"] | {"index": number, "function": {"arguments": ""}}
            self._delta(slot.choice, {"tool_calls": [entry]})
        elif own:
            reply.lose_call_state(self._context, slot.index)

    def _annotate(self, slot: Slot[int], annotation: Any) -> None:
        self._choice(slot.choice).deferred.setdefault("annotations", []).append(annotation)

    def _add_logprobs(self, slot: Slot[int], logprobs: list[Any]) -> bool:
        if not reply.are_logprobs(logprobs):
            return False
        field = b"refusal" if slot.kind is PartKind.REFUSAL else b"content"
        rest = b'{},"logprobs":{"%b":%b},"finish_reason":null}]}\n\n' % (field, dumps(logprobs))
        self._out.write(self._choice(slot.choice).opening + rest)
        return True

    def _add_audio(self, slot: Slot[int], data: bytes) -> None:
        self._delta(slot.choice, {"audio": {"data": b64encode(data).decode()}})

    def _complete(self, ending: StreamEnded, stops: Stops) -> None:
        context = self._context
        head = reply.native_fields(context, ending.native) | self._head
        for index in sorted({*self._choices, *stops}):
            reason = stops.get(index, StopReason.STOP)
            if deferred := self._choice(index).deferred:
                self._delta(index, deferred)
            entry = {"index": index, "delta": {}, "logprobs": None, "finish_reason": reason}
            self._out.frame("", head | {"choices": [entry]})
        if context.include_usage and (usage := reply.usage_object(context, ending.usage)):
            self._out.frame("", head | {"choices": [], "usage": usage})
        self._out.write(b"data: [DONE]\n\n")

    def _fail(self, error: ErrorInfo, ending: StreamEnded) -> None:
        self._out.frame("", self.format.error_body(error))
