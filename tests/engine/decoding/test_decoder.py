"""The decoder's contract, and content that the recordings' expected results do not cover."""

import copy
import pickle

import pytest

import deltawire
from deltawire import (
    Decoder,
    NativeEvent,
    ReasoningDelta,
    State,
    StreamEnded,
    TextDelta,
    ToolCallCompleted,
    Usage,
)
from deltawire._core import TRANSITIONS
from deltawire._protocols.chat.decode.decoder import ChatDecoder
from tests.support import (
    PROTOCOLS,
    ROOT,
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
)
from tests.support.invariants import check_decoding

DEMO = (ROOT / "examples" / "weather.sse").read_bytes()


def result_of(protocol, body):
    return check_decoding(protocol, frames(body))


def function(call_id="call_1", arguments='{"a":1}', **fields):
    return {
        "type": "function_call",
        "id": "fc_1",
        "call_id": call_id,
        "name": "f",
        "arguments": arguments,
        **fields,
    }


def test_events_work_with_match():
    seen = []
    for event in decode(None, DEMO)[0]:
        match event:
            case TextDelta(1, text):
                seen.append(text)
            case ToolCallCompleted(name=name, arguments={"city": city}):
                seen.append(f" {name}:{city}")
    assert "".join(seen) == "I will check Oslo and Tōkyō. get_weather:Oslo get_weather:Tōkyō"
    assert TextDelta(0, "a") != ReasoningDelta(0, "a")


def test_events_and_results_can_be_copied_and_pickled():
    outcome = decode("chat", DEMO)
    assert pickle.loads(pickle.dumps(outcome)) == copy.deepcopy(outcome) == outcome


def test_misuse_raises():
    with pytest.raises(ValueError, match="unknown protocol 'openai'"):
        Decoder("openai")
    with pytest.raises(TypeError, match="takes bytes, not str"):
        Decoder("chat").feed("data: {}\n\n")
    with pytest.raises(ValueError, match="max_parts must be a positive integer"):
        deltawire.Limits(max_parts=0)
    with pytest.raises(TypeError, match="must be a Limits"):
        Decoder("chat", limits={"max_parts": 1})


def test_the_state_moves_forward_and_the_end_is_final():
    decoder = Decoder("chat")
    assert decoder.result.state is State.CREATED
    decoder.feed(sse(chunk({"content": "a"})))
    assert (decoder.result.state, decoder.result.text) == (State.RECEIVING, "a")
    assert isinstance(decoder.feed(chat())[-1], StreamEnded)
    assert decoder.feed(sse(chunk({"content": "b"}))) == decoder.close(OSError()) == []
    assert (decoder.result.state, decoder.result.text) == (State.COMPLETED, "a")
    assert "bytes_after_end" in decoder.result.quirks


@pytest.mark.parametrize("first", ["completed", "failed", "disconnected"])
@pytest.mark.parametrize("then", ["feed", "done", "fail", "close"])
def test_no_input_leaves_a_terminal_state(first, then):
    inputs = {
        "feed": lambda: decoder.feed(sse(chunk({"content": "a"}))),
        "done": lambda: decoder.feed(chat()),
        "fail": lambda: decoder.fail(deltawire.read_error(b"", 500)),
        "close": lambda: decoder.close(),
    }
    decoder = Decoder("chat")
    inputs[{"completed": "done", "failed": "fail", "disconnected": "close"}[first]]()
    assert inputs[then]() == []
    assert decoder.result.state == first
    assert TRANSITIONS[State(first)] == ()


def test_a_broken_transport_is_not_a_clean_end():
    decoder = Decoder("chat")
    decoder.feed(sse(chunk({"content": "a"}, "stop")))
    decoder.close(ConnectionResetError("http://host/?key=secret"))
    assert decoder.result.state == "disconnected"
    assert "ConnectionResetError" in decoder.result.error.message
    assert "secret" not in str(decoder.result.error)


