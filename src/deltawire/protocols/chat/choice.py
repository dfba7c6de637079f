"""The content of one Chat choice. Chat has no blocks, so a part ends where another kind begins."""

from binascii import a2b_base64
from typing import Any

from deltawire._core import Assembler, Part
from deltawire._json import dumps
from deltawire._vocabulary import PartKind, StopReason
from deltawire.protocols._reader import WHOLE_STOPS, Json
from deltawire.protocols.chat.calls import CallRouter

# Where in a delta the one appended string stands; there is a path for each copy of it.
Paths = tuple[tuple[str | int, ...], ...]

# Where `result.native` keeps the unknown fields of choices and of their deltas.
CHOICE_EXTRAS, DELTA_EXTRAS = EXTRAS = ("choices[]", "choices[].delta")

_TEXT, _REASONING = PartKind.TEXT, PartKind.REASONING
_CONTENT: Paths = (("content",),)
_THINKING: Paths = (("content", 0, "thinking", 0, "text"),)
_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")
_TEXT_FIELDS = (
    *[(name, _REASONING) for name in _REASONING_FIELDS],
    ("content", _TEXT),
    ("refusal", PartKind.REFUSAL),
)
_INERT = frozenset({"role", "index", "token_id"})
_UNLEARNABLE: Paths = ()
_ONLY_CONTENT, _ONLY_CALLS = ["content"], ["tool_calls"]


