# Reading JSON as it arrives, so that a caller can show a call's arguments before they are whole.
#
# Parsing the whole prefix again for each fragment would take quadratic time. This is a state
# machine that reads each byte once, and builds the value in place:
#
#     fragment      events                            value
#     {"to": "An    FieldDelta ("to",) "An"           {"to": "An"}
#     n", "n": 1    FieldDelta ("to",) "n"            {"to": "Ann"}
#                   FieldCompleted ("to",) "Ann"
#     2}            FieldCompleted ("n",) 12          {"to": "Ann", "n": 12}
#                   FieldCompleted () the object
#
# A string is reported as it grows. A number or a literal appears only when it is whole, since `1`
# may yet become `12`. A fragment may end anywhere, even inside an escape, so `expect` records what
# the next byte may be, and `token` holds the string or number that is being read.

from cpython.ref cimport Py_INCREF
from cpython.sequence cimport PySequence_SetItem
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM

cdef extern from "Python.h":
    bint is_ascii_text "PyUnicode_IS_ASCII" (object text)

# Two bytes of text can make a value, an event and a path with a step for each level around it.
# So each value is charged what those take, whether or not the caller keeps its event.
cdef enum:
    VALUE_BYTES = 256
    STEP_BYTES = 8

cdef enum Expect:
    # Inside a token.
    IN_STRING
    IN_ESCAPE
    IN_HEX
    IN_NUMBER
    IN_WORD
    # Between tokens, where space may come.
    A_VALUE
    A_VALUE_OR_END
    A_KEY
    A_KEY_OR_END
    A_COLON
    A_COMMA_OR_END
    ONLY_SPACE
    NOTHING  # it has failed, or was closed early


