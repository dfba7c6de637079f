# Making a str from UTF-8 that is known to be valid.
#
# A str has one, two or four bytes for each character, as its widest one needs. CPython's decoder
# begins with ASCII, and copies all it has whenever a character is wider. These functions find the
# length and the width first, and make the string once.
#
# The three-byte form of a lone surrogate is read like its neighbours.

cdef enum:
    SHORT_TEXT_BYTES = 64
    TALLIED_BYTES = 240
    RUN = 16  # how many characters are widened in one step


cdef inline bint is_ascii(const byte* data, Py_ssize_t size) noexcept:
    cdef Py_ssize_t i
    for i in range(size):
        if data[i] >= 0x80:
            return False
    return True


cdef inline str ascii_text(const byte* data, Py_ssize_t size):
    if size == 1:
        return <str>PyUnicode_FromOrdinal(data[0])
    text = PyUnicode_New(size, 127)
    put_token(<byte*>PyUnicode_DATA(text), data, size)
    return <str>text


cdef inline const byte* read_character(const byte* p, uint32_t* point) noexcept:
    """Set `point` to the valid character at `p`, and return its end."""
    cdef uint32_t lead = p[0]
    if lead < 0x80:
        point[0] = lead
        return p + 1
    if lead < 0xE0:
        point[0] = (lead & 0x1F) << 6 | p[1] & 0x3F
        return p + 2
    if lead < 0xF0:
        point[0] = (lead & 0x0F) << 12 | (p[1] & 0x3F) << 6 | p[2] & 0x3F
        return p + 3
    point[0] = (lead & 0x07) << 18 | (p[1] & 0x3F) << 12 | (p[2] & 0x3F) << 6 | p[3] & 0x3F
    return p + 4


cdef inline str token_text(const byte* p, Py_ssize_t size):
    """The text of UTF-8 that is likely to be short."""
    cdef uint32_t[SHORT_TEXT_BYTES] points
    cdef const byte* end = p + size
    cdef Py_ssize_t count = 0
    if size > SHORT_TEXT_BYTES:
        return long_text(p, size)
    if is_ascii(p, size):
        return ascii_text(p, size) if size else ""
    while p < end:
        p = read_character(p, &points[count])
        count += 1
    return <str>PyUnicode_FromKindAndData(4, points, count)


cdef str long_text(const byte* p, Py_ssize_t size):
    """The text of UTF-8 that is likely to be long."""
    cdef byte tally, highest = 0
    cdef Py_ssize_t i, start = 0, count = size
    while start < size:
        # A tally of one byte lets the C compiler look at sixteen bytes in each step.
        tally = 0
        for i in range(start, min(start + TALLIED_BYTES, size)):
            tally += p[i] & 0xC0 == 0x80
            highest = max(highest, p[i])
        count -= tally
        start += TALLIED_BYTES
    if highest >= 0xF0:
        text = PyUnicode_New(count, 0x10FFFF)
        write_points(4, PyUnicode_DATA(text), p, count)
    elif highest >= 0xC4:
        text = PyUnicode_New(count, 0xFFFF)
        write_points(2, PyUnicode_DATA(text), p, count)
    elif highest >= 0x80:
        text = PyUnicode_New(count, 0xFF)
        write_points(1, PyUnicode_DATA(text), p, count)
    else:
        text = ascii_text(p, size)
    return <str>text


cdef inline Py_ssize_t leading_ascii(const byte* p) noexcept:
    """How many of sixteen bytes come before the first that is not ASCII."""
    cdef uint64_t first = load_word(p) & HIGH_BITS, second = load_word(p + 8) & HIGH_BITS
    if not first | second:
        return 16
    return bytes_below_two(first, second)


cdef inline void widen_run(int width, void* out, Py_ssize_t at, const byte* p) noexcept:
    """Write `RUN` bytes as so many characters, to a string that has `width` bytes for each."""
    cdef Py_ssize_t i
    cdef byte[RUN] run  # a copy, so that the C compiler knows that no write changes it
    memcpy(run, p, RUN)
    for i in range(RUN):
        PyUnicode_WRITE(width, out, at + i, run[i])


cdef inline void write_points(int width, void* out, const byte* p, Py_ssize_t count) noexcept:
    """Write `count` characters of valid UTF-8 to a string that has `width` bytes for each."""
    cdef Py_ssize_t size, at = 0
    cdef uint32_t point
    while at < count:
        if PY_LITTLE_ENDIAN and p[0] < 0x80 and count - at >= RUN and p[1] < 0x80:
            # All are written, and those from the first that is not ASCII are overwritten.
            size = leading_ascii(p)
            widen_run(width, out, at, p)
            at += size
            p += size
            continue
        p = read_character(p, &point)
        PyUnicode_WRITE(width, out, at, point)
        at += 1
