# The pieces of a reply. The assembler fills them in place, and the result hands them out.

cdef extern from "Python.h":
    int Py_ReprEnter(object value) except -1
    void Py_ReprLeave(object value)
    const Py_ssize_t PY_SSIZE_T_MAX

cdef object TOOL_CALL = PartKind.TOOL_CALL


# What stands for a text that is not kept: a hash of its bytes other than white space.
cdef struct Digest:
    uint64_t hash
    Py_ssize_t size  # how many bytes have been hashed


@cython.trashcan(True)
cdef class Part:
    """One run of text, refusal, reasoning or audio, or one thing with no neutral form.

    `raw_kind` is its protocol's name for it, `native` the block or item as written there, and
    `opaque` the state that its issuer wants back. `continued` means that a later part belongs to
    the same native item.
    """

    cdef readonly object kind
    cdef readonly Py_ssize_t index
    cdef readonly Py_ssize_t choice
    cdef readonly str raw_kind
    cdef public object native
    cdef public object opaque
    cdef public bint continued
    cdef readonly Py_ssize_t size  # of the text in UTF-8, whether it is kept or not
    cdef Stage stage
    cdef bint is_call
    cdef bint vouches  # it holds content, which shows that the call before it had ended
    cdef Buffer content
    cdef bint has_digest
    cdef Digest digest
    cdef Buffer audio_bytes
    # JSON, each entry followed by a comma: far smaller than objects, and no work for the GC.
    cdef Buffer annotation_json
    cdef Buffer logprob_json
    cdef Py_UCS4 high_surrogate  # half a character, waiting for the next delta
    cdef object restated  # the last whole text that agreed, which later frames bring again
    cdef Py_ssize_t restated_size
    cdef PyTypeObject* delta_type
    cdef DeltaTemplate template
    cdef Py_ssize_t template_seen_at

    _json_attributes = (
        "index", "kind", "raw_kind", "choice", "state", "text", "annotations", "logprobs", "audio",
        "native", "opaque", "continued",
    )

    def __init__(
        self, kind, str text not None="", *, index=0, choice=0, native=None, opaque=None,
        annotations=(), logprobs=(), bytes audio not None=b"", continued=False,
        state=State.COMPLETED, str raw_kind=None,
    ):
        if self.kind is not None:
            raise TypeError("a part cannot be initialised twice")
        self.kind = PartKind(kind)
        self.raw_kind = raw_kind
        self.index = index
        self.choice = choice
        self.native = native
        self.opaque = opaque
        self.continued = continued
        self.stage = stage_of(state)
        self.store(&self.content, from_text(text))
        self.size = self.content.size
        self.store(&self.audio_bytes, audio)
        self.store_entries(&self.annotation_json, list(annotations))
        self.store_entries(&self.logprob_json, list(logprobs))

    def __dealloc__(self):
        release(&self.content)
        release(&self.audio_bytes)
        release(&self.annotation_json)
        release(&self.logprob_json)

    @property
    def state(self):
        return STATES[self.stage]

    @property
    def text(self):
        """The text so far; for audio, its transcript."""
        with cython.critical_section(self):
            if self.content.size > SHORT_TEXT_BYTES:
                return long_text(self.content.data, self.content.size)
            return to_text(self.content.data, self.content.size)

    @property
    def audio(self):
        return self.read(&self.audio_bytes)

    @property
    def annotations(self):
        """Citations and the like, as their protocol wrote them."""
        return self.entries(&self.annotation_json, None)

    @property
    def logprobs(self):
        return self.entries(&self.logprob_json, True)

    @property
    def has_logprobs(self):
        """Whether `logprobs` holds any, without the cost of parsing them."""
        return self.logprob_json.size > 0

    cdef inline int store(self, Buffer* buffer, bytes data) except -1:
        with cython.critical_section(self):
            return push_bytes(buffer, data)

    cdef int store_entries(self, Buffer* buffer, list entries) except -1:
        cdef bytes array = dumps(entries)
        if entries:
            with cython.critical_section(self):
                push(buffer, PyBytes_AS_STRING(array) + 1, len(array) - 2)
                push(buffer, b",", 1)
        return 0

    cdef bytes read(self, Buffer* buffer):
        with cython.critical_section(self):
            return to_bytes(buffer.data, buffer.size)

    cdef list entries(self, Buffer* buffer, rounded):
        if not buffer.size:
            return []
        return parse_rounding(b"[" + self.read(buffer).removesuffix(b",") + b"]", rounded)

    cdef dict fields(self):
        return {
            "kind": self.kind, "text": self.text, "index": self.index, "choice": self.choice,
            "native": self.native, "opaque": self.opaque, "annotations": self.annotations,
            "logprobs": self.logprobs, "audio": self.audio, "continued": self.continued,
            "state": self.state, "raw_kind": self.raw_kind,
        }

    def replace(self, **changes):
        """A copy of the part, with the given arguments of its constructor changed."""
        return type(self)(**(self.fields() | changes))

    def as_dict(self):
        """The fields as plain JSON values, with the class's name under "type"."""
        return json_form(self)

    def __eq__(self, other):
        if type(other) is not type(self):
            return NotImplemented
        return self.fields() == (<Part>other).fields()

    def __reduce__(self):
        return _rebuild, (type(self), self.fields())

    def __repr__(self):
        return abridged_repr(self, {name: value for name, value in self.fields().items() if value})


