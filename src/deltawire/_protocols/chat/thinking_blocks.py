"""LiteLLM's `thinking_blocks`, in which Anthropic's signed reasoning crosses Chat.

    {"thinking_blocks": [{"type": "thinking", "thinking": "Hm.", "signature": "..."}]}

A block says what an entry of `reasoning_details` says, under other names. So it is read as such an
entry, whose type records where it came from, and the rules for those entries apply to it. Whatever
writes a Chat message turns the entry back into a block, since LiteLLM looks nowhere else.
"""

from typing import Any

from deltawire._model.replies.decoder import Json

_ORIGIN = "thinking_blocks."
_BLOCK_TYPES = ("thinking", "redacted_thinking")
_DETAIL_TYPES = tuple(_ORIGIN + kind for kind in _BLOCK_TYPES)


def are_blocks(value: Any) -> bool:
    """Whether a field holds a list of blocks in the known form, and nothing else."""
    return type(value) is list and all(
        type(block) is dict and block.get("type") in _BLOCK_TYPES and "text" not in block
        for block in value
    )


def as_detail(block: Json) -> Json:
    """The entry that stands for a block. The empty signature of a fragment is left out."""
    names = {"thinking": "text"}
    detail = {names.get(name, name): value for name, value in block.items() if value != ""}
    return detail | {"type": _ORIGIN + block["type"]}


def is_block(detail: Any) -> bool:
    """Whether an entry of `reasoning_details` stands for a block."""
    return isinstance(detail, dict) and detail.get("type") in _DETAIL_TYPES


def as_block(detail: Json) -> Json:
    """The block that an entry stands for, without the index that only joined its fragments."""
    block = {"type": detail["type"].removeprefix(_ORIGIN)}
    if block["type"] == "thinking" or "text" in detail:
        block["thinking"] = detail.get("text") or ""
    return block | {k: v for k, v in detail.items() if k not in ("type", "text", "index")}
