"""Rejections that clients bring about with their tools, media and histories, and their mends.

Each error is worded as a server has been reported to word it.
"""

import json
import random
from contextlib import suppress

import pytest

from deltawire import convert_request
from deltawire._protocols.common.required_fields import FOR_CHAT, FOR_MESSAGES, FOR_RESPONSES
from deltawire.requests import MalformedRequest, Unsupported
from tests.exchange.rejecting import VAGUE, either, gemini, has, loop, said, through
from tests.support import PROTOCOLS
from tests.support import bodies as b
from tests.support.driver import routing, run

SEEDS = 100
JPEG = "/9j/4AAQSkZJRg=="
SEARCH, PATCH = {"type": "web_search"}, {"type": "custom", "name": "patch"}


# Hosted tools.


@either("Only function tools are supported. Others are not executed here.")
def test_codex_reaches_a_server_that_takes_only_functions(message):
    body = b.request("responses", tools=[b.tool("responses"), PATCH, SEARCH])
    sent = through("responses", body, message, has('"custom"', "web_search"))
    assert [tool["name"] for tool in sent["tools"]] == ["weather", "patch"]


def test_beside_a_search_the_tenth_request_lacks_only_what_is_rejected():
    routes, tools = routing("responses"), [b.tool("responses"), SEARCH]
    fields = {"tools": tools, "temperature": 0.5, "top_p": 0.5, "max_output_tokens": 9000}

    def server(body):
        return (400, {"error": {"message": VAGUE}}) if has("top_p", "9000")(body) else None

    for _ in range(10):
        exchange, bodies = run(routes, server, "responses", **fields)
        assert exchange.record.error is None
    (body,) = bodies
    assert (body["tools"], body["temperature"]) == (tools, 0.5)


@pytest.mark.parametrize(
    ("tools", "status", "message"),
    [
        ([SEARCH, {"type": "code_interpreter"}], 400, VAGUE),
        ([{"type": "code_interpreter"}], 400, "The code must be valid: execution failed"),
        ([{"type": "code_interpreter"}], 400, "`temperature`: the tool could not be executed"),
        ([SEARCH], 400, "The search failed"),
        ([SEARCH], 500, "Unsupported `temperature`"),
    ],
)
def test_nothing_is_sent_again_if_a_hosted_tool_may_have_worked(tools, status, message):
    error = status, {"error": {"message": message}}
    _, bodies = run(routing("responses"), lambda _: error, "responses", tools=tools, temperature=1)
    assert len(bodies) == 1


def test_a_functions_name_tells_of_no_work_and_other_hosted_tools_stay():
    hosted = {"type": "mcp", "server_label": "a"}
    body = b.request(
        "responses", tools=[b.tool("responses", "execute", {"type": "object"}), hosted]
    )
    message = "Invalid schema for function 'execute': an object must have properties."
    sent = through("responses", body, message, lambda body: not has("properties")(body))
    assert sent["tools"][1] == hosted
    body = b.request("responses", tools=[PATCH, hosted])
    message = "Unsupported tool type: custom"
    assert through("responses", body, message, has('"custom"'))["tools"][1] == hosted


@either("messages.1.content.0.server_tool_use.id: String should match pattern '^srvtoolu_'")
@pytest.mark.parametrize("kind", ["tool_result", "web_search_tool_result"])
def test_another_servers_hosted_call_becomes_the_assistants_text(message, kind):
    call = {"type": "server_tool_use", "id": "call_1", "name": "reader", "input": {"q": "otter"}}
    result = {"type": kind, "tool_use_id": "call_1", "content": "walrus"}
    turn = b.assistant([call, result, b.text("messages", "Done.")])
    body = b.request("messages", b.user("a"), turn, b.user("b"))
    sent = through("messages", body, message, has("call_1"))
    for each in (sent, convert_request(body, "messages", "chat").body):
        _, told, last = each["messages"]
        assert all(has(word)(told) for word in ("otter", "walrus", "Done.")) and last == b.user("b")


