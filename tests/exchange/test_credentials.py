"""Keys, headers and key hooks, by hand and through each driver."""

import asyncio
import json
import threading
import time

import anyio
import httpx
import pytest

import deltawire
from deltawire import Transport, Upstream
from deltawire._base.errors import ConfigError
from deltawire._exchange.exchange import Exchange
from deltawire._exchange.headers import Tokens
from deltawire._exchange.routing import Route, Routing
from deltawire._exchange.steps import Phase
from deltawire._http.tokens import afetch_token, fetch_token
from deltawire.cli import main
from deltawire.probe import EndpointError, Target, probe
from deltawire.tools import LoopStopped, Toolbox, ToolLoop
from tests.support.driver import begin, reply, sent, upstreams
from tests.support.harness import model, question, says, up_to
from tests.support.loopback import Loopback, Pause, Reply, json_reply

SECRET = "s3cr3t-0123456789"
URL = "http://host.test"


@pytest.mark.parametrize(
    ("protocol", "options", "expected"),
    [
        ("chat", {}, {"authorization": "Bearer k"}),
        ("chat", {"key_header": "Api-Key"}, {"api-key": "k"}),
        ("chat", {"key_scheme": ""}, {"authorization": "k"}),
        ("chat", {"key_header": "x-auth", "key_scheme": "Token"}, {"x-auth": "Token k"}),
        ("messages", {}, {"x-api-key": "k"}),
        ("messages", {"key_scheme": "Bearer"}, {"authorization": "Bearer k"}),
        ("messages", {"key_header": "Authorization"}, {"authorization": "Bearer k"}),
    ],
)
def test_the_key_goes_in_one_header(protocol, options, expected):
    upstream = Upstream(URL, protocol, api_key="k", **options)
    for request in (upstream.post(b"", True), upstream.list_models()):
        assert {name: v for name, v in request.headers.items() if "k" in v} == expected


def test_a_header_from_the_environment_is_a_secret(monkeypatch):
    monkeypatch.setenv("EXTRA", f"Bearer {SECRET}\n")
    (upstream,) = upstreams("chat", headers_env={"X-Auth": "EXTRA"})
    exchange = begin("chat", [upstream])
    request = reply(exchange, {"error": {"message": f"bad {SECRET}"}}, 401, {"request-id": SECRET})
    assert request.headers["x-auth"] == f"Bearer {SECRET}"
    assert SECRET not in f"{sent(exchange)}{exchange.record.summary(0)}{upstream!r}"


def test_a_list_of_features_has_the_clients_and_the_upstreams():
    upstream = Upstream(URL, "messages", headers={"anthropic-beta": "a,b"})
    features = {"anthropic-beta": "b, c", "anthropic-version": "2024"}
    headers = upstream.post(b"", True, features).headers
    assert (headers["anthropic-beta"], headers["anthropic-version"]) == ("a,b,c", "2024")


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"headers_env": {"x-a": "UNSET_HERE"}}, "headers_env.x-a: .* UNSET_HERE is not set"),
        ({"headers_env": {"x-a": SECRET}}, "headers_env.x-a: expected the name"),
        ({"headers_env": {"x-a": "BROKEN"}}, "headers_env.x-a: .* cannot go in a header"),
        ({"headers": {"x-a": f"{SECRET}\r\nb: c"}}, "headers.x-a: .* cannot go in a header"),
        ({"headers": {f"x: {SECRET}": ""}}, "headers: expected a name"),
        ({"headers": {"x-a": 1}}, "headers.x-a: .* not a string"),
        ({"key_header": ""}, "key_header: expected a name"),
        ({"key_scheme": f"Bearer {SECRET}"}, "key_scheme: expected a name"),
        ({"key_hook": SECRET}, "key_hook: expected a function"),
        ({"key_hook": str, "api_key": SECRET}, "key_hook: .* not both"),
    ],
)
def test_a_mistake_is_named_and_not_quoted(options, problem, monkeypatch):
    monkeypatch.setenv("BROKEN", f"{SECRET}\nmore")
    with pytest.raises(ConfigError, match=problem) as caught:
        Upstream(URL, "chat", **options)
    assert SECRET not in str(caught.value)


