"""What a request's body shows at a glance: which conversation it continues, and its protocol.

Weights must send each turn of a conversation to the same upstream, which has its prompt cached, and
nothing is stored between requests. So a conversation is known by what the user said before the
first reply, since every later request repeats that:

    {"messages": [{"role": "user", "content": "fix the bug"}]}
    {"messages": [{"role": "user", "content": "fix the bug"}, {"role": "assistant", ...}, ...]}

A body's protocol has to be guessed only where no URL says it, as in `deltawire convert`. Chat and
Messages both have `messages`, and are told apart by the fields that only one of them has.

Both run before any reader has checked the body, so they must take a value of any type.
"""

from collections.abc import Iterator

from deltawire._base.enums import Json
from deltawire._model.requests.plain_json import objects_of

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


def is_messages_request(body: Json) -> bool:
    """Return whether a body is of Messages. One that fits Chat too means the same there."""
    if "messages" not in body:
        return False
    messages, tools = objects_of(body["messages"]), objects_of(body.get("tools"))
    parts = [part for message in messages for part in objects_of(message.get("content"))]
    sources = (body, *objects_of([body.get("metadata")]), *tools, *messages, *parts)
    keys = {key for source in sources for key in source}
    opening = messages[0] if messages else {}
    prompted = opening.get("role") in ("system", "developer") and "clear_at" not in opening
    if prompted or keys & _CHAT_SIGNS:
        return False
    # A Chat tool keeps its name in a nested object.
    named = any("name" in tool for tool in tools)
    return named or bool(keys & _MESSAGES_SIGNS)


# These bound the work, however large a request is.
MAX_ENTRIES = 64
MAX_BLOCKS = 16
EDGE_LENGTH = 2048

# The fields that lead to a block's content. Marks such as `cache_control` move from turn to turn.
_CONTENT = ["text", "source", "image_url", "input_audio", "file"]
_CONTENT += ["data", "url", "file_data", "file_id", "file_url"]


def conversation_marks(body: Json) -> list[str]:
    """Return the client's cache key, or else samples of what the user said before any reply."""
    key = body.get("prompt_cache_key")
    return samples([key] if key and isinstance(key, str) else _opening(body))


def samples(texts: list[str]) -> list[str]:
    """Return a sample of each text, which is of a bounded size."""
    # A template may put its own text at either end, so the length counts too.
    return [f"{len(text)} {text[:EDGE_LENGTH]} {text[-EDGE_LENGTH:]}" for text in texts]


def _opening(body: Json) -> list[str]:
    entries = body.get("messages") or body.get("input")
    if not isinstance(entries, list):
        return list(_content(entries))
    blocks: list[object] = []
    for entry in entries[:MAX_ENTRIES]:
        role = entry.get("role") if isinstance(entry, dict) else None
        if role == "user":
            content = entry.get("content")
            blocks += content[-MAX_BLOCKS:] if isinstance(content, list) else [content]
        # Instructions are left out: an agent's sessions share them, and they may hold the time.
        elif blocks and role not in ("system", "developer"):
            break
    # Agents put shared context first, and the user's own words last.
    return [text for block in blocks[-MAX_BLOCKS:] for text in _content(block)]


def _content(value: object, depth: int = 2) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif depth and isinstance(value, dict):
        yield from _content(next(filter(None, map(value.get, _CONTENT)), None), depth - 1)
