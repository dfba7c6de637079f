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

# Each opening tag with its closing one. All but the first three are from the reasoning parsers of
# vLLM and SGLang. `<thinking>` is none of them: prompts ask for it, and it is part of the answer.
_TAGS = {
    "<think>": "</think>",
    "<thought>": "</thought>",  # Gemini and Gemma
    "<reasoning>": "</reasoning>",  # gpt-oss on Bedrock
    "<seed:think>": "</seed:think>",
    "<mm:think>": "</mm:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
}
_TAG_STARTS = frozenset(tag[:length] for tag in _TAGS for length in range(len(tag)))
_OPENINGS = tuple(_TAGS)
_LONGEST_TAG = max(map(len, _TAGS))
_BLANKS = " \t\r\n"
# An answer that starts with any other character has no block, and is never looked at again.
FIRST_CHARACTERS = frozenset([*_BLANKS, *(tag[0] for tag in _TAGS)])
_MAX_BLANKS = 32  # before the opening tag; they are held back until it is clear what follows


class TagState(Enum):
    """Where the answer's text has got to."""

    START = auto()
    INSIDE = auto()
    AFTER = auto()
    NO_BLOCK = auto()


START, INSIDE, AFTER, NO_BLOCK = TagState  # looking a member up on its enum costs as much as a call


def may_open(text: str) -> bool:
    """Whether an answer that begins with this text may have a block, by its first sign."""
    head = text[: _MAX_BLANKS + 1].lstrip(_BLANKS)
    return not head or head[0] in FIRST_CHARACTERS


def after_opening(text: str) -> tuple[str | None, str]:
    """The text without its opening tag, or None if it has none, and the tag that would close it.

    Blanks before the tag stay.
    """
    head = text[: _MAX_BLANKS + _LONGEST_TAG]
    at = len(head) - len(head.lstrip(_BLANKS))
    if at > _MAX_BLANKS or not head.startswith(_OPENINGS, at):
        return None, ""
    opening = next(tag for tag in _OPENINGS if head.startswith(tag, at))
    return text[:at] + text[at + len(opening) :], _TAGS[opening]


class ThinkTags:
    """Splits an answer into its opening block and the rest, wherever the deltas cut the tags.

    Only the two tags are taken out. Any later tag is text that the model wrote.
    """

    __slots__ = ("closing", "held", "parts", "state")

    def __init__(self) -> None:
        self.state = START
        self.closing = ""  # the tag that ends the block, once that has opened
        self.held = ""  # what may be the beginning of the next tag
        self.parts: list[Part] = []  # those that hold the block

    def split(self, text: str) -> tuple[str, str]:
        """Take more of the answer, and return the reasoning and the text that are now certain."""
        text, self.held = self.held + text, ""
        if self.state is START:
            inside, self.closing = after_opening(text)
            if inside is None:
                return "", self._unless_opening(text)
            self.state, text = INSIDE, inside
        reasoning, tag, rest = text.partition(self.closing)
        if tag:
            self.state = AFTER
        elif (at := text.rfind(self.closing[0])) >= 0 and self.closing.startswith(text[at:]):
            reasoning, self.held = text[:at], text[at:]
        return reasoning, rest

    def release(self) -> tuple[str, str]:
        """Give up waiting for the rest of a tag. Return the held text as (reasoning, answer)."""
        held, self.held = self.held, ""
        if self.state is INSIDE:
            return held, ""
        if self.state is START:
            self.state = NO_BLOCK
        return "", held

    def _unless_opening(self, text: str) -> str:
        """The text as answer, or "" if it is held because an opening tag may yet come of it."""
        start = text.lstrip(_BLANKS)
        if len(text) - len(start) <= _MAX_BLANKS and start[:_LONGEST_TAG] in _TAG_STARTS:
            self.held = text
            return ""
        self.state = NO_BLOCK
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
