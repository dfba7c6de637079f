# What a caller feeds: the engine that gives events, and the one that gives bytes.

cdef class DecodingEngine(Engine):
    cdef FieldViews views  # None unless field events were asked for

    def _show_fields(self, limits, /):
        if self.views is None:
            self.views = FieldViews(limits)

    def feed(self, chunk, /):
        """Return the events that this chunk brings. Nothing that an upstream sends can raise."""
        cdef bytes data = as_chunk(chunk)
        self.enter()
        try:
            self.run(data)
            return self.take_events()
        finally:
            leave(self)

    def close(self, error=None):
        """End the input and return the last events. Pass the error if the transport broke."""
        self.enter()
        try:
            self.finish(error)
            return self.take_events()
        finally:
            leave(self)

    def fail(self, error, /):
        """End the stream as failed for a cause outside its bytes, such as the HTTP status."""
        self.enter()
        try:
            self.abandon(error)
            return self.take_events()
        finally:
            leave(self)

    def _load(self, document, /):
        """Read a whole response that is already parsed."""
        self.enter()
        try:
            try:
                self.read_document(document)
            except BaseException as error:
                self.reject(error)
            self.finish(None)
            return self.take_events()
        finally:
            leave(self)

    @cython.final
    cdef inline list take_events(self):
        if self.views is None:
            return self.assembler.take_events()
        return self.views.extended(self.assembler.take_events())


cdef class TranslatingEngine(Engine):
    cdef Output output

    def _connect(self, Output output not None, sink, /):
        """Send deltas to the output's templates where it has them, and other events to `sink`."""
        self.enter()
        self.output = self.assembler.output = output
        self.sink = sink
        leave(self)

    def feed(self, chunk, /):
        """Return the bytes to send for this chunk. Nothing that an upstream sends can raise."""
        cdef bytes data = as_chunk(chunk)
        self.enter()
        try:
            self.run(data)
            return self.take_bytes()
        finally:
            leave(self)

    def close(self, error=None):
        """End the input and return the last bytes. Pass the error if the transport broke."""
        self.enter()
        try:
            self.finish(error)
            return self.take_bytes()
        finally:
            leave(self)

    def fail(self, error, /):
        """End the stream as failed for a cause outside its bytes, such as the HTTP status."""
        self.enter()
        try:
            self.abandon(error)
            return self.take_bytes()
        finally:
            leave(self)

    cdef inline bytes take_bytes(self):
        if self.output is None:
            raise TypeError(f"this {type(self).__name__} was not connected")
        if self.assembler.events:
            self.drain()
        return self.output.take()


def with_direct_feed(type cls not None, /):
    """Make a subclass the owner of `feed`: CPython calls a C method fastest on its own type."""
    feed = cls.feed
    owner = feed.__objclass__ if type(feed) is MethodDescriptorType else None
    if owner is None or not PyType_IsSubtype(<PyTypeObject*>cls, <PyTypeObject*>owner):
        raise TypeError("only an engine's own feed can be adopted")
    cls.feed = PyDescr_NewMethod(<PyTypeObject*>cls, (<PyMethodDescrObject*>feed).d_method)
    return cls
