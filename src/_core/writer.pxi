# The other side of the assembler: it follows the events of one stream for an encoder.
#
# Every reply opens a part, adds to it and closes it. In a short reply those steps are much of the
# cost of translating, so they are compiled here. `Encoder`, in plain Python, is the subclass of
# `EventWriter`, and is called for everything that takes a decision or writes a protocol's bytes.
#
# Cython calls those methods by name, so no type checker sees the calls. `_core.pyi` therefore
# declares them: `WriterHooks` has the subclass's methods, and `WriterContext` and
# `WriterVisibility` those of the two objects given to `_attach`. mypy holds the Python side to
# these declarations, and `test_writer_hooks.py` holds this file to them.

cdef object NATIVE_KIND = PartKind.NATIVE
cdef object AUDIO_KIND = PartKind.AUDIO


@cython.final
@cython.trashcan(True)
cdef class Slot:
    """An open part. `place` is where the protocol has put it, once it has had to."""

    cdef readonly Py_ssize_t index
    cdef readonly object kind
    cdef readonly Py_ssize_t choice
    cdef readonly str raw_kind
    cdef public object native
    cdef public object place
    cdef public DeltaTemplate template
    # Of a call: how the upstream announced it, and how the client knows it.
    cdef readonly ToolCallStarted start
    cdef readonly object call
    cdef bint is_reshaped  # one of the two takes free-form text, and the other JSON

    def __cinit__(self, Py_ssize_t index, kind, /):
        self.index = index
        self.kind = kind

    @classmethod
    def __class_getitem__(cls, place):
        return cls


@cython.nonecheck(True)
@cython.trashcan(True)
cdef class EventWriter(Exclusive):
    """Keeps a slot for each open part, and calls its subclass as parts open and close."""

    cdef Output output
    cdef object context
    cdef object visibility
    cdef readonly bint _started
    cdef dict open_by_kind  # by kind and choice, the index of the part that is being written
    cdef readonly dict _slots
    # The events of parts that wait. Two open parts of one kind would be shuffled together, so the
    # later waits for the earlier. A call in a further choice waits for the stream's end.
    cdef readonly dict _held
    # Clients run a call as it closes, so a completed one stays open until the turn stands.
    cdef readonly dict _unsettled
    cdef public object error

    def __cinit__(self):
        self.open_by_kind = {}
        self._slots = {}
        self._held = {}
        self._unsettled = {}

    def _attach(self, context, visibility, /):
        """Take the reply's context and visibility, and return the `Output` to write to."""
        if self.output is not None:
            raise TypeError(f"a {type(self).__name__} cannot be initialised twice")
        self.context = context
        self.visibility = visibility
        self.output = Output.__new__(Output)
        return self.output

    def _write(self, list events not None, source, /):
        """Write whole events, whose native data is of the protocol `source`."""
        if source != self.context.source:
            self.context.set_source(source)
        if self.error is not None:
            events = [event for event in events if type(event) is StreamEnded]
        enter(self)
        try:
            events.reverse()
            while events and not self.output.closed:
                released = self.follow(events.pop())
                if released is not None:
                    events.extend(reversed(released))
        except BaseException as failure:
            if not self._recover(failure):
                raise
        finally:
            leave(self)

    cpdef bint _start(self, event) except -1:
        """Open the client's stream. False means that it was open already."""
        if self._started:
            return False
        self._begin(event)
        self._started = True
        return True

    cdef object follow(self, event):
        """Write or hold one event. Return the held events that it releases, or None."""
        if self._held:
            held = self._held.get(getattr(event, "index", None))
            if held is not None:
                return held.append(event)
        if type(event) is PartStarted:
            self.start_part(<PartStarted>event)
        elif isinstance(event, Delta):
            self.add_delta(<Delta>event)
        elif type(event) is PartEnded:
            return self.end_part(<PartEnded>event)
        elif type(event) is ToolCallStarted:
            self.start_call(<ToolCallStarted>event)
        elif type(event) is ToolCallCompleted:
            self.end_call(<ToolCallCompleted>event)
        elif type(event) is StreamStarted:
            if not self._start(event):
                self._begin_late(event)
        elif type(event) is StreamEnded:
            return self._on_end(event)
        else:
            self._on_other(event)

    cdef int start_part(self, PartStarted event) except -1:
        cdef bint has_no_text = event.kind is NATIVE_KIND or event.kind is AUDIO_KIND
        if has_no_text or event.choice or event.native:
            if not self.visibility.shows_part(event):
                return 0
        cdef Slot slot = Slot.__new__(Slot, event.index, event.kind)
        slot.choice = event.choice
        slot.raw_kind = event.raw_kind
        slot.native = event.native
        if has_no_text:
            if not self._start_native(slot):
                return 0
        elif self.open_by_kind.setdefault((slot.kind, slot.choice), slot.index) != slot.index:
            self._held[slot.index] = [event]
            return 0
        self._slots[slot.index] = slot
        return 0

    cdef int add_delta(self, Delta event) except -1:
        cdef Slot slot = self._slots.get(event.index)
        if slot is None:
            return 0
        if slot.is_reshaped:
            self._reshape_arguments(slot, event.text)
            return 0
        if slot.template is None:
            slot.template = self._open_text(slot)
            self.output.route(slot.index, slot.template)
        slot.template.write(event.text)
        return 0

    cdef object end_part(self, PartEnded event):
        """Close a part's slot. Return the events of a part that waited for it, or None."""
        cdef Slot slot = self._slots.pop(event.index, None)
        cdef Part part = event.part
        if slot is None:
            return None
        if slot.kind is NATIVE_KIND:
            self._end_native(slot, part)
        if part.native:
            self.visibility.end_part(part)
        self._close_part(slot, part)
        self.output.route(slot.index, None)
        self.open_by_kind.pop((slot.kind, slot.choice), None)
        return self._next_waiting(slot) if self._held else None

    cdef int start_call(self, ToolCallStarted event) except -1:
        if event.choice and self._waits(event.choice, event):
            return 0
        cdef Slot slot = Slot.__new__(Slot, event.index, TOOL_CALL)
        if event.choice and self.visibility.takes_choices:
            slot.choice = event.choice
        slot.native = event.native
        slot.start = event
        slot.call = self._client_call(self.context, event)
        slot.is_reshaped = slot.call.free_form != event.free_form
        self._slots[slot.index] = slot
        slot.template = self._open_call(slot)
        if slot.is_reshaped:
            self._begin_reshaping(slot)
        else:
            self.output.route(slot.index, slot.template)
        return 0

    cdef int end_call(self, ToolCallCompleted event) except -1:
        cdef Slot slot = self._slots.pop(event.index, None)
        cdef ToolCall call = event.call
        if slot is None or slot.template is None:
            return 0
        if slot.is_reshaped or not is_as_announced(call, slot.start):
            self._amend_call(slot, call)
        self.visibility.complete_call(call)
        self._unsettled[slot.index] = slot
        self._finish_call(slot, call)
        self.output.route(slot.index, None)
        return 0


@cython.nonecheck(True)
cdef inline bint is_as_announced(ToolCall call, ToolCallStarted start) except -1:
    """Whether a completed call has the name, namespace and form that its start event gave."""
    return (
        call.name == start.name
        and call.namespace == start.namespace
        and call.free_form == start.free_form
    )


def unlisted(fields, frozenset listed not None, /):
    """The names of an object's fields that are not listed, leaving out null and empty ones."""
    if not isinstance(fields, dict):
        return []
    return [
        name for name, value in (<dict>fields).items()
        if value is not None and not is_among(name, listed)
        and (value or not isinstance(value, (str, list, dict)))
    ]