# Tools.


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(
    ("message", "most"),
    [("'tools[0].description' is too long: the maximum is 500, not 1806.", 500), (VAGUE, 1024)],
)
def test_a_long_description_goes_on_in_the_prompt(protocol, message, most):
    body = b.request("messages", tools=[b.tool("messages", description="Word. " * 300 + "Otter.")])

    def length(body):
        return len(b.definitions(body)[0]["description"])

    sent = through("messages", body, message, lambda body: length(body) > most, protocol)
    assert most - 10 < length(sent) <= most
    assert json.dumps(sent).count("Word.") == 300 and has("Otter.")(sent)


@either("tools: Tool names must be unique.")
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_repeated_tool_becomes_one_unless_its_schema_differs(protocol, message):
    tools = [b.tool(protocol, description=text) for text in ("One.", "Two.")]
    sent = through(protocol, b.request(protocol, tools=tools), message, lambda s: s["tools"][1:])
    assert [tool["description"] for tool in b.definitions(sent)] == ["One.\n\nTwo."]
    tools[1] = b.tool(protocol, schema={"type": "object"})
    assert not through(
        protocol, b.request(protocol, tools=tools), message, lambda s: s["tools"][1:]
    )


def described(kind, **keywords):
    return {"type": kind, "description": "JSON Schema: " + json.dumps(keywords).replace(" ", "")}


NULL = {"type": "null"}


@pytest.mark.parametrize(
    ("given", "basic"),
    [
        ({"type": "integer", "enum": [1, 2]}, described("integer", enum=[1, 2])),
        ({"enum": [1.5]}, described("number", enum=[1.5])),
        ({"type": "string", "enum": ["", "a"]}, described("string", enum=["", "a"])),
        ({"type": "enum"}, described("string", type="enum")),
        ({}, {"type": "string"}),
        (
            {"type": "object", "properties": {}, "required": ["a"]},
            described("object", required=["a"]) | {"properties": {}, "required": []},
        ),
        (
            {"anyOf": [{"type": "string"}, NULL], "description": "A."},
            {"anyOf": [{"type": "string", "description": "A."}, NULL]},
        ),
    ],
)
def test_a_parameter_gets_a_basic_shape_and_the_rest_is_described(given, basic):
    tool = b.tool("chat", schema={"type": "object", "properties": {"a": given}})
    body = b.request("chat", tools=[tool])
    fitted = b.convert(body, "chat", "chat", profile={"rich_schemas": False})
    assert b.definitions(fitted.body)[0]["parameters"]["properties"] == {"a": basic}
    assert b.codes(fitted) == {"schema_changed"}


@either("function_declarations[0].parameters.properties[a].enum: only allowed for STRING type")
def test_an_enum_of_numbers_gets_past_googles_validator(message):
    schema = {"type": "object", "properties": {"a": {"type": "integer", "enum": [7]}}}
    body = gemini(tools=[{"functionDeclarations": [{"name": "f", "parameters": schema}]}])
    assert has("[7]")(through("gemini", body, message, has('"enum": [')))


@either("tools.0.custom.input_schema: input_schema does not support anyOf at the top level")
def test_a_choice_at_a_schemas_root_keeps_its_parameters(message):
    body = b.request("messages", tools=[b.tool("messages", schema={"anyOf": [b.SCHEMA]})])
    sent = through("messages", body, message, has('"anyOf": ['))
    assert sent["tools"][0]["input_schema"]["properties"] == b.SCHEMA["properties"]


def test_a_path_in_another_protocol_still_names_its_field():
    body = b.request("chat", tools=[b.tool("chat", strict=True)], top_p=0.5)
    message = "tools.0.custom.strict: Extra inputs are not permitted"
    sent = through("chat", body, message, has("strict"))
    assert sent == body | {"tools": [b.tool("chat")]}


# Settings.


