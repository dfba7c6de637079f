"""Reading and writing what Chat Completions and Responses requests spell alike.

Tools, tool choices and output formats have the same fields in both. Chat nests them under the name
of their type, and Responses does not:

    {"type": "function", "function": {"name": "f"}}     Chat
    {"type": "function", "name": "f"}                   Responses

Each reader therefore supplies `details`, which finds those fields, and each writer `nest`, which
puts them in place. The rest is written once, here.
"""

from collections.abc import Callable
from functools import cached_property
from typing import ClassVar

from deltawire._base.enums import Json
from deltawire._core import contains, dumps
from deltawire._model.requests import schemas
from deltawire._model.requests.media import PDF, sniffed_type
from deltawire._model.requests.neutral import (
    CallResult,
    Content,
    Instruction,
    Media,
    Message,
    OutputFormat,
    Path,
    Tool,
    ToolChoice,
    as_parts,
)
from deltawire._model.requests.schemas import obstacles
from deltawire._protocols.common.caching import CachingWriter
from deltawire._protocols.common.strict_schemas import unenforced_by_openai
from deltawire._protocols.common.tool_fields import VendorReader

SHARED_HINTS = (
    "metadata",
    "moderation",
    "prompt_cache_key",
    "prompt_cache_retention",
    "safety_identifier",
    "service_tier",
    "user",
)
SHARED_FIELDS = frozenset([*SHARED_HINTS, "tools", "tool_choice", "parallel_tool_calls", "store"])
ERROR_MARKER = "[tool error]"
MAX_SAFETY_IDENTIFIER = 128
TOOL_KINDS = ("function", "custom")

_TOOL_FIELDS = frozenset(["type", "name", "description", "parameters", "strict", "format"])
_TOOL_HINTS = ("output_schema",)
_FORMAT_FIELDS = ("type", "name", "description", "schema", "strict")


