"""Read a Messages request into the neutral one.

A message's blocks become items in their order, and a run of text and media is one item:

    {"role": "user", "content": [{"type": "tool_result", ...}, {"type": "text", ...},
                                 {"type": "image", ...}]}
    -> CallResult, Message

A system message in the history can also add or remove a tool, or change the effort. The neutral
request has one list of tools and one effort, so such a change holds from the start and is reported.

Tests such as `len(block) > 4` spare the usual block a search for fields that it does not have.
"""

from functools import cached_property
from typing import Any

from deltawire._base.enums import Json
from deltawire._base.losses import LossCode
from deltawire._model.requests.neutral import (
    Call,
    CallResult,
    Media,
    Message,
    OutputFormat,
    Path,
    Request,
    Scope,
    Tool,
    ToolChoice,
)
from deltawire._model.requests.policy import LossReport
from deltawire._protocols.common.tool_fields import VendorReader, hosted_as_text
from deltawire._protocols.messages.request.state import (
    CARRIERS,
    HANDLES,
    finished_blocks,
    hosted_results,
    names_state,
    superseded,
    without,
)

_FIELDS = frozenset(
    ["messages", "system", "tools", "tool_choice", "max_tokens", "stop_sequences", "thinking"]
) | {"output_config", "output_format", "metadata", *HANDLES}
_HINTS = (
    "anthropic_beta",
    "anthropic_version",
    "billing_policy",
    "compaction",
    "context_management",
    "diagnostics",
    "fallback_credit_token",
    "fallbacks",
    "server_timeout_minutes",
    "service_tier",
    "speed",
)
_UNSUPPORTED: dict[str, LossCode] = {
    "mcp_servers": "hosted_tool",
    "inference_geo": "constraint",
}
_TOOL_FIELDS = frozenset(["type", "name", "description", "input_schema", "strict"])
_TOOL_HINTS = ("input_examples", "eager_input_streaming")
_RESULT_FIELDS = frozenset(["type", "tool_use_id", "content", "is_error", "status"])
_BLOCK_HINTS = ("citations", "transformations")
_HOSTED_ENDINGS = ("_tool_use", "_tool_result", "_tool_listing", "container_upload")
_THOUGHTS = tuple(CARRIERS)  # A tuple can be searched for a malformed type, such as a list.
MODES = {"auto": "auto", "any": "required", "tool": "required", "none": "none"}


