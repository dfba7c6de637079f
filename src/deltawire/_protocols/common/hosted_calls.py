"""Telling a model, in text, of a hosted call that another server ran earlier in the conversation.

    {"type": "web_search_call", "id": "ws_1", "action": {"type": "search", "query": "news"}}
    -> [Earlier web_search_call: {"action":{"type":"search","query":"news"}}]

A client sends such a call in every later request, so refusing it would end the conversation. Only
the readers know whether its turn is finished. One that is not needs its server, and is refused.
"""

from typing import Any

from deltawire._base.enums import Json
from deltawire._core import dumps
from deltawire._model.requests.neutral import Path
from deltawire._model.requests.policy import CACHE_FIELDS, LossReport
from deltawire._model.requests.profile import Profile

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


def excuse_searches(report: LossReport, profile: Profile) -> None:
    """Let the offers of a web search go without an `allow`, if the profile says so."""
    if profile.drop_web_search:
        report.excused.update(report.web_searches)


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
