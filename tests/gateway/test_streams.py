"""Bytes, time and faults on real sockets."""

import json
import socket
import threading
import time
from urllib.parse import urlsplit

import pytest

import deltawire
from deltawire import State
from tests import support
from tests.support import PATHS, PROTOCOLS, sdks
from tests.support.harness import (
    PAIRS,
    ask,
    asking,
    gateway,
    http,
    model,
    question,
    result_of,
    says,
    up_to,
    wait_for,
)
from tests.support.loopback import Loopback, Pause, Reply, json_reply

pytestmark = pytest.mark.usefixtures("both_ways")


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_same_protocol_passes_byte_for_byte(protocol, stream):
    answer = b": hello\n\n" + says(protocol, "a", "é", signature="sig") + b": bye\n\n"
    if not stream:
        answer = json.dumps(deltawire.translate_response(answer, protocol, protocol).body)
        answer = answer.encode()
    body = json.dumps(question(protocol, stream=stream, novel=1.50), indent=3).encode()
    with Loopback(Reply(support.pieces(answer, 37))) as server, gateway((server, protocol)) as url:
        response = http().post(f"{url}/v1{PATHS[protocol]}", content=body)
    assert server.requests[0].body == body
    assert response.content == answer
    assert "x-deltawire-losses" not in response.headers


@pytest.mark.parametrize("end", ["finish", "close", "reset"])
@pytest.mark.parametrize(("client", "upstream"), PAIRS)
def test_a_cut_keeps_what_arrived_and_ends_in_an_error(client, upstream, end, logged):
    before, after = up_to(says(upstream, "so far", " and more"), "so far")
    steps = [*before, after[0][:40], Pause(0.02)]
    with Loopback(Reply(steps, end=end)) as server, gateway((server, upstream)) as url:
        response = ask(url, client)
    result = result_of(response, client)
    assert (result.state, result.text) == (State.FAILED, "so far")
    assert sdks.read(client, response.content).ending == "error"
    assert logged()[0]["state"] == "disconnected"


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("client", ["chat", "messages"])
@pytest.mark.parametrize(
    ("reply", "status"),
    [
        (Reply(b""), 502),
        (Reply(status=None, end="reset"), 502),
        (Reply(b'{"id":"c1","choices":[', framing="length", end="close"), 502),
        (Reply(b'{"id":"c1","choices":['), 502),
        (Reply(b"<html><title>Sign in</title></html>"), 502),
        (Reply(b"<html>Bad gateway</html>", 503), 503),
        (Reply([b": wait\n\n", support.sse({"error": {"type": "rate_limit_error"}})]), 429),
        (json_reply({"error": {"message": "busy", "type": "overloaded_error"}}, 529), 529),
    ],
)
def test_a_failure_before_any_output_is_an_http_error(reply, status, client, stream):
    with Loopback(reply) as server, gateway((server, "chat")) as url:
        response = ask(url, client, stream=stream)
    assert response.status_code == status
    assert response.json()["error"]["type"]
    assert (response.json().get("type") == "error") == (client == "messages")


def test_an_overflow_is_worded_as_the_client_knows_it():
    reply = json_reply({"error": {"message": "exceeds the available context size"}}, 400)
    with Loopback(reply) as server, gateway((server, "chat")) as url:
        assert "prompt is too long" in ask(url, "messages").json()["error"]["message"]
        assert ask(url, "chat").json()["error"]["code"] == "context_length_exceeded"


@pytest.mark.parametrize(("client", "upstream"), PAIRS)
def test_heartbeats_fill_a_silence_and_change_nothing(client, upstream):
    before, after = up_to(says(upstream, "one", " two"), "one")
    begin, resume = threading.Event(), threading.Event()
    steps = [begin, *before, after[0][:30], resume, after[0][30:], *after[1:]]
    with (
        Loopback(Reply(steps)) as server,
        gateway((server, upstream), heartbeat=0.02) as url,
        asking(url, client) as response,
    ):
        chunks = response.iter_bytes()
        received = next(chunks)
        begin.set()
        while len(support.frames(received.partition(b'"one"')[2])) < 3:
            received += next(chunks)
        resume.set()
        received += b"".join(chunks)
    seen = sdks.read(client, received)
    assert (seen.ending, seen.text) == ("stop", "one two")


@pytest.mark.parametrize("client", ["chat", "messages"])
@pytest.mark.parametrize("deadline", ["idle_timeout", "total_timeout"])
def test_a_deadline_ends_the_stream_and_the_upstream(deadline, client):
    before, after = up_to(says("chat", "one", "two"), "one")
    more = [Pause(0.01), after[0]] * 1000 if deadline == "total_timeout" else []
    with (
        Loopback(Reply([*before, *more], end="stall")) as server,
        gateway((server, "chat"), heartbeat=0.05, **{deadline: 0.5}) as url,
    ):
        result = result_of(ask(url, client), client)
        assert server.all_closed()
    assert (result.state, result.error.code, result.text[:3]) == (State.FAILED, deadline, "one")


