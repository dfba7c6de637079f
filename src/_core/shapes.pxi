# Learned frame shapes: a cache of the decisions that a protocol's Python code has made.
#
# A shape is a frame cut into literal runs and holes. The reader's `ShapeRule` says where the holes
# are. With the text at `delta` and `sequence` ignored, the first line here gives the second:
#
#     {"item":"m1","sequence":7,"delta":"Hel"}
#     {"item":"m1","sequence":<integer>,"delta":"<text>"<spaces>}
#
# A later frame that has the same runs, and a valid value of the same type in each hole, means the
# same thing with other text. Matching it takes a few comparisons of bytes and builds no object.
#
# Any byte that the rule does not name is literal, so a frame with a new field, another index or
# another order of keys does not match, and goes to the reader. Each hole is checked as strictly as
# the parser would check it, so a frame that matches is valid JSON. Where the bytes alone could
# mislead, as with a repeated or escaped key, nothing is learned.
#
# This file has the rule, the scan that finds a frame's holes, and the match. `update_shapes` in
# `engine.pxi` decides when a frame is learned and how long its shape holds.

cdef enum Role:
    FIXED
    TEXT
    IGNORED
    CAPTURED
    ATTACHED

cdef enum Hole:
    TEXT_HOLE
    MIRROR_HOLE  # a second copy of the text
    STRING_HOLE
    INTEGER_HOLE
    COUNT_HOLE  # an integer with no sign, in a captured object
    FLOAT_HOLE
    SPACE_HOLE
    VALUE_HOLE  # any JSON value, which goes to the reader
    CAPTURE_START
    CAPTURE_END

cdef enum:
    MAX_STEPS = 48
    MAX_SHAPES = 16
    MAX_LITERAL_BYTES = 32768
    MAX_OPENING_BYTES = 1024
    HEAD_BYTES = 16  # enough for all of a head but the event's name
    MAX_RULE_KEYS = 64
    MAX_WALK_DEPTH = 32


@cython.final
cdef class ShapeRule:
    """Which JSON paths of a frame may vary.

    `text` paths all hold the appended string. Values under `ignored` have no effect. The last
    value seen under `captured` goes to the reader's `read_captured` before anything else happens.
    An empty rule says that its frame did nothing at all, so the learned shapes still hold.

    The value under `attached` goes to the reader's `read_attached`, with the part, after the text.
    If it `restates` the stream so far, it goes to `read_restated`, with the part and the text.
    `rounds` says that the attached value is among the reader's `rounded` places.
    A text that holds the ASCII character `unless` is left to the reader.
    """

    cdef Role role
    cdef Py_ssize_t text_paths
    cdef tuple captured_path
    cdef Py_ssize_t attached_depth  # 0 if nothing is attached
    cdef bint restates
    cdef bint rounds
    cdef byte unless
    cdef list keys  # bytes for an object's member, int for an array's
    cdef list children

    def __cinit__(
        self, text=(), ignored=(), captured=None, attached=(), str unless=None, bint restates=False,
        bint rounds=False,
    ):
        self.restates = restates
        self.rounds = rounds
        self.keys = []
        self.children = []
        self.text_paths = len(text)
        for path in ignored:
            self.descend(path).role = IGNORED
        for path in text:
            self.descend(path).role = TEXT
        if captured:
            self.descend(captured).role = CAPTURED
            self.captured_path = tuple(captured)
        if attached:
            self.descend(attached).role = ATTACHED
            self.attached_depth = len(attached)
        if unless:
            (self.unless,) = unless.encode("ascii")

    cdef bint captures(self, payload, value) except -1:
        """Whether `value` is what this rule would capture from `payload`."""
        for step in self.captured_path or ():
            payload = payload.get(step) if type(payload) is dict else None
        return self.captured_path is not None and payload == value

    cdef ShapeRule descend(self, path):
        """The rule's node for a path, which is added if it is new."""
        cdef ShapeRule node = self
        for step in path:
            key = step.encode() if isinstance(step, str) else step
            if type(key) is not bytes and type(key) is not int:
                raise TypeError("a path is made of strings and integers")
            if key not in node.keys:
                if len(node.keys) == MAX_RULE_KEYS:
                    raise ValueError("a rule names too many keys of one object")
                node.keys.append(key)
                node.children.append(ShapeRule())
            node = node.children[node.keys.index(key)]
        return node

    cdef inline Py_ssize_t find_member(self, const byte* name, Py_ssize_t size) noexcept:
        cdef Py_ssize_t i
        for i in range(len(self.keys)):
            key = self.keys[i]
            if (
                PyBytes_CheckExact(key)
                and PyBytes_GET_SIZE(key) == size
                and same(name, PyBytes_AS_STRING(key), size)
            ):
                return i
        return -1

    cdef inline Py_ssize_t find_entry(self, Py_ssize_t position) except -2:
        cdef Py_ssize_t i
        for i in range(len(self.keys)):
            if type(self.keys[i]) is int and <Py_ssize_t>self.keys[i] == position:
                return i
        return -1


