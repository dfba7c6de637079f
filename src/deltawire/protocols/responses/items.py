"""The output items of a response, and the parts that each becomes."""

from collections.abc import Container, Iterable
from typing import Any

from deltawire._core import Assembler, Part, ToolCall
from deltawire._json import dumps
from deltawire._vocabulary import PartKind, State
from deltawire.protocols._reader import Json, as_object

ARGUMENT_FIELDS = {"function_call": "arguments", "custom_tool_call": "input"}
SECTION_KINDS = {
    "output_text": PartKind.TEXT,
    "text": PartKind.TEXT,
    "refusal": PartKind.REFUSAL,
    "summary_text": PartKind.REASONING,
    "reasoning_text": PartKind.REASONING,
}
# What an item's opening form says in these fields is outdated by its deltas.
_OUTDATED = ("arguments", "input", "content", "summary", "status")
_RECEIVING = State.RECEIVING


class Streamed:
    """The texts of some parts, each alone and all joined. They are read only if asked for."""

    __slots__ = ("_parts", "_texts")

    def __init__(self, parts: Iterable[Part]) -> None:
        self._parts = list(parts)
        self._texts: set[str] | None = None

    def __contains__(self, text: object) -> bool:
        if self._texts is None:
            texts = [part.text for part in self._parts]
            self._texts = {*texts, "".join(texts)}
        return text in self._texts


