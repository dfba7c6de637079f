"""Read a Responses request into the neutral one.

Its items are nearly the neutral ones. Its tools take more work, since they can be defined in
`tools`, in a `namespace` there, in an `additional_tools` item and in the output of a tool search.
All of them join the neutral request's one list of tools.

Tests such as `len(item) > 4` spare the usual item a search for fields that it does not have.
"""

from functools import cached_property
from typing import Any

from deltawire._base.enums import Json
from deltawire._base.losses import LossCode
from deltawire._model.requests.neutral import (
    Call,
    CallResult,
    Content,
    Media,
    Message,
    Path,
    Request,
    Scope,
    Tool,
    as_parts,
)
from deltawire._model.requests.policy import LossReport
from deltawire._protocols.common.openai_requests import SHARED_FIELDS, TOOL_KINDS, OpenAIReader
from deltawire._protocols.common.tool_fields import hosted_as_text
from deltawire._protocols.responses.request.state import HANDLES, is_reference

_FIELDS = SHARED_FIELDS | {
    "input",
    "instructions",
    "max_output_tokens",
    "reasoning",
    "text",
    "include",
}
_HINTS = (
    "access_programs",
    "background_options",
    "context_management",
    "image",
    "max_tool_calls",
    "prompt_cache_options",
    "stream_options",
    "top_logprobs",
    "truncation",
)
_UNSUPPORTED: dict[str, LossCode] = {
    **dict.fromkeys(HANDLES, "state_handle"),
    "background": "constraint",
    "storage_routing": "constraint",
}
# An item's own id and status are the server's bookkeeping, which the model never sees.
_ITEM_FIELDS = frozenset(["type", "id", "status"])
_MESSAGE_FIELDS = _ITEM_FIELDS | {"role", "content"}
_CALL_FIELDS = _ITEM_FIELDS | {"call_id", "name", "namespace", "arguments", "input"}
_RESULT_FIELDS = _ITEM_FIELDS | {"call_id", "name", "namespace", "output"}
_REASONING_FIELDS = _ITEM_FIELDS | {"summary", "content", "encrypted_content"}
_HOSTED_ENDINGS = ("_call", "_output", "_list_tools", "_approval_request", "_approval_response")
_SEARCH = "tool_search"
# How OpenAI's encrypted values begin. Behind any other model, such a part holds plain text.
_CIPHERTEXT = "gAAAAA"


