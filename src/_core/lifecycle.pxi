# The one table of legal changes of state, for a stream and for each of its parts.

cdef enum Stage:
    CREATED
    RECEIVING
    COMPLETED
    FAILED
    DISCONNECTED

cdef tuple STATES = tuple(State)

TRANSITIONS = {
    State.CREATED: (State.RECEIVING, State.FAILED, State.DISCONNECTED),
    State.RECEIVING: (State.RECEIVING, State.COMPLETED, State.FAILED, State.DISCONNECTED),
    State.COMPLETED: (),
    State.FAILED: (),
    State.DISCONNECTED: (),
}

cdef bint[5][5] LEGAL
LEGAL = [[target in TRANSITIONS[source] for target in STATES] for source in STATES]


cdef inline bint is_final(Stage stage) noexcept:
    return stage >= COMPLETED


cdef inline int advance(Stage* stage, Stage target) except -1:
    if not LEGAL[<int>stage[0]][<int>target]:
        raise_illegal(stage[0], target)
    stage[0] = target
    return 0


cdef int raise_illegal(Stage stage, Stage target) except -1:
    raise MalformedReply(f"what is {STATES[stage]} cannot become {STATES[target]}")


cdef Stage stage_of(state) except *:
    return <Stage><int>STATES.index(state if state in STATES else State(state))
