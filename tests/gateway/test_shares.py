"""Each client's models, requests a minute and tokens a day."""

import base64
import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from deltawire.gateway import Allowance, ConfigError, Upstream, _shares, load_config
from deltawire.gateway._shares import prompt_tokens
from deltawire.stores import open_store
from tests import support
from tests.gateway.operating import bearer, error, routes, scrape, workers_of, written
from tests.support import PATHS
from tests.support.harness import (
    Command,
    ask,
    config_for,
    gateway,
    http,
    model,
    question,
    result_of,
    says,
    up_to,
    wait_for,
)
from tests.support.loopback import Loopback, Reply

KEYS = {"ci": ["key-of-ci", "second-key-of-ci"], "web": "key-of-web"}
CI, WEB = bearer("key-of-ci"), bearer("key-of-web")
ENVIRONMENT = {"CI_KEY": "key-of-ci", "WEB_KEY": "key-of-web"}
HELLO = says("chat", "Hello.")  # 5 tokens in and 7 out


def limited(server, protocol="chat", store=None, **allowance):
    allowances = {"ci": Allowance(**allowance)}
    return gateway((server, protocol), client_keys=KEYS, allowances=allowances, store=store)


def clients(limits, store=None):
    top = f'store = "{store}"\n' if store else ""
    return f'{top}[clients]\nci = {{ key_env = "CI_KEY", {limits} }}\nweb.key_env = "WEB_KEY"\n'


@pytest.fixture
def counted(tmp_path):
    """A function that reads the day's tokens of the client `ci`, from its attribute `store`."""
    with open_store(tmp_path / "store.db") as store:

        def tokens():
            return store.increment("shares", "ci:tokens_per_day", 0, 86400, below=0).before

        tokens.store = str(tmp_path / "store.db")
        yield tokens


def as_openai_does(request):
    """Answer with a usage only if one was asked for."""
    is_asked = request.json.get("stream_options", {}).get("include_usage")
    usage = [{"choices": [], "usage": {"prompt_tokens": 300, "completion_tokens": 40}}]
    chunks = [support.chunk({"content": "Hello."}), support.chunk(finish="stop")]
    return Reply([support.sse(*chunks, *(usage if is_asked else ()), b"[DONE]")])


def test_each_protocol_is_refused_in_its_own_form(both_ways):
    with (
        Loopback(model("chat", HELLO)) as server,
        limited(server, models=["small-*", "m"], requests_per_minute=1) as url,
    ):
        assert ask(url, "chat", CI, model="small-1").status_code == 200
        for protocol in ("chat", "messages", "responses"):
            label = "type" if protocol == "messages" else "code"
            forbidden = ask(url, protocol, CI, model="large")
            assert (forbidden.status_code, forbidden.headers["x-should-retry"]) == (403, "false")
            assert forbidden.json()["error"][label] in ("permission_error", "model_not_allowed")
            full = ask(url, protocol, bearer("second-key-of-ci"))
            assert full.status_code == 429 and 0 < int(full.headers["retry-after"]) <= 60
            assert full.json()["error"][label].startswith("rate_limit")
            assert "x-should-retry" not in full.headers
        turn = {"contents": [{"role": "user", "parts": [{"text": "hi"}]}]}
        forbidden, full = (
            http().post(f"{url}/v1beta/models/{name}:generateContent", json=turn, headers=CI).json()
            for name in ("large", "m")
        )
        assert forbidden["error"]["status"] == "PERMISSION_DENIED"
        assert 0 < int(full["error"]["details"][-1]["retryDelay"].removesuffix("s")) <= 60
        embedding = {"model": "large", "input": "hi"}
        assert http().post(f"{url}/v1/embeddings", json=embedding, headers=CI).status_code == 403
        assert len(server.requests) == 1
        assert ask(url, "chat", WEB, model="large").status_code == 200


