"""On Trio, a read that follows a burst starts with no cancel scope, and still ends on time."""

import threading
from contextlib import suppress
from unittest.mock import patch

import httpx
import pytest
import trio
import trio.testing

import deltawire
from deltawire import StreamDisconnected
from deltawire._http import trio_reads
from tests.http.wrappers.turns import FRAMES, TEXT
from tests.support.loopback import Loopback, Reply

BURST = 50


async def after_a_burst(wait):
    for _ in range(BURST):
        yield TEXT
    await wait()
    for frame in FRAMES:
        yield frame


async def in_a_nursery():
    async with trio.open_nursery() as nursery:
        nursery.start_soon(trio.sleep_forever)


async def beside_a_task():
    async with trio.open_nursery() as nursery:
        nursery.start_soon(trio.sleep_forever)
        await trio.sleep_forever()


async def in_its_own_scope():
    with trio.move_on_after(60):
        await trio.Event().wait()


async def polling(seconds=0):
    while True:
        await trio.sleep(seconds)


async def retrying():
    while True:
        with suppress(Exception):
            await trio.sleep_forever()


async def in_a_thread():
    released = threading.Event()
    try:
        await trio.to_thread.run_sync(released.wait, abandon_on_cancel=True)
    finally:
        released.set()


STALLS = [trio.sleep_forever, in_a_nursery, beside_a_task, in_its_own_scope, polling]
STALLS += [retrying, in_a_thread]
each_stall = pytest.mark.parametrize("stall", STALLS)


def run(function, clock=None):
    async def bounded():
        with trio.fail_after(5000 if clock else 10):
            return await function()

    return trio.run(bounded, clock=clock)


def disconnection(source, clock=None, **timeouts):
    with pytest.raises(StreamDisconnected) as raised:
        run(lambda: deltawire.acollect(source, "chat", **timeouts), clock)
    return raised.value.result


def test_a_burst_opens_few_scopes():
    async def frames():
        for frame in [TEXT] * 2000 + FRAMES:
            yield frame

    with patch.object(trio_reads, "CancelScope", wraps=trio.CancelScope) as scopes:
        result = run(lambda: deltawire.acollect(frames(), "chat"))
    assert result.text == "Grüße" * 2001
    assert scopes.call_count < 200


@each_stall
@pytest.mark.parametrize("knows_traps", [True, False])
@pytest.mark.parametrize("limit", ["idle_timeout", "total_timeout"])
def test_a_stall_after_a_burst_times_out(monkeypatch, stall, limit, knows_traps):
    monkeypatch.setattr(trio_reads, "KNOWS_TRAPS", knows_traps)
    result = disconnection(after_a_burst(stall), **{limit: 0.2})
    assert (result.error.code, result.text) == (limit, "Grüße" * BURST)


def test_many_short_waits_count_as_one_silence_on_a_tests_clock():
    clock = trio.testing.MockClock(autojump_threshold=0)
    result = disconnection(after_a_burst(lambda: polling(7)), clock)
    assert result.error.code == "idle_timeout"
    assert clock.current_time() == pytest.approx(300)


def test_a_source_that_swallows_the_interruption_has_not_ended():
    async def frames():
        for frame in [TEXT] * BURST:
            yield frame
        try:
            await trio.sleep_forever()
        except BaseException:
            return

    assert disconnection(frames(), idle_timeout=0.05).error.code == "idle_timeout"


def test_a_source_may_wait_as_it_cleans_up():
    cleaned = []

    async def stall():
        try:
            await trio.sleep_forever()
        finally:
            with trio.CancelScope(shield=True):
                await trio.sleep(0.01)
                cleaned.append(True)

    assert disconnection(after_a_burst(stall), idle_timeout=0.05).error.code == "idle_timeout"
    assert cleaned


def test_a_read_gets_what_it_waited_for():
    got = []

    async def wait():
        send, receive = trio.open_memory_channel(0)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(send.send, "value")
            got.append(await receive.receive())
        with trio.move_on_after(0.01) as own:
            await trio.sleep_forever()
        got.append(own.cancelled_caught)
        with pytest.raises(ZeroDivisionError):
            await trio.to_thread.run_sync(divmod, 1, 0)

    result = run(lambda: deltawire.acollect(after_a_burst(wait), "chat"))
    assert (got, result.state) == (["value", True], "completed")


@each_stall
def test_the_callers_cancellation_passes(stall):
    async def read():
        stream = deltawire.astream(after_a_burst(stall), "chat")
        with trio.move_on_after(0.05) as scope:
            async for _ in stream:
                pass
        return scope.cancelled_caught, stream.result.state

    assert run(read) == (True, "disconnected")


@each_stall
def test_another_task_can_close_the_stream(stall):
    async def close_soon(stream):
        await trio.sleep(0.05)
        await stream.aclose()

    async def read():
        stream = deltawire.astream(after_a_burst(stall), "chat")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(close_soon, stream)
            with pytest.raises(StreamDisconnected):
                async for _ in stream:
                    pass
        return stream.result.text

    assert run(read) == "Grüße" * BURST


@pytest.mark.filterwarnings("ignore:Async generator 'http:ResourceWarning")
def test_a_server_that_stalls_after_a_burst_is_hung_up_on():
    body = b"%x\r\n%b\r\n" % (len(TEXT), TEXT) * BURST
    stalled = Reply(body, headers={"transfer-encoding": "chunked"}, framing=None, end="stall")

    async def read():
        async with httpx.AsyncClient(limits=httpx.Limits(max_connections=1)) as client:
            with pytest.raises(StreamDisconnected, match="nothing arrived"):
                await deltawire.acollect(client.stream("POST", server.url), idle_timeout=0.3)
            assert server.all_closed()
            return await deltawire.acollect(client.stream("POST", server.url))

    with Loopback(stalled, Reply(FRAMES)) as server:
        assert run(read).state == "completed"


def test_the_installed_trio_has_the_traps_that_are_known():
    assert trio_reads.KNOWS_TRAPS
