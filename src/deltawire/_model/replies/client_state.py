"""How an issuer's opaque state is handed to a client, which must bring it back."""

from deltawire._core import Part
from deltawire._model.envelopes import DROPPED, MARK, seal, unseal
from deltawire._model.replies.context import ReplyContext
from deltawire._model.replies.decoder import Json


def names_upstream(context: ReplyContext) -> bool:
    """Whether the issuer is one upstream among several, and not just the source protocol."""
    return context.issuer is not None and context.issuer != context.source


def tag(context: ReplyContext, state: Json) -> str | None:
    """Seal state of the client's own protocol, if it must return to a named upstream."""
    if context.is_native and context.issuer is not None and names_upstream(context):
        return seal(context.issuer, context.target, state)
    return None


def unsigned_tag(context: ReplyContext) -> str | None:
    """An envelope with no state, which says whose unsigned reasoning the visible text is."""
    if context.issuer is not None and names_upstream(context):
        return seal(context.issuer, context.source or context.target, {})
    return None


def carry(context: ReplyContext, part: Part, call_id: str | None = None) -> Json | str | None:
    """A part's opaque state: as native JSON if the client may hold that, or else sealed.

    An empty `opaque` says that the part had state, which was dropped when its text was changed.
    """
    state: Json | None = part.opaque
    if not state:
        return None if state is None else DROPPED
    if call_id is not None:
        state = {"call_id": call_id, "fields": state}
    if context.is_native and not names_upstream(context) and context.format.is_state(state):
        return state
    # State that comes back to its own protocol leaves its envelope, unless it must return to a
    # named upstream by the way that it came.
    if context.issuer is None and (inner := _envelope_in(state)) and (envelope := unseal(inner)):
        is_home = envelope.issuer == envelope.protocol == context.target
        if is_home and context.format.is_state(envelope.state):
            return envelope.state
    source = context.source or context.target
    return seal(context.issuer or source, source, state)


def _envelope_in(state: Json | list[object]) -> str | None:
    for child in state.values() if isinstance(state, dict) else state:
        if type(child) is str:
            if child.startswith(MARK):
                return child
        elif child and isinstance(child, (dict, list)) and (found := _envelope_in(child)):
            return found
    return None
