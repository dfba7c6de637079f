# JSON strings and numbers at the level of bytes: checking and escaping them.
#
# A delta's text goes from a frame into its part, and perhaps on into another frame, without a JSON
# parser seeing it. So the core must itself do what a parser would with such bytes:
#
#     "caf\u00e9 \ud83d\ude00\n"      escapes, two of which make one character
#     "café"                          UTF-8, which may be invalid
#
# The rule is to accept only what is certainly valid, and gives the same value in any parser. A
# `skip_` or `check_` function takes the position `p` of something and the `end` of the text. It
# returns the position just after that thing, or NULL. On NULL the caller leaves the text to the
# full parser, which alone decides whether it is an error.
#
# The last part of the file is `Nesting`, which follows the brackets of JSON that comes in pieces.

cdef inline uint64_t stops_in(uint64_t word) noexcept:
    """Return 0 if a word is plain text, and else set the high bit of the first byte that is not.

    Borrows may also set bits above that one.
    """
    # Flipping one bit puts the quote just above the control characters. Between them, the two
    # differences also keep the high bit of every byte that is not ASCII.
    return HIGH_BITS & (((word ^ ONES * 2) - ONES * 0x21) | ((word ^ ONES * c'\\') - ONES))


cdef inline const byte* skip_plain(const byte* p, const byte* end) noexcept:
    """Return the first quote, backslash, control or non-ASCII byte, or else `end`.

    It tests eight bytes at a time, as one word.
    """
    cdef uint64_t stops
    while PY_LITTLE_ENDIAN and end - p >= 8:
        stops = stops_in(load_word(p))
        if stops:
            return p + bytes_below(stops)
        p += 8
    while p < end and 0x20 <= p[0] < 0x80 and p[0] != c'"' and p[0] != c'\\':
        p += 1
    return p


cdef inline const byte* skip_unescaped(const byte* p, const byte* end) noexcept:
    """Return the first quote, backslash or control byte, or `end`. UTF-8 passes unchecked."""
    while True:
        p = skip_plain(p, end)
        if p == end or p[0] < 0x80:
            return p
        while p < end and p[0] >= 0x80:
            p += 1


cdef inline int read_hex(const byte* p) noexcept:
    """Return the value of the four hexadecimal digits at `p`, or -1 if one is no such digit."""
    # A table, since the processor cannot guess which of them are letters.
    cdef uint32_t value = HEX[p[0]] << 12 | HEX[p[1]] << 8 | HEX[p[2]] << 4 | HEX[p[3]]
    return <int>value if value < NOT_HEX else -1


cdef inline const byte* read_escape(const byte* p, const byte* end, uint32_t* point) noexcept:
    """Return the end of an escape or a surrogate pair, and set `point` to its character.

    NULL means invalid, cut or unpaired.
    """
    cdef int unit, low
    if end - p < 2:
        return NULL
    if p[1] != c'u':
        point[0] = UNESCAPED[p[1]]
        return p + 2 if point[0] else NULL
    unit = read_hex(p + 2) if end - p >= 6 else -1
    if unit < 0 or 0xDC00 <= unit < 0xE000:
        return NULL
    if not 0xD800 <= unit < 0xDC00:
        point[0] = unit
        return p + 6
    low = read_hex(p + 8) if end - p >= 12 and p[6] == c'\\' and p[7] == c'u' else -1
    if not 0xDC00 <= low < 0xE000:
        return NULL
    point[0] = 0x10000 + ((unit - 0xD800) << 10) + low - 0xDC00
    return p + 12


cdef inline const byte* skip_character(const byte* p, const byte* end) noexcept:
    """Return the end of a multi-byte UTF-8 character, or NULL if it is invalid or cut.

    Overlong forms and surrogates are invalid. The first two bytes show both.
    """
    cdef byte lead = p[0]
    if end - p < 2 or lead < 0xC2 or p[1] & 0xC0 != 0x80:
        return NULL
    if lead < 0xE0:
        return p + 2
    if end - p < 3 or p[2] & 0xC0 != 0x80:
        return NULL
    if lead < 0xF0:
        if (lead == 0xE0 and p[1] < 0xA0) or (lead == 0xED and p[1] >= 0xA0):
            return NULL
        return p + 3
    return skip_four_bytes(p, end)


cdef inline const byte* skip_four_bytes(const byte* p, const byte* end) noexcept:
    """Finish `skip_character` for a character of four bytes, which must not be over U+10FFFF."""
    cdef byte lead = p[0]
    if end - p < 4 or p[3] & 0xC0 != 0x80 or lead > 0xF4:
        return NULL
    if (lead == 0xF0 and p[1] < 0x90) or (lead == 0xF4 and p[1] >= 0x90):
        return NULL
    return p + 4