# A literal run, and the hole that follows it.
cdef struct Step:
    uint32_t literal_end  # in the shape's `literals`
    Hole hole


# The holes that a scan has found so far.
cdef struct Holes:
    const byte* end
    Py_ssize_t count
    Py_ssize_t texts
    bint may_capture  # the reader did apply this frame's object; else it stays literal
    bint capturing
    const byte* starts[MAX_STEPS]
    const byte* stops[MAX_STEPS]
    Hole kinds[MAX_STEPS]


# What stood in the holes of a frame that matched.
cdef struct Match:
    Span written  # the text, with its escapes
    Span captured
    Span attached
    uint64_t zeros  # which of the steps are counts of zero
    String text
    # The caller sets these two.
    Buffer* scratch  # holds a text that is not plain
    bint makes_text  # If not, `text` has only its UTF-8.


cdef inline const byte* add_hole(
    Holes* holes, Hole hole, const byte* start, const byte* stop
) noexcept:
    if stop == NULL or holes.count == MAX_STEPS:
        return NULL
    holes.kinds[holes.count] = hole
    holes.starts[holes.count] = start
    holes.stops[holes.count] = stop
    holes.count += 1
    return stop


cdef const byte* scan_value(
    Holes* holes, const byte* p, ShapeRule rule, bint varies, int depth
) except? NULL:
    """Pass one value of valid JSON and mark its holes. NULL means that it cannot be learned."""
    cdef const byte* stop
    cdef Role role = FIXED if rule is None else rule.role
    if role == CAPTURED and holes.may_capture and p[0] == c'{':
        p = add_hole(holes, CAPTURE_START, p, p)
        if p != NULL:
            holes.capturing = True
            p = scan_members(holes, p, None, False, depth)
            holes.capturing = False
        return add_hole(holes, CAPTURE_END, p, p)
    if role == ATTACHED:
        return add_hole(holes, VALUE_HOLE, p, check_value(p, holes.end, MAX_WALK_DEPTH))
    varies |= role == IGNORED
    if p[0] | 0x20 == c'{':
        return scan_members(holes, p, rule, varies, depth)
    if p[0] == c'"':
        stop = check_string(p + 1, holes.end)
        if role == TEXT:
            holes.texts += 1
            stop = add_hole(holes, TEXT_HOLE if holes.texts == 1 else MIRROR_HOLE, p + 1, stop)
        elif varies:
            stop = add_hole(holes, STRING_HOLE, p + 1, stop)
        return stop if stop == NULL else stop + 1
    return scan_scalar(holes, p, varies)


cdef const byte* scan_scalar(Holes* holes, const byte* p, bint varies) noexcept:
    """Pass a number or a literal, and mark a hole for a number that may vary or is captured."""
    cdef const byte* stop
    if holes.capturing and is_digit(p[0]):
        stop = check_integer(p, holes.end)
        if stop != NULL and stop[0] not in b".eE":
            return add_hole(holes, COUNT_HOLE, p, stop)
    if varies and (is_digit(p[0]) or p[0] == c'-'):
        stop = check_float(p, holes.end)
        if stop != NULL:
            return add_hole(holes, FLOAT_HOLE, p, stop)
        stop = check_integer(p, holes.end)
        if stop == NULL or stop[0] in b".eE":
            return NULL
        return add_hole(holes, INTEGER_HOLE, p, stop)
    while p[0] not in b",]} \t":
        p += 1
    return p


