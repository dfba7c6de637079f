"""A tool call as the client declared it, whatever form the upstream knew it in."""

from dataclasses import dataclass
from typing import Any

from deltawire._core import ToolCall, ToolCallStarted, dumps
from deltawire._model.exact_json import exact_loads
from deltawire._model.replies.context import ReplyContext, Untranslatable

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
    """Restore a call's id and name. Call this once for each call."""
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
    """Report the namespace of a call, for a protocol that has none."""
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
