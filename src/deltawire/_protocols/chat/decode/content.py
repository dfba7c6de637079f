"""The fields of one Chat choice's deltas, and the parts that they become.

Chat has no blocks, so a part ends where another kind begins. These deltas make three parts:

    {"reasoning_content": "Hm."}
    {"content": "Let me look."}
    {"tool_calls": [{"index": 0, "id": "a", "function": {"name": "ls", "arguments": "{}"}}]}

One delta may fill several fields. They are then read in the order in which a model writes them:
reasoning, text, refusal, annotations, audio, calls. `content` itself may be a string, a list of
typed entries or JSON that the server has parsed, and may open with a `<think>` block.

No field is skipped. An unknown list or object becomes a native part, and an unknown scalar is
kept in `result.native`. Reasoning is read in `runs.py`, and calls are in `calls.py`.
"""

from binascii import a2b_base64
from typing import Any

from deltawire._base.enums import Json, PartKind
from deltawire._base.errors import MalformedReply, wrong_type
from deltawire._core import Assembler, Part, dumps, list_of, unread
from deltawire._model.replies.decoder import as_object
from deltawire._protocols.chat.decode.calls import CallRouter
from deltawire._protocols.chat.decode.readings import (
    IDLE,
    UNREPEATABLE,
    Reading,
    appended,
    combined,
    varied,
)
from deltawire._protocols.chat.decode.reasoning import (
    AFTER,
    FIRST_CHARACTERS,
    INSIDE,
    START,
    ThinkTags,
    as_details,
    may_open,
)
from deltawire._protocols.chat.decode.runs import REASONING_FIELDS, Runs
from deltawire._protocols.chat.decode.values import (
    is_blank,
    keep_label,
    keep_rest,
    objects,
    unwrapped,
    written_text,
)