cdef const byte* scan_members(
    Holes* holes, const byte* p, ShapeRule rule, bint varies, int depth
) except? NULL:
    """Pass an object or array and mark its holes. NULL means that it cannot be learned."""
    cdef bint in_object = p[0] == c'{'
    cdef const byte* end = holes.end
    cdef const byte* stop = p + 1
    cdef Py_ssize_t found, position = 0
    cdef uint64_t seen = 0
    if depth == MAX_WALK_DEPTH:
        return NULL
    p = skip_space(stop, end)
    while p[0] | 0x20 != c'}':
        found = -1
        if in_object:
            stop = check_plain_key(p + 1, end)
            if stop == NULL:
                return NULL
            if rule is not None:
                found = rule.find_member(p + 1, stop - p - 1)
            p = skip_space(skip_space(stop + 1, end) + 1, end)
        elif rule is not None:
            found = rule.find_entry(position)
        if found < 0:
            stop = scan_value(holes, p, None, varies, depth + 1)
        elif seen >> found & 1:
            # With a repeated key, the hole could land on the copy that the parser discards.
            return NULL
        else:
            seen |= <uint64_t>1 << found
            stop = scan_value(holes, p, <ShapeRule>rule.children[found], varies, depth + 1)
        if stop == NULL:
            return NULL
        p = skip_space(stop, end)
        if p[0] == c',':
            p = skip_space(p + 1, end)
        position += 1
    if depth == 0 and add_hole(holes, SPACE_HOLE, stop, p) == NULL:
        return NULL
    return p + 1


cdef inline const byte* check_plain_key(const byte* p, const byte* end) noexcept:
    """Return a key's closing quote, or NULL if it has an escape, which could hide its name."""
    p = skip_verbatim(p, end)
    return p if at_quote(p, end) else NULL


cdef inline uint64_t peek_word(const byte* p, const byte* end) noexcept:
    """The word at `p`, with zeros for its bytes from `end` on. It needs a word before `end`."""
    cdef Py_ssize_t size = min(end - p, 8)
    # The shift has two halves, since one of all 64 bits is undefined.
    return load_word(p + size - 8) >> 4 * (8 - size) >> 4 * (8 - size)


# Servers pad their frames with up to sixteen random letters or spaces. No processor can guess where
# a loop over those ends, so the next two functions take two steps whatever they find. A step that
# has nothing left to pass stays where it is.

cdef inline const byte* match_ignored_string(const byte* p, const byte* end) noexcept:
    """Do as `check_string` does."""
    if PY_LITTLE_ENDIAN:
        p += bytes_below(stops_in(peek_word(p, end)))
        p += bytes_below(stops_in(peek_word(p, end)))
    return p if at_quote(p, end) else check_string(p, end)


cdef inline const byte* match_spaces(const byte* p, const byte* end) noexcept:
    if PY_LITTLE_ENDIAN and p < end and p[0] == c' ':
        p += leading_spaces(peek_word(p, end))
        p += leading_spaces(peek_word(p, end))
    while p < end and p[0] == c' ':
        p += 1
    return p


cdef inline uint64_t leading_spaces(uint64_t word) noexcept:
    word ^= ONES * c' '
    # The sum sets the high bit of a byte that is not zero. Only such a byte can carry.
    return bytes_below((word | (word + ONES * 0x7F)) & HIGH_BITS)


cdef inline bint breaks_line(const byte* p, Py_ssize_t size) noexcept:
    return memchr(p, c'\n', size) != NULL or memchr(p, c'\r', size) != NULL


cdef inline const byte* match_text(const byte* start, const byte* end, Match* found) noexcept:
    """Note a delta's text and return its end. NULL means that it is empty or invalid."""
    cdef const byte* p = end if found.makes_text else skip_verbatim(start, end)
    if at_quote(p, end):
        found.text.utf8 = Span(start, p - start)  # With no str to make, it needs no decoding.
    else:
        p = read_string(start, end, found.scratch, &found.text)
    if p == NULL or p == start:
        return NULL
    found.written = Span(start, p - start)
    return p


cdef inline const byte* match_count(
    const byte* p, const byte* end, Py_ssize_t step, Match* found
) noexcept:
    """Return the end of a count, or NULL. One that is zero is noted under its step."""
    if p < end and p[0] == c'0':
        found.zeros |= <uint64_t>1 << step
        return p + 1
    return skip_digits(p, end, 18)


cdef inline const byte* match_literal(
    const byte* p, const byte* end, const byte* literal, Py_ssize_t size
) noexcept:
    """Return the end of a copy of these bytes, or NULL if others stand there."""
    return p + size if end - p >= size and same(p, literal, size) else NULL


