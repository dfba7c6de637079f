"""The real command with a store: references to items, expiry, a lock, and a released file."""

import gc
import json
import shutil
import sqlite3
import threading
import weakref
from contextlib import closing, contextmanager

import pytest

from deltawire.gateway._conversations import Conversations, Histories
from deltawire.stores import StoreError
from tests.support import ROOT
from tests.support.harness import (
    Command,
    ask,
    calls,
    gateway,
    http,
    model,
    result_of,
    says,
    wait_for,
)
from tests.support.loopback import Loopback
from tests.support.redis_server import RedisServer

MINE, YOURS = ({"x-api-key": f"the-key-that-is-{whose}"} for whose in ("mine", "yours"))
TURN = {"role": "user", "content": "Go on."}


@contextmanager
def serving(tmp_path, *flags, replies=None):
    with Loopback(*replies or [model("chat", says("chat", "PELICAN"))]) as server:
        store = tmp_path / "store.db"
        flags = "--upstream", server.url, "--protocol", "chat", "--store", store, *flags
        with Command(tmp_path / "logs", *flags) as command:
            yield command, server


def references(response):
    return [{"type": "item_reference", "id": item["id"]} for item in response.json()["output"]]


def test_references_are_replayed_for_the_key_that_received_them(tmp_path):
    streams = (
        calls("chat", "look", {"n": 1}, "c2lnbmVk"),
        says("chat", "PELICAN"),
        says("chat", "OK"),
    )
    with serving(tmp_path, replies=[model("chat", s) for s in streams]) as (command, server):

        def turn(items, key=MINE, **fields):
            return ask(command.url, "responses", key, input=items, stream=False, **fields)

        output = {"type": "function_call_output", "call_id": "call_1", "output": "seen"}
        items = [TURN, *references(turn([TURN])), output]
        items += [*references(turn(items)), TURN]
        last = turn(items)
        assert turn([TURN], previous_response_id=last.json()["id"]).is_success
        refusal = turn(items, YOURS)
    third, fourth = (request.json["messages"] for request in server.requests[2:])
    assert [message["role"] for message in third] == [
        "user",
        "assistant",
        "tool",
        "assistant",
        "user",
    ]
    assert "c2lnbmVk" in json.dumps(third[1])
    assert third[3]["content"] == "PELICAN"
    assert fourth[:5] == third
    assert (refusal.status_code, refusal.json()["error"]["code"]) == (400, "item_not_found")


@pytest.mark.parametrize("is_in_memory", [True, False])
def test_a_deleted_response_can_be_neither_continued_nor_referred_to(
    tmp_path, both_ways, is_in_memory
):
    store = ":memory:" if is_in_memory else str(tmp_path / "store.db")
    keys = [key["x-api-key"] for key in (MINE, YOURS)]
    with (
        Loopback(model("chat", says("chat", "PELICAN", signature="c2lnbmVk"))) as server,
        gateway((server, "chat"), store=store, client_keys=keys) as url,
    ):

        def turn(items=(), after=None):
            fields = {"previous_response_id": after.json()["id"]} if after else {}
            return ask(url, "responses", MINE, input=[*items, TURN], stream=False, **fields)

        def delete(response, key=MINE):
            return http().delete(f"{url}/v1/responses/{response.json()['id']}", headers=key)

        first = turn()
        second = turn(after=first)
        third = turn(after=second)
        assert delete(second, YOURS).status_code == 404
        assert turn(after=second).is_success
        wanted = {"id": second.json()["id"], "object": "response", "deleted": True}
        assert delete(second).json() == wanted
        assert delete(second).status_code == 404
        assert turn(after=second).json()["error"]["code"] == "previous_response_not_found"
        for reference in references(second):
            assert turn([reference]).json()["error"]["code"] == "item_not_found"
        for other in (first, third):
            assert turn(after=other).is_success and turn(references(other)).is_success


def test_without_a_store_a_reference_is_refused_with_both_remedies():
    with Loopback() as server, gateway((server, "chat")) as url:
        response = ask(url, "responses", input=[{"type": "item_reference", "id": "msg_1"}, TURN])
    assert response.status_code == 400
    assert "--store" in response.text
    assert "store: false" in response.text


def test_an_expired_prompt_leaves_the_disk_with_no_further_request(tmp_path):
    def is_on_disk():
        return any(b"A SECRET" in file.read_bytes() for file in tmp_path.glob("store.db*"))

    with serving(tmp_path, "--store-ttl", "0.5") as (command, _):
        assert ask(command.url, "responses", text="A SECRET").is_success
        assert is_on_disk()
        wait_for(lambda: not is_on_disk())


def test_a_locked_store_holds_up_no_reply_and_catches_up(tmp_path):
    with serving(tmp_path) as (command, server):
        with closing(sqlite3.connect(tmp_path / "store.db", isolation_level=None)) as holder:
            holder.execute("BEGIN IMMEDIATE")
            result = result_of(ask(command.url, "responses"), "responses")
            assert (result.text, wait_for(lambda: command.records)[0]["stored"]) == (
                "PELICAN",
                False,
            )
        assert ask(command.url, "responses", previous_response_id=result.id).is_success
    assert b"PELICAN" in server.requests[1].body


