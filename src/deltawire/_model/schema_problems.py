"""Whether a value satisfies a JSON Schema, and why not, at a bounded cost.

jsonschema-rs gives its verdict quickly, but its error for an `anyOf` or `oneOf` holds the errors
of every branch, which under a recursive schema takes branches ** depth steps. So for the
explanation alone those two keywords are replaced by one that asks each branch only for a verdict.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

import jsonschema_rs
from jsonschema_rs import ValidationError, ValidationErrorKind

from deltawire._core import dumps

# Without `offline`, a `$ref` is fetched from the network or read from a file.
OPTIONS: dict[str, Any] = {"offline": True, "validate_formats": True}

# Listing errors builds them all, once for each route through the schema. The routes can multiply
# at each level, so larger or deeper values get only their first error.
MAX_LISTED_BYTES = 16_384
MAX_LISTED_DEPTH = 5
MAX_BRANCHES = 4

_CHOICES = ("anyOf", "oneOf")
_NO_MATCH = "matches none of the alternatives"

SchemaPath = Sequence[str | int]


class Validator:
    """A compiled schema. Raises ValueError, naming it `subject`, if it is invalid or refers out.

    With a `mask`, problems have those words in place of the value.
    """

    def __init__(self, subject: str, schema: Any, mask: str | None = None) -> None:
        self._source, self._mask = schema, mask
        try:
            self._validator = jsonschema_rs.validator_for(schema, **OPTIONS)
        except ValidationError as error:
            if isinstance(error.kind, ValidationErrorKind.Referencing):
                fault = "refers to something which is not in it"
            else:
                fault = f"is invalid at {json_path(error.instance_path)}"
            raise ValueError(f"{subject} {fault}: {error.message}") from None

    def problems(self, value: Any, limit: int) -> list[str]:
        """Up to `limit` ways in which the value breaks the schema."""
        try:
            if self._validator.is_valid(value):
                return []
            return self._explainer.explain(value, limit)
        except UnicodeEncodeError:
            return ["$: a string has half of a surrogate pair, which is not text"]
        except (RecursionError, ValueError):
            return ["$: too deep or too large to check"]

    @cached_property
    def _explainer(self) -> "Explainer":
        return Explainer(self._source, self._mask)


class Explainer:
    """Explains why a value has failed a schema. It plays no part in the verdict."""

    def __init__(self, schema: Any, mask: str | None) -> None:
        self._mask = mask
        judges = jsonschema_rs.validator_map_for(schema, **OPTIONS)

        class Choice:
            def __init__(self, parent: Any, branches: Any, path: SchemaPath) -> None:
                self.exclusive = path[-1] == "oneOf"
                self.judges = [judges.get(_pointer([*path, n])) for n in range(len(branches))]

            def validate(self, instance: Any) -> None:
                # Under an inner `$id` the path is not from the root, and may lead nowhere.
                matches = sum(judge is None or judge.is_valid(instance) for judge in self.judges)
                if not matches:
                    raise ValueError(_NO_MATCH)
                if matches > 1 and self.exclusive and None not in self.judges:
                    raise ValueError("matches several alternatives, and must match exactly one")

        keywords: dict[str, Any] = dict.fromkeys(_CHOICES, Choice)
        self._parts = jsonschema_rs.validator_map_for(
            schema, keywords=keywords, mask=mask, **OPTIONS
        )

    def explain(self, value: Any, limit: int) -> list[str]:
        """From one to `limit` problems, each with the path of its value."""
        if len(dumps(value)) > MAX_LISTED_BYTES or _exceeds(value, MAX_LISTED_DEPTH):
            errors = self._first_error([], value)
        else:
            errors = list(islice(self._parts["#"].iter_errors(value), limit))
        problems = [
            f"{json_path(e.instance_path)}: {self._message(e)}{self._why(e)}" for e in errors
        ]
        return problems or ["$: does not satisfy the schema"]

    def _why(self, error: ValidationError) -> str:
        """What the first few branches of a failed choice have against its value."""
        if error.message != _NO_MATCH:
            return ""
        reasons = [
            f"{json_path(inner.instance_path, '')} {self._message(inner)}".lstrip()
            for branch in range(MAX_BRANCHES)
            for inner in self._first_error([*error.schema_path, branch], error.instance)
        ]
        return f" ({' | '.join(dict.fromkeys(reasons))})"

    def _message(self, error: ValidationError) -> str:
        if isinstance(error.kind, ValidationErrorKind.Enum):
            # The library's own message names only the first two options.
            shown = self._mask or dumps(error.instance).decode()
            return f"{shown} is not one of {dumps(error.kind.options).decode()}"
        return error.message

    def _first_error(self, path: SchemaPath, instance: Any) -> list[ValidationError]:
        """The first error of the subschema at `path` as a list, which is empty if it has none."""
        try:
            if (part := self._parts.get(_pointer(path))) is not None:
                part.validate(instance)
        except ValidationError as error:
            return [error]
        return []


def json_path(steps: Iterable[str | int], root: str = "$") -> str:
    """A path such as `$.rows[0].name`."""
    return root + "".join(
        f".{step}" if isinstance(step, str) and step.isidentifier() else f"[{step!r}]"
        for step in steps
    )


def _exceeds(value: object, depth: int) -> bool:
    """Whether a value has containers nested more than `depth` deep."""
    if not isinstance(value, dict | list):
        return False
    members = value.values() if isinstance(value, dict) else value
    return depth == 0 or any(_exceeds(member, depth - 1) for member in members)


def _pointer(path: SchemaPath) -> str:
    """A path as a JSON Pointer from the root of the schema."""
    return "#" + "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)
