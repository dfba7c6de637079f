# A short cut from an ordinary frame to its payload, the dict that a reader is given.
#
# In a short reply few frames match a shape, so parsing the others is much of the cost. A general
# parser starts afresh with each frame. This one uses three things that are known of streams:
#
#     {"type":"response.created","response":{"id":"r","tools":[...]}}
#     {"type":"response.in_progress","response":{"id":"r","tools":[...]}}
#
# - Names recur. `shared_name` gives the same string object again, whose hash is already known.
# - Long values are restated. A `Seen` keeps a value with its bytes, and a later frame that has the
#   same bytes gets the same object. That is why no reader may change a payload.
# - A reader leaves some members unread, such as the `tools` above, and says so in its
#   `EventHandler`. Their syntax is checked, and they are not built.
#
# Without the last two, short recorded Responses streams take about a tenth more instructions.
#
# Like the shapes this is only a cache. It declines all that is invalid or unusual, and `parse` then
# decides. A frame ends in a zero byte, so looking at the next byte is always safe.

cdef enum:
    MAX_BUILT_BYTES = 262144
    MAX_DOCUMENT_BYTES = 4096  # in a longer one, the general parser makes up for its checks
    MAX_DECLINED_FRAMES = 4  # a stream with this many would only pay twice for the rest
    MAX_LONG_DECIMALS = 4  # each is converted twice, which `parse_rounding` may not need to do
    NAME_SLOTS = 2048
    MAX_NAME_BYTES = 48
    LONG_TEXT_BYTES = 128
    LONG_MEMBER_BYTES = 384
    LONG_HEAD_BYTES = 64
    MAX_SEEN_MEMBERS = 4

cdef list NAMES = [""] * NAME_SLOTS
# An interned name is found fastest in a dict, but some versions of Python never free one.
# So only `NAME_SLOTS` are interned. Each is kept here, since another may take its slot.
cdef dict INTERNED = {}


cdef inline str shared_name(const byte* data, Py_ssize_t size):
    """An ASCII name, as the object that the last frame with that name had."""
    cdef uint64_t digest = size
    cdef Py_ssize_t i
    if size >= 8:
        digest += load_word(data) * 31 + load_word(data + size - 8)
    elif size >= 4:
        digest += load_ends(data, size)
    else:
        for i in range(size):
            digest = digest << 8 | data[i]
    i = (digest * <uint64_t>0x9E3779B97F4A7C15 >> 48) * NAME_SLOTS >> 16
    with cython.critical_section(NAMES):
        name = NAMES[i]
    if PyUnicode_GET_LENGTH(name) != size or not same(data, PyUnicode_DATA(name), size):
        name = interned(ascii_text(data, size))
        with cython.critical_section(NAMES):
            NAMES[i] = name
    return <str>name


cdef str interned(str name):
    """The interned string that equals a name, or the name itself if too many have been met."""
    known = INTERNED.get(name)
    if known is None and len(INTERNED) < NAME_SLOTS:
        known = intern(name)
        INTERNED[known] = known
    return name if known is None else <str>known


cdef inline str key_text(const byte* data, Py_ssize_t size):
    """Return an object's key as a str. Short keys recur, so each is made and hashed only once."""
    if 0 < size <= MAX_NAME_BYTES and is_ascii(data, size):
        return shared_name(data, size)
    return to_text(data, size)


@cython.final
@cython.internal
cdef class Seen:
    """A value that later frames may restate. They then share it, so no reader may change one."""

    cdef bytes data
    cdef object value
    cdef frozenset without  # the members that were left out of it


cdef Seen remember(const byte* start, const byte* stop, value, frozenset without):
    cdef Seen seen = Seen.__new__(Seen)
    seen.data = to_bytes(start, stop - start)
    seen.value = value
    seen.without = without
    return seen


cdef inline frozenset unread_members(EventHandler handler, str field):
    """The members of a frame's field that its handler never looks at, or None."""
    if handler is not None and field == handler.trimmed_field:
        return handler.unread_members
    return None


