import json
import socket
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest

import deltawire
from tests.http.wrappers.turns import CALL_START, FRAMES, TEXT, WHOLE
from tests.support import ROOT, decode
from tests.support.examples import EXAMPLES, environment, run
from tests.support.harness import ask, calls, result_of, says
from tests.support.loopback import Loopback, Reply, json_reply


def test_httpx_stream():
    whole = run("httpx_stream.py", Reply(FRAMES))
    assert whole.stdout == "Grüße\nrefund({'order': 'A-17'})\nstop reason: tool_calls\n"
    cut = run("httpx_stream.py", Reply([TEXT, CALL_START], end="close"))
    assert (cut.returncode, cut.stdout) == (1, "Grüße")
    assert "disconnected" in cut.stderr


def test_sdk_stream():
    body = (ROOT / "tests" / "quirks" / "messages" / "usage-cumulative.sse").read_bytes()
    text, _, record = run("sdk_stream.py", Reply(body)).stdout.strip().rpartition("\n")
    assert text == decode("messages", body)[1].text
    assert json.loads(record)["state"] == "completed"


def test_sdk_transport():
    assert run("sdk_transport.py", Reply(FRAMES)).stdout == "Grüße\n"
    cut = run("sdk_transport.py", Reply([TEXT, CALL_START], end="close"))
    assert (cut.returncode, cut.stdout) == (1, "Grüße")


@contextmanager
def serving(app):
    with Loopback() as upstream, socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "uvicorn", "--app-dir", EXAMPLES, app]
        with subprocess.Popen(
            [*command, "--fd", str(listener.fileno()), "--log-level", "critical"],
            env=environment(upstream),
            pass_fds=[listener.fileno()],
            stdout=subprocess.PIPE,
        ) as process:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            try:
                yield upstream, url, lambda: json.loads(process.stdout.readline())
            finally:
                process.kill()


@pytest.fixture
def gateway():
    with serving("fastapi_tap:app") as (upstream, url, next_record):
        yield upstream, f"{url}/v1/chat/completions", next_record


def test_fastapi_relay():
    with serving("fastapi_relay:app") as (upstream, url, _):
        upstream.replies += [
            Reply(says("chat", "Ask ada@exa", "mple.com.")),
            Reply(calls("chat", "rm", {})),
        ]
        masked, refused = (result_of(ask(url, "messages"), "messages") for _ in range(2))
        assert ask(url, "messages", messages=1).status_code == 400
    assert masked.text == "Ask [email]."
    assert (refused.tool_calls, refused.state) == ([], "completed")
    assert upstream.requests[0].headers["authorization"] == "Bearer test"


def test_fastapi_tap(gateway):
    upstream, url, next_record = gateway
    upstream.replies += [
        Reply(FRAMES, encoding="gzip"),
        json_reply({"error": "Slow down"}, 429, {"retry-after": "2"}),
        Reply([TEXT, CALL_START]),
        Reply([TEXT], end="stall"),
    ]
    with httpx.Client(timeout=60, trust_env=False) as client:
        assert client.post(url, headers={"authorization": "Bearer mine"}).content == WHOLE
        assert upstream.requests[0].headers["authorization"] == "Bearer mine"
        assert next_record()["usage"]["output_tokens"] == 5

        refusal = client.post(url)
        assert (refusal.status_code, refusal.headers["retry-after"]) == (429, "2")
        assert refusal.json() == {"error": "Slow down"}
        assert next_record()["error_kind"] == "rate_limit"

        with pytest.raises(httpx.TransportError):
            client.post(url)
        assert next_record()["state"] == "disconnected"

        with deltawire.tap(client.stream("POST", url)) as chunks:
            next(chunks)
        assert upstream.all_closed()
        assert next_record()["error_code"] == "closed_early"
