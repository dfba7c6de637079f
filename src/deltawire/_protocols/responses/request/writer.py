"""Write the neutral request as a Responses request.

Each neutral item becomes one item of `input`, and the first instruction goes in `instructions` if
it can. The client speaks another protocol and will never name a stored response, so `store` is
false unless it asks otherwise, and the reasoning state is asked for in `include`.
"""

from collections.abc import Mapping
from typing import ClassVar

from deltawire._base.enums import Json
from deltawire._model.requests.history import Turn
from deltawire._model.requests.media import stand_in
from deltawire._model.requests.neutral import Call, Content, Instruction, Media, Message, Path
from deltawire._protocols.common.openai_requests import OpenAIWriter

MIN_OUTPUT_TOKENS = 16


class ResponsesWriter(OpenAIWriter):
    sampling_fields = ("temperature", "top_p")
    freeform_tools = True
    is_strict_by_default = True
    settings: ClassVar[Mapping[str, str]] = {
        "input": "items",
        "instructions": "items",
        "conversation": "handle",
        "previous_response_id": "handle",
        "max_output_tokens": "max_tokens",
        "parallel_tool_calls": "parallel_calls",
        "reasoning": "effort",
        "reasoning.effort": "effort",
        "reasoning.summary": "reasoning_summary",
        "text": "output",
        "text.format": "output",
        "text.verbosity": "verbosity",
    }

    @staticmethod
    def nest(kind: str, fields: Json) -> Json:
        return {"type": kind, **fields}

    def write(self) -> Json:
        request = self.request
        body = self.opening()
        self._input(body)
        # Only this protocol stores a conversation unasked.
        body["store"] = False
        self.shared(body, ("verbosity", "store"))
        self.stop(0)
        if request.max_tokens is not None:
            body["max_output_tokens"] = max(request.max_tokens, MIN_OUTPUT_TOKENS)
            if request.max_tokens < MIN_OUTPUT_TOKENS:
                why = f"raised to {MIN_OUTPUT_TOKENS}, the target's lowest"
                self.note("max_tokens", "limit_changed", why)
        text = {"verbosity": body.pop("verbosity")} if "verbosity" in body else {}
        if request.output:
            text["format"] = self.output_format(request.output)
        if text:
            body["text"] = text
        self._reasoning(body)
        self.set_breakpoints(body)
        return body

    def _reasoning(self, body: Json) -> None:
        summary = self.request.reasoning_summary
        reasoning = {"effort": effort} if (effort := self.effort()) else {}
        # The client has no handle on stored reasoning, so it must carry the state itself.
        body["include"] = ["reasoning.encrypted_content"]
        if summary:
            reasoning["summary"] = summary
        if reasoning:
            body["reasoning"] = reasoning

    def _input(self, body: Json) -> None:
        prompt, entries = self.history()
        prompt += self.json_reminder()
        if prompt and (entries or prompt[1:]) and self._suits_instructions(prompt[0]):
            text = prompt.pop(0).content
            body["instructions"] = text if isinstance(text, str) else str(text[0])
        items: list[Json] = []
        for entry in (*prompt, *entries):
            if type(entry) is Turn:
                self._turn(entry, items)
                continue
            content = self._content(entry.content, entry.path)
            message = {"type": "message", "role": entry.role, "content": content}
            items.append(self.traced(message, entry) if type(entry) is Instruction else message)
        body["input"] = items

    def _suits_instructions(self, first: Instruction) -> bool:
        """Whether the first instruction can go in `instructions`, which is one unmarked text."""
        return (
            self.is_instructions(first.role)
            and (isinstance(first.content, str) or len(first.content) == 1)
            and not self.is_marked(first.content, first.path)
        )

    def is_instructions(self, role: str) -> bool:
        """Whether an opening plain text of this role belongs in the `instructions` field.

        In JSON mode it does not: that field is not searched for the word that the mode demands.
        """
        output = self.request.output
        return role == "system" and not (output and output.schema is None)

    def _turn(self, turn: Turn, items: list[Json]) -> None:
        """Append the items of an assistant's turn, and then its results."""
        freeform = set()
        start = len(items)
        for item in self.replayed(turn):
            if type(item) is Call:
                kind, key = "function_call", "arguments"
                if item.freeform:
                    kind, key = "custom_tool_call", "input"
                    freeform.add(item.id)
                text = self.arguments_text(item)
                items.append({"type": kind, "call_id": item.id, "name": item.name, key: text})
            elif type(item) is Message:
                for text in self.assistant_texts(item):
                    items.append({"type": "message", "role": "assistant", "content": str(text)})
            elif isinstance(item, str):
                section = {"type": "reasoning_text", "text": item}
                items.append({"type": "reasoning", "summary": [], "content": [section]})
            else:
                items.append(item)
        # OpenAI rejects reasoning that no message or call follows, as after a token limit.
        while turn.reasons and len(items) > start and items[-1]["type"] == "reasoning":
            items.pop()
            self.report.note(turn.items[-1].path, "reasoning_dropped", "nothing came of it")
        marks = self.breakpoints.asked
        for result in turn.results:
            call_id = result.call_id
            kind = "custom_tool_call_output" if call_id in freeform else "function_call_output"
            content = self.marked(result) if result.is_error else result.content
            is_plain = type(content) is str and not marks
            output = content if is_plain else self._content(content, result.path, in_result=True)
            items.append({"type": kind, "call_id": call_id, "output": output})

    def part(self, part: str | Media) -> Json:
        written = part if isinstance(part, str) else self._media(part, in_result=False)
        return {"type": "input_text", "text": str(written)} if isinstance(written, str) else written

    def _content(self, content: Content, path: Path, in_result: bool = False) -> str | list[Json]:
        if self.breakpoints.asked and (blocks := self.marked_parts(content, path)):
            return blocks
        if isinstance(content, str):
            return content
        if len(content) == 1 and isinstance(content[0], str):
            return content[0]
        parts = []
        for part in content:
            written = part if isinstance(part, str) else self._media(part, in_result)
            if not isinstance(written, str):
                parts.append(written)
            elif written:
                parts.append({"type": "input_text", "text": written})
        return parts or ""

    def _media(self, media: Media, in_result: bool) -> Json | str:
        """The part for some media, or the text that stands for it."""
        if text := stand_in(media, self.profile, self.report):
            return text
        if media.kind == "file":
            if file := self.inline_file(media):
                return self.nest("input_file", file)
            name = {"filename": media.filename} if media.filename else {}
            if media.url:
                return self.nest("input_file", {"file_url": media.url} | name)
        elif media.kind == "audio" and not in_result:
            return self.omitted(media, "the target takes audio only in tool results")
        elif (url := media.as_url()) or self.file_id(media):
            fields = {f"{media.kind}_url": url} if url else {"file_id": media.file_id}
            if media.kind == "image":
                fields["detail"] = media.detail or "auto"
            return self.nest(f"input_{media.kind}", fields)
        return self.omitted(media, "it has no data, URL or id")
