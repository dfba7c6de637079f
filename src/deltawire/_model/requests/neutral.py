"""The neutral request: a flat list of items, with tools and settings beside it.

Readers build one and writers never change it, so one request can be written to every protocol.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, TypeAlias, final

from deltawire._base.enums import Json
from deltawire._base.reprs import short_repr
from deltawire._model.envelopes import Envelope

# Keys and indexes in nested tuples. They are cheap to build, and only a loss spells one out.
Path: TypeAlias = "str | int | tuple[Path, ...]"
# The keys of `Request.sampling`, and the values of the profile key `sampling`.
SAMPLING_SETTINGS = (
    "temperature",
    "top_p",
    "top_k",
    "seed",
    "frequency_penalty",
    "presence_penalty",
    "logit_bias",
)


@final
@short_repr("url", "data", "filename")
@dataclass(slots=True)
class Media:
    """An image, file or sound, given as a `url` (perhaps `data:`), base64 `data` or `file_id`."""

    kind: Literal["image", "file", "audio"]
    url: str | None = None
    data: str | None = None
    media_type: str | None = None
    file_id: str | None = None
    filename: str | None = None
    detail: str | None = None
    path: Path = ()

    def as_url(self) -> str | None:
        """The media's URL, or its bytes as a `data:` URL. None if it has only an id."""
        if self.data is None:
            return self.url
        return f"data:{self.media_type or 'application/octet-stream'};base64,{self.data}"

    def inline(self) -> tuple[str, str] | None:
        """The media type and base64 data, if the request holds the bytes themselves."""
        if self.data is not None:
            return self.media_type or "", self.data
        if self.url and self.url.startswith("data:"):
            header, _, data = self.url.partition(",")
            if header.endswith(";base64"):
                return header[5:].partition(";")[0].lower(), data
        return None


Content: TypeAlias = str | Sequence[str | Media]


def as_parts(content: Content) -> Sequence[str | Media]:
    """Content as a sequence, also where it is one text."""
    return [content] if isinstance(content, str) else content


class Scope(StrEnum):
    """How long an instruction holds. One that opens the conversation holds for all of it."""

    GLOBAL = "global"
    ONWARD = "onward"
    TURN = "turn"


@final
@short_repr("content")
@dataclass(slots=True)
class Instruction:
    """A system or developer message."""

    content: str | Sequence[str]
    role: str = "system"
    scope: Scope = Scope.ONWARD
    path: Path = ()


@final
@short_repr("content")
@dataclass(slots=True)
class Message:
    """What the "user" or the "assistant" said."""

    role: str
    content: Content
    path: Path = ()


@final
@short_repr("arguments")
@dataclass(slots=True)
class Call:
    """A call to a tool. `arguments` is an object, its JSON text, or a free-form tool's input."""

    id: str
    name: str
    arguments: str | Json
    path: Path = ()
    namespace: str | None = None
    freeform: bool = False


@final
@short_repr("content")
@dataclass(slots=True)
class CallResult:
    """What a tool returned for the call with this id."""

    call_id: str
    content: Content
    is_error: bool = False
    path: Path = ()


@final
@short_repr("text", "envelope")
@dataclass(slots=True)
class Reasoning:
    """Visible reasoning, opaque state with its issuer, or both."""

    text: str = ""
    envelope: Envelope | None = None
    path: Path = ()


Item: TypeAlias = Instruction | Message | Call | CallResult | Reasoning


@final
@short_repr("description", "schema", "grammar")
@dataclass(slots=True)
class Tool:
    """A tool that the client runs.

    `strict=None` means strict wherever the schema permits it, as Responses has it.
    """

    name: str
    description: str | None = None
    schema: Json | None = None
    strict: bool | None = False
    path: Path = ()
    schema_key: str = "schema"  # the field under `path` that held the schema
    namespace: str | None = None
    freeform: bool = False
    grammar: tuple[str, str] | None = None  # its syntax and its definition
    call_item: str | None = None  # the client's own item type for calls, as of a tool search


@dataclass(slots=True)
class ToolChoice:
    """Whether the model may or must call a tool.

    `mode` is "auto", "none" or "required", and `names` narrows the choice to some of the tools.
    """

    mode: str
    names: Sequence[str] = ()


@short_repr("schema", "description")
@dataclass(slots=True)
class OutputFormat:
    """A JSON answer: any object if there is no `schema`.

    If `strict` is None, the schema is strict where the target can enforce all of it.
    """

    schema: Json | None = None
    name: str | None = None
    description: str | None = None
    strict: bool | None = True
    schema_path: Path = field(default=(), compare=False)  # if it was not the format's `schema`


@short_repr("items", "tools", "stop", "hints", "paths")
@dataclass(slots=True)
class Request:
    """A request in no protocol: items in order, with tools and settings beside them."""

    model: str | None = None
    items: list[Item] = field(default_factory=list)
    tools: list[Tool] = field(default_factory=list)
    tool_choice: ToolChoice | None = None
    parallel_calls: bool | None = None
    output: OutputFormat | None = None
    max_tokens: int | None = None
    stop: Sequence[str] = ()
    sampling: Json = field(default_factory=dict)
    effort: str | None = None
    thinking: bool = False  # reasoning was asked for, perhaps with no effort
    thinking_budget: int | None = None
    reasoning_summary: str | None = None
    stream: bool = False
    expects_cache: bool = False  # its client counts on a prompt cache without asking for one
    hints: Json = field(default_factory=dict)  # optional fields, under OpenAI's names
    vendor: str | None = None  # whose file ids and schema rules the request follows
    paths: dict[str, Path] = field(default_factory=dict)  # where each setting came from

    def path_of(self, setting: str) -> Path:
        """Where the client's request had a setting, or else the setting's own name."""
        return self.paths.get(setting, setting)
