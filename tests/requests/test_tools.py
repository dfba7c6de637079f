import re
from ast import literal_eval

import pytest

from tests.support import bodies as b

CHOICES = {
    "auto": {"chat": "auto", "responses": "auto", "messages": {"type": "auto"}},
    "none": {"chat": "none", "responses": "none", "messages": {"type": "none"}},
    "required": {"chat": "required", "responses": "required", "messages": {"type": "any"}},
    "named": {
        "chat": {"type": "function", "function": {"name": "weather"}},
        "responses": {"type": "function", "name": "weather"},
        "messages": {"type": "tool", "name": "weather"},
    },
}
FORMATS = {
    "chat": lambda schema: {
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "output", "schema": schema, "strict": True},
        }
    },
    "responses": lambda schema: {
        "text": {
            "format": {"type": "json_schema", "name": "output", "schema": schema, "strict": True}
        }
    },
    "messages": lambda schema: {
        "output_config": {"format": {"type": "json_schema", "schema": schema}}
    },
}
BOUNDED = b.SCHEMA | {"properties": {"city": {"type": "string", "maxLength": 9}}}
OPTIONAL = b.SCHEMA | {"required": []}


def strictness(target, strict):
    """The field that a tool gets. Only Responses needs to be told that one is lax."""
    return {"strict": strict} if strict or target == "responses" else {}


@b.each_direction
@pytest.mark.parametrize("strict", [True, False])
def test_definitions_cross(source, target, strict):
    body = b.request(source, tools=[b.tool(source, description="d", strict=strict)])
    written = b.convert(body, source, target, strict=True).body
    assert written["tools"] == [b.tool(target, description="d", **strictness(target, strict))]


@b.each_direction
def test_each_protocols_default_strictness_crosses(source, target):
    written = b.convert(b.request(source, tools=[b.tool(source)]), source, target).body
    assert written["tools"] == [b.tool(target, **strictness(target, source == "responses"))]


def test_default_strictness_gives_way_where_the_schema_rules_it_out():
    body = b.request("responses", tools=[b.tool("responses", schema=OPTIONAL)])
    conversion = b.convert(body, "responses", "chat")
    assert conversion.body["tools"] == [b.tool("chat", schema=OPTIONAL)]
    assert b.losses(conversion) == [("schema_changed", "tools[0]")]


@pytest.mark.parametrize(
    ("source", "target", "schema", "path"),
    [
        ("chat", "messages", BOUNDED, "tools[0].function.parameters.properties.city.maxLength"),
        ("messages", "chat", OPTIONAL, "tools[0].input_schema.required"),
    ],
)
def test_strictness_that_the_target_lacks_is_refused(source, target, schema, path):
    body = b.request(source, tools=[b.tool(source, schema=schema, strict=True)])
    assert b.causes(body, source, target) == [("schema_not_enforced", path)]
    written = b.convert(body, source, target, allow=["schema_not_enforced"]).body
    assert written["tools"] == [b.tool(target, schema=schema)]


@b.each_direction
@pytest.mark.parametrize("choice", CHOICES)
def test_tool_choice_crosses(source, target, choice):
    body = b.request(source, tools=[b.tool(source)], tool_choice=CHOICES[choice][source])
    expected = None if choice == "auto" else CHOICES[choice][target]
    assert b.convert(body, source, target).body.get("tool_choice") == expected


@pytest.mark.parametrize(("source", "target"), [("chat", "responses"), ("responses", "chat")])
def test_a_default_is_written_only_to_overrule_the_profile(source, target):
    usual = {"tool_choice": "auto", "parallel_tool_calls": True, "service_tier": "auto"}
    body = b.request(source, tools=[b.tool(source)], **usual)
    written = b.convert(body, source, target, strict=True).body
    assert not written.keys() & usual
    for profile in ({"extra_fields": {"parallel_tool_calls": False}}, "llama.cpp"):
        assert b.convert(body, source, target, profile=profile).body["parallel_tool_calls"] is True


@pytest.mark.parametrize("choice", [*CHOICES, None])
def test_serial_calls_cross_but_never_sit_on_none(choice):
    body = b.request("chat", tools=[b.tool("chat")], parallel_tool_calls=False)
    body["tool_choice"] = choice and CHOICES[choice]["chat"]
    written = b.convert(body, "chat", "messages").body
    flag = {} if choice == "none" else {"disable_parallel_tool_use": True}
    assert written["tool_choice"] == CHOICES[choice or "auto"]["messages"] | flag
    if flag:
        assert b.convert(written, "messages", "responses").body["parallel_tool_calls"] is False


