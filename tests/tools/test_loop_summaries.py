"""A tool loop reports each request to `on_summary`, however its run ends."""

import anyio
import httpx
import pytest

from deltawire import TextDelta, Upstream, Usage
from deltawire.requests import Message, Request
from deltawire.testing import HttpError, ScriptedModel, Turn, encode_turn
from deltawire.tools import Outcome, Toolbox, ToolLoop
from tests.support.gemini import ALL_PROTOCOLS

ASK = Request("m", [Message("user", "What time is it?")])
CALL = Turn(calls=[("clock", {})], usage=Usage(input_tokens=10, output_tokens=3))
ANSWER = Turn(["It is ", "noon."], usage=Usage(input_tokens=20, output_tokens=5))


def loop_on(client, protocol="messages"):
    box = Toolbox()
    box.add(lambda: "noon", {"type": "object"}, name="clock", read_only=True)
    upstream = Upstream("http://model.test", protocol)
    return ToolLoop(box, upstream, client=client, max_retry_wait=0)


def streaming(body):
    return httpx.Response(200, headers={"content-type": "text/event-stream"}, content=body)


def unfinished_answer():
    whole = encode_turn(ANSWER, "messages")
    return whole[: whole.index(b"event: content_block_stop")]


@pytest.mark.parametrize("protocol", ALL_PROTOCOLS)
def test_the_summaries_have_the_attempts_of_the_transcript(protocol):
    client, summaries = httpx.Client(transport=ScriptedModel(HttpError(503), CALL, ANSWER)), []
    transcript = loop_on(client, protocol).run(ASK, scope="s", on_summary=summaries.append)
    assert [summary.state for summary in summaries] == ["failed", "completed", "completed"]
    assert [each for summary in summaries for each in summary.attempts] == transcript.attempts


@pytest.mark.parametrize(
    ("last", "billed"),
    [(Outcome, [("completed", 10)]), (TextDelta, [("completed", 10), ("disconnected", 20)])],
)
def test_a_run_that_is_left_can_be_billed(last, billed):
    replies, summaries = iter([encode_turn(CALL, "messages"), unfinished_answer()]), []
    client = httpx.Client(transport=httpx.MockTransport(lambda _: streaming(iter([next(replies)]))))
    with loop_on(client).stream(ASK, scope="s", on_summary=summaries.append) as events:
        next(event for event in events if isinstance(event, last))
    assert [(summary.state, summary.usage.input_tokens) for summary in summaries] == billed


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
@pytest.mark.parametrize("is_cancelled", [False, True])
@pytest.mark.slow
def test_an_async_run_that_is_left_or_cancelled_can_be_billed(backend, is_cancelled):
    summaries = []

    async def stalling():
        yield unfinished_answer()
        await anyio.sleep_forever()

    async def keep(summary):
        await anyio.sleep(0)
        summaries.append(summary)

    async def main():
        client = httpx.AsyncClient(transport=httpx.MockTransport(lambda _: streaming(stalling())))
        with anyio.CancelScope() as scope:
            async with loop_on(client).astream(ASK, scope="s", on_summary=keep) as events:
                async for event in events:
                    if isinstance(event, TextDelta):
                        if not is_cancelled:
                            break
                        scope.cancel()

    anyio.run(main, backend=backend)
    (summary,) = summaries
    assert (summary.state, summary.attempts[0].usage.input_tokens) == ("disconnected", 20)


def test_a_blocking_run_refuses_an_async_function_before_it_sends():
    async def keep(summary):
        pass

    model = ScriptedModel(ANSWER)
    with pytest.raises(TypeError, match="on_summary"):
        loop_on(httpx.Client(transport=model)).run(ASK, scope="s", on_summary=keep)
    assert not model.requests
