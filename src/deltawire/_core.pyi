from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, Protocol, Self, TypeVar, final, type_check_only

from typing_extensions import Buffer, disjoint_base

from deltawire._base.enums import DropReason, Limits, PartKind, ProtocolName, State, StopReason
from deltawire._base.errors import ErrorInfo
from deltawire._base.losses import Loss, LossCode
from deltawire._model.replies.client_forms import ClientCall

_EngineType = TypeVar("_EngineType", bound=type[Engine])
_Place = TypeVar("_Place")
_Path = Sequence[str | int]
_Stops = dict[int, tuple[StopReason, str | None]]

TRANSITIONS: dict[State, tuple[State, ...]]
DELTA_OF_KIND: Mapping[PartKind, type[Delta]]

def loads(data: Buffer | str, /) -> Any: ...
def rounded_loads(data: Buffer | str, /) -> Any: ...
def with_direct_feed(cls: _EngineType, /) -> _EngineType: ...
def as_count(value: object, /) -> int | None: ...
def survey(value: object, levels: int) -> int: ...
def surveyed_loads(data: Buffer | str, levels: int) -> tuple[Any, int]: ...
def count_values(
    data: bytes, most: int, names: tuple[bytes, ...], mark: bytes
) -> tuple[int, list[tuple[int, int]]]: ...
def array_start(data: bytes, name: bytes) -> int: ...
def entry_starts(data: bytes, name: bytes) -> list[int]: ...
def objects_end(data: bytes, at: int) -> int: ...
def long_runs(data: bytes, step: int) -> list[tuple[int, int]]: ...
def may_round(data: bytes) -> bool: ...
def has_object_named(value: object, names: tuple[str, ...], levels: int) -> bool: ...
def contains(data: bytes, word: bytes) -> bool: ...
def dumps(value: object, /) -> bytes: ...
def filled(pattern: bytes, /, *values: object) -> bytes: ...
def unlisted(fields: object, listed: frozenset[str], /) -> list[str]: ...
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
def joined_text(parts: Iterable[Part], kind: PartKind, choice: int, /) -> str: ...
def matches_digests(parts: Iterable[Part], text: str, /) -> bool: ...
def has_any(fields: dict[str, Any], names: frozenset[str], /) -> bool: ...
def filled_names(
    fields: dict[str, Any], known: frozenset[str], holds: Callable[[str, Any], bool], /
) -> list[str]: ...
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
    def kind(self) -> PartKind:
        """What the part holds."""
    @property
    def raw_kind(self) -> str | None:
        """The name of that kind in the part's own protocol."""
    @property
    def index(self) -> int:
        """The part's position in `result.parts`."""
    @property
    def choice(self) -> int:
        """The choice that it belongs to, which is 0 unless several were asked for."""
    @property
    def size(self) -> int:
        """The length of its text so far, in bytes of UTF-8."""
    @property
    def state(self) -> State:
        """Whether the part is still arriving, is whole, or was cut or failed."""
    @property
    def text(self) -> str: ...
    @property
    def audio(self) -> bytes:
        """The decoded sound of an audio part."""
    @property
    def annotations(self) -> list[Any]: ...
    @property
    def logprobs(self) -> list[Any]:
        """The logprobs of its tokens, as their protocol wrote them."""
    @property
    def has_logprobs(self) -> bool: ...
    def replace(self, **changes: Any) -> Self: ...
    def as_dict(self) -> dict[str, Any]: ...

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
    def id(self) -> str:
        """The id under which the call's result must be sent back."""
    @property
    def name(self) -> str:
        """The name of the tool."""
    @property
    def arguments(self) -> Any:
        """The parsed arguments, or None unless the call is completed."""
    @property
    def raw_arguments(self) -> str: ...
    @property
    def free_form(self) -> bool:
        """Whether the tool takes plain text, and not JSON."""
    @property
    def reason(self) -> DropReason | None:
        """Why the call was dropped, or None if it was not."""
    @property
    def duplicate(self) -> bool: ...
    @property
    def _closed(self) -> bool: ...
    def _is_object(self) -> bool: ...

