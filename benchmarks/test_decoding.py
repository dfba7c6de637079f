"""`Decoder` against the hand-written loop and the official SDKs' stream helpers."""

import random
import time
from functools import partial

import orjson
import pytest

from benchmarks.corpus import readable_by, recorded
from benchmarks.hand_loop import gemini_loop, hand_loop
from benchmarks.other_turns import OTHER_TURNS
from deltawire import Decoder, ToolArgumentAssembler
from tests.support import PROTOCOLS, pieces, sdks, streams
from tests.support.streams import chat_call, chat_frame, chat_turn, chat_usage, tokens, turn

each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)
each_content = pytest.mark.parametrize("content", ["text", "arguments"])
LONG_TURN, REPEATS_A_SHAPE, RECORDINGS, ANY_INPUT = 10, 3, 1.5, 1 / 1.5
LONG_GEMINI_TURN = 5
SHORT_FRAMES = 30


def decode(protocol, chunks):
    """All that a user pays for: set-up, a walk over the events, and the whole text and calls."""
    decoder = Decoder(protocol)
    for chunk in chunks:
        for _event in decoder.feed(chunk):
            pass
    for _event in decoder.close():
        pass
    result = decoder.result
    return result, result.text, [(call.name, call.arguments) for call in result.tool_calls]


def against_the_loop(
    compare, case, protocol, chunks, target, frames=None, loop=hand_loop, **others
):
    result = decode(protocol, chunks)[0]
    assert result.state == "completed"
    assert sum(len(part.text) for part in result.parts) == len("".join(loop(protocol, chunks)))
    contenders = {
        "deltawire": partial(decode, protocol, chunks),
        "hand loop": partial(loop, protocol, chunks),
    }
    compare(case, contenders | others, frames or len(chunks), targets={"hand loop": target})


@each_protocol
@each_content
def test_long_turn(compare, protocol, content):
    frames = turn(protocol, content)
    sdk = {"official SDK": partial(sdks.read, protocol, b"".join(frames))}
    against_the_loop(compare, f"{protocol}, {content}", protocol, frames, LONG_TURN, **sdk)


@each_protocol
@pytest.mark.parametrize("name", OTHER_TURNS)
def test_other_long_turns(compare, protocol, name):
    frames = OTHER_TURNS[name](protocol)
    against_the_loop(compare, f"{protocol}, {name}", protocol, frames, LONG_TURN)


@each_protocol
@pytest.mark.parametrize("which", ["all", "short"])
def test_recordings(compare, protocol, which):
    inputs = readable_by(recorded(protocol), partial(hand_loop, protocol))
    inputs = [chunks for chunks in inputs if which == "all" or len(chunks) <= SHORT_FRAMES]

    def each(read):
        for chunks in inputs:
            read(protocol, chunks)

    contenders = {"deltawire": partial(each, decode), "hand loop": partial(each, hand_loop)}
    case = f"{protocol}, {which} recordings ({len(inputs)})"
    compare(case, contenders, len(inputs), "stream", {"hand loop": RECORDINGS})


@each_protocol
@pytest.mark.parametrize(("size", "name"), [(65536, "64 KiB chunks"), (100, "100-byte reads")])
def test_other_chunkings(compare, protocol, size, name):
    frames = turn(protocol, seed=1)
    chunks = pieces(b"".join(frames), size)
    against_the_loop(compare, f"{protocol}, {name}", protocol, chunks, REPEATS_A_SHAPE, len(frames))


@each_protocol
@pytest.mark.parametrize(("script", "content"), [("cjk", "text"), ("escapes", "arguments")])
def test_other_scripts(compare, protocol, script, content):
    frames = turn(protocol, content, script=script, seed=2)
    against_the_loop(compare, f"{protocol}, {script} {content}", protocol, frames, REPEATS_A_SHAPE)


@each_protocol
def test_crlf(compare, protocol):
    """The hand loop cannot read CRLF, so it is given the same frames with LF, at no charge."""
    plain = turn(protocol, seed=3)
    frames = [frame.replace(b"\n", b"\r\n") for frame in plain]

    def loop(protocol, _):
        return hand_loop(protocol, plain)

    against_the_loop(compare, f"{protocol}, CRLF", protocol, frames, REPEATS_A_SHAPE, loop=loop)


