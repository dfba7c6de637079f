"""Both SDKs in all nine pairs, and in each protocol under a transport that only guards."""

import threading
from contextlib import suppress

import anthropic
import anyio
import openai
import pytest

from tests import support
from tests.http.transport.ways import every_way
from tests.support.harness import calls, model, says, up_to
from tests.support.loopback import Loopback, Reply, json_reply
from tests.support.sdk_clients import (
    SDK_ERRORS,
    SDK_KEY,
    create,
    streamed_text,
    text_of,
    through,
    whole_call,
    whole_text,
)

ERROR_FRAMES = {
    "chat": b'data: {"error":{"message":"it broke","type":"server_error"}}\n\ndata: [DONE]\n\n',
    "responses": b'event: response.failed\ndata: {"type":"response.failed","response":{"id":"r",'
    b'"status":"failed","output":[],"error":{"code":"server_error","message":"it broke"}}}\n\n',
    "messages": b'event: error\ndata: {"type":"error","error":'
    b'{"type":"api_error","message":"it broke"}}\n\n',
}


def halves(protocol):
    return up_to(says(protocol, "Hel", "lo"), "Hel")


@every_way
def test_streamed_and_whole_replies_arrive_over_one_connection(client, upstream):
    spoken, summaries = upstream or client, []
    hello, call = model(spoken, says(spoken, "Hel", "lo")), calls(spoken, "add", {"a": 1})
    with Loopback(hello, hello, model(spoken, call)) as server:
        with through(client, server, upstream, on_summary=summaries.append) as sdk:
            assert streamed_text(sdk, client) == "Hello"
            assert whole_text(client, create(sdk, client)) == "Hello"
            assert whole_call(client, create(sdk, client)) == ("add", {"a": 1})
        assert server.connections == 1
        assert server.all_closed()
    assert [(s.state, s.request_id) for s in summaries] == [("completed", "req_1")] * 3
    assert (SDK_KEY in str(server.requests[0].headers)) == (upstream is None)


@every_way
def test_the_async_clients_get_the_same(client, upstream):
    spoken = upstream or client

    async def main():
        async with through(client, server, upstream, is_async=True) as sdk:
            events = await create(sdk, client, stream=True)
            assert "".join([text_of(client, event) async for event in events]) == "Hello"
            assert whole_text(client, await create(sdk, client)) == "Hello"
            with pytest.raises(SDK_ERRORS):
                _ = [event async for event in await create(sdk, client, stream=True)]

    hello = model(spoken, says(spoken, "Hel", "lo"))
    with Loopback(hello, hello, Reply(halves(spoken)[0])) as server:
        anyio.run(main, backend="trio" if client == upstream else "asyncio")
        assert server.connections == 1
        assert server.all_closed()


@every_way
def test_a_stream_cut_anywhere_raises_in_the_sdk(client, upstream):
    frames = support.frames(calls(upstream or client, "add", {"a": 1}))
    # In Chat, a clean end after the finish reason completes the stream.
    whole = next(i for i, f in enumerate([*frames[:-1], b'tool_calls"}']) if b'tool_calls"}' in f)
    cuts = [Reply(frames[:count]) for count in range(whole + 1)]
    cuts += [Reply([*frames[:2], frames[2][:30]], end=end) for end in ("finish", "close", "reset")]
    summaries = []
    with (
        Loopback(*cuts) as server,
        through(client, server, upstream, on_summary=summaries.append) as sdk,
    ):
        for _ in cuts:
            with pytest.raises(SDK_ERRORS):
                streamed_text(sdk, client)
    assert [summary.state for summary in summaries] == ["disconnected"] * len(cuts)


@every_way
def test_an_error_event_raises_with_its_message(client, upstream):
    spoken = upstream or client
    with (
        Loopback(Reply([*halves(spoken)[0], ERROR_FRAMES[spoken]])) as server,
        pytest.raises(SDK_ERRORS) as caught,
    ):
        streamed_text(through(client, server, upstream), client)
    assert "it broke" in f"{caught.value} {caught.value.__cause__}"


@every_way
@pytest.mark.parametrize("stream", [True, False])
def test_an_error_status_becomes_the_sdks_own_class(client, upstream, stream):
    body = {"type": "error", "error": {"type": "rate_limit_error", "message": "slow down"}}
    with (
        Loopback(json_reply(body, 429, {"retry-after": "7"})) as server,
        pytest.raises((openai.RateLimitError, anthropic.RateLimitError)) as caught,
    ):
        create(through(client, server, upstream), client, stream=stream)
    assert "slow down" in str(caught.value)
    assert caught.value.response.headers["retry-after"] == "7"


@every_way
@pytest.mark.parametrize("stream", [True, False])
def test_an_error_under_a_status_of_200_raises(client, upstream, stream):
    with (
        Loopback(json_reply({"error": {"message": "it broke"}})) as server,
        pytest.raises(SDK_ERRORS) as caught,
    ):
        list(create(through(client, server, upstream), client, stream=stream))
    assert "it broke" in f"{caught.value} {caught.value.__cause__}"


@every_way
def test_text_is_not_held_for_the_rest_of_the_stream(client, upstream):
    (first, rest), seen = halves(upstream or client), threading.Event()
    with Loopback(Reply([*first, seen, *rest])) as server:
        texts = []
        for event in create(through(client, server, upstream), client, stream=True):
            texts.append(text_of(client, event))
            if "Hel" in texts:
                seen.set()
    assert "".join(texts) == "Hello"


@every_way
def test_leaving_a_stream_closes_the_upstream(client, upstream):
    summaries = []
    with Loopback(Reply(halves(upstream or client)[0], end="stall")) as server:
        sdk = through(client, server, upstream, on_summary=summaries.append)
        with create(sdk, client, stream=True) as events:
            next(events)
        assert server.all_closed()
        create(sdk, client, stream=True).close()
        assert server.all_closed()
    assert [(s.state, s.error_code) for s in summaries] == [("disconnected", "closed_early")] * 2


@every_way
@pytest.mark.parametrize("answered", [True, False])
def test_cancellation_closes_the_upstream(client, upstream, answered):
    summaries = []

    async def read(sdk):
        async for _ in await create(sdk, client, stream=True):
            pass

    async def main():
        sdk = through(client, server, upstream, is_async=True, on_summary=summaries.append)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(read, sdk)
            while not server.requests:
                await anyio.sleep(0.005)
            await anyio.sleep(0.02)
            tasks.cancel_scope.cancel()
        assert server.all_closed()

    first = halves(upstream or client)[0]
    with Loopback(Reply(first, 200 if answered else None, end="stall")) as server:
        anyio.run(main)
    assert [summary.error_code for summary in summaries] == ["closed_early"]


def test_another_task_can_close_a_stream_that_is_being_read():
    summaries = []

    async def read(events):
        with suppress(openai.APIError):
            async for _ in events:
                pass

    async def main():
        sdk = through("chat", server, "messages", is_async=True, on_summary=summaries.append)
        events = await create(sdk, "chat", stream=True)
        with anyio.fail_after(5):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(read, events)
                await anyio.sleep(0.05)
                await events.close()
        assert server.all_closed()

    with Loopback(Reply(halves("messages")[0], end="stall")) as server:
        anyio.run(main)
    assert [summary.state for summary in summaries] == ["disconnected"]
