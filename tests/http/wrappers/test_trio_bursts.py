"""On Trio, a read that follows a burst starts with no cancel scope, and still ends on time."""

import asyncio
import threading
import time
from contextlib import suppress
from math import inf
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


@pytest.fixture(autouse=True)
def _every_read_is_quick(monkeypatch):
    """A busy machine must not decide which kind of read is tested."""
    monkeypatch.setattr(trio_reads, "QUICK_SECONDS", inf)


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


async def in_one_thread_after_another():
    while True:
        await trio.to_thread.run_sync(time.sleep, 0.01)


async def starting_a_task():
    async def serve(task_status):
        await trio.sleep(0.01)
        task_status.started()
        await trio.sleep_forever()

    async with trio.open_nursery() as nursery:
        await nursery.start(serve)


STALLS = [trio.sleep_forever, in_a_nursery, beside_a_task, in_its_own_scope, polling]
STALLS += [retrying, in_a_thread, in_one_thread_after_another, starting_a_task]
each_stall = pytest.mark.parametrize("stall", STALLS)


def run(function, clock=None):
    async def bounded():
        with trio.fail_after(5000 if clock else 10):
            return await function()

    return trio.run(bounded, clock=clock)


def jumping_clock():
    return trio.testing.MockClock(autojump_threshold=0)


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
    assert scopes.call_count == trio_reads.BURST_READS


@each_stall
@pytest.mark.parametrize("can_move_scopes", [True, False])
@pytest.mark.parametrize("limit", ["idle_timeout", "total_timeout"])
def test_a_stall_after_a_burst_times_out(monkeypatch, stall, limit, can_move_scopes):
    monkeypatch.setattr(trio_reads, "CAN_MOVE_SCOPES", can_move_scopes)
    result = disconnection(after_a_burst(stall), **{limit: 0.2})
    assert (result.error.code, result.text) == (limit, "Grüße" * BURST)


def test_many_short_waits_count_as_one_silence_on_a_tests_clock():
    clock = jumping_clock()
    result = disconnection(after_a_burst(lambda: polling(7)), clock)
    assert result.error.code == "idle_timeout"
    assert clock.current_time() == pytest.approx(300)


def test_a_source_that_swallows_the_cancellation_has_not_completed():
    async def frames():
        for frame in [TEXT] * BURST:
            yield frame
        with suppress(trio.Cancelled):
            await trio.sleep_forever()

    assert disconnection(frames(), jumping_clock()).text == "Grüße" * BURST


def test_a_source_is_cancelled_only_outside_its_shields():
    seen = []

    async def stall():
        with trio.move_on_after(2000):
            with trio.CancelScope(shield=True):
                await trio.sleep(400)
                seen.append("shielded")
            try:
                await trio.sleep_forever()
            except trio.Cancelled:
                with trio.CancelScope(shield=True):
                    await trio.sleep(400)
                    seen.append("cleaned up")
                raise

    assert disconnection(after_a_burst(stall), jumping_clock()).error.code == "idle_timeout"
    assert seen == ["shielded", "cleaned up"]


@pytest.mark.parametrize("checkpoints", [1, 2, 3])
def test_a_source_that_polls_is_not_left_holding_a_lock(checkpoints):
    lock, clock = trio.Lock(), trio.testing.MockClock()

    async def poll():
        for _ in range(checkpoints):
            await trio.lowlevel.checkpoint()
        while True:
            async with lock:
                clock.jump(100)

    assert disconnection(after_a_burst(poll), clock).error.code == "idle_timeout"
    assert not lock.locked()


def test_ctrl_c_is_not_taken_for_the_timeout():
    async def interrupted():
        try:
            await trio.sleep_forever()
        finally:
            raise KeyboardInterrupt

    async def stall():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(interrupted)

    with pytest.raises(BaseExceptionGroup) as raised:
        run(lambda: deltawire.acollect(after_a_burst(stall), "chat"), jumping_clock())
    assert raised.group_contains(KeyboardInterrupt)


def test_a_source_that_awaits_asyncio_is_told_so():
    async def wait():
        with trio.CancelScope(), pytest.raises(TypeError, match="asyncio"):
            await asyncio.sleep(0)

    assert run(lambda: deltawire.acollect(after_a_burst(wait), "chat")).state == "completed"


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


def test_the_installed_trio_can_move_scopes():
    assert trio_reads.CAN_MOVE_SCOPES
