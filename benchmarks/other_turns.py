"""Long turns unlike those in `streams`: another server's framing, other sizes, several parts."""

import json
import random

from tests.support.streams import WRITERS, argument_fragments, tokens, turn


def _payloads(frames):
    return [json.loads(frame.partition(b"data: ")[2]) for frame in frames if b"{" in frame]


def _frames(protocol, payloads, **style):
    """A Chat frame has no event name, and a Chat stream ends with a sentinel."""
    lines = [f"data: {json.dumps(payload, **style)}\n\n" for payload in payloads]
    if protocol == "chat":
        lines.append("data: [DONE]\n\n")
    else:
        lines = [f"event: {p['type']}\n{line}" for p, line in zip(payloads, lines, strict=True)]
    return [line.encode() for line in lines]


def python_server(protocol):
    """As `json.dumps` writes by default, with spaces and ASCII escapes, and with no padding."""
    payloads = _payloads(turn(protocol, seed=11))
    for payload in payloads:
        for name in ("obfuscation", "service_tier", "system_fingerprint"):
            payload.pop(name, None)
    return _frames(protocol, payloads)


def sentences(protocol):
    """About 100 bytes in each delta, as from a server that batches its tokens."""
    rng = random.Random(12)
    texts = ["".join(tokens(rng.randrange(10, 40), seed=seed)) for seed in range(1000)]
    return WRITERS[protocol](texts, "text", rng)


def many_fields(protocol):
    """Arguments that are mostly structure, and not one long string."""
    rows = [{"id": n, "name": text, "done": n % 3 == 0} for n, text in enumerate(tokens(500))]
    whole = json.dumps({"rows": rows})
    pieces = [whole[at : at + 7] for at in range(0, len(whole), 7)]
    return WRITERS[protocol](pieces, "arguments", random.Random(13))


def text_then_calls(protocol):
    """An agent's turn: a remark and then five calls, each of 200 deltas."""
    rng, write = random.Random(14), WRITERS[protocol]
    turns = [write(tokens(200, seed=14), "text", rng)]
    turns += [write(argument_fragments(200, seed=n), "arguments", rng) for n in range(5)]
    head, tail = {"chat": (1, 2), "responses": (2, 1), "messages": (1, 2)}[protocol]
    payloads = _payloads(turns[0])[:head]
    for number, frames in enumerate(turns):
        payloads += _payloads([_renumbered(protocol, f, number) for f in frames])[head:-tail]
    ending = _payloads(turns[-1])[-tail:]
    if protocol == "responses":
        items = [p["item"] for p in payloads if p["type"] == "response.output_item.done"]
        ending[0]["response"]["output"] = items
    return _frames(protocol, payloads + ending, separators=(",", ":"), ensure_ascii=False)


def _renumbered(protocol, frame, number):
    """Give the only part of a turn another place and other ids."""
    place = b'"tool_calls":[{"index":' if protocol == "chat" else b'index":'
    frame = frame.replace(place + b"0", place + b"%d" % (number - (protocol == "chat")), 1)
    return frame.replace(b"Jd8Kq2", b"Jd8Kq%d" % number).replace(b"msg_0a", b"msg_%da" % number)


OTHER_TURNS = {
    "a Python server's JSON": python_server,
    "a sentence in each delta": sentences,
    "arguments of many fields": many_fields,
    "text and five calls": text_then_calls,
}
