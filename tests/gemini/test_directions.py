"""Cuts, failures and filters in all twelve directions, and the way of opaque state."""

import json
from itertools import product

import pytest

import deltawire
from deltawire import CheckCalls, Redact, convert_request
from deltawire.tools import Outcome, next_request
from tests.support import decode, frames, harness, translate
from tests.support import gemini as g
from tests.support.gemini import ALL_PROTOCOLS, SIGNATURE, call, chunk, each_recorded, stream
from tests.support.invariants import check_translation
from tests.support.samples import SAMPLES, wire

each_direction = pytest.mark.parametrize(("source", "target"), [*product(ALL_PROTOCOLS, repeat=2)])
each_other = pytest.mark.parametrize("other", ALL_PROTOCOLS[:-1])


def says(protocol, *texts):
    if protocol == "gemini":
        return stream(*map(chunk, texts), chunk(finish="STOP"))
    return harness.says(protocol, *texts)


def calls(protocol, arguments):
    if protocol == "gemini":
        return stream(chunk(call("f", arguments, SIGNATURE)), chunk("", finish="STOP"))
    return harness.calls(protocol, "f", arguments, signature="S")


@each_direction
def test_a_cut_stream_fails_and_shows_a_gemini_client_no_call(source, target):
    body = wire(SAMPLES[f"{source}/streamed"])
    for cut in [*range(0, len(body), 53), *map(len, accumulated(body))]:
        is_whole = decode(source, body[:cut])[1].state == "completed"
        shown = translate(source, target, body[:cut])[0]
        seen = decode(target, shown)[1]
        assert seen.state == ("completed" if is_whole else "failed")
        assert bool(seen.tool_calls) == is_whole
        assert is_whole or b"functionCall" not in shown


def accumulated(body):
    return [b"".join(frames(body)[: count + 1]) for count in range(len(frames(body)))]


@each_direction
def test_a_secret_split_between_deltas_is_masked(source, target):
    body, filters = says(source, "to ada@exa", "mple.com now"), [Redact(r"\w+@[a-z.]+", "[x]")]
    whole = deltawire.translate_response(body, source, target, filters=filters).content
    for shown in (translate(source, target, frames(body), filters=filters)[0], whole):
        assert decode(target, shown)[1].text == "to [x] now"
        assert b"ada@" not in shown and b"mple.com" not in shown


@each_direction
def test_a_refused_call_is_nowhere_and_an_allowed_one_arrives(source, target):
    body = calls(source, {"path": "/etc/shadow"})
    refused = translate(source, target, body, filters=[CheckCalls(lambda call: False)])[0]
    assert b"shadow" not in refused and decode(target, refused)[1].stop_reason != "tool_calls"
    allowed = translate(source, target, body, filters=[CheckCalls(lambda call: True)])[0]
    assert decode(target, allowed)[1].tool_calls[0].arguments == {"path": "/etc/shadow"}


@pytest.mark.parametrize("target", ALL_PROTOCOLS)
def test_a_filter_reads_every_copy_in_a_gemini_reply(target):
    secret = "ada@example.com"
    grounding = {"groundingSupports": [{"segment": {"text": secret}}], "webSearchQueries": [secret]}
    scores = {"chosenCandidates": [{"token": "ada@exa"}]}
    body = stream(
        chunk({"text": secret, "thought": True, "thoughtSignature": SIGNATURE}),
        chunk({"executableCode": {"code": secret}}, {"codeExecutionResult": {"output": secret}}),
        chunk("ada@exa", groundingMetadata=grounding, logprobsResult=scores),
        chunk({"text": "mple.com", "thoughtSignature": SIGNATURE}),
        chunk(finish="STOP", finishMessage=secret),
    )
    shown = translate("gemini", target, frames(body), filters=[Redact(secret, "[x]")])[0]
    assert decode(target, shown)[1].text == "[x]"
    assert b"ada@" not in shown and b"mple.com" not in shown


