import asyncio
import json
import socket
from itertools import repeat

import pytest

from deltawire.cli import main
from deltawire.probe import CHECKS, EndpointError, Target, probe
from tests.probe.endpoint import MODEL, serve
from tests.support import PROTOCOLS, chat, chunk, frames, messages, text_block
from tests.support.loopback import Loopback, Pause, Reply, json_reply

KEY = "local/0123456789abcdef"
OK = Reply(chat(chunk({"content": "OK"})))


@pytest.fixture
def command(capsys, monkeypatch):
    monkeypatch.setenv("DELTAWIRE_API_KEY", KEY)
    monkeypatch.delenv("DELTAWIRE_API_KEY_2", raising=False)

    def run(*words, model=MODEL):
        status = main(["probe", *map(str, words), "--model", model])
        out, err = capsys.readouterr()
        assert KEY[6:] not in out + err
        return status, out, err

    return run


def row(out, label):
    return next(line.split()[1:] for line in out.splitlines() if line.startswith(f"{label}  "))


def test_protocols_appear_side_by_side(command):
    with serve(key=KEY) as server:
        status, out, err = command(server.url, "--protocol", "all")
    assert status == 0
    assert row(out, "check") == list(PROTOCOLS)
    assert all(row(out, check) == ["pass"] * 3 for check in CHECKS)
    assert "[36/36] messages api-error: pass" in err


def test_all_protocols_include_gemini_where_it_is_served(command):
    with serve(key=KEY, protocols=(*PROTOCOLS, "gemini")) as server:
        status, out, _ = command(server.url, "--protocol", "all", "--check", "call")
    assert (status, row(out, "check")) == (0, [*PROTOCOLS, "gemini"])


def test_a_second_server_gets_a_column_and_only_its_own_key(command, monkeypatch):
    with serve(key=KEY) as first, serve("ignores_strict") as second:
        status, out, _ = command(first.url, second.url, "--check", "strict,call")
        assert (status, row(out, "strict")) == (1, ["pass", "FAIL"])
        assert "strict (chat 2): FAIL" in out and "req_2" in out
        assert not any(request.headers["authorization"] for request in second.requests)
        monkeypatch.setenv("DELTAWIRE_API_KEY_2", "another")
        command(first.url, second.url, "--check", "call")
    assert second.requests[-1].headers["authorization"] == "Bearer another"


def test_json(command):
    with serve("hides_cut") as server:
        status, out, err = command(server.url, "--protocol", "responses", "--json", "--repeat", 2)
    document = json.loads(out)
    (report,) = document["reports"]
    assert (status, document["failed"], err) == (1, True, "")
    assert list(report["checks"]) == list(CHECKS)
    assert report["requests"] == len(server.requests)
    cut = report["checks"]["cut"]
    assert cut["runs"] == ["fail", "fail"] and "is called 'completed'" in cut["evidence"]
    assert cut["requests"][0]["request_id"].startswith("req_")
    assert cut["requests"][0]["usage"]["output_tokens"] == 40
    assert report["timings"]["time_to_first_delta"]["p50"] > 0


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_chatter_exits_1(command, protocol):
    with serve("chatter") as server:
        assert command(server.url, "--protocol", protocol)[0] == 1


def test_a_models_words_stay_text(command):
    with Loopback(Reply(chat(chunk({"content": "\x1b[2J`` <img src=x>\n| a |\ud800"})))) as server:
        _, table, _ = command(server.url, "--check", "structured")
        _, markdown, _ = command(server.url, "--check", "structured", "--markdown")
    assert "\x1b" not in table + markdown
    assert "| structured | FAIL |" in markdown
    assert r"``` the answer is not JSON: '\x1b[2J`` <img src=x> | a |\ud800' ```" in markdown


def test_recordings_can_be_inspected_and_are_never_overwritten(command, tmp_path, capsys):
    with serve() as server:
        for _ in range(2):
            command(server.url, "--check", "cut,api-error", "--record", tmp_path / "new")
    files = sorted((tmp_path / "new").iterdir())
    assert len(files) == len(server.requests) == 10
    assert main(["inspect", str(files[1])]) == 0
    assert "DROPPED (cut)" in capsys.readouterr().out
    assert main(["inspect", str(files[4])]) == 1
    assert "req_5" in capsys.readouterr().out


@pytest.mark.parametrize("form", [[], ["--json"], ["--markdown"]])
def test_an_echoed_key_is_neither_printed_nor_recorded(command, tmp_path, form):
    body = chat(chunk({"content": f"{'x' * 150}{KEY}"}, model=KEY)).replace(b"/", rb"\/")
    echo = Reply(body, headers={"x-request-id": KEY, "set-cookie": "session=1"})
    with Loopback(echo) as server:
        url = f"{server.url}/v1?key=query-secret"
        status, out, _ = command(url, "--record", tmp_path, *form)
    assert status == 1 and "[key]" in out and "query-secret" not in out and "local/" not in out
    recorded = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert b"[key]" in recorded and KEY[6:].encode() not in recorded and b"session" not in recorded


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(
    ("options", "path", "model", "words"),
    [
        ({"key": "other"}, "", MODEL, "wrong API key"),
        ({}, "", "gpt-0", f"wrong model 'gpt-0': the server lists '{MODEL}'"),
        ({}, "/api", MODEL, "wrong base path: most"),
        ({"protocols": ()}, "", MODEL, "wrong base path or protocol"),
    ],
)
def test_a_wrong_setting_is_named_at_once(command, protocol, options, path, model, words):
    with serve(**options) as server:
        status, out, err = command(server.url + path, "--protocol", protocol, model=model)
    assert (status, out) == (2, "") and words in err
    assert [request.method for request in server.requests].count("POST") == 1


