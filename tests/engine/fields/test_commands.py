"""`inspect --follow` and the example, run as a user runs them."""

import json
import re
import subprocess

import pytest

from tests.support import ROOT, chat, chunk, fragment, frames, sse
from tests.support.commands import COMMAND, run
from tests.support.examples import run as run_example
from tests.support.loopback import Reply

BODY = (ROOT / "examples" / "write_file.sse").read_bytes()


def test_the_example_shows_the_file():
    shown = run_example("live_file.py", Reply(frames(BODY))).stdout
    assert shown == '--- hello.py\ndef main():\n    print("Grüße")\n--- ready to run write_file\n'
    cut = run_example("live_file.py", Reply(frames(BODY)[:5], end="close"))
    assert cut.returncode == 1
    assert "--- withdrawn" in cut.stdout
    assert "ready" not in cut.stdout


def test_follow_prints_what_the_manual_shows():
    manual = (ROOT / "docs" / "streams.md").read_text(encoding="utf-8")
    shown = re.search(r"write_file\.sse\n(.*?)```", manual, re.DOTALL)[1]
    done = run("inspect", "--follow", input=BODY)
    assert done.returncode == 0
    assert done.stdout.decode().startswith(shown)


def test_follow_is_live():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "inspect", "--follow"], **pipes) as process:
        process.stdin.write(b"".join(frames(BODY)[:3]))
        process.stdin.flush()
        assert process.stdout.readline() == b"[0] write_file path\n"
        process.stdin.close()
        assert b"DROPPED (stream_disconnected)" in process.stdout.read()
    assert process.returncode == 1


def test_a_models_text_stays_text():
    text = "\x1b[2J\r\x9b\u202e\ud800\nforged"
    arguments = json.dumps({text: text, "n": [{text: 1}]})
    body = chat(chunk({"content": text}), fragment(arguments, id="c", name=text))
    lines = run("inspect", "--follow", input=body).stdout.decode().split("\n")
    assert all(line.isprintable() and not line.startswith("forged") for line in lines)
    assert lines.count("    forged") == 2


def test_follow_as_json_lines():
    lines = run("inspect", "--follow", "--json", input=BODY).stdout.splitlines()
    events = [json.loads(line) for line in lines]
    assert {"type": "FieldCompleted", "path": ["path"], "value": "hello.py", "index": 0} in events
    assert events[-1]["state"] == "completed"


@pytest.mark.parametrize(
    "words", [["inspect"], ["inspect", "--follow"], ["translate", "--to", "messages"]]
)
def test_a_file_that_is_not_utf8_is_named_so(words):
    done = run(*words, "-", input=BODY.decode().encode("utf-16"))
    assert (done.returncode, done.stderr.count(b"not UTF-8")) == (1, 1)
    assert b"UTF-8" not in run(*words, "-", input=BODY).stderr


@pytest.mark.parametrize("words", [["inspect"], ["translate", "--to", "messages"]])
def test_one_byte_of_another_encoding_is_found_deep_in_a_file(words):
    filler = sse(chunk({"content": "é" * 3000})) * 100
    pieces = [filler, sse(chunk({"content": "?"})).replace(b"?", b"\xe9"), filler]
    assert run(*words, "-", input=b"".join(pieces)).stderr.count(b"not UTF-8") == 1
    assert b"UTF-8" not in run(*words, "-", input=filler.replace(b"\\u00e9", "é".encode())).stderr
