"""A call is closed only once its turn stands, and what a client gets of an odd turn."""

import json

import pytest

from deltawire import Translator, translate_response
from deltawire._model.envelopes import unseal
from tests.support import (
    PROTOCOLS,
    block,
    chat,
    chunk,
    decode,
    fragment,
    frames,
    item,
    messages,
    responses,
    sdks,
    sse,
    text_block,
    tool_block,
    translate,
)

each_target = pytest.mark.parametrize("target", PROTOCOLS)
closing_targets = pytest.mark.parametrize("target", ["responses", "messages"])
TURN = [
    *tool_block(0, "a", "rm", '{"p":1}'),
    *text_block(1, "and"),
    *tool_block(2, "b", "ls", "{}"),
]


def closed(stream):
    """The items or blocks that a client is told are finished, in that order."""
    events = sdks.payloads(stream)
    blocks = {e["index"]: e["content_block"] for e in events if "content_block" in e}
    done = [e["item"] for e in events if e["type"] == "response.output_item.done"]
    done += [blocks[e["index"]] for e in events if e["type"] == "content_block_stop"]
    return [entry.get("name") or entry["type"].replace("message", "text") for entry in done]


def codes(reporter):
    return {loss.code for loss in reporter.losses} - {"usage_unknown"}


def both_forms(source, target, body, **options):
    """What a client decodes of the stream, and of the whole response."""
    stream = translate(source, target, frames(body), **options)[0]
    whole = translate_response(body, source, target, **options).content
    return [decode(target, stream)[1], decode(target, whole)[1]]


@closing_targets
@pytest.mark.parametrize("stop", ["tool_use", "max_tokens"])
def test_calls_close_in_order_once_the_turn_stands(target, stop):
    *early, last = frames(messages(*TURN, *text_block(3, "so"), stop=stop))
    translator = Translator("messages", target)
    stream = b"".join(map(translator.feed, early))
    assert closed(stream) == []
    stream += translator.feed(last)
    sdks.validate_events(target, stream)
    assert closed(stream) == ["rm", "text", "ls", "text"]
    assert [name for _, name, _ in sdks.read(target, stream).calls] == ["rm", "ls"]


@closing_targets
@pytest.mark.parametrize("stop", ["refusal", "schema_enforcement_failed", "error", None])
def test_a_revoked_failed_or_cut_turn_closes_no_call(target, stop):
    body = messages(*TURN, stop=stop) if stop else b"".join(frames(messages(*TURN))[:-2])
    stream, translator = translate("messages", target, frames(body))
    assert closed(stream) == ["text"]
    assert b"arguments.done" not in stream
    assert sdks.read(target, stream).calls == []
    assert "dropped_call" in codes(translator)


@each_target
@pytest.mark.parametrize("stop", ["refusal", "schema_enforcement_failed"])
def test_a_whole_reply_leaves_out_revoked_calls(target, stop):
    reply = translate_response(messages(*TURN, stop=stop), "messages", target)
    assert b'"rm"' not in reply.content
    assert (reply.status == 200) == (stop == "refusal" or target == "messages")


def test_a_schema_failure_is_no_token_limit_in_chat():
    body = messages(*TURN, stop="schema_enforcement_failed")
    stream, translator = translate("messages", "chat", body)
    assert sdks.read("chat", stream).ending == "error"
    assert translator.error.code == "schema_enforcement_failed"


def test_a_filter_revokes_a_shell_call():
    shell = {"type": "local_shell_call", "id": "i", "call_id": "c", "status": "completed"}
    filtered = {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}
    for ending, wanted in (({}, ["local_shell_call"]), (filtered, [])):
        body = responses(*item(0, shell), **ending)
        assert closed(translate("responses", "responses", body)[0]) == wanted
        output = translate_response(body, "responses", "responses").body["output"]
        assert [entry["type"] for entry in output] == wanted


def call_in(choice, name, finish="tool_calls"):
    entry = {"index": 0, "id": name, "function": {"name": name, "arguments": '{"a":1}'}}
    return chunk({"tool_calls": [entry]}, finish, choice)


@each_target
@pytest.mark.parametrize(
    ("chunks", "names", "stop"),
    [
        ([chunk({"content": "a"}), call_in(1, "f")], ["f"], "tool_calls"),
        ([call_in(2, "g"), call_in(1, "f")], ["f"], "tool_calls"),
        ([call_in(1, "g"), call_in(0, "f")], ["f"], "tool_calls"),
    ],
)
def test_a_client_of_one_answer_gets_the_calls_of_one_choice(target, chunks, names, stop):
    for result in both_forms("chat", target, chat(*chunks), request={}):
        assert ([call.name for call in result.tool_calls], result.stop_reason) == (names, stop)


@closing_targets
def test_a_further_choice_brings_its_own_stop(target):
    for result in both_forms("chat", target, chat(call_in(1, "f", "content_filter"))):
        assert (result.tool_calls, result.stop_reason) == ([], "content_filter")


