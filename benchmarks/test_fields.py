"""`PartialJSON` and `fields=True`, on fragments of 8 characters, against other partial readers."""

import json
from functools import partial

import ijson
import jiter
import pytest

from benchmarks.hand_loop import hand_loop
from deltawire import Decoder, FieldDelta, PartialJSON
from tests.support import PROTOCOLS, pieces
from tests.support.streams import tokens, turn

SIZES = {"1 KB": 1_000, "100 KB": 100_000, "10 MB": 10_000_000}
FLAT = 1 / 1.5  # a fragment may cost half as much again as one of the smallest text


def file_fragments(size):
    content = "".join(tokens(size // 2))[: size * 9 // 10]
    return pieces(json.dumps({"path": "notes.md", "content": content}, ensure_ascii=False), 8)


def row_fragments(count):
    words = tokens(count)
    rows = [{"id": n, "name": w, "score": n / 8, "ok": n % 3 > 0} for n, w in enumerate(words)]
    return pieces(json.dumps({"rows": rows}), 8)


def changes(fragments):
    view = PartialJSON()
    for fragment in fragments:
        for _ in view.feed(fragment):
            pass
    return view.value


def values(fragments):
    """The same job as jiter's: the whole value after each fragment."""
    view = PartialJSON()
    for fragment in fragments:
        view.feed(fragment)
        value = view.value
    return value


def with_jiter(fragments):
    """As the anthropic SDK does it."""
    prefix = b""
    for fragment in fragments:
        prefix += fragment.encode()
        value = jiter.from_json(prefix, partial_mode="trailing-strings")
    return value


def with_ijson(encoded):
    """It is given bytes at no charge, builds no value and shows no unfinished string."""
    events = ijson.sendable_list()
    parser = ijson.get_backend("yajl2_c").parse_coro(events, use_float=True)
    for fragment in encoded:
        parser.send(fragment)
        for _ in events:
            pass
        events.clear()
    parser.close()


def shown_text(protocol, frames):
    decoder, texts = Decoder(protocol, fields=True), []
    for frame in frames:
        for event in decoder.feed(frame):
            if type(event) is FieldDelta:
                texts.append(event.text)
    decoder.close()
    return texts, decoder.result.tool_calls[0].arguments


@pytest.mark.parametrize("read", [changes, values])
@pytest.mark.parametrize("size", ["100 KB", "10 MB"])
def test_cost_is_flat(compare, size, read):
    large, small = file_fragments(SIZES[size]), file_fragments(SIZES["1 KB"])
    assert read(large) == json.loads("".join(large))

    def as_many_small():
        for _ in range(round(len(large) / len(small))):
            read(small)

    contenders = {"deltawire": partial(read, large), "itself at 1 KB": as_many_small}
    case = f"a file of {size}, reading {read.__name__}"
    compare(case, contenders, len(large), "fragment", {"itself at 1 KB": FLAT})


@pytest.mark.parametrize(("size", "target"), [("1 KB", 3), ("100 KB", 200)])
def test_against_jiter(compare, size, target):
    fragments = file_fragments(SIZES[size])
    assert values(fragments) == with_jiter(fragments)
    contenders = {"deltawire": partial(values, fragments), "jiter": partial(with_jiter, fragments)}
    compare(f"a file of {size}", contenders, len(fragments), "fragment", {"jiter": target})


def test_against_ijson(compare):
    fragments = row_fragments(300)
    assert changes(fragments) == json.loads("".join(fragments))
    theirs = partial(with_ijson, [fragment.encode() for fragment in fragments])
    contenders = {"deltawire": partial(changes, fragments), "ijson in C": theirs}
    compare("300 small objects", contenders, len(fragments), "fragment", {"ijson in C": 2})


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_decoding_with_fields(compare, protocol):
    """The hand loop only collects the raw fragments."""
    frames = turn(protocol, "arguments")
    texts, arguments = shown_text(protocol, frames)
    assert "".join(texts) == "".join(arguments.values())
    contenders = {
        "deltawire": partial(shown_text, protocol, frames),
        "hand loop": partial(hand_loop, protocol, frames),
    }
    compare(f"{protocol}, fields=True", contenders, len(frames), targets={"hand loop": 3})
