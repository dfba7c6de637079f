"""What `Transport` adds to an SDK's own cost, over a socket."""

import asyncio
import json
from contextlib import contextmanager
from functools import partial
from itertools import count

import pytest

from benchmarks.growing import MANY_ROUNDS, conversation, paired_medians, per_turn_each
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


async def aread(sdk, protocol, **fields):
    async for _ in await create(sdk, protocol, stream=True, **fields):
        pass


@contextmanager
def readers(client, upstream, deltas, is_async):
    """Give for each contender a function that reads one reply, and one that frees the requests.

    The SDK alone reads the very frames that the transport would hand it.
    """
    sent = turn(upstream or client, deltas=deltas)
    received = frames(translate(upstream, client, b"".join(sent))[0]) if upstream else sent
    with serving(sent) as server, serving(received) as own, asyncio.Runner() as runner:
        sdks = {
            "deltawire": through(client, server, upstream, is_async),
            "SDK alone": client_for(client, None, own.url, is_async),
        }

        def run(sdk, body=None):
            if is_async:
                return runner.run(aread(sdk, client, extra_body=body))
            return read(sdk, client, extra_body=body)

        def forget():
            server.requests.clear()
            own.requests.clear()

        yield {name: partial(run, sdk) for name, sdk in sdks.items()}, forget
        for sdk in sdks.values():
            runner.run(sdk.close()) if is_async else sdk.close()


def case(client, upstream, work, is_async):
    way = f"{upstream} to {client}" if upstream else f"guarding {client}"
    return f"{way}, {work}{', async' if is_async else ''}"


@pytest.mark.parametrize(("client", "upstream"), WAYS)
@pytest.mark.parametrize(("deltas", "is_async"), [(1000, False), (1000, True), (20, False)])
def test_transport(compare, client, upstream, deltas, is_async):
    with readers(client, upstream, deltas, is_async) as (timed, _):
        name = case(client, upstream, f"{deltas} deltas", is_async)
        compare(name, timed, unit="stream", targets=TARGET)


@pytest.mark.parametrize(("client", "upstream"), WAYS)
@pytest.mark.parametrize("is_async", [False, True])
def test_agents_turn(benchmark, record, client, upstream, is_async):
    """The history goes in `extra_body`, which the SDK only serialises. That is its fastest way."""
    rounds, seeds = [], count()
    with readers(client, upstream, 200, is_async) as (timed, forget):

        def one_round():
            bodies = [*map(json.loads, conversation(client, 600_000, next(seeds)))]
            rounds.append(per_turn_each([*timed.values()], bodies))
            forget()

        benchmark.pedantic(one_round, rounds=MANY_ROUNDS)
    if not benchmark.disabled:
        costs = paired_medians(dict(zip(timed, zip(*rounds, strict=True), strict=True)))
        name = case(client, upstream, "next turn of 600 KB, 200 deltas", is_async)
        record(name, costs, "turn", {"SDK alone": 1 / 1.15})
