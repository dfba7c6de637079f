"""Random streams from a grammar of each protocol's frames.

A stream repeats a few frames with other texts and counts, since only repeats meet the shape cache.
Besides the fields written out here, any name in a protocol's source may turn up in any object, so
a field that a decoder starts to read is drawn without a change to this file.
"""

import re
from functools import cache
from pathlib import Path

import deltawire._protocols
from deltawire._core import dumps
from tests.support import sse

TEXT, PIECE, COUNT = object(), object(), object()  # drawn anew each time a frame is sent
TEXTS = ["a", "b", "cd", " ", "é\n", '"', "\ud83d", "\ude00", ""]
PIECES = ['{"a":"', '{"a":"', "x", "y", "x", "y", '"}', "{}", '{"a":"x"}', " ", ""]
ODD = [None, True, 0, 7, 1.5, "", "x", [], [7], [{}], {}, {"a": 1}, {"a": TEXT}, TEXT, COUNT]


class Maybe:
    """A field that is present with some probability."""

    def __init__(self, chance, *options):
        self.chance, self.options = chance, options


def one(*options):
    return Maybe(1, *options)


def often(*options):
    return Maybe(0.7, *options)


def rare(*options):
    return Maybe(0.06, *options)


def counts(*names):
    return {name: Maybe(0.5, COUNT, COUNT, 0) for name in names}


INDEX = one(0, 0, 1)
CHAT_USAGE = counts("prompt_tokens", "completion_tokens", "total_tokens") | {
    "prompt_tokens_details": often(counts("cached_tokens", "cache_write_tokens")),
    "completion_tokens_details": often(counts("reasoning_tokens")),
    **dict.fromkeys(("cached_tokens", "prompt_cache_hit_tokens", "reasoning_tokens"), rare(COUNT)),
}
FUNCTION = {"name": Maybe(0.4, "f", "f", "g"), "arguments": Maybe(0.9, PIECE), "x": rare(1, 2)}
CALL = {"index": Maybe(0.8, 0, 1), "id": Maybe(0.4, "a", "b"), "type": often("function")}
CALLS = [
    one(
        CALL | {"function": FUNCTION, "extra_content": rare({"s": 1}, {"s": 2})},
        CALL | {"function": FUNCTION, "custom": rare({})},
        CALL | {"custom": {"name": often("f"), "input": PIECE}},
    )
]
DETAIL = {
    "type": one("reasoning.text", "reasoning.summary"),
    "text": often(TEXT),
    "summary": rare(TEXT),
    "index": often(0, 1),
    "format": rare("p", "q"),
    **dict.fromkeys(("signature", "data", "id"), Maybe(0.15, "s", "t")),
}
THINKING = {"type": "thinking", "thinking": one(TEXT, [{"type": "text", "text": TEXT}])}
DELTA = one(
    {},
    *[{"content": TEXT, "role": rare("assistant"), "token_id": rare(COUNT), "x": rare(1, 2)}] * 4,
    *[{"tool_calls": CALLS}] * 6,
    {"content": [one({"type": "text", "text": TEXT}, THINKING)]},
    *[{name: TEXT} for name in ("refusal", "reasoning", "reasoning_content", "reasoning_text")],
    *[{"reasoning": often(TEXT), "reasoning_details": [DETAIL]}] * 2,
    {"function_call": FUNCTION},
    {"audio": {"transcript": often(TEXT), "data": rare("QQ=="), "id": rare("a", "b")}},
    {"content": often(TEXT), "annotations": [{"type": "url_citation"}]},
)
STOP = rare("stop", "length", "tool_calls", "content_filter")
CHOICE = {
    "index": often(0, 0, 0, 1),
    "delta": Maybe(0.95, DELTA),
    **dict.fromkeys(("finish_reason", "native_finish_reason", "stop_reason"), STOP),
    "logprobs": rare(None, {"content": []}, {"content": [{"token": TEXT}]}),
    "message": rare({"content": TEXT, "tool_calls": rare(CALLS)}),
    "text": rare(TEXT),
    "usage": rare(CHAT_USAGE),
}
CHAT = {
    "id": often("c"),
    "model": often("m"),
    "created": often(1, COUNT),
    "system_fingerprint": rare("p", "q"),
    "choices": one(*[[CHOICE]] * 12, [], [CHOICE, CHOICE]),
    "usage": Maybe(0.25, CHAT_USAGE),
    "x_groq": rare({"usage": CHAT_USAGE}),
    "obfuscation": rare(TEXT),
}

