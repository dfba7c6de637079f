"""What is never sent again: reasoning that lost its state, and blocks that a fallback voided."""

import copy
import json

import pytest

import deltawire
from deltawire import convert_request
from deltawire._model.envelopes import DROPPED, MARK
from deltawire.tools import Outcome, next_request
from tests.support import PROTOCOLS
from tests.support.script import whole

USER = {"role": "user", "content": "Who?"}
THOUGHT = "They mean WALRUS."
SIGNATURE = "c2lnbmVk"
ANSWER = {"type": "output_text", "text": "Yes.", "annotations": []}
SUMMARY = {"summary": [{"type": "summary_text", "text": THOUGHT}]}
OWN_TEXT = {"summary": [], "content": [{"type": "reasoning_text", "text": THOUGHT}]}


def chat_reply(**fields):
    message = {"role": "assistant", "content": "Yes.", "reasoning": THOUGHT, **fields}
    return {"choices": [{"message": message, "finish_reason": "stop"}]}


def responses_reply(**fields):
    message = {"type": "message", "id": "msg_real", "role": "assistant", "content": [ANSWER]}
    return whole("responses", {"type": "reasoning", "id": "rs_real", **fields}, message)


def messages_reply(signature):
    thinking = {"type": "thinking", "thinking": THOUGHT, "signature": signature}
    return whole("messages", thinking, {"type": "text", "text": "Yes."}, stop_reason="end_turn")


DETAIL = {"type": "reasoning.text", "text": THOUGHT, "signature": SIGNATURE}
SIGNED = {
    "chat": chat_reply(reasoning_details=[DETAIL]),
    "responses": responses_reply(**SUMMARY, encrypted_content=SIGNATURE),
    "messages": messages_reply(SIGNATURE),
}
UNSIGNED = {
    "chat": chat_reply(),
    "responses": responses_reply(**OWN_TEXT),
    "messages": messages_reply(""),
}


def masks():
    return [deltawire.Redact("WALRUS", "[name]")]


def opening(protocol):
    return {"model": "m", "input" if protocol == "responses" else "messages": [USER]}


def sent_back(protocol, reply):
    """The request of a client that appends a reply to its history as it came."""
    if protocol == "responses":
        return {"model": "m", "input": [USER, *reply["output"], USER]}
    turn = reply["choices"][0]["message"] if protocol == "chat" else reply
    fields = turn if protocol == "chat" else {"role": "assistant", "content": turn["content"]}
    return {"model": "m", "messages": [USER, fields, USER]}


def assert_only_the_answer(body):
    text = json.dumps(body)
    assert "Yes." in text
    for trace in ("They mean", MARK, DROPPED, "signature", '"rs_', "msg_real"):
        assert trace not in text


@pytest.mark.parametrize("issuer", [None, "upstream-1"])
@pytest.mark.parametrize("client", PROTOCOLS)
@pytest.mark.parametrize("server", PROTOCOLS)
def test_conversion_leaves_out_reasoning_that_lost_its_state(server, client, issuer):
    reply = deltawire.translate_response(
        SIGNED[server], server, client, filters=masks(), issuer=issuer
    )
    request = sent_back(client, reply.body)
    assert "They mean [name]." in json.dumps(request)
    for profile in (None, {"reasoning_replay": True}):
        conversion = convert_request(request, client, server, issuer=issuer, profile=profile)
        assert_only_the_answer(conversion.body)
        assert "reasoning_dropped" in [loss.code for loss in conversion.losses]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_next_request_leaves_out_reasoning_that_lost_its_state(protocol):
    reply = deltawire.translate_response(SIGNED[protocol], protocol, protocol, filters=masks())
    read_again = deltawire.collect(json.dumps(reply.body).encode(), protocol)
    for result in (reply.result, read_again):
        assert_only_the_answer(next_request(opening(protocol), result))


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_stream_marks_reasoning_that_lost_its_state(protocol):
    decoder = deltawire.Decoder(protocol)
    events = decoder.feed(json.dumps(SIGNED[protocol]).encode()) + decoder.close()
    encoder = getattr(deltawire, f"{protocol.title()}Encoder")()
    stream = encoder.encode(events)
    assert SIGNATURE.encode() in stream
    translator = deltawire.Translator(protocol, protocol, filters=masks())
    seen = deltawire.collect(translator.feed(stream) + translator.close(), protocol)
    assert seen.reasoning == "They mean [name]."
    assert_only_the_answer(next_request(opening(protocol), seen))


