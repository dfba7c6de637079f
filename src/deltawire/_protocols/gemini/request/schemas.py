"""Between Gemini's schemas and JSON Schema.

`parameters` and `responseSchema` are a subset of OpenAPI, in the JSON of Protocol Buffers:

    {"type": "ARRAY", "nullable": true, "min_items": "1"}
    -> {"type": ["array", "null"], "minItems": 1}

`parametersJsonSchema` and `responseJsonSchema` are JSON Schema, and are all that is ever written.
Clients put the other dialect's words there too, so both are read in the same way.
"""

from typing import Any

from deltawire._base.enums import Json
from deltawire._core import as_count, loads
from deltawire._model.requests.neutral import Path
from deltawire._model.requests.policy import LossReport
from deltawire._model.requests.schemas import rewrite
from deltawire._protocols.gemini.spelling import enum_name, snake

_COUNTS = [f"{end}{what}" for end in ("min", "max") for what in ("Items", "Length", "Properties")]
_KEYWORDS = {
    **{snake(name): name for name in (*_COUNTS, "anyOf", "additionalProperties")},
    **{"property_ordering": "propertyOrdering", "ref": "$ref", "defs": "$defs"},
}
_MAX_NUMBER_LENGTH = 64
_TYPES = ("", "STRING", "NUMBER", "INTEGER", "BOOLEAN", "ARRAY", "OBJECT", "NULL")
# Gemini takes these, and does not hold the model to them: see `response_json_schema` in the SDK.
_UNENFORCED = frozenset(
    (
        *("pattern", "minLength", "maxLength", "multipleOf", "exclusiveMinimum"),
        *("exclusiveMaximum", "uniqueItems", "contains", "minProperties", "maxProperties"),
        *("patternProperties", "propertyNames", "dependentRequired", "dependentSchemas"),
        *("allOf", "not", "if", "const"),
    )
)


def as_json_schema(schema: Json, path: Path, report: LossReport, closed: bool = False) -> Json:
    """A client's schema as JSON Schema, with the same meaning. `closed` marks an answer's."""

    def visit(given: Json, at: Path) -> Json:
        node = {_KEYWORDS.get(key, key): value for key, value in given.items()}
        # A null is an unset field, except where it is itself the value.
        node = {k: v for k, v in node.items() if v is not None or k in ("default", "const")}
        if "ref" in given and isinstance(node.get("$ref"), str):
            node["$ref"] = node["$ref"].replace("#/defs/", "#/$defs/")
        _respell_values(node)
        _order_properties(node)
        if closed:
            _for_strict_modes(node, at, report)
        return _or_null(node) if node.pop("nullable", None) is True else node

    converted: Json = rewrite(schema, path, visit, report)
    return converted


def _for_strict_modes(node: Json, at: Path, report: LossReport) -> None:
    """Say what Gemini holds an answer to, in the words that other vendors can enforce.

    It writes no property that is not listed, and takes `oneOf` for `anyOf`. A number's `format`,
    such as `int32`, only names a machine's type.
    """
    if node.get("properties"):
        node.setdefault("additionalProperties", False)
    if "oneOf" in node and "anyOf" not in node:
        node["anyOf"] = node.pop("oneOf")
    if "format" in node and _is_numeric(node.get("type")):
        report.note((at, "format"), "schema_changed", "a number's format is left out")
        del node["format"]


def _is_numeric(kind: object) -> bool:
    kinds = kind if isinstance(kind, list) else [kind]
    return "string" not in kinds and ("integer" in kinds or "number" in kinds)


def _respell_values(node: Json) -> None:
    """Lower the names of types, and give numbers for the strings in which Google has them."""
    kind = enum_name(node.get("type"), _TYPES)
    if kind in ("TYPE_UNSPECIFIED", ""):
        del node["type"]
    elif isinstance(kind, str):
        node["type"] = kind.lower()
    elif isinstance(kind, list):
        node["type"] = [name.lower() if isinstance(name, str) else name for name in kind]
    for name in node.keys() & _COUNTS:
        if (count := as_count(node[name])) is not None:
            node[name] = count
    if node.get("format") == "enum":
        del node["format"]
    if node.get("type") in ("integer", "number") and isinstance(node.get("enum"), list):
        node["enum"] = [_number(value) for value in node["enum"]]


def _number(value: Any) -> Any:
    # A longer text is no number of Google's, and may be JSON that takes gigabytes to parse.
    if not isinstance(value, str) or len(value) > _MAX_NUMBER_LENGTH:
        return value
    try:
        parsed = loads(value)
    except ValueError:
        return value
    return parsed if type(parsed) in (int, float) else value


def _order_properties(node: Json) -> None:
    """Other vendors' models write properties in the order in which the schema lists them."""
    order, properties = node.pop("propertyOrdering", None), node.get("properties")
    if isinstance(order, list) and isinstance(properties, dict):
        first = {name: None for name in order if isinstance(name, str) and name in properties}
        node["properties"] = first | properties


def _or_null(node: Json) -> Json:
    """The schema with null among the values that it allows."""
    if isinstance(node.get("enum"), list) and None not in node["enum"]:
        node["enum"] = [*node["enum"], None]
    if isinstance(node.get("anyOf"), list):
        node["anyOf"] = [*node["anyOf"], {"type": "null"}]
    kinds = [node["type"]] if isinstance(node.get("type"), str) else node.get("type")
    if isinstance(kinds, list) and "null" not in kinds:
        node["type"] = [*kinds, "null"]
    if "$ref" in node:
        node["anyOf"] = [{"$ref": node.pop("$ref")}, {"type": "null"}]
    return node


def for_gemini(schema: Json, path: Path, report: LossReport) -> Json:
    """A JSON Schema with each `const` that Gemini can enforce as the `enum` that means the same."""

    def visit(node: Json, at: Path) -> Json:
        if type(node.get("const")) not in (str, int, float) or "enum" in node:
            return node
        return {key: node[key] for key in node if key != "const"} | {"enum": [node["const"]]}

    converted: Json = rewrite(schema, path, visit, report)
    return converted


def unenforced(schema: Json) -> list[str]:
    """The keywords of one schema to which Gemini does not hold the model."""
    return [keyword for keyword in schema if keyword in _UNENFORCED]
