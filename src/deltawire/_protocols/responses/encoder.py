"""Neutral events as Responses events, with the whole lifecycle of each item."""

from itertools import count
from typing import Any, NamedTuple, Unpack

from deltawire._core import (
    DeltaTemplate,
    NativeEvent,
    Part,
    StreamEnded,
    StreamStarted,
    ToolCall,
    dumps,
)
from deltawire._model.enums import PartKind, ProtocolName, State
from deltawire._model.errors import ErrorInfo
from deltawire._model.replies.client_state import carry
from deltawire._model.replies.context import ReplyOptions, Stops
from deltawire._model.replies.decoder import Json, as_object
from deltawire._model.replies.encoder import Encoder, Slot
from deltawire._protocols.responses import reply
from deltawire._protocols.responses.errors import response_error

# For each type of section: the family of its part events, of its text events, and its index.
_SECTIONS = {
    "output_text": ("response.content_part", "response.output_text", "content_index"),
    "refusal": ("response.content_part", "response.refusal", "content_index"),
    "reasoning_text": ("response.content_part", "response.reasoning_text", "content_index"),
    "summary_text": (
        "response.reasoning_summary_part",
        "response.reasoning_summary_text",
        "summary_index",
    ),
}
_CALL_EVENTS = {False: "response.function_call_arguments", True: "response.custom_tool_call_input"}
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


class _Place(NamedTuple):
    position: int
    address: Json  # the fields by which events point at it
    annotation_numbers: "count[int]"


