# Counting the values of a JSON text without building them.
#
# Nothing here checks syntax. On any bytes the count takes linear time, and is no lower than the
# number of values that a parser would build before it gave up.

cdef enum:
    DIGITS_PER_VALUE = 24


cdef inline bint may_begin_with(const byte* p, const byte* end, bytes word) noexcept:
    """Whether the JSON at `p` begins with an ASCII word, or with an escape that may."""
    cdef const byte* letters = <const byte*>PyBytes_AS_STRING(word)
    cdef Py_ssize_t i
    for i in range(PyBytes_GET_SIZE(word)):
        if p + i == end or p[i] != letters[i]:
            return end - p - i >= 4 and memcmp(p + i, b"\\u00", 4) == 0
    return True


def count_values(bytes data not None, Py_ssize_t most, tuple names not None, bytes mark not None):
    """Return the number of values in a JSON text, and the spans of strings that may hold more.

    Those are the strings that begin with `mark`, and those of the members with one of `names`.
    Names and spans include their quotes. A number counts once more for each run of 24 digits.
    Counting stops soon after `most`.
    """
    cdef const byte* start = <const byte*>PyBytes_AS_STRING(data)
    cdef const byte* end = start + PyBytes_GET_SIZE(data)
    cdef const byte* p = start
    cdef const byte* text
    cdef const byte* named = NULL  # where the value of such a member starts
    cdef Py_ssize_t count = 1
    cdef list spans = []
    # Each value but the first follows a comma, or the opening of a container that is not empty.
    while p < end and count <= most:
        p += 1
        if (p - 1)[0] == c'"':
            text, p = p, pass_string(p, end)
            if skip_blanks(p)[0] == c':':
                for name in names:
                    if may_begin_with(text - 1, p, <bytes?>name):
                        named = skip_blanks(skip_blanks(p) + 1)
            elif text - 1 == named or may_begin_with(text, p, mark):
                spans.append((text - 1 - start, p - start))
                count += len(spans) > count  # Only invalid JSON has more strings than values.
        elif (p - 1)[0] | 0x20 == c'{':
            p = skip_blanks(p)
            count += p[0] | 0x20 != c'}'
        elif c'0' <= (p - 1)[0] <= c'9':
            text = p - 1
            while c'0' <= p[0] <= c'9':
                p += 1
            count += (p - text) // DIGITS_PER_VALUE
        else:
            count += (p - 1)[0] == c','
    return count, spans
