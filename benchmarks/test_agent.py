"""An agent's turn: a conversation of 600 KB, of which 96% is as it was in the turn before.

Each client has a conversation and a connection of its own. A Messages client moves its cache
breakpoint as Claude Code does, and a Responses client is shaped like Codex.
"""

import asyncio
import random
import sys
from contextlib import AsyncExitStack
from functools import partial
from itertools import count, permutations
from statistics import mean, median
from typing import NamedTuple

import orjson
import pytest

from benchmarks import gateways
from benchmarks.bench import (
    CHEAPER,
    FRAME_GAP,
    IS_QUICK,
    LATENCY_DELTAS,
    STAMP,
    answering,
    delays,
    present,
    text_of,
    write_frames,
)
from benchmarks.gateways import RUST
from benchmarks.growing import (
    MANY_ROUNDS,
    ROUNDS,
    TIMED,
    WARMING,
    conversation,
    paired_medians,
    per_turn,
)
from deltawire.requests import ConversionCache, convert_request
from tests.support import PATHS, PROTOCOLS, streams

SIZE = 600_000
CLIENTS = 2 if IS_QUICK else 8
# The gateways' rounds for each number of deltas. Short replies vary more, and take less time.
GATEWAY_ROUNDS = {200: 5, 20: 21}
ORJSON, OFF = "orjson load and dump", "cache off"
SEEDS = count()
IDLE_SECONDS = 4  # A connection has to last while the other contenders take their turn.
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads another process's CPU clock")


class Case(NamedTuple):
    client: str
    upstream: str
    deltas: int
    target: float | None  # against the cheaper Rust gateway
    variant: str = "deltawire"  # our gateway's settings, as `gateways.VARIANTS` names them

    def __str__(self):
        variant = "" if self.variant == "deltawire" else f", {self.variant}"
        return f"gateway CPU, {self.client} on {self.upstream}, {self.deltas} deltas{variant}"


WAYS = [("messages", "chat"), ("chat", "messages"), ("responses", "chat")]
CASES = [Case(*way, deltas, target) for deltas, target in ((200, 2), (20, 3)) for way in WAYS]
CASES += [Case("messages", "chat", 200, None, "four workers")]


def conversations_for(name, case, count=CLIENTS, **fields):
    model = gateways.model_for(name, case.upstream)
    return [
        conversation(case.client, SIZE, next(SEEDS), model=model, **fields) for _ in range(count)
    ]


class Clients:
    """New conversations with one gateway, each on a connection of its own."""

    def __init__(self, bench, worker, case, sessions, fields):
        self._bench, self._worker, self._protocol = bench, worker, case.client
        self._sessions = sessions
        self._conversations = conversations_for(worker.name, case, **fields)

    async def take_turn(self, turn, text):
        """Have each client send one request, and return the gateway's CPU time for that."""
        before = self._worker.cpu_seconds()
        replies = await asyncio.gather(*[self._ask(number, turn) for number in range(CLIENTS)])
        await asyncio.sleep(0.1)  # Ours may write its log as late as 80 ms after its last byte.
        spent = self._worker.cpu_seconds() - before
        assert {text_of(self._protocol, chunks) for chunks in replies} == {text}, self._worker.name
        return spent / CLIENTS

    async def _ask(self, number, turn):
        # Clients that moved in step would let one wake-up of the worker serve them all.
        await asyncio.sleep(FRAME_GAP * (number + number / CLIENTS))
        url, body = self._worker.url(self._protocol), self._conversations[number][turn]
        return await self._bench.ask(url, body, self._sessions[number])


async def cpu_per_turn(bench, case, contenders):
    """The mean CPU time of each contender, which is a worker and the fields to send it.

    They alternate with each turn, since the speed of a shared machine changes within seconds.
    """
    clients, spent = {}, {name: [] for name in contenders}
    async with AsyncExitStack() as stack:
        for name, (worker, fields) in contenders.items():
            opened = [bench.new_session(IDLE_SECONDS) for _ in range(CLIENTS)]
            sessions = [await stack.enter_async_context(session) for session in opened]
            clients[name] = Clients(bench, worker, case, sessions, fields)
        for turn in range(WARMING + TIMED):
            deltas = 5 if IS_QUICK or turn < WARMING else case.deltas
            bench.answer, text = answering(case.upstream, deltas)
            for name, each in clients.items():
                spent[name].append(await each.take_turn(turn, text))
    return {name: mean(own[WARMING:]) for name, own in spent.items()}


def gateway_costs(bench, loop, benchmark, case, contenders):
    """Each contender's cost over some rounds of `cpu_per_turn`."""
    rounds = []
    benchmark.pedantic(
        lambda: rounds.append(loop.run(cpu_per_turn(bench, case, contenders))),
        rounds=1 if IS_QUICK else GATEWAY_ROUNDS[case.deltas],
    )
    return paired_medians({name: [costs[name] for costs in rounds] for name in contenders})


def in_turns(benchmark, contenders, rounds):
    """What each function returns in each round. Their order is reversed after each."""
    samples, order = {name: [] for name in contenders}, [*contenders]

    def one_round():
        for name in order:
            samples[name].append(contenders[name]())
        order.reverse()

    benchmark.pedantic(one_round, rounds=rounds)
    return samples


