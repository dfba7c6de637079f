"""Run each agent once, set up as the manual says, with no telemetry and no retries."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import deltawire
from tests.interop import manual
from tests.support.installed_agents import BIN, CODEX_OFFLINE

PROMPT = "say hi to the tester"
CLIENT_KEY = "dummy"
# The output differs from the command, so only a real run can put it in the second request.
COMMAND, OUTPUT = "echo ran-'the'-tool", b"ran-the-tool"

CODEX_NO_RETRIES = "request_max_retries = 0\nstream_max_retries = 0\n"


def run(home, program, *arguments, launcher=(), **variables):
    path = os.pathsep.join([str(Path(shutil.which("node")).parent), "/usr/bin", "/bin"])
    return subprocess.run(
        [*launcher, BIN / program, *arguments],
        cwd=home,
        env={"PATH": path, "HOME": str(home), **variables},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=60,
    )


def claude(home, url, tools="Bash(echo *)"):
    """The finished process, and the final answer if the turn succeeded."""
    done = run(
        home,
        *("claude", "-p", PROMPT, "--output-format", "json"),
        *("--permission-mode", "dontAsk", "--allowedTools", tools),
        **manual.claude_variables(url) | {"ANTHROPIC_API_KEY": CLIENT_KEY},
        DISABLE_AUTOUPDATER="1",
        CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
        CLAUDE_CODE_MAX_RETRIES="0",
    )
    report = json.loads(done.stdout)
    return done, None if report["is_error"] else report["result"]


def gemini(home, *flags):
    """The same for Gemini CLI, under `deltawire run` with these flags.

    Its settings choose a Google account, which `run` must set aside.
    """
    settings = {
        "security": {"auth": {"selectedType": "oauth-personal"}},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False, "maxAttempts": 1},
    }
    (home / ".gemini").mkdir()
    (home / ".gemini" / "settings.json").write_text(json.dumps(settings))
    done = run(
        home,
        *("gemini", "-p", PROMPT, "--output-format", "json", "--approval-mode", "yolo"),
        launcher=(sys.executable, "-m", "deltawire", "run", *flags, "--"),
        PYTHONPATH=str(Path(deltawire.__file__).parents[1]),
        GEMINI_CLI_TRUST_WORKSPACE="true",
    )
    assert json.loads((home / ".gemini" / "settings.json").read_text()) == settings
    return done, json.loads(done.stdout or "{}").get("response")


def codex(home, url, *options):
    """The same for Codex. A second run in one home can resume the first."""
    (home / ".codex").mkdir(exist_ok=True)
    config = CODEX_OFFLINE + manual.codex_config(url) + CODEX_NO_RETRIES
    (home / ".codex" / "config.toml").write_text(config)
    flags = (*options, "--strict-config", "--skip-git-repo-check", "--json")
    done = run(home, "codex", "exec", *flags, PROMPT, GATEWAY_KEY=CLIENT_KEY)
    events = [json.loads(line) for line in done.stdout.splitlines()]
    said = [e["item"]["text"] for e in events if e.get("item", {}).get("type") == "agent_message"]
    return done, said[-1] if said and events[-1]["type"] == "turn.completed" else None
