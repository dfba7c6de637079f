# The life of a tool call: when it is announced, which text may leave, and how it is settled.
#
# A call's arguments should be the concatenation of its fragments. Servers also send these:
#
#     {"a":      {"a":1}      each fragment restates all that came before it
#     {"a":1}    {"a":1}      the whole object comes again at the end
#     {}         {"a":1}      a placeholder opens every call
#
# They may also replay a whole call under the same id, or give different calls one id. A delta that
# has left cannot be taken back, and a client may run whatever it is given. Three rules follow.
#
# Announcing. A call is announced once it has an id and a name and its object has opened, or else as
# it completes. It waits while it may be the replay of an earlier call, and never overtakes one.
#
# Sending. Only text that no later fragment can change leaves as a delta. A fragment that may be a
# restatement is set aside. At the call's end, plain concatenation wins if it is valid JSON, and the
# latest restatement otherwise.
#
# Settling. A call completes only if it has a name and its arguments are one JSON object, or are
# free-form text. Empty arguments and free-form text look the same whether they are whole or cut, so
# the reader states its `Confidence`, and a call that a cut could explain waits or is dropped.

cdef enum Confidence:
    WHOLE  # the model is known to have finished the call
    UNSURE  # its end has arrived, but a limit may have forced that end
    MAYBE_CUT  # a limit or filter stopped the stream


cdef ToolCall open_call(Assembler assembler, Py_ssize_t choice, bint free_form):
    cdef ToolCall call = ToolCall.__new__(ToolCall)
    call.is_call = True
    call.free_form = free_form
    call.id = call.name = ""
    call.delta_type = <PyTypeObject*>ArgumentsDelta
    assembler.add(call, TOOL_CALL, choice)
    assembler.latest_call = call
    return call


cdef int identify(Assembler assembler, ToolCall call, id, name) except -1:
    """Give a call its id, if it has none, and its name. Note an id that another call has."""
    for value in (id, name):
        if value is not None and not isinstance(value, str):
            raise wrong_type("call id or name", value)
    assembler.latest_call = call
    if is_final(call.stage):
        return 0
    if name and name != call.name and not name.isspace():
        assembler.charge(len(name))
        with cython.critical_section(call):
            call.name = name
        assembler.note(CHANGED)
    if id and not call.id and not id.isspace():
        assembler.charge(len(id))
        with cython.critical_section(call):
            call.id = id
        assembler.note(CHANGED)
        if assembler.calls_by_id is None:
            assembler.calls_by_id = {}
        holder = assembler.calls_by_id.setdefault((call.choice, id), call)
        if holder is not call:
            if type(holder) is ToolCall:
                holder = assembler.calls_by_id[call.choice, id] = SharedId(holder)
            call.shared_id = holder
            call.originals = holder.add(call)
    return 0


cdef inline int receive_arguments(
    Assembler assembler, ToolCall call, const byte* data, Py_ssize_t size, text
) except -1:
    if assembler.latest_call is not call:
        assembler.latest_call = call
    if not call.free_form and call.nesting.opener:
        if (
            call.prefixes is not None
            or call.nesting.closed
            or begins_with(data, size, &call.content)
        ):
            if set_aside(assembler, call, data, size):
                return 0
    store_arguments(assembler, call, data, size)
    return send_arguments(assembler, call, text, size)


cdef bint set_aside(
    Assembler assembler, ToolCall call, const byte* data, Py_ssize_t size
) except -1:
    """Hold back a fragment that may be a restatement. False means that it is to be appended."""
    cdef bytes fragment = to_bytes(data, size)
    cdef bytes latest = b"" if call.prefixes is None else call.prefixes.latest
    # Some servers open every call with `{}`, and then send the real object.
    if not call.sent and is_empty_object(&call.nesting):
        if fragment.lstrip().startswith(b"{"):
            assembler.quirk("arguments_placeholder")
            forget_arguments(call)
        return False
    if fragment.startswith(latest) if latest else begins_with(data, size, &call.content):
        check_size(assembler, size)
        assembler.charge(size - len(latest) + sizeof(size))
        if not latest:
            call.prefixes = GrowingPrefixes()
            memset(&call.prefix_nesting, 0, sizeof(Nesting))
        call.prefixes.add(fragment)
        track_nesting(&call.prefix_nesting, data + len(latest), size - len(latest))
        check_nesting(assembler, &call.prefix_nesting)
        return True
    if latest:
        check_size(assembler, call.size + call.prefixes.total)
        fragment = call.prefixes.concatenated()
        call.prefixes = None
        store_arguments(assembler, call, fragment, len(fragment))
    return False


