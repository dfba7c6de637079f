"""`deltawire.testing`, as the official SDKs, a `Transport` and a `ToolLoop` see it."""

import asyncio
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import anthropic
import anyio
import httpx
import httpx2
import openai
import pytest

import deltawire
from deltawire import ToolCall, Transport, Upstream, Usage
from deltawire.testing import (
    Cut,
    Disconnect,
    HttpError,
    ScriptedModel,
    ScriptError,
    Turn,
    encode_turn,
)
from deltawire.tools import Toolbox, ToolLoop
from tests.support import PROTOCOLS, decode, gemini, sdks
from tests.support.gemini import ALL_PROTOCOLS
from tests.support.script import REFUND_A, add_refund
from tests.support.sdk_clients import (
    SDK_ERRORS,
    SDK_KEY,
    TURN,
    client_for,
    create,
    streamed_text,
    text_of,
    whole_call,
    whole_text,
)

URL = "http://model.test"
FULL = Turn("It is sunny.", reasoning="Look up.", calls=[REFUND_A], usage=Usage(10, 5, 2))
REQUESTS = {
    "chat": {"model": "m", "messages": TURN},
    "responses": {"model": "m", "input": TURN},
    "messages": {"model": "m", "messages": TURN, "max_tokens": 99},
    "gemini": {"model": "m", **gemini.question()},
}
each_protocol = pytest.mark.parametrize("protocol", ALL_PROTOCOLS)
each_form = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])


def ask(model, protocol, stream=True, library=httpx):
    """Return the result of one request of a plain client, however it ends."""
    body = dict(REQUESTS[protocol])
    if protocol == "gemini":
        del body["model"]
    elif stream:
        body["stream"] = True
        body |= {"stream_options": {"include_usage": True}} if protocol == "chat" else {}
    url = Upstream(URL, protocol).reply_url("m", stream)
    with library.Client(transport=model) as client, client.stream("POST", url, json=body) as reply:
        try:
            return deltawire.collect(reply)
        except deltawire.StreamError as error:
            return error.result


@each_protocol
@each_form
@pytest.mark.parametrize("library", [httpx, httpx2])
def test_a_turn_arrives_as_it_was_scripted(protocol, stream, library):
    model = ScriptedModel(FULL)
    result = ask(model, protocol, stream, library)
    assert (result.protocol, result.model, result.stop_reason) == (protocol, "m", "tool_calls")
    assert (result.text, result.reasoning) == (FULL.text, FULL.reasoning)
    assert [(call.name, call.arguments) for call in result.tool_calls] == [REFUND_A]
    assert (result.usage.total_tokens, result.usage.cache_read_tokens) == (15, 2)
    assert result.quirks == ([] if stream else ["json_body"])
    [request] = model.requests
    assert (request.protocol, request.model, request.stream) == (protocol, "m", stream)


@each_protocol
@each_form
@pytest.mark.parametrize("reason", ["length", "content_filter"])
def test_a_stop_reason_withdraws_the_call(protocol, stream, reason):
    result = ask(ScriptedModel(Turn(calls=[REFUND_A], stop_reason=reason)), protocol, stream)
    assert (result.stop_reason, result.tool_calls) == (reason, [])


@each_protocol
@each_form
@pytest.mark.parametrize(
    ("fault", "state", "kind"),
    [
        (Cut(), "disconnected", "server"),
        (Cut(at=40), "disconnected", "server"),
        (Disconnect(), "disconnected", "server"),
        (httpx.ReadTimeout("slow"), "disconnected", "server"),
        (HttpError(529), "failed", "overloaded"),
        (HttpError(429), "failed", "rate_limit"),
        (HttpError(400, code="context_length_exceeded"), "failed", "context_overflow"),
    ],
    ids=repr,
)
def test_a_fault_spoils_its_turn(protocol, stream, fault, state, kind):
    model = ScriptedModel(Turn("One moment.", calls=[REFUND_A], fault=fault))
    result = ask(model, protocol, stream)
    assert (result.state, result.error.kind, result.tool_calls) == (state, kind, [])
    assert result.text == ("One moment." if stream and fault != Cut(at=40) else "")


@each_protocol
def test_an_error_as_a_step_has_its_status_and_wait(protocol):
    error = ask(ScriptedModel(HttpError(429, "Slow down.", retry_after=1.5)), protocol).error
    assert (error.status, error.message, error.retry_after) == (429, "Slow down.", 1.5)


