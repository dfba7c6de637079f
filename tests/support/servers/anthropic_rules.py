"""Anthropic's Messages API.

"SDK" is the request type of `anthropic` 2.25.0, "Docs" are the pages under
platform.claude.com/docs/en/build-with-claude, and "Reported" is a refusal quoted in public bug
reports.
"""

import re

from tests.support.servers import rules as r
from tests.support.servers.rules import Rule, Server

FIELDS = """messages max_tokens system tools tool_choice thinking output_config output_format
    stop_sequences cache_control metadata container diagnostics inference_geo service_tier speed
    temperature top_p top_k context_management compaction mcp_servers fallbacks
    fallback_credit_token billing_policy resumption server_timeout_minutes thread"""
BLOCK_FIELDS = {
    "text": "text citations cache_control",
    "image": "source cache_control",
    "document": "source title context citations cache_control",
    "thinking": "thinking signature",
    "redacted_thinking": "data",
    "tool_use": "id name input caller cache_control",
    "tool_result": "tool_use_id content is_error cache_control",
}
DIRECTIVE = "; the directive-only form (content: [] with output_config) is accepted at any position"


def blocks(body):
    for index, message in enumerate(body["messages"]):
        for position, block in enumerate(r.parts(message)):
            for inner in [block, *(r.parts(block) if block["type"] == "tool_result" else [])]:
                yield f"messages.{index}.content.{position}", inner


def each_block(kind, condition):
    return lambda body: (
        {"path": path} for path, block in blocks(body) if block["type"] == kind and condition(block)
    )


def extra_block_fields(body):
    for path, block in blocks(body):
        if known := BLOCK_FIELDS.get(block["type"]):
            for name in sorted(block.keys() - {"type", *known.split()}):
                yield {"name": f"{path}.{block['type']}.{name}"}


def is_mislabelled(block):
    source = block["source"]
    return source["type"] == "base64" and r.sniff(source["data"]) not in (
        None,
        source["media_type"],
    )


def misplaced_system(step, neighbours):
    def check(body):
        said = [(i, m["role"]) for i, m in enumerate(body["messages"]) if m["content"] != []]
        roles = [None, *(role for _, role in said), None]
        for place, (index, role) in enumerate(said, 1):
            if role == "system" and roles[place + step] not in neighbours:
                yield {"index": index}

    return check


def turns(body):
    """The blocks of each turn. The API joins neighbouring messages of one role."""
    joined = []
    for message in body["messages"]:
        if not joined or joined[-1][0] != message["role"]:
            joined.append((message["role"], []))
        joined[-1][1].extend(r.parts(message) or [{"type": "text"}])
    return [content for _, content in joined]


def unpaired(body):
    asked = []
    for index, content in enumerate([*turns(body), []]):
        results = [block["tool_use_id"] for block in content if block["type"] == "tool_result"]
        leading = {block.get("tool_use_id") for block in content[: len(results)]}
        if missing := [id_ for id_ in asked if id_ not in leading]:
            why = "`tool_use` ids were found without `tool_result` blocks immediately after"
            yield {"index": index - 1, "why": why, "ids": ", ".join(missing)}
        if extra := [id_ for id_ in results if id_ not in asked or results.count(id_) > 1]:
            why = "unexpected `tool_use_id` found in `tool_result` blocks"
            yield {"index": index, "why": why, "ids": ", ".join(extra)}
        asked = [block["id"] for block in content if block["type"] == "tool_use"]


def repeats(values):
    return len(values) != len(set(values))


def empty_messages(body):
    for index, message in enumerate(body["messages"]):
        is_prefill = index == len(body["messages"]) - 1 and message["role"] == "assistant"
        if not message["content"] and not is_prefill and "output_config" not in message:
            yield {"index": index}


def is_blank(message):
    """Recordings show that a blank text is accepted beside other blocks."""
    texts = [block.get("text", "other") for block in r.parts(message)] or [message["content"]]
    return bool(message["content"]) and "".join(texts).isspace()


