"""Copying and pickling of settings that derive working state from their fields.

An `Upstream` keeps its protocol's functions and its hook's latest token, and a gateway's `Config`
has a cache with a lock. None of that can or should go to another process. So only the fields
travel, and the copy is made from them just as the original was. A key that comes from the
environment is thus read again, and is in no pickle.
"""

from copy import deepcopy
from dataclasses import fields
from typing import Any, Self


class RebuiltFromFields:
    """A base for a dataclass whose deep copies and pickles are made by its constructor."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (type(self), _arguments(self))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        arguments = _arguments(self)
        # A hook is shared. Copying a bound method would copy its owner, with its locks and tokens.
        hooks = {name: value for name, value in arguments.items() if callable(value)}
        others = {name: value for name, value in arguments.items() if name not in hooks}
        return type(self)(**deepcopy(others, memo), **hooks)

    def __copy__(self) -> Self:
        # A shallow copy shares the working state. Requests make such copies, so it must be cheap.
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin


def _arguments(settings: Any) -> dict[str, Any]:
    return {field.name: getattr(settings, field.name) for field in fields(settings) if field.init}


def _rebuild(kind: type, arguments: dict[str, Any]) -> Any:
    return kind(**arguments)
