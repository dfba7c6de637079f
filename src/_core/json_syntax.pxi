# Checking the syntax of a JSON value without building it, for values that nobody reads.
#
# As in `json_text.pxi`, each function takes the position of something, and returns the position
# just after it or NULL. NULL does not prove a value invalid: a very long number or a lone surrogate
# gives it too. The caller then leaves the text to the full parser.
#
# A zero byte must come somewhere at or after `end`, as it does in any bytes object, so that looking
# at the next byte is always safe.
#
# Two tricks rest on ASCII, here and in other files. A closing bracket is its opener plus 2. And `[`
# differs from `{` only in the bit 0x20, so `c | 0x20 == '{'` tests for either.

cdef inline const byte* skip_blanks(const byte* p) noexcept:
    """Return the first position from `p` on that is not white space."""
    while p[0] <= c' ' and is_space(p[0]):
        p += 1
    return p


cdef inline const byte* check_scalar(const byte* p, const byte* end) noexcept:
    """Return the end of a number, `true`, `false` or `null`, or else NULL."""
    cdef const byte* stop
    if p[0] < c'a':
        stop = check_integer(p, end)
        return check_float(p, end) if stop != NULL and stop[0] in b".eE" else stop
    if end - p < 5:
        return NULL
    if memcmp(p, b"null", 4) == 0 or memcmp(p, b"true", 4) == 0:
        return p + 4
    return p + 5 if memcmp(p, b"false", 5) == 0 else NULL


cdef const byte* check_value(const byte* p, const byte* end, Py_ssize_t depth) noexcept:
    """Return the end of a valid value that nests no deeper than `depth`, or else NULL."""
    cdef byte closer = p[0] + 2
    if p[0] == c'"':
        p = check_string(p + 1, end)
        return p if p == NULL else p + 1
    if p[0] | 0x20 != c'{':
        return check_scalar(p, end)
    if not depth:
        return NULL
    p = skip_blanks(p + 1)
    if p[0] == closer:
        return p + 1
    while True:
        if closer == c'}':
            p = check_string(p + 1, end) if p[0] == c'"' else NULL
            p = p if p == NULL else pass_colon(p + 1)
        p = p if p == NULL else check_value(p, end, depth - 1)
        if p == NULL:
            return NULL
        p = skip_blanks(p)
        if p[0] != c',':
            return p + 1 if p[0] == closer else NULL
        p = skip_blanks(p + 1)


cdef inline const byte* pass_colon(const byte* p) noexcept:
    """Return the start of a member's value, given the end of its key. NULL means no colon."""
    p = skip_blanks(p)
    return skip_blanks(p + 1) if p[0] == c':' else NULL
