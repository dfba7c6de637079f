"""State handles and opaque state in a Responses request."""

from collections.abc import Sequence

from deltawire._opaque import is_sealed
from deltawire.requests._model import Json, Path
from deltawire.requests._policy import Report
from deltawire.requests._state import Sieve

_HISTORY_HANDLES = ("previous_response_id", "conversation")
HANDLES = (*_HISTORY_HANDLES, "prompt")


def is_state(state: Json) -> bool:
    return state.get("type") == "reasoning"


def is_reference(item: Json) -> bool:
    kind = item.get("type")
    return kind == "item_reference" or (kind is None and "id" in item and "role" not in item)


def with_history(body: Json, history: Sequence[Json], report: Report) -> Json:
    """Put earlier input and output items in place of the handles that stand for them."""
    items = body.get("input")
    if isinstance(items, str):
        items = [{"role": "user", "content": items}]
    elif items is None:
        items = []
    elif not isinstance(items, list):
        raise report.malformed("input", "a string or an array", items)
    stored = {}
    for index, item in enumerate(history):
        if not isinstance(item, dict):
            raise report.malformed(("history", index), "an object", item)
        if isinstance(item.get("id"), str) and not is_reference(item):
            stored[item["id"]] = item
    if all(map(body.get, _HISTORY_HANDLES)):
        report.note("conversation", "state_handle", "the history stands for previous_response_id")
    if any(map(body.get, _HISTORY_HANDLES)):
        report.spliced = ("input", len(history))
        items = [*history, *items]
    # Each item resolves once, so that a short request cannot multiply a long history.
    resolved = [
        stored.pop(str(item.get("id")), item)
        if isinstance(item, dict) and is_reference(item)
        else item
        for item in items
    ]
    return {key: body[key] for key in body if key not in _HISTORY_HANDLES} | {"input": resolved}


def sift(body: Json, sieve: Sieve) -> Json:
    """A shallow copy with the recipient's envelopes opened and others' state removed."""
    sifted = sieve.without_foreign_handles(body, HANDLES)
    items = body.get("input")
    if not isinstance(items, str) and (items is not None or not sieve.held.handle):
        sifted["input"] = [
            kept
            for index, item in sieve.entries(body, "input")
            if (kept := _item(item, ("input", index), sieve)) is not None
        ]
    return sifted


def _item(item: Json, path: Path, sieve: Sieve) -> Json | None:
    kind = item.get("type")
    if kind == "reasoning":
        carrier = item.get("encrypted_content")
        if is_sealed(carrier):
            state = sieve.open(item["encrypted_content"], path)
            if state == {} and sieve.keeps_unsigned(path, is_own=True):
                return {key: item[key] for key in item if key != "encrypted_content"}
            return state or None
        keeps = sieve.keeps_untagged if carrier else sieve.keeps_unsigned
        return item if keeps(path) else None
    # A compaction item is the only copy of the history in it, so losing it is no mere hint.
    if "encrypted_content" in item and is_sealed(sealed := item["encrypted_content"]):
        return sieve.open_handle(sealed, path, lambda state: state.get("type") == kind)
    if kind == "compaction" or is_reference(item):
        return item if sieve.keeps_handle(path) else None
    sieve.saw_call(item.get("call_id"))
    return item
