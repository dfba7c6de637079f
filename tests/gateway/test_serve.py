"""The command: its flags, its file, and its life as a process."""

import re
import signal
import socket
import subprocess
import sys
import threading
from urllib.parse import urlsplit

import pytest
import uvicorn

from deltawire import State
from deltawire.cli import _serving, main, serve
from deltawire.gateway import Upstream, load_config
from tests import support
from tests.support.harness import Command, ask, asking, model, result_of, says, up_to, wait_for
from tests.support.loopback import Loopback, Reply

URL = "http://127.0.0.1:1"
FLAGS = ["--upstream", URL, "--protocol", "chat"]
ROUTE = f'[[routes]]\nmodel = "*"\n[[routes.upstreams]]\nurl = "{URL}"\nprotocol = "chat"\n'


@pytest.fixture
def started(monkeypatch):
    """What the command would have served. Nothing is bound."""
    runs = []
    monkeypatch.setattr(uvicorn, "run", lambda app, **options: runs.append((app, options)))
    monkeypatch.setattr(_serving, "_prepare_process", lambda *arguments: None)
    monkeypatch.setattr(signal, "signal", lambda *arguments: None)
    for name in (serve.UPSTREAM_KEY, serve.CLIENT_KEYS, "ABSENT"):
        monkeypatch.delenv(name, raising=False)
    return runs


def test_it_binds_loopback_unless_there_are_client_keys(started, monkeypatch, capsys):
    for host in ("0.0.0.0", "::", "", "gateway.test"):
        assert main(["serve", *FLAGS, "--host", host]) == 2
        assert "DELTAWIRE_CLIENT_KEYS" in capsys.readouterr().err
    assert main(["serve", *FLAGS]) == 0
    monkeypatch.setenv("DELTAWIRE_CLIENT_KEYS", "one, two")
    assert main(["serve", *FLAGS, "--host", "0.0.0.0"]) == 0
    seen = [(options["host"], list(app.config.client_keys)) for app, options in started]
    assert seen == [("127.0.0.1", []), ("0.0.0.0", ["one", "two"])]


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--upstream", URL], "--protocol"),
        (["--upstream", "localhost:1", "--protocol", "chat"], "--upstream"),
        (["--upstream", "http://me:secret@127.0.0.1:1", "--protocol", "chat"], "--upstream"),
        ([*FLAGS, "--allow", "hosted"], "--allow"),
        ([*FLAGS, "--idle-timeout", "0"], "--idle-timeout"),
        ([*FLAGS, "--heartbeat", "nan"], "--heartbeat"),
        ([*FLAGS, "--ca-file", "absent.pem"], "ca_file: cannot read"),
        ([*FLAGS, "--proxy", "socks5://me:secret@127.0.0.1:1"], "proxy: expected"),
        ([*FLAGS, "--workers", "0"], "--workers"),
        ([*FLAGS, "--store", "ftp://127.0.0.1"], "store"),
        ([*FLAGS, "--profile", "absent.toml"], "absent.toml"),
        (["--config", "absent.toml"], "absent.toml"),
        (["--config", "routes.toml", "--model", "m"], "--model"),
    ],
)
def test_a_wrong_flag_is_named(flags, named, started, capsys):
    assert main(["serve", *flags]) == 2
    message = capsys.readouterr().err
    assert named in message
    assert "secret" not in message
    assert not started


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("", "routes: missing"),
        ("routes = []", "routes: expected at least one"),
        ("routes = [", "end of document"),
        ("port = 1\n" + ROUTE, "port: unknown key"),
        ('heartbeat = "5"\n' + ROUTE, "heartbeat: expected a number"),
        ("store_ttl = -1\n" + ROUTE, "store_ttl: expected a positive"),
        ('client_keys_env = "ABSENT"\n' + ROUTE, "client_keys_env: the environment variable"),
        ('[[routes]]\nmodel = "m"\nupstreams = []', "routes[0].upstreams: expected at least"),
        (ROUTE + ROUTE, "routes[1].model: never reached"),
        (ROUTE.replace('"*"', '"*"\nallow = ["x"]'), "routes[0].allow: unknown loss code"),
        (ROUTE.replace('"chat"', '"openai"'), "routes[0].upstreams[0].protocol: unknown"),
        (ROUTE.replace(":1", ":port"), "routes[0].upstreams[0].url"),
        (ROUTE + 'key = "sk-secret"', "routes[0].upstreams[0].key: unknown key"),
        (ROUTE + 'key_env = "sk-secret"', "routes[0].upstreams[0].key_env: expected the name"),
        (ROUTE + 'key_env = "ABSENT"', "key_env: the environment variable ABSENT is not set"),
        (ROUTE + "profile.thinking = 3", "upstreams[0].profile: profile key 'thinking'"),
    ],
)
def test_a_mistake_in_the_file_names_its_key(text, named, tmp_path, started, capsys):
    (tmp_path / "routes.toml").write_text(text)
    assert main(["serve", "--config", str(tmp_path / "routes.toml")]) == 2
    message = capsys.readouterr().err
    assert named in message
    assert "secret" not in message
    assert not started