class Choice:
    __slots__ = (
        "audio",
        "calls",
        "current",
        "detail",
        "finished",
        "index",
        "natives",
        "raw_stop",
        "stop",
        "stream",
        "unsigned",
    )

    def __init__(self, stream: Assembler, index: int) -> None:
        self.stream = stream
        self.index = index
        self.current: Part | None = None
        self.detail: Json | None = None  # the `reasoning_details` entry of the current part
        self.unsigned: Part | None = None  # closed reasoning whose signature may still come
        self.audio: Part | None = None
        self.natives: dict[tuple[str, type], Part] = {}
        self.calls: CallRouter | None = None
        self.finished = False
        self.stop = StopReason.STOP
        self.raw_stop: str | None = None

    def read_delta(self, delta: Json) -> Paths | None:
        """Apply a delta. Return the paths of its text, if appending that is all it does."""
        if type(delta) is not dict:
            raise TypeError("a delta must be an object")
        names = []
        for name in delta:
            if delta[name] and name not in _INERT:
                names.append(name)
        if not names:
            return None
        paths: Paths | None
        if names == _ONLY_CONTENT:
            paths = self._read_content(delta["content"])
        elif names == _ONLY_CALLS:
            paths = self._read_calls(delta["tool_calls"])
        else:
            paths = self._read_fields(delta, names)
        if self.finished and paths is not None:
            self.stream.quirk("content_after_finish")
            self.finished = False
        return paths

    def read_message(self, message: Json) -> None:
        """Apply a whole message, or what it adds to the deltas before it."""
        calls = message.get("tool_calls") or ()
        if self.current or self.calls:
            self.stream.quirk("message_restated")
            message = self._news_in(message)
            if self.calls:
                known = self.calls.by_id
                calls = [call for call in calls if known and call.get("id") not in (*known, None)]
        self.read_delta({**message, "tool_calls": None} if "tool_calls" in message else message)
        for call in calls:
            self._router().read_whole(call)

    def _news_in(self, message: Json) -> Json:
        news = {}
        own = [part for part in self.stream.parts if part.choice == self.index]
        self.stream.reserve(len(own))
        for name, kind in _TEXT_FIELDS:
            whole, parts = message.get(name), [part for part in own if part.kind is kind]
            if isinstance(whole, str) and whole and (self.stream.keep_text or not parts):
                said = "".join([part.text for part in parts])
                if whole.startswith(said):
                    news[name] = whole[len(said) :]
                else:
                    self.stream.quirk("text_differs_in_done")
        return news

    def read_logprobs(self, logprobs: Any) -> bool:
        if not isinstance(logprobs, dict):
            entries = [logprobs]
        elif "content" in logprobs or "refusal" in logprobs:
            entries = logprobs.get("content") or logprobs.get("refusal") or []
        else:
            entries = [logprobs] if any(logprobs.values()) else []
        if entries:
            last_call = self.calls and self.calls.last()
            self.stream.add_logprobs(self.current or last_call or self._part(_TEXT), entries)
        return bool(entries)

    def settle(self) -> tuple[StopReason, str | None]:
        """Close the choice at the end of a completed stream, and say why it stopped."""
        self.close_current()
        stop = self.stop
        if self.calls is None:
            return StopReason.STOP if stop is StopReason.TOOL_CALLS else stop, self.raw_stop
        if (
            self.calls.settle(stop not in WHOLE_STOPS, self.raw_stop is None)
            and stop is StopReason.STOP
        ):
            if self.raw_stop:
                self.stream.quirk("stop_with_tool_calls")
            stop = StopReason.TOOL_CALLS
        return stop, self.raw_stop

    def close_current(self) -> None:
        part, detail = self.current, self.detail
        if part is None:
            return
        if detail is not None:
            if part.size and "data" not in detail:
                detail[_text_field(detail)] = part.text
            part.native = {"reasoning_details": [detail]}
            if detail.get("signature") or detail.get("data"):
                part.opaque = part.native
            self.unsigned = None if part.opaque else part
        self.stream.close(part)
        self.current = self.detail = None

    def _part(self, kind: PartKind, raw_kind: str = "content") -> Part:
        part = self.current
        if part is None or part.kind is not kind:
            self.close_current()
            part = self.current = self.stream.open(kind, raw_kind, None, self.index)
        return part

    def _router(self) -> CallRouter:
        if self.calls is None:
            self.close_current()
            self.calls = CallRouter(self.stream, self.index)
        return self.calls

    def _read_fields(self, delta: Json, names: list[str]) -> Paths | None:
        found: list[Paths] = []
        if reasoning := [name for name in names if name in _ALL_REASONING_FIELDS]:
            found.append(self._read_reasoning(delta, reasoning))
            if len(reasoning) == len(names):
                return found[0]
        for name, read in _READERS:
            if name in names:
                found.append(read(self, delta[name]))
        for name in names:
            if name not in _KNOWN_FIELDS and self._keep_field(name, delta[name]):
                found.append(_UNLEARNABLE)
        if not found:
            return None
        return found[0] if len(found) == 1 else _UNLEARNABLE

    def _read_content(self, content: Any) -> Paths:
        if type(content) is not list:
            self.stream.append(self._part(_TEXT), content)
            return _CONTENT
        self.stream.quirk("content_as_parts")
        paths = _UNLEARNABLE
        for entry in content:
            kind, thinking = entry.get("type"), entry.get("thinking")
            if kind == "text":
                if text := entry.get("text"):
                    self.stream.append(self._part(_TEXT), text)
                    paths = (("content", 0, "text"),)
            elif kind == "thinking":
                for piece in thinking if type(thinking) is list else [{"text": thinking}]:
                    if text := piece.get("text"):
                        self.stream.append(self._part(_REASONING, "thinking"), text)
                        paths = _THINKING if len(thinking) == 1 else _UNLEARNABLE
            else:
                self._keep_field("content", [entry])
        return paths if len(content) == 1 else _UNLEARNABLE

    def _read_refusal(self, text: str) -> Paths:
        self.stream.append(self._part(PartKind.REFUSAL, "refusal"), text)
        return (("refusal",),)

    def _read_reasoning(self, delta: Json, names: list[str]) -> Paths:
        copies = [name for name in _REASONING_FIELDS if name in names]
        raw_kind = copies[0] if copies else "reasoning_details"
        paths: Paths = tuple([(name,) for name in copies])
        texts = [delta[name] for name in copies]
        details = delta.get("reasoning_details") or ()
        written = [text for detail in details if (text := detail.get(_text_field(detail)))]
        if not written:
            for text in dict.fromkeys(texts):
                self.stream.append(self._part(_REASONING, raw_kind), text)
        for detail in details:
            self._read_detail(detail, raw_kind)
        if details:
            if len(details) > 1 or not written or details[0].get("signature"):
                return _UNLEARNABLE
            paths += (("reasoning_details", 0, _text_field(details[0])),)
        return paths if len({*texts, *written}) == 1 else _UNLEARNABLE

    def _read_detail(self, detail: Json, raw_kind: str) -> None:
        field = _text_field(detail)
        text = detail.get(field)
        if not (text or detail.get("signature") or detail.get("data")):
            return
        known, current = self.detail, self.current
        if known is None or known.get("signature") or _key(known) != _key(detail):
            if known is not None:
                self.close_current()
            elif text and raw_kind == "reasoning_details" and current and current.text == text:
                # The entry only sums up the reasoning that plain deltas have brought.
                text = text if current.kind is not _REASONING else None
            known = {} if detail.get(field) else self._late_signed(detail)
        part = self._part(_REASONING, raw_kind)
        news = {
            name: value for name, value in detail.items() if name != field and value is not None
        }
        if self.detail is None or not news.items() <= known.items():
            self.stream.keep_frame()
            self.stream.forget_shapes()
            self.detail = known | news
        if text:
            self.stream.append(part, text)
        if detail.get("data"):
            self.close_current()

    def _late_signed(self, detail: Json) -> Json:
        """Take over the entry that a signature belongs to, if its part has already closed."""
        earlier = self.unsigned
        if not (earlier and earlier.native and detail.get("signature")):
            return {}
        entry: Json = earlier.native["reasoning_details"][0]
        if _key(entry) != _key(detail):
            return {}
        earlier.native = self.unsigned = None
        return entry

    def _read_calls(self, fragments: list[Json]) -> Paths:
        router = self._router()
        for fragment in fragments:
            field = router.read(fragment)
        if len(fragments) > 1 or field is None:
            return _UNLEARNABLE
        return (("tool_calls", 0, *field),)

    def _read_legacy_call(self, function: Json) -> Paths:
        self.stream.quirk("legacy_function_call")
        learnable = self._router().read({"index": 0, "function": function})
        return (("function_call", "arguments"),) if learnable else _UNLEARNABLE

    def _read_annotations(self, annotations: list[Any]) -> Paths:
        if type(annotations) is not list:
            raise TypeError("annotations must be a list")
        part = self._part(_TEXT)
        for annotation in annotations:
            self.stream.annotate(part, annotation)
        return _UNLEARNABLE

    def _read_audio(self, audio: Json) -> Paths:
        stream = self.stream
        if self.audio is None:
            self.audio = stream.open(PartKind.AUDIO, "audio", None, self.index)
        labels = {name: audio[name] for name in ("id", "expires_at") if name in audio}
        self.audio.native = (self.audio.native or {}) | labels
        if transcript := audio.get("transcript"):
            stream.append(self.audio, transcript)
        if data := audio.get("data"):
            stream.add_audio(self.audio, a2b_base64(data))
        return (("audio", "transcript"),) if list(audio) == ["transcript"] else _UNLEARNABLE

    def _add_native(self, name: str, value: list[Any] | Json) -> None:
        """One part gathers a field's values, since some servers send it in every delta."""
        stream, key = self.stream, (name, type(value))
        if key not in self.natives:
            self.natives[key] = stream.open(PartKind.NATIVE, name, None, self.index)
            self.natives[key].native = {name: type(value)()}
        if stream.keep_text:
            stream.reserve(len(dumps(value)) + 256)
            gathered = self.natives[key].native[name]
            (gathered.extend if isinstance(value, list) else gathered.update)(value)

    def _keep_field(self, name: str, value: Any) -> bool:
        """Keep a field that has no neutral form. True means that it is content, not a label."""
        stream = self.stream
        if isinstance(value, list | dict):
            self._add_native(name, value)
            return True
        values = stream.native.setdefault(DELTA_EXTRAS, {}).setdefault(name, [])
        if values[-1:] != [value]:
            if stream.keep_text or not values:
                stream.reserve((64 if values else 512) + len(name) + len(str(value)))
            else:
                values.clear()
            values.append(value)
            stream.forget_shapes()
        return False


def _text_field(detail: Json) -> str:
    return "summary" if "summary" in detail else "text"


def _key(detail: Json) -> tuple[Any, Any]:
    return detail.get("type"), detail.get("index")


# In the order that their parts take when one delta has several.
_READERS = (
    ("content", Choice._read_content),
    ("refusal", Choice._read_refusal),
    ("annotations", Choice._read_annotations),
    ("audio", Choice._read_audio),
    ("tool_calls", Choice._read_calls),
    ("function_call", Choice._read_legacy_call),
)
_ALL_REASONING_FIELDS = frozenset({*_REASONING_FIELDS, "reasoning_details"})
_KNOWN_FIELDS = _ALL_REASONING_FIELDS | {name for name, _ in _READERS}
