"""Each vendor's strict mode, which enforces a subset of JSON Schema.

Neither subset holds the other. OpenAI takes `{"type": "integer", "minimum": 1}` and Anthropic does
not, while Anthropic takes an optional property and OpenAI does not.

A conversion asks `unenforced_by_openai` or `unenforced_by_anthropic` which keywords of one schema
the target lacks, and reports them.

A toolbox asks `for_openai` or `for_anthropic` for a schema that the vendor takes. It checks the
arguments against the whole schema itself, so a bound that the vendor lacks can become a sentence in
the description. A keyword that shapes the value cannot, and raises ValueError.
"""

import re
from collections.abc import Callable, Iterable

from deltawire._base.enums import Json
from deltawire._core import dumps
from deltawire._model.requests.neutral import Path
from deltawire._model.requests.plain_json import objects_of
from deltawire._model.requests.policy import LossReport
from deltawire._model.requests.rules import not_strict
from deltawire._model.requests.schemas import rewrite

CONDITIONS = frozenset(
    ["oneOf", "not", "if", "then", "else", "dependentRequired", "dependentSchemas"]
)
_BOUNDS = frozenset(
    ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength"]
) | {"maxLength", "maxItems", "uniqueItems", "contains", "minProperties", "maxProperties"}
_NOT_AT_ANTHROPIC = CONDITIONS | _BOUNDS | {"patternProperties", "propertyNames"}
_OPENAI_FORMATS = (
    *("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"),
)
_ANTHROPIC_FORMATS = (*_OPENAI_FORMATS, "uri")
_TYPING = frozenset(["type", "anyOf", "allOf", "$ref", "enum", "const"])
_NOT_AT_OPENAI = ("uniqueItems", "contains", "minProperties", "maxProperties", "propertyNames")
_SHAPING = frozenset(["allOf", "prefixItems", "patternProperties"])
# A word boundary, a back reference or a lookaround, after any escapes that only look like one.
_BEYOND_ANTHROPIC = re.compile(r"(?:[^\\]|\\.)*?(?:\\[bB1-9]|\(\?<?[=!])", re.DOTALL).match


def unenforced_by_openai(schema: Json) -> list[str]:
    """The keywords that OpenAI cannot enforce, with `required` if that omits a property."""
    found = [key for key in schema if key in CONDITIONS or key == "allOf"]
    if isinstance(properties := schema.get("properties"), dict):
        required = schema.get("required")
        listed = required if isinstance(required, list) else ()
        if properties.keys() - {name for name in listed if isinstance(name, str)}:
            found.append("required")
    if "format" in schema and schema["format"] not in _OPENAI_FORMATS:
        found.append("format")
    return found


def unenforced_by_anthropic(schema: Json) -> list[str]:
    """The keywords that Anthropic cannot enforce. It takes hardly any bound, and no open object."""
    found = [key for key in schema if key in _NOT_AT_ANTHROPIC]
    if schema.get("minItems", 0) not in (0, 1):
        found.append("minItems")
    if schema.get("additionalProperties", False) is not False:
        found.append("additionalProperties")
    if "format" in schema and schema["format"] not in _ANTHROPIC_FORMATS:
        found.append("format")
    if "anyOf" in schema and ("type" in schema or "properties" in schema):
        found.append("anyOf")
    if not str(schema.get("$ref", "#")).startswith("#"):
        found.append("$ref")
    if isinstance(enum := schema.get("enum"), list) and not {dict, list}.isdisjoint(
        map(type, enum)
    ):
        found.append("enum")
    if isinstance(pattern := schema.get("pattern"), str) and _BEYOND_ANTHROPIC(pattern):
        found.append("pattern")
    return found


def for_openai(name: str, schema: Json) -> Json:
    """A tool's schema for OpenAI, which has no optional property and nothing beside a `$ref`."""

    def fit(node: Json, at: Path) -> Json:
        if "$ref" in node and len(node) > 1:
            node = _without(node, ["$ref"]) | {"anyOf": [{"$ref": node["$ref"]}]}
        if "properties" in node:
            for key, inner in node["properties"].items():
                if key not in node.get("required", ()) and not can_be_stated(inner):
                    problem = "is optional: require it, give it a default or let it be null"
                    raise not_strict(name, (at, "properties", key), problem)
            node = node | {"required": list(node["properties"])}
        lacking = [*unenforced_by_openai(node), *(key for key in _NOT_AT_OPENAI if key in node)]
        return _described(name, node, at, lacking, _OPENAI_FORMATS)

    return _fitted(name, schema, fit)


def for_anthropic(name: str, schema: Json) -> Json:
    """A tool's schema for Anthropic, with the bounds that it lacks moved into descriptions."""

    def fit(node: Json, at: Path) -> Json:
        return _described(name, node, at, unenforced_by_anthropic(node), _ANTHROPIC_FORMATS)

    return _fitted(name, schema, fit)


def _fitted(name: str, schema: Json, fit: Callable[[Json, Path], Json]) -> Json:
    """The schema with `oneOf` as `anyOf`, and `fit` applied to it and every schema in it."""

    def visit(node: Json, at: Path) -> Json:
        if "oneOf" in node and "anyOf" not in node:
            node = _without(node, ["oneOf", "discriminator"]) | {"anyOf": node["oneOf"]}
        if not _TYPING & node.keys():
            raise not_strict(name, at, "has no type")
        return fit(node, at)

    if schema.keys() & {"anyOf", "oneOf", "allOf"}:
        raise not_strict(name, (), "is a choice or a merger of objects")
    fitted: Json = rewrite(schema, (), visit, LossReport())
    return fitted


def can_be_stated(schema: object) -> bool:
    """Whether a model that must give a value can give the one that stands for none."""
    if not isinstance(schema, dict):
        return False
    kind = schema.get("type")
    is_null = kind == "null" or (isinstance(kind, list) and "null" in kind)
    return (
        is_null or "default" in schema or any(map(can_be_stated, objects_of(schema.get("anyOf"))))
    )


def _described(name: str, node: Json, at: Path, lacking: list[str], formats: Iterable[str]) -> Json:
    """One schema with the keywords that the vendor lacks moved into its description."""
    if shaping := _SHAPING & {*lacking, *node.keys() & {"prefixItems"}}:
        raise not_strict(name, at, f"uses {min(shaping)}")
    if "format" in node and node["format"] not in formats:
        lacking = [*lacking, "format"]
    if not lacking:
        return node
    rules = f"It must satisfy {dumps({key: node[key] for key in lacking}).decode()}."
    return _without(node, lacking) | {
        "description": f"{node.get('description', '')} {rules}".strip()
    }


def _without(node: Json, keys: list[str]) -> Json:
    return {key: value for key, value in node.items() if key not in keys}
