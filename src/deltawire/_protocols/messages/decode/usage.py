"""Token counts in Messages, which lists the cache beside the input and not within it.

    {"input_tokens": 4, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20}

`Usage.input_tokens` includes the cache, and so is 124 here. A stream states its usage more than
once, and a later object may leave out any of the three, which then keeps its earlier value.
"""

from dataclasses import replace
from typing import Any

from deltawire._base.enums import Json
from deltawire._core import Assembler, Usage, as_count
from deltawire._model.replies.decoder import as_object

_INPUT, _OUTPUT = "input_tokens", "output_tokens"
_READ, _WRITTEN = "cache_read_input_tokens", "cache_creation_input_tokens"
_SPLIT, _LIFETIMES = "cache_creation", ("ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens")
_HOSTED, _SEARCHES = "server_tool_use", "web_search_requests"


def read_usage(stream: Assembler, usage: Any) -> None:
    """Apply a usage object to the stream's counts."""
    if type(usage) is not dict:
        return stream.lose("usage", "usage_detail", "it is not an object")
    stated = usage
    if usage.get("iterations"):
        usage = _begin_again(stream, usage)
    known, get = stream.usage, usage.get
    given, read, written = as_count(get(_INPUT)), as_count(get(_READ)), as_count(get(_WRITTEN))
    known_read, known_written = known.cache_read_tokens or 0, known.cache_write_tokens or 0
    # Some servers end with zeros for the counts that they gave at the start.
    if not given and (known_input := known.input_tokens) is not None:
        given = max(0, known_input - known_read - known_written)
    if given is not None:
        given += (read or known_read) + (written or known_written)
    details = get("output_tokens_details")
    thinking = as_object(details).get("thinking_tokens") if details else None
    # Servers that wrap a Chat backend may keep its names.
    made = get(_OUTPUT) or get("completion_tokens", get(_OUTPUT))
    stream.count(given or get("prompt_tokens", given), made, read, written, thinking, usage)
    if written or _HOSTED in stated:
        _read_charges(stream, stated)


def _read_charges(stream: Assembler, usage: Json) -> None:
    """Apply the counts that have prices of their own: cache writes by lifetime, and searches."""
    stream.count_lifetimes(*map(as_object(usage.get(_SPLIT)).get, _LIFETIMES))
    if searches := _stated_searches(usage):
        stream.count_searches(searches)


def count_search(stream: Assembler, result: Json) -> None:
    """Count the search that a block has the result of, unless the usage has given the number.

    The usage gives it only at the end, which a cut stream lacks. A search that failed is free.
    """
    usage = stream.usage
    if type(result.get("content")) is list and not _stated_searches(usage.native or {}):
        stream.count_searches((usage.web_searches or 0) + 1)


def _stated_searches(usage: Json) -> int | None:
    return as_count(as_object(usage.get(_HOSTED)).get(_SEARCHES))


def total_usage(usage: Usage) -> Usage:
    """The counts of all iterations, which include a compaction, an advisor or a declined model."""
    iterations = usage.native and usage.native.get("iterations")
    if not iterations or type(iterations) is not list:
        return usage
    fresh, made, read, written = _sums(iterations, _INPUT, _OUTPUT, _READ, _WRITTEN)
    short, long = _sums([as_object(each).get(_SPLIT) for each in iterations], *_LIFETIMES)
    # A list that leaves out the answer's own iteration must not lower a count.
    if short or long:
        usage = replace(
            usage,
            cache_write_5m_tokens=max(short, usage.cache_write_5m_tokens or 0),
            cache_write_1h_tokens=max(long, usage.cache_write_1h_tokens or 0),
        )
    return replace(
        usage,
        input_tokens=max(fresh + read + written, usage.input_tokens or 0),
        output_tokens=max(made, usage.output_tokens or 0),
        cache_read_tokens=max(read, usage.cache_read_tokens or 0),
        cache_write_tokens=max(written, usage.cache_write_tokens or 0),
    )


def _sums(objects: list[Any], *names: str) -> list[int]:
    """Return the sum of each named count over the objects."""
    return [sum(as_count(as_object(each).get(name)) or 0 for each in objects) for name in names]


def _begin_again(stream: Assembler, usage: Json) -> Json:
    """Forget the stream's counts, and return its usage object with the new values laid over it.

    In a reply with `iterations`, the opening counts were those of the first, such as a compaction.
    The last counts are the answer's own, so even a zero replaces the earlier value.
    """
    stated = {name: value for name, value in usage.items() if value is not None}
    usage = (stream.usage.native or {}) | stated
    searches = stream.usage.web_searches  # This count is always that of the whole reply.
    stream.forget_counts()
    stream.count_searches(searches)
    return usage
