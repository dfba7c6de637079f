"""What a stream costs a gateway's worker, and how much later its deltas arrive.

This process is both the upstream and the clients. The upstream writes one frame at a time, as a
model does, and every reply is decoded and checked, so a gateway cannot win by failing.
"""

import asyncio
import json
import random
import re
import socket
import sys
from statistics import median, quantiles
from time import perf_counter

import aiohttp
import pytest
from aiohttp import web

import deltawire
from benchmarks import gateways, streams
from benchmarks.agent_requests import agent_request, encoded
from tests.support import PATHS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads another process's CPU clock")

FRAME_GAP = 0.005
CONCURRENCY = 8
ROUNDS = 3
LATENCY_ROUNDS, LATENCY_STREAMS, LATENCY_DELTAS = 5, 30, 5
TARGETS = {gateways.RELAY: 1 / 1.25, "llm-rosetta": 2, "LiteLLM": 10}
# The upstream replaces this with the time at which it writes the frame.
STAMP = "@now@"


class Bench:
    def __init__(self):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.frames = []
        self.workers = {}

    async def start(self):
        app = web.Application()
        app.router.add_post("/{path:.*}", self._answer)
        self.server = web.AppRunner(app, access_log=None)
        await self.server.setup()
        await web.SockSite(self.server, self.listener).start()
        self.session = aiohttp.ClientSession(
            headers={"authorization": f"Bearer {gateways.KEY}", "content-type": "application/json"},
            connector=aiohttp.TCPConnector(keepalive_timeout=2),
        )

    async def stop(self):
        await self.session.close()
        await self.server.cleanup()

    async def _answer(self, request):
        await request.read()
        self.asked_at = perf_counter()
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for number, frame in enumerate(self.frames):
            if number:
                await asyncio.sleep(FRAME_GAP)
            await response.write(frame.replace(STAMP.encode(), b"@%.7f@" % perf_counter()))
        await response.write_eof()
        return response

    async def stream(self, port, protocol, body):
        """Each chunk, with the time of its arrival."""
        url = f"http://127.0.0.1:{port}/v1{PATHS[protocol]}"
        async with self.session.post(url, data=body) as response:
            assert response.status == 200, await response.text()
            return [(perf_counter(), chunk) async for chunk in response.content.iter_any()]

    @property
    def present(self):
        return {name: worker for name, worker in self.workers.items() if worker}


@pytest.fixture(scope="module")
def loop():
    with asyncio.Runner() as runner:
        yield runner


@pytest.fixture(scope="module")
def bench(loop, tmp_path_factory):
    bench, folder = Bench(), tmp_path_factory.mktemp("gateways")
    loop.run(bench.start())
    with gateways.running(folder, f"http://127.0.0.1:{bench.port}") as bench.workers:
        yield bench
    loop.run(bench.stop())


def request_for(name, client, upstream, size):
    """The protocol and the body. What cannot translate is asked in the upstream's protocol."""
    protocol = upstream if name in (gateways.RELAY, "direct") else client
    if size:
        body = json.loads(agent_request(protocol, size, model=upstream))
    else:
        turns = "input" if protocol == "responses" else "messages"
        body = {"model": upstream, turns: [{"role": "user", "content": "Tell me a story."}]}
        body |= {"max_tokens": 4096} if protocol == "messages" else {}
    return protocol, encoded(body | {"stream": True})


def text_of(protocol, chunks):
    return deltawire.collect([chunk for _, chunk in chunks], protocol).text


async def cpu_per_stream(bench, worker, protocol, body, repeats):
    async def client(number):
        # Clients that moved in step would let one wake-up of the worker serve them all.
        await asyncio.sleep(number * FRAME_GAP * (1 + 1 / CONCURRENCY))
        return [await bench.stream(worker.port, protocol, body) for _ in range(repeats)]

    before = worker.cpu_seconds()
    replies = await asyncio.gather(*map(client, range(CONCURRENCY)))
    await asyncio.sleep(0.1)  # for what a gateway does after its last byte, such as logging
    spent = worker.cpu_seconds() - before
    texts = {text_of(protocol, chunks) for own in replies for chunks in own}
    return spent / (CONCURRENCY * repeats), texts


@pytest.mark.parametrize(
    ("client", "upstream", "size", "deltas"),
    [
        ("messages", "chat", 60_000, 300),
        ("responses", "chat", 60_000, 300),
        ("chat", "messages", 0, 300),
        ("messages", "chat", 0, 20),
    ],
)
def test_cpu_per_stream(bench, loop, benchmark, record, client, upstream, size, deltas):
    samples = {name: [] for name in bench.present}

    def one_round(count=deltas, repeats=1 if deltas > 100 else 5):
        bench.frames = streams.turn(upstream, "text", count)
        for name, worker in bench.present.items():
            protocol, body = request_for(name, client, upstream, size)
            cost, texts = loop.run(cpu_per_stream(bench, worker, protocol, body, repeats))
            assert texts == {"".join(streams.tokens(count))}, name
            samples[name].append(cost)

    one_round(20, 2)  # warms imports, caches and connections
    benchmark.pedantic(one_round, rounds=ROUNDS)
    if not benchmark.disabled:
        costs = dict.fromkeys(bench.workers) | {name: median(s[1:]) for name, s in samples.items()}
        asked = f"{size // 1000} KB request" if size else "short request"
        case = f"CPU, {upstream} to {client}, {asked}, {deltas} deltas"
        record(case, costs, unit="stream", targets=TARGETS)


async def delays(bench, port, protocol, body):
    """For each delta, how long it spent outside the upstream. The first also bears the request."""
    start = perf_counter()
    chunks = await bench.stream(port, protocol, body)
    decoder, found = deltawire.Decoder(protocol), []
    for arrival, chunk in chunks:
        for event in decoder.feed(chunk):
            if isinstance(event, deltawire.TextDelta):
                written = map(float, re.findall("@([0-9.]+)@", event.text))
                found += [arrival - moment for moment in written]
    assert len(found) == LATENCY_DELTAS
    found[0] += bench.asked_at - start
    return found


def test_added_latency(bench, loop, benchmark, record):
    client, upstream = "messages", "chat"
    bench.frames = streams.WRITERS[upstream]([STAMP] * LATENCY_DELTAS, "text", random.Random(0))
    ports = {"direct": bench.port} | {name: worker.port for name, worker in bench.present.items()}
    samples = {kind: {name: [] for name in ports} for kind in ("first delta", "later deltas")}

    def one_round():
        for name, port in ports.items():
            protocol, body = request_for(name, client, upstream, 0)
            loop.run(delays(bench, port, protocol, body))  # opens the connections
            for _ in range(LATENCY_STREAMS):
                first, *later = loop.run(delays(bench, port, protocol, body))
                samples["first delta"][name].append(first)
                samples["later deltas"][name] += later

    benchmark.pedantic(one_round, rounds=LATENCY_ROUNDS)
    if not benchmark.disabled:
        for kind, by_name in samples.items():
            for rank in (50, 99):
                at = {name: quantiles(s, n=100)[rank - 1] for name, s in by_name.items()}
                added = {name: at[name] - at["direct"] for name in bench.present}
                case = f"added latency, {kind}, p{rank}"
                record(case, dict.fromkeys(bench.workers) | added, unit="delta")