@pytest.mark.parametrize("library", [httpx, httpx2])
def test_a_connection_fails_with_the_clients_own_error(library):
    model = ScriptedModel(Disconnect(), Turn("Hi", fault=Disconnect()), library.PoolTimeout("full"))
    for error in (library.ConnectError, library.ReadError, library.PoolTimeout):
        with pytest.raises(error):
            library.Client(transport=model).post(f"{URL}/v1/responses", json={})


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_an_sdk_reads_each_step(protocol):
    model = ScriptedModel("One two.", "Three.", Turn(calls=[REFUND_A]), HttpError(429))
    client = client_for(protocol, model)
    assert streamed_text(client, protocol) == "One two."
    assert whole_text(protocol, create(client, protocol)) == "Three."
    assert whole_call(protocol, create(client, protocol)) == REFUND_A
    with pytest.raises((openai.RateLimitError, anthropic.RateLimitError)):
        create(client, protocol)
    assert [request.stream for request in model.requests] == [True, False, False, False]
    assert SDK_KEY in "".join(model.requests[0].headers.values())
    assert model.remaining == 0


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_replies_fit_the_sdks_types(protocol):
    sdks.validate_events(protocol, encode_turn(FULL, protocol))
    sdks.validate_response(protocol, json.loads(encode_turn(FULL, protocol, stream=False)))
    assert sdks.read(protocol, encode_turn(FULL, protocol)).ending == "tool_calls"


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_an_async_sdk_gets_the_deltas_that_were_given(protocol, backend):
    async def main():
        async with client_for(protocol, ScriptedModel(Turn(["a", "b c"])), is_async=True) as client:
            return [text_of(protocol, e) async for e in await create(client, protocol, stream=True)]

    assert list(filter(None, anyio.run(main, backend=backend))) == ["a", "b c"]


def test_googles_sdk_reads_each_step():
    from google.genai.errors import APIError

    model = ScriptedModel("One two.", FULL, Turn("Half", fault=HttpError(503)))
    client, question = gemini.sdk(URL, transport=model), {"model": "m", "contents": "hi"}
    chunks = client.models.generate_content_stream(**question)
    assert "".join(chunk.text or "" for chunk in chunks) == "One two."
    [call] = client.models.generate_content(**question).function_calls
    assert (call.name, call.args) == REFUND_A
    with pytest.raises(APIError, match="503"):
        list(client.models.generate_content_stream(**question))


def test_gemini_without_sse_gets_an_array():
    client = httpx.Client(transport=ScriptedModel("One two.", Turn("One", fault=Cut())))
    url = f"{URL}/v1beta/models/m:streamGenerateContent"
    assert client.post(url, json={}).json()[-1]["candidates"][0]["finishReason"] == "STOP"
    assert decode("gemini", client.post(url, json={}).content)[1].state == "disconnected"


def test_claude_on_vertex_is_recorded_as_a_plain_request():
    model = ScriptedModel("Hi.")
    http = httpx2.Client(transport=model)
    client = anthropic.AnthropicVertex(
        region="r", project_id="p", access_token="t", base_url=f"{URL}/v1", http_client=http
    )
    assert streamed_text(client, "messages") == "Hi."
    assert (model.requests[0].protocol, model.requests[0].model) == ("messages", "m")


@each_protocol
def test_a_transport_translates_it_and_notices_its_cut(protocol):
    model = ScriptedModel("Hi there.", Turn("Hi", fault=Cut()))
    client = client_for("chat", Transport(Upstream(URL, protocol), transport=model))
    assert streamed_text(client, "chat") == "Hi there."
    with pytest.raises(SDK_ERRORS):
        streamed_text(client, "chat")
    assert [request.protocol for request in model.requests] == [protocol] * 2


def test_event_loops_share_it_through_one_transport():
    transport = Transport(transport=ScriptedModel(default="Hi."))
    client = client_for("chat", transport, is_async=True)
    with asyncio.Runner() as first, asyncio.Runner() as second:
        replies = [runner.run(create(client, "chat")) for runner in (first, second)]
    assert [whole_text("chat", reply) for reply in replies] == ["Hi.", "Hi."]


@each_protocol
@pytest.mark.parametrize("is_async", [False, True])
def test_a_loop_retries_the_faults_and_runs_the_call_once(protocol, is_async, tmp_path):
    model = ScriptedModel(Turn(calls=[REFUND_A], fault=Cut()), Disconnect(), FULL, "Done.")
    client = (httpx.AsyncClient if is_async else httpx.Client)(transport=model)
    with Toolbox(store=tmp_path / "calls.db") as box:
        paid = add_refund(box)
        loop = ToolLoop(box, protocol, URL, client=client, max_retry_wait=0.001)
        ending = (loop.arun if is_async else loop.run)(REQUESTS[protocol], scope="s")
        transcript = asyncio.run(ending) if is_async else ending
    assert (transcript.text, paid, model.remaining) == ("Done.", ["A"], 0)
    assert transcript.outcomes[0].id in json.dumps(model.requests[-1].body)


