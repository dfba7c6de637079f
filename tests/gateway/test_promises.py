"""No effect repeats, nothing reaches the wrong party, and the log tells the truth."""

import gzip
import json
import re
import socket

import pytest

from deltawire import Profile, State
from deltawire.gateway import Upstream
from tests import support
from tests.gateway.scripts import BUSY, HOSTED, answering, follow_up, response_of
from tests.support import PROTOCOLS
from tests.support.harness import ask, gateway, http, model, result_of, says, up_to, wait_for
from tests.support.loopback import Loopback, Pause, Reply, json_reply

pytestmark = pytest.mark.usefixtures("both_ways")

GZIP = {"content-encoding": "gzip"}
ALICE, BOB = {"x-api-key": "alice"}, {"x-api-key": "bob"}


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("protocol", "fault"),
    [
        *[(protocol, json_reply({"error": {"message": "x"}}, 500)) for protocol in PROTOCOLS],
        ("responses", Reply(b"upstream reset", 503)),
        ("responses", Reply(status=None, end="reset")),
        ("responses", Reply(status=None, end="stall")),
        ("responses", Reply(b"")),
        ("messages", Reply(support.sse({"error": {"type": "overloaded_error"}}))),
    ],
)
def test_no_fallback_once_a_hosted_tool_may_have_run(protocol, fault, stream):
    settings = {"idle_timeout": 0.1} if fault.end == "stall" else {}
    with (
        Loopback(fault) as one,
        Loopback(answering(protocol)) as two,
        gateway((one, protocol), (two, protocol), **settings) as url,
    ):
        response = ask(url, protocol, stream=stream, **HOSTED[protocol])
    assert (response.headers["x-should-retry"], two.requests) == ("false", [])


def test_no_fallback_after_a_reply_that_shows_a_hosted_call():
    item = {"type": "mcp_call", "id": "mcp_1", "name": "refund", "status": "completed"}
    failed = {"object": "response", "status": "failed", "error": {"code": "server_error"}}
    with (
        Loopback(json_reply(failed | {"output": [item]})) as one,
        Loopback(answering("responses")) as two,
        gateway((one, "responses"), (two, "responses")) as url,
    ):
        assert ask(url, "responses", stream=False).status_code == 502
    assert not two.requests


@pytest.mark.parametrize("refusal", [BUSY, json_reply({}, 429)])
def test_a_hosted_tool_that_cannot_have_run_falls_back(refusal):
    with socket.socket() as unused, Loopback(refusal) as one, Loopback(answering("chat")) as two:
        unused.bind(("127.0.0.1", 0))
        down = Upstream(f"http://127.0.0.1:{unused.getsockname()[1]}", "chat")
        with gateway(down, (one, "chat"), (two, "chat")) as url:
            assert ask(url, "chat", **HOSTED["chat"]).is_success


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("count", [1, 2])
def test_ids_work_only_with_the_key_that_received_them(count, stream, logged):
    with Loopback(answering("responses")) as server:
        upstreams = [Upstream(server.url, "responses", name=name) for name in "ab"[:count]]
        with gateway(*upstreams, client_keys=["alice", "bob"]) as url:
            reply = ask(url, "responses", ALICE, stream=stream)
            assert "response_id" not in logged()[0]
        first = response_of(reply)
        assert not re.search(r'"(r1|msg_1)"', reply.text)
        handles = [
            {"previous_response_id": first["id"]},
            {"input": [{"type": "item_reference", "id": first["output"][0]["id"]}]},
        ]
        bare = [{"previous_response_id": "r1"}, {"input": [{"id": "msg_1"}]}, {"conversation": "c"}]
        with gateway(*upstreams, client_keys=["carol", "bob", "alice"]) as url:
            for fields in handles + bare:
                assert ask(url, "responses", BOB, **fields).status_code == 400
            assert len(server.requests) == 1
            second, _ = [response_of(ask(url, "responses", ALICE, **f)) for f in handles]
            assert ask(url, "responses", BOB, input=first["output"]).is_success
    assert second.get("previous_response_id") in (None, first["id"])
    assert server.requests[1].json["previous_response_id"] == "r1"
    assert server.requests[2].json["input"][0]["id"] == "msg_1"
    assert "id" not in server.requests[3].json["input"][0]


@pytest.mark.parametrize("client", ["chat", "messages"])
def test_a_gzip_body_without_its_trailer_is_a_cut(client):
    whole = gzip.compress(support.sse(support.chunk({"content": "hi"}, "stop")))
    slow = Reply([whole[:-8], Pause(0.08), whole[-8:]], headers=GZIP)
    with (
        Loopback(slow, Reply(whole[:-8], headers=GZIP)) as server,
        gateway((server, "chat"), heartbeat=0.02) as url,
    ):
        states = [result_of(ask(url, client), client).state for _ in range(2)]
    assert states == [State.COMPLETED, State.FAILED]


def test_a_compressed_error_is_read():
    error = gzip.compress(b'{"error":{"message":"slow down"}}')
    with Loopback(Reply(error, 429, GZIP)) as server, gateway((server, "chat")) as url:
        assert "slow down" in ask(url, "messages").text


def test_a_frame_of_endless_comments_is_not_held():
    opening = b"".join(up_to(says("chat", "hi"), "hi")[0])
    body = gzip.compress(opening + (b": " + b"x" * 997 + b"\n") * 34_000, 1)
    with Loopback(Reply(body, headers=GZIP)) as server, gateway((server, "chat")) as url:
        result = result_of(ask(url, "chat"), "chat")
    assert (result.text, result.error.code) == ("hi", "limit_exceeded")


