"""Ollama is asked for a model's window and vision, whichever way its upstream is used."""

import json
from contextlib import contextmanager
from functools import partial

import anyio
import httpx
import pytest

from deltawire import Transport, Upstream, convert_request, relay
from deltawire._exchange.descriptions import KEPT_SECONDS, MAX_MODELS, RETRY_SECONDS, Inquiry
from deltawire._exchange.routing import Route, Routing
from deltawire._http.blocking import finish
from deltawire._servers import signs
from deltawire.tools import LoopStopped, Toolbox, ToolLoop
from tests.support import chat, chunk
from tests.support.described import described, ollama
from tests.support.driver import Exchange, sent
from tests.support.harness import gateway, http, model, question, result_of, says
from tests.support.loopback import Loopback, Reply, json_reply

PICTURE = [
    {"type": "text", "text": "What is this?"},
    {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}},
]
TOO_LONG = "word " * 5000
# Its count fills the window, which only those who know the window can tell.
FULL = Reply(
    chat(
        chunk({"content": "Hi"}),
        chunk({}, "stop") | {"usage": {"prompt_tokens": 4096, "completion_tokens": 1}},
    )
)


def blind(window=4096):
    paths = ollama(loaded=window)
    paths["/api/show"]["capabilities"] = ["completion", "tools"]
    return paths


def asked(content):
    return question("chat", content, model="m", stream=True)


# Each way gives a function that sends one message, and returns the codes of its losses and error.


@contextmanager
def through_transport(upstream, backend=None):
    summaries = []
    transport = Transport(upstream, on_summary=summaries.append)
    url = "http://unused.test/v1/chat/completions"

    async def post(body):
        async with httpx.AsyncClient(transport=transport) as client:
            await client.post(url, json=body)

    def send(content):
        if backend:
            anyio.run(post, asked(content), backend=backend)
        else:
            httpx.Client(transport=transport).post(url, json=asked(content))
        return {*(loss.code for loss in summaries[-1].losses), summaries[-1].error_code}

    with transport:
        yield send


@contextmanager
def through_loop(upstream, backend=None):
    def send(content):
        try:
            if backend:
                transcript = anyio.run(partial(loop.arun, asked(content), scope="s"))
            else:
                transcript = loop.run(asked(content), scope="s")
        except LoopStopped as stopped:
            return {stopped.error.code}
        return {loss.code for loss in transcript.losses}

    loop = ToolLoop(Toolbox(), upstream)
    yield send


@contextmanager
def through_gateway(upstream):
    def send(content):
        response = http().post(f"{url}/v1/chat/completions", json=asked(content))
        if response.is_error:
            return {response.json()["error"]["code"]}
        assert result_of(response, "chat").text == "Hi"
        listed = response.headers.get("x-deltawire-losses", "").split(",")
        return {each.partition("=")[0].strip() for each in listed}

    with gateway(upstream) as url:
        yield send


IN_PROCESS = {
    "transport": through_transport,
    "transport on asyncio": partial(through_transport, backend="asyncio"),
    "transport on trio": partial(through_transport, backend="trio"),
    "loop": through_loop,
    "async loop": partial(through_loop, backend="asyncio"),
}
WAYS = IN_PROCESS | {"gateway": through_gateway}


@pytest.mark.parametrize("through", WAYS.values(), ids=WAYS)
def test_a_lost_image_and_an_overflow_are_reported_after_one_inquiry(through):
    with described(blind(), FULL) as server:
        upstream = Upstream(server.url, "chat", profile="ollama", key_hook=lambda: "token")
        with through(upstream) as send:
            assert "media" in send(PICTURE)
            assert "context_length_exceeded" in send(TOO_LONG)
    (request,) = server.requests
    assert b"image_url" not in request.body
    assert [each.path for each in server.questions] == ["/api/version", "/api/show", "/api/ps"]
    assert {each.headers["authorization"] for each in server.questions} == {"Bearer token"}


@pytest.mark.parametrize("through", IN_PROCESS.values(), ids=IN_PROCESS)
def test_a_trim_is_reported(through):
    with (
        described(blind(), FULL) as server,
        through(Upstream(server.url, "chat", profile="ollama")) as send,
    ):
        assert "prompt_trimmed" in send("word " * 2000)


