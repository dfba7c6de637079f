"""Tool definitions, and the request that follows a Responses response, for the tool loop.

`Turns` in `_model/requests/rules.py` says what each function returns.
"""

from collections.abc import Sequence

from deltawire._base.enums import Json
from deltawire._core import Part
from deltawire._model.replies.decoder import as_object
from deltawire._model.requests.rules import CallAnswer
from deltawire._protocols.common.openai_places import split_opening
from deltawire._protocols.common.strict_schemas import for_openai

HISTORY_FIELD, STORED_HISTORY_FIELD = "input", "conversation"
TOOLS_FIELD, CHOICE_FIELD = "tools", "tool_choice"

_ENCRYPTED = "reasoning.encrypted_content"
_HOSTED_CALLS = frozenset(
    f"{tool}_call"
    for tool in ("web_search", "file_search", "image_generation", "code_interpreter", "mcp")
)


def define(labels: Json, schema: Json, strict: bool) -> Json:
    schema = for_openai(labels["name"], schema) if strict else schema
    # Without `strict`, this protocol is strict, and the model fills every optional field.
    return {"type": "function", **labels, "parameters": schema, "strict": strict}


def name_of(definition: Json) -> str | None:
    return definition.get("name")


def for_loop(request: Json) -> Json:
    # A server that stores nothing can only take back reasoning that comes with its content.
    include = request.get("include") or []
    wanted = (
        request.get("store") is False and request.get("reasoning") and _ENCRYPTED not in include
    )
    return {"include": [*include, _ENCRYPTED]} if wanted else {}


def split_history(request: Json) -> tuple[list[Json], list[Json]]:
    return split_opening(_items(request))


def results_in(history: list[Json]) -> tuple[list[str | list[Json]], list[Json]]:
    return [item["output"] for item in history if "output" in item], []


def follow(request: Json, response: Json, answers: Sequence[CallAnswer], chain: bool) -> Json:
    outputs: list[Json] = [
        {
            "type": "custom_tool_call_output" if answer.free_form else "function_call_output",
            "call_id": answer.call_id,
            "output": answer.content,
        }
        for answer in answers
    ]
    # A call made by a hosted program is answered to that program.
    callers = {item.get("call_id"): item.get("caller") for item in response["output"]}
    for output in outputs:
        if as_object(caller := callers.get(output["call_id"])).get("type") not in (None, "direct"):
            output["caller"] = caller
    if request.get("conversation"):
        return request | {"input": outputs}
    if chain:
        return request | {"previous_response_id": response["id"], "input": outputs}
    return request | {"input": [*_items(request), *response["output"], *outputs]}


def _items(request: Json) -> list[Json]:
    """Return a request's input as items, also where it is one text."""
    given = request.get("input") or []
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


def unforced(choice: object) -> object:
    if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
        return choice | {"mode": "auto"}
    return choice if choice == "none" else "auto"


def client_items(native_parts: Sequence[Part]) -> list[str]:
    items = [(part.raw_kind or "", as_object(part.native)) for part in native_parts]
    answered = {item.get("call_id") for kind, item in items if kind.endswith("_output")}
    # A call of a type not known here counts too, since it has an id for an answer.
    return [
        kind
        for kind, item in items
        if kind == "mcp_approval_request"
        or item.get("execution") == "client"
        or (
            kind.endswith("_call")
            and kind not in _HOSTED_CALLS
            and item.get("execution") != "server"
            and item.get("call_id") not in (None, *answered)
        )
    ]
