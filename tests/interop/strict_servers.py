"""The real Claude Code and Codex against the strict mock of each server. Use `make interop`.

The gateway gets the manual's command and never `--allow`. Both agents hide faults by retrying, so
each test also requires that every request they made was answered in full.

With DELTAWIRE_UNWORDED=1, no test sets a profile, and each mock's errors say only "Bad request". A
plain run does that for two mocks.
"""

import base64
import json
import os
from contextlib import contextmanager
from itertools import chain

import pytest

from deltawire._exchange.corrections import MAX_RESENDS
from tests.interop import manual
from tests.interop.agents import COMMAND, OUTPUT, PROMPT, claude, codex
from tests.support.harness import Command, wait_for
from tests.support.servers import rules
from tests.support.servers.anthropic_rules import OLDER_MODEL
from tests.support.servers.mocks import SERVERS, STATE, Call, Mock
from tests.support.servers.self_hosted_rules import LLAMA_TEXT_ONLY, VLLM_TEXT_ONLY, WINDOW

UNWORDED = bool(os.environ.get("DELTAWIRE_UNWORDED"))
ANSWER = "All done ✓"
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)


def codex_local(home, url):
    """Codex with a model name that it does not know, for which it offers plain functions."""
    return codex(home, url, "-m", "local")


CALLS = {
    claude: Call("Bash", {"command": COMMAND}),
    codex: Call("exec", f"text(await tools.exec_command({json.dumps({'cmd': COMMAND})}))"),
    codex_local: Call("exec_command", {"cmd": COMMAND}),
}


def holds(body, text):
    return text in json.dumps(body.get("messages") or body["input"])


def script(*steps):
    """A model that takes these steps in turn, whatever it is sent."""
    remaining = iter(steps)
    return lambda body: next(remaining, "One request too many.")


@contextmanager
def serving(folder, server, model, profile=True):
    """The mock, and the URL of a gateway in front of it."""
    with Mock(server.unworded() if UNWORDED else server, model) as mock:
        flags = manual.serve_flags(server.profile, mock.url) | {"--protocol": server.protocol}
        if UNWORDED or not profile:
            del flags["--profile"]
        with Command(folder, *chain(*flags.items())) as gateway:
            yield mock, gateway.url
            wait_for(lambda: len(gateway.records) >= len(mock.accepted))
    outcomes = [(record["status"], record["state"]) for record in gateway.records]
    assert outcomes == [(200, "completed")] * len(mock.accepted), mock.refused
    assert all(body["stream"] and body["model"] == "my-model" for body in mock.accepted)


def check_answer(mock, done, answer):
    assert (done.returncode, answer) == (0, ANSWER), (mock.refused, done.stdout, done.stderr)


def run_loop(agent, mock, home, url):
    """One call and an answer. Returns the refusals that the gateway had to correct."""
    accepted, refused = len(mock.accepted), len(mock.refused)
    check_answer(mock, *agent(home, url))
    first, second = mock.accepted[accepted:]
    assert holds(first, PROMPT)
    assert not holds(first, OUTPUT.decode())
    assert holds(second, OUTPUT.decode())
    assert holds(second, STATE) or not mock.has_state
    return mock.refused[refused:]


@pytest.mark.parametrize("name", SERVERS)
def test_both_agents_finish_a_tool_loop(name, tmp_path, home):
    server, agents = SERVERS[name], (claude, codex, codex_local)
    model = script(*(step for agent in agents for step in (CALLS[agent], ANSWER)))
    with serving(tmp_path, server.with_model(), model) as (mock, url):
        corrected = [fault for agent in agents for fault in run_loop(agent, mock, home, url)]
    if UNWORDED:
        return
    # The profile leaves only the model's own limits to be corrected.
    assert not any(server.refusal(request.json) for request in mock.requests), corrected
    # Ollama cannot be told to make one call at a time, which the gateway reports.
    ignored = [fault for body in mock.accepted for fault in server.ignored(body)]
    assert [fault for fault in ignored if fault.param != "parallel_tool_calls"] == []


def test_claude_code_fits_its_output_limit_into_a_128k_vllm(tmp_path, home):
    model = script(CALLS[claude], ANSWER)
    with serving(tmp_path, SERVERS["vllm"].with_model(), model) as (mock, url):
        corrected = run_loop(claude, mock, home, url)
    assert rules.output_limit(mock.requests[0].json)[1] == 128000
    assert 1 <= len(corrected) <= (2 * MAX_RESENDS if UNWORDED else 2)
    assert all(f"is {WINDOW} tokens" in fault.message for fault in corrected)
    # A limit that was kept must still leave room for a real answer.
    assert all((rules.output_limit(body)[1] or WINDOW) >= 8192 for body in mock.accepted)


