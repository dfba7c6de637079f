# Parsing and writing whole JSON values, fast where that is safe and exactly where it is not.
#
# orjson is several times faster than the standard library, but a model can write values that it
# would change or refuse:
#
#     {"order": 123456789012345678901}        over 64 bits, so it would become a float
#     {"amount": 0.12345678901234567891}      more digits than a double holds
#     {"text": "\ud83d"}                      a lone surrogate
#
# A tool must get the very arguments that the model wrote. So each text is first searched for a long
# number outside its strings, which needs a look at only every sixteenth byte. A text that has one,
# or that orjson refuses and may hold a surrogate, goes to `_base/exact_json.py`. `dumps` falls back
# on that module too.

cdef object fast_loads = orjson.loads
cdef object fast_dumps = orjson.dumps

cdef enum:
    LONG_INTEGER = 19  # the fewest digits that may not fit 64 bits
    LONG_DECIMAL = 16  # the fewest that may not come back from a double


cdef inline bint is_numeral(byte c) noexcept:
    return is_digit(c) or c == c'.'


cdef inline Span next_long_run(const byte* data, Py_ssize_t size, Py_ssize_t at) noexcept:
    """Return the next digits from `at` on that may be a long number, or an empty span.

    Only every sixteenth byte is sampled, since any long number covers one of those. The digits may
    still lie in a string.
    """
    cdef Py_ssize_t start
    at += LONG_DECIMAL - 1
    while at < size:
        if is_numeral(data[at]):
            start = at
            while start and is_numeral(data[start - 1]):
                start -= 1
            while at < size and is_numeral(data[at]):
                at += 1
            if at - start >= LONG_DECIMAL and (not start or data[start - 1] in b":,[- \t\r\n"):
                return Span(data + start, at - start)
        at += LONG_DECIMAL
    return Span(data, 0)


cdef bint holds_long_number(const byte* data, Py_ssize_t size) except -1:
    """Return whether a JSON text has a number that orjson would change."""
    cdef Span run = next_long_run(data, size, 0)
    cdef Nesting nesting
    memset(&nesting, 0, sizeof(nesting))
    while run.size:
        track_nesting(&nesting, data + nesting.size, run.data - data - nesting.size)
        if not nesting.in_string and is_long(run.data, run.data + run.size, data + size):
            return True
        run = next_long_run(data, size, run.data + run.size - data)
    return False


cdef const byte* pass_roundable(const byte* p, const byte* end, rounded, int depth) except? NULL:
    """Return the end of a value, or NULL if orjson would change more than `rounded` allows.

    `parse_rounding` describes `rounded`.
    """
    cdef const byte* stop
    cdef byte closer = p[0] + 2
    if type(rounded) is not dict or p[0] | 0x20 != c'{' or not depth:
        stop = check_value(p, end, MAX_WALK_DEPTH)  # it refuses a long integer
        if stop == NULL or rounded is True:
            return stop
        if p[0] != c'"' and holds_long_number(p, stop - p):
            return NULL
        return stop
    p = skip_blanks(p + 1)
    while p[0] != closer:
        inner = rounded
        if closer == c'}':
            stop = check_string(p + 1, end) if p[0] == c'"' else NULL
            if stop == NULL:
                return NULL
            inner = (<dict>rounded).get(key_text(p + 1, stop - p - 1))
            p = pass_colon(stop + 1)
        if p != NULL:
            p = pass_roundable(p, end, inner, depth - 1)
        if p == NULL:
            return NULL
        p = skip_blanks(p)
        if p[0] == c',':
            p = skip_blanks(p + 1)
    return p + 1


cdef bint is_long(const byte* start, const byte* stop, const byte* end) except -1:
    """Return whether orjson would change the number whose digits run from `start` to `stop`."""
    if stop < end and stop[0] | 0x20 == c'e':
        stop = check_float(start, end)
        if stop == NULL:
            return True
    elif memchr(start, c'.', stop - start) == NULL:
        return stop - start >= LONG_INTEGER
    elif check_float(start, stop) != stop:
        return True  # It is malformed or has very many digits, and the exact parser tells which.
    return printed_double(start, stop) is None and not fits_double(to_text(start, stop - start))


cdef object printed_double(const byte* start, const byte* stop):
    """Return the float that prints as exactly these bytes, as most long decimals do, or None."""
    if check_float(start, stop) != stop:
        return None
    literal = to_bytes(start, stop - start)
    number = fast_loads(literal)
    return number if fast_dumps(number) == literal else None


cdef int check_depth(const byte* data, Py_ssize_t size, Py_ssize_t limit) except -1:
    """Raise `LimitExceeded` if a JSON text nests deeper than `limit`."""
    cdef Py_ssize_t i, start = 0, openers = 0
    cdef byte in_block
    cdef Nesting nesting
    if size <= limit:
        return 0
    # Counting brackets is vectorised, and nearly always settles it without a real scan.
    while start + 128 <= size and openers <= limit:
        in_block = 0
        for i in range(128):
            in_block += data[start + i] | 0x20 == c'{'
        openers += in_block
        start += 128
    if openers + size - start <= limit:
        return 0
    memset(&nesting, 0, sizeof(nesting))
    track_nesting(&nesting, data, size)
    if nesting.deepest > limit:
        raise LimitExceeded("max_json_depth", limit)
    return 0