@cython.final
@cython.internal
cdef class PayloadBuilder:
    """Each method reads at `p` and moves it on. To decline the frame, it sets `p` to NULL."""

    cdef const byte* p
    cdef const byte* end
    cdef bytes frame
    cdef EventTable table
    cdef Buffer scratch
    cdef int long_decimals  # in this frame
    cdef int declined
    cdef bint is_last  # no frame will follow, so nothing is worth remembering
    cdef Py_ssize_t top  # the depth that is left at the frame's own object
    cdef Seen seen_text  # the latest long string
    cdef Seen seen_head  # the scalars that a frame began with
    cdef dict seen_members  # by name, the latest long object or array at the top of a frame

    def __dealloc__(self):
        release(&self.scratch)

    cdef object build(self, bytes frame, Py_ssize_t max_depth):
        """The frame's object, or None if the frame is declined."""
        self.end = <const byte*>PyBytes_AS_STRING(frame) + PyBytes_GET_SIZE(frame)
        self.p = <const byte*>PyBytes_AS_STRING(frame)
        if self.p[0] != c'{' or len(frame) > MAX_BUILT_BYTES:
            return None
        if self.declined == MAX_DECLINED_FRAMES:
            return None
        self.frame = frame
        self.long_decimals = 0
        self.top = min(max_depth, <Py_ssize_t>MAX_WALK_DEPTH)
        payload = self.members(self.top, None, self.table)
        self.frame = None
        recycle(&self.scratch)
        if self.p != NULL and skip_blanks(self.p) == self.end:
            return payload
        self.declined += 1
        return None

    cdef inline object build_document(self, bytes body, Py_ssize_t max_depth):
        """The object of a whole response, of which nothing goes unread, or None."""
        self.table = None
        self.is_last = True
        return self.build(body, max_depth) if len(body) <= MAX_DOCUMENT_BYTES else None

    cdef inline void forget(self) noexcept:
        self.seen_text = self.seen_head = self.seen_members = None

    cdef inline object decline(self):
        self.p = NULL

    cdef inline object value(self, Py_ssize_t depth):
        cdef const byte* start = self.p
        if start[0] == c'"':
            return self.string()
        if start[0] == c'{':
            return self.members(depth, None, None)
        if start[0] == c'[':
            return self.entries(depth)
        self.p = check_scalar(start, self.end)
        if self.p == NULL or start[0] == c'n':
            return None
        if start[0] == c't' or start[0] == c'f':
            return start[0] == c't'
        return self.number(start, self.p)

    cdef inline object string(self):
        cdef const byte* start = self.p
        cdef String string
        if self.seen_text is not None and self.repeats(self.seen_text):
            return self.seen_text.value
        cdef const byte* stop = read_string(start + 1, self.end, &self.scratch, &string)
        if stop == NULL:
            return self.decline()
        self.p = stop + 1
        text = string_text(&string)
        if stop - start > LONG_TEXT_BYTES and not self.is_last:
            self.seen_text = remember(start, self.p, text, None)
        return text

    cdef inline object name(self):
        cdef const byte* start = self.p + 1
        if self.p[0] != c'"':
            return self.decline()
        cdef const byte* stop = skip_plain(start, self.end)
        if stop[0] != c'"' or stop - start > MAX_NAME_BYTES:
            return self.string()
        self.p = stop + 1
        return shared_name(start, stop - start)

    cdef inline object number(self, const byte* start, const byte* stop):
        if stop - start < LONG_DECIMAL or check_integer(start, stop) == stop:
            return to_number(start, stop)
        # A decimal that a float holds exactly has the same value wherever it stands.
        self.long_decimals += 1
        number = printed_double(start, stop) if self.long_decimals <= MAX_LONG_DECIMALS else None
        return self.decline() if number is None else number

    cdef object entries(self, Py_ssize_t depth):
        cdef list entries = []
        cdef bint more = self.open(depth, c']')
        while more:
            entries.append(self.value(depth - 1))
            more = self.proceed(c']')
        return entries

    cdef object members(self, Py_ssize_t depth, frozenset without, EventTable table):
        """The object at `p`, less the members in `without`.

        `table` is given for the outermost object, whose type says what goes unread.
        """
        cdef const byte* start = self.p
        cdef dict members
        cdef str name
        cdef EventHandler handler = None
        cdef object kind = None
        cdef const byte* member
        cdef bint more = True
        # Frames with no type of their own begin alike, with the response's id and the like.
        cdef bint in_head = depth == self.top and self.table is None
        if in_head and self.repeats_head():
            members = (<dict>self.seen_head.value).copy()
            self.p = skip_blanks(self.p)
            in_head = False
        else:
            members = {}
            more = self.open(depth, c'}')
        while more:
            member = self.p
            name = <str>self.name()
            self.pass_to_value()
            if self.p == NULL:
                break
            if without is not None and is_among(name, without):
                self.p = check_value(self.p, self.end, depth - 1)
            elif self.is_at_tag(name):
                value = members[name] = self.name()
                if table is not None and kind is None and table.trimming_handlers:
                    kind = value
                    handler = <EventHandler>table.trimming_handlers.get(kind)
            elif self.may_be_restated(depth):
                if in_head:
                    self.remember_head(start, member, members)
                in_head = False
                members[name] = self.top_member(name, unread_members(handler, name))
            else:
                members[name] = self.value(depth - 1)
            more = self.proceed(c'}')
        if handler is not None and members[table.tag] is not kind:
            return self.decline()  # the type was stated twice
        return members

    cdef inline bint repeats_head(self) noexcept:
        """Whether the frame opens with the remembered scalars. If so, they are passed."""
        return self.seen_head is not None and self.repeats(self.seen_head)

    cdef inline void pass_to_value(self) noexcept:
        """Pass the colon after a member's name, unless the frame is already declined."""
        if self.p != NULL:
            self.p = pass_colon(self.p)

    cdef inline bint is_at_tag(self, str name) except -1:
        """Whether the member `name`, whose value is at `p`, is a string that names a type."""
        return self.table is not None and self.p[0] == c'"' and self.table.is_tag(name)

    cdef inline bint may_be_restated(self, Py_ssize_t depth) noexcept:
        """Whether `p` is at an object or array at the top of a frame that others may follow."""
        return depth == self.top and not self.is_last and self.p[0] | 0x20 == c'{'

    cdef inline int remember_head(self, const byte* start, const byte* stop, dict head) except -1:
        """Remember the scalar members that open a frame, if they are long enough to be worth it."""
        if LONG_HEAD_BYTES < stop - start <= LONG_MEMBER_BYTES:
            self.seen_head = remember(start, stop, head.copy(), None)
        return 0

    cdef inline object top_member(self, str name, frozenset without):
        """An object or array, which may be the one that an earlier frame had under this name."""
        cdef const byte* start = self.p
        cdef Seen seen = None if self.seen_members is None else <Seen>self.seen_members.get(name)
        if seen is not None and seen.without is without and self.repeats(seen):
            if without is not None:  # unread bytes are too many to hold through a long silence
                del self.seen_members[name]
            return seen.value
        if start[0] == c'{':
            value = self.members(self.top - 1, without, None)
        else:
            value = self.entries(self.top - 1)
        if self.p != NULL and self.p - start > LONG_MEMBER_BYTES:
            if self.seen_members is None or len(self.seen_members) == MAX_SEEN_MEMBERS:
                self.seen_members = {}
            self.seen_members[name] = remember(start, self.p, value, without)
        return value

    cdef inline bint open(self, Py_ssize_t depth, byte closer) noexcept:
        """Enter an object or array, and say whether it holds anything."""
        self.p = skip_blanks(self.p + 1) if depth else NULL
        if self.p != NULL and self.p[0] == closer:
            self.p += 1
            return False
        return self.p != NULL

    cdef inline bint proceed(self, byte closer) noexcept:
        """Pass what follows a value, and say whether another comes."""
        if self.p == NULL:
            return False
        cdef const byte* p = skip_blanks(self.p)
        self.p = skip_blanks(p + 1) if p[0] == c',' else p + 1 if p[0] == closer else NULL
        return p[0] == c','

    cdef inline bint repeats(self, Seen seen) noexcept:
        """Whether the bytes at `p` are those of a remembered value. If so, they are passed."""
        cdef Py_ssize_t size = PyBytes_GET_SIZE(seen.data)
        if self.end - self.p < size or not same(self.p, PyBytes_AS_STRING(seen.data), size):
            return False
        self.p += size
        return True