def test_the_example_loads_even_with_a_bom_and_crlf(tmp_path, monkeypatch):
    text = (support.ROOT / "examples" / "gateway.toml").read_text()
    for variable in re.findall(r'_env = "(\w+)"', text):
        monkeypatch.setenv(variable, "key")
    (tmp_path / "routes.toml").write_text(text, "utf-8-sig", newline="\r\n")
    config = load_config(tmp_path / "routes.toml")
    assert [u.protocol for u in config.route_for("claude-x").upstreams] == ["messages", "chat"]
    assert config.route_for("anything").upstreams[0].allow == ["hosted_tool"]
    assert config.store == str(tmp_path / "responses.db")


def test_a_profile_is_a_name_a_table_a_file_or_the_hosts(tmp_path, started):
    path, profile = tmp_path / "routes.toml", tmp_path / "profile.toml"
    profile.write_text('max_tokens_field = "max_tokens"')
    for line in ("", 'profile = "vllm"', 'profile.max_tokens_field = "max_tokens"'):
        path.write_text(ROUTE + line)
        assert main(["serve", "--config", str(path)]) == 0
    for flags in ([], ["--profile", "vllm"], ["--profile", str(profile)]):
        assert main(["serve", *FLAGS, *flags]) == 0
    given = [None, "vllm", {"max_tokens_field": "max_tokens"}]
    expected = [Upstream(URL, "chat", profile=each) for each in given * 2]
    served = [app.config.routes[0].upstreams[0] for app, _ in started]
    assert [(u.profile, u.has_profile) for u in served] == [
        (u.profile, u.has_profile) for u in expected
    ]


def test_corrections_can_be_turned_off_in_either_place(tmp_path, started):
    (tmp_path / "routes.toml").write_text("corrections = false\n" + ROUTE)
    for flags in (FLAGS, [*FLAGS, "--no-corrections"], ["--config", str(tmp_path / "routes.toml")]):
        assert main(["serve", *flags]) == 0
    assert [app.config.corrections for app, _ in started] == [True, False, False]


def test_a_missing_extra_is_named():
    code = "import sys; sys.modules['httptools'] = None; import deltawire.__main__"
    done = subprocess.run([sys.executable, "-c", code, "serve", *FLAGS], capture_output=True)
    assert (done.returncode, b".[gateway]" in done.stderr) == (2, True)


def test_flags_and_keys_reach_every_worker(tmp_path):
    (tmp_path / "profile.toml").write_text('max_tokens_field = "max_tokens"')
    with Loopback(model("chat", says("chat", "hi"))) as server:
        flags = ["--upstream", server.url, "--protocol", "chat", "--model", "local"]
        flags += ["--workers", 2, "--profile", tmp_path / "profile.toml"]
        keys = {"DELTAWIRE_API_KEY": "theirs", "DELTAWIRE_CLIENT_KEYS": "ours"}
        with Command(tmp_path, *flags, **keys) as command:
            wait_for(lambda: command.errors.count("startup complete") == 2, 60)
            assert ask(command.url, "messages").status_code == 401
            response = ask(command.url, "messages", {"x-api-key": "ours"})
    (request,) = server.requests
    assert result_of(response, "messages").text == "hi"
    assert (request.json["model"], request.json["max_tokens"]) == ("local", 2000)
    assert request.headers["authorization"] == "Bearer theirs"
    assert sorted(record["status"] for record in command.records) == [200, 401]
    assert command.process.returncode == 0


def refuses_connections(url):
    with socket.socket() as attempt:
        return attempt.connect_ex(("127.0.0.1", urlsplit(url).port)) != 0


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_lets_streams_finish_and_tells_those_that_cannot(workers, tmp_path):
    before, after = up_to(says("chat", "one", " two"), "one")
    resume = threading.Event()
    with Loopback(Reply([*before, resume, *after]), Reply(before, end="stall")) as server:
        flags = "--upstream", server.url, "--protocol", "chat", "--drain", 2, "--workers", workers
        with (
            Command(tmp_path, *flags) as command,
            asking(command.url, "messages") as finishing,
            asking(command.url, "messages") as stuck,
        ):
            command.process.terminate()
            wait_for(lambda: "Shutting down" in command.errors)
            # The supervisor of several workers keeps the port until the last has gone.
            wait_for(lambda: workers > 1 or refuses_connections(command.url))
            resume.set()
            whole, cut = (support.decode("messages", r.read())[1] for r in (finishing, stuck))
            assert command.process.wait(10) == 0
    assert (whole.state, whole.text) == (State.COMPLETED, "one two")
    assert (cut.state, cut.text, cut.error.code) == (State.FAILED, "one", "shutdown")
    assert len(command.records) == 2
    assert "Traceback" not in command.errors
