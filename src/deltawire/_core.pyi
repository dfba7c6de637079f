from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar, final

from typing_extensions import Buffer, disjoint_base

from deltawire._model.enums import DropReason, Limits, PartKind, ProtocolName, State, StopReason
from deltawire._model.errors import ErrorInfo
from deltawire._model.losses import Loss, LossCode

_EngineType = TypeVar("_EngineType", bound=type[Engine])
_Path = Sequence[str | int]
_Stops = dict[int, tuple[StopReason, str | None]]

TRANSITIONS: dict[State, tuple[State, ...]]

def loads(data: Buffer | str, /) -> Any: ...
def rounded_loads(data: Buffer | str, /) -> Any: ...
def with_direct_feed(cls: _EngineType, /) -> _EngineType: ...
def as_count(value: object, /) -> int | None: ...
def survey(value: object, levels: int) -> int: ...
def dumps(value: object, /) -> bytes: ...
def as_object(value: object, /) -> dict[str, Any]: ...
def object_of(value: object, field: str, /) -> dict[str, Any]: ...
def list_of(value: object, /) -> list[Any]: ...
def name_of(value: object, field: str, /) -> str | None: ...
def label_of(value: object, field: str, /) -> Any: ...
def text_of(stream: Assembler, value: object, /) -> str: ...
def is_blank(value: object, /) -> bool: ...
def covers(later: object, earlier: object) -> bool: ...
def unread(fields: dict[str, Any], known: frozenset[str], /) -> dict[str, Any]: ...
def stated(fields: dict[str, Any], known: frozenset[str], /) -> dict[str, Any]: ...
def report_unread(
    stream: Assembler, fields: dict[str, Any], read: frozenset[str], path: str, /
) -> None: ...
def report_conflict(stream: Assembler, path: str, /) -> None: ...

@disjoint_base
class Exclusive: ...

@final
@dataclass
class Frame:
    event: str = "message"
    data: bytes = b""
    id: str = ""
    retry: int | None = None
    unknown: tuple[tuple[str, str], ...] = ()

@final
class Tokenizer(Exclusive):
    def __new__(cls, *, limits: Limits | None = None) -> Self: ...
    def feed(self, chunk: Buffer, /) -> list[Frame]: ...
    def close(self) -> Frame | None: ...