USAGE = counts("input_tokens", "output_tokens", "total_tokens", "cache_read_input_tokens") | {
    "input_tokens_details": rare(counts("cached_tokens", "cache_write_tokens")),
    "output_tokens_details": rare(counts("reasoning_tokens", "thinking_tokens")),
}
CITATION = {"type": "char_location"}
BLOCK = one(
    {"type": "text", "text": one("", TEXT), "citations": rare([CITATION])},
    {"type": "thinking", "thinking": "", "signature": rare("s")},
    {"type": "redacted_thinking", "data": "d"},
    {"type": one("tool_use", "server_tool_use"), "id": one("a", "b"), "name": "f", "input": {}},
    {"type": "tool_use", "id": one("a", "b"), "name": "f", "input": often({}, {"a": 1})},
    {"type": "compaction", "content": often(TEXT)},
)
BLOCK_DELTA = one(
    *[{"type": "text_delta", "text": TEXT}] * 2,
    *[{"type": "input_json_delta", "partial_json": PIECE}] * 2,
    {"type": "thinking_delta", "thinking": TEXT, "estimated_tokens": rare(COUNT)},
    {"type": "signature_delta", "signature": TEXT},
    {"type": "citations_delta", "citation": CITATION},
    {"type": "compaction_delta", "content": TEXT},
)
ENDING = {"stop_reason": one("end_turn", "tool_use", "max_tokens"), "stop_sequence": rare("s")}
MESSAGE_START = {"type": "message_start", "message": {"id": "m", "content": [], "usage": USAGE}}
BLOCK_START = {"type": "content_block_start", "index": INDEX, "content_block": BLOCK}
MESSAGES = one(
    *[{"type": "content_block_delta", "index": INDEX, "delta": BLOCK_DELTA, "usage": rare(USAGE)}]
    * 6,
    BLOCK_START,
    {"type": "content_block_stop", "index": INDEX},
    {"type": "message_delta", "delta": ENDING, "usage": often(USAGE)},
)

SECTION = {"type": one("output_text", "summary_text", "refusal"), "text": TEXT}
ITEM_LABELS = {"id": often("i", "j"), "status": rare("completed", "incomplete")}
CALL_LABELS = ITEM_LABELS | {"call_id": often("a", "b"), "name": often("f"), "namespace": rare("n")}
ITEM = one(
    ITEM_LABELS | {"type": "message", "content": often([], [SECTION]), "phase": rare("commentary")},
    ITEM_LABELS
    | {"type": "reasoning", "summary": often([SECTION]), "encrypted_content": rare("e")},
    CALL_LABELS | {"type": "function_call", "arguments": often("", PIECE)},
    CALL_LABELS | {"type": "custom_tool_call", "input": often("", PIECE)},
    ITEM_LABELS | {"type": "web_search_call"},
)
PLACE = {
    "output_index": often(0, 1),
    "item_id": often("i", "j", "k", TEXT),
    "call_id": rare("a", "b"),
    "content_index": often(0, 0, 1),
    "summary_index": rare(0, 1),
    "sequence_number": often(COUNT),
}
SECTIONS = ("output_text", "output_text", "refusal", "reasoning_text", "reasoning_summary_text")
ARGUMENTS = ("function_call_arguments", "custom_tool_call_input")


def events(names, suffix):
    return one(*[f"response.{name}{suffix}" for name in names])


