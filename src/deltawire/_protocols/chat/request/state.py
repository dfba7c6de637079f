"""Reasoning state in a Chat Completions request that stays in its protocol.

Chat has no field of its own for state, so each server has chosen one on the assistant's message:

    "reasoning_details": [{"type": "reasoning.encrypted", "data": "..."}]     OpenRouter
    "thinking_blocks": [...]                                                  LiteLLM
    "reasoning_opaque": "..."                                                 Copilot
    "tool_calls": [{"id": "a", "extra_content": {...}}]                       Gemini

A translated reply gives the client any of these as an envelope in the `data` of a detail.
`filter_state` opens the recipient's own envelopes, puts their state back in its own field, and
removes the state of other issuers. `replayable` removes reasoning whose state a filter dropped.
"""

from typing import Any

from deltawire._base.enums import Json
from deltawire._core import list_of
from deltawire._model.envelopes import DROPPED, WAS_DROPPED, is_sealed, unseal
from deltawire._model.requests.neutral import Path
from deltawire._model.requests.policy import LossReport
from deltawire._model.requests.state import StateFilter
from deltawire._protocols.chat.decode.reasoning import as_block, is_block

_CALL_FIELDS = frozenset(["id", "type", "index", "function", "custom"])
OPAQUE_DETAIL = "reasoning_opaque"  # the type of a detail that stands for that field
_TEXT_FIELDS = ("reasoning_content", "reasoning")
_REASONING_TEXT_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")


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
    """The message without its markers and its reasoning text. Other state stays.

    A message has one text for all its reasoning, so that text goes whole.
    """
    kept = {key: message[key] for key in message if key not in _REASONING_TEXT_FIELDS}
    if details := [detail for detail in kept.pop("reasoning_details") if not _is_marker(detail)]:
        kept["reasoning_details"] = details
    return kept


def is_state(state: Json) -> bool:
    """Whether an envelope's content has the shape of Chat state: details, or a call's fields."""
    if "reasoning_details" in state:
        return isinstance(state["reasoning_details"], list)
    return isinstance(state.get("call_id"), str) and isinstance(state.get("fields"), dict)


def restore_details(details: list[Any], message: Json) -> None:
    """Put reasoning state back on its message. Copilot's and LiteLLM's have their own fields."""
    blocks = []
    for detail in details:
        if isinstance(detail, dict) and detail.get("type") == OPAQUE_DETAIL:
            message["reasoning_opaque"] = detail.get("signature")
            if detail.get("text"):
                message["reasoning_text"] = detail["text"]
        elif is_block(detail):
            blocks.append(as_block(detail))
        else:
            message.setdefault("reasoning_details", []).append(detail)
    if blocks:
        message["thinking_blocks"] = list_of(message.get("thinking_blocks")) + blocks


def filter_state(body: Json, state_filter: StateFilter) -> Json:
    """A shallow copy with the recipient's envelopes opened and others' state removed."""
    messages = [
        _assistant(message, ("messages", index), state_filter)
        if message.get("role") == "assistant"
        else message
        for index, message in state_filter.entries(body, "messages")
    ]
    return body | {"messages": messages}


def _assistant(message: Json, path: Path, state_filter: StateFilter) -> Json:
    """A copy of an assistant's message with only the state that the recipient may see."""
    message = message.copy()
    if isinstance(calls := message.get("tool_calls"), list):
        message["tool_calls"] = [
            _call(call, (path, "tool_calls", index), state_filter)
            for index, call in enumerate(calls)
        ]
    for key in _TEXT_FIELDS:
        if message.get(key) and not state_filter.keeps_unsigned(
            (path, key), _wrote(message, state_filter)
        ):
            del message[key]
    key = "thinking_blocks"
    if message.get(key) and not state_filter.keeps_untagged((path, key)):
        del message[key]
    if message.get("audio") and not state_filter.keeps_handle((path, "audio")):
        del message["audio"]
    if isinstance(details := message.get("reasoning_details"), list) and details:
        kept = _details(message, (path, "reasoning_details"), state_filter)
        del message["reasoning_details"]
        restore_details(kept, message)
    return message


def _wrote(message: Json, state_filter: StateFilter) -> bool | None:
    """Whether a message's envelopes say that its reasoning is the recipient's. None without any."""
    details = message.get("reasoning_details")
    envelopes = [
        unseal(detail["data"])
        for detail in (details if isinstance(details, list) else ())
        if isinstance(detail, dict) and is_sealed(detail.get("data"))
    ]
    return all(e and state_filter.recipient.owns(e) for e in envelopes) if envelopes else None


def _call(call: Any, path: Path, state_filter: StateFilter) -> Any:
    """A copy of a call. Any field that Chat does not define counts as untagged state."""
    if not isinstance(call, dict):
        return call
    state_filter.saw_call(call.get("id"))
    return {
        key: value
        for key, value in call.items()
        if key in _CALL_FIELDS or not value or state_filter.keeps_untagged((path, key))
    }


def _details(message: Json, path: Path, state_filter: StateFilter) -> list[Any]:
    """The details to send. A call's own fields go back onto it, in `message`."""
    listed = message.get("tool_calls")
    calls = {
        call["id"]: call
        for call in (listed if isinstance(listed, list) else ())
        if isinstance(call, dict) and isinstance(call.get("id"), str)
    }
    kept = []
    for index, detail in enumerate(message["reasoning_details"]):
        if not isinstance(detail, dict) or not is_sealed(detail.get("data")):
            if state_filter.keeps_untagged((path, index)):
                kept.append(detail)
        elif not (state := state_filter.open(detail["data"], (path, index))):
            continue
        elif "reasoning_details" in state:
            kept += state["reasoning_details"]
        elif call := calls.get(state["call_id"]):
            call |= state["fields"] | call
        else:
            state_filter.report.note((path, index), "reasoning_dropped", "its call is gone")
    return kept
