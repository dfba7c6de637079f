"""A tool's JSON Schema: checking arguments, listing the names it offers, and making it strict.

jsonschema-rs compiles a schema once and checks each call. Two things are added here.
`Schema.declared` finds the argument names that a schema really offers, also behind `$ref` and
`anyOf`, so that a model cannot set a function's other parameters. `closed` adds
`"additionalProperties": false` to each object, which every provider's strict mode demands.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn

import jsonschema_rs

from deltawire._base.enums import Json
from deltawire._model.requests.neutral import Path
from deltawire._model.requests.policy import LossReport
from deltawire._model.requests.rules import not_strict
from deltawire._model.requests.schemas import rewrite
from deltawire._model.schema_problems import Validator

_COMBINING = frozenset(["allOf", "anyOf", "oneOf", "$ref", "if", "patternProperties"])
_REFERENCES = ("$ref", "$dynamicRef")
_ROOT = "json-schema:///"  # the base URI that jsonschema-rs gives a schema with no `$id`


def closed(name: str, schema: Json) -> Json:
    """Return the schema of the strict tool `name`, with each object closed to further names.

    Raises ValueError where closing would forbid what the schema means to offer.
    """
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


@dataclass(slots=True)
class Declared:
    """The arguments that a schema names, outright or by a pattern."""

    names: set[str] = field(default_factory=set)
    patterns: list[str] = field(default_factory=list)

    def covers(self, name: str) -> bool:
        """Whether the schema offers this argument to the model, and does not merely allow it."""
        return name in self.names or any(
            jsonschema_rs.is_valid({"pattern": pattern}, name) for pattern in self.patterns
        )


class Schema(Validator):
    """The schema of the tool `name`. Raises ValueError if it is invalid or refers outside."""

    def __init__(self, name: str, schema: Json) -> None:
        if not isinstance(schema, dict) or schema.get("type", "object") != "object":
            raise ValueError(f"the schema of {name} must be a dict that describes an object")
        super().__init__(f"the schema of {name}", schema)

    def declared(self) -> Declared:
        """The names that the schema gives to the arguments themselves, at any of its branches."""
        declared = Declared()
        registry = jsonschema_rs.Registry([(_ROOT, self._source)], retriever=_never_retrieve)
        resolver = registry.resolver(_ROOT).lookup(self._source.get("$id", "#")).resolver
        for schema in _in_place(self._source, resolver, set()):
            declared.names.update(_permitted(schema.get("properties", {})))
            declared.patterns += _permitted(schema.get("patternProperties", {}))
            for names in (schema.get("required"), *_dependents(schema)):
                if isinstance(names, list | tuple):
                    declared.names.update(names)
        return declared


def _never_retrieve(uri: str) -> NoReturn:
    # A registry's own retriever would read the network and files.
    raise ValueError(f"{uri} is not in the schema")


def _in_place(schema: object, resolver: Any, seen: set[tuple[str, str]]) -> Iterator[Json]:
    """The schema, and each part of it that describes the same object and not one of its values."""
    if not isinstance(schema, dict):
        return
    yield schema
    for reference in filter(None, map(schema.get, _REFERENCES)):
        if (resolver.base_uri, reference) not in seen:
            seen.add((resolver.base_uri, reference))
            target = resolver.lookup(reference)
            yield from _in_place(target.contents, target.resolver, seen)
    parts = [*map(schema.get, ("if", "then", "else")), *_dependents(schema)]
    parts += [part for keyword in ("allOf", "anyOf", "oneOf") for part in schema.get(keyword, ())]
    for part in parts:
        if isinstance(part, dict):
            inner = resolver.lookup(part["$id"]).resolver if "$id" in part else resolver
            yield from _in_place(part, inner, seen)


def _dependents(schema: Json) -> list[object]:
    """Return the schemas and lists of names that apply when some property is present."""
    keywords = ("dependentSchemas", "dependentRequired", "dependencies")
    return [value for keyword in keywords for value in schema.get(keyword, {}).values()]


def _permitted(properties: Json) -> list[str]:
    """Return the names in `properties`, less those that the schema `false` forbids."""
    return [name for name, schema in properties.items() if schema is not False]
