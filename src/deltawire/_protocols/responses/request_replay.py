"""What a Responses history may hold, but no server may be sent again.

Reasoning whose state a filter dropped is left out. OpenAI then refuses the messages and calls that
came of it, if it knows them by their ids: "Item 'fc_...' was provided without its required
'reasoning' item". So those go back without ids, as if the client had written them.
"""

from typing import Any

from deltawire._model.envelopes import DROPPED, WAS_DROPPED
from deltawire._model.requests.neutral import Json
from deltawire._model.requests.policy import LossReport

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
