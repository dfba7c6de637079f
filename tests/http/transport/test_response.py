"""A streamed response of the transport's behaves as its library's own does, however it is read."""

import copy
import pickle
from contextlib import aclosing

import anyio
import httpx
import httpx2
import pytest

from deltawire import Transport, Upstream
from tests.support import frames
from tests.support.harness import question, says
from tests.support.loopback import Loopback, Reply

REPLY = says("chat", "One", "two", "three")
ASKED = question("chat") | {"stream": True}

pytestmark = pytest.mark.parametrize("library", [httpx, httpx2])


def read_twice(response):
    list(response.iter_bytes())
    return list(response.iter_bytes())


def read_ahead_of_an_iterator(response):
    pieces = response.iter_bytes()
    response.read()
    return list(pieces)


def read_after_closing(response):
    response.close()
    return list(response.iter_bytes())


def read_through_a_wrapper(response):
    inner = response.stream

    class Upper(type(inner).__mro__[-2]):
        def __iter__(self):
            return map(bytes.upper, inner)

        def close(self):
            inner.close()

    response.stream = Upper()
    return list(response.iter_bytes())


async def alist(pieces):
    return [piece async for piece in pieces]


async def aread_twice(response):
    await alist(response.aiter_bytes())
    return await alist(response.aiter_bytes())


async def aread_again(response):
    await response.aread()
    return await alist(response.aiter_bytes())


async def aread_blocking(response):
    return list(response.iter_bytes())


READS = {
    "bytes": lambda response: list(response.iter_bytes()),
    "sized": lambda response: list(response.iter_bytes(7)),
    "raw": lambda response: list(response.iter_raw()),
    "lines": lambda response: list(response.iter_lines()),
    "whole": lambda response: (response.read(), response.text, list(response.iter_bytes())),
    "async": lambda response: anyio.run(alist, response.aiter_bytes()),
    "twice": read_twice,
    "ahead": read_ahead_of_an_iterator,
    "closed": read_after_closing,
    "wrapped": read_through_a_wrapper,
}
ASYNC_READS = {
    "bytes": lambda response: alist(response.aiter_bytes()),
    "sized": lambda response: alist(response.aiter_bytes(7)),
    "lines": lambda response: alist(response.aiter_lines()),
    "twice": aread_twice,
    "again": aread_again,
    "blocking": aread_blocking,
}


def state_of(response, outcome):
    if isinstance(outcome, Exception):
        return type(outcome), response.is_stream_consumed
    assert response.elapsed.total_seconds() > 0
    return outcome, response.is_stream_consumed, response.is_closed, response.num_bytes_downloaded


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_each_way_of_reading_gives_what_it_does_without_the_transport(library, read):
    def observe(transport):
        client = library.Client(transport=transport)
        with client, client.stream("POST", url, json=ASKED) as response:
            try:
                return state_of(response, read(response))
            except RuntimeError as error:
                return state_of(response, error)

    with Loopback(Reply(frames(REPLY))) as server:
        url = f"{server.url}/v1/chat/completions"
        ours, theirs = observe(Transport()), observe(None)
    assert joined(ours) == joined(theirs)


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
@pytest.mark.parametrize("read", ASYNC_READS.values(), ids=ASYNC_READS)
def test_so_does_each_async_way(library, read, backend):
    async def observe(transport):
        client = library.AsyncClient(transport=transport)
        async with client, client.stream("POST", url, json=ASKED) as response:
            try:
                return state_of(response, await read(response))
            except RuntimeError as error:
                return state_of(response, error)

    with Loopback(Reply(frames(REPLY))) as server:
        url = f"{server.url}/v1/chat/completions"
        ours, theirs = (anyio.run(observe, each, backend=backend) for each in (Transport(), None))
    assert joined(ours) == joined(theirs)


def joined(state):
    """The frames that only the ending can prove come in one piece, so whole frames are joined."""
    outcome, *rest = state
    if isinstance(outcome, list) and isinstance(outcome[0], bytes):
        assert all(outcome)
        if all(piece.endswith(b"\n\n") for piece in outcome):
            return b"".join(outcome), *rest
    return state


@pytest.mark.parametrize("is_routed", [False, True])
@pytest.mark.parametrize("end", ["finish", "close"])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_cut_raises_an_error_that_has_the_clients_request(library, is_routed, end, is_async):
    async def aread():
        async with library.AsyncClient(transport=transport) as client:
            await client.send(request)

    with Loopback(Reply(frames(REPLY)[:3], end=end)) as server:
        transport = Transport(*[Upstream(server.url, "chat")] * is_routed)
        request = library.Request("POST", f"{server.url}/v1/chat/completions", json=ASKED)
        with pytest.raises(library.RequestError) as raised, transport:
            anyio.run(aread) if is_async else library.Client(transport=transport).send(request)
    assert raised.value.request is request


def test_a_reader_that_leaves_its_iterator_hangs_up(library):
    async def leave():
        async with library.AsyncClient(transport=Transport()) as client:
            response = await client.send(request, stream=True)
            async with aclosing(response.aiter_bytes()) as pieces:
                await anext(pieces)
            assert response.is_closed
            assert await anyio.to_thread.run_sync(server.all_closed)

    with Loopback(Reply(frames(REPLY)[:3], end="stall")) as server:
        request = library.Request("POST", f"{server.url}/v1/chat/completions", json=ASKED)
        anyio.run(leave)
        with library.Client(transport=Transport()) as client:
            response = client.send(request, stream=True)
            next(response.iter_bytes())
            assert response.is_closed
            assert server.all_closed()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_copy_is_a_plain_response(library, clone):
    with Loopback(Reply(frames(REPLY))) as server, library.Client(transport=Transport()) as client:
        copied = clone(client.post(f"{server.url}/v1/chat/completions", json=ASKED))
    assert (type(copied), copied.status_code, copied.content) == (library.Response, 200, REPLY)