@on_linux
@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(map(str, case[:3] + case[4:])))
def test_gateway(bench, loop, benchmark, record, case):
    workers = bench.workers([case.variant, *RUST], case.client)
    workers["deltawire"] = workers.pop(case.variant)
    contenders = {name: (worker, {}) for name, worker in present(workers).items()}
    costs = dict.fromkeys(workers) | gateway_costs(bench, loop, benchmark, case, contenders)
    # TensorZero serves only Chat clients, so for the others Switchyard is the cheaper.
    if all(rust := [costs[name] for name in RUST if name in costs]):
        costs[CHEAPER] = min(rust)
    record(str(case), costs, "turn", {CHEAPER: case.target})


@on_linux
@pytest.mark.parametrize("variant", ["deltawire", "SQLite store"])
def test_store(bench, loop, benchmark, record, variant):
    case = Case("responses", "chat", 200, None)
    worker = bench.workers([variant], case.client)[variant]
    contenders = {
        "deltawire": (worker, {"store": True}),
        "store: false": (worker, {"store": False}),
    }
    kind = "in memory" if variant == "deltawire" else "in SQLite"
    costs = gateway_costs(bench, loop, benchmark, case, contenders)
    record(f"{case}, stored {kind}", costs, "turn", {"store: false": 1 / 1.15})


@on_linux
@pytest.mark.parametrize(("client", "upstream"), WAYS[:2])
def test_first_delta(bench, loop, benchmark, record, client, upstream):
    frames = streams.WRITERS[upstream]([STAMP] * LATENCY_DELTAS, "text", random.Random(0))
    bench.answer = lambda request, body: write_frames(request, frames)
    workers = bench.workers([OFF, *RUST], client)

    def measure(name, url, protocol):
        (bodies,) = conversations_for(name, Case(protocol, upstream, 0, None), 1)
        firsts = [loop.run(delays(bench, url, protocol, body))[0] for body in bodies]
        return median(firsts[WARMING:])

    direct = f"http://127.0.0.1:{bench.port}/v1{PATHS[upstream]}"
    contenders = {
        n: partial(measure, n, w.url(client), client) for n, w in present(workers).items()
    }
    contenders["direct"] = partial(measure, "direct", direct, upstream)
    taken = in_turns(benchmark, contenders, ROUNDS)
    added = {name: median(taken[name]) - median(taken["direct"]) for name in present(workers)}
    case = f"added time to the first delta, {client} on {upstream}"
    record(case, dict.fromkeys(workers) | added, "turn")


@on_linux
def test_memory(bench, loop, benchmark, record):
    """A fresh worker's growth for each further conversation, once its heap has its working size."""
    case, resident, batch = Case("messages", "chat", 5, None), [], 4 if IS_QUICK else 40
    bench.answer, _ = answering(case.upstream, case.deltas)

    def fill(worker):
        for _ in range(2):
            for bodies in conversations_for(worker.name, case, batch):
                for body in bodies:
                    loop.run(bench.ask(worker.url(case.client), body))
            resident.append(worker.resident_bytes())

    with bench.fresh(["deltawire"]) as workers:
        benchmark.pedantic(fill, (workers["deltawire"],))
    grown = max(1, resident[1] - resident[0]) / batch
    record("resident memory, messages on chat", {"deltawire": grown}, "conversation")


def converting(source, target, size, cached=True):
    cache = ConversionCache() if cached else None
    bodies = conversation(source, size, next(SEEDS))
    return per_turn(lambda body: convert_request(body, source, target, cache=cache).content, bodies)


def load_and_dump(source):
    bodies = conversation(source, SIZE, next(SEEDS))
    return per_turn(lambda body: orjson.dumps(orjson.loads(body)), bodies)


@pytest.mark.parametrize(("source", "target"), list(permutations(PROTOCOLS, 2)))
def test_next_turn(benchmark, record, source, target):
    contenders = {
        "deltawire": partial(converting, source, target, SIZE),
        ORJSON: partial(load_and_dump, source),
        OFF: partial(converting, source, target, SIZE, cached=False),
    }
    costs = paired_medians(in_turns(benchmark, contenders, MANY_ROUNDS))
    record(f"converting the next turn, {source} to {target}", costs, "turn", {ORJSON: 1.5})


@pytest.mark.parametrize(("source", "target"), WAYS[:2])
def test_two_megabytes(benchmark, record, source, target):
    contenders = {
        "deltawire": partial(converting, source, target, 2_000_000),
        "itself at 600 KB": partial(converting, source, target, SIZE),
    }
    costs = paired_medians(in_turns(benchmark, contenders, ROUNDS))
    record(f"the same at 2 MB, {source} to {target}", costs, "turn", {"itself at 600 KB": 0.5})


@pytest.fixture(scope="module")
def grown():
    """The caches that have grown. One that was dropped would hand its memory on to the next."""
    return []


@pytest.mark.parametrize("is_full", [False, True])
@pytest.mark.parametrize(("source", "target"), WAYS[:2])
def test_miss(benchmark, record, grown, source, target, is_full):
    """Each request is the first that its cache sees of a conversation.

    A cache that grows pays for fresh memory. A full one evicts a conversation for each new one.
    """

    def measure(cache):
        bodies = [conversation(source, SIZE, next(SEEDS))[WARMING] for _ in range(WARMING + TIMED)]
        return per_turn(lambda b: convert_request(b, source, target, cache=cache).content, bodies)

    def measure_growing():
        grown.append(ConversionCache())
        return measure(grown[-1])

    contenders = {
        "deltawire": (lambda: measure(ConversionCache(3 * SIZE))) if is_full else measure_growing,
        OFF: partial(measure, None),
    }
    costs = paired_medians(in_turns(benchmark, contenders, MANY_ROUNDS))
    case = f"converting a miss, {source} to {target}{', with the cache full' if is_full else ''}"
    record(case, costs, "turn", {OFF: 1 / 1.1})