_TEXT, _REASONING, _REFUSAL = PartKind.TEXT, PartKind.REASONING, PartKind.REFUSAL
_CONTENT = appended(("content",))
# Inside a `<think>` block, whose end may come, by the first character of its closing tag. A shape
# can look out only for one in ASCII.
_THINKING = {first: varied(_CONTENT, unless=first) for first in "<["}
TEXT_FIELDS = {
    **dict.fromkeys(REASONING_FIELDS, _REASONING),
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
_AUDIO_FIELDS = frozenset({"id", "expires_at", "transcript", "data"})
_LOGPROB_FIELDS = frozenset({"content", "refusal"})
_NUMBERS = frozenset({int, float, bool})
_ONLY_CONTENT, _ONLY_CALLS = ["content"], ["tool_calls"]


def is_filled(name: str, value: Any) -> bool:
    """Whether a delta's field that is no text, list or null holds more than a placeholder."""
    if value:
        return type(value) is not dict or name == "content" or not is_blank(value)
    # The tokens "0" and "false" may come parsed. Elsewhere those values mean "none".
    return type(value) in _NUMBERS and (
        name == "content" or (name in REASONING_FIELDS and value is not False)
    )


class ChoiceContent(Runs):
    """Turns the deltas of one choice into parts."""

    __slots__ = ("audio", "calls", "natives", "seeks_tag", "tags")

    def __init__(self, stream: Assembler, index: int, think_tags: bool) -> None:
        Runs.__init__(self, stream, index)
        self.seeks_tag = think_tags  # until the text is past any opening `<think>` block
        self.tags: ThinkTags | None = None
        self.audio: Part | None = None
        self.natives: dict[tuple[str, type], Part] = {}  # by an unknown field's name and type
        self.calls: CallRouter | None = None

    def read(self, delta: Json, names: list[str]) -> Reading:
        """Apply the named fields of a delta."""
        if names == _ONLY_CONTENT:
            return self._read_content(delta["content"])
        if names == _ONLY_CALLS:
            return self._read_calls(delta["tool_calls"])
        if _ALL_REASONING_FIELDS.issuperset(names):
            return self._read_reasoning(delta, names)
        return self._read_several(delta, names)

    def _read_several(self, delta: Json, names: list[str]) -> Reading:
        """Apply a delta that has several kinds of field, or a rare one."""
        if not _OTHER_STATE_FIELDS.isdisjoint(names) and (respelled := as_details(delta, names)):
            self.read(*respelled)
            return UNREPEATABLE
        found: list[Reading] = []
        if reasoning := [name for name in names if name in _ALL_REASONING_FIELDS]:
            found.append(self._read_reasoning(delta, reasoning))
        for name, read in _READERS:
            if name in names:
                found.append(read(self, delta[name]))
        for name in names:
            if name not in _KNOWN_FIELDS:
                found.append(self._keep(name, delta[name]))
        return combined(found)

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

    def release(self) -> None:
        """Append the text that was held back because it might be the beginning of a tag."""
        if self.tags and self.tags.held:
            self._append_split(self.tags, *self.tags.release())

    def router(self) -> CallRouter:
        """The router of the choice's calls. Making it, for the first call, ends the open run."""
        if self.calls is None:
            if self.tags or self.current:
                self.release()
                self.close_current()
            self.calls = CallRouter(self.stream, self.index)
        return self.calls

    def _append(self, kind: PartKind, raw_kind: str, value: Any, *path: str | int) -> Reading:
        """Add a value's text to the run of its kind. `path` is where the value stands."""
        if text := written_text(value):
            if kind is _TEXT and self.seeks_tag and self._read_tagged(text):
                return UNREPEATABLE
            self.stream.append(self._part(kind, raw_kind), text)
            return appended(path) if text is value else UNREPEATABLE
        return IDLE

    def _read_tagged(self, text: str) -> bool:
        """Append text that may hold a `<think>` tag. False means that the caller must do so."""
        if (tags := self.tags) is None:
            if text[0] not in FIRST_CHARACTERS or not may_open(text):
                self.seeks_tag = False
                return False
            tags = self.tags = ThinkTags()
        reasoning, answer = tags.split(text)
        if not tags.parts and tags.state in (INSIDE, AFTER):
            self.stream.quirk("think_tags")
            self.close_current()
            tags.parts.append(self._part(_REASONING))
        self._append_split(tags, reasoning, answer)
        return True

    def _append_split(self, tags: ThinkTags, reasoning: str, answer: str) -> None:
        """Append the reasoning and the answer into which `tags` has split a text."""
        if reasoning:
            if (part := self._part(_REASONING)) is not tags.parts[-1]:
                tags.parts.append(part)
            self.stream.append(part, reasoning)
        if answer:
            self.stream.append(self._part(_TEXT), answer)
        self.seeks_tag = tags.state in (START, INSIDE)

    def _read_content(self, content: Any) -> Reading:
        if type(content) is str:
            if self.seeks_tag and self._read_tagged(content):
                if (tags := self.tags) and tags.state is INSIDE and not tags.held:
                    return _THINKING.get(tags.closing[0], UNREPEATABLE)
                return UNREPEATABLE
            self.stream.append(self._part(_TEXT), content)
            return _CONTENT
        return self._read_entries(content)

    def _read_entries(self, content: Any) -> Reading:
        """Apply a `content` that is not a string."""
        entries = content if type(content) is list else [content]
        # Anything but typed entries is an answer that the server has parsed.
        kinds = [as_object(entry).get("type") for entry in entries]
        if not any(type(k) is str and (entries is content or k in _ENTRY_TYPES) for k in kinds):
            self.stream.quirk("content_as_json")
            return self._append(_TEXT, "content", content, "content")
        self.stream.quirk("content_as_parts")
        reading = combined([self._read_entry(entry) for entry in entries])
        is_first_of_list = entries is content and len(entries) == 1  # as the entry's path assumes
        return reading if is_first_of_list or reading is IDLE else UNREPEATABLE

    def _read_entry(self, entry: Any) -> Reading:
        """Apply one typed entry of a `content` list."""
        label = as_object(entry).get("type")
        if type(label) is not str or label not in _ENTRY_TYPES:
            return self._keep("content", [entry])
        field, kind = _ENTRY_TYPES[label]
        raw_kind, value = "content" if kind is _TEXT else label, entry.get(field)
        found = [keep_rest(self.stream, "content[]", entry, field)]
        if type(value) is not list:
            return combined([*found, self._append(kind, raw_kind, value, "content", 0, field)])
        # Mistral nests a list of text entries in a thinking entry.
        for at, piece in enumerate(value):
            text = unwrapped(self.stream, f"content[].{field}[]", piece)
            reading = self._append(kind, raw_kind, text, "content", 0, field, 0, "text")
            is_plain = not at and piece == {"type": "text", "text": text}
            found.append(reading if is_plain else UNREPEATABLE)
        return combined(found)

    def _read_refusal(self, refusal: Any) -> Reading:
        return self._append(_REFUSAL, "refusal", refusal, "refusal")

    def _read_calls(self, value: Any) -> Reading:
        fragments = objects("tool_calls", value)
        router = self.calls or self.router()
        if len(fragments) == 1:
            return router.read(fragments[0])
        return IDLE if combined([*map(router.read, fragments)]) is IDLE else UNREPEATABLE

    def _read_legacy_call(self, function: Any) -> Reading:
        self.stream.quirk("legacy_function_call")
        reading = self.router().read({"index": 0, "function": function})
        return appended(("function_call", "arguments")) if reading.paths else reading

    def _read_annotations(self, annotations: Any) -> Reading:
        if type(annotations) is not list:
            raise wrong_type("annotations", annotations)
        part = self._part(_TEXT)
        for annotation in annotations:
            self.stream.annotate(part, annotation)
        return UNREPEATABLE

    def _read_audio(self, audio: Any) -> Reading:
        stream = self.stream
        if type(audio) is not dict:
            raise wrong_type("audio", audio)
        if self.audio is None:
            self.audio = stream.open(PartKind.AUDIO, "audio", None, self.index)
        labels = {name: audio[name] for name in ("id", "expires_at") if name in audio}
        self.audio.native = (self.audio.native or {}) | labels
        for name, value in unread(audio, _AUDIO_FIELDS).items():
            keep_label(self.stream, f"audio.{name}", value)
        if transcript := written_text(audio.get("transcript")):
            stream.append(self.audio, transcript)
        if data := audio.get("data"):
            try:
                sound = a2b_base64(data)
            except (TypeError, ValueError):
                raise MalformedReply("a frame's audio is not base64") from None
            stream.add_audio(self.audio, sound)
        is_bare = audio == {"transcript": transcript}
        return appended(("audio", "transcript")) if is_bare else UNREPEATABLE

    def _keep(self, name: str, value: Any) -> Reading:
        """Keep a field with no neutral form. A list or object is content; the rest are labels."""
        if not isinstance(value, (list, dict)):
            return keep_label(self.stream, name, value)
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
        return UNREPEATABLE


# In the order that their parts take when one delta has several.
_READERS = (
    ("content", ChoiceContent._read_content),
    ("refusal", ChoiceContent._read_refusal),
    ("annotations", ChoiceContent._read_annotations),
    ("audio", ChoiceContent._read_audio),
    ("tool_calls", ChoiceContent._read_calls),
    ("function_call", ChoiceContent._read_legacy_call),
)
_ALL_REASONING_FIELDS = frozenset({*REASONING_FIELDS, "reasoning_details"})
_OTHER_STATE_FIELDS = frozenset({"reasoning_opaque", "thinking_blocks"})
_KNOWN_FIELDS = _ALL_REASONING_FIELDS | {name for name, _ in _READERS}
