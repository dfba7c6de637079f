"""Chat replies that carry Anthropic's thinking blocks, in LiteLLM's forms."""

import json

CALL = {"index": 0, "id": "call_a", "function": {"name": "ls", "arguments": "{}"}}
BLOCKS = [
    {"type": "thinking", "thinking": "List them.", "signature": "SEAL1"},
    {"type": "redacted_thinking", "data": "SEAL2"},
    {"type": "thinking", "thinking": "Use ls.", "signature": "SEAL3"},
]


def chat_stream(*deltas, reason="stop"):
    choices = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": reason}]
    frames = [json.dumps({"id": "c", "model": "m", "choices": [choice]}) for choice in choices]
    return "".join(f"data: {frame}\n\n" for frame in [*frames, "[DONE]"]).encode()


def chat_whole(message, reason="stop"):
    choices = [{"index": 0, "message": message, "finish_reason": reason}]
    return json.dumps({"id": "c", "object": "chat.completion", "choices": choices}).encode()


def lite(text, signature=""):
    """A delta as LiteLLM writes it, with the reasoning in three places."""
    field = {"thinking_blocks": [{"type": "thinking", "thinking": text, "signature": signature}]}
    return {"reasoning_content": text, **field, "provider_specific_fields": field}


def lite_turn(first, second):
    deltas = [*first, {"thinking_blocks": [BLOCKS[1]]}, *second, {"tool_calls": [CALL]}]
    return chat_stream(*deltas, reason="tool_calls")


LITELLM_FORMS = {
    "fragments": lite_turn(
        [lite("List "), lite("them."), lite("", "SEAL1")], [lite("Use ls."), lite("", "SEAL3")]
    ),
    "restated": lite_turn(
        [lite("List "), lite("them."), lite("List them.", "SEAL1")],
        [lite("Use "), lite("ls.", "SEAL3")],
    ),
    "after plain deltas": lite_turn(
        [{"reasoning_content": "List them."}, {"thinking_blocks": BLOCKS[:1]}],
        [{"reasoning_content": "Use ls."}, {"thinking_blocks": BLOCKS[2:]}],
    ),
    "whole": chat_whole(
        {"reasoning_content": "List them.Use ls.", "thinking_blocks": BLOCKS, "tool_calls": [CALL]},
        "tool_calls",
    ),
}