@either("response_format is not supported by this model")
def test_json_mode_moves_to_the_prompt_and_a_schema_does_not(message):
    body = b.request("chat", response_format={"type": "json_object"})
    assert has("nothing but JSON")(through("chat", body, message, has("response_format")))
    body["response_format"] = {"type": "json_schema", "json_schema": {"schema": b.SCHEMA}}
    assert not through("chat", body, message, has("response_format"))


def test_a_strict_format_is_closed_and_stays_strict():
    schema = {"type": "object", "properties": b.SCHEMA["properties"]}
    wanted = {"type": "json_schema", "name": "a", "strict": True}
    body = b.request("responses", text={"format": wanted | {"schema": schema}})
    message = "'additionalProperties' must be false, and 'required' list all of the properties."
    sent = through("responses", body, message, body.__eq__)
    assert sent["text"]["format"] == wanted | {"schema": b.SCHEMA}


@either("safety_settings[1]: element predicate failed: $.category in (HARM_CATEGORY_HARASSMENT)")
@pytest.mark.parametrize(
    ("threshold", "may_go"), [("BLOCK_NONE", True), ("BLOCK_ONLY_HIGH", False)]
)
def test_a_safety_setting_goes_only_if_it_blocks_nothing(message, threshold, may_go):
    known = {"category": "HARM_CATEGORY_HARASSMENT", "threshold": "BLOCK_LOW_AND_ABOVE"}
    unknown = {"category": "HARM_CATEGORY_CIVIC_INTEGRITY", "threshold": threshold}
    sent = through("gemini", gemini(safetySettings=[known, unknown]), message, has("CIVIC"))
    assert sent == (gemini(safetySettings=[known]) if may_go else None)


@pytest.mark.parametrize(("name", "may_go"), [("session", True), ("guardrail", False)])
def test_a_field_that_google_does_not_know_goes_unless_it_may_bind(name, may_go):
    message = f'Invalid JSON payload received. Unknown name "{name}": Cannot find field.'
    sent = through("gemini", gemini(**{name: "a"}), message, has(name))
    assert sent == (gemini() if may_go else None)


ANSWER = b.assistant([{"type": "output_text", "text": "b"}])
ANSWERED = b.request("responses", b.user("a"), ANSWER, b.user("c"))


@pytest.mark.parametrize(
    ("protocol", "body", "message", "supplied"),
    [
        ("chat", loop("chat"), "tools.0.function.description: Field required", 'ion": "weather"'),
        ("chat", loop("chat"), "function_response.name: Name cannot be empty.", 'n", "name": "wea'),
        ("chat", loop("chat"), "max_tokens: Field required", '"max_tokens": 4096'),
        ("chat", loop("chat"), "For tools, set reasoning_effort to 'none'.", 'effort": "none"'),
        ("chat", loop("chat"), "enable_thinking must be set to false", 'thinking": false'),
        ("responses", ANSWERED, "Instructions are required", '"instructions": ""'),
        ("responses", ANSWERED, "It is missing `input.status`", '"status": "completed"'),
        ("responses", ANSWERED, "input.1.content.0.annotations: Field required", 'tions": []'),
        ("messages", loop("messages"), "content[].thinking must be passed back", '"thinking": ""'),
    ],
)
def test_a_field_that_the_server_demands_gets_a_neutral_value(protocol, body, message, supplied):
    assert through(protocol, body, message, lambda sent: not has(supplied)(sent))


@pytest.mark.parametrize("asked", [{}, {"reasoning_effort": "high"}])
def test_an_effort_that_is_rejected_beside_tools_stays_without_them(asked):
    routes = routing("chat")

    def server(body):
        error = {"error": {"message": "For tools, set reasoning_effort to 'none'."}}
        return (400, error) if "tools" in body and body.get("reasoning_effort") != "none" else None

    for _ in range(3):
        _, with_tools = run(routes, server, "chat", tools=[b.tool("chat")], **asked)
        _, (without,) = run(routes, server, "chat", **asked)
        assert with_tools[-1]["reasoning_effort"] == "none"
        assert without.get("reasoning_effort") == asked.get("reasoning_effort")
    assert len(with_tools) == 1