@final
@dataclass(frozen=True)
class Usage:
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    native: dict[str, Any] | None = field(default=None, repr=False, compare=False)
    cache_write_5m_tokens: int | None = None
    cache_write_1h_tokens: int | None = None
    web_searches: int | None = None
    def __add__(self, other: Usage, /) -> Usage: ...
    def __radd__(self, other: Usage | Literal[0], /) -> Usage: ...
    @property
    def total_tokens(self) -> int | None:
        """The input and the output together, or None if either is unknown."""
    def as_dict(self) -> dict[str, Any]: ...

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
    def id(self) -> str:
        """The call's id."""
    @property
    def name(self) -> str:
        """The name of the tool."""
    @property
    def raw_arguments(self) -> str:
        """The argument text as the model wrote it."""

@final
class ToolCallCompleted(ToolCallEnded):
    @property
    def arguments(self) -> Any:
        """The parsed arguments: a dict, or a str for a free-form tool."""

@final
class ToolCallDropped(ToolCallEnded):
    @property
    def reason(self) -> DropReason:
        """Why the call was dropped."""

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
        restates: bool = False,
        rounds: bool = False,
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
    model: str | None
    def __new__(cls, limits: Limits | None, keep_text: bool, /) -> Self: ...
    @property
    def output_limit(self) -> int | None: ...
    @property
    def states_stop_reason(self) -> bool: ...
    @property
    def failure_signs(self) -> tuple[str, ...]: ...
    @property
    def progress(self) -> int: ...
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
        self,
        kind: PartKind,
        raw_kind: str | None,
        native: Any = None,
        choice: int = 0,
        is_aside: bool = False,
        /,
    ) -> Part: ...
    def open_call(self, choice: int = 0, free_form: bool = False, /) -> ToolCall: ...
    def identify(self, call: ToolCall, id: str | None, name: str | None, /) -> None: ...
    def append(self, part: Part, text: str) -> None: ...
    def restate(self, part: Part, whole: str, /) -> bool: ...
    def keep_digest(self, part: Part, /) -> None: ...
    def close(self, part: Part, /) -> None: ...
    def abandon(self, part: Part, /) -> None: ...
    def try_finish(self, call: ToolCall, /) -> bool: ...
    def finish(self, call: ToolCall, cut: bool, /) -> None: ...
    def drop(self, call: ToolCall, reason: DropReason, /) -> None: ...
    def last_parts(self, choice: int, /) -> set[int]: ...
    def mark_closing(self, to_end: bool = False, /) -> None: ...
    def count_lifetimes(self, five_minutes: object, one_hour: object, /) -> None: ...
    def count_searches(self, count: object, /) -> None: ...
    def forget_counts(self) -> None: ...
    def disconnect(self, error: ErrorInfo, /) -> None: ...
    def annotate(self, part: Part, annotation: Any, /) -> None: ...
    def add_logprobs(self, part: Part, logprobs: list[Any], /) -> None: ...
    def add_audio(self, part: Part, data: bytes, /) -> None: ...
    def add_native_event(self, index: int | None, type: str, data: Any, /) -> None: ...
    def add_unknown_event(self, index: int | None, type: str, data: Any, /) -> None: ...
    def keep_frame(self) -> None: ...
    def keep_fields(
        self, fields: dict[str, Any], known: frozenset[str], kept: dict[str, Any], /
    ) -> dict[str, Any] | None: ...
    def reserve(self, size: int, repeatable: bool = False, /) -> None: ...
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
    def dropped_calls(self) -> list[ToolCall]:
        """The calls that must not run, each with its `reason`."""
    @property
    def quirks(self) -> list[str]:
        """The names of the quirks that the fragments showed."""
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
    def fill(self, pattern: bytes, /, *values: object) -> None: ...
    def template(self, pattern: bytes, /, *values: object) -> DeltaTemplate: ...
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
    def open_with(self, opening: bytes, /) -> None: ...
    def hold(self) -> None: ...
    def release(self) -> None: ...

