"""The loop against a real server, with each driver."""

import json
import ssl
import subprocess
import sys
import threading
import time

import anyio
import httpx
import pytest

from deltawire import StreamEnded, TextDelta, ToolCallCompleted
from deltawire.tools import LoopStopped, Outcome, Retrying, ToolLoop, Transcript
from tests.support import PROTOCOLS, ROOT, frames, sse
from tests.support.loopback import Loopback, Reply, json_reply
from tests.support.script import ANYTHING, REFUND_A, add_refund, errors, whole, wire

USER = [{"role": "user", "content": "Refund A."}]
REQUESTS = {
    "chat": {"messages": USER},
    "responses": {"input": USER},
    "messages": {"messages": USER},
}


def says(*calls, **options):
    return Reply(wire(*calls, **options))


def busy(seconds):
    return json_reply({"error": {"message": "Slow down."}}, 429, {"retry-after": seconds})


@pytest.fixture
def converse(box, run):
    """Run a loop against scripted replies. Return its transcript or error, and the requests."""

    def converse(*replies, protocol="chat", request=None, **options):
        with Loopback(*replies) as server:
            loop = ToolLoop(box, protocol, server.url, **{"max_retry_wait": 0.01} | options)
            try:
                ending = run(loop, REQUESTS[protocol] | (request or {}))
            except LoopStopped as stopped:
                ending = stopped
        return ending, server.requests

    return converse


def watch(loop, backend, on_event):
    """Pass events to `on_event` until it returns True."""

    async def main():
        async with loop.astream(REQUESTS["messages"], scope="s") as events:
            async for event in events:
                if on_event(event):
                    break

    if backend != "sync":
        return anyio.run(main, backend=backend)
    with loop.stream(REQUESTS["messages"], scope="s") as events:
        any(map(on_event, events))


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_call_is_run_and_answered(box, converse, protocol):
    paid = add_refund(box)
    replies = says(REFUND_A, protocol=protocol), says(text="Done.", protocol=protocol)
    transcript, (first, second) = converse(*replies, protocol=protocol, api_key="key")
    assert (transcript.text, paid, errors(transcript.outcomes)) == ("Done.", ["A"], [None])
    added = {"stream": True, "tools": box.definitions(protocol)}
    added |= {"stream_options": {"include_usage": True}} if protocol == "chat" else {}
    assert first.json == REQUESTS[protocol] | added
    assert (first.headers["x-api-key"] or first.headers["authorization"]) in ("key", "Bearer key")
    assert second.body.count(transcript.outcomes[0].id.encode()) == 2
    assert "Done." in json.dumps(transcript.request)


def test_events_arrive_live_and_tools_wait_for_the_end(box, backend):
    paid, seen, go_on = add_refund(box), [], threading.Event()
    *body, last = frames(wire(REFUND_A, text="Wait.", protocol="messages"))

    def on_event(event):
        if isinstance(event, ToolCallCompleted):
            go_on.set()
        if isinstance(event, TextDelta | StreamEnded | Outcome | Retrying | Transcript):
            seen.append((type(event), len(paid)))

    replies = busy(0), Reply([*body, go_on, last]), says(text="Done.", protocol="messages")
    with Loopback(*replies) as server:
        watch(ToolLoop(box, "messages", server.url), backend, on_event)
    assert seen == [
        *[(StreamEnded, 0), (Retrying, 0), (TextDelta, 0), (StreamEnded, 0), (Outcome, 1)],
        *[(TextDelta, 1), (StreamEnded, 1), (Transcript, 1)],
    ]


def test_leaving_early_closes_the_connection_and_runs_nothing(box, backend):
    paid = add_refund(box)
    with Loopback(Reply(frames(wire(REFUND_A, protocol="messages"))[:-1], end="stall")) as server:
        loop = ToolLoop(box, "messages", server.url)
        watch(loop, backend, lambda event: isinstance(event, ToolCallCompleted))
        assert server.all_closed()
    assert paid == []


def test_a_cut_turn_is_retried_and_its_call_runs_once(box, converse):
    paid = add_refund(box)
    cut = Reply(frames(wire(REFUND_A))[:1], end="close")
    unanswered = Reply(status=None, end="reset")
    transcript, requests = converse(cut, unanswered, says(REFUND_A), says(text="Done."))
    assert (transcript.text, paid) == ("Done.", ["A"])
    assert requests[0].body == requests[1].body == requests[2].body


