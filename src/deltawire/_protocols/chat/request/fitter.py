"""Apply a profile to a Chat Completions body."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from typing import Any

from deltawire._base.enums import Json
from deltawire._core import dumps
from deltawire._model.requests.history import CallIds, Step
from deltawire._model.requests.media import marker
from deltawire._model.requests.neutral import Media, Path
from deltawire._protocols.chat.request.writer import as_file_part, attach
from deltawire._protocols.common.openai_fitter import OpenAIFitter

_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens")
_REASONING_FIELDS = ("reasoning_content", "reasoning")
_NO_FILE = {"type": "text", "text": marker(Media("file"))}
AFTER_RESULTS = "[tool results received]"


class ChatFitter(OpenAIFitter):
    media_types = ("image_url", "file", "document_url", "input_audio")
    effort_field = "reasoning_effort"
    schema_fields = ("response_format.json_schema.schema",)
    tool_schema_field = "function.parameters"

    def fit_history(self) -> None:
        rejected = [field.partition(".") for field in self.profile.rejected_fields]
        self._rejected_keys = [key for holder, _, key in rejected if holder == "messages" and key]
        self._moved: list[Json] = []  # the media of the current run of results
        self._attachments: dict[int, tuple[Json, list[Json]]] = {}  # each run's last, and media
        if isinstance(given := self.body.get("messages"), list):
            order: Iterable[int] = range(len(given))
            if self.may_be_unordered(_ids, given):
                order = self.call_order(given, "messages", _steps(given))
            messages = [
                self._message(given[i], ("messages", i)) if isinstance(given[i], dict) else given[i]
                for i in order
            ]
            messages = self.with_instructions_fitted(messages, "messages")
            self.body["messages"] = self._with_attachments(messages)

    def _with_attachments(self, messages: list[Any]) -> list[Any]:
        """Put the media that was taken from a run of results into a user message after it."""
        after = {id(result): moved for result, moved in self._attachments.values()}
        placed: list[Any] = []
        for message in messages:
            placed.append(message)
            if id(message) in after:
                placed.append({"role": "user", "content": after[id(message)]})
        return placed

    def part(self, part: Json, path: Path) -> Json:
        part, form = super().part(part, path), self.profile.file_part
        if part.get("type") == "file" and isinstance(file := part.get("file"), dict):
            if file.get("file_id") and not file.get("file_data") and form not in (None, "file"):
                self.report.note(path, "file_id", "the file is stored with another vendor")
                return _NO_FILE.copy()
            return as_file_part(file, self.profile) or part
        if part.get("type") != "document_url" or form in (None, "document_url"):
            return part
        url = str(part.get("document_url"))
        file = {"filename": part.get("document_name") or "document.pdf", "file_data": url}
        if form == "file" and not url.startswith("data:"):
            self.report.note(path, "media", "the target takes no file by URL")
            return _NO_FILE.copy()
        return as_file_part(file, self.profile) or {"type": "file", "file": file}

    def _parts(self, message: Json, path: Path) -> str | list[Any]:
        profile, parts = self.profile, []
        for index, part in enumerate(self.each(message["content"], path, self.part)):
            kind = part.get("type") if isinstance(part, dict) else None
            if kind == "thinking" and not profile.thinking_parts:
                self.report.note((path, index), "reasoning_dropped", "the server has no such part")
                continue
            if (
                kind in self.media_types
                and message.get("role") == "tool"
                and not profile.result_media
            ):
                self.report.note((path, index), "media_moved", "a tool message holds only text")
                part = {"type": "text", "text": attach(part, "attachment", self._moved)}
            parts.append(part)
        if not parts or (not profile.text_parts and all(map(_is_text, parts))):
            return self.text_of(parts, path)
        return parts

    def _message(self, message: Json, path: Path) -> Json:
        message = self.with_id(self.unmarked(message, path), "tool_call_id", path).copy()
        if message.get("role") != "tool":
            self._moved = []
        if isinstance(message.get("content"), list):
            message["content"] = self._parts(message, (path, "content"))
        if self._moved:
            self._attachments[id(self._moved)] = (message, self._moved)
        if self._rejected_keys:
            # The SDKs replay every field that they know, and such a server refuses even a null.
            for key in [key for key in message if message[key] is None and key != "content"]:
                del message[key]
        for key in self._rejected_keys:
            if message.pop(key, None):
                self.report.note((path, key), "hint_dropped", "the server rejects it")
        if calls := message.get("tool_calls"):
            message["tool_calls"] = self.each(
                calls, (path, "tool_calls"), lambda call, at: self.with_id(call, "id", at)
            )
        if message.get("role") == "assistant":
            self._reasoning(message, path)
        return message

    def _reasoning(self, message: Json, path: Path) -> None:
        replay, field = self.profile.reasoning_replay, self.profile.reasoning_field
        if replay is None and field == _REASONING_FIELDS[0]:
            return
        texts = {key: message.pop(key) for key in _REASONING_FIELDS if key in message}
        kept = (
            None if replay is False else texts.get(field) or next(filter(None, texts.values()), "")
        )
        for key, text in texts.items():
            if text and text != kept:
                self.report.note((path, key), "reasoning_dropped", "the profile does not replay it")
        if kept or (replay and message.get("tool_calls")):
            message[field] = kept

    def fit_limit(self) -> None:
        body, wanted = self.body, self.profile.max_tokens_field
        stated = [field for field in _LIMIT_FIELDS if body.get(field) is not None]
        if ceiling := self.profile.max_output_tokens:
            for field in stated:
                self.cap(field, ceiling)
        if wanted and stated and stated != [wanted]:
            limit = body[stated[-1]]
            if body[stated[0]] != limit:
                self.note(stated[0], "hint_dropped", "another field overrides it")
            for field in _LIMIT_FIELDS:
                body.pop(field, None)
            body[wanted] = limit

    def fit_dialect(self) -> None:
        profile, messages = self.profile, self.body.get("messages")
        if profile.thinking_field == "thinking":
            self._switch_thinking()
        if not isinstance(messages, list) or not all(isinstance(m, dict) for m in messages):
            return
        if not profile.json_schema and self.get("response_format.type") == "json_schema":
            self.body["messages"] = messages = self._with_schema_described(messages)
        if profile.unsigned_call_fields:
            self.body["messages"] = messages = [self._signed(message) for message in messages]
        if not profile.user_after_tool:
            self.body["messages"] = messages = self._bridged(messages)
        if not profile.several_prefills:
            self.body["messages"] = messages = self._with_one_prefill(messages)
        if profile.prefill_field and messages and messages[-1].get("role") == "assistant":
            self._prefill(messages)

    def _with_schema_described(self, messages: list[Json]) -> list[Json]:
        self.note(
            "response_format", "schema_not_enforced", "JSON mode, with the schema in the prompt"
        )
        schema = dumps(self.get(self.schema_fields[0]) or {}).decode()
        text = f"Answer in JSON that matches this schema: {schema}"
        self.body["response_format"] = {"type": "json_object"}
        if not messages or messages[0].get("role") != "system":
            return [{"role": "system", "content": text}, *messages]
        prompt = self.text_of(messages[0].get("content"), ("messages", 0, "content"))
        return [messages[0] | {"content": f"{prompt}\n\n{text}"}, *messages[1:]]

    def _switch_thinking(self) -> None:
        """Thinking is on until it is switched off, and rules out a forced call."""
        is_off = self.body.get("reasoning_effort") == "none"
        if not is_off and (self.choice() or ("auto",))[0] != "required":
            return
        if not is_off and self.get("thinking.type") != "disabled":
            self.note("tool_choice", "reasoning_setting", "a forced call rules out thinking")
        self.body.pop("reasoning_effort", None)
        self.body["thinking"] = {"type": "disabled"}

    def _signed(self, message: Json) -> Json:
        """The server signs only the first call of a turn, and checks only that one."""
        calls, fields = message.get("tool_calls"), self.profile.unsigned_call_fields
        if not (isinstance(calls, list) and calls and isinstance(calls[0], dict)):
            return message
        if all(map(calls[0].get, fields)):
            return message
        self.note("messages", "default_added", "an unsigned call was given a placeholder")
        return message | {"tool_calls": [calls[0] | deepcopy(dict(fields)), *calls[1:]]}

    def _bridged(self, messages: list[Json]) -> list[Json]:
        """Put inside a result, the user's words would count as a tool's, so a turn goes between."""
        bridged: list[Json] = []
        for message in messages:
            if message.get("role") == "user" and bridged and bridged[-1].get("role") == "tool":
                self.note("messages", "default_added", "an assistant's note follows tool results")
                bridged.append({"role": "assistant", "content": AFTER_RESULTS})
            bridged.append(message)
        return bridged

    def _with_one_prefill(self, messages: list[Json]) -> list[Json]:
        start = len(messages)
        while start and messages[start - 1].get("role") == "assistant":
            start -= 1
        fields = [item for message in messages[start:] for item in message.items() if item[1]]
        others = [(key, value) for key, value in fields if key not in ("role", "content")]
        # Where two have a value for one field, joining them would lose one.
        if len(messages) - start < 2 or len(dict(others)) < len(others):
            return messages
        self.note("messages", "prefill", "the closing assistant messages were joined")
        texts = [self.text_of(value, "messages") for key, value in fields if key == "content"]
        return [*messages[:start], dict(fields) | {"content": "\n\n".join(texts)}]

    def _prefill(self, messages: list[Json]) -> None:
        if self.profile.prefill_field == "prefix":
            # Such a server refuses a last assistant message without it, whatever was meant.
            if not messages[-1].get("prefix"):
                self.note("messages", "prefill", "the server continues the last message")
            self.body["messages"] = [*messages[:-1], messages[-1] | {"prefix": True}]
        elif self.request and self.request.vendor == "anthropic":
            self.body |= {"continue_final_message": True, "add_generation_prompt": False}


def _ids(messages: Any) -> CallIds:
    calls = [call["id"] for m in messages if "tool_calls" in m for call in m["tool_calls"] or ()]
    return calls, [m["tool_call_id"] for m in messages if "tool_call_id" in m]


def _steps(messages: list[Any]) -> Iterator[Step[int]]:
    """The calls and results of a history."""
    for index, message in enumerate(messages):
        if not isinstance(message, dict):
            continue
        if message.get("role") == "tool":
            yield message.get("tool_call_id"), index
        elif isinstance(calls := message.get("tool_calls"), list):
            yield from ((call.get("id"), None) for call in calls if isinstance(call, dict))


def _is_text(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == "text" and type(part.get("text")) is str
