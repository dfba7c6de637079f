"""Saying in JSON Schema 2020-12 what a schema says in an older draft, or in no draft at all.

Tools come from many hands, and a server that validates schemas rejects the whole request for one of
them. Each of these has only one reading:

    "path": {"type": "string", "required": true}    the parent's "required": ["path"]      draft 3
    {"minimum": 0, "exclusiveMinimum": true}        {"exclusiveMinimum": 0}                draft 4
    {"items": [A, B]}                               {"prefixItems": [A, B]}                draft 7
    {"type": "STRING"}, {"type": "str"}             {"type": "string"}             Gemini, Python
    "path": "string"                                "path": {"type": "string"}
"""

from typing import Any

from deltawire._base.enums import Json
from deltawire._model.requests.neutral import Path
from deltawire._model.requests.policy import LossReport
from deltawire._model.requests.schemas import rewrite

_TYPES = {
    **{
        name: name for name in ("string", "integer", "number", "boolean", "array", "object", "null")
    },
    **{"str": "string", "int": "integer", "float": "number", "bool": "boolean"},
    **{"list": "array", "dict": "object"},
}
_BOUNDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}


def repaired(schema: Json, path: Path, report: LossReport) -> Json:
    """Return the schema in the forms of the latest draft. A valid one comes back equal."""
    result: Json = rewrite(schema, path, _repaired, report)
    return result


def _repaired(node: Json, at: Path) -> Json:
    node = node.copy()
    _repair_type(node)
    _repair_bounds(node)
    _repair_items(node)
    if isinstance(node.get("required"), bool):
        del node["required"]  # The parent was visited first, and has taken note of it.
    if isinstance(node.get("properties"), dict):
        _repair_properties(node)
    return node


def type_named(name: Any) -> str | None:
    """Return the type that a word stands for, if any."""
    return _TYPES.get(name.lower()) if isinstance(name, str) else None


def _as_schema(value: Any) -> Any:
    """Return the schema for a type's bare name, and any other value as it is."""
    return {"type": kind} if (kind := type_named(value)) else value


def _repair_type(node: Json) -> None:
    kind = node.get("type")
    if kind == "any":
        del node["type"]
    elif isinstance(kind, list):
        node["type"] = [type_named(name) or name for name in kind]
    elif name := type_named(kind):
        node["type"] = name


def _repair_bounds(node: Json) -> None:
    for flag, bound in _BOUNDS.items():
        if isinstance(node.get(flag), bool) and node.pop(flag) and bound in node:
            node[flag] = node.pop(bound)


def _repair_items(node: Json) -> None:
    if isinstance(node.get("items"), list) and "prefixItems" not in node:
        if leading := node.pop("items"):
            node["prefixItems"] = leading
        if "additionalItems" in node:
            node["items"] = node.pop("additionalItems")
    for key in node.keys() & {"items", "additionalProperties"}:
        node[key] = _as_schema(node[key])


def _repair_properties(node: Json) -> None:
    listed = node["required"] if isinstance(node.get("required"), list) else []
    # This is the object's own keyword, written one level too deep, and not a parameter.
    is_misplaced = node["properties"].get("type") == "object" and "type" not in listed
    forms = node["properties"] = {name: _as_schema(v) for name, v in node["properties"].items()}
    if is_misplaced:
        del forms["type"]
    flagged = [n for n, v in forms.items() if isinstance(v, dict) and v.get("required") is True]
    if added := [name for name in flagged if name not in listed]:
        node["required"] = listed + added