@pytest.mark.parametrize("turns", [1, 2])
def test_conversations_that_the_first_release_stored_go_on(tmp_path, turns):
    released = ROOT / "tests" / "stored" / "0.1.0.db"
    facts = json.loads(released.with_suffix(".json").read_text())
    shutil.copy(released, tmp_path / "store.db")
    with serving(tmp_path) as (command, server):
        previous = facts["response_ids"][turns - 1]
        for _ in range(2):
            reply = ask(command.url, "responses", facts["key"], previous_response_id=previous)
            previous = result_of(reply, "responses").id
    earlier = ["Question 1?", "Answer 1.", "Question 2?", "Answer 2."][: 2 * turns]
    sent = [message["content"] for message in server.requests[1].json["messages"]]
    assert sent == [*earlier, "hi", "PELICAN", "hi"]


@pytest.mark.parametrize(("items", "status"), [(1, 503), (600, 200)])
def test_a_long_history_gets_more_time_to_be_read(tmp_path, items, status):
    setup = """
import time
from deltawire.gateway import _conversations, _patience
from deltawire.stores._sqlite import SQLiteStore
_conversations.STORE_SECONDS, _patience.SECONDS_PER_ENTRY = 0.3, 0.01
read = SQLiteStore.get_many
def slowly(store, namespace, keys):
    found = read(store, namespace, keys)
    time.sleep(0.5 * any(b'"line 0"' in value for value in found))
    return found
SQLiteStore.get_many = slowly
"""
    history = [{"role": "user", "content": f"line {number}"} for number in range(items)]
    with Loopback(model("chat", says("chat", "ok"))) as server:
        flags = "--upstream", server.url, "--protocol", "chat", "--no-discovery", "--store"
        with Command(tmp_path, *flags, tmp_path / "s.db", setup=f"exec({setup!r})") as command:
            first = ask(command.url, "responses", input=history, stream=False).json()["id"]
            assert ask(command.url, "responses", previous_response_id=first).status_code == status


def test_a_save_that_fails_after_its_reply_has_left_logs_no_traceback(tmp_path):
    setup = """
import gc, threading
from deltawire.gateway import _conversations
from deltawire.stores import StoreError
_conversations.STORE_SECONDS, asked = 0.05, threading.Event()
def save(*arguments):
    asked.wait(60)
    raise StoreError("the disk is full")
def load(*arguments):
    asked.set()
    gc.collect()
_conversations.Histories.save, _conversations.Histories.load = save, load
"""
    with Loopback(model("chat", says("chat", "ok"))) as server:
        flags = "--upstream", server.url, "--protocol", "chat", "--no-discovery", "--store"
        with Command(tmp_path, *flags, tmp_path / "s.db", setup=f"exec({setup!r})") as command:
            first = ask(command.url, "responses", stream=False).json()["id"]
            for previous in (first[:-1] + "01"[first.endswith("0")], first, first):
                assert ask(command.url, "responses", previous_response_id=previous).is_error
    assert "Traceback" not in command.errors


@pytest.mark.parametrize("is_slow", [False, True])
def test_a_store_in_trouble_leaves_no_request_for_the_collector(tmp_path, monkeypatch, is_slow):
    served, serve, resumed = [], Conversations.serve, threading.Event()

    def watched(conversations, exchange, step):
        served.extend([weakref.ref(exchange), weakref.ref(exchange._plan.request)])
        return serve(conversations, exchange, step)

    def fail(*arguments):
        resumed.wait(60 * is_slow)
        raise StoreError("the disk is full")

    monkeypatch.setattr("deltawire.gateway._conversations.STORE_SECONDS", 0.05)
    monkeypatch.setattr(Conversations, "serve", watched)
    monkeypatch.setattr(Histories, "save", fail)
    monkeypatch.setattr(Histories, "load", fail)
    with (
        Loopback(model("chat", says("chat", "ok"))) as server,
        gateway((server, "chat"), store=str(tmp_path / "s.db")) as url,
    ):
        gc.disable()
        try:
            first = ask(url, "responses", stream=False).json()["id"]
            assert ask(url, "responses", previous_response_id=first).status_code == 503
            resumed.set()
            wait_for(lambda: [each() for each in served] == [None] * 4)
        finally:
            resumed.set()
            gc.enable()


def test_what_the_first_release_stored_in_redis_goes_on(tmp_path):
    released = ROOT / "tests" / "stored" / "0.1.0.db"
    facts = json.loads(released.with_suffix(".json").read_text())
    shutil.copy(released, tmp_path / "old.db")
    with closing(sqlite3.connect(tmp_path / "old.db")) as old:
        rows = old.execute(
            "SELECT key, value FROM entries WHERE namespace = 'responses'"
        ).fetchall()
    with RedisServer(tmp_path) as redis, Loopback(model("chat", says("chat", "ok"))) as server:
        for key, value in rows:  # That release gave Redis the same values, under these names.
            redis.ask("SET", f"deltawire:responses:{key}", value, "PX", 60_000)
        with gateway((server, "chat"), store=redis.url) as url:
            previous = facts["response_ids"][1]
            assert ask(url, "responses", facts["key"], previous_response_id=previous).is_success
    sent = [message["content"] for message in server.requests[0].json["messages"]]
    assert sent == ["Question 1?", "Answer 1.", "Question 2?", "Answer 2.", "hi"]
