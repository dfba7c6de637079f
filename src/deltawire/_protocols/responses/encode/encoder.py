"""Neutral events as Responses events, with the whole lifecycle of each item.

One text takes all of these events, and clients rely on each:

    response.created, response.in_progress
      response.output_item.added                 a message
        response.content_part.added              a section of that message
          response.output_text.delta, ...
          response.output_text.done
        response.content_part.done
      response.output_item.done
    response.completed                           the whole response again

The done events and the last snapshot repeat the output, so a `reply.ResponseBuilder` builds it as
the deltas leave. Clients run a call at its `output_item.done`, so that event waits until the turn
stands, and those of later items wait behind it. An item that is cut or revoked never gets one, and
is left out of the last snapshot.

The file begins with the patterns of the events, which `Output.fill` fills in.
"""

from typing import Any

from deltawire._base.enums import Json, PartKind, State
from deltawire._base.errors import ErrorInfo, ErrorKind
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
from deltawire._model.replies.client_forms import carry
from deltawire._model.replies.context import Stops
from deltawire._model.replies.decoder import as_object
from deltawire._model.replies.encoder import Encoder, json_pattern
from deltawire._protocols.responses.encode import echo, reply
from deltawire._servers.errors import is_exhausted


def members(fields: Json) -> bytes:
    """An object's JSON without its braces, to be spliced into another."""
    return dumps(fields)[1:-1]


def _event(name: str, fields: bytes) -> bytes:
    """The pattern of an event with these fields, and with a hole for its sequence number."""
    kind = b"response." + name.encode()
    return b'event: %b\ndata: {"type":"%b",%b,"sequence_number":%%n}\n\n' % (kind, kind, fields)


def _snapshot(name: str, outcome: bytes) -> bytes:
    """The pattern of an event with the whole response.

    Its first three holes take the head, the settings and the prompt.
    """
    return _event(name, b'"response":{%b,%b,%b,' + outcome + b"}")


HEAD = json_pattern(reply.new_head("%j", "%j", "%j"))[1:-1]
_UNDER_WAY = members(reply.new_outcome("in_progress", [], None))
CREATED, IN_PROGRESS = _snapshot("created", _UNDER_WAY), _snapshot("in_progress", _UNDER_WAY)
ENDINGS = {status: _snapshot(status, b"%b") for status in ("completed", "incomplete", "failed")}

ITEM_ADDED = _event("output_item.added", b'"output_index":%j,"item":%j')
ITEM_DONE = _event("output_item.done", b'"output_index":%j,"item":%j')

# The first hole of each of the others takes the address of its item or section.
ITEM_ADDRESS = b'"item_id":%j,"output_index":%j'
ARGUMENT_DELTAS = _event("function_call_arguments.delta", b'%b,"delta":"%t"')
ARGUMENTS_DONE = _event("function_call_arguments.done", b'%b,"arguments":%j,"name":%j')
INPUT_DELTAS = _event("custom_tool_call_input.delta", b'%b,"delta":"%t"')
INPUT_DONE = _event("custom_tool_call_input.done", b'%b,"input":%j')
ANNOTATION = _event("output_text.annotation.added", b'%b,"annotation_index":%j,"annotation":%j')
LOGPROBS = _event("output_text.delta", b'%b,"delta":"","logprobs":%j')


class SectionEvents:
    """The patterns of the events for one type of section of a message or reasoning item."""

    __slots__ = ("added", "address", "deltas", "done", "text_done")

    def __init__(self, section_type: str, part_events: str, text_events: str, index: bytes) -> None:
        empty = reply.new_section(section_type, "")
        restated = {name: "%j" for name in ("text", "refusal", "logprobs") if name in empty}
        no_logprobs = b',"logprobs":[]' if "logprobs" in empty else b""
        self.address = ITEM_ADDRESS + b',"' + index + b'":%j'
        self.added = _event(f"{part_events}.added", b'%b,"part":' + dumps(empty))
        self.deltas = _event(f"{text_events}.delta", b'%b,"delta":"%t"' + no_logprobs)
        self.text_done = _event(f"{text_events}.done", b"%b," + json_pattern(restated)[1:-1])
        self.done = _event(f"{part_events}.done", b'%b,"part":%j')


