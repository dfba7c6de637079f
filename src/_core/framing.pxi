# Cutting a stream of bytes into SSE frames, by the WHATWG rules for event streams.
#
# A frame is a run of lines that a blank line ends. A line ends in LF, CR or CRLF:
#
#     : a comment
#     event: delta
#     data: {"text":
#     data: "Hi"}
#
# This frame's event is `delta`, and its data is the two values joined by LF. The network may cut a
# chunk anywhere, even between a CR and its LF, and every chunking must give the same frames.
#
# A caller gives each chunk to `begin_chunk`, and calls `next_frame` until that returns False. It
# reads each frame from `data` and `event`, and then calls `clear_frame`. Most frames lie within one
# chunk, so their values only point into it. Bytes are copied when a chunk ends in mid-frame.
#
# The standard ignores a line that it does not know. Such a line may be a server's error, or a frame
# with stray bytes before it, so it is kept in `unknown` for the caller to judge.

cdef struct Field:
    # A value stays a view into the chunk, unless its frame outlives that chunk.
    Span value
    Buffer storage
    bint present


cdef struct Framing:
    const byte* chunk
    const byte* cursor
    const byte* end
    const byte* next_lf  # where the last search for LF stopped, so that it is never repeated
    Py_ssize_t chunk_offset
    Py_ssize_t frame_offset
    Py_ssize_t frame_bytes
    Py_ssize_t max_frame_bytes
    Buffer line  # the start of a line whose end has not arrived
    Field data
    Field event
    Buffer unknown  # lines with no standard field name, each ended by LF
    Buffer id
    long long retry  # one more than the value, so that 0 means none
    bint id_changed
    bint in_frame
    bint past_first_line
    bint after_cr
    bint uses_cr
    # A decoder must not skip a frame that has stray bytes before it. The standard says to.
    bint tolerant
    bint padded  # a field of this frame had blanks or a BOM before its name


cdef void release_framing(Framing* framing) noexcept:
    release(&framing.line)
    release(&framing.data.storage)
    release(&framing.event.storage)
    release(&framing.unknown)
    release(&framing.id)


cdef inline void begin_chunk(Framing* framing, bytes chunk) noexcept:
    """Start on a chunk, which the caller keeps alive until `next_frame` returns False."""
    framing.chunk_offset += framing.end - framing.chunk
    framing.chunk = framing.cursor = <const byte*>PyBytes_AS_STRING(chunk)
    framing.end = framing.chunk + PyBytes_GET_SIZE(chunk)
    framing.next_lf = NULL
    if framing.after_cr and framing.cursor < framing.end:
        framing.after_cr = False
        framing.cursor += framing.cursor[0] == c'\n'


cdef inline Py_ssize_t position(Framing* framing) noexcept:
    """Return the cursor's offset from the start of the whole stream."""
    return framing.chunk_offset + (framing.cursor - framing.chunk)


cdef inline int copy_from_chunk(Field* field) except -1:
    """Move a field's value into its own storage, so that it outlives the chunk."""
    if field.present and field.value.data != field.storage.data:
        field.storage.size = 0
        reserve(&field.storage, field.value.size)
        push(&field.storage, field.value.data, field.value.size)
        field.value.data = field.storage.data
        field.storage.data[field.storage.size] = 0  # as a chunk ends, for `check_value`
    return 0


cdef inline void clear_frame(Framing* framing) noexcept:
    """Forget the frame that was just read. The id and the retry time last across frames."""
    framing.in_frame = framing.padded = framing.data.present = framing.event.present = False
    framing.frame_bytes = framing.event.value.size = 0
    recycle(&framing.data.storage)
    recycle(&framing.event.storage)
    recycle(&framing.unknown)


cdef inline bint read_field(
    const byte* line, Py_ssize_t size, const char* name, Py_ssize_t length, Span* value
) noexcept:
    """Return whether the line is the field `name`. If so, point `value` at what it holds."""
    if size < length or memcmp(line, name, length) != 0:
        return False
    if size > length:
        if line[length] != c':':
            return False
        length += 2 if size > length + 1 and line[length + 1] == c' ' else 1
    value.data = line + length
    value.size = size - length
    return True


cdef inline bint read_line(Framing* framing, const byte* line, Py_ssize_t size) except -1:
    """Apply one whole line, and return whether it was the blank one that ends a frame."""
    cdef Span value
    if not framing.past_first_line:
        framing.past_first_line = True
        if size >= 3 and memcmp(line, b"\xef\xbb\xbf", 3) == 0:
            line += 3
            size -= 3
    if size == 0:
        return True
    if read_field(line, size, "data", 4, &value):
        if framing.data.present:
            copy_from_chunk(&framing.data)
            push(&framing.data.storage, b"\n", 1)
            push(&framing.data.storage, value.data, value.size)
            framing.data.storage.data[framing.data.storage.size] = 0
            value = Span(framing.data.storage.data, framing.data.storage.size)
        framing.data.value = value
        framing.data.present = True
    elif framing.tolerant and is_damaged(line, size):
        return read_damaged_line(framing, line, size)
    elif read_field(line, size, "event", 5, &value):
        framing.event.value = value
        framing.event.present = True
    elif line[0] == c':':
        return False
    else:
        read_rare_line(framing, line, size)
    framing.frame_bytes += size
    return False