def test_no_client_hides_that_the_script_has_run_out():
    model = ScriptedModel("Hi.")
    sdk = client_for("chat", model, max_retries=2)
    create(sdk, "chat")
    routed = client_for("chat", Transport(Upstream(URL, "chat"), transport=model))
    loop = ToolLoop(Toolbox(), "chat", URL, client=httpx.Client(transport=model))
    async_loop = ToolLoop(Toolbox(), "chat", URL, client=httpx.AsyncClient(transport=model))
    async_routed = client_for("chat", Transport(transport=model), is_async=True)
    uses = [
        lambda: create(sdk, "chat"),
        lambda: create(routed, "chat"),
        lambda: asyncio.run(create(async_routed, "chat")),
        lambda: loop.run(REQUESTS["chat"], scope="s"),
        lambda: asyncio.run(async_loop.arun(REQUESTS["chat"], scope="s")),
    ]
    for number, use in enumerate(uses, 2):
        with pytest.raises(ScriptError, match=f"no step for request {number} .*ends after 1"):
            use()


def test_a_function_answers_from_the_request_and_its_mistakes_show():
    model = ScriptedModel(lambda request: request.body["messages"][0]["content"].upper())
    assert ask(model, "chat").text == "HI"
    with pytest.raises(ScriptError, match="raised KeyError") as caught:
        create(client_for("chat", ScriptedModel(lambda request: request.body["input"])), "chat")
    assert isinstance(caught.value.__cause__, KeyError)
    with pytest.raises(ScriptError, match="not NoneType"):
        ask(ScriptedModel(lambda request: None), "chat")


def test_threads_take_each_step_once():
    steps = [str(number) for number in range(40)]
    model = ScriptedModel(*steps)
    with ThreadPoolExecutor(4) as threads:
        texts = threads.map(lambda _: ask(model, "chat").text, steps)
    assert sorted(texts, key=int) == steps


def test_a_request_that_is_not_for_a_reply_takes_no_step():
    model = ScriptedModel("Hi.")
    client = httpx.Client(transport=model, base_url=URL)
    assert client.get("/v1/models").status_code == 404
    assert client.post("/v1/responses", content=b"no JSON").status_code == 400
    assert (model.remaining, model.requests) == (1, [])


def test_a_call_gets_a_new_id_unless_it_brings_one():
    model = ScriptedModel(default=Turn(calls=[REFUND_A, ToolCall("mine", "f", {})]))
    ids = [call.id for _ in range(2) for call in ask(model, "chat").tool_calls]
    assert len(set(ids)) == 3 and ids[1::2] == ["mine", "mine"]


def test_invalid_arguments_are_sent_as_they_are_or_refused():
    model = ScriptedModel(default=Turn(calls=[("f", '{"a": ')]))
    assert [call.raw_arguments for call in ask(model, "chat").dropped_calls] == ['{"a": ']
    for protocol, stream in (("gemini", True), ("messages", False)):
        with pytest.raises(ScriptError, match="cannot hold arguments"):
            ask(model, protocol, stream)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: ScriptedModel(["a", "b"]), "each step must be .* not list"),
        (lambda: ScriptedModel(Disconnect), "each step must be .* not type"),
        (lambda: Turn(None), "text must be a string"),
        (lambda: Turn(calls=REFUND_A), "calls must be a list of"),
        (lambda: Turn(usage={}), "usage must be"),
        (lambda: Turn(fault=Cut), "fault must be"),
        (lambda: Turn(stop_reason="end_turn"), "stop_reason must be one of"),
        (lambda: HttpError(200), "status must be from 400"),
        (lambda: Cut(-1), "at must be"),
        (lambda: encode_turn("Hi", "chat"), "turn must be a Turn"),
        (lambda: encode_turn(FULL, "claude"), "unknown protocol"),
    ],
)
def test_a_mistake_is_named(mistake, words):
    with pytest.raises((TypeError, ValueError), match=words):
        mistake()


def test_it_is_loaded_only_on_demand_and_needs_no_pytest():
    code = (
        "import sys, deltawire; assert 'deltawire.testing' not in sys.modules;"
        "import deltawire.testing; assert 'pytest' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
