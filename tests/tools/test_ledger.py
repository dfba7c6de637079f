"""A replayed call never repeats its effect, on either store."""

import asyncio
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import anyio
import pytest

from deltawire.stores import open_store
from deltawire.tools import LedgerError, Toolbox, ToolError
from tests.support import PROTOCOLS
from tests.support.redis_server import RedisServer
from tests.support.script import ANYTHING, REFUND_A, add_refund, errors, turn


@pytest.fixture
def box(store_location):
    with Toolbox(store_location) as box:
        yield box


def once(box, call=REFUND_A, scope="s", **options):
    [outcome] = box.run(turn(call), scope=scope, **options)
    return outcome


def add_slow(box, **options):
    """A refund that takes effect at once and returns when it is told to."""
    paid, started, release = [], threading.Event(), threading.Event()

    def refund(order):
        paid.append(order)
        started.set()
        release.wait(60)
        return "paid"

    box.add(refund, ANYTHING, **options)
    return paid, started, release


def test_a_retry_under_new_ids_is_replayed_in_any_protocol(box, run):
    paid = add_refund(box)
    outcomes = [run(box, turn(REFUND_A, protocol=protocol))[0] for protocol in PROTOCOLS]
    assert paid == ["A"]
    assert [outcome.value for outcome in outcomes] == [{"refund": 1}] * 3
    assert [outcome.replayed for outcome in outcomes] == [False, True, True]
    entry = box.ledger.get(outcomes[2].key)
    assert (entry.protocol, entry.call_id, entry.tool) == ("chat", outcomes[0].id, "refund")
    assert (entry.scope, entry.status, entry.value) == ("request-1", "succeeded", {"refund": 1})


def test_the_key_ignores_spelling_and_is_stable(box):
    paid = add_refund(box)
    spellings = ('{"order":"A","cents":5}', '{ "cents": 5.0, "order": "\\u0041" }')
    assert {once(box, ("refund", raw)).key for raw in spellings} == {
        "dw_79c2c0447b9467ee2c4228dca7cdb7dd"
    }
    assert paid == ["A"]


def test_a_reused_id_is_not_a_replay(box):
    paid = add_refund(box)
    result = turn(REFUND_A)
    box.run(result, scope="one")
    box.run(result, scope="two")
    assert paid == ["A", "A"]


def test_identical_calls_in_one_turn_each_run_once(box):
    paid = add_refund(box)
    other = ("refund", {"order": "B"})
    box.run(turn(REFUND_A, REFUND_A, other), scope="s")
    replays = box.run(turn(other, REFUND_A, REFUND_A), scope="s")
    assert [outcome.value["refund"] for outcome in replays] == [3, 1, 2]
    assert paid == ["A", "A", "B"]


def test_a_tool_that_changes_its_arguments_is_still_replayed(box):
    box.add(lambda items: items.pop(), ANYTHING, name="take")
    result = turn(("take", {"items": [1, 2]}))
    assert [box.run(result, scope="s")[0].value for _ in range(2)] == [2, 2]
    assert result.tool_calls[0].arguments == {"items": [1, 2]}


def test_a_business_key_holds_across_scopes(box):
    paid = add_refund(box, key=lambda arguments, tenant: f"{tenant}/{arguments['order']}")
    assert not once(box, scope="1", context="x").replayed
    assert once(box, scope="2", context="x").replayed
    assert once(box, ("refund", {"order": "A", "cents": 9}), context="x").error == "key_conflict"
    assert not once(box, scope="2", context="y").replayed
    assert paid == ["A", "A"]


def test_a_missing_business_key_runs_nothing(box):
    paid = add_refund(box, key=lambda arguments, context: arguments.get("ticket"))
    assert (once(box).error, paid) == ("exception", [])


def test_a_replay_is_authorised_again(store_location):
    box = Toolbox(store_location, authorize=lambda call, allowed: allowed)
    add_refund(box)
    outcomes = [once(box, context=allowed) for allowed in (False, True, False)]
    assert [outcome.value for outcome in outcomes] == [None, {"refund": 1}, None]


def test_a_failure_is_replayed_until_it_is_released(box):
    attempts = []

    def refund(order):
        attempts.append(order)
        if len(attempts) == 1:
            raise OSError

    box.add(refund, ANYTHING)
    first, replay = once(box), once(box)
    assert (first.content, attempts) == (replay.content, ["A"])
    box.ledger.release(first.key)
    assert once(box).ok
    with pytest.raises(LedgerError, match="succeeded"):
        box.ledger.release(first.key)


def test_a_concurrent_duplicate_waits_for_the_result(box):
    paid, started, release = add_slow(box)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(once, box)
        assert started.wait(30)
        assert box.ledger.in_doubt() == []
        threading.Timer(0.05, release.set).start()
        duplicate = once(box)
    assert (duplicate.value, duplicate.replayed, first.result().value) == ("paid", True, "paid")
    assert paid == ["A"]


