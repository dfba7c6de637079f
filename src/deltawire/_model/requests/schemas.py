"""Walking and rewriting the JSON Schemas in a request.

A keyword cannot be found by searching for its name. Here only the second `format` is one:

    {"properties": {"format": {"type": "string", "format": "uri"}}}

So `rewrite` descends only through the keywords that hold schemas, and the other functions are
visitors on it. A schema belongs to the client's request, so each copies only what it changes.
"""

from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

from deltawire._base.enums import Json
from deltawire._base.losses import LossCode
from deltawire._core import dumps
from deltawire._model.requests.neutral import Path
from deltawire._model.requests.policy import LossReport

MAX_DEPTH = 200

_SCHEMA_TABLES = frozenset(["properties", "patternProperties", "$defs", "definitions"])
_SCHEMA_HOLDERS = frozenset(
    ["items", "prefixItems", "additionalProperties", "contains", "propertyNames", "not"]
) | {"anyOf", "oneOf", "allOf", "if", "then", "else"}

ROOT_COMBINATORS = frozenset(["anyOf", "oneOf", "allOf"])

# The keywords of one schema that a server cannot enforce.
Unenforced = Callable[[Json], list[str]]
Visit = Callable[[Json, Path], Json]


def rewrite(schema: Any, path: Path, visit: Visit, report: LossReport, depth: int = 0) -> Any:
    """Apply `visit` to a schema and every schema in it. Unchanged parts are shared."""
    if not isinstance(schema, dict):
        return schema
    if depth > MAX_DEPTH:
        raise report.malformed(path, f"a schema nested at most {MAX_DEPTH} deep", schema)
    schema = visit(schema, path)
    changes = {}
    for key, value in schema.items():
        if key in _SCHEMA_TABLES and isinstance(value, dict):
            steps: Any = value
        elif key not in _SCHEMA_HOLDERS:
            continue
        elif isinstance(value, list):
            steps = range(len(value))
        else:
            inner = rewrite(value, (*_steps(path), key), visit, report, depth + 1)
            if inner is not value:
                changes[key] = inner
            continue
        for step in steps:
            inner = rewrite(value[step], (*_steps(path), key, step), visit, report, depth + 1)
            if inner is not value[step]:
                if key not in changes:
                    changes[key] = value.copy()
                changes[key][step] = inner
    return schema | changes if changes else schema


def _steps(path: Path) -> tuple[Path, ...]:
    return path if isinstance(path, tuple) else (path,)


def _is_object(schema: Json) -> bool:
    kind = schema.get("type")
    return kind == "object" or "properties" in schema or (type(kind) is list and "object" in kind)


def obstacles(
    schema: Json, path: Path, unenforced: Unenforced, report: LossReport, closed: bool
) -> list[Path]:
    """The paths of what a server cannot enforce. With `closed`, an open object counts too."""
    found: list[Path] = []

    def visit(node: Json, at: Path) -> Json:
        found.extend([(at, keyword) for keyword in unenforced(node)])
        if closed and _is_object(node) and node.get("additionalProperties") is not False:
            found.append((at, "additionalProperties"))
        return node

    rewrite(schema, path, visit, report)
    return found


def enforceable(schema: Json, path: Path, unenforced: Unenforced, report: LossReport) -> Json:
    """The schema with its objects closed and its unenforceable keywords removed and reported."""

    def visit(node: Json, at: Path) -> Json:
        keywords = unenforced(node)
        for keyword in keywords:
            report.note((at, keyword), "schema_not_enforced", "the target lacks this keyword")
        if keywords:
            node = {key: value for key, value in node.items() if key not in keywords}
        if _is_object(node) and "additionalProperties" not in node:
            # Closing an object that lists no property would leave only `{}` as an answer.
            code: LossCode = "schema_changed" if node.get("properties") else "schema_not_enforced"
            report.note(at, code, "the object was closed to other properties")
            node = node | {"additionalProperties": False}
        return node

    result: Json = rewrite(schema, path, visit, report)
    return result


def without(schema: Json, path: Path, keywords: Collection[str], report: LossReport) -> Json:
    """The schema without these keywords, at any depth. Each removal is reported."""

    def visit(node: Json, at: Path) -> Json:
        rejected = [key for key in node if key in keywords]
        for key in rejected:
            report.note((at, key), "schema_changed", "the profile rejects this keyword")
        return {key: node[key] for key in node if key not in rejected} if rejected else node

    result: Json = rewrite(schema, path, visit, report)
    return result


def flattened(schema: Json, path: Path, report: LossReport) -> Json:
    """A tool's schema without a combinator at its root, which both vendors refuse.

    It lists every branch's properties, and its description keeps the rule that chose among them.
    """
    removed = {key: schema[key] for key in schema if key in ROOT_COMBINATORS}
    forms: dict[str, dict[bytes, Any]] = {}
    required = _names(schema.get("required"))
    for key, listed in removed.items():
        report.note((path, key), "schema_changed", "its branches are merged and described")
        branches = [_resolved(each, schema) for each in (listed if type(listed) is list else ())]
        for branch in branches:
            for name, form in _table(branch.get("properties")).items():
                forms.setdefault(name, {})[dumps(form)] = form
        required += _always_required(key, branches)
    properties = {
        name: {"anyOf": [*found.values()]} if len(found) > 1 else next(iter(found.values()))
        for name, found in forms.items()
    }
    rule = f"The arguments must also match {dumps(removed).decode()}"
    return {key: schema[key] for key in schema if key not in removed} | {
        "properties": properties | _table(schema.get("properties")),
        "required": [*dict.fromkeys(required)],
        "description": f"{schema.get('description', '')}\n{rule}".lstrip(),
    }


def _always_required(combinator: str, branches: list[Json]) -> list[str]:
    """The properties that a value must have, whichever of the branches it matches."""
    counts = Counter(name for branch in branches for name in _names(branch.get("required")))
    return [name for name in counts if combinator == "allOf" or counts[name] == len(branches)]


def _resolved(branch: Any, root: Json) -> Json:
    """The definition in the root that a branch's `$ref` names, or else the branch itself."""
    steps = str(_table(branch).get("$ref", "")).split("/", 3)
    return _table(_table(root.get(steps[1])).get(steps[2]) if len(steps) == 3 else branch)


def _table(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _names(value: Any) -> list[str]:
    return [*dict.fromkeys(map(str, value))] if isinstance(value, list) else []


def as_parameters(schema: Json | None) -> Json:
    """A tool's schema with the `type` and `properties` that servers demand at its root.

    That changes no meaning, since arguments are always an object.
    """
    if not schema:
        return {"type": "object", "properties": {}}
    if "type" not in schema:
        schema = {"type": "object"} | schema
    if "properties" not in schema and "$ref" not in schema:
        schema = schema | {"properties": {}}
    return schema
