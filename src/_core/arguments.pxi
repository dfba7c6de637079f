# Telling new argument text from a restatement of old text.
#
# Plain concatenation wins when it is valid, which only the end can show. So a fragment that
# begins with everything before it is set aside in a chain, and joins the text if the chain breaks.

cdef struct Chain:
    Buffer latest  # the last fragment; each earlier one is a prefix of it
    Buffer sizes
    Py_ssize_t total
    Nesting nesting


cdef inline void release_chain(Chain* chain) noexcept:
    release(&chain.latest)
    release(&chain.sizes)
    chain.total = 0


cdef inline bint begins_with(const byte* data, Py_ssize_t size, Buffer* prefix) noexcept:
    return size >= prefix.size and same(data, prefix.data, prefix.size)


cdef int extend_chain(Chain* chain, const byte* data, Py_ssize_t size) except -1:
    cdef Py_ssize_t known = chain.latest.size
    if not known:
        memset(&chain.nesting, 0, sizeof(Nesting))
    push(&chain.latest, data + known, size - known)
    follow(&chain.nesting, data + known, size - known)
    push(&chain.sizes, &size, sizeof(size))
    chain.total += size
    return 0


cdef int spell_out(Chain* chain, Buffer* text) except -1:
    """Append every fragment of the chain, as if none were a restatement."""
    cdef Py_ssize_t* sizes = <Py_ssize_t*>chain.sizes.data
    cdef Py_ssize_t i
    for i in range(chain.sizes.size // <Py_ssize_t>sizeof(Py_ssize_t)):
        push(text, chain.latest.data, sizes[i])
    return 0


cdef inline bint is_empty_object(Buffer* text, Nesting* nesting) noexcept:
    cdef const byte* end
    if not nesting.closed or nesting.surplus_at or nesting.opener != c'{':
        return False
    end = text.data + text.size
    return skip_space(skip_space(text.data, end) + 1, end)[0] == c'}'


cdef bint only_repeats(Buffer* text, Py_ssize_t surplus_at) except -1:
    """Whether all that follows the first value is that value again."""
    cdef bytes first = to_bytes(text.data, surplus_at).strip()
    return not to_bytes(text.data + surplus_at, text.size - surplus_at).replace(first, b"").strip()


cdef object NOT_JSON = object()


cdef object parse_arguments(const byte* data, Py_ssize_t size):
    if not size:
        return NOT_JSON
    try:
        # A view, since a copy of large arguments would add their size to the peak.
        return parse_span(PyMemoryView_FromMemory(<char*>data, size, PyBUF_READ), data, size)
    except ValueError:
        return NOT_JSON