@pytest.mark.parametrize(
    ("reply", "problem"),
    [
        (json_reply([{"error": {"message": "API key not valid."}}], 400), "key"),
        (json_reply({"error": {"message": "x is not a valid model ID"}}, 400), "model"),
        (json_reply({"error": {"type": "not_found_error", "message": "model: x"}}, 404), "model"),
        (Reply(b"<html><title>Chat</title>", headers={"content-type": "text/html"}), "path"),
        (Reply(status=307, headers={"location": "/elsewhere"}), "path"),
        (Reply(messages(*text_block(0, "OK"))), "protocol"),
        (json_reply({"error": {"message": "no credit"}}, 402), "unavailable"),
        (Reply(b"Bad Gateway", 502), "unavailable"),
        (Reply(status=None, end="reset"), "unreachable"),
    ],
)
def test_other_servers_ways_of_refusing(reply, problem):
    with Loopback(reply) as server, pytest.raises(EndpointError) as caught:
        probe(Target(server.url, "chat", MODEL))
    assert caught.value.problem == problem
    assert all(request.path.startswith("/v1/") for request in server.requests)


def test_an_unreachable_endpoint_exits_2(command):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    status, _, err = command(f"http://127.0.0.1:{port}")
    assert status == 2 and "cannot reach" in err


def test_a_silent_endpoint_exits_2(command):
    with Loopback(Reply(status=None, end="stall")) as server:
        status, _, err = command(server.url, "--timeout", 0.2)
    assert status == 2 and "within 0.2 s" in err


def test_an_endless_stream_is_given_up_on():
    def dribble(_):
        return Reply(step for _ in repeat(None) for step in (b": wait\n\n", Pause(0.02)))

    with Loopback(OK, dribble) as server:
        report = probe(Target(server.url, "chat", MODEL), timeout=1.5, max_seconds=2.9)[0]
        assert server.all_closed()
    first, *_, last = report.findings.values()
    assert first.verdict == "fail" and "within 1.5 s" in first.evidence
    assert last.verdict == "inconclusive" and not last.requests
    assert len(server.requests) <= 3


def test_a_flood_is_given_up_on():
    with Loopback(OK, Reply(repeat(b":" + b"x" * 65000 + b"\n\n"))) as server:
        report = probe(Target(server.url, "chat", MODEL), checks="text")[0]
    assert "passed 16 MiB" in report.findings["text"].evidence


def test_extra_fields(command):
    with serve() as server:
        status, _, _ = command(
            *(server.url, "--protocol", "chat,messages", "--check", "call"),
            *("--extra", '{"seed": 1}', "--extra", 'chat={"stream_options": null}'),
            *("--call-extra", 'messages={"messages": [{"role": "assistant", "content": "@"}]}'),
            *("--profile", '{"max_tokens_field": "max_tokens"}'),
        )
    bodies = [request.json for request in server.requests]
    assert status == 0 and len(bodies) == 6
    assert all(b["seed"] == 1 and "max_tokens" in b and "stream_options" not in b for b in bodies)
    assert [i for i, body in enumerate(bodies) if "@" in str(body["messages"])] == [4]
    assert len(bodies[4]["messages"]) == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--check", "speed"], "unknown check 'speed'"),
        (["--check", ","], "no check"),
        (["--protocol", "grpc"], "unknown protocol"),
        (["--repeat", "0"], "repeat must be"),
        (["--timeout", "nan"], "positive number"),
        (["--max-tokens", "1"], "at least 16"),
        (["--extra", "{"], "--extra is not JSON"),
        (["--extra", "[]"], "must be a JSON object"),
        (["--call-extra", "chta={}"], "unknown protocol"),
        (["--profile", '{"x": 1}'], "unknown profile key"),
        (["--model", "second"], "once for each URL"),
        (["--record", __file__], "cannot use"),
        (["no-scheme"], "starts with http"),
        (["http://127.0.0.1:port"], "invalid host, port"),
    ],
)
def test_misuse_exits_2_before_any_request(command, words, message):
    with serve() as server:
        status, _, err = command(server.url, *words)
    assert status == 2 and message in err and not server.requests


def test_it_can_be_called_where_an_event_loop_is_running():
    async def notebook_cell(url):
        return probe(Target(url, "chat", MODEL), checks="call")

    with serve() as server:
        assert asyncio.run(notebook_cell(server.url))[0].findings["call"].verdict == "pass"


def test_an_endpoint_that_never_completes_a_request_exits_2(command):
    with Loopback(Reply(frames(chat(chunk({"content": "a"})))[:1], end="stall")) as server:
        status, out, err = command(server.url, "--timeout", 1, "--max-seconds", 1.5, "--json")
    assert (status, json.loads(out)["failed"]) == (2, True)
    assert "no request to" in err
