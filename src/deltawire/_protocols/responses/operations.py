"""What a Responses server does besides replying."""

from collections.abc import Callable
from typing import Any

from deltawire._base.enums import Json
from deltawire._core import as_object
from deltawire._model.protocol import Operation
from deltawire._protocols.common.endpoints import EMBEDDINGS


def items_of(answer: Json) -> list[Any]:
    """Return the items of a response, of a compaction or of a page of a list."""
    items = answer.get("output") or answer.get("data")
    return items if isinstance(items, list) else []


def _tag(answer: Json, tag_id: Callable[[str], str], seal: Callable[[Json], str]) -> None:
    """Mark ids and state with their issuer, as a translated reply has them."""
    for name in ("id", "previous_response_id"):
        if (bare := answer.get(name)) and isinstance(bare, str):
            answer[name] = tag_id(bare)
    for item in map(as_object, items_of(answer)):
        if item.get("encrypted_content") or item.get("type") in ("reasoning", "compaction"):
            item["encrypted_content"] = seal(item)


_USAGE = ("input_tokens", "output_tokens")
OPERATIONS = (
    EMBEDDINGS,
    Operation(
        "POST",
        "/responses/input_tokens",
        "A count of tokens",
        has_conversation=True,
        optional_list="input",
    ),
    Operation(
        "POST",
        "/responses/compact",
        "A shorter history, from a Responses upstream",
        has_conversation=True,
        optional_list="input",
        shows_output=True,
        tag=_tag,
        usage_field="usage",
        count_fields=_USAGE,
    ),
    Operation(
        "GET",
        "/responses/{id}",
        "A stored response, from the upstream that made it",
        shows_output=True,
        tag=_tag,
        parameters=("include", "include_obfuscation", "starting_after", "stream"),
        stream_flag="stream",
    ),
    Operation(
        "GET",
        "/responses/{id}/input_items",
        "The input of a stored response",
        shows_output=True,
        tag=_tag,
        parameters=("after", "before", "include", "limit", "order"),
        cursors=("after", "before"),
    ),
    Operation(
        "POST",
        "/responses/{id}/cancel",
        "A stored response, once cancelled",
        shows_output=True,
        tag=_tag,
    ),
    Operation(
        "DELETE",
        "/responses/{id}",
        "Word that a stored response was deleted",
        tag=_tag,
        deleted=lambda response_id: {"id": response_id, "object": "response", "deleted": True},
    ),
)