@pytest.mark.parametrize("bad", [b'{"choices": 7}', b'{"choices": [{"delta": 7}]}', b"{"])
def test_bad_input_fails_with_its_offset_and_keeps_what_came(bad):
    good = sse(chunk({"content": "kept"}))
    result = result_of("chat", good + sse(bad))
    assert (result.state, result.text) == ("failed", "kept")
    assert (result.error.code, result.error.offset) == ("malformed_stream", len(good))


@pytest.mark.parametrize("protocol", [*PROTOCOLS, None])
@pytest.mark.parametrize(
    "body",
    [
        b'{"error": {"message": "busy"}}',
        b'[{"error": {"message": "busy"}}]',
        b'data: {"error": "busy"}\n\n',
        b"event: error\ndata: busy\n\n",
        b'data: {"type": "error", "message": "busy"}\n\n',
        b': hi\n\n{\n  "error": {"message": "busy"}\n}',
        b"\xef\xbb\xbf\n<html><title>busy</title>",
    ],
)
def test_errors_are_known_in_any_shape(protocol, body):
    result = result_of(protocol, body)
    assert result.state == "failed"
    assert "busy" in result.error.message


def test_another_protocols_stream_is_not_an_empty_success():
    result = result_of("chat", responses() + sse(b"[DONE]"))
    assert result.state == "failed"
    assert "response.created" in result.error.message


def test_unknown_events_surface_and_are_kept():
    events, result = decode("messages", messages({"type": "news", "a": 1}))
    assert NativeEvent(None, "news", {"type": "news", "a": 1}) in events
    assert (result.state, result.unknown_events) == ("completed", ["news"])
    assert result.native_events == [b'{"type": "news", "a": 1}']


def test_shapes_keep_repeated_frames_out_of_python(monkeypatch):
    reads, read = [], ChatDecoder.read
    monkeypatch.setattr(ChatDecoder, "read", lambda *args: reads.append(1) or read(*args))
    usages = [{"prompt_tokens": 3, "completion_tokens": n} for n in range(100)]
    chunks = [
        chunk({"content": f"é\n{n}"}, usage=u, obfuscation="x" * n) for n, u in enumerate(usages)
    ]
    result = decode("chat", sse(*chunks))[1]
    assert len(reads) == 1
    assert (result.state, result.usage.output_tokens) == ("disconnected", 99)
    assert result.text == "".join(f"é\n{n}" for n in range(100))


def test_a_repeated_key_cannot_mislead_a_shape():
    frame = b'data: {"choices":[{"delta":{"content":"%b"},"delta":{"content":"a"}}]}\n\n'
    assert result_of("chat", frame % b"a" + frame % b"b").text == "aa"


def test_values_that_orjson_would_change_or_refuse():
    arguments = {"n": -(2**70), "half": "\ud83d", "x": 1.0}
    start = {"type": "tool_use", "id": "t", "name": "f", "input": arguments}
    result = result_of("messages", messages(*text_block(0, "a\udc00", "\ud83d"), *block(1, start)))
    assert result.text == "a\udc00\ud83d"
    assert repr(result.tool_calls[0].arguments) == repr(arguments)


@pytest.mark.parametrize("text", ['{"a": NaN}', '{"a": 1e999, "b": 11111111111111111111}', "[1]"])
def test_arguments_must_be_a_json_object(text):
    result = result_of("chat", chat(fragment(text, id="c", name="f")))
    assert (result.tool_calls, result.dropped_calls[0].raw_arguments) == ([], text)


def test_chat_keeps_choices_apart():
    deltas = [chunk({"content": text}, choice=n % 2) for n, text in enumerate("aAbBcC")]
    result = result_of("chat", chat(*deltas, chunk(finish="length", choice=1)))
    assert (result.text, result.stop_reason) == ("abc", "stop")
    assert (result.choice(1).text, result.choice(1).stop_reason) == ("ABC", "length")
    assert result_of("chat", sse(*deltas, chunk(finish="stop"))).state == "disconnected"


