"""Reprs that are short, and safe to log.

Reprs end up in logs, tracebacks and error trackers without anyone having chosen to put them there.
So a field that may hold a key is left out, one that may hold a prompt shows only its size, and all
else, a model's output included, is abridged:

    Message(role='user', content=<1832 characters>)
    TextDelta(index=0, text='The first words of a long an...and the last few words of it.')
"""

from collections.abc import Callable, Mapping, Sized
from dataclasses import MISSING, Field, fields
from enum import StrEnum
from reprlib import Repr, recursive_repr
from typing import Any, TypeVar

Record = TypeVar("Record", bound=type)

_MAX_VALUE_LENGTH = 240

_abridger = Repr()
_abridger.maxlevel, _abridger.maxlist, _abridger.maxtuple = 3, 4, 4
_abridger.maxstring, _abridger.maxother = 80, _MAX_VALUE_LENGTH


def abridged(value: object) -> str:
    """Return a value's repr, without the middle of a long text or the end of a long container."""
    if isinstance(value, StrEnum):
        return repr(value.value)
    text = _abridger.repr(value[:_MAX_VALUE_LENGTH] if isinstance(value, bytes) else value)
    return text if len(text) <= _MAX_VALUE_LENGTH else text[:_MAX_VALUE_LENGTH] + "..."


def size_of(value: object) -> str:
    """Return what stands for a value whose content must not be shown."""
    if isinstance(value, str):
        return f"<{len(value)} characters>"
    size = f" of {len(value)}" if isinstance(value, Sized) else ""
    return f"<{type(value).__name__}{size}>"


def stated_fields(record: Any) -> dict[str, Any]:
    """Return the fields of a dataclass that its repr may show, less those at their default."""
    values = ((field, getattr(record, field.name)) for field in fields(record) if field.repr)
    return {field.name: value for field, value in values if not _is_default(field, value)}


def record_repr(record: object, values: Mapping[str, Any], private: tuple[str, ...] = ()) -> str:
    """Return a repr with those values that are not None. Of private ones it gives the size."""
    shown = [
        f"{name}={size_of(value) if name in private else abridged(value)}"
        for name, value in values.items()
        if value is not None
    ]
    return f"{type(record).__qualname__}({', '.join(shown)})"


def short_repr(*private: str) -> Callable[[Record], Record]:
    """Return a decorator that gives a dataclass a short repr, with only the size of `private`."""

    @recursive_repr()
    def __repr__(self: object) -> str:
        return record_repr(self, stated_fields(self), private)

    def decorate(kind: Record) -> Record:
        kind.__repr__ = __repr__  # type: ignore[assignment, method-assign]
        return kind

    return decorate


def _is_default(field: Field[Any], value: object) -> bool:
    default = field.default if field.default_factory is MISSING else field.default_factory()
    # A caller's own object, such as an array, may not compare to a truth value.
    return isinstance(value, type(default)) and value == default
