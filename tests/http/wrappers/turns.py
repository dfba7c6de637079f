"""One small Chat turn, in the pieces that the fault tests cut it into."""

from tests.support import sse


def chunk(delta, finish=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return sse({"id": "chatcmpl-1", "model": "demo", "choices": [choice]})


def fragment(arguments, name=None):
    call = {"index": 0, "function": {"arguments": arguments, "name": name}}
    return chunk({"tool_calls": [call | ({"id": "call_1"} if name else {})]})


TEXT = chunk({"content": "Grüße"})
CALL_START = fragment('{"order":', "refund")
CALL_END = fragment('"A-17"}')
FINISH = chunk({}, "tool_calls")
USAGE = sse({"choices": [], "usage": {"prompt_tokens": 12, "completion_tokens": 5}})
DONE = sse(b"[DONE]")
OVERLOADED = sse({"error": {"type": "overloaded_error", "message": "Overloaded"}})

FRAMES = [TEXT, CALL_START, CALL_END, FINISH, USAGE, DONE]
WHOLE = b"".join(FRAMES)
