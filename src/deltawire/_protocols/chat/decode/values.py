"""Chat values that are not as the protocol has them: of another JSON type, or in unknown fields.

    {"delta": {"content": 42}}                   the server has parsed the token "42"
    {"delta": {"content": {"text": "Hi"}}}       a gateway has wrapped the text
    {"delta": {"audio": {"id": "", "data": ""}}} a server has filled an unused field with zeros
    {"delta": {"channel": "final"}}              a vendor has added a field

Text is recovered wherever it can be. A field that has no neutral form is kept in `result.native`,
so that a translation can carry it or report it.
"""

from typing import Any

from deltawire._base.enums import Json
from deltawire._base.errors import wrong_type
from deltawire._core import Assembler, dumps
from deltawire._protocols.chat.decode.readings import (
    IDLE,
    UNREPEATABLE,
    Reading,
    combined,
)
from deltawire._protocols.common.bookkeeping import CHAT_PART

# Where `result.native` keeps the unknown fields of choices, deltas and reasoning details.
EXTRAS = ("choices[]", "choices[].delta", "choices[].delta.reasoning_details[]")
CHOICE_EXTRAS, DELTA_EXTRAS, DETAIL_EXTRAS = EXTRAS

# Chat cannot take back the deltas of a call, and some clients run whatever parses, without a look
# at the finish reason. So this follows the closed JSON of a call that must not run.
CUT_MARK = " [cut]"


def written_text(value: Any) -> str:
    """The text that the model wrote, from a value that its server may have parsed as JSON."""
    if type(value) is str:
        return value
    if value is None:
        return ""
    return dumps(value).decode()


def objects(field: str, value: Any) -> list[Json]:
    """The entries of a list of objects. A lone object counts as a list of one."""
    entries = value if type(value) is list else [value]
    for entry in entries:
        if type(entry) is not dict:
            raise wrong_type(field, entry)
    return entries


def is_blank(value: Any) -> bool:
    """Whether a value is empty, or an object with only the zeros that servers in Go write."""
    return not (any(value.values()) if type(value) is dict else value)


def unwrapped(stream: Assembler, path: str, value: Any) -> Any:
    """A piece of text, taken out of the object in which some gateways wrap each one."""
    for field in ("text", "content"):
        if type(value) is dict and field in value:
            keep_rest(stream, path, value, field)
            return value[field]
    return value


def keep_rest(stream: Assembler, path: str, entry: Json, field: str) -> Reading:
    """Keep the unknown fields that stand beside the `field` which holds an entry's text."""
    rest = [name for name in entry if name != field and name not in CHAT_PART and entry[name]]
    return combined([keep_label(stream, f"{path}.{name}", entry[name]) for name in rest])


def keep_label(stream: Assembler, name: str, value: Any) -> Reading:
    """Keep each value that an unknown field takes in turn. A shape cannot repeat a change."""
    values = stream.native.setdefault(DELTA_EXTRAS, {}).setdefault(name, [])
    if values[-1:] == [value]:
        return IDLE
    changed = bool(values)
    if stream.keep_text or not values:
        stream.reserve((64 if values else 512) + len(name) + len(dumps(value)))
    else:
        values.clear()
    values.append(value)
    return UNREPEATABLE if changed else IDLE
