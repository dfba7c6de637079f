"""Closing the objects of a strict tool's schema, which every provider's strict mode demands."""

from deltawire._model.requests.neutral import Json, Path
from deltawire._model.requests.policy import LossReport
from deltawire._model.requests.schemas import rewrite
from deltawire._model.turns import not_strict

_COMBINING = frozenset(["allOf", "anyOf", "oneOf", "$ref", "if", "patternProperties"])


def closed(name: str, schema: Json) -> Json:
    """Raises ValueError where closing would forbid what the schema means to offer."""
    opened: list[Path] = []
    merged: list[Path] = []

    def close(node: Json, at: Path) -> Json:
        if len(node.get("allOf", ())) > 1:
            merged.append(at)
        kind = node.get("type", ())
        is_object = "properties" in node or "object" in ([kind] if isinstance(kind, str) else kind)
        if not is_object or node.get("additionalProperties") is False:
            return node
        if "additionalProperties" in node or "properties" not in node:
            raise not_strict(name, at, "is an object that takes any names")
        if _COMBINING & node.keys() or not node["properties"].keys() >= {*node.get("required", ())}:
            raise not_strict(name, at, "names some of its properties outside `properties`")
        opened.append(at)
        return node | {"additionalProperties": False}

    result: Json = rewrite({"type": "object", "properties": {}} | schema, (), close, LossReport())
    if opened and merged:
        raise not_strict(name, merged[0], "merges objects with allOf")
    return result