cdef void forget_arguments(ToolCall call) noexcept:
    call.size = call.content.size = call.compared = 0
    memset(&call.nesting, 0, sizeof(Nesting))
    call.prefixes = None


cdef int replace_arguments(Assembler assembler, ToolCall call, bytes data) except -1:
    """Replace a call's text by one that begins with all that has been sent."""
    check_size(assembler, len(data))
    assembler.kept -= call.size
    forget_arguments(call)
    return store_arguments(assembler, call, data, len(data))


cdef inline int check_size(Assembler assembler, Py_ssize_t size) except -1:
    if size > assembler.limits.argument_bytes:
        raise LimitExceeded("max_argument_bytes", assembler.limits.argument_bytes)
    return 0


cdef inline int check_nesting(Assembler assembler, Nesting* nesting) except -1:
    if nesting.deepest > assembler.limits.json_depth:
        raise LimitExceeded("max_json_depth", assembler.limits.json_depth)
    return 0


cdef inline int store_arguments(
    Assembler assembler, ToolCall call, const byte* data, Py_ssize_t size
) except -1:
    check_size(assembler, call.size + size)
    assembler.charge(size)
    with cython.critical_section(call):
        push_token(&call.content, data, size)
    call.size += size
    if not call.free_form:
        track_nesting(&call.nesting, data, size)
        check_nesting(assembler, &call.nesting)
    return 0


cdef inline int send_arguments(
    Assembler assembler, ToolCall call, text, Py_ssize_t text_size
) except -1:
    """Send the text that no later fragment can take back. `text` is the latest fragment."""
    cdef Py_ssize_t start = call.sent
    cdef Py_ssize_t stop = call.nesting.trailing_at or call.size
    if not start and not begin_sending(assembler, call):
        return 0
    if stop > start:
        call.sent = stop
        if stop != call.size or stop - start != text_size:
            text = None
        assembler.emit(call, call.content.data + start, stop - start, text)
    return 0


cdef bint begin_sending(Assembler assembler, ToolCall call) except -1:
    """Announce a call if it is ready, and return whether its first text may leave."""
    if not call.free_form and call.nesting.opener != c'{':
        return False
    if not call.id or not call.name or (call.originals and may_be_replay(call)):
        return False
    if not announce_earlier(assembler, call, False):
        return False
    announce(assembler, call)
    return not is_empty_object(&call.nesting)  # which may be a placeholder


cdef bint may_be_replay(ToolCall call) except -1:
    """Rule out the originals that this call has come to differ from, and say if any is left."""
    cdef ToolCall original
    cdef Py_ssize_t at, shared
    cdef list left = []
    if is_empty_object(&call.nesting) or len(call.originals) > MAX_COMPARED_CALLS:
        return True
    for original in call.originals:
        if original.name != call.name:
            continue
        at = call.compared
        shared = min(call.size, original.content.size)
        while at < shared and call.content.data[at] == original.content.data[at]:
            at += 1
        if at >= shared:
            left.append(original)
        elif not call.free_form and not differs_in_value(call, original, at):
            call.compared = 1 << 62  # bytes can tell no more, so the call waits for its end
            return True
    call.compared = max(call.compared, call.size)
    call.originals = left
    return len(left) > 0


cdef bint differs_in_value(ToolCall call, ToolCall original, Py_ssize_t at) noexcept:
    """Whether the first difference between two calls' texts, at `at`, is surely one of value.

    False means that it may be spacing, an escape or the order of keys, which only the parsed values
    can judge.
    """
    cdef Nesting before
    cdef const byte* text = call.content.data
    cdef byte ours = text[at], theirs = original.content.data[at]
    cdef Py_ssize_t escape_size = min(at, 5)
    memset(&before, 0, sizeof(before))
    track_nesting(&before, text, at)
    if not before.in_string:
        return is_digit(ours) and is_digit(theirs)
    if ours == c'\\' or theirs == c'\\' or memchr(text + at - escape_size, c'\\', escape_size):
        return False
    return before.mark == c':'


cdef bint announce_earlier(Assembler assembler, ToolCall call, bint cannot_wait) except -1:
    """Announce the calls before this one. False means that one is not ready, so this waits.

    Clients run calls in the order in which they hear of them, so no call may overtake another. With
    `cannot_wait`, an earlier call gets a made-up id, or is passed over if it has no name or may be
    a replay.
    """
    cdef ToolCall earlier
    while assembler.announced_parts < call.index:
        part = assembler.opened[assembler.announced_parts]
        if (<Part>part).is_call and not is_final((<Part>part).stage):
            earlier = <ToolCall>part
            if earlier.name and not earlier.originals and (earlier.id or cannot_wait):
                announce(assembler, earlier)
            elif not cannot_wait:
                return False
        assembler.announced_parts += 1
    return True


