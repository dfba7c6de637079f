"""Which messages of a Messages history are self-contained, for the reuse of conversions."""

from typing import Any

from deltawire._model.requests.settling import Settling
from deltawire._protocols.common import settling as common
from deltawire._protocols.messages.request.places import MessagesPlaces

_LETTERS = {"assistant": "m", "user": "u", "system": "i"}
_THOUGHTS = ("thinking", "redacted_thinking")
_PARTS = frozenset(["text", "image", "document", "search_result", "tool_reference"])
_KINDS = _PARTS | {"tool_use", "tool_result", *_THOUGHTS}


def kinds(messages: list[Any]) -> str:
    """Return each message's letter, as `Settling` describes."""
    letters = ""
    for message in messages:
        letter, content = _LETTERS[message["role"]], message["content"]
        if not content:
            letter = "M" if letter == "m" else "X"
        elif type(content) is list:
            letter = _with_blocks(letter, content)
        # A system message's other fields can change the whole request's settings.
        if len(message) > 2 and (len(message) > 3 or "clear_at" not in message):
            letter = letter.upper()
        letters += letter
    return letters


def _with_blocks(letter: str, blocks: list[Any]) -> str:
    """Return the letter of a message with these blocks, given that of its role."""
    for block in blocks:
        kind = block["type"]
        if kind not in _KINDS or "cache_control" in block:
            return letter.upper()
        if "incomplete" in block or "prompt_cache_breakpoint" in block:
            return letter.upper()
        if kind == "tool_result":
            if type(inner := block.get("content")) is list and not common.are_plain(inner, _PARTS):
                return letter.upper()
            letter = "r"
    return "t" if letter == "m" and kind in _THOUGHTS else letter


SETTLING = Settling(
    "messages",
    common.FREE_FIELDS,
    kinds,
    MessagesPlaces.listed_ids,
    common.LOCAL_RULES,
    common.opens_media,
)
