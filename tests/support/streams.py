"""Long synthetic turns in each provider's wire shape, with one frame in each element.

As on the real wire, OpenAI frames carry `obfuscation` of varying length, Responses frames a
`sequence_number`, and Anthropic frames a varying run of spaces before the last brace.
"""

import json
import random
import re
import string
from functools import cache, partial

_PROSE = (
    "The gateway reads each frame, keeps what it needs and passes the rest along. A café in Zürich "
    'sells “fresh” bread for €4 — "quoted", as they say.\n\nRun `ls C:\\temp` first; then compare '
    "naïve and streaming parsers 🙂 before you choose one for production workloads in 東京. "
    "Most answers are plain words with short tokens, and only some of them need an escape.\n"
)
_SCRIPTS = {
    "mixed": _PROSE,
    "cjk": "网关逐帧读取数据流，只保留需要的内容。東京の天気は晴れです。오늘은 맑습니다。",
    "escapes": 'if (a["k"] == "\\n") {\n\tprint("C:\\\\dir\\t\\"x\\"");\r\n}\n',
}


def tokens(count, script="mixed", seed=0):
    """Token-sized pieces of text, in an order that no branch predictor has seen."""
    vocabulary = re.findall(r"\s?[A-Za-z]{1,8}|[^A-Za-z]{1,2}", _SCRIPTS[script])
    return random.Random(seed).choices(vocabulary, k=count)


def argument_fragments(count, script="mixed", seed=0):
    inside = [_json(token)[1:-1] for token in tokens(count - 2, script, seed)]
    return ['{"path":"notes.md","content":"', *inside, '"}']


@cache
def turn(protocol, content="text", deltas=3000, script="mixed", seed=0):
    """A whole turn whose `content` is "text" or "arguments"."""
    source = tokens if content == "text" else argument_fragments
    return WRITERS[protocol](source(deltas, script, seed), content, random.Random(seed))


