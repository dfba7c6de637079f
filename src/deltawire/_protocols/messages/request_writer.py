"""Write the neutral request as a Messages request."""

from base64 import b64decode
from collections.abc import Mapping
from typing import ClassVar

from deltawire._core import loads
from deltawire._model.requests.depth import check_depth
from deltawire._model.requests.history import Turn
from deltawire._model.requests.neutral import (
    Call,
    Content,
    Instruction,
    Json,
    Media,
    Message,
    OutputFormat,
    Path,
    Scope,
    Tool,
)
from deltawire._model.requests.numbers import may_hold_float, report_rounding
from deltawire._model.requests.policy import quoted
from deltawire._model.requests.profile import MIN_THINKING_BUDGET
from deltawire._model.requests.schemas import enforceable
from deltawire._model.requests.writer import RequestWriter
from deltawire._protocols.common.schema_rules import unenforced_by_anthropic

_MEDIA_TYPES = {
    "image": ("image/jpeg", "image/png", "image/gif", "image/webp"),
    "file": ("application/pdf",),
}


class MessagesWriter(RequestWriter):
    vendor = "anthropic"
    unenforced = staticmethod(unenforced_by_anthropic)
    id_characters = "word"
    id_max_length = 1 << 16  # none is known
    sampling_fields = ()
    efforts = ("none", "low", "medium", "high", "xhigh", "max")
    turn_instructions = True
    freeform_tools = None
    settings: ClassVar[Mapping[str, str]] = {
        "messages": "items",
        "system": "items",
        "container": "handle",
        "metadata": "safety_identifier",
        "output_config": "output",
        "output_config.effort": "effort",
        "output_config.format": "output",
        "stop_sequences": "stop",
        "thinking": "effort",
        "tool_choice.disable_parallel_tool_use": "parallel_calls",
    }

    def write(self) -> Json:
        request = self.request
        body = self.opening()
        body["max_tokens"] = request.max_tokens
        if request.max_tokens is None:
            body["max_tokens"] = default = self.profile.default_max_tokens
            self.note("max_tokens", "default_added", f"max_tokens is {default}")
        self._conversation(body)
        self._tools(body)
        if request.stop:
            body["stop_sequences"] = list(request.stop)
        body |= self.sampling()
        if body.get("temperature", 0) > 1:
            body["temperature"] = 1
            self.note("temperature", "sampling", "lowered to 1, the target's highest")
        user_hint = "safety_identifier" if "safety_identifier" in request.hints else "user"
        if hints := self.hints((user_hint,)):
            body["metadata"] = {"user_id": hints[user_hint]}
        config = self._thinking(body)
        if request.output and (form := self._output_format(request.output)):
            config["format"] = form
        if config:
            body["output_config"] = config
        if request.stream:
            body["stream"] = True
        return body

    def _thinking(self, body: Json) -> Json:
        """Set `thinking`, and give the effort's share of `output_config`."""
        request, mode = self.request, self.profile.thinking or "adaptive"
        effort, budget = self.effort(), request.thinking_budget
        thinking: Json | None = None
        if effort == "none":
            body["thinking"] = {"type": "disabled"}
        elif effort or request.thinking or budget is not None:
            if mode == "adaptive":
                thinking = {"type": "adaptive"}
                if budget is not None:
                    self.note("thinking_budget", "reasoning_setting", "thinking is adaptive")
            elif mode == "budget":
                thinking = self._budget(effort, body)
            else:
                setting = "thinking" if budget is None else "thinking_budget"
                self.note(setting, "reasoning_setting", "the profile has no thinking")
        if thinking:
            body["thinking"] = thinking
        if request.reasoning_summary and thinking:
            thinking["display"] = "summarized"
        elif request.reasoning_summary:
            self.note("reasoning_summary", "reasoning_setting", "thinking was not switched on")
        return {"effort": effort} if effort and thinking and mode == "adaptive" else {}

    def _budget(self, effort: str | None, body: Json) -> Json | None:
        budget, setting = self.request.thinking_budget, "thinking_budget"
        if budget is None:
            budget = self.profile.thinking_budgets.get(effort or "")
            setting = "effort" if effort else "thinking"
        if budget is None:
            self.note(setting, "reasoning_setting", "the profile gives no budget for it")
        elif not MIN_THINKING_BUDGET <= budget < body["max_tokens"]:
            bounds = f"from {MIN_THINKING_BUDGET} and below max_tokens ({body['max_tokens']})"
            self.note(setting, "thinking_budget", f"the budget of {budget} must be {bounds}")
        elif body.get("tool_choice", {}).get("type") in ("any", "tool"):
            self.note(setting, "reasoning_setting", "a forced call rules out a thinking budget")
        else:
            return {"type": "enabled", "budget_tokens": budget}
        return None

    def _output_format(self, output: OutputFormat) -> Json | None:
        path = (self.request.path_of("output"), "schema")
        schema = self.schema(output.schema, path)
        if schema is None:
            self.note("output", "schema_not_enforced", "the target has no JSON without a schema")
            return None
        for key, value in (("name", output.name), ("description", output.description)):
            if value:
                self.report.note((path[0], key), "hint_dropped")
        schema = enforceable(schema, path, self.unenforced, self.report)
        return {"type": "json_schema", "schema": schema}

    def _tools(self, body: Json) -> None:
        tools, choice = self.tools(), self.tool_choice()
        written: Json = {"type": "auto"}
        if choice and choice.mode == "required" and len(choice.names) == 1:
            written = {"type": "tool", "name": choice.names[0]}
        elif choice:
            written = {"type": "any" if choice.mode == "required" else choice.mode}
            names = set(choice.names)
            if names and any(tool.name not in names for tool in tools):
                tools = [tool for tool in tools if tool.name in names]
                self.note("tool_choice", "tool_list_changed", "only the allowed tools are sent")
        if not tools:
            return
        body["tools"] = [_tool(tool) for tool in tools]
        serial = self.request.parallel_calls is False and written["type"] != "none"
        if serial:
            written["disable_parallel_tool_use"] = True
        if choice or serial:
            body["tool_choice"] = written

    def _conversation(self, body: Json) -> None:
        prompt, entries = self.history()
        system = [block for item in prompt for block in self._instruction(item)]
        if system:
            body["system"] = system[0]["text"] if len(system) == 1 else system
        messages: list[Json] = []
        for entry in entries:
            if type(entry) is Turn:
                _add(messages, "assistant", self._assistant(entry))
                if entry.results:
                    messages.append({"role": "user", "content": self._results(entry)})
            elif type(entry) is Message:
                blocks = self._blocks(entry.content, entry.path)
                if not blocks:
                    self.report.note(entry.path, "empty_content")
                _add(messages, "user", blocks)
            elif blocks := self._instruction(entry):
                messages.append({"role": "system", "content": blocks})
                if entry.scope == Scope.TURN:
                    messages[-1]["clear_at"] = "next_user_message"
        body["messages"] = messages

    def _instruction(self, item: Instruction) -> list[Json]:
        self.role(item, has_developer=False)
        return self._blocks(item.content, item.path)

    def _assistant(self, turn: Turn) -> list[Json]:
        blocks: list[Json] = []
        for item in self.replayed(turn):
            if type(item) is Call:
                arguments = self._arguments(item)
                blocks.append(
                    {"type": "tool_use", "id": item.id, "name": item.name, "input": arguments}
                )
            elif type(item) is Message:
                blocks += self._blocks(self.assistant_texts(item), item.path)
            elif isinstance(item, str):
                blocks.append({"type": "thinking", "thinking": item, "signature": ""})
            else:
                blocks.append(item)
        return blocks

    def _arguments(self, call: Call) -> Json:
        text = call.arguments
        if not isinstance(text, str):
            return text
        try:
            arguments = loads(text)
        except ValueError:
            arguments = text.strip() or None
        if isinstance(arguments, dict):
            if may_hold_float(arguments):
                check_depth(arguments)
                report_rounding(text, self.report, call.path or "items")
            return arguments
        if arguments is None:
            return {}
        client_id = quoted(self.names.client_ids.get(call.id, call.id))
        self.report.note(call.path, "invalid_arguments", f"call {client_id} holds no JSON object")
        return {"invalid_arguments": text}

    def _results(self, turn: Turn) -> list[Json]:
        blocks = []
        for result in turn.results:
            content: Content | list[Json] = result.content
            if not isinstance(content, str):
                content = self._blocks(result.content, result.path) or ""
            block: Json = {"type": "tool_result", "tool_use_id": result.call_id, "content": content}
            if result.is_error:
                block["is_error"] = True
            blocks.append(block)
        return blocks

    def _blocks(self, content: Content, path: Path) -> list[Json]:
        blocks = []
        for part in (content,) if isinstance(content, str) else content:
            written = part if isinstance(part, str) else self._media(part)
            if not isinstance(written, str):
                blocks.append(written)
            elif written.isspace():
                self.report.note(path, "empty_content", "the target refuses blank text")
            elif written:
                blocks.append({"type": "text", "text": written})
        return blocks

    def _media(self, media: Media) -> Json | str:
        source = None if media.kind == "audio" else self._source(media)
        if source is None:
            return self.omitted(media, "the target takes JPEG, PNG, GIF, WebP, PDF and plain text")
        if media.detail not in (None, "auto"):
            self.report.note(media.path, "hint_dropped", "the level of detail")
        if media.kind == "image":
            return {"type": "image", "source": source}
        title = {"title": media.filename} if media.filename else {}
        return {"type": "document", "source": source, **title}

    def _source(self, media: Media) -> Json | None:
        if inline := media.inline():
            media_type, data = inline
            media_type = "image/jpeg" if media_type == "image/jpg" else media_type
            if media_type in _MEDIA_TYPES[media.kind]:
                return {"type": "base64", "media_type": media_type, "data": data}
            if media.kind == "file" and media_type.startswith(("text/", "application/json")):
                try:
                    text = b64decode(data).decode()
                except ValueError:
                    return None
                return {"type": "text", "media_type": "text/plain", "data": text}
        elif media.url and not media.url.startswith("data:"):
            return {"type": "url", "url": media.url}
        elif file_id := self.file_id(media):
            return {"type": "file", "file_id": file_id}
        return None


def _tool(tool: Tool) -> Json:
    described = {} if tool.description is None else {"description": tool.description}
    return {"name": tool.name, **described, "input_schema": tool.schema, "strict": tool.strict}


def _add(messages: list[Json], role: str, blocks: list[Json]) -> None:
    """Neighbours of one role are one turn, and some servers insist on seeing them so."""
    if messages and messages[-1]["role"] == role:
        messages[-1]["content"] += blocks
    elif blocks:
        messages.append({"role": role, "content": blocks})
