"""The official SDKs complete a tool cycle through every pair of protocols."""

import json

import anthropic
import openai
import pytest

from tests.support import PROTOCOLS, frames
from tests.support.harness import PAIRS, calls, gateway, model, says
from tests.support.loopback import Loopback, Reply, json_reply

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
QUESTION = {"role": "user", "content": "Weather in Zürich?"}
SIGNATURE = "c2lnbmVk+/=="


def sdk(protocol, url):
    if protocol == "messages":
        return anthropic.Anthropic(base_url=url, api_key="client-key", max_retries=0, timeout=20)
    return openai.OpenAI(base_url=f"{url}/v1", api_key="client-key", max_retries=0, timeout=20)


def chat_cycle(client, stream):
    def turn(messages):
        tools = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
        request = {"model": "m", "messages": messages, "tools": tools}
        if not stream:
            return client.chat.completions.create(**request).choices[0].message
        with client.chat.completions.stream(**request) as events:
            return events.get_final_completion().choices[0].message

    first = turn([QUESTION])
    (call,) = first.tool_calls
    result = {"role": "tool", "tool_call_id": call.id, "content": "21 degrees"}
    answer = turn([QUESTION, first.model_dump(exclude_none=True), result])
    return call.function.name, json.loads(call.function.arguments), answer.content


def responses_cycle(client, stream):
    def turn(items):
        tools = [{"type": "function", "name": "weather", "parameters": SCHEMA, "strict": False}]
        request = {"model": "m", "input": items, "tools": tools}
        if not stream:
            return client.responses.create(**request)
        with client.responses.stream(**request) as events:
            return events.get_final_response()

    first = turn([QUESTION])
    (call,) = [item for item in first.output if item.type == "function_call"]
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "21 degrees"}
    answer = turn([QUESTION, *first.output, result])
    return call.name, json.loads(call.arguments), answer.output_text


def messages_cycle(client, stream):
    def turn(messages):
        tools = [{"name": "weather", "input_schema": SCHEMA}]
        request = {"model": "m", "max_tokens": 2000, "messages": messages, "tools": tools}
        if not stream:
            return client.messages.create(**request)
        with client.messages.stream(**request) as events:
            return events.get_final_message()

    first = turn([QUESTION])
    (call,) = [block for block in first.content if block.type == "tool_use"]
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "21 degrees"}
    said = {"role": "assistant", "content": first.content}
    answer = turn([QUESTION, said, {"role": "user", "content": [result]}])
    return call.name, call.input, answer.content[0].text


CYCLES = {"chat": chat_cycle, "responses": responses_cycle, "messages": messages_cycle}


@pytest.mark.parametrize("copies", [1, 2], ids=["alone", "with a spare"])
@pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
@pytest.mark.parametrize(("client", "upstream"), PAIRS)
def test_a_tool_cycle(client, upstream, stream, copies):
    call = model(upstream, calls(upstream, "weather", {"city": "Zürich"}, SIGNATURE))
    with (
        Loopback(call, model(upstream, says(upstream, "It is ", "mild."))) as server,
        gateway(*[(server, upstream)] * copies) as url,
        sdk(client, url) as api,
    ):
        assert CYCLES[client](api, stream) == ("weather", {"city": "Zürich"}, "It is mild.")
    first, second = server.requests
    assert bool(first.json.get("stream")) == bool(second.json.get("stream")) == stream
    assert b"21 degrees" in second.body
    assert SIGNATURE.encode() in second.body
    assert b"deltawire.v1" not in second.body
    assert "client-key" not in str(second.headers)
    assert server.connections == 1


@pytest.mark.parametrize(("client", "upstream"), PAIRS)
def test_a_cut_call_raises(client, upstream):
    whole = calls(upstream, "weather", {"city": "Zürich"})
    cut = Reply(frames(whole[: whole.index(b"rich")]), end="close")
    with (
        Loopback(cut) as server,
        gateway((server, upstream)) as url,
        sdk(client, url) as api,
        pytest.raises((openai.APIError, anthropic.APIError), match="before the end"),
    ):
        CYCLES[client](api, True)
    assert len(server.requests) == 1


@pytest.mark.parametrize(("client", "upstream"), PAIRS)
def test_an_upstream_error_keeps_its_status_class_and_advice(client, upstream):
    body = {"error": {"type": "rate_limit_error", "message": "slow down"}}
    reply = json_reply(body, 429, {"retry-after": "7", "request-id": "req_9"})
    with (
        Loopback(reply) as server,
        gateway((server, upstream)) as url,
        sdk(client, url) as api,
        pytest.raises((openai.RateLimitError, anthropic.RateLimitError), match="slow") as raised,
    ):
        CYCLES[client](api, True)
    assert raised.value.request_id == "req_9"
    assert raised.value.response.headers["retry-after"] == "7"
    assert raised.value.response.json()["error"]["type"] == "rate_limit_error"


@pytest.mark.parametrize("client", PROTOCOLS)
def test_the_models_of_the_upstream_are_listed(client):
    listing = json_reply({"data": [{"id": "small"}, {"id": "large"}]})
    with Loopback(listing) as server, gateway((server, "chat")) as url, sdk(client, url) as api:
        assert [entry.id for entry in api.models.list()] == ["small", "large"]
    assert server.requests[0].path == "/v1/models"
