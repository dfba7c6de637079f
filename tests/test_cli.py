"""`inspect` and `translate`, run as a user runs them."""

import json
import subprocess

import pytest

from tests.support import ROOT, chat, chunk, decode, fragment, sse
from tests.support.commands import COMMAND, run

DEMO = ROOT / "examples" / "weather.sse"
TEXT = "I will check Oslo and Tōkyō."


def test_inspect_shows_the_timeline():
    done = run("inspect", DEMO)
    assert done.returncode == 0
    for fact in (
        TEXT,
        "get_weather  id=call_oslo",
        "cache_read_tokens=64",
        "stop_reason=tool_calls",
    ):
        assert fact in done.stdout.decode()


@pytest.mark.parametrize(
    "head",
    [
        b"",
        b"\xef\xbb\xbf\r\n\r\n",
        b"HTTP/2 200 \r\ncontent-type: text/event-stream\r\n\r\n",
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 307 Moved\r\nA: b\r\n\r\nHTTP/1.1 200 OK\n\n",
    ],
)
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_inspect_reads_files_as_people_save_them(head, line_end):
    done = run("inspect", "--json", "-", input=head + DEMO.read_bytes().replace(b"\n", line_end))
    report = json.loads(done.stdout)
    assert (done.returncode, report["text"], report["quirks"]) == (0, TEXT, [])
    assert report["tool_calls"][1]["arguments"] == {"city": "Tōkyō"}


def test_inspect_reports_an_http_error():
    head = b"HTTP/1.1 429 Too Many\r\nRetry-After: 3\r\nX-Request-Id: req_1\r\n\r\n"
    done = run("inspect", "--json", "-", input=head + b'{"error": {"message": "slow down"}}')
    error = json.loads(done.stdout)["error"]
    assert (done.returncode, error["kind"], error["status"]) == (1, "rate_limit", 429)
    assert (error["retry_after"], error["request_id"]) == (3, "req_1")


def test_inspect_names_a_cut_call():
    done = run("inspect", "-", input=sse(fragment('{"a":', id="c", name="f")))
    assert done.returncode == 1
    assert b"DROPPED (stream_disconnected)" in done.stdout


def test_a_models_text_cannot_drive_the_terminal():
    done = run("inspect", "-", input=chat(chunk({"content": "\x1b[2J\ncompleted\ud800"})))
    assert b"\\x1b[2J\\ncompleted\\ud800" in done.stdout


@pytest.mark.parametrize("words", [[], ["inspect"], ["inspect", "absent"], ["translate", DEMO]])
def test_misuse_exits_with_2(words):
    done = run(*words)
    assert done.returncode == 2
    assert b"Traceback" not in done.stderr


def test_translate_is_live_in_a_pipe():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, "translate", "--to", "messages", "-"], **pipes) as process:
        process.stdin.write(sse(chunk({"content": "first"}, timings={"ms": 1})))
        process.stdin.flush()
        assert any(b"first" in line for line in process.stdout)
        rest, errors = process.communicate()
    assert process.returncode == 1
    assert b"event: error" in rest or b"disconnected" in errors
    assert b"loss: native_field at timings" in errors


def test_translate_keeps_the_form_unless_told_otherwise():
    whole = run("translate", "--to", "responses", "--json", DEMO).stdout
    assert json.loads(run("translate", "--to", "chat", "-", input=whole).stdout)["choices"]
    stream = run("translate", "--to", "messages", "--stream", "-", input=whole).stdout
    assert stream.startswith(b"event: message_start")
    assert decode("messages", stream)[1].text == TEXT