@pytest.mark.parametrize("service", ["gemini", "vertex"])
@pytest.mark.parametrize(("name", "size"), [("a token", 1), ("24 tokens", 24)])
def test_long_gemini_turn(compare, service, name, size):
    """Google's API has a running usage in each frame. Its real frames hold about a sentence."""
    frames = gemini_turn(service, size)
    case = f"{service}, {name} in each frame"
    against_the_loop(compare, case, "gemini", frames, LONG_GEMINI_TURN, loop=gemini_loop)


def gemini_turn(service, size):
    words = tokens(3000 * size)
    texts = ["".join(words[start : start + size]) for start in range(0, len(words), size)]
    return streams.WRITERS[service](texts, "text", None)


def interleaved_calls(rng):
    calls = [streams.argument_fragments(750, seed=seed) for seed in range(4)]
    deltas = [chat_call(index, "", opening=True) for index in range(4)]
    deltas += [chat_call(i, text) for row in zip(*calls, strict=True) for i, text in enumerate(row)]
    return chat_turn(rng, [chat_frame(rng, delta) for delta in deltas], "tool_calls")


def several_choices(rng):
    texts = tokens(3000, seed=4)
    middle = [chat_frame(rng, {"content": text}, choice=rng.randrange(4)) for text in texts]
    return chat_turn(rng, middle, choices=4)


def running_usage(rng):
    numbered = enumerate(tokens(3000, seed=5))
    return chat_turn(
        rng, [chat_frame(rng, {"content": t}, usage=chat_usage(n)) for n, t in numbered]
    )


def logprobs(rng, alternatives):
    def entry(token):
        return {"token": token, "logprob": -rng.random(), "bytes": list(token.encode())}

    def scored(text):
        top = [entry(token) for token in tokens(alternatives, seed=rng.random())]
        return {"content": [entry(text) | {"top_logprobs": top}], "refusal": None}

    texts = tokens(2000, seed=6)
    return chat_turn(rng, [chat_frame(rng, {"content": t}, logprobs=scored(t)) for t in texts])


def megabyte_frame(rng):
    return chat_turn(rng, [chat_frame(rng, {"content": "".join(tokens(280_000, seed=7))})])


CHAT_CASES = {
    "four interleaved calls": (interleaved_calls, REPEATS_A_SHAPE),
    "four choices": (several_choices, REPEATS_A_SHAPE),
    "usage on every frame": (running_usage, REPEATS_A_SHAPE),
    "logprobs": (partial(logprobs, alternatives=0), ANY_INPUT),
    "logprobs with 5 alternatives": (partial(logprobs, alternatives=5), ANY_INPUT),
    "a megabyte frame": (megabyte_frame, ANY_INPUT),
}


@pytest.mark.parametrize("name", CHAT_CASES)
def test_unusual_chat(compare, name):
    build, target = CHAT_CASES[name]
    against_the_loop(compare, f"chat, {name}", "chat", build(random.Random(0)), target)


@each_protocol
def test_latency_of_one_feed(record, protocol):
    """Both figures include one reading of the clock."""
    frames, clock = turn(protocol), time.perf_counter
    ours, theirs = [], []
    for _ in range(20):
        feed = Decoder(protocol).feed
        for frame in frames:
            start = clock()
            feed(frame)
            ours.append(clock() - start)

        def timed():
            for frame in frames:
                start = clock()
                yield frame
                theirs.append(clock() - start)

        hand_loop(protocol, timed())
    for percentile in (50, 99):
        rank = len(ours) * percentile // 100
        costs = {"deltawire": sorted(ours)[rank], "hand loop": sorted(theirs)[rank]}
        record(f"{protocol}, p{percentile} of one feed", costs, "feed")


@pytest.mark.parametrize(("count", "target"), [(10, None), (3000, 1)])
def test_argument_assembler(compare, count, target):
    """The baseline has no events, limits or checks, so this shows what those cost."""
    fragments = streams.argument_fragments(count, seed=8)

    def assemble():
        assembler = ToolArgumentAssembler()
        assembler.start(0, id="call", name="f")
        for fragment in fragments:
            assembler.feed(0, fragment)
        assembler.close("completed")
        return assembler.calls[0].arguments

    def join():
        buffers = {}
        for fragment in fragments:
            buffers.setdefault(0, []).append(fragment)
        return orjson.loads("".join(buffers[0]))

    assert assemble() == join()
    contenders = {"deltawire": assemble, "list, join and orjson": join}
    case, targets = f"ToolArgumentAssembler, {count} fragments", {"list, join and orjson": target}
    compare(case, contenders, count, "fragment", targets)