@disjoint_base
class Part:
    native: Any
    opaque: Any
    continued: bool
    def __init__(
        self,
        kind: PartKind | str,
        text: str = "",
        *,
        index: int = 0,
        choice: int = 0,
        native: Any = None,
        opaque: Any = None,
        annotations: Iterable[Any] = (),
        logprobs: Iterable[Any] = (),
        audio: bytes = b"",
        continued: bool = False,
        state: State = ...,
        raw_kind: str | None = None,
    ) -> None: ...
    @property
    def kind(self) -> PartKind: ...
    @property
    def raw_kind(self) -> str | None: ...
    @property
    def index(self) -> int: ...
    @property
    def choice(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def state(self) -> State: ...
    @property
    def text(self) -> str: ...
    @property
    def audio(self) -> bytes: ...
    @property
    def annotations(self) -> list[Any]: ...
    @property
    def logprobs(self) -> list[Any]: ...
    @property
    def has_logprobs(self) -> bool: ...

@final
class ToolCall(Part):
    namespace: str | None
    def __init__(
        self,
        id: str,
        name: str,
        arguments: dict[str, Any] | str | None,
        *,
        raw_arguments: str | None = None,
        namespace: str | None = None,
        free_form: bool = False,
        reason: DropReason | None = None,
        **part: Any,
    ) -> None: ...
    @property
    def id(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def arguments(self) -> Any: ...
    @property
    def raw_arguments(self) -> str: ...
    @property
    def free_form(self) -> bool: ...
    @property
    def reason(self) -> DropReason | None: ...
    @property
    def duplicate(self) -> bool: ...
    @property
    def _closed(self) -> bool: ...

@final
@dataclass(frozen=True)
class Usage:
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    native: dict[str, Any] | None = field(default=None, repr=False, compare=False)
    @property
    def total_tokens(self) -> int | None: ...

class Event:
    def as_dict(self) -> dict[str, Any]: ...

@final
@dataclass
class StreamStarted(Event):
    id: str | None = None
    model: str | None = None
    created: int | None = None
    usage: Usage = ...
    protocol: ProtocolName | None = None

@final
@dataclass
class PartStarted(Event):
    index: int
    kind: PartKind
    choice: int = 0
    raw_kind: str | None = None
    native: Any = None

@disjoint_base
@dataclass
class Delta(Event):
    index: int
    text: str
    choice: int = 0

@final
class TextDelta(Delta): ...

@final
class RefusalDelta(Delta): ...

@final
class ReasoningDelta(Delta): ...

@final
class ArgumentsDelta(Delta): ...

@final
class TranscriptDelta(Delta): ...

@final
class NativeDelta(Delta): ...

@final
@dataclass
class AudioDelta(Event):
    index: int
    data: bytes

@final
@dataclass
class AnnotationAdded(Event):
    index: int
    annotation: Any

@final
@dataclass
class LogprobsAdded(Event):
    index: int
    logprobs: list[Any]

@final
@dataclass
class PartEnded(Event):
    index: int
    part: Part

@final
@dataclass
class ToolCallStarted(Event):
    index: int
    id: str
    name: str
    namespace: str | None = None
    free_form: bool = False
    choice: int = 0
    native: Any = None

@disjoint_base
@dataclass
class ToolCallEnded(Event):
    index: int
    call: ToolCall
    @property
    def id(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def raw_arguments(self) -> str: ...

@final
class ToolCallCompleted(ToolCallEnded):
    @property
    def arguments(self) -> Any: ...

@final
class ToolCallDropped(ToolCallEnded):
    @property
    def reason(self) -> DropReason: ...

@final
@dataclass
class FieldDelta(Event):
    path: tuple[str | int, ...]
    text: str
    index: int | None = None

@final
@dataclass
class FieldCompleted(Event):
    path: tuple[str | int, ...]
    value: Any
    index: int | None = None

@final
@dataclass
class FieldsDropped(Event):
    index: int

@final
@dataclass
class NativeEvent(Event):
    index: int | None
    type: str
    data: Any

@final
@dataclass
class StreamEnded(Event):
    state: State = ...
    stop_reason: StopReason | None = None
    usage: Usage = ...
    error: ErrorInfo | None = None
    raw_stop_reason: str | None = None
    further_stops: _Stops | None = None
    native: dict[str, Any] | None = None
    losses: tuple[Loss, ...] = ()

@final
class ShapeRule:
    def __new__(
        cls,
        text: Sequence[_Path] = (),
        ignored: Sequence[_Path] = (),
        captured: _Path | None = None,
        attached: _Path = (),
        unless: str | None = None,
    ) -> Self: ...

@final
class Synonyms:
    def __new__(cls, name: str, *rows: Sequence[str]) -> Self: ...
    def pick(self, stream: Assembler, fields: dict[str, Any], /) -> list[Any]: ...

@final
class EventHandler:
    def __new__(
        cls,
        method: Callable[..., ShapeRule | None],
        fields: Iterable[str],
        argument: object = None,
        unread: tuple[str, Iterable[str]] | None = None,
    ) -> Self: ...

@final
class EventTable:
    def __new__(cls, tag: str, handlers: dict[str, EventHandler]) -> Self: ...
    def read(self, reader: object, payload: dict[str, Any], event: str) -> ShapeRule | None: ...

@final
class Assembler:
    suspicion: str
    def __new__(cls, limits: Limits | None, keep_text: bool, /) -> Self: ...
    @property
    def model(self) -> str | None: ...
    @property
    def unknown_events(self) -> list[str]: ...
    @property
    def parts(self) -> list[Part]: ...
    @property
    def usage(self) -> Usage: ...
    @property
    def quirks(self) -> list[str]: ...
    @property
    def native(self) -> dict[str, Any]: ...
    @property
    def ending(self) -> StreamEnded | None: ...
    @property
    def last_call(self) -> ToolCall | None: ...
    @property
    def started(self) -> bool: ...
    @property
    def keep_text(self) -> bool: ...
    @property
    def frame(self) -> bytes: ...
    def start(self, id: object, model: object, created: object, /) -> None: ...
    def open(
        self, kind: PartKind, raw_kind: str | None, native: Any = None, choice: int = 0, /
    ) -> Part: ...
    def open_call(self, choice: int = 0, free_form: bool = False, /) -> ToolCall: ...
    def identify(self, call: ToolCall, id: str | None, name: str | None, /) -> None: ...
    def append(self, part: Part, text: str) -> None: ...
    def restate(self, part: Part, whole: str, /) -> bool: ...
    def close(self, part: Part, /) -> None: ...
    def abandon(self, part: Part, /) -> None: ...
    def try_finish(self, call: ToolCall, /) -> bool: ...
    def finish(self, call: ToolCall, cut: bool, /) -> None: ...
    def drop(self, call: ToolCall, reason: DropReason, /) -> None: ...
    def annotate(self, part: Part, annotation: Any, /) -> None: ...
    def add_logprobs(self, part: Part, logprobs: list[Any], /) -> None: ...
    def add_audio(self, part: Part, data: bytes, /) -> None: ...
    def add_native_event(self, index: int | None, type: str, data: Any, /) -> None: ...
    def add_unknown_event(self, index: int | None, type: str, data: Any, /) -> None: ...
    def keep_frame(self) -> None: ...
    def keep_fields(
        self, fields: dict[str, Any], known: frozenset[str], kept: dict[str, Any], /
    ) -> dict[str, Any] | None: ...
    def reserve(self, size: int, /) -> None: ...
    def quirk(self, name: str, /) -> None: ...
    def lose(self, path: str, code: LossCode, detail: str, /) -> None: ...
    def count(
        self,
        input: object,
        output: object,
        cache_read: object,
        cache_write: object,
        reasoning: object,
        native: dict[str, Any],
        /,
    ) -> None: ...
    def complete(
        self,
        stop_reason: StopReason,
        raw_stop_reason: str | None,
        further_stops: _Stops | None = None,
        /,
    ) -> None: ...
    def fail(self, error: ErrorInfo, /) -> None: ...

@final
class ToolArgumentAssembler(Exclusive):
    def __new__(cls, *, response_id: str | None = None, limits: Limits | None = None) -> Self: ...
    @property
    def calls(self) -> list[ToolCall]: ...
    @property
    def dropped_calls(self) -> list[ToolCall]: ...
    @property
    def quirks(self) -> list[str]: ...
    def start(
        self,
        key: Hashable,
        *,
        id: str | None = None,
        name: str | None = None,
        free_form: bool = False,
    ) -> list[Event]: ...
    def feed(self, key: Hashable, fragment: str, /) -> list[Event]: ...
    def finish(self, key: Hashable, /) -> list[Event]: ...
    def discard(self, key: Hashable, /) -> list[Event]: ...
    def close(self, state: State | str, *, cut: bool = False) -> list[Event]: ...

@final
class Output:
    closed: bool
    sequence: int
    @property
    def used(self) -> bool: ...
    def route(self, index: int, template: DeltaTemplate | None, /) -> None: ...
    def write(self, data: bytes, /) -> None: ...
    def frame(self, event: str, payload: object, /) -> None: ...
    def take(self) -> bytes: ...

@final
class DeltaTemplate:
    def __new__(
        cls,
        output: Output,
        before: bytes,
        after: bytes,
        tail: bytes | None = None,
        held: bool = False,
    ) -> Self: ...
    def write(self, text: str, /) -> None: ...
    def release(self) -> None: ...

@disjoint_base
class Engine(Exclusive):
    @property
    def state(self) -> State: ...
    def _attach(
        self,
        reader_type: Callable[[Assembler], object],
        limits: Limits | None,
        keep_text: bool,
        use_shapes: bool,
        /,
    ) -> None: ...
    def _result_fields(self) -> tuple[Any, ...]: ...

class DecodingEngine(Engine):
    def feed(self, chunk: Buffer, /) -> list[Event]: ...
    def close(self, error: BaseException | None = None) -> list[Event]: ...
    def fail(self, error: ErrorInfo, /) -> list[Event]: ...
    def _load(self, document: object, /) -> list[Event]: ...

@disjoint_base
class TranslatingEngine(Engine):
    def _connect(
        self, output: Output, sink: Callable[[list[Event], str | None], object], /
    ) -> None: ...
    def feed(self, chunk: Buffer, /) -> bytes: ...
    def close(self, error: BaseException | None = None) -> bytes: ...
    def fail(self, error: ErrorInfo, /) -> bytes: ...

@final
class PartialJSON(Exclusive):
    def __new__(cls, *, limits: Limits | None = None) -> Self: ...
    def feed(self, text: str, /) -> list[FieldDelta | FieldCompleted]: ...
    def close(self) -> list[FieldDelta | FieldCompleted]: ...
    @property
    def value(self) -> Any: ...
    @property
    def state(self) -> State: ...
    @property
    def error(self) -> str | None: ...
    @property
    def offset(self) -> int | None: ...

@final
class PartView: ...

@final
class FieldViews(Exclusive):
    def __new__(cls, limits: Limits | None, /) -> Self: ...
    def follow(self, events: list[Event], /) -> list[Event]: ...

@disjoint_base
class FieldEngine(DecodingEngine):
    def _show_fields(self, limits: Limits | None, /) -> None: ...
