"""Token counts, under each name that Chat servers give them."""

from deltawire._core import Assembler, Synonyms, as_count
from deltawire._model.replies.decoder import Json

_PROMPT, _COMPLETION = "prompt_tokens_details.", "completion_tokens_details."


def _paths(home: str, *names: str) -> list[str]:
    """Where OpenAI puts a count, and then each of its names in each place."""
    return [home + names[0], *(at + name for at in (_PROMPT, _COMPLETION, "") for name in names)]


_CACHE_READS = (
    "cached_tokens",
    "prompt_cache_hit_tokens",
    "num_cached_tokens",
    "cache_read_input_tokens",
)
_COUNTS = Synonyms(
    "usage",
    _paths("", "prompt_tokens", "input_tokens"),
    _paths("", "completion_tokens", "output_tokens"),
    _paths(_PROMPT, *_CACHE_READS),
    _paths(_PROMPT, "cache_write_tokens", "cache_creation_input_tokens"),
    _paths(_COMPLETION, "reasoning_tokens", "thinking_tokens"),
    ["total_tokens"],
)


def read_usage(stream: Assembler, usage: Json, total: int | None) -> int | None:
    """Apply a usage object. Takes and returns the latest total, which has no neutral form."""
    given, made, cached, written, reasoning, stated_total = _COUNTS.pick(stream, usage)
    stream.count(given, made, cached, written, reasoning, usage)
    total = as_count(stated_total) or total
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
