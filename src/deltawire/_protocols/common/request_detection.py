"""Telling a request's protocol from its body, for when no URL says it."""

from typing import Any

from deltawire._base.enums import Json, ProtocolName

# Fields of the body, a tool, a message or a content part that only one of the two protocols has.
_CHAT_SIGNS = {
    *("max_completion_tokens", "response_format", "reasoning_effort", "stop", "n", "functions"),
    *("stream_options", "parallel_tool_calls", "function", "tool_calls", "tool_call_id"),
    *("reasoning_content", "reasoning_details", "image_url", "input_audio", "file"),
}
_MESSAGES_SIGNS = {
    *("system", "stop_sequences", "thinking", "output_config", "output_format", "container"),
    *("mcp_servers", "anthropic_version", "clear_at", "input_schema", "tool_use_id", "input"),
    *("source", "signature", "data", "cache_control", "user_id"),
}


def detect_protocol(body: Json) -> ProtocolName:
    """A body that fits both Chat and Messages means the same in each, and counts as Chat."""
    if "messages" not in body:
        return "responses"
    messages, tools = _objects(body["messages"]), _objects(body.get("tools"))
    parts = [part for message in messages for part in _objects(message.get("content"))]
    sources = (body, *_objects([body.get("metadata")]), *tools, *messages, *parts)
    keys = {key for source in sources for key in source}
    opening = messages[0] if messages else {}
    prompted = opening.get("role") in ("system", "developer") and "clear_at" not in opening
    if prompted or keys & _CHAT_SIGNS:
        return "chat"
    # A Chat tool keeps its name in a nested object.
    named = any("name" in tool for tool in tools)
    return "messages" if named or keys & _MESSAGES_SIGNS else "chat"


def _objects(values: Any) -> list[Json]:
    return [value for value in values if isinstance(value, dict)] if type(values) is list else []
