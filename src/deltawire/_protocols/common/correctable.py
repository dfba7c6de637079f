"""The fields of OpenAI's and Anthropic's requests that a correction may change.

One table serves all three protocols, since a rule applies only to a field that the body has.
"""

import re
from collections.abc import Iterator
from typing import Any

from deltawire._base.enums import Json
from deltawire._model.replies.decoder import as_object
from deltawire._model.requests.rules import Correctable

_LIMIT_FIELDS = ("max_completion_tokens", "max_tokens", "max_output_tokens")
# For each of Chat's two names for the output limit, the other.
_OTHER_LIMIT_FIELD = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}

# Without these, the model is asked the same thing and may do the same things.
_BOOKKEEPING = (
    *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options", "cache_control"),
    *("metadata", "client_metadata", "user", "safety_identifier", "service_tier"),
    *("verbosity", "text.verbosity", "reasoning.summary", "prediction"),
)
_HINTS = (
    *_BOOKKEEPING,
    *("store", "stream_options", "parallel_tool_calls"),
    *("reasoning_effort", "reasoning.effort", "reasoning", "output_config.effort", "thinking"),
    *("temperature", "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty"),
)


def hints_called(word: str, body: Json) -> Iterator[str]:
    """The body's hints that a server may mean by a word in lower case. xAI drops underscores."""
    for name in _HINTS:
        spellings = (name, name.replace("_", ""), name.partition(".")[2])
        value = _value(body, name) if word in spellings else None
        # To forbid parallel calls is a demand, and no hint.
        if value is not None and (name != "parallel_tool_calls" or value is True):
            yield name


def bookkeeping_in(body: Json) -> list[str]:
    """The body's fields that matter least."""
    return [name for name in _BOOKKEEPING if _value(body, name) is not None]


def holds_for_all(name: str, body: Json) -> bool:
    """Whether a server's rejection of this hint is a reason to take it from other requests too."""
    if name == "store":
        return body[name] is False  # One that only cannot store must still be told not to.
    # OpenAI refuses the first two only together with reasoning.
    return name not in ("temperature", "top_p", "parallel_tool_calls")


def _value(body: Json, name: str) -> Any:
    outer, _, inner = name.partition(".")
    return as_object(body.get(outer)).get(inner) if inner else body.get(outer)


CORRECTABLE = Correctable(
    _LIMIT_FIELDS,
    _OTHER_LIMIT_FIELD,
    needs_limit=False,
    hints_called=hints_called,
    bookkeeping_in=bookkeeping_in,
    holds_for_all=holds_for_all,
    names_url=re.compile(rb'(?i)url":"\s*http').search,
)
