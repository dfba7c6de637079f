"""Within one protocol, a server that reads only plain items is sent what conversion would write."""

import json

import pytest

from deltawire._engine.conversion import fit_request
from deltawire.requests import Unsupported
from tests.support import PROTOCOLS
from tests.support import bodies as b

ENGINES = ("vllm", "sglang", "llama.cpp", "ollama")
each_engine = pytest.mark.parametrize("engine", ENGINES)
PLAIN = {"extended_items": False}
READ = b.tool("responses", "read", strict=False)
FILES = {"type": "namespace", "name": "files", "description": "On disk.", "tools": [READ]}
PATCH = {"type": "custom", "name": "patch"}
THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "Hm."}


def within(protocol, body, profile=PLAIN, **options):
    return b.convert(body, protocol, protocol, profile=profile, **options)


@each_engine
def test_codex_tools_and_items_become_plain(engine):
    body = b.request(
        "responses",
        b.user("a"),
        {"type": "web_search_call", "action": {"query": "QUERY"}},
        THOUGHT,
        b.call("responses", name="read") | {"namespace": "files"},
        {"type": "custom_tool_call", "call_id": "c2", "name": "patch", "input": "+x"},
        b.result("responses"),
        {"type": "custom_tool_call_output", "call_id": "c2", "output": "done"},
        {"type": "agent_message", "author": "helper", "content": "REPORT"},
        tools=[{"type": "web_search"}, FILES, PATCH],
        instructions="A rule.",
        chat_template_kwargs={"a": 1},
    )
    conversion = within("responses", body, engine)
    sent = conversion.body
    tools = [(tool["type"], tool["name"]) for tool in sent["tools"]]
    assert tools == [("function", "files__read"), ("function", "patch")]
    assert [item.get("name") or item["type"] for item in sent["input"]] == [
        *("message", "message", "reasoning", "files__read", "patch"),
        *("function_call_output", "function_call_output", "message"),
    ]
    assert all(word in json.dumps(sent) for word in ("QUERY", "REPORT", "On disk."))
    assert THOUGHT in sent["input"] and sent["instructions"] == "A rule."
    assert sent["chat_template_kwargs"] == {"a": 1} and conversion.renames_calls
    assert {("hosted_tool", "tools[0]"), ("renamed", "tools[1].tools[0]")} <= {
        *b.losses(conversion)
    }


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_plain_request_stays_as_it_is(protocol):
    turns = b.user("a"), b.call(protocol), b.result(protocol)
    body = b.request(protocol, *turns, tools=[b.tool(protocol)])
    conversion = within(protocol, body, strict=True)
    assert conversion.body == body and not conversion.renames_calls


def test_a_flattened_tools_losses_point_into_its_namespace():
    tool = b.tool("responses", schema=b.SCHEMA | {"title": "A"}, strict=False)
    body = b.request("responses", tools=[FILES | {"tools": [READ, tool]}])
    conversion = within("responses", body, PLAIN | {"rejected_keywords": ["title"]})
    assert ("schema_changed", "tools[0].tools[1].parameters.title") in b.losses(conversion)


def test_a_result_may_answer_a_call_that_the_server_holds():
    result = b.result("responses")
    body = b.request("responses", result, tools=[FILES], previous_response_id="resp_1")
    sent = within("responses", body).body
    assert sent["input"] == [result] and sent["previous_response_id"] == "resp_1"


def test_a_caller_that_reads_the_servers_own_reply_is_refused_a_namespace():
    with pytest.raises(Unsupported, match="other names"):
        fit_request(b.request("responses", tools=[FILES]), "responses", None, PLAIN, ())


@pytest.mark.parametrize("protocol", ["responses", "messages"])
def test_a_hosted_tool_is_refused_unless_the_server_runs_it(protocol):
    hosted = {"type": "code_execution_1", "name": "code"}
    for tools, allowable in (([hosted, b.tool(protocol)], True), ([hosted], False)):
        error = b.refusal(b.request(protocol, tools=tools), protocol, protocol, profile="vllm")
        assert (error.codes, error.allowable) == (["hosted_tool"], allowable)
    other = FILES if protocol == "responses" else b.tool(protocol)
    profile = {"extends": "vllm", "hosted_tools": ["code_"]}
    body = b.request(protocol, tools=[hosted, other])
    assert hosted in within(protocol, body, profile).body["tools"]