@pytest.mark.parametrize(
    "field",
    [
        '{"fallbacks": [{"model": "%s"}]}',
        '{"context_window_fallbacks": ["%s"]}',
        '{"models": ["m", "%s"]}',
        '{"Model": "%s"}',
        '{"tools": [{"type": "advisor_20260301", "name": "advisor", "model": "%s"}]}',
    ],
)
def test_a_model_that_another_field_names_must_be_allowed_too(field):
    with (
        Loopback(model("messages", says("messages", "Hello."))) as server,
        limited(server, "messages", models=["small-*", "m"]) as url,
    ):
        assert ask(url, "messages", CI, **json.loads(field % "large")).status_code == 403
        assert not server.requests
        assert ask(url, "messages", CI, **json.loads(field % "small-1")).is_success


@pytest.mark.parametrize("length", [10, 100_000])
@pytest.mark.parametrize("path", ["chat/completions", "embeddings"])
def test_a_model_that_was_named_twice_goes_upstream_once(path, length):
    messages = [{"role": "user", "content": "x" * length}]
    with (
        Loopback(model("chat", says("chat", "Hi."))) as server,
        limited(server, models=["m"]) as url,
    ):
        for _ in range(3):
            messages += [{"role": role, "content": "More."} for role in ("assistant", "user")]
            body = {"model": "m", "messages": messages}
            content = '{"model": "large", ' + json.dumps(body)[1:]
            assert http().post(f"{url}/v1/{path}", content=content, headers=CI).is_success
            assert server.requests[-1].json == body and b"large" not in server.requests[-1].body


def test_a_client_is_shown_only_its_models():
    listed = Reply([b'{"data": [{"id": "small-1"}, {"id": "large"}]}'])
    with Loopback(lambda _: listed) as server, limited(server, models=["small-*"]) as url:
        shown = [http().get(f"{url}/v1/models", headers=key).json()["data"] for key in (CI, WEB)]
    assert [[each["id"] for each in data] for data in shown] == [["small-1"], ["small-1", "large"]]


def test_a_new_period_follows_the_wait(monkeypatch):
    monkeypatch.setitem(_shares.PERIODS, "requests_per_minute", 0.1)
    with Loopback(model("chat", HELLO)) as server, limited(server, requests_per_minute=1) as url:
        wait_for(lambda: ask(url, "chat", CI).status_code == 429)
        wait_for(lambda: ask(url, "chat", CI).status_code == 200)


def test_the_upstreams_count_is_written_before_the_reply_ends(counted, both_ways):
    with (
        Loopback(model("chat", HELLO)) as server,
        limited(server, store=counted.store, tokens_per_day=30) as url,
    ):
        for turn, (protocol, stream) in enumerate([("chat", False), ("messages", True)] * 2, 1):
            reply = ask(url, protocol, CI, stream=stream)
            assert (reply.status_code, counted()) == ((200, 12 * turn) if turn < 4 else (429, 36))
    assert 86000 < int(reply.headers["retry-after"]) <= 86400
    assert reply.headers["x-should-retry"] == "false"


@pytest.mark.parametrize("options", [{}, {"stream_options": {"include_usage": False}}])
def test_usage_is_asked_for_and_not_shown_to_a_client_that_did_not_ask(counted, options):
    history = [
        {"role": r, "content": f"{n} " * 500} for n in range(40) for r in ("assistant", "user")
    ]
    with (
        Loopback(as_openai_does) as server,
        limited(server, store=counted.store, tokens_per_day=10**6) as url,
    ):
        # The cache takes part in the long requests.
        for turn, length in enumerate((2, 70, 74, 78, 80), 1):
            reply = ask(url, "chat", CI, messages=history[1:length], **options)
            assert result_of(reply, "chat").text == "Hello." and "prompt_tokens" not in reply.text
            assert counted() == 340 * turn
            assert server.requests[-1].json["messages"] == history[1:length]
        ask(url, "chat", WEB, **options)
        assert server.requests[-1].json == question("chat", **options)


