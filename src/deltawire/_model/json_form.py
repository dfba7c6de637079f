"""`as_dict()`: events, results and what they hold, as plain JSON values."""

from base64 import b64encode
from dataclasses import fields, is_dataclass
from enum import Enum
from math import isfinite
from typing import Any

from deltawire._core import Event, NativeEvent, Part, ToolCall, Usage
from deltawire._model.result import Result

_PART = (
    *("index", "kind", "raw_kind", "choice", "state", "text", "annotations", "logprobs"),
    *("audio", "native", "opaque", "continued"),
)
_CALL = ("id", "name", "namespace", "arguments", "raw_arguments", "free_form", "reason")
_ANSWER = ("text", "reasoning", "refusal", "tool_calls", "dropped_calls")


def as_dict(record: Event | Result | Part | Usage) -> dict[str, Any]:
    """A copy of the record's fields, with the name of its class under "type"."""
    values = {name: _plain(getattr(record, name)) for name in _names(record)}
    if isinstance(record, NativeEvent):
        values["native_type"] = values.pop("type")
    return {"type": type(record).__name__, **values}


def _names(record: Any) -> tuple[str, ...]:
    if isinstance(record, Part):
        return _PART + _CALL if isinstance(record, ToolCall) else _PART
    names = tuple(field.name for field in fields(record))
    return names + _ANSWER if isinstance(record, Result) else names


def _plain(value: Any) -> Any:
    match value:
        case Enum():
            return value.value
        case None | str() | int():
            return value
        case float():
            # JSON has no infinity, and orjson refuses a subclass of float.
            return float(value) if isfinite(value) else str(value)
        case dict():
            return {str(key): _plain(member) for key, member in value.items()}
        case list() | tuple():
            return [_plain(member) for member in value]
        case bytes():
            return b64encode(value).decode()
        case Event() | Result() | Part() | Usage():
            return as_dict(value)
    if is_dataclass(value):  # an error or a loss: an error's own `type` is the upstream's
        return {name: _plain(getattr(value, name)) for name in _names(value)}
    raise TypeError(f"a {type(value).__name__} has no JSON form")
