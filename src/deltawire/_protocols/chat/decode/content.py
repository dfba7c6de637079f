"""The parts of one Chat choice. Chat has no blocks, so a part ends where another kind begins."""

from binascii import a2b_base64
from typing import Any

from deltawire._base.enums import Json, PartKind
from deltawire._base.errors import MalformedReply, wrong_type
from deltawire._core import Assembler, Part, dumps, list_of, unread
from deltawire._model.replies.decoder import as_object
from deltawire._model.result import GAP
from deltawire._protocols.chat.decode.calls import CallRouter
from deltawire._protocols.chat.decode.reasoning import (
    AFTER,
    FIRST_CHARACTERS,
    INSIDE,
    START,
    ThinkTags,
    are_blocks,
    as_detail,
    is_block,
)
from deltawire._protocols.chat.decode.values import (
    DELTA_EXTRAS,
    DETAIL_EXTRAS,
    UNLEARNABLE,
    UNLESS_TAG,
    Paths,
    as_text,
    is_blank,
    objects,
)
from deltawire._protocols.common.bookkeeping import CHAT_DETAIL, CHAT_PART

_TEXT, _REASONING, _REFUSAL = PartKind.TEXT, PartKind.REASONING, PartKind.REFUSAL
_CONTENT: Paths = (("content",),)
_THINKING: Paths = (*_CONTENT, UNLESS_TAG)
_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")
TEXT_FIELDS = {
    **dict.fromkeys(_REASONING_FIELDS, _REASONING),
    "content": _TEXT,
    "refusal": _REFUSAL,
}
# For each type of entry in a `content` list: the field with its text, and the kind of that text.
_ENTRY_TYPES = {
    "text": ("text", _TEXT),
    "output_text": ("text", _TEXT),
    "thinking": ("thinking", _REASONING),
    "refusal": ("refusal", _REFUSAL),
}
_DETAIL_FIELDS = frozenset({"text", "summary", "signature", "data", *CHAT_DETAIL})
_AUDIO_FIELDS = frozenset({"id", "expires_at", "transcript", "data"})
_LOGPROB_FIELDS = frozenset({"content", "refusal"})
_NUMBERS = frozenset({int, float, bool})
_ONLY_CONTENT, _ONLY_CALLS, _ONLY_DETAILS = ["content"], ["tool_calls"], ["reasoning_details"]


def is_filled(name: str, value: Any) -> bool:
    """Whether a delta's field that is no text, list or null holds more than a placeholder."""
    if value:
        return type(value) is not dict or name == "content" or not is_blank(value)
    # The tokens "0" and "false" may come parsed. Elsewhere those values mean "none".
    return type(value) in _NUMBERS and (
        name == "content" or (name in _REASONING_FIELDS and value is not False)
    )