@pytest.mark.parametrize("upstream", ["chat", "messages", "responses"])
@pytest.mark.parametrize("client", ["chat", "messages", "responses"])
def test_hanging_up_before_the_usage_costs_an_estimate(counted, logged, client, upstream):
    before, _ = up_to(says(upstream, "word " * 800, "the end"), "the end")
    left = threading.Event()

    def frames():
        yield b"".join(before)
        left.wait(30)

    with (
        Loopback(lambda _: Reply(frames())) as server,
        limited(server, upstream, counted.store, tokens_per_day=1000) as url,
    ):
        body = question(
            client, stream_options={"include_usage": True} if client == "chat" else None
        )
        body = {name: value for name, value in body.items() if value}
        with http().stream("POST", f"{url}/v1{PATHS[client]}", json=body, headers=CI) as reply:
            assert any("the end" in line for line in reply.iter_lines())
        logged()
        left.set()
        wait_for(lambda: 1000 < counted() < 1100)
        assert ask(url, client, CI).status_code == 429


def test_a_server_that_never_counts_costs_an_estimate_and_a_failure_nothing(counted):
    silent = support.sse(support.chunk({"content": "word " * 80}, finish="stop"), b"[DONE]")
    replies = [error(500), Reply([silent])]
    with (
        Loopback(*replies) as server,
        limited(server, store=counted.store, tokens_per_day=1000) as url,
    ):
        assert ask(url, "chat", CI).status_code == 500
        wait_for(lambda: counted() == 0)
        assert ask(url, "chat", CI, text="word " * 160).status_code == 200
        assert 300 < counted() < 350


OPENING = support.frames(support.messages(usage={"input_tokens": 100}))[0]
OVERLOADED = OPENING + support.sse({"type": "error", "error": {"type": "overloaded_error"}})
EMPTY = support.chat(support.chunk(usage={"prompt_tokens": 200, "completion_tokens": 0}))


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(("last", "its_tokens"), [(HELLO, 12), (b"", 0)], ids=["served", "failed"])
def test_every_attempt_is_counted_once(counted, logged, stream, last, its_tokens):
    allowances = {"ci": Allowance(tokens_per_day=10_000)}
    replies = [Reply([OVERLOADED]), error(500), Reply([EMPTY]), Reply([last])]
    with Loopback(*replies) as server:
        protocols = ["messages", "chat", "chat", "chat"]
        route = [Upstream(f"{server.url}/{n}", name) for n, name in enumerate(protocols)]
        with gateway(*route, client_keys=KEYS, allowances=allowances, store=counted.store) as url:
            ask(url, "responses", CI, stream=stream)
            (line,) = logged()
            # An error goes out at once, and its count follows.
            wait_for(lambda: counted() == 300 + its_tokens)
    assert len(line["attempts"]) == 4
    wanted = line["usage"]["input_tokens"] + line["usage"]["output_tokens"]
    assert counted() == wanted == 300 + its_tokens


def test_output_that_a_fallback_replaced_costs_an_estimate(counted):
    cut = support.sse(support.chunk({"content": "word " * 800}))
    allowances = {"ci": Allowance(tokens_per_day=10_000)}
    with Loopback(Reply([cut]), Reply([HELLO])) as server:
        route = [Upstream(f"{server.url}/{n}", "chat") for n in range(2)]
        with gateway(*route, client_keys=KEYS, allowances=allowances, store=counted.store) as url:
            assert ask(url, "messages", CI, stream=False).status_code == 200
    assert 1012 < counted() < 1100


def test_requests_in_flight_hold_their_prompts_tokens():
    finish = threading.Event()

    def slowly(request):
        finish.wait(30)
        return model("chat", HELLO)(request)

    with Loopback(slowly) as server, limited(server, tokens_per_day=1000) as url:
        with ThreadPoolExecutor(6) as threads:
            asked = [threads.submit(ask, url, "chat", CI, text="word " * 400) for _ in range(6)]
            wait_for(lambda: sum(each.done() for each in asked) == 4)
            finish.set()
        assert sorted(each.result().status_code for each in asked) == [200] * 2 + [429] * 4
        assert ask(url, "chat", CI).status_code == 200


