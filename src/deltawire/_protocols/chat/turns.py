"""Tool definitions, and the request that follows a Chat response."""

from collections.abc import Sequence

from deltawire._core import Part
from deltawire._model.replies.decoder import Json, as_object
from deltawire._model.turns import Answer

HISTORY_FIELD, STORED_HISTORY_FIELD = "messages", ""
REMOTE_CALLS: frozenset[str] = frozenset()

# Servers report these, and refuse them in a request.
_REPORTS = frozenset({"annotations", "executed_tools", "provider_metadata", "content_parts"})


def define(labels: Json, schema: Json, strict: bool) -> Json:
    function = {**labels, "parameters": schema} | ({"strict": True} if strict else {})
    return {"type": "function", "function": function}


def name_of(definition: Json) -> str | None:
    return as_object(definition.get("function") or definition.get("custom")).get("name")


def replayable(request: Json) -> Json:
    return {}


def follow(request: Json, response: Json, answers: Sequence[Answer], chain: bool) -> Json:
    # A further choice comes after an empty first one.
    reply = response["choices"][-1]["message"]
    message = {name: value for name, value in reply.items() if name not in _REPORTS}
    if "audio" in message:
        message["audio"] = {"id": message["audio"].get("id")}
    elif message["content"] is None and not answers:
        message["content"] = ""
    results = [{"role": "tool", "tool_call_id": a.call_id, "content": a.content} for a in answers]
    return request | {"messages": [*request.get("messages", ()), message, *results]}


def unforced(choice: object) -> object:
    if isinstance(choice, dict) and "allowed_tools" in choice:
        return choice | {"allowed_tools": choice["allowed_tools"] | {"mode": "auto"}}
    return choice if choice == "none" else "auto"


def client_items(native_parts: Sequence[Part]) -> list[str]:
    return []
