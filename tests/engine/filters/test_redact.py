"""`Redact` is `re.sub`, however the text is cut, and holds back little."""

import pickle
import random
import re
import time

import pytest

from deltawire import LimitExceeded, PartKind, Redact
from tests.engine.filters.patterns import EMAIL, PATTERNS, cut, streamed

ALPHABET = "aaabbbc \n.@Aé\u0301"


def random_pattern(rng, depth=3):
    if not depth or rng.random() < 0.15:
        return rng.choice([*"aabbc .^$", r"\w", r"\s", "[^a]", r"\b", r"\B", r"\Z", r"\n", r"\1"])
    x, y = random_pattern(rng, depth - 1), random_pattern(rng, depth - 1)
    repeat = rng.choice(["*", "+", "?", "{2}", "{1,3}"]) + rng.choice(["", "", "?"])
    look = rng.choice(["=", "!", "<=", "<!", ">", "i:", "m:", "s:"])
    forms = [x + y, x + y, f"(?:{x}|{y})", f"(?:{x}){repeat}", f"({x}){y}", f"(?{look}{x}){y}"]
    return rng.choice(forms)


def compare(pattern, rng, texts):
    groups = r"\1" if pattern.groups else ""
    for replacement in ("", rf"<\g<0>{groups}>", lambda match: f"{match.groups()}{match[0]!r}"):
        redact = Redact(pattern, replacement)
        for _ in range(texts):
            text = "".join(rng.choices(rng.choice([ALPHABET, "abc"]), k=rng.randint(1, 14)))
            pieces = cut(text, rng)
            assert streamed(redact, pieces) == pattern.sub(replacement, text), (pattern, pieces)


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.slow
def test_equals_re_sub(pattern):
    rng = random.Random(pattern)
    for flags in (0, re.I | re.M | re.S):
        compare(re.compile(pattern, flags), rng, 60)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_equals_re_sub_for_random_patterns(seed):
    rng, tried = random.Random(seed), 0
    while tried < 150:
        try:
            pattern = re.compile(random_pattern(rng), rng.choice([0, 0, re.I, re.M, re.S]))
        except re.error:
            continue
        tried += 1
        compare(pattern, rng, 10)


@pytest.mark.slow
def test_equals_re_sub_for_separated_lists():
    rng = random.Random(0)
    runs = ["a+", "[ab]+", "[ab]*", "a{2,}", "[ab]+?", "[ab]++"]
    for _ in range(150):
        first = rng.choice(runs)
        item = rng.choice(["c", "b", "[bc]", "c?", "cc", "c+"]) + rng.choice([first, first, *runs])
        rounds = rng.choice(["(?:%s)", "(%s)", "(?i:%s)"]) % item
        rounds += rng.choice(["*", "+", "*?", "*+", "{,2}", "{2,}"])
        opening, ending = (
            rng.choice(["", "", "c?", r"\b", "(?<!c)"]),
            rng.choice(["", "b", "cb", "$"]),
        )
        compare(re.compile(opening + rng.choice(["%s", "(%s)"]) % first + rounds + ending), rng, 10)


@pytest.mark.parametrize("size", [1, 7, 700, 50_000])
def test_long_texts_and_long_matches(size):
    text = ("word " * 300 + "BEGIN" + "k\n" * 900 + "END") * 3 + " BEGIN never ends"
    pieces = [text[at : at + size] for at in range(0, len(text), size)]
    pattern = "(?s)BEGIN.*?END"
    assert streamed(Redact(pattern, "[key]"), pieces) == re.sub(pattern, "[key]", text)


@pytest.mark.parametrize(
    ("pattern", "text", "shown"),
    [
        ("secret", "no match here", "no match here"),
        ("secret", "a sec", "a "),
        ("secret", "a secret!", "a #!"),
        (r"[\w.]+@[\w.]+\w", "write to ada", "write to "),
        ("(?s)<.*?>", "a <b> c", "a # c"),
        (r"(\w+) \1", "one two, ", "one two, "),
        (r"(?<=pin )\d+", "room 12", "room 12"),
        (r"a(?=bc)", "xab", "x"),
    ],
)
def test_holds_only_what_could_match(pattern, text, shown):
    assert Redact(pattern, "#").rewriter(PartKind.TEXT).feed(text) == shown


