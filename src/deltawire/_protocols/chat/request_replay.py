"""What a Chat history may hold, but no server may be sent again."""

from typing import Any

from deltawire._model.envelopes import DROPPED, WAS_DROPPED
from deltawire._model.requests.neutral import Json
from deltawire._model.requests.policy import LossReport

_TEXT_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")


def replayable(body: Json, report: LossReport) -> Json:
    """The body without the reasoning whose state a filter dropped."""
    messages = body.get("messages")
    if not isinstance(messages, list) or not any(map(_has_marker, messages)):
        return body
    kept = messages.copy()
    for index, message in enumerate(messages):
        if _has_marker(message):
            report.note(("messages", index, "reasoning_details"), "reasoning_dropped", WAS_DROPPED)
            kept[index] = _without_reasoning(message)
    return body | {"messages": kept}


def _has_marker(message: Any) -> bool:
    details = message.get("reasoning_details") if isinstance(message, dict) else None
    return isinstance(details, list) and any(map(_is_marker, details))


def _is_marker(detail: Any) -> bool:
    return isinstance(detail, dict) and detail.get("data") == DROPPED


def _without_reasoning(message: Json) -> Json:
    """A message has one text for all its reasoning, so that goes whole. Other state stays."""
    kept = {key: message[key] for key in message if key not in _TEXT_FIELDS}
    if details := [detail for detail in kept.pop("reasoning_details") if not _is_marker(detail)]:
        kept["reasoning_details"] = details
    return kept
