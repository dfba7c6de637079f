"""A tool's JSON Schema, checked and compiled once."""

from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.protocols import Validator
from jsonschema.validators import validator_for
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from deltawire.protocols._reader import Json


class Schema:
    def __init__(self, name: str, schema: Json) -> None:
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


def _compile(name: str, schema: Json) -> Validator:
    if not isinstance(schema, dict) or schema.get("type", "object") != "object":
        raise ValueError(f"the schema of {name} must be a dict that describes an object")
    dialect = validator_for(schema, Draft202012Validator)
    # An empty registry, because jsonschema's default one fetches references from the network.
    registry: Registry[Any] = Registry()
    try:
        dialect.check_schema(schema)
        root = Resource.from_contents(schema, DRAFT202012)
        _follow_references(root, registry.resolver_with_root(root))
    except SchemaError as error:
        problem = f"{error.json_path}: {error.message}"
        raise ValueError(f"the schema of {name} is invalid at {problem}") from None
    except Unresolvable as error:
        raise ValueError(
            f"the schema of {name} refers to {error.ref}, which is not in it"
        ) from None
    return dialect(schema, registry=registry, format_checker=dialect.FORMAT_CHECKER)


def _follow_references(resource: Resource[Any], resolver: Any) -> None:
    for keyword in ("$ref", "$dynamicRef"):
        if isinstance(resource.contents, dict) and keyword in resource.contents:
            resolver.lookup(resource.contents[keyword])
    for inner in resource.subresources():
        _follow_references(inner, resolver.in_subresource(inner))