class Content:
    """Turns deltas into parts.

    A reading method returns the paths of the text if it only appended that, None if it did
    nothing, and otherwise `UNLEARNABLE`.
    """

    __slots__ = (
        "audio",
        "calls",
        "current",
        "detail",
        "detail_field",
        "has_gap",
        "index",
        "is_item_whole",
        "natives",
        "seeks_tag",
        "stream",
        "tags",
        "texts",
        "unsigned",
    )

    def __init__(self, stream: Assembler, index: int, think_tags: bool) -> None:
        self.stream = stream
        self.index = index
        self.seeks_tag = think_tags  # until the text is past any opening `<think>` block
        self.tags: ThinkTags | None = None
        self.current: Part | None = None
        self.texts: dict[PartKind, list[Part]] = {}
        self.detail: Json | None = None  # the `reasoning_details` entry of the current part
        self.detail_field = "text"  # where that entry holds its text
        self.has_gap = False  # the part begins with a blank line that is not in that entry
        self.is_item_whole = False  # that entry has signed or restated the part's text
        self.unsigned: Part | None = None  # closed reasoning whose signature may still come
        self.audio: Part | None = None
        self.natives: dict[tuple[str, type], Part] = {}
        self.calls: CallRouter | None = None

    def read(self, delta: Json, names: list[str]) -> Paths | None:
        """Apply the named fields of a delta."""
        if names == _ONLY_CONTENT:
            return self._read_content(delta["content"])
        if names == _ONLY_CALLS:
            return self._read_calls(delta["tool_calls"])
        if _ALL_REASONING_FIELDS.issuperset(names):
            return self._read_reasoning(delta, names)
        return self._read_several(delta, names)

    def _read_several(self, delta: Json, names: list[str]) -> Paths | None:
        if not _OTHER_STATE_FIELDS.isdisjoint(names) and (respelled := _as_details(delta, names)):
            self.read(*respelled)
            return UNLEARNABLE
        found: list[Paths | None] = []
        if reasoning := [name for name in names if name in _ALL_REASONING_FIELDS]:
            found.append(self._read_reasoning(delta, reasoning))
        for name, read in _READERS:
            if name in names:
                found.append(read(self, delta[name]))
        for name in names:
            if name not in _KNOWN_FIELDS:
                found.append(self._keep(name, delta[name]))
        return _combined(found)

    def read_logprobs(self, logprobs: Any) -> bool:
        """Attach logprobs to the latest part, and say whether there were any."""
        if type(logprobs) is not dict or _LOGPROB_FIELDS.isdisjoint(logprobs):
            entries = [] if is_blank(logprobs) else [logprobs]
        else:
            entries = list_of(logprobs.get("content")) + list_of(logprobs.get("refusal"))
            if unread(logprobs, _LOGPROB_FIELDS):
                self.stream.lose("choices[].logprobs", "logprobs", "it has unknown fields")
        if entries:
            last_call = self.calls and self.calls.last()
            self.stream.add_logprobs(self.current or last_call or self._part(_TEXT), entries)
        return bool(entries)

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

    def release(self) -> None:
        """Hand on what was held back as the possible beginning of a tag."""
        if self.tags and self.tags.held:
            self._append_split(self.tags, *self.tags.release())

    def router(self) -> CallRouter:
        """The choice's calls. The first of them ends the text before it."""
        if self.calls is None:
            if self.tags or self.current:
                self.release()
                self.close_current()
            self.calls = CallRouter(self.stream, self.index)
        return self.calls

    def _part(self, kind: PartKind, raw_kind: str = "content") -> Part:
        part = self.current
        if part is None or part.kind is not kind:
            if part is not None:
                self.close_current()
            part = self.current = self.stream.open(kind, raw_kind, None, self.index)
            parts = self.texts.setdefault(kind, [])
            if parts and not parts[-1].size:
                parts.pop()
            parts.append(part)
        return part

    def _append(self, kind: PartKind, raw_kind: str, value: Any, *path: str | int) -> Paths | None:
        if text := as_text(value):
            if kind is _TEXT and self.seeks_tag and self._read_tagged(text):
                return UNLEARNABLE
            self.stream.append(self._part(kind, raw_kind), text)
            return (path,) if text is value else UNLEARNABLE
        return None

    def _read_tagged(self, text: str) -> bool:
        """Take text that may hold a tag. False leaves it unread."""
        if (tags := self.tags) is None:
            if text[0] not in FIRST_CHARACTERS:
                self.seeks_tag = False
                return False
            tags = self.tags = ThinkTags()
        reasoning, answer = tags.split(text)
        if not tags.parts and tags.place in (INSIDE, AFTER):
            self.stream.quirk("think_tags")
            self.close_current()
            tags.parts.append(self._part(_REASONING))
        self._append_split(tags, reasoning, answer)
        return True

    def _append_split(self, tags: ThinkTags, reasoning: str, answer: str) -> None:
        if reasoning:
            if (part := self._part(_REASONING)) is not tags.parts[-1]:
                tags.parts.append(part)
            self.stream.append(part, reasoning)
        if answer:
            self.stream.append(self._part(_TEXT), answer)
        self.seeks_tag = tags.place in (START, INSIDE)

    def _read_content(self, content: Any) -> Paths | None:
        if type(content) is str:
            if self.seeks_tag and self._read_tagged(content):
                is_inside = self.tags and self.tags.place is INSIDE and not self.tags.held
                return _THINKING if is_inside else UNLEARNABLE
            self.stream.append(self._part(_TEXT), content)
            return _CONTENT
        return self._read_entries(content)

    def _read_entries(self, content: Any) -> Paths | None:
        entries = content if type(content) is list else [content]
        # Anything but typed entries is an answer that the server has parsed.
        kinds = [as_object(entry).get("type") for entry in entries]
        if not any(type(k) is str and (entries is content or k in _ENTRY_TYPES) for k in kinds):
            self.stream.quirk("content_as_json")
            return self._append(_TEXT, "content", content, "content")
        self.stream.quirk("content_as_parts")
        paths = _combined([self._read_entry(entry) for entry in entries])
        return UNLEARNABLE if paths and (entries is not content or len(entries) > 1) else paths

    def _read_entry(self, entry: Any) -> Paths | None:
        label = as_object(entry).get("type")
        if type(label) is not str or label not in _ENTRY_TYPES:
            return self._keep("content", [entry])
        field, kind = _ENTRY_TYPES[label]
        raw_kind, value = "content" if kind is _TEXT else label, entry.get(field)
        found = [self._keep_rest("content[]", entry, field)]
        if type(value) is not list:
            return _combined([*found, self._append(kind, raw_kind, value, "content", 0, field)])
        # Mistral nests a list of text entries in a thinking entry.
        for at, piece in enumerate(value):
            text = self._unwrap(f"content[].{field}[]", piece)
            paths = self._append(kind, raw_kind, text, "content", 0, field, 0, "text")
            is_plain = not at and piece == {"type": "text", "text": text}
            found.append(paths if is_plain else UNLEARNABLE)
        return _combined(found)

    def _unwrap(self, path: str, value: Any) -> Any:
        """Some gateways wrap each piece of text in an object."""
        for field in ("text", "content"):
            if type(value) is dict and field in value:
                self._keep_rest(path, value, field)
                return value[field]
        return value

    def _read_refusal(self, refusal: Any) -> Paths | None:
        return self._append(_REFUSAL, "refusal", refusal, "refusal")

    def _reasoning_text(self, name: str, value: Any) -> str:
        if type(value) is str:
            return value
        pieces = value if type(value) is list else [value]
        return "".join([as_text(self._unwrap(name, piece)) for piece in pieces])

    def _read_reasoning(self, delta: Json, names: list[str]) -> Paths:
        first = names[0]
        if len(names) == 1 and first in _REASONING_FIELDS and type(delta[first]) is str:
            self._append_reasoning(first, delta[first])
            return ((first,),)
        if names == _ONLY_DETAILS and self._restates_all(details := delta[first]):
            return self._keep_blocks(details)
        return self._read_copies(delta, names)

    def _append_reasoning(self, raw_kind: str, text: str) -> None:
        """Add reasoning that has no entry. It must not join a text that an entry vouches for."""
        if self.is_item_whole:
            self.close_current()
        self.stream.append(self._part(_REASONING, raw_kind), text)

    def _read_copies(self, delta: Json, names: list[str]) -> Paths:
        """Servers send the same reasoning in up to four fields at once. It counts once."""
        copies = [name for name in _REASONING_FIELDS if name in names]
        raw_kind = copies[0] if copies else "reasoning_details"
        paths: Paths = tuple([(name,) for name in copies])
        values = [delta[name] for name in copies]
        texts = dict.fromkeys([self._reasoning_text(name, delta[name]) for name in copies])
        details = []
        if "reasoning_details" in names:
            for detail in objects("reasoning_details", delta["reasoning_details"]):
                field = "summary" if detail.get("summary") else "text"
                details.append((detail, field, self._reasoning_text(field, detail.get(field))))
                values.append(detail.get(field))
            paths += (("reasoning_details", 0, field),)
        written = "".join([text for _, _, text in details])
        for text in texts:
            if text and not written:
                self._append_reasoning(raw_kind, text)
            elif not _is_within(text, written):
                path = f"{DELTA_EXTRAS}.{raw_kind}"
                self.stream.lose(path, "conflicting_text", "the text of the details stands")
        repeats = [self._read_detail(*detail, raw_kind) for detail in details]
        is_one_text = type(values[0]) is str and values.count(values[0]) == len(values)
        return paths if is_one_text and repeats in ([], [True]) else UNLEARNABLE

    def _restates_all(self, details: Any) -> bool:
        """Whether entries are thinking blocks with all the text that plain deltas have brought."""
        parts = self.texts.get(_REASONING)
        if not parts or parts[0].raw_kind == "reasoning_details":
            return False
        if type(details) is not list or not all(map(is_block, details)):
            return False
        text = "".join([as_text(detail.get("text")) for detail in details])
        # Stopping at a size that cannot match keeps the cost in step with the text's own.
        room = 8 * len(text)
        for part in parts:
            if (room := room - part.size) < 0:
                return False
        return bool(text) and _squeezed(text) == _squeezed("".join([part.text for part in parts]))

    def _keep_blocks(self, details: list[Json]) -> Paths:
        """Give each block whose text has been read already a part that holds only its state."""
        if len(details) == 1 and self._sums_up(as_text(details[0].get("text"))):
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
        return UNLEARNABLE

    def _read_detail(self, detail: Json, field: str, text: str, raw_kind: str) -> bool:
        """Apply an entry of `reasoning_details`. True means that a repeat would only append."""
        is_sealed = detail.get("signature") or detail.get("data")
        if not (text or is_sealed or unread(detail, _DETAIL_FIELDS)):
            return False
        if field == "summary" and detail.get("text") not in (None, "", text):
            self.stream.lose(f"{DETAIL_EXTRAS}.text", "conflicting_text", "the summary stands")
        news = {k: v for k, v in detail.items() if v is not None and k not in ("text", "summary")}
        known, earlier = self.detail, self.current
        if known is not None and (known.get("signature") or _key(known) != _key(detail)):
            self.close_current()
        elif self._may_restate(detail, raw_kind) and self._sums_up(text):
            text = ""
        part = self._part(_REASONING, raw_kind)
        is_repeat = self.detail is not None and news.items() <= self.detail.items()
        if self.detail is None:
            self.detail = {} if detail.get(field) else self._late_signed(detail)
        if not is_repeat:
            self.stream.keep_frame()
            self.detail.update(news)
        if detail.get(field) or not part.size:
            self.detail_field = field
        if text:
            self.stream.append(part, text)
        if detail.get("data"):
            self.close_current()
        elif is_sealed and (part.size or detail.get("type") != "reasoning_opaque"):
            # Only Copilot's signature, which has no entry of its own, may come before its text.
            self.is_item_whole = True
        return bool(text) and not is_sealed and (is_repeat or part is not earlier)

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
        if part.text not in (text, GAP + text):
            return False
        self.has_gap, self.is_item_whole = part.text != text, True
        return True

    def _late_signed(self, detail: Json) -> Json:
        """Take over the entry that a signature belongs to, if its part has already closed."""
        earlier = self.unsigned
        if not (earlier and earlier.native and detail.get("signature")):
            return {}
        entry: Json = earlier.native["reasoning_details"][0]
        if _key(entry) != _key(detail):
            return {}
        earlier.native = self.unsigned = None
        return entry.copy()

    def _read_calls(self, value: Any) -> Paths | None:
        fragments = objects("tool_calls", value)
        router = self.calls or self.router()
        if len(fragments) == 1:
            paths = router.read(fragments[0])
            return (("tool_calls", 0, *paths[0]),) if paths else paths
        found = [*map(router.read, fragments)]
        return UNLEARNABLE if found.count(None) < len(found) else None

    def _read_legacy_call(self, function: Any) -> Paths | None:
        self.stream.quirk("legacy_function_call")
        paths = self.router().read({"index": 0, "function": function})
        return (("function_call", "arguments"),) if paths else paths

    def _read_annotations(self, annotations: Any) -> Paths:
        if type(annotations) is not list:
            raise wrong_type("annotations", annotations)
        part = self._part(_TEXT)
        for annotation in annotations:
            self.stream.annotate(part, annotation)
        return UNLEARNABLE

    def _read_audio(self, audio: Any) -> Paths:
        stream = self.stream
        if type(audio) is not dict:
            raise wrong_type("audio", audio)
        if self.audio is None:
            self.audio = stream.open(PartKind.AUDIO, "audio", None, self.index)
        labels = {name: audio[name] for name in ("id", "expires_at") if name in audio}
        self.audio.native = (self.audio.native or {}) | labels
        for name, value in unread(audio, _AUDIO_FIELDS).items():
            self._keep_label(f"audio.{name}", value)
        if transcript := as_text(audio.get("transcript")):
            stream.append(self.audio, transcript)
        if data := audio.get("data"):
            try:
                sound = a2b_base64(data)
            except (TypeError, ValueError):
                raise MalformedReply("a frame's audio is not base64") from None
            stream.add_audio(self.audio, sound)
        return (("audio", "transcript"),) if audio == {"transcript": transcript} else UNLEARNABLE

    def _keep(self, name: str, value: Any) -> Paths | None:
        """Keep a field with no neutral form. A list or object is content; the rest are labels."""
        if not isinstance(value, (list, dict)):
            return self._keep_label(name, value)
        # One part gathers a field's values, since some servers send it in every delta.
        stream, key = self.stream, (name, type(value))
        if key not in self.natives:
            # It is an aside: a field such as `token_ids` does not show that a call has ended.
            self.natives[key] = stream.open(PartKind.NATIVE, name, None, self.index, True)
            self.natives[key].native = {name: type(value)()}
        if stream.keep_text:
            stream.reserve(len(dumps(value)) + 256)
            gathered = self.natives[key].native[name]
            (gathered.extend if isinstance(value, list) else gathered.update)(value)
        return UNLEARNABLE

    def _keep_rest(self, path: str, entry: Json, field: str) -> Paths | None:
        """Keep the fields that stand beside an entry's text."""
        rest = [name for name in entry if name != field and name not in CHAT_PART and entry[name]]
        return _combined([self._keep_label(f"{path}.{name}", entry[name]) for name in rest])

    def _keep_label(self, name: str, value: Any) -> Paths | None:
        """Keep each value that a field takes in turn. A shape cannot repeat a change of value."""
        stream = self.stream
        values = stream.native.setdefault(DELTA_EXTRAS, {}).setdefault(name, [])
        if values[-1:] == [value]:
            return None
        changed = bool(values)
        if stream.keep_text or not values:
            stream.reserve((64 if values else 512) + len(name) + len(dumps(value)))
        else:
            values.clear()
        values.append(value)
        return UNLEARNABLE if changed else None