def test_a_response_in_the_background_would_go_uncounted():
    with Loopback(model("chat", HELLO)) as server:
        with limited(server, "responses", tokens_per_day=1000) as url:
            reply = ask(url, "responses", CI, background=True)
        assert reply.status_code == 403 and "background" in reply.text and not server.requests


def test_a_picture_is_not_estimated_as_text():
    picture = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(750_000)).decode()
    assert 2000 < prompt_tokens(json.dumps([f"data:image/png;base64,{picture}"]).encode()) < 3000
    assert prompt_tokens(json.dumps(["iVBORw0KGg " + "x" * 10**6]).encode()) > 250_000


@pytest.mark.parametrize(
    "entry", ["tokens_per_day = 0", 'models = "m"', "monitoring = 1", "requests_per_hour = 5"]
)
def test_a_wrong_limit_is_named(tmp_path, monkeypatch, entry):
    monkeypatch.setenv("CI_KEY", "key-of-ci")
    route = '[[routes]]\nmodel = "*"\nupstreams = [{url = "http://127.0.0.1:1", protocol = "chat"}]'
    with pytest.raises(ConfigError, match=f"clients.ci.{entry.split()[0]}"):
        load_config(written(tmp_path, clients(entry) + route))


def test_an_allowance_must_name_a_client():
    with Loopback() as server, pytest.raises(ConfigError, match="allowances"):
        config_for((server, "chat"), client_keys=KEYS, allowances={"c1": Allowance(models=["m"])})


def statuses(urls, key=CI):
    with ThreadPoolExecutor(8) as threads:
        return sorted(threads.map(lambda url: ask(url, "chat", key).status_code, urls))


def test_workers_without_a_store_share_limits_across_a_reload(tmp_path):
    with Loopback(model("chat", HELLO)) as server:
        path = written(tmp_path, routes((server, ""), top=clients("requests_per_minute = 10")))
        with Command(tmp_path, "--config", path, "--workers", 2, **ENVIRONMENT) as command:
            # Each worker serves while the other is stopped.
            for stopped in workers_of(command, 2):
                os.kill(stopped, signal.SIGSTOP)
                try:
                    assert statuses([command.url] * 4) == [200] * 4
                finally:
                    os.kill(stopped, signal.SIGCONT)
            assert statuses([command.url] * 8) == [200] * 2 + [429] * 6
            raised = clients("requests_per_minute = 13, monitoring = true")
            written(tmp_path, routes((server, ""), top=raised))
            command.process.send_signal(signal.SIGHUP)
            wait_for(lambda: command.errors.count("Reloaded the config") == 2)
            assert statuses([command.url] * 8) == [200] * 3 + [429] * 5
            assert statuses([command.url] * 2, WEB) == [200] * 2

            wait_for(lambda: scrape(command.url, CI)("requests_total") == 26)
            own = scrape(command.url, WEB)
            assert own("requests_total") == own("time_to_first_delta_seconds_count") == 2
            assert own("tokens_total") == 24 and '"ci"' not in own.text


def test_replicas_share_limits_and_only_limited_clients_need_redis(tmp_path, redis_server):
    with Loopback(model("chat", HELLO)) as server:
        top = clients("requests_per_minute = 100, tokens_per_day = 40", redis_server.url)
        path = written(tmp_path, routes((server, ""), top=top))
        with (
            Command(tmp_path / "a", "--config", path, **ENVIRONMENT) as one,
            Command(tmp_path / "b", "--config", path, **ENVIRONMENT) as other,
        ):
            in_turn = [ask(each.url, "chat", CI).status_code for each in [one, other] * 3]
            assert in_turn == [200] * 4 + [429] * 2
            assert http().get(f"{one.url}/ready").status_code == 200
            redis_server.kill()
            assert statuses([one.url, other.url]) == [503] * 2
            assert statuses([one.url, other.url], WEB) == [200] * 2
            assert http().get(f"{one.url}/ready").status_code == 503
            assert http().get(f"{one.url}/health").status_code == 200
            redis_server.start()
            assert statuses([one.url, other.url]) == [429] * 2
            assert http().get(f"{one.url}/ready").status_code == 200