@final
class Slot(Generic[_Place]):
    def __class_getitem__(cls, item: Any, /) -> Any: ...
    native: Any
    place: _Place | None
    template: DeltaTemplate | None
    def __new__(cls, index: int, kind: PartKind, /) -> Self: ...
    @property
    def index(self) -> int: ...
    @property
    def kind(self) -> PartKind: ...
    @property
    def choice(self) -> int: ...
    @property
    def raw_kind(self) -> str | None: ...
    @property
    def start(self) -> ToolCallStarted: ...
    @property
    def call(self) -> ClientCall: ...

# The Python methods that `EventWriter` calls on its subclass. `Encoder` documents each one.
@type_check_only
class WriterHooks(Protocol):
    # The stream. `_on_other` gets each event that no other hook is for.
    def _begin(self, start: StreamStarted, /) -> None: ...
    def _begin_late(self, start: StreamStarted, /) -> None: ...
    def _on_other(self, event: Event, /) -> None: ...
    def _on_end(self, event: StreamEnded, /) -> list[Event] | None: ...
    def _recover(self, failure: BaseException, /) -> bool: ...
    # Parts other than calls.
    def _start_native(self, slot: Slot[Any], /) -> bool: ...
    def _open_text(self, slot: Slot[Any], /) -> DeltaTemplate: ...
    def _end_native(self, slot: Slot[Any], part: Part, /) -> None: ...
    def _close_part(self, slot: Slot[Any], part: Part, /) -> None: ...
    def _next_waiting(self, ended: Slot[Any], /) -> list[Event] | None: ...
    # Calls.
    def _waits(self, choice: int, event: ToolCallStarted, /) -> bool: ...
    def _client_call(self, context: Any, upstream: ToolCallStarted, /) -> ClientCall: ...
    def _open_call(self, slot: Slot[Any], /) -> DeltaTemplate: ...
    def _begin_reshaping(self, slot: Slot[Any], /) -> None: ...
    def _reshape_arguments(self, slot: Slot[Any], text: str, /) -> None: ...
    def _amend_call(self, slot: Slot[Any], call: ToolCall, /) -> None: ...
    def _finish_call(self, slot: Slot[Any], call: ToolCall, /) -> None: ...

# What `EventWriter` uses of a `ReplyContext`.
@type_check_only
class WriterContext(Protocol):
    @property
    def source(self) -> str | None: ...
    def set_source(self, source: str | None, /) -> None: ...

# What `EventWriter` uses of a `VisibilityJudge`.
@type_check_only
class WriterVisibility(Protocol):
    @property
    def takes_choices(self) -> bool: ...
    def shows_part(self, part: PartStarted, /) -> bool: ...
    def end_part(self, part: Part, /) -> None: ...
    def complete_call(self, call: ToolCall, /) -> None: ...

@disjoint_base
class EventWriter(Exclusive):
    error: ErrorInfo | None
    @property
    def _started(self) -> bool: ...
    @property
    def _slots(self) -> dict[int, Slot[Any]]: ...
    @property
    def _held(self) -> dict[int, list[Any]]: ...
    @property
    def _unsettled(self) -> dict[int, Slot[Any]]: ...
    def _attach(self, context: WriterContext, visibility: WriterVisibility, /) -> Output: ...
    # The type of `self` makes mypy check that the calling subclass has every hook.
    def _write(self: WriterHooks, events: list[Event], source: str | None, /) -> None: ...
    def _start(self, event: StreamStarted, /) -> bool: ...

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
    def _expect(
        self,
        output_limit: int | Callable[[], int | None] | None,
        states_stop_reason: bool,
        failure_signs: tuple[str, ...],
        /,
    ) -> None: ...
    def _amended(self, payload: dict[str, Any], /) -> dict[str, Any] | None: ...
    @property
    def _closing_offset(self) -> int | None: ...
    def _result_fields(self) -> tuple[Any, ...]: ...

@disjoint_base
class DecodingEngine(Engine):
    def _show_fields(self, limits: Limits | None, /) -> None: ...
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
    def error(self) -> str | None:
        """Why the text could not be read, or None."""
    @property
    def offset(self) -> int | None:
        """The position of the character at which reading failed, or None."""

@final
class PartView: ...

@final
class FieldViews(Exclusive):
    def __new__(cls, limits: Limits | None, /) -> Self: ...
    def follow(self, events: list[Event], /) -> list[Event]: ...