@pytest.mark.parametrize("status", [None, 200])
@pytest.mark.parametrize("stream", [True, False])
def test_an_upstream_that_never_speaks_is_a_504(stream, status):
    with (
        Loopback(Reply(status=status, end="stall")) as server,
        gateway((server, "chat"), idle_timeout=0.1) as url,
    ):
        response = ask(url, "chat", stream=stream)
    assert (response.status_code, response.json()["error"]["code"]) == (504, "idle_timeout")


def raw_request(url, protocol, **fields):
    connection, body = socket.socket(), json.dumps(question(protocol, **fields)).encode()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
    connection.settimeout(10)
    connection.connect(("127.0.0.1", urlsplit(url).port))
    head = f"POST /v1{PATHS[protocol]} HTTP/1.0\r\nhost: localhost\r\ncontent-length: {len(body)}"
    connection.sendall(head.encode() + b"\r\n\r\n" + body)
    return connection


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("status", [None, 200, 500])
def test_a_client_that_leaves_cancels_the_upstream_and_tries_no_other(status, stream, logged):
    reply = Reply(up_to(says("chat", "one"), "one")[0], status, end="stall")
    with Loopback(reply) as server, gateway((server, "chat"), (server, "chat")) as url:
        with raw_request(url, "messages", stream=stream):
            wait_for(lambda: server.requests)
        assert server.all_closed()
        assert logged()[0]["error_code"] == "client_left"
    assert len(server.requests) == 1


def flood(progress, megabytes=60):
    (*opening, delta), rest = up_to(says("chat", "x" * (1 << 16)), "xxx")
    yield from opening
    for _ in range(megabytes * 16):
        progress.append(len(delta))
        yield delta
    yield from rest


@pytest.mark.parametrize("client", ["chat", "messages"])
def test_a_slow_client_slows_the_upstream_and_loses_nothing(client):
    progress = []
    with (
        Loopback(Reply(flood(progress))) as server,
        gateway((server, "chat"), heartbeat=0.02) as url,
        raw_request(url, client) as connection,
    ):
        written = 0
        while written == 0 or written < len(progress):
            written = len(progress)
            time.sleep(0.2)
        assert sum(progress) < 30 << 20
        body = connection.makefile("rb").read()
    assert body.count(b"xxxxxxxx") >= ((60 << 20) - 960 * 8) // 8
    assert body.rstrip(b"0\r\n").endswith((b"[DONE]", b'"message_stop"}'))


def test_a_client_that_stops_reading_is_dropped(logged):
    with (
        Loopback(Reply(flood([]))) as server,
        gateway((server, "chat"), idle_timeout=0.5) as url,
        raw_request(url, "messages"),
    ):
        assert logged()[0]["error_code"] == "idle_timeout"
        assert server.all_closed()


def test_an_upstream_that_stays_open_after_its_end_does_not_hold_the_client():
    with (
        Loopback(Reply(says("chat", "hi"), end="stall")) as server,
        gateway((server, "chat")) as url,
    ):
        assert result_of(ask(url, "responses"), "responses").state is State.COMPLETED
        assert server.all_closed()


@pytest.mark.parametrize(("client", "upstream"), PAIRS)
def test_the_client_gets_the_form_it_asked_for_whichever_the_upstream_sends(client, upstream):
    events = says(upstream, "hi")
    whole = json_reply(deltawire.translate_response(events, upstream, upstream).body)
    with (
        Loopback(whole, Reply(events, encoding="gzip")) as server,
        gateway((server, upstream)) as url,
    ):
        assert sdks.read(client, ask(url, client).content).text == "hi"
        sdks.validate_response(client, ask(url, client, stream=False).json())


def test_losses_reach_the_header_and_the_one_record_but_content_does_not(logged, caplog):
    with (
        Loopback(model("chat", says("chat", "private answer"))) as server,
        gateway((server, "chat")) as url,
    ):
        response = ask(url, "messages", text="private prompt", odd=1, **{"x\r\ny: é": 2})
        (record,) = logged()
    assert response.headers["x-deltawire-losses"] == "unknown_field=2"
    assert response.headers["request-id"] == record["request_id"] == "req_1"
    assert record["losses"]["unknown_field"][0] == "odd"
    assert (record["state"], record["usage"]["output_tokens"]) == ("completed", 7)
    assert "private" not in caplog.text
    assert json.loads(caplog.messages[-1])["losses"] == record["losses"]
