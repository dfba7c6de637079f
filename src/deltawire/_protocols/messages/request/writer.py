"""Write the neutral request as a Messages request.

Anthropic's API rejects much that the other two take, and most of this file keeps to its rules:

- `max_tokens` is required, and no text may be blank.
- A system message may stand only directly after a user's turn. One that comes sooner waits:

      assistant, system, user  ->  assistant, user, system

- Thinking rules out a prefill and most sampling settings, and a budget rules out a forced call.
- A call's arguments are an object, not a text.
- The strict schemas of one request share limits, which `schemas.py` counts.
"""

import re
from collections.abc import Mapping
from hashlib import sha256
from typing import ClassVar

from deltawire._base.enums import Json
from deltawire._base.losses import LossCode
from deltawire._model.requests.history import HistoryEntry, Turn
from deltawire._model.requests.media import plain_text, sniffed_type, stand_in
from deltawire._model.requests.neutral import (
    Call,
    Content,
    Instruction,
    Media,
    Message,
    OutputFormat,
    Path,
    Scope,
    Tool,
    ToolChoice,
)
from deltawire._model.requests.profile import MIN_THINKING_BUDGET, Profile
from deltawire._model.requests.schemas import enforceable
from deltawire._protocols.common.caching import CachingWriter
from deltawire._protocols.common.strict_schemas import unenforced_by_anthropic
from deltawire._protocols.messages.request.schemas import StrictBudget
from deltawire._protocols.messages.search import blocks_of

_MEDIA_TYPES = {
    "image": ("image/jpeg", "image/png", "image/gif", "image/webp"),
    "file": ("application/pdf",),
}
MAX_USER_ID = 256
EMPTY_MESSAGE = "[empty message]"
JSON_INSTRUCTION = (
    "Your final answer must be one valid JSON {}, with no code fence and no other text."
)
# Anthropic rejects a user id that looks like an e-mail address or a telephone number.
_IS_PERSONAL = re.compile(r".*@.*|\+[\d ()-]{7,}", re.DOTALL).fullmatch