def test_no_new_setting_changes_the_issuer(monkeypatch):
    monkeypatch.setenv("EXTRA", SECRET)
    options = {"key_header": "api-key", "headers_env": {"x": "EXTRA"}, "weight": 2}
    upstream = Upstream("https://api.example.com", "chat", key_hook=str, **options)
    assert {upstream.issuer, upstream.with_token(SECRET).issuer} == {"254a88b5a4"}


def test_two_accounts_at_one_url_need_names():
    with pytest.raises(ConfigError, match=r"upstreams\[1\].name"):
        Route("*", [Upstream(URL, "chat", key_hook=hook) for hook in (str, repr)])


def with_token(exchange, token):
    assert exchange.next_request(0) is None
    exchange.output.pop()
    exchange.receive_token(token, 0)
    return exchange


def test_a_refused_token_is_renewed_once_and_never_shown():
    exchange = begin("chat", upstreams("chat", key_hook=str))
    for token in (f"first-{SECRET}", f"second-{SECRET}"):
        request = reply(with_token(exchange, token), {"error": {"message": f"bad {token}"}}, 401)
        assert request.headers["authorization"] == f"Bearer {token}"
    head, body = sent(exchange)
    assert (exchange.phase, head.status) == (Phase.DONE, 401)
    assert json.loads(body)["error"]["message"] == "bad [key]"


def test_a_hook_that_fails_leaves_a_hosted_tool_free_to_fall_back():
    listed = [Upstream(URL, "responses", key_hook=str), *upstreams("responses")]
    routing = Routing([Route("*", listed)])
    body = json.dumps(question("responses", tools=[{"type": "web_search"}])).encode()
    for has_rested in (False, True):
        (exchange := Exchange(routing, "responses", 0)).receive_request(body, False, 0)
        if not has_rested:
            with_token(exchange, fetch_token(listed[0].tokens, 1))
        assert exchange.next_request(0).url == listed[1].endpoint


def test_only_a_token_with_an_expiry_is_kept():
    tokens = Tokens(str)
    tokens.take("plain", 0)
    assert tokens.fresh(0) is None
    for life, renewal in ((3600, 3300), (60, 30)):
        tokens.take(("t", life), 0)
        assert [tokens.fresh(renewal - 1), tokens.fresh(renewal)] == ["t", None]
        assert [tokens.unexpired(life - 1), tokens.unexpired(life)] == ["t", None]
    tokens.forget("older")
    assert tokens.fresh(0) == "t"
    tokens.forget("t")
    assert tokens.unexpired(0) is None


def test_an_unexpired_token_stands_in_when_its_renewal_fails():
    tokens = Tokens(lambda: 1 / 0)
    tokens.take(("old", time.time() + 100), 0)
    assert fetch_token(tokens, 1) == "old"


def raises():
    raise RuntimeError(SECRET)


async def raises_later():
    raises()


@pytest.mark.parametrize(
    ("hook", "why"),
    [
        (raises, "it raised RuntimeError"),
        (raises_later, "it raised RuntimeError"),
        (lambda: f"{SECRET}\nx", "its token holds a character that cannot go in a header"),
        (SECRET.encode, "its token is not a string"),
        (lambda: None, "its token is not a string"),
        (lambda: " ", "its token is empty"),
        (lambda: (SECRET, SECRET), "its token's expiry is not a Unix time"),
    ],
)
def test_a_hook_that_fails_gives_an_error_that_quotes_nothing(hook, why, caplog):
    failure = fetch_token(Tokens(hook), 5)
    assert failure.error.message == f"the upstream's key hook failed: {why}"
    assert caplog.messages == [failure.error.message]


def test_a_stuck_call_is_left_behind():
    release, answers = threading.Event(), iter([None, "t"])
    tokens = Tokens(lambda: next(answers) or release.wait())
    assert "took more than 0.05 s" in fetch_token(tokens, 0.05).error.message
    assert fetch_token(tokens, 5) == "t"
    release.set()


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
@pytest.mark.parametrize("is_async", [False, True])
def test_requests_share_a_call_that_holds_up_nothing_and_outlives_its_starter(backend, is_async):
    release, threads, found = threading.Event(), [], []

    def blocking():
        threads.append(threading.current_thread())
        return release.wait(5) and "t"

    async def waiting():
        threads.append(threading.current_thread())
        while not release.is_set():
            await anyio.sleep(0.001)
        return "t"

    tokens = Tokens(waiting if is_async else blocking)

    async def fetch():
        found.append(await afetch_token(tokens, 5))

    async def main():
        with anyio.move_on_after(0.01):
            await fetch()
        async with anyio.create_task_group() as group:
            for _ in range(3):
                group.start_soon(fetch)
            await anyio.sleep(0.02)
            release.set()

    anyio.run(main, backend=backend)
    assert found == ["t"] * 3
    assert [thread is threading.current_thread() for thread in threads] == [is_async]


