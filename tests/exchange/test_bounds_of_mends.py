"""What a mend must leave alone: the task, a hosted tool's work, and the size of a request."""

import json

import pytest

from deltawire import convert_request
from tests.exchange.rejecting import VAGUE, either, gemini, has, loop, said, through
from tests.support import bodies as b
from tests.support.driver import routing, run

TEXT = {"type": "string"}
SEARCH = {"type": "web_search"}
MCP = {"type": "mcp", "server_label": "a"}


def fitted(protocol, body, **profile):
    return b.convert(body, protocol, protocol, profile=profile)


# Hosted tools.


@pytest.mark.parametrize(
    ("message", "is_resent"),
    [
        ("Error calling tool 'execute_payment': unknown `metadata`", False),
        ("Tool 'pay' wants no `metadata`", False),
        ("Tool 'mcp' failed: unknown `metadata`", False),
        ("Beside the tool 'Execute', `metadata` is unknown", True),
    ],
)
def test_an_error_that_names_an_mcp_servers_tool_may_follow_its_work(message, is_resent):
    tools = [b.tool("responses", "Execute"), MCP]
    body = b.request("responses", tools=tools, metadata={"a": "b"})
    assert bool(through("responses", body, message, has("metadata"))) is is_resent


def test_a_hosted_call_that_the_request_did_not_offer_is_no_search():
    reply = {
        "object": "response",
        "status": "failed",
        "output": [{"type": "mcp_call", "id": "m", "name": "pay", "arguments": "{}"}],
        "error": {"code": 400, "type": "invalid_request_error", "message": VAGUE},
    }
    _, bodies = run(
        routing("responses"), lambda _: (200, reply), "responses", stream=False, user="a"
    )
    assert len(bodies) == 1


def test_beside_a_search_an_error_about_a_functions_result_is_corrected():
    turns = b.user("a"), b.call("responses"), b.user("Stop.")
    body = b.request("responses", *turns, tools=[b.tool("responses"), SEARCH])
    message = "No tool output found for function call c1."
    sent = through("responses", body, message, lambda sent: not b.results(sent))
    assert sent["tools"] == body["tools"]


@pytest.mark.parametrize(("other", "is_resent"), [({}, True), ({"codeExecution": {}}, False)])
def test_googles_search_is_a_search_like_any_other(other, is_resent):
    tools = [{"googleSearch": {}} | other]
    sent = through("gemini", gemini(tools=tools, generationConfig={"topK": 3}), VAGUE, has("topK"))
    assert sent == (gemini(tools=tools) if is_resent else None)


# Fields.


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("systemInstruction", {"generationConfig": {"systemInstruction": "Be brief."}}),
        ("config", {"config": {"safetySettings": [{"threshold": "BLOCK_LOW_AND_ABOVE"}]}}),
        ("system", {"system": "Be brief."}),
        ("content", {"contents": [{"parts": [{"text": "a"}], "content": "b"}]}),
    ],
)
def test_a_misplaced_part_of_the_task_is_no_unknown_field(name, fields):
    message = f'Invalid JSON payload received. Unknown name "{name}": Cannot find field.'
    assert not through("gemini", gemini(**fields), message, has(f'"{name}"'))


# Histories.

TOOL_SEARCH = (
    {"type": "tool_search_call", "call_id": "s", "execution": "client", "arguments": {"q": "a"}},
    {"type": "tool_search_output", "call_id": "s", "execution": "client", "tools": []},
)
SHELL_RESULT = {"type": "shell_call_output", "call_id": "t", "output": []}


def test_results_of_the_rarer_calls_keep_their_ids_and_forms():
    body = b.request("responses", b.user("a"), *TOOL_SEARCH, SHELL_RESULT)
    assert fitted("responses", body, duplicates=False, text_parts=False).body == body


def test_a_tool_searchs_arguments_become_an_object():
    call, result = TOOL_SEARCH
    body = b.request("responses", b.user("a"), call | {"arguments": '{"q":"a"}'}, result)
    message = "Invalid type for 'input[1].arguments': expected an object, but got a string instead."
    sent = through("responses", body, message, has('"arguments": "'))
    assert sent["input"] == [b.user("a"), call, result]


@either("Conversation blocks and tool result blocks cannot be provided in the same turn.")
@pytest.mark.parametrize("protocol", ["chat", "messages"])
def test_the_model_speaks_between_results_and_the_users_words_in_messages(protocol, message):
    def is_rejected(body):
        return body["messages"][-2]["role"] == "user" or has("tool_result")(body["messages"][-1])

    sent = through(protocol, loop(protocol, b.user("b")), message, is_rejected, "messages")
    assert [turn["role"] for turn in sent["messages"]] == ["user", "assistant"] * 2 + ["user"]
    assert has("rain")(sent["messages"][2]) and has('"b"')(sent["messages"][4])


