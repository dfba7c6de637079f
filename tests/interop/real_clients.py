"""The real Claude Code and Codex CLI through `deltawire serve`. Start this with `make interop`.

Both clients hide faults by retrying or by exiting 0, so each test counts the requests at the
gateway and at the upstream.
"""

import json

import pytest

from tests.interop.agents import CLIENT_KEY, COMMAND, OUTPUT, claude, codex
from tests.support import PROTOCOLS, frames
from tests.support.harness import Command, calls, model, says, wait_for
from tests.support.loopback import Loopback, Pause, Reply

ANSWER = ("All ", "done ", "✓")
# For a model that it does not know, Codex offers OpenAI's own web search.
UNKNOWN_MODEL = ("-m", "my-model")
SIGNATURE = "b3BhcXVlIHN0YXRl"


def codex_call(upstream, known_model):
    """The default model has only a free-form tool that takes JavaScript, inside a namespace."""

    def reply(request):
        if not known_model:
            stream = calls(upstream, "exec_command", {"cmd": COMMAND}, SIGNATURE)
            return model(upstream, stream)(request)
        script = f"text(await tools.exec_command({json.dumps({'cmd': COMMAND})}))"
        if upstream == "responses":
            stream = calls(upstream, "exec", None, SIGNATURE, type="custom_tool_call", input=script)
        else:
            names = [tool.get("function", tool)["name"] for tool in request.json["tools"]]
            (name,) = [name for name in names if name.rpartition("__")[2] == "exec"]
            stream = calls(upstream, name, {"input": script}, SIGNATURE)
        return model(upstream, stream)(request)

    return reply


def serve(folder, server, upstream, copies=1):
    """With two copies of the upstream, even its own protocol is translated, to tag its state."""
    if copies == 1:
        return Command(folder, "--upstream", server.url, "--protocol", upstream)
    entry = f'{{url = "{server.url}", protocol = "{upstream}"}}'
    routes = f'[[routes]]\nmodel = "*"\nupstreams = [{entry}, {entry}]'
    (folder / "routes.toml").write_text(routes)
    return Command(folder, "--config", folder / "routes.toml")


def check_loop(gateway, server, done, answer):
    assert (done.returncode, answer) == (0, "".join(ANSWER)), done.stdout + done.stderr
    assert [(r["status"], r["state"]) for r in gateway.records] == [(200, "completed")] * 2
    first, second = server.requests
    assert first.json["stream"] is second.json["stream"] is True
    assert OUTPUT not in first.body
    assert OUTPUT in second.body
    assert SIGNATURE.encode() in second.body
    assert CLIENT_KEY not in str(second.headers)


def routes(own):
    return [*((upstream, 1) for upstream in PROTOCOLS), (own, 2)]


@pytest.mark.parametrize(("upstream", "copies"), routes("messages"))
def test_claude_code_completes_a_tool_loop(upstream, copies, tmp_path, home):
    call = model(upstream, calls(upstream, "Bash", {"command": COMMAND}, SIGNATURE))
    with (
        Loopback(call, model(upstream, says(upstream, *ANSWER))) as server,
        serve(tmp_path, server, upstream, copies) as gateway,
    ):
        outcome = claude(home, gateway.url)
    check_loop(gateway, server, *outcome)


@pytest.mark.parametrize("options", [(), UNKNOWN_MODEL], ids=["default", "unknown"])
@pytest.mark.parametrize(("upstream", "copies"), routes("responses"))
def test_codex_completes_a_tool_loop(upstream, copies, options, tmp_path, home):
    replies = codex_call(upstream, not options), model(upstream, says(upstream, *ANSWER))
    with Loopback(*replies) as server, serve(tmp_path, server, upstream, copies) as gateway:
        outcome = codex(home, gateway.url, *options)
    check_loop(gateway, server, *outcome)
    loses_search = bool(options) and upstream != "responses"
    assert ("hosted_tool" in str(gateway.records)) == loses_search


@pytest.mark.parametrize("upstream", PROTOCOLS)
@pytest.mark.parametrize("client", [claude, codex])
def test_heartbeats_do_not_disturb_the_clients(client, upstream, tmp_path, home):
    slow = [step for frame in frames(says(upstream, *ANSWER)) for step in (Pause(0.06), frame)]
    with Loopback(Reply(slow)) as server:
        flags = "--upstream", server.url, "--protocol", upstream, "--heartbeat", 0.02
        with Command(tmp_path, *flags) as gateway:
            done, answer = client(home, gateway.url)
    assert (done.returncode, answer) == (0, "".join(ANSWER))
    assert len(gateway.records) == len(server.requests) == 1


def test_codex_shows_how_to_allow_a_web_search_that_the_profile_keeps(tmp_path, home):
    (tmp_path / "profile.toml").write_text("drop_web_search = false")
    flags = "--protocol", "chat", "--profile", tmp_path / "profile.toml"
    with (
        Loopback(Reply()) as server,
        Command(tmp_path, "--upstream", server.url, *flags) as gateway,
    ):
        done, answer = codex(home, gateway.url, *UNKNOWN_MODEL)
    assert answer is None
    assert "--allow hosted_tool" in done.stdout
    assert not server.requests


@pytest.mark.parametrize(
    ("client", "upstream"),
    [("claude", "chat"), ("claude", "messages"), ("codex", "chat"), ("codex", "responses")],
)
def test_a_cut_call_fails_the_turn_and_never_runs(client, upstream, tmp_path, home):
    name, field = ("Bash", "command") if client == "claude" else ("exec_command", "cmd")
    whole = calls(upstream, name, {field: COMMAND})
    cut = Reply(frames(whole[: whole.index(b"-tool")]), end="close")
    with Loopback(cut) as server, serve(tmp_path, server, upstream) as gateway:
        if client == "claude":
            done, answer = claude(home, gateway.url)
        else:
            done, answer = codex(home, gateway.url, *UNKNOWN_MODEL)
        wait_for(lambda: len(gateway.records) == len(server.requests) > 0)
    assert (done.returncode, answer) == (1, None)
    assert "completed" not in [record["state"] for record in gateway.records]
    assert not any(OUTPUT in request.body for request in server.requests)
