"""The keywords of one schema that a vendor's strict mode cannot enforce, and the other's can."""

import re

from deltawire._model.requests.neutral import Json

_CONDITIONS = frozenset(
    ["oneOf", "not", "if", "then", "else", "dependentRequired", "dependentSchemas"]
)
_BOUNDS = frozenset(
    ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength"]
) | {"maxLength", "maxItems", "uniqueItems", "contains", "minProperties", "maxProperties"}
_NOT_AT_ANTHROPIC = _CONDITIONS | _BOUNDS | {"patternProperties", "propertyNames"}
_OPENAI_FORMATS = (
    *("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"),
)
_ANTHROPIC_FORMATS = (*_OPENAI_FORMATS, "uri")
# A word boundary, a back reference or a lookaround, after any escapes that only look like one.
_BEYOND_ANTHROPIC = re.compile(r"(?:[^\\]|\\.)*?(?:\\[bB1-9]|\(\?<?[=!])", re.DOTALL).match


def unenforced_by_openai(schema: Json) -> list[str]:
    """OpenAI also wants every property to be required."""
    found = [key for key in schema if key in _CONDITIONS or key == "allOf"]
    if isinstance(properties := schema.get("properties"), dict):
        required = schema.get("required")
        listed = required if isinstance(required, list) else ()
        if properties.keys() - {name for name in listed if isinstance(name, str)}:
            found.append("required")
    if "format" in schema and schema["format"] not in _OPENAI_FORMATS:
        found.append("format")
    return found


def unenforced_by_anthropic(schema: Json) -> list[str]:
    """Anthropic takes hardly any bound, and only closed objects."""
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