def test_a_failed_result_that_becomes_text_still_says_so():
    turns = b.user("a"), b.call("messages"), b.result("messages", is_error=True)
    made = fitted("messages", b.request("messages", *turns), undefined_calls=False)
    told = b.text("messages", "[tool error] [Result of an earlier call]\nrain")
    assert made.body["messages"][2] == b.user([told]) and "error_flag" in b.codes(made)


def test_a_bare_part_of_an_unknown_role_is_marked_too():
    body = b.request("chat", {"role": "page", "content": (part := b.text("chat", "a"))})
    marker = b.text("chat", "[A message with the role page]")
    assert fitted("chat", body, loose_forms=False).body["messages"] == [b.user([marker, part])]


def test_a_tools_bare_text_does_not_pass_for_the_users_in_gemini():
    result = {"functionResponse": {"name": "f", "response": {}}}
    body = gemini(said("tool", result), said("tool"))
    made = convert_request(body, "gemini", "gemini", model="m", profile={"loose_forms": False})
    marked = said("user", {"text": "[A message with the role tool]"}, {"text": "a"})
    assert made.body["contents"] == [said("user", result), marked]


def test_the_undefined_calls_of_a_turn_become_one_text_in_their_order():
    calls = [b.call("chat", name, name, "{}")["tool_calls"][0] for name in ("f", "weather", "g")]
    turns = b.user("a"), b.assistant("b", tool_calls=calls), b.result("chat", "weather")
    body = b.request("chat", *turns, tools=[b.tool("chat")])
    told = [f'[Earlier call: {{"name":"{name}","arguments":"{{}}"}}]' for name in "fg"]
    turn = b.assistant("\n\n".join(["b", *told]), tool_calls=[calls[1]])
    assert fitted("chat", body, undefined_calls=False).body["messages"][1] == turn


# Schemas.


def basic(schema):
    body = b.request("chat", tools=[b.tool("chat", schema=schema)])
    return b.definitions(fitted("chat", body, rich_schemas=False).body)[0]["parameters"]


@pytest.mark.parametrize(
    ("given", "added"),
    [
        ({"default": 5}, {"type": "number"}),
        ({"minItems": 1}, {"type": "array"}),
        ({"type": "bool"}, {"type": "boolean"}),
        ({"type": "object", "additionalProperties": {}}, {}),
        ({"allOf": [{"type": "integer"}, {"description": "A."}]}, {}),
    ],
)
def test_no_value_becomes_a_string_if_its_schema_says_otherwise(given, added):
    assert basic({"properties": {"a": given}}) == {"properties": {"a": given | added}}


def test_a_basic_shape_leaves_a_schema_some_value():
    assert basic({}) == {}
    given = {"type": "integer", "not": {"enum": [1]}}
    told = {"type": "integer", "description": 'JSON Schema: {"not":{"enum":[1]}}'}
    assert basic({"properties": {"a": given}}) == {"properties": {"a": told}}


def test_a_description_is_not_copied_into_every_branch():
    schema = {"properties": {"a": {"description": "a" * 1000, "anyOf": [TEXT] * 100}}}
    assert len(json.dumps(basic(schema))) == len(json.dumps(schema))


CLOSED = {"additionalProperties": False}
PAIR = {"properties": {"a": TEXT, "b": TEXT}}
NULLABLE = {"properties": {"a": TEXT, "b": {"type": ["string", "null"]}}}


@pytest.mark.parametrize(
    ("given", "added"),
    [
        ({"allOf": [{"properties": {name: TEXT}, "required": [name]} for name in "ab"]}, {}),
        (PAIR | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}, {}),
        ({"properties": {"a": TEXT}, "required": ["a", "b"]}, {}),
        ({"properties": {"next": {"$ref": "#"}}}, CLOSED),
        (PAIR | {"required": ["a"]}, CLOSED),
        (NULLABLE | {"required": ["a"]}, CLOSED | {"required": ["a", "b"]}),
    ],
)
def test_a_narrowed_answer_can_still_be_given_without_invention(given, added):
    body = b.request(
        "chat", response_format={"type": "json_schema", "json_schema": {"schema": given}}
    )
    profile = {"required_fields": ["additionalProperties", "required"]}
    made = convert_request(body, "chat", "chat", profile=profile).body
    assert made["response_format"]["json_schema"]["schema"] == given | added
