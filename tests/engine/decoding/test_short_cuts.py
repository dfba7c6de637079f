"""The core's short cuts give what the general path gives, whatever the bytes."""

import random

import pytest

from deltawire import Decoder, ErrorInfo, ErrorKind, Limits, NativeEvent, TextDelta
from deltawire._core import dumps
from tests.support import chunk, decode, sse
from tests.support.invariants import check_decoding, check_translation

SCALARS = [
    *(b"0", b"-0", b"-0.0", b"7", b"-12", b"0.1", b"-2.675", b"1e3", b"1.5E-7", b"1e400", b"01"),
    *(b"123456789012345678", b"12345678901234567890", b"0.30000000000000004", b"1.", b"-", b"+1"),
    *(b"0.1234567890123456789", b"true", b"false", b"null", b"nul", b"NaN", b'""', b'"a"'),
    *(b'"\\u00e9\\n"', b'"\\ud83d\\ude42"', b'"\\ud83d"', b'"\\x"', b'"\xff"', b'"\t"', b'"\0"'),
    *('"é東🙂"'.encode(), b'"%b"' % ("é\\n".encode() * 40), b'"%b"' % (b"x" * 200)),
]
NAMES = [
    b'"a"',
    b'"type"',
    b'"logprob"',
    b'"\\u0061"',
    '"é"'.encode(),
    b'""',
    b'"%b"' % (b"k" * 60),
]


def random_json(rng, depth=3):
    kind, comma = rng.randrange(4 if depth else 2), rng.choice([b",", b", ", b" ,\t"])
    if kind < 2:
        return rng.choice(SCALARS) if kind else b"%.*f" % (rng.randrange(9), rng.gauss(0, 1e4))
    values = [random_json(rng, depth - 1) for _ in range(rng.randrange(4))]
    if kind == 2:
        return b"[%b]" % comma.join(values)
    return b"{%b}" % comma.join(rng.choice(NAMES) + b":" + value for value in values)


def damaged(rng, text):
    at = rng.randrange(len(text))
    return text[:at] + rng.choice([b"", b",", b"}", b"]", b'"', b" ", b"\n"]) + text[at + 1 :]


def frame(data):
    return b"data: %b\n\n" % data


def scored(value):
    return frame(b'{"choices":[{"delta":{"content":"a"},"logprobs":%b}]}' % value)


PLACES = {
    "built": ("messages", lambda value: [frame(b'{"type":"new","v":%b}' % value)] * 2),
    "restated": (
        "messages",
        lambda value: [
            frame(b'{"type":"new","v":[%b,%b]}' % (b'"a",' * 99 + b"0", v))
            for v in (value, value, b"1", value)
        ],
    ),
    "unread": (
        "responses",
        lambda value: [frame(b'{"type":"response.created","response":{"tools":%b}}' % value)] * 2,
    ),
    "attached": ("chat", lambda value: [scored(b'{"content":[1]}')] * 2 + [scored(value)] * 2),
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.slow
def test_any_value_is_read_or_refused_as_with_the_cache_off(place):
    protocol, frames_with = PLACES[place]
    rng, states = random.Random(0), set()
    for _ in range(3000):
        value = random_json(rng)
        frames = frames_with(damaged(rng, value) if rng.random() < 0.3 else value)
        if rng.random() < 0.2:
            frames = [piece for each in frames for piece in (each[:-9], each[-9:])]
        limits = Limits(max_json_depth=rng.choice([3, 4, 5, 6, 200, 200]))
        on, off = (decode(protocol, frames, limits=limits, shape_cache=c) for c in (True, False))
        assert on == off
        # Equality takes 1 for true, and overlooks the sign of zero and the last digits.
        assert written(*on) == written(*off)
        states.add(on[1].state)
    assert "failed" in states and len(states) > 1


def written(events, result):
    natives = [event.data for event in events if isinstance(event, NativeEvent)]
    return dumps([natives, [[part.logprobs, part.native] for part in result.parts]])


@pytest.mark.parametrize(
    "data",
    [
        b'{"type":"response.created","response":{"tools":[1]},"error":{"message":"m"}}',
        b'{"type":"response.created","response":{"tools":[1]},"type":"response.completed"}',
    ],
)
def test_unread_members_are_there_when_they_do_count(data):
    result = check_decoding("responses", [frame(data)])
    kept = result.error.native["response"] if result.error else result.native
    assert kept["tools"] == [1]


@pytest.mark.slow
def test_logprobs_go_to_the_same_parts_with_or_without_text_beside_them():
    call = {"tool_calls": [{"index": 0, "id": "c", "function": {"name": "f", "arguments": "{"}}]}
    more = {"tool_calls": [{"index": 0, "function": {"arguments": " "}}]}
    deltas = [{}, {"content": ""}, {"content": "a"}, {"reasoning": "b"}, call, more]
    for seed in range(300):
        rng, frames = random.Random(seed), []
        for delta in rng.choices(deltas, k=6):
            for _ in range(rng.randrange(1, 4)):
                logprobs = rng.choice([None, {"content": []}, *[{"content": [len(frames)]}] * 4])
                entry = {"index": rng.choice([0, 0, 1]), "delta": delta, "logprobs": logprobs}
                frames.append(sse({"choices": [entry]}))
        check_decoding("chat", frames)
        check_translation("chat", "responses", frames)


@pytest.mark.parametrize("escape", [False, True])
def test_no_shape_passes_the_end_of_a_think_block(escape):
    texts = ["<think>", "a", "b", "c\n", "1 < 2", "d", "e</th", "ink>", "f", "<g>"]
    body = sse(*[chunk({"content": text}) for text in texts])
    result = check_decoding("chat", [body.replace(b"<", b"\\u003c") if escape else body])
    assert (result.reasoning, result.text) == ("abc\n1 < 2de", "f<g>")


@pytest.mark.parametrize("how", ["close", "fail"])
def test_text_that_was_held_back_arrives_when_the_stream_breaks(how):
    decoder = Decoder("chat")
    decoder.feed(sse(chunk({"content": "<thi"})))
    getattr(decoder, how)(OSError() if how == "close" else ErrorInfo(ErrorKind.SERVER, "m"))
    assert decoder.result.text == "<thi"


@pytest.mark.parametrize("kept", ["lists", "events", "some events"])
def test_what_a_caller_keeps_is_never_used_again(kept):
    decoder, held = Decoder("chat"), {}
    for number in range(30):
        events = decoder.feed(sse(chunk({"content": str(number)})))
        if kept != "some events" or number % 3 == 0:
            held[number] = events if kept == "lists" else [events[-1]]
        del events
    assert all(events[-1] == TextDelta(0, str(number)) for number, events in held.items())
