"""Opaque state in a Messages request that stays in its protocol."""

from typing import Any

from deltawire._model.envelopes import is_sealed
from deltawire._model.requests.neutral import Json, Path
from deltawire._model.requests.state import StateFilter
from deltawire._protocols.messages.request_replay import without_superseded

HANDLES = ("container", "thread", "resumption")
# Each kind of reasoning block, with the field that holds its opaque state.
CARRIERS = {"thinking": "signature", "redacted_thinking": "data"}


def is_state(state: Json) -> bool:
    return state.get("type") in ("thinking", "redacted_thinking")


def filter_state(body: Json, state_filter: StateFilter) -> Json:
    """A shallow copy with the recipient's envelopes opened and others' state removed."""
    body = without_superseded(body, state_filter.report)
    filtered = _with_own_handles(body, state_filter)
    filtered["messages"] = messages = []
    for index, message in state_filter.entries(body, "messages"):
        blocks = message.get("content")
        if message.get("role") != "assistant" or not isinstance(blocks, list) or not blocks:
            messages.append(message)
        elif kept := _blocks(blocks, ("messages", index, "content"), state_filter):
            messages.append(message | {"content": kept})
    return filtered


def _with_own_handles(body: Json, state_filter: StateFilter) -> Json:
    container = body.get("container")
    name: Any = container.get("id") if isinstance(container, dict) else container
    if not is_sealed(name):
        return state_filter.without_foreign_handles(body, HANDLES)
    filtered = state_filter.without_foreign_handles(body | {"container": None}, HANDLES)
    state = state_filter.open_handle(
        name, "container", lambda s: isinstance(s.get("container"), str)
    )
    if state is None:
        del filtered["container"]
    else:
        name = state["container"]
        filtered["container"] = container | {"id": name} if isinstance(container, dict) else name
    return filtered


def _blocks(blocks: list[Any], path: Path, state_filter: StateFilter) -> list[Any]:
    kept = []
    # Unsigned blocks directly before an envelope are the earlier sections of its summary.
    sections: list[int] = []

    def settle(is_own: bool | None) -> None:
        kept.extend(
            [blocks[at] for at in sections if state_filter.keeps_unsigned((path, at), is_own)]
        )
        sections.clear()

    for index, block in enumerate(blocks):
        is_thought = isinstance(block, dict) and is_state(block)
        carrier = block.get(CARRIERS[block["type"]]) if is_thought else None
        if is_thought and not carrier:
            sections.append(index)
        elif isinstance(carrier, str) and is_sealed(carrier):
            state = state_filter.open(carrier, (path, index))
            settle(state is not None)
            if state:
                kept.append(state)
            elif state == {} and state_filter.keeps_unsigned((path, index), is_own=True):
                kept.append(block | {CARRIERS[block["type"]]: ""})
        else:
            if sections:
                settle(None)
            if is_thought:
                kept += [block] if state_filter.keeps_untagged((path, index)) else []
            else:
                kept += _other_block(block, (path, index), state_filter)
    settle(None)
    return kept


def _other_block(block: Any, path: Path, state_filter: StateFilter) -> list[Any]:
    kind = block.get("type") if isinstance(block, dict) else None
    if kind == "tool_use":
        state_filter.saw_call(block.get("id"))
    if kind != "compaction":
        return [block]
    # A compaction is the only copy of the history in it, so losing it is no mere hint.
    if is_sealed(sealed := block.get("encrypted_content")):
        state = state_filter.open_handle(sealed, path, lambda state: state.get("type") == kind)
        marks = {key: block[key] for key in block if key == "cache_control"}
        return [state | marks] if state else []
    return [block] if state_filter.keeps_handle(path) else []
