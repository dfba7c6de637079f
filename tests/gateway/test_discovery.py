"""`deltawire serve --upstream URL` against servers that describe themselves as the real ones do."""

import asyncio
import signal

import pytest
import uvicorn

from deltawire.cli import _serving, main, serve
from deltawire.gateway import Config, Gateway, Route, Upstream, load_config
from tests.gateway.operating import written
from tests.support.described import LLAMA, SGLANG, VLLM, described, listing, ollama
from tests.support.harness import Command, ask, hosted, http, model, result_of, says, wait_for
from tests.support.loopback import Loopback, Reply, json_reply

REFUSED = json_reply({"error": {"message": "model is required"}}, 400)


@pytest.fixture
def start(monkeypatch, capsys):
    """Runs the command up to where it would bind, and gives its upstream and what it said."""
    apps = []
    monkeypatch.setattr(uvicorn, "run", lambda app, **options: apps.append(app))
    monkeypatch.setattr(_serving, "_prepare_process", lambda *arguments: None)
    monkeypatch.setattr(signal, "signal", lambda *arguments: None)
    for name in (serve.UPSTREAM_KEY, serve.CLIENT_KEYS):
        monkeypatch.delenv(name, raising=False)

    def run(url, *flags):
        status = main(["serve", "--upstream", url, *flags])
        upstream = apps.pop().config.routes[0].upstreams[0] if status == 0 else None
        return upstream, capsys.readouterr().err

    return run


@pytest.mark.parametrize("suffix", ["", "/v1/"])
@pytest.mark.parametrize(
    ("kind", "paths", "model", "window"),
    [
        ("vllm", VLLM, "m", 32768),
        ("sglang", SGLANG, "m", 16384),
        ("llama.cpp", LLAMA, "m.gguf", 4096),
        ("ollama", ollama(loaded=8192), "m:latest", 8192),
        ("ollama", ollama(parameters="num_ctx    2048\nnum_thread 1"), "m:latest", 2048),
        ("ollama", ollama(parameters="num_ctx    999999"), "m:latest", 131072),
    ],
)
def test_an_engine_is_found_from_its_url(kind, paths, model, window, suffix, start):
    with described(paths) as server:
        upstream, said = start(server.url + suffix)
    assert (upstream.protocol, upstream.model, upstream.window) == ("chat", model, window)
    assert upstream.profile == Upstream(server.url, "chat", profile=kind).profile
    used = f"protocol chat, profile {kind}, model {model}, window {window} tokens"
    assert said == f"Found {kind}: {used}\n"
    assert {each.path for each in server.questions if each.method != "GET"} <= {"/api/show"}


def test_ollama_loads_a_model_without_a_prompt_to_tell_its_window(start):
    paths = ollama()

    def load(request):
        assert request.json == {"model": "m:latest"}
        paths.update(ollama(loaded=4096))
        return json_reply({"done": True, "done_reason": "load"})

    paths["/api/generate"] = load
    with described(paths) as server:
        assert start(server.url)[0].window == 4096


@pytest.mark.parametrize("sees", [True, False])
def test_images_are_kept_from_an_ollama_model_without_vision(sees, start):
    paths = ollama(loaded=4096)
    paths["/api/show"]["capabilities"] = ["completion", "tools", *["vision"] * sees]
    with described(paths) as server:
        upstream, said = start(server.url)
    assert upstream.profile.images is sees
    assert ("no images" in said) is not sees


def test_an_adapter_has_the_window_of_its_parent(start):
    adapter = listing("tuned", owned_by="vllm", parent="m", max_model_len=None)
    with described(
        {"/v1/models": {"data": VLLM["/v1/models"]["data"] + adapter["data"]}}
    ) as server:
        assert start(server.url, "--model", "tuned")[0].window == 32768


def test_each_flag_overrides_only_its_own_finding(start):
    with described(VLLM) as server:
        upstream, said = start(
            server.url, "--discovery", "--protocol", "messages", "--window", "1000"
        )
        assert (upstream.protocol, upstream.model, upstream.window) == ("messages", "m", 1000)
        assert "profile vllm" in said
        upstream, said = start(server.url, "--profile", "sglang", "--model", "other")
        assert (upstream.protocol, upstream.model, upstream.window) == ("chat", "other", None)
        assert "Found vllm: protocol chat, profile sglang" in said
        assert start(f"{server.url}/v1/responses")[0].protocol == "responses"


def test_only_the_flag_insists_on_an_api_that_hides_aborts(start):
    with described(VLLM) as server:
        upstream, said = start(f"{server.url}/v1/responses")
        assert upstream.stand_in.endpoint == f"{server.url}/v1/chat/completions"
        assert "protocol chat" in said
        upstream, said = start(server.url, "--discovery", "--protocol", "responses")
        assert upstream.stand_in is None
        assert "protocol responses" in said


def test_nothing_is_asked_for_a_check_or_where_the_protocol_is_given(start):
    with described(VLLM) as server:
        assert main(["serve", "--upstream", server.url, "--check"]) == 0
        upstream, _ = start(server.url, "--protocol", "chat")
        assert (upstream.model, upstream.has_profile) == (None, False)
        assert "--protocol" in start(server.url, "--no-discovery")[1]
    assert server.questions == []