def test_a_subset_of_tools_is_never_loosened():
    tools = [b.tool("responses", name) for name in "abc"]
    subset = [{"type": "function", "name": name} for name in "ac"]
    choice = {"type": "allowed_tools", "mode": "auto", "tools": subset}
    body = b.request("responses", tools=tools, tool_choice=choice)
    written = b.convert(body, "responses", "messages").body
    assert [tool["name"] for tool in written["tools"]] == ["a", "c"]
    chat = b.convert(body, "responses", "chat").body
    assert b.convert(chat, "chat", "responses").body["tool_choice"] == choice


SEARCH = {"type": "web_search"}
CLAUDE_SEARCH = {"type": "web_search_20250305", "name": "web_search"}


@pytest.mark.parametrize(
    ("source", "fields"),
    [
        ("chat", {"web_search_options": {}}),
        ("responses", {"tools": [SEARCH]}),
        ("responses", {"tools": [SEARCH, {"type": "mcp"}], "tool_choice": "required"}),
        ("responses", {"tools": [SEARCH, b.tool("responses")], "tool_choice": SEARCH}),
        (
            "responses",
            {
                "tools": [SEARCH, b.tool("responses")],
                "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [SEARCH]},
            },
        ),
        ("responses", {"input": [{"type": "additional_tools", "tools": [SEARCH]}]}),
        ("messages", {"tools": [CLAUDE_SEARCH]}),
        ("messages", {"mcp_servers": [{"name": "pay"}]}),
        (
            "messages",
            {
                "tools": [CLAUDE_SEARCH, b.tool("messages")],
                "tool_choice": {"type": "tool", "name": "web_search"},
            },
        ),
    ],
)
def test_the_only_or_forced_tool_is_never_dropped(source, fields):
    target = "messages" if source == "chat" else "chat"
    options = {"allow": ["hosted_tool", "constraint"], "profile": {"web_search": False}}
    error = b.refusal(b.request(source) | fields, source, target, **options)
    assert (error.codes, error.allowable) == (["hosted_tool"], False)
    assert "cannot be allowed" in str(error)


@pytest.mark.parametrize(
    "fields",
    [
        {"tools": [SEARCH, b.tool("responses")]},
        {"tools": [SEARCH], "tool_choice": "none"},
        {"input": [{"role": "user", "content": "And?"}, {"type": "web_search_call"}]},
    ],
)
def test_any_other_hosted_tool_can_be_dropped(fields):
    conversion = b.convert(
        b.request("responses") | fields, "responses", "chat", allow=["hosted_tool"]
    )
    assert "hosted_tool" in b.codes(conversion)


def test_a_withdrawn_tool_is_not_offered():
    removal = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "a"}}
    change = {"role": "system", "content": [removal]}
    tools = [b.tool("messages", name) for name in "ab"]
    body = b.request("messages", b.user("hi"), change, tools=tools)
    conversion = b.convert(body, "messages", "responses")
    assert [tool["name"] for tool in conversion.body["tools"]] == ["b"]
    assert b.codes(conversion) == {"tool_list_changed"}


@b.each_direction
def test_names_are_made_to_fit_everywhere_and_restored(source, target):
    names = ["mcp__" + "x" * 70 + "a", "mcp__" + "x" * 70 + "b", "a.b", "a_b", "天気"]
    choice = str(CHOICES["named"][source]).replace("weather", names[0])
    items = b.call(source, name=names[0]), b.result(source)
    body = b.request(source, *items, tools=[b.tool(source, name) for name in names])
    conversion = b.convert(body | {"tool_choice": literal_eval(choice)}, source, target)
    sent = [tool["name"] for tool in b.definitions(conversion.body)]
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in sent)
    assert sent[3] == "a_b"
    assert sent[0] in str(conversion.body["tool_choice"])
    assert sent[0] in str(b.turns(conversion.body))
    assert [conversion.calls().client_tool(name)[0] for name in sent] == names


@pytest.mark.parametrize("target", ["chat", "messages"])
def test_namespaces_flatten_without_collisions(target):
    p = "responses"
    spaces = [
        {"type": "namespace", "name": name, "description": "", "tools": [b.tool(p, "f")]}
        for name in ("a", "b", "functions")
    ]
    items = b.call(p, name="f") | {"namespace": "b"}, b.result(p)
    conversion = b.convert(b.request(p, *items, tools=[*spaces, b.tool(p, "a__f")]), p, target)
    sent = [tool["name"] for tool in b.definitions(conversion.body)]
    assert sent[1:] == ["b__f", "f", "a__f"]
    assert "b__f" in str(b.turns(conversion.body))
    assert [conversion.calls().client_tool(name)[:2] for name in sent] == [
        ("f", "a"),
        ("f", "b"),
        ("f", "functions"),
        ("a__f", None),
    ]


