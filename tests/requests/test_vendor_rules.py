"""Rules that the vendors' servers have beyond their SDKs' types, and what clients really send."""

import json

import pytest
from anthropic.types import TextBlock
from openai.types.chat import ChatCompletionMessage

from deltawire import convert_request
from tests.support import bodies as b

U, A = b.user("a"), b.assistant("b")
NOTE = {"role": "developer", "content": "n"}
each_target = pytest.mark.parametrize("target", ["chat", "messages"])


def to_messages(*items, **fields):
    return b.convert(b.request("chat", *items, **fields), "chat", "messages")


def closed(**properties):
    return b.SCHEMA | {"properties": properties, "required": [*properties]}


@pytest.mark.parametrize(
    ("items", "roles"),
    [
        ([U, A, NOTE, U], "user assistant user system"),
        ([U, NOTE, NOTE, U, A, U], "user system assistant user"),
        ([U, A, NOTE, A, U], "user assistant user assistant user"),
        ([U, A, b.user(" ")], "user assistant user"),
        ([NOTE], "user"),
    ],
)
def test_anthropic_gets_roles_in_an_order_that_it_takes(items, roles):
    conversion = to_messages(*items)
    assert [message["role"] for message in conversion.body["messages"]] == roles.split()
    assert conversion.losses


def test_a_prefill_has_no_last_space_and_no_thinking():
    written = to_messages(U, b.assistant("b "), reasoning_effort="low").body
    assert written["messages"][-1]["content"][0]["text"] == "b" and "thinking" not in written


def test_an_address_is_hashed_and_a_label_corrected():
    image = {"type": "image_url", "image_url": {"url": f"data:image/jpeg;base64,{b.PNG}"}}
    pdf = {"type": "image_url", "image_url": {"url": b.PDF_URL}}
    written = to_messages(b.user([image, pdf]), user="a@example.com").body
    assert "@" not in written["metadata"]["user_id"]
    assert [
        (part["type"], part["source"]["media_type"]) for part in written["messages"][0]["content"]
    ] == [("image", "image/png"), ("document", "application/pdf")]


@pytest.mark.parametrize(
    ("schema", "is_strict"),
    [
        (closed(a={"$ref": "#/$defs/x"}) | {"$defs": {"x": closed(b={"type": "string"})}}, True),
        (
            closed(a={"$ref": "#/$defs/x"}) | {"$defs": {"x": closed(b={"$ref": "#/$defs/x"})}},
            False,
        ),
        (closed(a={"$ref": "#"}), False),
        (closed(a={"type": "string", "pattern": r"\\b"}), True),
        (closed(a={"type": "string", "pattern": r"a(?!b)"}), False),
        (closed(**{f"p{i}": {"type": ["string", "null"]} for i in range(17)}), False),
    ],
)
def test_anthropics_strict_subset(schema, is_strict):
    body = b.request("responses", tools=[b.tool("responses", schema=schema)])
    assert (
        b.convert(body, "responses", "messages").body["tools"][0].get("strict", False) is is_strict
    )
    body["tools"][0]["strict"] = True
    if not is_strict:
        assert b.refusal(body, "responses", "messages").codes == ["schema_not_enforced"]


def test_a_combinator_at_a_tools_root_is_merged():
    schema = {"anyOf": [closed(a={"type": "string"}, b={}), closed(a={"type": "number"})]}
    written = to_messages(tools=[b.tool("chat", schema=schema)]).body["tools"][0]["input_schema"]
    assert written["properties"] == {
        "a": {"anyOf": [{"type": "string"}, {"type": "number"}]},
        "b": {},
    }
    assert written["required"] == ["a"] and "anyOf" not in written


def test_openais_rules():
    schema = closed(a={"type": "string", "pattern": r"\p{L}"})
    body = b.request("messages", max_tokens=1, tools=[b.tool("messages", schema=schema)])
    conversion = b.convert(body, "messages", "responses")
    assert conversion.body["max_output_tokens"] == 16
    assert "pattern" not in conversion.body["tools"][0]["parameters"]["properties"]["a"]
    assert b.codes(conversion) == {"limit_changed", "schema_changed"}
    body = b.request("chat", response_format={"type": "json_object"})
    assert "JSON" in str(b.convert(body, "chat", "responses").body["input"])
    body = b.request("messages", U, b.carrier("messages", b.sealed("responses")), U)
    assert "reasoning" not in str(b.convert(body, "messages", "responses").body["input"])
    body = b.request("messages", tools=[b.tool("messages", f"t{i}") for i in range(129)])
    assert b.causes(body, "messages", "chat") == [("constraint", "tools[128]")]


@each_target
def test_codexs_other_items_reach_the_model_in_order(target):
    p = "responses"
    words = {"type": "encrypted_content", "encrypted_content": "THREE"}
    task = {"type": "agent_message", "author": "/a", "recipient": "/b", "content": [words]}
    items = [U, b.call(p), b.result(p, content="ONE"), b.result(p, content="TWO"), task]
    items += [A, b.result(p, content="FOUR"), {"type": "function_call_output", "output": "FIVE"}]
    written = b.convert(b.request(p, *items), p, target).body
    places = [json.dumps(written).index(word) for word in ("ONE", "TWO", "THREE", "FOUR", "FIVE")]
    assert places == sorted(places) and len(b.results(written)) == 1
    words["encrypted_content"] = "gAAAAABsealed"
    assert b.refusal(b.request(p, task), p, target).codes == ["state_handle"]


def test_the_source_is_detected_and_sdk_objects_are_read():
    reply = ChatCompletionMessage(role="assistant", content="b")
    conversion = convert_request(b.request("chat", U, reply, U), None, "responses", strict=True)
    assert (conversion.source, conversion.body["input"][1]["content"]) == ("chat", "b")
    body = b.request("messages", U, b.assistant([TextBlock(type="text", text="b")]), system="s")
    written = json.loads(convert_request(body, None, "messages").content)
    assert written["messages"][1] == b.assistant([b.text("messages", "b")])


def test_content_keeps_a_long_decimal():
    call = b.call("chat", arguments='{"a":1.000000000000000001}')
    assert b"1.000000000000000001" in to_messages(U, call, b.result("chat")).content
