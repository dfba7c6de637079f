"""What the three protocols' requests say alike about tools.

A *hosted* tool is one that the server itself runs, such as `{"type": "web_search"}`. A request that
offers one must not be sent twice, since the tool may have acted. `offers_hosted_tool` therefore
lists the types that a client is known to run, and takes any other for hosted.

`VendorReader` reads the rarer fields of tools and calls, which both vendors name alike.
"""

import re
from collections.abc import Collection
from typing import Any

from deltawire._base.enums import Json
from deltawire._base.losses import LossCode
from deltawire._model.requests.neutral import Content, Path
from deltawire._model.requests.reader import RequestReader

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
    """Whether a body, in any of the three protocols, lets the server run a tool itself."""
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


# The paths at which a request offers a tool, as opposed to those of its past calls.
_OFFERS_TOOL = r"(^|\.)(tools?|mcp_servers|web_search_options)\b"


class VendorReader(RequestReader):
    """A reader of one of OpenAI's or Anthropic's protocols."""

    text_types: tuple[str, ...] = ("text",)

    def content(self, value: Any, path: Path) -> Content:
        """A message's content. A lone text part, the commonest array, is read as its text."""
        if isinstance(value, str):
            return value
        if type(value) is list and len(value) == 1 and type(only := value[0]) is dict:
            text = only.get("text")
            if len(only) == 2 and type(text) is str and only.get("type") in self.text_types:
                return text
        return self.parts(value, path)

    def tool_extras(
        self, source: Json, known: Collection[str], path: Path, hints: Collection[str]
    ) -> None:
        """Account for a tool's rarer fields, which say when and by whom it may be called."""
        if source.get("defer_loading"):
            self.report.note((path, "defer_loading"), "tool_list_changed", "offered from the start")
        callers = self.maybe(source, "allowed_callers", list, path)
        if callers and callers != ["direct"]:
            code: LossCode = "hint_dropped" if "direct" in callers else "constraint"
            self.report.note((path, "allowed_callers"), code, "only the model can call it here")
        self.report.unread(source, (*known, "defer_loading", "allowed_callers"), path, hints)

    def call_extras(self, source: Json, known: Collection[str], path: Path) -> None:
        """Account for the rarer fields of a call or result. Most calls are direct."""
        if source.get("caller") == {"type": "direct"}:
            known = (*known, "caller")
        self.report.unread(source, known, path, ("caller", "toolset_name"))

    def indispensable_tools(self) -> set[str]:
        """The paths of the hosted tools that were dropped, if they are the only or the forced ones.

        Without such a tool the model answers from memory, and the client takes that for the tool's
        findings: Claude Code shows it as search results.
        """
        if not self.report.losses:
            return set()
        request = self.request
        hosted = [loss.path for loss in self.report.losses if loss.code == "hosted_tool"]
        if request.tool_choice and request.tool_choice.mode == "none":
            # A choice that named only hosted tools has been read as one that forbids all.
            return {path for path in hosted if path.startswith("tool_choice")}
        return (
            set() if request.tools else {path for path in hosted if re.search(_OFFERS_TOOL, path)}
        )
