"""What the native data of each upstream protocol holds, as far as a reply's writer must know."""

from collections.abc import Iterator
from typing import NamedTuple

from deltawire._core import Usage
from deltawire.protocols import _bookkeeping as bookkeeping
from deltawire.protocols._reader import Json

# A stop reason that withdraws the turn's calls without being a refusal. Proxies pass it on.
SCHEMA_FAILURE = "schema_enforcement_failed"
# Where `result.native` keeps the unknown fields of Chat's choices and of their deltas.
FIELD_GROUPS = ("choices[]", "choices[].delta", "choices[].delta.reasoning_details[]")
# The fields whose loss has a code of its own, in place of `native_field`.
LOSS_CODES = {
    "citations": "citations",
    "search_results": "citations",
    "phase": "phase",
    "caller": "caller",
}


class KnownFields(NamedTuple):
    """The native fields that are bookkeeping, or that the neutral form has taken over."""

    response: frozenset[str] = frozenset()
    part: frozenset[str] = frozenset()


_KNOWN = {
    "chat": KnownFields(frozenset(bookkeeping.CHAT_SERVING), frozenset({"reasoning_details"})),
    "responses": KnownFields(
        frozenset({*bookkeeping.RESPONSES_RESPONSE, "status", "error", "incomplete_details"}),
        frozenset(
            {*bookkeeping.RESPONSES_ITEM, "type", "content", "summary", "encrypted_content"}
            | {"call_id", "name", "namespace", "arguments", "input"}
        ),
    ),
    "messages": KnownFields(
        frozenset(bookkeeping.MESSAGES_MESSAGE),
        frozenset(("type", "id", "name", "input", "text", "citations", "thinking", "signature")),
    ),
}
_KNOWN_IN_DETAIL = frozenset({"type", "text", "summary"})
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
_EMPTY: tuple[object, ...] = (None, "", [], {})
_DIRECT_CALLER = {"type": "direct"}  # the model itself, as in every other protocol


def response_fields(source: str | None, native: Json, is_native: bool) -> Iterator[str]:
    """The fields of a response that only its own protocol can show, or that none can."""
    known = _KNOWN[source].response if source in _KNOWN else ()
    for name, value in native.items():
        if name in FIELD_GROUPS and isinstance(value, dict):
            yield from (f"{name}.{field}" for field in value)
        elif not (is_native or name in known or _says_nothing(value)):
            yield name


def _says_nothing(value: object) -> bool:
    """Whether a field is empty, or only counts things that did not happen."""
    if isinstance(value, dict):
        return all(child == 0 or _says_nothing(child) for child in value.values())
    return value in _EMPTY


def part_fields(source: str | None, native: Json, is_native: bool) -> list[str]:
    """The same for a part."""
    if is_native:
        # The SDK joins the fields of a Chat call's function, so unknown ones are never written.
        return ["function"] if "function" in native and source == "chat" else []
    known = _KNOWN[source].part if source in _KNOWN else frozenset()
    names = [
        name
        for name, value in native.items()
        if name not in known and value not in _EMPTY and value != _DIRECT_CALLER
    ]
    details = native.get("reasoning_details")
    for detail in details if isinstance(details, list) else ():
        names += detail.keys() - _KNOWN_IN_DETAIL if isinstance(detail, dict) else ()
    return names


def usage_fields(usage: Usage) -> Iterator[str]:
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


def is_commentary(native: object) -> bool:
    """Whether a text is the model's remark on its way to the answer."""
    return isinstance(native, dict) and native.get("phase") == "commentary"
