"""api.md: every name in the `__all__` of every public module."""

import ast
import inspect
import pkgutil
import textwrap
from collections.abc import Iterator
from enum import Enum
from importlib import import_module
from types import ModuleType

import deltawire
from deltawire._core import TRANSITIONS

from .markdown import codes, escaped, fenced
from .signatures import WIDTH, attribute, decorators, signature
from .source import Declaration, Function, declarations, members

TITLE = "API"
CONTENTS = "Every public name, with its signature and description"
# A description that the source lacks reads so, and a test looks for it.
UNDESCRIBED = "(Not described.)"

_PROTOCOL_METHODS = ("__call__", "__add__", "__iter__", "__aiter__", "__enter__", "__aenter__")
# These members have no underscore only because other modules of the package use them.
_INTERNAL = {
    "Allowance": "allows",
    "AsyncStream": "__init__",
    "Config": "inherit for_operation route_for",
    "Ledger": "__init__",
    "Request": "path_of",
    "Route": "matches",
    "Stream": "__init__",
    "Target": "upstream redact quote",
    "Upstream": (
        "of_request url_for url_beside reply_url post count counting list_models read_models "
        "speaking with_token key_headers"
    ),
}


def public_modules() -> list[ModuleType]:
    """Return the package, and each of its modules that has a public name and an `__all__`."""
    names = sorted(each.name for each in pkgutil.iter_modules(deltawire.__path__))
    found = [import_module(f"deltawire.{name}") for name in names if not name.startswith("_")]
    return [deltawire, *(module for module in found if hasattr(module, "__all__"))]


def page() -> Iterator[str]:
    modules = public_modules()
    links = [f"[`{each.__name__}`](#{each.__name__.replace('.', '')})" for each in modules]
    yield (
        f"The public modules are {', '.join(links)}. Any other module is private. The "
        "[exceptions](#exceptions) and the [states](#states) are drawn at the end. A default of "
        "`...` means that the argument may be left out."
    )
    exported = [getattr(module, name) for module in modules for name in module.__all__]
    classes = list(dict.fromkeys(value for value in exported if inspect.isclass(value)))
    seen: set[Declaration] = set()
    for module in modules:
        yield from _module(module, classes, seen)
    yield "## Exceptions"
    yield fenced(
        "\n".join(_tree([each for each in classes if issubclass(each, Exception)])), "text"
    )
    yield "## States"
    yield "A stream, and each of its parts, moves through the values of [`State`](#state)."
    arrows = [f"    {old} --> {new}" for old, targets in TRANSITIONS.items() for new in targets]
    yield fenced("\n".join(["stateDiagram-v2", *arrows]), "mermaid")


def _module(module: ModuleType, classes: list[type], seen: set[Declaration]) -> Iterator[str]:
    """Yield a module's section. A name in `seen` has been described, and is only listed."""
    yield f"## {module.__name__}"
    yield _described(module.__doc__)
    declared = {name: declarations(module.__name__, name) for name in module.__all__}
    if repeated := [name for name, found in declared.items() if found[0] in seen]:
        yield f"It also exports {codes(repeated)}, which you will find above."
    for name, found in declared.items():
        if name in repeated:
            continue
        seen.add(found[0])
        value = getattr(module, name)
        yield f"### {name}"
        if isinstance(found[0].node, ast.ClassDef):
            yield from _class(value, classes)
        elif isinstance(found[0].node, Function):
            yield fenced("\n".join(signature(each, name) for each in _callable(found)), "python")
            yield _described(value.__doc__)
        else:
            yield fenced(_constant(name, value, found[0]), "python")
            yield _described(found[0].comment())


def _described(text: str | None) -> str:
    return escaped(inspect.cleandoc(text)) if text else UNDESCRIBED


def _constant(name: str, value: object, declared: Declaration) -> str:
    """Return a tuple with its values, or a type alias as it is written."""
    node = declared.node
    assert isinstance(node, ast.Assign | ast.AnnAssign) and node.value
    shown = repr(value) if isinstance(value, tuple | str) else ast.unparse(node.value)
    return textwrap.fill(
        f"{name} = {shown}", WIDTH, subsequent_indent="    ", break_on_hyphens=False
    )


def _callable(found: list[Declaration]) -> list[Declaration]:
    """Return a function's overloads, or else its first definition, which is never a setter."""
    return [each for each in found if "overload" in decorators(each.node)] or found[:1]