class Item:
    """A message or reasoning item has a part for each section; any other item has one part."""

    __slots__ = (
        "done",
        "drifting",
        "ended",
        "index",
        "native",
        "part",
        "replaying",
        "sections",
        "stream",
        "type",
    )

    def __init__(self, stream: Assembler, native: Json) -> None:
        self.stream = stream
        self.type: str = native.get("type") or "message"
        self.native = native
        self.sections: dict[tuple[str, Any], Part] = {}
        self.part: Part | None = None
        self.ended = False  # a call's arguments have had their done event
        self.done = False
        self.index: Any = None
        self.replaying = False  # it was announced again after its end
        self.drifting = False  # its id differs from one event to the next
        if self.type in ARGUMENT_FIELDS:
            self.part = stream.open_call(0, self.type == "custom_tool_call")
            self.identify(native)
        elif self.type != "message" and self.type != "reasoning":
            self.part = stream.open(PartKind.NATIVE, self.type, native)

    def identify(self, native: Json) -> None:
        call = self.part
        if isinstance(call, ToolCall):
            call.native = native
            call.namespace = call.namespace or native.get("namespace") or None
            self.stream.identify(call, native.get("call_id"), native.get("name"))

    @property
    def is_runnable(self) -> bool:
        """Whether a client would act on it: a call, or a native item such as a shell call."""
        return self.type in ARGUMENT_FIELDS or bool(self.native.get("call_id"))

    def may_be_replayed_by(self, announced: Json, index: Any) -> bool:
        return (
            self.done
            and index == self.index
            and announced.get("type") == self.type
            and bool(announced.get("id"))
            and announced["id"] == self.native.get("id")
            and not (self.type in ARGUMENT_FIELDS and announced.get("call_id"))
        )

    def is_repeated_by(self, native: Json, index: Any) -> bool:
        """Whether a done event that points at this finished item says nothing new."""
        if self.type in ARGUMENT_FIELDS and native.get("call_id"):
            return False  # the assembler knows a replayed call by its id, name and arguments
        if native == self.native:
            return bool(native.get("id")) or index == self.index
        same_place = index == self.index and native.get("id") == self.native.get("id")
        return same_place and not (self.replaying and self.stream.keep_text)

    def assumed_end(self) -> Json:
        """The final form of an item that never had one."""
        if self.part is not None and self.part.kind is PartKind.NATIVE:
            return self.native
        return {name: value for name, value in self.native.items() if name not in _OUTDATED}

    def abandon(self) -> None:
        self.done = True
        if isinstance(self.part, ToolCall):
            self.stream.drop(self.part, "cut")
        elif self.part is not None:
            self.stream.abandon(self.part)

    def awaits(self, announced: Json) -> bool:
        """Whether an announcement is of this item: late, after a delta, or repeated."""
        if self.done or self.type != announced.get("type"):
            return False
        labels = [name for name in ("id", "call_id") if self.native.get(name)]
        is_known = labels or self.native.keys() <= {"type", "id"}
        return bool(is_known) and all(self.native[name] == announced.get(name) for name in labels)

    def section(self, raw_kind: str, position: Any) -> Part:
        """The open part for a section, closing the section before it."""
        part = self.sections.get((raw_kind, position))
        if part is not None and part.state is _RECEIVING:
            return part
        previous = self.part
        if previous is not None and previous.state is _RECEIVING:
            if not self.sections and previous.kind is SECTION_KINDS[raw_kind]:
                self.sections[raw_kind, position] = previous
                return previous
            previous.continued = True
            self.stream.close(previous)
        self.part = self.stream.open(SECTION_KINDS[raw_kind], raw_kind, self._outline())
        self.sections[raw_kind, position] = self.part
        return self.part

    def hold_place(self) -> None:
        """Open a reasoning item's part before a later item can get ahead of it."""
        if self.part is None and self.type == "reasoning":
            self.part = self.stream.open(PartKind.REASONING, "summary_text", self._outline())

    def restate_section(
        self, raw_kind: str, position: Any, text: str, said: Container[str]
    ) -> Part | None:
        """`said` holds texts that the deltas may have brought under another index or type."""
        part = self.sections.get((raw_kind, position))
        if part is None:
            if not text or text in said:
                return None
            part = self.section(raw_kind, position)
        if part.state is _RECEIVING and not self.stream.restate(part, text):
            self.stream.quirk("text_differs_in_done")
        return part

    def restate_arguments(self, arguments: Any) -> None:
        call, stream = self.part, self.stream
        if not isinstance(call, ToolCall) or call.state is not _RECEIVING or arguments is None:
            return
        if type(arguments) is not str:
            stream.quirk("arguments_as_object")
            arguments = dumps(arguments).decode()
        if not stream.restate(call, arguments):
            stream.drop(call, "conflicting_arguments")

    def finish(self, native: Json) -> bool:
        """Apply the item's final form. False means a call that must wait for what follows."""
        opening = self.native
        self.done = True
        self.native = native
        if isinstance(self.part, ToolCall):
            return self._finish_call(self.part, opening)
        streamed = Streamed(self.sections.values())
        if self.type == "reasoning":
            self._restate_sections(native.get("summary") or (), "summary_text", streamed)
            self._restate_sections(native.get("content") or (), "reasoning_text", streamed)
            self.hold_place()
        elif self.type == "message":
            self._restate_sections(native.get("content") or (), "output_text", streamed)
        if (part := self.part) is not None and part.state is _RECEIVING:
            part.native = native
            if self.type == "reasoning" and native.get("encrypted_content"):
                part.opaque = native
            self.stream.close(part)
        if not self.stream.keep_text:
            self.native = {"id": native.get("id")}
        return True

    def compare_with_snapshot(self, native: Json) -> None:
        """Take what only the final snapshot has of an item that is done."""
        stream = self.stream
        if self.type == "message" and self.part is None:
            self.finish(native)
        elif not stream.keep_text or self.part is None:
            return
        elif self.type == "message" and native.get("content") != self.native.get("content"):
            said = Streamed(self.sections.values())
            texts = [as_object(section).get("text") for section in native.get("content") or ()]
            if any(text and text not in said for text in texts):
                stream.quirk("text_differs_in_done")
        elif self.type == "reasoning" and native.get("encrypted_content") and not self.part.opaque:
            stream.quirk("state_only_in_snapshot")
            self.part = stream.open(PartKind.REASONING, "summary_text", native)
            self.part.opaque = native
            stream.close(self.part)

    def _finish_call(self, call: ToolCall, opening: Json) -> bool:
        native, field = self.native, ARGUMENT_FIELDS[self.type]
        self.identify(native)
        self.restate_arguments(native.get(field))
        if not call.size:
            self.restate_arguments(opening.get(field))
        if native.get("status") in ("incomplete", "failed"):
            self.stream.drop(call, "cut")
        return self.stream.try_finish(call)

    def _restate_sections(self, sections: Any, usual_kind: str, said: Container[str]) -> None:
        stream = self.stream
        if type(sections) is str:
            sections = [{"text": sections}]
        for position, section in enumerate(sections):
            raw_kind = section.get("type")
            if raw_kind not in SECTION_KINDS and "text" not in section:
                stream.close(stream.open(PartKind.NATIVE, "content_part", section))
                continue
            raw_kind = "refusal" if raw_kind == "refusal" else usual_kind
            text = section.get("refusal" if raw_kind == "refusal" else "text") or ""
            part = self.restate_section(raw_kind, position, text, said)
            if part is None or part.state is not _RECEIVING or not stream.keep_text:
                continue
            if annotations := section.get("annotations"):
                for annotation in annotations[len(part.annotations) :]:
                    stream.annotate(part, annotation)
            if (logprobs := section.get("logprobs")) and not part.has_logprobs:
                stream.add_logprobs(part, logprobs)

    def _outline(self) -> Json | None:
        return self.native if self.stream.keep_text else None
