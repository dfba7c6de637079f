"""Second requests with the shape of those that Claude Code and Codex CLI send."""

from tests.support import bodies as b

CACHE = {"cache_control": {"type": "ephemeral"}}
LOOSE = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "properties": {"command": {"type": "string"}, "timeout": {"type": "number", "maximum": 600}},
    "required": ["command"],
    "additionalProperties": False,
}


def claude_code(adaptive):
    p = "messages"
    marker = b.text(p, "x-anthropic-billing-header: cc_version=2; cch=1;")
    system = {"role": "system", "content": "The date.", "output_config": {"effort": "high"}}
    thought = {"type": "thinking", "thinking": "Hm.", "signature": ""}
    reference = {"type": "tool_reference", "tool_name": "Fetch"}
    calls = [b.call(p, id_, "Bash", '{"command":"ls"}')["content"][0] for id_ in ("t1", "t2")]
    answers = [
        *b.result(p, "t1", [reference])["content"],
        *b.result(p, "t2", [b.IMAGE[p]], **CACHE)["content"],
        b.text(p, "A reminder."),
    ]
    thinking = {"type": "adaptive"} if adaptive else {"type": "enabled", "budget_tokens": 31999}
    return b.request(
        p,
        b.user([b.text(p, "Context."), b.text(p, "List the files.")]),
        *[system] * adaptive,
        b.assistant([thought, *calls]),
        b.user(answers),
        max_tokens=32000,
        system=[marker, b.text(p, "You are an agent.") | CACHE, b.text(p, "Rules.") | CACHE],
        tools=[b.tool(p, "Bash", LOOSE), b.tool(p, "Fetch", LOOSE, defer_loading=True)],
        thinking=thinking | {"display": "omitted"},
        context_management={"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        metadata={"user_id": "u" * 176},
        stream=True,
        **({"output_config": {"effort": "high"}} if adaptive else {}),
    )


def codex(model):
    p = "responses"
    grammar = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
    freeform = {"type": "custom", "name": "exec", "description": "Runs code.", "format": grammar}
    function = b.tool(p, "exec_command", LOOSE, strict=False)
    search = {"type": "tool_search", "execution": "client", "parameters": b.SCHEMA}

    def namespace(name, *tools):
        return {"type": "namespace", "name": name, "description": "Tools.", "tools": [*tools]}

    def message(role, words):
        return {"type": "message", "role": role, "content": [b.text(p, words)]}

    items = [message(role, "Words.") for role in ("developer", "developer", "user", "user")]
    items.append(b.STATE[p] | {"content": None})
    said = [{"type": "output_text", "text": "Looking."}]
    items.append({"type": "message", "phase": "commentary", **b.assistant(said)})
    output = [b.text(p, "hi"), b.IMAGE[p]]
    if model == "default":
        spaces = [namespace("functions", freeform), namespace("agents", function)]
        items.insert(0, {"type": "additional_tools", "role": "developer", "tools": spaces})
        items.append({"type": "custom_tool_call", "call_id": "a:1", "name": "exec", "input": "1"})
        items.append({"type": "custom_tool_call_output", "call_id": "a:1", "output": output})
        fields = {"reasoning": {"effort": "low", "context": "all_turns"}}
    else:
        items += [b.call(p, "a:1", "exec_command"), b.result(p, "a:1", output)]
        others = [freeform, search] if model == "older" else [namespace("agents", function)]
        fields = {"tools": [function, *others, {"type": "web_search"}]}
        fields["reasoning"] = {"effort": "medium"} if model == "older" else {"summary": "auto"}
    return {
        "model": model,
        "input": items,
        "stream": True,
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "tool_choice": "auto",
        "parallel_tool_calls": model != "default",
        "text": {"verbosity": "low"},
        "prompt_cache_key": "k",
        "client_metadata": {"turn": "1"},
        **fields,
    }
