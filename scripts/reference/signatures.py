"""Functions and fields as a caller sees them: no `self`, and constants as their values."""

import ast
import dataclasses
import textwrap
from enum import Enum

from deltawire._base.settings import settings_of

from .source import Declaration, Function, typed_keys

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
    if (value := literal(declared.value_of(shown))) != "...":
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
    match arguments.kwarg:
        case ast.arg(annotation=ast.Subscript(ast.Name("Unpack"), ast.Name(options))):
            keywords += [
                f"{ast.unparse(key.target)}{annotation(key.annotation, ': ')} = ..."
                for key in typed_keys(declared.module, options)
            ]
        case ast.arg() as rest:
            keywords.append("**" + _parameter(declared, rest, None))
    if arguments.vararg:
        shown.append("*" + _parameter(declared, arguments.vararg, None))
    elif keywords and not keywords[0].startswith("**"):
        shown.append("*")
    return shown + keywords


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
    setting = settings_of(kind).get(name) if hasattr(kind, "__dataclass_fields__") else None
    if not (comment := setting.help if setting else declared.comment()):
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
    if (factory := field.default_factory) is dataclasses.MISSING:
        return None
    # The factory is not called, since it may make something new each time, such as a token.
    return f"{factory.__name__}()" if isinstance(factory, type) else "..."
