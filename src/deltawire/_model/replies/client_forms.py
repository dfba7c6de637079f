r"""The forms in which a client is given opaque state and tool calls.

Opaque state, such as a signature, must come back in the next request, and must go to its issuer
alone. A client of the same protocol gets it as it is, unless the upstream is one of several.
Otherwise it is sealed in an envelope (see `_model/envelopes.py`).

A call must look as the client declared its tool. Converting the request may have renamed the tool
or its ids, or have wrapped a free-form tool in a function, so that the upstream sends:

    {"name": "apply_patch", "arguments": "{\"input\": \"*** Begin Patch\"}"}

`restore_call` and `arguments_text` undo that, and the client gets a free-form call with the text
`*** Begin Patch`.
"""

from dataclasses import dataclass
from typing import Any

from deltawire._base.enums import Json
from deltawire._base.exact_json import exact_loads
from deltawire._core import Part, ToolCall, ToolCallStarted, dumps
from deltawire._model.envelopes import DROPPED, MARK, seal, unseal
from deltawire._model.replies.context import ReplyContext, Untranslatable


def names_upstream(context: ReplyContext) -> bool:
    """Whether the issuer is one upstream among several, and not just the source protocol."""
    return context.issuer is not None and context.issuer != context.source


def tag(context: ReplyContext, state: Json) -> str | None:
    """Seal state of the client's own protocol for a named upstream. With none, return None."""
    if context.is_native and context.issuer is not None and names_upstream(context):
        return seal(context.issuer, context.target, state)
    return None


def unsigned_tag(context: ReplyContext, raw_kind: str | None) -> str | None:
    """An envelope with no state, which says whose unsigned reasoning the visible text is.

    Chat servers have two names for reasoning, and may read only the one that they write. So the
    envelope also notes the rarer name.
    """
    if context.issuer is not None and names_upstream(context):
        label = raw_kind if raw_kind == "reasoning" else None
        return seal(context.issuer, context.source or context.target, {}, label)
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
    """The first envelope among the strings of some state, at any depth."""
    for child in state.values() if isinstance(state, dict) else state:
        if type(child) is str:
            if child.startswith(MARK):
                return child
        elif child and isinstance(child, (dict, list)) and (found := _envelope_in(child)):
            return found
    return None


# The one field of a function that stands in for a free-form tool.
WRAPPED_FIELD = "input"

UpstreamCall = ToolCall | ToolCallStarted


@dataclass(slots=True)
class ClientCall:
    """A call as the client is to see it."""

    id: str
    name: str
    namespace: str | None
    free_form: bool
    item: str | None = None  # the type of its item, if the client knows it as no function


def restore_call(context: ReplyContext, call: UpstreamCall, shows_free_form: bool) -> ClientCall:
    """A call with the id, name and form that the client knows. Call this once for each call.

    `shows_free_form` says whether the client can take a free-form call that it did not declare.
    """
    call_id, name, namespace = call.id, call.name, call.namespace
    free_form, item = call.free_form, None
    if (names := context.calls) is not None:
        call_id, item = names.client_id(call_id), names.client_item(name)
        name, restored_namespace, was_wrapped = names.client_tool(name)
        namespace = restored_namespace or namespace
        if was_wrapped:
            free_form = shows_free_form = True
    if free_form and not shows_free_form:
        free_form = False
        context.lose(call.index, "freeform_wrapped", f"its text is in {WRAPPED_FIELD!r}")
    return ClientCall(call_id, name, namespace, free_form, item)


def without_namespace(context: ReplyContext, index: int, call: ClientCall) -> ClientCall:
    """Report the namespace of a call as lost, for a protocol that has none. Returns the call."""
    if call.namespace:
        context.lose(index, "namespace", f"a {context.target} call has no namespace")
    return call


def arguments_text(context: ReplyContext, call: ToolCall, shown: ClientCall) -> str:
    """A completed call's arguments, in the form that the client's tool takes."""
    if shown.free_form == call.free_form:
        return call.raw_arguments
    if call.free_form:
        return dumps({WRAPPED_FIELD: call.arguments}).decode()
    text = call.arguments.get(WRAPPED_FIELD)
    if not isinstance(text, str):
        message = f"a free-form tool was called without the string {WRAPPED_FIELD!r}"
        raise Untranslatable("broken_tool_call", message)
    if len(call.arguments) > 1:
        context.lose(call.index, "extra_arguments", "a free-form tool takes only its text")
    return text


def exact_arguments(call: ToolCall) -> Any:
    """The arguments with every digit of a long decimal, which `call.arguments` has rounded."""
    # Looking for a float first spares a second parse of long strings, such as a file's content.
    has_float = not call.free_form and _has_float(call.arguments)
    return exact_loads(call.raw_arguments) if has_float else call.arguments


def _has_float(value: Any) -> bool:
    if type(value) is not dict and type(value) is not list:
        return type(value) is float
    for child in value.values() if type(value) is dict else value:
        if type(child) is not str and _has_float(child):
            return True
    return False
