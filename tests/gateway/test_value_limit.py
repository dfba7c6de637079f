"""The limit on a request's count of JSON values."""

import gzip
import json
import random
import re
import sys
import tracemalloc
from pathlib import Path

import pytest

import deltawire
from deltawire._base.escapes import SURROGATE_PAIR, replace_escapes
from deltawire._core import count_values
from deltawire._exchange import corrections
from deltawire._exchange.answers import Rejection
from deltawire._exchange.value_limit import FREE_BYTES, check_values
from deltawire._model.envelopes import DROPPED, seal
from deltawire._model.wrapped_envelopes import MAX_WRAPPED, unwrap, wrap
from deltawire.requests import Profile
from tests.gateway.operating import error
from tests.support.harness import Command, ask, gateway, http, model, question, says
from tests.support.loopback import Loopback

ROWS = [[1]] * 500  # 1,001 values


def count(value):
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + sum(map(count, inner))


def any_value(chance, depth=0):
    text = "".join(chance.choices('"\\,:[]{} é', k=chance.randrange(6)))
    inner = [any_value(chance, depth + 1) for _ in range(chance.randrange(4) if depth < 4 else 0)]
    members = {f"{text}{place}": each for place, each in enumerate(inner)}
    return chance.choice([text, -1.5e300, 7, None, inner, inner, members, members])


def test_values_are_counted_as_a_parser_finds_them():
    chance = random.Random(1)
    for _ in range(300):
        value = any_value(chance)
        text = json.dumps(value, indent=chance.choice([None, 1])).encode()
        text = text.replace(b"\n", b"\r\n\t")
        assert count_values(text, 10_000, (), b"mark")[0] == count(value)
        cut = text[: chance.randrange(len(text))]
        assert count_values(cut, 10_000, (b'"0"',), b"[")[0] <= count(value) + 1


def is_refused(text, limit):
    try:
        check_values(limit, text.encode())
    except Rejection as failure:
        return failure.error.status == 413
    return False


ENVELOPE = seal("issuer", "chat", {"rows": ROWS})
COUNTS = {
    "values": (json.dumps(ROWS), 1001),
    "empty containers": ("[%s]" % ",".join(["[ ]", "{}"] * 50), 101),  # noqa: UP031
    "text that looks like JSON": (json.dumps({"content": json.dumps(ROWS)}), 2),
    "arguments": (json.dumps({"arguments": json.dumps(ROWS)}), 1003),
    "text in arguments": (json.dumps({"arguments": json.dumps({"a": json.dumps(ROWS)})}), 4),
    "an escaped name": (f'{{"argum\\u0065nts" : "{ROWS}"}}', 1003),
    "escaped brackets": (f'{{"arguments": "{ROWS}"}}'.replace("[", "\\u005b"), 1003),
    "an envelope": (json.dumps([ENVELOPE]), 1007),
    "an escaped envelope": (json.dumps([ENVELOPE]).replace("d", "\\u0064", 1), 1007),
    "arguments in an envelope": (json.dumps([seal("i", "p", {"arguments": str(ROWS)})]), 1008),
    "an input as text": (json.dumps({"input": json.dumps(ROWS)}), 1003),
    "blanks before it": (json.dumps({"input": f" \n{ROWS}"}), 1003),
    "a patch": (json.dumps({"input": "*** Begin Patch\n" + "+f(a, [b, c])\n" * 100}), 3),
    "a table": (json.dumps({"input": "1,2,3\n" * 100}), 3),
    "a long number as text": (json.dumps({"arguments": "-" + "9" * 2400 + ",1"}), 103),
    "a wrapped envelope": (json.dumps({"thoughtSignature": wrap([ENVELOPE])}), 1007),
    "several": (json.dumps({"thought_signature": wrap([ENVELOPE, DROPPED, ENVELOPE])}), 2013),
    "a long number": ("9" * 2400, 101),
}


@pytest.mark.parametrize("case", COUNTS)
def test_what_counts(case):
    text, values = COUNTS[case]
    assert (is_refused(text, values - 1), is_refused(text, values)) == (True, False)


@pytest.mark.parametrize(
    ("form", "values"),
    [
        ('["%s", "a"]', 3 + 30),
        ('["%s", "😀"]', 3 + 160),
        ('["%s", "\\ud83d\\ude00"]', 3 + 160),
        ('{"data": "%s", "text": "😀"}', 3 + 77),
        (f'["%s", "{wrap([DROPPED])}"]', 3 + 160),
        ('{"data": "%s😀"}', 2 + 160),
        ('{"t\\u0065xt": "%s"}', 3 + 160),
    ],
)
def test_length_counts_beyond_the_free_bytes_and_more_if_text_may_be_wide(form, values):
    text = form % ("x" * (FREE_BYTES + 7680))
    assert (is_refused(text, values - 1), is_refused(text, values)) == (True, False)


def test_a_stored_history_counts_too():
    items = [{"role": "user", "content": f"line {number}"} for number in range(200)]
    with (
        Loopback(model("chat", says("chat", "ok"))) as server,
        gateway((server, "chat"), store=":memory:", max_body_values=1000) as url,
    ):
        first = ask(url, "responses", input=items, stream=False).json()["id"]
        assert ask(url, "responses", previous_response_id=first).is_success
        assert ask(url, "responses", previous_response_id=first, input=items).status_code == 413


