# `fields=True`: a step over a stream's events that adds those of each part's JSON.
#
# It sees only events, so it can follow filters. The deltas of a call are never taken back: the
# assembler holds a fragment while it may be a restatement, and drops a call that contradicts them.


@cython.final
cdef class PartView:
    """The JSON of one part."""

    cdef PartialJSON json
    cdef Py_ssize_t index
    cdef bint shown  # some event of it has left


cdef inline bint may_hold_json(event) noexcept:
    return type(event) is ArgumentsDelta or type(event) is TextDelta


@cython.final
cdef class FieldViews(Exclusive):
    """Follows the events of one stream."""

    cdef object limits
    cdef Py_ssize_t room  # what is left of `max_stream_bytes`, which all parts share
    cdef dict views  # by index; None for a part that is not JSON, or whose fields were dropped
    cdef PartView latest  # the one that last got text, which spares the next delta a look-up

    def __cinit__(self, limits, /):
        self.limits = limits
        self.room = max(bounds_of(limits).stream_bytes, 0)
        self.views = {}

    def follow(self, list events not None, /):
        """These events, with the field events that they bring among them."""
        enter(self)
        try:
            return self.extended(events[:])
        finally:
            leave(self)

    cdef inline list extended(self, list events):
        """It may change the list. The caller keeps other threads out."""
        cdef list out
        if len(events) == 1 and may_hold_json(events[0]):  # most chunks bring just that
            self.read(<Delta>events[0], events)
            return events
        out = []
        for event in events:
            if may_hold_json(event):
                out.append(event)
                self.read(<Delta>event, out)
            else:
                self.note(event, out)
                out.append(event)
        return out

    cdef inline int read(self, Delta delta, list out) except -1:
        cdef PartView view = self.latest
        cdef Py_ssize_t known = len(out)
        cdef str text = delta.text
        if text is None:
            return 0
        if view is None or view.index != delta.index:
            index = <object>delta.index
            view = self.views[index] if index in self.views else self.begin(index, text)
            if view is None:
                return 0
            self.latest = view
        # The text counts too, since with `keep_text=False` nothing else is charged for it.
        view.json.room = self.room - len(text)
        view.json.read(text, out)
        self.room = view.json.room
        if view.json.stage == FAILED or self.room < 0:
            del out[known:]
            self.drop(view.index, out)
        elif len(out) > known:
            view.shown = True
        return 0

    cdef PartView begin(self, index, str text):
        """Prose may well begin with a quote or a digit, so only an object or array is followed."""
        cdef PartView view = None
        opener = text.lstrip(" \t\r\n")[:1]
        if not opener:
            return None
        if opener in "{[":
            view = PartView.__new__(PartView)
            view.json = PartialJSON(limits=self.limits)
            view.index = view.json.index = index
        self.views[index] = view
        return view

    cdef int note(self, event, list out) except -1:
        if type(event) is ToolCallStarted:
            if event.free_form:
                self.views[event.index] = None
        elif type(event) is ToolCallDropped:  # also after it had completed
            self.drop(event.index, out)
        elif type(event) is PartEnded:
            self.drop_unless_whole(event.index, out)
        elif type(event) is StreamEnded:
            for index in list(self.views):
                self.drop_unless_whole(index, out)
            self.views.clear()
            self.latest = None
        return 0

    cdef int drop_unless_whole(self, index, list out) except -1:
        cdef PartView view = self.views.get(index)
        if view is not None and view.json.stage != COMPLETED:
            self.drop(index, out)
        return 0

    cdef int drop(self, index, list out) except -1:
        cdef PartView view = self.views.get(index)
        self.views[index] = self.latest = None
        if view is not None and view.shown:
            out.append(FieldsDropped(index))
        return 0