@pytest.mark.parametrize("names", [["a", "b"], ["*"], [], ["\x1b[2Jm"]])
def test_only_a_lone_model_replaces_the_clients(names, start):
    with described({"/v1/models": listing(*names, owned_by="vllm")}) as server:
        upstream, said = start(server.url)
    assert upstream.model is None
    assert "the client's model" in said


@pytest.mark.parametrize(
    ("paths", "protocol"),
    [
        ({"/v1/chat/completions": REFUSED, "/v1/messages": REFUSED}, "chat"),
        ({"/v1/responses": REFUSED}, "responses"),
        ({"/v1/messages": REFUSED, "/v1/models": listing("a", "b")}, "messages"),
        ({"/v1/models": listing("a", "b")}, "chat"),
    ],
)
def test_an_unknown_server_gets_the_first_protocol_that_it_has(paths, protocol, start):
    with described(paths) as server:
        upstream, said = start(server.url)
    assert (upstream.protocol, upstream.has_profile) == (protocol, False)
    assert said.startswith("Found an unknown server")
    assert {each.body for each in server.questions} == {b"", b"{}"}


@pytest.mark.parametrize(
    ("reply", "named"),
    [
        (json_reply({"error": {"message": "bad key sk-secret-12345"}}, 401), "HTTP 401"),
        (Reply(b"<html>", headers={"content-type": "text/html"}), "no list of models"),
        (Reply(status=302, headers={"location": "/login"}), "redirects are not followed"),
        (Reply(status=None, end="close"), "connection to the upstream failed"),
    ],
)
def test_a_server_that_tells_nothing_needs_a_protocol(reply, named, start, monkeypatch):
    monkeypatch.setenv(serve.UPSTREAM_KEY, "sk-secret-12345")
    with Loopback(describe=lambda request: reply) as server:
        upstream, refusal = start(server.url)
        assert upstream is None
        upstream, said = start(server.url, "--protocol", "chat", "--discovery")
    assert upstream.protocol == "chat"
    for text in (refusal, said):
        assert named in text
        assert "secret" not in text


def by_url(folder, url, more="", top=""):
    """A file whose one upstream has no protocol."""
    text = f'{top}\n[[routes]]\nmodel = "*"\n[[routes.upstreams]]\nurl = "{url}"\n{more}'
    return written(folder, text)


@pytest.mark.parametrize("paths", [VLLM, SGLANG, LLAMA, ollama(8192), {"/v1/responses": REFUSED}])
def test_a_file_has_a_url_recognized_as_the_flag_has(paths, start, tmp_path):
    async def load():
        return load_config(by_url(tmp_path, server.url)).routes[0].upstreams[0]

    with described(paths) as server:
        flagged, filed = start(server.url)[0], asyncio.run(load())
    for name in ("protocol", "model", "profile", "has_profile"):
        assert getattr(filed, name) == getattr(flagged, name)
    assert filed.window == (None if filed.descriptions else flagged.window)


def test_a_files_own_settings_stand_and_its_hook_gives_the_key(tmp_path):
    (tmp_path / "discovery_hook.py").write_text("def token():\n    return 'issued'")
    more = 'profile = "sglang"\nwindow = 9\nkey_hook = "discovery_hook:token"'
    with described(VLLM) as server:
        (upstream,) = load_config(by_url(tmp_path, server.url, more)).routes[0].upstreams
    assert (upstream.model, upstream.window) == ("m", 9)
    assert upstream.profile == Upstream(server.url, "chat", profile="sglang").profile
    assert {each.headers["authorization"] for each in server.questions} == {"Bearer issued"}


def test_a_file_names_the_upstream_that_tells_nothing_and_a_check_asks_none(tmp_path, capsys):
    with described({}) as server:
        path = str(by_url(tmp_path, server.url))
        assert main(["serve", "--config", path, "--check"]) == 0
        assert server.questions == []
        assert main(["serve", "--config", path]) == 2
    assert "routes[0].upstreams[0].protocol: missing" in capsys.readouterr().err


def test_workers_and_reloads_share_what_was_found(tmp_path):
    with described(VLLM, model("chat", says("chat", "Hello."))) as server:
        path = by_url(tmp_path, server.url)
        with Command(tmp_path, "--config", path, "--workers", 2) as command:
            wait_for(lambda: command.errors.count("startup complete") == 2, 60)
            command.process.send_signal(signal.SIGHUP)
            wait_for(lambda: command.errors.count("Reloaded") == 2, 60)
            assert result_of(ask(command.url, "messages"), "messages").text == "Hello."
    assert (len(server.questions), server.requests[0].json["model"]) == (1, "m")


def test_the_list_of_models_keeps_each_window():
    groq = listing("a", context_window=100)
    groq["data"].append({"id": "b", "context_window": "wide"})
    with Loopback(json_reply(groq)) as server:
        sized = [Upstream(server.url, "chat", model="a", window=each) for each in (70, 50)]
        routes = [Route("fast", sized), Route("*", [Upstream(server.url, "chat")])]
        with hosted(Gateway(Config(routes))) as url:
            entries = http().get(f"{url}/v1/models").json()["data"]
    for field in ("max_model_len", "context_length", "max_input_tokens"):
        assert {e["id"]: e.get(field) for e in entries} == {"fast": 50, "a": 100, "b": None}
