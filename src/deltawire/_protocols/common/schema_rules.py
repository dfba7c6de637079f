"""The keywords of one schema that a vendor's strict mode cannot enforce, and the other's can."""

from deltawire._model.requests.neutral import Json

_CONDITIONS = frozenset(
    ["oneOf", "not", "if", "then", "else", "dependentRequired", "dependentSchemas"]
)
_BOUNDS = frozenset(
    ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength"]
) | {"maxLength", "maxItems", "uniqueItems", "contains", "minProperties", "maxProperties"}
_NOT_AT_ANTHROPIC = _CONDITIONS | _BOUNDS | {"patternProperties", "propertyNames"}


def unenforced_by_openai(schema: Json) -> list[str]:
    """OpenAI also wants every property to be required."""
    found = [key for key in schema if key in _CONDITIONS or key == "allOf"]
    if isinstance(properties := schema.get("properties"), dict):
        required = schema.get("required")
        listed = required if isinstance(required, list) else ()
        if properties.keys() - {name for name in listed if isinstance(name, str)}:
            found.append("required")
    return found


def unenforced_by_anthropic(schema: Json) -> list[str]:
    """Anthropic takes hardly any bound, and only closed objects."""
    found = [key for key in schema if key in _NOT_AT_ANTHROPIC]
    if schema.get("minItems", 0) not in (0, 1):
        found.append("minItems")
    if schema.get("additionalProperties", False) is not False:
        found.append("additionalProperties")
    return found