ITEM_ADDED = {"type": "response.output_item.added", "output_index": INDEX, "item": ITEM}
RESPONSES = one(
    *[PLACE | {"type": events(SECTIONS, ".delta"), "delta": TEXT, "logprobs": rare([], [{}])}] * 5,
    *[PLACE | {"type": events(ARGUMENTS, ".delta"), "delta": PIECE}] * 4,
    PLACE | {"type": events(SECTIONS, ".done"), "text": TEXT},
    PLACE | {"type": events(ARGUMENTS, ".done"), "arguments": PIECE, "input": rare(PIECE)},
    PLACE | {"type": events(["content_part"], ".added"), "part": SECTION},
    PLACE | {"type": "response.output_text.annotation.added", "annotation": CITATION},
    {"type": events(["audio", "audio.transcript"], ".delta"), "delta": "QQ=="},
    ITEM_ADDED | {"type": events(["output_item"], ".done")},
    ITEM_ADDED,
)
RESPONSE = {
    "id": "r",
    "usage": often(USAGE),
    "output": often([], [ITEM]),
    "incomplete_details": rare({"reason": "max_output_tokens"}),
}

# The frames that open a stream, those that repeat, and those that end it.
GRAMMARS = {
    "chat": ([CHAT], CHAT, [CHAT, b"[DONE]"]),
    "messages": ([MESSAGE_START, BLOCK_START, BLOCK_START], MESSAGES, [{"type": "message_stop"}]),
    "responses": (
        [{"type": "response.created", "response": {"id": "r"}}, ITEM_ADDED, ITEM_ADDED],
        RESPONSES,
        [{"type": events(["completed", "incomplete"], ""), "response": RESPONSE}],
    ),
}


@cache
def names_in_source(protocol):
    folder = Path(deltawire._protocols.__file__).parent
    files = [
        folder.parent / "_model/replies/decoder.py",
        folder.parent / "_servers/errors.py",
        folder.parent / "_servers/complaints.py",
        *(folder / protocol).glob("*.py"),
    ]
    decoding = [file for file in files if not re.search("request|reply|encoder|turns", file.name)]
    source = "".join(file.read_text(encoding="utf-8") for file in decoding)
    return sorted(set(re.findall(r'"([a-z_]+)"', source)))


def expand(rng, node, names, oddness):
    """Make every choice but those of the texts and counts."""
    if isinstance(node, Maybe):
        return expand(rng, rng.choice(node.options), names, oddness)
    if isinstance(node, list):
        return [expand(rng, entry, names, oddness) for entry in node]
    if not isinstance(node, dict):
        return node
    fields = {
        name: expand(rng, value, names, oddness)
        for name, value in node.items()
        if not isinstance(value, Maybe) or rng.random() < value.chance
    }
    if rng.random() < oddness:
        fields[rng.choice(list(node) if node and rng.random() < 0.5 else names)] = rng.choice(ODD)
    return fields


def fill(rng, node, text):
    if isinstance(node, dict):
        return {name: fill(rng, value, text) for name, value in node.items()}
    if isinstance(node, list):
        return [fill(rng, entry, text) for entry in node]
    if node is TEXT:
        return text if rng.random() < 0.9 else rng.choice(TEXTS)
    if node is COUNT:
        return rng.randrange(5)
    return rng.choice(PIECES) if node is PIECE else node


def random_stream(rng, protocol):
    """The frames of one stream."""
    opening, middle, ending = GRAMMARS[protocol]
    names, oddness = names_in_source(protocol), rng.choice([0, 0.03, 0.15])
    first, repeated, last = (
        expand(rng, nodes, names, oddness)
        for nodes in (opening, [middle] * rng.randrange(2, 6), ending)
    )
    repeated += rng.choice([[], [], [{"type": "ping"}]])
    chosen = [*first, *rng.choices(repeated, k=rng.randrange(4, 20)), *last]
    texts = rng.choice([TEXTS, TEXTS[:3]])
    payloads = [fill(rng, frame, rng.choice(texts)) for frame in chosen]
    return [sse(payload) if _is_named(payload) else sse(dumps(payload)) for payload in payloads]


def _is_named(payload):
    """Whether the payload's type can stand on an event line."""
    return isinstance(payload, bytes) or str(payload.get("type")).isprintable()
