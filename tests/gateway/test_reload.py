"""`serve --check`, SIGHUP, `Gateway.reload`, and the manual's config for a team."""

import asyncio
import re
import signal
import subprocess
import sys
import threading
from argparse import ArgumentParser

import httpx
import pytest

from deltawire import State
from deltawire.cli import _serving, main, serve
from deltawire.gateway import ConfigError, Gateway, Upstream, load_config
from tests import support
from tests.gateway.operating import (
    bearer,
    error,
    lines,
    replace_workers,
    routes,
    scrape,
    workers_of,
    written,
)
from tests.support.harness import (
    Command,
    ask,
    asking,
    config_for,
    model,
    question,
    result_of,
    says,
    up_to,
    wait_for,
)
from tests.support.loopback import Loopback, Reply

NOWHERE = Upstream("http://127.0.0.1:1", "chat")
CEILING = "max_tokens is too large: 2000. This model supports at most 1024 completion tokens"


def saying(text):
    return model("chat", says("chat", text))


def hang_up(command, answer="Reloaded the config", times=1):
    expected = command.errors.count(answer) + times
    command.process.send_signal(signal.SIGHUP)
    wait_for(lambda: command.errors.count(answer) == expected)


def test_a_check_creates_and_contacts_nothing(tmp_path):
    with Loopback() as server:
        path = written(tmp_path, routes((server, ""), top='store = "s.db"\ncapture = "captures"'))
        # The port is taken, so listening would fail.
        flags = ["--check", "--config", path, "--port", str(server.port), "--workers", "2"]
        for more in ([], ["--store", f"redis://127.0.0.1:{server.port}"]):
            command = [sys.executable, "-m", "deltawire", "serve", *flags, *more]
            done = subprocess.run(command, capture_output=True, text=True, timeout=60)
            assert (done.returncode, done.stdout, done.stderr) == (0, "the config is valid\n", "")
        assert server.connections == 0
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("top", "named"),
    [
        ("heartbeat = 0", "heartbeat: "),
        ('store = "absent/s.db"', "store: "),
        ('store = "."', "store: "),
        ('store = "ftp://127.0.0.1"', "store: "),
        ('capture = "gateway.toml/captures"', "capture: "),
        ('ca_file = "absent.pem"', "ca_file: "),
        ('proxy = "socks5://127.0.0.1:1"', "proxy: "),
    ],
)
def test_a_check_names_the_wrong_key(top, named, tmp_path, capsys):
    path = written(tmp_path, routes((NOWHERE, ""), top=top))
    assert main(["serve", "--check", "--config", str(path)]) == 2
    assert named in capsys.readouterr().err


@pytest.mark.parametrize("workers", [1, 2])
def test_sighup_cuts_no_stream_and_a_bad_file_changes_nothing(workers, tmp_path):
    before, after = up_to(says("chat", "one", " two"), "one")
    resume = threading.Event()
    with Loopback(Reply([*before, resume, *after])) as old, Loopback(saying("new")) as new:
        path = written(tmp_path, routes((old, ""), top='store = "old.db"'))
        flags = "--config", path, "--workers", workers, "--max-body-bytes", 1000, "--drain", 0
        with Command(tmp_path, *flags) as command:
            pids, key = workers_of(command, workers), bearer("ours")
            with asking(command.url, "responses") as stream:
                (tmp_path / "web.key").write_text("ours")
                top = (
                    'max_body_bytes = 9999\n[clients.web]\nkey_file = "web.key"\nmonitoring = true'
                )
                written(tmp_path, routes((new, ""), top=top))
                hang_up(command, times=workers)
                assert result_of(ask(command.url, "chat", key), "chat").text == "new"
                resume.set()
                result = support.decode("responses", stream.read())[1]
            assert (result.state, result.text) == (State.COMPLETED, "one two")
            assert [line["stored"] for line in lines(command, 2) if "stored" in line] == [True]
            assert ask(command.url, "chat").status_code == 401
            assert ask(command.url, "chat", key, text="x" * 2000).status_code == 413
            assert workers_of(command, workers) == pids

            (tmp_path / "web.key").unlink()
            for top, named in (("hartbeat = 1", "hartbeat: unknown"), ('store = "."', "store: ")):
                written(tmp_path, routes((old, ""), top=top))
                hang_up(command, "Kept the old config")
                assert named in command.errors.splitlines()[-1]
            if workers > 1:
                replace_workers(command, workers)
            assert result_of(ask(command.url, "chat", key), "chat").text == "new"
            lines(command, 5)
            assert scrape(command.url, key)("requests_total") == 5
    assert command.process.returncode == 0
    assert "Traceback" not in command.errors


