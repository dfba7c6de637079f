"""A tool's value as it is stored, and as the model is shown it.

A value is encoded once, when the tool returns, and both the ledger and the model get those bytes. A
replay therefore shows the model exactly what the first run did.

Most values are plain JSON. One that holds `Media` gets a prefix, and the path to each of them:

    media:[{"chart": {"kind": "image", "url": "https://..."}}, [["chart"]]]

Only the objects at those paths become `Media` again. So a dict that a tool merely passes on, from a
web page for instance, cannot make the provider fetch a URL by looking like an image.
"""

import json
from base64 import b64encode
from collections.abc import Callable, Set
from contextlib import suppress
from decimal import Decimal
from pathlib import PurePath
from typing import Any

from deltawire._core import dumps, loads
from deltawire._model.requests.neutral import Media

# No JSON starts so. Data that a tool merely passes on can therefore never pose as media.
_WITH_MEDIA = b"media:"
_MEDIA_FIELDS = ("kind", "url", "data", "media_type", "file_id", "filename", "detail")

ValuePath = list[str | int]


def encode(value: object) -> bytes:
    """Return a value's stored form. Raises TypeError or ValueError if it has no JSON form."""
    with suppress(TypeError):
        if b'"media_type":' not in (encoded := _as_json(value)):
            return encoded
    places: list[ValuePath] = []
    plain = _lower(value, [], places)
    return _WITH_MEDIA + _as_json([plain, places]) if places else _as_json(value)


def decode(encoded: bytes, as_media: Callable[..., Media] = Media) -> Any:
    """The value, after its trip through JSON. Only a `Media` keeps its class, by `as_media`."""
    if not has_media(encoded):
        return loads(encoded)
    value, places = loads(encoded.removeprefix(_WITH_MEDIA))
    root = [value]
    for place in places:
        holder, step = root, 0
        for inner in place:
            holder, step = holder[step], inner
        holder[step] = as_media(**holder[step])
    return root[0]


def as_json(encoded: bytes) -> Any:
    """The value as plain JSON, in which each `Media` is an object of its fields."""
    return loads(encoded.removeprefix(_WITH_MEDIA))[0] if has_media(encoded) else loads(encoded)


def has_media(encoded: bytes) -> bool:
    return encoded.startswith(_WITH_MEDIA)


def parts_for_model(encoded: bytes) -> list[str | Media]:
    """Return what the model is shown: strings and media as such, and the rest as JSON.

    Media inside a JSON value are replaced by a numbered marker, and follow that value.
    """
    if not has_media(encoded):
        return [str(loads(encoded)) if encoded.startswith(b'"') else encoded.decode()]
    value, parts = decode(encoded), list[str | Media]()
    is_sequence = isinstance(value, list) and Media in map(type, value)
    for element in value if is_sequence else [value]:
        if isinstance(element, str | Media):
            parts.append(element)
        else:
            attached: list[Media] = []
            parts += [dumps(_marked(element, attached)).decode(), *attached]
    return parts


def _as_json(value: object) -> bytes:
    try:
        return dumps(value)
    except TypeError:
        return dumps(json.loads(json.dumps(value, default=_plain)))


def _plain(value: Any) -> object:
    """Return a form that JSON can hold for a value of another type, or raise TypeError."""
    # No fallback to repr(), which would hand the model whatever an object holds.
    if isinstance(value, Decimal | PurePath):
        return str(value)
    if isinstance(value, Set):
        return list(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__ if name[0] != "_"}
    return loads(dumps(value))


def _lower(value: Any, place: ValuePath, places: list[ValuePath]) -> object:
    """Return the value with each `Media` as a dict, and add the path of each to `places`."""
    if isinstance(value, Media):
        places.append(place)
        fields = {name: getattr(value, name) for name in _MEDIA_FIELDS}
        if isinstance(fields["data"], bytes):
            fields["data"] = b64encode(fields["data"]).decode()
        return fields
    if hasattr(value, "__dataclass_fields__"):
        value = _plain(value)
    if isinstance(value, dict):
        return {str(k): _lower(inner, [*place, str(k)], places) for k, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_lower(inner, [*place, index], places) for index, inner in enumerate(value)]
    return value


def _marked(value: object, attached: list[Media]) -> object:
    """Return the value with a marker for each `Media`, and add those to `attached`."""
    if isinstance(value, Media):
        attached.append(value)
        return f"[attachment {len(attached)} below]"
    if isinstance(value, dict):
        return {key: _marked(inner, attached) for key, inner in value.items()}
    return [_marked(inner, attached) for inner in value] if isinstance(value, list) else value
