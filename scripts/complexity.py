"""Fail for any function whose complexity is over the limit.

This is McCabe's count of branches, as ruff has it, together with each `and`, `or`, conditional
expression and comprehension clause. Those hide as many paths as an `if` does.
"""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

LIMIT = 15
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
BRANCHES = (ast.If, ast.IfExp, ast.For, ast.AsyncFor, ast.While, ast.ExceptHandler, ast.match_case)


def branches(node: ast.AST) -> int:
    """The number of further paths that one node opens."""
    if isinstance(node, ast.BoolOp):
        return len(node.values) - 1
    if isinstance(node, ast.comprehension):
        return 1 + len(node.ifs)
    return int(isinstance(node, BRANCHES))


def faults(path: Path) -> Iterator[str]:
    """A line for each function of a file that is too complex."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if (
            isinstance(node, FUNCTIONS)
            and (count := 1 + sum(map(branches, ast.walk(node)))) > LIMIT
        ):
            yield f"{path}:{node.lineno}: {node.name} has complexity {count}, over {LIMIT}"


if __name__ == "__main__":
    paths = sorted(path for folder in sys.argv[1:] for path in Path(folder).rglob("*.py"))
    sys.exit("\n".join(line for path in paths for line in faults(path)) or None)
