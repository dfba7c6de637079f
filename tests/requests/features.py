"""For each feature of the capability matrix, a request in every protocol that has it."""

from tests.support import PROTOCOLS
from tests.support import bodies as b

CHAT, RESPONSES, MESSAGES = PROTOCOLS
OPENAI = (CHAT, RESPONSES)
URL = "https://example.com/a.pdf"
FORMAT = {"name": "answer", "schema": b.SCHEMA, "strict": True}
BREAKPOINT = {"prompt_cache_breakpoint": {"mode": "explicit"}}


def items(build, protocols=PROTOCOLS):
    return {p: b.request(p, *build(p)) for p in protocols}


def parts(**by_protocol):
    return {p: b.request(p, b.user([part])) for p, part in by_protocol.items()}


def fields(**by_protocol):
    return {
        p: b.request(p, **{"tools": [b.tool(p, strict=False)]} | extra)
        for p, extra in by_protocol.items()
    }


def tools(**by_protocol):
    return {p: b.request(p, tools=[tool]) for p, tool in by_protocol.items()}


def same(extra, protocols=OPENAI):
    return fields(**dict.fromkeys(protocols, extra))


def reasoning(opaque, words=""):
    return items(
        lambda p: [b.user("a"), b.carrier(p, opaque, words), b.assistant("b"), b.user("c")]
    )


def own_reasoning(target):
    return reasoning(b.sealed(target))


EXAMPLES = {
    "text": items(lambda p: [b.user("a"), b.assistant("b"), b.user("c")]),
    "image": parts(**b.IMAGE),
    "inline_pdf": parts(**b.FILE),
    "file_url": parts(
        responses={"type": "input_file", "file_url": URL},
        messages={"type": "document", "source": {"type": "url", "url": URL}},
    ),
    "file_id": parts(
        chat={"type": "file", "file": {"file_id": "f"}},
        responses={"type": "input_file", "file_id": "f"},
        messages={"type": "document", "source": {"type": "file", "file_id": "f"}},
    ),
    "audio": parts(chat={"type": "input_audio", "input_audio": {"data": "AA==", "format": "mp3"}}),
    "image_in_result": items(
        lambda p: [b.call(p), b.result(p, content=[b.IMAGE[p]])], (RESPONSES, MESSAGES)
    ),
    "error_result": items(lambda p: [b.call(p), b.result(p, is_error=True)], [MESSAGES]),
    "system_prompt": items(lambda p: [{"role": "system", "content": "a"}, b.user("b")], [CHAT])
    | fields(responses={"instructions": "a"}, messages={"system": "a"}),
    "later_system_message": items(lambda p: [b.user("a"), {"role": "system", "content": "b"}]),
    "developer_message": items(lambda p: [{"role": "developer", "content": "a"}], OPENAI),
    "expired_turn_instruction": items(
        lambda p: [
            {"role": "system", "content": "a", "clear_at": "next_user_message"},
            b.user("b"),
        ],
        [MESSAGES],
    ),
    "assistant_prefill": items(lambda p: [b.user("a"), b.assistant("{")], [MESSAGES]),
    "function_tool": {
        p: b.request(p, b.call(p), b.result(p), tools=[b.tool(p, strict=False)]) for p in PROTOCOLS
    },
    "strict_tool": tools(**{p: b.tool(p, strict=True) for p in PROTOCOLS}),
    "tool_choice": same({"tool_choice": "required"})
    | fields(messages={"tool_choice": {"type": "tool", "name": "weather"}}),
    "allowed_tools": fields(
        chat={
            "tools": [b.tool(CHAT, name) for name in "ab"],
            "tool_choice": {
                "type": "allowed_tools",
                "allowed_tools": {
                    "mode": "auto",
                    "tools": [{"type": "function", "function": {"name": "a"}}],
                },
            },
        },
        responses={
            "tools": [b.tool(RESPONSES, name) for name in "ab"],
            "tool_choice": {
                "type": "allowed_tools",
                "mode": "auto",
                "tools": [{"type": "function", "name": "a"}],
            },
        },
    ),
    "serial_calls": same({"parallel_tool_calls": False})
    | fields(messages={"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}),
    "freeform_tool": tools(
        chat={"type": "custom", "custom": {"name": "f"}}, responses={"type": "custom", "name": "f"}
    ),
    "tool_namespace": tools(
        responses={"type": "namespace", "name": "n", "tools": [b.tool(RESPONSES)]}
    ),
    "additional_tools": items(
        lambda p: [
            {"type": "additional_tools", "role": "developer", "tools": [b.tool(p)]},
            b.user("a"),
        ],
        [RESPONSES],
    ),
    "deferred_tool": tools(**{p: b.tool(p, defer_loading=True) for p in (RESPONSES, MESSAGES)}),
    "client_tool_search": tools(responses={"type": "tool_search", "execution": "client"}),
    "hosted_tool": fields(chat={"web_search_options": {}})
    | tools(
        responses={"type": "code_interpreter"},
        messages={"type": "code_execution_20250825", "name": "code_execution"},
    ),
    "json_schema": fields(
        chat={"response_format": {"type": "json_schema", "json_schema": FORMAT}},
        responses={"text": {"format": {"type": "json_schema", **FORMAT}}},
        messages={"output_config": {"format": {"type": "json_schema", "schema": b.SCHEMA}}},
    ),
    "json_object": fields(
        chat={"response_format": {"type": "json_object"}, "messages": [b.user("JSON")]},
        responses={"text": {"format": {"type": "json_object"}}, "input": "JSON"},
    ),
    "token_limit": same({}, PROTOCOLS),
    "temperature": same({"temperature": 0.5}, PROTOCOLS),
    "seed": fields(chat={"seed": 1}),
    "stop_sequences": fields(chat={"stop": ["a"]}, messages={"stop_sequences": ["a"]}),
    "multiple_choices": fields(chat={"n": 2}),
    "effort": fields(
        chat={"reasoning_effort": "low"},
        responses={"reasoning": {"effort": "low"}},
        messages={"output_config": {"effort": "low"}},
    ),
    "thinking_budget": fields(messages={"thinking": {"type": "enabled", "budget_tokens": 2000}}),
    "reasoning_text": reasoning("", "Hm."),
    "own_reasoning_state": own_reasoning(MESSAGES),
    "foreign_reasoning_state": reasoning(b.sealed(CHAT, "another")),
    "state_handle": items(lambda p: [b.assistant("a", audio={"id": "x"}), b.user("b")], [CHAT])
    | fields(responses={"previous_response_id": "r"}, messages={"container": "c"}),
    "cache_breakpoint": parts(
        **{p: b.text(p, "a") | BREAKPOINT for p in OPENAI},
        messages=b.text(MESSAGES, "a") | {"cache_control": {"type": "ephemeral"}},
    ),
    "user_id": same({"safety_identifier": "u"}) | fields(messages={"metadata": {"user_id": "u"}}),
    "metadata": same({"metadata": {"a": "b"}}),
}
