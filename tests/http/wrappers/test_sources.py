"""Sources other than a client's live response, and the life of a stream object."""

import asyncio
import gzip
import io
import os
import tracemalloc
import urllib.request
import zlib
from collections.abc import AsyncIterator
from functools import partial

import anyio
import httpx
import openai
import pytest
import requests

import deltawire
from deltawire import StreamDisconnected, StreamError, TextDelta
from tests.http.wrappers.turns import CALL_START, DONE, FINISH, FRAMES, TEXT, WHOLE
from tests.support import QUIRKS, decode, frames, label
from tests.support.loopback import Loopback, Reply

either_loop = pytest.mark.parametrize("loop", ["asyncio", "trio"])

SOURCES = {
    "bytes": lambda: WHOLE,
    "list": lambda: FRAMES,
    "buffers": lambda: [bytearray(TEXT), b"", memoryview(WHOLE[len(TEXT) :])],
    "generator": lambda: (frame for frame in FRAMES),
    "file": lambda: io.BytesIO(WHOLE),
}


def acollect(source, loop="asyncio", **options):
    return anyio.run(partial(deltawire.acollect, source, **options), backend=loop)


async def arriving(*steps):
    for step in steps:
        if isinstance(step, bytes):
            yield step
        else:
            await anyio.sleep(step)


@pytest.mark.parametrize("kind", SOURCES)
@pytest.mark.parametrize("collect", [deltawire.collect, acollect, partial(acollect, loop="trio")])
def test_plain_sources(kind, collect):
    assert collect(SOURCES[kind]()).tool_calls[0].arguments == {"order": "A-17"}


@pytest.mark.parametrize("path", QUIRKS, ids=label)
def test_the_wrappers_agree_with_the_decoder(path):
    chunks, protocol = frames(path.read_bytes()), path.parent.name
    events, result = decode(protocol, chunks)

    async def drain(wrap):
        items, state = [], "completed"
        try:
            if wrap in (deltawire.stream, deltawire.tap):
                items.extend(wrap(chunks, protocol))
            else:
                async for item in wrap(arriving(*chunks), protocol):
                    items.append(item)
        except StreamError as error:
            state = error.result.state
        return items, state

    for wrap in (deltawire.stream, deltawire.astream):
        assert anyio.run(drain, wrap) == (events, result.state)
    for wrap in (deltawire.tap, deltawire.atap):
        passed, state = anyio.run(drain, wrap)
        assert (b"".join(passed), state) == (path.read_bytes(), result.state)


def test_a_pipe_is_read_as_bytes_arrive_and_is_left_open():
    reading, writing = os.pipe()
    with open(reading, "rb") as pipe, open(writing, "wb", buffering=0) as writer:
        writer.write(TEXT)
        with deltawire.stream(pipe) as events:
            assert next(event for event in events if isinstance(event, TextDelta)).text == "Grüße"
            writer.write(WHOLE[len(TEXT) :])
            assert list(events)[-1].state == "completed"
        assert not pipe.closed


@either_loop
def test_an_async_file(loop, tmp_path):
    (tmp_path / "turn.sse").write_bytes(WHOLE)

    async def read():
        async with await anyio.open_file(tmp_path / "turn.sse", "rb") as file:
            return await deltawire.acollect(file)

    assert anyio.run(read, backend=loop).text == "Grüße"


def test_responses_that_were_read_in_full():
    with Loopback(Reply(FRAMES, encoding="gzip")) as server:
        for response in (httpx.post(server.url), requests.post(server.url)):
            assert deltawire.collect(response).text == "Grüße"
        assert acollect(httpx.post(server.url)).text == "Grüße"
    assert deltawire.collect(httpx.Response(200, content=WHOLE)).text == "Grüße"


@pytest.mark.parametrize("fetch", [httpx.post, requests.post, urllib.request.urlopen])
def test_no_other_client_hides_a_missing_trailer(fetch):
    unfinished = WHOLE[: WHOLE.rindex(b"data: [DONE]")]
    bodies = gzip.compress(unfinished)[:-8], gzip.compress(WHOLE)
    with Loopback(
        *[Reply(body, headers={"content-encoding": "gzip"}) for body in bodies]
    ) as server:
        with pytest.raises(deltawire.StreamDisconnected):
            deltawire.collect(fetch(server.url))
        assert deltawire.collect(fetch(server.url)).text == "Grüße"


def test_the_standard_library_does_not_hide_a_short_body():
    reply = Reply(WHOLE[: WHOLE.rindex(b"data: [DONE]")], framing="length", end="close")
    with Loopback(reply) as server, pytest.raises(deltawire.StreamDisconnected):
        deltawire.collect(urllib.request.urlopen(server.url))


def test_the_standard_librarys_response_and_an_sdks_stream():
    with Loopback(Reply(FRAMES)) as server:
        response = urllib.request.urlopen(server.url)
        assert deltawire.collect(response).text == "Grüße"
        assert response.closed
        with openai.OpenAI(base_url=server.url, api_key="test") as client:
            chunks = client.chat.completions.create(model="m", messages=[], stream=True)
            assert deltawire.collect(chunks).text == "Grüße"


def encoded(encoding, *chunks):
    return httpx.Response(200, headers={"content-encoding": encoding}, content=iter(chunks))


def test_gzip_in_several_members_and_deflate_without_a_header():
    members = gzip.compress(TEXT) + gzip.compress(WHOLE[len(TEXT) :])
    assert b"".join(deltawire.tap(encoded("gzip", members[:1], members[1:]))) == WHOLE
    assert b"".join(deltawire.tap(encoded("deflate", zlib.compress(WHOLE, wbits=-15)))) == WHOLE