def prefill(body):
    last = body["messages"][-1]
    if last["role"] != "assistant":
        return ""
    return r.parts(last)[-1].get("text", "") if r.parts(last) else last["content"] or ""


def thinking(body):
    return (body.get("thinking") or {}).get("type", "disabled")


def thinks(condition):
    return r.when(lambda body: thinking(body) != "disabled" and condition(body))


def breakpoints(body):
    holders = [*(body.get("tools") or []), *r.parts(body, "system")]
    holders += [*(block for _, block in blocks(body)), body]
    return [holder["cache_control"] for holder in holders if holder.get("cache_control")]


def has_late_hour(body):
    lives = [mark.get("ttl", "5m") for mark in breakpoints(body)]
    return "5m" in lives and "1h" in lives[lives.index("5m") :]


def own_tools(body):
    return [tool for tool in body.get("tools") or [] if "input_schema" in tool]


def each_tool(condition):
    return lambda body: ({"index": i} for i, tool in enumerate(own_tools(body)) if condition(tool))


def strict_schemas(body):
    roots = [tool["input_schema"] for tool in own_tools(body) if tool.get("strict")]
    roots.append(((body.get("output_config") or {}).get("format") or {}).get("schema"))
    return [schema for root in roots for schema in r.subschemas(root)]


def strict_faults(body):
    schemas = strict_schemas(body)
    if sum(bool(tool.get("strict")) for tool in own_tools(body)) > 20:
        yield {"why": "Too many strict tools. The maximum number of strict tools supported is 20."}
    if sum("anyOf" in s or isinstance(s.get("type"), list) for s in schemas) > 16:
        yield {"why": "Schemas contains too many parameters with union types (limit: 16)."}
    for schema in schemas:
        if schema.get("type") == "object" and schema.get("additionalProperties") is not False:
            yield {
                "why": "For 'object' type, 'additionalProperties' must be explicitly set to false"
            }
        if schema.get("$ref") == "#":
            yield {"why": "Circular reference detected in schema definitions"}
        if re.search(r"\\[bB]|\(\?<?[=!]", schema.get("pattern", "")):
            yield {"why": "Invalid regex in pattern field"}
        for key in ("minimum", "maximum", "multipleOf"):
            if key in schema:
                yield {"why": f"For '{schema.get('type')}' type, property '{key}' is not supported"}


def error(fault):
    return {"type": "error", "error": {"type": "invalid_request_error", "message": fault.message}}


