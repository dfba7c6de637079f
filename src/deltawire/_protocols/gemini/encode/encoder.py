"""Neutral events as Gemini's chunks, in the forms that Google's clients survive.

    data: {"candidates":[{"content":{"role":"model","parts":[{"text":"Hi"}]},"index":0}],...}
    data: {"candidates":[{"content":{..."parts":[{"functionCall":...}]},"finishReason":"STOP",...

- Gemini CLI runs any call that it is shown, whatever follows. So calls leave only with the last
  chunk, once their turn stands.
- google-genai takes a stream that just ends for a success, and the CLI ignores an error in a frame.
  Both raise for bare JSON, which is how Google itself fails a stream. No blank line may follow it,
  since that would make it a frame to be skipped.
- A comment makes the SDK raise, and after an empty object its chats forget the whole turn. So a
  heartbeat is a chunk with an empty text.
"""

from typing import Any

from deltawire._base.enums import Json, PartKind, State, StopReason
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
)
from deltawire._model.replies.context import Stops
from deltawire._model.replies.encoder import Encoder, json_pattern
from deltawire._protocols.gemini.decode.decoder import HEARTBEAT
from deltawire._protocols.gemini.encode import reply
from deltawire._protocols.gemini.signatures import SIGNATURE


def _chunk(entry: object) -> bytes:
    """The pattern of a chunk with one candidate. Its last hole takes the reply's labels."""
    return b'data: {"candidates":[' + json_pattern(entry) + b"],%b\n\n"


_TEXT = _chunk(reply.candidate("%j", [{"text": "%t"}]))
_THOUGHT = _chunk(reply.candidate("%j", [{"text": "%t", "thought": True}]))
_SIGNED_OPENING = _chunk(reply.candidate(0, [{SIGNATURE: "%j", "text": "%t"}])).split(b"%t")[0]
_ANY = _chunk("%j")
# Looking a member up on its enum costs as much as a call.
_REASONING, _NATIVE, _REFUSAL = PartKind.REASONING, PartKind.NATIVE, PartKind.REFUSAL


class GeminiEncoder(Encoder[ToolCall]):
    """Writes events as a Gemini stream, in the form that `alt=sse` asks for."""

    __slots__ = ("_calls", "_closings", "_labels", "_text_signatures")

    format = reply.FORMAT
    can_abandon_calls = True
    _client_call = staticmethod(reply.client_call)

    def _begin(self, start: StreamStarted) -> None:
        self._labels = dumps(reply.labels(self._context, start))[1:]  # the end of every chunk
        self._closings: dict[int, reply.Closing] = {}
        self._calls: dict[int, list[Json]] = {}
        self._text_signatures: dict[int, str] = {}  # by choice, that of the text which comes next

    def _closing(self, choice: int) -> reply.Closing:
        if choice not in self._closings:
            self._closings[choice] = reply.Closing(self._context)
        return self._closings[choice]

    def _send(self, choice: int, parts: list[Json], **fields: object) -> None:
        self._out.fill(_ANY, reply.candidate(choice, parts, **fields), self._labels)

    def _open_text(self, slot: Slot[ToolCall]) -> DeltaTemplate:
        closing = self._closing(slot.choice)
        if slot.kind is _REFUSAL:
            closing.note_refusal(slot.index)
        pattern = _THOUGHT if slot.kind is _REASONING else _TEXT
        template = self._out.template(pattern, slot.choice, self._labels)
        if pattern is _THOUGHT:
            template.write(closing.gap_before(slot.index))
        elif signature := self._text_signatures.pop(slot.choice, None):
            template.open_with(filled(_SIGNED_OPENING, signature))
        return template

    def _open_native(self, slot: Slot[ToolCall]) -> bool:
        return slot.kind is _NATIVE

    def _close_part(self, slot: Slot[ToolCall], part: Part) -> None:
        closing = self._closing(slot.choice)
        if part.kind is _REASONING:
            if signed := closing.add_reasoning(part):
                self._sign(slot.choice, signed)
        elif part.kind is not _NATIVE or part.state is not State.COMPLETED:
            return
        elif reply.is_about_sources(part.native):
            self._out.fill(_ANY, reply.candidate(slot.choice, []) | part.native, self._labels)
        else:
            self._send(slot.choice, [reply.native_part(self._context, part.native)])

    def _sign(self, choice: int, signed: Json) -> None:
        """Keep a signature for its text. If that text has left already, an empty one bears it."""
        has_open_text = any(s.choice == choice and s.template for s in self._slots.values())
        if "text" in signed or has_open_text or choice in self._text_signatures:
            self._send(choice, [signed | {"text": ""}])
        else:
            self._text_signatures[choice] = signed[SIGNATURE]

    def _open_call(self, slot: Slot[ToolCall]) -> DeltaTemplate:
        return DeltaTemplate(self._out, b"", b"", held=True)  # It is never released.

    def _finish_call(self, slot: Slot[ToolCall], call: ToolCall) -> None:
        slot.place = call

    def _close_call(self, slot: Slot[ToolCall]) -> None:
        assert slot.place is not None
        part = self._closing(slot.choice).add_call(slot.place, slot.call)
        self._calls.setdefault(slot.choice, []).append(part)

    def _annotate(self, slot: Slot[ToolCall], annotation: Any) -> None:
        self._context.lose_form(slot.index, "citations")  # Gemini's own are native parts.

    def _add_logprobs(self, slot: Slot[ToolCall], logprobs: list[Any]) -> bool:
        self._send(slot.choice, [], logprobsResult=reply.logprobs_result(logprobs))
        return True

    def _complete(self, ending: StreamEnded, stops: Stops) -> None:
        candidates = []
        for index in sorted({*self._closings, *stops}):
            closing = self._closing(index)
            parts = [*self._calls.get(index, ()), *closing.finish()]
            if signature := self._text_signatures.get(index):
                parts.append({"text": "", SIGNATURE: signature})
            reason = closing.reason(
                index, stops.get(index, StopReason.STOP), reply.raw_stop(ending, index)
            )
            candidates.append(reply.candidate(index, parts, finishReason=reason))
        body = reply.last_chunk(self._context, candidates, ending.usage, ending.native)
        self._out.fill(b"data: %b,%b\n\n", dumps(body)[:-1], self._labels)

    def _fail(self, error: ErrorInfo, ending: StreamEnded) -> None:
        self._out.write(dumps(self.format.error_body(error)) + b"\n")

    def _beat(self) -> None:
        self._out.frame("", HEARTBEAT)
