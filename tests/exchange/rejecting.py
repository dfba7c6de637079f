"""A server that rejects by one rule, and small requests to send through to it."""

import json

import httpx
import pytest

from deltawire import Transport, Upstream
from tests.support import bodies as b
from tests.support.harness import says

VAGUE = "Bad request"
GEMINI_REPLY = {"candidates": [{"content": {"parts": [{"text": "ok"}]}, "finishReason": "STOP"}]}
PATHS = {"chat": "v1/chat/completions", "gemini": "v1beta/models/m:generateContent"}


def has(*texts):
    return lambda body: any(text in json.dumps(body) for text in texts)


def through(protocol, body, message, is_rejected, upstream=None):
    """The body that got past a server with this rule, or None. Its change must be reported."""
    upstream, accepted, summaries = upstream or protocol, [None], []

    def server(request):
        if is_rejected(sent := json.loads(request.content)):
            return httpx.Response(400, json={"error": {"message": message}})
        accepted.append(sent)
        if upstream == "gemini":
            return httpx.Response(200, json=GEMINI_REPLY)
        headers = {"content-type": "text/event-stream"}
        return httpx.Response(200, headers=headers, content=[says(upstream, "ok")])

    transport = Transport(
        Upstream("http://server.test/v1", upstream, discovery=False),
        transport=httpx.MockTransport(server),
        on_summary=summaries.append,
    )
    with httpx.Client(transport=transport) as client:
        path = PATHS.get(protocol, f"v1/{protocol}")
        reply = client.post(f"http://client.test/{path}", json=body)
    assert reply.status_code == (200 if accepted[-1] else 400)
    codes = {loss.code for loss in summaries[0].losses}
    assert not accepted[-1] or codes > {"corrected"}
    return accepted[-1]


def either(message):
    return pytest.mark.parametrize("message", [message, VAGUE], ids=["named", "vague"])


def loop(protocol, *more, **fields):
    turns = b.user("a"), b.call(protocol), b.result(protocol), *more
    return b.request(protocol, *turns, **{"tools": [b.tool(protocol)]} | fields)


def gemini(*contents, **fields):
    return {"contents": [*contents] or [said("user")], **fields}


def said(role, *parts):
    return {"role": role, "parts": [*parts] or [{"text": "a"}]}
