"""Read a Chat Completions request into the neutral one.

One assistant's message can hold several items, which are read in the order in which they were made:

    {"role": "assistant", "reasoning_content": "Hm.", "content": "Looking.", "tool_calls": [...]}
    -> Reasoning, Message, and a Call for each call

Tests such as `len(message) > 2` spare the usual message a search for fields that it does not have.
The legacy `function_call` has no id, so it and its result get one that is made of the name.
"""

from deltawire._base.enums import Json
from deltawire._base.losses import LossCode
from deltawire._model.requests.neutral import (
    Call,
    CallResult,
    Media,
    Message,
    Path,
    Reasoning,
    Request,
    Scope,
    ToolChoice,
)
from deltawire._protocols.chat.decode.reasoning import are_blocks, as_detail
from deltawire._protocols.common.openai_requests import SHARED_FIELDS, TOOL_KINDS, OpenAIReader

_FIELDS = SHARED_FIELDS | {
    "messages",
    "max_tokens",
    "max_completion_tokens",
    "n",
    "stop",
    "response_format",
    "reasoning_effort",
    "reasoning",
    "verbosity",
    "modalities",
    "stream_options",
    "functions",
    "function_call",
}
# Reading a field that is absent costs a call, so these are first sought all at once.
_RARER_SETTINGS = _FIELDS - {"messages", "tools", "max_tokens", "max_completion_tokens", "stop"}
_HINTS = ("logprobs", "top_logprobs", "prediction", "prompt_cache_options")
_UNSUPPORTED: dict[str, LossCode] = {"web_search_options": "hosted_tool", "audio": "constraint"}
_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_ASSISTANT_FIELDS = frozenset(
    ["role", "content", "tool_calls", "function_call", "refusal", "audio"]
) | {"reasoning", "reasoning_content", "reasoning_details", "thinking_blocks"}
_PLAIN_ASSISTANT_FIELDS = frozenset(["role", "content", "tool_calls"])
_MESSAGE_HINTS = ("name", "annotations")


