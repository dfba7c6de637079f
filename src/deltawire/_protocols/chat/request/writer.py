"""Write the neutral request as a Chat Completions request.

A Chat turn has less structure than the neutral one. It is one assistant's message, with its text
ahead of its calls, and then one tool message for each result. A tool message holds only text, so a
result's media moves to a user message after the results:

    {"role": "tool", "tool_call_id": "a", "content": "[image 1 follows in the next user message]"}
    {"role": "user", "content": [{"type": "text", "text": "[image 1, from the tool results above]"},
                                 {"type": "image_url", ...}]}
"""

from collections.abc import Mapping
from typing import ClassVar

from deltawire._base.enums import Json
from deltawire._model.envelopes import LabelledEnvelope
from deltawire._model.requests.history import Turn
from deltawire._model.requests.media import file_as_text, marker, stand_in
from deltawire._model.requests.neutral import (
    Call,
    Content,
    Instruction,
    Media,
    Message,
    Path,
    Reasoning,
    as_parts,
)
from deltawire._model.requests.profile import Profile
from deltawire._protocols.chat.request.state import restore_details
from deltawire._protocols.common.openai_requests import OpenAIWriter
from deltawire._protocols.common.result_rules import attach

MAX_STOP_SEQUENCES = 4
_AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}


class ChatWriter(OpenAIWriter):
    sampling_fields = (
        "temperature",
        "top_p",
        "seed",
        "frequency_penalty",
        "presence_penalty",
        "logit_bias",
    )
    max_tools = 128
    settings: ClassVar[Mapping[str, str]] = {
        "messages": "items",
        "max_completion_tokens": "max_tokens",
        "n": "choices",
        "parallel_tool_calls": "parallel_calls",
        "reasoning.max_tokens": "thinking_budget",
        "reasoning_effort": "effort",
        "response_format": "output",
        "stream_options": "stream",
        "web_search_options": "hosted_tool",
    }

    @staticmethod
    def nest(kind: str, fields: Json) -> Json:
        return {"type": kind, kind: fields}

    @classmethod
    def limit_field(cls, profile: Profile) -> str:
        return profile.max_tokens_field or "max_completion_tokens"

    def write(self) -> Json:
        request = self.request
        body = self.opening()
        body["messages"] = self._messages()
        self.shared(body, ("verbosity", "store"))
        # OpenAI takes metadata only for a completion that it stores.
        if not body.get("store") and body.pop("metadata", None):
            self.note("metadata", "hint_dropped", "it needs store")
        if request.max_tokens is not None:
            body["max_completion_tokens"] = request.max_tokens
        if stop := self.stop(MAX_STOP_SEQUENCES):
            body["stop"] = stop
        if request.output:
            body["response_format"] = self.output_format(request.output)
        if effort := self.effort():
            body["reasoning_effort"] = effort
        if request.reasoning_summary:
            self.note("reasoning_summary", "reasoning_setting", "the target has no summaries")
        if request.stream:
            body["stream_options"] = {"include_usage": True}
        self.set_breakpoints(body)
        return body

    def takes_budget(self) -> bool:
        # OpenRouter takes an effort or a budget, but not both.
        return self.profile.thinking_field == "reasoning" and self.request.effort is None

    def last_block(self, body: Json) -> Json | None:
        last = body["messages"][-1] if body["messages"] else {}
        if not last.get("content"):
            return None
        if isinstance(last["content"], str):
            last["content"] = [_text(last["content"])]
        block: Json = last["content"][-1]
        return block

    def _messages(self) -> list[Json]:
        prompt, entries = self.history()
        messages = [self._instruction(item) for item in prompt + self.json_reminder()]
        for entry in entries:
            if type(entry) is Turn:
                self._assistant(entry, messages)
                if entry.results:
                    self._results(entry, messages)
            elif type(entry) is Message:
                content = self._content(entry.content, entry.path)
                messages.append({"role": "user", "content": content})
            else:
                messages.append(self._instruction(entry))
        return messages

    def _instruction(self, item: Instruction) -> Json:
        message = {"role": item.role, "content": self._content(item.content, item.path)}
        return self.traced(message, item)

    def _assistant(self, turn: Turn, messages: list[Json]) -> None:
        """Append the turn's one assistant's message, unless nothing of the turn can be sent."""
        texts: list[str] = []
        calls: list[Json] = []
        thoughts: list[Reasoning] = []
        for item in turn.items:
            if type(item) is Call:
                calls.append(self._call(item))
            elif type(item) is Message:
                if calls:
                    self.report.note(item.path, "reordered", "the text moved ahead of the calls")
                texts += self.assistant_texts(item)
            else:
                thoughts.append(item)
        content: str | list[Json] | None = None
        if texts:
            content = (
                texts[0] if len(texts) == 1 and type(texts[0]) is str else self._content(texts)
            )
        message: Json = {"role": "assistant", "content": content}
        if calls:
            message["tool_calls"] = calls
            if self.profile.reasoning_replay:
                # Servers that want it back reject a tool turn without the field.
                message[self.profile.reasoning_field] = ""
        if thoughts:
            self._reasoning(thoughts, message, turn)
        if not texts and not calls:
            if len(message) == 2:
                return
            message["content"] = ""
        messages.append(message)

    def _call(self, call: Call) -> Json:
        text = self.arguments_text(call)
        if call.freeform:
            return {"id": call.id, "type": "custom", "custom": {"name": call.name, "input": text}}
        function = {"name": call.name, "arguments": text}
        return {"id": call.id, "type": "function", "function": function}

    def _reasoning(self, thoughts: list[Reasoning], message: Json, turn: Turn) -> None:
        """Put the recipient's own state, and any reasoning text that it takes, on the message."""
        client_ids = self.names.client_ids
        calls = {
            client_ids.get(call["id"], call["id"]): call for call in message.get("tool_calls", ())
        }
        shown: list[Reasoning] = []
        for item in thoughts:
            state = self.own_state(item)
            if state is None:
                shown.append(item)
                continue
            if "reasoning_details" in state:
                restore_details(state["reasoning_details"], message)
            elif call := calls.get(state["call_id"]):
                call |= state["fields"] | call
            else:
                self.report.note(item.path, "reasoning_dropped", "its call is gone")
            is_carried = "reasoning_details" in state and not self.profile.reasoning_replay
            shown.append(Reasoning("", item.envelope, item.path) if is_carried else item)
        # Details hold the whole reasoning, so a model that has them back needs no text.
        if texts := self.replayed_texts(shown, None if "reasoning_details" in message else turn):
            message[self._reasoning_field(thoughts)] = "\n\n".join(texts)

    def _reasoning_field(self, thoughts: list[Reasoning]) -> str:
        """The field for replayed text: the profile's, or without its word the server's own."""
        if self.profile.reasoning_replay is None:
            for envelope in (item.envelope for item in thoughts):
                if isinstance(envelope, LabelledEnvelope) and self.recipient.owns(envelope):
                    # A client can forge an envelope, so its label names no other field.
                    return "reasoning" if envelope.label == "reasoning" else "reasoning_content"
        return self.profile.reasoning_field

    def _results(self, turn: Turn, messages: list[Json]) -> None:
        attachments: list[Json] = []
        marks = self.breakpoints.asked
        for result in turn.results:
            content: Content | list[Json] = result.content
            if result.is_error or marks or type(content) is not str:
                parts = as_parts(self.marked(result) if result.is_error else result.content)
                content = self._content(
                    [
                        part if isinstance(part, str) else self._attach(part, attachments)
                        for part in parts
                    ],
                    result.path,
                )
            messages.append({"role": "tool", "tool_call_id": result.call_id, "content": content})
        if attachments:
            messages.append({"role": "user", "content": attachments})

    def _attach(self, media: Media, attachments: list[Json]) -> str:
        """Move a result's media to `attachments`, and return the text that stays in its place."""
        part = self._media(media)
        if isinstance(part, str):
            return part
        self.report.note(media.path, "media_moved", "a tool message holds only text")
        return attach(part, media.kind, attachments)

    def _content(self, content: Content, path: Path = ()) -> str | list[Json]:
        if self.breakpoints.asked and (blocks := self.marked_parts(content, path)):
            return blocks
        if isinstance(content, str):
            return content
        if len(content) == 1 and isinstance(content[0], str):
            return str(content[0])
        parts = [part if isinstance(part, str) else self._media(part) for part in content if part]
        return [_text(part) if isinstance(part, str) else part for part in parts] or ""

    def part(self, part: str | Media) -> Json:
        written = part if isinstance(part, str) else self._media(part)
        return _text(written) if isinstance(written, str) else written

    def _media(self, media: Media) -> Json | str:
        """The part for some media, or the text that stands for it."""
        # The only file that OpenAI reads here is a PDF.
        if text := stand_in(media, self.profile, self.report) or file_as_text(media, self.report):
            return text
        if media.kind == "image":
            if url := media.as_url():
                detail = {"detail": media.detail} if media.detail not in (None, "auto") else {}
                return self.nest("image_url", {"url": url} | detail)
            return self.omitted(media, "the target takes no image by file id")
        if media.kind == "file":
            if media.file_id and self.profile.file_part not in (None, "file"):
                self.report.note(media.path, "file_id", "the file is stored with another vendor")
                return marker(media)
            if file := self.inline_file(media):
                return as_file_part(file, self.profile) or self.nest("file", file)
            if media.url and (linked := as_file_part({"file_data": media.url}, self.profile)):
                return linked
            return self.omitted(media, "the target takes no file by URL")
        media_type, data = media.inline() or ("", "")
        if media_type in _AUDIO_FORMATS:
            return self.nest("input_audio", {"data": data, "format": _AUDIO_FORMATS[media_type]})
        return self.omitted(media, "the target takes only inline WAV or MP3 audio")


def as_file_part(file: Json, profile: Profile) -> Json | None:
    """A file as the `document_url` or `image_url` part that the profile asks for, or None."""
    url = file.get("file_data")
    if isinstance(url, str) and profile.file_part == "document_url":
        name = {"document_name": file["filename"]} if file.get("filename") else {}
        return {"type": "document_url", "document_url": url, **name}
    if isinstance(url, str) and profile.file_part == "image_url":
        return {"type": "image_url", "image_url": {"url": url}}
    return None


def _text(text: str) -> Json:
    return {"type": "text", "text": str(text)}