def test_a_summary_never_goes_back_under_an_invented_id():
    stored = responses_reply(**SUMMARY)
    reply = deltawire.translate_response(stored, "responses", "responses", filters=masks())
    assert_only_the_answer(next_request(opening("responses"), reply.result))


@pytest.mark.parametrize("issuer", [None, "upstream-1"])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_reasoning_that_never_had_state_goes_back_masked(protocol, issuer):
    reply = deltawire.translate_response(
        UNSIGNED[protocol], protocol, protocol, filters=masks(), issuer=issuer
    )
    conversion = convert_request(sent_back(protocol, reply.body), protocol, protocol, issuer=issuer)
    for body in (conversion.body, next_request(opening(protocol), reply.result)):
        assert "They mean [name]." in json.dumps(body)
        assert MARK not in json.dumps(body)


def call(call_id, kind="tool_use", **fields):
    return {"type": kind, "id": call_id, "name": "f", "input": {}, **fields}


def result(call_id, kind="tool_result"):
    return {"type": kind, "tool_use_id": call_id, "content": f"of {call_id}"}


def text(words, **fields):
    return {"type": "text", "text": words, **fields}


FALLBACK = {"type": "fallback", "from": {"model": "first"}, "to": {"model": "second"}}
THINKING = {"type": "thinking", "thinking": "Hm.", "signature": SIGNATURE}
VOIDED = {
    "thinking": THINKING,
    "redacted": {"type": "redacted_thinking", "data": SIGNATURE},
    "connector": {"type": "connector_text", "text": "Looking."},
    "call": call("early"),
    "hosted call": call("early", "server_tool_use"),
    "remote call": call("early", "mcp_tool_use"),
    "incomplete text": text("Hal", incomplete=True),
}


def history(blocks, results):
    turns = [{"role": "assistant", "content": blocks}, {"role": "user", "content": results}]
    return {"model": "m", "max_tokens": 99, "messages": [USER, *turns]}


@pytest.mark.parametrize("target", PROTOCOLS)
@pytest.mark.parametrize("name", VOIDED)
def test_conversion_leaves_out_what_a_fallback_voided(name, target):
    kept = [text("Before."), FALLBACK, THINKING, call("late")]
    results = [result("early")] if name == "call" else []
    request = history([FALLBACK, VOIDED[name], *kept], [*results, result("late")])
    before = copy.deepcopy(request)
    conversion = convert_request(request, "messages", target)
    clean = convert_request(history([FALLBACK, *kept], [result("late")]), "messages", target)
    assert conversion.body == clean.body
    assert request == before
    paths = ["messages[1].content[1]", "messages[2].content[0]"][: 1 + len(results)]
    assert [loss.path for loss in conversion.losses if loss.code == "superseded"] == paths
    assert "superseded" not in [loss.code for loss in clean.losses]


@pytest.mark.parametrize("target", PROTOCOLS)
def test_an_incomplete_call_goes_with_its_result_and_their_emptied_messages(target):
    request = history([call("cut", incomplete=True)], [result("cut")])
    alone = convert_request(request | {"messages": [USER]}, "messages", target)
    assert convert_request(request, "messages", target).body == alone.body


def test_a_finished_hosted_call_and_a_reused_id_stand():
    search = [call("s", "server_tool_use"), result("s", "web_search_tool_result")]
    request = history([*search, call("c"), FALLBACK, call("c")], [result("c")])
    expected = history([*search, FALLBACK, call("c")], [result("c")])
    assert convert_request(request, "messages", "messages").body == expected


@pytest.mark.parametrize("name", [name for name in VOIDED if name != "incomplete text"])
def test_next_request_leaves_out_what_a_fallback_voided(name):
    kept = [text("Before."), FALLBACK, THINKING, call("late")]
    reply = whole("messages", VOIDED[name], *kept, stop_reason="tool_use")
    turn = deltawire.collect(json.dumps(reply).encode())
    outcomes = [Outcome(each, f"of {each.id}") for each in turn.tool_calls]
    following = next_request(opening("messages"), turn, outcomes)
    assert following["messages"] == history(kept, [result("late")])["messages"]