def _combined(found: list[Paths | None]) -> Paths | None:
    done = [paths for paths in found if paths is not None]
    return None if not done else done[0] if len(done) == 1 else UNLEARNABLE


def _key(detail: Json) -> tuple[Any, Any]:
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


def _as_details(delta: Json, names: list[str]) -> tuple[Json, list[str]] | None:
    """A delta and its names, with another server's reasoning state as `reasoning_details`.

    Returns None if the delta has that field already, or if the state is in no known form.
    """
    if "reasoning_details" in names:
        return None
    if "reasoning_opaque" in names:
        # Copilot signs its reasoning in this field, which travels on as a detail of that type.
        read = {"reasoning_opaque"}
        details = [{"type": "reasoning_opaque", "signature": delta["reasoning_opaque"]}]
    elif are_blocks(blocks := delta["thinking_blocks"]):
        read, details = {"thinking_blocks"}, [*map(as_detail, blocks)]
        # LiteLLM repeats the blocks here. That copy would reach the client with no issuer's name.
        copies = as_object(delta.get("provider_specific_fields"))
        if copies.get("thinking_blocks") == blocks:
            rest = unread(copies, frozenset(read))
            delta = delta | {"provider_specific_fields": rest}
            if not rest:
                read.add("provider_specific_fields")
    else:
        return None
    names = [name for name in names if name not in read]
    return delta | {"reasoning_details": details}, [*names, "reasoning_details"]


# In the order that their parts take when one delta has several.
_READERS = (
    ("content", Content._read_content),
    ("refusal", Content._read_refusal),
    ("annotations", Content._read_annotations),
    ("audio", Content._read_audio),
    ("tool_calls", Content._read_calls),
    ("function_call", Content._read_legacy_call),
)
_ALL_REASONING_FIELDS = frozenset({*_REASONING_FIELDS, "reasoning_details"})
_OTHER_STATE_FIELDS = frozenset({"reasoning_opaque", "thinking_blocks"})
_KNOWN_FIELDS = _ALL_REASONING_FIELDS | {name for name, _ in _READERS}
