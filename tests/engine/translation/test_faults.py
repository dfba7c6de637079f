"""The faults that users of other gateways report in translated replies."""

import json

import pytest

import deltawire
from deltawire import Translator, Usage
from deltawire._model.envelopes import unseal
from tests.engine.translation.encoders import ENCODERS
from tests.support import (
    PROTOCOLS,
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
    thinking_block,
    tool_block,
    translate,
)

each_target = pytest.mark.parametrize("target", PROTOCOLS)
CALL = fragment('{"a":1}', id="c1", name="f")


def seen(source, target, body, **options):
    stream = translate(source, target, frames(body), **options)[0]
    sdks.validate_events(target, stream)
    return sdks.read(target, stream)


def payloads(source, target, body, **options):
    return sdks.payloads(translate(source, target, frames(body), **options)[0])


def loss_codes(source, target, body):
    return {loss.code for loss in translate(source, target, body)[1].losses}


def outline(events):
    return [(e["type"].removeprefix("content_block_"), e["index"]) for e in events if "index" in e]


@each_target
def test_a_plain_reply_loses_nothing(target):
    assert loss_codes("messages", target, messages(*text_block(0, "a"))) == set()


def test_unsigned_thinking_gets_no_invented_signature():
    final = seen("chat", "messages", chat(chunk({"reasoning_content": "hm"}))).final
    assert (final.content[0].thinking, final.content[0].signature) == ("hm", "")


def test_signed_thinking_travels_in_an_envelope_tagged_with_its_issuer():
    body = messages(*thinking_block(0, "hm", "S"))
    state = {"type": "thinking", "thinking": "hm", "signature": "S"}
    in_chat = seen("messages", "chat", body, issuer="eu").final.choices[0].message
    in_responses = seen("messages", "responses", body).final.output[0]
    tagged = seen("messages", "messages", body, issuer="eu").final.content[0]

    assert in_chat.reasoning_content == in_responses.summary[0].text == tagged.thinking == "hm"
    assert unseal(in_chat.reasoning_details[0]["data"]) == ("eu", "messages", state)
    assert unseal(in_responses.encrypted_content) == ("messages", "messages", state)
    assert unseal(tagged.signature) == ("eu", "messages", state)
    assert seen("messages", "messages", body).final.content[0].signature == "S"


def test_a_calls_thought_signature_is_carried():
    extra = {"extra_content": {"google": {"thought_signature": "T"}}}
    body = chat(fragment("{}", id="c1", name="f", **extra))
    carrier = seen("chat", "messages", body).final.content[1]
    assert unseal(carrier.data).state == {"call_id": "c1", "fields": extra}
    for target in PROTOCOLS:
        back = translate(target, "chat", translate("chat", target, body)[0])[0]
        assert decode("chat", back)[1].tool_calls[0].opaque == extra
        assert sdks.read("chat", back).calls == [("c1", "f", {})]


def test_encrypted_reasoning_keeps_its_id():
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "E"}
    body = responses(*item(0, reasoning))
    assert unseal(seen("responses", "messages", body).final.content[0].data).state == reasoning
    assert payloads("responses", "responses", body)[-1]["response"]["output"] == [reasoning]


def test_cached_tokens_are_counted_once():
    details = {"cached_tokens": 70, "cache_write_tokens": 20}
    usage = {"prompt_tokens": 100, "completion_tokens": 3, "prompt_tokens_details": details}
    late = sse(chunk(finish="stop"), {"choices": [], "usage": usage}, b"[DONE]")
    counted = seen("chat", "messages", late).final.usage
    assert (counted.input_tokens, counted.output_tokens) == (10, 3)
    assert (counted.cache_read_input_tokens, counted.cache_creation_input_tokens) == (70, 20)

    body = messages(usage={"input_tokens": 10, "cache_read_input_tokens": 70, "output_tokens": 1})
    counted = seen("messages", "chat", body).final.usage
    assert (counted.prompt_tokens, counted.completion_tokens, counted.total_tokens) == (80, 7, 87)


def test_unknown_usage_is_not_zero():
    body = chat(chunk({"content": "a"}))
    assert seen("chat", "responses", body).final.usage is None
    assert "input_tokens" not in payloads("chat", "messages", body)[-2]["usage"]
    assert loss_codes("chat", "messages", body) == {"usage_unknown"}
    assert seen("messages", "chat", messages(), include_usage=False).final.usage is None


@each_target
def test_the_ending_follows_what_was_sent(target):
    assert seen("chat", target, chat(CALL, finish="stop")).ending == "tool_calls"
    assert seen("chat", target, chat(finish="tool_calls")).ending == "stop"
    assert seen("chat", target, chat(CALL, finish="length")).ending == "limit"
    assert seen("chat", target, sse(CALL)).ending == "error"


