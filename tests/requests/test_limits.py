"""Depth is bounded, and no number changes silently."""

import json

import pytest

from deltawire import MalformedRequest, convert_request
from tests.support import bodies as b


@pytest.mark.parametrize("form", [dict, json.dumps, lambda body: json.dumps(body).encode()])
@pytest.mark.parametrize("target", ["chat", "messages"])
def test_a_deep_body_is_malformed_in_any_form(form, target):
    content = "x"
    for _ in range(200):
        content = [{"type": "search_result", "title": "t", "source": "s", "content": content}]
    with pytest.raises(MalformedRequest, match="256 levels"):
        convert_request(form(b.request("messages", b.user(content))), "messages", target)


def test_a_body_that_holds_itself_is_malformed():
    body = b.request("chat")
    body["a"] = body["b"] = body
    with pytest.raises(MalformedRequest, match="256 levels"):
        convert_request(body, "chat", "messages")


def with_arguments(source, text):
    if source == "messages":
        call = {"type": "tool_use", "id": "c", "name": "f", "input": "HERE"}
        result = {"type": "tool_result", "tool_use_id": "c", "content": "ok"}
        body = {"messages": [{"role": "assistant", "content": [call]}, b.user([result])]}
        return json.dumps(body).replace('"HERE"', text)
    if source == "gemini":
        call = {"functionCall": {"name": "f", "args": "HERE"}}
        result = {"functionResponse": {"name": "f", "response": {"output": "ok"}}}
        turns = [{"role": "model", "parts": [call]}, {"role": "user", "parts": [result]}]
        return json.dumps({"contents": turns}).replace('"HERE"', text)
    call = {"type": "function_call", "call_id": "c", "name": "f", "arguments": text}
    return {"input": [call, {"type": "function_call_output", "call_id": "c", "output": "ok"}]}


def test_deep_arguments_are_malformed():
    body = with_arguments("responses", '{"a":' + "[" * 300 + "]" * 300 + "}")
    with pytest.raises(MalformedRequest, match="256 levels"):
        convert_request(body, "responses", "messages")


@pytest.mark.parametrize(
    ("number", "is_rounded"),
    [
        ("1.000000000000000001", True),
        ("[9007199254740993.0]", True),
        ("1e-400", True),
        ("0.30000000000000004", False),
        ("1.5000000000000000000", False),
        ("123456789012345678901234", False),
        ('"1.000000000000000001"', False),
    ],
)
@pytest.mark.parametrize(
    ("source", "target", "path"),
    [
        ("responses", "messages", "input[0]"),
        ("messages", "chat", "messages[0].content[0].input"),
        ("gemini", "chat", "contents[0].parts[0].functionCall.args"),
    ],
)
def test_a_rounded_decimal_is_a_loss(source, target, path, number, is_rounded):
    body = with_arguments(source, f'{{"secret":{number}}}')
    conversion = convert_request(body, source, target, model="m")
    paths = [loss.path for loss in conversion.losses if loss.code == "number_rounded"]
    assert paths == [path] * is_rounded
