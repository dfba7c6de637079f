"""Tool definitions, and the request that follows a Messages response, for the tool loop.

`Turns` in `_model/requests/rules.py` says what each function returns.
"""

from collections.abc import Sequence

from deltawire._base.enums import Json
from deltawire._core import Part
from deltawire._model.replies.decoder import as_object
from deltawire._model.requests.rules import CallAnswer
from deltawire._protocols.common.strict_schemas import for_anthropic

HISTORY_FIELD, STORED_HISTORY_FIELD = "messages", ""
TOOLS_FIELD, CHOICE_FIELD = "tools", "tool_choice"


def define(labels: Json, schema: Json, strict: bool) -> Json:
    if strict:
        return {**labels, "input_schema": for_anthropic(labels["name"], schema), "strict": True}
    return {**labels, "input_schema": schema}


def name_of(definition: Json) -> str | None:
    return definition.get("name")


def for_loop(request: Json) -> Json:
    return {}


def split_history(request: Json) -> tuple[list[Json], list[Json]]:
    return [], list(request.get("messages") or ())


def results_in(history: list[Json]) -> tuple[list[str | list[Json]], list[Json]]:
    return [block.get("content", "") for block in history[-1]["content"]], []


def follow(request: Json, response: Json, answers: Sequence[CallAnswer], chain: bool) -> Json:
    messages = list(request.get("messages", ()))
    # The protocol rejects a text block that is only white space, though models write them.
    blocks = [b for b in response["content"] if b.get("type") != "text" or b["text"].strip()]
    if messages and messages[-1].get("role") == "assistant":
        # The response went on from a prefill or a paused turn.
        begun = messages.pop().get("content") or []
        blocks[:0] = [{"type": "text", "text": begun}] if isinstance(begun, str) else begun
    if blocks:
        messages.append({"role": "assistant", "content": blocks})
    if answers:
        toolsets = {block.get("id"): block.get("toolset_name") for block in blocks}
        results = [_result(answer, toolsets.get(answer.call_id)) for answer in answers]
        messages.append({"role": "user", "content": results})
    following = request | {"messages": messages}
    # Code that is waiting for these results, or was paused, lives in the response's container.
    if container := as_object(response.get("container")).get("id"):
        asked = request.get("container")
        following["container"] = asked | {"id": container} if isinstance(asked, dict) else container
    return following


def unforced(choice: object) -> object:
    if isinstance(choice, dict) and choice.get("type") in ("any", "tool"):
        return {name: value for name, value in choice.items() if name != "name"} | {"type": "auto"}
    return choice


def client_items(native_parts: Sequence[Part]) -> list[str]:
    return []


def _result(answer: CallAnswer, toolset: str | None) -> Json:
    block: Json = {"type": "tool_result", "tool_use_id": answer.call_id, "content": answer.content}
    if toolset:
        block["toolset_name"] = toolset
    return block | {"is_error": True} if answer.is_error else block