def test_chat_reasoning_is_counted_once_and_keeps_its_signature():
    def thought(text, **fields):
        detail = {"type": "reasoning.text", "text": text, "index": 0, **fields}
        return chunk({"reasoning": text, "reasoning_details": [detail]})

    body = chat(thought("a"), thought("b"), chunk({"content": "!"}), thought("", signature="S"))
    result = result_of("chat", body)
    assert (result.reasoning, result.text) == ("ab", "!")
    entry = {"type": "reasoning.text", "text": "ab", "index": 0, "signature": "S"}
    assert [part.opaque for part in result.parts if part.opaque] == [{"reasoning_details": [entry]}]


def test_chat_refusals_audio_logprobs_and_annotations():
    logprob = {"token": "a", "logprob": -0.5, "top_logprobs": []}
    scored = chunk({"content": "a"})
    scored["choices"][0]["logprobs"] = {"content": [logprob]}
    audio = [
        chunk({"audio": {"id": "au", "transcript": "hi", "data": data}})
        for data in ("AA==", "AQ==")
    ]
    body = chat(scored, chunk({"annotations": [{"url": "u"}]}), chunk({"refusal": "no"}), *audio)
    text, refusal, sound = result_of("chat", body).parts
    assert (text.logprobs, text.annotations) == ([logprob], [{"url": "u"}])
    assert (refusal.kind, refusal.text) == ("refusal", "no")
    assert (sound.audio, sound.text, sound.native) == (b"\0\1", "hihi", {"id": "au"})


def test_chat_legacy_and_free_form_calls():
    legacy = [
        chunk({"function_call": piece}) for piece in ({"name": "f"}, {"arguments": '{"a":1}'})
    ]
    call = result_of("chat", chat(*legacy, finish="function_call")).tool_calls[0]
    assert (call.name, call.arguments, call.id[:5]) == ("f", {"a": 1}, "call_")

    custom = chunk(
        {"tool_calls": [{"index": 0, "id": "c", "custom": {"name": "sh", "input": "ls"}}]}
    )
    assert result_of("chat", chat(custom)).tool_calls[0].arguments == "ls"
    assert result_of("chat", chat(custom, finish="length")).dropped_calls[0].reason == "cut"


@pytest.mark.parametrize("finish", ["length", "content_filter", "something_new"])
@pytest.mark.parametrize("pieces", [[""], ["{}"], ["null"], ['{"not":', '{"not":{"a":1}}']])
def test_a_limit_drops_every_call_that_it_may_have_cut(finish, pieces):
    chunks = [fragment("", id="c", name="f"), *map(fragment, pieces)]
    assert result_of("chat", chat(*chunks, chunk(finish=finish))).tool_calls == []
    assert len(result_of("chat", chat(*chunks)).tool_calls) == 1


@pytest.mark.parametrize("index", [0, 1])
def test_a_reused_id_is_one_call_only_with_equal_arguments(index):
    def calls(second):
        chunks = [fragment('{"a":1}', 0, "c", "f"), fragment(second, index, "c", "f")]
        return result_of("chat", chat(*chunks)).tool_calls

    assert len(calls('{ "a": 1 }')) == 1
    assert [call.arguments for call in calls('{"a": true}')] == [{"a": 1}, {"a": True}]


def test_messages_thinking_hosted_tools_and_usage():
    redacted = {"type": "redacted_thinking", "data": "R"}
    search = tool_block(2, "s", "web_search", '{"q":', '"x"}', type="server_tool_use")
    usage = {"input_tokens": 5, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20}
    body = messages(*thinking_block(0, "hm", "S"), *block(1, redacted), *search, usage=usage)
    result = result_of("messages", body)
    assert result.parts[0].opaque == {"type": "thinking", "thinking": "hm", "signature": "S"}
    assert result.parts[1].opaque == redacted
    assert (result.parts[2].native["input"], result.tool_calls) == ({"q": "x"}, [])
    assert result.usage == Usage(125, 7, 100, 20, None)


