"""Agents' requests with a marker in each part, to look for in the prompt that a server renders.

A marker is a word such as `Q_SYSTEM`. Each part that a server might refuse has its own request, so
that one refusal hides nothing else.
"""

import base64
import json
from typing import NamedTuple

from tests.support import bodies as b


class Part(NamedTuple):
    """A request, and the markers that the model must see in this order."""

    body: dict
    markers: tuple
    # The loss codes that may account for a missing marker. With none, the request must also be
    # answered, since no agent works without that part.
    excuses: tuple = ()

    def missing(self, prompt):
        """The markers that the prompt lacks, or has out of their order."""
        found, place = [], 0
        for marker in self.markers:
            if (at := prompt.find(marker, place)) < 0:
                found.append(marker)
            place = max(place, at)
        return found


SCHEMA_LOSSES = ("schema_changed", "schema_not_enforced")
MEDIA_LOSSES = ("media", "corrected")
# Each is the schema of one parameter, with the text that shows it to the model.
KEYWORDS = {
    "enum": ({"type": "string", "enum": ["Q_VALUE"]}, "Q_VALUE"),
    "nested": ({"type": "object", "properties": {"inner": {"description": "Q_VALUE"}}}, "Q_VALUE"),
    "required": ({"type": "object", "required": ["Q_VALUE"]}, "Q_VALUE"),
    "items": ({"type": "array", "items": {"type": "string", "description": "Q_VALUE"}}, "Q_VALUE"),
    "anyOf": ({"anyOf": [{"type": "string", "enum": ["Q_VALUE"]}, {"type": "null"}]}, "Q_VALUE"),
    "oneOf": ({"oneOf": [{"type": "string", "enum": ["Q_VALUE"]}, {"type": "null"}]}, "Q_VALUE"),
    "allOf": ({"allOf": [{"type": "string", "enum": ["Q_VALUE"]}]}, "Q_VALUE"),
    "ref": ({"$ref": "#/$defs/Colour"}, "Q_VALUE"),
    "const": ({"const": "Q_VALUE"}, "Q_VALUE"),
    "default": ({"type": "string", "default": "Q_VALUE"}, "Q_VALUE"),
    "pattern": ({"type": "string", "pattern": "^Q_VALUE$"}, "Q_VALUE"),
    "minimum": ({"type": "integer", "minimum": 70707}, "70707"),
    "map": ({"type": "object", "additionalProperties": {"description": "Q_VALUE"}}, "Q_VALUE"),
    "true": (True, ""),
}


def _request(p, *items, **fields):
    return b.request(p, *items, **{"tools": [b.tool(p)]} | fields)


def _texts(p, *words):
    return [b.text(p, word) for word in words]


def _calling(p, thought=None):
    """The items of an assistant's turn that speaks and makes two calls."""
    calls = [b.call(p, f"c{n}", arguments=json.dumps({"city": f"Q_CALL{n}"})) for n in (1, 2)]
    if p == "chat":
        fields = {"reasoning_content": thought} if thought else {}
        return [b.assistant("Q_SAID", tool_calls=[c["tool_calls"][0] for c in calls], **fields)]
    if p == "messages":
        thinking = [{"type": "thinking", "thinking": thought, "signature": ""}] if thought else []
        return [b.assistant([*thinking, b.text(p, "Q_SAID"), *(c["content"][0] for c in calls)])]
    content = [{"type": "reasoning_text", "text": thought}]
    reasoning = [{"type": "reasoning", "id": "rs_1", "summary": [], "content": content}]
    said = {"type": "message", **b.assistant([{"type": "output_text", "text": "Q_SAID"}])}
    return [*reasoning * bool(thought), said, *calls]


def _results(p, *results):
    """The items for results, each a call's id and its content."""
    items = [b.result(p, *result) for result in results]
    return [b.user([item["content"][0] for item in items])] if p == "messages" else items


