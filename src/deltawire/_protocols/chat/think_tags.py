"""Reasoning that a server without a reasoning parser leaves in the answer, between tags."""

from enum import Enum, auto

from deltawire._core import Part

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
        """Give up waiting for the rest of a tag. The result is as for `split`."""
        held, self.held = self.held, ""
        if self.place is INSIDE:
            return held, ""
        if self.place is START:
            self.place = NO_BLOCK
        return "", held

    def _unless_opening(self, text: str) -> str:
        start = text.lstrip(_BLANKS)
        if len(text) - len(start) <= _MAX_BLANKS and OPENING_TAG.startswith(start):
            self.held = text
            return ""
        self.place = NO_BLOCK
        return text
