# orjson, with the standard library taking over for the values that orjson would change or refuse.

cdef object fast_loads = orjson.loads
cdef object fast_dumps = orjson.dumps

cdef enum:
    LONG_INTEGER = 19  # the fewest digits that may not fit 64 bits
    LONG_DECIMAL = 16  # the fewest that may not come back from a double
    DOUBLE_DIGITS = 17  # the most that it takes to print a double


cdef inline bint is_numeral(byte c) noexcept:
    return is_digit(c) or c == c'.'


cdef bint holds_long_number(const byte* data, Py_ssize_t size) except -1:
    """Whether orjson would change a number. Any long one covers one of the sampled positions."""
    cdef Py_ssize_t start, stop, at = LONG_DECIMAL - 1
    cdef int has_logprobs = -1
    cdef Nesting nesting
    while at < size:
        if is_numeral(data[at]):
            start = stop = at
            while start and is_numeral(data[start - 1]):
                start -= 1
            while stop < size and is_numeral(data[stop]):
                stop += 1
            at = stop
            if stop - start >= LONG_DECIMAL and (not start or data[start - 1] in b":,[- \t\r\n"):
                if has_logprobs < 0:
                    has_logprobs = mentions_logprobs(data, size)
                    memset(&nesting, 0, sizeof(nesting))
                # Logprobs are printed from doubles, and are too many to convert twice.
                if not has_logprobs or count_digits(data + start, data + stop) > DOUBLE_DIGITS:
                    track_nesting(&nesting, data + nesting.size, start - nesting.size)
                    if not nesting.in_string and is_long(data + start, data + stop, data + size):
                        return True
        at += LONG_DECIMAL
    return False


cdef bint mentions_logprobs(const byte* p, Py_ssize_t size) noexcept:
    cdef const byte* end = p + size
    while True:
        p = <const byte*>memchr(p, c'g', end - p)
        if p == NULL or end - p < 6:
            return False
        if p - (end - size) >= 2 and same(p - 2, b'logprob"', 8):
            return True
        p += 1


cdef inline Py_ssize_t count_digits(const byte* p, const byte* stop) noexcept:
    """The length of a number without its leading zeros and its point."""
    while p < stop and p[0] in b"0.":
        p += 1
    return stop - p - (memchr(p, c'.', stop - p) != NULL)


cdef bint is_long(const byte* start, const byte* stop, const byte* end) except -1:
    if stop < end and stop[0] | 0x20 == c'e':
        stop = check_float(start, end)
        if stop == NULL:
            return True
    elif memchr(start, c'.', stop - start) == NULL:
        return stop - start >= LONG_INTEGER
    return printed_double(start, stop) is None and not fits_double(to_text(start, stop - start))


cdef object printed_double(const byte* start, const byte* stop):
    """The float that is written just so, as most long decimals are, or else None."""
    if check_float(start, stop) != stop:
        return None
    literal = to_bytes(start, stop - start)
    number = fast_loads(literal)
    return number if fast_dumps(number) == literal else None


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
    track_nesting(&nesting, data, size)
    if nesting.deepest > limit:
        raise LimitExceeded("max_json_depth", limit)
    return 0


cdef object parse(bytes data):
    cdef const byte* start = <const byte*>PyBytes_AS_STRING(data)
    return parse_span(data, start, PyBytes_GET_SIZE(data), exact_loads)


cdef object parse_span(data, const byte* start, Py_ssize_t size, slow_loads):
    """`data` is a bytes-like object over the same span."""
    if not holds_long_number(start, size):
        try:
            return fast_loads(data)
        except ValueError:
            data = bytes(data)
            # orjson refuses a lone surrogate, which a model can send.
            if b"\\ud" not in data and b"\\uD" not in data and b"\xed" not in data:
                raise
    try:
        return slow_loads(to_text(start, size))
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None


cdef object NOT_JSON = object()


cdef object parse_arguments(const byte* data, Py_ssize_t size, slow_loads):
    if not size:
        return NOT_JSON
    try:
        # A view, since a copy of large arguments would add their size to the peak.
        view = PyMemoryView_FromMemory(<char*>data, size, PyBUF_READ)
        return parse_span(view, data, size, slow_loads)
    except ValueError:
        return NOT_JSON


cdef bint same_value(left, right) except -1:
    """Equality as JSON has it, where true is not 1 and every digit counts."""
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
    """Whether two equal values have the same plain type in each place, and so are the same."""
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
    """Whether invalid JSON could be the beginning of valid JSON."""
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
    except (ValueError, RecursionError):
        pass
    return False


def loads(data):
    """Parse JSON from bytes or text. Raises ValueError."""
    return parse(from_text(data) if isinstance(data, str) else as_chunk(data))


def rounded_loads(data):
    """`loads` with plain floats only, for code that refuses a subclass of float."""
    cdef bytes text = from_text(data) if isinstance(data, str) else as_chunk(data)
    return parse_span(text, text, len(text), plain_loads)


cpdef bytes dumps(value):
    """Write compact JSON."""
    try:
        return fast_dumps(value)
    except TypeError:
        return exact_dumps(value).encode()
