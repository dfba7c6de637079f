"""Requests that no upstream, or only one, may get, and what stays out of errors and logs."""

import json
from urllib.parse import quote

import pytest

from deltawire.gateway import Upstream
from tests.support import PATHS, sse
from tests.support.harness import PAIRS, ask, gateway, http, model, question, says, up_to
from tests.support.loopback import Loopback, Reply, json_reply

KEY = "Zq8/hT2+upstreamSECRET0099"
BUSY = json_reply({"error": {"message": "busy"}}, 503)


def answering(protocol):
    return Loopback(model(protocol, says(protocol, "hi")))


@pytest.mark.parametrize(
    "item",
    [
        {"type": "compaction", "id": "cmp_1", "encrypted_content": "history"},
        {"type": "reasoning", "id": "rs_1", "summary": []},
    ],
)
def test_an_item_returns_to_the_upstream_that_issued_it(item):
    reply = json_reply({"id": "r", "object": "response", "status": "completed", "output": [item]})
    with (
        Loopback(BUSY) as first,
        Loopback(reply) as second,
        gateway((first, "responses"), (second, "responses")) as url,
    ):
        output = ask(url, "responses", stream=False).json()["output"]
        assert ask(url, "responses", stream=False, input=output).is_success
    assert (len(first.requests), second.requests[1].json["input"]) == (1, [item])


def test_a_container_goes_to_its_issuer_and_never_falls_back():
    message = {"type": "message", "content": [], "stop_reason": "end_turn"}
    reply = json_reply(message | {"container": {"id": "container_1"}})
    with Loopback(BUSY) as first, Loopback(reply, BUSY) as second:
        both = [Upstream(s.url, "messages", allow=["state_handle"]) for s in (first, second)]
        with gateway(*both) as url:
            container = ask(url, "messages", stream=False).json()["container"]["id"]
            assert not ask(url, "messages", container=container).is_success
    assert (len(first.requests), second.requests[1].json["container"]) == (1, "container_1")


def test_background_needs_a_stream():
    with answering("responses") as server, gateway((server, "responses")) as url:
        refused = ask(url, "responses", background=True, stream=False)
        assert (refused.status_code, server.requests) == (400, [])
        assert "background needs stream" in refused.text
        assert ask(url, "responses", background=True).is_success


@pytest.mark.parametrize(
    ("count", "allow", "status", "losses"),
    [(1, [], 200, None), (2, [], 400, None), (2, ["legacy_functions"], 200, "legacy_functions=1")],
)
def test_legacy_functions_are_refused_where_the_reply_is_translated(count, allow, status, losses):
    with answering("chat") as server:
        upstreams = [Upstream(server.url, "chat", allow=allow, name=n) for n in "ab"[:count]]
        with gateway(*upstreams) as url:
            response = ask(url, "chat", functions=[{"name": "f"}])
    assert (response.status_code, response.headers.get("x-deltawire-losses")) == (status, losses)
    assert ("legacy_functions" in response.text) == (not server.requests) == (status == 400)


@pytest.mark.parametrize(("client", "upstream"), PAIRS)
def test_deep_nesting_is_a_malformed_request(client, upstream):
    def status(depth):
        nested = "[" * (depth - 2) + "]" * (depth - 2)
        body = json.dumps(question(client, metadata={"a": "HERE"})).replace('"HERE"', nested)
        return http().post(f"{url}/v1{PATHS[client]}", content=body).status_code

    with answering(upstream) as server, gateway((server, upstream)) as url:
        assert [status(depth) for depth in (256, 257, 990, 5000)] == [200, 400, 400, 400]


def test_deep_arguments_never_crash_the_gateway():
    function = {"name": "f", "arguments": '{"a":' + "[" * 990 + "]" * 990 + "}"}
    history = [
        {"role": "assistant", "tool_calls": [{"id": "c", "function": function}]},
        {"role": "tool", "tool_call_id": "c", "content": "done"},
    ]
    with answering("messages") as server, gateway((server, "messages")) as url:
        assert ask(url, "chat", messages=history).status_code in (200, 400)


@pytest.mark.parametrize("client", ["chat", "messages"])
@pytest.mark.parametrize("in_query", [False, True])
def test_a_key_is_censored_however_it_is_spelt(client, in_query, monkeypatch, logged):
    monkeypatch.setenv("TEST_KEY", "placeholder" if in_query else KEY)
    escaped = KEY.replace("/", "\\/").replace("+", "\\u002B")
    spellings = [escaped, json.dumps(escaped)[1:-1], quote(KEY, safe=""), KEY[:-2] + "..."]
    replies = [Reply(b'{"error":{"message":"bad %b"}}' % s.encode(), 404) for s in spellings]
    for message in (KEY, "x" * 476 + KEY):
        error = sse({"error": {"message": message, "code": KEY}})
        replies.append(Reply([*up_to(says("chat", "one"), "one")[0], error]))
    with Loopback(*replies) as server:
        address = f"{server.url}/v1?key={quote(KEY)}" if in_query else server.url
        with gateway(Upstream(address, "chat", key_env="TEST_KEY")) as url:
            texts = [ask(url, client).text for _ in replies]
    assert all("[key]" in text for text in texts)
    assert "SECRET" not in str([texts, logged(len(replies))])


def test_the_log_has_only_plain_field_names(logged):
    names = ["my secret words here", 'a"].secret', "secret_" * 9, "plain_name"]
    with answering("chat") as server, gateway((server, "chat")) as url:
        turn = {"role": "user", "content": "hi", "a secret": 1}
        assert ask(url, "messages", messages=[turn], **dict.fromkeys(names, 1)).is_success
    paths = ["[?]", "[?]", "[?]", "plain_name", "messages[0][?]"]
    assert logged()[0]["losses"]["unknown_field"] == paths