def test_a_duplicate_that_gives_up_does_not_disturb_the_first(store_location):
    box = Toolbox(store_location, wait=0.02)
    paid, started, release = add_slow(box)
    with ThreadPoolExecutor() as pool:
        pool.submit(once, box)
        assert started.wait(30)
        duplicate = once(box)
        listed = box.ledger.in_doubt()
        with pytest.raises(LedgerError, match="may still be running"):
            box.ledger.release(duplicate.key)
        release.set()
    assert (duplicate.error, [entry.key for entry in listed]) == ("in_doubt", [duplicate.key])
    assert (once(box).value, paid, box.ledger.in_doubt()) == ("paid", ["A"], [])


def test_doubt_outlasts_retention_until_it_is_resolved(store_location, run):
    box = Toolbox(store_location, retention=0.01)
    paid, started, release = add_slow(box, timeout=0.25)
    calls = (REFUND_A, ("refund", {"order": "B"}))
    assert errors(run(box, turn(*calls))) == ["in_doubt", "skipped"]
    assert started.wait(30)
    release.set()
    time.sleep(0.05)
    assert (errors(run(box, turn(*calls))), paid) == (["in_doubt", "skipped"], ["A"])

    box = Toolbox(store_location)
    paid = add_refund(box)
    [entry] = box.ledger.in_doubt()
    box.ledger.resolve(entry.key, "found at the bank")
    assert [o.value for o in run(box, turn(*calls))] == ["found at the bank", {"refund": 1}]
    assert (paid, box.ledger.in_doubt()) == (["B"], [])
    for key, message in ((entry.key, "already has a result"), ("dw_0", "has no call")):
        with pytest.raises(LedgerError, match=message):
            box.ledger.resolve(key, None)


def test_a_result_expires_after_its_retention(store_location):
    box = Toolbox(store_location, retention=0.01)
    add_refund(box)
    key = once(box).key
    time.sleep(0.03)
    assert box.ledger.get(key) is None


@pytest.mark.parametrize("library", ["asyncio", "trio"])
def test_a_cancelled_caller_finds_the_result_when_it_retries(box, library):
    paid = []

    async def refund(order, context):
        context.cancel()
        await anyio.sleep(0.01)
        paid.append(order)
        return "paid"

    async def main():
        with anyio.CancelScope() as scope:
            await box.arun(turn(REFUND_A, ("refund", {"order": "B"})), scope="s", context=scope)
        assert scope.cancelled_caught
        return await box.arun(turn(REFUND_A), scope="s")

    box.add(refund, ANYTHING)
    [outcome] = anyio.run(main, backend=library)
    assert (outcome.value, outcome.replayed, paid) == ("paid", True, ["A"])


def test_a_call_that_its_event_loop_leaves_behind_is_in_doubt(box):
    async def refund(order, context):
        context.cancel()
        await asyncio.sleep(60)

    async def main():
        await box.arun(turn(REFUND_A), scope="s", context=asyncio.current_task())

    box.add(refund, ANYTHING)
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())
    assert [entry.status for entry in box.ledger.in_doubt()] == ["in_doubt"]
    assert once(box).error == "in_doubt"


def test_with_the_store_down_only_reads_run(redis_server, run):
    box = Toolbox(redis_server.url)
    paid = add_refund(box)
    box.add(lambda: "read", ANYTHING, name="read", read_only=True)
    redis_server.kill()
    outcomes = run(box, turn(REFUND_A, ("read", {}), REFUND_A))
    assert (errors(outcomes), paid) == (["store_unavailable", None, "skipped"], [])
    redis_server.start()
    assert run(box, turn(REFUND_A))[0].ok


def test_a_locked_file_runs_no_effect(tmp_path, monkeypatch):
    monkeypatch.setattr("deltawire.stores._sqlite.BUSY_SECONDS", 0.01)
    box = Toolbox(tmp_path / "calls.db")
    paid = add_refund(box)
    with closing(sqlite3.connect(tmp_path / "calls.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        assert (once(box).error, paid) == ("store_unavailable", [])
    assert once(box).ok


def test_a_result_that_cannot_be_stored_is_not_a_success(redis_server):
    box = Toolbox(redis_server.url, wait=0)
    box.add(lambda order: redis_server.kill() or "paid", ANYTHING, name="refund")
    outcome = once(box)
    assert (outcome.error, outcome.value) == ("in_doubt", "paid")
    redis_server.start()
    assert once(box).error == "in_doubt"
    box.ledger.resolve(outcome.key, outcome.value)
    assert once(box).value == "paid"


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        (("--maxmemory", "64mb", "--maxmemory-policy", "allkeys-lru"), "noeviction"),
        (("--appendonly", "no"), "appendonly yes"),
        (("--appendfsync", "everysec"), "appendfsync always"),
        (("--no-appendfsync-on-rewrite", "yes"), "no-appendfsync-on-rewrite no"),
        (("--rename-command", "CONFIG", ""), "refuses CONFIG"),
        (("--user", "default", "on", "nopass", "~*", "+@all", "-config"), "refuses CONFIG"),
        (("--rename-command", "INFO", ""), "refuses INFO"),
    ],
)
def test_a_redis_that_could_forget_claims_is_refused_unless_allowed(tmp_path, options, advice):
    with RedisServer(tmp_path, *options) as server, open_store(server.url) as store:
        strict, lenient = Toolbox(store), Toolbox(store, allow_volatile_store=True)
        paid = add_refund(strict)
        outcome = once(strict)
        assert (outcome.error, paid) == ("store_unavailable", [])
        assert advice in str(outcome.exception)
        add_refund(lenient)
        assert once(lenient).ok
        assert store.add("conversations", "k", b"only the ledger is so strict", 60)


