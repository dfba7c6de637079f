"""Servers that bend the protocol in several ways at once."""

import json

import pytest

import deltawire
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
    sse,
    text_block,
    thinking_block,
    tool_block,
    translate,
)
from tests.support.invariants import check_decoding, check_translation

LIMIT = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
SHELL = {"type": "local_shell_call", "id": "ls", "call_id": "c", "status": "in_progress"}


def read(protocol, body):
    for target in PROTOCOLS:
        check_translation(protocol, target, frames(body))
    return check_decoding(protocol, frames(body))


def calls(result):
    return [(call.name, call.arguments) for call in result.tool_calls]


def function(arguments, call_id="c1", **fields):
    named = {"type": "function_call", "id": "fc", "name": "f"}
    return named | {"call_id": call_id, "arguments": arguments, **fields}


def message(*texts):
    content = [{"type": "output_text", "text": text} for text in texts]
    return {"type": "message", "id": "m", "content": content}


def custom(number, text):
    labels = {"id": f"ct{number}", "call_id": f"c{number}", "status": "in_progress"}
    return {"type": "custom_tool_call", "name": "sh", "input": text, **labels}


CUT_CALLS = {
    "free-form, then only [DONE]": (
        "chat",
        sse(
            chunk({"tool_calls": [{"id": "c", "custom": {"name": "sh", "input": "rm"}}]}), b"[DONE]"
        ),
    ),
    "a name, then only [DONE]": ("chat", sse(fragment("", id="c", name="f"), b"[DONE]")),
    "a start, then only message_stop": (
        "messages",
        sse(tool_block(0, "t", "f")[0], {"type": "message_stop"}),
    ),
    "a limit, then end_turn": (
        "messages",
        messages(
            tool_block(0, "t", "f")[0],
            {"type": "message_delta", "delta": {"stop_reason": "max_tokens"}},
        ),
    ),
    "parsed by the server": (
        "messages",
        json.dumps(
            {
                "content": [{"type": "tool_use", "id": "t", "name": "f", "input": {"a": 1}}],
                "stop_reason": "max_tokens",
            }
        ).encode(),
    ),
    "free-form, not last in the snapshot": (
        "responses",
        responses(item(0, custom(0, ""))[0], output=[custom(0, "rm"), custom(1, "")], **LIMIT),
    ),
    "empty, after an item that only the snapshot has": (
        "responses",
        responses(*item(0, function("")), output=[message("a"), function("")], **LIMIT),
    ),
}


@pytest.mark.parametrize(("protocol", "body"), CUT_CALLS.values(), ids=CUT_CALLS)
def test_a_call_that_may_be_cut_never_completes(protocol, body):
    result = read(protocol, body)
    assert result.tool_calls == []
    reason = "cut" if result.state == "completed" else "stream_disconnected"
    assert {call.reason for call in result.dropped_calls} == {reason}


def test_a_cut_native_call_is_neither_closed_nor_listed():
    body = responses(item(0, SHELL)[0], **LIMIT)
    stream, translator = translate("responses", "responses", body)
    assert b"output_item.done" not in stream
    assert json.loads(frames(stream)[-1].partition(b"data:")[2])["response"]["output"] == []
    assert deltawire.write_response(translator.result, "responses").body["output"] == []
    assert [loss.code for loss in translator.losses] == ["dropped_call"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (['{"to":"Zoë"}'], ['{"to":"Zo\\u00eb"}']),
        (['{"to":"\\u00EB"}'], ['{"to":"\\u00eb"}']),
        (['{"a":1,"b":2}'], ['{"b":2,"a":1}']),
        (['{"a":1}'], ['{"a":1.0}']),
        (["{}", '{"a":1}'], ["{}", '{"a":1}']),
    ],
)
def test_a_replay_is_one_call_however_it_is_spelled(first, second):
    body = messages(*tool_block(0, "t", "f", *first), *tool_block(1, "t", "f", *second))
    result = read("messages", body)
    assert (len(result.tool_calls), result.dropped_calls) == (1, [])


