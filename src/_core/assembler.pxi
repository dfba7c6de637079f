# The state of one stream. A protocol's reader says what each frame means; this keeps the parts,
# enforces the limits and the lifecycle, and makes the events.
#
# Whatever its protocol's frames look like, a reader reduces them to the same few calls:
#
#     stream.start(id, model, created)           StreamStarted
#     part = stream.open(PartKind.TEXT, "text")  PartStarted
#     stream.append(part, "Hi")                  TextDelta
#     stream.close(part)                         PartEnded
#     stream.complete(StopReason.STOP, "stop")   StreamEnded
#
# Only `complete` makes a stream a success. Every ending closes the parts that are still open and
# drops the open calls, so no reader can leave a cut call looking whole. Calls are in `calls.pxi`.
#
# Two duties fall on each method here:
#
# - Whatever is kept is charged against `max_stream_bytes`. A reader reports the memory that it
#   holds itself with `reserve` or `keep_frame`.
# - Any change besides an append is recorded with `note`. The engine keeps its learned shapes only
#   while nothing else has changed, so a missing `note` would let a shape replay a stale decision.
#
# Text comes by two routes, from the reader's `append` and from a shape's replay. They meet in
# `receive`. In a translation, `emit` writes it straight to the part's template and makes no event.

cdef enum:
    MAX_UNKNOWN_TYPES = 64
    MAX_LOSSES = 256

# What a frame did besides appending text. Each method that changes anything must `note` it.
cdef enum Effect:
    NO_EFFECT
    TOLERATED  # a known quirk again, which can still mark a decision that reroutes other frames
    SET_UP  # what a repeat of the frame would find done: an id, a field's value, a text part
    CHANGED

cdef Py_ssize_t MAX_CHARGE = PY_SSIZE_T_MAX >> 20
cdef long long MAX_COUNT = 1_000_000_000_000_000_000

cdef object STOP = StopReason.STOP
cdef object STOP_FOR_TOOLS = StopReason.TOOL_CALLS