SECTIONS = {
    name: SectionEvents(name, "content_part", name, b"content_index")
    for name in ("output_text", "refusal", "reasoning_text")
}
SECTIONS["summary_text"] = SectionEvents(
    "summary_text", "reasoning_summary_part", "reasoning_summary_text", b"summary_index"
)


# Looking a member up on its enum costs as much as a call.
_NATIVE, _COMPLETED = PartKind.NATIVE, State.COMPLETED
_DEFAULT_SETTINGS = members(echo.SETTINGS)
_DEFAULT_PROMPT = members(echo.PROMPT)
_HOSTED_EVENTS = tuple(
    f"response.{family}"
    for family in (
        "web_search_call",
        "file_search_call",
        "code_interpreter_call",
        "image_generation_call",
        "mcp_",
        "shell_call",
        "compaction",
    )
)


class _Place:
    """Where a part stands in the output: the position of its item, and its address."""

    __slots__ = ("address", "annotations", "position")

    def __init__(self, position: int, address: bytes) -> None:
        self.position = position
        self.address = address  # the fields by which events point at it
        self.annotations = 0


class ResponsesEncoder(Encoder[_Place]):
    """Writes events as a Responses stream."""

    __slots__ = ("_done", "_draft", "_final", "_head", "_prompt", "_settings")

    format = reply.FORMAT
    can_abandon_calls = True
    _client_call = staticmethod(reply.client_call)

    def _begin(self, start: StreamStarted) -> None:
        self._draft = draft = reply.ResponseBuilder(self._context, start)
        # Finished items whose done event waits, each with its call if it is one.
        self._done: dict[int, Slot[_Place] | None] = {}
        self._final: Json | None = None  # the outcome, once the stream has completed
        # The pieces that each snapshot of the response repeats.
        self._head = head = filled(HEAD, *draft.labels)
        settings, prompt = _DEFAULT_SETTINGS, _DEFAULT_PROMPT
        if request := self._context.request:
            settings = members(echo.SETTINGS | echo.settings(request, self._context.stored))
            prompt = echo.prompt_members(request, self._context.calls)
        self._settings, self._prompt = settings, prompt
        self._out.fill(CREATED, head, settings, prompt)
        self._send_progress()

    def _begin_late(self, start: StreamStarted) -> None:
        """The id has been sent and must stay, but later snapshots can name the real model."""
        reply_id, created, model = self._draft.labels
        self._draft.labels = reply_id, created, start.model or model
        self._head = filled(HEAD, *self._draft.labels)

    def _send_progress(self) -> None:
        # An agent's tools take tens of kilobytes, which are not worth echoing in a mere notice.
        self._out.fill(IN_PROGRESS, self._head, self._settings, _DEFAULT_PROMPT)

    def _send(self, kind: str, fields: Json) -> None:
        """Write an event that is too rare to have a pattern."""
        out = self._out
        out.frame(kind, {"type": kind, **fields, "sequence_number": out.sequence})
        out.sequence += 1

    def _announce(self, position: int) -> None:
        self._out.fill(ITEM_ADDED, position, self._draft.output[position])

    def _end_item(self, position: int) -> None:
        """Send an item's done event, or queue it behind a call that waits.

        Codex keeps items in the order of their done events, so none may overtake another.
        """
        if self._unsettled or self._done:
            self._done[position] = None
        else:
            self._out.fill(ITEM_DONE, position, self._draft.output[position])

    def _send_waiting(self) -> None:
        """Send the done events that waited for the ending, except those of unfinished items."""
        for position, slot in self._done.items():
            if position not in self._draft.unfinished:
                item = self._draft.output[position]
                if slot and (place := slot.place) and not (call := slot.call).item:
                    if call.free_form:
                        self._out.fill(INPUT_DONE, place.address, item["input"])
                    else:
                        self._out.fill(ARGUMENTS_DONE, place.address, item["arguments"], call.name)
                self._out.fill(ITEM_DONE, position, item)

    def _place_item(self, slot: Slot[_Place], position: int) -> _Place:
        """Announce the item of a call or native part, and return its place."""
        item_id = self._draft.output[position].get("id")
        slot.place = place = _Place(position, filled(ITEM_ADDRESS, item_id, position))
        self._announce(position)
        return place

    def _item_for(self, slot: Slot[_Place]) -> int:
        """The position of the item for a part's section: one that it continues, or a new one."""
        draft, item_type = self._draft, reply.item_type_of(slot.kind)
        if item_type in draft.continued:
            return draft.continued.pop(item_type)
        position = draft.add_sectioned(item_type, slot.native)
        self._announce(position)
        return position

    def _open_section(self, slot: Slot[_Place], form: reply.SectionForm) -> _Place:
        position, events = self._item_for(slot), SECTIONS[form[0]]
        item = self._draft.output[position]
        address = filled(events.address, item["id"], position, len(item.get(form[1], ())))
        slot.place = place = _Place(position, address)
        self._out.fill(events.added, address)
        return place

    def _section_of(self, slot: Slot[_Place]) -> _Place:
        return slot.place or self._open_section(slot, self._draft.section_form(slot))

    def _open_text(self, slot: Slot[_Place]) -> DeltaTemplate:
        form = self._draft.section_form(slot)
        place = slot.place or self._open_section(slot, form)
        return self._out.template(SECTIONS[form[0]].deltas, place.address)

    def _open_native(self, slot: Slot[_Place]) -> bool:
        if not reply.is_item(slot.kind, slot.raw_kind):
            return False
        # OpenAI changes this item's call id at its end, which the SDK refuses, so it waits.
        if slot.raw_kind != "tool_search_call":
            self._announce_native(slot, slot.native)
        return True

    def _announce_native(self, slot: Slot[_Place], item: Json) -> _Place:
        self._draft.output.append(self._draft.native_item(item))
        return self._place_item(slot, len(self._draft.output) - 1)

    def _close_native(self, slot: Slot[_Place], part: Part) -> None:
        position = (slot.place or self._announce_native(slot, part.native)).position
        item_id = self._draft.output[position].get("id")
        item = self._draft.native_item(part.native)
        self._draft.output[position] = item | {"id": item_id} if item_id else item
        self._end_item(position)

    def _close_part(self, slot: Slot[_Place], part: Part) -> None:
        draft, place, kind = self._draft, slot.place, slot.kind
        if part.state is not _COMPLETED:
            if place is not None:
                draft.unfinished.add(place.position)
            return
        if kind is _NATIVE:
            return self._close_native(slot, part)
        item_type, state = reply.item_type_of(kind), draft.state_of(part)
        if place is not None:
            position = place.position
            self._close_section(slot, place, part)
        elif item_type not in draft.continued and (earlier := draft.earlier_item(part)) is not None:
            return self._send_state(draft.finish_sectioned(earlier, part, state))
        elif item_type in draft.continued or draft.shows_empty(item_type):
            slot.native = part.native
            position = self._item_for(slot)
        else:
            return self._send_state(state)
        if part.continued:
            draft.continued[item_type] = position
            return
        state = draft.finish_sectioned(position, part, state)
        self._end_item(position)
        if state:
            self._send_state(state)

    def _close_section(self, slot: Slot[_Place], place: _Place, part: Part) -> None:
        form = self._draft.section_form(slot)
        section = self._draft.add_section(place.position, form, part)
        events, address = SECTIONS[form[0]], place.address
        if "logprobs" in section:
            self._out.fill(events.text_done, address, section["text"], section["logprobs"])
        else:
            self._out.fill(events.text_done, address, part.text)
        self._out.fill(events.done, address, section)

    def _send_state(self, state: Json | str | None) -> None:
        """Send opaque state, if there is any, as a reasoning item of its own."""
        if state:
            position = self._draft.add_state(state)
            self._announce(position)
            self._end_item(position)

    def _open_call(self, slot: Slot[_Place]) -> DeltaTemplate:
        call = slot.call
        place = self._place_item(slot, self._draft.add_call(call, slot.native))
        if call.item:
            # Its arguments are an object, which has no deltas, so the template is never released.
            return DeltaTemplate(self._out, b"", b"", None, True)
        deltas = INPUT_DELTAS if call.free_form else ARGUMENT_DELTAS
        return self._out.template(deltas, place.address)

    def _finish_call(self, slot: Slot[_Place], call: ToolCall) -> None:
        place = slot.place
        assert place is not None
        self._draft.finish_call(place.position, slot.call, call)
        self._done[place.position] = slot
        if call.opaque is not None:
            self._send_state(carry(self._context, call, slot.call.id))

    def _abandon_call(self, slot: Slot[_Place]) -> None:
        if slot.place is not None:
            self._draft.unfinished.add(slot.place.position)

    def _add_namespace(self, slot: Slot[_Place]) -> None:
        """Do nothing, since the finished item shows the namespace."""

    def _annotate(self, slot: Slot[_Place], annotation: Any) -> None:
        place = self._section_of(slot)
        self._out.fill(ANNOTATION, place.address, place.annotations, annotation)
        place.annotations += 1

    def _add_logprobs(self, slot: Slot[_Place], logprobs: list[Any]) -> bool:
        if fits := slot.kind is PartKind.TEXT and reply.are_logprobs(logprobs):
            self._out.fill(LOGPROBS, self._section_of(slot).address, logprobs)
        return fits

    def _forward(self, slot: Slot[_Place], event: NativeEvent) -> bool:
        # The type becomes the frame's event line.
        is_known = event.type.startswith(_HOSTED_EVENTS) and event.type.isprintable()
        if slot.place is None or not is_known:
            return False
        fields = loads(b"{%b}" % slot.place.address)
        address = {name: value for name, value in fields.items() if value is not None}
        self._send(event.type, as_object(event.data) | address)
        return True

    def _complete(self, ending: StreamEnded, stops: Stops) -> None:
        if self._done:
            self._send_waiting()
        outcome = self._draft.final_outcome(stops[0], ending.raw_stop_reason, ending.usage)
        self._send_outcome(outcome, ending.native)
        self._final = outcome

    def _final_response(self) -> Json | None:
        if not (self._started and self._final):
            return None
        return reply.new_head(*self._draft.labels) | self._final

    def _send_outcome(self, outcome: Json, native: Json | None) -> None:
        """Send the last snapshot of the response."""
        status = outcome["status"]
        if self._context.is_native and native:
            self._send(f"response.{status}", {"response": self._draft.response(outcome, native)})
        else:
            pieces = self._head, self._settings, self._prompt, members(outcome)
            self._out.fill(ENDINGS[status], *pieces)

    def _fail(self, error: ErrorInfo, ending: StreamEnded) -> None:
        self._start(StreamStarted())
        self._send_waiting()
        # The SDK raises only for a nested error, and Codex reads only `response.failed`.
        nested = self.format.error_body(error)
        flat = {name: nested["error"][name] for name in ("code", "message", "param")}
        self._send("error", flat | nested)
        self._draft.unfinished.update(s.place.position for s in self._slots.values() if s.place)
        outcome = self._draft.outcome("failed", ending.usage)
        self._send_outcome(outcome | {"error": response_error(error)}, None)

    def _beat(self) -> None:
        # Codex times out on events, and a comment is none. But the SDK takes no event before
        # `response.created`, nor another id after it, and an upstream of this protocol continues
        # a response only under the id that it has yet to send.
        if self._started:
            self._send_progress()
        elif self._context.is_native:
            super()._beat()
        else:
            self._start(StreamStarted())


_FAILURE_CODES = {
    ErrorKind.RATE_LIMIT: "rate_limit_exceeded",
    ErrorKind.CONTEXT_OVERFLOW: "context_length_exceeded",
    ErrorKind.INVALID_REQUEST: "invalid_prompt",
}


def response_error(error: ErrorInfo) -> Json:
    """The `error` field of a failed response, by whose code Codex decides what to do."""
    code = "insufficient_quota" if is_exhausted(error) else _FAILURE_CODES.get(error.kind)
    return {"code": code or "server_error", "message": error.message}