def test_a_call_that_reuses_an_id_is_live_once_a_value_differs():
    decoder = deltawire.Decoder("chat")
    decoder.feed(sse(fragment('{"city":"Oslo"}', 0, "c", "f")))
    assert decoder.feed(sse(fragment('{"city":"', 1, "c", "f"))) == []
    assert decoder.feed(sse(fragment("Li", 1)))[-1].text == '{"city":"Li'


@pytest.mark.parametrize("replayed", [function('{"a":1}', None), message("hi"), SHELL])
def test_a_replayed_item_is_known_by_its_id(replayed):
    assert len(read("responses", responses(*item(0, replayed) * 2)).parts) == 1


def test_no_shape_outlives_the_replay_of_its_item():
    added, delta, done = item(0, message("a"), ("output_text.delta", {"delta": "b"}))
    assert read("responses", responses(added, done, delta, added, delta)).text == "ab"


def test_an_id_that_routes_a_delta_is_never_a_hole():
    def delta(item_id):
        fields = {"item_id": item_id, "output_index": 0, "delta": "a"}
        return {"type": "response.output_text.delta", **fields}

    shell_takes_the_index = item(0, SHELL)[0]
    events = [item(0, message())[0], delta("x"), shell_takes_the_index, delta("m"), delta("y")]
    assert [part.text for part in read("responses", responses(*events)).parts] == ["aa", "", "a"]


def test_a_chunks_own_fields_cannot_pass_for_a_choices():
    body = chat(chunk({"content": "a"}) | {"delta": 1, "choice": 3, "choices[]": 4})
    paths = {loss.path for loss in translate("chat", "responses", body)[1].losses}
    assert paths == {"delta", "choice"}


def test_items_that_only_share_an_id_are_kept():
    body = responses(item(0, message("one"))[1], item(1, message("two"))[1])
    assert read("responses", body).text == "onetwo"


@pytest.mark.parametrize("call_id", ["c", None])
@pytest.mark.parametrize("name", ["f", "g"])
def test_a_second_header_and_object_are_a_second_call(call_id, name):
    first = [fragment("", 0, call_id, "f"), fragment('{"a":1}')]
    body = chat(*first, fragment("", 0, call_id, name), fragment('{"a":2}'))
    assert calls(read("chat", body)) == [("f", {"a": 1}), (name, {"a": 2})]


def test_a_name_with_no_object_after_it_invents_no_call():
    body = chat(fragment('{"a":1}', 0, "c", "get"), fragment("", name="_more"))
    assert calls(read("chat", body)) == [("get_more", {"a": 1})]


def test_the_snapshot_fills_what_done_events_left_empty():
    events = item(0, message()) + item(1, function(""))
    result = read("responses", responses(*events, output=[message("hi"), function('{"a":1}')]))
    assert (result.text, calls(result)) == ("hi", [("f", {"a": 1})])


def test_a_snapshot_that_contradicts_the_text_is_reported():
    body = responses(*item(0, message("half")), output=[message("half and more")])
    assert [loss.code for loss in translate("responses", "chat", body)[1].losses] == [
        "conflicting_text"
    ]


@pytest.mark.parametrize("delta", [{}, None])
def test_a_final_chat_message_adds_what_was_not_streamed(delta):
    call = {"id": "c", "function": {"name": "f", "arguments": '{"a":1}'}}
    entry = {"delta": delta, "message": {"content": "Hi there", "tool_calls": [call]}}
    body = sse(chunk({"content": "Hi"}), {"choices": [entry | {"finish_reason": "stop"}]})
    result = read("chat", body)
    assert (result.text, calls(result)) == ("Hi there", [("f", {"a": 1})])


@pytest.mark.parametrize(
    ("protocol", "body"),
    [
        ("messages", b'{"error": {"message": "busy"}, "content": null}'),
        ("messages", messages({"type": "message_delta", "error": {"message": "busy"}})),
        ("chat", chat(chunk({"content": "a"}), {"code": 500, "message": "busy"})),
        ("chat", chat({"type": "response.failed", "response": {"error": {"message": "busy"}}})),
        ("responses", responses({"type": "response.error", "message": "busy"})),
    ],
)
def test_no_later_ending_hides_an_error(protocol, body):
    assert read(protocol, body).error.message == "busy"


def test_a_limit_stated_beside_completed_counts():
    body = responses(incomplete_details=LIMIT["incomplete_details"])
    assert read("responses", body).stop_reason == "length"


