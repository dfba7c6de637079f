"""What a model gets back of earlier turns: its own reasoning, and another server's hosted calls."""

import json

import pytest

from deltawire._model.envelopes import seal
from deltawire.requests import held_state
from tests.support import PROTOCOLS
from tests.support import bodies as b


def thinks_then(source, target, *items):
    thought = b.carrier(source, seal("one", target, {}), "THOUGHT")
    return b.request(source, b.user("a"), thought, *items)


@b.each_direction
def test_unsigned_reasoning_before_calls_returns_to_its_issuer(source, target):
    body = thinks_then(source, target, b.call(source), b.result(source))
    for issuer, profile, returns in [
        ("one", None, True),
        ("one", "compatible", True),
        ("two", None, False),
        ("one", {"reasoning_replay": False}, False),
    ]:
        conversion = b.convert(body, source, target, False, issuer=issuer, profile=profile)
        assert ("THOUGHT" in json.dumps(conversion.body)) == returns
        assert ("reasoning_dropped" in b.codes(conversion)) != returns


@b.each_direction
def test_unsigned_reasoning_before_an_answer_does_not_return(source, target):
    body = thinks_then(source, target, b.assistant("Yes."), b.user("b"))
    conversion = b.convert(body, source, target, issuer="one")
    assert "THOUGHT" not in json.dumps(conversion.body)
    assert "reasoning_dropped" in b.codes(conversion)


SEARCH = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "QUERY"}}
PAGE = {"type": "web_search_result", "url": "https://found.example", "encrypted_content": "OPAQUE"}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "s1", "content": [PAGE]}
FETCHED = FOUND | {"type": "web_fetch_tool_result", "content": {"content": b.FILE["messages"]}}
SCREEN = {"type": "computer_screenshot", "image_url": b.PNG_URL}
# A client's protocol, the hosted part of a turn, and what the model must be told of it.
HOSTED = [
    ("messages", [b.assistant([SEARCH, FOUND])], ["QUERY", "found.example"]),
    ("messages", [b.assistant([SEARCH, FETCHED])], ["QUERY", "a.pdf", "media omitted"]),
    ("responses", [{"type": "web_search_call", "action": {"query": "QUERY"}}], ["QUERY"]),
    ("responses", [{"type": "mcp_call", "name": "ask", "output": "TOLD"}], ["ask", "TOLD"]),
    ("responses", [{"type": "image_generation_call", "result": b.PNG}], ["media omitted"]),
    ("responses", [{"type": "computer_call_output", "output": SCREEN}], ["media omitted"]),
]
each_hosted = pytest.mark.parametrize(
    ("source", "target", "items", "told"),
    [(p, target, *rest) for p, *rest in HOSTED for target in PROTOCOLS if target != p],
)


@each_hosted
def test_a_hosted_call_of_a_finished_turn_becomes_the_assistants_text(source, target, items, told):
    conversion = b.convert(b.request(source, b.user("a"), *items, b.user("b")), source, target)
    said = json.dumps([m for m in b.turns(conversion.body) if m["role"] == "assistant"])
    assert all(words in said for words in told)
    assert not any(unread in said for unread in ("OPAQUE", b.PNG, b.PDF))
    assert "content_as_text" in b.codes(conversion)
    assert ("media" in b.codes(conversion)) == ("media omitted" in told)


@each_hosted
def test_a_hosted_call_that_ends_the_history_is_refused(source, target, items, told):
    body = b.request(source, b.user("a"), *items)
    assert b.refusal(body, source, target).codes == ["hosted_tool"]


def test_a_hosted_call_that_waits_for_the_client_is_refused():
    turn = b.assistant([SEARCH, *b.call("messages")["content"]])
    body = b.request("messages", b.user("a"), turn, b.result("messages"))
    assert b.causes(body, "messages", "chat") == [("hosted_tool", "messages[1].content[0]")]


@pytest.mark.parametrize("target", ["chat", "responses"])
@pytest.mark.parametrize(
    ("key", "value", "is_handle"),
    [
        ("thread", {"type": "create"}, False),
        ("resumption", {"type": "disabled"}, False),
        ("resumption", {"type": "enabled", "token": None}, False),
        ("thread", {"type": "continue", "previous_message_id": "msg_1"}, True),
        ("thread", {"type": "create", "from": "msg_1"}, True),
        ("thread", {"type": "new_kind"}, True),
        ("resumption", {"type": "enabled", "token": "t"}, True),
    ],
)
def test_only_a_field_that_names_state_is_a_handle(key, value, is_handle, target):
    body = b.request("messages", **{key: value})
    assert held_state(body, "messages").handle == is_handle
    if is_handle:
        assert b.causes(body, "messages", target) == [("state_handle", key)]
    else:
        assert b.losses(b.convert(body, "messages", target)) == [("hint_dropped", key)]
        assert b.convert(body, "messages", "messages", issuer="a", origin="b").body == body
