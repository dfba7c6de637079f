# The life of a tool call: when it is announced, which text may leave, and how it is settled.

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
    cdef list holders
    for value in (id, name):
        if value is not None and not isinstance(value, str):
            raise TypeError(f"a call's id and name must be strings, not {type(value).__name__}")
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
        holders = assembler.calls_by_id.setdefault((call.choice, id), [])
        if holders:
            call.id_is_reused = True
            call.twins = holders.copy()
        holders.append(call)
    return 0


cdef inline int receive_arguments(
    Assembler assembler, ToolCall call, const byte* data, Py_ssize_t size, text
) except -1:
    if assembler.latest_call is not call:
        assembler.latest_call = call
    if not call.free_form and call.nesting.opener:
        if call.chain.total or call.nesting.closed or begins_with(data, size, &call.content):
            if set_aside(assembler, call, data, size):
                return 0
    store_arguments(assembler, call, data, size)
    return send_arguments(assembler, call, text, size)


cdef bint set_aside(
    Assembler assembler, ToolCall call, const byte* data, Py_ssize_t size
) except -1:
    """Deal with a fragment that may be a restatement. False leaves it to be appended."""
    cdef Chain* chain = &call.chain
    cdef const byte* first = skip_space(data, data + size)
    if not call.sent and is_empty_object(&call.content, &call.nesting):
        if first < data + size and first[0] == c'{':
            assembler.quirk("arguments_placeholder")
            forget_arguments(call)
        return False
    if begins_with(data, size, &chain.latest if chain.total else &call.content):
        check_size(assembler, size)
        assembler.charge(size - chain.latest.size + sizeof(size))
        extend_chain(chain, data, size)
        check_nesting(assembler, &chain.nesting)
        return True
    if chain.total:
        break_chain(assembler, call)
    return False


cdef int break_chain(Assembler assembler, ToolCall call) except -1:
    cdef Py_ssize_t known = call.size
    check_size(assembler, known + call.chain.total)
    assembler.charge(call.chain.total)
    with cython.critical_section(call):
        spell_out(&call.chain, &call.content)
    release_chain(&call.chain)
    call.size = call.content.size
    follow(&call.nesting, call.content.data + known, call.size - known)
    return 0


cdef void forget_arguments(ToolCall call) noexcept:
    call.size = call.content.size = call.compared = 0
    memset(&call.nesting, 0, sizeof(Nesting))
    release_chain(&call.chain)


cdef int replace_arguments(Assembler assembler, ToolCall call, bytes data) except -1:
    """Swap in a text that begins with all that has been sent."""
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
        push(&call.content, data, size)
    call.size += size
    if not call.free_form:
        follow(&call.nesting, data, size)
        check_nesting(assembler, &call.nesting)
    return 0


cdef inline int send_arguments(
    Assembler assembler, ToolCall call, text, Py_ssize_t text_size
) except -1:
    """Send the text that no later fragment can take back. `text` is the latest fragment."""
    cdef Py_ssize_t start = call.sent
    cdef Py_ssize_t stop = call.nesting.surplus_at or call.size
    if not start:
        if not call.free_form and call.nesting.opener != c'{':
            return 0
        if not call.id or not call.name or (call.twins and may_be_replay(assembler, call)):
            return 0
        if not announce_earlier(assembler, call, False):
            return 0
        announce(assembler, call)
        if is_empty_object(&call.content, &call.nesting):
            return 0
    if stop > start:
        call.sent = stop
        if stop != call.size or stop - start != text_size:
            text = None
        assembler.emit(call, call.content.data + start, stop - start, text)
    return 0