@pytest.mark.parametrize("through", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize(
    "answer",
    [json_reply({}, 404), Reply(b"<html>"), Reply(b"{", end="close"), Reply(b"{", end="stall")]
    + [Reply(status=None, end=end) for end in ("reset", "stall")],
)
def test_the_request_goes_as_it_is_if_the_question_fails(through, answer, monkeypatch):
    monkeypatch.setattr(signs, "ASK_SECONDS", 0.05)
    with (
        Loopback(FULL, describe=lambda request: answer) as server,
        through(Upstream(server.url, "chat", profile="ollama")) as send,
    ):
        assert "media" not in send(PICTURE)
    assert [b"image_url" in each.body for each in server.requests] == [True]


@pytest.mark.parametrize(
    "options", [{}, {"profile": "vllm"}, {"profile": "ollama", "discovery": False}]
)
def test_other_upstreams_are_asked_nothing(options):
    with (
        described(blind(), FULL) as server,
        through_transport(Upstream(server.url, "chat", **options)) as send,
    ):
        send(PICTURE)
    assert (server.questions, len(server.requests)) == ([], 1)


def test_a_conversation_continues_at_an_ollama_that_was_known_only_by_its_port(monkeypatch):
    with described(blind(), model("responses", says("responses", "Hi"))) as server:
        monkeypatch.setattr("deltawire._exchange.upstream.OLLAMA_PORT", server.port)
        with gateway(Upstream(server.url, "responses"), store=":memory:") as url:
            post = partial(http().post, f"{url}/v1/responses")
            first = post(json=question("responses", "Q_FIRST", stream=False)).json()
            assert post(json=question("responses", previous_response_id=first["id"])).is_success
    assert b"Q_FIRST" in server.requests[1].body


@pytest.mark.parametrize("profile", ["ollama", "vllm"])
def test_a_relay_reports_the_trim_that_the_count_shows(profile):
    body = question("messages", TOO_LONG, stream=True)
    conversion, summaries = convert_request(body, "messages", "chat", profile=profile), []

    async def app(scope, receive, send):
        async with httpx.AsyncClient(trust_env=False) as client:
            source = client.stream("POST", server.url, content=conversion.content)
            await relay(source, conversion, on_summary=summaries.append)(scope, receive, send)

    async def post():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            await client.post("http://unused.test")

    with Loopback(FULL) as server:
        anyio.run(post)
    codes = [loss.code for loss in summaries[0].losses]
    assert ("prompt_trimmed" in codes) is (profile == "ollama")


class Driven:
    """Exchanges that are driven by hand, against a table of paths. Each question takes `delay`."""

    def __init__(self, paths, *upstreams, **settings):
        listed = upstreams or [Upstream("http://host.test", "chat", profile="ollama")]
        self.routing, self.paths = Routing([Route("*", listed)], **settings), paths
        self.now, self.delay, self.questions = 0, 0, []

    async def fetch(self, request):
        self.questions.append(request)
        self.now += self.delay
        answer = self.paths.get(httpx.URL(request.url).path, b"")
        return json.dumps(answer).encode() if isinstance(answer, dict) else answer

    def send(self, content="Hi", **fields):
        """Return the request that goes upstream, if any, and how many questions came first."""
        exchange, before = Exchange(self.routing, "chat", self.now), len(self.questions)
        exchange.receive_request(json.dumps(asked(content) | fields).encode(), False, self.now)
        while not (request := exchange.next_request(self.now)):
            if type(exchange.output[0]) is not Inquiry:
                assert sent(exchange)[0].status == 400
                break
            finish(exchange.output.popleft().run(self.fetch, None, lambda: self.now))
        return request, len(self.questions) - before


def test_each_model_is_asked_about_once_until_its_description_expires():
    driven = Driven(blind())
    assert [driven.send(model=name)[1] for name in ("m", "other", "m", "other")] == [3, 3, 0, 0]
    driven.now += KEPT_SECONDS
    assert driven.send()[1] == 3


def test_a_model_is_loaded_without_a_prompt_to_learn_its_window():
    driven = Driven(blind(None) | {"/api/generate": {"done": True}})
    driven.send()
    paths = [httpx.URL(each.url).path for each in driven.questions]
    assert paths == ["/api/version", "/api/show", "/api/ps", "/api/generate", "/api/ps"]
    assert json.loads(driven.questions[3].content) == {"model": "m"}


def test_nothing_is_posted_to_a_server_that_has_not_shown_itself_to_be_ollama():
    driven = Driven({})
    driven.send()
    assert [each.method for each in driven.questions] == ["GET"]


def test_a_window_that_was_raised_after_an_overflow_is_found_at_once():
    driven = Driven(blind())
    assert driven.send(TOO_LONG)[0] is None
    driven.paths = blind(32768)
    assert driven.send(TOO_LONG)[0]


def test_a_window_that_the_user_gave_stands():
    driven = Driven(blind(), Upstream("http://host.test", "chat", profile="ollama", window=32768))
    request, questions = driven.send(TOO_LONG)
    assert (bool(request), questions) == (True, 2)


@pytest.mark.parametrize(
    ("answer", "delay", "pause"), [(None, 0, 0), (None, 5, RETRY_SECONDS), (b"", 0, RETRY_SECONDS)]
)
def test_a_failed_inquiry_is_made_again_and_keeps_what_was_known(answer, delay, pause):
    driven = Driven(blind())
    driven.send()
    driven.now, driven.delay, driven.paths = KEPT_SECONDS, delay, dict.fromkeys(blind(), answer)
    request, questions = driven.send(PICTURE)
    assert questions
    assert b"image_url" not in request.content
    driven.now += pause - 1
    assert driven.send()[1] == 0
    driven.now += 1
    assert driven.send()[1]


def test_an_inquiry_keeps_no_fallback_waiting_and_an_overflow_reaches_that():
    listed = [Upstream(f"http://{name}.test", "chat", profile=name) for name in ("ollama", "vllm")]
    driven = Driven(blind(), *listed, first_output_timeout=2)
    assert "ollama.test" in driven.send()[0].url
    assert {each.timeout for each in driven.questions} == {2}
    assert "vllm.test" in driven.send(TOO_LONG)[0].url


@pytest.mark.parametrize("is_ollama", [True, False])
def test_a_server_on_ollamas_port_gets_its_profile_only_if_it_is_one(is_ollama):
    driven = Driven(blind() if is_ollama else {}, Upstream("http://host.test:11434", "chat"))
    assert (b"image_url" in driven.send(PICTURE)[0].content) is not is_ollama
    assert (driven.send(TOO_LONG)[0] is None) is is_ollama


def test_clients_cannot_fill_the_memory_with_names():
    driven = Driven(blind())
    for number in range(MAX_MODELS + 1):
        driven.send(model=f"m{number}")
    assert len(driven.routing.routes[0].upstreams[0].descriptions._known) <= MAX_MODELS


def test_names_of_missing_models_do_not_displace_a_real_one():
    driven = Driven(blind())
    driven.send()
    driven.paths = {"/api/version": {"version": "0.24.0"}, "/api/ps": {"models": []}}
    for number in range(MAX_MODELS):
        driven.send(model=f"missing{number}")
    assert driven.send()[1] == 0
