"""The Chat decoder reads stops, text, calls and counts wherever they stand, in any JSON type."""

import copy
import json
import random

import pytest

from deltawire._protocols.chat.decode.decoder import ChatDecoder
from tests.support import chat, chunk, decode, fragment, frames, sse, translate
from tests.support.invariants import check_decoding

DONE = b"[DONE]"


def read(body):
    return check_decoding("chat", frames(body))


def choice(**fields):
    return {"id": "c1", "choices": [fields]}


def call(arguments, id="c", name="f", **fields):
    return {"id": id, "function": {"name": name, "arguments": arguments}, **fields}


def calls(result):
    return [(call.name, call.arguments) for call in result.tool_calls]


def codes(result):
    return [loss.code for loss in result.losses]


@pytest.mark.parametrize(
    ("ending", "stop"),
    [
        (choice(finish_reason="tool_calls", native_finish_reason="MAX_TOKENS"), "length"),
        (choice(finish_reason="stop", native_finish_reason="PROHIBITED_CONTENT"), "content_filter"),
        (choice(finish_reason="stop", stop_reason="refusal"), "content_filter"),
        (choice(finish_details={"type": "max_tokens"}), "length"),
        (choice(finish_reason={"type": "length"}), "length"),
        (chunk({"finish_reason": "length"}), "length"),
        (chunk(stop_reason="max_tokens"), "length"),
        ({"choices": [], "finish_reason": "length"}, "length"),
        (chunk({"refusal": "No."}), "content_filter"),
    ],
)
@pytest.mark.parametrize("arguments", ["", '{"a', {"a": 1}])
def test_a_cut_counts_wherever_it_is_stated(ending, stop, arguments):
    result = read(chat(fragment(arguments, id="c", name="f"), ending, finish="tool_calls"))
    assert (result.stop_reason, result.tool_calls) == (stop, [])
    assert [call.reason for call in result.dropped_calls] == ["cut"]


@pytest.mark.parametrize("field", ["finish_reason", "native_finish_reason"])
@pytest.mark.parametrize(
    "word",
    ["ERROR", "error_finish", "MALFORMED_FUNCTION_CALL", "timed-out", "rate_limit", "failed"],
)
def test_a_reason_that_names_a_failure_fails_the_stream(field, word):
    result = read(chat(fragment("{}", id="c", name="f"), choice(**{field: word})))
    assert (result.state, result.error.code, result.tool_calls) == ("failed", word, [])


def test_only_done_ends_a_stream_whose_content_followed_a_finish_reason():
    body = sse(chunk({"content": "a"}, "stop"), chunk({"content": "b"}, "stop"))
    assert read(body).state == "disconnected"
    assert read(body + sse(DONE)).state == "completed"


def test_a_supplied_stop_is_a_loss():
    counted = chunk(usage={"completion_tokens": 1})
    assert codes(read(sse(chunk({"content": "a"}), counted, DONE))) == ["stop_reason_missing"]
    assert codes(read(chat(chunk({"content": "a"})))) == []


@pytest.mark.parametrize("protocol", ["chat", None])
@pytest.mark.parametrize("start", [b"", sse(chunk({"content": "a"}))])
def test_done_after_a_proxys_line_is_no_success(protocol, start):
    result = decode(protocol, start + b"no healthy upstream\n\n" + sse(DONE))[1]
    assert (result.state, result.error.message) == ("failed", "no healthy upstream")


@pytest.mark.parametrize("field", ["stop_reason", "matched_stop"])
@pytest.mark.parametrize(
    ("value", "kept"), [("</end>", "</end>"), ("STOP", "STOP"), (7, None), ("end_turn", None)]
)
def test_the_stop_string_that_matched_is_kept(field, value, kept):
    result = read(sse(choice(finish_reason="stop", **{field: value}), DONE))
    assert (result.stop_reason, result.native.get("stop_sequence")) == ("stop", kept)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0, "0"),
        (False, "false"),
        ({"a": 0}, '{"a":0}'),
        ([1, 2], "[1,2]"),
        ({"type": "text", "text": "a"}, "a"),
        ([{"type": "text", "text": 0}], "0"),
    ],
)
def test_content_of_any_type_is_text(value, text):
    assert read(chat(chunk({"content": value}))).text == text


@pytest.mark.parametrize("value", [0, {"text": "0"}, [{"text": "0"}], ["0"]])
def test_reasoning_of_any_type_is_text(value):
    assert read(chat(chunk({"reasoning": value}))).reasoning == "0"


