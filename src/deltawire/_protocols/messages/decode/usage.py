"""Token counts in Messages, which lists the cache beside the input and not within it.

    {"input_tokens": 4, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20}

`Usage.input_tokens` includes the cache, and so is 124 here. A stream states its usage more than
once, and a later object may leave out any of the three, which then keeps its earlier value.
"""

from typing import Any

from deltawire._base.enums import Json
from deltawire._core import Assembler, Usage, as_count
from deltawire._model.replies.decoder import as_object

_INPUT, _OUTPUT = "input_tokens", "output_tokens"
_READ, _WRITTEN = "cache_read_input_tokens", "cache_creation_input_tokens"


def read_usage(stream: Assembler, usage: Any) -> None:
    """Apply a usage object to the stream's counts."""
    if type(usage) is not dict:
        return stream.lose("usage", "usage_detail", "it is not an object")
    if usage.get("iterations"):
        usage = _begin_again(stream, usage)
    known, get = stream.usage, usage.get
    given, read, written = as_count(get(_INPUT)), as_count(get(_READ)), as_count(get(_WRITTEN))
    known_read, known_written = known.cache_read_tokens or 0, known.cache_write_tokens or 0
    # Some servers end with zeros for the counts that they gave at the start.
    if not given and known.input_tokens is not None:
        given = max(0, known.input_tokens - known_read - known_written)
    if given is not None:
        given += (read or known_read) + (written or known_written)
    details = get("output_tokens_details")
    thinking = as_object(details).get("thinking_tokens") if details else None
    # Servers that wrap a Chat backend may keep its names.
    made = get(_OUTPUT) or get("completion_tokens", get(_OUTPUT))
    stream.count(given or get("prompt_tokens", given), made, read, written, thinking, usage)


def total_usage(usage: Usage) -> Usage:
    """The counts of all iterations, which include a compaction, an advisor or a declined model."""
    iterations = usage.native and usage.native.get("iterations")
    if not iterations or type(iterations) is not list:
        return usage
    fresh, made, read, written = (
        sum(as_count(as_object(iteration).get(name)) or 0 for iteration in iterations)
        for name in (_INPUT, _OUTPUT, _READ, _WRITTEN)
    )
    # A list that leaves out the answer's own iteration must not lower a count.
    return Usage(
        max(fresh + read + written, usage.input_tokens or 0),
        max(made, usage.output_tokens or 0),
        max(read, usage.cache_read_tokens or 0),
        max(written, usage.cache_write_tokens or 0),
        usage.reasoning_tokens,
        usage.native,
    )


def _begin_again(stream: Assembler, usage: Json) -> Json:
    """Forget the stream's counts, and return its usage object with the new values laid over it.

    In a reply with `iterations`, the opening counts were those of the first, such as a compaction.
    The last counts are the answer's own, so even a zero replaces the earlier value.
    """
    stated = {name: value for name, value in usage.items() if value is not None}
    usage = (stream.usage.native or {}) | stated
    stream.forget_counts()
    return usage
