import array
import random

import pytest
from httpx_sse._decoders import SSEDecoder, SSELineDecoder

from deltawire import Frame, LimitExceeded, Limits, Tokenizer
from tests.support import pieces


def tokenize(chunks, **options):
    tokenizer = Tokenizer(**options)
    return [frame for chunk in chunks for frame in tokenizer.feed(chunk)]


CASES = {
    "lf": (b"data: a\n\n", [Frame(data=b"a")]),
    "crlf": (b"event: e\r\ndata: a\r\n\r\n", [Frame("e", b"a")]),
    "cr": (b"data: a\rdata: b\r\rdata: c\r\r", [Frame(data=b"a\nb"), Frame(data=b"c")]),
    "mixed endings": (b"data: a\r\n\ndata: b\n\r", [Frame(data=b"a"), Frame(data=b"b")]),
    "bom": (b"\xef\xbb\xbfdata: a\n\n", [Frame(data=b"a")]),
    "only the first bom": (b"\xef\xbb\xbf\xef\xbb\xbfdata: a\n\n", []),
    "comments": (b": hi\n\n:\ndata: a\n: there\n\n", [Frame(data=b"a")]),
    "one space goes": (b"data:a\n\ndata:  b \n\n", [Frame(data=b"a"), Frame(data=b" b ")]),
    "no colon": (b"data\n\ndata\ndata\n\n", [Frame(data=b""), Frame(data=b"\n")]),
    "no data": (b"event: e\n\ndata: a\n\n", [Frame(data=b"a")]),
    "last event wins": (b"event: e\nevent:\ndata: a\n\n", [Frame(data=b"a")]),
    "id persists": (
        b"id: 1\ndata: a\n\ndata: b\n\n",
        [Frame(data=d, id="1") for d in (b"a", b"b")],
    ),
    "id with nul": (b"id: 1\nid: 2\0\ndata: a\n\n", [Frame(data=b"a", id="1")]),
    "retry": (b"retry: 0\n\nretry: -1\nretry: 1x\ndata: a\n\n", [Frame(data=b"a", retry=0)]),
    "unknown": (
        b"datum: x\nx\ndata: a\n\n",
        [Frame(data=b"a", unknown=(("datum", "x"), ("x", "")))],
    ),
    "bad utf-8": (b"event: \xff\ndata: \xff\n\n", [Frame("\ufffd", b"\xff")]),
    "other line breaks": (
        "data: a\u2028\x0b\x85b\n\n".encode(),
        [Frame(data=b"a\xe2\x80\xa8\x0b\xc2\x85b")],
    ),
    "unterminated": (b"data: a\n", []),
}


@pytest.mark.parametrize(("body", "frames"), CASES.values(), ids=CASES)
def test_the_standard_holds_wherever_the_input_is_split(body, frames):
    assert tokenize(pieces(body, 1)) == frames
    for cut in range(len(body) + 1):
        assert tokenize([body[:cut], b"", body[cut:]]) == frames


def test_agrees_with_httpx_sse():
    rng = random.Random(1)
    lines = ["data: x", "data:é", "data", "data:  {}", "event: a", "event:b", "id: 7", "id", ": c"]
    for _ in range(2000):
        ending = rng.choice(["\n", "\r\n", "\r"])
        # httpx-sse also dispatches frames that have no data, so each one here has some.
        frames = [
            [*rng.choices(lines, k=rng.randrange(4)), "retry: 5", "data: z"] for _ in range(3)
        ]
        text = "".join(ending.join([*frame, "", ""]) for frame in frames)
        splitter, decoder = SSELineDecoder(), SSEDecoder()
        theirs = filter(None, map(decoder.decode, splitter.decode(text) + splitter.flush()))
        ours = tokenize(pieces(text.encode(), rng.randrange(1, 30)))
        assert [(f.event, f.data.decode(), f.id, f.retry) for f in ours] == [
            (f.event, f.data, f.id, f.retry) for f in theirs
        ]


def test_takes_any_buffer_and_keeps_no_hold_on_it():
    tokenizer, chunk = Tokenizer(), bytearray(b"data: a")
    assert tokenizer.feed(chunk) == []
    chunk[:] = b"something else"
    assert tokenizer.feed(memoryview(b"b-c-")[::2]) == []
    assert tokenizer.feed(array.array("B", b"\n\n")) == [Frame(data=b"abc")]


def test_text_is_refused():
    with pytest.raises(TypeError, match="takes bytes, not str"):
        Tokenizer().feed("data: a\n\n")


def test_close_returns_the_frame_that_was_cut_off():
    tokenizer = Tokenizer()
    tokenizer.feed(b"data: a\ndata: b")
    assert tokenizer.close() == Frame(data=b"a\nb")
    assert tokenizer.close() is None


def test_frames_before_an_oversized_one_are_delivered_first():
    tokenizer = Tokenizer(limits=Limits(max_frame_bytes=20))
    assert tokenizer.feed(b"data: a\n\ndata: " + b"x" * 30) == [Frame(data=b"a")]
    with pytest.raises(LimitExceeded, match="max_frame_bytes=20"):
        tokenizer.feed(b"\n\n")
