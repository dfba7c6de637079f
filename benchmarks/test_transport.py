"""What `Transport` adds to an SDK's own cost, over a socket."""

import asyncio
import json
from functools import partial
from itertools import count
from statistics import median

import pytest

from benchmarks.growing import ROUNDS, conversation, per_turn_each
from tests.support import PROTOCOLS, frames, translate
from tests.support.loopback import Loopback, Reply
from tests.support.sdk_clients import client_for, create, through
from tests.support.streams import turn

TARGET = {"SDK alone": 1 / 1.1}
WAYS = [*[(protocol, None) for protocol in PROTOCOLS], ("chat", "messages"), ("messages", "chat")]


def serving(stream):
    # Each frame is an HTTP chunk, as on the real wire. One write keeps the server's cost out.
    body = b"".join(b"%x\r\n%b\r\n" % (len(frame), frame) for frame in [*stream, b""])
    return Loopback(Reply(body, headers={"transfer-encoding": "chunked"}, framing=None))


def read(sdk, protocol, **fields):
    for _ in create(sdk, protocol, stream=True, **fields):
        pass


async def aread(sdk, protocol):
    async for _ in await create(sdk, protocol, stream=True):
        pass


@pytest.mark.parametrize(("client", "upstream"), WAYS)
@pytest.mark.parametrize(("deltas", "is_async"), [(1000, False), (1000, True), (20, False)])
def test_transport(compare, client, upstream, deltas, is_async):
    """The SDK alone reads the very frames that the transport would hand it."""
    sent = turn(upstream or client, deltas=deltas)
    same = upstream in (None, client)
    received = sent if same else frames(translate(upstream, client, b"".join(sent))[0])
    with serving(sent) as server, serving(received) as own, asyncio.Runner() as runner:
        sdks = {
            "deltawire": through(client, server, upstream, is_async),
            "SDK alone": client_for(client, None, own.url, is_async),
        }
        run = (lambda sdk, protocol: runner.run(aread(sdk, protocol))) if is_async else read
        way = f"{upstream} to {client}" if upstream else f"guarding {client}"
        case = f"{way}, {deltas} deltas{', async' if is_async else ''}"
        timed = {name: partial(run, sdk, client) for name, sdk in sdks.items()}
        compare(case, timed, unit="stream", targets=TARGET)
        for sdk in sdks.values():
            runner.run(sdk.close()) if is_async else sdk.close()


@pytest.mark.parametrize(("client", "upstream"), WAYS)
def test_agents_turn(benchmark, record, client, upstream):
    """The history goes in `extra_body`, which the SDK only serialises. That is its fastest way."""
    sent = turn(upstream or client, deltas=200)
    received = frames(translate(upstream, client, b"".join(sent))[0]) if upstream else sent
    samples = {"deltawire": [], "SDK alone": []}
    with serving(sent) as server, serving(received) as own:
        sdks = through(client, server, upstream), client_for(client, None, own.url)
        seeds = count()

        def one_round():
            bodies = [*map(json.loads, conversation(client, 600_000, next(seeds)))]
            sends = [lambda b, sdk=sdk: read(sdk, client, extra_body=b) for sdk in sdks]
            for costs, cost in zip(samples.values(), per_turn_each(sends, bodies), strict=True):
                costs.append(cost)
            server.requests.clear()
            own.requests.clear()

        benchmark.pedantic(one_round, rounds=ROUNDS)
        for sdk in sdks:
            sdk.close()
    if not benchmark.disabled:
        way = f"{upstream} to {client}" if upstream else f"guarding {client}"
        costs = {name: median(own) for name, own in samples.items()}
        record(f"{way}, next turn of 600 KB, 200 deltas", costs, "turn", {"SDK alone": 1 / 1.15})
