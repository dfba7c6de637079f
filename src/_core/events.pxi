# What a decoder reports. `index` is the position of the event's part in `result.parts`.
#
# A type that can hold any object has `trashcan`, or freeing a deep nest would overflow the C stack.
# Each has `repr=False`, and `record_repr` says why.

cdef class Event:
    """The base of all events."""

    def __repr__(self):
        return record_repr(self)

    def __reduce__(self):
        return reduce_record(self)

    def as_dict(self):
        """The fields as plain JSON values, with the class's name under "type"."""
        return json_form(self)


cdef object json_form(record):
    # Few programs need that module, so it is imported late.
    from deltawire._base.json_form import as_dict
    return as_dict(record)


@cython.final
@cython.trashcan(True)
@cython.dataclasses.dataclass(repr=False)
cdef class StreamStarted(Event):
    """The first event of a stream that has begun, with what is known of its response."""

    id: str = None
    model: str = None
    created: object = None
    usage: Usage = NO_USAGE
    protocol: str = None


@cython.final
@cython.trashcan(True)
@cython.dataclasses.dataclass(repr=False)
cdef class PartStarted(Event):
    """A part other than a call has opened."""

    index: cython.Py_ssize_t
    kind: object
    choice: cython.Py_ssize_t = 0
    raw_kind: str = None
    native: object = None


@cython.no_gc
@cython.dataclasses.dataclass(repr=False)
cdef class Delta(Event):
    """The base of the events that add text to a part."""

    index: cython.Py_ssize_t
    text: str
    choice: cython.Py_ssize_t = 0


@cython.final
@cython.no_gc
cdef class TextDelta(Delta):
    """More of the answer."""


@cython.final
@cython.no_gc
cdef class RefusalDelta(Delta):
    """More of a refusal."""


@cython.final
@cython.no_gc
cdef class ReasoningDelta(Delta):
    """More reasoning, or more of its summary."""


@cython.final
@cython.no_gc
cdef class ArgumentsDelta(Delta):
    """More argument text. It is for display only: the call may yet be dropped."""


@cython.final
@cython.no_gc
cdef class TranscriptDelta(Delta):
    """More of the transcript of an audio part."""


@cython.final
@cython.no_gc
cdef class NativeDelta(Delta):
    """More of a native part, such as the input of a tool that the provider runs."""


@cython.final
@cython.dataclasses.dataclass(repr=False)
cdef class AudioDelta(Event):
    """More decoded audio."""

    index: cython.Py_ssize_t
    data: bytes


@cython.final
@cython.trashcan(True)
@cython.dataclasses.dataclass(repr=False)
cdef class AnnotationAdded(Event):
    """A citation of a part, as the protocol wrote it."""

    index: cython.Py_ssize_t
    annotation: object


@cython.final
@cython.dataclasses.dataclass(repr=False)
cdef class LogprobsAdded(Event):
    """Logprobs of a part, as the protocol wrote them."""

    index: cython.Py_ssize_t
    logprobs: list


@cython.final
@cython.dataclasses.dataclass(repr=False)
cdef class PartEnded(Event):
    """A part other than a call has closed. `part.state` says whether it is whole."""

    index: cython.Py_ssize_t
    part: Part


@cython.final
@cython.trashcan(True)
@cython.dataclasses.dataclass(repr=False)
cdef class ToolCallStarted(Event):
    """A call has its id and name. It may yet be dropped."""

    index: cython.Py_ssize_t
    id: str
    name: str
    namespace: str = None
    free_form: cython.bint = False
    choice: cython.Py_ssize_t = 0
    native: object = cython.dataclasses.field(default=None, repr=False)


@cython.dataclasses.dataclass(repr=False)
cdef class ToolCallEnded(Event):
    """The base of a call's two endings."""

    index: cython.Py_ssize_t
    call: ToolCall

    @property
    def id(self):
        return None if self.call is None else self.call.id

    @property
    def name(self):
        return None if self.call is None else self.call.name

    @property
    def raw_arguments(self):
        return None if self.call is None else self.call.text


@cython.final
cdef class ToolCallCompleted(ToolCallEnded):
    """The call's end has arrived and its arguments are valid."""

    @property
    def arguments(self):
        return None if self.call is None else self.call.arguments


@cython.final
cdef class ToolCallDropped(ToolCallEnded):
    """The call was cut or is invalid, and must not run."""

    @property
    def reason(self):
        return None if self.call is None else self.call.reason


@cython.final
@cython.no_gc
@cython.dataclasses.dataclass(repr=False)
cdef class FieldDelta(Event):
    """More of the string at `path`, for display only. `index` is None outside a stream."""

    path: tuple
    text: str
    index: int = None


@cython.final
@cython.trashcan(True)
@cython.dataclasses.dataclass(repr=False)
cdef class FieldCompleted(Event):
    """The value at `path` is whole. It is for display only: its call may yet be dropped."""

    path: tuple
    value: object
    index: int = None


@cython.final
@cython.dataclasses.dataclass(repr=False)
cdef class FieldsDropped(Event):
    """Take down every field of this part: its call was dropped, or its text is not whole JSON."""

    index: cython.Py_ssize_t


@cython.final
@cython.trashcan(True)
@cython.dataclasses.dataclass(repr=False)
cdef class NativeEvent(Event):
    """An event with no neutral form. `index` is None unless it belongs to a part."""

    index: object
    type: str
    data: object


@cython.final
@cython.trashcan(True)
@cython.dataclasses.dataclass(repr=False)
cdef class StreamEnded(Event):
    """The last event of every stream. `further_stops` has the two reasons of each other choice."""

    state: object = State.COMPLETED
    stop_reason: object = None
    usage: Usage = NO_USAGE
    error: object = None
    raw_stop_reason: str = None
    further_stops: dict = None
    native: dict = cython.dataclasses.field(default=None, repr=False)
    losses: tuple = cython.dataclasses.field(default=(), repr=False)


# The event that adds text to each kind of part. Python code reads the table as `DELTA_OF_KIND`.
cdef dict DELTA_TYPES = {
    PartKind.TEXT: TextDelta,
    PartKind.REFUSAL: RefusalDelta,
    PartKind.REASONING: ReasoningDelta,
    PartKind.TOOL_CALL: ArgumentsDelta,
    PartKind.AUDIO: TranscriptDelta,
    PartKind.NATIVE: NativeDelta,
}
DELTA_OF_KIND = MappingProxyType(DELTA_TYPES)
