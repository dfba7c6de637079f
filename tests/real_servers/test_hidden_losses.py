"""What a local server hides in a reply of status 200: a failure, a trim, or ignored reasoning."""

import json

import pytest

from deltawire import Upstream
from deltawire._exchange.routing import Route, Routing
from deltawire.requests import convert_request
from deltawire.tools import Toolbox, ToolLoop
from tests.real_servers import cuts, recordings
from tests.real_servers.replaying import replay
from tests.support import PROTOCOLS, chat, chunk, decode
from tests.support import bodies as b
from tests.support.driver import begin, reply, run, sent, upstreams

AVOIDED = [("vllm", "responses"), ("sglang", "messages")]


@pytest.mark.parametrize("client", PROTOCOLS)
@pytest.mark.parametrize(("server", "protocol"), AVOIDED)
def test_chat_replies_for_an_api_that_hides_aborts(server, protocol, client):
    listed = upstreams(protocol, profile=server)
    aborted = [r for r in recordings.replies(server) if (r.protocol, r.cause) == ("chat", "abort")]
    assert aborted
    assert not [fault for each in aborted for fault in replay(each, client, listed).faults()]


@pytest.mark.parametrize("path", ["", "/v1", "/v1/{}"])
@pytest.mark.parametrize(("server", "protocol"), AVOIDED)
def test_chat_is_asked_at_the_same_root_unless_the_profile_insists(server, protocol, path):
    def asked(profile):
        url = "http://host.test" + path.format(protocol)
        upstream = Upstream(url, protocol, profile=profile, api_key="key")
        return begin(protocol, [upstream]).next_request(0)

    request = asked(server)
    assert request.url == "http://host.test/v1/chat/completions"
    assert request.headers["authorization"] == "Bearer key"
    insisting = {"extends": server, "avoided_protocols": []}
    assert asked(insisting).url == f"http://host.test/v1/{protocol}"


def test_a_tool_loop_refuses_an_api_that_hides_aborts(tmp_path):
    upstream = Upstream("http://host.test", "responses", profile="vllm")
    with Toolbox(tmp_path / "calls.db") as box, pytest.raises(ValueError, match="use chat"):
        ToolLoop(box, upstream)


def conversation(client, turns, **fields):
    """A request with a hundred words, in 500 bytes, in each of so many turns."""
    said = [turn for _ in range(turns) for turn in (b.user("word " * 99), b.assistant("ok"))]
    return b.request(client, *said, b.user("More.")) | fields


def counting(tokens, is_streamed):
    usage = {"prompt_tokens": tokens, "completion_tokens": 1}
    if is_streamed:
        return chat(chunk({"content": "Hi"}), chunk({}, "stop") | {"usage": usage})
    choice = {"index": 0, "message": {"content": "Hi"}, "finish_reason": "stop"}
    return {"choices": [choice], "usage": usage}


@pytest.mark.parametrize("client", PROTOCOLS)
def test_a_prompt_that_ollama_would_trim_is_refused_as_an_overflow(client):
    listed = upstreams("chat", profile="ollama", window=4096)
    exchange = begin(client, listed, conversation(client, 42))
    assert exchange.next_request(0) is None
    head, content = sent(exchange)
    assert head.status == 400
    assert (b"prompt is too long" if client == "messages" else b"context_length_exc") in content
    listed = upstreams("chat", profile="vllm", window=4096)
    assert begin(client, listed, conversation(client, 42)).next_request(0)


@pytest.mark.parametrize("client", PROTOCOLS)
@pytest.mark.parametrize("is_streamed", [True, False])
@pytest.mark.parametrize(
    ("window", "counted", "is_reported"),
    [
        *((4096, 3300, False), (4096, 2900, True), (4096, 3900, True), (4096, 4096, True)),
        *((None, 3900, False), (None, 2000, True)),
    ],
)
def test_the_count_shows_a_trim(client, is_streamed, window, counted, is_reported):
    listed = upstreams("chat", profile="ollama", window=window)
    exchange = begin(client, listed, conversation(client, 30, stream=is_streamed))
    request = reply(exchange, counting(counted, is_streamed))
    assert is_streamed == (b'"include_usage":true' in request.content)
    assert ("prompt_trimmed" in [loss.code for loss in exchange.record.losses]) is is_reported
    head, content = sent(exchange)
    assert decode(client, content)[1].text == "Hi"
    if not is_streamed:
        assert ("prompt_trimmed" in head.headers.get("x-deltawire-losses", "")) is is_reported
    elif client == "chat":
        assert b'"usage"' not in content


@pytest.mark.parametrize("client", ["messages", "responses"])
@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_reasoning_returns_in_the_field_that_it_came_in(client, field):
    call = {"id": "c1", "type": "function", "function": {"name": "rm", "arguments": "{}"}}
    message = {field: "Q_THOUGHT", "tool_calls": [call]}
    answer = {"choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}]}
    routes, body = Routing([Route("*", upstreams("chat"))]), cuts.request(client, 99, False)
    first = json.loads(sent(run(routes, lambda _: (200, answer), client, body)[0])[1])
    said = first["output"] if client == "responses" else [b.assistant(first["content"])]
    call_id = decode(client, json.dumps(first).encode())[1].tool_calls[0].id
    b.turns(body).extend([*said, b.result(client, call_id)])
    (asked,) = run(routes, lambda _: None, client, body)[1]
    assert {k: v for k, v in asked["messages"][1].items() if "reason" in k} == {field: "Q_THOUGHT"}


@pytest.mark.parametrize("is_streamed", [True, False])
@pytest.mark.parametrize("profile", [None, "sglang"])
def test_a_limit_that_is_too_low_is_raised_and_not_removed(profile, is_streamed):
    def sglang(body):
        limit = body.get("max_output_tokens")
        wanted = "responses", bool(body.get("stream")), "limit"
        cut = [each for each in recordings.replies("sglang") if each[:3] == wanted]
        recorded = cut[0] if limit == 1 else cut[-1]
        return recorded.status, recorded.body.encode()

    routes = Routing([Route("*", upstreams("responses", profile=profile))])
    asked = run(routes, sglang, "responses", cuts.request("responses", 1, is_streamed))[1]
    assert all(body.get("max_output_tokens", 99) <= 16 for body in asked)
    for limit in (1, 50):
        (later,) = run(routes, sglang, "responses", cuts.request("responses", limit, False))[1]
        assert limit <= later["max_output_tokens"] <= max(limit, 16)
        assert not later["stream"]


def test_llama_cpp_is_asked_for_json_in_the_prompt():
    body = b.request("chat", b.user("Hi."), response_format={"type": "json_object"})
    conversion = convert_request(body, "chat", "chat", profile="llama.cpp")
    assert "response_format" not in conversion.body
    assert "nothing but JSON" in conversion.body["messages"][0]["content"]
    assert ("schema_not_enforced", "response_format") in b.losses(conversion)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_sglang_is_not_trusted_to_make_one_call_at_a_time(protocol):
    body = cuts.request("chat", 99, False) | {"parallel_tool_calls": False}
    conversion = convert_request(body, "chat", protocol, profile="sglang")
    assert any("the server ignores" in loss.detail for loss in conversion.losses)
