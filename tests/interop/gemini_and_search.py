"""The real Gemini CLI's tool loop, and its and Claude Code's web search. Use `make interop`.

Each agent runs a search as a request of its own, and gives the model a text that it makes of the
reply. So the last request at the upstream shows what the agent has read.
"""

import json

from tests.interop.agents import COMMAND, OUTPUT, claude, gemini
from tests.support import frames
from tests.support import gemini as g
from tests.support import searches as s
from tests.support.harness import Command, calls, model, says
from tests.support.loopback import Loopback, Reply

ANSWER = "All done ✓"
SIGNATURE = "b3BhcXVlIHN0YXRl"


def last_results(server):
    """The texts of the tool results in the last request at a Chat upstream."""
    return [m["content"] for m in server.requests[-1].json["messages"] if m["role"] == "tool"]


def test_claude_code_searches_past_a_local_server_and_is_never_shown_a_guess(tmp_path, home):
    search = model("chat", calls("chat", "WebSearch", {"query": s.QUERY}))
    limited = {"query": "peaks", "allowed_domains": ["example.org"]}
    script = search, search, model("chat", calls("chat", "WebSearch", limited))
    with (
        Loopback(*script, model("chat", says("chat", ANSWER))) as local,
        Loopback(*(Reply(frames(f("gemini"))) for f in (s.searched, s.guessed))) as google,
        Loopback(model("responses", s.searched("responses"))) as openai,
    ):
        entries = [
            f'{{url = "{server.url}", protocol = "{protocol}", profile = "{profile}"}}'
            for server, protocol, profile in (
                (local, "chat", "vllm"),
                (google, "gemini", "gemini"),
                (openai, "responses", "openai"),
            )
        ]
        routes = tmp_path / "routes.toml"
        routes.write_text(f'[[routes]]\nmodel = "*"\nupstreams = [{", ".join(entries)}]')
        with Command(tmp_path, "--config", routes) as gateway:
            done, answer = claude(home, gateway.url, "WebSearch")
    assert (done.returncode, answer) == (0, ANSWER), done.stdout + done.stderr
    assert [len(server.requests) for server in (local, google, openai)] == [4, 2, 1]
    # Gemini has no limit on domains, so that search went on to the next upstream.
    assert openai.requests[0].json["tools"][0]["filters"] == {"allowed_domains": ["example.org"]}
    grounded, guessed, cited = last_results(local)
    link = json.dumps({"title": s.TITLE, "url": s.URL}, separators=(",", ":"))
    assert all(link in text and s.ANSWER in text for text in (grounded, cited))
    assert "unavailable" in guessed
    assert s.GUESS not in guessed


def test_gemini_cli_runs_a_command_and_a_search_under_deltawire_run(tmp_path, home):
    streams = (
        calls("responses", "run_shell_command", {"command": COMMAND}, SIGNATURE),
        calls("responses", "google_web_search", {"query": s.QUERY}, call_id="call_search"),
        s.searched("responses"),
        says("responses", ANSWER),
    )
    with Loopback(*(model("responses", stream) for stream in streams)) as server:
        flags = "--upstream", server.url, "--protocol", "responses", "--model", "my-model"
        done, answer = gemini(home, *flags, "--log", tmp_path / "log")
    assert (done.returncode, answer) == (0, ANSWER), done.stdout + done.stderr
    lines = (tmp_path / "log").read_text().splitlines()
    records = [json.loads(line) for line in lines if line.startswith("{")]
    assert [(r["status"], r["state"]) for r in records] == [(200, "completed")] * 4
    first, second, search, last = server.requests
    assert OUTPUT not in first.body
    assert OUTPUT in second.body
    assert SIGNATURE.encode() in second.body
    assert search.json["tools"] == [{"type": "web_search"}]
    assert f"{s.TITLE} ({s.URL})" in last.json["input"][-1]["output"]


def test_gemini_cli_never_runs_a_cut_call(home):
    whole = calls("chat", "run_shell_command", {"command": "touch ran"})
    cut = Reply(frames(whole)[:-2], end="close")
    with Loopback(cut, model("chat", says("chat", ANSWER))) as server:
        gemini(home, "--upstream", server.url, "--protocol", "chat", "--model", "my-model")
    assert b"ran" in b"".join(frames(whole)[:-2])
    assert server.requests
    assert not (home / "ran").exists()


def test_claude_code_prints_an_answer_that_gemini_signs_at_its_end(tmp_path, home):
    signed = {"text": "", "thoughtSignature": SIGNATURE}
    calling = g.chunk(g.call("Bash", {"command": COMMAND}, SIGNATURE), finish="STOP")
    streams = g.stream(calling), g.stream(g.chunk(ANSWER), g.chunk(signed, finish="STOP"))
    with Loopback(*(Reply(frames(stream)) for stream in streams)) as server:
        flags = "--upstream", server.url, "--protocol", "gemini", "--model", "gemini-3.5-flash"
        with Command(tmp_path, *flags) as gateway:
            done, answer = claude(home, gateway.url)
    assert (done.returncode, answer) == (0, ANSWER), done.stdout + done.stderr
    assert OUTPUT in server.requests[-1].body
    assert SIGNATURE.encode() in server.requests[-1].body


def test_gemini_cli_shows_an_error_that_came_in_one_read_with_a_text(home):
    error = b'data: {"error":{"message":"the model melted","type":"invalid_request_error"}}\n\n'
    failing = Reply([b"".join(frames(says("chat", "Hi"))[:2]) + error])
    with Loopback(failing) as server:
        done, _ = gemini(home, "--upstream", server.url, "--protocol", "chat", "--model", "m")
    assert "the model melted" in done.stdout + done.stderr
    assert "Incomplete JSON" not in done.stdout + done.stderr