cdef int announce(Assembler assembler, ToolCall call) except -1:
    cdef ToolCallStarted event
    if call.announced:
        return 0
    ensure_id(assembler, call)
    call.announced = True
    event = ToolCallStarted.__new__(ToolCallStarted)
    event.index = call.index
    event.id = call.id
    event.name = call.name
    event.namespace = call.namespace
    event.free_form = call.free_form
    event.choice = call.choice
    event.native = call.native
    assembler.events.append(event)
    return 0


cdef int ensure_id(Assembler assembler, ToolCall call) except -1:
    """Make up an id for a call that has none, or that has another call's."""
    cdef uint64_t digest = 0xCBF29CE484222325
    cdef byte c
    if call.id and call.shared_id is None:
        return 0
    assembler.quirk("call_id_reused" if call.id else "call_id_missing")
    # FNV-1a: equal bytes must give equal ids, in any process.
    origin = assembler.id or f"{assembler.created}/{call.name}/{call.text[:4096]}"
    for c in from_text(f"{origin}/{call.index}"):
        digest = (digest ^ c) * <uint64_t>0x100000001B3
    minted = f"call_{digest:016x}"
    while assembler.calls_by_id and (call.choice, minted) in assembler.calls_by_id:
        minted += "x"
    with cython.critical_section(call):
        call.id = minted
    assembler.note(CHANGED)
    call.shared_id = call.originals = None
    return 0


cdef bint restate_arguments(Assembler assembler, ToolCall call, bytes whole) except -1:
    """Take a call's whole text. False means that it contradicts the fragments."""
    cdef const byte* data = whole
    cdef Py_ssize_t size = len(whole)
    cdef Py_ssize_t known = call.size
    if size == known and call.prefixes is None and same(data, call.content.data, size):
        return True
    advance(&call.stage, RECEIVING)
    # Short restatements of a long text would take quadratic time, so rereading it counts as cost.
    assembler.charge(max(0, known - size))
    known = binding_size(call)
    if size >= known and same(data, call.content.data, known):
        if call.prefixes is None or call.prefixes.lead_to(whole, call.read(&call.content)):
            call.high_surrogate = 0
            replace_arguments(assembler, call, whole)
            send_arguments(assembler, call, None, 0)
            return True
    if call.free_form:
        return False
    # A server may write the same value again with other spacing or another order of keys.
    value = parse_arguments(data, size, exact_loads)
    streamed = parse_arguments(call.content.data, known, exact_loads)
    return value is not NOT_JSON and same_value(value, streamed)


cdef Py_ssize_t binding_size(ToolCall call) except -1:
    """How much of a call's text a restatement must repeat: no resent copy, and no placeholder."""
    cdef Py_ssize_t trailing_at = call.nesting.trailing_at
    cdef bint only_blanks = not call.free_form and not call.nesting.opener
    if trailing_at and only_repeats(call.read(&call.content), trailing_at):
        return trailing_at
    if not call.sent and (only_blanks or is_empty_object(&call.nesting)):
        return 0
    return call.size


cdef bint resolve_prefixes(Assembler assembler, ToolCall call, Confidence confidence) except -1:
    """Take the fragments that were set aside as a concatenation, or else as restatements.

    Returns False, and takes neither, if they may be a concatenation that was cut.
    """
    cdef bytes joined
    prefixes = call.prefixes
    if not call.nesting.closed and call.size + prefixes.total <= assembler.limits.argument_bytes:
        joined = call.read(&call.content) + prefixes.concatenated()
        if parse_arguments(joined, len(joined), plain_loads) is not NOT_JSON:
            replace_arguments(assembler, call, joined)
            return True
        if confidence != WHOLE and stops_short(joined):
            return False
    assembler.quirk("arguments_resent" if call.nesting.closed else "arguments_cumulative")
    replace_arguments(assembler, call, prefixes.latest)
    return True


cdef bint has_ink(const byte* text, Py_ssize_t size) noexcept:
    """Whether a text has more than white space."""
    cdef Py_ssize_t at
    for at in range(size):
        if text[at] > c' ':
            return True
    return False


