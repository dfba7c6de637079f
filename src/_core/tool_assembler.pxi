# The assembler's handling of calls, for people who have a decoder of their own.

@cython.final
cdef class ToolArgumentAssembler(Exclusive):
    """Joins argument fragments into calls. A key is any label: a call id, a block index.

    Each method returns the events that it caused. Passing a limit raises LimitExceeded, and
    drops every open call.
    """

    cdef Assembler assembler
    cdef dict by_key
    # Fragments come in runs for one call, so the latest key spares most of them a lookup.
    cdef object fed_key
    cdef ToolCall fed_call

    def __cinit__(self, *positional, response_id=None, limits=None, **unknown):
        refuse_arguments(self, positional, unknown)
        self.assembler = Assembler(limits, True)
        self.assembler.start(response_id, None, None)
        self.assembler.events.clear()
        self.by_key = {}

    @property
    def calls(self):
        """The completed calls, in the order they were started."""
        return [call for call in self.assembler.opened if call.state is State.COMPLETED]

    @property
    def dropped_calls(self):
        return [call for call in self.assembler.opened if call.reason and not call.duplicate]

    @property
    def quirks(self):
        return list(self.assembler.quirks)

    def start(self, key, *, id=None, name=None, free_form=False):
        """Open a call, or give the open call under this key its id or name."""
        cdef ToolCall call
        if not all([label is None or isinstance(label, str) for label in (id, name)]):
            raise TypeError("a call's id and name must be strings")
        self.enter()
        try:
            call = self.by_key.get(key)
            if call is None or is_final(call.stage):
                call = self.by_key[key] = open_call(self.assembler, 0, free_form)
                self.fed_call = None
            identify(self.assembler, call, id, name)
            if call.size:
                send_arguments(self.assembler, call, None, 0)
            return self.assembler.take_events()
        except MalformedReply as error:
            raise MalformedReply(f"start() came after the stream's end: {error}") from None
        except LimitExceeded as error:
            self.refuse(error)
        finally:
            leave(self)

    def feed(self, key, fragment, /):
        """Add a fragment of text. An unseen key opens a call."""
        if not isinstance(fragment, str):
            raise TypeError(f"a fragment must be a string, not {type(fragment).__name__}")
        self.enter()
        try:
            if key is not self.fed_key or self.fed_call is None or is_final(self.fed_call.stage):
                self.turn_to(key, fragment)
            self.append(fragment)
            return self.assembler.take_events()
        finally:
            leave(self)

    def finish(self, key, /):
        """The call's end has arrived. An empty call still waits for `close` to vouch for it."""
        self.enter()
        try:
            settle(self.assembler, self.call_at(key, "finish"), UNSURE)
            return self.assembler.take_events()
        except LimitExceeded as error:
            self.refuse(error)
        finally:
            leave(self)

    def discard(self, key, /):
        """Drop the call under this key, unless it has already ended."""
        self.enter()
        try:
            drop(self.assembler, self.call_at(key, "discard"), FAILED, "discarded")
            return self.assembler.take_events()
        finally:
            leave(self)

    def close(self, state, *, cut=False):
        """End the stream in `state`. After a token limit, `cut` drops the last call."""
        cdef Stage stage = stage_of(state)
        cdef ToolCall call
        if not is_final(stage):
            raise ValueError(f"a stream cannot end as {state}")
        self.enter()
        try:
            if not is_final(self.assembler.stage):
                if stage == COMPLETED:
                    last = last_parts(self.assembler, 0) if cut else ()
                    for call in self.assembler.opened:
                        if call.index in last:
                            self.assembler.drop(call, "cut")
                        settle(self.assembler, call, MAYBE_CUT if cut else WHOLE)
                self.assembler.end_parts(stage, f"stream_{STATES[stage]}")
                advance(&self.assembler.stage, stage)
            return self.assembler.take_events()
        except LimitExceeded as error:
            self.refuse(error)
        finally:
            leave(self)

    cdef inline int enter(self) except -1:
        """Take the assembler for one call, and with it the list that the last call lent out."""
        enter(self)
        if self.assembler.events_lent:
            try:
                self.assembler.reclaim_events()
            except BaseException:
                leave(self)
                raise
        return 0

    cdef int turn_to(self, key, fragment) except -1:
        """Make the call under a key the one that is fed, after opening it if the key is unseen."""
        cdef ToolCall call = self.by_key.get(key)
        try:
            if call is None:
                call = self.by_key[key] = open_call(self.assembler, 0, False)
            if fragment:
                advance(&call.stage, RECEIVING)
        except MalformedReply as error:
            raise MalformedReply(f"feed() came after its call or stream ended: {error}") from None
        except LimitExceeded as error:
            self.refuse(error)
        self.fed_call = call
        self.fed_key = key
        return 0

    cdef inline int append(self, fragment) except -1:
        """Add a fragment to the call that is fed. If that raises, the stream fails."""
        cdef bint is_added = False
        try:
            self.assembler.append_text(self.fed_call, fragment)
            is_added = True
        finally:  # `except` would have every fragment pay for saving the exception state.
            if not is_added:
                self.fail()
        return 0

    cdef ToolCall call_at(self, key, str method):
        if key not in self.by_key:
            raise KeyError(f"{method}() got the key {key!r}, under which no call was started")
        return self.by_key[key]

    cdef int fail(self) except -1:
        self.assembler.end_parts(FAILED, "stream_failed")
        self.assembler.stage = FAILED
        return 0

    cdef int refuse(self, error) except -1:
        self.fail()
        raise error
