"""`deltawire run`: what a program is told, and that it behaves as it would alone."""

import json
import os
import pty
import signal
import socket
import subprocess
import sys
import tomllib
from contextlib import suppress

import pytest

from deltawire.cli import _programs, main, run
from tests.support.described import VLLM, described, listing
from tests.support.harness import model, says
from tests.support.loopback import PATIENCE, json_reply

KEY = "sk-upstream-key"
OFFER = _programs.Offer("http://127.0.0.1:5", "dw-1", 'a "model"', 65536, False)
ASKS = """
import json, os, sys, urllib.error, urllib.request

def ask(key=os.environ["ANTHROPIC_API_KEY"]):
    body = {"model": "any", "max_tokens": 99, "messages": [{"role": "user", "content": "hi"}]}
    url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
    request = urllib.request.Request(url, json.dumps(body).encode(), {"x-api-key": key})
    try:
        return json.load(urllib.request.urlopen(request))["content"][0]["text"]
    except urllib.error.HTTPError as error:
        return error.code
"""


def command(server, code, *flags):
    start = [sys.executable, "-m", "deltawire", "run", "--upstream", server.url, *map(str, flags)]
    return [*start, "--", sys.executable, "-c", ASKS + code]


def test_a_program_gets_a_gateway_of_its_own_and_nothing_else(tmp_path):
    code = "print(json.dumps([input(), ask(), ask('other'), ask(), dict(os.environ)])); sys.exit(7)"
    home, log = tmp_path / "home", tmp_path / "log"
    home.mkdir()
    variables = {"DELTAWIRE_API_KEY": KEY, "COPY": f"Bearer {KEY}", "HOME": str(home)}
    with described(VLLM, model("chat", says("chat", "hello")), json_reply({}, 500)) as server:
        done = subprocess.run(
            command(server, code, "--log", log, "--protocol", "chat"),
            input=b"typed\n",
            capture_output=True,
            cwd=home,
            env=os.environ | variables,
            timeout=60,
        )
    assert (done.returncode, done.stderr, list(home.iterdir())) == (7, b"", [])
    *answers, seen = json.loads(done.stdout)
    assert answers == ["typed", "hello", 401, 500]
    assert KEY not in str(seen)
    assert (seen["ANTHROPIC_MODEL"], seen["CLAUDE_CODE_MAX_CONTEXT_TOKENS"]) == ("m", "32768")
    assert seen["OPENAI_BASE_URL"] == seen["ANTHROPIC_BASE_URL"] + "/v1"
    assert seen["GOOGLE_GEMINI_BASE_URL"] == seen["ANTHROPIC_BASE_URL"]
    sent = server.requests[0]
    assert (sent.headers["authorization"], sent.json["model"]) == (f"Bearer {KEY}", "m")
    found, *records = log.read_text().splitlines()
    assert found.startswith("Found vllm")
    assert [json.loads(record)["status"] for record in records] == [200, 401, 500]
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int(seen["ANTHROPIC_BASE_URL"].split(":")[2])))


def test_ctrl_c_reaches_the_program_once_and_another_signal_is_passed_on():
    code = """
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print("ready", flush=True)
signal.sigwait([signal.SIGINT])
print(ask(), signal.SIGINT in signal.sigpending(), flush=True)
signal.pause()
"""
    keyboard, terminal = pty.openpty()
    # This makes the terminal the command's own, as a login does.
    login = [sys.executable, "-c", "import os, sys; os.login_tty(os.dup(0)); os.dup2(int(sys.argv[1]), 1); os.execv(sys.argv[2], sys.argv[2:])"]  # fmt: skip # noqa: E501
    reading, writing = os.pipe()
    with described(VLLM, model("chat", says("chat", "hello"))) as server, open(reading) as output:
        words = [*login, str(writing), *command(server, code)]
        process = subprocess.Popen(words, stdin=terminal, pass_fds=[writing])
        os.close(writing)
        try:
            assert output.readline() == "ready\n"
            os.write(keyboard, b"\x03")
            assert output.readline() == "hello False\n"
            process.terminate()
            assert process.wait(PATIENCE) == 128 + signal.SIGTERM
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            os.close(keyboard)
            os.close(terminal)


