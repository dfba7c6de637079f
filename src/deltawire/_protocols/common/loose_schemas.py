"""The profile rule that spells a JSON Schema out, for a server that reads only some forms.

Each pair means the same, but some server takes only the second:

    {"type": "object"}                   {"type": "object", "properties": {}}
    {"type": "array"}                    {"type": "array", "items": {}}
    {"enum": ["a", "b"]}                 {"enum": ["a", "b"], "type": "string"}
    {"type": ["string", "null"]}         {"anyOf": [{"type": "string"}, {"type": "null"}]}
"""

from deltawire._base.enums import Json
from deltawire._model.requests import schemas
from deltawire._model.requests.neutral import Path
from deltawire._protocols.common.places import Places

_LABELS = ("$schema", "$id", "$comment")
_MAY_BE_NULL = ("const", "default")
_TYPE_NAMES = {str: "string", bool: "boolean", int: "integer", float: "number"}
# The keywords that say something of one type alone, and so move into that type's branch.
_OWN_KEYWORDS = {"array": ("items",), "object": ("properties", "required", "additionalProperties")}


def spell_out_schemas(places: Places) -> None:
    """Write each schema in its most explicit form, which changes no meaning."""
    for holder, field, path in places.schemas():
        given = places.get(field, holder)
        is_tool = holder is not places.body
        if not (isinstance(given, dict) or (is_tool and _lacks_schema(places, holder, field))):
            continue
        schema = schemas.as_parameters(given) if is_tool else given
        schema = schemas.rewrite(schema, path, _spelled_out, places.report)
        if schema != given:
            places.put(field, schema, holder)
            places.report.note(path, "schema_changed", "it is spelled out, with the same meaning")


def _lacks_schema(places: Places, tool: Json, field: str) -> bool:
    return tool.get("type") == "function" and places.get(field, tool) is None


def _spelled_out(node: Json, at: Path) -> Json:
    node = {
        key: value
        for key, value in node.items()
        if key not in _LABELS and (value is not None or key in _MAY_BE_NULL)
    }
    if node.get("required") == []:
        del node["required"]
    if isinstance(node.get("const"), str) and "enum" not in node:
        node["enum"] = [node.pop("const")]
    _state_type(node)
    if node.get("type") == "object":
        node.setdefault("properties", {})
    elif node.get("type") == "array":
        node.setdefault("items", {})
    return node


def _state_type(node: Json) -> None:
    """Give an enum the type of its values, and a list of types a branch for each."""
    kind, values = node.get("type"), node.get("enum")
    if kind is None and isinstance(values, list):
        names = {_TYPE_NAMES.get(type(value)) for value in values}
        if len(names) == 1 and None not in names:
            node["type"] = names.pop()
    elif isinstance(kind, list) and "anyOf" not in node:
        node["anyOf"] = [_branch(node, name) for name in node.pop("type")]


def _branch(node: Json, kind: object) -> Json:
    own = _OWN_KEYWORDS.get(str(kind), ())
    return {"type": kind} | {key: node.pop(key) for key in own if key in node}
