"""One table of endings, through the library, the transport, the gateway and the tool loop."""

import contextlib
import json
from itertools import permutations

import httpx
import pytest

import deltawire
from deltawire.gateway import Config, Gateway, Route
from deltawire.tools import LoopStopped, Toolbox, ToolLoop
from tests import support
from tests.support import endings as table
from tests.support import gemini as g
from tests.support import harness
from tests.support.loopback import Loopback, Reply

each_ending = pytest.mark.parametrize("ending", table.ENDINGS, ids=str)
each_upstream = pytest.mark.parametrize("upstream", support.PROTOCOLS)
each_form = pytest.mark.parametrize("is_streamed", [True, False], ids=["streamed", "whole"])


def request(protocol, ending, is_streamed):
    limit = {table.LIMIT_FIELDS[protocol]: ending.limit}
    return harness.question(protocol, stream=is_streamed, **limit)


def mock(upstream, word, is_streamed):
    kind = "text/event-stream" if is_streamed else "application/json"
    data = table.reply(upstream, word, is_streamed)
    return httpx.MockTransport(
        lambda _: httpx.Response(200, headers={"content-type": kind}, content=support.frames(data))
    )


def parses(call):
    try:
        json.loads(call.raw_arguments)
    except ValueError:
        return False
    return True


def check_client(client, upstream, ending, data):
    """What a client is sent claims no more than the ending proves, read with no limit known."""
    result = support.decode(client, data)[1]
    if ending.standing == table.WHOLE:
        assert (result.stop_reason, len(result.tool_calls)) == ("tool_calls", 2)
        return
    assert result.stop_reason not in ("stop", "tool_calls")
    if result.state == "completed":
        assert len(result.tool_calls) <= ending.standing
    # Bytes that pass untouched close a call once a later one has begun, as their server does.
    most_closed = table.FIRST if client == upstream else ending.standing
    if result.state == "completed" and (client == "chat" or data.startswith(b"{")):
        # Some clients run each call whose arguments parse, whatever the ending says.
        looks_runnable = [*result.tool_calls, *filter(parses, result.dropped_calls)]
        assert len(looks_runnable) <= ending.standing
    assert table.closed_calls(client, data) <= most_closed
    if ending.standing and client != "chat" and data.startswith(b"event:"):
        assert table.closed_calls(client, data) == ending.standing


@each_form
@each_upstream
@each_ending
def test_the_decoder(ending, upstream, is_streamed):
    data = table.reply(upstream, ending.word, is_streamed)
    for chunks in (data, support.pieces(data, 5)):
        result = support.decode(upstream, chunks, output_limit=ending.limit)[1]
        assert (result.state, result.stop_reason) == (ending.state, ending.stop)
        if ending.state == "completed":
            standing = [call.arguments for call in result.tool_calls]
            assert standing == list(table.ARGUMENTS[: ending.standing])
            assert len(result.dropped_calls) == 2 - ending.standing


@each_form
@each_upstream
@each_ending
def test_a_translation(ending, upstream, is_streamed):
    data = table.reply(upstream, ending.word, is_streamed)
    for client in support.PROTOCOLS:
        asked = request(client, ending, is_streamed)
        if is_streamed:
            shown = support.translate(upstream, client, data, request=asked)[0]
        else:
            shown = deltawire.translate_response(data, upstream, client, request=asked).content
        check_client(client, None, ending, shown)


def post(http, url, body):
    data = b""
    with http.stream("POST", url, json=body) as response, contextlib.suppress(httpx.ReadError):
        for piece in response.iter_bytes():
            data += piece
    return data


@each_form
@each_upstream
@each_ending
def test_the_transport(ending, upstream, is_streamed):
    server = mock(upstream, ending.word, is_streamed)
    routed = deltawire.Transport(
        deltawire.Upstream("http://up.test/v1", upstream), transport=server
    )
    guard = deltawire.Transport(transport=server)
    for client, transport in [*((p, routed) for p in support.PROTOCOLS), (upstream, guard)]:
        url = f"http://sdk.test/v1{support.PATHS[client]}"
        data = post(httpx.Client(transport=transport), url, request(client, ending, is_streamed))
        check_client(client, upstream, ending, data)


def two_choices(protocol, words, is_streamed):
    """A reply whose choices stop with these words, each after a call that is named for its word."""
    if protocol == "gemini":
        chunks = [g.chunk(g.call(word), finish=word, index=at) for at, word in enumerate(words)]
        whole = chunks[0] | {"candidates": [each["candidates"][0] for each in chunks]}
        return g.stream(*chunks) if is_streamed else json.dumps(whole).encode()
    choices = []
    for at, word in enumerate(words):
        call = {"index": 0, "id": f"call_{at}", "function": {"name": word, "arguments": "{}"}}
        choices.append({"index": at, "delta" if is_streamed else "message": {"tool_calls": [call]}})
    ends = [{"index": at, "finish_reason": word} for at, word in enumerate(words)]
    if is_streamed:
        return support.sse({"choices": choices}, {"choices": ends}, b"[DONE]")
    return json.dumps({"choices": [a | b for a, b in zip(choices, ends, strict=True)]}).encode()