def test_a_program_that_cannot_start_is_named(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(signal, "signal", lambda *arguments: None)
    with described({"/v1/models": listing("a", "b", owned_by="vllm")}) as server:
        for program, status, named in (
            ([], 2, "name the program"),
            ([f"{tmp_path}/absent"], 127, "cannot run"),
            ([str(tmp_path)], 126, "cannot run"),
            ([f"{tmp_path}/claude"], 2, "--model (a, b)"),
            ([f"{tmp_path}/claude", "--model=a"], 127, "cannot run"),
        ):
            assert main(["run", "--upstream", server.url, "--", *program]) == status
            assert named in capsys.readouterr().err


@pytest.mark.parametrize("program", [["/bin/codex"], ["npx", "-y", "@openai/codex@latest"]])
def test_codex_gets_its_settings_as_arguments_without_the_key(program):
    words = _programs.arguments([*program, "exec", "hi"], OFFER)
    assert (words[: len(program)], words[-2:]) == (program, ["exec", "hi"])
    added = words[len(program) : -2]
    assert set(added[::2]) == {"-c"}
    settings = tomllib.loads("\n".join(added[1::2]))
    provider = settings["model_providers"][settings["model_provider"]]
    assert (settings["model"], settings["model_context_window"]) == ('a "model"', 65536)
    assert provider["base_url"] == "http://127.0.0.1:5/v1"
    assert _programs.environment(program, OFFER, {}, ())[provider["env_key"]] == OFFER.key
    assert OFFER.key not in str(words)
    assert _programs.arguments(["echo", "codex"], OFFER) == ["echo", "codex"]


def test_no_variable_of_the_users_leads_claude_code_past_the_gateway():
    gone = {"ANTHROPIC_API_KEY": "own", "CLAUDE_CODE_USE_VERTEX": "1", "MY_KEY": "ollama"}
    kept = {"USER": "ollama", "CLAUDE_CODE_MAX_OUTPUT_TOKENS": "5"}
    seen = _programs.environment(["claude"], OFFER, gone | kept | {"NO_PROXY": "a"}, ["ollama"])
    assert not gone.keys() & seen.keys()
    assert kept.items() <= seen.items()
    assert seen["CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST"] == "1"
    assert (seen["ANTHROPIC_AUTH_TOKEN"], seen["no_proxy"]) == (OFFER.key, "a,127.0.0.1")


@pytest.mark.parametrize("own", [["-c", "a=1"], ["--config", "a=1"], ["--config=a=1"], ["-ca=1"]])
def test_a_setting_after_a_subcommand_does_not_make_codex_forget_the_gateway(own):
    words = _programs.arguments(["codex", "-c", "b=2", "exec", *own, "--", "-c", "x"], OFFER)
    assert words[:-8] == _programs.arguments(["codex"], OFFER)
    assert words[-8:] == ["-c", "b=2", "-c", "a=1", "exec", "--", "-c", "x"]


@pytest.mark.parametrize(("key", "is_kept"), [("lm-studio", True), ("sk-" + "a1" * 12, False)])
def test_a_placeholder_key_takes_no_path_away(key, is_kept):
    paths = {"PATH": f"bin:/home/me/.cache/{key}/bin", "PWD": f"/srv/{key}"}
    seen = _programs.environment(["sh"], OFFER, paths | {"COPY": f"Bearer {key}"}, [key])
    assert seen.keys() & {*paths, "COPY"} == (paths.keys() if is_kept else set())


def test_an_agents_own_model_flag_gets_it_the_window(monkeypatch):
    started = []
    monkeypatch.setattr(run, "_run_beside", lambda *given: started.append(given[-1]) or 0)
    with described({"/v1/models": listing("a", "b", max_model_len=4096)}) as server:
        assert main(["run", "--upstream", server.url, "--", "claude", "--model", "b"]) == 0
        assert main(["run", "--upstream", server.url, "--", "claude", "--model", "opus"]) == 0
    assert started[1].get("ANTHROPIC_DEFAULT_OPUS_MODEL") != "opus"
    assert started[0]["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] == "4096"
    assert started[0]["ANTHROPIC_DEFAULT_HAIKU_MODEL"] == "b"


def test_the_status_survives_a_closed_output_and_an_ignored_sigchld():
    launch = (
        "import os, signal, sys; signal.signal(signal.SIGCHLD, signal.SIG_IGN); os.close(1); "
        "os.execv(sys.argv[1], sys.argv[1:])"
    )
    with described(VLLM) as server:
        words = [sys.executable, "-c", launch, *command(server, "sys.exit(3)")]
        assert subprocess.run(words, timeout=60).returncode == 3


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux signals the end of a parent")
def test_the_program_ends_when_the_command_is_killed():
    code = "import time; os.kill(os.getppid(), 9); time.sleep(5); print('left running')"
    with described(VLLM) as server:
        done = subprocess.run(command(server, code), capture_output=True, timeout=60)
    assert (done.returncode, done.stdout) == (-signal.SIGKILL, b"")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_log_is_named(capsys):
    with described(VLLM) as server:
        assert main(["run", "--upstream", server.url, "--log", "/dev/full", "--", "true"]) == 2
    assert "--log: cannot write" in capsys.readouterr().err


@pytest.mark.parametrize("place", ["workspace", "system", "home"])
@pytest.mark.parametrize("selected", ["oauth-personal", "vertex-ai", "gemini-api-key"])
def test_gemini_cli_is_refused_under_settings_that_lead_past_the_gateway(
    place, selected, tmp_path, monkeypatch, capsys
):
    files = {name: tmp_path / name / ".gemini" / "settings.json" for name in ("system", place)}
    files[place].parent.mkdir(parents=True)
    files[place].write_text(json.dumps({"security": {"auth": {"selectedType": selected}}}))
    monkeypatch.setenv("GEMINI_CLI_SYSTEM_SETTINGS_PATH", str(files["system"]))
    monkeypatch.setenv("GEMINI_CLI_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path if place == "system" else tmp_path / place)
    for program in ("gemini", "claude"):
        # The URL is the next thing to be checked, so no program starts.
        assert main(["run", "--upstream", "no URL", "--", program]) == 2
        is_refused = program == "gemini" and place != "home" and selected != "gemini-api-key"
        assert (str(files[place]) in capsys.readouterr().err) is is_refused
