"""One output item of a response, and the parts that it becomes.

A message or reasoning item has a part for each section of its text. A function or custom call is
one `ToolCall`. Any other item is one native part, which is kept whole.

An item comes in up to three forms: as announced, as done, and in the final snapshot.

    {"type": "function_call", "call_id": "a", "name": "ls", "arguments": ""}
    {"type": "function_call", "call_id": "a", "name": "ls", "arguments": "{}"}

The done form stands. Text and arguments that only another form has are added while the part is
open. Any other field that only another form has is reported as a conflict.
"""

from enum import Enum, auto
from typing import Any

from deltawire._base.enums import Json, PartKind, State
from deltawire._core import (
    Assembler,
    Part,
    ToolCall,
    covers,
    dumps,
    is_blank,
    label_of,
    loads,
    name_of,
    object_of,
    report_conflict,
    report_unread,
    unread,
)
from deltawire._protocols.common.bookkeeping import RESPONSES_ITEM, RESPONSES_RESTATED
from deltawire._protocols.responses.decode.sections import Sections, holds

ARGUMENT_FIELDS = {"function_call": "arguments", "custom_tool_call": "input"}
# For each type of item that holds text: the fields that list its sections, and their type.
SECTION_FIELDS = {
    "message": {"content": "output_text"},
    "reasoning": {"summary": "summary_text", "content": "reasoning_text"},
}
# What is read of the items that an encoder writes anew. Any other item is kept whole.
_READ = {
    item_type: frozenset({"type", *RESPONSES_ITEM, *fields})
    for item_type, fields in {
        "message": ("content", "phase"),
        "reasoning": ("summary", "content", "encrypted_content"),
    }.items()
}
# The fields in which two forms of an item may differ, or that are compared as text.
_LABELS = frozenset({"type", *RESPONSES_ITEM, *RESPONSES_RESTATED})
_MAY_DIFFER = {
    **{item_type: _LABELS.union(fields) for item_type, fields in SECTION_FIELDS.items()},
    **{item_type: _LABELS | {field} for item_type, field in ARGUMENT_FIELDS.items()},
}
# What an item's opening form says in these fields is outdated by its deltas.
_OUTDATED = ("arguments", "input", "content", "summary", "status")
_RECEIVING, _COMPLETED = State.RECEIVING, State.COMPLETED
_REASONING, _NATIVE = PartKind.REASONING, PartKind.NATIVE


class Stage(Enum):
    """How much of an item's lifecycle has arrived."""

    OPEN = auto()
    ARGUMENTS_DONE = auto()
    DONE = auto()
    REPLAYING = auto()  # announced again after its end


_OPEN, _ARGUMENTS_DONE, _DONE, REPLAYING = Stage


def type_of(native: Json) -> str:
    """An item's type, which some servers leave out for a message."""
    return native.get("type") or "message"


def asks_for_action(native: Json) -> bool:
    """Whether a client might act on an item. Not every such item has an id for its answer."""
    if native.get("call_id") or native.get("type") == "mcp_approval_request":
        return True
    return native.get("execution") == "client" and str(native.get("type")).endswith("_call")


def checked_item(native: Any) -> Json:
    """The item, checked to be an object whose type and ids can be used as keys."""
    item = object_of(native, "item")
    name_of(item.get("type"), "item's type")
    label_of(item.get("id"), "item's id")
    if "call_id" in item:
        label_of(item["call_id"], "item's id")
    return item