cdef inline const byte* skip_verbatim(const byte* p, const byte* end) noexcept:
    """Return the first quote, backslash, control byte or invalid character, or else `end`."""
    cdef const byte* stop
    while True:
        p = skip_plain(p, end)
        if p == end or p[0] < 0x80:
            return p
        while p < end and p[0] >= 0x80:
            stop = skip_character(p, end)
            if stop == NULL:
                return p
            p = stop


cdef inline bint at_quote(const byte* p, const byte* end) noexcept:
    return p < end and p[0] == c'"'


cdef inline const byte* check_string(const byte* p, const byte* end) noexcept:
    """Return a string's closing quote, given its first byte after the opening one.

    NULL means that it is invalid, is unfinished or holds a lone surrogate.
    """
    cdef uint32_t point
    while p != NULL:
        p = skip_verbatim(p, end)
        if at_quote(p, end):
            break
        p = read_escape(p, end, &point) if p < end and p[0] == c'\\' else NULL
    return p


cdef inline const byte* skip_digits(const byte* p, const byte* end, Py_ssize_t most) noexcept:
    """Return the end of a run of 1 to `most` digits, or else NULL."""
    cdef const byte* start = p
    while p < end and is_digit(p[0]):
        p += 1
    return p if 0 < p - start <= most else NULL


cdef inline const byte* check_integer(const byte* p, const byte* end) noexcept:
    """Return the end of an integer that is sure to fit 64 bits, or else NULL."""
    if p < end and p[0] == c'-':
        p += 1
    if p < end and p[0] == c'0':
        return p + 1
    return skip_digits(p, end, 18)


cdef const byte* check_float(const byte* p, const byte* end) noexcept:
    """Return the end of a surely finite number with a fraction or an exponent, or else NULL."""
    cdef const byte* whole = check_integer(p, end)
    p = whole
    if p != NULL and p < end and p[0] == c'.':
        p = skip_digits(p + 1, end, 40)
    if p != NULL and end - p > 1 and p[0] | 0x20 == c'e':
        p = skip_digits(p + (2 if p[1] in b"+-" else 1), end, 2)
    if p == whole:
        return NULL
    return p


cdef double[16] POWERS_OF_TEN
POWERS_OF_TEN = [float(10 ** <object>power) for power in range(16)]


cdef inline object short_number(
    const byte* digits, const byte* point, const byte* end, bint is_negative
):
    """Return the value of up to 16 bytes of digits. `point` is their decimal point, or `end`."""
    cdef long long small = 0
    while digits < end:
        if digits != point:
            small = small * 10 + (digits[0] - c'0')
        digits += 1
    if point == end:
        return -small if is_negative else small
    # Fifteen digits and their power of ten are exact doubles, so the quotient rounds rightly.
    return <double>small / POWERS_OF_TEN[end - point - 1] * (-1 if is_negative else 1)


cdef object to_number(const byte* start, const byte* end):
    """Return a number of any length as `json.loads` would, or None if it is invalid.

    An integer with more digits than Python converts also gives None.
    """
    cdef const byte* digits = start + (start[0] == c'-')
    cdef const byte* whole = skip_digits(digits, end, end - digits)
    cdef const byte* p = whole
    if p == NULL or (digits[0] == c'0' and p - digits > 1):
        return None
    if p < end and p[0] == c'.':
        p = skip_digits(p + 1, end, end - p)
    if p == end and end - digits <= 16:
        return short_number(digits, whole, end, start[0] == c'-')
    if p != NULL and end - p > 1 and p[0] | 0x20 == c'e':
        p = skip_digits(p + (2 if p[1] in b"+-" else 1), end, end - p)
    if p != end:
        return None
    literal = to_bytes(start, end - start)
    if whole != end:
        return float(literal)
    try:
        return int(literal)
    except ValueError:
        return None


cdef inline byte* write_character(byte* out, int point) noexcept:
    """Write a code point as UTF-8, and return the position after it."""
    if point < 0x80:
        out[0] = <byte>point
        return out + 1
    cdef int trailing = 1 if point < 0x800 else 2 if point < 0x10000 else 3
    cdef int i
    for i in range(trailing, 0, -1):
        out[i] = 0x80 | point & 0x3F
        point >>= 6
    out[0] = <byte>(0xF80 >> trailing | point)
    return out + trailing + 1


cdef inline int push_character(Buffer* buffer, int point) except -1:
    """Append any code point as UTF-8. A lone surrogate takes three bytes, like its neighbours."""
    reserve(buffer, 4)
    buffer.size = write_character(buffer.data + buffer.size, point) - buffer.data
    return 0


cdef inline uint64_t places_of(uint64_t word, byte c) noexcept:
    """Return 0 unless a byte of the word is `c`. The lowest such byte has the lowest set bit."""
    word ^= ONES * c
    return (word - ONES) & ~word & HIGH_BITS