@each_engine
def test_rarer_blocks_become_text(engine):
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"q": "QUERY"}}
    found = {"type": "web_search_tool_result", "tool_use_id": "s", "content": []}
    page = {"type": "search_result", "title": "T", "source": "S", "content": "PAGE"}
    body = b.request(
        "messages",
        b.user("a"),
        b.assistant([{"type": "redacted_thinking", "data": "x"}, search, found]),
        b.user("b"),
        b.call("messages"),
        b.result("messages", content=[{"type": "tool_reference", "tool_name": "LATE"}, page]),
        tools=[b.tool("messages", defer_loading=True)],
    )
    conversion = within("messages", body, engine)
    kinds = {block.get("type") for block in b.objects(conversion.body["messages"])}
    assert kinds == {None, "text", "tool_use", "tool_result"}
    sent = json.dumps(conversion.body)
    assert all(word in sent for word in ("QUERY", "LATE", "PAGE")) and "defer_loading" not in sent
    assert {"content_as_text", "reasoning_dropped", "tool_list_changed"} <= b.codes(conversion)


@each_engine
@pytest.mark.parametrize("content", ["no", [b.text("messages", "no")], None])
def test_a_failed_result_says_so_in_its_text(engine, content):
    result = b.result("messages", content=content, is_error=True)
    conversion = within("messages", b.request("messages", b.call("messages"), result), engine)
    assert "[tool error]" in str(b.results(conversion.body)) and "error_flag" in b.codes(conversion)


def test_text_after_results_becomes_a_message():
    result, note = b.result("messages")["content"], [b.text("messages", "A note.")]
    body = b.request("messages", b.call("messages"), b.user(result + note))
    assert b.turns(within("messages", body, "llama.cpp").body)[1:] == [b.user(result), b.user(note)]


@pytest.mark.parametrize("source", ["responses", "messages"])
@pytest.mark.parametrize("target", PROTOCOLS)
def test_a_results_media_moves_to_the_next_message(source, target):
    body = b.request(source, b.call(source), b.result(source, content=[b.IMAGE[source]]))
    conversion = b.convert(body, source, target, profile={"result_media": False})
    *_, result, attached = b.turns(conversion.body)
    assert b.PNG not in str(result) and b.PNG in str(attached) and attached["role"] == "user"
    assert "media_moved" in b.codes(conversion)


@each_engine
@pytest.mark.parametrize("target", PROTOCOLS)
@pytest.mark.parametrize("source", PROTOCOLS)
def test_no_engine_is_sent_a_file(source, target, engine):
    body = b.request(source, b.user([b.FILE[source]]))
    conversion = b.convert(body, source, target, profile=engine)
    assert b.PDF not in str(conversion.body) and "media" in b.codes(conversion)


@pytest.mark.parametrize("source", PROTOCOLS)
def test_a_server_that_ignores_the_choice_none_is_sent_no_tools(source):
    none = {"type": "none"} if source == "messages" else "none"
    body = b.request(source, tools=[b.tool(source)], tool_choice=none)
    conversion = b.convert(body, source, "messages", profile="llama.cpp")
    assert "tools" not in conversion.body and "tool_list_changed" in b.codes(conversion)


@pytest.mark.parametrize(
    ("engine", "target"),
    [("llama.cpp", "responses"), ("llama.cpp", "messages"), ("ollama", "messages")],
)
def test_a_format_that_the_server_ignores_goes_in_the_prompt(engine, target):
    form = {"format": {"type": "json_schema", "schema": b.SCHEMA}}
    body = b.request("messages", output_config=form)
    conversion = b.convert(body, "messages", target, profile=engine)
    sent = conversion.body
    assert "city" in (sent.get("system") or sent["instructions"]) and "json_schema" not in str(sent)
    assert "schema_not_enforced" in b.codes(conversion)


@each_engine
@pytest.mark.parametrize(
    ("protocol", "fields", "path"),
    [
        ("responses", {"previous_response_id": "resp_1"}, "previous_response_id"),
        ("responses", {"conversation": "conv_1"}, "conversation"),
        ("responses", {"input": [{"type": "item_reference", "id": "msg_1"}]}, "input[0]"),
        ("messages", {"thread": {"type": "continue", "previous_message_id": "m"}}, "thread"),
    ],
)
def test_a_handle_is_refused_where_nothing_is_stored(engine, protocol, fields, path):
    body = b.request(protocol) | fields
    assert b.causes(body, protocol, protocol, profile=engine) == [("state_handle", path)]


@pytest.mark.parametrize("engine", ["llama.cpp", "ollama"])
def test_json_mode_that_the_server_ignores_goes_in_the_prompt(engine):
    body = b.request("responses", text={"format": {"type": "json_object"}})
    conversion = within("responses", body, engine)
    assert "JSON" in conversion.body["instructions"] and "text" not in conversion.body
    assert b.losses(conversion) == [("schema_not_enforced", "text.format")]


def test_each_part_of_an_assistants_message_becomes_a_message():
    said = b.assistant([{"type": "output_text", "text": text} for text in ("One.", "Two.")])
    sent = within("responses", b.request("responses", said, b.user("a")), "vllm").body
    assert [item["content"] for item in sent["input"]] == ["One.", "Two.", "a"]
