"""Scripted model turns, and a count of effects."""

import json
from uuid import uuid4

from deltawire import Translator
from tests.support import decode, sse

ANYTHING = {"type": "object"}
REFUND = {
    "type": "object",
    "properties": {"order": {"type": "string"}, "cents": {"type": "integer", "minimum": 1}},
    "required": ["order"],
}
REFUND_A = ("refund", {"order": "A"})


def wire(*calls, text=None, finish=None, protocol="chat"):
    """A turn with fresh ids. Each call is a name and its arguments, as a dict or as raw text."""
    deltas = [{"content": text}] if text else []
    for index, (name, arguments) in enumerate(calls):
        raw = arguments if isinstance(arguments, str) else json.dumps(arguments)
        function = {"name": name, "arguments": raw}
        deltas.append({"tool_calls": [{"index": index, "id": uuid4().hex, "function": function}]})
    choices = [{"index": 0, "delta": delta} for delta in deltas]
    finish = finish or ("tool_calls" if calls else "stop")
    choices.append({"index": 0, "delta": {}, "finish_reason": finish})
    response_id = uuid4().hex
    body = sse(*({"id": response_id, "choices": [choice]} for choice in choices), b"[DONE]")
    return body if protocol == "chat" else Translator("chat", protocol).feed(body)


def turn(*calls, protocol="chat", **options):
    return decode(protocol, wire(*calls, protocol=protocol, **options))[1]


def whole(protocol, *parts, **fields):
    """A JSON response of native output items or content blocks."""
    if protocol == "responses":
        return {"id": "resp_1", "object": "response", "status": "completed", "output": [*parts]}
    return {"id": "msg_1", "type": "message", "content": [*parts], **fields}


def add_refund(box, **options):
    """Add a tool with a side effect, and return the list of its effects."""
    paid = []

    def refund(order, cents=1):
        paid.append(order)
        return {"refund": len(paid)}

    box.add(refund, REFUND, **options)
    return paid


def errors(outcomes):
    return [outcome.error for outcome in outcomes]
