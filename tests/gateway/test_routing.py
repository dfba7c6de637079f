"""Routes, falling back, and state that must return to its issuer."""

import socket
import time
from contextlib import ExitStack

import pytest

from deltawire import State
from deltawire.gateway import Config, Gateway, Route, Upstream
from tests import support
from tests.gateway.scripts import BUSY, answering, follow_up, response_of
from tests.support import PROTOCOLS
from tests.support.harness import (
    Command,
    ask,
    calls,
    gateway,
    hosted,
    http,
    model,
    question,
    result_of,
    says,
    up_to,
)
from tests.support.loopback import Loopback, Pause, Reply, json_reply

pytestmark = pytest.mark.usefixtures("both_ways")

SEARCH = [{"type": "file_search"}, {"type": "function", "name": "f"}]


def test_the_first_matching_route_takes_the_request():
    listing = json_reply({"data": [{"id": "big[1m]"}, {"id": "big-2"}, {"id": "other"}]})
    with Loopback(answering("chat")) as one, Loopback(answering("messages"), listing) as two:
        routes = [
            Route("big[1m]", [Upstream(one.url, "chat", model="renamed")]),
            Route("big*", [Upstream(two.url, "messages")]),
        ]
        with hosted(Gateway(Config(routes))) as url:
            assert ask(url, "chat", model="big[1m]").is_success
            assert ask(url, "chat", model="big1").is_success
            missing = ask(url, "chat", model="small")
            listed = http().get(f"{url}/v1/models").json()["data"]
    assert [one.requests[0].json["model"], two.requests[0].json["model"]] == ["renamed", "big1"]
    assert (missing.status_code, missing.json()["error"]["code"]) == (404, "model_not_found")
    assert [entry["id"] for entry in listed] == ["big[1m]", "big-2"]


@pytest.mark.parametrize("suffix", ["", "/", "/v1", "/v1/"])
@pytest.mark.parametrize("protocol", ["chat", "messages"])
def test_a_base_url_is_taken_with_or_without_its_version(protocol, suffix):
    with (
        Loopback(answering(protocol)) as server,
        gateway(Upstream(server.url + suffix, protocol)) as url,
    ):
        assert ask(url, "responses").is_success
    assert server.requests[0].path in ("/v1/chat/completions", "/v1/messages")


def test_a_refusal_says_how_to_allow_it():
    with Loopback(answering("chat")) as server:
        with gateway((server, "chat")) as url:
            refused = ask(url, "responses", tools=SEARCH)
        assert not server.requests
        with gateway(Upstream(server.url, "chat", allow=["hosted_tool"])) as url:
            allowed = ask(url, "responses", tools=SEARCH)
    assert refused.status_code == 400
    assert "--allow hosted_tool" in refused.json()["error"]["message"]
    assert "tools[0]" in refused.json()["error"]["message"]
    assert "hosted_tool=1" in allowed.headers["x-deltawire-losses"]


def test_an_upstream_that_cannot_be_asked_is_passed_over():
    with (
        Loopback(BUSY) as one,
        Loopback(answering("responses")) as two,
        gateway((one, "chat"), (two, "responses")) as url,
    ):
        assert ask(url, "responses", tools=SEARCH).is_success
    assert (len(one.requests), len(two.requests)) == (0, 1)


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    "fault",
    [
        BUSY,
        json_reply({}, 401),
        json_reply({}, 429),
        Reply(status=None, end="reset"),
        Reply(status=None, end="stall"),
        Reply(b": wait\n\n", end="stall"),
        Reply(b""),
        Reply(support.sse({"error": {"type": "overloaded_error"}})),
    ],
)
def test_a_failure_before_the_first_byte_falls_back(fault, stream, logged):
    settings = {"idle_timeout": 0.7, "heartbeat": 0.05} if fault.end == "stall" else {}
    with (
        Loopback(fault) as one,
        Loopback(answering("messages", "spare")) as two,
        gateway((one, "chat"), (two, "messages"), **settings) as url,
    ):
        result = result_of(ask(url, "chat", stream=stream), "chat")
        (record,) = logged()
    assert (result.state, result.text) == (State.COMPLETED, "spare")
    assert [entry["upstream"] for entry in record["passed_over"]] == [f"127.0.0.1:{one.port}"]


def test_an_upstream_that_is_down_falls_back():
    with socket.socket() as unused, Loopback(answering("chat")) as two:
        unused.bind(("127.0.0.1", 0))
        down = Upstream(f"http://127.0.0.1:{unused.getsockname()[1]}", "chat")
        with gateway(down, (two, "chat")) as url:
            assert ask(url, "messages").is_success


@pytest.mark.parametrize(
    "fault",
    [
        Reply([*up_to(says("chat", "half"), "half")[0], Pause(0.3)], end="close"),
        json_reply({"error": {"message": "bad tool"}}, 400),
    ],
)
def test_no_fallback_after_a_byte_or_for_a_bad_request(fault):
    with (
        Loopback(fault) as one,
        Loopback(answering("chat")) as two,
        gateway((one, "chat"), (two, "chat")) as url,
    ):
        assert result_of(ask(url, "messages"), "messages").state is State.FAILED
    assert not two.requests


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_tagged_state_goes_to_its_issuer_and_to_no_other(protocol):
    signed = answering(protocol, signature="signed-by-two")
    with (
        Loopback(BUSY, answering(protocol)) as one,
        Loopback(signed, signed, BUSY) as two,
        gateway((one, protocol), (two, protocol)) as url,
    ):
        history = follow_up(protocol, ask(url, protocol))
        assert "signed-by-two" not in str(history)
        assert ask(url, protocol, **history).is_success
        assert len(one.requests) == 1
        assert b"signed-by-two" in two.requests[1].body
        elsewhere = ask(url, protocol, **history)
    assert "reasoning_dropped" in elsewhere.headers["x-deltawire-losses"]
    assert b"signed-by-two" not in one.requests[1].body
    assert b"deltawire.v1" not in one.requests[1].body


