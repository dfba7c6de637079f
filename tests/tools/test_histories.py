"""Conversations in a store: their size, their lifetimes, and the files of released versions."""

import json
import random
import shutil
import sqlite3
import time
from contextlib import closing
from hashlib import sha256

import pytest

import deltawire
from deltawire.stores import open_store
from deltawire.stores._histories import Histories
from deltawire.tools import Toolbox
from tests.support import ROOT
from tests.support.harness import calls


@pytest.fixture
def store(store_location):
    with open_store(store_location) as store:
        yield store


def item(number, size=10):
    return {"id": f"msg_{number}", "role": "user", "content": f"{number}".ljust(size, "x")}


def on_disk(folder):
    return b"".join(path.read_bytes() for path in folder.iterdir())


def test_every_branch_of_a_conversation_comes_back_whole(store):
    rng, histories, saved = random.Random(1), Histories(store, "a"), [[]]
    for turn in range(60):
        added = [item(rng.randrange(40)) for _ in range(rng.choice([0, 1, 2, 16, 130]))]
        saved.append(rng.choice(saved[-3:]) + added)
        histories.save(f"resp_{turn}", saved[-1], [], 60)
    assert max(map(len, saved)) > 16 * 16
    assert [histories.load(f"resp_{turn}") for turn in range(60)] == saved[1:]


def test_a_response_outlives_those_that_it_continues(store):
    histories, items = Histories(store, "a"), [item(number) for number in range(40)]
    histories.save("early", items[:39], [], 0.2)
    histories.save("late", items, [], 60)
    histories.save("brief", items, [], 0.2)
    time.sleep(0.25)
    store.sweep()
    assert [histories.load(name) for name in ("early", "late", "brief")] == [None, items, None]


def test_a_history_with_a_gap_is_absent(store):
    histories = Histories(store, "a")
    histories.save("resp", [item(1), item(2)], [], 60)
    assert store.delete("responses", json.loads(store.get("responses", "a:resp"))[0])
    assert histories.load("resp") is None


def test_items_are_found_by_their_owner_alone(store):
    mine, theirs = Histories(store, "a"), Histories(store, "b")
    mine.save("resp", [item(1), item(2), item(3)], ["msg_2", "msg_3"], 60)
    assert mine.find(["msg_3", "msg_1", "msg_9", "msg_2"]) == [item(3), item(2)]
    assert (theirs.find(["msg_2"]), theirs.load("resp")) == ([], None)


def test_space_grows_with_the_conversation_and_not_with_its_square(tmp_path):
    items = [item(number, 1000) for number in range(800)]
    with open_store(tmp_path / "store.db") as store:
        for turn in range(1, 401, 4):
            Histories(store, "a").save(f"resp_{turn}", items[: 2 * turn], [], 60)
    assert len(on_disk(tmp_path)) < 2.5 * len(json.dumps(items))


@pytest.mark.parametrize("size", [10, 100_000])
def test_a_sweep_leaves_no_byte_of_an_expired_prompt(tmp_path, size):
    with open_store(tmp_path / "store.db") as store:
        Histories(store, "a").save("kept", [{"content": "LASTING"}], [], 60)
        Histories(store, "a").save("gone", [{"content": "SECRET" * size}], [], 0.01)
        time.sleep(0.02)
        store.sweep()
        assert b"LASTING" in on_disk(tmp_path)
        assert b"SECRET" not in on_disk(tmp_path)


def test_a_file_of_the_first_release_opens_whole(tmp_path):
    released = ROOT / "tests" / "stored" / "0.1.0.db"
    facts = json.loads(released.with_suffix(".json").read_text())
    path = shutil.copy(released, tmp_path)
    assert b"AN EXPIRED PROMPT" in on_disk(tmp_path)
    with open_store(path) as store:
        assert b"AN EXPIRED PROMPT" not in on_disk(tmp_path)
        owner = sha256(facts["key"]["authorization"].split()[1].encode()).hexdigest()
        first, second = map(Histories(store, owner).load, facts["response_ids"])
        box = Toolbox(store)
        box.add(lambda order: pytest.fail("it ran again"), {"required": ["order"]}, name="refund")
        result = deltawire.collect(calls("chat", "refund", {"order": "A-1"}))
        assert box.run(result, scope="user/1")[0].value == {"refunded": "A-1"}
    assert (len(second), second[:2]) == (4, first)
    assert "Answer 2." in json.dumps(second[3])
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (2,)