cdef inline const byte* match_attached(
    const byte* start, const byte* end, Py_ssize_t depth, Match* found
) noexcept:
    """Note an attached value and return its end. NULL means that it is invalid or spans lines."""
    cdef const byte* p = check_value(start, end, depth)
    if p == NULL or p > end or breaks_line(start, p - start):
        return NULL
    found.attached = Span(start, p - start)
    return p


@cython.final
@cython.no_gc
@cython.internal
cdef class Shape:
    """One learned frame, and the part that its text goes to."""
    cdef Part part
    cdef Step* steps
    cdef Py_ssize_t count
    # The head (all that precedes the data on the wire), then each step's literal run.
    cdef byte* literals
    cdef Py_ssize_t head_size
    # Ignored values at the start of a frame, such as an id and a time, seldom really change. The
    # opening is the learned frame up to its first other hole, so one comparison passes them all.
    cdef byte* opening
    cdef Py_ssize_t opening_size
    cdef Py_ssize_t steady_steps  # how many holes that is, or 0 if the opening is of no use
    cdef Py_ssize_t event_size
    cdef Py_ssize_t line_end_size
    cdef Buffer captured
    cdef Py_ssize_t captured_at
    cdef uint64_t captured_zeros
    cdef bint follows_last_call
    cdef bint restates
    cdef bint rounds
    cdef byte unless
    cdef Py_ssize_t attached_room  # how deep an attached value may nest; 0 if there is none

    def __dealloc__(self):
        PyMem_Free(self.steps)
        release(&self.captured)

    cdef inline bint applies(
        self, Assembler assembler, Match* found, const byte* start, const byte* stop
    ) except -1:
        """Whether a frame that has matched may be replayed in the stream's present state."""
        if (self.unless or self.attached_room) and not self.admits(found, start, stop):
            return False
        if not self.part.is_call:
            return True
        if self.follows_last_call and self.part is not assembler.latest_call:
            return False
        # What follows a finished object may start another call, and only the reader can say.
        return not (<ToolCall>self.part).is_closed()

    cdef bint admits(self, Match* found, const byte* start, const byte* stop) except -1:
        """Whether a matched frame passes the further tests of a rule's `unless` and `attached`."""
        cdef Span text = found.text.utf8
        if found.attached.size and self.needs_exact_numbers(found.attached, start, stop):
            return False
        return not (self.unless and text.size and memchr(text.data, self.unless, text.size))

    cdef bint needs_exact_numbers(self, Span value, const byte* start, const byte* stop) except -1:
        """Whether the reader would get other numbers in an attached value than orjson gives."""
        cdef const byte* after = value.data + value.size
        if not self.rounds:
            return holds_long_number(value.data, value.size)
        # A long number beside the value has the whole frame read exactly.
        return (
            holds_long_number(start, value.data - start) or holds_long_number(after, stop - after)
        )

    cdef inline const byte* match(
        self, const byte* p, const byte* end, Py_ssize_t skipped, Match* found
    ) noexcept:
        """Return the end of a frame's data if it has this shape, or else NULL.

        The first `skipped` bytes of the head are taken as matched.
        """
        cdef const byte* literal = self.literals
        cdef const byte* stop = NULL
        cdef Py_ssize_t first = 0, step
        if end - p < 8:
            return NULL  # for `peek_word`
        if self.steady_steps:
            stop = match_literal(p, end, self.opening + skipped, self.opening_size - skipped)
        if stop != NULL:
            p, first = stop, self.steady_steps
        else:
            p = match_literal(p, end, literal + skipped, self.steps[0].literal_end - skipped)
        found.text.utf8.size = found.captured.size = found.attached.size = 0
        step = first
        while p != NULL:
            p = self.match_hole(step, p, end, found)
            step += 1
            if p == NULL or step == self.count:
                break
            p = match_literal(
                p, end, literal + self.steps[step - 1].literal_end,
                self.steps[step].literal_end - self.steps[step - 1].literal_end,
            )
        if p == NULL or p == end or p[0] != c'}':
            return NULL
        self.steady_steps = first  # Once those values have changed, they are likely to again.
        p += 1
        while p < end and p[0] == c' ':
            p += 1
        return p

    cdef inline const byte* match_hole(
        self, Py_ssize_t step, const byte* p, const byte* end, Match* found
    ) noexcept:
        """Return the end of what fills a step's hole, or NULL. The commonest holes come first."""
        cdef Hole hole = self.steps[step].hole
        if hole == TEXT_HOLE:
            return match_text(p, end, found)
        if hole == SPACE_HOLE:
            return match_spaces(p, end)
        if hole == STRING_HOLE:
            return match_ignored_string(p, end)
        if hole == INTEGER_HOLE:
            return check_integer(p, end)
        if hole == COUNT_HOLE:
            return match_count(p, end, step, found)
        if hole == FLOAT_HOLE:
            return check_float(p, end)
        if hole == MIRROR_HOLE:
            return match_literal(p, end, found.written.data, found.written.size)
        if hole == VALUE_HOLE:
            return match_attached(p, end, self.attached_room, found)
        if hole == CAPTURE_START:
            found.captured.data = p
            found.zeros = 0
        else:
            found.captured.size = p - found.captured.data
        return p

    cdef inline const byte* match_wire(self, const byte* p, const byte* end, Match* found) noexcept:
        """Match a whole frame where it lies in the chunk, with no search for its lines."""
        p = self.match(p, end, 0, found)
        if p == NULL or end - p < 2 * self.line_end_size:
            return NULL
        if self.line_end_size == 1:
            return p + 2 if p[0] == c'\n' and p[1] == c'\n' else NULL
        return p + 4 if memcmp(p, b"\r\n\r\n", 4) == 0 else NULL

    cdef inline bint match_frame(self, Span event, Span data, Match* found) noexcept:
        cdef const byte* end = data.data + data.size
        return (
            event.size == self.event_size
            and same(event.data, self.literals + 7, event.size)
            and self.match(data.data, end, self.head_size, found) == end
        )