@pytest.mark.parametrize("target", PROTOCOLS)
def test_overlapping_texts_are_not_shuffled(target):
    first, second = text_block(0, "A1", "A2"), text_block(1, "B1", "B2")
    body = messages(*(event for pair in zip(first, second, strict=True) for event in pair))
    assert decode(target, translate("messages", target, frames(body))[0])[1].text == "A1A2B1B2"


def test_a_signature_after_its_block_still_signs_the_text():
    start, thinking, signature, stop = thinking_block(0, "hm", "S")
    result = read("messages", messages(start, thinking, stop, signature))
    assert result.parts[-1].opaque == {"type": "thinking", "thinking": "hm", "signature": "S"}


def test_state_that_only_the_snapshot_has_joins_its_item():
    reasoning = {"type": "reasoning", "id": "rs", "summary": []}
    sealed = reasoning | {"encrypted_content": "E"}
    stream = translate("responses", "responses", responses(*item(0, reasoning), output=[sealed]))[0]
    assert json.loads(frames(stream)[-1].partition(b"data:")[2])["response"]["output"] == [sealed]


def test_a_named_issuer_tags_every_kind_of_state():
    compaction = {"type": "compaction", "id": "cmp", "encrypted_content": "E"}
    reasoning = {"type": "reasoning", "id": "rs", "summary": []}
    body = responses(*item(0, compaction), *item(1, reasoning))
    output = deltawire.translate_response(body, "responses", "responses", issuer="b").body["output"]
    assert [unseal(entry["encrypted_content"]).state for entry in output] == [compaction, reasoning]
    assert b'"E"' not in translate("responses", "responses", body, issuer="b")[0]

    body = messages({"type": "message_delta", "delta": {"container": {"id": "box"}}})
    reply = deltawire.translate_response(body, "messages", "messages", issuer="b")
    assert unseal(reply.body["container"]["id"]) == ("b", "messages", {"container": "box"})


def test_fields_with_no_neutral_form_are_kept_and_reported():
    odd_call = fragment("{}", id="c", name="f")
    odd_call["choices"][0]["delta"]["tool_calls"][0]["function"]["signature"] = "S"
    body = chat(chunk({"mood": "one"}), chunk({"mood": "two"}), odd_call)
    translator = translate("chat", "chat", body)[1]
    assert translator.result.native["choices[].delta"] == {"mood": ["one", "two"]}
    assert translator.result.parts[0].native == {"function": {"signature": "S"}}
    assert {loss.path for loss in translator.losses} == {"choices[].delta.mood", "parts[0]"}


def test_a_late_namespace_is_carried_or_reported():
    body = responses(
        *item(
            0,
            function('{"a":1}', namespace="ns"),
            ("function_call_arguments.delta", {"delta": '{"a"'}),
            namespace=None,
            arguments="",
        )
    )
    assert (
        decode("responses", translate("responses", "responses", body)[0])[1].tool_calls[0].namespace
        == "ns"
    )
    assert [loss.code for loss in translate("responses", "chat", body)[1].losses] == ["namespace"]


def test_replies_with_no_id_do_not_share_minted_ids():
    bodies = [chat(fragment(text, name="f") | {"id": ""}) for text in ('{"a":1}', '{"a":2}')]
    assert len({read("chat", body).tool_calls[0].id for body in bodies}) == 2


def test_a_result_without_its_text_cannot_be_written():
    result = decode(
        "messages", messages(*block(0, {"type": "text", "text": "a"})), keep_text=False
    )[1]
    with pytest.raises(ValueError, match="keep_text=True"):
        deltawire.write_response(result, "messages")


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: deltawire.Decoder().fail(RuntimeError()),
        lambda: deltawire.Translator("", "chat"),
        lambda: deltawire.Translator("chat", "chat", request=b"{}"),
        lambda: deltawire.Translator("chat", "chat", response_id="abc"),
        lambda: deltawire.ChatEncoder().encode(
            [deltawire.TextDelta(0, "a"), deltawire.ReasoningDelta(0, "b")]
        ),
    ],
)
def test_misuse_is_not_blamed_on_the_upstream(misuse):
    with pytest.raises((TypeError, ValueError)):
        misuse()
