"""The ways in which a turn can end, each with what must stand, and the replies that end so."""

import json
from typing import NamedTuple

from tests import support

LIMIT = 20  # the output count of every reply here
ARGUMENTS = ({"path": "a"}, {"cmd": "rm"})
WHOLE, FIRST, NONE = 2, 1, 0


class Ending(NamedTuple):
    """A turn of two valid calls that stops with `word`, under a request's token `limit`."""

    word: str | None
    state: str
    stop: str | None
    standing: int  # how many of the calls may run
    limit: int = 2000

    def __str__(self):
        return f"{self.word}-of-{self.limit}"


ENDINGS = [
    *(Ending(word, "completed", "tool_calls", WHOLE) for word in ("tool_use", "stop", "STOP")),
    Ending("tool_use", "completed", "tool_calls", WHOLE, LIMIT + 1),
    *(Ending(word, "completed", "length", FIRST) for word in ("length", "MAX_TOKENS")),
    *(Ending(word, "completed", "length", FIRST, LIMIT) for word in ("tool_use", "stop", "length")),
    *(
        Ending(word, "completed", "content_filter", NONE)
        for word in ("refusal", "guardrail_intervened", "SAFETY")
    ),
    Ending("refusal", "completed", "content_filter", NONE, LIMIT),
    Ending("pause_turn", "completed", "pause", NONE),
    *(
        Ending(word, "completed", "other", NONE)
        for word in ("repetition", "token_limit_hit", "steered", "schema_enforcement_failed")
    ),
    *(Ending(word, "failed", None, NONE) for word in ("timeout", "abort", "MALFORMED_CALL")),
]
LIMIT_FIELDS = {"chat": "max_tokens", "messages": "max_tokens", "responses": "max_output_tokens"}
_IS_WHOLE = ("tool_use", "stop", "STOP")


def stream(protocol, word):
    """Two calls whose JSON is closed, as a server closes it even at its limit."""
    texts = [json.dumps(arguments) for arguments in ARGUMENTS]
    if protocol == "chat":
        calls = [support.fragment(text, i, f"call_{i}", "run") for i, text in enumerate(texts)]
        counted = support.chunk(usage=_USAGE["chat"]) | {"choices": []}
        return support.sse(*calls, support.chunk(finish=word), counted, b"[DONE]")
    if protocol == "messages":
        blocks = [support.tool_block(i, f"call_{i}", "run", text) for i, text in enumerate(texts)]
        data = support.messages(*blocks[0], *blocks[1], stop=word)
        return data.replace(b'"output_tokens": 7', b'"output_tokens": %d' % LIMIT)
    response = whole(protocol, word)
    events = [e for i, item in enumerate(response["output"]) for e in support.item(i, item)]
    return support.responses(*events, **response)


def whole(protocol, word):
    """The same turn as one JSON response."""
    calls = [(f"call_{i}", arguments) for i, arguments in enumerate(ARGUMENTS)]
    head = {"id": "r1", "model": "m", "usage": _USAGE[protocol]}
    if protocol == "chat":
        listed = [
            {"id": id, "type": "function", "function": {"name": "run", "arguments": json.dumps(a)}}
            for id, a in calls
        ]
        message = {"role": "assistant", "tool_calls": listed}
        return head | {"choices": [{"index": 0, "message": message, "finish_reason": word}]}
    if protocol == "messages":
        content = [{"type": "tool_use", "id": id, "name": "run", "input": a} for id, a in calls]
        return head | {"type": "message", "content": content, "stop_reason": word}
    item = {"type": "function_call", "name": "run", "status": "completed"}
    output = [
        item | {"id": f"fc_{id}", "call_id": id, "arguments": json.dumps(a)} for id, a in calls
    ]
    if word in _IS_WHOLE:
        return head | {"output": output, "status": "completed"}
    return head | {"output": output, "status": "incomplete", "incomplete_details": {"reason": word}}


def reply(protocol, word, is_streamed):
    return stream(protocol, word) if is_streamed else json.dumps(whole(protocol, word)).encode()


def closed_calls(protocol, data):
    """How many calls a stream closes. An agent runs each at once, whatever the ending says."""
    mark = {"messages": b'"content_block_stop"', "responses": b'"response.output_item.done"'}
    return data.count(mark[protocol]) if protocol in mark else 0


_USAGE = {
    "chat": {"prompt_tokens": 5, "completion_tokens": LIMIT},
    "messages": {"input_tokens": 5, "output_tokens": LIMIT},
    "responses": {"input_tokens": 5, "output_tokens": LIMIT},
}