def test_placeholders_hide_nothing_and_open_nothing():
    blank = {"function_call": {"name": "", "arguments": ""}, "audio": {"id": ""}, "refusal": False}
    detail = {"type": "reasoning.text", "summary": "", "text": "hm"}
    result = read(
        chat(
            chunk({"reasoning_details": [detail], **blank}),
            fragment('{"a":1}', id="c", name="f", custom={"name": "", "input": ""}),
        )
    )
    assert (result.reasoning, calls(result), len(result.parts)) == ("hm", [("f", {"a": 1})], 2)


def test_a_summary_stays_a_summary():
    detail = {"type": "reasoning.summary", "summary": "hm"}
    result = read(chat(*[chunk({"reasoning_details": [detail]})] * 3))
    assert result.parts[0].native == {"reasoning_details": [detail | {"summary": "hmhmhm"}]}


@pytest.mark.parametrize("streamed", ["", "{}", '{"a"', '{"a":1}'])
@pytest.mark.parametrize(("first_id", "last_id"), [("c", "c"), (None, "c"), ("c", None)])
def test_a_message_completes_the_arguments(streamed, first_id, last_id):
    message = {"tool_calls": [call('{"a":1}', last_id)]}
    body = chat(fragment(streamed, id=first_id, name="f"), choice(delta={}, message=message))
    assert calls(read(body)) == [("f", {"a": 1})]


def test_a_message_that_contradicts_the_arguments_drops_the_call():
    message = {"tool_calls": [call('{"a":2}')]}
    result = read(chat(fragment('{"a":1}', id="c", name="f"), choice(message=message)))
    assert [call.reason for call in result.dropped_calls] == ["conflicting_arguments"]


@pytest.mark.parametrize("id", [None, "c"])
def test_each_message_may_bring_another_call(id):
    entries = [call('{"a":1}', id), call('{"a":2}', id), call("{}", id, "g")]
    body = chat(*[choice(message={"tool_calls": [entry]}) for entry in entries])
    assert calls(read(body)) == [("f", {"a": 1}), ("f", {"a": 2}), ("g", {})]


def test_a_message_that_runs_ahead_of_the_deltas_repeats_nothing():
    pairs = [("a", "ab"), ("b", "abc")]
    body = chat(*[choice(delta={"content": d}, message={"content": m}) for d, m in pairs])
    assert (read(body).text, codes(read(body))) == ("abc", [])


def test_text_in_place_of_the_delta_is_read():
    assert read(chat(*[choice(delta={}, text=text) for text in "abc"])).text == "abc"


@pytest.mark.parametrize("beside", [lambda t: {"text": t}, lambda t: {"message": {"content": t}}])
def test_no_shape_hides_a_value_beside_the_delta(beside):
    chunks = [choice(delta={"content": "a"}, **beside(text)) for text in ("a", "a", "X", "a")]
    losses = translate("chat", "chat", chat(*chunks))[1].losses
    assert {loss.code for loss in losses} & {"native_field", "conflicting_text"}


@pytest.mark.parametrize(
    "delta",
    [
        {"content": [{"type": "text", "text": "a", "odd": "X"}]},
        {"content": [{"type": "thinking", "thinking": [{"text": "a", "odd": "X"}]}]},
        {"reasoning": {"text": "a", "odd": "X"}},
        {"reasoning": "X", "reasoning_details": [{"text": "a"}]},
        {"reasoning_details": [{"odd": "X"}]},
        {"reasoning_details": [{"text": "a", "odd": "X"}]},
        {"audio": {"transcript": "a", "odd": "X"}},
        {"tool_calls": [{"id": "c", "custom": {"name": "f", "input": "a", "odd": "X"}}]},
        {"tool_calls": [call("{}", type="X")]},
    ],
)
@pytest.mark.parametrize("target", ["chat", "messages"])
def test_a_field_at_any_depth_arrives_or_is_reported(delta, target):
    body = chat(chunk(delta, usage={"prompt_tokens": 1, "completion_tokens": 1}))
    stream, translator = translate("chat", target, body)
    assert b'"X"' in stream or translator.losses


def test_a_long_decimal_in_parsed_arguments_stays_or_is_reported():
    digits = b"1.000000000000000001"
    result = read(chat(fragment({"a": 7.5}, id="c", name="f")).replace(b"7.5", digits))
    assert digits.decode() in result.tool_calls[0].raw_arguments or result.losses


