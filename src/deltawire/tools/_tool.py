"""One allowed function, and the checks on what a model may pass to it."""

import re
from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import dataclass, field
from inspect import (
    Parameter,
    isasyncgenfunction,
    iscoroutinefunction,
    isgeneratorfunction,
    signature,
)
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.protocols import Validator
from jsonschema.validators import validator_for
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from deltawire.tools._runtime import Job

Json = dict[str, Any]
KeyFunction = Callable[[Json, Any], str | int]

MAX_PROBLEMS = 5
MAX_PROBLEM_LENGTH = 300

_SUPPLIED = frozenset({"context", "idempotency_key"})
# With any of these, `properties` is not the whole list of what a schema declares.
_OPENING_KEYWORDS = frozenset(
    {"$ref", "allOf", "anyOf", "oneOf", "if", "dependentSchemas", "patternProperties"}
)


@dataclass(slots=True)
class Tool:
    function: Callable[..., Any]
    name: str
    description: str | None
    schema: Json
    read_only: bool
    timeout: float | None
    retries: int
    key: KeyFunction | None
    strict: bool
    is_async: bool = field(init=False)
    supplied: frozenset[str] = field(init=False)
    overdue: list[Job] = field(init=False, default_factory=list)
    _validator: Validator = field(init=False)
    _required: frozenset[str] = field(init=False)
    _accepted: frozenset[str] | None = field(init=False)
    _hidden: frozenset[str] = field(init=False)

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise ValueError(f"{self.name!r} is no tool name: give name=, of 1 to 64 [A-Za-z0-9_-]")
        if isgeneratorfunction(self.function) or isasyncgenfunction(self.function):
            raise TypeError(f"{self.name} is a generator, so calling it would not run it")
        self.schema = deepcopy(self.schema)
        self._validator = _compile(self.name, self.schema)
        self.is_async = iscoroutinefunction(self.function)
        self._read_signature(signature(self.function).parameters.values())

    def problems(self, arguments: Json) -> list[str]:
        """What is wrong with a call's arguments, in words for the model."""
        try:
            errors = list(islice(self._validator.iter_errors(arguments), MAX_PROBLEMS))
        except (RecursionError, ArithmeticError, ValueError):
            return ["$: too deep or too large to check"]
        if errors:
            return [_shortened(f"{error.json_path}: {error.message}") for error in errors]
        names = arguments.keys()
        unknown = names & self._hidden if self._accepted is None else names - self._accepted
        if unknown or not names >= self._required:
            found = [f"$: {name!r} is not an argument of this tool" for name in sorted(unknown)]
            found += [f"$: {name!r} is required" for name in sorted(self._required - names)]
            return [_shortened(problem) for problem in found[:MAX_PROBLEMS]]
        return []

    def _read_signature(self, parameters: Iterable[Parameter]) -> None:
        schema = self.schema
        declared = {*schema.get("properties", ()), *schema.get("required", ())}
        named, required, takes_any = set(), set(), False
        for parameter in parameters:
            has_default = parameter.default is not Parameter.empty
            if parameter.kind is Parameter.VAR_KEYWORD:
                takes_any = True
            elif parameter.kind is Parameter.POSITIONAL_ONLY and not has_default:
                raise TypeError(f"{self.name} must take {parameter.name!r} by keyword")
            elif parameter.kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY):
                named.add(parameter.name)
                if not has_default:
                    required.add(parameter.name)
        self.supplied = (_SUPPLIED & named) - declared
        self._required = frozenset(required - self.supplied)
        self._hidden = self.supplied
        if "properties" in schema and not schema.keys() & _OPENING_KEYWORDS:
            # An option such as `skip_checks=False` is not the model's to set unless declared.
            self._hidden |= named - required - declared
        self._accepted = None if takes_any else frozenset(named - self._hidden)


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


def _shortened(problem: str) -> str:
    # The path is at the start and the rule at the end, with the model's own value between.
    half = MAX_PROBLEM_LENGTH // 2
    return problem if len(problem) <= MAX_PROBLEM_LENGTH else f"{problem[:half]}…{problem[-half:]}"