class ResponsesReader(OpenAIReader):
    protocol = "responses"
    text_types = ("input_text", "output_text", "text")

    def __init__(self, report: LossReport) -> None:
        super().__init__(report)
        # A later definition replaces an earlier one, in the earlier one's place.
        self._tools: dict[tuple[str | None, str], Tool] = {}
        self._input: Any = None

    def read(self, body: Json) -> Request:
        self.top_level(body, _FIELDS, _HINTS, _UNSUPPORTED)
        self.shared(body)
        self._settings(body)
        self._define(self.maybe(body, "tools", list, ()) or [], "tools")
        if instructions := self.maybe(body, "instructions", str, ()):
            self.instruction(instructions, "system", Scope.GLOBAL, "instructions")
        self.request.paths["items"] = "input"
        self._input = items = body.get("input")
        if isinstance(items, str):
            self.items.append(Message("user", items, "input"))
        elif items is not None or not any(map(body.get, HANDLES)):
            for item, path in self.objects(items, "input", "a string or an array"):
                kind = item.get("type")
                if kind == "message":
                    self._message(item, path)
                elif kind == "function_call" or kind == "custom_tool_call":
                    self._call(item, path, kind == "custom_tool_call")
                elif kind == "function_call_output" or kind == "custom_tool_call_output":
                    self._result(item, path)
                else:
                    self._other_item(item, path)
        self.request.tools = list(self._tools.values())
        return self.request

    def details(self, source: Json, kind: str, path: Path) -> tuple[Json, Path]:
        return source, path

    def _settings(self, body: Json) -> None:
        self.setting("max_tokens", body, "max_output_tokens", int)
        if text := self.maybe(body, "text", dict, ()):
            self.output_format(text, "format", "text")
            self.hint("verbosity", text, "verbosity", "text")
            self.report.unread(text, ("format", "verbosity"), "text")
        if reasoning := self.maybe(body, "reasoning", dict, ()):
            self.setting("effort", reasoning, "effort", str, "reasoning")
            self.setting("reasoning_summary", reasoning, "summary", str, "reasoning")
            hints = ("context", "mode", "experimental", "generate_summary")
            self.report.unread(reasoning, ("effort", "summary"), "reasoning", hints)
        for index, extra in enumerate(self.maybe(body, "include", list, ()) or ()):
            # The reply's translator always includes this one.
            if extra != "reasoning.encrypted_content":
                self.report.note(("include", index), "hint_dropped")

    def _define(self, sources: Any, path: Path, namespace: str | None = None) -> list[Tool]:
        """Add a list of tools to the request's, and return those that were read."""
        tools = []
        for source, at in self.objects(sources, path):
            kind = source.get("type")
            if kind in TOOL_KINDS:
                tool = self.tool(source, at, kind == "custom", None)
            elif kind == _SEARCH and source.get("execution") == "client":
                definition = {key: source[key] for key in source if key != "execution"}
                tool = self.tool(definition | {"name": _SEARCH}, at, False, False)
                tool.call_item = "tool_search_call"
            elif kind == "namespace" and namespace is None:
                tools += self._namespace(source, at)
                continue
            else:
                self.hosted_tool(source, at)
                continue
            tool.namespace = namespace
            if earlier := self._tools.get((namespace, tool.name)):
                self.report.note(earlier.path, "tool_list_changed", "it is defined again")
            self._tools[namespace, tool.name] = tool
            tools.append(tool)
        return tools

    def _namespace(self, source: Json, path: Path) -> list[Tool]:
        """Define and return a namespace's tools. Its description opens that of the first."""
        name = self.need(source, "name", str, path)
        tools = self._define(source.get("tools"), (path, "tools"), name)
        self.report.unread(source, ("type", "name", "description", "tools"), path)
        if (description := self.maybe(source, "description", str, path)) and tools:
            first = tools[0]
            first.description = f"{description}\n\n{first.description or ''}".rstrip()
            self.report.note(
                (path, "description"), "tool_list_changed", "it opens that of its first tool"
            )
        return tools

    def _other_item(self, item: Json, path: Path) -> None:
        kind = item.get("type")
        if kind == "reasoning":
            self._reasoning(item, path)
        elif is_reference(item):
            self.report.note(path, "state_handle", "a reference to a stored item")
        elif kind == "compaction":
            self.report.note(path, "state_handle", "a history that only its issuer can read")
        elif kind is None:
            self._message(item, path)
        elif kind == "agent_message":
            self._agent_message(item, path)
        elif kind == "additional_tools":
            self._define(item.get("tools"), (path, "tools"))
            self.report.unread(item, _ITEM_FIELDS | {"role", "tools"}, path)
            if self.items and self.items[-1].path != "instructions":
                self.report.note(path, "tool_list_changed", "offered from the start")
        elif kind in ("tool_search_call", "tool_search_output"):
            self._search(item, path)
        elif isinstance(kind, str) and kind.endswith(_HOSTED_ENDINGS):
            self._hosted(item, path)
        else:
            self.foreign(item, path)

    def _hosted(self, item: Json, path: Path) -> None:
        """Read a hosted call or its result as the assistant's text, if its turn is finished."""
        if id(item) in self._finished:
            self.items.append(Message("assistant", hosted_as_text(item, path, self.report), path))
        else:
            self.foreign(item, path, "hosted_tool")

    @cached_property
    def _finished(self) -> set[int]:
        """The `id` of each item after which the model or the user has gone on."""
        went_on = [
            index
            for index, item in enumerate(self._input)
            if item.get("role") in ("user", "assistant")
            or item.get("type") in ("function_call", "custom_tool_call")
        ]
        return set(map(id, self._input[: max(went_on, default=0)]))

    def _message(self, item: Json, path: Path) -> None:
        role = item.get("role")
        if role != "assistant" and role != "user":
            role = self.one_of(item, "role", ("user", "assistant", "system", "developer"), path)
        content = self.content(item.get("content"), (path, "content"))
        if role == "system" or role == "developer":
            self.instruction(content, role, Scope.ONWARD, path)
        elif content or role == "user":
            self.items.append(Message(role, content, path))
        else:
            self.report.note(path, "empty_content")
        if len(item) > 2 + ("type" in item) and not _MESSAGE_FIELDS.issuperset(item):
            self.report.unread(item, _MESSAGE_FIELDS, path, ("phase",))

    def _agent_message(self, item: Json, path: Path) -> None:
        """Read as user text the item in which Codex hands work from one agent to another."""
        author, recipient = (self.maybe(item, key, str, path) for key in ("author", "recipient"))
        heading = f"[Message from the agent {author or 'unnamed'} to {recipient or 'you'}]"
        self._as_user_text(heading, self.content(item.get("content"), (path, "content")), path)
        known = _ITEM_FIELDS | {"author", "recipient", "content"}
        self.report.unread(item, known, path, ("agent",))

    def _as_user_text(self, heading: str, content: Content, path: Path) -> None:
        self.report.note(path, "content_as_text")
        self.items.append(Message("user", [heading, *as_parts(content)], path))

    def _call(self, item: Json, path: Path, freeform: bool) -> None:
        key = "input" if freeform else "arguments"
        if not type(item.get("call_id")) is type(item.get("name")) is type(item.get(key)) is str:
            self.need_strings(item, path, "call_id", "name", key)
        call = Call(item["call_id"], item["name"], item[key], path, None, freeform)
        self.items.append(call)
        if len(item) > 4:
            call.namespace = self.maybe(item, "namespace", str, path) or None
            if not _CALL_FIELDS.issuperset(item):
                self.call_extras(item, _CALL_FIELDS, path)

    def _result(self, item: Json, path: Path) -> None:
        call_id, output = item.get("call_id"), item.get("output")
        if type(call_id) is not str or type(output) is not str:
            call_id = self.maybe(item, "call_id", str, path)
            output = self.content(output, (path, "output"))
        if call_id is None:  # Codex's automations report so, with no call before them.
            name = self.maybe(item, "name", str, path) or "a tool"
            self._as_user_text(f"[Output of {name}]", output, path)
        else:
            self.items.append(CallResult(call_id, output, False, path))
        if len(item) > 3 and not _RESULT_FIELDS.issuperset(item):
            self.call_extras(item, _RESULT_FIELDS, path)

    def _reasoning(self, item: Json, path: Path) -> None:
        # The summary only retells the content, where both are given.
        key = "content" if item.get("content") else "summary"
        texts = []
        if sections := item.get(key):
            for section, at in self.objects(sections, (path, key)):
                texts.append(self.need(section, "text", str, at))
        carrier = self.maybe(item, "encrypted_content", str, path)
        # With no text either, the id is all that names the stored reasoning.
        self.reasoning("\n\n".join(texts), carrier or (not texts and item.get("id")), item, path)
        if not _REASONING_FIELDS.issuperset(item):
            self.report.unread(item, _REASONING_FIELDS, path)

    def _search(self, item: Json, path: Path) -> None:
        """Read a client's tool search as an ordinary call, or as a result that defines tools."""
        found = None
        if item["type"] == "tool_search_output":
            found = self._define(item.get("tools"), (path, "tools"))
        if item.get("execution") != "client":
            self._hosted(item, path)
            return
        call_id = self.need(item, "call_id", str, path)
        self.report.unread(
            item, _ITEM_FIELDS | {"call_id", "execution", "arguments", "tools"}, path
        )
        if found is None:
            self.items.append(
                Call(call_id, _SEARCH, self.need(item, "arguments", dict, path), path)
            )
            return
        self.report.note(path, "tool_list_changed", "the tools found joined the request's own")
        text = f"Tools now available: {', '.join(tool.name for tool in found) or 'none'}"
        self.items.append(CallResult(call_id, text, False, path))

    def part(self, source: Json, path: Path, parts: list[str | Media]) -> None:
        kind = source.get("type")
        if kind in self.text_types:
            parts.append(self.need(source, "text", str, path))
            if len(source) > 2:
                self.report.unread(source, ("type", "text"), path, ("annotations", "logprobs"))
        elif kind == "input_image":
            image = self._linked(Media("image", path=path), source, "image_url", "detail")
            image.detail = self.maybe(source, "detail", str, path)
            parts.append(self.image(image))
        elif kind == "input_file":
            parts.append(self.file(source, path))
        elif kind == "input_audio" and "input_audio" in source:
            parts.append(self.audio(source, path))
        elif kind == "input_audio":
            parts.append(self._linked(Media("audio", path=path), source, "audio_url"))
        elif kind == "refusal":
            parts.append(self.refusal(source, path))
        elif kind == "encrypted_content":
            if (text := self.need(source, kind, str, path)).startswith(_CIPHERTEXT):
                self.report.note(path, "state_handle", "words that only their issuer can read")
            else:
                parts.append(text)
            self.report.unread(source, ("type", kind), path)
        else:
            self.foreign(source, path)

    def _linked(self, media: Media, source: Json, url_key: str, *known: str) -> Media:
        media.file_id = self.maybe(source, "file_id", str, media.path)
        if not media.file_id or source.get(url_key):
            media.url = self.need(source, url_key, str, media.path)
            self.one_source(media)
        self.report.unread(source, ("type", "file_id", url_key, *known), media.path, ("format",))
        return media
