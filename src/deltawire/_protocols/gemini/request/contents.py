"""Read the `contents` of a Gemini request into neutral items.

- The SDK's chats store each chunk of a reply as a content of its own. So a run of the model's
  contents is one turn, and its pieces of text are joined.
- A call needs no id, and some clients give every call its tool's name as one. A result then answers
  the first open call of its name, or of any if no call has that name. The pair is given an id.
- Another protocol's state comes back on the first call or the last text. Its issuer wants it ahead
  of the turn's output, so it goes there.
- A hosted tool's work becomes text once the user has gone on, as in the other protocols.
"""

import re
from collections import deque
from collections.abc import Collection, Iterator
from functools import cache
from hashlib import blake2s
from typing import TypeVar

from deltawire._base.enums import Json
from deltawire._core import dumps, loads
from deltawire._model.envelopes import Envelope, is_sealed
from deltawire._model.requests.media import PDF, marker, type_in_url
from deltawire._model.requests.neutral import (
    Call,
    CallResult,
    Item,
    Media,
    Message,
    Path,
    Reasoning,
    Scope,
)
from deltawire._model.requests.policy import LossReport
from deltawire._model.requests.state import open_envelope
from deltawire._model.wrapped_envelopes import unwrap
from deltawire._protocols.common.tool_fields import VendorReader, hosted_as_text
from deltawire._protocols.gemini.signatures import SIGNATURE, is_placeholder
from deltawire._protocols.gemini.spelling import both, field, key_of, objects

HOSTED_PARTS = both("executableCode", "codeExecutionResult", "toolCall", "toolResponse")
_FUNCTION_PARTS = both("functionCall", "functionResponse")
_MARKS = ("thought", SIGNATURE)
_PART_HINTS = (
    *("mediaResolution", "mediaProcessing", "partMetadata", "videoMetadata", "speechMetadata"),
    *("documentMetadata", "spreadsheetMetadata", "audioMetadata", "imageMetadata"),
)
_NO_CONTENT = both("text", *_MARKS, *_PART_HINTS)
# Older clients give results the role `function`.
_ROLES = ("user", "model", "function")
_FILES_API = "https://generativelanguage.googleapis.com/"


T = TypeVar("T")

_spellings = cache(both)