def test_an_empty_delta_and_a_copied_text_keep_the_fast_path(monkeypatch):
    slow, read_slowly = [], ChatDecoder.read
    monkeypatch.setattr(ChatDecoder, "read", lambda *args: slow.append(1) or read_slowly(*args))
    pairs = [(choice(delta={"content": t}, text=t), choice(delta={})) for t in "abcde"]
    assert decode("chat", sse(*sum(pairs, ())))[1].text == "abcde"
    assert len(slow) == 6


def usage_of(*objects):
    return read(chat(*[chunk({"content": "a"}, usage=usage) for usage in objects]))


@pytest.mark.parametrize(("total", "output", "lost"), [(42, 32, 0), (12, 2, 0), (50, 2, 1)])
def test_reasoning_joins_the_output_only_if_the_total_shows_it(total, output, lost):
    usage = {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": total}
    result = usage_of(*[usage | {"completion_tokens_details": {"reasoning_tokens": 30}}] * 3)
    assert (result.usage.output_tokens, codes(result)) == (output, ["usage_detail"] * lost)


@pytest.mark.parametrize(
    "name", ["prompt_cache_hit_tokens", "num_cached_tokens", "cache_read_input_tokens"]
)
def test_a_zero_hides_no_count(name):
    usage = {"prompt_tokens": 9, name: 5, "prompt_tokens_details": {"cached_tokens": 0}}
    result = usage_of(usage, {"prompt_tokens": 0})
    assert (result.usage.input_tokens, result.usage.cache_read_tokens) == (9, 5)


SAMPLES = [
    chunk({"role": "assistant", "content": "a"}, x_groq={"usage": {"prompt_tokens": 1}}),
    chunk({"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "a"}]}]}),
    chunk({"content": [{"type": "text", "text": "a", "odd": 1}], "refusal": "a", "odd": "a"}),
    chunk({"reasoning": "a", "reasoning_details": [{"type": "t", "index": 0, "text": "a"}]}),
    chunk({"reasoning_details": [{"type": "t", "summary": "a", "signature": "s", "data": ""}]}),
    chunk({"audio": {"id": "a", "data": "AAAA", "transcript": "a"}, "annotations": [{"a": 1}]}),
    chunk({"function_call": {"name": "f", "arguments": "{}"}}, stop_reason="stop"),
    fragment('{"a":', id="c", name="f", type="function", extra_content={"a": 1}),
    fragment("1}"),
    chunk({"tool_calls": [{"index": 1, "id": "d", "custom": {"name": "g", "input": "a"}}]}),
    choice(delta={"content": "a"}, text="a", logprobs={"content": [{"token": "a"}]}),
    choice(delta={"content": "a"}, message={"content": "aa", "annotations": [{"a": 1}]}),
    choice(message={"content": "a", "reasoning": "a", "tool_calls": [call('{"a":1}', index=0)]}),
    choice(finish_reason="stop", native_finish_reason="stop", stop_reason="a", usage={"a": 1}),
    choice(finish_reason="stop", error={"message": "a", "code": 500}),
    {"type": "odd", "error": None, "usage": {"prompt_tokens": 1}},
    {
        "choices": [],
        "usage": {"total_tokens": 3, "completion_tokens_details": {"reasoning_tokens": 1}},
    },
]
VALUES = [None, True, False, 0, -7, 2**70, 2.5, "", "é\ud83d", [], [1], [{}], [[]], {}, {"a": [1]}]


def places(value, path=()):
    keys = value if type(value) is dict else range(len(value)) if type(value) is list else ()
    for key in keys:
        yield (*path, key)
        yield from places(value[key], (*path, key))


def swapped(sample, path, value):
    parent = changed = copy.deepcopy(sample)
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    return changed


@pytest.mark.parametrize("number", range(len(SAMPLES)))
@pytest.mark.slow
def test_no_json_type_raises(number, monkeypatch):
    sample, draw = SAMPLES[number], random.Random(number)
    for path in places(sample):
        for value in VALUES:
            changed = json.dumps(swapped(sample, path, value)).encode()
            before, after = draw.choices(SAMPLES[:14], k=3), draw.choices(SAMPLES, k=2)
            read(chat(*before, changed, changed, *after))
            decode(None, sse(changed, DONE))
            decode(None, changed, keep_text=False)
