# Passing JSON values without building them. A zero byte must come somewhere at or after `end`,
# as it does in any bytes object, so that looking at the next byte is always safe.

cdef inline const byte* skip_blanks(const byte* p) noexcept:
    while p[0] <= c' ' and is_space(p[0]):
        p += 1
    return p


cdef inline const byte* check_scalar(const byte* p, const byte* end) noexcept:
    """Pass a number or a literal."""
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
    """Pass one valid value that nests no deeper than `depth`, or return NULL."""
    cdef byte closer = p[0] + 2
    cdef int flags = 0
    if p[0] == c'"':
        p = check_string(p + 1, end, &flags)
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
            p = check_string(p + 1, end, &flags) if p[0] == c'"' else NULL
            p = p if p == NULL else pass_colon(p + 1)
        p = p if p == NULL else check_value(p, end, depth - 1)
        if p == NULL:
            return NULL
        p = skip_blanks(p)
        if p[0] != c',':
            return p + 1 if p[0] == closer else NULL
        p = skip_blanks(p + 1)


cdef inline const byte* pass_colon(const byte* p) noexcept:
    p = skip_blanks(p)
    return skip_blanks(p + 1) if p[0] == c':' else NULL
