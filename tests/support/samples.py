"""Small replies that use every kind of event, and ways to change one value in them."""

import copy
import json

from tests.support import (
    block,
    chat,
    chunk,
    fragment,
    gemini,
    item,
    messages,
    responses,
    sse,
    thinking_block,
    tool_block,
)


def payloads_of(body):
    """A stream's frames, parsed. `[DONE]` stays bytes."""
    lines = [line[5:].strip() for line in body.splitlines() if line.startswith(b"data:")]
    return [json.loads(line) if line.startswith(b"{") else line for line in lines]


def wire(reply):
    """The bytes of a whole reply, or of a list of frames."""
    return json.dumps(reply).encode() if isinstance(reply, dict) else sse(*reply)


def places(value, path=()):
    """Each value within a reply, with its path."""
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            if not isinstance(child, bytes):
                yield (*path, key), child
                yield from places(child, (*path, key))


def changed(reply, path, value):
    """A copy of a reply with another value at a path."""
    if not path:
        return value
    reply = copy.copy(reply)
    reply[path[0]] = changed(reply[path[0]] if path[1:] else None, path[1:], value)
    return reply


def _responses():
    citation = {"type": "url_citation", "url": "https://example.com"}
    text = {"type": "output_text", "text": "Hi", "annotations": [citation]}
    summary = {"type": "summary_text", "text": "Hm"}
    done = {"status": "completed"}
    output = [
        {"type": "reasoning", "id": "rs", "summary": [summary], "encrypted_content": "E"},
        {"type": "message", "id": "m", "role": "assistant", "content": [text], **done},
        {"type": "web_search_call", "id": "ws", "action": {"query": "q"}, **done},
        {"type": "function_call", "id": "fc", "call_id": "a", "name": "f", "arguments": '{"a":1}'},
        {
            "type": "custom_tool_call",
            "id": "ct",
            "call_id": "b",
            "name": "sh",
            "input": "ls",
            **done,
        },
    ]
    events = [
        *item(
            0,
            output[0],
            ("reasoning_summary_text.delta", {"summary_index": 0, "delta": "Hm"}),
            ("reasoning_summary_text.done", {"summary_index": 0, "text": "Hm"}),
            ("reasoning_summary_part.done", {"summary_index": 0, "part": summary}),
            summary=[],
        ),
        *item(
            1,
            output[1],
            ("content_part.added", {"part": {"type": "output_text", "text": ""}}),
            ("output_text.delta", {"content_index": 0, "delta": "H", "logprobs": []}),
            ("output_text.delta", {"content_index": 0, "delta": "i", "logprobs": []}),
            ("output_text.annotation.added", {"annotation": citation}),
            ("output_text.done", {"content_index": 0, "text": "Hi"}),
            ("content_part.done", {"content_index": 0, "part": text}),
            content=[],
        ),
        *item(2, output[2], ("web_search_call.searching", {})),
        *item(
            3,
            output[3],
            ("function_call_arguments.delta", {"delta": '{"a":1}'}),
            ("function_call_arguments.done", {"arguments": '{"a":1}', "name": "f"}),
            arguments="",
        ),
        *item(4, output[4], ("custom_tool_call_input.delta", {"delta": "ls"}), input=""),
    ]
    stream = payloads_of(responses(*events, output=output, error=None, incomplete_details=None))
    return stream, {"object": "response", "status": "completed", **stream[-1]["response"]}


def _messages():
    citation = {"type": "char_location", "cited_text": "c"}
    deltas = [
        {"type": "citations_delta", "citation": citation},
        {"type": "text_delta", "text": "Hi"},
    ]
    stream = messages(
        *thinking_block(0, "Hm", "S"),
        {"type": "ping"},
        *block(1, {"type": "text", "text": ""}, *deltas),
        *tool_block(2, "s", "web_search", '{"query":"q"}', type="server_tool_use"),
        *block(3, {"type": "redacted_thinking", "data": "D"}),
        *block(4, {"type": "compaction"}, {"type": "compaction_delta", "content": "C"}),
        *tool_block(5, "t", "f", '{"a":', "1}"),
        stop="tool_use",
    )
    content = [
        {"type": "thinking", "thinking": "Hm", "signature": "S"},
        {"type": "text", "text": "Hi", "citations": [citation]},
        {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "q"}},
        {"type": "tool_use", "id": "t", "name": "f", "input": {"a": "b"}},
    ]
    whole = {"type": "message", "id": "m", "model": "m", "content": content, "stop_sequence": None}
    usage = {"input_tokens": 5, "output_tokens": 7, "cache_read_input_tokens": 2}
    return payloads_of(stream), whole | {"stop_reason": "tool_use", "usage": usage}


def _chat():
    usage = {"prompt_tokens": 5, "completion_tokens": 7, "total_tokens": 12}
    detail = {"type": "reasoning.text", "text": "Hm", "signature": "S"}
    stream = chat(
        chunk({"role": "assistant", "reasoning_details": [detail]}),
        chunk({"content": "H", "refusal": None}),
        chunk({"content": "i", "refusal": None}),
        fragment('{"a":', 0, "a", "f", type="function"),
        fragment("1}"),
        chunk(usage=usage),
        finish="tool_calls",
    )
    call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": '{"a":1}'}}
    message = {"role": "assistant", "reasoning": "Hm", "content": "Hi", "tool_calls": [call]}
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": "tool_calls"}
    return payloads_of(stream), {"id": "c", "model": "m", "choices": [choice], "usage": usage}


def _gemini():
    code = [{"executableCode": {"code": "1"}}, {"codeExecutionResult": {"output": "1"}}]
    thought = {"text": "Hm", "thought": True}
    signed = gemini.call("f", {"a": "b"}, gemini.SIGNATURE, id="a")
    last = {"finish": "STOP", "groundingMetadata": {"webSearchQueries": ["q"]}}
    piece = {"partialArgs": [{"jsonPath": "$.a", "stringValue": "b"}]}
    stream = [
        *(gemini.chunk(*parts, usage={}) for parts in ([thought], code, ["H"], ["i"], [signed])),
        gemini.chunk({"functionCall": {"name": "g", "willContinue": True}}, usage={}),
        gemini.chunk({"functionCall": piece}, **last),
    ]
    return stream, gemini.chunk(thought, *code, "Hi", signed, **last)


_MAKERS = {"chat": _chat, "responses": _responses, "messages": _messages, "gemini": _gemini}
SAMPLES = {
    f"{protocol}/{form}": reply
    for protocol, make in _MAKERS.items()
    for form, reply in zip(("streamed", "whole"), make(), strict=True)
}
SAMPLES["responses/refused"] = payloads_of(
    responses(
        *item(
            0,
            {"type": "message", "id": "m", "content": [{"type": "refusal", "refusal": "No"}]},
            ("refusal.delta", {"delta": "No"}),
            ("refusal.done", {"refusal": "No"}),
            content=[],
        ),
        status="incomplete",
        incomplete_details={"reason": "content_filter"},
    )
)