class MessagesReader(VendorReader):
    protocol = "messages"
    vendor = "anthropic"

    def __init__(self, report: LossReport) -> None:
        super().__init__(report)
        self._tools: dict[str, Tool] = {}
        self._withdrawn: set[str] = set()
        self.history: Any = None  # the request's messages

    def read(self, body: Json) -> Request:
        self.top_level(body, _FIELDS, _HINTS, _UNSUPPORTED)
        for key in HANDLES:
            if body.get(key):
                is_handle = names_state(key, body[key])
                self.report.note(key, "state_handle" if is_handle else "hint_dropped")
        self.history = body.get("messages")
        self._settings(body)
        for source, path in self.objects(self.maybe(body, "tools", list, ()) or [], "tools"):
            self._define(source, path)
        if (system := body.get("system")) is not None:
            self.instruction(self.content(system, "system"), "system", Scope.GLOBAL, "system")
        self._messages(body)
        self.request.tools = [
            tool for name, tool in self._tools.items() if name not in self._withdrawn
        ]
        if "tool_choice" in body:
            self._choice(body)
        if "thinking" in body:
            self._thinking(body)
        return self.request

    def _messages(self, body: Json) -> None:
        self.request.paths["items"] = "messages"
        void = superseded(body.get("messages"), self.report)
        for message, path in self.objects(body.get("messages"), "messages"):
            role = message.get("role")
            if role != "user" and role != "assistant":
                self._system(message, path)
                continue
            content = message.get("content")
            if content and isinstance(content, list):
                self._blocks(role, content, path, void.get(id(message)) if void else None)
            elif (content := self.content(content, (path, "content"))) or role == "user":
                self.items.append(Message(role, content or "", path))
            else:
                self.report.note(path, "empty_content")
            if len(message) > 2:
                self.report.unread(message, ("role", "content"), path)

    def _settings(self, body: Json) -> None:
        self.setting("max_tokens", body, "max_tokens", int)
        self.stop(body, "stop_sequences")
        if "output_format" in body:  # the beta's name for it
            self._output_format(body, "output_format", ())
        if config := self.maybe(body, "output_config", dict, ()):
            self.setting("effort", config, "effort", str, "output_config")
            self._output_format(config, "format", "output_config")
            self.report.unread(config, ("effort", "format"), "output_config", ("task_budget",))
        if metadata := self.maybe(body, "metadata", dict, ()):
            self.hint("safety_identifier", metadata, "user_id", "metadata")
            self.report.unread(metadata, ("user_id",), "metadata")

    def _output_format(self, source: Json, key: str, path: Path) -> None:
        if form := self.maybe(source, key, dict, path):
            at = (path, key)
            self.one_of(form, "type", ("json_schema",), at)
            output = OutputFormat(self.need(form, "schema", dict, at))
            self.overrule("output", output, at, "schema_not_enforced")
            self.report.unread(form, ("type", "schema"), at)

    def _thinking(self, body: Json) -> None:
        thinking = self.maybe(body, "thinking", dict, ())
        if not thinking:
            return
        kind = self.need(thinking, "type", str, "thinking")
        if kind == "disabled":
            if self.request.effort:
                path = self.request.path_of("effort")
                self.report.note(path, "reasoning_setting", "thinking is disabled")
            self.set("effort", "none", "thinking")
        elif kind in ("adaptive", "enabled"):
            self.set("thinking", True, "thinking")
            self.setting("thinking_budget", thinking, "budget_tokens", int, "thinking")
        else:
            self.report.note(("thinking", "type"), "reasoning_setting", "only Messages has it")
        known = ["type", "budget_tokens"]
        if thinking.get("display") == "summarized":
            self.set("reasoning_summary", "auto", ("thinking", "display"))
            known.append("display")
        self.report.unread(thinking, known, "thinking", ("display",))

    def _choice(self, body: Json) -> None:
        choice = self.maybe(body, "tool_choice", dict, ())
        if not choice:
            return
        kind = self.one_of(choice, "type", tuple(MODES), "tool_choice")
        chosen = ToolChoice(MODES[kind])
        if kind == "tool":
            chosen.names = [self.need(choice, "name", str, "tool_choice")]
            if chosen.names[0] not in self._tools:
                self.report.note(
                    "tool_choice", "hosted_tool", "it names none of the client's tools"
                )
                chosen = ToolChoice("none")
        self.set("tool_choice", chosen, "tool_choice")
        key = "disable_parallel_tool_use"
        if (serial := self.maybe(choice, key, bool, "tool_choice")) is not None:
            self.set("parallel_calls", not serial, ("tool_choice", key))
        self.report.unread(choice, ("type", "name", key), "tool_choice")

    def _define(self, source: Json, path: Path) -> None:
        if source.get("type") not in (None, "custom"):
            self.hosted_tool(source, path)
            return
        name = self.need(source, "name", str, path)
        self._withdrawn.discard(name)
        if name in self._tools:
            self.report.note(self._tools[name].path, "tool_list_changed", "it is defined again")
        self._tools[name] = Tool(
            name,
            self.maybe(source, "description", str, path),
            self.need(source, "input_schema", dict, path),
            "strict" in source and bool(self.maybe(source, "strict", bool, path)),
            path,
            "input_schema",
        )
        if not _TOOL_FIELDS.issuperset(source):
            self.tool_extras(source, _TOOL_FIELDS, path, _TOOL_HINTS)

    def _system(self, message: Json, path: Path) -> None:
        self.one_of(message, "role", ("user", "assistant", "system"), path)
        scope = Scope.ONWARD
        if message.get("clear_at") not in (None, "never"):
            self.one_of(message, "clear_at", ("never", "next_user_message"), path)
            scope = Scope.TURN
        if (content := message.get("content")) is not None:
            self.instruction(self.content(content, (path, "content")), "system", scope, path)
        if config := self.maybe(message, "output_config", dict, path):
            at = (path, "output_config")
            if self.maybe(config, "effort", str, at) not in (None, self.request.effort):
                self.setting("effort", config, "effort", str, at)
                self.report.note((at, "effort"), "reasoning_setting", "now the whole request's")
            self.report.unread(config, ("effort",), at)
        self.report.unread(message, ("role", "content", "clear_at", "output_config"), path)

    def _blocks(self, role: str, blocks: list[Any], path: Path, void: set[int] | None) -> None:
        """Add a message's items, but for its `void` blocks. A run of text and media is one item."""
        items = self.items
        parts: list[str | Media] = []
        for index, block in without(blocks, void) if void else enumerate(blocks):
            at = (path, "content", index)
            if not isinstance(block, dict):
                raise self.report.malformed(at, "an object", block)
            kind = block.get("type")
            if kind == "tool_use" and role == "assistant":
                self._call(block, at)
            elif kind == "tool_result" and role == "user":
                self._result(block, at)
            elif kind in _THOUGHTS and role == "assistant":
                self._thought(block, CARRIERS[block["type"]], at)
            else:
                opens_run = not parts
                if kind == "text" and len(block) == 2 and type(block.get("text")) is str:
                    parts.append(block["text"])
                else:
                    self.add_part(block, at, parts)
                if opens_run and parts:
                    items.append(Message(role, parts, at))
                continue
            parts = []

    def _call(self, block: Json, path: Path) -> None:
        call_id, name, arguments = block.get("id"), block.get("name"), block.get("input")
        if type(call_id) is not str or type(name) is not str or type(arguments) is not dict:
            call_id = self.need(block, "id", str, path)
            name = self.need(block, "name", str, path)
            arguments = self.need(block, "input", dict, path)
        self.items.append(Call(call_id, name, arguments, path))
        if len(block) > 4:
            self.call_extras(block, ("type", "id", "name", "input"), path)

    def _thought(self, block: Json, carrier: str, path: Path) -> None:
        text = self.maybe(block, "thinking", str, path) or ""
        self.reasoning(text, self.maybe(block, carrier, str, path), block, path)
        self.report.unread(block, ("type", "thinking", carrier), path)

    def _result(self, block: Json, path: Path) -> None:
        call_id, content = block.get("tool_use_id"), block.get("content")
        if type(call_id) is not str or type(content) is not str:
            call_id = self.need(block, "tool_use_id", str, path)
            content = "" if content is None else self.content(content, (path, "content"))
        result = CallResult(call_id, content, False, path)
        self.items.append(result)
        if len(block) > 3 or "content" not in block:
            status = block.get("status")
            result.is_error = self.maybe(block, "is_error", bool, path) or status == "failed"
            if status == "running":
                self.report.note((path, "status"), "constraint", "a result ends its call here")
            if not _RESULT_FIELDS.issuperset(block):
                self.call_extras(block, _RESULT_FIELDS, path)

    def part(self, source: Json, path: Path, parts: list[str | Media]) -> None:
        kind = source.get("type")
        if kind == "text":
            parts.append(self.need(source, "text", str, path))
            if len(source) > 2:
                self.report.unread(source, ("type", "text"), path, _BLOCK_HINTS)
        elif kind == "image" or kind == "document":
            self._attachment(source, path, parts)
        elif kind == "search_result":
            title, origin = (self.need(source, key, str, path) for key in ("title", "source"))
            self._as_text([title, origin], source.get("content"), (path, "content"), path, parts)
            self.report.unread(source, ("type", "title", "source", "content"), path, _BLOCK_HINTS)
        elif kind == "tool_reference":
            name = self.need(source, "tool_name", str, path)
            self._as_text([], f"Tool now available: {name}", path, path, parts)
            self.report.unread(source, ("type", "tool_name"), path)
        elif kind == "tool_addition" or kind == "tool_removal":
            self._tool_change(source, path)
        elif kind == "fallback":
            self.report.note(path, "hint_dropped", "no model is shown a fallback block")
        elif kind in ("tool_use", "tool_result", *CARRIERS) and id(source) not in self._answers:
            raise self.report.malformed((path, "type"), "one of the types this role holds", kind)
        elif not str(kind).endswith((*_HOSTED_ENDINGS, "tool_result")):
            self.foreign(source, path)
        elif id(source) in self._finished:
            parts.append(hosted_as_text(source, path, self.report))
        else:
            self.foreign(source, path, "hosted_tool")

    @cached_property
    def _answers(self) -> set[int]:
        return hosted_results(self.history)

    @cached_property
    def _finished(self) -> set[int]:
        return finished_blocks(self.history)

    def _as_text(
        self, heading: list[str], content: Any, at: Path, path: Path, parts: list[str | Media]
    ) -> None:
        """Add a block that no other protocol has to `parts`, as its heading and its content."""
        self.report.note(path, "content_as_text")
        if any(heading):
            parts.append("\n".join(filter(None, heading)))
        read = self.content(content, at)
        parts += [read] if isinstance(read, str) else read

    def _attachment(self, block: Json, path: Path, parts: list[str | Media]) -> None:
        """Add an image or document block to `parts`. A document of text becomes text."""
        source = self.need(block, "source", dict, path)
        at = (path, "source")
        kind = self.one_of(source, "type", ("base64", "url", "file", "text", "content"), at)
        title, context = (self.maybe(block, key, str, path) or "" for key in ("title", "context"))
        self.report.unread(block, ("type", "source", "title", "context"), path, _BLOCK_HINTS)
        self.report.unread(source, ("type", "media_type", "data", "url", "file_id", "content"), at)
        if kind in ("text", "content"):
            key = "data" if kind == "text" else "content"
            self._as_text([title, context], source.get(key), (at, key), path, parts)
            return
        media = Media("image" if block["type"] == "image" else "file", path=path)
        media.filename = title or None
        if kind == "base64":
            media.data = self.need(source, "data", str, at)
            media.media_type = self.need(source, "media_type", str, at)
        elif kind == "url":
            media.url = self.need(source, "url", str, at)
        else:
            media.file_id = self.need(source, "file_id", str, at)
        if context:
            self._as_text([], context, path, (path, "context"), parts)
        parts.append(media)

    def _tool_change(self, block: Json, path: Path) -> None:
        tool = self.need(block, "tool", dict, path)
        at = (path, "tool")
        self.report.unread(block, ("type", "tool"), path)
        removed = block["type"] == "tool_removal"
        if tool.get("type") == "tool_definition":
            self._define(self.need(tool, "definition", dict, at), (at, "definition"))
        elif tool.get("type") != "tool_reference":
            self.foreign(tool, at, "hosted_tool")
            return
        elif removed:
            self._withdrawn.add(self.need(tool, "name", str, at))
        else:
            self._withdrawn.discard(self.need(tool, "name", str, at))
        change = "withheld" if removed else "offered"
        self.report.note(path, "tool_list_changed", f"{change} from the start")
