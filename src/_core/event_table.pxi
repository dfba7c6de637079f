# Dispatch for a protocol whose frames name their type: one table, which its reader fills.

@cython.final
cdef class EventHandler:
    """What to do with one type of event.

    `method` takes the reader, the payload and the `argument`, if there is one. `fields` are all
    that it reads. `unread` is a field that holds an object, and the members of that object which
    the method never looks at. The payload may come without those.
    """

    cdef object method
    cdef object argument
    cdef frozenset fields
    cdef str trimmed_field
    cdef frozenset unread_members

    def __cinit__(self, method, fields, argument=None, unread=None):
        self.method = method
        self.argument = argument
        self.fields = frozenset(fields)
        if unread is not None:
            self.trimmed_field, members = unread
            self.unread_members = frozenset(members)


@cython.final
cdef class EventTable:
    """The handlers by type. A frame states its type in the field `tag`, or else as its event."""

    cdef str tag
    cdef dict handlers
    cdef dict trimming_handlers

    def __cinit__(self, str tag not None, handlers):
        self.tag = tag
        self.handlers = {intern(kind): <EventHandler?>each for kind, each in handlers.items()}
        self.trimming_handlers = {
            kind: each for kind, each in self.handlers.items() if (<EventHandler>each).trimmed_field
        }

    cdef inline bint is_tag(self, str name) except -1:
        return name is self.tag or (len(name) == len(self.tag) and name == self.tag)

    cpdef read(self, reader, dict payload, str event):
        """Call the frame's handler. The reader is told of other types, and of other fields."""
        kind = payload.get(self.tag) or event
        cdef EventHandler handler = None
        if type(kind) is str:
            handler = <EventHandler>self.handlers.get(kind)
        if handler is None:
            return reader.read_foreign(kind, payload, event)
        for name in payload:
            if not is_among(name, handler.fields):
                if not reader.read_extra_fields(payload, handler.fields):
                    return None
                break
        if handler.argument is None:
            return handler.method(reader, payload)
        return handler.method(reader, payload, handler.argument)
