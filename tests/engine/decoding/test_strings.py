"""The core's own reading of JSON strings and of padding agrees with the standard library's."""

import json
import random

import pytest

from deltawire import Decoder, TextDelta, Translator

PLAIN = [b"a", b" ", b"word ", b"\x7f", b"!#[]", b"a longer run of plain words, "]
ESCAPES = [b"\\n", b'\\"', b"\\\\", b"\\/", b"\\b\\f\\r\\t", b"\\u0000", b"\\u007F"]
# The first and last character of each length in UTF-8, and of each width in a str.
WIDTHS = ["\x80\xe9\xff", "\u0100\u07ff\u0800\u6771\ud7ff\ue000\uffff", "\U00010000\U0010ffff"]
WIDE = [
    [form for c in width for form in (c.encode(), json.dumps(c)[1:-1].encode())] for width in WIDTHS
]
LONE_SURROGATES = [b"\\ud83dx", b"\\uDE42", b"\\ud83d\\u0041", b"\\ud83d\\n", b"\xed\xa0\xbdx"]
INVALID = [
    *(b"\x00", b"\x1f", b"\t", b'"', b"\\x", b"\\\xc3\xa9", b"\\u12g4", b"\\u00\xe9", b"\\u:@`G"),
    *(b"\x80", b"\xc1\xbf", b"\xc3", b"\xe0\x9f\xbf", b"\xe6\x9d", b"\xf0\x8f\xbf\xbf"),
    *(b"\xf0\x9f\x99", b"\xf4\x90\x80\x80", b"\xf5\x80\x80\x80", b"\xff"),
]
# Around the words, the runs, the notes on characters, and the scratch buffer's sizes.
LENGTHS = [*range(1, 36), *range(120, 140), *range(503, 522), 1023, 1024, 1025, 2047, 2049, 5000]


def frame(text, name=b"c1", padding=b"", spaces=b""):
    form = b'data: {"id":"%b","created":17,"choices":[{"delta":{"content":"%b"}}]%b%b}\n\n'
    return form % (name, text, padding and b',"obfuscation":"%b"' % padding[1:], spaces)


def read(frames, **options):
    decoder = Decoder("chat", **options)
    events = [event for each in frames for event in decoder.feed(each)]
    return [e.text for e in events if isinstance(e, TextDelta)], decoder.result


def translated(frames, **options):
    translator = Translator("chat", "messages", **options)
    return [translator.feed(each) for each in frames]


def assert_same_text(found, wanted):
    # A str that is wider than it need be compares unequal, but one wrongly marked ASCII may not.
    assert (found, found.isascii()) == (wanted, wanted.isascii())


def check_valid(strings):
    """Read each string by a shape, in place and from a frame in two pieces, and then by none."""
    wanted = [json.loads(b'"%b"' % string) for string in strings]
    frames = [frame(string) for string in strings]
    halves = [half for each in frames for half in (each[:-4], each[-4:])]
    unshaped = [each.replace(b"{", b'{"id":"c1",', 1) for each in frames]
    for chunks in (frames, halves, unshaped, [b"".join(frames)]):
        texts, result = read(chunks)
        for found, text in zip([*texts, result.text], [*wanted, "".join(wanted)], strict=True):
            assert_same_text(found, text)
    assert translated(frames) == translated(frames, shape_cache=False)


@pytest.mark.parametrize("odd", [ESCAPES, *WIDE], ids=["escapes", "latin", "bmp", "astral"])
def test_an_odd_character_at_the_edges_of_each_length(odd):
    rng = random.Random(0)
    strings = [b"a", b"b"]
    for length in LENGTHS:
        plain = bytes(rng.choices(b"abcdefghij ", k=length - 1))
        places = {0, length // 2, max(0, length - 9), length - 1}
        strings += [plain[:at] + rng.choice(odd) + plain[at:] for at in places]
        strings.append(b"".join(rng.choices(odd, k=length)))
    check_valid(strings)


@pytest.mark.parametrize("widths", range(4))
def test_mixed_strings(widths):
    rng = random.Random(widths)
    odd = ESCAPES + [piece for width in WIDE[:widths] for piece in width]
    mixes = [PLAIN * weight + odd for weight in (0, 1, 20)]
    counts = rng.choices([1, 2, 3, 8, 30, 130, 400], k=300)
    check_valid([b"".join(rng.choices(rng.choice(mixes), k=count)) for count in counts])


@pytest.mark.parametrize("fault", INVALID + LONE_SURROGATES)
def test_what_is_not_certainly_valid_is_left_to_the_parser(fault):
    for before in [b"a" * size for size in range(18)] + ["é\\n".encode() * 9]:
        for after in (b"", b"z" * 9):
            string = before + fault + after
            for last in (frame(string), frame(b"c", padding=b"-" + string)):
                padding = b"-" if b"obfuscation" in last else b""
                frames = [frame(b"a", padding=padding), frame(b"b", padding=padding), last]
                texts, result = read(frames)
                assert (texts, result) == read(frames, shape_cache=False)
                assert fault not in INVALID or (texts, result.state) == (["a", "b"], "failed")
                assert translated(frames) == translated(frames, shape_cache=False)


def test_padding_of_each_length_and_a_cut_at_each_byte_of_it():
    for size in range(20):
        padded = frame("é\\n".encode(), padding=b"-" + b"x" * size, spaces=b" " * size)
        start = [frame(b"a", padding=b"-y")] * 2
        for cut in range(len(padded) - 70, len(padded)):
            assert read([*start, padded[:cut], padded[cut:]])[0] == ["a", "a", "é\n"]


@pytest.mark.parametrize("stray", [b"!", b"\x00", b"\x1f", b"\xa0", b"\xa1", b"0"])
def test_only_spaces_pass_for_padding(stray):
    for size in range(20):
        texts, result = read([frame(b"a")] * 2 + [frame(b"b", spaces=b" " * size + stray + b" ")])
        assert (texts, result.state) == (["a", "a"], "failed")


@pytest.mark.parametrize("size", [2, 2000])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        *((b'"id":"c', b'"id":"d'), (b'"id":"c', b'"id":"\\u0063'), (b'"id":"c', b'"id":"\t')),
        *((b":17", b":18"), (b":17", b":171"), (b":17", b":017"), (b":17", b":17.")),
        *((b"created", b"creates"), (b"content", b"refusal"), (b"data", b"date")),
    ],
)
def test_a_change_in_the_steady_start_of_a_frame(old, new, size):
    steady = [frame(text, name=b"c" * size) for text in (b"a", b"b", b"c")]
    frames = [*steady, steady[0].replace(old, new), *steady]
    for chunks in (frames, [half for each in frames for half in (each[:9], each[9:])]):
        assert read(chunks) == read(chunks, shape_cache=False)
