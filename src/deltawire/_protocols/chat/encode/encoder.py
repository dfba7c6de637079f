"""Neutral events as Chat Completions chunks.

    data: {"id":"c1",...,"choices":[{"index":0,"delta":{"role":"assistant"},...}]}
    data: {"id":"c1",...,"choices":[{"index":0,"delta":{"content":"Hi"},...}]}
    data: {"id":"c1",...,"choices":[{"index":0,"delta":{},...,"finish_reason":"stop"}]}
    data: [DONE]

Chat has no starts or ends of parts. A client builds its message by merging the deltas, so what is
written must survive the way that OpenAI's SDK merges: strings are joined, and the entries of a list
are matched by their `index`. A list whose entries have none is therefore sent once, at the end.

Nor can a call be left unclosed. One that must not run, though its JSON is whole, gets `CUT_MARK`
added to its arguments, so that they no longer parse.
"""

from base64 import b64encode
from typing import Any

from deltawire._base.enums import Json, PartKind, StopReason
from deltawire._base.errors import ErrorInfo
from deltawire._core import (
    DeltaTemplate,
    Part,
    Slot,
    StreamEnded,
    StreamStarted,
    ToolCall,
    dumps,
    filled,
    loads,
)
from deltawire._model.replies.client_forms import ClientCall
from deltawire._model.replies.context import Stops
from deltawire._model.replies.encoder import Encoder, json_pattern
from deltawire._model.result import ReasoningGaps
from deltawire._protocols.chat.decode.reasoning import as_block, is_block
from deltawire._protocols.chat.decode.values import CUT_MARK
from deltawire._protocols.chat.encode import reply


def _chunk(delta: bytes, logprobs: bytes = b"null", reason: bytes = b"null") -> bytes:
    """The pattern of a chunk. Its first two holes take the head and the choice's index."""
    choice = b'{"index":%%j,"delta":%b,"logprobs":%b,"finish_reason":%b}' % (
        delta,
        logprobs,
        reason,
    )
    return b'data: %b,"choices":[' + choice + b"]}\n\n"


def _call_opening(free_form: bool) -> bytes:
    """The pattern of the chunk that announces a call."""
    entry = {"index": "%j", **reply.call_entry(ClientCall("%j", "%j", None, free_form), "")}
    return _chunk(json_pattern({"tool_calls": [entry]}))


_DELTA = _chunk(b"%j")
_ROLE = _chunk(b'{"role":"assistant"}')
_TEXTS = {
    PartKind.TEXT: _chunk(b'{"content":"%t"}'),
    PartKind.REFUSAL: _chunk(b'{"refusal":"%t"}'),
    PartKind.AUDIO: _chunk(b'{"audio":{"transcript":"%t"}}'),
}
_REASONING_TEXT = _chunk(b'{%j:"%t"}')
# By whether the call is free-form: its opening, and its deltas.
_CALLS = {
    False: (
        _call_opening(False),
        _chunk(b'{"tool_calls":[{"index":%j,"function":{"arguments":"%t"}}]}'),
    ),
    True: (_call_opening(True), _chunk(b'{"tool_calls":[{"index":%j,"custom":{"input":"%t"}}]}')),
}
_LOGPROBS = _chunk(b"{}", logprobs=b"{%j:%j}")
_FINISH = _chunk(b"{}", reason=b"%j")
_USAGE = b'data: %b,"choices":[],"usage":%j}\n\n'
_HEAD = json_pattern(reply.head("%j", "chat.completion.chunk", "%j", "%j"))[:-1]
_REASONING, _AUDIO, _NATIVE = PartKind.REASONING, PartKind.AUDIO, PartKind.NATIVE
_STOP = StopReason.STOP


class _SentChoice:
    """What has been sent of one choice, and what waits for its end."""

    __slots__ = ("call_numbers", "deferred", "details", "gaps", "unsigned")

    def __init__(self) -> None:
        self.call_numbers: dict[str, int] = {}
        self.details = 0
        self.gaps: ReasoningGaps | None = None
        self.unsigned: tuple[Json, int] | None = None  # the last entry sent, and its index
        # The SDK cannot merge lists of objects that have no index, so each is sent once, last.
        self.deferred: Json = {}

    def numbered(self, detail: Json) -> Json:
        """The entry to send for a detail. The SDK merges entries that share an index."""
        index = detail.get("index")
        index = max(index, self.details) if type(index) is int else self.details
        if self.unsigned and (signature := detail.get("signature")):
            earlier, earlier_index = self.unsigned
            if earlier | {"signature": signature} == detail:
                detail, index = {"type": detail.get("type"), "signature": signature}, earlier_index
        self.unsigned = None if detail.get("signature") else (detail, index)
        self.details = max(self.details, index + 1)
        return detail | {"index": index}

    def defer_block(self, block: Json) -> None:
        """Hold a thinking block for the end. One whose signature came late replaces its copy."""
        blocks = self.deferred.get("thinking_blocks")
        if not isinstance(blocks, list):
            blocks = self.deferred["thinking_blocks"] = []
        unsigned = {name: value for name, value in block.items() if name != "signature"}
        if "signature" in block and blocks[-1:] == [unsigned]:
            blocks.pop()
        blocks.append(block)


