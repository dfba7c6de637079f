"""A call's numbers keep every digit, up to the limit that Python sets for an integer."""

import json
import sys

import pytest

from deltawire import (
    Decoder,
    MalformedRequest,
    PartialJSON,
    Translator,
    convert_request,
    translate_response,
)
from tests.support import PROTOCOLS, chat, chunk, decode, fragment, frames, item, responses

AMOUNT = "98765432109876.543"  # no double prints so
SCORE = {"token": "a", "logprob": -0.30000000000000004, "top_logprobs": []}
DIGITS = sys.get_int_max_str_digits()


def whole(protocol, arguments, parsed=False):
    """A response with scores and one call, whose arguments are text unless they come `parsed`."""
    call = {"name": "f", "arguments": "HOLE"}
    text = {"type": "output_text", "text": "a", "logprobs": [SCORE]}
    message = {"content": "a", "tool_calls": [{"id": "c", "function": call}]}
    choice = {"message": message, "logprobs": {"content": [SCORE]}, "finish_reason": "tool_calls"}
    output = [{"type": "message", "content": [text]}, {"type": "function_call", "call_id": "c"}]
    output[1] |= call
    block = {"type": "tool_use", "id": "c", "name": "f", "input": "HOLE"}
    body = {
        "chat": {"choices": [choice]},
        "responses": {"object": "response", "status": "completed", "output": output},
        "messages": {"type": "message", "content": [block], "stop_reason": "tool_use"},
    }[protocol]
    filling = arguments if parsed or protocol == "messages" else json.dumps(arguments)
    return json.dumps(body).replace('"HOLE"', filling).encode()


@pytest.mark.parametrize("parsed", [False, True])
@pytest.mark.parametrize("target", PROTOCOLS)
@pytest.mark.parametrize("source", PROTOCOLS)
@pytest.mark.parametrize(
    "arguments",
    [
        '{"column":"logprob","below":%s}',
        '{"logprobs":[{"logprob":%s}]}',
        '{"choices":[{"logprobs":%s}],"output":{"content":{"logprobs":1}}}',
    ],
)
def test_no_word_makes_a_calls_decimal_round(arguments, source, target, parsed):
    body = whole(source, arguments % AMOUNT, parsed)
    translator = Translator(source, target)
    assert AMOUNT.encode() in translator.feed(body) + translator.close()
    assert AMOUNT.encode() in translate_response(body, source, target).content


@pytest.mark.parametrize("beside", ["1", AMOUNT])
@pytest.mark.parametrize("protocol", ["chat", "responses"])
def test_long_scores_are_read_alike_with_and_without_shapes(protocol, beside):
    entry = SCORE | {"logprob": "SCORE"}
    if protocol == "chat":
        scored = chunk({"content": "a"}, created="BESIDE")
        scored["choices"][0]["logprobs"] = {"content": [entry]}
        body = chat(*[scored] * 5)
    else:
        delta = {"content_index": 0, "delta": "a", "logprobs": [entry], "obfuscation": "BESIDE"}
        done = {"type": "message", "id": "m", "content": [{"type": "output_text", "text": "aaaaa"}]}
        body = responses(*item(0, done, *[("output_text.delta", delta)] * 5, content=[]))
    body = body.replace(b'"SCORE"', b"-0.10000000000000001").replace(b'"BESIDE"', beside.encode())
    outputs = []
    for shape_cache in (True, False):
        part = decode(protocol, frames(body), shape_cache=shape_cache)[1].parts[0]
        assert [entry["logprob"] for entry in part.logprobs] == [-0.1] * 5
        translator = Translator(protocol, protocol, shape_cache=shape_cache)
        outputs.append(translator.feed(body).count(b"-0.10000000000000001"))
    assert outputs[0] == outputs[1]


@pytest.mark.parametrize("parsed", [False, True])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_an_integer_may_have_as_many_digits_as_python_converts(protocol, parsed):
    longest = "-" + "7" * DIGITS
    _, result = decode(protocol, whole(protocol, f'{{"n":{longest}}}', parsed))
    assert result.tool_calls[0].arguments == {"n": int(longest)}

    _, result = decode(protocol, whole(protocol, f'{{"n":{longest}7}}', parsed))
    assert (result.state, result.error.code, result.tool_calls) == ("failed", "limit_exceeded", [])
    assert f"int_max_str_digits={DIGITS}" in result.error.message


def test_a_streamed_integer_past_the_limit_fails_its_stream():
    digits = "7" * (DIGITS + 1)
    in_a_call = chat(fragment('{"n":', id="c", name="f"), fragment(digits + "}"))
    in_a_frame = chat(chunk({"content": "a"}, n="HOLE")).replace(b'"HOLE"', digits.encode())
    for body in (in_a_call, in_a_frame, in_a_frame.split(b"\n")[0]):
        _, result = decode("chat", body, fields=True)
        assert (result.error.code, result.tool_calls) == ("limit_exceeded", [])


def test_digits_that_run_into_the_token_limit_are_only_a_cut_call():
    decoder = Decoder("chat")
    decoder.feed(chat(fragment('{"n":' + "7" * 2 * DIGITS, id="c", name="f"), finish="length"))
    result = decoder.result
    assert (result.stop_reason, len(result.dropped_calls)) == ("length", 1)


def test_a_request_and_partial_json_name_the_limit():
    text = '{"model":"m","messages":[],"seed":%s}' % ("7" * (DIGITS + 1))
    with pytest.raises(MalformedRequest, match="int_max_str_digits"):
        convert_request(text.encode(), "chat", "messages")
    reader = PartialJSON()
    reader.feed(text)
    assert (reader.state, "int_max_str_digits" in reader.error) == ("failed", True)