cdef bint may_be_replay(Assembler assembler, ToolCall call) except -1:
    """Rule out the twins that this call has come to differ from, and say whether any is left."""
    cdef ToolCall twin
    cdef Py_ssize_t at, shared
    cdef list left = []
    if is_empty_object(&call.content, &call.nesting):
        return True
    for twin in call.twins:
        at = call.compared
        shared = min(call.size, twin.content.size)
        # Many long calls with one id would take quadratic time, so comparing counts as cost.
        assembler.charge(max(0, shared - at) // 8)
        while at < shared and call.content.data[at] == twin.content.data[at]:
            at += 1
        if twin.name != call.name:
            continue
        if at >= shared:
            left.append(twin)
        elif not call.free_form and not differs_in_value(assembler, call, twin, at):
            call.compared = 1 << 62
            return True
    call.compared = max(call.compared, call.size)
    call.twins = left
    return len(left) > 0


cdef bint differs_in_value(
    Assembler assembler, ToolCall call, ToolCall twin, Py_ssize_t at
) except -1:
    """False means spacing, escapes or the order of keys, which only parsed values can judge."""
    cdef Nesting before
    cdef const byte* text = call.content.data
    cdef byte ours = text[at], theirs = twin.content.data[at]
    cdef Py_ssize_t escape_size = min(at, 5)
    assembler.charge(at // 8)
    memset(&before, 0, sizeof(before))
    follow(&before, text, at)
    if not before.in_string:
        return is_digit(ours) and is_digit(theirs)
    if ours == c'\\' or theirs == c'\\' or memchr(text + at - escape_size, c'\\', escape_size):
        return False
    return before.mark == c':'


cdef bint announce_earlier(Assembler assembler, ToolCall call, bint cannot_wait) except -1:
    """Clients run calls in the order they hear of them, so no call may overtake another."""
    cdef ToolCall earlier
    while assembler.announced_parts < call.index:
        part = assembler.parts[assembler.announced_parts]
        if (<Part>part).is_call and not is_final((<Part>part).stage):
            earlier = <ToolCall>part
            if earlier.name and not earlier.twins and (earlier.id or cannot_wait):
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
    cdef uint64_t digest = 0xCBF29CE484222325
    cdef byte c
    if call.id and not call.id_is_reused:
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
    call.id_is_reused = False
    call.twins = None
    return 0


cdef bint restate_arguments(Assembler assembler, ToolCall call, bytes whole) except -1:
    cdef const byte* data = whole
    cdef Py_ssize_t size = len(whole)
    cdef Py_ssize_t known = call.size
    cdef Py_ssize_t surplus_at = call.nesting.surplus_at
    if size == known and not call.chain.total and same(data, call.content.data, size):
        return True
    advance(&call.stage, RECEIVING)
    if surplus_at and only_repeats(&call.content, surplus_at):
        known = surplus_at
    elif not call.sent and (
        not call.free_form and not call.nesting.opener
        or is_empty_object(&call.content, &call.nesting)
    ):
        known = 0
    if size >= known and same(data, call.content.data, known):
        if not call.chain.total or extends_chain(call, whole):
            call.high_surrogate = 0
            replace_arguments(assembler, call, whole)
            send_arguments(assembler, call, None, 0)
            return True
    if call.free_form:
        return False
    value = parse_arguments(data, size)
    return value is not NOT_JSON and same_value(value, parse_arguments(call.content.data, known))


cdef bint extends_chain(ToolCall call, bytes whole) except -1:
    """Whether a text continues either reading of the chain: restated or concatenated."""
    if begins_with(whole, len(whole), &call.chain.latest):
        return True
    return call.size + call.chain.total <= len(whole) and whole.startswith(concatenation(call))


cdef bytes concatenation(ToolCall call):
    cdef Buffer text = Buffer(NULL, 0, 0)
    try:
        push(&text, call.content.data, call.size)
        spell_out(&call.chain, &text)
        return to_bytes(text.data, text.size)
    finally:
        release(&text)


cdef bint resolve_chain(Assembler assembler, ToolCall call, Confidence confidence) except -1:
    """Choose between the two readings. False means that a cut could explain the restated one."""
    cdef bytes joined
    if not call.nesting.closed and call.size + call.chain.total <= assembler.limits.argument_bytes:
        joined = concatenation(call)
        if parse_arguments(joined, len(joined)) is not NOT_JSON:
            replace_arguments(assembler, call, joined)
            return True
        if confidence != WHOLE and stops_short(joined):
            return False
    assembler.quirk("arguments_resent" if call.nesting.closed else "arguments_cumulative")
    replace_arguments(assembler, call, to_bytes(call.chain.latest.data, call.chain.latest.size))
    return True


cdef bint settle(Assembler assembler, ToolCall call, Confidence confidence) except -1:
    """Complete or drop a call. False means that it was left open."""
    cdef bint doubtful = False
    if is_final(call.stage):
        return True
    assembler.flush_surrogate(call)
    if call.free_form:
        value = call.text
        doubtful = confidence == MAYBE_CUT or not value
    elif call.chain.total and not resolve_chain(assembler, call, confidence):
        value = NOT_JSON
        doubtful = True
    else:
        if call.nesting.surplus_at and only_repeats(&call.content, call.nesting.surplus_at):
            assembler.quirk("arguments_resent")
            replace_arguments(assembler, call, to_bytes(call.content.data, call.nesting.surplus_at))
        value = parse_arguments(call.content.data, call.size) if call.nesting.opener else None
        doubtful = value is None or (confidence == MAYBE_CUT and value == {})
    if confidence == UNSURE and (doubtful or not call.name):
        return False
    if confidence == MAYBE_CUT and (doubtful or value is NOT_JSON):
        return drop(assembler, call, FAILED, "cut")
    if value is NOT_JSON:
        return drop(assembler, call, FAILED, "invalid_json")
    if not (call.free_form or value is None or type(value) is dict):
        return drop(assembler, call, FAILED, "not_an_object")
    if not call.name:
        return drop(assembler, call, FAILED, "missing_name")
    if value is None:
        if call.nesting.opener:
            assembler.quirk("arguments_null")
        value = {}
        replace_arguments(assembler, call, b"{}")
    return complete_call(assembler, call, value)


cdef bint complete_call(Assembler assembler, ToolCall call, value) except -1:
    cdef ToolCall twin
    cdef ToolCallCompleted event
    cdef Py_ssize_t start = call.sent
    assembler.note(CHANGED)
    for twin in call.twins or ():
        assembler.charge(call.size // 8)
        if (twin.name, twin.namespace) == (call.name, call.namespace) and (
            same_value(twin.arguments, value)
            or (twin.size == call.size and begins_with(twin.content.data, twin.size, &call.content))
        ):
            assembler.quirk("call_repeated")
            advance(&call.stage, FAILED)
            call.reason = "duplicate"
            return True
    announce_earlier(assembler, call, True)
    announce(assembler, call)
    if call.size > start:
        call.sent = call.size
        assembler.emit(call, call.content.data + start, call.size - start, None)
    advance(&call.stage, COMPLETED)
    call.arguments = value
    call.lane = call.twins = None
    event = ToolCallCompleted.__new__(ToolCallCompleted)
    event.index = call.index
    event.call = call
    assembler.events.append(event)
    return True


cdef bint same_value(left, right) except -1:
    # Python holds that true equals 1, and JSON does not.
    if left != right:
        return False
    ours, theirs = dumps(left), dumps(right)
    return (
        ours.count(b"true") == theirs.count(b"true")
        and ours.count(b"false") == theirs.count(b"false")
    )


cdef bint drop(Assembler assembler, ToolCall call, Stage stage, str reason) except -1:
    if is_final(call.stage):
        return True
    with cython.critical_section(call):
        # The raw text keeps what was set aside, in its shortest telling.
        push(&call.content, call.chain.latest.data, call.chain.latest.size)
    if call.high_surrogate:
        call.store(&call.content, from_text(chr(call.high_surrogate)))
    call.size = call.content.size
    release_chain(&call.chain)
    ensure_id(assembler, call)
    advance(&call.stage, stage)
    call.reason = reason
    call.lane = call.twins = None
    assembler.note(CHANGED)
    assembler.events.append(ToolCallDropped(call.index, call))
    return True