@each_target
@pytest.mark.parametrize(("finish", "ending"), [("length", "limit"), ("tool_calls", "error")])
def test_a_cut_call_is_never_closed(target, finish, ending):
    body = chat(fragment('{"days":1', id="c1", name="f"), finish=finish)
    stream = translate("chat", target, body)[0]
    assert (sdks.read(target, stream).ending, sdks.read(target, stream).calls) == (ending, [])
    assert b"content_block_stop" not in stream
    assert b".done" not in stream


@each_target
@pytest.mark.parametrize(
    ("error", "kind"),
    [
        ({"type": "overloaded_error", "message": "busy"}, "overloaded"),
        ({"code": "rate_limit_exceeded", "message": "busy"}, "rate_limit"),
        ({"code": "insufficient_quota", "message": "busy"}, "rate_limit"),
        ({"message": "busy: the maximum context length is 8"}, "context_overflow"),
    ],
)
def test_an_error_keeps_its_class_and_message(target, error, kind):
    stream, translator = translate("chat", target, sse(chunk({"content": "a"}), {"error": error}))
    assert "busy" in str(sdks.read(target, stream).final)
    read_back = decode(target, stream)[1].error
    assert (read_back.kind, read_back.retryable) == (kind, translator.error.retryable)


def test_a_responses_failure_is_flat_nested_and_failed():
    error, failed = payloads("chat", "responses", sse({"error": {"message": "no"}}))[-2:]
    assert error["message"] == error["error"]["message"] == "no"
    assert failed["response"]["error"] == {"code": "server_error", "message": "no"}


@each_target
def test_an_http_error_keeps_its_status_and_class(target):
    body = b'{"error": {"type": "invalid_request_error", "message": "prompt is too long: 9 > 8"}}'
    reply = deltawire.translate_response(body, "messages", target, status=400)
    assert reply.status == 400
    assert deltawire.read_error(reply.content, reply.status).kind == "context_overflow"


def test_messages_blocks_open_one_at_a_time():
    body = chat(
        chunk({"reasoning_content": "r", "content": "t"}),
        fragment('{"a"', 0, "c1", "f"),
        fragment('{"b"', 1, "c2", "g"),
        chunk({"content": "u"}),
        fragment(":1}", 0),
        fragment(":2}", 1),
    )
    events = outline(payloads("chat", "messages", body))
    assert [e for e in events if e[0] != "delta"] == [
        (moment, index) for index in range(5) for moment in ("start", "stop")
    ]
    assert [index for _, index in events] == sorted(index for _, index in events)
    outcome = seen("chat", "messages", body)
    assert (outcome.text, outcome.calls) == ("tu", [("c1", "f", {"a": 1}), ("c2", "g", {"b": 2})])


def test_chat_counts_calls_from_zero_and_names_each_once():
    body = messages(
        *text_block(0, "a"), *tool_block(1, "t1", "f", "{", "}"), *tool_block(2, "t2", "g")
    )
    deltas = [
        choice["delta"] for p in payloads("messages", "chat", body) for choice in p["choices"]
    ]
    entries = [entry for delta in deltas for entry in delta.get("tool_calls", ())]
    assert [(entry["index"], entry["id"]) for entry in entries if "id" in entry] == [
        (0, "t1"),
        (1, "t2"),
    ]
    assert seen("messages", "chat", body).calls == [("t1", "f", {}), ("t2", "g", {})]


@each_target
@pytest.mark.parametrize(("arguments", "call_id"), [("{}", "c1"), ("", "c1"), ('{"a":1}', None)])
def test_a_call_that_must_wait_is_not_overtaken(target, arguments, call_id):
    body = chat(fragment(arguments, 0, call_id, "first"), fragment('{"b":2}', 1, "c2", "second"))
    assert [name for _, name, _ in seen("chat", target, body).calls] == ["first", "second"]


def test_the_responses_lifecycle_is_whole():
    events = payloads("chat", "responses", chat(chunk({"content": "a"}), CALL))
    assert [event["type"].removeprefix("response.") for event in events] == [
        *("created", "in_progress", "output_item.added", "content_part.added", "output_text.delta"),
        *("output_text.done", "content_part.done", "output_item.done", "output_item.added"),
        *("function_call_arguments.delta", "function_call_arguments.done", "output_item.done"),
        "completed",
    ]
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    done = [event["item"] for event in events if event["type"] == "response.output_item.done"]
    assert events[-1]["response"]["output"] == done
    assert {event["item_id"] for event in events if "item_id" in event} == {i["id"] for i in done}


@each_target
def test_deltas_leave_in_the_feed_that_brought_them(target):
    translator = Translator("chat", target)
    assert not translator.sent
    for word in ("one", "two", "three"):
        assert word.encode() in translator.feed(sse(chunk({"content": word})))
    assert b"lookup" not in translator.feed(sse(fragment("", id="c", name="lookup")))
    assert b"lookup" in translator.feed(sse(fragment('{"q":"')))
    for word in ("four", "five"):
        assert word.encode() in translator.feed(sse(fragment(word)))
    assert translator.sent


