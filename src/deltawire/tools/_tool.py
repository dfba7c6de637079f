"""One allowed function, and the checks on what a model may pass to it."""

import re
from collections.abc import Callable, Iterable, Set
from copy import deepcopy
from dataclasses import InitVar, dataclass, field
from functools import partial
from inspect import (
    Parameter,
    isasyncgenfunction,
    iscoroutinefunction,
    isgeneratorfunction,
    signature,
)
from typing import TYPE_CHECKING, Any

from deltawire._base.enums import Json
from deltawire._core import rounded_loads
from deltawire._model.requests.rules import not_strict
from deltawire.tools._ledger import Fingerprint, arguments_digest
from deltawire.tools._runtime import Job
from deltawire.tools._schema import Schema, closed

if TYPE_CHECKING:
    from deltawire.tools._annotations import TypedArguments

KeyFunction = Callable[[Json, Any], str | int]

MAX_PROBLEMS = 5
MAX_PROBLEM_LENGTH = 300

_SUPPLIED = frozenset({"context", "idempotency_key"})
_BY_KEYWORD = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)


@dataclass(slots=True)
class RegisteredTool:
    """A function in a toolbox, with its schema and the arguments that a model may give it."""

    function: Callable[..., Any]
    name: str
    description: str | None
    given_schema: InitVar[Json | None]  # None stands for what the annotations describe
    read_only: bool
    timeout: float | None
    retries: int
    key: KeyFunction | None
    strict: bool
    schema: Json = field(init=False)
    is_async: bool = field(init=False)
    supplied: frozenset[str] = field(init=False)  # parameters that the toolbox fills in
    overdue: list[Job] = field(init=False, default_factory=list)  # threads past their timeout
    _typed: "TypedArguments | None" = field(init=False, default=None)
    _schema: Schema = field(init=False)
    _required: frozenset[str] = field(init=False)  # arguments that the model must give
    _accepted: frozenset[str] | None = field(init=False)  # those it may give; None for any
    _hidden: frozenset[str] = field(init=False)  # those it must not give

    def __post_init__(self, given_schema: Json | None) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise ValueError(f"{self.name!r} is no tool name: give name=, of 1 to 64 [A-Za-z0-9_-]")
        if isgeneratorfunction(self.function) or isasyncgenfunction(self.function):
            raise TypeError(f"{self.name} is a generator, so calling it would not run it")
        parameters = signature(self.function).parameters.values()
        self.schema = self._derived(parameters) if given_schema is None else deepcopy(given_schema)
        self._schema = Schema(self.name, self.schema)
        if self.strict:
            self.schema = closed(self.name, self.schema)
            self._schema = Schema(self.name, self.schema)
        self.is_async = iscoroutinefunction(self.function)
        self._read_signature(parameters)
        if self.strict and (absent := self._required - self.schema["properties"].keys()):
            raise not_strict(self.name, (), f"lacks the parameter {min(absent)}")

    def problems(self, raw_arguments: str) -> list[str]:
        """What is wrong with a call's arguments, in words for the model."""
        arguments = rounded_loads(raw_arguments)
        problems = self._schema.problems(arguments, MAX_PROBLEMS) or self._mismatches(
            arguments.keys()
        )
        if self._typed and not problems:
            problems = self._typed.problems(raw_arguments)
        return [_shortened(problem) for problem in problems[:MAX_PROBLEMS]]

    def arguments(self, raw_arguments: str) -> Json:
        """Return a call's keyword arguments, parsed afresh so that a tool cannot alter them."""
        parse = self._typed.convert if self._typed else rounded_loads
        arguments: Json = parse(raw_arguments)
        return arguments

    def fingerprint(self, raw_arguments: str) -> Fingerprint:
        """The digests by which the ledger knows a valid call."""
        if self._typed:
            return self._typed.fingerprint(raw_arguments)
        digest = arguments_digest(raw_arguments)
        return Fingerprint(digest, digest)

    def _derived(self, parameters: Iterable[Parameter]) -> Json:
        """Return the schema that the annotations describe, and keep their types for later calls."""
        from deltawire.tools._annotations import TypedArguments

        ours = _SUPPLIED | _bound_keywords(self.function)
        theirs = [p for p in parameters if p.kind in _BY_KEYWORD and p.name not in ours]
        self._typed = TypedArguments(self.name, self.function, theirs)
        return self._typed.schema

    def _mismatches(self, names: Set[str]) -> list[str]:
        """What the schema lets through but the function cannot, or must not, be given."""
        unknown = names & self._hidden if self._accepted is None else names - self._accepted
        if not unknown and names >= self._required:
            return []
        found = [f"$: {name!r} is not an argument of this tool" for name in sorted(unknown)]
        return found + [f"$: {name!r} is required" for name in sorted(self._required - names)]

    def _read_signature(self, parameters: Iterable[Parameter]) -> None:
        """Sort the function's parameters into supplied, required, accepted and hidden ones."""
        declared, bound = self._schema.declared(), _bound_keywords(self.function)
        named, required, takes_any = set(), set(), False
        for parameter in parameters:
            has_default = parameter.default is not Parameter.empty
            if parameter.kind is Parameter.VAR_KEYWORD:
                takes_any = True
            elif parameter.kind is Parameter.POSITIONAL_ONLY and not has_default:
                raise TypeError(f"{self.name} must take {parameter.name!r} by keyword")
            elif parameter.kind in _BY_KEYWORD:
                named.add(parameter.name)
                if not has_default:
                    required.add(parameter.name)
        self.supplied = (_SUPPLIED & named) - declared.names
        self._required = frozenset(required - self.supplied - bound)
        self._hidden = self.supplied | (bound - declared.names)
        # An option such as `skip_checks=False` is not the model's to set unless declared.
        self._hidden |= {name for name in named - required if not declared.covers(name)}
        self._accepted = None if takes_any else frozenset(named - self._hidden)


def _bound_keywords(function: object) -> set[str]:
    """Return the keywords that `partial` has bound, which a model's arguments must not replace."""
    bound: set[str] = set()
    while function is not None:
        if isinstance(function, partial):
            bound.update(function.keywords)
            function = function.func
        else:
            function = getattr(function, "__wrapped__", None)
    return bound


def _shortened(problem: str) -> str:
    # The path is at the start and the rule at the end, with the model's own value between.
    half = MAX_PROBLEM_LENGTH // 2
    return problem if len(problem) <= MAX_PROBLEM_LENGTH else f"{problem[:half]}…{problem[-half:]}"
