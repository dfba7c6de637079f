# One quick look at a parsed request, which spares most requests every slower check.

cdef enum:
    NO_FLOATS = 0
    HAS_FLOATS = 1
    NOT_PLAIN = 2


cdef int survey_value(value, int levels) except -1:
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
        return HAS_FLOATS if isinstance(value, float) else NOT_PLAIN
    return found


def survey(value, int levels):
    """0 for plain JSON within `levels` of nesting, 1 if it also has floats, and 2 for all else."""
    return survey_value(value, levels)
