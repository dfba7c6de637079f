"""A request that only a lenient server can read is spelled out, whatever the error says."""

import json
from copy import deepcopy

import pytest

from deltawire import convert_request
from tests.support import PROTOCOLS
from tests.support import bodies as b
from tests.support.driver import routing, run
from tests.support.gemini import ALL_PROTOCOLS, chunk

BAD = 400, {"error": {"message": "Bad request"}}
TEXT_TYPES = {
    "chat": ["text", "text"],
    "messages": ["text", "text"],
    "responses": ["input_text", "output_text"],
}


def accepted(protocol, body, is_valid, upstream=None):
    """The body that got past a server which says only "Bad request", and its losses."""
    given, routes = deepcopy(body), routing(upstream or protocol)
    answer = (200, chunk("ok", finish="STOP")) if upstream == "gemini" else None
    exchange, bodies = run(routes, lambda sent: answer if is_valid(sent) else BAD, protocol, body)
    assert exchange.record.error is None and len(bodies) > 1 and body == given
    return bodies[-1], {(loss.path, loss.code) for loss in exchange.record.request_losses}


def fitted(protocol, body, **profile):
    return convert_request(body, protocol, protocol, profile=profile)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("kind", [None, "text", "input_text", "output_text", "bare"])
def test_a_text_part_gets_the_type_of_its_protocol_and_role(protocol, kind):
    part = "Hi" if kind == "bare" else {"text": "Hi"} | ({"type": kind} if kind else {})
    body = b.request(protocol, b.user([part]), b.assistant([part]))
    given = deepcopy(body)
    done = fitted(protocol, body, loose_forms=False)
    expected = [[{"type": name, "text": "Hi"}] for name in TEXT_TYPES[protocol]]
    assert [turn["content"] for turn in b.turns(done.body)] == expected and body == given
    changed = [f"[{n}].content[0]" for n, name in enumerate(TEXT_TYPES[protocol]) if name != kind]
    assert [loss.path[-14:] for loss in done.losses] == changed


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_part_without_a_type_gets_through(protocol):
    body = b.request(protocol, b.user([{"text": "Hi"}, b.IMAGE[protocol]]))
    body, _ = accepted(protocol, body, lambda s: "type" in b.turns(s)[0]["content"][0])
    assert b.turns(body)[0]["content"] == [b.text(protocol, "Hi"), b.IMAGE[protocol]]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_an_explicit_request_stays_as_it_is(protocol):
    history = b.user([b.text(protocol, "Hi")]), b.call(protocol), b.result(protocol)
    body = b.request(protocol, *history, tools=[b.tool(protocol)])
    done = fitted(protocol, body, loose_forms=False)
    assert (done.body, done.losses) == (body, [])


def test_a_function_and_its_call_get_their_type():
    def typed(body):
        return [body["tools"][0], b.turns(body)[1]["tool_calls"][0]]

    history = b.user("Hi"), b.call("chat"), b.result("chat")
    body = deepcopy(b.request("chat", *history, tools=[b.tool("chat")]))
    for holder in typed(body):
        del holder["type"]
    _, losses = accepted("chat", body, lambda s: all(t.get("type") == "function" for t in typed(s)))
    assert {("tools[0]", "default_added"), ("messages[1].tool_calls[0]", "default_added")} <= losses


def test_an_input_of_one_text_becomes_a_list():
    body = b.request("responses") | {"input": "Hi"}
    body, _ = accepted("responses", body, lambda sent: isinstance(sent["input"], list))
    assert body["input"] == [{"type": "message", **b.user([b.text("responses", "Hi")])}]


def test_messages_gets_the_limit_that_it_demands():
    body = b.request("messages")
    del body["max_tokens"]
    sent, losses = accepted("messages", body, lambda sent: "max_tokens" in sent)
    assert sent["max_tokens"] == 16384 and ("max_tokens", "default_added") in losses
    body["thinking"] = {"type": "enabled", "budget_tokens": 9000}
    sent = fitted("messages", body, loose_forms=False, max_output_tokens=8000).body
    assert sent["thinking"]["budget_tokens"] < sent["max_tokens"] == 8000


@pytest.mark.parametrize("blank", [{}, {"name": "", "arguments": None}])
def test_a_blank_object_leaves_its_message(blank):
    body = b.request("chat", b.user("Hi"), b.assistant("Yes?", function_call=blank), b.user("Go"))
    body, _ = accepted("chat", body, lambda sent: "function_call" not in b.turns(sent)[1])
    assert b.turns(body)[1] == b.assistant("Yes?")