def test_retry_after_is_honoured(converse):
    times = []

    def reply(request):
        times.append(time.monotonic())
        return busy(0.2) if len(times) == 1 else says(text="Done.")

    assert converse(reply, max_retry_wait=1)[0].text == "Done."
    assert times[1] - times[0] >= 0.2


@pytest.mark.parametrize(
    ("reply", "reason", "count"),
    [
        (busy(0), "upstream", 3),
        (busy(3600), "upstream", 1),
        (json_reply({"error": {"message": "Bad key."}}, 401), "upstream", 1),
        (says(REFUND_A, finish="length"), "incomplete", 1),
        (says(text="Half", finish="content_filter"), "incomplete", 1),
        (says(("refund", '{"order":'), text="Refunding."), "dropped_calls", 3),
        (says(REFUND_A, ("refund", "[]")), "dropped_calls", 3),
    ],
)
def test_what_is_no_answer_stops_the_loop(box, converse, reply, reason, count):
    paid = add_refund(box)
    stopped, requests = converse(reply)
    assert (stopped.reason, len(requests), paid) == (reason, count, [])
    assert len(stopped.transcript.results) == count


def test_turns_are_bounded_and_what_ran_is_reported(box, converse):
    paid = add_refund(box)
    stopped, requests = converse(lambda request: says(REFUND_A), max_turns=3)
    assert (stopped.reason, len(requests), paid) == ("max_turns", 3, ["A", "A"])
    assert len(stopped.transcript.outcomes) == 2


def test_a_retried_task_is_replayed_even_by_another_path(box, converse):
    paid = add_refund(box)
    converse(says(REFUND_A), says(text="Done."))
    transcript, _ = converse(says(("absent", {})), says(REFUND_A), says(text="Done."))
    assert (transcript.outcomes[1].replayed, paid) == (True, ["A"])


@pytest.mark.parametrize(("seconds", "error"), [(1, "in_doubt"), (0, "exception")])
def test_a_model_that_insists_cannot_repeat_an_uncertain_effect(box, converse, seconds, error):
    paid = []

    async def refund(order):
        paid.append(order)
        await anyio.sleep(seconds * 60)
        raise OSError

    box.add(refund, ANYTHING, timeout=0.2 if seconds else 60)
    transcript, _ = converse(says(REFUND_A), says(REFUND_A), says(text="Sorry."))
    assert (errors(transcript.outcomes), paid) == ([error, error], ["A"])


def test_a_paused_turn_is_resumed(converse):
    search = {"type": "server_tool_use", "id": "srv_1", "name": "web_search", "input": {}}
    blocks = [{"type": "text", "text": "Searching. "}, search]
    paused = json_reply(whole("messages", *blocks, stop_reason="pause_turn"))
    transcript, requests = converse(
        paused, says(text="Found.", protocol="messages"), protocol="messages"
    )
    assert requests[1].json["messages"] == [*USER, {"role": "assistant", "content": blocks}]
    assert (transcript.text, len(transcript.request["messages"])) == ("Searching. Found.", 2)
    assert converse(paused, protocol="messages", max_turns=2)[0].reason == "max_turns"


@pytest.mark.parametrize(
    "item",
    [
        {"type": "computer_call", "call_id": "c1"},
        {"type": "shell_call", "call_id": "c1"},
        {"type": "future_call", "call_id": "c1"},
        {"type": "tool_search_call", "call_id": None, "execution": "client"},
        {"type": "mcp_approval_request", "id": "m1"},
    ],
    ids=lambda item: item["type"],
)
def test_a_client_item_is_no_answer(converse, item):
    stopped, _ = converse(json_reply(whole("responses", item)), protocol="responses")
    assert stopped.reason == "client_item"
    assert item["type"] in str(stopped)


def test_certificates_are_not_loaded_for_each_run(converse, monkeypatch):
    converse(says())
    monkeypatch.delattr(ssl, "create_default_context")
    assert isinstance(converse(says())[0], Transcript)


def test_items_that_the_server_ran_do_not_stop_the_loop(converse):
    kinds = ("web_search_call", "shell_call", "shell_call_output")
    items = [{"type": kind, "id": kind, "call_id": kind[:5]} for kind in kinds]
    ending, _ = converse(json_reply(whole("responses", *items)), protocol="responses")
    assert isinstance(ending, Transcript)