def test_a_redis_is_refused_once_it_gains_a_replica(redis_server, tmp_path, monkeypatch):
    monkeypatch.setattr("deltawire.tools._ledger.RECHECK_SECONDS", 0)
    box = Toolbox(redis_server.url)
    add_refund(box)
    assert once(box).ok
    (tmp_path / "replica").mkdir()
    with RedisServer(tmp_path / "replica", "--replicaof", "127.0.0.1", str(redis_server.port)):
        wait_until(lambda: "failover" in str(once(box).exception))


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def by_order(arguments, context):
    return arguments["order"]


def lasting(location):
    with open_store(location) as store:
        return set(store.lasting("calls"))


@pytest.mark.parametrize("key", [None, by_order])
def test_nothing_expires_by_default(box, store_location, key):
    add_refund(box, key=key)
    assert {once(box).key} == lasting(store_location)


def test_results_that_were_stored_with_an_expiry_are_kept(store_location):
    old, new = Toolbox(store_location, retention=30 * 86_400), Toolbox(store_location)
    add_refund(old, key=by_order)
    early = once(old).key
    assert lasting(store_location) == set()
    paid = add_refund(new, key=by_order)
    assert lasting(store_location) == {early}

    # One that an old process stores during a rolling upgrade is kept from its first replay on.
    late = once(old, ("refund", {"order": "B"})).key
    add_refund(Toolbox(store_location), key=by_order)
    assert lasting(store_location) == {early}
    assert once(new, ("refund", {"order": "B"})).replayed
    assert (lasting(store_location), paid) == ({early, late}, [])


@pytest.mark.parametrize("key", [None, by_order])
@pytest.mark.parametrize(
    ("ending", "error", "history"),
    [
        ("returns", "denied", "has already run, and took effect"),
        ("raises", "denied", "has already run, and may have"),
        ("hangs", "in_doubt", "has already been started"),
    ],
)
def test_a_denied_replay_says_that_the_call_has_run(tmp_path, run, key, ending, error, history):
    async def refund(order):
        await anyio.sleep(60 if ending == "hangs" else 0)
        if ending == "raises":
            raise ToolError("secret")
        return "secret"

    box = Toolbox(tmp_path / "calls.db", authorize=lambda call, allowed: allowed)
    box.add(refund, ANYTHING, key=key, timeout=0.02 if ending == "hangs" else 60)
    early, first, late = (run(box, turn(REFUND_A), context=ok)[0] for ok in (False, True, False))
    assert (early.message, early.replayed) == ("This call is not permitted.", False)
    assert (late.error, late.replayed, late.key, late.value) == (error, True, first.key, None)
    assert history in late.content
    assert "secret" not in late.content


def test_a_call_is_not_released_while_its_thread_runs_and_its_late_value_is_kept(
    store_location, run
):
    box = Toolbox(store_location, redact=lambda call, value: value.upper())
    paid, started, finish = add_slow(box, timeout=0.1)
    [outcome] = run(box, turn(REFUND_A))
    assert started.wait(30)
    ledger = Toolbox(store_location).ledger
    [entry] = ledger.in_doubt()
    assert (entry.running, entry.returned) == (True, False)
    for force in (False, True):
        with pytest.raises(LedgerError, match="this process has not ended it"):
            ledger.release(outcome.key, force=force)
    finish.set()
    wait_until(lambda: not entry.running)
    [entry] = ledger.in_doubt()
    assert (entry.returned, entry.value, paid) == (True, "PAID", ["A"])
    ledger.release(entry.key)


def test_a_call_is_not_released_while_its_coroutine_blocks(box):
    finish = threading.Event()

    async def refund(order):
        finish.wait(60)

    box.add(refund, ANYTHING, timeout=0.1)
    key = once(box).key
    try:
        with pytest.raises(LedgerError, match="this process has not ended it"):
            box.ledger.release(key)
    finally:
        finish.set()
    wait_until(lambda: not box.ledger.get(key).running)