def test_freeform_tools_are_wrapped_unless_the_target_has_them():
    grammar = {"type": "grammar", "syntax": "lark", "definition": 'start: "x"'}
    tool = {"type": "custom", "name": "patch", "format": grammar}
    items = [
        {"type": "custom_tool_call", "call_id": "c1", "name": "patch", "input": 'a "b"'},
        {"type": "custom_tool_call_output", "call_id": "c1", "output": "ok"},
    ]
    body = b.request("responses", *items, tools=[tool])
    wrapped = b.convert(body, "responses", "messages")
    fields = wrapped.body["tools"][0]["input_schema"]["properties"]
    assert list(fields) == ["input"]
    assert grammar["definition"] in fields["input"]["description"]
    assert wrapped.body["messages"][0]["content"][0]["input"] == {"input": 'a "b"'}
    assert wrapped.calls().client_tool("patch") == ("patch", None, True)
    assert b.losses(wrapped) == [("freeform_wrapped", "tools[0]"), ("grammar", "tools[0].format")]

    native = b.convert(body, "responses", "chat", profile={"freeform_tools": True}, strict=True)
    assert native.calls().client_tool("patch") == ("patch", None, False)
    back = b.convert(native.body, "chat", "responses", strict=True).body
    assert (back["tools"], back["input"]) == ([tool], items)


def test_a_client_run_search_defines_tools():
    p = "responses"
    search = {"type": "tool_search", "execution": "client", "parameters": b.SCHEMA}
    common = {"call_id": "s1", "execution": "client"}
    asked = {"type": "tool_search_call", "arguments": {"city": "x"}, **common}
    found = {"type": "tool_search_output", "tools": [b.tool(p)], **common}
    conversion = b.convert(b.request(p, b.user("go"), asked, found, tools=[search]), p, "chat")
    assert [tool["name"] for tool in b.definitions(conversion.body)] == ["tool_search", "weather"]
    assert b.results(conversion.body) == [("s1", "Tools now available: weather")]
    assert conversion.calls().client_item("tool_search") == "tool_search_call"
    assert conversion.calls().client_item("weather") is None


def test_legacy_functions_need_allowing():
    asked = b.assistant(None, function_call={"name": "f", "arguments": "{}"})
    answer = {"role": "function", "name": "f", "content": "ok"}
    body = b.request("chat", asked, answer, asked, answer, functions=[{"name": "f"}])
    assert b.causes(body, "chat", "messages") == [("legacy_functions", "functions")]
    written = b.convert(body, "chat", "messages", allow=["legacy_functions"]).body
    assert len(set(b.call_ids(written))) == len(b.results(written)) == 2


def test_schemas_lose_only_what_the_profile_rejects():
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "items": [{"properties": {"format": {"type": "string", "format": "uri"}}}, {"$ref": "#/x"}],
    }
    body = b.request("messages", tools=[b.tool("messages", schema=schema)])
    kept = b.convert(body, "messages", "responses", strict=True).body["tools"][0]["parameters"]
    assert kept == schema | {"type": "object", "properties": {}}
    profile = {"rejected_keywords": ["$schema", "format"]}
    conversion = b.convert(body, "messages", "responses", profile=profile)
    cut = conversion.body["tools"][0]["parameters"]
    assert cut["items"][0] == {"properties": {"format": {"type": "string"}}}
    assert [loss.path for loss in conversion.losses] == [
        'tools[0].input_schema["$schema"]',
        "tools[0].input_schema.items[0].properties.format.format",
    ]


@b.each_direction
def test_structured_output_crosses_apart_from_tool_strictness(source, target):
    body = b.request(source, tools=[b.tool(source, strict=False)], **FORMATS[source](b.SCHEMA))
    written = b.convert(body, source, target).body
    assert FORMATS[target](b.SCHEMA).items() <= written.items()
    assert written["tools"] == [b.tool(target, **strictness(target, False))]


def test_an_answer_schema_that_cannot_be_enforced_is_refused():
    body = b.request("responses", **FORMATS["responses"](BOUNDED))
    path = "text.format.schema.properties.city.maxLength"
    assert b.causes(body, "responses", "messages") == [("schema_not_enforced", path)]
    written = b.convert(body, "responses", "messages", allow=["schema_not_enforced"]).body
    assert written["output_config"]["format"]["schema"] == b.SCHEMA

    body = b.request("messages", **FORMATS["messages"](OPTIONAL))
    assert b.refusal(body, "messages", "responses").codes == ["schema_not_enforced"]
    written = b.convert(body, "messages", "responses", allow=["schema_not_enforced"]).body
    assert "strict" not in written["text"]["format"]


def test_an_open_answer_schema_is_closed_for_messages():
    schema = {key: value for key, value in b.SCHEMA.items() if key != "additionalProperties"}
    conversion = b.convert(b.request("chat", **FORMATS["chat"](schema)), "chat", "messages")
    assert conversion.body["output_config"]["format"]["schema"] == b.SCHEMA
    assert ("schema_changed", "response_format.json_schema.schema") in b.losses(conversion)
    anything = b.request("chat", **FORMATS["chat"]({"type": "object"}))
    assert b.refusal(anything, "chat", "messages").codes == ["schema_not_enforced"]