@cython.final
cdef class Assembler:
    cdef str protocol
    cdef str id
    cdef public str model
    cdef object created
    cdef list opened  # the parts, in a list that Python code cannot change
    cdef readonly list parts
    cdef readonly Usage usage
    cdef readonly list quirks
    cdef readonly list unknown_events
    cdef list native_events
    cdef dict losses
    cdef readonly dict native
    cdef readonly StreamEnded ending
    cdef ToolCall latest_call  # the one that most recently got a fragment
    cdef readonly bint started
    cdef public str suspicion  # what the error adds if the stream never starts
    cdef Stage stage
    cdef list events
    cdef bint events_lent  # the caller has been given that list
    # Two deltas take turns, since a caller's loop still holds the last one when it feeds again.
    cdef Delta odd_delta
    cdef Delta even_delta
    cdef bint is_odd
    cdef dict calls_by_id
    cdef Output output
    cdef readonly bint keep_text
    cdef Bounds limits
    cdef Py_ssize_t kept
    cdef Py_ssize_t announced_parts  # no call before this index still waits to be announced
    # What the caller knows of the request and its server, by which a reader judges the ending.
    cdef object known_limit  # the output limit, or a function that finds it
    cdef readonly bint states_stop_reason
    cdef readonly tuple failure_signs
    # A number that rises with each piece of content, and the part that got the latest piece.
    cdef readonly Py_ssize_t progress
    cdef Py_ssize_t latest_index
    # The frame that `mark_closing` was told of, and the progress at that time.
    cdef Py_ssize_t closing_offset
    cdef Py_ssize_t closing_progress
    cdef bint holds_to_end
    # About the frame being read.
    cdef readonly bytes frame
    cdef Py_ssize_t offset
    cdef Py_ssize_t appends
    cdef Py_ssize_t attachments  # of logprobs, which only a rule with `attached` can repeat
    cdef Part appended_to
    cdef Effect effect
    cdef object counted  # the usage object that it brought
    cdef bint asked_last_call

    def __cinit__(self, limits, bint keep_text, /):
        self.limits = bounds_of(limits)
        self.keep_text = keep_text
        self.opened = []
        self.parts = []
        self.quirks = []
        self.unknown_events = []
        self.native_events = []
        self.events = []
        self.native = {}
        self.usage = NO_USAGE
        self.frame = b""
        self.suspicion = ""
        self.states_stop_reason = True
        self.failure_signs = ()
        self.closing_progress = -1

    @property
    def output_limit(self):
        """The request's token limit, if known. Readers ask for it only once the reply stops."""
        if callable(self.known_limit):
            # Finding it means parsing the request, which is of no use without a count.
            if not self.usage.output_tokens:
                return None
            self.known_limit = self.known_limit()
        return self.known_limit

    @property
    def last_call(self):
        """The call that most recently got a fragment."""
        # Appends move it, so a shape whose frame was routed by it holds only while it stays.
        self.asked_last_call = True
        return self.latest_call

    def start(self, id, model, created, /):
        """Name the response. The first value of each field stands."""
        if self.id is None and isinstance(id, str) and id:
            self.id = id
            self.note(SET_UP)
        if self.model is None and isinstance(model, str) and model:
            self.model = model
            self.note(SET_UP)
        if self.created is None and is_time(created):
            self.created = int(created)
            self.note(SET_UP)
        self.begin()

    def open(self, kind, str raw_kind, native=None, Py_ssize_t choice=0, bint is_aside=False, /):
        """Open and return a part that is not a call.

        A native part shows that the call before it has ended, unless it `is_aside`: a thing that a
        server may write at any point of a call.
        """
        if kind is TOOL_CALL:
            raise TypeError("a call is opened with open_call()")
        cdef Part part = Part.__new__(Part)
        part.vouches = kind is NATIVE_KIND and not is_aside
        cdef PartStarted event = PartStarted.__new__(PartStarted)
        part.delta_type = <PyTypeObject*>DELTA_TYPES[kind]
        self.add(part, kind, choice)
        event.index = part.index
        event.kind = kind
        event.choice = choice
        event.raw_kind = part.raw_kind = raw_kind
        event.native = part.native = native
        self.events.append(event)
        return part

    def open_call(self, Py_ssize_t choice=0, bint free_form=False, /):
        return open_call(self, choice, free_form)

    def identify(self, ToolCall call not None, id, name, /):
        """Give a call its id, if it has none yet, and its name. Blank means no news."""
        self.check_own(call)
        identify(self, call, id, name)

    cpdef append(self, Part part, object text):
        """Add text to a part, or a fragment to a call."""
        self.check_own(part)
        if not isinstance(text, str):
            raise wrong_type("text", text)
        self.append_text(part, text)

    cdef inline int append_text(self, Part part, text) except -1:
        """Do as `append` does, for a part that is this assembler's and a text that is a string."""
        cdef const char* data
        cdef Py_ssize_t size
        if part.high_surrogate or not (PyUnicode_IS_ASCII(text) or has_utf8(text)):
            return self.append_with_surrogates(part, text)
        if PyUnicode_IS_ASCII(text):
            data, size = <const char*>PyUnicode_DATA(text), PyUnicode_GET_LENGTH(text)
        else:
            data = PyUnicode_AsUTF8AndSize(text, &size)
        self.appends += 1
        if self.appended_to is not part:
            self.appended_to = part
        return self.receive(part, <const byte*>data, size, text) if size else 0

    def restate(self, Part part not None, whole, /):
        """Take a part's whole value, adding what is new. False means that it contradicts."""
        self.check_own(part)
        if not isinstance(whole, str):
            raise wrong_type("text", whole)
        cdef Py_ssize_t known = part.size
        self.note(CHANGED)
        if whole is part.restated and known == part.restated_size:
            return True
        cdef bytes data = from_text(whole)
        cdef const byte* start = data
        if not data:
            return True
        if part.is_call:
            return restate_arguments(self, <ToolCall>part, data)
        if len(data) < known or not begins_with(start, len(data), &part.content):
            return False
        if len(data) > known:
            if start[known] & 0xC0 == 0x80:
                return False
            part.high_surrogate = 0
            is_all_new = not known and type(whole) is str
            self.receive(part, start + known, len(data) - known, whole if is_all_new else None)
        if self.keep_text:
            part.restated, part.restated_size = whole, len(data)
        return True

    def keep_digest(self, Part part not None, /):
        """Let `matches_digests` know a part's text from here on, if the text itself is not kept."""
        self.check_own(part)
        part.has_digest = True

    def close(self, Part part not None, /):
        self.check_own(part)
        self.end_part(part, COMPLETED)

    def abandon(self, Part part not None, /):
        """End a part that a limit has cut and that nobody should act on."""
        self.check_own(part)
        self.end_part(part, FAILED)

    def try_finish(self, ToolCall call not None, /):
        """Settle a call whose end has arrived, unless only what follows can vouch for it."""
        self.note(CHANGED)
        self.check_own(call)
        return settle(self, call, UNSURE)

    def finish(self, ToolCall call not None, bint cut, /):
        """Settle a call now. `cut` says that a limit or filter stopped the stream."""
        self.check_own(call)
        settle(self, call, MAYBE_CUT if cut else WHOLE)

    def drop(self, ToolCall call not None, str reason not None, /):
        """Drop a call, even a completed one: until the stream ends, a stop can revoke it."""
        self.check_own(call)
        if call.stage == COMPLETED and not is_final(self.stage):
            call.stage = RECEIVING
            call.arguments = None
        drop(self, call, FAILED, reason)

    def last_parts(self, Py_ssize_t choice, /):
        """The indexes of a choice's parts that no later part vouches for, should a limit come."""
        return last_parts(self, choice)

    def mark_closing(self, bint to_end=False, /):
        """Note that this frame calls something finished, which only the ending can prove.

        A relay that passes bytes untouched holds them from here until more content comes, or
        with `to_end` until the stream has ended.
        """
        if self.closing_progress != self.progress and not self.holds_to_end:
            self.closing_progress = self.progress
            self.closing_offset = self.offset
        self.holds_to_end |= to_end

    def annotate(self, Part part not None, annotation, /):
        self.retain(part, &part.annotation_json, dumps(annotation) + b",")
        self.report(AnnotationAdded(part.index, annotation))

    def add_logprobs(self, Part part not None, list logprobs not None, /):
        cdef LogprobsAdded event = LogprobsAdded.__new__(LogprobsAdded)
        cdef Py_ssize_t known = part.logprob_json.size
        if self.keep_text:
            part.store_entries(&part.logprob_json, logprobs)
            self.charge(part.logprob_json.size - known)
        event.index = part.index
        event.logprobs = logprobs
        self.attachments += 1
        if not self.appends:
            self.appended_to = part
        self.events.append(event)

    def add_audio(self, Part part not None, bytes data not None, /):
        self.retain(part, &part.audio_bytes, data)
        self.note_content(part)
        self.report(AudioDelta(part.index, data))

    def add_native_event(self, index, str type not None, data, /):
        self.report(NativeEvent(index, type, data))

    def add_unknown_event(self, index, str type not None, data, /):
        """Report an event that the reader does not know, and keep its frame."""
        self.add_native_event(index, type, data)
        if len(self.unknown_events) < MAX_UNKNOWN_TYPES and type[:128] not in self.unknown_events:
            self.unknown_events.append(type[:128])
        if self.keep_text:
            self.keep_frame()
            self.native_events.append(self.frame)

    cpdef keep_frame(self):
        """Count the current frame as kept, since a part holds on to what was parsed from it."""
        self.note(CHANGED)
        if self.keep_text:
            self.charge(len(self.frame) + 64)

    def keep_fields(self, dict fields not None, frozenset known not None, dict kept not None, /):
        """Keep the latest value of each field that is not `known` to have a neutral form.

        Return the values that were replaced, by name, or None.
        """
        cdef dict replaced = None
        for name, value in fields.items():
            if value is None or is_among(name, known):
                continue
            old = kept.get(name)
            if old is None or not same_value(old, value):
                self.charge(footprint(name, value) - footprint(name, old))
                kept[name] = value
                self.note(SET_UP)
                if old is not None:
                    replaced = replaced or {}
                    replaced[name] = old
        return replaced

    def reserve(self, Py_ssize_t size, bint repeatable=False, /):
        """Charge for memory that the reader keeps. This drops the shapes unless `repeatable`."""
        if not repeatable:
            # Before the first part, it is the reader's own state that is being built.
            self.note(CHANGED if self.opened else SET_UP)
        # No real size comes near this bound, which keeps the sum from overflowing.
        self.charge(max(-MAX_CHARGE, min(size, MAX_CHARGE)))

    cpdef quirk(self, str name):
        """Record that the server departed from its protocol in a known way."""
        self.note(TOLERATED)
        if name not in self.quirks:
            self.quirks.append(name)
            self.note(SET_UP)

    def lose(self, str path not None, str code not None, str detail not None, /):
        """Report something that arrived and that no event or part holds."""
        if self.losses is None:
            self.losses = {}
        # The bound keeps a stream of ever new fields from growing the report without end.
        path = path[:128] if len(self.losses) < MAX_LOSSES else "..."
        if (path, code) not in self.losses:
            self.losses[path, code] = Loss(path, code, detail)
            self.note(CHANGED)

    cdef inline tuple all_losses(self):
        return () if self.losses is None else tuple(self.losses.values())

    def count(self, input, output, cache_read, cache_write, reasoning, dict native not None, /):
        """Update the usage. The latest value of each field wins, but no zero replaces a count."""
        cdef Usage known = self.usage
        cdef Usage usage = Usage.__new__(Usage)
        usage.input_tokens = self.latest_count(input, known.input_tokens)
        usage.output_tokens = self.latest_count(output, known.output_tokens)
        usage.cache_read_tokens = self.latest_count(cache_read, known.cache_read_tokens)
        usage.cache_write_tokens = self.latest_count(cache_write, known.cache_write_tokens)
        usage.reasoning_tokens = self.latest_count(reasoning, known.reasoning_tokens)
        usage.cache_write_5m_tokens = known.cache_write_5m_tokens
        usage.cache_write_1h_tokens = known.cache_write_1h_tokens
        usage.web_searches = known.web_searches
        usage.native = native if known.native is None else merged(known.native, native, 256)
        if self.counted is not None and self.counted is not native:
            self.note(CHANGED)
        self.counted = native
        self.usage = usage

    def count_lifetimes(self, five_minutes, one_hour, /):
        """Set the cache writes by lifetime. A split that has nothing but zeros changes nothing."""
        five_minutes, one_hour = as_count(five_minutes), as_count(one_hour)
        if five_minutes or one_hour:
            self.usage = copy_usage(self.usage)
            self.usage.cache_write_5m_tokens = five_minutes
            self.usage.cache_write_1h_tokens = one_hour

    def count_searches(self, count, /):
        """Set the number of web searches, which is None if there was none."""
        count = as_count(count) or None
        if count != self.usage.web_searches:
            self.usage = copy_usage(self.usage)
            self.usage.web_searches = count

    def forget_counts(self):
        """Let the next usage stand alone, zeros and all."""
        self.usage = NO_USAGE
        self.note(CHANGED)

    cdef inline object latest_count(self, value, known):
        count = as_count(value)
        if count is None and value:
            self.lose("usage", "usage_detail", "a count is not a whole number")
        # Some servers end with a usage object that has zeros for what they stated at the start.
        return known if value is None or (known and count == 0) else count

    def complete(self, stop_reason, str raw_stop_reason, dict further_stops=None, /):
        """End the stream as the protocol says it should. Calls still open are dropped."""
        cdef Part part
        self.begin()
        self.end_parts(COMPLETED, "cut")
        if stop_reason is STOP:
            for part in self.opened:
                if part.is_call and part.stage == COMPLETED and not part.choice:
                    stop_reason = STOP_FOR_TOOLS
        self.end(COMPLETED)
        self.ending.stop_reason = stop_reason
        self.ending.raw_stop_reason = raw_stop_reason
        self.ending.further_stops = further_stops

    def fail(self, error, /):
        error.offset = self.offset
        self.abort(FAILED, error)

    def disconnect(self, error, /):
        """End a stream that has reached its last frame with no proof that the reply is whole."""
        error.offset = self.offset
        self.abort(DISCONNECTED, error)

    cdef inline void note_content(self, Part part) noexcept:
        """Record that a part got content, which may show that the call before it has ended."""
        if part.vouches:
            self.latest_index = part.index
        elif self.closing_progress == self.progress:
            self.closing_progress += 1  # White space proves nothing, so the frames stay held.
        self.progress += 1

    cdef inline int check_own(self, Part part) except -1:
        # A part made elsewhere has no delta type, and its index is no place in `opened`.
        cdef bint in_range = part is not None and 0 <= part.index < len(self.opened)
        if not in_range or self.opened[part.index] is not part:
            raise TypeError("the part was not opened by this assembler")
        return 0

    cdef inline void note(self, Effect effect) noexcept:
        if effect > self.effect:
            self.effect = effect

    cdef inline int report(self, event) except -1:
        self.note(CHANGED)
        self.events.append(event)
        return 0

    cdef inline list detach_events(self):
        cdef list events = self.events
        self.events = []
        return events

    cdef inline list take_events(self):
        """The waiting events. A list of one or none is only lent, so that it can be reused."""
        if len(self.events) > 1:
            return self.detach_events()
        self.events_lent = True
        return self.events

    cdef inline int reclaim_events(self) except -1:
        """Take back the lent list, or start a new one if the caller still holds it."""
        self.events_lent = False
        if not is_unshared(<PyObject*>self.events) or len(self.events) > 1:
            self.events = []
        elif self.events:
            first = PyList_GET_ITEM(self.events, 0)
            # Emptied in place, since `clear` would free the storage that the next event needs.
            Py_SET_SIZE(<PyVarObject*>self.events, 0)
            Py_XDECREF(first)
        return 0

    cdef inline void lift_limits(self) noexcept:
        # The last events must get out even when a limit is what ends the stream.
        self.limits.stream_bytes = self.limits.argument_bytes = self.limits.parts = 1 << 62

    cdef int abort(self, Stage stage, error) except -1:
        self.lift_limits()
        self.end_parts(stage, "stream_failed" if stage == FAILED else "stream_disconnected")
        self.end(stage)
        self.ending.error = error
        return 0

    cdef int begin(self) except -1:
        cdef StreamStarted event
        if not self.started:
            advance(&self.stage, RECEIVING)
            self.started = True
            event = StreamStarted.__new__(StreamStarted)
            event.id = self.id
            event.model = self.model
            event.created = self.created
            event.usage = self.usage
            event.protocol = self.protocol
            self.note(SET_UP)
            self.events.append(event)
        return 0

    cdef int end(self, Stage stage) except -1:
        cdef StreamEnded event = StreamEnded.__new__(StreamEnded)
        advance(&self.stage, stage)
        self.note(CHANGED)
        event.state = STATES[stage]
        event.usage = self.usage
        event.native = self.native
        event.losses = self.all_losses()
        self.ending = event
        self.events.append(event)
        return 0

    cdef int add(self, Part part, kind, Py_ssize_t choice) except -1:
        if len(self.opened) >= self.limits.parts:
            raise LimitExceeded("max_parts", self.limits.parts)
        self.begin()
        advance(&self.stage, RECEIVING)
        advance(&part.stage, RECEIVING)
        part.kind = kind
        part.index = len(self.opened)
        part.choice = choice
        self.opened.append(part)
        self.parts.append(part)
        if part.is_call or part.vouches:
            part.vouches = True
            self.note_content(part)
        self.note(CHANGED if part.is_call else SET_UP)
        return 0

    cdef int end_part(self, Part part, Stage stage) except -1:
        cdef PartEnded event = PartEnded.__new__(PartEnded)
        self.flush_surrogate(part)
        advance(&part.stage, stage)
        part.template = part.restated = None
        if not self.keep_text:
            with cython.critical_section(part):
                part.native = part.opaque = None
        self.note(CHANGED)
        event.index = part.index
        event.part = part
        self.events.append(event)
        return 0

    cdef int end_parts(self, Stage stage, str reason) except -1:
        cdef Part part
        for part in self.opened:
            if is_final(part.stage):
                continue
            if part.is_call:
                drop(self, <ToolCall>part, FAILED if stage == COMPLETED else stage, reason)
            else:
                self.end_part(part, stage)
        return 0

    cdef inline int charge(self, Py_ssize_t size) except -1:
        self.kept += size
        if self.kept > self.limits.stream_bytes:
            raise LimitExceeded("max_stream_bytes", self.limits.stream_bytes)
        return 0

    cdef int retain(self, Part part, Buffer* buffer, bytes data) except -1:
        if self.keep_text:
            self.charge(len(data))
            part.store(buffer, data)
        return 0

    cdef inline int receive(self, Part part, const byte* data, Py_ssize_t size, text) except -1:
        """Add UTF-8 text to a part, for the reader or for a shape, and send it on.

        `text` is the same bytes as a str, or PLAIN if they came with no escapes, or else None.
        """
        advance(&part.stage, RECEIVING)
        if not part.vouches:
            part.vouches = has_ink(data, size)
        self.note_content(part)
        if part.is_call:
            return receive_arguments(self, <ToolCall>part, data, size, text)
        if self.keep_text:
            self.charge(size)
            with cython.critical_section(part):
                push_token(&part.content, data, size)
        elif part.has_digest:
            add_to_digest(&part.digest, data, data + size, PY_SSIZE_T_MAX)
        part.size += size
        return self.emit(part, data, size, text)

    cdef inline int emit(self, Part part, const byte* data, Py_ssize_t size, text) except -1:
        # A delta may skip the encoder only while no earlier event is waiting for it.
        if self.output is not None and not self.events:
            if part.template_seen_at != self.output.reroutes:
                part.template_seen_at = self.output.reroutes
                part.template = self.output.templates.get(part.index)
            if part.template is not None:
                return part.template.send(data, size, text is PLAIN)
        return self.emit_event(part, data, size, text)

    cdef inline int emit_event(self, Part part, const byte* data, Py_ssize_t size, text) except -1:
        """Make a delta event, reusing the last but one if nobody else still holds it."""
        cdef PyTypeObject* kind = part.delta_type
        cdef PyObject* spare
        cdef Delta event
        self.is_odd = not self.is_odd
        spare = <PyObject*>self.odd_delta if self.is_odd else <PyObject*>self.even_delta
        if is_unshared(spare) and spare.ob_type == kind and size <= SCRATCH_BYTES:
            event = <Delta>spare
        else:
            event = self.new_delta(kind, size)
        event.index = part.index
        event.choice = part.choice
        event.text = to_text(data, size) if text is None or text is PLAIN else <str>text
        return append_in_place(self.events, event)

    cdef Delta new_delta(self, PyTypeObject* kind, Py_ssize_t size):
        """An empty delta, which is kept for another turn unless its text will be large."""
        cdef Delta event = <Delta>kind.tp_new(<type>kind, <PyObject*>NO_ARGUMENTS, NULL)
        if size <= SCRATCH_BYTES:
            if self.is_odd:
                self.odd_delta = event
            else:
                self.even_delta = event
        return event

    cdef int append_with_surrogates(self, Part part, str text) except -1:
        # Some servers cut text by UTF-16 units, and so split a character between two deltas.
        cdef bytes data
        self.note(CHANGED)
        self.appends += 2
        if part.high_surrogate:
            text = chr(part.high_surrogate) + text
            text = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")
            part.high_surrogate = 0
            self.quirk("split_surrogate_pair")
        if 0xD800 <= ord(text[len(text) - 1]) < 0xDC00:
            part.high_surrogate = text[len(text) - 1]
            text = text[:len(text) - 1]
        if text:
            data = from_text(text)
            self.receive(part, data, len(data), text)
        return 0

    cdef inline int flush_surrogate(self, Part part) except -1:
        cdef bytes data
        if part.high_surrogate:
            data = from_text(chr(part.high_surrogate))
            part.high_surrogate = 0
            self.receive(part, data, len(data), None)
        return 0