def _json(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def _padding(rng):
    return "".join(rng.choices(string.ascii_letters + string.digits, k=rng.randrange(16)))


def chat_frame(rng, delta, finish=None, choice=0, logprobs=None, usage=None):
    entry = {"index": choice, "delta": delta, "logprobs": logprobs, "finish_reason": finish}
    chunk = {
        "id": "chatcmpl-Bq7fT2mZkX1aR9cLw4NvYe8Hs0UjD",
        "object": "chat.completion.chunk",
        "created": 1798761600,
        "model": "gpt-4.1-mini-2025-04-14",
        "service_tier": "default",
        "system_fingerprint": "fp_4c2851f862",
        "choices": [] if delta is None else [entry],
        "usage": usage,
        "obfuscation": _padding(rng),
    }
    return f"data: {_json(chunk)}\n\n".encode()


def chat_call(index, arguments, opening=False):
    call = {"index": index, "function": {"arguments": arguments}}
    if opening:
        function = {"name": "write_file", "arguments": arguments}
        call = {
            "index": index,
            "id": f"call_{index}Jd8Kq2",
            "type": "function",
            "function": function,
        }
    return {"tool_calls": [call]}


def chat_usage(output):
    return {"prompt_tokens": 812, "completion_tokens": output, "total_tokens": 812 + output}


def chat_turn(rng, middle, finish="stop", choices=1):
    opening = {"role": "assistant", "content": "", "refusal": None}
    return [
        *(chat_frame(rng, opening, choice=choice) for choice in range(choices)),
        *middle,
        *(chat_frame(rng, {}, finish, choice) for choice in range(choices)),
        chat_frame(rng, None, usage=chat_usage(len(middle))),
        b"data: [DONE]\n\n",
    ]


def _chat(pieces, content, rng):
    if content == "text":
        return chat_turn(rng, [chat_frame(rng, {"content": piece}) for piece in pieces])
    deltas = [chat_call(0, "", opening=True), *(chat_call(0, piece) for piece in pieces)]
    return chat_turn(rng, [chat_frame(rng, delta) for delta in deltas], "tool_calls")


def _responses(pieces, content, rng):
    whole = "".join(pieces)
    place = {"item_id": "msg_0a3f6c1d9e8b47520068d4c2f1a7b3e59c81d0f2e6a4b7c935", "output_index": 0}
    item = {"id": place["item_id"], "status": "in_progress"}
    if content == "text":
        place["content_index"] = 0
        part = {"type": "output_text", "annotations": [], "logprobs": [], "text": ""}
        item |= {"type": "message", "content": [], "role": "assistant"}
        done = item | {"status": "completed", "content": [part | {"text": whole}]}
        middle = [
            ("content_part.added", place | {"part": part}),
            *(("output_text.delta", place | {"delta": p, "logprobs": []}) for p in pieces),
            ("output_text.done", place | {"text": whole, "logprobs": []}),
            ("content_part.done", place | {"part": done["content"][0]}),
        ]
    else:
        item |= {"type": "function_call", "arguments": "", "call_id": "call_Jd8Kq2"}
        item["name"] = "write_file"
        done = item | {"status": "completed", "arguments": whole}
        middle = [
            *(("function_call_arguments.delta", place | {"delta": p}) for p in pieces),
            ("function_call_arguments.done", place | {"arguments": whole, "name": "write_file"}),
        ]
    response = {
        "id": "resp_0a3f6c1d9e8b47520068d4c2f0e1c8d47a92b5f3c6e0d1a784",
        "object": "response",
        "created_at": 1798761600,
        "status": "in_progress",
        "model": "gpt-4.1-mini-2025-04-14",
        "output": [],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": None,
    }
    usage = {"input_tokens": 812, "output_tokens": len(pieces), "total_tokens": 812 + len(pieces)}
    final = response | {"status": "completed", "output": [done], "usage": usage}
    events = [
        ("created", {"response": response}),
        ("in_progress", {"response": response}),
        ("output_item.added", {"output_index": 0, "item": item}),
        *middle,
        ("output_item.done", {"output_index": 0, "item": done}),
        ("completed", {"response": final}),
    ]
    frames = []
    for number, (name, fields) in enumerate(events):
        payload = {"type": f"response.{name}", "sequence_number": number, **fields}
        if "delta" in fields:
            payload["obfuscation"] = _padding(rng)
        frames.append(f"event: response.{name}\ndata: {_json(payload)}\n\n".encode())
    return frames


def _messages(pieces, content, rng):
    if content == "text":
        block, stop = {"type": "text", "text": ""}, "end_turn"
        deltas = [{"type": "text_delta", "text": piece} for piece in pieces]
    else:
        block = {"type": "tool_use", "id": "toolu_01Jd8Kq2", "name": "write_file", "input": {}}
        stop = "tool_use"
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in ["", *pieces]]
    message = {
        "model": "claude-sonnet-4-5",
        "id": "msg_01Vh3kPq8sT6nXe2RbWy7LcA",
        "type": "message",
        "role": "assistant",
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": {"input_tokens": 812, "output_tokens": 1},
    }
    ending = {"stop_reason": stop, "stop_sequence": None}
    events = [
        ("message_start", {"message": message}),
        ("content_block_start", {"index": 0, "content_block": block}),
        ("ping", {}),
        *(("content_block_delta", {"index": 0, "delta": delta}) for delta in deltas),
        ("content_block_stop", {"index": 0}),
        ("message_delta", {"delta": ending, "usage": {"output_tokens": len(pieces)}}),
        ("message_stop", {}),
    ]
    padded = [(name, _json({"type": name, **fields})[:-1]) for name, fields in events]
    return [
        f"event: {n}\ndata: {data}{' ' * rng.randrange(16)}}}\n\n".encode() for n, data in padded
    ]


def _gemini_turn(texts, content, rng, on_vertex=False):
    """Google's API repeats a running usage in each chunk, and Vertex counts only in the last."""
    frames = []
    for count, text in enumerate(texts, 1):
        candidate = {"content": {"parts": [{"text": text}], "role": "model"}, "index": 0}
        usage = {"promptTokenCount": 912, "candidatesTokenCount": count}
        usage["totalTokenCount"] = 912 + 185 + count
        usage["promptTokensDetails"] = [{"modality": "TEXT", "tokenCount": 912}]
        usage |= {"thoughtsTokenCount": 185, "serviceTier": "standard"}
        if count == len(texts):
            candidate["finishReason"] = "STOP"
        elif on_vertex:
            usage = {"trafficType": "ON_DEMAND"}
        chunk = {"candidates": [candidate], "usageMetadata": usage}
        chunk |= {"modelVersion": "gemini-3-flash-preview", "responseId": "bH6LaZW8Fp_3nsEPqtaSwQ4"}
        chunk |= {"createTime": "2026-05-04T20:01:02.264968Z"} if on_vertex else {}
        data = json.dumps(chunk, separators=(",", ": "), ensure_ascii=False)
        frames.append(f"data: {data}\r\n\r\n".encode())
    return frames


WRITERS = {
    "gemini": _gemini_turn,
    "vertex": partial(_gemini_turn, on_vertex=True),
    "chat": _chat,
    "responses": _responses,
    "messages": _messages,
}