class OutputItem:
    """One output item. A message or reasoning item has `sections`; any other has one `part`."""

    __slots__ = (
        "done",
        "drafts",
        "drifting",
        "index",
        "native",
        "part",
        "sections",
        "stage",
        "stream",
        "type",
    )

    def __init__(self, stream: Assembler, native: Json) -> None:
        self.stream = stream
        self.type = type_of(native)
        self.native = native
        self.stage = _OPEN
        self.done = False  # its final form has arrived, though a replay may have begun since
        self.index: Any = None
        self.drifting = False  # its id differs from one event to the next
        self.drafts: list[tuple[str, Any, Any]] = []  # field, position and section of part events
        self.sections = Sections(stream, native if stream.keep_text else None)
        self.part: Part | None = None
        if self.type in ARGUMENT_FIELDS:
            self.part = stream.open_call(0, self.type == "custom_tool_call")
            self.identify(native)
        elif self.type not in SECTION_FIELDS:
            self.part = stream.open(_NATIVE, self.type, native)

    def is_runnable(self) -> bool:
        """Whether a client would act on it: a call, or a native item such as a shell call."""
        if self.part is None:
            return False
        return self.type in ARGUMENT_FIELDS or asks_for_action(self.native)

    def describe(self, native: Json) -> None:
        """Take a later form of the item."""
        self.native = native
        if self.stream.keep_text:
            self.sections.outline = native
        if self.type in ARGUMENT_FIELDS:
            self.identify(native)

    def identify(self, fields: Json) -> None:
        """Give a call the id, name and namespace that an item or event states."""
        call = self.part
        assert isinstance(call, ToolCall)
        call.native = self.native
        if namespace := fields.get("namespace"):
            call.namespace = call.namespace or name_of(namespace, "namespace")
            if call.namespace != namespace:
                report_conflict(self.stream, "output[].namespace")
        call_id = name_of(fields.get("call_id"), "call_id")
        self.stream.identify(call, call_id, name_of(fields.get("name"), "name"))

    def may_be_replayed_by(self, announced: Json, index: Any) -> bool:
        """Whether an announcement has all the labels of this finished item."""
        return (
            self.done
            and index == self.index
            and announced.get("type") == self.type
            and bool(announced.get("id"))
            and announced["id"] == self.native.get("id")
            and not (self.type in ARGUMENT_FIELDS and announced.get("call_id"))
        )

    def is_repeated_by(self, native: Json, index: Any) -> bool:
        """Whether a done event that points at this finished item is of the same item."""
        if self.type in ARGUMENT_FIELDS and native.get("call_id"):
            return False  # the assembler knows a replayed call by its id, name and arguments
        if native == self.native:
            return bool(native.get("id")) or index == self.index
        same_place = index == self.index and native.get("id") == self.native.get("id")
        return same_place and not (self.stage is REPLAYING and self.stream.keep_text)

    def awaits(self, announced: Json) -> bool:
        """Whether an announcement is of this item: late, after a delta, or repeated."""
        if self.done or self.type != announced.get("type"):
            return False
        labels = [name for name in ("id", "call_id") if self.native.get(name)]
        is_known = labels or self.native.keys() <= {"type", "id"}
        return bool(is_known) and all(self.native[name] == announced.get(name) for name in labels)

    def assumed_end(self) -> Json:
        """The final form of an item that never had one."""
        if self.part is not None and self.part.kind is _NATIVE:
            return self.native
        return {name: value for name, value in self.native.items() if name not in _OUTDATED}

    def hold_place(self) -> None:
        """Open a reasoning item's part before a later item can get ahead of it."""
        sections = self.sections
        if self.type == "reasoning" and sections.last is None:
            sections.last = self.stream.open(_REASONING, "summary_text", sections.outline)

    def end_arguments(self, event: Json) -> None:
        """Take the done event of a call's arguments."""
        call = self.part
        assert isinstance(call, ToolCall)
        if self.stage is _OPEN:
            self.stage = _ARGUMENTS_DONE
        if not call.name:
            self.identify(event)
        elif event.get("name") and event["name"] != call.name:
            report_conflict(self.stream, "output[].name")
        self.restate_arguments(event.get(ARGUMENT_FIELDS[self.type]))

    def restate_arguments(self, arguments: Any) -> None:
        """Take a call's whole arguments. A contradiction drops the call."""
        call, stream = self.part, self.stream
        if not isinstance(call, ToolCall) or arguments is None:
            return
        if type(arguments) is not str:
            stream.quirk("arguments_as_object")
            arguments = dumps(arguments).decode()
        if call.state is _RECEIVING:
            if not stream.restate(call, arguments):
                stream.drop(call, "conflicting_arguments")
        elif call.state is _COMPLETED and not _are_arguments_of(call, arguments):
            report_conflict(stream, f"output[].{ARGUMENT_FIELDS[self.type]}")

    def finish(self, native: Json) -> None:
        """Apply the item's final form. A runnable item stays open until `settle` or `abandon`."""
        opening, stream = self.native, self.stream
        self.stage, self.done = _DONE, True
        if native is not opening:  # an item that came whole has only the one form
            self.describe(native)
        if self.part is None:
            self._finish_sections(opening)
            return
        if field := ARGUMENT_FIELDS.get(self.type):
            self.restate_arguments(native.get(field))
            if not self.part.size:
                self.restate_arguments(opening.get(field))
            elif (begun := opening.get(field)) and not _began_with(self.part, begun):
                report_conflict(stream, f"output[].{field}")
        else:
            self.part.native = native
        if native is not opening:
            self._compare(opening)

    def settle(self, cut: bool | None) -> bool:
        """End a finished item's one part. With `cut` unknown, False means that it must wait."""
        part, stream = self.part, self.stream
        if isinstance(part, ToolCall):
            if cut is None:
                return stream.try_finish(part)
            stream.finish(part, cut)
        elif part is not None and part.state is _RECEIVING:
            stream.close(part)
            self._forget()
        return True

    def abandon(self) -> None:
        """End a runnable item that was cut, so that no client acts on it."""
        self.stage, self.done = _DONE, True
        if isinstance(self.part, ToolCall):
            self.stream.drop(self.part, "cut")
        elif self.part is not None and self.part.state is _RECEIVING:
            self.stream.abandon(self.part)

    def compare_with(self, restated: Json) -> None:
        """Take or report what a restatement adds to an item that is done."""
        stream, last = self.stream, self.sections.last
        if self.type == "message" and last is None:
            return self.finish(restated)
        if not stream.keep_text or restated == self.native:
            return
        field = ARGUMENT_FIELDS.get(self.type)
        self._compare(restated)
        if field:
            self.restate_arguments(restated.get(field))
        for name, raw_kind in SECTION_FIELDS.get(self.type, {}).items():
            if restated.get(name) != self.native.get(name):
                self.sections.restate(raw_kind, restated.get(name), item_is_done=True)
        if last and not last.opaque and restated.get("encrypted_content"):
            # Some servers encrypt the reasoning only for the final snapshot.
            stream.quirk("state_only_in_snapshot")
            last = self.sections.last = stream.open(_REASONING, "summary_text", restated)
            last.opaque = restated
            stream.close(last)

    def _compare(self, other: Json) -> None:
        """Report the fields, apart from text and arguments, that only another form has."""
        for name in unread(other, _MAY_DIFFER.get(self.type, _LABELS)):
            if not covers(self.native.get(name), other[name]):
                report_conflict(self.stream, f"output[].{name}")

    def _finish_sections(self, opening: Json) -> None:
        """Apply the final form of a message or reasoning item, and close its last part."""
        native, sections = self.native, self.sections
        fields = SECTION_FIELDS[self.type]
        if sections.last is not None:
            sections.take_stock()
        for field in fields:
            if final := native.get(field):
                sections.restate(fields[field], final)
        sections.take_stock()
        if native is not opening or self.drafts:
            self._restate_earlier(opening, fields)
        has_state = self.type == "reasoning" and native.get("encrypted_content")
        if not has_state:
            # State travels as the whole item, so only an item without any can lose a field.
            report_unread(self.stream, native, _READ[self.type], "output[]")
        if sections.last is None:
            self.hold_place()
        if (part := sections.last) is not None and part.state is _RECEIVING:
            part.native = native
            if has_state:
                part.opaque = native
            self.stream.close(part)
        self._forget()

    def _restate_earlier(self, opening: Json, fields: dict[str, str]) -> None:
        """Take what the opening form and the part events have, and the final form lacks."""
        native, sections = self.native, self.sections
        for field in fields:
            if (begun := opening.get(field)) and not covers(native.get(field), begun):
                sections.restate(fields[field], begun)
        for field, position, section in self.drafts:
            final = native.get(field)
            is_listed = type(final) is list and type(position) is int and 0 <= position < len(final)
            if not (is_listed and covers(final[position], section)):  # type: ignore[index]
                sections.restate_section(fields.get(field, "output_text"), position, section)
        self.drafts.clear()
        self._compare(opening)

    def _forget(self) -> None:
        """Let go of a finished item's text, if the stream is to keep none."""
        if not self.stream.keep_text:
            self.native = {"id": self.native.get("id"), "status": self.native.get("status")}


def _began_with(call: Part, arguments: Any) -> bool:
    """Whether the arguments in a call's opening form agree with those that it ended with."""
    return arguments == "{}" or covers(call.text, arguments) or _are_arguments_of(call, arguments)


def _are_arguments_of(call: Part, arguments: Any) -> bool:
    """Whether a restatement is blank, or says what the call does however it is spelled."""
    try:
        value = loads(arguments) if type(arguments) is str else arguments
        return is_blank(value) or value == (getattr(call, "arguments", None) or loads(call.text))
    except ValueError:
        return not arguments or holds(call, arguments)
