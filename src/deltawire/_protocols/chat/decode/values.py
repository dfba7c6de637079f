"""Reading a Chat field whose JSON type is not the one that the protocol gives it."""

from typing import Any

from deltawire._base.enums import Json
from deltawire._base.errors import wrong_type
from deltawire._core import dumps

# Where in a delta the one appended string stands; there is a path for each copy of it.
Paths = tuple[tuple[str | int, ...], ...]
# A delta that did something, but not only an append that a shape could repeat.
UNLEARNABLE: Paths = ()
# These may follow a delta's own paths.
MIRROR = ("..", "text")  # Together copies each delta's text to the choice
SCORED = ("..", "logprobs")  # the choice has logprobs, which differ in every frame
RESTATED = ("..", "message")  # Perplexity puts the whole text so far beside each delta
UNLESS_TAG = ("..", "<")  # a text that may begin a tag would do more than append

# Where `result.native` keeps the unknown fields of choices, deltas and reasoning details.
EXTRAS = ("choices[]", "choices[].delta", "choices[].delta.reasoning_details[]")
CHOICE_EXTRAS, DELTA_EXTRAS, DETAIL_EXTRAS = EXTRAS

# Chat cannot take back the deltas of a call, and some clients run whatever parses, without a look
# at the finish reason. So this follows the closed JSON of a call that must not run.
CUT_MARK = " [cut]"


def as_text(value: Any) -> str:
    """Some servers parse whatever looks like JSON, be it one token or the whole answer."""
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
    """Servers written in Go fill each unused field, and each field of it, with a zero value."""
    return not (any(value.values()) if type(value) is dict else value)
