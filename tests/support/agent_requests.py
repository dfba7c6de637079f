"""One synthetic coding-agent conversation, spelt out in each of the three protocols."""

import json
import random

TEXT = (
    "the file test value error return import class self result path line module check read "
    'write build cache token stream def if else for in not None True "quoted" {} []'
)
WORDS = TEXT.split()
TOOL_COUNT = 24


def agent_request(protocol, size, result_bytes=1800, model="gpt-4o"):
    """A body of about `size` bytes: a prompt, tools, and as many tool cycles as fit."""
    rng = random.Random(0)

    def prose(length):
        lines = [" ".join(rng.choices(WORDS, k=12)) for _ in range(length // 50 + 1)]
        return "\n".join(lines)[:length]

    def schema():
        fields = {key: {"type": "string", "description": prose(90)} for key in ("path", "pattern")}
        fields["limit"] = {"type": "integer", "description": prose(60)}
        return {"type": "object", "properties": fields, "required": ["path"]}

    opening, cycle = SHAPES[protocol]
    tools = [(f"tool_{number}", prose(900), schema()) for number in range(TOOL_COUNT)]
    body, history = opening(prose(10_000), prose(400), tools)
    body["model"] = model
    used = len(encoded(body))
    while used < size:
        arguments = {"path": f"src/module_{rng.randrange(100)}.py", "pattern": prose(60)}
        call_id = f"call_{rng.getrandbits(96):024x}"
        items = cycle(prose(160), call_id, rng.choice(tools)[0], arguments, prose(result_bytes))
        history += items
        used += len(encoded(items))
    return encoded(body)


def encoded(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def chat_opening(prompt, task, tools):
    messages = [{"role": "system", "content": prompt}, {"role": "user", "content": task}]
    functions = [
        {"type": "function", "function": {"name": name, "description": about, "parameters": schema}}
        for name, about, schema in tools
    ]
    return {"max_tokens": 8192, "tools": functions, "messages": messages}, messages


def chat_cycle(text, call_id, name, arguments, result):
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"id": call_id, "type": "function", "function": function}
    return [
        {"role": "assistant", "content": text, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": result},
    ]


def responses_opening(prompt, task, tools):
    items = [{"type": "message", "role": "user", "content": [{"type": "input_text", "text": task}]}]
    functions = [
        {"type": "function", "name": name, "description": about, "parameters": schema}
        | {"strict": False}
        for name, about, schema in tools
    ]
    body = {"max_output_tokens": 8192, "instructions": prompt, "tools": functions}
    return body | {"input": items}, items


def responses_cycle(text, call_id, name, arguments, result):
    call = {"call_id": call_id, "name": name, "arguments": json.dumps(arguments)}
    content = [{"type": "output_text", "text": text}]
    return [
        {"type": "message", "role": "assistant", "content": content},
        {"type": "function_call", **call},
        {"type": "function_call_output", "call_id": call_id, "output": result},
    ]


def messages_opening(prompt, task, tools):
    messages = [{"role": "user", "content": [{"type": "text", "text": task}]}]
    described = [
        {"name": name, "description": about, "input_schema": schema}
        for name, about, schema in tools
    ]
    body = {"max_tokens": 8192, "system": prompt, "tools": described}
    return body | {"messages": messages}, messages


def messages_cycle(text, call_id, name, arguments, result):
    call = {"type": "tool_use", "id": call_id, "name": name, "input": arguments}
    answer = {"type": "tool_result", "tool_use_id": call_id, "content": result}
    return [
        {"role": "assistant", "content": [{"type": "text", "text": text}, call]},
        {"role": "user", "content": [answer]},
    ]


SHAPES = {
    "chat": (chat_opening, chat_cycle),
    "responses": (responses_opening, responses_cycle),
    "messages": (messages_opening, messages_cycle),
}
