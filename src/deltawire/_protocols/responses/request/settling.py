"""Which items of a Responses history are self-contained, for the reuse of conversions."""

from typing import Any

from deltawire._model.requests.history import CallIds
from deltawire._model.requests.settling import Settling
from deltawire._protocols.common import settling as common

_ROLES = {"assistant": "m", "user": "u", "system": "i", "developer": "i"}
_ITEMS = {
    **{"function_call": "m", "custom_tool_call": "m", "reasoning": "t"},
    **{"function_call_output": "r", "custom_tool_call_output": "r"},
}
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
        # Any item that has `tools` may offer a hosted one.
        if (
            (type(content) is list and not common.are_plain(content, _PARTS))
            or "tools" in item
            or common.is_marked(item)
        ):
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
