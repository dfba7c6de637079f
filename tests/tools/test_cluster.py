"""The ledger and the store on a Redis Cluster, apart from the contract in `test_stores.py`."""

from deltawire import Result, State, StopReason, ToolCall
from deltawire.stores import open_store
from deltawire.tools import Toolbox


def pay(url, paid, scope):
    with Toolbox(url) as box:

        @box.add
        def charge(amount: int) -> str:
            """Charge the card."""
            paid.append(amount)
            return "paid"

        call = ToolCall("call_1", "charge", {"amount": 5})
        turn = Result(State.COMPLETED, parts=[call], stop_reason=StopReason.TOOL_CALLS)
        return box.run(turn, scope=scope)[0]


def test_a_replayed_call_runs_once_whichever_node_is_named(redis_cluster):
    paid = []
    for server in redis_cluster:
        for scope in ("a", "b"):
            assert pay(server.url, paid, scope).content == "paid"
    assert paid == [5, 5]


def test_one_shard_that_could_forget_stops_the_ledger(redis_cluster):
    paid = []
    redis_cluster[-1].ask("CONFIG", "SET", "appendfsync", "everysec")
    try:
        outcome = pay(redis_cluster[0].url, paid, "a")
    finally:
        redis_cluster[-1].ask("CONFIG", "SET", "appendfsync", "always")
    assert "appendfsync always" in str(outcome.exception) and not paid


def test_keys_are_followed_while_and_after_their_slot_moves(redis_cluster):
    first, second = redis_cluster[:2]
    slots = {str(n): first.ask("CLUSTER", "KEYSLOT", f"deltawire:n:{n}") for n in range(20)}
    key, slot = min(slots.items(), key=lambda pair: pair[1])
    values = {name: name.encode() for name in slots}

    def move(source, target, meanwhile):
        ids = [server.ask("CLUSTER", "MYID") for server in (source, target)]
        target.ask("CLUSTER", "SETSLOT", slot, "IMPORTING", ids[0])
        source.ask("CLUSTER", "SETSLOT", slot, "MIGRATING", ids[1])
        source.ask("MIGRATE", "127.0.0.1", target.port, f"deltawire:n:{key}", 0, 5000)
        meanwhile()
        for server in (target, source, redis_cluster[2]):
            server.ask("CLUSTER", "SETSLOT", slot, "NODE", ids[1])
        meanwhile()

    with open_store(first.url) as store:

        def check():
            store.keep("n", values, 60)
            assert store.get_many("n", list(values)) == list(values.values())
            assert store.swap("n", key, values[key], values[key], 60)

        check()
        move(first, second, check)
        move(second, first, check)
