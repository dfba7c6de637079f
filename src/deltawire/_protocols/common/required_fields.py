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
from deltawire._model.requests import plain_schemas, schemas
from deltawire._model.requests.neutral import Path
from deltawire._model.requests.plain_json import objects_of
from deltawire._protocols.common.places import Places, description_field, tool_name
from deltawire._protocols.common.strict_schemas import CONDITIONS, can_be_stated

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


def _close_objects(places: Places) -> None:
    for holder, field, path in places.schemas():
        _narrow(places, holder, field, path, _closed, "its objects are closed")


def _require_properties(places: Places) -> None:
    """A call with every optional argument would do more than was meant, unlike an answer."""
    for holder, field, path in places.schemas():
        if holder is not places.body or not isinstance(schema := places.get(field), dict):
            continue
        # A schema that refers to itself would have no finite value left.
        if not plain_schemas.inlined(schema, path, places.report).rest:
            _narrow(places, holder, field, path, _all_required, "its properties are required")


def _narrow(
    places: Places, holder: Json, field: str, path: Path, visit: schemas.Visit, why: str
) -> None:
    """Make a schema allow less, so that what the model writes still fits the client's."""
    schema = places.get(field, holder)
    if schemas.obstacles(schema, path, _combining, places.report, closed=False):
        return
    if (narrow := schemas.rewrite(schema, path, visit, places.report)) is not schema:
        places.put(field, narrow, holder)
        places.report.note(path, "schema_changed", why)


def _combining(node: Json) -> list[str]:
    """Return the keywords that hold one value to several schemas, which narrowing sets at odds."""
    shapes: list[str] = [key for key in ("properties", "$ref", "anyOf", "allOf") if key in node]
    is_merger = len(shapes) > 1 or len(objects_of(node.get("allOf"))) > 1
    return shapes if is_merger else [key for key in node if key in CONDITIONS]


def _closed(node: Json, at: Path) -> Json:
    """An object stays open if it lists no property, or requires one that it does not list."""
    names = node.get("properties")
    is_listed = isinstance(names, dict) and names and names.keys() >= _required(node)
    is_open = "additionalProperties" not in node
    return node | {"additionalProperties": False} if is_open and is_listed else node


def _all_required(node: Json, at: Path) -> Json:
    """What a client has left out of its list stays optional, if the model had to invent a value."""
    if not isinstance(names := node.get("properties"), dict):
        return node
    listed = _required(node)
    lacking = [n for n in names if n not in listed and (not listed or can_be_stated(names[n]))]
    return (
        node | {"required": [*(node["required"] if listed else ()), *lacking]} if lacking else node
    )


def _required(node: Json) -> set[str]:
    return set(map(str, listed)) if isinstance(listed := node.get("required"), list) else set()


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
    "additionalProperties": _close_objects,
    "required": _require_properties,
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
