"""An async `on_summary` is awaited or refused, by everything that takes one."""

import asyncio
from functools import partial

import anyio
import httpx
import httpx2
import pytest

import deltawire
from tests.support.harness import question, says, up_to
from tests.support.loopback import Loopback, Reply

HELLO = says("chat", "Hel", "lo")


class Recorder:
    def __init__(self):
        self.states = []

    async def __call__(self, summary):
        await anyio.sleep(0.001)
        self.states.append(summary.state)


FORMS = {
    "object": lambda recorder: recorder,
    "method": lambda recorder: recorder.__call__,
    "partial": lambda recorder: partial(recorder.__call__),
    "lambda": lambda recorder: lambda summary: recorder(summary),
}


async def by_transport(url, on_summary):
    async with httpx.AsyncClient(transport=deltawire.Transport(on_summary=on_summary)) as client:
        await client.post(f"{url}/v1/chat/completions", json=question("chat"))


async def by_wrapper(wrapper, url, on_summary):
    async with (
        httpx.AsyncClient(verify=False) as client,
        wrapper(client.stream("POST", url), on_summary=on_summary) as items,
    ):
        async for _ in items:
            pass


async def by_relay(url, on_summary):
    async def send(message):
        pass

    conversion = deltawire.convert_request(question("chat"), "chat", "chat")
    async with httpx.AsyncClient(verify=False) as client:
        response = deltawire.relay(client.stream("POST", url), conversion, on_summary=on_summary)
        await response({"type": "http"}, anyio.sleep_forever, send)


WAYS = [by_transport, partial(by_wrapper, deltawire.astream), partial(by_wrapper, deltawire.atap)]
every_async_way = pytest.mark.parametrize(
    ("way", "backend"),
    [(by_relay, "asyncio"), *((way, backend) for way in WAYS for backend in ("asyncio", "trio"))],
)


@every_async_way
def test_it_is_awaited(way, backend):
    recorder = Recorder()
    with Loopback(Reply(HELLO)) as server:
        for form in FORMS.values():
            anyio.run(way, server.url, form(recorder), backend=backend)
    assert recorder.states == ["completed"] * len(FORMS)


@every_async_way
def test_it_is_awaited_for_a_request_that_is_cancelled(way, backend):
    async def main():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(way, server.url, recorder)
            while not server.requests:
                await anyio.sleep(0.005)
            await anyio.sleep(0.02)
            tasks.cancel_scope.cancel()

    recorder = Recorder()
    with Loopback(Reply(up_to(HELLO, "Hel")[0], end="stall")) as server:
        anyio.run(main, backend=backend)
    assert len(recorder.states) == 1
    assert recorder.states != ["completed"]


@pytest.mark.parametrize("library", [httpx, httpx2])
@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_stream_that_is_left_open_as_its_loop_ends_has_a_summary(library, backend, caplog):
    async def leave():
        transport = deltawire.Transport(on_summary=summaries.append)
        request = library.Request("POST", url, json=question("chat"))
        response = await library.AsyncClient(transport=transport).send(request, stream=True)
        kept.append(pieces := response.aiter_bytes())
        await anext(pieces)

    summaries, kept = [], []
    with Loopback(Reply(up_to(HELLO, "Hel")[0], end="stall")) as server:
        url = f"{server.url}/v1/chat/completions"
        for _ in range(20):  # A loop closes its generators in no fixed order.
            anyio.run(leave, backend=backend)
        assert server.all_closed()
    assert [summary.state for summary in summaries] == ["disconnected"] * 20
    assert "didn't stop" not in caplog.text


@pytest.mark.parametrize("form", FORMS)
def test_blocking_code_refuses_it(form):
    on_summary = FORMS[form](Recorder())
    for wrapper in (deltawire.stream, deltawire.tap, deltawire.collect):
        with pytest.raises(TypeError, match="on_summary is async"):
            list(wrapper(HELLO, on_summary=on_summary))
    with Loopback(Reply(HELLO)) as server, pytest.raises(TypeError, match="on_summary is async"):
        client = httpx.Client(transport=deltawire.Transport(on_summary=on_summary))
        client.post(f"{server.url}/v1/chat/completions", json=question("chat"))
    assert len(server.requests) == (form == "lambda")


def test_a_task_that_it_returns_is_left_to_run():
    async def main():
        never = asyncio.get_running_loop().create_future()
        return (
            deltawire.collect(HELLO, on_summary=lambda summary: never).text,
            (await deltawire.acollect(HELLO, on_summary=lambda summary: never)).text,
        )

    assert asyncio.run(main()) == ("Hello", "Hello")


def test_what_is_no_function_is_refused_at_once():
    conversion = deltawire.convert_request(question("chat"), "chat", "chat")
    for make in (deltawire.Transport, partial(deltawire.relay, None, conversion)):
        with pytest.raises(TypeError, match="on_summary must be a function, not list"):
            make(on_summary=[])
