"""`as_dict()`: events, results and what they hold, as plain JSON values.

    TextDelta(0, "Hi").as_dict() == {"type": "TextDelta", "index": 0, "text": "Hi", "choice": 0}

Enums become their values, and bytes become base64. A record gives its fields as a dataclass, and
then the attributes that its class lists in `_json_attributes`. Few programs need this module, so
the core and `Result` import it when they are first asked.
"""

from base64 import b64encode
from dataclasses import fields, is_dataclass
from enum import Enum
from math import isfinite
from typing import Any


def as_dict(record: Any) -> dict[str, Any]:
    """A copy of an event, result, part or usage, with the name of its class under "type"."""
    values = _plain_fields(record)
    if "type" in values:  # A `NativeEvent` has a type of its own, which is the upstream's.
        values["native_type"] = values.pop("type")
    return {"type": type(record).__name__, **values}


def selected(record: Any, *names: str, **others: Any) -> dict[str, Any]:
    """Like `as_dict`, for a record that shows only the named attributes, and these other values."""
    values = {name: getattr(record, name) for name in names} | others
    return {"type": type(record).__name__, **_plain(values)}


def _plain_fields(record: Any) -> dict[str, Any]:
    """The record's public fields and listed attributes by name, each as a plain JSON value."""
    own = fields(record) if is_dataclass(record) else ()
    names = [field.name for field in own if not field.name.startswith("_")]
    names += getattr(record, "_json_attributes", ())
    return {name: _plain(getattr(record, name)) for name in names}


def _plain(value: Any) -> Any:
    """A value as one that any JSON writer takes. Containers are copied."""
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
    if hasattr(value, "as_dict"):
        return value.as_dict()
    if is_dataclass(value):  # an error or a loss: an error's own `type` is the upstream's
        return _plain_fields(value)
    raise TypeError(f"a {type(value).__name__} has no JSON form")
