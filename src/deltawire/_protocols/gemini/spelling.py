"""The two spellings of each Gemini field.

Google's JSON is that of Protocol Buffers, which gives every field two names:

    {"generationConfig": {"thinking_config": {"thinkingBudget": 0}}}

Google writes the first and reads both, and its own SDK mixes them in one request. A lone object
also stands for a list of one. This folder names fields in camel case, and finds them through here.
"""

import re
from functools import lru_cache
from typing import Any

from deltawire._base.enums import Json


@lru_cache(maxsize=256)
def snake(name: str) -> str:
    """The snake-case spelling of a field's name, or of a dotted path."""
    return re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), name)


def both(*names: str) -> frozenset[str]:
    """These names in both spellings."""
    return frozenset((*names, *map(snake, names)))


def key_of(holder: Json, name: str) -> str:
    """The key under which an object has a field. For one that it lacks, that is `name`."""
    if holder.get(name) is not None:
        return name
    other = snake(name)
    return other if other in holder else name


def field(holder: object, *names: str) -> Any:
    """The value at a path of fields in either spelling, or None if the path leads nowhere."""
    for name in names:
        if not isinstance(holder, dict):
            return None
        holder = holder.get(key_of(holder, name))
    return holder


def objects(value: object) -> list[Json]:
    """The objects in a list, or a lone object as a list. Anything else is passed over."""
    if isinstance(value, list):
        return [entry for entry in value if isinstance(entry, dict)]
    return [value] if isinstance(value, dict) else []


def enum_name(value: Any, names: tuple[str, ...]) -> Any:
    """An enum's name where older clients have its number. `names` are in the numbers' order."""
    return names[value] if type(value) is int and 0 <= value < len(names) else value


def in_camel_case(fields: Json) -> Json:
    """An object with its own keys in camel case and without its nulls. Most are so already."""
    for name, value in fields.items():
        if value is None or "_" in name:
            return {_camel(key): value for key, value in fields.items() if value is not None}
    return fields


def _camel(name: str) -> str:
    return re.sub("(?<=[a-z])_([a-z])", lambda letter: letter[1].upper(), name)


def unstated(earlier: list[Any], later: list[Any]) -> list[Any]:
    """The new entries of a chunk's list. Some servers give only those, and some restate all."""
    return later[len(earlier) :] if later[: len(earlier)] == earlier else later
