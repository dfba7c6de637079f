"""Seeded conversations, each one a request that its own protocol's vendor would take."""

import random

from tests.support import bodies as b

IDS = ("call_{}", "toolu_01A{}", "Abc12345{}", "functions.read:{}", "call_" + "x" * 50 + "{}")
OPTIONAL = {
    "type": "object",
    "properties": {"url": {"type": "string", "format": "uri"}, "n": {"type": "integer"}},
    "required": ["url"],
}
BOUNDED = b.SCHEMA | {"properties": {"city": {"type": "integer", "minimum": 0}}}
LETTERS = b.SCHEMA | {"properties": {"city": {"type": "string", "pattern": r"^\p{L}+$"}}}
NULLABLE = b.SCHEMA | {
    "properties": {f"p{n}": {"type": ["string", "null"]} for n in range(17)},
    "required": [f"p{n}" for n in range(17)],
}
EFFORTS = ("low", "medium", "high", "xhigh", "max")
JSON_SCHEMA = {"name": "answer", "schema": b.SCHEMA, "strict": True}

OPENAI_SETTINGS = {
    "temperature": [0.2, 1],
    "top_p": [0.9],
    "user": ["u1", "ann@example.com"],
    "safety_identifier": ["s1"],
    "prompt_cache_key": ["k"],
    "prompt_cache_retention": ["24h"],
    "service_tier": ["auto", "default", "priority"],
    "store": [False],
}
SETTINGS = {
    "chat": OPENAI_SETTINGS
    | {
        "reasoning_effort": ["none", "minimal", *EFFORTS],
        "verbosity": ["low"],
        "seed": [7],
        "frequency_penalty": [0.5],
        "presence_penalty": [0.5],
        "stop": [["END"], "END"],
        "response_format": [{"type": "json_schema", "json_schema": JSON_SCHEMA}],
    },
    "responses": OPENAI_SETTINGS
    | {
        "reasoning": [{"effort": effort} for effort in ("none", "minimal", *EFFORTS)],
        "text": [{"verbosity": "low"}, {"format": {"type": "json_schema", **JSON_SCHEMA}}],
        "metadata": [{"a": "b"}],
        "instructions": ["Be brief."],
        "include": [["reasoning.encrypted_content"]],
    },
    "messages": {
        "thinking": [{"type": "adaptive"}, {"type": "disabled"}],
        "output_config": [
            *({"effort": effort} for effort in EFFORTS),
            {"format": {"type": "json_schema", "schema": b.SCHEMA}},
        ],
        "metadata": [{"user_id": "u" * 176}],
        "stop_sequences": [["END"]],
        "cache_control": [{"type": "ephemeral"}],
        "system": ["Be brief.", [b.text("messages", "Rules."), b.text("messages", "More rules.")]],
    },
}
CHOICES = {
    "chat": ["auto", "none", "required", {"type": "function", "function": {"name": "weather"}}],
    "responses": ["auto", "none", "required", {"type": "function", "name": "weather"}],
    "messages": [
        *({"type": kind} for kind in ("auto", "none", "any")),
        {"type": "tool", "name": "weather"},
        {"type": "auto", "disable_parallel_tool_use": True},
    ],
}


def conversation(protocol, seed):
    rng = random.Random(f"{protocol} {seed}")
    with_tools = rng.random() < 0.75
    opening = rng.randrange(3) if protocol != "messages" else 0
    items = [_instruction(rng, protocol) for _ in range(opening)]
    turns = rng.randint(1, 3)
    for turn in range(turns):
        items += _question(rng, protocol)
        for step in range(rng.randrange(3) * with_tools):
            items += _tool_step(rng, protocol, 4 * turn + 2 * step)
        if turn < turns - 1:
            items.append(b.assistant("An answer."))
            if protocol != "messages" and rng.random() < 0.3:
                items.append(_instruction(rng, protocol))
    body = b.request(protocol, *items, stream=rng.random() < 0.7)
    for name, values in SETTINGS[protocol].items():
        if rng.random() < (0.4 if name.startswith(("reasoning", "thinking")) else 0.15):
            body[name] = rng.choice(values)
    body |= _tools(rng, protocol) if with_tools else {}
    return body | (rng.choice(_corners(body, protocol)) if rng.random() < 0.4 else {})


