"""When the loop tells of an outcome, what it counts, and calls that were forced."""

import json
import threading

import anyio
import httpx2
import pytest

from deltawire.tools import LoopStopped, Outcome, Toolbox, ToolLoop
from tests.support import PROTOCOLS
from tests.support.harness import calls, question, says
from tests.support.loopback import PATIENCE, Loopback, Reply, json_reply

REQUIRED = {"chat": "required", "responses": "required", "messages": {"type": "any"}}
NAMED = {
    "chat": {"type": "function", "function": {"name": "read"}},
    "responses": {"type": "function", "name": "read"},
    "messages": {"type": "tool", "name": "read"},
}


def calling(*names):
    made = [{"id": name, "function": {"name": name, "arguments": "{}"}} for name in names]
    choice = {"message": {"tool_calls": made}, "finish_reason": "tool_calls"}
    return json_reply({"choices": [choice]})


def simple_box(ran):
    box = Toolbox()
    for name in ("read", "other"):
        box.add(lambda name=name: ran.append(name), {}, name=name, read_only=True)
    return box


@pytest.mark.parametrize("backend", [None, "asyncio", "trio"])
def test_each_outcome_comes_before_a_slower_call_ends(tmp_path, backend):
    seen = {name: threading.Event() for name in ("quick", "slow", "first", "second")}
    events = []

    def note(event):
        events.append(event)
        if isinstance(event, Outcome):
            seen[event.name].set()

    async def read():
        async with loop.astream(question("chat"), scope="s") as stream:
            async for event in stream:
                note(event)

    replies = calling("slow", "quick", "first", "second"), Reply(says("chat", "Done."))
    with Toolbox(tmp_path / "calls.db") as box, Loopback(*replies) as server:
        box.add(lambda: seen["quick"].wait(PATIENCE), {}, name="slow", read_only=True)
        box.add(lambda: True, {}, name="quick", read_only=True)
        box.add(seen["slow"].is_set, {}, name="first")
        box.add(seen["first"].is_set, {}, name="second")
        loop = ToolLoop(box, "chat", server.url)
        if backend:
            anyio.run(read, backend=backend)
        else:
            with loop.stream(question("chat"), scope="s") as stream:
                for event in stream:
                    note(event)
    outcomes = [(event.name, event.value) for event in events if isinstance(event, Outcome)]
    assert outcomes == [(name, True) for name in seen]
    assert [o.name for o in events[-1].outcomes] == ["slow", "quick", "first", "second"]


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_leaving_the_stream_cancels_the_reads_that_remain(backend):
    ended = []

    async def slow():
        try:
            await anyio.sleep(PATIENCE)
        finally:
            ended.append("cancelled" if anyio.current_effective_deadline() < 0 else "finished")

    async def read():
        async with ToolLoop(box, "chat", server.url).astream(question("chat"), scope="s") as stream:
            async for event in stream:
                if isinstance(event, Outcome):
                    break
        assert ended == ["cancelled"]

    box = simple_box([])
    box.add(slow, read_only=True)
    with Loopback(calling("slow", "read")) as server:
        anyio.run(read, backend=backend)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_usage_is_summed_over_an_httpx2_client(protocol):
    replies = Reply(calls(protocol, "read", {})), Reply(says(protocol, "Done."))
    with Loopback(*replies) as server, httpx2.Client() as client:
        loop = ToolLoop(simple_box([]), protocol, server.url, client=client)
        done = loop.run(question(protocol), scope="s")
    assert done.usage.total_tokens == 2 * done.result.usage.total_tokens > 0
    assert (b'"include_usage":true' in server.requests[0].body) == (protocol == "chat")


def test_the_callers_stream_options_stand_over_an_async_httpx2_client():
    async def run():
        async with httpx2.AsyncClient() as client:
            loop = ToolLoop(Toolbox(), "chat", server.url, client=client)
            await loop.arun(question("chat", stream_options={"include_usage": False}), scope="s")

    with Loopback(Reply(says("chat", "Done."))) as server:
        anyio.run(run)
    assert json.loads(server.requests[0].body)["stream_options"] == {"include_usage": False}


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("choices", [REQUIRED, NAMED], ids=["any", "named"])
def test_the_loop_stops_when_a_forced_call_does_not_come(protocol, choices):
    ran, request = [], question(protocol, tool_choice=choices[protocol])
    wrong = calls(protocol, "other", {}) if choices is NAMED else says(protocol, "<tool_call>")
    replies = map(Reply, [wrong, calls(protocol, "read", {}), says(protocol, "Done.")])
    with Loopback(*replies) as server:
        loop = ToolLoop(simple_box(ran), protocol, server.url)
        with pytest.raises(LoopStopped) as stopped:
            loop.run(request, scope="s")
        assert (stopped.value.reason, ran) == ("forced_call_missing", [])
        assert (loop.run(request, scope="s").text, ran) == ("Done.", ["read"])