def test_a_turn_with_a_hosted_remote_call_is_not_retried(converse):
    added = {"type": "response.output_item.added", "item": {"type": "mcp_call", "id": "m1"}}
    stopped, requests = converse(Reply(sse(added), end="close"), protocol="responses")
    assert (stopped.reason, len(requests)) == ("upstream", 1)


def test_chaining_sends_only_the_outputs(box, converse):
    add_refund(box)
    replies = says(REFUND_A, protocol="responses"), says(text="Done.", protocol="responses")
    transcript, (_, second) = converse(*replies, protocol="responses", chain=True)
    assert second.json["previous_response_id"] == transcript.results[0].id
    assert [item["type"] for item in second.json["input"]] == ["function_call_output"]


def test_unstored_reasoning_is_asked_for(converse):
    request = {"store": False, "reasoning": {"effort": "low"}}
    _, [sent] = converse(says(protocol="responses"), protocol="responses", request=request)
    assert sent.json["include"] == ["reasoning.encrypted_content"]


@pytest.mark.parametrize(
    ("protocol", "forced", "free"),
    [
        ("chat", "required", "auto"),
        ("responses", {"type": "function", "name": "refund"}, "auto"),
        (
            "responses",
            {"type": "allowed_tools", "mode": "required"},
            {"type": "allowed_tools", "mode": "auto"},
        ),
        ("messages", {"type": "tool", "name": "refund"}, {"type": "auto"}),
    ],
)
def test_a_forced_call_is_forced_once(box, converse, protocol, forced, free):
    add_refund(box)
    replies = says(REFUND_A, protocol=protocol), says(text="Done.", protocol=protocol)
    request = {"tool_choice": forced, "tools": box.definitions(protocol)}
    _, requests = converse(*replies, protocol=protocol, request=request)
    assert [sent.json["tool_choice"] for sent in requests] == [forced, free]
    assert requests[0].json["tools"] == request["tools"]


def test_a_given_client_is_used_and_left_open(box):
    with Loopback(says(text="Done.")) as server, httpx.Client() as client:
        loop = ToolLoop(box, "chat", server.url, client=client)
        assert [loop.run(REQUESTS["chat"], scope=s).text for s in "ab"] == ["Done.", "Done."]
        assert not client.is_closed
        with pytest.raises(TypeError, match="AsyncClient"):
            loop.astream(REQUESTS["chat"], scope="c")


def test_the_example_pays_once_in_each_protocol():
    command = [sys.executable, ROOT / "examples" / "refund_agent.py"]
    output = subprocess.check_output(command, text=True, timeout=60)
    assert output.count("Your refund is on its way") == 6
    assert output.count("(from the ledger)") == 3
    assert output.endswith("paid 3 refunds\n")


HOSTED = {
    "chat": {"web_search_options": {}},
    "responses": {"tools": [{"type": "mcp", "server_label": "shop"}]},
    "messages": {"mcp_servers": [{"type": "url", "name": "shop"}]},
}


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("failure", ["timeout", "cut", "turned away"])
def test_a_request_with_a_hosted_tool_is_resent_only_if_that_cannot_have_run(
    converse, protocol, failure
):
    answer = wire(text="Done.", protocol=protocol)
    first = {
        "timeout": json_reply({"error": {"message": "Gateway Timeout"}}, 504),
        "cut": Reply(frames(answer)[0], end="close"),
        "turned away": busy("0"),
    }[failure]
    ending, sent = converse(first, Reply(answer), protocol=protocol, request=HOSTED[protocol])
    if failure == "turned away":
        assert (ending.text, len(sent)) == ("Done.", 2)
    else:
        assert (ending.reason, len(sent)) == ("upstream", 1)
        assert "could repeat a hosted call" in str(ending)


def test_the_loop_replays_nothing_that_a_fallback_voided(box, converse):
    add_refund(box)
    fallback = {"type": "fallback", "from": {"model": "first"}, "to": {"model": "second"}}
    early, late = (
        {"type": "tool_use", "id": order, "name": "refund", "input": {"order": order}}
        for order in ("early", "late")
    )
    handover = json_reply(whole("messages", early, fallback, late, stop_reason="tool_use"))
    _, (_, second) = converse(
        handover, says(text="Done.", protocol="messages"), protocol="messages"
    )
    _, turn, results = second.json["messages"]
    assert turn["content"] == [fallback, late]
    assert [result["tool_use_id"] for result in results["content"]] == ["late"]
