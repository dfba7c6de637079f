"""What the protocols' requests say alike about tools.

A *hosted* tool is one that the server itself runs, such as `{"type": "web_search"}`. A request that
offers one must not be sent twice, since the tool may have acted. `offers_hosted_tool` therefore
lists the types that a client is known to run, and takes any other for hosted.

`VendorReader` reads the rarer fields of tools and calls, which both vendors name alike.
`hosted_as_text` carries a hosted call of an earlier turn to another server.
"""

import re
from collections.abc import Collection
from typing import Any

from deltawire._base.enums import Json
from deltawire._base.losses import LossCode
from deltawire._core import dumps
from deltawire._model.requests.neutral import SAMPLING_SETTINGS, Content, Path
from deltawire._model.requests.plain_json import objects_of
from deltawire._model.requests.policy import CACHE_FIELDS, LossReport
from deltawire._model.requests.profile import Profile
from deltawire._model.requests.reader import RequestReader

# How the type of each tool that the client runs begins. Any other is taken for a hosted one.
_CLIENT_TOOLS = (
    *("function", "custom", "computer", "local_shell", "apply_patch", "tool_search"),
    *("bash_", "text_editor_", "memory_"),
)
_PLAIN_TOOLS = ("function", None)
# A stored `prompt` can bring tools of its own. The last two are OpenRouter's and xAI's.
_HOSTED_FIELDS = ("mcp_servers", "web_search_options", "prompt", "plugins", "search_parameters")
_TELLING_FIELDS = frozenset((*_HOSTED_FIELDS, "input", "tools"))


# A hosted call in a whole reply. The result of a failed one lists no parts, so its bytes are read.
shows_hosted_call = re.compile(rb'"type":\s*"(?!function_|custom_)\w+_(?:call|tool_use)"').search


def offers_hosted_tool(body: Json) -> bool:
    """Whether a body, in any protocol, lets the server run a tool itself."""
    if body.keys().isdisjoint(_TELLING_FIELDS):
        return False
    if any(body.get(name) not in (None, []) for name in _HOSTED_FIELDS):
        return True
    # A Responses item can define more tools.
    for holder in [body, *objects_of(body.get("input"))]:
        if "tools" in holder and _has_hosted(holder["tools"]):
            return True
    return False


def hosted_types(body: Json) -> list[str]:
    """Return the types of the hosted tools in a body's own list."""
    tools = [tool for tool in objects_of(body.get("tools")) if tool.get("type") != "namespace"]
    return [str(tool["type"]) for tool in tools if _is_hosted(tool)]


def only_searches(body: Json) -> bool:
    """Whether a body lets the server run a web search, which changes nothing, and no other tool."""
    tools = objects_of(body.get("tools"))
    others = [tool for tool in tools if not str(tool.get("type")).startswith("web_search")]
    without = body | {"tools": others, "web_search_options": None}
    return offers_hosted_tool(body) and not offers_hosted_tool(without)


def tool_words(body: Json) -> set[str]:
    """Return the types of a body's tools and the names of the client's own, in lower case."""
    holders = [body, *objects_of(body.get("input"))]
    tools = [tool for holder in holders for tool in objects_of(holder.get("tools"))]
    tools += [inner for tool in tools for inner in objects_of(tool.get("tools"))]
    own = [tool for tool in tools if not _is_hosted(tool)]
    own += objects_of([tool.get(key) for tool in own for key in ("function", "custom")])
    words = [tool.get("type") for tool in tools] + [tool.get("name") for tool in own]
    return {word.lower() for word in words if isinstance(word, str)}


def _has_hosted(tools: object) -> bool:
    """Whether a list holds a hosted tool. An agent's dozens of plain ones need no closer look."""
    others = [tool for tool in objects_of(tools) if tool.get("type") not in _PLAIN_TOOLS]
    return any(map(_is_hosted, others))


def _is_hosted(tool: Json) -> bool:
    kind = str(tool.get("type") or "custom")
    if kind == "namespace":
        return _has_hosted(tool.get("tools"))
    if kind == "shell":
        return tool.get("environment") not in (None, {"type": "local"})
    return not kind.startswith(_CLIENT_TOOLS)


# The paths at which a request offers a tool, as opposed to those of its past calls.
_OFFERS_TOOL = r"(^|\.)(tools?|mcp_servers|web_search_options)\b"


class VendorReader(RequestReader):
    """A reader of one of OpenAI's or Anthropic's protocols."""

    text_types: tuple[str, ...] = ("text",)
    search_types = ("web_search",)
    sampling_fields = dict.fromkeys(SAMPLING_SETTINGS, float) | {"logit_bias": dict}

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


# Telling a model, in text, of a hosted call that another server ran earlier in the conversation.
#
#     {"type": "web_search_call", "id": "ws_1", "action": {"type": "search", "query": "news"}}
#     -> [Earlier web_search_call: {"action":{"type":"search","query":"news"}}]
#
# A client sends such a call in every later request, so refusing it would end the conversation. Only
# the readers know whether its turn is finished. One that is not needs its server, and is refused.

_LABELS = frozenset(["type", "id", "call_id", "tool_use_id", *CACHE_FIELDS])
_NO_MEDIA = "[media omitted]"


def hosted_as_text(source: Json, path: Path, report: LossReport) -> str:
    """Return the text for a hosted call or result, without its media and its encrypted state."""
    report.note(path, "content_as_text", "a hosted call or result of a finished turn")
    report.unread({key: source[key] for key in CACHE_FIELDS if key in source}, (), path)
    fields = {key: source[key] for key in source if key not in _LABELS}
    if source["type"] == "image_generation_call" and fields.get("result"):
        fields["result"] = {"type": "base64"}  # It is bare base64, which nothing marks as media.
    try:
        return f"[Earlier {source['type']}: {dumps(_readable(fields, path, report)).decode()}]"
    except RecursionError:
        raise report.malformed(path, "an object that is nested less deeply", source) from None


def is_kept(tool: Json, profile: Profile) -> bool:
    """Whether a hosted tool is one that the server runs, although it takes only plain items."""
    return str(tool.get("type")).startswith(tuple(profile.hosted_tools))


def _readable(value: Any, path: Path, report: LossReport) -> Any:
    """Return a value without what no model could read as text."""
    if _is_media(value):
        report.mend(path, "media", "a hosted call is told only as text")
        return _NO_MEDIA
    if isinstance(value, list):
        return [_readable(entry, (path, index), report) for index, entry in enumerate(value)]
    if not isinstance(value, dict):
        return value
    keys = [key for key in value if value[key] is not None and not key.startswith("encrypted")]
    return {key: _readable(value[key], (path, key), report) for key in keys}


def _is_media(value: Any) -> bool:
    if isinstance(value, str):
        return value.startswith("data:") and ";base64," in value[:200]
    return isinstance(value, dict) and value.get("type") == "base64"