class LooseReader(VendorReader):
    """Each method takes a field's name in camel case. Paths have the client's own spelling."""

    protocol = "gemini"
    vendor = "google"

    def optional(self, source: Json, name: str, kind: type[T], path: Path) -> T | None:
        return self.maybe(source, key_of(source, name), kind, path)

    def required(self, source: Json, name: str, kind: type[T], path: Path) -> T:
        return self.need(source, key_of(source, name), kind, path)

    def child(self, source: Json, name: str, path: Path) -> tuple[Json, Path]:
        """The object in a field, which is empty if there is none, and its path."""
        key = key_of(source, name)
        return self.maybe(source, key, dict, path) or {}, (path, key)

    def children(self, source: Json, name: str, path: Path) -> Iterator[tuple[Json, Path]]:
        """Each object in a field's list, with its path. A lone object stands for a list."""
        key = key_of(source, name)
        if isinstance(value := source.get(key), dict):
            return iter([(value, (path, key))])
        return self.objects([] if value is None else value, (path, key))

    def strings(self, source: Json, name: str, path: Path) -> list[str]:
        """The strings in a field's list. A lone string stands for a list."""
        key = key_of(source, name)
        lone = source.get(key)
        values = [lone] if isinstance(lone, str) else self.maybe(source, key, list, path) or []
        return self.only_strings(values, (path, key))

    def number(self, source: Json, name: str, path: Path, is_whole: bool) -> float | None:
        """A number. Any may come as a text, and an integer as a float, as the SDK's `topK` does."""
        key = key_of(source, name)
        value = source.get(key)
        if isinstance(value, str) and re.fullmatch(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?", value):
            value = loads(value)
        if is_whole and isinstance(value, float) and value.is_integer():
            return int(value)
        if value is None or type(value) is int or (isinstance(value, float) and not is_whole):
            return value
        raise self.report.malformed((path, key), "an integer" if is_whole else "a number", value)

    def rest(self, source: Json, path: Path, *read: str, hints: Collection[str] = ()) -> None:
        """Report the fields of an object other than those that were `read`."""
        if not (known := _spellings(*read)).issuperset(source):
            self.report.unread(source, known, path, _spellings(*hints))


class _ModelTurn:
    """The items of one turn of the model, while its parts are read."""

    def __init__(self, is_finished: bool) -> None:
        self.items: list[Item] = []
        self.states: list[Item] = []
        self.pieces: list[str] = []  # of the last item's text
        self.is_finished = is_finished  # whether a content of the user's follows

    def add_text(self, text: str, is_thought: bool, path: Path) -> None:
        if not (self.pieces and is_thought == (type(self.items[-1]) is Reasoning)):
            self.add(Reasoning("", None, path) if is_thought else Message("assistant", "", path))
        self.pieces.append(text)

    def add(self, item: Item) -> None:
        self._end_text()
        self.items.append(item)

    def finish(self) -> list[Item]:
        """All the items, with the states after the opening thoughts, which are their summaries."""
        self._end_text()
        items = self.items
        at = next((i for i, item in enumerate(items) if type(item) is not Reasoning), len(items))
        return [*items[:at], *self.states, *items[at:]]

    def _end_text(self) -> None:
        if self.pieces and type(last := self.items[-1]) is Reasoning:
            last.text = "".join(self.pieces)
        elif self.pieces and type(last) is Message:
            last.content = "".join(self.pieces)
        self.pieces = []


def _hosted(part: Json) -> str | None:
    """The key under which a part holds a hosted tool's work. The SDK's dumps have null ones too."""
    return next((key for key in part if key in HOSTED_PARTS and part[key] is not None), None)


def _evident_type(uri: str) -> str:
    """The type of a link that states none, if its extension shows media that others fetch too."""
    found = type_in_url(uri) or ""
    return found if found.startswith(("image/", PDF)) else ""


class ContentsReader(LooseReader):
    """The half of the reader that concerns the conversation."""

    def __init__(self, report: LossReport) -> None:
        super().__init__(report)
        # Of the latest turn with calls: the ids of those without a result, all, and each tool's.
        self._open: set[str] = set()
        self._ids: deque[str] = deque()
        self._ids_by_name: dict[str, deque[str]] = {}
        self._is_answering = False
        self._repeats: dict[str, int] = {}  # how often each made-up id has been wanted

    def system_instruction(self, body: Json) -> None:
        key = key_of(body, "systemInstruction")
        if isinstance(text := body.get(key), str):
            return self.instruction(text, "system", Scope.GLOBAL, key)
        content, path = self.child(body, key, ())
        parts: list[str | Media] = []
        for source, at in self.children(content, "parts", path):
            self.part(source, at, parts)
        self.rest(content, path, "parts", "role")
        return self.instruction(parts, "system", Scope.GLOBAL, key)

    def contents(self, body: Json) -> None:
        self.request.paths["items"] = "contents"
        if body.get("contents") is None:
            raise self.report.malformed("contents", "an array", None)
        turn: _ModelTurn | None = None
        contents = [
            (c, at, self._is_models(c, at)) for c, at in self.children(body, "contents", ())
        ]
        last_said = next((at for at in reversed(range(len(contents))) if not contents[at][2]), 0)
        for position, (content, path, is_models) in enumerate(contents):
            if is_models:
                turn = turn or _ModelTurn(position < last_said)
                for source, at in self.children(content, "parts", path):
                    self._model_part(source, at, turn)
            else:
                self.items += turn.finish() if turn else ()
                turn = None
                self._user_content(content, path)
            self.rest(content, path, "role", "parts")
        self.items += turn.finish() if turn else ()

    def _is_models(self, content: Json, path: Path) -> bool:
        """Whether a content is the model's. Calls and results say so, whatever role they have."""
        role = (self.maybe(content, "role", str, path) or "").lower()
        if role not in _ROLES and role:
            raise self.report.malformed((path, "role"), "one of user, model", role)
        parts = objects(content.get("parts"))
        if role == "model":
            return not (parts and field(parts[0], "functionResponse"))
        return not role and any(field(part, "functionCall") for part in parts)

    def _user_content(self, content: Json, path: Path) -> None:
        """Add a user's items. A run of text and media is one item."""
        self._is_answering = True
        parts: list[str | Media] = []
        for source, at in self.children(content, "parts", path):
            if len(source) == 1 and type(text := source.get("text")) is str and not parts:
                parts = [text]
                self.items.append(Message("user", parts, at))
            elif field(source, "functionResponse") is not None:
                self._result(*self.child(source, "functionResponse", at))
                self.rest(source, at, "functionResponse", *_MARKS, hints=_PART_HINTS)
                parts = []
            else:
                opens_run = not parts
                self.part(source, at, parts)
                if opens_run and parts:
                    self.items.append(Message("user", parts, at))
        if not content.get("parts"):
            self.items.append(Message("user", "", path))

    def _model_part(self, source: Json, path: Path, turn: _ModelTurn) -> None:
        if field(source, "functionCall") is not None:
            turn.add(self._call(*self.child(source, "functionCall", path)))
            self.rest(source, path, "functionCall", *_MARKS, hints=_PART_HINTS)
        elif turn.is_finished and not HOSTED_PARTS.isdisjoint(source) and (key := _hosted(source)):
            work = self.need(source, key, dict, path) | {"type": key}
            turn.add(Message("assistant", hosted_as_text(work, (path, key), self.report), path))
            self.rest(source, path, key, *_MARKS, hints=_PART_HINTS)
        else:
            parts: list[str | Media] = []
            self.part(source, path, parts)
            for part in filter(None, parts):
                if isinstance(part, str):
                    turn.add_text(part, bool(source.get("thought")), path)
                else:
                    turn.add(Message("assistant", [part], path))
        signature = self.optional(source, SIGNATURE, str, path)
        if signature and not is_placeholder(signature):
            turn.states += self._states(signature, (path, key_of(source, SIGNATURE)))

    def _states(self, signature: str, path: Path) -> list[Item]:
        """The reasoning state in a signature, which is Google's own or carries envelopes."""
        if (sealed := unwrap(signature)) is None:
            own = Envelope(self.protocol, self.protocol, {SIGNATURE: signature})
            return [Reasoning("", own, path)]
        opened = [
            open_envelope(text if is_sealed(text) else "", path, self.report) for text in sealed
        ]
        return [Reasoning("", envelope, path) for envelope in opened if envelope]

    def _call(self, call: Json, path: Path) -> Call:
        if self._is_answering:
            self._open, self._ids, self._ids_by_name = set(), deque(), {}
            self._is_answering = False
        name = self.need(call, "name", str, path)
        arguments = self.maybe(call, "args", dict, path) or {}
        call_id = self.maybe(call, "id", str, path)
        if not call_id or call_id in self._open:
            call_id = self._made_up_id(name)
            self.report.note(path, "default_added", f"the call's id is {call_id}")
        self._open.add(call_id)
        self._ids.append(call_id)
        self._ids_by_name.setdefault(name, deque()).append(call_id)
        self.rest(call, path, "id", "name", "args")
        return Call(call_id, name, arguments, path)

    def _made_up_id(self, name: str) -> str:
        """An id that depends only on earlier calls, so that it is the same in the next request."""
        self._repeats[name] = count = self._repeats.get(name, 0) + 1
        seed = f"{count} {name}".encode(errors="replace")
        return f"call_{blake2s(seed, digest_size=12).hexdigest()}"

    def _answered(self, call_id: str | None, name: str) -> str:
        """The id of the call that a result answers. One that answers none keeps its own."""
        if call_id not in self._open:
            waiting = self._ids_by_name.get(name) or (deque() if call_id else self._ids)
            while waiting and waiting[0] not in self._open:
                waiting.popleft()
            call_id = waiting[0] if waiting else call_id
        self._open.discard(call_id or name)
        return call_id or name

    def _result(self, source: Json, path: Path) -> None:
        call_id, name = self.maybe(source, "id", str, path), self.maybe(source, "name", str, path)
        response = self.maybe(source, "response", dict, path) or {}
        # Google reads `output` and `error` so, and any other object as the output itself.
        is_error = len(response) == 1 and bool(response.get("error"))
        value = response["error"] if is_error else response
        if len(response) == 1 and "output" in response:
            value = response["output"]
        text = value if isinstance(value, str) else dumps(value).decode()
        media: list[str | Media] = []
        for part, at in self.children(source, "parts", path):
            self.part(part, at, media)
        content = [*([text] if response and text else []), *media] if media else text
        self.items.append(CallResult(self._answered(call_id, name or ""), content, is_error, path))
        if field(source, "willContinue"):
            self.report.note(path, "constraint", "a result ends its call here")
        self.rest(
            source, path, "id", "name", "response", "parts", "willContinue", hints=("scheduling",)
        )

    def part(self, source: Json, path: Path, parts: list[str | Media]) -> None:
        """Add a text or media to `parts`, or report a part that only Gemini has."""
        kinds = [key for key in source if key not in _NO_CONTENT and source[key] is not None]
        text = self.maybe(source, "text", str, path)
        if text is not None:
            parts.append(text)
        if name := next((n for n in ("inlineData", "fileData") if field(source, n)), None):
            parts.append(self._media(*self.child(source, name, path), name == "inlineData"))
        elif not HOSTED_PARTS.isdisjoint(kinds):
            return self.report.note(path, "hosted_tool", "a part of a hosted tool's work")
        elif not _FUNCTION_PARTS.isdisjoint(kinds):
            raise self.report.malformed(path, "a part that this role can hold", source)
        elif kinds and text is None:
            return self.report.note(path, "native_item", "a part of an unknown kind")
        return self.rest(source, path, "text", name or "text", *_MARKS, hints=_PART_HINTS)

    def _media(self, source: Json, path: Path, is_inline: bool) -> str | Media:
        uri = "" if is_inline else self.required(source, "fileUri", str, path)
        media_type = (self.optional(source, "mimeType", str, path) or _evident_type(uri)).lower()
        media = Media("file", media_type=media_type or None, path=path)
        if media_type.startswith("image/"):
            media.kind = "image"
        elif media_type.startswith("audio/"):
            media.kind = "audio"
        media.filename = self.optional(source, "displayName", str, path)
        if is_inline:
            # The SDK writes the URL-safe alphabet, which no other vendor reads.
            data = self.need(source, "data", str, path).replace("-", "+").replace("_", "/")
            media.data = data + "=" * (-len(data) % 4)
        elif uri.startswith(("http://", "https://")) and not uri.startswith(_FILES_API):
            media.url = uri
        else:
            media.file_id = uri
        self.rest(source, path, "mimeType", "displayName", "data" if is_inline else "fileUri")
        # A link with no type is a page or a YouTube video, which Google alone fetches.
        if media_type.startswith("video/") or (media.url and not media_type):
            self.report.note(path, "media", "only Gemini takes video, or a link without a type")
            return marker(media)
        return media