@each_target
def test_argument_text_passes_unchanged(target):
    text = '{"n": 36893488147419103233, "x": 1.0, "s": "\\u00e9"}'
    stream = translate("chat", target, chat(fragment(text, id="c", name="f")))[0]
    assert decode(target, stream)[1].tool_calls[0].raw_arguments == text
    whole = deltawire.translate_response(stream, target, target).content
    assert repr(decode(target, whole)[1].tool_calls[0].arguments) == repr(json.loads(text))


@each_target
def test_text_stays_text(target):
    text = '\n\ndata: [DONE]\r\nevent: error\0"\\\u2028\ud83d'
    body = chat(
        chunk({"content": "a"}), chunk({"content": text}), fragment("{}", id=text, name=text)
    )
    result = decode(target, translate("chat", target, body)[0])[1]
    assert (result.text, result.tool_calls[0].name) == ("a" + text, text)


@each_target
def test_a_name_that_changes_after_it_was_sent_fails_the_translation(target):
    body = chat(fragment('{"a"', id="c", name="get"), fragment(":1}", name="_more"))
    assert seen("chat", target, body).ending == "error"
    assert translate("chat", target, body)[1].error.code == "tool_name_changed"


@pytest.mark.parametrize("target", ["chat", "responses"])
def test_a_paused_turn_does_not_look_finished_and_its_search_is_no_call(target):
    search = tool_block(0, "s", "web_search", '{"q":"x"}', type="server_tool_use")
    body = messages(*search, stop="pause_turn")
    outcome = seen("messages", target, body)
    assert (outcome.ending, outcome.calls) == ("limit", [])
    assert loss_codes("messages", target, body) == {"pause_turn", "native_part"}
    assert seen("messages", "messages", body).final.stop_reason == "pause_turn"


def test_what_the_target_cannot_show_is_reported():
    scored = chunk({"content": "a", "annotations": [{"type": "url_citation"}]}, timings={"ms": 1})
    scored["choices"][0]["logprobs"] = {"content": [{"token": "a"}]}
    body = chat(scored, chunk({"content": "b"}, "stop", 1), chunk({"audio": {"transcript": "t"}}))
    codes = {"citations", "logprobs", "further_choice", "audio", "native_field"}
    assert loss_codes("chat", "responses", body) == codes


def test_phase_stays_within_responses():
    content = [{"type": "output_text", "text": "a", "annotations": []}]
    message = {"type": "message", "id": "m", "phase": "commentary", "content": content}
    body = responses(*item(0, message, content=[]))
    assert seen("responses", "responses", body).final.output[0].phase == "commentary"
    assert loss_codes("responses", "chat", body) == {"phase"}


def test_free_form_and_namespaced_calls_do_not_vanish():
    call = {
        "type": "custom_tool_call",
        "call_id": "c",
        "name": "sh",
        "namespace": "n",
        "input": '"\n',
    }
    body = responses(*item(0, call, input=""))
    for target in ("chat", "messages"):
        assert seen("responses", target, body).calls == [("c", "sh", {"input": '"\n'})]
        assert loss_codes("responses", target, body) == {"freeform_wrapped", "namespace"}


@each_target
def test_heartbeats_are_tolerated_anywhere(target):
    translator, stream = Translator("chat", target), b""
    for frame in frames(chat(chunk({"content": "a"}), CALL)):
        beat = translator.heartbeat()
        assert beat
        stream += beat + translator.feed(frame)
    assert translator.heartbeat() == b""
    outcome = sdks.read(target, stream)
    assert (outcome.ending, outcome.text) == ("tool_calls", "a")


@each_target
def test_a_server_can_encode_events_of_its_own(target):
    encoder = ENCODERS[target](model="mine")
    stream = encoder.encode(deltawire.TextDelta(0, "Hel")) + encoder.encode(
        [
            deltawire.TextDelta(0, "lo"),
            deltawire.ToolCallCompleted(1, deltawire.ToolCall("c", "f", {"a": 1})),
            deltawire.StreamEnded(usage=Usage(3, 4)),
        ]
    )
    sdks.validate_events(target, stream)
    outcome = sdks.read(target, stream)
    assert (outcome.ending, outcome.text) == ("tool_calls", "Hello")
    assert (outcome.calls, outcome.final.model) == ([("c", "f", {"a": 1})], "mine")


@each_target
def test_a_call_that_its_server_never_completed_fails_the_stream(target):
    events = [
        deltawire.ToolCallStarted(0, "c", "f"),
        deltawire.ArgumentsDelta(0, "{}"),
        deltawire.StreamEnded(),
    ]
    assert sdks.read(target, ENCODERS[target]().encode(events)).ending == "error"
