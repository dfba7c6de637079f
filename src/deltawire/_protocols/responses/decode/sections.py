"""The sections of a message or reasoning item: its runs of text, each of which is a part."""

from typing import Any

from deltawire._base.enums import Json, PartKind, State
from deltawire._core import Assembler, Part, covers, label_of, list_of, report_unread, text_of
from deltawire._model.replies.decoder import report_differing_text

SECTION_KINDS = {
    "output_text": PartKind.TEXT,
    "text": PartKind.TEXT,
    "refusal": PartKind.REFUSAL,
    "summary_text": PartKind.REASONING,
    "reasoning_text": PartKind.REASONING,
}
_READ = {
    field: frozenset({"type", field, "annotations", "logprobs"}) for field in ("text", "refusal")
}
_RECEIVING = State.RECEIVING


class Sections:
    """The parts of one item. Its text comes in deltas, and is then restated several times."""

    __slots__ = ("_annotations", "_parts", "_stock", "_stock_texts", "last", "outline", "stream")

    def __init__(self, stream: Assembler, outline: Json | None) -> None:
        self.stream = stream
        self.outline = outline  # the item, as its parts are to describe it
        self.last: Part | None = None
        self._parts: dict[tuple[str, Any], Part] = {}
        self._annotations: dict[int, list[Any]] = {}
        self._stock: list[Part] = []
        self._stock_texts: set[str] | None = None

    def open(self, raw_kind: str, position: Any) -> Part:
        """The open part for a section, closing the section before it."""
        part = self._parts.get((raw_kind, position))
        if part is not None and part.state is _RECEIVING:
            return part
        kind, part = SECTION_KINDS[raw_kind], self.last
        is_open = part is not None and part.state is _RECEIVING
        # The first section takes over a part that only held the item's place.
        if part is None or not is_open or self._parts or part.kind is not kind:
            if part is not None and is_open:
                part.continued = True
                self.stream.close(part)
            part = self.last = self.stream.open(kind, raw_kind, self.outline)
        self._parts[raw_kind, position] = part
        return part

    def annotate(self, part: Part, annotation: Any) -> None:
        """Add an annotation, and remember it so as to know its restatements."""
        self.stream.annotate(part, annotation)
        if self.stream.keep_text:
            self.stream.reserve(256)
            self._annotations.setdefault(part.index, []).append(annotation)

    def take_stock(self) -> None:
        """Remember the parts so far, since some servers restate them joined or at other indexes."""
        self._stock, self._stock_texts = [*self._parts.values()], None

    def _in_stock(self, text: str) -> bool:
        """Whether a text is that of a remembered part, or of all of them joined."""
        if not self._stock:
            return not text
        if self._stock_texts is None:
            texts = [part.text for part in self._stock]
            self._stock_texts = {*texts, "".join(texts)}
        return text in self._stock_texts

    def end_text(self, raw_kind: str, position: Any, text: str) -> None:
        """Take the done event of a section's text, whose index may not be that of its deltas."""
        if (raw_kind, position) in self._parts or not holds(self.last, text):
            self._restate_text(raw_kind, position, text)

    def _restate_text(self, raw_kind: str, position: Any, text: str) -> Part | None:
        """Take a section's whole text. What was streamed stands, and any remainder is added."""
        part = self._parts.get((raw_kind, position))
        if part is None:
            if not text or self._in_stock(text):
                return None
            part = self.open(raw_kind, position)
        if part.state is _RECEIVING:
            agrees = self.stream.restate(part, text)
        else:
            agrees = not (text and self.stream.keep_text) or holds(part, text)
        if not agrees and not self._in_stock(text):
            report_differing_text(self.stream)
        return part

    def restate(self, raw_kind: str, sections: Any, item_is_done: bool = False) -> None:
        """Take the list of sections in an item's `content` or `summary`."""
        for position, section in enumerate(list_of(sections)):
            self.restate_section(raw_kind, position, section, item_is_done)

    def restate_section(
        self, raw_kind: str, position: Any, section: Any, item_is_done: bool = False
    ) -> None:
        """Take one whole section. Once the item is done, any news in it can only be reported."""
        stream = self.stream
        if type(section) is not dict:
            section = {"text": section}
        stated = label_of(section.get("type"), "part's type")
        if stated not in SECTION_KINDS and "text" not in section:
            stream.close(stream.open(PartKind.NATIVE, "content_part", section))
            return
        raw_kind, field = ("refusal", "refusal") if stated == "refusal" else (raw_kind, "text")
        report_unread(stream, section, _READ[field], "output[].content[]")
        text = text_of(stream, section.get(field))
        if item_is_done:
            part = self._parts.get((raw_kind, position)) or self.last
            if text and not self._in_stock(text):
                report_differing_text(self.stream)
        else:
            part = self._restate_text(raw_kind, position, text)
        if stream.keep_text and (section.get("annotations") or section.get("logprobs")):
            self._restate_extras(part or self.last or self.open(raw_kind, position), section)

    def _restate_extras(self, part: Part, section: Json) -> None:
        """Add the annotations and logprobs that only a restatement has, or report them."""
        is_open = part.state is _RECEIVING
        annotations = list_of(section.get("annotations"))
        known = self._annotations.get(part.index, [])
        news = annotations[len(known) :]
        if (news and not is_open) or not all(map(covers, known, annotations)):
            self.stream.lose(f"parts[{part.index}]", "citations", "only a restatement has them")
        for annotation in news if is_open else ():
            self.annotate(part, annotation)
        if (logprobs := section.get("logprobs")) and not part.has_logprobs:
            if is_open:
                self.stream.add_logprobs(part, list_of(logprobs))
            else:
                self.stream.lose(f"parts[{part.index}]", "logprobs", "they came after the text")


def holds(part: Part | None, text: Any) -> bool:
    """Whether a part's text is exactly this one."""
    if type(text) is not str:
        return False
    # The sizes come first, so that many short restatements cannot each copy one long text.
    return part is not None and part.size <= 4 * len(text) and part.text == text