def test_state_does_not_follow_a_client_that_changes_routes():
    with Loopback(answering("messages", signature="secret-state")) as one, Loopback(BUSY) as two:
        routes = [Route(n, [Upstream(s.url, "messages")]) for n, s in (("m", one), ("n", two))]
        with hosted(Gateway(Config(routes))) as url:
            ask(url, "responses", model="n", **follow_up("responses", ask(url, "responses")))
    assert b"secret-state" not in two.requests[0].body


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_untagged_state_never_falls_back(protocol):
    with Loopback(answering(protocol, signature="bare"), BUSY) as one, Loopback(BUSY) as two:
        with gateway((one, protocol)) as url:
            history = follow_up(protocol, ask(url, protocol))
        with gateway((one, protocol), (two, protocol)) as url:
            assert ask(url, protocol, **history).status_code == 503
    assert b"bare" in one.requests[1].body
    assert not two.requests


@pytest.mark.parametrize("stream", [True, False])
def test_a_response_id_sticks_to_its_issuer_on_any_replica(stream):
    good = answering("responses")
    with Loopback(BUSY, good) as one, Loopback(good, good, BUSY) as two:
        upstreams = (one, "responses"), (two, "responses")
        with gateway(*upstreams) as url, gateway(*upstreams) as replica:
            first = response_of(ask(url, "responses", stream=stream))["id"]
            second = response_of(ask(replica, "responses", previous_response_id=first))
            assert ask(url, "responses", previous_response_id=second["id"]).status_code == 503
        with gateway((one, "responses")) as url:
            assert ask(url, "responses", previous_response_id=first).status_code == 400
    assert second["previous_response_id"] == first
    assert two.requests[1].json["previous_response_id"] == "r1"
    assert len(one.requests) == 1


def test_without_a_store_a_previous_response_is_refused():
    with Loopback(answering("chat")) as server:
        with gateway(Upstream(server.url, "chat", allow=["state_handle"])) as url:
            first = response_of(ask(url, "responses"))["id"]
            refused = [ask(url, "responses", previous_response_id=id) for id in (first, "resp_1")]
        assert len(server.requests) == 1
    for response in refused:
        assert response.status_code == 400
        assert "--store" in response.json()["error"]["message"]


@pytest.mark.parametrize(("upstream", "stream"), [("chat", True), ("messages", False)])
def test_two_replicas_continue_each_others_conversations(
    upstream, stream, store_location, tmp_path
):
    call = model(upstream, calls(upstream, "lookup", {"n": 2**70}, "signed"))
    with Loopback(call, answering(upstream, "second answer")) as server, ExitStack() as stack:
        flags = "--upstream", server.url, "--protocol", upstream, "--store", store_location
        one, two = (stack.enter_context(Command(tmp_path / name, *flags)).url for name in "ab")

        def turn(url, **fields):
            return response_of(ask(url, "responses", stream=stream, **fields))

        first = turn(one, input="first question", instructions="only this turn")
        call_id = first["output"][-1].get("call_id") or first["output"][0]["call_id"]
        output = {"type": "function_call_output", "call_id": call_id, "output": "tool output"}
        second = turn(two, input=[output], previous_response_id=first["id"])
        turn(one, input="third question", previous_response_id=second["id"])
    body = server.requests[2].body.decode()
    expected = ["first question", str(2**70), "tool output", "second answer", "third question"]
    assert sorted(expected, key=body.index) == expected
    assert "signed" in body
    assert "only this turn" not in body


def test_a_stored_response_is_scoped_optional_and_expiring(tmp_path):
    def start(url, **fields):
        return response_of(ask(url, "responses", {"x-api-key": "mine"}, **fields))["id"]

    def resume(url, previous, key="mine"):
        headers = {"authorization": f"Bearer {key}"}
        return ask(url, "responses", headers, previous_response_id=previous).status_code

    store = str(tmp_path / "store.db")
    with Loopback(answering("chat")) as server:
        with gateway((server, "chat"), store=store, client_keys=["mine", "yours"]) as url:
            kept = start(url)
            assert (resume(url, kept), resume(url, kept, "yours")) == (200, 400)
            assert resume(url, start(url, store=False, text="forget me")) == 400
        with gateway((server, "chat"), store=store, store_ttl=0.05) as url:
            brief = start(url)
            time.sleep(0.1)
            assert (resume(url, kept), resume(url, brief)) == (200, 400)
    assert not any(b"forget me" in file.read_bytes() for file in tmp_path.iterdir())


def test_a_cut_response_cannot_be_continued(tmp_path):
    cut = Reply([*up_to(says("chat", "half"), "half")[0], Pause(0.05)], end="close")
    with Loopback(cut) as server, gateway((server, "chat"), store=str(tmp_path / "s.db")) as url:
        previous = result_of(ask(url, "responses"), "responses").id
        assert ask(url, "responses", previous_response_id=previous).status_code == 400


def test_a_store_that_is_down_loses_no_reply_and_invents_no_history(redis_server, logged):
    with (
        Loopback(answering("chat")) as server,
        gateway((server, "chat"), store=redis_server.url) as url,
    ):
        redis_server.kill()
        previous = response_of(ask(url, "responses"))["id"]
        assert logged()[0]["stored"] is False
        body = question("responses", previous_response_id=previous)
        assert http().post(f"{url}/v1/responses", json=body).status_code == 503
    assert len(server.requests) == 1