@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's peak memory")
def test_the_process_refuses_before_it_parses_and_serves_what_is_below(tmp_path):
    def bodies(rows):
        text = f'{{"rows":[{"[[[[[[1]]]]]]," * rows}1]}}'
        call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": text}}
        body = question("chat")
        yield json.dumps(body | {"metadata": "ROWS"}).replace('"ROWS"', text).encode()
        body["messages"] += [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c", "content": "done"},
        ]
        yield json.dumps(body).encode()

    with Loopback(model("messages", says("messages", "ok"))) as server:
        flags = "--upstream", server.url, "--protocol", "messages", "--no-discovery"
        with Command(tmp_path, *flags) as command:
            url = f"{command.url}/v1/chat/completions"
            for body in bodies(600_000):
                packed = {
                    "content": gzip.compress(body, 1),
                    "headers": {"content-encoding": "gzip"},
                }
                for refused in (http().post(url, content=body), http().post(url, **packed)):
                    assert (refused.status_code, "500000 JSON values" in refused.text) == (
                        413,
                        True,
                    )
            assert all(http().post(url, content=body).is_success for body in bodies(71_000))
            status = Path(f"/proc/{command.process.pid}/status").read_text()
    # Parsing one of the large requests would take 400 MiB.
    assert int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) < 256 << 10
    assert len(server.requests) == 2


def test_what_a_reply_would_restate_has_a_lower_limit():
    text = "x" * (FREE_BYTES + 1)
    with (
        Loopback(model("chat", says("chat", "ok"))) as server,
        gateway((server, "chat"), max_body_values=1000) as url,
    ):
        refused = ask(url, "responses", instructions=text)
        assert (refused.status_code, "other than input" in refused.text) == (413, True)
        assert ask(url, "responses", text=text).is_success


@pytest.mark.parametrize(
    ("limit", "text", "turns", "sent"),
    [
        ("BYTES", "x", 1, 2),
        ("BYTES", "x" * 2000, 1, 1),
        ("VALUES", "x" * 10, 300, 2),
        ("VALUES", "x", 400, 1),
        ("WIDE_BYTES", "x" * 2000, 1, 2),
        ("WIDE_BYTES", "x" * 2000 + "😀", 1, 1),
    ],
    ids=["short", "long", "few values", "many values", "narrow", "wide"],
)
def test_a_huge_request_is_not_corrected(monkeypatch, limit, text, turns, sent):
    monkeypatch.setattr(corrections, f"MAX_CORRECTED_{limit}", 1000)
    rejected = error(400, "Unsupported parameter: temperature", param="temperature")
    messages = [{"role": "user", "content": text}] * turns
    with (
        Loopback(rejected, model("chat", says("chat", "ok"))) as server,
        gateway((server, "chat")) as url,
    ):
        reply = ask(url, "chat", messages=messages, temperature=0.5)
    assert (reply.is_success, len(server.requests)) == (sent == 2, sent)


@pytest.mark.parametrize(("escapes", "sent"), [(10, 3), (200, 4)])
def test_nothing_is_learned_from_a_request_of_very_many_escapes(monkeypatch, escapes, sent):
    def reply(request):
        if "temperature" in request.json:
            return error(400, "Unsupported parameter: temperature", param="temperature")
        return model("chat", says("chat", "ok"))(request)

    monkeypatch.setattr("deltawire._exchange.findings.MAX_ESCAPES", 100)
    with Loopback(reply) as server, gateway((server, "chat")) as url:
        for _ in range(2):
            assert ask(url, "chat", text="a\n" * escapes, temperature=0.5).is_success
    assert len(server.requests) == sent


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_escapes_are_replaced_as_by_one_call_and_in_little_room():
    pattern = rb"%b|\\u....|\\." % SURROGATE_PAIR
    text = json.dumps("".join(random.Random(1).choices('\\"\nu😀\ud83d', k=30_000))).encode()
    assert replace_escapes(pattern, rb"<\g<0>>", text) == re.sub(pattern, rb"<\g<0>>", text)
    assert peak_bytes(lambda: replace_escapes(pattern, b"?", text)) < 3 * len(text)


def test_a_signature_of_too_many_pieces_is_one_damaged_envelope():
    assert unwrap(wrap([DROPPED] * MAX_WRAPPED)) == [DROPPED] * MAX_WRAPPED
    assert unwrap(signature := wrap([DROPPED] * (MAX_WRAPPED + 1))) == [signature]


def test_only_short_numbers_are_parsed_in_a_gemini_enum():
    schema = {"type": "NUMBER", "enum": ["1", "2.5", "true", "9" * 100]}
    function = {"name": "f", "parameters": {"type": "OBJECT", "properties": {"a": schema}}}
    body = {"contents": {"parts": {"text": "hi"}}, "tools": {"functionDeclarations": [function]}}
    tool = deltawire.convert_request(body, "gemini", "chat", model="m").body["tools"][0]
    assert tool["function"]["parameters"]["properties"]["a"]["enum"] == [1, 2.5, "true", "9" * 100]


@pytest.mark.parametrize(
    ("name", "step", "kind"),
    [("a", "1", "string"), ("a", "2", None), ("a", "01", None), ("a" * 5000, "1", None)],
    ids=["an entry", "past the end", "no index", "too long"],
)
def test_which_references_into_a_list_are_followed(name, step, kind):
    properties = {name: {"anyOf": [{"type": "null"}, {"type": "string"}]}}
    properties["b"] = {"$ref": f"#/properties/{name}/anyOf/{step}"}
    function = {"name": "f", "parameters": {"type": "object", "properties": properties}}
    body = question("chat", tools=[{"type": "function", "function": function}])
    profile = Profile(schema_references=False)
    tool = deltawire.convert_request(body, "chat", "chat", profile=profile).body["tools"][0]
    assert tool["function"]["parameters"]["properties"]["b"].get("type") == kind
