"""Anthropic's limits on strict schemas that no single keyword shows.

They are from platform.claude.com/docs/en/build-with-claude/structured-outputs/schema-rules.
"""

from graphlib import CycleError, TopologicalSorter

from deltawire._base.enums import Json
from deltawire._model.requests.neutral import Path
from deltawire._model.requests.policy import LossReport
from deltawire._model.requests.schemas import rewrite

MAX_STRICT_TOOLS = 20
MAX_UNIONS = 16
MAX_OPTIONAL = 24


class StrictBudget:
    """What the strict schemas of one request have used up together."""

    def __init__(self, report: LossReport) -> None:
        self._report = report
        self._tools = self._unions = self._optional = 0

    def admit(self, schema: Json, path: Path, is_tool: bool) -> str | None:
        """Count a schema in, or else say why it cannot be strict."""
        unions, optional = self._unions, self._optional
        # Each schema, by its JSON pointer, with those that it holds or refers to.
        graph: dict[str, set[str]] = {}

        def visit(node: Json, at: Path) -> Json:
            nonlocal unions, optional
            unions += "anyOf" in node or isinstance(node.get("type"), list)
            if isinstance(properties := node.get("properties"), dict):
                required = node.get("required")
                listed = set(map(str, required)) if isinstance(required, list) else set()
                optional += len(properties.keys() - listed)
            if isinstance(reference := node.get("$ref"), str):
                steps = [str(step) for step in at[1:]] if isinstance(at, tuple) else []
                # A definition is reached only through a reference.
                first = 2 if steps[:1] in (["$defs"], ["definitions"]) else 0
                for depth in range(first, len(steps) + 1):
                    graph.setdefault("/".join(["#", *steps[:depth]]), set()).add(reference)
            return node

        rewrite(schema, (path,), visit, self._report)
        try:
            TopologicalSorter(graph).prepare()
        except CycleError:
            return "the target enforces no recursive schema"
        for count, most, what in (
            (self._tools + is_tool, MAX_STRICT_TOOLS, "strict tools"),
            (unions, MAX_UNIONS, "strict parameters with a union type"),
            (optional, MAX_OPTIONAL, "optional strict parameters"),
        ):
            if count > most:
                return f"the target takes at most {most} {what}"
        self._tools, self._unions, self._optional = self._tools + is_tool, unions, optional
        return None
