"""A tool's JSON Schema, checked and compiled once."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.protocols import Validator
from jsonschema.validators import validator_for
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from deltawire.protocols._reader import Json
from deltawire.tools._formats import FORMATS

_REFERENCES = ("$ref", "$dynamicRef")


@dataclass(slots=True)
class Declared:
    """The arguments that a schema names. One that lists no properties at all allows any."""

    names: set[str] = field(default_factory=set)
    patterns: list[str] = field(default_factory=list)
    lists_properties: bool = False

    def covers(self, name: str) -> bool:
        if not self.lists_properties or name in self.names:
            return True
        return any(re.search(pattern, name) for pattern in self.patterns)


class Schema:
    def __init__(self, name: str, schema: Json) -> None:
        self._source = schema
        self._whole = self._outline = _compile(name, schema)
        self._properties: dict[str, Validator] = {}
        # jsonschema builds a validator for each property of each instance, which is most of its
        # cost, so these are built ahead. One with an `$id` needs the resolver of a real descent.
        if isinstance(self._whole, Draft202012Validator):
            properties = schema.get("properties", {})
            for key, inner in properties.items():
                if isinstance(inner, dict) and not inner.keys() & {"$id", "$schema"}:
                    self._properties[key] = self._whole.evolve(schema=inner)
            rest = properties | dict.fromkeys(self._properties, True)
            self._outline = self._whole.evolve(schema=schema | {"properties": rest})

    def declared(self) -> Declared:
        declared = Declared()
        resolver = Registry().resolver_with_root(Resource.from_contents(self._source, DRAFT202012))
        for schema in _in_place(self._source, resolver, set()):
            declared.lists_properties |= "properties" in schema or "patternProperties" in schema
            declared.names.update(_permitted(schema.get("properties", {})))
            declared.patterns += _permitted(schema.get("patternProperties", {}))
            for names in (schema.get("required"), *_dependents(schema)):
                if isinstance(names, list):
                    declared.names.update(names)
        return declared

    def problems(self, arguments: Json, limit: int) -> list[str]:
        try:
            if self._accepts(arguments):
                return []
            errors = islice(self._whole.iter_errors(arguments), limit)
            return [f"{error.json_path}: {error.message}" for error in errors]
        except (RecursionError, ArithmeticError, ValueError):
            return ["$: too deep or too large to check"]

    def _accepts(self, arguments: Json) -> bool:
        for key, validator in self._properties.items():
            if key in arguments and not validator.is_valid(arguments[key]):
                return False
        return self._outline.is_valid(arguments)


def _in_place(schema: object, resolver: Any, seen: set[int]) -> Iterator[Json]:
    """The schema, and each part of it that describes the same object and not one of its values."""
    if not isinstance(schema, dict) or id(schema) in seen:
        return
    seen.add(id(schema))
    yield schema
    for keyword in _REFERENCES:
        if keyword in schema:
            target = resolver.lookup(schema[keyword])
            yield from _in_place(target.contents, target.resolver, seen)
    parts = [*map(schema.get, ("if", "then", "else")), *_dependents(schema)]
    parts += [part for keyword in ("allOf", "anyOf", "oneOf") for part in schema.get(keyword, ())]
    for part in parts:
        if isinstance(part, dict):
            inner = resolver.in_subresource(Resource.from_contents(part, DRAFT202012))
            yield from _in_place(part, inner, seen)


def _dependents(schema: Json) -> list[object]:
    keywords = ("dependentSchemas", "dependentRequired", "dependencies")
    return [value for keyword in keywords for value in schema.get(keyword, {}).values()]


def _permitted(properties: Json) -> list[str]:
    return [name for name, schema in properties.items() if schema is not False]


def _compile(name: str, schema: Json) -> Validator:
    if not isinstance(schema, dict) or schema.get("type", "object") != "object":
        raise ValueError(f"the schema of {name} must be a dict that describes an object")
    dialect: Any = validator_for(schema, Draft202012Validator)
    # An empty registry, because jsonschema's default one fetches references from the network.
    registry: Registry[Any] = Registry()
    try:
        dialect.check_schema(schema, format_checker=FORMATS)
        root = Resource.from_contents(schema, DRAFT202012)
        _follow_references(root, registry.resolver_with_root(root))
    except SchemaError as error:
        problem = f"{error.json_path}: {error.message}"
        raise ValueError(f"the schema of {name} is invalid at {problem}") from None
    except Unresolvable as error:
        raise ValueError(
            f"the schema of {name} refers to {error.ref}, which is not in it"
        ) from None
    validator: Validator = dialect(schema, registry=registry, format_checker=FORMATS)
    return validator


def _follow_references(resource: Resource[Any], resolver: Any) -> None:
    for keyword in _REFERENCES:
        if isinstance(resource.contents, dict) and keyword in resource.contents:
            resolver.lookup(resource.contents[keyword])
    for inner in resource.subresources():
        _follow_references(inner, resolver.in_subresource(inner))