def _corners(body, protocol):
    """Changes that one vendor takes, and on which others have a rule."""
    key, limit = "input" if protocol == "responses" else "messages", b.LIMIT.get(protocol)
    plain = {"thinking": {"type": "disabled"}} if protocol == "messages" else {}
    many = [
        b.tool(protocol, f"tool{n}", strict=n < 20 or protocol != "messages") for n in range(30)
    ]
    corners = [
        {key: [*body[key], b.assistant("Well,")], **plain},
        {key: [*body[key], b.assistant("Well,"), b.assistant("yes")], **plain},
        {"tools": [b.tool(protocol), *many]},
        {"tools": [b.tool(protocol), b.tool(protocol, "find", LETTERS)]}
        if protocol == "messages"
        else {"tools": [b.tool(protocol), b.tool(protocol, "find", NULLABLE, strict=True)]},
    ]
    if protocol == "messages":
        budget = {"thinking": {"type": "enabled", "budget_tokens": 2048}}
        free = {"tool_choice": {"type": "auto"}} if "tools" in body else {}
        more = [b.tool(protocol), *(b.tool(protocol, f"tool{n}") for n in range(130))]
        stops = {"stop_sequences": list("abcdef")}
        return [*corners, budget | free, {"max_tokens": 1}, stops, {"tools": more}]
    mode = {"type": "json_object"}
    mode = {"response_format": mode} if protocol == "chat" else {"text": {"format": mode}}
    return [
        *corners,
        {key: [*body[key], b.assistant("Well, ")]},
        {key: [*body[key], b.assistant("Hm."), b.user("")]},
        {key: [{"role": "system", "content": "Write a poem."}]},
        {key: [{"role": "system", "content": "Reply in JSON."}, *body[key]], **mode},
        {limit: 1, "stop": ["\n"]} if protocol == "chat" else {limit: 16},
    ]


def _instruction(rng, protocol):
    role = "system" if protocol == "messages" else rng.choice(["system", "developer"])
    return {"role": role, "content": rng.choice(["A rule.", [b.text(protocol, "A rule.")]])}


def _question(rng, protocol):
    extra = rng.choices([b.text(protocol, "More."), b.IMAGE[protocol], b.FILE[protocol]], [8, 3, 1])
    question = b.user(rng.choice(["A question.", [b.text(protocol, "A question."), *extra]]))
    return [question, _instruction(rng, protocol)] if rng.random() < 0.25 else [question]


def _tool_step(rng, protocol, number):
    form = rng.choice(IDS)
    if protocol == "messages":
        form = form.replace(".read:", "_")
    ids = [form.format(number + offset) for offset in range(rng.randint(1, 2))]
    outputs = ["rain", "", [b.text(protocol, "rain"), b.text(protocol, "wind")]]
    outputs += [[b.IMAGE[protocol]]] * (protocol != "chat" and rng.random() < 0.4)
    calls = [b.call(protocol, id_) for id_ in ids]
    results = [b.result(protocol, id_, rng.choice(outputs)) for id_ in ids]
    speaks, interrupts, thinks = (rng.random() < 0.3 for _ in range(3))
    if protocol == "messages":
        blocks = [b.STATE[protocol]] * thinks + [b.text(protocol, "Looking.")] * speaks
        blocks += [call["content"][0] for call in calls]
        answers = [result["content"][0] for result in results]
        return [b.assistant(blocks), b.user(answers + [b.text(protocol, "Go on.")] * interrupts)]
    if protocol == "chat":
        listed = [call["tool_calls"][0] for call in calls]
        calls = [b.assistant("Looking." if speaks else None, tool_calls=listed)]
    else:
        calls = [b.STATE[protocol]] * thinks + [b.assistant("Looking.")] * speaks + calls
    return [*calls, *results, *[b.user("Go on.")] * interrupts]


def _tools(rng, protocol):
    tools = [b.tool(protocol, strict=rng.random() < 0.3)]
    tools.append(b.tool(protocol, "fetch", rng.choice([OPTIONAL, BOUNDED])))
    if protocol == "responses" and rng.random() < 0.3:
        tools.append({"type": "custom", "name": "patch", "description": "Applies a patch."})
    fields = {"tools": tools}
    if rng.random() < 0.35:
        fields["tool_choice"] = rng.choice(CHOICES[protocol])
    if protocol != "messages" and rng.random() < 0.3:
        fields["parallel_tool_calls"] = rng.random() < 0.5
    return fields
