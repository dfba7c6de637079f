"""Tools that the server itself runs: whether a request offers one, or depends on one."""

import re
from typing import Any

from deltawire.requests._model import Json, Request
from deltawire.requests._policy import Report

# How the type of each tool that the client runs begins. Any other is taken for a hosted one.
_CLIENT_TOOLS = (
    *("function", "custom", "computer", "local_shell", "apply_patch", "tool_search"),
    *("bash_", "text_editor_", "memory_"),
)
# A stored `prompt` can bring tools of its own. The last two are OpenRouter's and xAI's.
_HOSTED_FIELDS = ("mcp_servers", "web_search_options", "prompt", "plugins", "search_parameters")
# The paths at which a request offers a tool, as opposed to those of its past calls.
_OFFERS_TOOL = r"(^|\.)(tools?|mcp_servers|web_search_options)\b"


def indispensable_tools(request: Request, report: Report) -> set[str]:
    """The paths of the hosted tools that were dropped, if they are the only or the forced ones.

    Without such a tool the model answers from memory, and the client takes that for the tool's
    findings: Claude Code shows it as search results.
    """
    hosted = [loss.path for loss in report.losses if loss.code == "hosted_tool"]
    if request.tool_choice and request.tool_choice.mode == "none":
        # A choice that named only hosted tools has been read as one that forbids all.
        return {path for path in hosted if path.startswith("tool_choice")}
    return set() if request.tools else {path for path in hosted if re.search(_OFFERS_TOOL, path)}


def offers_hosted_tool(body: Json) -> bool:
    """Takes a body in any of the protocols."""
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
