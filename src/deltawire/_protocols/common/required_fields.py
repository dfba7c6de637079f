"""The profile rule that supplies the optional fields which a server demands.

    tools.0.function.description: Field required        the tool's name
    function_response.name: Name cannot be empty        the name in the result's call
    Instructions are required                           an empty text

Each value tells the model nothing new. The exceptions are Chat's limit and its two switches, and
the keywords that a strict schema must have. Each protocol's `Places` names its table.
"""

from collections.abc import Callable, Iterable
from copy import copy
from typing import Any

from deltawire._base.enums import Json
from deltawire._model.requests import schemas
from deltawire._model.requests.neutral import Path
from deltawire._protocols.common.places import Places, description_field, tool_name

Supplier = Callable[[Places], None]


def supply_fields(places: Places) -> None:
    """Give a neutral value to each of the profile's required fields, wherever it is lacking."""
    for name in places.profile.required_fields:
        if supplier := places.suppliers.get(name):
            supplier(places)


def _supply(places: Places, holders: Iterable[Json], field: str, value: Any) -> None:
    for holder in holders:
        if (given := places.get(field, holder)) in (None, "") and value not in (None, given):
            path = places.path(holder) or places.field_path(field)
            places.report.note(path, "default_added", f"the server demands {field}")
            places.put(field, copy(value), holder)


def _setting(field: str, value: Any) -> Supplier:
    return lambda places: _supply(places, [places.body], field, value)


def _descriptions(places: Places) -> None:
    for tool in places.tools():
        if tool.get("type") in (None, "function", "custom", "namespace"):
            _supply(places, [tool], description_field(tool), tool_name(tool))


def _narrow_schemas(places: Places, visit: schemas.Visit, why: str, in_tools: bool) -> None:
    """Make schemas allow less, so that what the model writes still fits the client's."""
    for holder, field, path in places.schemas():
        schema = places.get(field, holder) if in_tools or holder is places.body else None
        if (narrow := schemas.rewrite(schema, path, visit, places.report)) is not schema:
            places.put(field, narrow, holder)
            places.report.note(path, "schema_changed", why)


def _closed(node: Json, at: Path) -> Json:
    """Closing an object that lists no property would leave only `{}` as its value."""
    is_open = "additionalProperties" not in node and schemas.ROOT_COMBINATORS.isdisjoint(node)
    return node | {"additionalProperties": False} if is_open and node.get("properties") else node


def _all_required(node: Json, at: Path) -> Json:
    names, listed = node.get("properties"), node.get("required")
    listed = listed if isinstance(listed, list) else []
    known = set(map(str, listed))
    lacking = [name for name in names if name not in known] if isinstance(names, dict) else []
    return node | {"required": listed + lacking} if lacking else node


def _result_names(places: Places) -> None:
    names: dict[str, str | None] = {}
    for message in places.messages():
        for call in places.objects(message, "tool_calls"):
            names[str(call.get("id"))] = tool_name(call)
        if message.get("role") == "tool":
            _supply(places, [message], "name", names.get(str(message.get("tool_call_id"))))


def _limit(places: Places) -> None:
    stated = next(filter(None, map(places.get, places.limit_fields)), None)
    _supply(places, [places.body], "max_tokens", stated or places.profile.default_max_tokens)


def _item_types(places: Places) -> None:
    _supply(places, [item for item in places.messages() if "role" in item], "type", "message")


def _statuses(places: Places) -> None:
    items = [i for i in places.messages() if i.get("role") == "assistant" or "call_id" in i]
    _supply(places, items, "status", "completed")


def _summaries(places: Places) -> None:
    _supply(places, [i for i in places.messages() if i.get("type") == "reasoning"], "summary", [])


def _annotations(places: Places) -> None:
    texts = [part for part in places.find_parts() if part.get("type") == "output_text"]
    _supply(places, texts, "annotations", [])


def _thinking(places: Places) -> None:
    """A server that wants its reasoning back takes an empty one for another model's turn."""
    for message in places.messages():
        kinds = [block.get("type") for block in places.objects(message, "content")]
        if "tool_use" in kinds and "thinking" not in kinds:
            places.report.note(places.path(message), "default_added", "the server demands thinking")
            message["content"].insert(0, {"type": "thinking", "thinking": "", "signature": ""})


_FOR_ALL: dict[str, Supplier] = {
    "description": _descriptions,
    "additionalProperties": lambda p: _narrow_schemas(p, _closed, "its objects are closed", True),
    # A call with every optional argument would do more than was meant, unlike an answer.
    "required": lambda p: _narrow_schemas(p, _all_required, "each property is required", False),
}
FOR_CHAT: dict[str, Supplier] = {
    **_FOR_ALL,
    "name": _result_names,
    "max_tokens": _limit,
    "reasoning_effort": _setting("reasoning_effort", "none"),
    "enable_thinking": _setting("enable_thinking", False),
}
FOR_RESPONSES: dict[str, Supplier] = {
    **_FOR_ALL,
    "instructions": _setting("instructions", ""),
    "type": _item_types,
    "status": _statuses,
    "summary": _summaries,
    "annotations": _annotations,
}
FOR_MESSAGES: dict[str, Supplier] = {**_FOR_ALL, "thinking": _thinking}