cdef object parse(bytes data):
    """Return the exact value of a JSON text. Raises as `parse_span` does."""
    cdef const byte* start = <const byte*>PyBytes_AS_STRING(data)
    return parse_span(data, start, PyBytes_GET_SIZE(data), exact_loads)


cdef object parse_rounding(bytes data, rounded):
    """Return what `parse` would, except that decimals at some places may become plain floats.

    A reply can have thousands of scores that were printed from doubles, and proving that each keeps
    its digits would cost more than all the rest. `rounded` names their places: None for nowhere,
    True for all of a value, or a dict that says the same of each member. A list passes it on to its
    entries. If any other number needs care, the whole text is read exactly.
    """
    cdef const byte* start = <const byte*>PyBytes_AS_STRING(data)
    cdef Py_ssize_t size = PyBytes_GET_SIZE(data)
    if rounded is not None and next_long_run(start, size, 0).size:
        if pass_roundable(skip_blanks(start), start + size, rounded, MAX_WALK_DEPTH) != NULL:
            return fast_loads(data)
    return parse(data)


cdef object parse_span(data, const byte* start, Py_ssize_t size, slow_loads):
    """Return the value of a JSON text, from orjson if that is safe and else from `slow_loads`.

    `data` is a bytes-like object over the `size` bytes at `start`. Raises ValueError for invalid
    JSON, and LimitExceeded for an integer with too many digits.
    """
    if not holds_long_number(start, size):
        try:
            return fast_loads(data)
        except ValueError:
            data = bytes(data)
            # orjson refuses a lone surrogate, which a model can send.
            if b"\\ud" not in data and b"\\uD" not in data and b"\xed" not in data:
                raise
    return parse_slowly(start, size, slow_loads)


cdef object parse_slowly(const byte* start, Py_ssize_t size, slow_loads):
    """Return what `slow_loads` makes of a JSON text. Raises as `parse_span` does."""
    try:
        return slow_loads(to_text(start, size))
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None


cdef object NOT_JSON = object()


cdef object parse_arguments(const byte* data, Py_ssize_t size, slow_loads):
    """Return the value of a call's arguments, or `NOT_JSON` if they are empty or invalid."""
    if not size:
        return NOT_JSON
    try:
        # A view, since a copy of large arguments would add their size to the peak.
        view = PyMemoryView_FromMemory(<char*>data, size, PyBUF_READ)
        return parse_span(view, data, size, slow_loads)
    except ValueError:
        return NOT_JSON


cdef bint same_value(left, right) except -1:
    """Return whether two values are the same JSON, where true is not 1 and every digit counts."""
    if left is right:
        return True
    if left != right:
        return False
    if type(left) is str and type(right) is str:
        return True
    return same_types(left, right, MAX_WALK_DEPTH) or (
        exact_dumps(left, True) == exact_dumps(right, True)
    )


cdef bint same_types(left, right, int depth) except -1:
    """Return whether two equal values also have the same plain type in each place."""
    if type(left) is not type(right) or not depth:
        return False
    if type(left) is dict:
        for name, value in (<dict>left).items():
            if not same_types(value, (<dict>right).get(name), depth - 1):
                return False
    elif type(left) is list:
        for value, other in zip(left, right):
            if not same_types(value, other, depth - 1):
                return False
    else:
        return left is None or type(left) in (str, int, float, bool)
    return True


cdef bint stops_short(bytes data) except -1:
    """Return whether invalid JSON could be the beginning of valid JSON, and so was cut."""
    cdef Nesting nesting
    memset(&nesting, 0, sizeof(nesting))
    track_nesting(&nesting, data, len(data))
    if nesting.closed:
        return False
    text = data.decode("utf-8", "replace")
    try:
        plain_loads(text)
    except json.JSONDecodeError as error:
        # An unfinished word, number or escape is reported at its start, a little before the end.
        return error.pos >= len(text) - 6 or error.msg.startswith("Unterminated string")
    except (ValueError, RecursionError, LimitExceeded):
        pass
    return False


def loads(data):
    """Return the exact value of JSON bytes or text. Raises ValueError."""
    return parse_given(data, exact_loads)


def rounded_loads(data):
    """Parse as `loads` does but give plain floats, for code that refuses a subclass of float."""
    return parse_given(data, plain_loads)


cdef inline bytes as_json_bytes(data):
    return from_text(data) if isinstance(data, str) else as_chunk(data)


cdef inline object parse_given(data, slow_loads):
    """Return the value of a caller's bytes or text. Any fault in it raises ValueError."""
    cdef bytes text = as_json_bytes(data)
    try:
        return parse_span(text, text, len(text), slow_loads)
    except LimitExceeded as error:
        raise ValueError(str(error)) from None


cpdef bytes dumps(value):
    """Return a value as compact JSON, with every digit that `loads` kept."""
    try:
        return fast_dumps(value)
    except TypeError:
        return exact_dumps(value).encode()
