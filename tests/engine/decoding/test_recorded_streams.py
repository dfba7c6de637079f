"""Properties of every quirk and recording."""

import json
import random
import re

import pytest

from tests.support import PROTOCOLS, decode, each_stream, expected, frames, label, pieces
from tests.support.invariants import check_decoding, check_translation


@each_stream
def test_gives_the_expected_result_however_it_is_fed(path):
    protocol, body, wanted = path.parent.name, path.read_bytes(), expected(path)
    result = check_decoding(protocol, frames(body))
    check_decoding(protocol, pieces(body, 1 if len(body) < 20_000 else 13))

    assert (result.state, result.text) == (wanted["state"], wanted["text"])
    assert wanted["output_tokens"] in (None, result.usage.output_tokens)
    calls = [call for call in result.tool_calls if not call.free_form]
    assert [(call.name, call.arguments) for call in calls] == [
        (call["name"], call["arguments"]) for call in wanted["tool_calls"]
    ]
    for call, wanted_call in zip(calls, wanted["tool_calls"], strict=True):
        assert wanted_call["id"] in (None, call.id)


@each_stream
def test_the_protocol_is_detected(path):
    named, detected = (decode(name, path.read_bytes()) for name in (path.parent.name, None))
    assert detected[0] == named[0]
    assert detected[1].protocol == path.parent.name or not named[1].parts


@each_stream
def test_without_text_the_rest_is_still_tracked(path):
    full = decode(path.parent.name, path.read_bytes())[1]
    lean = decode(path.parent.name, path.read_bytes(), keep_text=False)[1]
    assert lean.text == lean.reasoning == ""
    for name in ("state", "stop_reason", "usage", "tool_calls", "dropped_calls"):
        assert getattr(lean, name) == getattr(full, name)


FIRST_END = {
    "chat": rb'"finish_reason":\s*"[^"]|\[DONE\]',
    "responses": rb'"response\.(completed|incomplete)"',
    "messages": rb'"message_stop"',
}


@each_stream
@pytest.mark.slow
def test_a_cut_is_never_a_success_and_never_yields_an_unsent_call(path):
    protocol, body = path.parent.name, path.read_bytes()
    whole = decode(protocol, body)[1]
    sent = [(call.name, call.arguments) for call in whole.tool_calls]
    ending = re.search(FIRST_END[protocol], body)
    end = ending.end() if ending else len(body.rstrip())
    every_byte = range(len(body))
    boundaries = [match.end() for match in re.finditer(rb"\n", body)][-150:]
    sample = random.Random(label(path)).sample(every_byte, min(len(body), 100))
    for cut in every_byte if len(body) < 3000 else boundaries + sample:
        result = decode(protocol, body[:cut])[1]
        assert result.state != "completed" or cut >= end
        assert all((call.name, call.arguments) in sent for call in result.tool_calls)
        is_cut_tag = "think_tags" in whole.quirks and "<think>".startswith(result.text)
        assert is_cut_tag or whole.text.startswith(result.text.rstrip("\ud83c"))


SPLICES = [
    *(b'"', b"\\", b"\\n", b"\\u00e9", b"\\ud83d", b"\\ude00", b"\\ud83d\\ude00"),
    *(b"\\u0000", b"\\x"),
    *(b"\xc3\xa9", b"\xc3", b"\xed\xa0\xbd", b"\xf0\x9f\x99\x82", b"\xff", b"\x00", b"\t", b" "),
    *(b"\n", b"\r", b"\n\n", b"0", b"9" * 25, b"-", b".5", b"e999", b"{", b"}", b"[", b"]", b","),
    *(b'","content":"x', b'","delta":"x', b'","index":1,"x":"', b"null"),
]  # fmt: skip


def mutate_bytes(rng, chunks):
    position = rng.randrange(len(chunks))
    frame = chunks[position]
    quotes = [match.end() for match in re.finditer(rb':\s*"?', frame)] or [0]
    at = rng.choice(quotes) if rng.random() < 0.7 else rng.randrange(len(frame))
    chunks[position] = frame[:at] + rng.choice(SPLICES) + frame[at + rng.randrange(2) :]


def mutate_order(rng, chunks):
    frame = rng.choice(chunks)
    if rng.random() < 0.5 and len(chunks) > 1:
        chunks.remove(frame)
    if rng.random() < 0.7:
        chunks.insert(rng.randrange(len(chunks) + 1), frame)


def mutate_type(rng, chunks):
    position = rng.randrange(len(chunks))
    head, _, data = chunks[position].partition(b"data:")
    try:
        holder = payload = json.loads(data)
    except ValueError:
        return
    while isinstance(holder, dict | list) and holder:
        key = rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        if not isinstance(holder[key], dict | list) or rng.random() < 0.2:
            holder[key] = rng.choice(
                [None, True, 7, -1, 1.5, 10**30, "", "x", [], [7], {}, {"a": 1}]
            )
            break
        holder = holder[key]
    chunks[position] = head + b"data: " + json.dumps(payload).encode() + b"\n\n"


@each_stream
@pytest.mark.slow
def test_mutated_frames_change_nothing_between_the_two_paths(path):
    rng, original = random.Random(label(path)), frames(path.read_bytes()) or [b"\n"]
    for _ in range(20):
        chunks = original[:25] + original[25:][-15:]
        for _ in range(rng.randrange(1, 4)):
            rng.choice([mutate_bytes, mutate_order, mutate_type])(rng, chunks)
        check_decoding(path.parent.name, chunks)
        check_translation(path.parent.name, rng.choice(PROTOCOLS), chunks)