class ResponsesEncoder(Encoder[_Place]):
    """Writes events as a Responses stream."""

    __slots__ = ("_done", "_draft")

    format = reply.FORMAT
    _client_call = staticmethod(reply.client_call)
    _draft: reply.Draft

    def __init__(self, source: ProtocolName | None = None, **options: Unpack[ReplyOptions]) -> None:
        super().__init__(source, **options)
        # Finished items whose done event waits, each with its call if it is one.
        self._done: dict[int, Slot[_Place] | None] = {}

    def _send(self, kind: str, fields: Json) -> None:
        out = self._out
        out.frame(kind, {"type": kind, **fields, "sequence_number": out.sequence})
        out.sequence += 1

    def _send_item(self, moment: str, position: int) -> None:
        item = self._draft.output[position]
        self._send(f"response.output_item.{moment}", {"output_index": position, "item": item})

    def _end_item(self, position: int) -> None:
        """Codex keeps items in the order of their done events, so none overtakes a waiting call."""
        if self._unsettled or self._done:
            self._done[position] = None
        else:
            self._send_item("done", position)

    def _send_waiting(self) -> None:
        for position, call in self._done.items():
            if position not in self._draft.unfinished:
                if call is not None and call.place is not None and not call.call.item:
                    field = reply.call_form(call.call)[1]
                    fields = call.place.address | {field: self._draft.output[position][field]}
                    if not call.call.free_form:
                        fields["name"] = call.call.name
                    self._send(f"{_CALL_EVENTS[call.call.free_form]}.done", fields)
                self._send_item("done", position)

    def _template(self, family: str, address: Json, extra: bytes = b"") -> DeltaTemplate:
        kind = f"{family}.delta"
        head = dumps({"type": kind, **address})[:-1]
        before = b'event: %b\ndata: %b,"delta":"' % (kind.encode(), head)
        return DeltaTemplate(self._out, before, b'"%b,"sequence_number":' % extra, b"}\n\n")

    def _place(self, slot: Slot[_Place], position: int, **index: int) -> _Place:
        item_id = self._draft.output[position].get("id")
        address = {"item_id": item_id, "output_index": position, **index}
        slot.place = _Place(position, address, count())
        return slot.place

    def _begin(self, start: StreamStarted) -> None:
        self._draft = reply.Draft(self._context, start.id, start.model, start.created)
        self._send("response.created", {"response": self._draft.snapshot("in_progress")})
        self._send_progress()

    def _send_progress(self) -> None:
        # An agent's tools take tens of kilobytes, which are not worth echoing in a mere notice.
        notice = self._draft.snapshot("in_progress", echo=False)
        self._send("response.in_progress", {"response": notice})

    def _item_for(self, slot: Slot[_Place]) -> int:
        position = self._draft.continued.pop(reply.item_type_of(slot.kind), None)
        if position is None:
            position = self._draft.add_sectioned(slot.kind, slot.native)
            self._send_item("added", position)
        return position

    def _open_section(self, slot: Slot[_Place]) -> _Place:
        if slot.place is None:
            position = self._item_for(slot)
            section_type, field = self._draft.section_type(slot.kind, slot.raw_kind)
            part_family, _, index_field = _SECTIONS[section_type]
            sections = self._draft.output[position].setdefault(field, [])
            address = self._place(slot, position, **{index_field: len(sections)}).address
            sections.append(self._draft.section(section_type, None))
            self._send(f"{part_family}.added", address | {"part": sections[-1]})
        assert slot.place is not None
        return slot.place

    def _open_text(self, slot: Slot[_Place]) -> DeltaTemplate:
        address = self._open_section(slot).address
        section_type = self._draft.section_type(slot.kind, slot.raw_kind)[0]
        extra = b',"logprobs":[]' if section_type == "output_text" else b""
        return self._template(_SECTIONS[section_type][1], address, extra)

    def _open_native(self, slot: Slot[_Place]) -> bool:
        if not reply.is_item(slot.kind, slot.raw_kind):
            return False
        # OpenAI changes this item's call id at its end, which the SDK refuses, so it waits.
        if slot.raw_kind != "tool_search_call":
            self._announce_native(slot, slot.native)
        return True

    def _announce_native(self, slot: Slot[_Place], item: Json) -> _Place:
        self._draft.output.append(self._draft.native_item(item))
        place = self._place(slot, len(self._draft.output) - 1)
        self._send_item("added", place.position)
        return place

    def _close_native(self, slot: Slot[_Place], part: Part) -> None:
        place = slot.place or self._announce_native(slot, part.native)
        item_id = place.address["item_id"]
        self._draft.output[place.position] = self._draft.native_item(part.native) | (
            {"id": item_id} if item_id else {}
        )
        self._end_item(place.position)

    def _close_part(self, slot: Slot[_Place], part: Part) -> None:
        if part.state is not State.COMPLETED:
            if slot.place is not None:
                self._draft.unfinished.add(slot.place.position)
            return
        if slot.kind is PartKind.NATIVE:
            return self._close_native(slot, part)
        draft, item_type = self._draft, reply.item_type_of(slot.kind)
        state = draft.state_of(part)
        if slot.place is not None:
            position = slot.place.position
            self._close_section(slot, slot.place, part)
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
        self._send_state(state)

    def _close_section(self, slot: Slot[_Place], place: _Place, part: Part) -> None:
        section_type, field = self._draft.section_type(slot.kind, slot.raw_kind)
        part_family, text_family, index_field = _SECTIONS[section_type]
        section = self._draft.section(section_type, part)
        self._draft.output[place.position][field][place.address[index_field]] = section
        text = {key: section[key] for key in ("text", "refusal", "logprobs") if key in section}
        self._send(f"{text_family}.done", place.address | text)
        self._send(f"{part_family}.done", place.address | {"part": section})

    def _send_state(self, state: Json | str | None) -> None:
        if state:
            position = self._draft.add_state(state)
            self._send_item("added", position)
            self._end_item(position)

    def _open_call(self, slot: Slot[_Place]) -> DeltaTemplate:
        position = self._draft.add_call(slot.call, slot.native)
        self._send_item("added", position)
        address = self._place(slot, position).address
        if slot.call.item:
            # Its arguments are an object, which has no deltas, so the template is never released.
            return DeltaTemplate(self._out, b"", b"", None, True)
        return self._template(_CALL_EVENTS[slot.call.free_form], address)

    def _finish_call(self, slot: Slot[_Place], call: ToolCall) -> None:
        assert slot.place is not None
        self._draft.finish_call(slot.place.position, slot.call, call)
        self._done[slot.place.position] = slot
        self._send_state(carry(self._context, call, slot.call.id))

    def _abandon_call(self, slot: Slot[_Place]) -> None:
        if slot.place is not None:
            self._draft.unfinished.add(slot.place.position)

    def _add_namespace(self, slot: Slot[_Place]) -> None:
        """The finished item has it."""

    def _annotate(self, slot: Slot[_Place], annotation: Any) -> None:
        place = self._open_section(slot)
        fields = {"annotation_index": next(place.annotation_numbers), "annotation": annotation}
        self._send("response.output_text.annotation.added", place.address | fields)

    def _add_logprobs(self, slot: Slot[_Place], logprobs: list[Any]) -> bool:
        if fits := slot.kind is PartKind.TEXT and reply.are_logprobs(logprobs):
            fields = self._open_section(slot).address | {"delta": "", "logprobs": logprobs}
            self._send("response.output_text.delta", fields)
        return fits

    def _forward(self, slot: Slot[_Place], event: NativeEvent) -> bool:
        # The type becomes the frame's event line.
        is_known = event.type.startswith(_HOSTED_EVENTS) and event.type.isprintable()
        if slot.place is None or not is_known:
            return False
        address = {name: v for name, v in slot.place.address.items() if v is not None}
        self._send(event.type, as_object(event.data) | address)
        return True

    def _complete(self, ending: StreamEnded, stops: Stops) -> None:
        self._send_waiting()
        response = self._draft.final(stops[0], ending.raw_stop_reason, ending.usage, ending.native)
        self._send(f"response.{response['status']}", {"response": response})

    def _fail(self, error: ErrorInfo, ending: StreamEnded) -> None:
        self._on_start(StreamStarted())
        self._send_waiting()
        # The SDK raises only for a nested error, and Codex reads only `response.failed`.
        nested = self.format.error_body(error)
        flat = {name: nested["error"][name] for name in ("code", "message", "param")}
        self._send("error", flat | nested)
        self._draft.unfinished.update(s.place.position for s in self._slots.values() if s.place)
        response = self._draft.snapshot("failed", ending.usage)
        response["error"] = response_error(error)
        self._send("response.failed", {"response": response})

    def _beat(self) -> None:
        # Codex times out on events, and a comment is none.
        if self._started:
            self._send_progress()
        else:
            super()._beat()
