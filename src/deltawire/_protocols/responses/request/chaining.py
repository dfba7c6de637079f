"""Responses that a later request names by id: their history, and whose ids they are.

    {"previous_response_id": "resp_1", "input": [{"type": "item_reference", "id": "msg_1"}]}

Whoever knows such an id can read what it names. Where clients share one upstream key, the gateway
therefore *locks* each id in a reply to the client that received it, and unlocks the ids in that
client's requests. This file says which fields hold ids, and what a stored response stands for.
"""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from deltawire._base.enums import Json
from deltawire._base.errors import NotOwned
from deltawire._model.requests.policy import LossReport
from deltawire._model.requests.rules import Chaining, IdLock
from deltawire._protocols.responses.operations import items_of
from deltawire._protocols.responses.request.state import is_reference, with_history

# A stream's frames are searched for `id_suffix`, so each of these names must end with it.
_ID_FIELDS = ("id", "item_id", "response_id", "previous_response_id", "approval_request_id")
_CURSOR_FIELDS = ("first_id", "last_id")  # of a page of items


def _transcript(body: Json, history: Sequence[Json], response: Json) -> list[Json]:
    """All the items that a request which follows this response stands on."""
    return [*with_history(body, history, LossReport())["input"], *response["output"]]


def _referred_ids(body: Json) -> tuple[str, ...]:
    items = body["input"] if isinstance(body.get("input"), list) else ()
    return tuple([str(i.get("id")) for i in items if isinstance(i, dict) and is_reference(i)])


def _last_output_ids(transcript: Sequence[Json]) -> list[str]:
    """The ids of the items that follow the client's last message or tool result."""
    return [item["id"] for item in takewhile(_is_output, reversed(transcript))]


def _is_output(item: Json) -> bool:
    is_result = str(item.get("type")).endswith(("_output", "_response"))
    return "id" in item and item.get("role", "assistant") == "assistant" and not is_result


def _with_items(body: Json, items: Sequence[Json]) -> Json:
    return with_history({"input": body["input"]}, items, LossReport())


def _lock_reply(value: Any, ids: IdLock) -> None:
    """Lock, in place, each id in a response, an event or a page of items."""
    if isinstance(value, dict):
        for name in (*_ID_FIELDS, *_CURSOR_FIELDS) if "data" in value else _ID_FIELDS:
            if (bare := value.get(name)) and isinstance(bare, str):
                value[name] = ids.lock(bare)
        for inner in (value.get("response"), value.get("item"), *items_of(value)):
            _lock_reply(inner, ids)


def _unlock_request(body: Json, ids: IdLock) -> Json:
    """The body with the ids in its items unlocked. Raises `NotOwned` for another client's."""
    if ids.is_shared and body.get("conversation"):
        raise NotOwned("conversation", "the gateway cannot tell whose it is")
    if not isinstance(items := body.get("input"), list):
        return body
    return body | {"input": [_unlock_item(item, at, ids) for at, item in enumerate(items)]}


def _unlock_item(item: Any, index: int, ids: IdLock) -> Any:
    if not isinstance(item, dict):
        return item
    item = item.copy()
    for name in ("id", "approval_request_id"):
        if not isinstance(shown := item.get(name), str):
            continue
        if bare := ids.unlock(shown):
            item[name] = bare
        elif name != "id" or _stands_for_stored(item):
            raise NotOwned(f"input[{index}].{name}", "it was not issued under this key")
        elif ids.is_locked(shown):
            del item[name]  # The item brings its own content, and the id names nothing.
    return item


def _stands_for_stored(item: Json) -> bool:
    """Whether the upstream would look the item up by its id."""
    if item.get("type") in ("reasoning", "compaction"):
        return not item.get("encrypted_content")
    return is_reference(item) or (
        item.get("type") == "image_generation_call" and not item.get("result")
    )


CHAINING = Chaining(
    "previous_response_id",
    items_field="input",
    is_stored=lambda body: body.get("store") is not False,
    with_history=with_history,
    transcript=_transcript,
    referred_ids=_referred_ids,
    output_ids=lambda response: tuple([item["id"] for item in response["output"] if "id" in item]),
    last_output_ids=_last_output_ids,
    with_items=_with_items,
    lock_reply=_lock_reply,
    id_suffix=b"id",
    unlock_request=_unlock_request,
)
