# The public SSE reader.

@cython.final
@cython.no_gc
@cython.freelist(8)
@cython.dataclasses.dataclass(repr=False)
cdef class Frame:
    """One server-sent event.

    `id` is the last one seen in the stream, `retry` is set only if it came since the previous
    frame, and `unknown` holds the (name, value) of fields that the standard does not define.
    """

    event: str = "message"
    data: bytes = b""
    id: str = ""
    retry: int = None
    unknown: tuple = ()

    def __repr__(self):
        return record_repr(self)

    def __reduce__(self):
        return reduce_record(self)


@cython.final
cdef class Tokenizer(Exclusive):
    """Splits an event stream into frames, however its bytes are cut into chunks."""

    cdef Framing framing
    cdef str last_id
    cdef str last_event
    cdef bytes last_event_bytes
    cdef bint overflowed

    def __cinit__(self, *positional, limits=None, **unknown):
        refuse_arguments(self, positional, unknown)
        self.framing.max_frame_bytes = bounds_of(limits).frame_bytes
        self.last_id = ""
        self.last_event_bytes = b""

    def __dealloc__(self):
        release_framing(&self.framing)

    def feed(self, chunk, /):
        """Return the frames that this chunk finishes.

        An oversized frame raises LimitExceeded, once the frames before it have been returned.
        """
        cdef bytes data = as_chunk(chunk)
        cdef list frames = []
        enter(self)
        try:
            self.refuse_after_overflow()
            begin_chunk(&self.framing, data)
            while next_frame(&self.framing):
                if self.framing.data.present:
                    frames.append(self.frame())
                clear_frame(&self.framing)
        except LimitExceeded:
            self.overflowed = True
            release_framing(&self.framing)
            if not frames:
                raise
        except BaseException:
            clear_frame(&self.framing)
            raise
        finally:
            leave(self)
        return frames

    def close(self):
        """End the input. Return the frame that was cut off, which the standard would discard."""
        enter(self)
        try:
            self.refuse_after_overflow()
            read_held_line(&self.framing)
            return self.frame() if self.framing.data.present else None
        finally:
            clear_frame(&self.framing)
            leave(self)

    cdef inline int refuse_after_overflow(self) except -1:
        if self.overflowed:
            raise LimitExceeded("max_frame_bytes", self.framing.max_frame_bytes)
        return 0

    cdef inline Frame frame(self):
        cdef Framing* framing = &self.framing
        cdef Span name = framing.event.value
        cdef Frame frame = Frame.__new__(Frame)
        frame.data = to_bytes(framing.data.value.data, framing.data.value.size)
        if name.size and not (
            name.size == PyBytes_GET_SIZE(self.last_event_bytes)
            and same(name.data, PyBytes_AS_STRING(self.last_event_bytes), name.size)
        ):
            self.last_event = field_text(name.data, name.size)
            self.last_event_bytes = to_bytes(name.data, name.size)
        frame.event = self.last_event if name.size else "message"
        if framing.id_changed:
            framing.id_changed = False
            self.last_id = field_text(framing.id.data, framing.id.size)
        frame.id = self.last_id
        if framing.retry:
            frame.retry = framing.retry - 1
            framing.retry = 0
        frame.unknown = unknown_fields(&framing.unknown) if framing.unknown.size else ()
        return frame


cdef tuple unknown_fields(Buffer* lines):
    cdef list fields = []
    for line in field_text(lines.data, lines.size - 1).split("\n"):
        name, _, value = line.partition(":")
        fields.append((name, value.removeprefix(" ")))
    return tuple(fields)
