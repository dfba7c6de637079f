"""The rarer fields of tools and calls, which both vendors name alike."""

import re
from collections.abc import Collection

from deltawire._model.losses import LossCode
from deltawire._model.requests.neutral import Json, Path
from deltawire._model.requests.reader import RequestReader

# The paths at which a request offers a tool, as opposed to those of its past calls.
_OFFERS_TOOL = r"(^|\.)(tools?|mcp_servers|web_search_options)\b"


class VendorReader(RequestReader):
    """A reader of one of OpenAI's or Anthropic's protocols."""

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
