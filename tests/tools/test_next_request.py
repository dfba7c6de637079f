import copy
import json

import pytest

import deltawire
from deltawire.tools import Failure, Outcome, next_request
from tests.support import PROTOCOLS, decode, sse
from tests.support.script import REFUND_A, turn, whole, wire

USER = {"role": "user", "content": "Hello"}
CALL = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "f", "arguments": "{}"}
OUTPUT = {"type": "function_call_output", "call_id": "c1", "output": "done"}


def result_of(protocol, body):
    return decode(protocol, json.dumps(body).encode())[1]


def answered(request, result, **options):
    before = copy.deepcopy(request)
    outcomes = [Outcome(call, "done") for call in result.tool_calls]
    following = next_request(request, result, outcomes, **options)
    assert request == before
    return following


def test_chat_replays_the_message_with_its_state():
    call = {"id": "c1", "type": "function", "function": {"name": "f", "arguments": '{"a": 1.0}'}}
    message = {
        "role": "assistant",
        "content": "One moment.",
        "reasoning_content": "Think.",
        "tool_calls": [call | {"extra_content": {"google": {"thought_signature": "c2ln"}}}],
    }
    cited = message | {"annotations": [{"type": "url_citation"}]}
    result = result_of("chat", {"choices": [{"message": cited, "finish_reason": "tool_calls"}]})
    assert answered({"model": "m", "messages": [USER]}, result) == {
        "model": "m",
        "messages": [USER, message, {"role": "tool", "tool_call_id": "c1", "content": "done"}],
    }


def test_chat_follows_the_chosen_choice():
    choices = [{"index": n, "delta": {"content": str(n)}, "finish_reason": "stop"} for n in (0, 1)]
    _, result = decode("chat", sse({"choices": choices}, b"[DONE]"))
    for index in (0, 1):
        [message] = answered({"messages": []}, result.choice(index))["messages"]
        assert message == {"role": "assistant", "content": str(index)}


def test_responses_replays_or_chains():
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2ln"}
    search = {"type": "web_search_call", "id": "ws_1", "status": "completed"}
    result = result_of("responses", whole("responses", reasoning, search, CALL))
    replayed = [USER, reasoning, search, CALL | {"status": "completed"}, OUTPUT]
    assert answered({"input": "Hello"}, result) == {"input": replayed}
    chained = answered({"input": "Hello", "instructions": "Be brief."}, result, chain=True)
    assert chained == {
        "input": [OUTPUT],
        "instructions": "Be brief.",
        "previous_response_id": "resp_1",
    }
    assert answered({"input": "Hello", "conversation": "conv_1"}, result)["input"] == [OUTPUT]
    with pytest.raises(ValueError, match="stored"):
        answered({"input": "Hello", "store": False}, result, chain=True)


def test_responses_answers_each_kind_of_call_in_kind():
    caller = {"type": "program", "caller_id": "p1"}
    custom = {"type": "custom_tool_call", "call_id": "c2", "name": "g", "input": "text"}
    result = result_of("responses", whole("responses", CALL | {"caller": caller}, custom))
    assert answered({}, result)["input"][2:] == [
        OUTPUT | {"caller": caller},
        OUTPUT | {"type": "custom_tool_call_output", "call_id": "c2"},
    ]


def test_messages_replays_blocks_and_answers_in_the_models_order():
    blocks = [
        {"type": "thinking", "thinking": "Think.", "signature": "c2ln"},
        {"type": "redacted_thinking", "data": "ZGF0YQ"},
        {"type": "server_tool_use", "id": "srv_1", "name": "web_search", "input": {"query": "q"}},
        {"type": "tool_use", "id": "c1", "name": "f", "input": {"n": 2**70}},
        {"type": "tool_use", "id": "c2", "name": "f", "input": {}},
    ]
    blank = {"type": "text", "text": "\n\n"}
    body = whole("messages", blank, *blocks, stop_reason="tool_use", container={"id": "box_1"})
    result = result_of("messages", body)
    first, second = result.tool_calls
    denied = Outcome(second, error=Failure.DENIED, message="No.")
    following = next_request({"messages": [USER]}, result, [denied, Outcome(first, "done")])
    results = [
        {"type": "tool_result", "tool_use_id": "c1", "content": "done"},
        {"type": "tool_result", "tool_use_id": "c2", "content": denied.content, "is_error": True},
    ]
    turns = [{"role": "assistant", "content": blocks}, {"role": "user", "content": results}]
    assert following == {"messages": [USER, *turns], "container": "box_1"}


def test_messages_continues_a_prefill():
    request = {"messages": [USER, {"role": "assistant", "content": "One"}]}
    _, assistant = answered(request, turn(text=", two", protocol="messages"))["messages"]
    assert [block["text"] for block in assistant["content"]] == ["One", ", two"]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_dropped_call_is_never_replayed(protocol):
    result = turn(REFUND_A, protocol=protocol)
    result.parts.append(
        deltawire.ToolCall(
            "cut_id", "f", None, raw_arguments="{", reason="cut", state=deltawire.State.FAILED
        )
    )
    assert len(result.dropped_calls) == 1
    text = json.dumps(answered({}, result))
    assert (text.count(result.tool_calls[0].id), text.count("cut_id")) == (2, 0)


def test_calls_and_outcomes_must_pair():
    result = turn(REFUND_A)
    [own], [foreign] = ([Outcome(c) for c in r.tool_calls] for r in (result, turn(REFUND_A)))
    for outcomes in ([], [own, own], [foreign]):
        with pytest.raises(ValueError, match="exactly one outcome"):
            next_request({}, result, outcomes)


def test_a_cut_turn_has_no_next_request():
    with pytest.raises(deltawire.StreamDisconnected):
        next_request({}, decode("chat", wire(text="Half")[:90])[1])


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_result_that_kept_no_text_is_refused(protocol):
    with deltawire.tap([wire(REFUND_A, protocol=protocol)]) as tapped:
        list(tapped)
    with pytest.raises(ValueError, match="keep_text"):
        answered({}, tapped.result)