def _after_calls(p, second="Q_RESULT2", *later, thought=None):
    results = _results(p, ("c1", "Q_RESULT1"), ("c2", second))
    return _request(p, b.user("Q_USER"), *_calling(p, thought), *results, *later)


def _instructions(p):
    words = _texts(p, "Q_RULE1", "Q_RULE2")
    question = b.user(_texts(p, "Q_USER1", "Q_USER2"))
    if p == "messages":
        body = _request(p, question, system=[b.text(p, "Q_SYSTEM"), *words])
    elif p == "responses":
        rules = {"role": "developer", "content": words}
        body = _request(p, rules, question, instructions="Q_SYSTEM")
    else:
        rules = {"role": "developer", "content": words}
        body = _request(p, {"role": "system", "content": "Q_SYSTEM"}, rules, question)
    return Part(body, ("Q_SYSTEM", "Q_RULE1", "Q_RULE2", "Q_USER1", "Q_USER2"))


def _conversation(p):
    opening = ("Q_USER", "Q_SAID", "Q_CALL1", "Q_CALL2", "Q_RESULT1")
    rule = {"role": "developer" if p == "responses" else "system", "content": "Q_RULE"}
    later = _request(p, b.user("Q_USER"), b.assistant("Q_SAID"), b.user("Q_NEXT"), rule)
    # Claude Code sends results as they finish, and Qwen's template shows the model no ids.
    swapped = _results(p, ("c2", "Q_RESULT2"), ("c1", "Q_RESULT1"))
    in_parts = _after_calls(p, _texts(p, "Q_RESULT2", "Q_MORE"))
    return {
        "instructions": _instructions(p),
        "later instruction": Part(later, ("Q_USER", "Q_SAID", "Q_NEXT", "Q_RULE")),
        "results": Part(_after_calls(p), (*opening, "Q_RESULT2")),
        "results out of order": Part(
            _request(p, b.user("Q_USER"), *_calling(p), *swapped), (*opening, "Q_RESULT2")
        ),
        "result in parts": Part(in_parts, (*opening, "Q_RESULT2", "Q_MORE")),
        "text after results": Part(
            _after_calls(p, "Q_RESULT2", b.user("Q_NEXT")), (*opening, "Q_RESULT2", "Q_NEXT")
        ),
        "reasoning": Part(
            _after_calls(p, thought="Q_THOUGHT"),
            ("Q_USER", "Q_THOUGHT", *opening[1:]),
            ("reasoning_dropped",),
        ),
    }


def _tools(p):
    described = {"type": "object", "properties": {"city": {"description": "Q_PARAMETER"}}}
    tools = [b.tool(p, "Q_NAME", described, description="Q_PURPOSE"), b.tool(p, "Q_OTHER")]
    parts = {
        "tools": Part(_request(p, tools=tools), ("Q_NAME", "Q_OTHER")),
        "tool's purpose": Part(_request(p, tools=tools), ("Q_PURPOSE", "Q_OTHER")),
        "parameter": Part(_request(p, tools=tools), ("Q_PARAMETER", "Q_OTHER")),
    }
    for name, (parameter, shown) in KEYWORDS.items():
        schema = {"type": "object", "properties": {"Q_KEY": parameter}}
        if name == "ref":
            schema["$defs"] = {"Colour": {"type": "string", "enum": ["Q_VALUE"]}}
        excuses = () if name in ("enum", "nested", "items", "ref", "true") else SCHEMA_LOSSES
        body = _request(p, tools=[b.tool(p, schema=schema)])
        parts[f"schema {name}"] = Part(body, ("Q_KEY", shown), excuses)
    return parts


