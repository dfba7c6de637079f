"""What a request costs a gateway's worker in CPU and memory, and how much later its deltas arrive.

This process is both the upstream and the clients. The upstream writes one frame at a time, as a
model does, and every reply is decoded and checked, so a gateway cannot win by failing.

`-k` selects rows by their ids. BENCH_QUICK=1 shrinks every count, to check that the rows run.
"""

import asyncio
import json
import random
import re
import sys
from statistics import median, quantiles
from typing import NamedTuple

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
from benchmarks.gateways import COMPILED, IN_PYTHON, RELAY, RUST, UNTRANSLATING
from tests.support import PATHS, streams
from tests.support.agent_requests import agent_request, encoded

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads another process's CPU clock")

LATENCY_ROUNDS, LATENCY_STREAMS = (1, 3) if IS_QUICK else (4, 25)
OPEN_STREAMS, CROWD = (10, 50) if IS_QUICK else (200, 5000)
PYTHON_ROUNDS = 3  # The peers in Python take the longest, and are the furthest behind.
TARGETS = {RELAY: 1 / 1.25, "llm-rosetta": 2, "LiteLLM": 10}


class Case(NamedTuple):
    """A row of CPU time. With no deltas, the reply is not streamed."""

    client: str
    upstream: str
    size: int
    deltas: int
    rounds: int
    target: float | None = None  # against the cheaper Rust gateway
    clients: int = 8
    repeats: int = 1
    peers: tuple[str, ...] = COMPILED
    tls: bool = False

    def __str__(self):
        asked = f"{self.size // 1000} KB request" if self.size else "short request"
        reply = f"{self.deltas} deltas" if self.deltas else "not streamed"
        load = f"{self.clients} clients{', TLS upstream' if self.tls else ''}"
        return f"CPU, {self.upstream} to {self.client}, {asked}, {reply}, {load}"


EVERY = (*COMPILED, *IN_PYTHON)
CASES = {
    "long": Case("chat", "messages", 0, 300, 3, 1.5, peers=EVERY),
    "busy": Case("chat", "messages", 0, 300, 3, 1.5, clients=200),
    "brief": Case("chat", "messages", 0, 20, 7, 1, repeats=4, peers=EVERY),
    "small": Case("chat", "messages", 0, 0, 9, 0.9, repeats=80),
    "tls": Case("chat", "messages", 0, 300, 3, tls=True),
    "first": Case("messages", "chat", 60_000, 300, 3, peers=EVERY),
}


def request_for(name, client, upstream, size=0, stream=True, text="Tell me a story."):
    """The protocol and the body. What cannot translate is asked in the upstream's protocol."""
    protocol, model = (
        upstream if name in UNTRANSLATING else client,
        gateways.model_for(name, upstream),
    )
    if size:
        body = json.loads(agent_request(protocol, size, model=model))
    else:
        turns = "input" if protocol == "responses" else "messages"
        body = {"model": model, turns: [{"role": "user", "content": text}]}
        body |= {} if protocol == "responses" else {"max_tokens": 4096}
    return protocol, encoded(body | {"stream": stream})


async def cpu_per_request(bench, worker, case):
    protocol, body = request_for(
        worker.name, case.client, case.upstream, case.size, case.deltas > 0
    )

    async def client(number):
        # Clients that moved in step would let one wake-up of the worker serve them all.
        await asyncio.sleep(FRAME_GAP * (number % 8 + number / case.clients))
        return [await bench.ask(worker.url(protocol), body) for _ in range(case.repeats)]

    bench.answer, text = answering(case.upstream, case.deltas)
    before = worker.cpu_seconds()
    replies = await asyncio.gather(*map(client, range(case.clients)))
    await asyncio.sleep(0.05)  # for what a gateway does after its last byte, such as logging
    spent = worker.cpu_seconds() - before
    assert {text_of(protocol, chunks) for own in replies for chunks in own} == {text}, worker.name
    return spent / (case.clients * case.repeats)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_cpu(bench, loop, benchmark, record, case):
    workers = bench.workers(case.peers, case.client, case.tls)
    samples = {name: [] for name in present(workers)}
    warming = case._replace(deltas=min(case.deltas, 5), repeats=2)
    if IS_QUICK:
        warming = case = warming._replace(clients=2, rounds=1)

    def one_round():
        for name, own in samples.items():
            if name not in IN_PYTHON or len(own) < PYTHON_ROUNDS:
                own.append(loop.run(cpu_per_request(bench, workers[name], case)))

    for name in samples:  # imports, caches and connections
        loop.run(cpu_per_request(bench, workers[name], warming))
    benchmark.pedantic(one_round, rounds=case.rounds)
    if not benchmark.disabled:
        costs = dict.fromkeys(workers) | {name: median(own) for name, own in samples.items()}
        if case.target and all(map(costs.get, RUST)):
            costs[CHEAPER] = min(map(costs.get, RUST))
        record(str(case), costs, unit="request", targets=TARGETS | {CHEAPER: case.target})


