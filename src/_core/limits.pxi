# `Limits` as plain C values.

cdef struct Bounds:
    Py_ssize_t frame_bytes
    Py_ssize_t argument_bytes
    Py_ssize_t stream_bytes
    Py_ssize_t parts
    Py_ssize_t json_depth


cdef Bounds bounds_of(limits) except *:
    if limits is None:
        return DEFAULT_BOUNDS
    if not isinstance(limits, Limits):
        raise TypeError(f"limits must be a Limits, not {type(limits).__name__}")
    if limits.max_frame_bytes < 0:  # it is added to a pointer
        raise ValueError("max_frame_bytes must be positive")
    return Bounds(
        limits.max_frame_bytes,
        limits.max_argument_bytes,
        limits.max_stream_bytes,
        limits.max_parts,
        limits.max_json_depth,
    )


cdef Bounds DEFAULT_BOUNDS = bounds_of(Limits())