def _class(kind: type, classes: list[type]) -> Iterator[str]:
    """Yield a class's constructor, fields and methods, but none that a public base describes."""
    known = [base for base in kind.__mro__[1:] if base in classes or _is_standard(base)]
    declared = _new_members(kind, known)
    functions = {name: found for name, found in declared.items() if _is_function(found[0])}
    lines = [_heading(kind, known)]
    for name, found in declared.items():
        if _is_field(kind, found[0]) and not name.startswith("_"):
            lines.append(textwrap.indent(attribute(kind, name, found[0]), "    "))
    constructor = _callable(functions.get("__init__") or functions.get("__new__", []))
    lines += ["\n" + signature(each, kind.__name__) for each in constructor]
    yield fenced("\n".join(lines), "python")
    yield _described(_own_docstring(kind))
    shown = [name for name in functions if name[0] != "_" or name in _PROTOCOL_METHODS]
    yield "\n".join(_method(kind, name, functions[name]) for name in shown)


def _heading(kind: type, known: list[type]) -> str:
    """Return a class statement that names the nearest of the `known` bases."""
    bases = [base.__name__ for base in known if not any(base in b.__mro__[1:] for b in known)]
    return f"class {kind.__name__}" + (f"({', '.join(bases)})" if bases else "")


def _new_members(kind: type, known: list[type]) -> dict[str, list[Declaration]]:
    """Return the members of a class and its private bases, less mere overrides of `known` ones."""
    inherited = {each for base in known for each in base.__mro__}
    declared: dict[str, list[Declaration]] = {}
    for owner in reversed(kind.__mro__):
        if owner not in inherited:
            declared |= members(owner)
    hidden = set(_INTERNAL.get(kind.__name__, "").split())
    for name, found in declared.items():
        is_override = name[0] != "_" and any(hasattr(base, name) for base in known)
        if is_override and _is_function(found[0]) and not _written_docstring(found):
            hidden.add(name)
    return {name: found for name, found in declared.items() if name not in hidden}


def _is_function(declared: Declaration) -> bool:
    return isinstance(declared.node, Function)


def _is_field(kind: type, declared: Declaration) -> bool:
    """Whether a member is an instance's attribute or an enum's value, and no class variable."""
    if isinstance(declared.node, ast.AnnAssign):
        return "ClassVar" not in ast.unparse(declared.node.annotation)
    return issubclass(kind, Enum) and isinstance(declared.node, ast.Assign)


def _written_docstring(found: list[Declaration]) -> str | None:
    """Return a method's docstring in the source. The stub has those that compiled fields lack."""
    texts = (ast.get_docstring(each.node) for each in found if isinstance(each.node, Function))
    return next(filter(None, texts), None)


def _is_standard(base: type) -> bool:
    """Whether a base is one of Python's that a user should know of, such as `ValueError`."""
    return base is not object and base.__module__ in ("builtins", "enum")


def _own_docstring(kind: type) -> str | None:
    """Return a class's docstring, but not the signature that a dataclass makes up for one."""
    text = vars(kind).get("__doc__")
    return None if not text or text.startswith(f"{kind.__name__}(") else str(text)


def _method(kind: type, name: str, found: list[Declaration]) -> str:
    """Return the list item for a method or a property."""
    is_on_class = decorators(found[0].node) & {"classmethod", "staticmethod"}
    label = f"{kind.__name__}.{name}" if is_on_class else name
    heads = codes(signature(each, label, wraps=False) for each in _callable(found))
    if name.startswith("_"):  # The language says what such a method is for.
        return f"- {heads}"
    texts = (vars(each)[name].__doc__ for each in kind.__mro__ if name in vars(each))
    text = _written_docstring(found) or next(filter(None, texts), None)
    return f"- {heads}\\\n" + textwrap.indent(_described(text), "  ")


def _tree(errors: list[type], parent: type | None = None) -> Iterator[str]:
    """Yield the lines for the exceptions below `parent`, each with its bases from Python."""
    for error in errors:
        if next((base for base in error.__mro__[1:] if base in errors), None) is parent:
            others = ", ".join(base.__name__ for base in error.__bases__ if _is_standard(base))
            yield error.__name__ + (f" ({others})" if others else "")
            yield from (f"  {line}" for line in _tree(errors, error))