@pytest.mark.parametrize(
    ("message", "efforts"),
    [
        ("`reasoning_effort` must be one of `none` or `default`", [None, None, "none"]),
        ("reasoning_effort xhigh is not supported. Group Fallbacks=None", ["high", "low", "low"]),
        ("reasoning_effort xhigh fits none of the deployments", ["high", "low", "low"]),
    ],
)
def test_a_rejected_effort_does_not_switch_reasoning_off(message, efforts):
    routes = routing("chat")

    def server(body):
        return (400, {"error": {"message": message}}) if has("xhigh")(body) else None

    asked = ("xhigh", "low", "none" if "none" in efforts else "low")
    sent = [run(routes, server, reasoning_effort=effort)[1][-1] for effort in asked]
    assert [body.get("reasoning_effort") for body in sent] == efforts


def test_instructions_become_a_message_for_a_server_without_the_field():
    body = b.request("responses", instructions="Be brief.")
    sent = through("responses", body, "Argument not supported: instructions", has("instructions"))
    assert sent["input"][0] == {"type": "message", "role": "system", "content": "Be brief."}


# Histories.


@either("Invalid value: 'error'. Supported values are: 'system', 'assistant' and 'user'.")
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_an_unknown_role_becomes_marked_user_text(protocol, message):
    turns = {"role": "error", "content": "Oops."}, {"role": "ai", "content": "b"}, b.user("c")
    sent = through(protocol, b.request(protocol, *turns), message, has('"error"', '"ai"'))
    assert [turn["role"] for turn in b.turns(sent)] == ["user", "assistant", "user"]
    assert has("[A message with the role error]\\nOops.")(sent)


@either("Please use a valid role: user, model.")
def test_gemini_gets_only_its_two_roles_and_opens_on_the_user(message):
    def is_rejected(body):
        return [each["role"] for each in body["contents"]] != ["user", "model", "user"]

    sent = through("gemini", gemini(said("assistant"), said("error")), message, is_rejected)
    assert sent["contents"][2]["parts"][0] == {"text": "[A message with the role error]"}


@either("No user query found in messages.")
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_trimmed_history_opens_on_the_user(protocol, message):
    body = b.request(protocol, b.call(protocol), b.result(protocol), tools=[b.tool(protocol)])
    sent = through(protocol, body, message, lambda s: b.turns(s)[0].get("role") != "user")
    assert b.turns(sent)[0] == b.user("[The conversation begins.]") and len(b.results(sent)) == 1


@either("messages.0.content: Input should be a valid string")
def test_a_messages_server_gets_strings(message):
    parts = [b.text("messages", "a"), b.text("messages", "b") | {"cache_control": {"type": "x"}}]
    body = b.request("messages", b.user(parts), system=parts)
    sent = through("messages", body, message, has('"text"'))
    assert (sent["system"], sent["messages"]) == ("a\n\nb", [b.user("a\n\nb")])


def test_a_server_of_strings_gets_one_in_place_of_an_image_too():
    body = b.request("chat", b.user([b.text("chat", "Look."), b.IMAGE["chat"]]))
    sent = through("chat", body, VAGUE, has('"type"'))
    assert sent["messages"] == [b.user("Look.\n\n[image omitted]")]


@either("Image does not match the provided media type image/png")
@pytest.mark.parametrize("protocol", [*PROTOCOLS, "gemini"])
def test_an_image_with_a_wrong_label_still_reaches_the_model(protocol, message):
    if protocol == "gemini":
        body = gemini(said("user", {"inlineData": {"mimeType": "image/png", "data": b.PNG}}))
    else:
        body = b.request(protocol, b.user([b.IMAGE[protocol]]))
    text = json.dumps(body).replace(b.PNG, JPEG)
    sent = through(protocol, json.loads(text), message, has("image/png"))
    assert has(JPEG)(sent) and has("image/jpeg")(sent)


