"""Functions and fields as a caller sees them: no `self`, and constants as their values."""

import ast
import dataclasses
import textwrap
from enum import Enum

from .source import Declaration, Function

WIDTH = 96


def decorators(node: ast.stmt) -> set[str]:
    """Return the last name of each of a function's decorators, such as `property`."""
    listed = node.decorator_list if isinstance(node, Function) else []
    return {ast.unparse(each).rpartition(".")[2] for each in listed}


def annotation(node: ast.expr | None, before: str) -> str:
    """Return an annotation after the sign `before`, without the quotes of a forward reference."""
    if node is None:
        return ""
    text = ast.unparse(node)
    return before + (text if "Literal" in text else text.replace("'", ""))


def literal(value: object) -> str:
    """Return a default as Python, or `...` if it is too involved to print."""
    if isinstance(value, Enum):
        return f"{type(value).__name__}.{value.name}"
    is_plain = value is None or isinstance(value, int | float | str | bytes)
    return repr(value) if is_plain or value in ((), [], {}) else "..."


def _parameter(declared: Declaration, argument: ast.arg, default: ast.expr | None) -> str:
    text = argument.arg + annotation(argument.annotation, ": ")
    if default is None:
        return text
    shown = ast.unparse(default)
    if isinstance(default, ast.Name) and (value := literal(declared.value_of(shown))) != "...":
        shown = value
    return f"{text} = {shown}"


def _parameters(declared: Declaration, arguments: ast.arguments) -> list[str]:
    positional = arguments.posonlyargs + arguments.args
    defaults = [None] * (len(positional) - len(arguments.defaults)) + [*arguments.defaults]
    shown = [_parameter(declared, *pair) for pair in zip(positional, defaults, strict=True)]
    if arguments.posonlyargs:
        shown.insert(len(arguments.posonlyargs), "/")
    if positional and positional[0].arg in ("self", "cls"):
        del shown[: 2 if len(arguments.posonlyargs) == 1 else 1]
    pairs = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    keywords = [_parameter(declared, *pair) for pair in pairs if not pair[0].arg.startswith("_")]
    if arguments.vararg or keywords:
        shown.append(
            "*" + (_parameter(declared, arguments.vararg, None) if arguments.vararg else "")
        )
    rest = ["**" + _parameter(declared, arguments.kwarg, None)] if arguments.kwarg else []
    return shown + keywords + rest


def signature(declared: Declaration, name: str, *, wraps: bool = True) -> str:
    """Return a function's signature under `name`. With `wraps`, a long one takes several lines."""
    node = declared.node
    assert isinstance(node, Function)
    if decorators(node) & {"property", "cached_property"}:
        return name + annotation(node.returns, ": ")
    opening = f"async {name}(" if isinstance(node, ast.AsyncFunctionDef) else f"{name}("
    is_constructor = node.name in ("__init__", "__new__")
    closing = ")" if is_constructor else ")" + annotation(node.returns, " -> ")
    parameters = _parameters(declared, node.args)
    line = opening + ", ".join(parameters) + closing
    if len(line) <= WIDTH or not wraps:
        return line
    return "\n".join([opening, *(f"    {each}," for each in parameters), closing])


def attribute(kind: type, name: str, declared: Declaration) -> str:
    """Return the lines for a field or an enum's member, with its default and its comment."""
    node, text = declared.node, name
    assert isinstance(node, ast.Assign | ast.AnnAssign)
    if isinstance(node, ast.AnnAssign):
        text += annotation(node.annotation, ": ")
    if node.value and (default := _default(kind, name, node.value)):
        text += f" = {default}"
    if not (comment := declared.comment()):
        return text
    if len(line := f"{text}  # {comment}") <= WIDTH:
        return line
    return textwrap.fill(comment, WIDTH, initial_indent="# ", subsequent_indent="# ") + f"\n{text}"


def _default(kind: type, name: str, written: ast.expr) -> str | None:
    """Return an attribute's default. If `field(...)` hides it, the class is asked."""
    if issubclass(kind, Enum):
        return literal(kind[name].value)
    field = getattr(kind, "__dataclass_fields__", {}).get(name)
    if field is None or not isinstance(written, ast.Call | ast.Name):
        return ast.unparse(written)
    if field.default is not dataclasses.MISSING:
        return literal(field.default)
    factory = field.default_factory
    return None if factory is dataclasses.MISSING else literal(factory())
