"""The runs of text in one Chat choice, and the signed state that a run of reasoning carries.

Chat has no blocks. A run is a part that takes text until a delta of another kind comes. That is
all there is to the answer and to refusals, but reasoning comes in up to four fields at once, and
one of them lists entries that the issuer wants back:

    {"reasoning": "Hm", "reasoning_details": [{"type": "reasoning.text", "index": 0, "text": "Hm"}]}
    {"reasoning_details": [{"type": "reasoning.text", "index": 0, "signature": "..."}]}

The rules are these:

- The copies of a text count once. Where they differ, the entry's stands, since it may be signed.
- Each entry is one part. Fragments with the same type and index join until a signature has come.
- As the part closes, the joined entry becomes its `native`. If the entry is sealed by a signature
  or encrypted data, it is also the part's `opaque`.
- Some servers stream plain deltas and then send an entry with the whole text again. That entry
  gives its state to the text that has come, and adds none.
"""

from typing import Any

from deltawire._base.enums import Json, PartKind
from deltawire._core import Assembler, Part, dumps, matches_digests, unread
from deltawire._model.result import GAP
from deltawire._protocols.chat.decode.readings import (
    UNREPEATABLE,
    FramePath,
    Reading,
    appended,
)
from deltawire._protocols.chat.decode.reasoning import is_block
from deltawire._protocols.chat.decode.values import (
    DELTA_EXTRAS,
    DETAIL_EXTRAS,
    objects,
    unwrapped,
    written_text,
)
from deltawire._protocols.common.bookkeeping import CHAT_DETAIL

REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")
_DETAIL_FIELDS = frozenset({"text", "summary", "signature", "data", *CHAT_DETAIL})
_ONLY_DETAILS = ["reasoning_details"]
_REASONING = PartKind.REASONING