@pytest.mark.parametrize("demand", [lambda content: content is not None, bool])
def test_a_turn_of_nothing_but_reasoning_gets_through(demand):
    thought = b.assistant(None, reasoning_content="Hm.")
    body = b.request("chat", b.user("One."), thought, b.user("Two."))
    body, _ = accepted("chat", body, lambda s: all(demand(m["content"]) for m in b.turns(s)))
    assert "One." in json.dumps(body) and "Two." in json.dumps(body)


def test_the_line_that_names_the_client_goes_and_the_prompt_stays():
    body = b.request("messages", system="x-anthropic-billing-header: 1\nA rule.")
    body, losses = accepted("messages", body, lambda sent: "billing" not in sent["system"])
    assert body["system"] == "A rule." and ("system", "attribution_dropped") in losses


@pytest.mark.parametrize(("most", "kept"), [(2, ["1", "2"]), (0, [])])
def test_a_server_that_counts_images_keeps_the_newest(most, kept):
    def urls(body):
        parts = b.turns(body)[0]["content"]
        return [part["image_url"]["url"] for part in parts if "image_url" in part]

    error = 400, {"error": {"message": "No more than 2 images fit in a prompt."}}
    sources = [f"data:image/png;base64,AAAAAAA{n}" for n in range(3)]
    body = b.request(
        "chat", b.user([{"type": "image_url", "image_url": {"url": u}} for u in sources])
    )
    exchange, bodies = run(
        routing("chat"), lambda s: error if len(urls(s)) > most else None, body=body
    )
    assert exchange.record.error is None and [url[-1] for url in urls(bodies[-1])] == kept


NUMBER = {"type": "number"}


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("string", {"type": "string"}),
        ({"type": "BOOLEAN"}, {"type": "boolean"}),
        ({"type": "any", "title": "A"}, {"title": "A"}),
        ({"type": "list", "items": "float"}, {"type": "array", "items": NUMBER}),
        ({"minimum": 0, "exclusiveMinimum": True}, {"exclusiveMinimum": 0}),
        ({"maximum": 9, "exclusiveMaximum": False}, {"maximum": 9}),
        ({"exclusiveMinimum": 1, "title": "str"}, {"exclusiveMinimum": 1, "title": "str"}),
        ({"items": [NUMBER], "additionalItems": False}, {"prefixItems": [NUMBER], "items": False}),
        (
            {"required": True, "properties": {"b": {"required": True}, "c": {"required": False}}},
            {"required": ["b"], "properties": {"b": {}, "c": {}}},
        ),
        ({"properties": {"type": "object", "b": NUMBER}}, {"properties": {"b": NUMBER}}),
        ({"properties": {"required": NUMBER}}, {"properties": {"required": NUMBER}}),
    ],
)
def test_an_old_or_informal_schema_keeps_its_meaning(given, expected):
    tool = b.tool("messages", "f", {"type": "object", "properties": {"a": given}})
    done = fitted("messages", b.request("messages", tools=[tool]), loose_schemas=False)
    assert done.body["tools"][0]["input_schema"]["properties"] == {"a": expected}
    assert bool(done.losses) == (given != expected)


@pytest.mark.parametrize("upstream", ALL_PROTOCOLS)
def test_a_schema_of_draft_3_gets_through(upstream):
    schema = {"type": "object", "properties": {"city": {"type": "string", "required": True}}}
    body = b.request("chat", tools=[b.tool("chat", "f", schema)])
    sent, losses = accepted(
        "chat", body, lambda s: '"required": true' not in json.dumps(s), upstream
    )
    assert '"required": ["city"]' in json.dumps(sent)
    assert "schema_changed" in {code for _, code in losses}


@pytest.mark.parametrize("fields", [{}, {"strict": True}])
def test_a_function_in_the_form_of_chat_gets_through_to_responses(fields):
    schema = {"type": "object", "properties": {"a": NUMBER}}
    function = {"name": "f", "parameters": schema, **fields}
    tool = {"type": "function", "function": function}
    choice = {"type": "function", "function": {"name": "f"}}
    body = b.request("responses", tools=[tool], tool_choice=choice)
    done = fitted("responses", body, loose_forms=False)
    assert done.body["tool_choice"] == {"type": "function", "name": "f"}
    sent, losses = accepted("responses", body, lambda s: "name" in s["tools"][0])
    assert sent["tools"] == [{"type": "function", "strict": False, **function}]
    assert ("tools[0]", "tool_list_changed") in losses