class ChatEncoder(Encoder[int]):
    """Writes events as a Chat Completions stream."""

    __slots__ = ("_choices", "_head")

    format = reply.FORMAT
    _client_call = staticmethod(reply.client_call)

    def _begin(self, start: StreamStarted) -> None:
        # A chunk, up to its choices.
        self._head = filled(_HEAD, *reply.labels(self._context, start))
        self._choices = {0: _SentChoice()}
        self._out.fill(_ROLE, self._head, 0)

    def _choice(self, index: int) -> _SentChoice:
        """The state of a choice, which is announced first if it is new."""
        choices = self._choices
        if index not in choices:
            # The SDK places a choice by its order of arrival, so earlier ones must come first.
            for earlier in range(len(choices), min(index, 128)):
                self._choice(earlier)
            choices[index] = _SentChoice()
            self._out.fill(_ROLE, self._head, index)
        return choices[index]

    def _delta(self, index: int, delta: Json) -> None:
        self._choice(index)
        self._out.fill(_DELTA, self._head, index, delta)

    def _open_text(self, slot: Slot[int]) -> DeltaTemplate:
        if index := slot.choice:
            self._choice(index)
        if pattern := _TEXTS.get(slot.kind):
            return self._out.template(pattern, self._head, index)
        field = reply.reasoning_field(self._context, slot.raw_kind)
        template = self._out.template(_REASONING_TEXT, self._head, index, field)
        choice = self._choices[index]
        choice.gaps = choice.gaps or ReasoningGaps()
        template.write(choice.gaps.begin(slot.index))
        return template

    def _open_native(self, slot: Slot[int]) -> bool:
        return True

    def _close_part(self, slot: Slot[int], part: Part) -> None:
        kind = part.kind
        if kind is _REASONING:
            if gaps := self._choice(slot.choice).gaps:
                gaps.end(part)
            self._send_state(slot, part, None)
        elif kind is _AUDIO and part.native:
            self._delta(slot.choice, {"audio": part.native})
        elif kind is _NATIVE:
            reply.add_native(self._context, self._choice(slot.choice).deferred, part)

    def _open_call(self, slot: Slot[int]) -> DeltaTemplate:
        call, index = slot.call, slot.choice
        numbers = self._choice(index).call_numbers
        number = numbers[call.id] = len(numbers)
        opening, deltas = _CALLS[call.free_form]
        self._out.fill(opening, self._head, index, number, call.id, call.name)
        return self._out.template(deltas, self._head, index, number)

    def _finish_call(self, slot: Slot[int], call: ToolCall) -> None:
        if call.opaque:
            self._send_state(slot, call, slot.call.id)

    def _disown_arguments(self, slot: Slot[int]) -> None:
        if slot.template and not slot.call.free_form:
            slot.template.write(CUT_MARK)

    def _send_state(self, slot: Slot[int], part: Part, call_id: str | None) -> None:
        """Send a part's opaque state, as reasoning details or as fields of its call."""
        choice = self._choice(slot.choice)
        details, own = reply.reasoning_details(self._context, part, call_id)
        for detail in details:
            if is_block(detail):
                choice.defer_block(as_block(detail))
            else:
                self._delta(slot.choice, {"reasoning_details": [choice.numbered(detail)]})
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
        field = "refusal" if slot.kind is PartKind.REFUSAL else "content"
        self._choice(slot.choice)
        self._out.fill(_LOGPROBS, self._head, slot.choice, field, logprobs)
        return True

    def _add_audio(self, slot: Slot[int], data: bytes) -> None:
        self._delta(slot.choice, {"audio": {"data": b64encode(data).decode()}})

    def _complete(self, ending: StreamEnded, stops: Stops) -> None:
        context, out, head = self._context, self._out, self._head
        if context.is_native and (fields := reply.native_fields(context, ending.native)):
            head = dumps(fields | loads(head + b"}"))[:-1]
        for index in stops:
            self._choice(index)  # This may announce earlier choices, which must be finished too.
        for index in sorted(self._choices) if len(self._choices) > 1 else (0,):
            if deferred := self._choices[index].deferred:
                self._delta(index, deferred)
            out.fill(_FINISH, head, index, stops.get(index, _STOP))
        if context.include_usage and (usage := reply.usage_object(context, ending.usage)):
            out.fill(_USAGE, head, usage)
        out.write(b"data: [DONE]\n\n")

    def _fail(self, error: ErrorInfo, ending: StreamEnded) -> None:
        self._out.frame("", self.format.error_body(error))
