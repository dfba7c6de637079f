"""Where the recorded streams are, and the small helpers that many tests share."""

import dataclasses
import json
import os
import re
from pathlib import Path

import pytest

import deltawire

ROOT = Path(__file__).resolve().parents[2]
# Other projects' recordings, which this one may not hold. CONTRIBUTING.md gives the layout.
CORPUS = Path(os.environ.get("DELTAWIRE_CORPUS") or ROOT / "build" / "no-corpus")
PATHS = {"chat": "/chat/completions", "responses": "/responses", "messages": "/messages"}
PROTOCOLS = ("chat", "responses", "messages")

QUIRKS = sorted((ROOT / "tests" / "quirks").glob("*/*.sse"))
RECORDED = sorted((ROOT / "tests" / "recordings").glob("*/*.sse"))
RECORDED += sorted((CORPUS / "streams").glob("*/*.sse"))

NO_CORPUS = "DELTAWIRE_CORPUS is not set"
if os.environ.get("DELTAWIRE_CORPUS") and not (CORPUS / "streams").is_dir():
    raise RuntimeError(f"DELTAWIRE_CORPUS names {CORPUS}, which has no folder of streams")
needs_corpus = pytest.mark.skipif(not CORPUS.is_dir(), reason=NO_CORPUS)


def label(path):
    return f"{path.parent.name}/{path.stem}"


def each_stream(test):
    """Run a test on every quirk and every recording, which include the corpus if it is there."""
    absent = [] if CORPUS.is_dir() else [pytest.param(None, marks=needs_corpus, id="corpus")]
    paths = [pytest.param(path, id=label(path)) for path in QUIRKS + RECORDED]
    return pytest.mark.parametrize("path", paths + absent)(test)


def expected(path):
    wanted = json.loads(path.with_suffix(".expected.json").read_bytes())
    # The SDK that made these files leaves an opening <think> block in the text.
    wanted["text"] = re.sub(r"(?s)\A\s*<think>.*?(</think>|\Z)", "", wanted["text"])
    return wanted


def spelled_out(value):
    """A value's repr with nothing abridged, for a test that searches or compares the text."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(spelled_out, value))}]"
    if isinstance(value, deltawire.Part):
        return repr(value.__reduce__()[1])
    if dataclasses.is_dataclass(value):
        shown = [getattr(value, field.name) for field in dataclasses.fields(value) if field.repr]
        return type(value).__name__ + spelled_out(shown)
    return repr(value)


def frames(body):
    return [frame for frame in re.split(rb"(?<=\n\n)|(?<=\r\n\r\n)", body) if frame]


def pieces(body, size):
    return [body[start : start + size] for start in range(0, len(body), size)]


def sse(*payloads):
    """Frames for JSON payloads, named after their `type`. Bytes are sent as data unchanged."""
    body = b""
    for payload in payloads:
        if isinstance(payload, dict) and "type" in payload:
            body += f"event: {payload['type']}\n".encode()
        data = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        body += b"data: " + data + b"\n\n"
    return body


def decode(protocol, chunks, **options):
    """Return the events and the result of a stream, given whole or as chunks."""
    decoder = deltawire.Decoder(protocol, **options)
    events = []
    for chunk in [chunks] if isinstance(chunks, bytes) else chunks:
        events += decoder.feed(chunk)
    return events + decoder.close(), decoder.result


def translate(source, target, chunks, **options):
    """Return the output and the translator of a stream, given whole or as chunks."""
    translator = deltawire.Translator(source, target, **options)
    pieces = [
        translator.feed(chunk) for chunk in ([chunks] if isinstance(chunks, bytes) else chunks)
    ]
    return b"".join(pieces) + translator.close(), translator


def chunk(delta=None, finish=None, choice=0, **fields):
    """A Chat chunk."""
    entries = [{"index": choice, "delta": delta or {}, "finish_reason": finish}]
    return {"id": "c1", "created": 1, "model": "m", "choices": entries, **fields}


def fragment(arguments, index=0, id=None, name=None, **fields):
    """A Chat chunk with a piece of a call."""
    function = {"name": name, "arguments": arguments}
    return chunk({"tool_calls": [{"index": index, "id": id, "function": function, **fields}]})


def chat(*chunks, finish="stop"):
    return sse(*chunks, chunk(finish=finish), b"[DONE]")


def block(index, opening, *deltas):
    """The events of one Messages block."""
    return [
        {"type": "content_block_start", "index": index, "content_block": opening},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    ]


def text_block(index, *texts):
    deltas = [{"type": "text_delta", "text": text} for text in texts]
    return block(index, {"type": "text", "text": ""}, *deltas)


def tool_block(index, id, name, *fragments, type="tool_use"):
    deltas = [{"type": "input_json_delta", "partial_json": text} for text in fragments]
    return block(index, {"type": type, "id": id, "name": name, "input": {}}, *deltas)


def thinking_block(index, text, signature):
    deltas = [{"type": "thinking_delta", "thinking": text}]
    deltas.append({"type": "signature_delta", "signature": signature})
    return block(index, {"type": "thinking", "thinking": "", "signature": ""}, *deltas)


def messages(*events, stop="end_turn", usage=None):
    message = {"id": "m1", "model": "m", "content": [], "usage": usage or {"input_tokens": 5}}
    return sse(
        {"type": "message_start", "message": message},
        *events,
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 7}},
        {"type": "message_stop"},
    )


def item(index, done, *events, **opening):
    """The events of one Responses item. Each of `events` is a name and its fields."""
    address = {"item_id": done.get("id"), "output_index": index}
    return [
        {"type": "response.output_item.added", "output_index": index, "item": done | opening},
        *({"type": f"response.{name}", **address, **fields} for name, fields in events),
        {"type": "response.output_item.done", "output_index": index, "item": done},
    ]


def responses(*events, status="completed", **final):
    response = {"id": "r1", "model": "m", "created_at": 1, "output": []}
    usage = {"input_tokens": 5, "output_tokens": 7}
    return sse(
        {"type": "response.created", "response": response},
        *events,
        {"type": f"response.{status}", "response": response | {"usage": usage} | final},
    )
