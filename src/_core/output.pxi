# Where an encoder writes. A template is its template for the deltas of one part.

@cython.final
cdef class Output:
    """The bytes waiting to be sent. The assembler writes deltas straight to a part's template."""

    cdef Buffer pending
    cdef dict templates
    cdef Py_ssize_t reroutes  # lets a part know that the template it remembers is still its own
    cdef readonly bint used
    cdef public bint closed
    cdef public Py_ssize_t sequence

    def __cinit__(self):
        self.templates = {}

    def __dealloc__(self):
        release(&self.pending)

    def route(self, Py_ssize_t index, DeltaTemplate template, /):
        """Give a part its template. With None, its deltas go back to the encoder as events."""
        self.reroutes += 1
        if template is None:
            self.templates.pop(index, None)
        else:
            self.templates[index] = template

    def write(self, bytes data not None, /):
        with cython.critical_section(self):
            if not self.closed:
                push_bytes(&self.pending, data)

    def frame(self, str event not None, payload, /):
        """Write a frame of JSON, with no event line if the name is empty."""
        cdef bytes data = dumps(payload)
        cdef Py_ssize_t size
        cdef const char* name = PyUnicode_AsUTF8AndSize(event, &size)
        if memchr(name, c'\n', size) or memchr(name, c'\r', size):
            raise ValueError("an event name holds a line break")
        with cython.critical_section(self):
            if not self.closed:
                if size:
                    push(&self.pending, b"event: ", 7)
                    push(&self.pending, name, size)
                    push(&self.pending, b"\n", 1)
                push(&self.pending, b"data: ", 6)
                push_bytes(&self.pending, data)
                push(&self.pending, b"\n\n", 2)

    cpdef bytes take(self):
        cdef bytes data
        with cython.critical_section(self):
            data = to_bytes(self.pending.data, self.pending.size)
            self.used |= self.pending.size > 0
            recycle(&self.pending)
        return data


@cython.final
cdef class DeltaTemplate:
    """Writes `before`, the escaped text and `after`; with a `tail`, a sequence number and that.

    A held template collects its text until `release`, and then writes it as one delta.
    """

    cdef Output output
    cdef bytes before
    cdef bytes after
    cdef bytes tail
    cdef bint held
    cdef Buffer collected

    def __cinit__(
        self,
        Output output not None,
        bytes before not None,
        bytes after not None,
        bytes tail=None,
        bint held=False,
    ):
        self.output = output
        self.before = before
        self.after = after
        self.tail = tail
        self.held = held

    def __dealloc__(self):
        release(&self.collected)

    def write(self, str text not None, /):
        cdef bytes data = from_text(text)
        if data:
            self.send(data, len(data), False)

    def release(self):
        with cython.critical_section(self.output):
            self.held = False
            if self.collected.size:
                self.render(self.collected.data, self.collected.size, False)
            release(&self.collected)

    cdef inline int send(self, const byte* text, Py_ssize_t size, bint plain) except -1:
        """`plain` promises that nothing in the text needs an escape."""
        with cython.critical_section(self.output):
            if self.held:
                push(&self.collected, text, size)
            else:
                self.render(text, size, plain)
        return 0

    cdef inline int render(self, const byte* text, Py_ssize_t size, bint plain) except -1:
        cdef Buffer* pending = &self.output.pending
        if self.output.closed:
            return 0
        push_bytes(pending, self.before)
        if plain:
            push(pending, text, size)
        else:
            escape(pending, text, text + size)
        push_bytes(pending, self.after)
        if self.tail is not None:
            push_number(pending, self.output.sequence)
            self.output.sequence += 1
            push_bytes(pending, self.tail)
        return 0


cdef inline int push_number(Buffer* buffer, size_t number) except -1:
    cdef byte[20] digits
    cdef int start = 20
    while True:
        start -= 1
        digits[start] = c'0' + number % 10
        number //= 10
        if not number:
            return push(buffer, &digits[start], 20 - start)
