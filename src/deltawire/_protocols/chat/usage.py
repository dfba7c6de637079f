"""Token counts, under each name that Chat servers give them."""

from typing import Any

from deltawire._core import Assembler, as_count
from deltawire._model.replies.decoder import Json, as_object
from deltawire._model.replies.values import report_conflict

# The names of the input, output, cache read, cache write and reasoning counts, best first.
_NAMES = (
    ("prompt_tokens", "input_tokens"),
    ("completion_tokens", "output_tokens"),
    ("cached_tokens", "prompt_cache_hit_tokens", "num_cached_tokens", "cache_read_input_tokens"),
    ("cache_write_tokens", "cache_creation_input_tokens"),
    ("reasoning_tokens", "thinking_tokens"),
)
_OTHER_NAMES = frozenset().union(*_NAMES) - {"prompt_tokens", "completion_tokens"}
_OTHER_DETAILS = _OTHER_NAMES - {"cached_tokens", "cache_write_tokens", "reasoning_tokens"}


def read_usage(stream: Assembler, usage: Json, total: int | None) -> int | None:
    """Apply a usage object. Takes and returns the latest total, which has no neutral form."""
    prompt = as_object(usage.get("prompt_tokens_details"))
    completion = as_object(usage.get("completion_tokens_details"))
    counts = [
        usage.get("prompt_tokens"),
        usage.get("completion_tokens"),
        prompt.get("cached_tokens"),
        prompt.get("cache_write_tokens"),
        completion.get("reasoning_tokens"),
    ]
    if others := usage.keys() & _OTHER_NAMES | _OTHER_DETAILS.intersection(prompt | completion):
        for at, names in enumerate(_NAMES):
            if not (counts[at] or others.isdisjoint(names)):
                counts[at] = _find(names, prompt, completion, usage)
            elif any(usage.get(name) not in (None, 0, counts[at]) for name in names):
                report_conflict(stream, f"usage.{names[0]}")
    if None in map(as_count, filter(None, counts)):
        stream.lose("usage", "usage_detail", "a count is not a whole number")
    stream.count(counts[0], counts[1], counts[2], counts[3], counts[4], usage)
    total = as_count(usage.get("total_tokens")) or total
    # xAI leaves reasoning out of the completion count. Only the total can show that.
    known = stream.usage
    if known.reasoning_tokens and known.reasoning_tokens == remainder(stream, total):
        output = (known.output_tokens or 0) + known.reasoning_tokens
        stream.count(None, output, None, None, None, usage)
    return total


def remainder(stream: Assembler, total: int | None) -> int:
    """What the total holds besides the input and output counts."""
    usage = stream.usage
    return total - (usage.input_tokens or 0) - (usage.output_tokens or 0) if total else 0


def _find(names: tuple[str, ...], *places: Json) -> Any:
    """The first count that is not zero, since servers fill the names they do not use with zero."""
    found = None
    for place in places:
        for name in names:
            if count := place.get(name):
                return count
            found = found if count is None else count
    return found