def test_a_small_compressed_chunk_is_expanded_piece_by_piece():
    body = b": padding\n\n" * 500_000 + WHOLE
    passed = list(deltawire.tap(encoded("gzip", gzip.compress(body))))
    assert b"".join(passed) == body
    assert max(map(len, passed)) <= 65536


@pytest.mark.parametrize(
    ("wrap", "source", "advice"),
    [
        (deltawire.stream, "data: {}", "binary mode"),
        (deltawire.astream, io.StringIO(), "binary mode"),
        (deltawire.stream, 7, "cannot read a stream from int"),
        (deltawire.stream, arriving(), "use astream"),
        (deltawire.stream, httpx.Response(200, content=arriving()), "use astream"),
        (deltawire.astream, httpx.Response(200, content=iter([])), "use stream"),
        (deltawire.collect, ["data: {}"], "bytes"),
        (partial(deltawire.stream, keep_txt=True), [], "keep_txt"),
    ],
)
def test_a_callers_mistake_is_no_disconnect(wrap, source, advice):
    with pytest.raises(TypeError, match=advice):
        wrap(source)


def test_a_deadline_must_be_positive():
    with pytest.raises(ValueError, match="idle_timeout"):
        deltawire.astream([], idle_timeout=0)


def test_a_request_that_gets_no_response_raises_the_clients_error():
    summaries = []
    with (
        Loopback(Reply(status=None, end="close")) as server,
        httpx.Client() as client,
        pytest.raises(httpx.RemoteProtocolError),
    ):
        deltawire.collect(client.stream("POST", server.url), on_summary=summaries.append)
    assert [summary.state for summary in summaries] == ["disconnected"]


def test_a_stream_that_did_not_complete_never_reads_as_finished():
    with deltawire.stream([TEXT, CALL_START]) as events:
        next(events)
    for _ in range(2):
        with pytest.raises(StreamDisconnected):
            list(events)


def test_dropping_a_stream_closes_its_source():
    source = (frame for frame in FRAMES)
    next(deltawire.stream(source))
    assert next(source, None) is None


def test_dropping_an_async_stream_closes_its_source():
    async def read():
        closed = asyncio.Event()
        chunks = deltawire.atap(arriving(TEXT, 60), on_summary=lambda _: closed.set())
        assert isinstance(chunks, AsyncIterator)
        await anext(chunks)
        del chunks
        await asyncio.wait_for(closed.wait(), 10)

    asyncio.run(read())


def test_a_taps_memory_does_not_grow_with_the_stream():
    def peak(count):
        tracemalloc.start()
        try:
            chunks = (TEXT if n < count else WHOLE for n in range(count + 1))
            assert sum(map(len, deltawire.tap(chunks))) == count * len(TEXT) + len(WHOLE)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(1_000) + 50_000 > peak(100_000)  # Other threads allocate too.


@either_loop
def test_a_slow_reader_is_not_an_idle_upstream(loop):
    async def read():
        async with deltawire.astream(arriving(TEXT, FINISH + DONE), idle_timeout=0.02) as events:
            async for _ in events:
                await anyio.sleep(0.03)
        return events.result

    assert anyio.run(read, backend=loop).state == "completed"


@either_loop
def test_each_chunk_restarts_the_idle_deadline(loop):
    steps = [TEXT, 0.02] * 30
    assert acollect(arriving(*steps, FINISH, DONE), loop, idle_timeout=0.5).text == "Grüße" * 30


@either_loop
def test_the_total_deadline_stops_a_source_that_never_waits(loop):
    async def pings():
        while True:
            yield b": ping\n\n"

    with pytest.raises(StreamDisconnected, match="total_timeout"):
        acollect(pings(), loop, total_timeout=0.02)


@either_loop
def test_another_task_can_close_a_stream(loop):
    async def read():
        events = deltawire.astream(arriving(TEXT, 60))

        async def stop():
            await anyio.wait_all_tasks_blocked()
            await events.aclose()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(stop)
            with pytest.raises(StreamDisconnected, match="closed_early"):
                async for _ in events:
                    pass
        return events.result.text

    assert anyio.run(read, backend=loop) == "Grüße"


def test_a_deadline_leaves_the_task_uncancelled():
    async def read():
        with pytest.raises(StreamDisconnected, match="idle_timeout"):
            await deltawire.acollect(arriving(TEXT, 60), idle_timeout=0.01)
        await asyncio.sleep(0.02)
        return asyncio.current_task().cancelling()

    assert asyncio.run(read()) == 0


def test_a_deadline_does_not_swallow_the_callers_cancellation():
    async def cancelled_twice():
        try:
            yield TEXT
            await asyncio.sleep(60)
        finally:
            asyncio.current_task().cancel()

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(deltawire.acollect(cancelled_twice(), idle_timeout=0.01))


def test_a_deadline_follows_reads_from_task_to_task():
    async def read():
        chunks = deltawire.atap(arriving(TEXT, 60), idle_timeout=0.02)
        assert await asyncio.ensure_future(anext(chunks)) == TEXT
        with pytest.raises(StreamDisconnected, match="idle_timeout"):
            await asyncio.ensure_future(anext(chunks))

    asyncio.run(read())


def test_reading_on_after_a_cancelled_read_is_a_disconnect():
    async def read():
        chunks = aiter(deltawire.atap(arriving(60, WHOLE)))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(chunks), 0.01)
        with pytest.raises(StreamDisconnected):
            await anext(chunks)

    asyncio.run(read())