class ChatReader(OpenAIReader):
    protocol = "chat"

    def read(self, body: Json) -> Request:
        self.top_level(body, _FIELDS, _HINTS, _UNSUPPORTED)
        self.shared(body)
        self._settings(body)
        if "tools" in body or "functions" in body or "function_call" in body:
            self._tools(body)
        self.request.paths["items"] = "messages"
        for message, path in self.objects(body.get("messages"), "messages"):
            if message.get("role") == "assistant":
                self._assistant(message, path)
            else:
                self._message(message, path)
        return self.request

    def details(self, source: Json, kind: str, path: Path) -> tuple[Json, Path]:
        if len(source) > 2 or "type" not in source:
            self.report.unread(source, ("type", kind), path)
        return self.need(source, kind, dict, path), (path, kind)

    def _settings(self, body: Json) -> None:
        self.setting("max_tokens", body, "max_tokens", int)
        if (limit := self.maybe(body, "max_completion_tokens", int, ())) is not None:
            self.overrule("max_tokens", limit, "max_completion_tokens", "hint_dropped")
        self.stop(body, "stop")
        if not _RARER_SETTINGS.isdisjoint(body):
            self._rarer_settings(body)

    def _rarer_settings(self, body: Json) -> None:
        self.output_format(body, "response_format", ())
        self.hint("verbosity", body, "verbosity")
        if (self.maybe(body, "n", int, ()) or 1) > 1:
            self.report.note("n", "multiple_choices", "the target gives one answer")
        if self.maybe(body, "modalities", list, ()) not in (None, [], ["text"]):
            self.report.note("modalities", "constraint", "the target answers only in text")
        if options := self.maybe(body, "stream_options", dict, ()):
            hints = ("include_obfuscation",)
            self.report.unread(options, ("include_usage",), "stream_options", hints)
        # OpenRouter's form of the reasoning settings.
        if reasoning := self.maybe(body, "reasoning", dict, ()):
            self.setting("effort", reasoning, "effort", str, "reasoning")
            self.setting("thinking", reasoning, "enabled", bool, "reasoning")
            self.setting("thinking_budget", reasoning, "max_tokens", int, "reasoning")
            if reasoning.get("enabled") is False:
                self.overrule("effort", "none", ("reasoning", "enabled"), "reasoning_setting")
            self.report.unread(reasoning, ("effort", "enabled", "max_tokens"), "reasoning")
        if (effort := self.maybe(body, "reasoning_effort", str, ())) is not None:
            self.overrule("effort", effort, "reasoning_effort", "reasoning_setting")

    def _tools(self, body: Json) -> None:
        tools = self.request.tools
        for source, path in self.objects(self.maybe(body, "tools", list, ()) or [], "tools"):
            kind = source.get("type") or "function"
            if kind in TOOL_KINDS:
                tools.append(self.tool(*self.details(source, kind, path), kind == "custom", False))
            else:
                self.hosted_tool(source, path)
        if functions := self.maybe(body, "functions", list, ()):
            self.report.note("functions", "legacy_functions", "the reply would hold tool_calls")
            for source, path in self.objects(functions, "functions"):
                tools.append(self.tool(source, path, False, False))
            self.overrule("parallel_calls", False, "functions", "hint_dropped")
        if body.get("function_call") is not None:
            self._legacy_choice(body)

    def _legacy_choice(self, body: Json) -> None:
        if isinstance(named := body["function_call"], dict):
            choice = ToolChoice("required", [self.need(named, "name", str, "function_call")])
        else:
            choice = ToolChoice(self.one_of(body, "function_call", ("auto", "none"), ()))
        if self.request.tool_choice is None:
            self.set("tool_choice", choice, "function_call")
        elif self.request.tool_choice != choice:
            code: LossCode = "hint_dropped" if choice.mode == "auto" else "constraint"
            self.report.note("function_call", code, "tool_choice overrides it")

    def _message(self, message: Json, path: Path) -> None:
        role = message.get("role")
        content = message.get("content")
        if not isinstance(content, str):
            if content is None and self.one_of(message, "role", _ROLES, path) in _ROLES[4:]:
                content = ""
            content = self.content(content, (path, "content"))
        if role == "tool":
            call_id = message.get("tool_call_id")
            if type(call_id) is not str:
                call_id = self.need(message, "tool_call_id", str, path)
            self.items.append(CallResult(call_id, content, False, path))
            if len(message) > 3 or "content" not in message:
                # A result's name only repeats that of its call.
                self.report.unread(message, ("role", "content", "tool_call_id", "name"), path)
            return
        if role == "user":
            self.items.append(Message("user", content, path))
        elif self.one_of(message, "role", _ROLES, path) == "function":
            call_id = _legacy_id(self.need(message, "name", str, path))
            self.items.append(CallResult(call_id, content, False, path))
            self.report.unread(message, ("role", "content", "name"), path)
            return
        else:
            self.instruction(content, message["role"], Scope.ONWARD, path)
        if len(message) > 2:
            self.report.unread(message, ("role", "content"), path, _MESSAGE_HINTS)

    def _assistant(self, message: Json, path: Path) -> None:
        content, calls = message.get("content"), message.get("tool_calls")
        plain = len(message) == 1 + (content is not None) + (calls is not None)
        plain = plain or _PLAIN_ASSISTANT_FIELDS.issuperset(message)
        if not plain:
            self._reasoning(message, path)
        if content is not None and type(content) is not str:
            content = self.content(content, (path, "content"))
        if content:
            self.items.append(Message("assistant", content, path))
        elif not calls and not any(map(message.get, _ASSISTANT_FIELDS - {"role", "content"})):
            self.report.note(path, "empty_content")
        if not plain:
            self._rare_fields(message, path)
        if type(calls) is list and len(calls) == 1 and type(calls[0]) is dict:
            self._call(calls[0], (path, "tool_calls", 0))
        elif calls is not None:
            for call, at in self.objects(calls, (path, "tool_calls")):
                self._call(call, at)

    def _reasoning(self, message: Json, path: Path) -> None:
        seen = None
        for key in ("reasoning_content", "reasoning"):
            text = self.maybe(message, key, str, path)
            if text and text != seen:
                self.items.append(Reasoning(text, None, (path, key)))
                seen = text
        for detail, at in self._details(message, path):
            text = None if seen else detail.get("text") or detail.get("summary")
            carrier = detail.get("data") or detail
            native = {"reasoning_details": [detail]}
            self.reasoning(text if isinstance(text, str) else "", carrier, native, at)

    def _details(self, message: Json, path: Path) -> list[tuple[Json, Path]]:
        """A message's `reasoning_details` and `thinking_blocks`, as details with their paths."""
        found: list[tuple[Json, Path]] = []
        if (details := message.get("reasoning_details")) is not None:
            found += self.objects(details, (path, "reasoning_details"))
        if blocks := message.get("thinking_blocks"):
            at = (path, "thinking_blocks")
            if are_blocks(blocks):
                found += [(as_detail(block), place) for block, place in self.objects(blocks, at)]
            else:
                self.report.note(at, "reasoning_dropped", "its form is unknown")
        return found

    def _rare_fields(self, message: Json, path: Path) -> None:
        if message.get("refusal"):
            self.items.append(Message("assistant", self.refusal(message, path), path))
        if message.get("audio"):
            self.report.note((path, "audio"), "state_handle", "an earlier spoken answer")
        if call := self.maybe(message, "function_call", dict, path):
            at = (path, "function_call")
            name = self.need(call, "name", str, at)
            self.report.note(at, "default_added", "the call was given an id")
            self.report.unread(call, ("name", "arguments"), at)
            self.items.append(Call(_legacy_id(name), name, self._arguments(call, at), at))
        self.report.unread(message, _ASSISTANT_FIELDS, path, _MESSAGE_HINTS)

    def _call(self, call: Json, path: Path) -> None:
        freeform = call.get("type") == "custom"
        kind, key = ("custom", "input") if freeform else ("function", "arguments")
        inner = call.get(kind)
        if type(inner) is not dict:
            inner = self.need(call, kind, dict, path)
        call_id, name, arguments = call.get("id"), inner.get("name"), inner.get(key)
        if type(call_id) is not str or type(name) is not str or type(arguments) is not str:
            at = (path, kind)
            call_id, name = self.need(call, "id", str, path), self.need(inner, "name", str, at)
            arguments = self.need(inner, key, str, at) if freeform else self._arguments(inner, at)
        self.items.append(Call(call_id, name, arguments, path, None, freeform))
        if len(call) > 3 or "type" not in call:
            self.report.unread(call, ("id", "type", "index", kind), path)
        if len(inner) > 2 or key not in inner:
            self.report.unread(inner, ("name", key), (path, kind))

    def _arguments(self, function: Json, path: Path) -> str | Json:
        arguments = function.get("arguments")
        if isinstance(arguments, dict):
            return arguments
        return self.maybe(function, "arguments", str, path) or ""

    def part(self, source: Json, path: Path, parts: list[str | Media]) -> None:
        kind = source.get("type")
        if kind == "text":
            parts.append(self.need(source, "text", str, path))
        elif kind == "image_url":
            parts.append(self.image(self._image(source, path)))
        elif kind == "file":
            parts.append(self.file(self.need(source, "file", dict, path), (path, "file")))
        elif kind == "input_audio":
            parts.append(self.audio(source, path))
            return
        elif kind == "refusal":
            parts.append(self.refusal(source, path))
        elif kind == "document_url":  # this and the next are Mistral's
            parts.append(Media("file", self.need(source, kind, str, path), path=path))
        elif kind == "thinking":
            thought = self.content(source.get(kind), (path, kind))
            text = "".join([piece for piece in thought if isinstance(piece, str)])
            self.items.append(Reasoning(text, None, path))
        else:
            self.foreign(source, path)
            return
        if len(source) > 2:
            self.report.unread(source, ("type", kind), path)

    def _image(self, source: Json, path: Path) -> Media:
        if isinstance(url := source.get("image_url"), str):
            return Media("image", url, path=path)
        image = self.need(source, "image_url", dict, path)
        at = (path, "image_url")
        self.report.unread(image, ("url", "detail"), at)
        detail = self.maybe(image, "detail", str, at)
        return Media("image", self.need(image, "url", str, at), detail=detail, path=path)


def _legacy_id(name: str) -> str:
    """Legacy calls have no ids and pair by name. Repeats are told apart when they are written."""
    return f"call_{name}"