def joined_text(parts, kind, choice, /):
    """The text of one choice's parts of one kind."""
    cdef list texts = []
    for part in parts:
        if not isinstance(part, Part):
            raise TypeError(f"expected a Part, not {type(part).__name__}")
        if (<Part>part).kind is kind and (<Part>part).choice == choice:
            texts.append(part.text)
    return "".join(texts)


cdef const byte* add_to_digest(
    Digest* digest, const byte* p, const byte* end, Py_ssize_t most
) noexcept:
    """Hash text as FNV-1a does, until the digest has `most` bytes. Return where it stopped."""
    while p < end and digest.size < most:
        if p[0] > c' ':
            digest.hash = (digest.hash ^ p[0]) * <uint64_t>0x100000001B3
            digest.size += 1
        p += 1
    return p


def matches_digests(parts, str text not None, /):
    """Whether a text is that of these parts in turn, apart from white space, by their digests."""
    cdef bytes data = from_text(text)
    cdef const byte* p = data
    cdef const byte* end = p + len(data)
    cdef Digest found, wanted
    for part in parts:
        if not isinstance(part, Part):
            raise TypeError(f"expected a Part, not {type(part).__name__}")
        found, wanted = Digest(0, 0), (<Part>part).digest
        p = add_to_digest(&found, p, end, wanted.size)
        if found.size != wanted.size or found.hash != wanted.hash:
            return False
    return not has_ink(p, end - p)


def _rebuild(cls, fields):
    return cls(**fields)


@cython.final
cdef class ToolCall(Part):
    """A call of a client's tool. `arguments` is None unless the call is completed.

    It is a dict, or a str for a free-form tool. A dropped call has a `reason`.
    """

    cdef readonly str id
    cdef readonly str name
    cdef readonly object arguments
    cdef readonly str reason
    cdef readonly bint free_form
    cdef public str namespace
    cdef Nesting nesting
    cdef object prefixes  # GrowingPrefixes, while fragments are set aside
    cdef Nesting prefix_nesting  # of the latest of those
    cdef Py_ssize_t sent  # bytes of the content that have left as deltas
    cdef Py_ssize_t compared  # bytes of the content that have been compared with `originals`
    cdef bint announced
    cdef object shared_id  # SharedId, if an earlier call came with this id
    cdef list originals  # earlier calls with this id, of which this one may yet be a replay

    _json_attributes = (
        *Part._json_attributes,
        "id", "name", "namespace", "arguments", "raw_arguments", "free_form", "reason",
    )

    def __init__(
        self, str id not None, str name not None, arguments, *, str raw_arguments=None,
        str namespace=None, free_form=False, str reason=None, **part,
    ):
        if raw_arguments is None:
            raw_arguments = arguments if isinstance(arguments, str) else dumps(arguments).decode()
        Part.__init__(self, TOOL_CALL, raw_arguments, **part)
        self.id = id
        self.name = name
        self.arguments = arguments
        self.namespace = namespace
        self.free_form = free_form or isinstance(arguments, str)
        self.reason = reason

    @property
    def raw_arguments(self):
        """The argument text as the model wrote it."""
        return self.text

    @property
    def duplicate(self):
        """Whether this is only a replay of an earlier call, and so neither run nor dropped."""
        return self.reason == "duplicate"

    def replace(self, **changes):
        """A copy of the call, with the given arguments of its constructor changed.

        New `arguments` are also written as the copy's `raw_arguments`, unless those are given too.
        """
        if changes.get("arguments") is not None:
            changes.setdefault("raw_arguments", None)
        return Part.replace(self, **changes)

    @property
    def _closed(self):
        return self.is_closed()

    def _is_object(self):
        """Whether the text so far is one JSON object. It is parsed in place, as it may be large."""
        try:
            return type(parse_arguments(self.content.data, self.content.size, plain_loads)) is dict
        except LimitExceeded:  # an integer has more digits than Python converts
            return False

    cdef inline bint is_closed(self) noexcept:
        return self.nesting.closed or (self.prefixes is not None and self.prefix_nesting.closed)

    cdef dict fields(self):
        cdef dict part = Part.fields(self)
        del part["kind"]
        return {
            "id": self.id, "name": self.name, "arguments": self.arguments,
            "raw_arguments": part.pop("text"), "namespace": self.namespace,
            "free_form": self.free_form, "reason": self.reason, **part,
        }