def _media(p):
    """The model reads only text, so no prompt can hold `Q_PIXELS`, and its loss must be told."""
    data = "data:text/plain;base64," + base64.b64encode(b"Q_NOTES").decode()
    source = {"type": "text", "media_type": "text/plain", "data": "Q_NOTES"}
    notes = {
        "chat": {"type": "file", "file": {"filename": "a.txt", "file_data": data}},
        "responses": {"type": "input_file", "filename": "a.txt", "file_data": data},
        "messages": {"type": "document", "source": source},
    }
    parts = {}
    for name, media, marker in (
        ("text file", notes[p], "Q_NOTES"),
        ("PDF", b.FILE[p], "Q_PIXELS"),
        ("image", b.IMAGE[p], "Q_PIXELS"),
    ):
        content = [b.text(p, "Q_LOOK"), media]
        parts[name] = Part(_request(p, b.user(content)), ("Q_LOOK", marker), MEDIA_LOSSES)
        if p != "chat":
            body = _after_calls(p, content)
            parts[f"{name} in a result"] = Part(body, ("Q_LOOK", marker), MEDIA_LOSSES)
    return parts


def _codex():
    p = "responses"
    inner = b.tool(p, "Q_NAME", description="Q_PURPOSE")
    space = {"type": "namespace", "name": "mcp", "description": "Tools.", "tools": [inner]}
    added = {"type": "additional_tools", "role": "developer", "tools": [space]}
    freeform = {"type": "custom", "name": "patch", "description": "Q_PURPOSE"}
    used = [
        {"type": "custom_tool_call", "call_id": "c1", "name": "patch", "input": "Q_CALL"},
        {"type": "custom_tool_call_output", "call_id": "c1", "output": "Q_RESULT"},
    ]
    spaced = [b.call(p, name="Q_NAME") | {"namespace": "mcp"}, b.result(p, content="Q_RESULT")]
    action = {"type": "search", "query": "Q_QUERY"}
    search = {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": action}
    summary = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Q_THOUGHT"}]}
    question = b.user("Q_USER")
    return {
        "namespace": Part(_request(p, tools=[b.tool(p), space]), ("Q_PURPOSE",)),
        "call in a namespace": Part(
            _request(p, question, *spaced, tools=[space]), ("Q_USER", "Q_NAME", "Q_RESULT")
        ),
        "additional tools": Part(b.request(p, added, question), ("Q_PURPOSE", "Q_USER")),
        "free-form tool": Part(
            _request(p, question, *used, tools=[freeform]), ("Q_PURPOSE", "Q_CALL", "Q_RESULT")
        ),
        "offered search": Part(
            _request(p, question, tools=[inner, {"type": "web_search"}]), ("Q_NAME", "Q_USER")
        ),
        "old search": Part(
            _request(p, question, search, b.assistant("Q_SAID"), b.user("Q_NEXT")),
            ("Q_USER", "Q_QUERY", "Q_SAID", "Q_NEXT"),
            ("hosted_tool",),
        ),
        "reasoning summary": Part(
            _request(p, question, summary, b.call(p), b.result(p)),
            ("Q_USER", "Q_THOUGHT"),
            ("reasoning_dropped",),
        ),
    }


def _claude_code():
    p = "messages"
    found = _after_calls(p, [{"type": "tool_reference", "tool_name": "Q_FOUND"}])
    found["tools"].append(b.tool(p, "Q_FOUND", description="Q_PURPOSE", defer_loading=True))
    reminded = _after_calls(p)
    reminded["messages"][-1]["content"].append(b.text(p, "Q_REMINDER"))
    hit = {"type": "search_result", "source": "s", "title": "t", "content": _texts(p, "Q_HIT")}
    return {
        "deferred tool": Part(found, ("Q_PURPOSE",)),
        "reminder": Part(reminded, ("Q_RESULT1", "Q_RESULT2", "Q_REMINDER")),
        "search result": Part(_after_calls(p, [hit]), ("Q_RESULT1", "Q_HIT"), ("native_item",)),
    }


def parts_of(protocol):
    """Each request that a client of this protocol sends, by name."""
    own = {"chat": dict, "responses": _codex, "messages": _claude_code}[protocol]()
    return _conversation(protocol) | _tools(protocol) | _media(protocol) | own