@cython.final
cdef class PartialJSON(Exclusive):
    """Reads one JSON text in fragments, and reports each field as it grows and ends.

    Invalid text or a passed limit raises nothing: `state` becomes failed, and `error` and `offset`
    say why and at which character.
    """

    cdef readonly str error
    cdef readonly object offset
    cdef Expect expect
    cdef Stage stage
    cdef Py_ssize_t max_bytes, max_depth, bytes_read, characters_read
    cdef Py_ssize_t max_memory, room  # `max_stream_bytes`, and what is left of it
    cdef object index  # for the events
    cdef list changes  # where the events go during a read
    # The last two events of each type, to use again. A caller's loop still holds the later one.
    cdef FieldDelta earlier_delta, later_delta
    cdef FieldCompleted earlier_end, later_end
    cdef object root
    cdef object container  # the innermost open list or dict, or None
    cdef tuple container_path
    cdef list outer  # the container and path of each level around it
    cdef str key
    # The token being read.
    cdef Buffer token  # a string's value so far, or a number's text
    cdef tuple string_path  # None unless it is a string other than a key
    cdef Py_ssize_t sent  # bytes of the string that have left as deltas
    cdef Py_ssize_t placed  # bytes of it that `partial` holds
    cdef str partial  # the string as `value` last showed it, or None
    cdef int high_surrogate  # an escape that the next one may complete
    cdef byte[4] hex_digits
    cdef int hex_count
    cdef const char* word  # the letters that true, false or null still lacks
    cdef object word_value

    def __cinit__(self, *, limits=None):
        cdef Bounds bounds = bounds_of(limits)
        self.max_bytes = max(bounds.argument_bytes, 0)
        self.max_depth = bounds.json_depth
        self.room = self.max_memory = max(bounds.stream_bytes, 0)
        self.expect = A_VALUE
        self.container_path = ()
        self.outer = []

    def __dealloc__(self):
        release(&self.token)

    def feed(self, text, /):
        """Return the `FieldDelta` and `FieldCompleted` events that this fragment brings."""
        cdef list changes = []
        if not isinstance(text, str):
            raise TypeError(f"feed() takes str, not {type(text).__name__}")
        enter(self)
        try:
            self.read(text, changes)
        finally:
            leave(self)
        return changes

    def close(self):
        """End the input and return the last events. Only this finishes a number by itself."""
        cdef list changes = []
        enter(self)
        try:
            self.changes = changes
            if self.expect == IN_NUMBER and self.container is None:
                self.end_number()
            if self.expect < ONLY_SPACE:
                self.stop(DISCONNECTED, "the text ended before its value did")
                self.offset = self.characters_read
        finally:
            self.changes = None
            leave(self)
        return changes

    @property
    def state(self):
        """Completed once the value is whole, though more than space after it still fails it."""
        return STATES[self.stage]

    @property
    def value(self):
        """The value so far, or None. Its lists and dicts are the ones that go on growing."""
        enter(self)
        try:
            if self.string_path is not None:
                self.place_partial()
            return self.root
        finally:
            leave(self)

    cdef inline int read(self, text, list changes) except -1:
        """Read one fragment within the byte limit, and append its events to `changes`."""
        cdef Py_ssize_t size
        cdef const byte* start
        cdef const byte* p
        if self.expect == NOTHING:
            return 0
        if is_ascii_text(text):
            start, size = <const byte*>PyUnicode_DATA(text), len(<str>text)
        else:
            try:
                start = <const byte*>PyUnicode_AsUTF8AndSize(text, &size)
            except UnicodeEncodeError:
                encoded = from_text(str.__str__(text))
                start, size = encoded, len(encoded)
        if not size:
            return 0
        if self.stage == CREATED:
            self.stage = RECEIVING
        self.changes = changes
        if size > self.max_bytes - self.bytes_read:
            p = self.scan_to_limit(start)
        else:
            self.bytes_read += size
            p = self.scan(start, start + size, text)
        self.changes = None
        if self.expect == NOTHING:
            self.offset = self.characters_read + len(to_text(start, p - start))
        self.characters_read += len(<str>text)
        return 0

    cdef const byte* scan_to_limit(self, const byte* start) except NULL:
        """Read the whole characters that still fit, then fail. Returns where reading stopped."""
        cdef const byte* end = start + (self.max_bytes - self.bytes_read)
        while end > start and end[0] & 0xC0 == 0x80:
            end -= 1
        end = self.scan(start, end, None)
        if self.expect != NOTHING:
            self.stop(FAILED, str(LimitExceeded("max_argument_bytes", self.max_bytes)))
        return end

    cdef const byte* scan(self, const byte* start, const byte* end, text) except NULL:
        """Run the state machine over some bytes, and return where it stopped.

        `text` is the same bytes as a str, or None. A fragment that lies wholly inside a string is
        then its own delta, and is not copied.
        """
        cdef const byte* p = start
        if self.expect == IN_STRING and not self.high_surrogate:
            p = skip_unescaped(p, end)
            push(&self.token, start, p - start)
        if p < end or type(text) is not str:
            text = None  # otherwise the fragment is its own delta
        while p < end and self.expect != NOTHING:
            if self.expect >= A_VALUE:
                p += is_space(p[0]) or self.read_mark(p[0])
            elif self.expect == IN_STRING:
                p = self.read_string(p, end)
            elif self.expect == IN_NUMBER:
                p = self.read_number(p, end)
            else:
                p += self.read_letter(p[0])
        if self.string_path is not None and self.token.size > self.sent:
            self.send(<str>text)
        return p

    cdef bint stop(self, Stage stage, str error) except -1:
        """End the reading for good, in this stage. Returns False, for a byte that was not used."""
        self.expect = NOTHING
        self.stage = stage
        self.error = error
        return False

    # Each method that takes one byte returns whether it has used it.

    cdef inline bint read_mark(self, byte c) except -1:
        """Take a byte between tokens: a bracket, colon or comma, or a key's or value's first."""
        cdef Expect expect = self.expect
        cdef bint in_list = type(self.container) is list
        if c == (c']' if in_list else c'}'):
            if expect in (A_VALUE_OR_END, A_KEY_OR_END, A_COMMA_OR_END):
                return self.close_container()
        if expect in (A_VALUE, A_VALUE_OR_END):
            return self.begin_value(c)
        if expect in (A_KEY, A_KEY_OR_END) and c == c'"':
            self.expect = IN_STRING
        elif expect == A_COLON and c == c':':
            self.expect = A_VALUE
        elif expect == A_COMMA_OR_END and c == c',':
            self.expect = A_VALUE if in_list else A_KEY
        else:
            return self.stop(FAILED, f"expected {EXPECTED[expect]}")
        return True

    cdef inline bint begin_value(self, byte c) except -1:
        """Take a value's first byte. That of a number is left for `read_number`."""
        self.room -= VALUE_BYTES + STEP_BYTES * len(self.container_path)
        if self.room < 0:
            return self.stop(FAILED, str(LimitExceeded("max_stream_bytes", self.max_memory)))
        if c == c'"':
            self.string_path = self.next_path()
            self.expect = IN_STRING
        elif c == c'-' or is_digit(c):
            self.expect = IN_NUMBER
            return False
        elif c == c'{':
            return self.open_container({}, A_KEY_OR_END)
        elif c == c'[':
            return self.open_container([], A_VALUE_OR_END)
        elif c == c't':
            self.expect, self.word, self.word_value = IN_WORD, "rue", True
        elif c == c'f':
            self.expect, self.word, self.word_value = IN_WORD, "alse", False
        elif c == c'n':
            self.expect, self.word, self.word_value = IN_WORD, "ull", None
        else:
            return self.stop(FAILED, "expected a value")
        return True

    cdef inline bint open_container(self, container, Expect expect) except -1:
        if len(self.container_path) + (self.container is not None) >= self.max_depth:
            return self.stop(FAILED, str(LimitExceeded("max_json_depth", self.max_depth)))
        path = self.next_path()
        self.place(container, False)
        self.outer.append(self.container)
        self.outer.append(self.container_path)
        self.container, self.container_path, self.expect = container, path, expect
        return True

    cdef inline bint close_container(self) except -1:
        container, path = self.container, self.container_path
        self.container_path = self.outer.pop()
        self.container = self.outer.pop()
        self.complete(path, container)
        return True

    cdef inline bint read_letter(self, byte c) except -1:
        """Take one byte of an escape, or of true, false or null."""
        if self.expect == IN_WORD:
            if c != <byte>self.word[0]:
                return self.stop(FAILED, "expected true, false or null")
            self.word += 1
            if not self.word[0]:
                self.add_scalar(self.word_value)
        elif self.expect == IN_HEX:
            self.hex_digits[self.hex_count] = c
            self.hex_count += 1
            if read_hex(self.hex_digits) < 0:
                return self.stop(FAILED, "expected a hexadecimal digit")
            if self.hex_count == 4:
                self.add_unit(read_hex(self.hex_digits))
        elif c == c'u':
            memset(self.hex_digits, c'0', 4)
            self.expect, self.hex_count = IN_HEX, 0
        elif UNESCAPED[c]:
            self.add_unit(UNESCAPED[c])
        else:
            return self.stop(FAILED, "expected an escape")
        return True

    cdef inline int add_unit(self, int unit) except -1:
        """Add an escape's value. As in `json.loads`, a surrogate with no partner stays."""
        cdef int high = self.high_surrogate
        self.expect, self.high_surrogate = IN_STRING, 0
        if high and 0xDC00 <= unit < 0xE000:
            return push_character(&self.token, 0x10000 + ((high - 0xD800) << 10) + unit - 0xDC00)
        if high:
            push_character(&self.token, high)
        if 0xD800 <= unit < 0xDC00:
            self.high_surrogate = unit
            return 0
        return push_character(&self.token, unit)

    cdef inline const byte* read_string(self, const byte* start, const byte* end) except NULL:
        """Read a string up to and including its next quote or backslash. Returns the position."""
        cdef const byte* p = skip_unescaped(start, end)
        if self.high_surrogate and start[0] != c'\\':
            push_character(&self.token, self.high_surrogate)
            self.high_surrogate = 0
        push(&self.token, start, p - start)
        if p == end:
            return p
        if p[0] == c'\\':
            self.expect = IN_ESCAPE
        elif p[0] == c'"':
            self.end_string()
        else:
            self.stop(FAILED, "a string holds a control character")
            return p
        return p + 1

    cdef inline int end_string(self) except -1:
        """Finish the string in `token`, as the next member's key or as a value."""
        cdef tuple path = self.string_path
        if path is None:
            self.key, self.expect = key_text(self.token.data, self.token.size), A_COLON
        else:
            text = token_text(self.token.data, self.token.size)
            if self.token.size > self.sent:
                self.send(None if self.sent else text)
            self.place(text, self.partial is not None)
            self.string_path = self.partial = None
            self.sent = self.placed = 0
            self.complete(path, text)
        recycle(&self.token)
        return 0

    cdef inline const byte* read_number(self, const byte* start, const byte* end) except NULL:
        """Gather a number's bytes, and finish it if another byte follows. Returns the position."""
        cdef const byte* p = start
        while p < end and (is_digit(p[0]) or p[0] in b"+-.eE"):
            p += 1
        push(&self.token, start, p - start)
        if p < end:
            if is_space(p[0]) or p[0] in b",]}":
                self.end_number()
            else:
                self.stop(FAILED, "a number is invalid")
        return p

    cdef inline int end_number(self) except -1:
        number = to_number(self.token.data, self.token.data + self.token.size)
        if number is None:
            return self.refuse_number()
        recycle(&self.token)
        return self.add_scalar(number)

    cdef int refuse_number(self) except -1:
        """Fail for the number in `token`, which is invalid or too long for Python to convert."""
        digits = to_bytes(self.token.data, self.token.size).removeprefix(b"-")
        self.offset = self.characters_read  # for `close`: a read knows better
        if digits.isdigit() and not digits.startswith(b"0"):
            return self.stop(FAILED, f"a number is too long: {too_many_digits()}")
        return self.stop(FAILED, "a number is invalid")

    cdef inline int add_scalar(self, value) except -1:
        path = self.next_path()
        self.place(value, False)
        return self.complete(path, value)

    cdef inline tuple next_path(self):
        """Return the path of the value that begins now."""
        cdef Py_ssize_t i, depth = len(self.container_path)
        if self.container is None:
            return ()
        last = <object>len(<list>self.container) if type(self.container) is list else self.key
        path = PyTuple_New(depth + 1)
        for i in range(depth + 1):
            step = self.container_path[i] if i < depth else last
            Py_INCREF(step)
            PyTuple_SET_ITEM(path, i, step)
        return <tuple>path

    cdef inline int place(self, value, bint again) except -1:
        """Put a value in the open container. With `again` it replaces its own earlier form."""
        if self.container is None:
            self.root = value
        elif type(self.container) is not list:
            (<dict>self.container)[self.key] = value
        elif again:
            # The checked call, since the caller may have changed the list.
            PySequence_SetItem(self.container, -1, value)
        else:
            (<list>self.container).append(value)
        return 0

    cdef int place_partial(self) except -1:
        """Put the unfinished string in the value. That is done only when a caller looks."""
        cdef str text = self.partial
        cdef bint again = text is not None
        if not again:
            text = to_text(self.token.data, self.token.size)
        elif self.token.size > self.placed:
            more = token_text(self.token.data + self.placed, self.token.size - self.placed)
            # A string with one reference grows in place, so no read copies what came before.
            self.place(None, True)
            self.partial = None
            text += more
        self.place(text, again)
        self.partial, self.placed = text, self.token.size
        return 0

    cdef inline int send(self, str text) except -1:
        """Report the string's new text as a `FieldDelta`. With None, it is made from `token`."""
        cdef bint is_free = is_unshared(<PyObject*>self.earlier_delta)
        cdef FieldDelta event = self.earlier_delta
        if not is_free or event is None:
            event = FieldDelta.__new__(FieldDelta)
        self.earlier_delta, self.later_delta = self.later_delta, event
        if text is None:
            text = token_text(self.token.data + self.sent, self.token.size - self.sent)
        event.path, event.text, event.index = self.string_path, text, self.index
        self.sent = self.token.size
        self.changes.append(event)
        return 0

    cdef inline int complete(self, tuple path, value) except -1:
        """Report a whole value as a `FieldCompleted`, and expect what may follow it."""
        cdef bint is_free = is_unshared(<PyObject*>self.earlier_end)
        cdef FieldCompleted event = self.earlier_end
        if not is_free or event is None:
            event = FieldCompleted.__new__(FieldCompleted)
        self.earlier_end, self.later_end = self.later_end, event
        event.path, event.value, event.index = path, value, self.index
        self.changes.append(event)
        if self.container is None:
            self.expect, self.stage = ONLY_SPACE, COMPLETED
        else:
            self.expect = A_COMMA_OR_END
        return 0


cdef dict EXPECTED = {
    A_KEY: "a key",
    A_KEY_OR_END: "a key or a closing brace",
    A_COLON: "a colon",
    A_COMMA_OR_END: "a comma or the matching bracket",
    ONLY_SPACE: "nothing after the value",
}
