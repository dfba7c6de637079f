"""The real Claude Code and Codex on each real server, through `deltawire run`.

Start this with `make servers`. With only a URL, the gateway speaks Chat, so the other two protocols
are also named. Both agents hide faults by retrying or by exiting 0, so each test also
reads the gateway's log and the prompts that the model was given.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import deltawire
from tests.real_servers.cuts import written
from tests.support.installed_agents import BIN, CODEX_OFFLINE

PROMPT, ANSWER = "Run both commands.", "Both have run."
# Each output differs from its command, so only a real run can put it in a prompt.
COMMANDS = {"echo first-'of'-two": "first-of-two", "echo second-'of'-two": "second-of-two"}


def run(flags, folder, *command):
    """The output of an agent that has exited with 0, and the gateway's records of its turns."""
    home, log = folder / "home", folder / "log"
    (home / ".codex").mkdir(parents=True)
    (home / ".codex" / "config.toml").write_text(CODEX_OFFLINE)
    variables = {
        "PATH": os.pathsep.join([str(BIN), str(Path(shutil.which("node")).parent), os.defpath]),
        "PYTHONPATH": str(Path(deltawire.__file__).parents[1]),
        "HOME": str(home),
        "DISABLE_AUTOUPDATER": "1",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    gateway = sys.executable, "-m", "deltawire", "run", *flags, "--log", log
    done = subprocess.run(
        [*gateway, "--", *command],
        cwd=home,
        env=variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr + log.read_text()
    records = [json.loads(line) for line in log.read_text().splitlines() if line.startswith("{")]
    return done.stdout, [record for record in records if "upstream" in record]


def claude(flags, folder):
    allowed = "--permission-mode", "dontAsk", "--allowedTools", "Bash(echo *)"
    output, records = run(flags, folder, "claude", "-p", PROMPT, *allowed)
    return output.strip(), records


def codex(flags, folder):
    output, records = run(flags, folder, "codex", "exec", "--skip-git-repo-check", PROMPT)
    return output.strip(), records


@pytest.mark.parametrize("protocol", [None, "responses", "messages"], ids=lambda p: p or "only-url")
@pytest.mark.parametrize(
    ("agent", "tool", "field"),
    [(claude, "Bash", "command"), (codex, "exec_command", "cmd")],
    ids=["claude", "codex"],
)
def test_an_agent_finishes_parallel_calls(server, agent, tool, field, protocol, tmp_path):
    flags = ["--upstream", server.url, *(["--protocol", protocol] if protocol else [])]
    calls = written(*((tool, {field: command}) for command in COMMANDS))
    server.say(f"Q_THOUGHT\n</think>\n\n{calls}", ANSWER)
    answer, records = agent(flags, tmp_path)
    assert answer == ANSWER
    assert [(r["status"], r["state"], r.get("corrections")) for r in records] == [
        (200, "completed", None)
    ] * 2
    first, second = (seen["prompt"] for seen in server.seen)
    assert PROMPT in first
    assert f'"name": "{tool}"' in first.replace('":"', '": "')
    places = [second.index(text) for text in ("Q_THOUGHT", *COMMANDS, *COMMANDS.values())]
    assert places == sorted(places)