class Runs:
    """Opens and closes a choice's runs, and reads its reasoning. `Content` reads the rest."""

    __slots__ = (
        "current",
        "detail",
        "detail_field",
        "has_gap",
        "index",
        "is_item_whole",
        "stream",
        "texts",
        "unsigned",
    )

    def __init__(self, stream: Assembler, index: int) -> None:
        self.stream = stream
        self.index = index
        self.current: Part | None = None  # the open run
        self.texts: dict[PartKind, list[Part]] = {}  # the runs so far, which a message may restate
        self.detail: Json | None = None  # the `reasoning_details` entry of the current part
        self.detail_field = "text"  # where that entry holds its text
        self.has_gap = False  # the part begins with a blank line that is not in that entry
        self.is_item_whole = False  # that entry has signed or restated the part's text
        self.unsigned: Part | None = None  # closed reasoning whose signature may still come

    def close_current(self) -> None:
        """End the part that text is going to, and give it its `reasoning_details` entry."""
        if (part := self.current) is None:
            return
        stream, detail = self.stream, self.detail
        if detail is not None:
            if part.size and not detail.get("data"):
                detail[self.detail_field] = part.text[len(GAP) :] if self.has_gap else part.text
            part.native = {"reasoning_details": [detail]}
            if detail.get("signature") or detail.get("data"):
                part.opaque = part.native
            elif extras := unread(detail, _DETAIL_FIELDS):
                stream.keep_fields(extras, frozenset(), stream.native.setdefault(DETAIL_EXTRAS, {}))
            self.unsigned = None if part.opaque else part
        stream.close(part)
        self.current = self.detail = None
        self.has_gap = self.is_item_whole = False

    def _part(self, kind: PartKind, raw_kind: str = "content") -> Part:
        """The open run of a kind. A run of another kind is closed, and a new one opened."""
        part = self.current
        if part is None or part.kind is not kind:
            if part is not None:
                self.close_current()
            part = self.current = self.stream.open(kind, raw_kind, None, self.index)
            if kind is _REASONING:
                self.stream.keep_digest(part)
            parts = self.texts.setdefault(kind, [])
            if parts and not parts[-1].size:
                parts.pop()
            parts.append(part)
        return part

    def _reasoning_text(self, name: str, value: Any) -> str:
        """The text of a reasoning field, which may be a list of wrapped pieces."""
        if type(value) is str:
            return value
        pieces = value if type(value) is list else [value]
        return "".join([written_text(unwrapped(self.stream, name, piece)) for piece in pieces])

    def _read_reasoning(self, delta: Json, names: list[str]) -> Reading:
        """Apply the named fields of a delta, all of which hold reasoning."""
        first = names[0]
        if len(names) == 1 and first in REASONING_FIELDS and type(delta[first]) is str:
            self._append_reasoning(first, delta[first])
            return appended((first,))
        if names == _ONLY_DETAILS and self._restates_all(details := delta[first]):
            return self._keep_blocks(details)
        return self._read_copies(delta, names)

    def _append_reasoning(self, raw_kind: str, text: str) -> None:
        """Add reasoning that has no entry. It must not join a text that an entry vouches for."""
        if self.is_item_whole:
            self.close_current()
        self.stream.append(self._part(_REASONING, raw_kind), text)

    def _read_copies(self, delta: Json, names: list[str]) -> Reading:
        """Read reasoning that stands in several fields, or in entries. It counts once."""
        copies = [name for name in REASONING_FIELDS if name in names]
        raw_kind = copies[0] if copies else "reasoning_details"
        paths: list[FramePath] = [(name,) for name in copies]
        values = [delta[name] for name in copies]
        texts = [self._reasoning_text(name, delta[name]) for name in copies]
        details = []
        if "reasoning_details" in names:
            for detail in objects("reasoning_details", delta["reasoning_details"]):
                field = "summary" if detail.get("summary") else "text"
                details.append((detail, field, self._reasoning_text(field, detail.get(field))))
                values.append(detail.get(field))
            paths.append(("reasoning_details", 0, field))
        self._read_plain_copies(raw_kind, texts, details)
        repeats = [self._read_detail(*detail, raw_kind) for detail in details]
        is_one_text = type(values[0]) is str and values.count(values[0]) == len(values)
        return appended(*paths) if is_one_text and repeats in ([], [True]) else UNREPEATABLE

    def _read_plain_copies(
        self, raw_kind: str, texts: list[str], details: list[tuple[Json, str, str]]
    ) -> None:
        """Add each different plain text. If entries bring text, only report one that differs."""
        written = "".join([text for _, _, text in details])
        for text in dict.fromkeys(texts):
            if text and not written:
                self._append_reasoning(raw_kind, text)
            elif not _is_within(text, written):
                path = f"{DELTA_EXTRAS}.{raw_kind}"
                self.stream.lose(path, "conflicting_text", "the text of the details stands")

    def _restates_all(self, details: Any) -> bool:
        """Whether entries are thinking blocks with all the text that plain deltas have brought."""
        parts = self.texts.get(_REASONING)
        if not parts or parts[0].raw_kind == "reasoning_details":
            return False
        if type(details) is not list or not all(map(is_block, details)):
            return False
        text = "".join([written_text(detail.get("text")) for detail in details])
        # Stopping at a size that cannot match keeps the cost in step with the text's own.
        room = 8 * len(text)
        for part in parts:
            if (room := room - part.size) < 0:
                return False
        if not self.stream.keep_text:
            return bool(text) and matches_digests(parts, text)
        return bool(text) and _squeezed(text) == _squeezed("".join([part.text for part in parts]))

    def _keep_blocks(self, details: list[Json]) -> Reading:
        """Give each block whose text has been read already a part that holds only its state."""
        if len(details) == 1 and self._sums_up(written_text(details[0].get("text"))):
            self.detail, self.detail_field = (self.detail or {}) | details[0], "text"
            details = []
        self.stream.keep_frame()
        if details:
            self.close_current()
        # A block that was signed as it streamed must not return to its issuer twice.
        kept = {dumps(_seal(part.opaque)) for part in self.texts[_REASONING] if part.opaque}
        for detail in details:
            if dumps(_seal({"reasoning_details": [detail]})) in kept:
                continue
            self.close_current()
            self._part(_REASONING, "reasoning_details")
            self.detail, self.is_item_whole = detail.copy(), True
        return UNREPEATABLE

    def _read_detail(self, detail: Json, field: str, text: str, raw_kind: str) -> bool:
        """Apply an entry of `reasoning_details`. True means that a repeat would only append."""
        is_sealed = detail.get("signature") or detail.get("data")
        if not (text or is_sealed or unread(detail, _DETAIL_FIELDS)):
            return False
        if field == "summary" and detail.get("text") not in (None, "", text):
            self.stream.lose(f"{DETAIL_EXTRAS}.text", "conflicting_text", "the summary stands")
        earlier = self.current
        if self._begins_another(detail):
            self.close_current()
        elif self._may_restate(detail, raw_kind) and self._sums_up(text):
            text = ""
        part = self._part(_REASONING, raw_kind)
        is_repeat = self._join_entry(part, detail, field)
        if text:
            self.stream.append(part, text)
        if is_sealed:
            self._end_sealed(part, detail)
            return False
        return bool(text) and (is_repeat or part is not earlier)

    def _begins_another(self, detail: Json) -> bool:
        """Whether an entry cannot join the current one, which is signed or has other labels."""
        known = self.detail
        return known is not None and bool(known.get("signature") or _key(known) != _key(detail))

    def _join_entry(self, part: Part, detail: Json, field: str) -> bool:
        """Add an entry's fields, but for its text, to the part's. True means that none was new."""
        news = {k: v for k, v in detail.items() if v is not None and k not in ("text", "summary")}
        is_repeat = self.detail is not None and news.items() <= self.detail.items()
        if self.detail is None:
            self.detail = {} if detail.get(field) else self._late_signed(detail)
        if not is_repeat:
            self.stream.keep_frame()
            self.detail.update(news)
        if detail.get(field) or not part.size:
            self.detail_field = field
        return is_repeat

    def _end_sealed(self, part: Part, detail: Json) -> None:
        """Keep further text out of a part whose entry has brought a signature or encrypted data."""
        if detail.get("data"):
            self.close_current()
        elif part.size or detail.get("type") != "reasoning_opaque":
            # Only Copilot's signature, which has no entry of its own, may come before its text.
            self.is_item_whole = True

    def _may_restate(self, detail: Json, raw_kind: str) -> bool:
        """Whether an entry is of a kind that can have the whole text of the deltas before it.

        Some servers end plain deltas with such an entry, and a signed block may be whole as well.
        """
        if is_block(detail) and detail.get("signature"):
            return True
        return self.detail is None and raw_kind == "reasoning_details"

    def _sums_up(self, text: str) -> bool:
        """Whether a text is all that the current part holds. If it is, the part takes no more."""
        part = self.current
        if not text or part is None or part.kind is not _REASONING:
            return False
        extra = part.size - len(text.encode(errors="surrogatepass"))
        if extra not in (0, len(GAP)):
            return False
        if self.stream.keep_text:
            is_same = part.text in (text, GAP + text)
        else:
            is_same = matches_digests([part], text)
        if not is_same:
            return False
        self.has_gap, self.is_item_whole = extra > 0, True
        return True

    def _late_signed(self, detail: Json) -> Json:
        """The entry that a signature belongs to, taken from its closed part, or else `{}`."""
        earlier = self.unsigned
        if not (earlier and earlier.native and detail.get("signature")):
            return {}
        entry: Json = earlier.native["reasoning_details"][0]
        if _key(entry) != _key(detail):
            return {}
        earlier.native = self.unsigned = None
        return entry.copy()


def _key(detail: Json) -> tuple[Any, Any]:
    """The labels by which the fragments of one entry are known to belong together."""
    return detail.get("type"), detail.get("index")


def _seal(state: Json) -> list[Any]:
    """The signature and the encrypted data by which a reasoning part's state is known."""
    detail = state["reasoning_details"][0]
    return [detail.get("signature"), detail.get("data")]


def _is_within(text: str, written: str) -> bool:
    """Whether one text is part of another, apart from the white space that may part its items."""
    return text in written or _squeezed(text) in _squeezed(written)


def _squeezed(text: str) -> str:
    return "".join(text.split())
