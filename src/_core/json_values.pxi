# orjson, with the standard library taking over for the values that orjson would change or refuse.

cdef object fast_loads = orjson.loads
cdef object fast_dumps = orjson.dumps

cdef enum:
    LONG_DIGITS = 19  # the shortest integer that may not fit 64 bits


cdef bint may_hold_long_integer(const byte* data, Py_ssize_t size) noexcept:
    # Any long run of digits covers one of the sampled positions.
    cdef Py_ssize_t start, stop, at = LONG_DIGITS - 1
    while at < size:
        if is_digit(data[at]):
            start = stop = at
            while start and is_digit(data[start - 1]):
                start -= 1
            while stop < size and is_digit(data[stop]):
                stop += 1
            if stop - start >= LONG_DIGITS and (not start or data[start - 1] in b":,[- \t\r\n"):
                return True
            at = stop
        at += LONG_DIGITS
    return False


cdef int check_depth(const byte* data, Py_ssize_t size, Py_ssize_t limit) except -1:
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
    follow(&nesting, data, size)
    if nesting.deepest > limit:
        raise LimitExceeded("max_json_depth", limit)
    return 0


def _finite_float(str literal):
    cdef double value = float(literal)
    if value - value != 0:
        raise ValueError("a number is not finite")
    return value


cdef object exact_loads = json.JSONDecoder(
    parse_float=_finite_float, parse_constant=_finite_float
).decode


cdef object parse(bytes data):
    return parse_span(data, <const byte*>PyBytes_AS_STRING(data), PyBytes_GET_SIZE(data))


cdef object parse_span(data, const byte* start, Py_ssize_t size):
    """`data` is a bytes-like object over the same span."""
    if not may_hold_long_integer(start, size):
        try:
            return fast_loads(data)
        except ValueError:
            data = bytes(data)
            if b"\\ud" not in data and b"\\uD" not in data and b"\xed" not in data:
                raise
    try:
        return exact_loads(to_text(start, size))
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None


cdef bint stops_short(bytes data) except -1:
    """Whether invalid JSON could be the beginning of valid JSON."""
    cdef Nesting nesting
    memset(&nesting, 0, sizeof(nesting))
    follow(&nesting, data, len(data))
    if nesting.closed:
        return False
    text = data.decode("utf-8", "replace")
    try:
        exact_loads(text)
    except json.JSONDecodeError as error:
        # An unfinished word, number or escape is reported at its start, a little before the end.
        return error.pos >= len(text) - 6 or error.msg.startswith("Unterminated string")
    except (ValueError, RecursionError):
        pass
    return False


def loads(data):
    """Parse JSON from bytes or text. Raises ValueError."""
    return parse(from_text(data) if isinstance(data, str) else as_chunk(data))


cpdef bytes dumps(value):
    """Write compact JSON."""
    try:
        return fast_dumps(value)
    except TypeError:
        return json.dumps(value, separators=(",", ":"), allow_nan=False).encode()
