"""Saying a tool's schema in the few shapes that the narrowest validators take.

Google's validator of function declarations, which many a proxy stands in front of, rejects each of
these. What cannot stay goes in the description, where the model still reads it:

    {"type": "integer", "enum": [1, 2]}           an enum of anything but words
    {"description": "Any value."}                 no type, which becomes a string
    {"anyOf": [A, B], "description": "..."}       a keyword beside `anyOf`, which moves into A
    {"properties": {}, "required": ["path"]}      a required property that is not defined
"""

from typing import Any

from deltawire._base.enums import Json
from deltawire._model.requests.neutral import Path
from deltawire._model.requests.plain_schemas import with_keywords
from deltawire._protocols.common.schema_repairs import type_named

# A schema with one of these has its type from elsewhere.
_DELEGATING = frozenset(["$ref", "anyOf", "oneOf", "allOf", "const"])
# What loosens a schema inside one of these tightens the whole, so each is described as it is.
_CONDITIONS = ("not", "if", "then", "else")
_IMPLIED_TYPES = {
    **dict.fromkeys(("properties", "additionalProperties", "required"), "object"),
    **dict.fromkeys(("patternProperties", "minProperties", "maxProperties"), "object"),
    **dict.fromkeys(("items", "prefixItems", "minItems", "maxItems", "uniqueItems"), "array"),
    **dict.fromkeys(("minimum", "maximum", "multipleOf"), "number"),
    **dict.fromkeys(("exclusiveMinimum", "exclusiveMaximum"), "number"),
}
_VALUE_TYPES = {str: "string", bool: "boolean", int: "number", float: "number"}
_VALUE_TYPES |= {list: "array", dict: "object"}
_ANNOTATIONS = ("description", "title", "default", "examples")


def basic(node: Json, at: Path) -> Json:
    """Return one node of a schema in a basic shape. This is a visitor for `schemas.rewrite`."""
    node = node.copy()
    if "oneOf" in node and "anyOf" not in node:  # Branches that lose their enums may overlap.
        node["anyOf"] = node.pop("oneOf")
    if isinstance(node.get("anyOf"), list) and len(node) > 1 and _is_alone(node):
        node = {"anyOf": _with_siblings(node.pop("anyOf"), node)}
    conditions = {key: node.pop(key) for key in _CONDITIONS if key in node}
    if rest := conditions | _take_enum(node) | _take_undefined(node):
        node["description"] = with_keywords(node.get("description"), rest)
    return node | _typed_values(node)


def _is_alone(node: Json) -> bool:
    """Whether the keywords beside `anyOf` are only such as can move into its branches."""
    return all(key in ("anyOf", "type", *_ANNOTATIONS) for key in node)


def _with_siblings(branches: list[Any], beside: Json) -> list[Any]:
    """Give each branch the type. Only the first gets the rest, or a schema could grow manyfold."""
    placed = []
    for branch in branches:
        if not isinstance(branch, dict) or branch.get("type") == "null":
            placed.append(branch)
            continue
        texts = [t for each in (beside, branch) if isinstance(t := each.get("description"), str)]
        placed.append(beside | branch | ({"description": "\n".join(texts)} if texts else {}))
        beside = {"type": kind} if isinstance(kind := beside.get("type"), str) else {}
    return placed


def _take_enum(node: Json) -> Json:
    values = node.get("enum")
    if not isinstance(values, list) or all(isinstance(value, str) and value for value in values):
        return {}
    return {"enum": node.pop("enum")}


def _take_undefined(node: Json) -> Json:
    listed, properties = node.get("required"), node.get("properties")
    if not (isinstance(listed, list) and isinstance(properties, dict)):
        return {}
    node["required"] = [name for name in listed if isinstance(name, str) and name in properties]
    return {} if node["required"] == listed else {"required": listed}


def _typed_values(node: Json) -> Json:
    """Return the keywords that hold the schemas of whole values, each of those with a type.

    Any other, such as a branch of `allOf`, only adds a rule for a value that has its type already.
    """
    typed: Json = {}
    for key in ("properties", "$defs", "definitions"):
        if isinstance(table := node.get(key), dict):
            typed[key] = {name: _typed(table[name]) for name in table}
    for key in ("items", "prefixItems", *(["anyOf"] if len(node) == 1 else [])):
        if key in node:
            held = node[key]
            typed[key] = [*map(_typed, held)] if isinstance(held, list) else _typed(held)
    return typed


def _typed(node: Any) -> Any:
    """Return a schema with a type, and with the one that it had in its description."""
    if not isinstance(node, dict) or _DELEGATING & node.keys():
        return node
    if isinstance(kind := node.get("type"), list) or str(kind).lower() == type_named(kind):
        return node
    typed = node | {"type": type_named(kind) or _implied_type(node)}
    if kind and not type_named(kind):
        typed["description"] = with_keywords(node.get("description"), {"type": kind})
    return typed


def _implied_type(node: Json) -> str:
    """Return a type of which the schema allows some value. Any value can be told as a string."""
    values = node["enum"] if isinstance(node.get("enum"), list) else ()
    by_values = (_VALUE_TYPES[type(value)] for value in values if type(value) in _VALUE_TYPES)
    by_keywords = (_IMPLIED_TYPES[key] for key in _IMPLIED_TYPES if key in node)
    by_default = _VALUE_TYPES.get(type(node.get("default")), "string")
    return next(by_values, None) or next(by_keywords, by_default)
