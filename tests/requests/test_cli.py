import json
import subprocess
import sys

import pytest

from deltawire._engine.conversion import detect_protocol
from deltawire.requests import Unsupported, convert_request
from tests.requests.features import EXAMPLES
from tests.support import bodies as b
from tests.support.agent_clients import claude_code, codex


def run(*words, data=b""):
    command = [sys.executable, "-m", "deltawire", "convert", *map(str, words)]
    done = subprocess.run(command, input=data, capture_output=True, check=False)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def test_a_file_with_a_bom_and_crlf_is_converted_and_its_losses_listed(tmp_path):
    body, file, profile = claude_code(True), tmp_path / "in.json", tmp_path / "profile.toml"
    file.write_text(json.dumps(body, indent=1), encoding="utf-8-sig", newline="\r\n")
    profile.write_text('max_tokens_field = "max_tokens"\n', encoding="utf-8-sig", newline="\r\n")
    status, out, err = run("--to", "chat", "--profile", profile, file)
    expected = convert_request(body, "messages", "chat", profile={"max_tokens_field": "max_tokens"})
    assert (status, json.loads(out)) == (0, expected.body)
    assert err.splitlines() == [f"loss: {loss}" for loss in expected.losses]


def test_a_refusal_says_how_to_allow_it():
    data = json.dumps(codex("unknown")).encode()
    status, out, err = run("--to", "messages", "-", data=data)
    assert (status, out) == (1, "")
    assert "refused: hosted_tool at tools[2]" in err and "--allow hosted_tool" in err
    assert run("--to", "messages", "--allow", "hosted_tool", "-", data=data)[0] == 0


@pytest.mark.parametrize(
    ("words", "data", "message"),
    [
        (["-"], b"not json", "expected JSON"),
        (["--from", "messages", "-"], b'{"messages": [1]}', "messages[0]: expected an object"),
        (["absent.json"], b"", "cannot read absent.json"),
    ],
)
def test_bad_input_ends_with_one_clear_line(words, data, message):
    status, out, err = run("--to", "chat", *words, data=data)
    assert (status, out, len(err.splitlines())) == (2, "", 1)
    assert message in err


def test_detection_never_changes_what_a_body_means():
    def outcome(body, source):
        try:
            return convert_request(body, source, "responses").body
        except Unsupported as error:
            return error.causes

    for feature, examples in EXAMPLES.items():
        for source, body in examples.items():
            assert outcome(body, detect_protocol(body)) == outcome(body, source), feature
    assert detect_protocol({"messages": [b.user("hi")]}) == "chat"


@pytest.mark.parametrize("depth", [300, 990, 5000])
@pytest.mark.parametrize("target", ["chat", "responses"])
def test_a_deeply_nested_body_is_bad_input(depth, target):
    data = b'{"messages":[],"metadata":{"a":%b}}' % (b"[" * depth + b"]" * depth)
    status, out, err = run("--from", "chat", "--to", target, "-", data=data)
    assert (status, out) == (2, "") and "malformed request" in err
