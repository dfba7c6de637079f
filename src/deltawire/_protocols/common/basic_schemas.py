"""Saying a tool's schema in the few shapes that the narrowest validators take.

Google's validator of function declarations, which many a proxy stands in front of, rejects each of
these. What cannot stay goes in the description, where the model still reads it:

    {"type": "integer", "enum": [1, 2]}           an enum of anything but words
    {"description": "Any value."}                 no type, which becomes a string
    {"anyOf": [A, B], "description": "..."}       a keyword beside `anyOf`, which moves into A and B
    {"properties": {}, "required": ["path"]}      a required property that is not defined
"""

from deltawire._base.enums import Json
from deltawire._model.requests.neutral import Path
from deltawire._model.requests.plain_schemas import with_keywords

_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")
# A schema with one of these has its type from elsewhere.
_DELEGATING = frozenset(["$ref", "anyOf", "oneOf", "allOf", "not", "const"])
_IMPLIED_TYPES = {
    **dict.fromkeys(("properties", "additionalProperties", "required"), "object"),
    **dict.fromkeys(("items", "prefixItems"), "array"),
    **dict.fromkeys(("minimum", "maximum"), "number"),
}
_VALUE_TYPES = {str: "string", bool: "boolean", int: "number", float: "number"}
_ANNOTATIONS = ("description", "title", "default", "examples")


def basic(node: Json, at: Path) -> Json:
    """Return one node of a schema in a basic shape. This is a visitor for `schemas.rewrite`."""
    if isinstance(node.get("anyOf"), list) and len(node) > 1 and _is_alone(node):
        beside = {key: node[key] for key in node if key != "anyOf"}
        return {"anyOf": [_with_siblings(branch, beside) for branch in node["anyOf"]]}
    node = node.copy()
    if rest := _give_type(node) | _take_enum(node) | _take_undefined(node):
        node["description"] = with_keywords(node.get("description"), rest)
    return node


def _is_alone(node: Json) -> bool:
    """Whether the keywords beside `anyOf` are so few that each branch can have a copy."""
    return all(key in ("anyOf", "type", *_ANNOTATIONS) for key in node)


def _with_siblings(branch: object, beside: Json) -> object:
    if not isinstance(branch, dict) or branch.get("type") == "null":
        return branch
    texts = [text for each in (beside, branch) if isinstance(text := each.get("description"), str)]
    return beside | branch | ({"description": "\n".join(texts)} if texts else {})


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


def _give_type(node: Json) -> Json:
    """Give a type to a node that has none that is known, and return the one that it had."""
    kind = node.get("type")
    if str(kind).lower() in _TYPES or isinstance(kind, list) or _DELEGATING & node.keys():
        return {}
    node["type"] = _implied_type(node)
    return {"type": kind} if kind else {}


def _implied_type(node: Json) -> str:
    """Return a type of which the schema allows some value. Any value can be told as a string."""
    values = node["enum"] if isinstance(node.get("enum"), list) else ()
    by_values = (_VALUE_TYPES[type(value)] for value in values if type(value) in _VALUE_TYPES)
    by_keywords = (_IMPLIED_TYPES[key] for key in _IMPLIED_TYPES if key in node)
    return next(by_values, None) or next(by_keywords, "string")