ANTHROPIC = Server(
    "anthropic",
    "messages",
    error,
    (
        # SDK, for these five. The sampling fields have left the SDK, but older models take them.
        Rule(r.unknown_fields(FIELDS), "{name}: Extra inputs are not permitted"),
        Rule(extra_block_fields, "{name}: Extra inputs are not permitted"),
        Rule(r.when(lambda body: "max_tokens" not in body), "max_tokens: Field required"),
        Rule(r.roles_outside("user assistant system"), 'messages: Unexpected role "{role}".'),
        Rule(
            r.when(
                lambda b: (
                    thinking(b) == "enabled"
                    and not 1024 <= b["thinking"]["budget_tokens"] < b["max_tokens"]
                )
            ),
            "`max_tokens` must be greater than `thinking.budget_tokens`.",
        ),
        # Reported.
        Rule(r.when(lambda b: not b["messages"]), "messages: at least one message is required"),
        # Recorded from the API.
        Rule(
            empty_messages,
            "messages.{index}: all messages must have non-empty content except for the optional "
            "final assistant message",
        ),
        # Docs, /mid-conversation-system-messages; github.com/anthropics/claude-code/issues/73821
        Rule(
            misplaced_system(-1, ("user", "system")),
            "messages.{index}: role 'system' must follow a 'user' message or an 'assistant' "
            "message ending in a server tool result" + DIRECTIVE,
        ),
        Rule(
            misplaced_system(1, ("assistant", "system", None)),
            "messages.{index}: role 'system' must precede an 'assistant' message or end the array"
            + DIRECTIVE,
        ),
        # Docs, /structured-outputs/schema-rules. The wordings are approximate.
        Rule(strict_faults, "{why}"),
        # Docs, /thinking, for both.
        Rule(thinks(prefill), "This model does not support assistant message prefill."),
        Rule(
            thinks(lambda body: body.get("temperature", 1) != 1),
            "`temperature` may only be set to 1 when thinking is enabled.",
        ),
        # Docs, /prompt-caching, for both.
        Rule(
            r.when(lambda body: len(breakpoints(body)) > 4),
            "A maximum of 4 blocks with cache_control may be provided.",
        ),
        Rule(
            r.when(has_late_hour),
            "a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block.",
        ),
        # github.com/HKUDS/nanobot/issues/4356
        Rule(
            each_block("tool_use", lambda block: not re.fullmatch(r"[\w-]+", block["id"], re.A)),
            "{path}.tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'",
        ),
        # github.com/apify/tester-mcp-client/issues/11
        Rule(
            each_tool(lambda tool: not re.fullmatch(r"[\w-]{1,64}", tool["name"], re.A)),
            "tools.{index}.custom.name: String should match pattern '^[a-zA-Z0-9_-]{{1,64}}$'",
        ),
        # Reported, for the rest.
        Rule(unpaired, "messages.{index}: {why}: {ids}."),
        Rule(
            r.when(lambda b: repeats([k["id"] for _, k in blocks(b) if k["type"] == "tool_use"])),
            "messages: `tool_use` ids must be unique",
        ),
        Rule(
            r.when(lambda body: repeats([tool["name"] for tool in own_tools(body)])),
            "tools: Tool names must be unique.",
        ),
        Rule(
            each_block("text", lambda block: not block["text"]),
            "messages: text content blocks must be non-empty",
        ),
        Rule(
            r.each_message(is_blank),
            "messages: text content blocks must contain non-whitespace text",
        ),
        Rule(
            each_block("thinking", lambda b: not b["signature"] or "deltawire." in b["signature"]),
            "{path}: Invalid `signature` in `thinking` block",
        ),
        Rule(
            each_block("image", is_mislabelled),
            "{path}.image.source.base64: Image does not match the provided media type",
        ),
        Rule(
            each_tool(lambda tool: tool["input_schema"].keys() & {"oneOf", "allOf", "anyOf"}),
            "tools.{index}.custom.input_schema: input_schema does not support oneOf, allOf, or "
            "anyOf at the top level",
        ),
        Rule(
            each_tool(lambda tool: tool["input_schema"].get("type") != "object"),
            "tools.{index}.custom.input_schema.type: Input should be 'object'",
        ),
        Rule(
            r.when(lambda b: thinking(b) == "enabled" and r.choice_of(b) in ("any", "tool")),
            "Thinking may not be enabled when tool_choice forces tool use.",
        ),
        Rule(
            r.when(lambda body: prefill(body) != prefill(body).rstrip()),
            "messages: final assistant content cannot end with trailing whitespace",
        ),
        Rule(
            r.when(lambda body: not all(map(str.strip, body.get("stop_sequences") or []))),
            "stop_sequences: each stop sequence must contain non-whitespace",
        ),
        Rule(
            r.when(lambda body: "@" in ((body.get("metadata") or {}).get("user_id") or "")),
            "metadata.user_id: user_id appears to contain an email address.",
        ),
    ),
    base_path="",
)

# A 4.5 model, which lacks what the newest ones take.
OLDER_MODEL = (
    # github.com/anthropics/claude-code/issues/61412
    Rule(r.roles_outside("user assistant"), "role 'system' is not supported on this model"),
    # Docs, /thinking-troubleshooting
    Rule(
        r.when(lambda body: thinking(body) == "adaptive"),
        "adaptive thinking is not supported on this model",
    ),
    # Reported.
    Rule(
        r.over_ceiling(64000),
        "max_tokens: {asked} > {most}, which is the maximum allowed number of output tokens for "
        "claude-haiku-4-5-20251001",
    ),
)