def test_the_tool_loop_calls_the_hook():
    with Loopback(json_reply({}, 401), model("chat", says("chat", "hi"))) as server:
        upstream = Upstream(server.url, "chat", key_hook=iter("abc").__next__, key_header="api-key")
        loop = ToolLoop(Toolbox(), upstream)
        assert loop.run(question("chat"), scope="s").result.text == "hi"
        assert asyncio.run(loop.arun(question("chat"), scope="s")).result.text == "hi"
    assert [request.headers["api-key"] for request in server.requests] == list("abc")


def test_the_tool_loop_hides_a_token_that_a_stream_quotes():
    event = f"data: {json.dumps({'error': {'message': f'bad {SECRET}'}})}\n\n".encode()
    with Loopback(Reply(event)) as server:
        loop = ToolLoop(
            Toolbox(), Upstream(server.url, "chat", key_hook=lambda: SECRET), max_retries=0
        )
        with pytest.raises(LoopStopped, match=r"bad \[key\]"):
            loop.run(question("chat"), scope="s")


def test_the_probe_calls_the_hook_and_hides_its_token(tmp_path, monkeypatch, capsys):
    (tmp_path / "probe_hook.py").write_text(f"def token(): return {SECRET!r}")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ORG", "org")
    monkeypatch.delenv("DELTAWIRE_API_KEY", raising=False)
    flags = "--model m --key-hook probe_hook:token --key-header api-key --header-env x-org=ORG"
    with Loopback(json_reply({"error": {"message": f"bad {SECRET}"}}, 401)) as server:
        assert main(["probe", server.url, *flags.split()]) == 2
        with pytest.raises(EndpointError, match="key hook failed: it raised RuntimeError"):
            probe(Target(server.url, "chat", "m", key_hook=raises))
    (request,) = server.requests
    assert (request.headers["api-key"], request.headers["x-org"]) == (SECRET, "org")
    assert "bad [key]" in capsys.readouterr().err


def through(transport, backend):
    url, body = "http://unused.test/v1/chat/completions", question("chat")

    async def ask():
        async with httpx.AsyncClient(transport=transport) as client:
            return await client.post(url, json=body)

    if backend:
        return anyio.run(ask, backend=backend)
    with httpx.Client(transport=transport) as client:
        return client.post(url, json=body)


OPENING = up_to(says("chat", "word"), "word")[0][:-1]
SILENCES = {
    "no head": Reply(status=None, end="stall"),
    "an opening": Reply(OPENING, end="stall"),
    "pings": Reply([*OPENING, *[b": ping\n\n", Pause(0.02)] * 200]),
}


@pytest.mark.parametrize("backend", [None, "asyncio", "trio"])
@pytest.mark.parametrize("silence", SILENCES)
def test_a_transport_leaves_a_silent_upstream_but_not_one_that_pauses_later(backend, silence):
    early, late = up_to(says("chat", "one", "two"), "one")
    with Loopback(SILENCES[silence]) as silent, Loopback(Reply([*early, Pause(0.3), *late])) as ok:
        listed = [Upstream(silent.url, "chat", first_output_timeout=0.05)]
        listed += [Upstream(ok.url, "chat", name="ok", key_hook=lambda: "t")]
        listed += [Upstream(silent.url, "chat", name="never asked")]
        transport = Transport(*listed, first_output_timeout=0.25, trust_env=False, verify=False)
        response = through(transport, backend)
        assert silent.all_closed()
    assert deltawire.collect(response.content).text == "onetwo"
    assert response.headers["x-deltawire-upstream"] == "ok"
    assert ok.requests[0].headers["authorization"] == "Bearer t"