@pytest.mark.parametrize("limit", [10, 1000])
def test_fails_past_the_bound(limit):
    rewriter = Redact("<[^>]*>", "", max_held=limit).rewriter(PartKind.TEXT)
    assert "".join(map(rewriter.feed, "ok <" + "x" * (limit - 1))) == "ok "
    with pytest.raises(LimitExceeded, match=f"max_held={limit}"):
        rewriter.feed("x")


@pytest.mark.parametrize(
    "address",
    [
        *("first-last+tag@mail.example-corp.co.uk", "o'brien@example.ie", "a_b%c@example.com"),
        *("josé.müller@bücher.de", "jose\u0301@bu\u0308cher.de", "ștefan.țurcanu@firma.ro"),
        *("nguyễn.văn@ví-dụ.vn", "иван@почта.рф", "δοκιμή@παράδειγμα.ελ", "अजय@डाटा.भारत"),
        *("o\u2019brien@example.ie", "r&d@example.com", "bounce+a=b.com@example.org"),
        *("a_b.com#EXT#@t.example.com", "taro..y.@example.ne.jp", "taro\uff20example.jp"),
        "".join(chr(ord(letter) + 0xFEE0) for letter in "Taro_1.y@ex-ample.jp"),
    ],
)
@pytest.mark.slow
def test_the_manuals_pattern_masks_an_address_and_no_more(address):
    for text in (
        "Write to {}.",
        "<{}>, please",
        "連絡先は{}までお願いします",
        "メール、{}。",
        "请发{}谢谢",
        "{}으로",
    ):
        assert streamed(Redact(EMAIL, "#"), list(text.format(address))) == text.format("#")


@pytest.mark.parametrize("pattern", [EMAIL, r"\w+@\w+", r"\d{4}|(\w*)@b", r"\b\w+?@"])
@pytest.mark.parametrize("size", [4, 1_000_000])
@pytest.mark.slow
def test_time_is_linear_in_a_words_length(pattern, size):
    # Trying from each letter would take over a minute.
    text = "a" * 300_000 + " ends"
    pieces = [text[at : at + size] for at in range(0, len(text), size)]
    began = time.process_time()
    assert streamed(Redact(pattern, "#", max_held=len(text)), pieces) == text
    assert time.process_time() - began < 3


@pytest.mark.parametrize(
    "pattern",
    [
        r"(?:\w+\.)+com",
        r"(\w+\.)*\w+@",
        r'"?\w+@',
        r"""(['"]?)\w+@""",
        r"[a-z]\w*@",
        r"\w+(?:\.\w+)*@",
        r"([\w+-]+)([.:][\w+-]+)+@",
    ],
)
@pytest.mark.parametrize("word", ["a" * 100_000, "ab." * 30_000], ids=["letters", "labels"])
@pytest.mark.slow
def test_time_is_linear_for_other_openings(pattern, word):
    text = word + " ends"
    began = time.process_time()
    assert streamed(Redact(pattern, "#", max_held=len(text)), [text]) == text
    assert time.process_time() - began < 3


def test_it_can_be_sent_to_another_process():
    assert streamed(pickle.loads(pickle.dumps(Redact(EMAIL, "#"))), ["to a@b", ".org"]) == "to #"


def test_mistakes_show_at_once():
    with pytest.raises(re.error):
        Redact("a", r"\2")
    with pytest.raises(TypeError, match="bytes"):
        Redact(b"a", "")
    with pytest.raises(TypeError, match="replacement"):
        Redact("a", None)
    with pytest.raises(ValueError, match="max_held"):
        Redact("a", "", max_held=0)