@cython.final
@cython.trashcan(True)
@cython.dataclasses.dataclass(frozen=True, repr=False)
cdef class Usage:
    """Token counts; None is unknown. Input includes the cache, and output includes reasoning.

    `cache_write_5m_tokens` and `cache_write_1h_tokens` are the shares of the cache writes that the
    upstream named a lifetime for, and `web_searches` counts its hosted searches. Each of the three
    is None unless the reply had such a cost.

    `first + second` and `sum` add the counts that are known. A count is None in the sum only if it
    is None in every term, and the sum has no `native`.
    """

    input_tokens: object = None
    output_tokens: object = None
    cache_read_tokens: object = None
    cache_write_tokens: object = None
    reasoning_tokens: object = None
    native: object = cython.dataclasses.field(default=None, repr=False, compare=False, hash=False)
    cache_write_5m_tokens: object = None
    cache_write_1h_tokens: object = None
    web_searches: object = None

    def __add__(self, other):
        if not isinstance(other, Usage):
            return NotImplemented
        cdef Usage more = other
        cdef Usage total = Usage.__new__(Usage)
        total.input_tokens = added(self.input_tokens, more.input_tokens)
        total.output_tokens = added(self.output_tokens, more.output_tokens)
        total.cache_read_tokens = added(self.cache_read_tokens, more.cache_read_tokens)
        total.cache_write_tokens = added(self.cache_write_tokens, more.cache_write_tokens)
        total.reasoning_tokens = added(self.reasoning_tokens, more.reasoning_tokens)
        total.cache_write_5m_tokens = added(self.cache_write_5m_tokens, more.cache_write_5m_tokens)
        total.cache_write_1h_tokens = added(self.cache_write_1h_tokens, more.cache_write_1h_tokens)
        total.web_searches = added(self.web_searches, more.web_searches)
        return total

    def __radd__(self, other):
        # `sum` begins with the number 0.
        return self + NO_USAGE if type(other) is int and other == 0 else NotImplemented

    @property
    def total_tokens(self):
        if self.input_tokens is None or self.output_tokens is None:
            return None
        return self.input_tokens + self.output_tokens

    def as_dict(self):
        """The fields as plain JSON values, with the class's name under "type"."""
        return json_form(self)

    def __repr__(self):
        return record_repr(self)

    def __reduce__(self):
        return reduce_record(self)


cdef Usage NO_USAGE = Usage()


cdef inline object added(first, second):
    """The sum of two counts, of which either may be unknown."""
    if first is None or second is None:
        return second if first is None else first
    return first + second


cdef Usage copy_usage(Usage known):
    """A usage with the same values, which may be changed until it is handed out."""
    cdef Usage usage = Usage.__new__(Usage)
    usage.input_tokens, usage.output_tokens = known.input_tokens, known.output_tokens
    usage.cache_read_tokens = known.cache_read_tokens
    usage.cache_write_tokens = known.cache_write_tokens
    usage.reasoning_tokens, usage.native = known.reasoning_tokens, known.native
    usage.cache_write_5m_tokens = known.cache_write_5m_tokens
    usage.cache_write_1h_tokens = known.cache_write_1h_tokens
    usage.web_searches = known.web_searches
    return usage


cdef str record_repr(record):
    """The short repr of a record.

    The method that Cython generates guards against cycles with a thread-local set, which it makes
    only for the importing thread. It therefore raises in every other one.
    """
    if Py_ReprEnter(record):
        return "..."
    try:
        return abridged_repr(record, {
            name: getattr(record, name)
            for name, field in record.__dataclass_fields__.items() if field.repr
        })
    finally:
        Py_ReprLeave(record)


cdef tuple reduce_record(record):
    return type(record), tuple([getattr(record, name) for name in record.__dataclass_fields__])
