"""A body on its way to a server, seen as the places that a profile's rules edit.

A rule such as "remove these keywords from every schema" is the same in each protocol, but the
schemas are not in the same place:

    Chat       tools[0].function.parameters
    Responses  tools[0].parameters, tools[0].tools[1].parameters, input[2].tools[0].parameters
    Messages   tools[0].input_schema

So each protocol extends `Places` to say where things are, and the rules ask it.

`Places` also hides two differences between a native body and a converted one (see `Draft`):

- A native body shares its insides with the client's request, which must not change. `objects`
  copies a list and its entries when they are first asked for. So a rule may edit in place the body
  itself and whatever `Places` hands out, and reaches anything deeper through `put`.
- A loss must point into the client's request, even after things have moved. `path` gives the place
  at which an object stood there: `objects` notes it for a native body, and the writer for its own.

Nothing here checks types. What is malformed in a native body is left for the server to judge.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

from deltawire._base.enums import Json
from deltawire._model.requests.fitter import Draft
from deltawire._model.requests.history import CallIds
from deltawire._model.requests.neutral import Path, ToolChoice
from deltawire._model.requests.policy import CACHE_FIELDS, LossReport
from deltawire._model.requests.profile import Profile
from deltawire._model.requests.reader import RequestReader
from deltawire._model.requests.writer import RequestWriter, as_user_text


class Places(Draft):
    """The places that the protocols have alike, and those that each must name."""

    # Fields of the body, as dotted paths.
    history_field: ClassVar[str] = ""
    effort_fields: ClassVar[tuple[str, ...]] = ()
    output_fields: ClassVar[tuple[str, ...]] = ()  # those that give the answer's format
    output_schema_field: ClassVar[str] = ""
    # The field of a tool that holds its schema.
    tool_schema_field: ClassVar[str] = ""
    # The `type` of a text part, and those of the parts that hold media.
    text_type: ClassVar[str] = "text"
    media_types: ClassVar[tuple[str, ...]] = ()
    # For each field that `required_fields` can name, what gives it to all that lack it.
    suppliers: ClassVar[Mapping[str, Callable[["Places"], None]]] = {}
    usual_values = ("auto", {"type": "auto"}, {"type": "text"})

    def __init__(
        self,
        body: Json,
        reader: type[RequestReader],
        writer: type[RequestWriter] | RequestWriter,
        profile: Profile,
        report: LossReport,
    ) -> None:
        super().__init__(body, reader, writer, profile, report)
        # Both tables go by `id`, and hold the object too, so that no other can come by that id.
        self._paths = self.written_by.sources if self.written_by else {}
        self._copied: dict[int, list[Any]] = {}
        self._messages: list[Json] | None = None
        self._parts: list[Json] | None = None

    # Where things are. A protocol overrides what it has.

    def messages(self) -> list[Json]:
        """The body's own list of messages, which a rule may rearrange in place.

        It is empty if the history is anything but a list of objects.
        """
        if self._messages is None:
            found = self.objects(self.body, self.history_field)
            is_whole = found and len(found) == len(self.body[self.history_field])
            self._messages = self.body[self.history_field] if is_whole else []
        return self._messages

    def parts(self) -> list[Json]:
        """Every content part that the body held when this was first called."""
        if self._parts is None:
            self._parts = self.find_parts()
        return self._parts

    def find_parts(self) -> list[Json]:
        """Collect the content parts for `parts`, which remembers them."""
        return self.objects_in(self.messages(), "content")

    def result_parts(self, message: Json) -> list[Json] | None:
        """The content parts of the tool results in a message, or None if it holds no result."""
        return None

    def contents(self) -> list[tuple[Json, str]]:
        """Each holder and key of what may be one text or a list of parts, the innermost first."""
        return [(message, "content") for message in self.messages()]

    def continues_stored_history(self) -> bool:
        """Whether the server holds earlier messages, and so perhaps a lone result's call."""
        return False

    def forget_history(self) -> None:
        """Look for the messages and their parts afresh, since a rule has replaced them."""
        self._messages = self._parts = None

    def tool_holders(self) -> list[Json]:
        """The objects that have a list of `tools`."""
        return [self.body]

    def tool_lists(self) -> list[tuple[Json, str]]:
        """The holder and the key of each list of tools."""
        return [(holder, "tools") for holder in self.tool_holders()]

    def tools(self) -> list[Json]:
        """Every tool that the body defines, wherever it does so."""
        return self.objects_in(self.tool_holders(), "tools")

    def schemas(self) -> Iterable[tuple[Json, str, Path]]:
        """Each place for a JSON Schema: its holder, its dotted field, and the client's path."""
        writer, field = self.written_by, self.tool_schema_field
        for tool in self.tools():
            if writer is None:
                yield tool, field, (self.path(tool), *field.split("."))
            elif source := writer.names.tools.get(tool_name(tool) or ""):
                yield tool, field, (source.path, source.schema_key)
        field = self.output_schema_field
        path = writer.output_schema_path if writer else self.field_path(field)
        yield self.body, field, path

    def instructions(self) -> tuple[list[Json], list[Json]]:
        """The system and developer messages that opened the history, and those that came later."""
        return [], []

    def prompt(self) -> tuple[Json, str] | None:
        """The holder and the key of the first instruction's content, if there is one."""
        return None

    def call_ids(self) -> Iterable[tuple[Json, str]]:
        """Each call and result whose id may be changed, with the key that holds the id."""
        return ()

    @staticmethod
    def listed_ids(history: Any) -> CallIds:
        """The ids of a history's calls and of its results. It may raise if that is malformed."""
        return [], []

    def choice(self) -> ToolChoice | None:
        """The body's tool choice, or None if it has none that can be read."""
        return None

    def names_one_tool(self) -> bool:
        """Whether the tool choice has the form that forces one tool by its name."""
        return False

    def forces_call(self) -> bool:
        """Whether the tool choice makes the model call a tool."""
        return (choice := self.choice()) is not None and choice.mode == "required"

    def is_forced(self, tool: Json) -> bool:
        """Whether the tool choice forces this hosted tool."""
        return False

    # Edits whose form differs between the protocols.

    def settle_prompt(self) -> None:
        """Put a prompt that has lost its first part where the writer would have put the rest."""

    def instruct(self, text: str) -> None:
        """Add a paragraph to the end of the prompt, or make it the prompt if there is none."""
        if (prompt := self.prompt()) is None:
            self.start_prompt(text)
            return
        holder, key = prompt
        if isinstance(content := holder[key], list):
            self.objects(holder, key)  # This copies the client's list.
            holder[key].append({"type": self.text_type, "text": text})
        else:
            holder[key] = f"{content}\n\n{text}" if content else text

    def start_prompt(self, text: str) -> None:
        """Give a prompt to a body that has none."""
        self.messages().insert(0, {"role": "system", "content": text})

    def set_choice(self, mode: str | None) -> None:
        """Replace the tool choice by one that names no tool. None removes it with all the tools."""
        raise NotImplementedError

    def demote(self, instructions: list[Json]) -> None:
        """Turn these messages into the user's."""
        for message in instructions:
            self.as_user(message)

    def move_prompt(self, opening: list[Json]) -> None:
        """Put the opening instructions where a server without system messages reads them."""
        self.demote(opening)

    def join_prompt(self, opening: list[Json]) -> None:
        """Make one instruction of those that open the conversation."""

    def order_results(self) -> None:
        """Put the results of each turn in the order of their calls."""

    def drop_reasoning_settings(self) -> None:
        """Remove and report whatever asks for reasoning, apart from the `effort_fields`."""

    # Reading and editing.

    def text_type_for(self, role: str) -> str:
        """The `type` of a text part in a message of this role."""
        return self.text_type.replace("input", "output") if role == "assistant" else self.text_type

    def objects(self, holder: Json, key: str) -> list[Json]:
        """The objects in the list at `holder[key]`, ready to be edited in place."""
        values = holder.get(key)
        if not isinstance(values, list):
            return []
        if not self.is_native:
            return values
        if id(values) in self._copied:
            return [value for value in values if isinstance(value, dict)]
        holder[key] = values = values.copy()
        self._copied[id(values)] = values
        found, paths, at = [], self._paths, (self.path(holder), key)
        for index, value in enumerate(values):
            if isinstance(value, dict):
                if id(value) not in paths:
                    values[index] = value = value.copy()
                    paths[id(value)] = value, (at, index)
                found.append(value)
        return found

    def prune(self, field: str, without: Callable[[Any], Any], why: str) -> None:
        """In the history, each entry is reported by itself, so that its loss can be reused."""
        if field != self.history_field or (messages := self.messages()) is not self.body.get(field):
            return super().prune(field, without, why)
        for index, kept in enumerate(without(messages)):
            if kept is not messages[index]:
                self.trace(kept, path := self.path(messages[index]))
                self.report.mend(path, "hint_dropped", why)
                messages[index] = kept
        return None

    def objects_in(self, holders: Iterable[Json], key: str) -> list[Json]:
        """The `objects` under one key of each holder, as one list."""
        found: list[Json] = []
        for holder in holders:
            if key in holder and isinstance(holder[key], list):
                found += self.objects(holder, key)
        return found

    def remove(self, holder: Json, key: str, unwanted: Iterable[Json]) -> None:
        """Take objects that `objects` gave out of their list."""
        if ids := set(map(id, unwanted)):
            holder[key][:] = [value for value in holder[key] if id(value) not in ids]

    def text_of(self, holder: Json, key: str = "content") -> str:
        """A message's content as one text. Whatever else its parts hold is reported as lost."""
        if not isinstance(content := holder.get(key), list):
            return content if isinstance(content, str) else ""
        self.objects(holder, key)  # This notes the path of each part.
        texts = []
        for part in holder[key]:
            if is_text(part):
                texts.append(part["text"])
                if len(part) > 2:
                    self.report.unread(part, ("type", "text"), self.path(part, holder))
            else:
                self.report.note(self.path(part, holder), "media", "an instruction holds only text")
        return "\n\n".join(texts)

    def as_user(self, message: Json) -> None:
        """Turn an instruction into marked user text, which keeps its last cache breakpoint."""
        self.report.note(self.path(message), "instruction_role", "the profile takes none here")
        marked = [part for part in self.objects(message, "content") if cache_marks(part)]
        marks = {key: marked[-1].pop(key) for key in cache_marks(marked[-1])} if marked else {}
        text = as_user_text(self.text_of(message))
        content = [{"type": self.text_type, "text": text, **marks}] if marks else text
        message.update(role="user", content=content)

    def as_system(self, message: Json) -> None:
        """Give an instruction the system role, if it has the developer's."""
        if message["role"] == "developer":
            self.report.note(self.path(message), "role_changed", "developer became system")
            message["role"] = "system"

    # Reporting.

    def path(self, found: Json, holder: Json | None = None) -> Path:
        """Where an object stood in the client's request. If that is unknown, where `holder` did."""
        known = self._paths.get(id(found)) or self._paths.get(id(holder))
        if known or found is self.body:
            return known[1] if known else ()
        return self.field_path(self.history_field)

    def trace(self, written: Json, path: Path) -> None:
        """Note for which place of the client's request a rule has written a new object."""
        self._paths[id(written)] = written, path

    def prompt_path(self, field: str) -> Path:
        """Where the client's request has the instruction that opens a field of the body."""
        return self.written_by.prompt_source if self.written_by else field


def cache_marks(holder: Json) -> Json:
    """The fields of an object that make it a cache breakpoint."""
    return {key: holder[key] for key in CACHE_FIELDS if key in holder}


def is_text(part: Any) -> bool:
    """Whether a content part holds text."""
    return isinstance(part, dict) and isinstance(part.get("text"), str)


def tool_name(tool: Any) -> str | None:
    """The name in a tool or a choice of one, whether or not it is nested under its type."""
    if not isinstance(tool, dict):
        return None
    inner = tool.get(str(tool.get("type") or "function"))
    name = (inner if isinstance(inner, dict) else tool).get("name")
    return name if isinstance(name, str) else None


def description_field(tool: Json) -> str:
    """The dotted field of a tool's description, which Chat nests under its type."""
    nests = [key for key in ("function", "custom") if isinstance(tool.get(key), dict)]
    return ".".join([*nests[:1], "description"])


def list_lone_part(message: Json) -> None:
    """Put a message's content in a list if it is one bare part, as some clients send it."""
    if isinstance(message.get("content"), dict):
        message["content"] = [message["content"]]
