# A growable run of bytes, and the small byte helpers that everything else uses.

cdef struct Buffer:
    byte* data
    Py_ssize_t size
    Py_ssize_t capacity


cdef struct Span:
    const byte* data
    Py_ssize_t size


cdef enum:
    # A scratch buffer that grew past this is freed, so one large frame does not pin memory.
    SCRATCH_BYTES = 2048


cdef bint try_to_grow(Buffer* buffer, Py_ssize_t extra) noexcept:
    cdef Py_ssize_t capacity = buffer.size + max(extra, buffer.size // 2) + 128
    cdef void* data = PyMem_Realloc(buffer.data, capacity)
    if data == NULL:
        return False
    buffer.data = <byte*>data
    buffer.capacity = capacity
    return True


cdef int grow(Buffer* buffer, Py_ssize_t extra) except -1:
    if not try_to_grow(buffer, extra):
        raise MemoryError()
    return 0


cdef inline int reserve(Buffer* buffer, Py_ssize_t extra) except -1:
    if buffer.capacity - buffer.size <= extra:
        grow(buffer, extra)
    return 0


cdef inline int push(Buffer* buffer, const void* data, Py_ssize_t size) except -1:
    if size:
        reserve(buffer, size)
        memcpy(buffer.data + buffer.size, data, size)
        buffer.size += size
    return 0


cdef inline byte* put(byte* out, const void* data, Py_ssize_t size) noexcept:
    memcpy(out, data, size)
    return out + size


cdef inline byte* put_token(byte* out, const byte* data, Py_ssize_t size) noexcept:
    """Do as `put` does. Calling memcpy costs more than copying a few bytes in place."""
    cdef Py_ssize_t inner = size >> 3 << 2
    if size > 16:
        memcpy(out, data, size)
    elif size >= 4:
        # Four moves that may overlap serve all these sizes, so the processor need not guess which.
        memcpy(out, data, 4)
        memcpy(out + inner, data + inner, 4)
        memcpy(out + size - 4 - inner, data + size - 4 - inner, 4)
        memcpy(out + size - 4, data + size - 4, 4)
    elif size:
        out[0], out[size >> 1], out[size - 1] = data[0], data[size >> 1], data[size - 1]
    return out + size


cdef inline int push_token(Buffer* buffer, const byte* data, Py_ssize_t size) except -1:
    """Do as `push` does, for what is likely to be short."""
    reserve(buffer, size)
    buffer.size += size
    put_token(buffer.data + buffer.size - size, data, size)
    return 0


cdef inline int push_bytes(Buffer* buffer, bytes data) except -1:
    return push(buffer, PyBytes_AS_STRING(data), PyBytes_GET_SIZE(data))


cdef inline void release(Buffer* buffer) noexcept:
    if buffer.data != NULL:
        PyMem_Free(buffer.data)
        buffer.data = NULL
        buffer.size = buffer.capacity = 0


cdef inline void recycle(Buffer* buffer) noexcept:
    buffer.size = 0
    if buffer.capacity > SCRATCH_BYTES:
        release(buffer)


cdef inline uint64_t load_word(const byte* data) noexcept:
    # memcpy compiles to one load and is safe at any alignment.
    cdef uint64_t word
    memcpy(&word, data, 8)
    return word


# Named by their values: the C compiler cannot fold a variable that the module sets at import.
cdef extern from *:
    const uint64_t ONES "0x0101010101010101ULL"
    const uint64_t HIGH_BITS "0x8080808080808080ULL"


cdef inline uint64_t bytes_below(uint64_t stops) noexcept:
    """Count the bytes of a word below the first whose high bit is set: all eight, if none is."""
    # Each of those bytes becomes a 1, and the product adds them up in its top byte.
    return (((stops - 1) & ~stops) >> 7 & ONES) * ONES >> 56


cdef inline uint64_t bytes_below_two(uint64_t first, uint64_t second) noexcept:
    """Do as `bytes_below` does for two words in a row, with no branch to be guessed."""
    cdef uint64_t count = bytes_below(first)
    return count + (count >> 3) * bytes_below(second)


cdef inline uint64_t load_ends(const byte* data, Py_ssize_t size) noexcept:
    """All of a run of four to eight bytes, as its first four and its last four."""
    cdef uint32_t first, last
    memcpy(&first, data, 4)
    memcpy(&last, data + size - 4, 4)
    return <uint64_t>first << 32 | last


cdef inline bint same(const byte* left, const void* other, Py_ssize_t size) noexcept:
    # Calling memcmp costs more than comparing a short run in place.
    cdef const byte* right = <const byte*>other
    cdef Py_ssize_t i
    if size > 16:
        return memcmp(left, right, size) == 0
    if size >= 8:
        return (
            load_word(left) == load_word(right)
            and load_word(left + size - 8) == load_word(right + size - 8)
        )
    if size >= 4:
        return load_ends(left, size) == load_ends(right, size)
    for i in range(size):
        if left[i] != right[i]:
            return False
    return True


cdef inline bint begins_with(const byte* data, Py_ssize_t size, Buffer* prefix) noexcept:
    return size >= prefix.size and same(data, prefix.data, prefix.size)


cdef inline bint is_space(byte c) noexcept:
    return c == c' ' or c == c'\n' or c == c'\r' or c == c'\t'


cdef inline bint is_digit(byte c) noexcept:
    return c'0' <= c <= c'9'


cdef inline const byte* skip_space(const byte* p, const byte* end) noexcept:
    while p < end and is_space(p[0]):
        p += 1
    return p


cdef inline bytes to_bytes(const byte* data, Py_ssize_t size):
    return PyBytes_FromStringAndSize(<const char*>data, size)


cdef inline str to_text(const byte* data, Py_ssize_t size):
    # Buffers hold UTF-8, plus the three-byte form of any lone surrogate that a model sent.
    return <str>PyUnicode_DecodeUTF8(<const char*>data, size, "surrogatepass")


cdef inline bytes from_text(str text):
    if text is not None and PyUnicode_IS_ASCII(text):
        return to_bytes(<const byte*>PyUnicode_DATA(text), PyUnicode_GET_LENGTH(text))
    return text.encode("utf-8", "surrogatepass")


cdef inline bytes as_chunk(object chunk):
    if PyBytes_CheckExact(chunk):
        return <bytes>chunk
    try:
        # A copy, so that nobody can change the bytes while they are being read.
        return memoryview(chunk).tobytes()
    except TypeError:
        raise TypeError(f"reading a stream takes bytes, not {type(chunk).__name__}") from None


cdef int refuse_arguments(owner, tuple positional, dict unknown) except -1:
    """Cython's own message would name `__cinit__`, and not what the caller wrote."""
    for name in unknown:
        raise TypeError(f"{type(owner).__name__}() got an unexpected keyword argument {name!r}")
    if positional:
        raise TypeError(f"{type(owner).__name__}() takes only keyword arguments")
    return 0


cdef class Exclusive:
    """An object whose buffers only one caller at a time may touch."""

    cdef bint busy


cdef inline int enter(Exclusive owner) except -1:
    cdef bint taken
    with cython.critical_section(owner):
        taken = owner.busy
        owner.busy = True
    if taken:
        raise RuntimeError(f"this {type(owner).__name__} is in use: give each stream its own")
    return 0


cdef inline void leave(Exclusive owner) noexcept:
    with cython.critical_section(owner):
        owner.busy = False