cdef tuple NO_ARGUMENTS = ()
cdef object PLAIN = object()


cdef bint has_utf8(text) except -1:
    """Whether a string is free of surrogates. If so, Python keeps its UTF-8 for the next use."""
    try:
        PyUnicode_AsUTF8AndSize(text, NULL)
    except UnicodeEncodeError:
        return False
    return True


cdef inline int append_in_place(list values, value) except -1:
    """Append to a list that no other thread has. `append` would resize one that is half empty."""
    cdef Py_ssize_t size = len(values)
    if size == (<PyListObject*>values).allocated:
        values.append(value)
    else:
        Py_INCREF(value)
        PyList_SET_ITEM(values, size, value)
        Py_SET_SIZE(<PyVarObject*>values, size + 1)
    return 0


cdef inline bint is_unshared(PyObject* value) noexcept:
    """Whether only we hold an object, so that it can be used again, as `zip` does its tuple."""
    return not CYTHON_COMPILING_IN_CPYTHON_FREETHREADING and Py_REFCNT(value) == 1


cpdef object as_count(value):
    """A count, also from 5.0 or "5". Anything else is unknown."""
    cdef int overflow
    if type(value) is str and 0 < len(value) < 19 and value.isascii() and value.isdigit():
        return int(value)
    if type(value) is float and value.is_integer():
        value = int(value)
    if type(value) is not int:
        return None
    # An integer that does not fit comes back as -1.
    return value if 0 <= PyLong_AsLongLongAndOverflow(value, &overflow) < MAX_COUNT else None


cdef inline bint is_time(value) except -1:
    """Whether a value can be a time in seconds. Comparing an int with a float would be slow."""
    if type(value) is int:
        return as_count(value) is not None
    return type(value) is float and 0 <= <double>value < 1e18


cdef dict merged(dict known, dict latest, Py_ssize_t room):
    """Two usage objects as one. `room` stops ever new keys from growing it without end."""
    cdef bint keeps_known = len(known) < room
    cdef dict both = known.copy() if keeps_known else {}
    for key, value in latest.items():
        old = known.get(key)
        if keeps_known and old is value and old is not None:
            continue
        if room and type(old) is dict and type(value) is dict:
            value = merged(old, value, room // 8)
        elif value is None or (type(old) in (int, float, str) and old and as_count(value) == 0):
            value = old
        both[key] = value
    return both


cdef Py_ssize_t footprint(name, value) except -1:
    """The approximate memory that a kept field takes, in bytes."""
    if value is None:
        return 0
    return 256 + len(name) + len(value if isinstance(value, str) else dumps(value))
