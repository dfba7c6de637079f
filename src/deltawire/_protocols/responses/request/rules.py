"""The half of the record of Responses that concerns requests."""

from typing import Any

from deltawire._base.enums import Json
from deltawire._model.requests.history import CallIds
from deltawire._model.requests.rules import RequestRules
from deltawire._model.requests.settling import Settling
from deltawire._protocols.common import examples as e
from deltawire._protocols.common import settling as common
from deltawire._protocols.common.correctable import CORRECTABLE
from deltawire._protocols.common.examples import USER, said
from deltawire._protocols.common.recognition import conversation_marks
from deltawire._protocols.common.tool_fields import offers_hosted_tool, shows_hosted_call
from deltawire._protocols.responses import search
from deltawire._protocols.responses.request import turns
from deltawire._protocols.responses.request.chaining import CHAINING
from deltawire._protocols.responses.request.places import ResponsesPlaces
from deltawire._protocols.responses.request.reader import ResponsesReader
from deltawire._protocols.responses.request.state import filter_state, is_state, replayable
from deltawire._protocols.responses.request.writer import ResponsesWriter

STATE: Json = {"type": "reasoning", "summary": [], "encrypted_content": "AA=="}


def examples(own: str, foreign: str) -> dict[str, Json]:
    """Return, for each feature of the capability matrix, the fields that add it to a request.

    `own` is an envelope with the target's own reasoning state, and `foreign` one with another's.
    """

    def part(kind: str, **fields: object) -> Json:
        return {"input": [said("user", [{"type": f"input_{kind}", **fields}])]}

    def reasoning(**fields: object) -> Json:
        return {"input": [USER, STATE | fields, said("assistant", "a"), USER]}

    named = {"type": "function", "name": "f"}
    tool: Json = {**named, "parameters": e.SCHEMA}
    tools = [tool, tool | {"name": "g"}]
    allowed = {"type": "allowed_tools", "mode": "auto", "tools": [named]}
    call = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
    image = {"type": "input_image", "image_url": e.PNG_URL}
    result = {"type": "function_call_output", "call_id": "c", "output": [image]}
    summary = [{"type": "summary_text", "text": "a"}]
    return e.openai_examples("input", tool) | {
        "image": part("image", image_url=e.PNG_URL),
        "inline_pdf": part("file", filename="a.pdf", file_data=e.PDF_URL),
        "file_url": part("file", file_url=e.LINK),
        "file_id": part("file", file_id="f"),
        "image_in_result": {"input": [USER, call, result]},
        "strict_tool": {"tools": [tool | {"strict": True}]},
        "tool_choice": {"tools": tools, "tool_choice": named},
        "allowed_tools": {"tools": tools, "tool_choice": allowed},
        "freeform_tool": {"tools": [{"type": "custom", "name": "f"}]},
        "tool_namespace": {"tools": [{"type": "namespace", "name": "n", "tools": tools}]},
        "additional_tools": {"input": [{"type": "additional_tools", "tools": tools}, USER]},
        "deferred_tool": {"tools": [tool | {"defer_loading": True}]},
        "client_tool_search": {"tools": [{"type": "tool_search", "execution": "client"}]},
        "hosted_tool": {"tools": [tool, {"type": "web_search"}]},
        "json_schema": {"text": {"format": {"type": "json_schema", **e.FORMAT}}},
        "json_object": {"input": "JSON", "text": {"format": {"type": "json_object"}}},
        "token_limit": {"max_output_tokens": 4096},
        "effort": {"reasoning": {"effort": "low"}},
        "reasoning_text": reasoning(summary=summary, encrypted_content=None),
        "own_reasoning_state": reasoning(encrypted_content=own),
        "foreign_reasoning_state": reasoning(encrypted_content=foreign),
        "state_handle": {"previous_response_id": "r"},
        "cache_breakpoint": part("text", text="a", **e.BREAKPOINT),
    }


def _relay_obstacle(body: Json, is_translated: bool) -> str | None:
    if body.get("background") and body.get("stream") is not True:
        return "background needs stream: true, since the gateway relays only finished replies"
    return None


# Which items of a Responses history are self-contained, for the reuse of conversions.

_ROLES = {"assistant": "m", "user": "u", "system": "i", "developer": "i"}
_ITEMS = {
    **{"function_call": "m", "custom_tool_call": "m", "reasoning": "t"},
    **{"function_call_output": "r", "custom_tool_call_output": "r"},
}
# Any item that has `tools` may offer a hosted one.
_FAR_FIELDS = common.MARKS | {"tools"}
_PARTS = frozenset(
    ["input_text", "output_text", "text", "refusal", "input_image", "input_file", "input_audio"]
)


def kinds(items: list[Any]) -> str:
    """Return each item's letter, as `Settling` describes."""
    letters = ""
    for item in items:
        kind = item.get("type")
        if letter := _ITEMS.get(kind):
            content = item.get("output")
        elif kind in ("message", None) and (content := item.get("content")):
            letter = _ROLES[item["role"]]
        else:
            is_models = item.get("role") == "assistant" or str(kind).endswith("_call")
            letter, content = "M" if is_models else "X", None
        is_mixed = type(content) is list and not common.are_plain(content, _PARTS)
        if is_mixed or not _FAR_FIELDS.isdisjoint(item):
            letter = letter.upper()
        letters += letter
    return letters


def ids(items: list[Any]) -> CallIds:
    """Return the ids of the calls and of the results, also those of a tool search."""
    calls: list[object] = []
    results: list[object] = []
    for item in items:
        if "call_id" in item:
            (results if item["type"].endswith("_output") else calls).append(item["call_id"])
    return calls, results


SETTLING = Settling(
    "input",
    common.FREE_FIELDS,
    kinds,
    ids,
    common.LOCAL_RULES,
    common.opens_media,
)


RULES = RequestRules(
    ResponsesReader,
    ResponsesWriter,
    turns,
    places=ResponsesPlaces,
    examples=examples,
    example_state=STATE,
    relay_obstacle=_relay_obstacle,
    echoed_prompt=("instructions", "prompt", "tools"),
    chaining=CHAINING,
    filter_state=filter_state,
    replayable=replayable,
    is_state=is_state,
    offers_hosted_tool=offers_hosted_tool,
    search=search.FORMS,
    shows_hosted_call=shows_hosted_call,
    conversation_marks=conversation_marks,
    settling=SETTLING,
    correctable=CORRECTABLE,
)
