"""What the wrappers add to the bare decoder, what a user sees over a socket, and import time."""

import asyncio
import statistics
import subprocess
import sys
import time
from functools import partial
from itertools import product

import anthropic
import httpx
import httpx_sse
import openai
import orjson
import pytest
import trio

import deltawire
from benchmarks.hand_loop import hand_loop
from tests.support import PROTOCOLS
from tests.support.loopback import Loopback, Reply
from tests.support.streams import turn

MAX_ADDED_SECONDS = 0.5e-6
ROUNDS = 31
ASK = {"model": "m", "messages": [{"role": "user", "content": "hi"}], "stream": True}

each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)


@pytest.fixture
def run():
    with asyncio.Runner() as runner:
        yield lambda function, *arguments: runner.run(function(*arguments))


async def arriving(frames):
    for frame in frames:
        yield frame


def bare(frames, protocol, keep_text):
    decoder = deltawire.Decoder(protocol, keep_text=keep_text)
    for frame in frames:
        for _ in decoder.feed(frame):
            pass
    decoder.close()


async def abare(frames, protocol, keep_text):
    decoder = deltawire.Decoder(protocol, keep_text=keep_text)
    async for frame in arriving(frames):
        for _ in decoder.feed(frame):
            pass
    decoder.close()


async def ahand_loop(frames, protocol):
    hand_loop(protocol, [frame async for frame in arriving(frames)])


def drain(wrap, source, protocol):
    with wrap(source, protocol) as items:
        for _ in items:
            pass


async def adrain(wrap, source, protocol):
    async with wrap(source, protocol) as items:
        async for _ in items:
            pass


def contenders(name, protocol, run):
    frames, wrap, keep_text = turn(protocol), getattr(deltawire, name), "tap" not in name
    if name.startswith("a"):
        return {
            "deltawire": lambda: run(adrain, wrap, arriving(frames), protocol),
            "bare Decoder": partial(run, abare, frames, protocol, keep_text),
            "hand loop": partial(run, ahand_loop, frames, protocol),
        }
    return {
        "deltawire": partial(drain, wrap, frames, protocol),
        "bare Decoder": partial(bare, frames, protocol, keep_text),
        "hand loop": partial(hand_loop, protocol, frames),
    }


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


@pytest.mark.parametrize(
    ("name", "protocol"),
    [
        *product(["stream", "tap", "astream", "atap"], PROTOCOLS),
        ("astream on Trio", "chat"),
    ],
)
def test_in_memory(compare, record, benchmark, run, name, protocol):
    timed = contenders(name.split()[0], protocol, trio.run if "Trio" in name else run)
    count = len(turn(protocol))
    compare(f"{name}, {protocol}", timed, units=count)
    if not benchmark.disabled:
        gaps = [seconds(timed["deltawire"]) - seconds(timed["bare Decoder"]) for _ in range(ROUNDS)]
        costs = {"deltawire": statistics.median(gaps) / count, "budget": MAX_ADDED_SECONDS}
        record(f"{name}, {protocol}: added to Decoder", costs, "frame", {"budget": 1.0})


@pytest.fixture
def url(protocol):
    # Each frame is an HTTP chunk, as on the real wire. One write keeps the server's cost out.
    body = b"".join(b"%x\r\n%b\r\n" % (len(frame), frame) for frame in [*turn(protocol), b""])
    with Loopback(Reply(body, headers={"transfer-encoding": "chunked"}, framing=None)) as server:
        yield server.url


def sdk_request(protocol, url, is_async):
    options = {"base_url": url, "api_key": "none"}
    if protocol == "messages":
        client = (anthropic.AsyncAnthropic if is_async else anthropic.Anthropic)(**options)
        return client, partial(client.messages.create, max_tokens=4000, **ASK)
    client = (openai.AsyncOpenAI if is_async else openai.OpenAI)(**options)
    if protocol == "chat":
        return client, partial(client.chat.completions.create, **ASK)
    return client, partial(client.responses.create, model="m", input="hi", stream=True)


@each_protocol
def test_over_a_socket(compare, protocol, url):
    sdk, create = sdk_request(protocol, url, is_async=False)

    def ours():
        drain(deltawire.stream, client.stream("POST", url), protocol)

    def with_httpx_sse():
        with httpx_sse.connect_sse(client, "POST", url) as source:
            for event in source.iter_sse():
                if event.data != "[DONE]":
                    orjson.loads(event.data)

    def with_sdk():
        for _ in create():
            pass

    def bytes_only():
        with client.stream("POST", url) as response:
            for _ in response.iter_bytes():
                pass

    with httpx.Client() as client, sdk:
        timed = {
            "deltawire": ours,
            "httpx-sse + orjson": with_httpx_sse,
            "official SDK": with_sdk,
            "httpx, no decoding": bytes_only,
        }
        compare(f"stream on httpx over a socket, {protocol}", timed, units=len(turn(protocol)))


@each_protocol
def test_over_a_socket_async(compare, run, protocol, url):
    client = httpx.AsyncClient()
    sdk, create = sdk_request(protocol, url, is_async=True)

    async def ours():
        await adrain(deltawire.astream, client.stream("POST", url), protocol)

    async def with_httpx_sse():
        async with httpx_sse.aconnect_sse(client, "POST", url) as source:
            async for event in source.aiter_sse():
                if event.data != "[DONE]":
                    orjson.loads(event.data)

    async def with_sdk():
        async for _ in await create():
            pass

    async def bytes_only():
        async with client.stream("POST", url) as response:
            async for _ in response.aiter_bytes():
                pass

    timed = {
        "deltawire": partial(run, ours),
        "httpx-sse + orjson": partial(run, with_httpx_sse),
        "official SDK": partial(run, with_sdk),
        "httpx, no decoding": partial(run, bytes_only),
    }
    compare(f"astream on httpx over a socket, {protocol}", timed, units=len(turn(protocol)))
    run(client.aclose)
    run(sdk.close)


def import_seconds(module):
    code = f"from time import perf_counter as now; t = now(); import {module}; print(now() - t)"
    return float(subprocess.check_output([sys.executable, "-c", code]))


def test_import(benchmark, record):
    samples = {"deltawire": [], "orjson": []}

    def one_round():
        for module, times in samples.items():
            times.append(import_seconds(module))

    benchmark.pedantic(one_round, rounds=ROUNDS)
    if not benchmark.disabled:
        costs = {module: statistics.median(times) for module, times in samples.items()}
        record("import in a new process", costs, "import", {"orjson": 0.5})
