"""State handles and reasoning state in a Responses request.

    {"previous_response_id": "resp_1",                                  a handle
     "input": [{"type": "item_reference", "id": "msg_1"},               a handle
               {"type": "reasoning", "encrypted_content": "..."}]}      state, or an envelope

`with_history` puts stored items in the place of handles. `filter_state` opens the recipient's own
envelopes, and removes the state and handles of other issuers.

`replayable` leaves out reasoning whose state a filter dropped. OpenAI then rejects the messages and
calls that came of it, if it knows them by their ids: "Item 'fc_...' was provided without its
required 'reasoning' item". So those go back without ids, as if the client had written them.
"""

from collections.abc import Sequence
from typing import Any

from deltawire._base.enums import Json
from deltawire._model.envelopes import DROPPED, WAS_DROPPED, is_sealed
from deltawire._model.requests.neutral import Path
from deltawire._model.requests.policy import LossReport
from deltawire._model.requests.state import StateFilter
from deltawire._protocols.common.tool_fields import hosted_as_text
from deltawire._protocols.responses import search

_HISTORY_HANDLES = ("previous_response_id", "conversation")
HANDLES = (*_HISTORY_HANDLES, "prompt")
# The output items whose id is optional in a request.
_DETACHABLE = ("message", "function_call", "custom_tool_call")


def replayable(body: Json, report: LossReport) -> Json:
    """The body without the reasoning whose state a filter dropped."""
    detached = with_turns_detached(body)
    if detached is body:
        return body
    kept = []
    for index, item in enumerate(detached["input"]):
        if isinstance(item, dict) and item.get("encrypted_content") == DROPPED:
            report.note(("input", index), "reasoning_dropped", WAS_DROPPED)
        else:
            kept.append(item)
    return body | {"input": kept}


def with_turns_detached(body: Json) -> Json:
    """The body with no ids on what came of dropped reasoning, or itself if it holds none."""
    items = body.get("input")
    if not isinstance(items, list) or DROPPED not in [
        item.get("encrypted_content") for item in items if isinstance(item, dict)
    ]:
        return body
    detached: list[Any] = []
    follows_dropped = False
    for item in items:
        fields = item if isinstance(item, dict) else {}
        if fields.get("type") == "reasoning" or not _is_from_model(fields):
            follows_dropped = fields.get("encrypted_content") == DROPPED
        elif follows_dropped and fields.get("type", "message") in _DETACHABLE:
            item = {key: item[key] for key in item if key != "id"}
        detached.append(item)
    return body | {"input": detached}


def _is_from_model(item: Json) -> bool:
    return item.get("role") == "assistant" or str(item.get("type")).endswith("_call")


def is_state(state: Json) -> bool:
    """Whether an envelope's content is a reasoning item."""
    return state.get("type") == "reasoning"


def is_reference(item: Json) -> bool:
    """Whether an item only names a stored one. The type may be left out of such an item."""
    kind = item.get("type")
    return kind == "item_reference" or (kind is None and "id" in item and "role" not in item)


def with_history(body: Json, history: Sequence[Json], report: LossReport) -> Json:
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


def filter_state(body: Json, state_filter: StateFilter) -> Json:
    """A shallow copy with the recipient's envelopes opened and others' state removed."""
    body = with_turns_detached(body)
    filtered = state_filter.without_foreign_handles(body, HANDLES)
    items = body.get("input")
    if not isinstance(items, str) and (items is not None or not state_filter.held.handle):
        kept: list[Json] = []
        filtered["input"] = kept
        for index, item in state_filter.entries(body, "input"):
            if (shown := _item(item, ("input", index), state_filter)) is None:
                state_filter.leave_out("input", len(kept))
            else:
                kept.append(shown)
    return filtered


def _item(item: Json, path: Path, state_filter: StateFilter) -> Json | None:
    """The item as the recipient may see it, or None if it must be left out."""
    kind = item.get("type")
    if kind == "reasoning":
        return _reasoning(item, path, state_filter)
    # A compaction item is the only copy of the history in it, so losing it is no mere hint.
    if "encrypted_content" in item and is_sealed(sealed := item["encrypted_content"]):
        return state_filter.open_handle(sealed, path, lambda state: state.get("type") == kind)
    if kind == "compaction" or is_reference(item):
        return item if state_filter.keeps_handle(path) else None
    state_filter.saw_call(item.get("call_id"))
    return _search(item, path, state_filter.report) if kind == search.CALL else item


def _search(item: Json, path: Path, report: LossReport) -> Json:
    """A web search, as text if another vendor ran it. The server would look its id up in vain."""
    if search.OUR_IDS not in str(item.get("id")):
        return item
    return {"type": "message", "role": "assistant", "content": hosted_as_text(item, path, report)}


def _reasoning(item: Json, path: Path, state_filter: StateFilter) -> Json | None:
    """A reasoning item as the recipient may see it, or None if it must be left out."""
    carrier = item.get("encrypted_content")
    if is_sealed(carrier):
        state = state_filter.open(item["encrypted_content"], path)
        if state == {} and state_filter.keeps_unsigned(path, is_own=True):
            return {key: item[key] for key in item if key != "encrypted_content"}
        return state or None
    keeps = state_filter.keeps_untagged if carrier else state_filter.keeps_unsigned
    return item if keeps(path) else None
