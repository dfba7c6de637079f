# Reading a JSON string's value, as UTF-8 and as a str, in one pass.
#
# What a sentence costs is mostly its few escapes and wide characters: the processor cannot guess
# where they stand, and so stalls at each. Checking, unescaping and decoding in turn would meet each
# of them three times. So the one pass that checks the string also writes its UTF-8, and takes notes
# from which the str is made without another look:
#
#     as written    Zo\u00eb paid €4\n
#     narrow        Zo_ paid _4⏎             a byte for each character
#     wide          2: U+00EB, 9: U+20AC     what belongs in the gaps
#
# The notes have a fixed size. In a longer text they wrap round and are not used.

cdef enum:
    # Both are powers of two, so that wrapping round takes no division.
    NOTED_CHARACTERS = 512
    NOTED_WIDE = 128
    POINT_BITS = 21
    ROOM_BYTES = 8  # the most that one step writes: a character, or a word


cdef struct String:
    Span utf8  # in the JSON itself if that is plain ASCII, and else in the caller's buffer
    size_t wide_count  # The rest is set only if this is not 0.
    size_t length
    uint32_t point_bits  # all the wide characters, joined by `or`
    uint32_t wide[NOTED_WIDE]  # each has its index above its code point
    byte narrow[NOTED_CHARACTERS + ROOM_BYTES]


cdef inline const byte* read_string(
    const byte* start, const byte* end, Buffer* buffer, String* string
) noexcept:
    """Do as `check_string` does, and describe the value in `string`. `buffer` is overwritten.

    NULL may also mean that memory has run out, which the full parser will then report.
    """
    cdef const byte* p = skip_plain(start, end)
    string.wide_count = 0
    if not at_quote(p, end):
        return read_mixed_string(start, p, end, buffer, string)
    string.utf8 = Span(start, p - start)
    return p


cdef const byte* read_mixed_string(
    const byte* start, const byte* p, const byte* end, Buffer* buffer, String* string
) noexcept:
    """Finish `read_string` for a string that is plain from `start` only as far as `p`."""
    cdef size_t length = p - start, wide_count = 0
    cdef const byte* stop
    cdef byte* out
    cdef byte* full
    cdef uint32_t point, point_bits = 0
    buffer.size = 0
    if buffer.capacity < p - start + ROOM_BYTES and not try_to_grow(buffer, p - start + ROOM_BYTES):
        return NULL
    out = put_token(buffer.data, start, length)
    full = buffer.data + buffer.capacity - ROOM_BYTES
    put_token(string.narrow, start, length % NOTED_CHARACTERS)
    while p < end:
        if out > full:
            buffer.size = out - buffer.data
            if not try_to_grow(buffer, ROOM_BYTES):
                return NULL
            out, full = buffer.data + buffer.size, buffer.data + buffer.capacity - ROOM_BYTES
        if p[0] >= 0x80:
            # Four bytes are copied. In a frame, a quote and a brace follow even a character of two.
            if end - p < 4 or skip_character(p, end) == NULL:
                return NULL
            stop = read_character(p, &point)
            memcpy(out, p, 4)
            out += stop - p
        elif p[0] == c'"':
            string.utf8 = Span(buffer.data, out - buffer.data)
            string.length, string.wide_count, string.point_bits = length, wide_count, point_bits
            return p
        elif p[0] == c'\\':
            stop = read_escape(p, end, &point)
            if stop == NULL:
                return NULL
            out = write_character(out, point)
        elif p[0] < 0x20:
            return NULL
        elif PY_LITTLE_ENDIAN and end - p >= 8:
            stop = copy_plain(p, p + min(end - p - 8, full - out), out, string, length)
            out += stop - p
            length += stop - p
            p = stop
            continue
        else:
            stop, point = p + 1, p[0]
            out = write_character(out, point)
        if point < 0x80:
            string.narrow[length % NOTED_CHARACTERS] = <byte>point
        else:
            string.wide[wide_count % NOTED_WIDE] = <uint32_t>length << POINT_BITS | point
            wide_count += 1
            point_bits |= point
        length += 1
        p = stop
    return NULL


cdef inline const byte* copy_plain(
    const byte* p, const byte* last, byte* out, String* string, size_t index
) noexcept:
    """Copy plain text by words, to `out` and to the notes, and return where that stopped.

    No word begins after `last`. What one holds beyond the plain text is overwritten later.
    """
    cdef uint64_t word, stops
    while True:
        word = load_word(p)
        memcpy(out, &word, 8)
        memcpy(&string.narrow[index % NOTED_CHARACTERS], &word, 8)
        stops = stops_in(word)
        if stops:
            return p + bytes_below(stops)
        p += 8
        if p > last:
            return p
        out += 8
        index += 8


cdef inline str string_text(String* string):
    """The str of a value that `read_string` has just read."""
    if not string.wide_count:
        return ascii_text(string.utf8.data, string.utf8.size)
    return wide_text(string)


cdef str wide_text(String* string):
    """Finish `string_text` for a value that is not all ASCII."""
    if string.length >= NOTED_CHARACTERS or string.wide_count > NOTED_WIDE:
        return long_text(string.utf8.data, string.utf8.size)
    if string.point_bits > 0xFFFF:
        text = PyUnicode_New(string.length, 0x10FFFF)
        write_notes(4, PyUnicode_DATA(text), string)
    elif string.point_bits > 0xFF:
        text = PyUnicode_New(string.length, 0xFFFF)
        write_notes(2, PyUnicode_DATA(text), string)
    else:
        text = PyUnicode_New(string.length, 0xFF)
        write_notes(1, PyUnicode_DATA(text), string)
    return <str>text


cdef inline void write_notes(int width, void* out, String* string) noexcept:
    """Write the noted characters to a string that has `width` bytes for each."""
    cdef size_t at = 0, length = string.length
    cdef uint32_t note
    if length >= RUN:
        while at < length - RUN:
            widen_run(width, out, at, &string.narrow[at])
            at += RUN
        # The last run overlaps the one before it, so that no character is left over.
        widen_run(width, out, length - RUN, &string.narrow[length - RUN])
    elif length > string.wide_count:
        for at in range(length):
            PyUnicode_WRITE(width, out, at, string.narrow[at])
    for at in range(string.wide_count):
        note = string.wide[at]
        PyUnicode_WRITE(width, out, note >> POINT_BITS, note & ((1 << POINT_BITS) - 1))