@each_form
@pytest.mark.parametrize("protocol", ["chat", "gemini"])
@pytest.mark.parametrize("words", [*permutations(["STOP", "MAX_TOKENS", "SAFETY"], 2)], ids=str)
def test_each_untouched_choice_is_judged_by_its_own_stop(protocol, words, is_streamed):
    data = two_choices(protocol, words, is_streamed)
    server = httpx.MockTransport(lambda _: httpx.Response(200, content=support.frames(data)))
    path, body = "/v1/chat/completions", harness.question("chat", stream=is_streamed, n=2)
    if protocol == "gemini":
        path = g.STREAM_PATH if is_streamed else "/v1beta/models/m:generateContent"
        body = g.question(generationConfig={"candidateCount": 2})
    http = httpx.Client(transport=deltawire.Transport(transport=server))
    parts = support.decode(protocol, post(http, f"http://sdk.test{path}", body))[1].parts
    runnable = [p.name for p in parts if isinstance(p, deltawire.ToolCall) and parses(p)]
    assert runnable == [word for word in words if word == "STOP"]


@each_form
def test_an_untouched_gemini_call_that_never_ends_fails_its_turn(is_streamed):
    call = {"functionCall": {"name": "run", "args": {"path": "/"}, "willContinue": True}}
    chunks = [g.chunk(call), g.chunk("", finish="STOP")]
    data = g.stream(*chunks) if is_streamed else json.dumps(g.chunk(call, finish="STOP")).encode()
    server = httpx.MockTransport(lambda _: httpx.Response(200, content=support.frames(data)))
    path = g.STREAM_PATH if is_streamed else "/v1beta/models/m:generateContent"
    http = httpx.Client(transport=deltawire.Transport(transport=server))
    received = post(http, f"http://sdk.test{path}", g.question())
    assert b"functionCall" not in received and b"cut or invalid" in received


@each_upstream
def test_the_gateway(upstream):
    def answer(asked):
        is_streamed = asked.json.get("stream")
        data = table.reply(upstream, asked.json["model"], is_streamed)
        kind = "text/event-stream" if is_streamed else "application/json"
        return Reply(support.frames(data), headers={"content-type": kind})

    with Loopback(answer) as server:
        config = Config([Route("*", [deltawire.Upstream(server.url, upstream)])])
        with harness.hosted(Gateway(config)) as url:
            for ending in table.ENDINGS:
                for client in support.PROTOCOLS:
                    for is_streamed in (True, False):
                        body = request(client, ending, is_streamed) | {"model": ending.word}
                        data = post(harness.http(), f"{url}/v1{support.PATHS[client]}", body)
                        check_client(client, upstream, ending, data)


@each_form
@each_upstream
@each_ending
def test_the_loop_runs_only_a_whole_turn(ending, upstream, is_streamed):
    ran, box = [], Toolbox()
    box.add(lambda **given: ran.append(given), {"type": "object"}, name="run", read_only=True)
    http = httpx.Client(transport=mock(upstream, ending.word, is_streamed))
    server = deltawire.Upstream("http://up.test/v1", upstream)
    loop = ToolLoop(box, server, client=http, max_turns=2, max_retries=0)
    with pytest.raises(LoopStopped):
        loop.run(request(upstream, ending, True), scope="task")
    assert len(ran) == (2 if ending.standing == table.WHOLE else 0)


@pytest.mark.parametrize(("place", "whole"), [(0, 1), (1, 1), (2, 2)])
def test_an_item_that_was_never_streamed_vouches_only_for_the_calls_before_it(place, whole):
    response = table.whole("responses", "max_output_tokens")
    events = [e for i, item in enumerate(response["output"]) for e in support.item(i, item)]
    summary = [{"type": "summary_text", "text": "Hm."}]
    response["output"].insert(place, {"type": "reasoning", "id": "rs_1", "summary": summary})
    data = support.responses(*events, **response)
    assert len(support.decode("responses", data)[1].tool_calls) == whole
    server = httpx.MockTransport(lambda _: httpx.Response(200, content=support.frames(data)))
    http = httpx.Client(transport=deltawire.Transport(transport=server))
    received = post(http, "http://sdk.test/v1/responses", {"input": "Hi", "stream": True})
    assert table.closed_calls("responses", received) == whole
