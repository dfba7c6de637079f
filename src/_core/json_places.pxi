# Finding places in a long JSON text without building its values.
#
# Nothing here checks syntax. On any bytes these functions stay in bounds and take linear time, but
# their answers hold only for a text that a parser accepts.

cdef inline const byte* pass_string(const byte* p, const byte* end) noexcept:
    """From just after an opening quote to just after the closing one, or to `end`."""
    cdef const byte* quote
    cdef const byte* before
    while p < end:
        quote = <const byte*>memchr(p, c'"', end - p)
        if quote == NULL:
            break
        before = quote
        while before > p and (before - 1)[0] == c'\\':
            before -= 1
        p = quote + 1
        if (quote - before) % 2 == 0:
            return p
    return end


cdef const byte* pass_entry(const byte* p, const byte* end) noexcept:
    """Pass one value, up to the comma or bracket that follows it, or to `end`."""
    cdef Py_ssize_t depth = 0
    while p < end:
        if p[0] == c'"':
            p = pass_string(p + 1, end)
            continue
        if p[0] | 0x20 == c'{':
            depth += 1
        elif p[0] | 0x20 == c'}' or p[0] == c',':
            if not depth:
                break
            depth -= p[0] != c','
        p += 1
    return p


cdef const byte* find_array(const byte* p, const byte* end, bytes name) noexcept:
    """From the `{` or `,` before a member to the value of the next member with this name.

    Returns `end` if there is none, and NULL at a name with an escape, which may spell the same.
    """
    cdef const byte* key
    cdef Py_ssize_t size
    while p < end and p[0] != c'}':
        key = skip_blanks(p + 1)
        if key >= end or key[0] != c'"':
            return NULL
        p = pass_string(key + 1, end)
        size = p - key - 2
        if p >= end or memchr(key, c'\\', size + 1) != NULL:
            return NULL
        p = pass_colon(p)
        if p == NULL:
            return NULL
        if size == len(name) and memcmp(key + 1, PyBytes_AS_STRING(name), size) == 0:
            return p if p[0] == c'[' else NULL
        p = pass_entry(p, end)
    return end


def array_start(bytes data not None, bytes name not None):
    """The offset of the first top-level array with this name, or -1."""
    cdef const byte* start = <const byte*>PyBytes_AS_STRING(data)
    cdef const byte* end = start + len(data)
    cdef const byte* p = skip_blanks(start)
    p = find_array(p, end, name) if p[0] == c'{' else NULL
    return -1 if p == NULL or p == end else p - start


def entry_starts(bytes data not None, bytes name not None):
    """The offset of each entry of a top-level array. It is empty if the name may stand twice."""
    cdef const byte* start = <const byte*>PyBytes_AS_STRING(data)
    cdef const byte* end = start + len(data)
    cdef Py_ssize_t at = array_start(data, name)
    cdef list starts = []
    if at < 0:
        return starts
    cdef const byte* p = start + at
    while p < end and p[0] != c']':
        p = skip_blanks(p + 1)
        starts.append(p - start)
        p = pass_entry(p, end)
    return starts if p < end and find_array(skip_blanks(p + 1), end, name) == end else []


def objects_end(bytes data not None, Py_ssize_t at):
    """The offset of the `]` after the entries from this offset on, or -1 unless all are objects."""
    cdef const byte* start = <const byte*>PyBytes_AS_STRING(data)
    cdef const byte* end = start + len(data)
    if not 0 <= at < len(data):
        return -1
    cdef const byte* p = start + at
    while p[0] == c'{':
        p = pass_entry(p, end)
        if p[0] != c',':
            return p - start if p[0] == c']' else -1
        p = skip_blanks(p + 1)
    return -1


def long_runs(bytes data not None, Py_ssize_t step):
    """The start and end of runs of printable ASCII with no quote or backslash.

    Each is at least `step` long, and none of twice that length is missed.
    """
    cdef const byte* start = <const byte*>PyBytes_AS_STRING(data)
    cdef Py_ssize_t first, last, at = 0, size = len(data)
    cdef list runs = []
    while step > 0 and at < size:
        last = skip_plain(start + at, start + size) - start
        if last - at >= step:
            first = at
            while first and skip_plain(start + first - 1, start + first) == start + first:
                first -= 1
            runs.append((first, last))
        at = last + step
    return runs


def may_round(bytes data not None):
    """Whether JSON may hold a number that a float cannot: a long one, or one very close to zero."""
    cdef const byte* start = <const byte*>PyBytes_AS_STRING(data)
    cdef const byte* end = start + len(data)
    cdef const byte* p = start
    cdef Nesting nesting
    memset(&nesting, 0, sizeof(nesting))
    while end - p > 3:
        p = <const byte*>memchr(p + 1, c'-', end - p - 1)
        if p == NULL:
            break
        if (p - 1)[0] | 0x20 == c'e' and is_digit(p[1]) and is_digit(p[2]) and is_digit(p[3]):
            track_nesting(&nesting, start + nesting.size, p - start - nesting.size)
            if not nesting.in_string:
                return True
    return holds_long_number(start, len(data))


cdef bint starts_in(const byte* p, Py_ssize_t size, const byte* word, Py_ssize_t length) noexcept:
    """Whether a word begins in so many bytes. The text must go on for its length after them."""
    cdef const byte* end = p + size
    while p < end:
        p = <const byte*>memchr(p, word[0], end - p)
        if p == NULL:
            break
        if p[length - 1] == word[length - 1] and memcmp(p, word, length) == 0:
            return True
        p += 1
    return False


def contains(bytes data not None, bytes word not None):
    """`word in data`, several times faster for a short word that a long text does not have."""
    cdef const byte* text = <const byte*>PyBytes_AS_STRING(data)
    cdef const byte* sought = <const byte*>PyBytes_AS_STRING(word)
    cdef Py_ssize_t i, at = 0, last = len(word) - 1, middle = len(word) // 2
    cdef byte found, first, second, third
    if last < 0:
        return True
    first, second, third = sought[0], sought[middle], sought[last]
    # Comparing three of its bytes at each place is vectorised, and rules out nearly every block.
    while at + 256 + last <= len(data) and last < 256:
        found = 0
        for i in range(at, at + 256):
            found |= (text[i] == first) & (text[i + middle] == second) & (text[i + last] == third)
        if found and starts_in(text + at, 256, sought, last + 1):
            return True
        at += 256
    return data.find(word, at) >= 0
