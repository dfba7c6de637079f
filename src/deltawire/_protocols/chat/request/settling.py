"""Which messages of a Chat Completions history are self-contained, for the reuse of conversions."""

from typing import Any

from deltawire._model.requests.settling import Settling
from deltawire._protocols.chat.request.places import ChatPlaces
from deltawire._protocols.common import settling as common

_LETTERS = {"assistant": "m", "user": "u", "tool": "r", "system": "i", "developer": "i"}
_FIELDS = frozenset(
    [
        *("role", "content", "name", "tool_calls", "tool_call_id", "refusal", "annotations"),
        *("reasoning", "reasoning_content", "reasoning_details", "thinking_blocks"),
        *("reasoning_opaque", "reasoning_text", "provider_specific_fields", "extra_content"),
    ]
)
_PARTS = frozenset(["text", "image_url", "file", "input_audio", "refusal", "document_url"])


def kinds(messages: list[Any]) -> str:
    """Return each message's letter, as `Settling` describes."""
    letters = ""
    for message in messages:
        letter, content = _LETTERS.get(message["role"], "X"), message.get("content")
        if not content and letter != "r" and not message.get("tool_calls"):
            letter = "M" if letter == "m" else "X"
        elif (type(content) is list and not common.are_plain(content, _PARTS)) or (
            # The SDKs replay every field that they know, most of them as null.
            not _FIELDS.issuperset(message) and any(map(message.get, message.keys() - _FIELDS))
        ):
            letter = letter.upper()
        letters += letter
    return letters


SETTLING = Settling(
    "messages",
    common.FREE_FIELDS,
    kinds,
    ChatPlaces.listed_ids,
    common.LOCAL_RULES,
    common.opens_media,
)