@pytest.mark.parametrize("agent", [claude, codex])
@pytest.mark.parametrize("name", ["llama.cpp", "deepseek", "mistral", "groq", "openai-chat"])
def test_corrections_are_enough_without_a_profile(name, agent, tmp_path, home):
    model = script(CALLS[agent], ANSWER)
    with serving(tmp_path, SERVERS[name].with_model(), model, profile=False) as (mock, url):
        corrected = run_loop(agent, mock, home, url)
    # Each lesson is remembered, so the second request repeats no mistake of the first.
    # Only a trial does, of what an experiment has removed.
    assert UNWORDED or len(corrected) == len(set(corrected))


@pytest.mark.parametrize(("name", "agent"), [("groq", claude), ("xai", codex)])
def test_experiments_are_enough_without_a_servers_words(name, agent, tmp_path, home):
    server, model = SERVERS[name].with_model().unworded(), script(CALLS[agent], ANSWER)
    with serving(tmp_path, server, model, profile=False) as (mock, url):
        assert run_loop(agent, mock, home, url)


@pytest.mark.parametrize("agent", [claude, codex])
def test_an_older_claude_model_is_learned(agent, tmp_path, home):
    server = SERVERS["anthropic"].with_model(*OLDER_MODEL)
    with serving(tmp_path, server, script(CALLS[agent], ANSWER)) as (mock, url):
        assert run_loop(agent, mock, home, url)


@pytest.mark.parametrize("name", ["anthropic", "llama.cpp", "deepseek"])
def test_codex_hands_a_task_to_a_sub_agent_and_gets_its_result(name, tmp_path, home):
    task, report = "Count the WALRUS files.", "There are SEVEN."
    spawn = {"task_name": "worker", "message": task, "fork_turns": "none"}

    def model(body):
        if not holds(body, PROMPT):
            return report if holds(body, task) else "No task arrived."
        if holds(body, report) or len(mock.accepted) > 4:
            return ANSWER if holds(body, report) else "No report arrived."
        if holds(body, task):
            return Call("wait_agent", {"timeout_ms": 10000}, "collaboration")
        return Call("spawn_agent", spawn, "collaboration")

    with serving(tmp_path, SERVERS[name], model) as (mock, url):
        check_answer(mock, *codex(home, url))
    assert UNWORDED or mock.refused == []


@pytest.mark.parametrize("name", ["anthropic", "llama.cpp", "mistral"])
def test_codex_resumes_after_a_sandbox_change(name, tmp_path, home):
    model = script("The first answer.", CALLS[codex], ANSWER)
    with serving(tmp_path, SERVERS[name], model) as (mock, url):
        assert codex(home, url, "--sandbox", "read-only")[1] == "The first answer."
        check_answer(mock, *codex(home, url, "--sandbox", "workspace-write", "resume", "--last"))
    assert UNWORDED or mock.refused == []
    first, _, last = mock.accepted
    later = json.dumps(last["messages"]).partition("The first answer.")[2]
    assert "workspace-write" in later
    assert OUTPUT.decode() in later
    if name == "anthropic":
        assert any("cache_control" in value for value in rules.objects(last))
        assert any("cache_control" in value for value in rules.objects(first))


TEXT_ONLY = {
    "deepseek": SERVERS["deepseek"].with_model(),
    "vllm": SERVERS["vllm"].with_model(VLLM_TEXT_ONLY),
    "llama.cpp": SERVERS["llama.cpp"].with_model(LLAMA_TEXT_ONLY),
}


@pytest.mark.parametrize(
    ("agent", "name"),
    [(claude, "deepseek"), (claude, "vllm"), (codex, "deepseek"), (codex, "llama.cpp")],
)
def test_an_image_does_not_end_the_session_of_a_text_only_model(agent, name, tmp_path, home):
    image = home / "dot.png"
    image.write_bytes(PNG)
    reads = [Call("Read", {"file_path": str(image)})] if agent is claude else []
    options = [] if agent is claude else [f"--image={image}"]
    with serving(tmp_path, TEXT_ONLY[name], script(*reads, CALLS[agent], ANSWER)) as (mock, url):
        check_answer(mock, *agent(home, url, *options))
    assert holds(mock.accepted[-1], OUTPUT.decode())
    assert not holds(mock.accepted[-1], "base64,")
    assert any(holds(request.json, "base64,") for request in mock.requests)