def test_a_reload_cannot_open_a_public_host_to_all(tmp_path, monkeypatch, caplog):
    path = written(tmp_path, routes((NOWHERE, ""), top='client_keys_env = "KEYS"'))
    monkeypatch.setenv("KEYS", "ours")
    monkeypatch.delenv(serve.CLIENT_KEYS, raising=False)
    monkeypatch.setattr(_serving.logger, "handlers", [caplog.handler])
    serve.configure(parser := ArgumentParser())
    args = parser.parse_args(["--config", str(path), "--host", "0.0.0.0"])  # Nothing is bound.

    async def reload():
        written(tmp_path, routes((NOWHERE, "")))
        signal.raise_signal(signal.SIGHUP)
        async with asyncio.timeout(10):
            while "Kept the old config" not in caplog.text:
                await asyncio.sleep(0.005)

    gateway, handler = Gateway(load_config(path)), signal.getsignal(signal.SIGHUP)
    try:
        _serving._reload_on_hangup(gateway, lambda read: serve._config(args, read))
        asyncio.run(reload())
    finally:
        signal.signal(signal.SIGHUP, handler)
    assert serve.CLIENT_KEYS in caplog.text
    assert gateway.config.client_keys == ["ours"]


def test_lessons_rests_connections_and_conversations_carry_over(tmp_path):
    with Loopback(error(503)) as down, Loopback(error(400, CEILING), saying("hi")) as up:
        text = routes((down, ""), (up, ""), top='store = "s.db"')
        with Command(tmp_path, "--config", written(tmp_path, text)) as command:
            fields = {"max_output_tokens": 2000, "stream": False}
            first = ask(command.url, "responses", **fields).json()
            connections = up.connections
            written(tmp_path, "heartbeat = 5\n" + text)
            hang_up(command)
            ask(command.url, "responses", **fields, previous_response_id=first["id"])
            assert (len(down.requests), up.connections) == (1, connections)
            assert len(up.requests[-1].json["messages"]) == 3
            written(tmp_path, "corrections = false\n" + text)
            hang_up(command)
            ask(command.url, "responses", **fields)
    assert [b"1024" in request.body for request in up.requests] == [False, True, True, False]


def test_a_mounted_gateway_reloads(tmp_path):
    async def run(old, new):
        gateway = Gateway(config_for((old, "chat")))
        transport = httpx.ASGITransport(gateway)
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:

            async def text():
                response = await client.post("/v1/chat/completions", json=question("chat"))
                return response.is_success and result_of(response, "chat").text

            with pytest.raises(ConfigError, match="ca_file"):
                await gateway.reload(config_for((new, "chat"), ca_file=str(tmp_path / "absent")))
            assert await text() == "old"
            await gateway.reload(config := config_for((new, "chat")))
            assert (await text(), gateway.config) == ("new", config)
            # The kept connection would go round the proxy.
            await gateway.reload(config_for((new, "chat"), proxy="http://127.0.0.1:1"))
            await asyncio.sleep(0)
            assert not await text()
        await gateway.aclose()

    with Loopback(saying("old")) as old, Loopback(saying("new")) as new:
        asyncio.run(run(old, new))


def test_the_manuals_config_serves(tmp_path):
    page = (support.ROOT / "docs" / "operating.md").read_text()
    text = page.partition("```toml\n")[2].partition("```")[0]
    for name in ("ci", "admin"):
        (tmp_path / f"{name}.key").write_text(f"key-of-{name}")
    with Loopback(saying("hi")) as server:
        path = written(tmp_path, text.replace("http://127.0.0.1:8081", server.url))
        with Command(tmp_path, "--config", path) as command:
            response = ask(command.url, "responses", bearer("key-of-ci"))
            (line,) = lines(command, 1)
    assert (result_of(response, "responses").text, line["client"]) == ("hi", "ci")


def test_the_teams_config_serves(tmp_path):
    text = (support.ROOT / "examples" / "team.toml").read_text()
    environment = {name: f"key-of-{name}" for name in re.findall(r'_env = "(\w+)"', text)}
    for name in re.findall(r'key_file = "(.+?)"', text):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"key-in-{name}")
    with (
        Loopback(error(429)) as azure,
        Loopback(model("messages", says("messages", "hi"))) as spare,
    ):
        text = re.sub(r"https://[\w-]+\.openai\.azure\.com", azure.url, text)
        text = text.replace("https://api.anthropic.com", spare.url)
        assert "https://" not in text
        with Command(tmp_path, "--config", written(tmp_path, text), **environment) as command:
            response = ask(command.url, "responses", bearer("key-of-CI_GATEWAY_KEY"))
            (line,) = lines(command, 1)
    assert result_of(response, "responses").text == "hi"
    keys = {request.headers["api-key"] for request in azure.requests}
    assert keys == {"key-of-AZURE_EAST_KEY", "key-of-AZURE_WEST_KEY"}
    assert (line["client"], line["upstream"], line["stored"]) == ("ci", "anthropic", True)
