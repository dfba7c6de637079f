"""Native data of replies that the protocols name alike."""

from collections.abc import Iterator

from deltawire._core import Usage
from deltawire._model.losses import LossCode
from deltawire._model.replies.decoder import Json
from deltawire._model.replies.native_fields import EMPTY
from deltawire._protocols.common import bookkeeping

LOSS_CODES: dict[str, LossCode] = {
    "citations": "citations",
    "search_results": "citations",
    "phase": "phase",
    "caller": "caller",
}
# Counts that the neutral usage holds, or that follow from those it holds.
_KNOWN_COUNTS = frozenset(
    f"{name}_tokens"
    for name in (
        *("input", "output", "prompt", "completion", "total", "reasoning", "thinking"),
        *("cached", "cache_write", "cache_read_input", "cache_creation_input"),
    )
)
_CACHE_HITS = "prompt_cache_hit_tokens"  # DeepSeek's second name for the cached count
_COUNT_GROUPS = [f"{side}_tokens_details" for side in ("input", "output", "prompt", "completion")]


def indirect_caller(native: Json, is_native: bool) -> list[str]:
    """A call's `caller`, unless that is the model itself, as in every other protocol."""
    return [] if is_native or native.get("caller") in (*EMPTY, {"type": "direct"}) else ["caller"]


def unshown_usage(usage: Usage) -> Iterator[str]:
    """The paths of the counts and labels that only their own protocol can show."""
    for name, value in (usage.native or {}).items():
        if name in _COUNT_GROUPS and isinstance(value, dict):
            others = {key: count for key, count in value.items() if key not in _KNOWN_COUNTS}
            yield from _filled_paths("usage", name, others)
        elif name not in _KNOWN_COUNTS and (name, value) != (_CACHE_HITS, usage.cache_read_tokens):
            yield from _filled_paths("usage", name, value)


def _filled_paths(parent: str, name: str, value: object) -> Iterator[str]:
    path = f"{parent}.{name[:64]}"
    if isinstance(value, dict):
        for key, child in value.items():
            yield from _filled_paths(path, key, child)
    elif value and name not in bookkeeping.USAGE and name not in bookkeeping.TAGS:
        yield path
