"""Finding where the source declares a name, and the comment that goes with it.

Signatures are read from the source, because what `inspect` prints differs between versions of
Python. For the compiled core, the source is its stub.
"""

import ast
import re
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import deltawire

Function = ast.FunctionDef | ast.AsyncFunctionDef


class Declaration(NamedTuple):
    """One statement that defines a name, with the module that it is in."""

    module: str
    node: ast.stmt

    def comment(self) -> str:
        """Return the comment at the end of the statement, or else the one just above it."""
        lines, node = _lines(self.module), self.node
        assert node.end_lineno
        if rest := lines[node.end_lineno - 1].encode()[node.end_col_offset :].decode():
            rest = re.sub(r"# (fmt|noqa|type):.*", "", rest).strip(" #")
        above: list[str] = []
        while (line := lines[node.lineno - len(above) - 2].strip()).startswith("#"):
            above.insert(0, line.lstrip("# "))
        return rest or " ".join(above)

    def value_of(self, dotted: str) -> object:
        """Return what a name such as `Routing.rest` stands for in this module, or else Ellipsis."""
        try:
            return attrgetter(dotted)(import_module(self.module))
        except AttributeError:
            return ...


@cache
def _lines(module: str) -> list[str]:
    path = Path(import_module(module).__file__ or "")
    if path.suffix != ".py":
        path = Path(deltawire.__file__).with_name("_core.pyi")
    return path.read_text(encoding="utf-8").split("\n")


@cache
def _statements(module: str) -> list[ast.stmt]:
    return list(_unconditional(ast.parse("\n".join(_lines(module))).body))


def _unconditional(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Yield statements, with those under an `if`, such as `if TYPE_CHECKING`, in its place."""
    for node in body:
        yield from _unconditional(node.body + node.orelse) if isinstance(node, ast.If) else [node]


def name_of(node: ast.stmt) -> str | None:
    """Return the name that a statement defines, or None."""
    match node:
        case ast.ClassDef() | ast.FunctionDef() | ast.AsyncFunctionDef():
            return node.name
        case ast.AnnAssign(target=ast.Name(name)) | ast.Assign(targets=[ast.Name(name)]):
            return name
    return None


def declarations(module: str, name: str) -> list[Declaration]:
    """Return what defines a module's name, following imports. Overloads give several."""
    for node in _statements(module):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("deltawire"):
            for alias in node.names:
                if (alias.asname or alias.name) == name:
                    return declarations(node.module or "", alias.name)
    return [Declaration(module, node) for node in _statements(module) if name_of(node) == name]


def members(kind: type) -> dict[str, list[Declaration]]:
    """Return what the body of one of deltawire's classes defines, by name and in order."""
    found: dict[str, list[Declaration]] = {}
    if kind.__module__.startswith("deltawire"):
        for module, node in declarations(kind.__module__, kind.__name__):
            for member in _unconditional(node.body if isinstance(node, ast.ClassDef) else []):
                if name := name_of(member):
                    found.setdefault(name, []).append(Declaration(module, member))
    return found


def typed_keys(module: str, name: str) -> Iterator[ast.AnnAssign]:
    """Yield the keys of the `TypedDict` that a module knows by `name`, with those of its bases."""
    for home, node in declarations(module, name):
        assert isinstance(node, ast.ClassDef)
        for base in node.bases:
            yield from typed_keys(home, ast.unparse(base))
        yield from (key for key in node.body if isinstance(key, ast.AnnAssign))