def test_an_empty_messages_call_waits_for_what_follows():
    empty = tool_block(0, "t", "f", "")
    assert result_of("messages", messages(*empty, stop="max_tokens")).tool_calls == []
    assert result_of("messages", sse(*empty)).tool_calls == []
    followed = messages(*empty, *text_block(1, "a"), stop="max_tokens")
    assert result_of("messages", followed).tool_calls[0].arguments == {}


@pytest.mark.parametrize(
    ("streamed", "done", "arguments"),
    [
        ('{"a"', '{"a":1}', {"a": 1}),
        ('{"a":1}', '{ "a": 1 }', {"a": 1}),
        ('{"a":1}', "", {"a": 1}),
        ('{"a":1}', '{"a":2}', None),
        ("{}", '{"a":1}', {"a": 1}),
    ],
)
def test_a_responses_done_value_may_only_extend_the_deltas(streamed, done, arguments):
    delta = ("function_call_arguments.delta", {"delta": streamed})
    body = responses(*item(0, function(arguments=done), delta, arguments=""))
    assert result_of("responses", body).parts[0].arguments == arguments


def test_responses_namespaces_free_form_calls_and_encrypted_reasoning():
    summary = [{"type": "summary_text", "text": text} for text in "ab"]
    reasoning = {"type": "reasoning", "id": "rs", "summary": summary, "encrypted_content": "E"}
    custom = {"type": "custom_tool_call", "id": "ct", "call_id": "c2", "name": "sh", "input": "ls"}
    events = item(0, reasoning, summary=[]) + item(1, function(namespace="ns")) + item(2, custom)
    result = result_of("responses", responses(*events))
    assert [(part.text, part.opaque) for part in result.parts[:2]] == [
        ("a", None),
        ("b", reasoning),
    ]
    assert [(call.id, call.namespace, call.arguments) for call in result.tool_calls] == [
        ("call_1", "ns", {"a": 1}),
        ("c2", None, "ls"),
    ]
    assert (result.stop_reason, result.raw_stop_reason) == ("tool_calls", "completed")


def test_a_responses_item_marked_incomplete_never_runs():
    body = responses(*item(0, function(status="incomplete")), status="incomplete")
    assert result_of("responses", body).dropped_calls[0].reason == "cut"


def test_a_repeated_announcement_does_not_invent_an_empty_call():
    added, *rest = item(0, function(), arguments="")
    result = result_of("responses", responses(added, added, *rest))
    assert [call.arguments for call in result.tool_calls] == [{"a": 1}]


def test_equal_sections_of_one_item_are_both_kept():
    content = [{"type": "output_text", "text": "ha"}] * 2
    body = responses(output=[{"type": "message", "id": "m", "content": content}])
    assert result_of("responses", body).text == "haha"


def test_an_error_in_place_of_a_stop_reason_fails_the_stream():
    broken = chunk({"content": "a"})
    broken["choices"][0]["error"] = {"message": "busy"}
    assert result_of("chat", chat(broken)).error.message == "busy"
    assert result_of("messages", messages(stop="error")).state == "failed"


@pytest.mark.slow
def test_an_unknown_field_in_every_delta_is_one_part():
    chunks = [chunk({"content": "a", "extra": [number]}) for number in range(5000)]
    text, extra = result_of("chat", chat(*chunks)).parts
    assert (len(text.text), extra.native) == (5000, {"extra": list(range(5000))})


@pytest.mark.parametrize(
    ("sent", "count"),
    [(84.0, 84), ("84", 84), ("n/a", None), (-1, None), (1e300, None), (10**18, None)],
)
def test_counts_are_read_however_they_are_spelled(sent, count):
    assert result_of("messages", messages(usage={"input_tokens": sent})).usage.input_tokens == count
    running = [chunk({"content": "a"}, usage={"prompt_tokens": n}) for n in (1, 2, sent)]
    assert result_of("chat", chat(*running)).usage.input_tokens == count


def test_a_body_that_is_no_stream_is_named_as_such():
    assert "neither events nor JSON" in result_of(None, b"Bad Gateway").error.message
    assert "no byte" in decode(None, b"")[1].error.message
