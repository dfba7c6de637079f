"""Telling a request's protocol from its body, for when no URL says it."""

from typing import Any

from deltawire.requests._model import Json

_CHAT_SIGNS = frozenset(
    [
        "max_completion_tokens",
        "response_format",
        "reasoning_effort",
        "stop",
        "n",
        "stream_options",
        "functions",
        "parallel_tool_calls",
        "function",
        "tool_calls",
        "tool_call_id",
        "reasoning_content",
        "reasoning_details",
        "image_url",
        "input_audio",
        "file",
    ]
)
_MESSAGES_SIGNS = frozenset(
    [
        "system",
        "stop_sequences",
        "thinking",
        "output_config",
        "output_format",
        "container",
        "mcp_servers",
        "clear_at",
        "anthropic_version",
        "input_schema",
        "tool_use_id",
        "input",
        "source",
        "signature",
        "data",
        "cache_control",
    ]
)


def detect_protocol(body: Json) -> str:
    """A body that fits both Chat and Messages means the same in each, and counts as Chat."""
    if "messages" not in body:
        return "responses"
    messages, tools = _objects(body["messages"]), _objects(body.get("tools"))
    parts = [part for message in messages for part in _objects(message.get("content"))]
    keys = {key for source in (body, *tools, *messages, *parts) for key in source}
    if keys & _CHAT_SIGNS or (messages and messages[0].get("role") in ("system", "developer")):
        return "chat"
    # Only Messages gives its own tools a name beside their type.
    return "messages" if keys & _MESSAGES_SIGNS or any("name" in t for t in tools) else "chat"


def _objects(values: Any) -> list[Json]:
    return [value for value in values if isinstance(value, dict)] if type(values) is list else []
