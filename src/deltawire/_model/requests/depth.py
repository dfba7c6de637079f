"""Making sure that a request is plain JSON, and shallow enough to be written out again."""

from collections.abc import Mapping
from typing import Any

from deltawire._core import survey
from deltawire._model.errors import MalformedRequest

MAX_DEPTH = 256
_NOT_PLAIN = 2


def too_deep() -> MalformedRequest:
    return MalformedRequest("$", f"at most {MAX_DEPTH} levels of nesting", "more")


def as_plain(value: Any) -> tuple[Any, bool]:
    """The value with each pydantic model in it as its JSON, and whether it holds a float.

    Raises `MalformedRequest` if it is nested too deeply. A plain value is not copied.
    """
    found = survey(value, MAX_DEPTH)
    return (_dumped(value, MAX_DEPTH), True) if found == _NOT_PLAIN else (value, bool(found))


def _dumped(value: Any, levels: int) -> Any:
    if survey(value, levels) != _NOT_PLAIN and not isinstance(value, Mapping | list):
        return value
    if hasattr(value, "model_dump"):
        # As the SDKs send their own objects. `__api_exclude__` names what only they added.
        added = getattr(value, "__api_exclude__", None)
        value = value.model_dump(
            mode="json", by_alias=True, exclude_unset=True, exclude=added, warnings=False
        )
    if not isinstance(value, Mapping | list | tuple):
        return value
    if not levels:
        raise too_deep()
    if isinstance(value, Mapping):
        return {key: _dumped(inner, levels - 1) for key, inner in value.items()}
    return [_dumped(inner, levels - 1) for inner in value]
