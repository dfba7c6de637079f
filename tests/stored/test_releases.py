"""What each release stored or gave its clients opens whole, in SQLite and in Redis."""

import json
import shutil
from pathlib import Path

import pytest

from deltawire.stores import open_store
from tests.stored import clients, loops, typed_calls
from tests.support.redis_server import RedisServer

HERE = Path(__file__).parent
RELEASES = ("0.2.0", "0.3.0")


def read(path):
    return json.loads(path.read_text(encoding="ascii"))


@pytest.fixture(params=["sqlite", "redis"])
def kind(request):
    return request.param


@pytest.fixture
def facts(release, kind):
    return read(HERE / release / f"{kind}.json")


@pytest.fixture
def store(release, kind, tmp_path):
    """The location of a copy of the release's store."""
    if kind == "sqlite":
        yield str(shutil.copy(HERE / release / "sqlite.db", tmp_path))
        return
    with RedisServer(tmp_path) as server, server.redis.Redis.from_url(server.url) as client:
        writes = client.pipeline()
        for key, (value, ttl) in read(HERE / release / "redis-keys.json")["keys"].items():
            writes.set(key, value, ex=ttl if ttl > 0 else None)
        writes.execute()
        yield server.url


@pytest.mark.parametrize("release", RELEASES)
def test_no_call_in_the_ledger_runs_again(store, facts):
    paid, outcomes = [], {}
    with typed_calls.toolbox(store, paid) as box:
        assert len(box.ledger.in_doubt()) == 1
        for scope, calls in typed_calls.TURNS.items():
            replayed = box.run(typed_calls.turn(calls), scope=scope)
            outcomes[scope] = [outcome.error or outcome.value for outcome in replayed]
        assert outcomes == facts["outcomes"]
        respelled = [("pay", {"amount": "5.00", "notes": []})]
        assert box.run(typed_calls.turn(respelled), scope="plain")[0].replayed
        assert not paid
        other = [("pay", {"amount": "19.90", "pin": "4321"})]
        assert not box.run(typed_calls.turn(other), scope="decimal")[0].replayed


@pytest.mark.parametrize("release", RELEASES)
def test_an_upstream_gets_the_history_that_the_release_itself_sent(store, facts):
    with clients.served(store) as gateway:
        for name, each in facts["requests"].items():
            assert gateway.history_sent(each["protocol"], each["body"]) == each["sent"], name
            if name.startswith("envelope"):
                assert "deltawire.v1." in json.dumps(each["body"]), name
                assert "SIGNED" in json.dumps(each["sent"]), name
            else:
                refusal = gateway.send(each["protocol"], each["body"], clients.STRANGER)
                assert refusal.is_client_error, name


@pytest.mark.parametrize("release", RELEASES[1:])
def test_a_loops_conversation_goes_on_in_its_own_protocol_and_in_another(store):
    words = ["Where?", "Answer 1.", "Troms", "sunny", "Fine.", "Sure?"]
    for own, other in zip(loops.PROTOCOLS, reversed(loops.PROTOCOLS), strict=True):
        with open_store(store) as opened:
            opened.put("conversations", "copy", opened.get("conversations", own))
        for key, protocol in ((own, own), ("copy", other)):
            sent = json.dumps(loops.go_on(store, key, protocol))
            assert sorted(words, key=sent.index) == words
            assert ("SIGNED-1" in sent) == (protocol == own)
