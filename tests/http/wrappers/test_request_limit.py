"""A wrapper judges a reply by the token limit in the response's own request."""

import asyncio
import io
import json
from contextlib import suppress

import httpx
import pytest
import requests

import deltawire
from deltawire._http import tracker
from deltawire.testing import Cut, Turn, encode_turn
from tests import support
from tests.support import endings as table

URL = "http://model.test/v1"


def answering(protocol):
    data = table.reply(protocol, "tool_use", True)
    return httpx.MockTransport(lambda _: httpx.Response(200, content=data))


def collect(protocol, named=None, options=None, **sent):
    with httpx.Client(transport=answering(protocol)) as client:
        return deltawire.collect(client.stream("POST", URL, **sent), named, **options or {})


@pytest.mark.parametrize("is_named", [True, False])
@pytest.mark.parametrize("protocol", support.PROTOCOLS)
def test_a_reply_at_its_requests_limit_is_cut(protocol, is_named):
    field, named = table.LIMIT_FIELDS[protocol], protocol if is_named else None
    result = collect(protocol, named, json={field: table.LIMIT})
    assert (result.stop_reason, len(result.tool_calls)) == ("length", 1)
    result = collect(protocol, named, json={field: table.LIMIT + 1})
    assert (result.stop_reason, len(result.tool_calls)) == ("tool_calls", 2)


def test_a_gemini_request_has_its_limit_nested():
    reply = {
        "candidates": [{"content": {"parts": [{"text": "12"}]}, "finishReason": "STOP"}],
        "usageMetadata": {"candidatesTokenCount": 7},
    }
    sent = httpx.Request("POST", URL, json={"generationConfig": {"maxOutputTokens": 7}})
    assert deltawire.collect(httpx.Response(200, json=reply, request=sent)).stop_reason == "length"


def test_an_async_response_keeps_its_request():
    async def read():
        async with httpx.AsyncClient(transport=answering("chat")) as client:
            sending = client.stream("POST", URL, json={"max_tokens": table.LIMIT})
            return await deltawire.acollect(sending)

    assert asyncio.run(read()).stop_reason == "length"


@pytest.mark.parametrize("form", [str, str.encode])
def test_a_response_of_requests_keeps_its_request(form):
    sent = form(json.dumps({"max_tokens": table.LIMIT}))
    response = requests.Response()
    response.request = requests.Request("POST", URL, data=sent).prepare()
    response.status_code, response.raw = 200, io.BytesIO(table.reply("chat", "tool_use", True))
    assert deltawire.collect(response).stop_reason == "length"


def test_filters_see_the_cut_too():
    options = {"filters": [deltawire.Redact("secret", "x")]}
    result = collect("chat", options=options, json={"max_tokens": table.LIMIT})
    assert result.stop_reason == "length"


def test_a_given_limit_wins():
    options = {"output_limit": table.LIMIT + 1}
    result = collect("chat", options=options, json={"max_tokens": table.LIMIT})
    assert result.stop_reason == "tool_calls"


@pytest.mark.parametrize(
    "content",
    [b"", b"\xff{", b"[1]", b"[" * 5000, b'{"max_tokens": [], "generationConfig": 3}'],
    ids=["empty", "binary", "array", "deep", "wrong types"],
)
def test_an_unreadable_request_sets_no_limit(content):
    assert collect("chat", content=content).stop_reason == "tool_calls"


def test_the_limit_outlives_a_redirect():
    def moved(request):
        if request.url.path == "/v1":
            return httpx.Response(307, headers={"location": "/v2"})
        return httpx.Response(200, content=table.reply("chat", "tool_use", True))

    with httpx.Client(transport=httpx.MockTransport(moved), follow_redirects=True) as client:
        sending = client.stream("POST", URL, json={"max_tokens": table.LIMIT})
        assert deltawire.collect(sending).stop_reason == "length"


@pytest.mark.parametrize("is_whole", [True, False])
@pytest.mark.parametrize("protocol", [*support.PROTOCOLS, "gemini"])
def test_the_request_is_parsed_only_once_a_reply_has_stopped(monkeypatch, protocol, is_whole):
    seen, parsed = [], []
    monkeypatch.setattr(tracker, "requested_limit", lambda *_: parsed.append(len(seen)))
    data = encode_turn(Turn("a b c", usage=deltawire.Usage(5, 7)), protocol)
    frames = support.frames(data if is_whole else encode_turn(Turn("a b c", fault=Cut()), protocol))
    sent = httpx.Request("POST", URL, json={"max_tokens": 100})
    response = httpx.Response(200, content=iter(frames), request=sent)
    with suppress(deltawire.StreamDisconnected), deltawire.stream(response) as events:
        seen.extend(event for event in events if type(event) is deltawire.TextDelta)
    assert (len(seen), parsed) == (3, [3] if is_whole else [])
