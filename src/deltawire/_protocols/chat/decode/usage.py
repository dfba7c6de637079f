"""Token counts, under each name that Chat servers give them."""

from deltawire._base.enums import Json
from deltawire._core import Assembler, Synonyms, as_count
from deltawire._protocols.common.usage import omits_reasoning

_PROMPT, _COMPLETION = "prompt_tokens_details.", "completion_tokens_details."


def _paths(home: str, *names: str) -> list[str]:
    """The dotted paths of a count: OpenAI's first, and then each name in each place."""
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
    known = stream.usage
    if known.reasoning_tokens:
        given, made = known.input_tokens or 0, known.output_tokens or 0
        if omits_reasoning(total, given, made, known.reasoning_tokens):
            stream.count(None, made + known.reasoning_tokens, None, None, None, usage)
    return total


def report_remainder(stream: Assembler, total: int) -> None:
    """Report a final total that is not the sum of the stream's input and output counts."""
    usage = stream.usage
    if total != (usage.input_tokens or 0) + (usage.output_tokens or 0):
        detail = "the total is not the sum of the input and output counts"
        stream.lose("usage.total_tokens", "usage_detail", detail)
