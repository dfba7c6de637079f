"""Tools that the server itself runs: whether a request offers one, or a reply shows one."""

import re
from typing import Any

from deltawire._model.requests.neutral import Json

# How the type of each tool that the client runs begins. Any other is taken for a hosted one.
_CLIENT_TOOLS = (
    *("function", "custom", "computer", "local_shell", "apply_patch", "tool_search"),
    *("bash_", "text_editor_", "memory_"),
)
# A stored `prompt` can bring tools of its own. The last two are OpenRouter's and xAI's.
_HOSTED_FIELDS = ("mcp_servers", "web_search_options", "prompt", "plugins", "search_parameters")
_TELLING_FIELDS = frozenset((*_HOSTED_FIELDS, "input", "tools"))


# A hosted call in a whole reply. The result of a failed one lists no parts, so its bytes are read.
shows_hosted_call = re.compile(rb'"type":\s*"(?!function_|custom_)\w+_(?:call|tool_use)"').search


def offers_hosted_tool(body: Json) -> bool:
    """Takes a body in any of the protocols."""
    if body.keys().isdisjoint(_TELLING_FIELDS):
        return False
    if any(body.get(name) not in (None, []) for name in _HOSTED_FIELDS):
        return True
    # A Responses item can define more tools.
    holders = [body, *_objects(body.get("input"))]
    return any(_is_hosted(tool) for o in holders if "tools" in o for tool in _objects(o["tools"]))


def _is_hosted(tool: Json) -> bool:
    kind = str(tool.get("type") or "custom")
    if kind == "namespace":
        return any(map(_is_hosted, _objects(tool.get("tools"))))
    if kind == "shell":
        return tool.get("environment") not in (None, {"type": "local"})
    return not kind.startswith(_CLIENT_TOOLS)


def _objects(values: Any) -> list[Json]:
    return [value for value in values if isinstance(value, dict)] if type(values) is list else []
