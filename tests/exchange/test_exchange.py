"""A request's whole course, without sockets."""

import json

import pytest

import deltawire
from deltawire import Upstream
from deltawire._base.errors import Interrupted
from deltawire._exchange.exchange import Exchange
from deltawire._exchange.operations import find_operation
from deltawire._exchange.routing import Route, Routing
from deltawire._exchange.steps import Load, Phase, Save
from tests.support import PATHS, decode, sse
from tests.support.driver import begin, reply, sent, upstreams
from tests.support.harness import PAIRS, says, up_to

BUSY = {"error": {"message": "busy"}}


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(("client", "upstream"), PAIRS)
def test_a_reply_reaches_the_client(client, upstream, stream):
    exchange = begin(client, upstreams(upstream), {"stream": stream})
    request = reply(exchange, says(upstream, "hi"), headers={"x-request-id": "req_1"}, now=2)
    head, body = sent(exchange)
    assert request.url == f"http://host0.test/v1{PATHS[upstream]}"
    assert (exchange.phase, head.status, head.headers["request-id"]) == (Phase.DONE, 200, "req_1")
    assert deltawire.collect(body, client).text == "hi"
    summary = exchange.record.summary(3)
    assert (summary["state"], summary["duration"]) == ("completed", 3)


def test_it_falls_back_until_one_answers():
    exchange = begin("chat", upstreams("chat", "messages", "responses"))
    reply(exchange, BUSY, 503)
    exchange.next_request(0)
    exchange.receive_end(0, ConnectionRefusedError(), sent=False)
    assert (exchange.phase, sent(exchange)) == (Phase.READY, (None, b""))
    reply(exchange, says("responses", "hi"))
    assert deltawire.collect(sent(exchange)[1]).text == "hi"
    assert [entry["status"] for entry in exchange.record.passed_over] == [503, 502]


@pytest.mark.parametrize(("was_sent", "phase"), [(False, Phase.READY), (True, Phase.DONE)])
def test_a_hosted_tool_that_may_have_run_ends_the_fallback(was_sent, phase):
    tools = {"tools": [{"type": "web_search"}]}
    exchange = begin("responses", upstreams("responses", "responses"), tools)
    exchange.next_request(0)
    exchange.receive_end(0, ConnectionResetError(), sent=was_sent)
    assert exchange.phase is phase


def test_heartbeats_wait_while_a_spare_remains():
    exchange = begin("messages", upstreams("chat", "chat"), heartbeat=10, idle_timeout=25)
    for start, beats in ((0, False), (25, True)):
        exchange.next_request(start)
        exchange.receive_head(200, {}, start)
        exchange.tick(start + 10)
        assert (b"ping" in sent(exchange)[1]) is beats
        assert exchange.due == start + 20
        exchange.tick(start + 25)
    assert decode("messages", sent(exchange)[1])[1].error.code == "idle_timeout"


@pytest.mark.parametrize(
    ("stop", "status"),
    [
        (lambda exchange: exchange.tick(50), 504),
        (lambda exchange: exchange.interrupt(Interrupted("shutdown", "going down"), 1), 503),
    ],
)
def test_the_total_timeout_and_a_shutdown_leave_no_time_for_a_spare(stop, status):
    exchange = begin("chat", upstreams("chat", "chat"), total_timeout=50)
    exchange.next_request(0)
    stop(exchange)
    assert (exchange.phase, sent(exchange)[0].status) == (Phase.DONE, status)


@pytest.mark.parametrize(("client", "upstream"), PAIRS)
def test_a_cut_after_output_is_an_error_event_and_no_fallback(client, upstream):
    exchange = begin(client, upstreams(upstream, upstream))
    reply(exchange, b"".join(up_to(says(upstream, "half", "rest"), "half")[0]))
    result = decode(client, sent(exchange)[1])[1]
    assert (exchange.phase, result.state, result.text) == (Phase.DONE, "failed", "half")
    assert exchange.record.summary(0)["state"] == "disconnected"


@pytest.mark.parametrize(
    ("status", "body", "wait"), [(200, says("chat", "hi"), 0.25), (500, b"x", 5)]
)
def test_a_body_that_stays_open_is_given_up(status, body, wait):
    exchange = begin("chat", upstreams("chat"))
    exchange.next_request(0)
    exchange.receive_head(status, {}, 0)
    exchange.receive(body, 0)
    assert (exchange.is_connected, exchange.due) == (True, wait)
    exchange.tick(wait)
    assert (exchange.phase, sent(exchange)[0].status) == (Phase.DONE, status)


def test_an_upload_is_bounded_and_each_piece_resets_the_idle_time():
    routing = Routing([Route("*", upstreams("chat"))], idle_timeout=10, max_body_bytes=2)
    exchange = Exchange(routing, "chat", 0)
    for now in (9, 18):
        exchange.tick(now)
        exchange.receive_request(b" ", True, now)
    assert exchange.phase is Phase.UPLOADING
    exchange.receive_request(b" ", True, 19)
    assert sent(exchange)[0].status == 413


def test_history_is_saved_before_the_last_event_and_loaded_before_the_request():
    def stored(fields):
        exchange = begin("responses", upstreams("chat"), fields)
        exchange._routing.has_store = True
        return exchange

    first = stored({"text": "first"})
    reply(first, says("chat", "answer"))
    save, _, last = first.output
    assert (type(save), b"response.completed" in last) == (Save, True)
    second = stored({"previous_response_id": save.response_id})
    assert (second.next_request(0), second.output.pop()) == (None, Load(save.response_id))
    second.receive_history(json.dumps(save.items()).encode())
    said = [
        message["content"] for message in json.loads(second.next_request(0).content)["messages"]
    ]
    assert said == ["first", "answer", "hi"]


@pytest.mark.parametrize("url", ["https://API.Example.com:443/v1/", "https://api.example.com"])
def test_the_issuer_is_the_one_that_stored_envelopes_name(url):
    assert Upstream(url, "chat").issuer == "254a88b5a4"


def test_an_empty_stored_response_is_streamed_and_not_sought_elsewhere():
    routes = [Route(f"m{n}", [each]) for n, each in enumerate(upstreams("responses", "responses"))]
    exchange = Exchange(Routing(routes), "responses", 0)
    exchange.set_operation(find_operation("GET", "/responses/resp_1", b"?stream=true"))
    exchange.receive_request(b"", False, 0)
    empty = {"id": "resp_1", "object": "response", "status": "completed", "output": []}
    stream = sse({"type": "response.completed", "response": empty})
    reply(exchange, stream)
    assert not exchange.attempts.is_last
    assert (exchange.phase, sent(exchange)[1]) == (Phase.DONE, stream)