async def open_stream(bench, url, body):
    """A task that reads the whole reply, once its first bytes have come."""
    response = await bench.session.post(url, data=body)
    assert response.status == 200, await response.text()
    first = await response.content.readany()

    async def rest():
        async with response:
            return [(0, first + await response.read())]

    return asyncio.create_task(rest())


async def bytes_per_open_stream(bench, worker, client, upstream):
    protocol, body = request_for(worker.name, client, upstream, 200_000)
    frames, hold = streams.turn(upstream, "text", 10), asyncio.Event()
    bench.answer = lambda request, body: write_frames(request, frames, hold)
    replies, resident = [], []
    # The first few bring the heap to the size that a conversion needs.
    for count in (OPEN_STREAMS // 10, OPEN_STREAMS):
        replies += [await open_stream(bench, worker.url(protocol), body) for _ in range(count)]
        await asyncio.sleep(0.1)
        resident.append(worker.resident_bytes())
    hold.set()
    texts = {text_of(protocol, chunks) for chunks in await asyncio.gather(*replies)}
    assert texts == {"".join(streams.tokens(10))}, worker.name
    return max(1, resident[1] - resident[0]) / OPEN_STREAMS


@pytest.mark.parametrize(("client", "upstream"), [("chat", "messages"), ("responses", "chat")])
def test_memory(bench, loop, benchmark, record, client, upstream):
    # A worker that has served other rows has spare heap, in which streams would seem to be free.
    with bench.fresh(["deltawire", *(RUST if client == "chat" else RUST[:1])]) as workers:
        held = benchmark.pedantic(
            lambda: {
                name: loop.run(bytes_per_open_stream(bench, worker, client, upstream))
                for name, worker in present(workers).items()
            }
        )
    if not benchmark.disabled:
        costs = dict.fromkeys(workers) | held | {"our bound": 120_000}
        case = f"resident memory, {upstream} to {client}, 200 KB request"
        record(case, costs, unit="open stream", targets={"our bound": 1})


async def cpu_in_a_crowd(bench, worker):
    """Each stream has a text of its own, and none ends before all are open."""
    hold, doors = asyncio.Event(), asyncio.Semaphore(200)
    script = streams.WRITERS["messages"](
        [f"NAME.{n} " for n in range(10)], "text", random.Random(0)
    )

    def answer(request, body):
        name = re.search(rb"stream-\d+", body)[0]
        return write_frames(request, [frame.replace(b"NAME", name) for frame in script], hold)

    async def enter(number):
        _, body = request_for(worker.name, "chat", "messages", text=f"stream-{number}")
        async with doors:
            return await open_stream(bench, worker.url("chat"), body)

    bench.answer, before = answer, worker.cpu_seconds()
    replies = await asyncio.gather(*map(enter, range(CROWD)))
    hold.set()
    for number, chunks in enumerate(await asyncio.gather(*replies)):
        assert text_of("chat", chunks) == "".join(f"stream-{number}.{n} " for n in range(10))
    return (worker.cpu_seconds() - before) / CROWD


def test_crowd(bench, loop, benchmark, record):
    def measure(name):
        # Kept connections last as long as their worker, and three crowds' would use up the files
        # that a process may have open.
        with bench.fresh([name]) as workers:
            return workers[name] and loop.run(cpu_in_a_crowd(bench, workers[name]))

    costs = benchmark.pedantic(lambda: {name: measure(name) for name in ("deltawire", *RUST)})
    if not benchmark.disabled:
        case = f"CPU, {CROWD:,} streams open at once, 10 deltas, every reply checked"
        record(case, costs, unit="request")


def test_latency(bench, loop, benchmark, record):
    client, upstream = "chat", "messages"
    frames = streams.WRITERS[upstream]([STAMP] * LATENCY_DELTAS, "text", random.Random(0))
    bench.answer = lambda request, body: write_frames(request, frames)
    workers = bench.workers(EVERY, client)
    names = ["direct", *present(workers)]
    samples = {kind: {name: [] for name in names} for kind in ("first delta", "later deltas")}

    def one_round():
        for name in names:
            protocol, body = request_for(name, client, upstream)
            direct = f"http://127.0.0.1:{bench.port}/v1{PATHS[protocol]}"
            url = direct if name == "direct" else workers[name].url(protocol)
            loop.run(delays(bench, url, protocol, body))  # opens the connections
            for _ in range(LATENCY_STREAMS):
                first, *later = loop.run(delays(bench, url, protocol, body))
                samples["first delta"][name].append(first)
                samples["later deltas"][name] += later

    benchmark.pedantic(one_round, rounds=LATENCY_ROUNDS)
    if not benchmark.disabled:
        for kind, by_name in samples.items():
            for rank in (50, 99):
                at = {name: quantiles(s, n=100)[rank - 1] for name, s in by_name.items()}
                added = {name: at[name] - at["direct"] for name in present(workers)}
                case = f"added latency, {kind}, p{rank}"
                record(case, dict.fromkeys(workers) | added, unit="delta")
