"""Two spellings of Chat reasoning that are rewritten before they are read.

A server with no reasoning parser leaves the reasoning in the answer, between tags that its deltas
may cut anywhere. `ThinkTags` splits a block that opens the answer from the rest:

    {"content": "<thi"}   {"content": "nk>Hm.</think>Hello"}

LiteLLM carries Anthropic's signed reasoning in a field of its own:

    {"thinking_blocks": [{"type": "thinking", "thinking": "Hm.", "signature": "..."}]}

A block says what an entry of `reasoning_details` says, under other names. So it is read as such an
entry, whose type records where it came from, and the rules for those entries apply to it. Whatever
writes a Chat message turns the entry back into a block, since LiteLLM looks nowhere else.
"""

from enum import Enum, auto
from typing import Any

from deltawire._base.enums import Json
from deltawire._core import Part, as_object, unread

OPENING_TAG, CLOSING_TAG = "<think>", "</think>"
_BLANKS = " \t\r\n"
# An answer that starts with any other character has no block, and is never looked at again.
FIRST_CHARACTERS = "<" + _BLANKS
_MAX_BLANKS = 32  # before the opening tag; they are held back until it is clear what follows


class Place(Enum):
    """Where the answer's text has got to."""

    START = auto()
    INSIDE = auto()
    AFTER = auto()
    NO_BLOCK = auto()


START, INSIDE, AFTER, NO_BLOCK = Place  # looking a member up on its enum costs as much as a call


def after_opening(text: str) -> str | None:
    """The text without its opening tag, or None if it has none. Blanks before the tag stay."""
    blanks, tag, _ = text[: _MAX_BLANKS + len(OPENING_TAG)].partition(OPENING_TAG)
    return blanks + text[len(blanks + tag) :] if tag and not blanks.strip(_BLANKS) else None


class ThinkTags:
    """Splits an answer into its opening block and the rest, wherever the deltas cut the tags.

    Only the two tags are taken out. Any later tag is text that the model wrote.
    """

    __slots__ = ("held", "parts", "place")

    def __init__(self) -> None:
        self.place = START
        self.held = ""  # what may be the beginning of the next tag
        self.parts: list[Part] = []  # those that hold the block

    def split(self, text: str) -> tuple[str, str]:
        """Take more of the answer, and return the reasoning and the text that are now certain."""
        text, self.held = self.held + text, ""
        if self.place is START:
            if (inside := after_opening(text)) is None:
                return "", self._unless_opening(text)
            self.place, text = INSIDE, inside
        reasoning, tag, rest = text.partition(CLOSING_TAG)
        if tag:
            self.place = AFTER
        elif (at := text.rfind("<")) >= 0 and CLOSING_TAG.startswith(text[at:]):
            reasoning, self.held = text[:at], text[at:]
        return reasoning, rest

    def release(self) -> tuple[str, str]:
        """Give up waiting for the rest of a tag. Return the held text as (reasoning, answer)."""
        held, self.held = self.held, ""
        if self.place is INSIDE:
            return held, ""
        if self.place is START:
            self.place = NO_BLOCK
        return "", held

    def _unless_opening(self, text: str) -> str:
        """The text as answer, or "" if it is held because an opening tag may yet come of it."""
        start = text.lstrip(_BLANKS)
        if len(text) - len(start) <= _MAX_BLANKS and OPENING_TAG.startswith(start):
            self.held = text
            return ""
        self.place = NO_BLOCK
        return text


_ORIGIN = "thinking_blocks."
_BLOCK_TYPES = ("thinking", "redacted_thinking")
_DETAIL_TYPES = tuple(_ORIGIN + kind for kind in _BLOCK_TYPES)


def are_blocks(value: Any) -> bool:
    """Whether a field holds a list of blocks in the known form, and nothing else."""
    return type(value) is list and all(
        type(block) is dict and block.get("type") in _BLOCK_TYPES and "text" not in block
        for block in value
    )


def as_detail(block: Json) -> Json:
    """The entry that stands for a block. The empty signature of a fragment is left out."""
    names = {"thinking": "text"}
    detail = {names.get(name, name): value for name, value in block.items() if value != ""}
    return detail | {"type": _ORIGIN + block["type"]}


def is_block(detail: Any) -> bool:
    """Whether an entry of `reasoning_details` stands for a block."""
    return isinstance(detail, dict) and detail.get("type") in _DETAIL_TYPES


def as_block(detail: Json) -> Json:
    """The block that an entry stands for, without the index that only joined its fragments."""
    block = {"type": detail["type"].removeprefix(_ORIGIN)}
    if block["type"] == "thinking" or "text" in detail:
        block["thinking"] = detail.get("text") or ""
    return block | {k: v for k, v in detail.items() if k not in ("type", "text", "index")}


def as_details(delta: Json, names: list[str]) -> tuple[Json, list[str]] | None:
    """A delta and its names, with another server's reasoning state as `reasoning_details`.

    Returns None if the delta has that field already, or if the state is in no known form.
    """
    if "reasoning_details" in names:
        return None
    if "reasoning_opaque" in names:
        # Copilot signs its reasoning in this field, which travels on as a detail of that type.
        read = {"reasoning_opaque"}
        details = [{"type": "reasoning_opaque", "signature": delta["reasoning_opaque"]}]
    elif are_blocks(blocks := delta["thinking_blocks"]):
        read, details = {"thinking_blocks"}, [*map(as_detail, blocks)]
        # LiteLLM repeats the blocks here. That copy would reach the client with no issuer's name.
        copies = as_object(delta.get("provider_specific_fields"))
        if copies.get("thinking_blocks") == blocks:
            rest = unread(copies, frozenset(read))
            delta = delta | {"provider_specific_fields": rest}
            if not rest:
                read.add("provider_specific_fields")
    else:
        return None
    names = [name for name in names if name not in read]
    return delta | {"reasoning_details": details}, [*names, "reasoning_details"]