@each_recorded("streams/gemini/*.sse")
def test_a_recording_translates_and_comes_back_the_same(path):
    body = path.read_bytes()
    original = decode("gemini", body)[1]
    for target in ALL_PROTOCOLS:
        check_translation("gemini", target, frames(body))
        seen = decode(target, translate("gemini", target, body)[0])[1]
        assert (seen.text, len(seen.tool_calls)) == (original.text, len(original.tool_calls))
    assert (seen.parts, seen.usage) == (original.parts, original.usage)


def continued(protocol, request, shown):
    """The request that a client sends after this reply, with a result for each call."""
    result = decode(protocol, shown)[1]
    outcomes = [Outcome(each, "done") for each in result.tool_calls]
    return next_request(request, result, outcomes)


THOUGHT = {"text": "Hm", "thought": True, "thoughtSignature": SIGNATURE}
SIGNED_TURNS = {
    "first call": [call("f", id="a", signature=SIGNATURE), call("g", id="b")],
    "text": [{"text": "Hi", "thoughtSignature": SIGNATURE}],
    "last empty text": [{"text": "Hi"}, {"text": "", "thoughtSignature": SIGNATURE}],
    "thought": [THOUGHT, {"text": "Hi"}],
}


@pytest.mark.parametrize("client", ALL_PROTOCOLS)
@pytest.mark.parametrize("name", SIGNED_TURNS)
@pytest.mark.parametrize("is_streamed", [True, False])
def test_a_signature_returns_on_the_part_that_bore_it(client, name, is_streamed):
    parts = SIGNED_TURNS[name]
    request = g.question() if client == "gemini" else harness.question(client)
    first = convert_request(request, client, "gemini", issuer="ours")
    body = stream(*map(chunk, parts), chunk(finish="STOP"))
    translator = first.translator()
    shown = translator.feed(body) + translator.close()
    shown = shown if is_streamed else first.response(body).content
    assert SIGNATURE.encode() not in shown
    following = continued(client, request, shown)
    returned = convert_request(following, client, "gemini", issuer="ours").body["contents"][1]
    assert returned["parts"] == parts
    elsewhere = convert_request(following, client, "gemini", issuer="theirs")
    assert SIGNATURE not in json.dumps(elsewhere.body)
    assert "reasoning_dropped" in [loss.code for loss in elsewhere.losses]
    assert b"ZGVsdGF3aXJl" not in elsewhere.content


@each_other
def test_another_protocols_state_survives_on_the_first_call_alone(other):
    """Gemini CLI drops every other part's signature, and the SDK changes its alphabet."""
    first = convert_request(g.question(), "gemini", other, model="m")
    reply = first.response(harness.calls(other, "f", {"a": 1}, signature="S3cret??>>")).body
    (kept,) = [p for p in reply["candidates"][0]["content"]["parts"] if "functionCall" in p]
    kept["thoughtSignature"] = kept["thoughtSignature"].translate(str.maketrans("+/", "-_", "="))
    result = {"functionResponse": {"name": "f", "response": {"output": "done"}}}
    following = g.question(g.content("model", kept), g.content("user", result))
    second = convert_request(following, "gemini", other, model="m")
    assert b'"S3cret??>>"' in second.content
    assert "reasoning_dropped" not in [loss.code for loss in second.losses]
    if other == "messages":
        assert [b["type"] for b in second.body["messages"][1]["content"]] == [
            "thinking",
            "tool_use",
        ]


def test_a_whole_reply_has_the_citations_of_all_its_chunks():
    first, second, third = ({"uri": f"https://a.test/{n}"} for n in range(3))
    cited = ([first], [second], [first, second, third])
    body = stream(*(chunk("a", citationMetadata={"citations": each}) for each in cited))
    reply = deltawire.translate_response(body + stream(chunk(finish="STOP")), "gemini", "gemini")
    assert reply.body["candidates"][0]["citationMetadata"] == {"citations": [first, second, third]}
    assert not reply.losses
