# From chunks to events: try the learned shapes, and give every other frame to the reader.
#
# A reader is a protocol's decoder in plain Python, which tells the assembler what a frame means.
# Parsing a frame and calling Python costs many times what the rest does, and nearly every frame of
# a long reply is the one before it with other text:
#
#     data: {"index":0,"delta":{"text":"Hel"}}
#     data: {"index":0,"delta":{"text":"lo"}}
#
# So a frame takes the first of three routes that is open to it:
#
# 1. `replay_wire` matches a shape against the bytes where they lie in the chunk.
# 2. `read_frame` has the frame's lines collected, and tries the shapes on its data. That serves a
#    frame which is split between chunks, or has lines that a shape does not hold.
# 3. `interpret` parses the frame and calls the reader. `update_shapes` then learns the frame or
#    drops the shapes, and says why the first two routes always give what this one would.
#
# A body that begins with `{`, `[` or `<` is no event stream. It is collected, and read at its end
# as a whole response, an error or a web page. The exception is a JSON array for a reader that
# `reads_arrays`: each member is a frame, and is read as soon as it has arrived.
#
# Nothing that an upstream sends raises. `reject` turns a malformed frame or a passed limit into a
# failed stream, and `finish` disconnects a stream that its reader has not completed.

cdef enum Body:
    UNKNOWN
    EVENT_STREAM
    DOCUMENT  # one JSON value in place of events
    MARKUP
    ARRAY  # a JSON array of frames

cdef enum:
    MARKUP_BYTES = 4096  # enough of a web page to hold its title

cdef StreamEnded NOT_ENDED = StreamEnded(State.RECEIVING)


cdef bint is_inert(ShapeRule rule, payload, event) except -1:
    """Whether a frame that changed nothing in the assembler changed nothing in the reader."""
    if rule is not None:
        return not rule.text_paths
    return payload is None or is_heartbeat(payload, event)


cdef inline bint may_follow_in_array(byte last, byte mark) noexcept:
    """Whether `mark` may come next in an array. `{` stands for a whole member, and 0 for none."""
    if last == c'{':
        return mark == c',' or mark == c']'
    return mark == (c'{' if last else c'[') and last != c']'


cdef inline str event_name(Span name):
    cdef const byte* end = name.data + name.size
    if not name.size:
        return ""
    if name.size <= MAX_NAME_BYTES and skip_plain(name.data, end) == end:
        return shared_name(name.data, name.size)
    return field_text(name.data, name.size)


