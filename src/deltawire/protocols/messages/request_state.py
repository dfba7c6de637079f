"""Opaque state in a Messages request that stays in its protocol."""

from typing import Any

from deltawire._opaque import is_sealed
from deltawire.requests._model import Json, Path
from deltawire.requests._state import Sieve

HANDLES = ("container", "thread", "resumption")
# Each kind of reasoning block, with the field that holds its opaque state.
CARRIERS = {"thinking": "signature", "redacted_thinking": "data"}


def is_state(state: Json) -> bool:
    return state.get("type") in ("thinking", "redacted_thinking")


def sift(body: Json, sieve: Sieve) -> Json:
    """A shallow copy with the recipient's envelopes opened and others' state removed."""
    sifted = _with_own_handles(body, sieve)
    sifted["messages"] = messages = []
    for index, message in sieve.entries(body, "messages"):
        blocks = message.get("content")
        if message.get("role") != "assistant" or not isinstance(blocks, list) or not blocks:
            messages.append(message)
        elif kept := _blocks(blocks, ("messages", index, "content"), sieve):
            messages.append(message | {"content": kept})
    return sifted


def _with_own_handles(body: Json, sieve: Sieve) -> Json:
    container = body.get("container")
    name: Any = container.get("id") if isinstance(container, dict) else container
    if not is_sealed(name):
        return sieve.without_foreign_handles(body, HANDLES)
    sifted = sieve.without_foreign_handles(body | {"container": None}, HANDLES)
    state = sieve.open_handle(name, "container", lambda s: isinstance(s.get("container"), str))
    if state is None:
        del sifted["container"]
    else:
        name = state["container"]
        sifted["container"] = container | {"id": name} if isinstance(container, dict) else name
    return sifted


def _blocks(blocks: list[Any], path: Path, sieve: Sieve) -> list[Any]:
    kept = []
    # Unsigned blocks directly before a foreign envelope are the earlier sections of its summary.
    sections = 0
    for index, block in enumerate(blocks):
        if not isinstance(block, dict) or not is_state(block):
            if isinstance(block, dict) and block.get("type") == "tool_use":
                sieve.saw_call(block.get("id"))
            kept.append(block)
        elif not (carrier := block.get(CARRIERS[block["type"]])):
            if sieve.keeps_unsigned((path, index)):
                kept.append(block)
                sections += 1
            continue
        elif not is_sealed(carrier):
            if sieve.keeps_untagged((path, index)):
                kept.append(block)
        elif state := sieve.open(carrier, (path, index)):
            kept.append(state)
        else:
            for section in range(index - sections, index):
                sieve.report.note((path, section), "reasoning_dropped", "another issuer's summary")
                kept.pop()
        sections = 0
    return kept
