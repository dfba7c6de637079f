"""Conversations in the gateway's own memory, when it has one worker and no store."""

import time

import pytest

from deltawire.cli import main
from deltawire.stores import StoreError
from deltawire.stores._memory import ENTRY_BYTES, MemoryStore
from tests.support.harness import Command, ask, gateway, model, says
from tests.support.loopback import Loopback

ANSWER = model("chat", says("chat", "Earlier."))


def turn(url, key="one", **fields):
    return ask(url, "responses", {"authorization": f"Bearer {key}"}, stream=False, **fields)


def referring(reply):
    """The next input, as the Vercel AI SDK writes it."""
    references = [{"type": "item_reference", "id": item["id"]} for item in reply.json()["output"]]
    return [{"role": "user", "content": "hi"}, *references, {"role": "user", "content": "Go on"}]


def test_the_command_resolves_references_with_no_store(tmp_path):
    with Loopback(ANSWER) as server:
        with Command(tmp_path, "--upstream", f"{server.url}/v1/chat/completions") as served:
            first, unstored = turn(served.url), turn(served.url, store=False)
            assert turn(served.url, input=referring(first)).is_success
            assert turn(served.url, previous_response_id=first.json()["id"]).is_success
            assert turn(served.url, "other", input=referring(first)).status_code == 400
            assert turn(served.url, previous_response_id=unstored.json()["id"]).status_code == 400
        assert [b"Earlier." in each.body for each in server.requests] == [False, False, True, True]


def test_old_conversations_make_room_and_none_is_replayed_in_part():
    with (
        Loopback(ANSWER) as server,
        gateway((server, "chat"), store=":memory:", memory_bytes=200_000) as url,
    ):
        texts = ("a" * 80_000, "b" * 80_000, "c" * 50_000, "d" * 300_000)
        ids = [turn(url, text=text).json()["id"] for text in texts]
        statuses = [turn(url, previous_response_id=each, store=False).status_code for each in ids]
    assert statuses == [400, 200, 200, 400]


def test_several_workers_cannot_share_a_memory(capsys):
    flags = ["serve", "--upstream", "http://127.0.0.1:1", "--check", "--store", ":memory:"]
    assert (main(flags), main([*flags, "--workers", "2"])) == (0, 2)
    assert "--workers" in capsys.readouterr().err


def test_the_store_counts_each_entry_once_and_erases_what_expired():
    store = MemoryStore(2 * (ENTRY_BYTES + 2))
    assert store.add("n", "a", b"1") and not store.add("n", "a", b"2")
    store.put("n", "b", b"1")
    assert store.swap("n", "a", b"1", b"2") and not store.swap("n", "a", b"1", b"3")
    store.put("n", "c", b"1")
    assert store.lasting("n") == {"a": b"2", "c": b"1"}
    with pytest.raises(StoreError):
        store.put("n", "d", b"1" * 1000)
    assert store.delete("n", "a") and not store.delete("n", "c", b"2")
    store.put("n", "c", b"1", ttl=0.001)
    time.sleep(0.002)
    assert store.get("n", "c") is None
    store.sweep()
    assert (store._bytes, len(store._entries)) == (0, 0)