class MessagesWriter(CachingWriter):
    vendor = "anthropic"
    unenforced = staticmethod(unenforced_by_anthropic)
    id_characters = "word"
    id_max_length = 1 << 16  # none is known
    sampling_fields = ()
    efforts = ("none", "low", "medium", "high", "xhigh", "max")
    freeform_tools = None
    cache_field = "cache_control"
    auto_cache = "request"
    defaults: ClassVar[Json] = {"tool_choice": {"type": "auto"}}
    settings: ClassVar[Mapping[str, str]] = {
        "messages": "items",
        "system": "items",
        "container": "handle",
        "max_tokens": "max_tokens",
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
            body["max_tokens"] = default = default_limit(self.profile)
            self.note("max_tokens", "default_added", f"max_tokens is {default}")
        self._conversation(body)
        has_schemas = request.tools or request.output or request.tool_choice
        form = self._format_and_tools(body) if has_schemas else None
        if request.stop:
            self._stop_sequences(body)
        if request.hints:
            self._user(body)
        config = self._thinking(body)
        if request.sampling:
            self._sampling(body)
        if form:
            config["format"] = form
        if config:
            body["output_config"] = config
        if request.stream:
            body["stream"] = True
        self.omit_defaults(body)
        self.set_breakpoints(body)
        return body

    def last_block(self, body: Json) -> Json | None:
        blocks = body["messages"][-1]["content"] if body["messages"] else ()
        return next((b for b in reversed(blocks) if "thinking" not in b["type"]), None)

    def keeps_expired(self) -> bool:
        return self.profile.mid_conversation_system

    def later_instruction(self, instruction: Instruction) -> Instruction | Message:
        """A system message has to wait for the end of the user's turn, but user text need not."""
        if self.profile.mid_conversation_system:
            return instruction
        return self.as_user(instruction, "the profile takes none here")

    def _format_and_tools(self, body: Json) -> Json | None:
        """Write the tools, and return the answer's format. Their schemas share one budget."""
        output, strict_budget, form = self.request.output, StrictBudget(self.report), None
        if output and output.schema is None:
            self._ask_for_json(body)
        elif output:
            form = self._output_format(output, strict_budget)
        self._tools(body, strict_budget)
        return form

    def _stop_sequences(self, body: Json) -> None:
        if stop := [*filter(str.strip, self.request.stop)]:
            body["stop_sequences"] = stop
        if len(stop) < len(self.request.stop):
            self.note("stop", "stop_sequences", "the target takes none that is only white space")

    def _user(self, body: Json) -> None:
        """Write the user's id, as a hash if Anthropic would reject it."""
        hint = "safety_identifier" if "safety_identifier" in self.request.hints else "user"
        if hints := self.hints((hint,)):
            user = str(hints[hint])
            if len(user) > MAX_USER_ID or _IS_PERSONAL(user):
                user = sha256(user.encode(errors="replace")).hexdigest()
                self.note(hint, "renamed", "the user's id is sent as a hash")
            body["metadata"] = {"user_id": user}

    def _sampling(self, body: Json) -> None:
        thinks = body.get("thinking", {}).get("type") in ("adaptive", "enabled")
        for name, value in self.sampling().items():
            if name == "temperature" and value > 1:
                value = 1
                self.note(name, "sampling", "lowered to 1, the target's highest")
            least = {"temperature": 1, "top_p": 0.95}.get(name)
            if thinks and (name == "top_k" or (least and value < least)):
                self.note(name, "sampling", "thinking rules it out")
            else:
                body[name] = value

    def _thinking(self, body: Json) -> Json:
        """Set `thinking`, and return the fields that `output_config` needs for the effort."""
        request, mode = self.request, self.profile.thinking or "adaptive"
        effort = self.effort(self.profile)
        thinking: Json | None = None
        if effort == "none":
            body["thinking"] = {"type": "disabled"}
        elif effort or request.thinking or request.thinking_budget is not None:
            thinking = self._switched_on(mode, effort, body)
        if thinking:
            body["thinking"] = thinking
        if request.reasoning_summary and thinking:
            thinking["display"] = "summarized"
        elif request.reasoning_summary:
            self.note("reasoning_summary", "reasoning_setting", "thinking was not switched on")
        return {"effort": effort} if effort and thinking and mode == "adaptive" else {}

    def _switched_on(self, mode: str, effort: str | None, body: Json) -> Json | None:
        """The `thinking` field for a request that asks to reason, or None if it may not."""
        budget = self.request.thinking_budget
        setting = "effort" if effort else "thinking" if budget is None else "thinking_budget"
        if body["messages"] and body["messages"][-1]["role"] == "assistant":
            self.note(setting, "reasoning_setting", "a prefill rules out thinking")
        elif mode == "adaptive":
            if budget is not None:
                self.note("thinking_budget", "reasoning_setting", "thinking is adaptive")
            return {"type": "adaptive"}
        elif mode == "budget":
            return self._budget(effort, body)
        else:
            self.note(setting, "reasoning_setting", "the profile has no thinking")
        return None

    def _budget(self, effort: str | None, body: Json) -> Json | None:
        """The `thinking` field with the request's budget or the effort's, or None if none fits."""
        budget, setting = self.request.thinking_budget, "thinking_budget"
        if budget is None:
            budget = self.profile.thinking_budgets.get(effort or "")
            setting = "effort" if effort else "thinking"
            if (
                budget
                and budget >= body["max_tokens"]
                and (budget := fitted_budget(body["max_tokens"]))
            ):
                self.note(setting, "reasoning_setting", f"the budget is lowered to {budget}")
        if budget is None:
            self.note(setting, "reasoning_setting", "the profile gives no budget that fits")
        elif not MIN_THINKING_BUDGET <= budget < body["max_tokens"]:
            bounds = f"from {MIN_THINKING_BUDGET} and below max_tokens ({body['max_tokens']})"
            self.note(setting, "thinking_budget", f"the budget of {budget} must be {bounds}")
        elif body.get("tool_choice", {}).get("type") in ("any", "tool"):
            self.note(setting, "reasoning_setting", "a forced call rules out a thinking budget")
        else:
            return {"type": "enabled", "budget_tokens": budget}
        return None

    def _ask_for_json(self, body: Json) -> None:
        """End the prompt with what JSON mode would enforce, since Messages has no such mode."""
        why = "the target has no JSON mode, so an instruction asks for JSON"
        self.report.mend(self.request.path_of("output"), "schema_not_enforced", why)
        text = JSON_INSTRUCTION.format("value" if self.takes_any_json else "object")
        if isinstance(prompt := body.get("system"), list):
            prompt.append({"type": "text", "text": text})
        else:
            body["system"] = f"{prompt}\n\n{text}" if prompt else text

    def _output_format(self, output: OutputFormat, strict_budget: StrictBudget) -> Json | None:
        path = self.output_schema_path
        schema = self.schema(output.schema, path)
        assert schema is not None
        for key, value in (("name", output.name), ("description", output.description)):
            if value:
                self.report.note((self.request.path_of("output"), key), "hint_dropped")
        if not self.profile.json_schema:
            # The profile will move it to the prompt, which takes any keyword.
            return {"type": "json_schema", "schema": schema}
        schema = enforceable(schema, path, self.lacking, self.report)
        if why := strict_budget.admit(schema, path, is_tool=False):
            self.report.note(path, "schema_not_enforced", why)
            return None
        return {"type": "json_schema", "schema": schema}

    def _tools(self, body: Json, strict_budget: StrictBudget) -> None:
        tools, choice = self.tools(), self.tool_choice()
        written: Json = {"type": "auto"}
        if choice:
            written, tools = self._choice(choice, tools)
        if not tools:
            return
        self._limit_strict([tool for tool in tools if tool.strict], strict_budget)
        body["tools"] = [*map(_tool, tools)]
        if self.breakpoints.asked:
            # The tools open the prompt, so their breakpoints come first.
            claims, later = self.breakpoints.claims, self.breakpoints.claims.copy()
            claims.clear()
            for tool, block in zip(tools, body["tools"], strict=True):
                self.breakpoints.claim(block, tool.path)
            claims += later
        serial = self.request.parallel_calls is False and written["type"] != "none"
        if serial:
            written["disable_parallel_tool_use"] = True
        if choice or serial:
            body["tool_choice"] = written

    def _choice(self, choice: ToolChoice, tools: list[Tool]) -> tuple[Json, list[Tool]]:
        """The `tool_choice` field and the tools to send. A choice here can name only one tool."""
        if choice.mode == "required" and len(choice.names) == 1:
            return {"type": "tool", "name": choice.names[0]}, tools
        names = set(choice.names)
        if names and any(tool.name not in names for tool in tools):
            tools = [tool for tool in tools if tool.name in names]
            self.note("tool_choice", "tool_list_changed", "only the allowed tools are sent")
        return {"type": "any" if choice.mode == "required" else choice.mode}, tools

    def _limit_strict(self, tools: list[Tool], strict_budget: StrictBudget) -> None:
        """Make lax the tools that exceed the limits on strict schemas.

        Tools that asked to be strict are counted before those that are so only by default.
        """
        if not tools:
            return
        asked = {tool.path for tool in self.request.tools if tool.strict}
        for tool in sorted(tools, key=lambda tool: tool.path not in asked):
            if why := strict_budget.admit(tool.schema or {}, tool.path, is_tool=True):
                tool.strict = False
                code: LossCode = "schema_not_enforced" if tool.path in asked else "schema_changed"
                self.report.note(tool.path, code, why)

    def _conversation(self, body: Json) -> None:
        prompt, entries = self.history()
        if prompt and not entries:
            last = prompt.pop()
            self.report.note(last.path, "role_changed", "the target needs a user's message")
            entries = [Message("user", last.content, last.path)]
        system: list[Json] = []
        for item in prompt:
            system += self._instruction(item)
        if system:
            is_plain = len(system) == 1 and not self.breakpoints.claims
            body["system"] = system[0]["text"] if is_plain else system
        body["messages"] = self._messages(entries)

    def _messages(self, entries: list[HistoryEntry]) -> list[Json]:
        messages: list[Json] = []
        # What waits for the end of the user's turn: instructions, and blank messages.
        held: list[Instruction | Message] = []
        passed = 0  # how many of them a user's message has overtaken
        for entry in entries:
            if type(entry) is Turn:
                if held:
                    self._end_user_turn(held, messages)
                    passed = 0
                _add(messages, "assistant", self._assistant(entry))
                if entry.results:
                    messages.append({"role": "user", "content": self._results(entry)})
            elif type(entry) is not Message:
                held.append(entry)
            elif blocks := self._blocks(entry.content, entry.path):
                for item in held[passed:]:
                    if type(item) is Instruction:
                        self.report.note(item.path, "reordered", "it follows the user's message")
                passed = len(held)
                _add(messages, "user", blocks)
            else:
                self.report.note(entry.path, "empty_content")
                held.append(entry)
        if held:
            self._end_user_turn(held, messages)
        if messages and messages[-1]["role"] == "assistant":
            self._trim_prefill(messages[-1]["content"][-1])
        return messages

    def _end_user_turn(self, held: list[Instruction | Message], messages: list[Json]) -> None:
        """Write what was `held` for the end of the user's turn, and empty that list.

        A system message must follow a user's turn. Where there is none, the instruction becomes
        user text.
        """
        follows_user = bool(messages) and messages[-1]["role"] == "user"
        instructions = [item for item in held if type(item) is Instruction]
        if not follows_user and not instructions:
            # Left out, it would make the assistant's last turn a prefill.
            self.report.note(held[0].path, "default_added", "a marker stands for the blank message")
            _add(messages, "user", self._blocks(EMPTY_MESSAGE, ()))
        held.clear()
        if not follows_user:
            for item in instructions:
                message = self.as_user(item, "the target takes one only after a user's turn")
                _add(messages, "user", self._blocks(message.content, message.path))
        elif blocks := [block for item in instructions for block in self._instruction(item)]:
            messages.append({"role": "system", "content": blocks})
            if all(item.scope == Scope.TURN for item in instructions):
                messages[-1]["clear_at"] = "next_user_message"

    def _trim_prefill(self, block: Json) -> None:
        if block["type"] == "text" and block["text"][-1].isspace():
            block["text"] = block["text"].rstrip()
            self.note("items", "empty_content", "the target refuses white space after a prefill")

    def _instruction(self, item: Instruction) -> list[Json]:
        if item.role != "system":
            self.report.note(item.path, "role_changed", "developer became system")
        return self._blocks(item.content, item.path)

    def _assistant(self, turn: Turn) -> list[Json]:
        blocks: list[Json] = []
        for item in self.replayed(turn):
            if type(item) is Call:
                arguments = self.arguments_object(item)
                blocks.append(
                    {"type": "tool_use", "id": item.id, "name": item.name, "input": arguments}
                )
                if self.breakpoints.asked:
                    self.breakpoints.claim(blocks[-1], item.path)
            elif type(item) is Message:
                text = item.content
                if type(text) is str and text and not text.isspace() and not self.breakpoints.asked:
                    blocks.append({"type": "text", "text": text})
                else:
                    blocks += self._blocks(self.assistant_texts(item), item.path)
            elif isinstance(item, str):
                blocks.append({"type": "thinking", "thinking": item, "signature": ""})
            else:
                blocks += blocks_of(item)
        return blocks

    def _results(self, turn: Turn) -> list[Json]:
        blocks = []
        for result in turn.results:
            content = result.content
            block: Json = {"type": "tool_result", "tool_use_id": result.call_id, "content": content}
            if not isinstance(content, str):
                # A breakpoint is rejected inside a result, so the result itself bears it.
                block["content"] = self._blocks(content, result.path, block) or ""
            elif self.breakpoints.asked:
                self.breakpoints.claim(block, result.path)
            if result.is_error:
                block["is_error"] = True
            blocks.append(block)
        return blocks

    def _blocks(self, content: Content, path: Path, bearer: Json | None = None) -> list[Json]:
        """The blocks for some content. Its cache breakpoints go on `bearer`, if that is given."""
        blocks: list[Json] = []
        breakpoints = self.breakpoints
        for part in (content,) if isinstance(content, str) else content:
            written = part if isinstance(part, str) else self._media(part)
            if not isinstance(written, str):
                blocks.append(written)
            elif written.isspace():
                self.report.note(path, "empty_content", "the target refuses blank text")
            elif written:
                blocks.append({"type": "text", "text": str(written)})
            if breakpoints.asked and blocks:
                breakpoints.claim(bearer or blocks[-1], getattr(part, "path", ()))
        if breakpoints.asked and blocks:
            breakpoints.claim(bearer or blocks[-1], path)
        return blocks

    def _media(self, media: Media) -> Json | str:
        if text := stand_in(media, self.profile, self.report):
            return text
        source = None if media.kind == "audio" else self._source(media)
        if source is None:
            return self.omitted(media, "the target takes JPEG, PNG, GIF, WebP, PDF and plain text")
        if media.detail not in (None, "auto"):
            self.report.note(media.path, "hint_dropped", "the level of detail")
        if media.kind == "image" or source.get("media_type") in _MEDIA_TYPES["image"]:
            return {"type": "image", "source": source}
        title = {"title": media.filename} if media.filename else {}
        return {"type": "document", "source": source, **title}

    def _source(self, media: Media) -> Json | None:
        """The `source` of an image or document block, or None if the target has none for it."""
        if inline := media.inline():
            media_type, data = inline
            media_type = "image/jpeg" if media_type == "image/jpg" else media_type
            # Anthropic rejects a label that is not the bytes' own.
            if (found := sniffed_type(data)) and found != media_type and plain_text(media) is None:
                self.report.note(media.path, "relabelled", f"its bytes are {found}")
                media_type = found
            if media_type in _MEDIA_TYPES["image"] + _MEDIA_TYPES[media.kind]:
                return {"type": "base64", "media_type": media_type, "data": data}
            if (text := plain_text(media)) is not None:
                return {"type": "text", "media_type": "text/plain", "data": text}
        elif media.url and not media.url.startswith("data:"):
            return {"type": "url", "url": media.url}
        elif file_id := self.file_id(media):
            return {"type": "file", "file_id": file_id}
        return None


def default_limit(profile: Profile) -> int:
    """The token limit for a request that has none, since Messages demands one."""
    return min(profile.default_max_tokens, profile.max_output_tokens or profile.default_max_tokens)


def fitted_budget(max_tokens: int) -> int | None:
    """The thinking budget to use when the wanted one does not fit: half of the token limit.

    It is never below the least that the API takes, and None if the limit has no room for that.
    """
    return max(max_tokens // 2, MIN_THINKING_BUDGET) if max_tokens > MIN_THINKING_BUDGET else None


def _tool(tool: Tool) -> Json:
    described = {} if tool.description is None else {"description": tool.description}
    written = {"name": tool.name, **described, "input_schema": tool.schema}
    return written | {"strict": True} if tool.strict else written


def _add(messages: list[Json], role: str, blocks: list[Json]) -> None:
    """Append blocks, to the last message if it has this role. Some servers insist on that."""
    if messages and messages[-1]["role"] == role:
        messages[-1]["content"] += blocks
    elif blocks:
        messages.append({"role": role, "content": blocks})