@either("`tool_use` ids must be unique")
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_repeated_id_is_renewed_together_with_its_result(protocol, message):
    body = loop(protocol, b.call(protocol), b.result(protocol, content="snow"))
    sent = through(protocol, body, message, lambda body: len(set(b.call_ids(body))) < 2)
    assert b.results(sent) == [*zip(b.call_ids(sent), ("rain", "snow"), strict=True)]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_result_does_not_answer_an_interrupted_call_with_its_id(protocol):
    turns = b.call(protocol), b.user("Stop."), b.call(protocol), b.result(protocol)
    body = b.request(protocol, *turns)
    fitted = b.convert(body, protocol, protocol, profile={"duplicates": False}).body
    assert b.results(fitted) == [(b.call_ids(fitted)[1], "rain")]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_only_the_calls_of_tools_that_are_not_offered_become_text(protocol):
    body = loop(protocol, b.call(protocol, "c2", ""), b.result(protocol, "c2", "snow"))
    sent = through(protocol, body, "Invalid 'name': empty string.", has('"name": ""'))
    assert b.results(sent) == [("c1", "rain")] and b.call_ids(sent) == ["c1"]
    assert json.dumps(sent).count("Oslo") == 2 and has("snow")(sent)


@either("messages.1.tool_calls.0.function.arguments: Input should be a valid string")
def test_values_get_their_json_types(message):
    body = loop("chat", stop="end", max_completion_tokens=9.0)
    body["messages"][1]["tool_calls"][0]["function"]["arguments"] = {"a": 1}
    body["messages"][2]["content"] = {"b": 2}
    sent = through("chat", body, message, has('{"a": 1}'))
    assert sent["messages"][1]["tool_calls"][0]["function"]["arguments"] == '{"a":1}'
    assert (sent["messages"][2]["content"], sent["stop"]) == ('{"b":2}', ["end"])
    assert type(sent["max_completion_tokens"]) is int


def test_an_experiment_that_only_moves_the_fault_is_no_progress():
    """Taken for progress, the joining would become a lesson that is never put in doubt."""

    def server(body):
        at = len(body["messages"]) - 1
        return (400, {"error": {"message": f"Fault at messages[{at}]"}}) if "seed" in body else None

    routes, turns = routing("chat"), [b.user("a"), b.user("b")]
    for _ in range(10):
        _, bodies = run(routes, server, messages=turns, seed=1)
    assert bodies[-1]["messages"] == turns


EVERY_KEY = {
    **dict.fromkeys(("loose_forms", "loose_schemas", "rich_schemas", "text_parts"), False),
    **dict.fromkeys(("duplicates", "wrong_labels", "undefined_calls", "empty_values"), False),
    **dict.fromkeys(("opening_assistant", "instructions_field", "broken_arguments"), False),
    "max_description_length": 128,
    "required_fields": [*FOR_CHAT, *FOR_RESPONSES, *FOR_MESSAGES],
}


@pytest.mark.parametrize("protocol", [*PROTOCOLS, "gemini"])
def test_no_rule_trips_over_a_malformed_request_or_edits_the_clients(protocol):
    source = "chat" if protocol == "gemini" else protocol
    tools = [b.tool(source, description="Word. " * 30)] * 2
    turns = b.call(source, "c2", "gone"), b.result(source, "c2"), b.user([b.IMAGE[source]])
    whole = convert_request(loop(source, *turns, tools=tools), source, protocol).content
    for seed in range(SEEDS):
        rng, body = random.Random(seed), json.loads(whole)
        for holder in rng.choices([each for each in b.objects(body) if each], k=seed % 4):
            holder[rng.choice([*holder])] = rng.choice(
                [None, 1, "", "a", [], {}, [1], [{}], {"a": []}]
            )
        given = json.dumps(body)
        with suppress(MalformedRequest, Unsupported):
            convert_request(body, protocol, protocol, model="m", profile=EVERY_KEY)
        assert json.dumps(body) == given, seed
