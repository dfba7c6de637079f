"""Tool definitions, and the request that follows a Chat response, for the tool loop.

`Turns` in `_model/requests/rules.py` says what each function returns.
"""

from collections.abc import Sequence

from deltawire._base.enums import Json
from deltawire._core import Part
from deltawire._model.replies.decoder import as_object
from deltawire._model.requests.rules import CallAnswer
from deltawire._protocols.common.openai_places import split_opening
from deltawire._protocols.common.strict_schemas import for_openai

HISTORY_FIELD, STORED_HISTORY_FIELD = "messages", ""
TOOLS_FIELD, CHOICE_FIELD = "tools", "tool_choice"

# Servers report these, and reject them in a request.
_REPORTS = frozenset({"annotations", "executed_tools", "provider_metadata", "content_parts"})


def define(labels: Json, schema: Json, strict: bool) -> Json:
    function = {**labels, "parameters": schema}
    if strict:
        function |= {"parameters": for_openai(labels["name"], schema), "strict": True}
    return {"type": "function", "function": function}


def name_of(definition: Json) -> str | None:
    return as_object(definition.get("function") or definition.get("custom")).get("name")


def for_loop(request: Json) -> Json:
    return {"stream_options": {"include_usage": True} | as_object(request.get("stream_options"))}


def split_history(request: Json) -> tuple[list[Json], list[Json]]:
    return split_opening(request.get("messages") or ())


def results_in(history: list[Json]) -> tuple[list[str | list[Json]], list[Json]]:
    contents = [message["content"] for message in history if message["role"] == "tool"]
    # Many servers take only a string in a tool message.
    texts = [c if isinstance(c, str) else "\n".join(part["text"] for part in c) for c in contents]
    return [*texts], [message for message in history if message["role"] == "user"]


def follow(request: Json, response: Json, answers: Sequence[CallAnswer], chain: bool) -> Json:
    # A further choice comes after an empty first one.
    reply = response["choices"][-1]["message"]
    message = {name: value for name, value in reply.items() if name not in _REPORTS}
    if "audio" in message:
        message["audio"] = {"id": message["audio"].get("id")}
    elif message["content"] is None and not answers:
        message["content"] = ""
    results = [{"role": "tool", "tool_call_id": a.call_id, "content": a.content} for a in answers]
    results += [attachment for answer in answers for attachment in answer.attachments]
    return request | {"messages": [*request.get("messages", ()), message, *results]}


def unforced(choice: object) -> object:
    if isinstance(choice, dict) and "allowed_tools" in choice:
        return choice | {"allowed_tools": choice["allowed_tools"] | {"mode": "auto"}}
    return choice if choice == "none" else "auto"


def client_items(native_parts: Sequence[Part]) -> list[str]:
    return []
