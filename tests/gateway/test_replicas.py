"""Conversations that outlive a change of machine or of keys, and `/ready`."""

import signal
import threading
from hashlib import sha256

import httpx
import pytest

from deltawire._exchange.ownership import OwnedIds
from deltawire._protocols import PROTOCOLS
from tests import support
from tests.gateway.operating import bearer, routes, workers_of, written
from tests.support.harness import (
    Command,
    ask,
    asking,
    gateway,
    http,
    model,
    result_of,
    says,
    up_to,
    wait_for,
)
from tests.support.loopback import Loopback, Reply, json_reply

ONE, TWO = bearer("key-of-client-one"), bearer("key-of-client-two")
# Release 0.2.0 issued this for resp_1 to the first of those keys.
LOCKED_BEFORE = "resp_dwkgVuJfLLAcgHRTZ49v6Wv3eIl"


def test_a_conversation_moves_between_replicas_on_a_cluster(tmp_path, redis_cluster):
    with Loopback(model("chat", says("chat", "Hello."))) as server:
        flags = "--config", written(tmp_path, routes((server, ""))), "--store"
        with (
            Command(tmp_path / "a", *flags, redis_cluster[0].url) as one,
            gateway((server, "chat"), store=redis_cluster[1].url) as other,
        ):
            previous = None
            for turn, url in enumerate([one.url, other] * 10):
                reply = ask(url, "responses", text=f"Turn {turn}", previous_response_id=previous)
                previous = result_of(reply, "responses").id
    said = [message["content"] for message in server.requests[-1].json["messages"]]
    assert said == [text for turn in range(20) for text in (f"Turn {turn}", "Hello.")][:-1]
    assert all(each.ask("DBSIZE") for each in redis_cluster)


def test_a_second_key_leaves_the_first_its_conversations(tmp_path):
    keys = tmp_path / "keys"
    keys.write_text("key-of-client-one")
    with Loopback(model("responses", says("responses", "Hello", "."))) as server:
        text = routes((server, ""), top='clients.all.key_file = "keys"')
        path = written(tmp_path, text.replace('"chat"', '"responses"'))
        with Command(tmp_path, "--config", path) as command:

            def goes_on(key, previous, item):
                referred = [{"type": "item_reference", "id": item}]
                reply = ask(
                    command.url, "responses", key, previous_response_id=previous, input=referred
                )
                return reply.status_code == 200

            whole = ask(command.url, "responses", ONE, stream=False).json()
            streamed = ask(command.url, "responses", ONE)
            item = whole["output"][0]["id"]
            assert "msg_1" not in streamed.text and item in streamed.text
            assert goes_on(ONE, "resp_1", "msg_1")  # as 0.2.0 gave them to a lone key

            keys.write_text("key-of-client-two key-of-client-one")
            command.process.send_signal(signal.SIGHUP)
            wait_for(lambda: "Reloaded the config" in command.errors)
            issued = {whole["id"]: "r1", result_of(streamed, "responses").id: "r1"}
            for previous, bare in (issued | {LOCKED_BEFORE: "resp_1"}).items():
                assert goes_on(ONE, previous, item) and not goes_on(TWO, previous, item)
                sent = server.requests[-1].json
                assert (sent["previous_response_id"], sent["input"][0]["id"]) == (bare, "msg_1")
            assert not goes_on(TWO, "resp_1", "msg_1")


def test_a_lone_key_pages_through_input_items_and_refers_to_them():
    page = {"object": "list", "data": [{"id": "msg_in", "type": "message"}], "last_id": "msg_in"}
    replies = json_reply(page), json_reply(page), model("responses", says("responses", "Hi"))
    with (
        Loopback(*replies) as server,
        gateway((server, "responses"), client_keys=["key-of-client-one"]) as url,
    ):
        items = f"{url}/v1/responses/resp_1/input_items"
        last = http().get(items, headers=ONE).json()["last_id"]
        assert http().get(items, params={"after": last}, headers=ONE).is_success
        assert ask(url, "responses", ONE, input=[{"type": "item_reference", "id": last}]).is_success
    assert server.requests[1].path.endswith("after=msg_in")
    assert server.requests[2].json["input"][0]["id"] == "msg_in"


def test_a_history_that_the_client_holds_outlives_its_lone_key():
    with Loopback(model("responses", says("responses", "Hello."))) as server:
        with gateway((server, "responses"), client_keys=["key-of-client-one"]) as url:
            first = ask(url, "responses", ONE, stream=False).json()
        with gateway((server, "responses"), client_keys=["key-of-client-two"]) as url:
            history = [*first["output"], {"role": "user", "content": "Go on."}]
            assert ask(url, "responses", TWO, input=history).is_success
            assert ask(url, "responses", TWO, previous_response_id=first["id"]).status_code == 400
    assert len(server.requests) == 2 and b"_dwk" not in server.requests[1].body


def test_deltas_are_locked_as_any_other_frame_is():
    chaining = PROTOCOLS["responses"].requests().chaining
    owner = sha256(b"a key").hexdigest()
    quick = OwnedIds(owner, True, chaining)
    frames = support.frames(says("responses", "Hi", '"item_id":"msg_1"', "valid", "{"))
    delta = next(frame for frame in frames if b'"Hi"' in frame)
    frames += [delta.replace(b'"delta":', b'"response_id":"resp_1","delta":')]
    frames += [delta + delta.replace(b"msg_1", b"msg_2"), b"".join(frames), delta * 2]
    parsed = [OwnedIds(owner, True, chaining).lock_frames(frame) for frame in frames]
    assert [*map(quick.lock_frames, frames)] == parsed


@pytest.mark.parametrize("keys", [(), ["key-of-client-one"]])
def test_ready_needs_no_key_and_takes_any_host(both_ways, keys):
    with Loopback() as server, gateway((server, "chat"), client_keys=keys) as url:
        for method in ("GET", "HEAD"):
            reply = http().request(method, f"{url}/ready", headers={"host": "pod.example"})
            assert reply.status_code == 200


def test_ready_fails_at_once_while_workers_drain(tmp_path):
    before, after = up_to(says("chat", "Hello", " there."), "Hello")
    finish = threading.Event()

    def frames():
        yield b"".join(before)
        finish.wait(30)
        yield b"".join(after)

    def is_refused():
        try:
            return http().get(f"{command.url}/ready", timeout=10).status_code != 200
        except httpx.NetworkError:  # A timeout is none, since a balancer would wait for it.
            return True

    with Loopback(lambda _: Reply(frames())) as server:
        path = written(tmp_path, routes((server, "")))
        with Command(tmp_path, "--config", path, "--workers", 2) as command:
            workers_of(command, 2)
            assert not is_refused()
            with asking(command.url, "chat") as reply:
                command.process.terminate()
                wait_for(lambda: command.errors.count("Shutting down") == 2)
                wait_for(is_refused)
                finish.set()
                assert support.decode("chat", reply.read())[1].text == "Hello there."