def test_added_events_keep_the_sequence_in_order():
    steps = [*up_to(says("responses", "one", "two"), "two")[0], Pause(0.1)]
    with Loopback(Reply(steps)) as server, gateway((server, "responses"), heartbeat=0.02) as url:
        text = ask(url, "responses").text
    numbers = [int(number) for number in re.findall(r'"sequence_number":(\d+)', text)]
    assert numbers == sorted(numbers)
    assert numbers[-1] > len(steps) - 2


def test_the_log_has_the_failure_that_the_client_got(logged):
    call = {"id": "a", "function": {"name": "f", "arguments": '{"a":'}}
    whole = {"choices": [{"finish_reason": "tool_calls", "message": {"tool_calls": [call]}}]}
    with Loopback(json_reply(whole)) as server, gateway((server, "chat")) as url:
        assert "broken_tool_call" in ask(url, "chat").text
        (record,) = logged()
    assert (record["state"], record["error_code"]) == ("failed", "broken_tool_call")


@pytest.mark.parametrize("prompt", ["我的病历请保密", "swordfish", "123-45-6789"])
def test_no_label_carries_the_prompt_into_the_log(prompt, logged):
    frame = {"id": prompt, "model": prompt, prompt: "x", "usage": {prompt: 1}}
    frame["choices"] = [{"delta": {"content": "hi"}, "finish_reason": prompt}]
    error = {"error": dict.fromkeys(("type", "code", "request_id"), prompt)}
    replies = Reply(support.sse({"type": prompt}, frame, b"[DONE]")), json_reply(error, 400)
    with Loopback(*replies) as server, gateway((server, "chat")) as url:
        for _ in replies:
            ask(url, "messages", text=f"Keep {prompt} secret")
        assert prompt not in json.dumps(logged(2), ensure_ascii=False)


@pytest.mark.parametrize(
    "place",
    ["deltawire.gateway._client.pool.ConnectionPool.connect", "deltawire.Conversion.translator"],
)
def test_a_bug_is_logged_with_its_traceback_and_blames_no_upstream(
    place, monkeypatch, caplog, logged
):
    monkeypatch.setattr(place, lambda *_, **__: {}["bug"])
    with (
        Loopback(answering("chat")) as server,
        gateway((server, "chat"), (server, "messages")) as url,
    ):
        assert ask(url, "chat").status_code == 500
        (record,) = logged()
        wait_for(lambda: any(r.exc_info and r.exc_info[0] is KeyError for r in caplog.records))
    assert (record["error_code"], record.get("passed_over")) == ("internal_error", None)


@pytest.mark.parametrize("upstream", ["messages", "chat"])
@pytest.mark.parametrize("decimal", [b"0.100000000000000000001", b"1e-400", b"1.2345678e-320"])
def test_a_decimal_that_no_float_holds_is_kept(upstream, decimal):
    turn = b'{"role":"user","content":"hi"}'
    body = b'{"model":"m","messages":[%b],"temperature":%b}' % (turn, decimal)
    with Loopback(answering(upstream)) as server, gateway((server, upstream)) as url:
        response = http().post(f"{url}/v1/messages", content=body)
    assert b'"temperature":%b' % decimal in server.requests[0].body
    assert "number_rounded" not in response.headers.get("x-deltawire-losses", "")


@pytest.mark.parametrize("client", PROTOCOLS)
def test_a_fallbacks_reasoning_stays_away_from_the_primary(client):
    delta = {"reasoning_content": "THOUGHT"}
    thinks = support.sse(support.chunk(delta), support.chunk({"content": "hi"}, "stop"), b"[DONE]")
    with (
        Loopback(BUSY, answering(client)) as one,
        Loopback(model("chat", thinks)) as two,
        gateway((one, client), (two, "chat"), max_rest=0) as url,
    ):
        assert ask(url, client, **follow_up(client, ask(url, client))).is_success
    assert b"THOUGHT" not in one.requests[1].body


def test_a_compaction_block_never_falls_back():
    block = {"type": "compaction", "content": "summary", "encrypted_content": "state"}
    reply = json_reply({"type": "message", "content": [block], "stop_reason": "end_turn"})
    with (
        Loopback(BUSY) as one,
        Loopback(reply, BUSY) as two,
        gateway((one, "messages"), (two, "messages")) as url,
    ):
        history = follow_up("messages", ask(url, "messages", stream=False))
        assert not ask(url, "messages", **history).is_success
    assert (len(one.requests), two.requests[1].json["messages"][1]["content"]) == (1, [block])


@pytest.mark.parametrize("client", PROTOCOLS)
def test_a_fallback_gets_its_own_reasoning_back(client):
    delta = {"reasoning_content": "THOUGHT"}
    thinks = support.sse(support.chunk(delta), support.chunk({"content": "hi"}, "stop"), b"[DONE]")
    with Loopback(BUSY) as one, Loopback(model("chat", thinks)) as two:
        spare = Upstream(two.url, "chat", profile=Profile(reasoning_replay=True))
        with gateway((one, client), spare) as url:
            assert ask(url, client, **follow_up(client, ask(url, client))).is_success
    assert two.requests[1].json["messages"][1]["reasoning_content"] == "THOUGHT"
    assert b"deltawire.v1" not in two.requests[1].body
