# The buffer into which an encoder writes a client's frames, and two short cuts for filling it.
#
# Building a dict and dumping it for every frame would cost more than decoding the upstream's frame
# did. But an encoder's frames differ in only a few places, so it writes them from *patterns*, which
# are constant bytes with holes:
#
#     data: {"item":%j,"delta":"%t","sequence":%n}
#
#     %j  the next value, as JSON          %n  the stream's next sequence number
#     %b  the next value, which is bytes   %t  a delta's text, inside a JSON string
#
# Only the pattern is searched for holes, so no value can make one.
#
# `Output.fill` writes a pattern once. `Output.template` fills the holes that stay the same for a
# whole part, and gives a `DeltaTemplate`. Once that is routed to the part, the assembler writes
# each of its deltas with no call into Python.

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

    cpdef route(self, Py_ssize_t index, DeltaTemplate template):
        """Give a part its template. With None, its deltas go back to the encoder as events."""
        self.reroutes += 1
        if template is None:
            self.templates.pop(index, None)
        else:
            self.templates[index] = template

    def write(self, bytes data not None, /):
        """Append bytes as they are. Like every write, this does nothing once `closed` is set."""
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

    def fill(self, bytes pattern not None, /, *values):
        """Write a pattern with its holes filled. If that raises, nothing has been written."""
        cdef Filling filling = begin_filling(pattern)
        cdef Py_ssize_t size, sequence
        with cython.critical_section(self):
            if self.closed:
                return
            size, sequence = self.pending.size, self.sequence
            try:
                while fill_up_to(c'n', &self.pending, &filling, values):
                    push_number(&self.pending, self.sequence)
                    self.sequence += 1
            except BaseException:
                self.pending.size, self.sequence = min(size, self.pending.size), sequence
                raise

    def template(self, bytes pattern not None, /, *values):
        """Return a `DeltaTemplate`, from a pattern with `%t` and perhaps a later `%n`."""
        cdef Filling filling = begin_filling(pattern)
        cdef bytes before = filled_up_to(c't', &filling, values)
        cdef bytes after = filled_up_to(c'n', &filling, values)
        cdef bytes tail = None if filling.cursor == NULL else filled_up_to(0, &filling, values)
        return DeltaTemplate.__new__(DeltaTemplate, self, before, after, tail)

    cpdef bytes take(self):
        """Return the waiting bytes and empty the buffer. `used` says whether any ever left."""
        cdef bytes data
        with cython.critical_section(self):
            data = to_bytes(self.pending.data, self.pending.size)
            self.used |= self.pending.size > 0
            recycle(&self.pending)
        return data


@cython.final
cdef class DeltaTemplate:
    """The constant bytes around each delta of one part.

    A frame is `before`, the escaped text and `after`. If there is a `tail`, the next sequence
    number and the tail follow.

    A held template collects its text until `release`, and then writes it as one delta.
    """

    cdef Output output
    cdef bytes before
    cdef bytes after
    cdef bytes tail
    cdef bytes opening  # stands in for `before` in the next frame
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

    cpdef write(self, str text):
        """Send a text as one delta. An empty text writes nothing."""
        if text is None:
            raise TypeError("a delta's text must be a str")
        cdef bytes data = from_text(text)
        if data:
            self.send(data, len(data), False)

    def open_with(self, bytes opening not None, /):
        """Begin the next frame, and only that one, with other bytes than `before`."""
        with cython.critical_section(self.output):
            self.opening = opening

    def hold(self):
        """Collect the deltas' text from now on, and write none until `release`."""
        self.held = True

    def release(self):
        """Write the collected text as one delta, and stop holding."""
        with cython.critical_section(self.output):
            self.held = False
            if self.collected.size:
                self.render(self.collected.data, self.collected.size, False)
            release(&self.collected)

    cdef inline int send(self, const byte* text, Py_ssize_t size, bint plain) except -1:
        """Write or collect a delta's UTF-8 text. `plain` promises that it needs no escape."""
        with cython.critical_section(self.output):
            if self.held:
                push(&self.collected, text, size)
            else:
                self.render(text, size, plain)
        return 0

    cdef inline int render(self, const byte* text, Py_ssize_t size, bint plain) except -1:
        """Write one delta's frame to the output."""
        cdef Buffer* pending = &self.output.pending
        if self.output.closed:
            return 0
        if self.opening is None:
            push_bytes(pending, self.before)
        else:
            push_bytes(pending, self.opening)
            self.opening = None
        if plain:
            push_token(pending, text, size)
        else:
            escape(pending, text, text + size)
        push_token(pending, self.after, len(self.after))
        if self.tail is not None:
            push_number(pending, self.output.sequence)
            self.output.sequence += 1
            push_token(pending, self.tail, len(self.tail))
        return 0


