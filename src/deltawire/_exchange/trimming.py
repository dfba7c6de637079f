"""Prompts that a server shortens without a word.

Ollama drops a conversation's oldest messages until the rest fits its window, cuts what is still too
long, and answers with status 200. Only the reply's count of input tokens is left to show it.

No tokenizer is at hand, so this goes by two bounds: a word takes at least one token, and a token
holds at least one byte.

    more words than the window holds       refused as an overflow, on which agents compact
    fewer tokens counted than words sent   it was trimmed
    the count fills the window             it was trimmed
    a message might not fit beside those   it may have been trimmed
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from deltawire._base.enums import Json, ProtocolName
from deltawire._base.errors import ErrorInfo, ErrorKind, MalformedRequest
from deltawire._base.losses import Loss
from deltawire._core import dumps
from deltawire._exchange.answers import Rejection
from deltawire._model.requests.neutral import (
    Call,
    Instruction,
    Item,
    Media,
    Reasoning,
    Request,
    as_parts,
)
from deltawire._model.requests.policy import LossReport
from deltawire._protocols import PROTOCOLS

# A request of no more bytes than this fits any window that a server is likely to have.
SMALL_WINDOW = 2048

_WORD = re.compile(r"\w+(?:'\w+)*")
_FRAMING_TOKENS = 64  # what a template may put around one message
_MEDIA_TOKENS = 4096


class PromptSize(NamedTuple):
    """What is known of a prompt's tokens before it is sent."""

    least: int  # the whole prompt has at least so many
    largest: int  # no message that the server could drop has more
    window: int | None

    def check(self) -> None:
        """Raise `Rejection` if the prompt cannot fit the window."""
        if self.window and self.least > self.window:
            message = (
                f"the prompt has at least {self.least} tokens, and the model's window holds "
                f"{self.window}: shorten the conversation, or raise the server's context length"
            )
            kind, code = ErrorKind.CONTEXT_OVERFLOW, "context_length_exceeded"
            raise Rejection(ErrorInfo(kind, message, status=400, code=code))

    def losses(self, counted: int | None) -> list[Loss]:
        """Return the loss that the reply's count of input tokens shows, if any."""
        if not counted:
            return []
        if counted < self.least:
            detail = f"the model read {counted} tokens of at least {self.least}"
        elif self.window and counted >= self.window:
            detail = f"the prompt filled the window of {self.window} tokens"
        elif self.window and counted + self.largest > self.window:
            detail = f"the oldest messages may not have fitted the window of {self.window} tokens"
        else:
            return []
        return [Loss("usage", "prompt_trimmed", detail)]


def checked_size(body: Json, protocol: ProtocolName, window: int | None) -> PromptSize | None:
    """Return the bounds for an upstream's request. Raises `Rejection` if it cannot fit.

    A body that cannot be read has no bounds, and is left for the server to judge.
    """
    try:
        request = PROTOCOLS[protocol].requests().reader(LossReport()).read(body)
    except MalformedRequest:
        return None
    size = _measure(request, window)
    size.check()
    return size


def _measure(request: Request, window: int | None) -> PromptSize:
    least = sum(_count_words(tool.description or "") for tool in request.tools)
    # Neighbouring items of the model's are one message, so their sizes add up.
    largest = size = 0
    was_models = False
    for item in request.items:
        parts = list(_parts(item))
        # A template may leave reasoning out.
        if not isinstance(item, Reasoning):
            least += sum(_count_words(part) for part in parts if isinstance(part, str))
        is_models = isinstance(item, Call | Reasoning) or getattr(item, "role", "") == "assistant"
        # The server keeps the instructions, and the last message, to which nothing is added here.
        largest = max(largest, size)
        size = size if is_models and was_models else 0
        size += 0 if isinstance(item, Instruction) else _FRAMING_TOKENS + sum(map(_most, parts))
        was_models = is_models
    return PromptSize(least, largest, window)


def _parts(item: Item) -> Iterator[str | Media]:
    if isinstance(item, Reasoning):
        yield item.text
    elif isinstance(item, Call):
        yield item.arguments if isinstance(item.arguments, str) else dumps(item.arguments).decode()
    else:
        yield from as_parts(item.content)


def _count_words(text: str) -> int:
    return _WORD.subn("", text)[1]


def _most(part: str | Media) -> int:
    """Return the most tokens that a text or a medium can take."""
    return len(part.encode(errors="replace")) if isinstance(part, str) else _MEDIA_TOKENS