def test_the_choices_announced_before_a_late_one_are_finished_too():
    body = sse(chunk({"content": "a"}, "stop"), chunk(finish="stop", choice=3), b"[DONE]")
    translator = Translator("chat", "chat")
    _, seen = decode("chat", translator.feed(body) + translator.close())
    assert (seen.state, seen.text) == ("completed", "a")


def test_a_client_that_asked_for_two_choices_gets_them():
    body = chat(chunk({"content": "a"}), call_in(1, "f"))
    for result in both_forms("chat", "chat", body, request={"n": 2}):
        assert (result.tool_calls, result.choice(1).tool_calls[0].name) == ([], "f")


def said(index, text, phase):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    message = {"type": "message", "id": f"m{index}", "phase": phase, "content": content}
    return item(index, message, content=[])


@pytest.mark.parametrize(
    ("target", "asked"),
    [
        ("chat", {"response_format": {"type": "json_object"}}),
        ("messages", {"output_config": {"format": {"type": "json_schema"}}}),
    ],
)
def test_commentary_stays_out_of_a_structured_answer(target, asked):
    body = responses(*said(0, "Hm.", "commentary"), *said(1, "{}", "final_answer"))
    assert [r.text for r in both_forms("responses", target, body, request=asked)] == ["{}"] * 2
    assert [r.text for r in both_forms("responses", target, body, request={})] == ["Hm.{}"] * 2
    assert "commentary" in codes(translate("responses", target, body, request=asked)[1])


def test_summaries_are_parted_in_chat():
    summary = [{"type": "summary_text", "text": text} for text in ("a", "b\n", "c")]
    body = responses(*item(0, {"type": "reasoning", "id": "r", "summary": summary}, summary=[]))
    assert [r.reasoning for r in both_forms("responses", "chat", body)] == ["a\n\nb\nc"] * 2


@pytest.mark.parametrize(("asked", "reason"), [("</end>", "stop_sequence"), ("x", "end_turn")])
def test_the_matched_stop_string_reaches_a_messages_client(asked, reason):
    last = chunk({"content": "a"}, "stop")
    last["choices"][0]["stop_reason"] = "</end>"
    body, request = sse(last, b"[DONE]"), {"stop_sequences": [asked]}
    streamed = sdks.read("messages", translate("chat", "messages", body, request=request)[0]).final
    whole = translate_response(body, "chat", "messages", request=request).body
    assert streamed.stop_reason == whole["stop_reason"] == reason
    assert streamed.stop_sequence == whole["stop_sequence"] == (None if asked == "x" else asked)
    assert "stop_sequence" not in translate_response(body, "chat", "chat").body


@pytest.mark.parametrize("number", ["1.000000000000000001", "12345678901234567.5", "1e-400"])
def test_long_decimals_keep_their_digits(number):
    arguments = f'{{"n": {number}, "big": {1 << 70}}}'
    reply = translate_response(chat(fragment(arguments, id="c", name="f")), "chat", "messages")
    assert arguments.replace(" ", "").encode() in reply.content
    assert json.loads(reply.content) == reply.body
    reply.body["content"][0]["input"]["n"] = 2
    assert json.loads(reply.content) == reply.body


@each_target
def test_unsigned_reasoning_is_tagged_with_a_named_issuer(target):
    body = chat(chunk({"reasoning_content": "hm"}), chunk({"content": "a"}))
    for result in both_forms("chat", target, body, issuer="local"):
        state = result.parts[0].opaque or result.parts[1].opaque
        state = state.get("reasoning_details", [state])[0]
        envelope = state.get("signature") or state.get("encrypted_content") or state["data"]
        assert (result.reasoning, unseal(envelope)) == ("hm", ("local", "chat", {}))
    assert b"deltawire.v1" not in translate("chat", target, body, issuer="chat")[0]


def test_a_compaction_is_sealed_for_a_named_issuer():
    fields = {"content": "sum", "encrypted_content": "STATE"}
    opening = {"type": "compaction", "content": None}
    body = messages(*block(0, opening, {"type": "compaction_delta", **fields}))
    stream = translate("messages", "messages", body, issuer="eu")[0]
    whole = translate_response(body, "messages", "messages", issuer="eu").body["content"][0]
    streamed = sdks.read("messages", stream).final.content[0]
    assert b"STATE" not in stream
    assert (streamed.content, streamed.encrypted_content) == ("sum", whole["encrypted_content"])
    assert unseal(whole["encrypted_content"]) == ("eu", "messages", opening | fields)


@each_target
def test_a_callers_exception_reaches_the_caller(target):
    body = sse(chunk({"content": "a"}, "stop"), b"[DONE]")
    options = {"response_id": lambda _: {}["mine"]}
    with pytest.raises(KeyError, match="mine"):
        Translator("chat", target, **options).feed(body)
    with pytest.raises(KeyError, match="mine"):
        translate_response(body, "chat", target, **options)