def filled(bytes pattern not None, /, *values):
    """Return a pattern with its holes filled, as a piece for the `%b` holes of other patterns."""
    cdef Filling filling = begin_filling(pattern)
    return filled_up_to(0, &filling, values)


cdef struct Filling:
    const byte* cursor  # NULL once the whole pattern has been written
    const byte* end
    Py_ssize_t used  # of the values


cdef inline Filling begin_filling(bytes pattern) noexcept:
    cdef const byte* start = <const byte*>PyBytes_AS_STRING(pattern)
    return Filling(start, start + PyBytes_GET_SIZE(pattern), 0)


cdef bytes filled_up_to(byte stop, Filling* filling, tuple values):
    """Return the bytes that `fill_up_to` writes."""
    cdef Buffer buffer = Buffer(NULL, 0, 0)
    try:
        fill_up_to(stop, &buffer, filling, values)
        return to_bytes(buffer.data, buffer.size)
    finally:
        release(&buffer)


cdef bint fill_up_to(byte stop, Buffer* buffer, Filling* filling, tuple values) except -1:
    """Write a pattern up to the hole with the letter `stop`, and return whether there was one.

    If there was none, or `stop` is 0, all the rest of the pattern has been written.
    """
    cdef const byte* hole
    if filling.cursor == NULL:
        raise ValueError("a delta's pattern has no hole for its text")
    reserve(buffer, filling.end - filling.cursor + 128)
    while True:
        hole = <const byte*>memchr(filling.cursor, c'%', filling.end - filling.cursor)
        if hole == NULL:
            break
        push(buffer, filling.cursor, hole - filling.cursor)
        # Bytes always end in a zero, so there is a letter to read.
        if stop and hole[1] == stop:
            filling.cursor = hole + 2
            return True
        if hole[1] not in b"jb" or filling.used == len(values):
            raise ValueError("a pattern has a hole that nothing fills")
        value = values[filling.used]
        if hole[1] == c'j':
            push_json(buffer, value)
        elif PyBytes_CheckExact(value):
            push_bytes(buffer, <bytes>value)
        else:
            raise TypeError(f"%b takes bytes, not {type(value).__name__}")
        filling.used += 1
        filling.cursor = hole + 2
    if filling.used < len(values):
        raise ValueError("a pattern has fewer holes than values")
    push(buffer, filling.cursor, filling.end - filling.cursor)
    filling.cursor = NULL
    return False


cdef inline int push_json(Buffer* buffer, value) except -1:
    """Append a value as JSON. Counts and ASCII labels, the usual values, need no library call."""
    cdef const byte* text
    cdef Py_ssize_t size
    if type(value) is int and 0 <= value < 0x3FFFFFFF:
        return push_number(buffer, value)
    if isinstance(value, str) and PyUnicode_IS_ASCII(value):
        text = <const byte*>PyUnicode_AsUTF8AndSize(value, &size)
        push(buffer, b'"', 1)
        escape(buffer, text, text + size)
        return push(buffer, b'"', 1)
    return push_bytes(buffer, dumps(value))


cdef inline int push_number(Buffer* buffer, size_t number) except -1:
    """Append a number's decimal digits."""
    cdef byte[20] digits
    cdef int start = 20
    while True:
        start -= 1
        digits[start] = c'0' + number % 10
        number //= 10
        if not number:
            return push_token(buffer, &digits[start], 20 - start)