cdef Shape learn_shape(Framing* framing, ShapeRule rule, Part part, bint may_capture):
    """The shape of the current frame, which holds one valid JSON object, or None."""
    cdef Span data = framing.data.value
    cdef Span event = framing.event.value
    cdef const char* line_end = "\r\n"
    cdef const byte* p = data.data
    cdef Holes holes
    cdef Shape shape
    cdef byte* out
    cdef Py_ssize_t i, steady, steady_size, size = event.size
    if p[0] != c'{' or memchr(p, c'\n', data.size) != NULL:
        return None
    holes.end = p + data.size
    holes.count = holes.texts = 0
    holes.capturing = False
    holes.may_capture = may_capture
    if scan_members(&holes, p, rule, False, 0) == NULL or holes.texts != rule.text_paths:
        return None
    for i in range(holes.count):
        size += holes.starts[i] - (holes.stops[i - 1] if i else p)
    if size > MAX_LITERAL_BYTES or not (holes.texts or rule.attached_depth):
        return None
    steady = count_steady(&holes, p)
    steady_size = holes.starts[steady] - p if steady else 0

    shape = Shape.__new__(Shape)
    size += event.size + steady_size + 2 * HEAD_BYTES
    shape.steps = <Step*>PyMem_Malloc(holes.count * sizeof(Step) + size)
    if shape.steps == NULL:
        raise MemoryError()
    shape.part = part
    shape.unless = rule.unless
    shape.restates = rule.restates
    shape.rounds = rule.rounds
    shape.count = holes.count
    shape.event_size = event.size
    shape.line_end_size = 2 if framing.uses_cr else 1
    out = shape.literals = <byte*>(shape.steps + holes.count)
    if event.size:
        out = put(out, b"event: ", 7)
        out = put(out, event.data, event.size)
        out = put(out, line_end + 2 - shape.line_end_size, shape.line_end_size)
    out = put(out, b"data: ", 6)
    shape.head_size = out - shape.literals
    for i in range(holes.count):
        out = put(out, p, holes.starts[i] - p)
        shape.steps[i] = Step(<uint32_t>(out - shape.literals), holes.kinds[i])
        p = holes.stops[i]
    shape.opening = out
    out = put(out, shape.literals, shape.head_size)
    shape.opening_size = put(out, data.data, steady_size) - shape.opening
    shape.steady_steps = steady
    return shape


cdef inline Py_ssize_t count_steady(Holes* holes, const byte* start) noexcept:
    """How many ignored values a frame begins with, as far as an opening has room for them."""
    cdef Py_ssize_t count = 0
    while (
        count + 1 < holes.count
        and holes.kinds[count] in (STRING_HOLE, INTEGER_HOLE, FLOAT_HOLE)
        and holes.starts[count + 1] - start <= MAX_OPENING_BYTES
    ):
        count += 1
    return count
