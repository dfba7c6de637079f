"""Saying a JSON Schema in the few keywords that some servers read.

Ollama reads a tool's schema into a fixed structure, so of this parameter the model sees `{}`:

    "colour": {"$ref": "#/$defs/Colour", "default": "teal"}

`inlined` puts a definition where its reference stood, and `described` moves each keyword that the
server would skip into a description, which the model does see:

    "colour": {"enum": ["ochre", "teal"], "description": "JSON Schema: {\\"default\\":\\"teal\\"}"}

Each function returns the very schema that it was given if there was nothing to change.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

from deltawire._base.enums import Json
from deltawire._core import dumps
from deltawire._model.requests.neutral import Path
from deltawire._model.requests.plain_json import too_deep
from deltawire._model.requests.policy import LossReport
from deltawire._model.requests.schemas import MAX_DEPTH, rewrite

_DEFINITIONS = ("$defs", "definitions")
# Twenty definitions that each name the next twice would be copied a million times. So the copies
# may take up this many times the schema's own size, and this many bytes more.
_GROWTH, _SPARE_BYTES = 4, 8192
MAX_REFERENCE_LENGTH = 4096  # A longer one could have millions of steps.
# These say nothing of a value, so beside a reference they replace the definition's own.
_ANNOTATIONS = frozenset(["description", "title", "default", "examples", "deprecated", "$comment"])
# These would only lengthen a description.
_LABELS = frozenset(["$schema", "$id", "$comment", "title"])
# A server may read a tool's arguments as a list of parameters, and nothing else of their schema.
_ROOT_KEYWORDS = ("type", "properties", "required")


class Plainer(NamedTuple):
    """A rewritten schema, and the keywords of its root for which it had no place."""

    schema: Json
    rest: Json


def with_keywords(description: object, keywords: Json) -> str:
    """Return a description that also states these keywords."""
    try:
        return f"{description or ''}\nJSON Schema: {dumps(keywords).decode()}".lstrip()
    except RecursionError:  # Inlining can deepen a schema that was just within the limit.
        raise too_deep() from None


def inlined(schema: Json, path: Path, report: LossReport) -> Plainer:
    """Return the schema with each `$ref` replaced by what it names.

    A reference that is recursive, too costly or names nothing in the schema is only stated in a
    description. The definitions are then the `rest`, for the caller to show elsewhere.
    """
    written = dumps(schema)
    if b'"$ref"' not in written:
        return Plainer(schema, {})
    inliner = _Inliner(schema, _GROWTH * len(written) + _SPARE_BYTES)
    result = rewrite(schema, path, inliner.visit, report)
    if not inliner.is_whole:
        return Plainer(result, {"$defs": {}} | {k: schema[k] for k in _DEFINITIONS if k in schema})
    return Plainer(result, {})


class _Inliner:
    """The visitor of `inlined`. `rewrite` goes on into each definition that it has put in."""

    def __init__(self, root: Json, budget: int) -> None:
        self.is_whole = True
        self._root, self._budget = root, budget
        self._targets: dict[str, tuple[Json | None, int]] = {}  # with their sizes
        # The references that the walk is inside, each with the length of its path.
        self._open: dict[str, int] = {"#": -1}

    def visit(self, node: Json, at: Path) -> Json:
        depth = len(at) if isinstance(at, tuple) else 1
        while next(reversed(self._open.values())) >= depth:
            self._open.popitem()
        while isinstance(reference := node.get("$ref"), str):
            node = self._follow(_without(node, ["$ref"]), reference, depth)
        return _without(node, _DEFINITIONS)

    def _follow(self, beside: Json, reference: str, depth: int) -> Json:
        """Return what stands for a reference and the keywords beside it."""
        if reference not in self._targets:
            found = _pointed_at(self._root, reference)
            self._targets[reference] = found, len(dumps(found))
        target, size = self._targets[reference]
        is_too_much = size > self._budget or depth > MAX_DEPTH // 2
        if target is None or reference in self._open or is_too_much:
            self.is_whole = False
            kind = {"type": target["type"]} if target and "type" in target else {}
            text = with_keywords(beside.get("description"), {"$ref": reference})
            return kind | beside | {"description": text}
        self._budget -= size
        self._open[reference] = depth
        if all(key in _ANNOTATIONS or target.get(key, v) == v for key, v in beside.items()):
            return target | beside
        others = beside.get("allOf")
        return beside | {"allOf": [*(others if isinstance(others, list) else ()), target]}


def _pointed_at(root: Json, reference: str) -> Json | None:
    """Return the schema at a JSON Pointer into the root. Nothing is ever fetched."""
    if len(reference) > MAX_REFERENCE_LENGTH:
        return None
    if "%" in reference:
        from urllib.parse import unquote  # It is slow to import, and few references need it.

        reference = unquote(reference)
    start, *steps = reference.split("/")
    found: Any = root if start == "#" else None
    for step in steps:
        if isinstance(found, list) and step.isdecimal() and (index := int(step)) < len(found):
            found = {str(index): found[index]}
        key = step.replace("~1", "/").replace("~0", "~")
        found = found.get(key) if isinstance(found, dict) else None
    found = _as_object(found)
    return found if isinstance(found, dict) else None


def _without(node: Json, keys: Collection[str]) -> Json:
    if not any(key in node for key in keys):
        return node
    return {key: value for key, value in node.items() if key not in keys}


def _as_object(schema: Any) -> Any:
    """Return the object that means the same as a boolean schema. Any other value stays."""
    return {} if schema is True else {"not": {}} if schema is False else schema


def without_booleans(schema: Json, path: Path, report: LossReport) -> Json:
    """Return the schema with an object for each property, item or branch that is a boolean."""

    def visit(node: Json, at: Path) -> Json:
        changes: Json = {}
        for key in node.keys() & {"properties", "items", "prefixItems", "anyOf", "oneOf", "allOf"}:
            value = node[key]
            if isinstance(value, bool):
                changes[key] = _as_object(value)
            elif isinstance(value, list) and bool in map(type, value):
                changes[key] = [*map(_as_object, value)]
            elif key == "properties" and type(value) is dict and bool in map(type, value.values()):
                changes[key] = {name: _as_object(value[name]) for name in value}
        return node | changes if changes else node

    result: Json = rewrite(schema, path, visit, report)
    return result


def described(schema: Json, path: Path, read: Collection[str], report: LossReport) -> Plainer:
    """Return a tool's schema in the keywords that are `read`, with the others in descriptions."""

    def visit(node: Json, at: Path) -> Json:
        if all(key in read for key in node):
            return node
        kept, rest = _split(_respelled(node, read), read)
        if rest:
            kept["description"] = with_keywords(kept.get("description"), rest)
        return kept

    root, rest = _split(schema, _ROOT_KEYWORDS)
    return Plainer(rewrite(root if len(root) < len(schema) else schema, path, visit, report), rest)


def _split(node: Json, read: Collection[str]) -> tuple[Json, Json]:
    """Return the keywords that are read, and those of the others that tell the model something."""
    rest = {key: node[key] for key in node if key not in read and key not in _LABELS}
    if rest.get("additionalProperties") is False:  # A model keeps to the listed ones anyway.
        del rest["additionalProperties"]
    return {key: node[key] for key in node if key in read}, rest


def _respelled(node: Json, read: Collection[str]) -> Json:
    """Return the schema with a keyword that is read for each that has such a near equal."""
    node = node.copy()
    # Pydantic 1 wraps a reference in `allOf`, in order to describe it.
    match node.get("allOf"):
        case [dict() as only] if "allOf" not in read and node.keys() & only <= _ANNOTATIONS:
            node = only | _without(node, ["allOf"])
    for skipped, equal in (("oneOf", "anyOf"), ("const", "enum")):
        if skipped in node and skipped not in read and equal in read and equal not in node:
            value = node.pop(skipped)
            node[equal] = [value] if skipped == "const" else value
    return node