@cython.trashcan(True)
cdef class Engine(Exclusive):
    """Reads the bytes of one stream into its assembler. `feeding.pxi` has the two subclasses."""
    cdef Assembler assembler
    cdef object reader
    cdef object read
    cdef EventTable table  # stands in for `read`, if the reader has one
    cdef PayloadBuilder builder  # None when the cache is off
    cdef object sink
    cdef Framing framing
    cdef Body body
    cdef Buffer scratch
    cdef bytes lone_chunk  # a whole response while it has come in one piece, which needs no copy
    cdef Nesting member  # of an array's member, while it arrives
    cdef byte array_mark  # the last byte that was read between an array's members
    cdef list shapes  # the most recent match first; None when the cache is off
    cdef Py_ssize_t captures
    cdef bint noted_trailing_bytes
    cdef bint saw_stray_lines

    def __dealloc__(self):
        release_framing(&self.framing)
        release(&self.scratch)

    def _attach(self, reader_type, limits, bint keep_text, bint use_shapes, /):
        if self.assembler is not None:
            raise TypeError(f"a {type(self).__name__} cannot be initialised twice")
        self.assembler = Assembler.__new__(Assembler, limits, keep_text)
        self.framing.max_frame_bytes = self.assembler.limits.frame_bytes
        self.framing.tolerant = True
        if use_shapes:
            self.shapes = []
            self.builder = PayloadBuilder.__new__(PayloadBuilder)
        self.use_reader(reader_type(self.assembler))

    def _expect(self, output_limit, bint states_stop_reason, tuple failure_signs not None, /):
        """Take what the caller knows of the request and its server, before the first byte.

        `output_limit` may be a function that returns it, unless a relay needs `_closing_offset`.
        """
        self.enter()
        self.assembler.known_limit = output_limit
        self.assembler.states_stop_reason = states_stop_reason
        self.assembler.failure_signs = failure_signs
        leave(self)

    def _amended(self, payload, /):
        """A frame held from `_closing_offset`, made to claim only what is proven, or None."""
        self.enter()
        try:
            return self.reader.amended(payload)
        finally:
            leave(self)

    @property
    def _closing_offset(self):
        """The offset of the frames that call something finished before it is proven, or None."""
        cdef Assembler assembler = self.assembler
        if assembler is None:
            return None
        is_held = assembler.holds_to_end or assembler.closing_progress == assembler.progress
        return assembler.closing_offset if is_held else None

    def _result_fields(self):
        """The fields of a Result, in order, with all that the shapes have captured applied."""
        cdef Assembler assembler = self.assembler
        cdef StreamEnded ending
        self.enter()
        try:
            self.flush_or_reject()
            ending = assembler.ending or NOT_ENDED
            return (
                STATES[assembler.stage], self.reader.protocol, assembler.id, assembler.model,
                assembler.created, assembler.opened[:], ending.stop_reason, ending.raw_stop_reason,
                assembler.usage, ending.error, assembler.quirks[:], assembler.unknown_events[:],
                assembler.native.copy(), assembler.native_events[:], ending.further_stops,
                assembler.keep_text, assembler.all_losses(),
            )
        finally:
            leave(self)

    @property
    def state(self):
        """The stream's state, without the cost of building a result."""
        return STATES[CREATED if self.assembler is None else self.assembler.stage]

    cdef inline int use_reader(self, reader) except -1:
        self.reader = reader
        table = getattr(reader, "event_table", None)
        self.table = table if type(table) is EventTable else None
        self.read = reader.read if self.table is None else None
        if self.builder is not None:
            self.builder.table = self.table
        self.assembler.protocol = reader.protocol
        # A detected protocol is known only once its reader has read the first frame.
        for event in self.assembler.events:
            if type(event) is StreamStarted:
                (<StreamStarted>event).protocol = self.assembler.protocol
        return 0

    cdef inline int enter(self) except -1:
        if self.assembler is None:
            raise TypeError(f"this {type(self).__name__} was not initialised")
        enter(self)
        if self.assembler.events_lent:
            self.assembler.reclaim_events()
        return 0

    cdef inline int run(self, bytes chunk) except -1:
        cdef Framing* framing = &self.framing
        begin_chunk(framing, chunk)
        try:
            if self.body == EVENT_STREAM:
                self.read_frames()
            elif not is_final(self.assembler.stage):
                self.read_other_body(chunk)
        except BaseException as error:
            self.reject(error)
        if self.assembler.stage == COMPLETED and not self.noted_trailing_bytes:
            if skip_space(framing.cursor, framing.end) < framing.end:
                self.noted_trailing_bytes = True
                self.assembler.quirk("bytes_after_end")
        return 0

    cdef inline int read_frames(self) except -1:
        cdef Framing* framing = &self.framing
        cdef Assembler assembler = self.assembler
        cdef Match found
        self.prepare(&found)
        while framing.cursor < framing.end and not is_final(assembler.stage):
            if framing.in_frame or not self.shapes or not self.replay_wire(&found):
                if not next_frame(framing):
                    break
                self.read_frame()
                clear_frame(framing)
            if self.sink is not None and assembler.events:
                self.drain()
        return 0

    cdef int drain(self) except -1:
        """Hand the waiting events to the sink. An exception there fails the stream."""
        try:
            self.sink(self.assembler.detach_events(), self.assembler.protocol)
        except BaseException as error:
            self.interrupt(error)
            raise
        return 0

    cdef inline void prepare(self, Match* found) noexcept:
        found.scratch = &self.scratch
        found.makes_text = self.sink is None

    cdef inline bint replay_wire(self, Match* found) except -1:
        """Replay the frame at the cursor if a shape matches it, and say whether one did."""
        cdef Framing* framing = &self.framing
        cdef Shape shape
        cdef const byte* stop
        cdef const byte* end = framing.end
        cdef Py_ssize_t i
        if end - framing.cursor > framing.max_frame_bytes:
            end = framing.cursor + framing.max_frame_bytes
        for i in range(len(self.shapes)):
            shape = <Shape>self.shapes[i]
            stop = shape.match_wire(framing.cursor, end, found)
            if stop != NULL and shape.applies(self.assembler, found, framing.cursor, stop):
                framing.frame_offset = position(framing)
                framing.cursor = stop
                self.replay(shape, i, found)
                return True
        return False

    cdef inline int replay(self, Shape shape, Py_ssize_t rank, Match* found) except -1:
        """Do what the reader did for the shape at `rank`, with the values that were `found`."""
        cdef Span text = found.text.utf8
        if rank:
            self.shapes[rank] = self.shapes[0]
            self.shapes[0] = shape
        if found.captured.size:
            # A zero does not replace a count, so a capture with other zeros cannot stand for it.
            if shape.captured_zeros != found.zeros:
                shape.captured_zeros = found.zeros
                self.flush_captures()
            shape.captured.size = 0
            push(&shape.captured, found.captured.data, found.captured.size)
            self.captures += 1
            shape.captured_at = self.captures
        string = None
        if text.size:
            if found.makes_text:
                string = string_text(&found.text)
            elif shape.restates:
                string = token_text(text.data, text.size)
            elif text.size == found.written.size:  # Every escape is longer than its character.
                string = PLAIN
            self.assembler.receive(shape.part, text.data, text.size, string)
        recycle(&self.scratch)
        if found.attached.size:
            value = fast_loads(to_bytes(found.attached.data, found.attached.size))
            if shape.restates:
                self.reader.read_restated(shape.part, value, string)
            else:
                self.reader.read_attached(shape.part, value)
        if self.assembler.effect > TOLERATED:
            self.drop_shapes()
        return 0

    cdef int drop_shapes(self) except -1:
        self.flush_captures()
        self.assembler.effect = NO_EFFECT
        if self.shapes:
            self.shapes.clear()
        return 0

    cdef int flush_captures(self) except -1:
        """Give the reader the last usage object that each shape has captured, oldest first.

        Some servers put the usage in every frame, where only the last one counts. So a replay only
        copies it, and it is parsed here, before anything else can look at the counts.
        """
        cdef Shape shape
        cdef list pending
        if not self.captures:
            return 0
        pending = []
        self.captures = 0
        for shape in self.shapes:
            if shape.captured.size:
                data = to_bytes(shape.captured.data, shape.captured.size)
                pending.append((shape.captured_at, data))
                shape.captured.size = 0
        pending.sort()
        for _, data in pending:
            self.assembler.counted = None
            self.reader.read_captured(parse(data))
        return 0

    cdef int read_frame(self) except -1:
        cdef Framing* framing = &self.framing
        cdef Assembler assembler = self.assembler
        cdef Span data = framing.data.value
        cdef Match found
        cdef Py_ssize_t i
        assembler.offset = framing.frame_offset
        if framing.padded:
            assembler.quirk("field_padded")
        if framing.unknown.size:
            self.saw_stray_lines = True
            self.flush_captures()
            self.reader.read_fields(to_bytes(framing.unknown.data, framing.unknown.size))
        if assembler.effect > TOLERATED:
            self.drop_shapes()
        if not framing.data.present or is_final(assembler.stage):
            return 0
        if self.shapes:
            self.prepare(&found)
            for i in range(len(self.shapes)):
                shape = <Shape>self.shapes[i]
                if shape.match_frame(framing.event.value, data, &found):
                    if shape.applies(assembler, &found, data.data, data.data + data.size):
                        return self.replay(shape, i, &found)
        recycle(&self.scratch)
        return self.interpret(data)

    cdef inline int interpret(self, Span data) except -1:
        """Parse a frame that no shape has matched, give it to the reader and learn from that."""
        cdef Assembler assembler = self.assembler
        self.flush_captures()
        assembler.frame = to_bytes(data.data, data.size)
        assembler.appends = assembler.attachments = 0
        assembler.effect = NO_EFFECT
        assembler.asked_last_call = False
        assembler.counted = None
        last_call = assembler.latest_call
        payload = None
        if self.builder is not None:
            payload = self.builder.build(assembler.frame, assembler.limits.json_depth)
        if payload is None:
            check_depth(data.data, data.size, assembler.limits.json_depth)
            payload = self.parse_object()
        event = event_name(self.framing.event.value)
        if payload is None:
            outcome = self.reader.read_text(assembler.frame.strip(), event)
        elif self.table is not None:
            outcome = self.table.read(self.reader, <dict>payload, event)
        else:
            outcome = self.read(payload, event)
        assembler.frame = b""
        if outcome is not None and not isinstance(outcome, ShapeRule):
            self.use_reader(outcome)
        elif self.shapes is not None:
            self.update_shapes(<ShapeRule>outcome, payload, event, last_call)
        return 0

    cdef inline object parse_object(self):
        """The current frame's JSON object, or None if its data is anything else."""
        cdef bytes data = self.assembler.frame
        cdef const byte* start = data
        # The check spares sentinels the cost of an exception. Bytes always end in a zero.
        if skip_space(start, start + len(data))[0] != c'{':
            return None
        try:
            return parse_rounding(data, getattr(self.reader, "rounded", None))
        except ValueError:
            return None

    cdef inline int update_shapes(self, ShapeRule rule, payload, event, last_call) except -1:
        """Drop the shapes that the frame just read may have outdated, and learn it if possible.

        The shapes are sound while this holds: each does to a frame that matches it just what the
        reader would do now. What the reader does depends only on the frame and on the state of
        the stream, which is the assembler's and the reader's own.

        It holds for a new shape because the reader vouches for it. By returning a rule, the reader
        says that this frame, sent again with other values in the rule's holes, would only add
        those to the same part. All other bytes must be equal, so they cannot mean anything else.
        The assembler's record of the frame checks that claim, in `only_added` and `may_learn`.

        It goes on holding because every other change of state drops all the shapes. The assembler
        notes its own changes in `effect`. It cannot see the reader's, so a frame with no rule
        counts as a change unless it is a heartbeat or holds no object. A frame that set something
        up drops the older shapes and may still be learned, since its repeat finds that done.

        An append changes state too, and readers look at that state in two ways: which call got
        the last fragment, and whether a call's JSON has closed. `Shape.applies` tests both on each
        match. If a replay has a further effect, `replay` drops the shapes.

        Dropping is always safe, as it only sends the next frame to the reader.
        """
        cdef Assembler assembler = self.assembler
        if not self.only_added(rule, payload):
            return self.drop_shapes()
        if not assembler.appends and (not assembler.attachments or rule.text_paths):
            # There is nothing to learn. The shapes stay only if the frame did nothing at all.
            if not self.shapes or assembler.effect == SET_UP or not is_inert(rule, payload, event):
                self.drop_shapes()
            return 0
        if rule is None or assembler.effect:
            self.drop_shapes()
        if rule is not None and payload is not None and self.may_learn(rule, last_call):
            self.learn(rule)
        return 0

    cdef inline bint only_added(self, ShapeRule rule, payload) except -1:
        """Whether the frame did at most one append, and the logprobs and usage of its rule."""
        cdef Assembler assembler = self.assembler
        if assembler.effect == CHANGED or assembler.appends > 1:
            return False
        if assembler.attachments and not (rule is not None and rule.attached_depth):
            return False
        if assembler.counted is None:
            return True
        if not assembler.appends or rule is None:
            return False
        return rule.captures(payload, assembler.counted)

    cdef inline bint may_learn(self, ShapeRule rule, last_call) except -1:
        """Whether a shape could repeat the frame. `last_call` was the latest call before it."""
        cdef Assembler assembler = self.assembler
        if assembler.asked_last_call and assembler.appended_to is not last_call:
            return False  # the frame moved the last call, so its repeat might be routed elsewhere
        if assembler.appends and not rule.text_paths:
            return False
        if self.framing.data.value.size > MAX_BUILT_BYTES:
            return False  # such a frame is a whole reply, so scanning it for holes would not pay
        return rule.attached_depth < assembler.limits.json_depth

    cdef inline int learn(self, ShapeRule rule) except -1:
        """Put the current frame's shape first, if it can be cut into one."""
        cdef Assembler assembler = self.assembler
        cdef Shape shape = learn_shape(
            &self.framing, rule, assembler.appended_to, assembler.counted is not None
        )
        if shape is None:
            return 0
        self.builder.forget()  # a long run of deltas should not keep an earlier frame alive
        shape.follows_last_call = assembler.asked_last_call
        if rule.attached_depth:
            room = assembler.limits.json_depth - rule.attached_depth
            shape.attached_room = min(room, <Py_ssize_t>MAX_WALK_DEPTH)
        self.shapes.insert(0, shape)
        if len(self.shapes) > MAX_SHAPES:
            self.shapes.pop()
        return 0

    cdef int read_other_body(self, bytes chunk) except -1:
        """Find out from its first bytes what the body is, and collect one that has no events."""
        cdef Framing* framing = &self.framing
        cdef const byte* p = framing.cursor
        cdef const char* bom = b"\xef\xbb\xbf"
        cdef Py_ssize_t at = position(framing)
        if self.body == UNKNOWN:
            while p < framing.end and (is_space(p[0]) or (at < 3 and p[0] == <byte>bom[at])):
                p += 1
                at += 1
            if p == framing.end or p[0] not in b"{[<":
                if p < framing.end:
                    self.body = EVENT_STREAM
                return self.read_frames()
            self.body = MARKUP if p[0] == c'<' else DOCUMENT
            if p[0] == c'[' and getattr(self.reader, "reads_arrays", False):
                self.body = ARRAY
            framing.frame_offset = at
        if self.body == ARRAY:
            framing.cursor = p
            return self.read_array()
        framing.cursor = framing.end
        if self.body == MARKUP:
            push(&self.scratch, p, min(framing.end - p, MARKUP_BYTES - self.scratch.size))
            if self.scratch.size == MARKUP_BYTES:
                self.end_other_body()
        else:
            self.collect_document(chunk, p)
        return 0

    cdef int collect_document(self, bytes chunk, const byte* start) except -1:
        """Keep the current chunk, from `start` on, as the next piece of a whole response."""
        cdef Framing* framing = &self.framing
        if self.lone_chunk is not None:
            push_bytes(&self.scratch, self.lone_chunk)
            self.lone_chunk = None
        if self.scratch.size + (framing.end - start) > framing.max_frame_bytes:
            raise LimitExceeded("max_frame_bytes", framing.max_frame_bytes)
        if self.scratch.size or start != framing.chunk:
            return push(&self.scratch, start, framing.end - start)
        self.lone_chunk = chunk
        return 0

    cdef int read_array(self) except -1:
        """Read as much of a JSON array of objects as the chunk has."""
        cdef Framing* framing = &self.framing
        while not is_final(self.assembler.stage):
            if not self.member.size:
                framing.cursor = skip_space(framing.cursor, framing.end)
                framing.frame_offset = position(framing)
            if framing.cursor == framing.end:
                break
            if self.member.size:
                self.collect_member()
                continue
            if not may_follow_in_array(self.array_mark, framing.cursor[0]):
                raise MalformedReply("the body is not a JSON array of objects")
            self.array_mark = framing.cursor[0]
            if self.array_mark == c'{':
                self.collect_member()
            else:
                framing.cursor += 1
            if self.sink is not None and self.assembler.events:
                self.drain()
        return 0

    cdef int collect_member(self) except -1:
        """Take what the chunk has of an array's member, and read that member if it is whole."""
        cdef Framing* framing = &self.framing
        cdef Assembler assembler = self.assembler
        cdef Py_ssize_t size = framing.end - framing.cursor
        track_nesting(&self.member, framing.cursor, size)
        if self.member.trailing_at:
            size = self.member.trailing_at - self.scratch.size
        if self.scratch.size + size > framing.max_frame_bytes:
            raise LimitExceeded("max_frame_bytes", framing.max_frame_bytes)
        push(&self.scratch, framing.cursor, size)
        framing.cursor += size
        if not self.member.closed:
            return 0
        memset(&self.member, 0, sizeof(Nesting))
        check_depth(self.scratch.data, self.scratch.size, assembler.limits.json_depth)
        assembler.offset = framing.frame_offset
        assembler.frame = to_bytes(self.scratch.data, self.scratch.size)
        self.scratch.size = 0
        payload = self.parse_object()
        if payload is None:
            raise MalformedReply("a member of the array is not valid JSON")
        reader = self.reader.read_member(payload)
        if reader is not None:
            self.use_reader(reader)
        return 0

    cdef int end_other_body(self) except -1:
        """Read a collected body. JSON that was cut off is left unread, and so disconnects."""
        cdef Assembler assembler = self.assembler
        assembler.offset = self.framing.frame_offset
        assembler.frame = self.lone_chunk or to_bytes(self.scratch.data, self.scratch.size)
        payload = None
        if self.body == MARKUP:
            payload = assembler.frame
        elif self.builder is not None:
            payload = self.builder.build_document(assembler.frame, assembler.limits.json_depth)
        if payload is None:
            check_depth(assembler.frame, len(assembler.frame), assembler.limits.json_depth)
            try:
                payload = parse_rounding(assembler.frame, getattr(self.reader, "rounded", None))
            except ValueError:
                if stops_short(assembler.frame):
                    return 0
                payload = assembler.frame
        # The frame limit bounds a whole response, so its parts need not each be charged for it.
        assembler.frame = b""
        return self.read_document(payload)

    cdef int read_document(self, payload) except -1:
        reader = self.reader.read_document(payload)
        if reader is not None:
            self.use_reader(reader)
        return 0

    cdef bint end_frames(self) except -1:
        """Read an unterminated last frame if it is whole, and say whether the end was clean."""
        cdef Framing* framing = &self.framing
        read_held_line(framing)
        if framing.data.present:
            data = to_bytes(framing.data.value.data, framing.data.value.size)
            check_depth(data, len(data), self.assembler.limits.json_depth)
            self.assembler.frame = data
            if self.parse_object() is None and not self.reader.is_sentinel(data.strip()):
                framing.data.present = False
        self.read_frame()
        return framing.data.present or not framing.frame_bytes

    cdef int finish(self, error) except -1:
        """End the input. `error` is the transport's, if it broke."""
        cdef Assembler assembler = self.assembler
        cdef bint clean = error is None
        if not is_final(assembler.stage):
            try:
                if self.body in (DOCUMENT, MARKUP):
                    self.end_other_body()
                elif self.body == ARRAY:
                    clean &= self.array_mark == c']'
                elif self.framing.in_frame:
                    clean &= self.end_frames()
                self.flush_captures()
                if not is_final(assembler.stage):
                    (self.reader.read_end if clean else self.reader.read_cut)()
            except BaseException as failure:
                self.reject(failure)
        if not is_final(assembler.stage):
            only_text = self.saw_stray_lines and not assembler.started
            cause = disconnected(error, position(&self.framing), only_text)
            if assembler.suspicion and not assembler.started:
                cause.message += assembler.suspicion
            assembler.abort(DISCONNECTED, cause)
        self.release()
        return 0

    cdef int abandon(self, error) except -1:
        """Fail the stream with an `ErrorInfo`, after keeping all that has arrived."""
        if not isinstance(error, ErrorInfo):
            raise TypeError(f"fail() takes an ErrorInfo, not {type(error).__name__}")
        self.flush_or_reject()
        if not is_final(self.assembler.stage):
            self.assembler.lift_limits()
            self.reader.read_cut()
            self.assembler.abort(FAILED, error)
        self.release()
        return 0

    cdef int flush_or_reject(self) except -1:
        try:
            self.flush_captures()
        except BaseException as error:
            self.reject(error)
        return 0

    cdef int reject(self, error) except -1:
        """Fail the stream for what the upstream sent. Any other exception also passes on."""
        if isinstance(error, (MalformedReply, LimitExceeded)):
            return self.abandon(unreadable(error, self.framing.frame_offset))
        self.interrupt(error)
        raise error

    cdef int interrupt(self, error) except -1:
        """Fail the stream for an exception of ours or the caller's, even if it had completed."""
        cdef Assembler assembler = self.assembler
        self.release()
        if assembler.stage == COMPLETED:
            # Its last events may never have reached anyone, so this overrides the lifecycle.
            assembler.stage = RECEIVING
            assembler.events = [e for e in assembler.events if e is not assembler.ending]
        if not is_final(assembler.stage):
            try:
                assembler.abort(FAILED, interrupted(error, self.framing.frame_offset))
            finally:
                assembler.stage = FAILED
        return 0

    cdef void release(self) noexcept:
        release_framing(&self.framing)
        release(&self.scratch)
        self.shapes = self.builder = self.lone_chunk = None
        self.captures = 0
        self.assembler.frame = b""