cdef int escape(Buffer* buffer, const byte* p, const byte* end) except -1:
    """Append UTF-8 text as the inside of a JSON string.

    Only quotes, backslashes, control characters and lone surrogates are escaped.
    """
    cdef const byte* run = p
    cdef byte[6] sequence
    cdef int i, point
    while True:
        p = skip_plain(p, end)
        if p >= end:
            return push(buffer, run, end - run)
        if p[0] >= 0x80 and not (p[0] == 0xED and p[1] >= 0xA0):
            p += 2 if p[0] < 0xE0 else 3 if p[0] < 0xF0 else 4
            continue
        push(buffer, run, p - run)
        point = p[0]
        if point == 0xED:
            point = 0xD000 | (p[1] & 0x3F) << 6 | p[2] & 0x3F
            p += 2
        p += 1
        run = p
        sequence[0] = c'\\'
        if point < 0x80 and ESCAPED[point]:
            sequence[1] = ESCAPED[point]
            push(buffer, sequence, 2)
        else:
            sequence[1] = c'u'
            for i in range(4):
                sequence[5 - i] = HEX_DIGITS[point >> 4 * i & 15]
            push(buffer, sequence, 6)


cdef enum:
    NOT_HEX = 0x10000  # more than any four digits make

cdef const char* HEX_DIGITS = "0123456789abcdef"
cdef uint32_t[256] HEX
cdef byte[256] UNESCAPED
cdef byte[128] ESCAPED


cdef void fill_escape_tables() noexcept:
    cdef const char* letters = '"\\bfnrt'
    cdef const char* values = '"\\\b\f\n\r\t'
    cdef int i
    for i in range(7):
        UNESCAPED[<byte>letters[i]] = values[i]
        ESCAPED[<byte>values[i]] = letters[i]
    UNESCAPED[<byte>c'/'] = c'/'
    for i in range(256):
        HEX[i] = NOT_HEX
    for i in range(16):
        HEX[<byte>HEX_DIGITS[i]] = HEX[<byte>HEX_DIGITS[i] - (0x20 if i > 9 else 0)] = i


fill_escape_tables()


cdef struct Nesting:
    # How far a JSON text has got. It checks no syntax: the one parse at the end does that.
    Py_ssize_t size
    Py_ssize_t depth
    Py_ssize_t deepest
    Py_ssize_t trailing_at  # where something follows the finished value, or 0
    Py_ssize_t marks  # how many bytes outside strings are not space
    byte opener  # the first byte that is not space, or 0
    byte mark  # the last byte outside strings that is not space
    bint in_string
    bint escaped
    bint closed


cdef inline bint is_empty_object(Nesting* nesting) noexcept:
    """Return whether the text so far is `{}`, apart from white space."""
    return (
        nesting.marks == 2 and nesting.opener == c'{' and nesting.mark == c'}'
        and not nesting.trailing_at
    )


cdef inline bint is_plain_token(const byte* data, Py_ssize_t size) noexcept:
    """Return whether a text has one to eight bytes, none of them a quote or a backslash."""
    cdef uint64_t word
    if not 0 < size <= 8:
        return False
    if size >= 4:
        word = load_ends(data, size)
    else:
        word = data[0] | data[size // 2] << 8 | data[size - 1] << 16
    return not (places_of(word, c'"') | places_of(word, c'\\'))


cdef inline void track_nesting(Nesting* nesting, const byte* start, Py_ssize_t size) noexcept:
    """Bring `nesting` up to date with the next `size` bytes of its text."""
    cdef const byte* p = start
    cdef const byte* end = start + size
    cdef byte c
    if nesting.in_string and not nesting.escaped and is_plain_token(start, size):
        p = end
    while p < end:
        if nesting.in_string:
            if nesting.escaped:
                nesting.escaped = False
            else:
                p = skip_plain(p, end)
                if p == end:
                    break
                nesting.escaped = p[0] == c'\\'
                nesting.in_string = p[0] != c'"'
            p += 1
            continue
        c = p[0]
        p += 1
        if is_space(c):
            continue
        if nesting.closed:
            if not nesting.trailing_at:
                nesting.trailing_at = nesting.size + (p - 1 - start)
            break
        nesting.marks += 1
        if not nesting.opener:
            nesting.opener = c or 1
        if c == c'"':
            nesting.in_string = True
            continue
        nesting.mark = c
        if c | 0x20 == c'{':
            nesting.depth += 1
            nesting.deepest = max(nesting.deepest, nesting.depth)
        elif c | 0x20 == c'}':
            nesting.depth -= 1
            nesting.closed = nesting.depth <= 0
    nesting.size += size
