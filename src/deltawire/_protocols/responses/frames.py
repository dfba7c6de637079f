"""The events of a Responses stream, as patterns for `Output.fill`."""

from deltawire._core import dumps
from deltawire._model.replies.decoder import Json
from deltawire._model.replies.encoder import json_pattern
from deltawire._protocols.responses import reply


def members(fields: Json) -> bytes:
    """An object's JSON without its braces, to be spliced into another."""
    return dumps(fields)[1:-1]


def _event(name: str, fields: bytes) -> bytes:
    kind = b"response." + name.encode()
    return b'event: %b\ndata: {"type":"%b",%b,"sequence_number":%%n}\n\n' % (kind, kind, fields)


def _snapshot(name: str, outcome: bytes) -> bytes:
    """Its first holes take the head, the settings and the prompt."""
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
    """The life of one type of section of a message or reasoning item."""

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