cdef int read_rare_line(Framing* framing, const byte* line, Py_ssize_t size) except -1:
    """Apply an `id` or `retry` line, and keep any other as unknown."""
    cdef Span value
    cdef const byte* end = line + size
    if read_field(line, size, "id", 2, &value):
        if memchr(value.data, 0, value.size) == NULL:
            recycle(&framing.id)
            push(&framing.id, value.data, value.size)
            framing.id_changed = True
    elif read_field(line, size, "retry", 5, &value):
        if skip_digits(value.data, end, 18) == end:
            framing.retry = int(to_bytes(value.data, value.size)) + 1
    else:
        keep_unknown(framing, line, size)
    return 0


cdef int keep_unknown(Framing* framing, const byte* line, Py_ssize_t size) except -1:
    push(&framing.unknown, line, size)
    return push(&framing.unknown, b"\n", 1)


cdef inline bint is_damaged(const byte* line, Py_ssize_t size) except -1:
    """Return whether a line is padded, or is a comment or field that ran into a data line."""
    if line[0] == c' ' or line[0] == c'\t' or line[0] == 0xEF:
        return True
    return memchr(line, c'{', size) != NULL and hides_data(to_bytes(line, size))


cdef bint hides_data(bytes line) except -1:
    """Return whether a data line with a JSON object begins somewhere inside this line."""
    # A data line that was commented out, and a comment about metadata, are meant as comments.
    line = line.removeprefix(b": data:").replace(b"metadata:", b"")
    return b"data: {" in line or b"data:{" in line


cdef bint read_damaged_line(Framing* framing, const byte* line, Py_ssize_t size) except -1:
    """Read a padded field without its padding, or keep the line as unknown. Returns False."""
    cdef bytes text = to_bytes(line, size)
    cdef bytes field = text.lstrip(b" \t\xef\xbb\xbf")
    cdef Py_ssize_t padding = size - len(field)
    if padding and field.startswith((b"data:", b"event:")):
        framing.padded = True
        framing.frame_bytes += padding
        return read_line(framing, line + padding, len(field))
    keep_unknown(framing, line, size)
    framing.frame_bytes += size
    return False


cdef bint read_held_line(Framing* framing) except -1:
    """Apply the line that was gathered from several chunks. Returns as `read_line` does."""
    cdef bint blank = read_line(framing, framing.line.data, framing.line.size)
    copy_from_chunk(&framing.data)
    copy_from_chunk(&framing.event)
    recycle(&framing.line)
    return blank


cdef inline const byte* find_line_end(Framing* framing, const byte* start) noexcept:
    """Return the first CR or LF from `start` on, or else the end of the chunk."""
    cdef const byte* stop
    if framing.next_lf == NULL or framing.next_lf < start:
        stop = <const byte*>memchr(start, c'\n', framing.end - start)
        framing.next_lf = framing.end if stop == NULL else stop
    stop = <const byte*>memchr(start, c'\r', framing.next_lf - start)
    return framing.next_lf if stop == NULL else stop


cdef inline bint next_frame(Framing* framing) except -1:
    """Read on, and return True at the end of a frame or False at the end of the chunk.

    Raises `LimitExceeded` as soon as a frame is too long, even if its line has not ended.
    """
    cdef const byte* start
    cdef const byte* stop
    cdef bint blank
    while framing.cursor < framing.end:
        start = stop = framing.cursor
        if not framing.in_frame:
            framing.in_frame = True
            framing.frame_offset = position(framing)
        if start[0] != c'\n' and start[0] != c'\r':
            stop = find_line_end(framing, start)
            if framing.frame_bytes + framing.line.size + (stop - start) > framing.max_frame_bytes:
                raise LimitExceeded("max_frame_bytes", framing.max_frame_bytes)
            if stop == framing.end:
                push(&framing.line, start, stop - start)
                framing.cursor = stop
                break
        framing.cursor = stop + 1
        framing.uses_cr = stop[0] == c'\r'
        if framing.uses_cr:
            if framing.cursor == framing.end:
                framing.after_cr = True
            elif framing.cursor[0] == c'\n':
                framing.cursor += 1
        if framing.line.size:
            push(&framing.line, start, stop - start)
            blank = read_held_line(framing)
        else:
            blank = read_line(framing, start, stop - start)
        if blank:
            return True
    copy_from_chunk(&framing.data)
    copy_from_chunk(&framing.event)
    return False


cdef inline str field_text(const byte* data, Py_ssize_t size):
    """Return a field's value as text, with invalid UTF-8 replaced as the standard demands."""
    return <str>PyUnicode_DecodeUTF8(<const char*>data, size, "replace")