cdef set last_parts(Assembler assembler, Py_ssize_t choice):
    """The indexes of the parts that a token limit may have cut, however whole they look.

    A server that meets the limit inside a call may close the JSON itself. So only a later part
    proves that a call had ended, and a blank one or a possible replay proves nothing. Where calls
    are interleaved, the one that got the last fragment is in doubt too.
    """
    cdef Part part
    cdef set indexes = {assembler.latest_index}
    for part in reversed(assembler.opened):
        if part.choice != choice:
            continue
        indexes.add(part.index)
        if part.is_call:
            if not ((<ToolCall>part).originals or (<ToolCall>part).reason == "duplicate"):
                break
        elif part.vouches:
            break
    return indexes


cdef bint settle(Assembler assembler, ToolCall call, Confidence confidence) except -1:
    """Complete or drop a call. False means that it was left open."""
    cdef bint doubtful = False  # a cut could have left the same text
    if is_final(call.stage):
        return True
    assembler.flush_surrogate(call)
    if confidence == UNSURE and not call.name:
        return False
    value = final_value(assembler, call, confidence, &doubtful)
    if confidence == UNSURE and doubtful:
        return False
    if confidence == MAYBE_CUT and (doubtful or value is NOT_JSON):
        return drop(assembler, call, FAILED, "cut")
    return complete_if_valid(assembler, call, value)


cdef object final_value(Assembler assembler, ToolCall call, Confidence confidence, bint* doubtful):
    """The value of a call's text: None if it is blank or null, and NOT_JSON if it is invalid.

    Sets `doubtful` if a cut could have left the same text.
    """
    cdef Py_ssize_t trailing_at
    if call.free_form:  # no syntax shows that it is whole
        value = call.text
        doubtful[0] = confidence == MAYBE_CUT or not value
        return value
    if call.prefixes is not None and not resolve_prefixes(assembler, call, confidence):
        doubtful[0] = True
        return NOT_JSON
    trailing_at = call.nesting.trailing_at
    if trailing_at and only_repeats(call.read(&call.content), trailing_at):
        assembler.quirk("arguments_resent")
        replace_arguments(assembler, call, to_bytes(call.content.data, trailing_at))
    value = None
    if call.nesting.opener:
        # Users get plain floats, which any library takes. The raw text has every digit.
        value = parse_arguments(call.content.data, call.size, plain_loads)
    doubtful[0] = value is None or (confidence == MAYBE_CUT and value == {})
    return value


cdef bint complete_if_valid(Assembler assembler, ToolCall call, value) except -1:
    """Complete a call that was not cut, or drop it for its arguments or its lack of a name."""
    if value is NOT_JSON:
        return drop(assembler, call, FAILED, "invalid_json")
    if not (call.free_form or value is None or type(value) is dict):
        return drop(assembler, call, FAILED, "not_an_object")
    if not call.name:
        return drop(assembler, call, FAILED, "missing_name")
    if value is None:  # a call of a tool with no parameters may come as nothing, or as null
        if call.nesting.opener:
            assembler.quirk("arguments_null")
        value = {}
        replace_arguments(assembler, call, b"{}")
    return complete_call(assembler, call, value)


cdef bint complete_call(Assembler assembler, ToolCall call, value) except -1:
    """Complete a valid call and send the rest of its text. A replay ends with no event."""
    cdef ToolCallCompleted event
    cdef Py_ssize_t start = call.sent
    assembler.note(CHANGED)
    if call.shared_id is not None and not call.announced and call.shared_id.is_replay(call):
        assembler.quirk("call_repeated")
        advance(&call.stage, FAILED)
        call.reason = "duplicate"
        call.shared_id = call.originals = None
        return True
    announce_earlier(assembler, call, True)
    announce(assembler, call)
    if call.size > start:
        call.sent = call.size
        assembler.emit(call, call.content.data + start, call.size - start, None)
    advance(&call.stage, COMPLETED)
    call.arguments = value
    call.template = call.originals = None
    event = ToolCallCompleted.__new__(ToolCallCompleted)
    event.index = call.index
    event.call = call
    assembler.events.append(event)
    return True


cdef bint drop(Assembler assembler, ToolCall call, Stage stage, str reason) except -1:
    """End an open call as one that must not run."""
    if is_final(call.stage):
        return True
    if call.prefixes is not None:
        # The raw text keeps what was set aside, in its shortest form.
        call.store(&call.content, call.prefixes.latest)
    if call.high_surrogate:
        call.store(&call.content, from_text(chr(call.high_surrogate)))
    call.size = call.content.size
    call.prefixes = None
    ensure_id(assembler, call)
    advance(&call.stage, stage)
    call.reason = reason
    call.template = call.originals = None
    assembler.note(CHANGED)
    assembler.events.append(ToolCallDropped(call.index, call))
    return True
