"""Taking out of an error's text whatever quotes the request or the model.

An error's words decide what happens next: a resend, a fallback, a history that is compacted. But
servers repeat in them what they were sent, or what their model wrote:

    Invalid content: 'Why does my script print invalid API key?'
    Failed to parse input at pos 0: The dialog says that it does not support images

Neither is about a key or an image. A quotation is known in three ways: by the words that introduce
it, by its quotation marks, or by standing in the request. A name or a short value in quotation
marks stays, since that is how a server says what it rejects.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from deltawire._core import loads

GAP = "…"
# A server may shorten what it quotes, so a long text is sought by this much of its two ends.
_END_LENGTH = 32
_MAX_COPIED_LENGTH = 1 << 20

# All that follows these is raw text, whose own quotation marks prove nothing. Each ends in a colon
# or an equals sign.
_INTRODUCTION = (
    r"(?i)\b(?:(?:failed|unable) to parse (?:input|(?:the )?(?:model'?s? )?output)[^:]{0,40}:"
    r"|(?:raw|(?:model|raw|failed)[ _](?:output|generation)|generated text|last read) ?[:=]"
    r"|unexpected tokens remaining[^:]{0,40}:|(?:received|request) (?:messages|body|prompt) ?=)"
)
_PYDANTIC_INPUT = r"input_value=.*?(?:, input_type=\w+|$)"
# A mark within a word is an apostrophe. A text that was cut short has no closing mark.
_QUOTED = r"""(["'`])(?<!\w.)((?:\\.|(?!\1(?!\w))[^\\])*)(?:\1|\\?$)"""
# A proxy puts the error of the server behind it in quotation marks too.
_RELAYS = r"(?i)(?:(?:error|exception|detail|reason)\W{1,3}|(?:message|msg) ?=)$"


class Quotations:
    """Finds the quotations in the errors that answer one request, whose body may be unknown."""

    def __init__(self, request: bytes | None = None) -> None:
        self._request = request

    @cached_property
    def _texts(self) -> set[str]:
        """The request's strings of several words. A single word may be a name that is rejected."""
        with suppress(ValueError):
            strings = _strings(loads(self._request or b"null"))
            return {text for text in map(_stripped, strings) if " " in text}
        return set()

    def holds(self, text: str) -> bool:
        """Whether this is a part of one of the request's texts."""
        return any(text in sent for sent in self._texts)

    def remove(self, text: str) -> str:
        """Return an error's text as one line, with a gap in place of each quotation."""
        text = " ".join(text.split())
        if (start := raw_text_start(text)) is not None:
            text = f"{text[:start]} {GAP}"
        text = re.sub(_QUOTED, _unless_prose, re.sub(_PYDANTIC_INPUT, GAP, text))
        for sent in self._texts:
            text = _without(sent, text)
        return text


def raw_text_start(text: str) -> int | None:
    """Return where an error begins to repeat raw output or input, or None if it does not."""
    end = max(text.rfind(":"), text.rfind("=")) + 1
    found = re.search(_INTRODUCTION, text[:end]) if end else None
    return found.end() if found else None


def _unless_prose(quoted: re.Match[str]) -> str:
    before = quoted.string[max(0, quoted.start() - 16) : quoted.start()]
    return quoted[0] if " " not in quoted[2].strip() or re.search(_RELAYS, before) else GAP


def _without(sent: str, text: str) -> str:
    """Return the text without the request's string `sent`, be that whole or cut short."""
    # A server opens with words of its own. If the request has those too, somebody has pasted an
    # earlier error into the conversation, and the new error still means what it says.
    head = " ".join(sent[:_END_LENGTH].split())
    if (start := text.find(head)) <= 0:
        return text
    tail = " ".join(sent[-_END_LENGTH:].split())
    end = text.rfind(tail, start)
    return text[:start] + GAP + (text[end + len(tail) :] if end >= 0 else "")


def _stripped(text: str) -> str:
    """Return a text with words near both its ends. A long one is not copied for a blank or two."""
    if len(text) > _MAX_COPIED_LENGTH and text[:4].strip() and text[-4:].strip():
        return text
    return text.strip()


def _strings(document: Any) -> Iterator[str]:
    pending = [document]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict):
            pending += [*value, *value.values()]
        elif isinstance(value, list):
            pending += value
