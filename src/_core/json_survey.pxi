# Quick walks over a parsed request, which show that most requests need no slower check.
#
# A caller's request may hold an SDK's objects, nest too deeply, or have floats that lost digits
# when it was parsed. `_model/requests/plain_json.py` deals with each, but only if `survey` finds
# cause.

cdef enum:
    NO_FLOATS = 0
    HAS_FLOATS = 1
    NOT_PLAIN = 2
    NEAR_ZERO = 4  # Below `DBL_MIN` a float loses even a short number's digits: 1e-400 is 0.0.


cdef int survey_value(value, int levels) except -1:
    """Return the flags for a value and all inside it. The walk stops at the first `NOT_PLAIN`."""
    cdef int found = NO_FLOATS
    if type(value) is dict:
        if not levels:
            return NOT_PLAIN
        for inner in (<dict>value).values():
            if type(inner) is not str:
                found |= survey_value(inner, levels - 1)
                if found & NOT_PLAIN:
                    return NOT_PLAIN
    elif type(value) is list:
        if not levels:
            return NOT_PLAIN
        for inner in <list>value:
            found |= survey_value(inner, levels - 1)
            if found & NOT_PLAIN:
                return NOT_PLAIN
    elif not (value is None or isinstance(value, (str, int))):
        if not isinstance(value, float):
            return NOT_PLAIN
        return HAS_FLOATS | (NEAR_ZERO if -DBL_MIN < <double>value < DBL_MIN else 0)
    return found


def survey(value, int levels):
    """Return 0 for plain JSON within `levels` of nesting, 1 if it has floats, and else 2."""
    return survey_value(value, levels) & ~NEAR_ZERO


def surveyed_loads(data, int levels):
    """Return the exact value of a request's JSON, and what `survey` says of it.

    orjson makes a float of each number that it changes. Most requests have no float, and then
    their text need not be searched for such numbers. Raises ValueError as `loads` does.
    """
    cdef bytes text = as_json_bytes(data)
    cdef int found
    try:
        value = fast_loads(text)
    except ValueError:
        value = loads(text)  # It reads a lone surrogate, and names any other fault.
        return value, survey(value, levels)
    found = survey_value(value, levels)
    if found == NO_FLOATS:
        return value, found
    if not (holds_long_number(text, len(text)) if found == HAS_FLOATS else may_round(text)):
        return value, found & ~NEAR_ZERO
    value = None  # Two copies of a large request would double the peak of memory.
    value = parse_slowly(text, len(text), exact_loads)
    return value, survey(value, levels)


cpdef bint has_object_named(value, tuple names, int levels) except -1:
    """Return whether a member with one of these names is an object, however deep it lies.

    A value that nests deeper than `levels` is taken to have one.
    """
    if type(value) is dict:
        if not levels:
            return True
        for name, inner in (<dict>value).items():
            if type(inner) is not str:
                if type(inner) is dict and name in names:
                    return True
                if has_object_named(inner, names, levels - 1):
                    return True
    elif type(value) is list:
        if not levels:
            return True
        for inner in <list>value:
            if has_object_named(inner, names, levels - 1):
                return True
    return False