class OpenAIReader(VendorReader):
    """The base of the Chat and Responses readers."""

    vendor = "openai"

    def details(self, source: Json, kind: str, path: Path) -> tuple[Json, Path]:
        """The fields of an object of type `kind`: Chat nests them under that name."""
        raise NotImplementedError

    def shared(self, body: Json) -> None:
        """Read the hints, the tool choice and the other settings that both protocols have."""
        for name in SHARED_HINTS:
            if name in body:
                self.hint(name, body, name)
        if "store" in body and self.maybe(body, "store", bool, ()):
            self.hint("store", body, "store")
        self.setting("parallel_calls", body, "parallel_tool_calls", bool)
        options = body.get("prompt_cache_options")
        is_explicit = isinstance(options, dict) and options.get("mode") == "explicit"
        self.request.expects_cache = not is_explicit
        choice = body.get("tool_choice")
        if isinstance(choice, dict):
            # Hugging Face's clients leave the type out.
            typed = {"type": "function"} | choice if "function" in choice else choice
            self.set("tool_choice", self._narrow_choice(typed), "tool_choice")
        elif choice == "any":  # Mistral's word
            self.set("tool_choice", ToolChoice("required"), "tool_choice")
        elif choice is not None:
            mode = self.one_of(body, "tool_choice", ("auto", "none", "required"), ())
            self.set("tool_choice", ToolChoice(mode), "tool_choice")

    def _narrow_choice(self, choice: Json) -> ToolChoice | None:
        """Read a tool choice that names one tool or lists the allowed ones."""
        mode = "required"
        chosen: list[tuple[Json, Path]] = [(choice, "tool_choice")]
        if choice.get("type") == "allowed_tools":
            allowed, path = self.details(choice, "allowed_tools", "tool_choice")
            mode = self.one_of(allowed, "mode", ("auto", "required"), path)
            self.report.unread(allowed, ("type", "mode", "tools"), path)
            chosen = list(self.objects(allowed.get("tools"), (path, "tools")))
        names = []
        for entry, path in chosen:
            if entry.get("type") in TOOL_KINDS:
                named, path = self.details(entry, entry["type"], path)
                names.append(self.need(named, "name", str, path))
                self.report.unread(named, ("type", "name"), path)
            else:
                self.foreign(entry, path, "hosted_tool")
        # With none of the chosen tools left, the others stay forbidden.
        return ToolChoice(mode, names) if names else ToolChoice("none")

    def tool(self, source: Json, path: Path, freeform: bool, strict: bool | None) -> Tool:
        """Read a tool's definition. `strict` is what the protocol assumes if it does not say."""
        stated = self.maybe(source, "strict", bool, path)
        tool = Tool(
            self.need(source, "name", str, path),
            self.maybe(source, "description", str, path),
            self.maybe(source, "parameters", dict, path),
            strict if stated is None else stated,
            path,
            "parameters",
        )
        if freeform:
            tool.freeform = True
            form = self.maybe(source, "format", dict, path)
            if form and form.get("type") == "grammar":
                grammar, at = self.details(form, "grammar", (path, "format"))
                syntax = self.need(grammar, "syntax", str, at)
                tool.grammar = syntax, self.need(grammar, "definition", str, at)
        if not _TOOL_FIELDS.issuperset(source):
            self.tool_extras(source, _TOOL_FIELDS, path, _TOOL_HINTS)
        return tool

    def output_format(self, source: Json, key: str, path: Path) -> None:
        """The object that asks for JSON mode, or for an answer that matches a schema."""
        form = self.maybe(source, key, dict, path)
        if not form:
            return
        path = (path, key)
        kind = self.one_of(form, "type", ("text", "json_object", "json_schema"), path)
        if kind != "json_schema":
            self.report.unread(form, ("type",), path)
            self.set("output", OutputFormat() if kind == "json_object" else None, path)
            return
        # Some Chat servers take the flat form too.
        flat = "schema" in form and kind not in form
        form, at = (form, path) if flat else self.details(form, kind, path)
        output = OutputFormat(
            self.maybe(form, "schema", dict, at),
            self.maybe(form, "name", str, at),
            self.maybe(form, "description", str, at),
            bool(self.maybe(form, "strict", bool, at)),
        )
        self.set("output", output, at)
        self.report.unread(form, _FORMAT_FIELDS, at)

    def file(self, source: Json, path: Path) -> Media:
        """Read the fields of a file part, which give its bytes, a URL or an id."""
        media = Media(
            "file",
            url=self.maybe(source, "file_url", str, path),
            file_id=self.maybe(source, "file_id", str, path),
            filename=self.maybe(source, "filename", str, path),
            path=path,
        )
        data = self.maybe(source, "file_data", str, path)
        if data and media.url:
            self.report.note((path, "file_url"), "hint_dropped", "the file's bytes are sent")
            media.url = None
        if data and data.startswith("data:"):
            media.url = data
        elif data:
            # Bare base64 names no type, but that of "%PDF" is unmistakable.
            media.data = data
            media.media_type = "application/pdf" if data.startswith("JVBER") else None
        elif not media.url and not media.file_id:
            raise self.report.malformed((path, "file_data"), "file data, a URL or an id", data)
        self.one_source(media)
        known = ("type", "file_url", "file_id", "filename", "file_data")
        self.report.unread(source, known, path, ("detail",))
        return media

    def one_source(self, media: Media) -> None:
        """Drop the id of media that also has its bytes, since any target can read those.

        Targets take media in one form. Having both an id and a URL is only reported here.
        """
        if not media.file_id or not (media.data or media.url):
            return
        if media.data or (media.url or "").startswith("data:"):
            self.report.note((media.path, "file_id"), "hint_dropped", "the file's bytes are sent")
            media.file_id = None
        else:
            self.report.note(media.path, "hint_dropped", "only one of its id and URL is sent")

    def audio(self, source: Json, path: Path) -> Media:
        self.report.unread(source, ("type", "input_audio"), path)
        if isinstance(given := source.get("input_audio"), str):  # Mistral's form: data or a URL
            if ":" in given[:8]:
                return Media("audio", url=given, path=path)
            return Media("audio", data=given, media_type=sniffed_type(given), path=path)
        audio = self.need(source, "input_audio", dict, path)
        at = (path, "input_audio")
        self.report.unread(audio, ("data", "format"), at)
        form = self.need(audio, "format", str, at)
        media_type = "audio/mpeg" if form == "mp3" else f"audio/{form}"
        data = self.need(audio, "data", str, at)
        return Media("audio", data=data, media_type=media_type, path=path)

    def image(self, media: Media) -> Media:
        """The media of an image part, relabelled as a file if it is a PDF, as some clients send."""
        media_type, data = media.inline() or ("", "")
        if (sniffed_type(data) or media_type) != PDF:
            return media
        self.report.note(media.path, "relabelled", "the image part holds a PDF")
        return Media("file", data=data, media_type=PDF, path=media.path)

    def refusal(self, source: Json, path: Path) -> str:
        """The text of a model's earlier refusal, which goes on as ordinary text."""
        self.report.note((path, "refusal"), "content_as_text", "a refusal")
        return self.need(source, "refusal", str, path)


class OpenAIWriter(CachingWriter):
    """The base of the Chat and Responses writers."""

    vendor = "openai"
    unenforced = staticmethod(unenforced_by_openai)
    cache_field = "prompt_cache_breakpoint"
    # `store` and the sampling fields are not among these: their defaults vary by account or model.
    defaults: ClassVar[Json] = {
        "tool_choice": "auto",
        "parallel_tool_calls": True,
        "service_tier": "auto",
    }
    is_strict_by_default = False  # whether a function without `strict` is held to its schema
    max_tools: int | None = None
    nest: Callable[[str, Json], Json]  # the inverse of the reader's `details`

    def shared(self, body: Json, hints: tuple[str, ...]) -> None:
        """Write the settings that both protocols have. `hints` names further hints to keep."""
        request = self.request
        if request.tools:
            body["tools"] = [self._tool(tool) for tool in self.tools()]
            most = self.profile.max_tools or self.max_tools
            if most and len(request.tools) > most:
                why = f"the target takes {most} tools, so the rest would be left out"
                self.report.note(request.tools[most].path, "constraint", why)
                del body["tools"][most:]
            if request.parallel_calls is not None:
                body["parallel_tool_calls"] = request.parallel_calls
        if choice := self.tool_choice():
            body["tool_choice"] = self._choice(choice.mode, [*choice.names])
        body |= self.sampling()
        body |= self.hints((*SHARED_HINTS, *hints))
        if len(str(body.get("safety_identifier"))) > MAX_SAFETY_IDENTIFIER:
            del body["safety_identifier"]
            self.note("safety_identifier", "hint_dropped", "too long for the target")
        if request.thinking_budget is not None and self.takes_budget():
            body["reasoning"] = {"max_tokens": request.thinking_budget}
        elif request.thinking_budget is not None:
            self.note("thinking_budget", "reasoning_setting", "no effort equals a token budget")
        elif request.thinking and request.effort is None:
            self.note("thinking", "reasoning_setting", "the server's default effort applies")
        if request.stream:
            body["stream"] = True
        self.omit_defaults(body)

    def part(self, part: str | Media) -> Json:
        """One part of a message's content."""
        raise NotImplementedError

    def is_marked(self, content: Content, path: Path) -> bool:
        """Whether content has a cache breakpoint."""
        asked = self.breakpoints.asked
        paths = [getattr(part, "path", ()) for part in as_parts(content)]
        return any(self.breakpoints.find(at) is not None for at in (path, *paths) if asked)

    def marked_parts(self, content: Content, path: Path) -> list[Json] | None:
        """Content that has a cache breakpoint, as the parts that can bear one."""
        if not self.is_marked(content, path):
            return None
        blocks = []
        for part in filter(None, as_parts(content)):
            blocks.append(self.part(part))
            self.breakpoints.claim(blocks[-1], getattr(part, "path", ()))
        if blocks:
            self.breakpoints.claim(blocks[-1], path)
        return blocks

    def takes_budget(self) -> bool:
        """Whether the thinking budget can be sent as it is."""
        return False

    def json_reminder(self) -> list[Instruction]:
        """An instruction that asks for JSON, if JSON mode is on and no message has that word.

        OpenAI rejects such a request otherwise.
        """
        output = self.request.output
        if output is None or output.schema is not None:
            return []
        for item in self.request.items:
            if isinstance(item, Instruction | Message) and any(
                isinstance(part, str) and "json" in part.lower() for part in as_parts(item.content)
            ):
                return []
        self.note("output", "default_added", "an instruction asks for JSON")
        return [Instruction("Answer in JSON.")]

    @cached_property
    def _may_hold_unicode_class(self) -> bool:
        """Whether any pattern may have a Unicode class. One search spares walking each schema."""
        output = self.request.output
        try:
            text = dumps([output and output.schema, *[tool.schema for tool in self.request.tools]])
        except (TypeError, ValueError):
            return True
        return contains(text, b"\\p{") or contains(text, b"\\P{")

    def schema(self, schema: Json | None, path: Path) -> Json | None:
        """The schema with patterns described if they have a Unicode class, which OpenAI lacks."""
        if not self._may_hold_unicode_class:
            return schema

        def visit(node: Json, at: Path) -> Json:
            pattern = node.get("pattern")
            if not isinstance(pattern, str) or "\\p{" not in pattern.lower():
                return node
            self.report.note((at, "pattern"), "schema_changed", "it is described, not enforced")
            described = f"{node.get('description', '')}\nIt must match {pattern}".lstrip()
            return {key: node[key] for key in node if key != "pattern"} | {"description": described}

        fitted: Json | None = schemas.rewrite(schema, path, visit, self.report)
        return fitted

    def _tool(self, tool: Tool) -> Json:
        fields: Json = {"name": tool.name}
        if tool.description is not None:
            fields["description"] = tool.description
        if not tool.freeform:
            fields["parameters"] = tool.schema
            if tool.strict or self.is_strict_by_default:
                fields["strict"] = tool.strict
            return self.nest("function", fields)
        if tool.grammar:
            syntax, definition = tool.grammar
            fields["format"] = self.nest("grammar", {"syntax": syntax, "definition": definition})
        return self.nest("custom", fields)

    def _choice(self, mode: str, names: list[str]) -> Json | str:
        chosen = []
        for name in names:
            custom = self.names.tools[name].freeform and not self.names.wraps_freeform
            chosen.append(self.nest("custom" if custom else "function", {"name": name}))
        if mode == "none" or not chosen:
            return mode
        if mode == "required" and len(chosen) == 1:
            return chosen[0]
        return self.nest("allowed_tools", {"mode": mode, "tools": chosen})

    def output_format(self, output: OutputFormat) -> Json:
        """The object that asks for JSON mode, or for an answer that matches a schema."""
        path = self.output_schema_path
        schema = self.schema(output.schema, path)
        if schema is None:
            if output.name or output.description:
                self.note("output", "hint_dropped", "the name of a format without a schema")
            if self.takes_any_json:
                self.note("output", "schema_changed", "the target's JSON mode gives an object")
            return {"type": "json_object"}
        if not output.name:
            self.note("output", "default_added", "the format is named output")
        fields: Json = {"name": output.name or "output", "schema": schema}
        is_possible = output.strict is not False and self._has_object_root(schema, path)
        if is_possible and self._is_strict(output, schema, path):
            fields["strict"] = True
        if output.description:
            fields["description"] = output.description
        return self.nest("json_schema", fields)

    def _is_strict(self, output: OutputFormat, schema: Json, path: Path) -> bool:
        """Whether an answer's schema is to be enforced. Each obstacle is reported.

        One that is only strict by default goes whole, and lax. The model still sees all of it, and
        the open engines enforce it whatever the flag says.
        """
        if output.strict:
            return self.can_enforce(schema, path)
        found = obstacles(schema, path, self.lacking, self.report, closed=True)
        for obstacle in found:
            self.report.mend(obstacle, "schema_not_enforced", "outside the target's strict subset")
        return not found

    def _has_object_root(self, schema: Json, path: Path) -> bool:
        """Whether an answer is an object, as OpenAI demands. Other vendors also enforce a list."""
        if not self.crosses_vendors or schema.get("type", "object") == "object":
            return True
        self.report.note((path, "type"), "schema_not_enforced", "the target's answer is an object")
        return False

    def inline_file(self, media: Media) -> Json | None:
        """The fields of a file that is given by id or by its bytes. None for one given by URL."""
        if file_id := self.file_id(media):
            return {"file_id": file_id} | ({"filename": media.filename} if media.filename else {})
        url = media.as_url()
        if not url or not url.startswith("data:"):
            return None
        name = media.filename
        if not name:
            name = "document.pdf" if url.startswith("data:application/pdf") else "document"
            self.report.note(media.path, "default_added", f"the file is named {name}")
        return {"filename": name, "file_data": url}

    def marked(self, result: CallResult) -> Content:
        """A failed result's content after an error marker, since neither protocol has a flag."""
        self.report.note(result.path, "error_flag")
        parts = as_parts(result.content)
        if parts and isinstance(parts[0], str):
            return [f"{ERROR_MARKER} {parts[0]}", *parts[1:]]
        return [ERROR_MARKER, *parts]
