import json
import random
import tracemalloc

import pytest

from deltawire import FieldCompleted, FieldDelta, Limits, PartialJSON
from tests.support import pieces
from tests.support.field_invariants import check_text

STRINGS = [
    *(
        "a",
        "plain words ",
        "é",
        "東",
        "🙂",
        "\ud83d",
        "\ude00",
        "\x7f",
        "\\n",
        '\\"',
        "\\\\",
        "\\/",
    ),
    *("\\ud83d", "\\uDE00", "\\ud83d\\ude00", "\\u0000", "\\u00e9", "\\uffff", "{", "]", "\\b"),
]
SCALARS = [
    *("true", "false", "null", "0", "-0", "-0.0", "7", "-125", "1250000", "9" * 18, "9" * 19),
    *("-" + "8" * 70, "1.5", "1e5", "2E-3", "1.0e+300", "1e999", "0." + "123456789" * 6),
]


def string(rng):
    return '"' + "".join(rng.choices(STRINGS, k=rng.choice([0, 1, 1, 3, 9]))) + '"'


def document(rng, depth=0):
    kind, count = rng.randrange(4 if depth < 4 else 2), rng.randrange(5)
    if kind < 2:
        text = string(rng) if kind else rng.choice(SCALARS)
    elif kind == 2:
        text = "[" + ",".join(document(rng, depth + 1) for _ in range(count)) + "]"
    else:
        keys = [rng.choice(['"k"', ' "k" ', string(rng)]) for _ in range(count)]
        text = "{" + ",".join(f"{key}:{document(rng, depth + 1)}" for key in keys) + "}"
    return rng.choice(["", "", " ", "\r\n\t"]) + text + rng.choice(["", "", " "])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_every_chunking_reads_as_json_loads_does(seed):
    rng = random.Random(seed)
    for _ in range(100):
        text = document(rng)
        json.loads(text)
        for size in (1, 2, 3, 8):
            check_text(pieces(text, size))
        for cut in range(min(len(text), 60)):
            check_text([text[:cut], "", text[cut:]])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_damaged_text_and_limits_stop_at_one_place_for_every_chunking(seed):
    rng = random.Random(seed)
    for _ in range(1000):
        text = document(rng)
        at = rng.randrange(len(text))
        text = text[:at] + rng.choice(["", *'{}[],:"\\0-.eux\n\0é']) + text[at + rng.randrange(2) :]
        limits = rng.choice([None, Limits(max_argument_bytes=at + 1, max_json_depth=2)])
        check_text(pieces(text, rng.randint(1, 9)), limits)


def test_numbers_of_every_length_are_rounded_as_json_loads_does():
    rng = random.Random(0)
    digits = [str(rng.randrange(10 ** rng.randint(1, 11))) for _ in range(10_000)]
    numbers = [f"{rng.choice('- ')}{a}.{b[::-1]},{a}{b}0" for a, b in pieces(digits, 2) if a != "0"]
    check_text(pieces(f"[{','.join(numbers)},-0.0]", 8))


def test_only_strings_are_shown_before_they_are_whole():
    view = PartialJSON()
    assert (view.state, view.value) == ("created", None)
    for fragment, changes, value in [
        ('{"to', [], {}),
        ('tal": 125', [], {}),
        ('0000, "ok": [tru', [FieldCompleted(("total",), 1250000)], {"ok": []}),
        ('e, "a\\ud83d', [FieldCompleted(("ok", 0), True), FieldDelta(("ok", 1), "a")], None),
        ("\\ude", [], {"ok": [True, "a"]}),
        ("00", [FieldDelta(("ok", 1), "😀")], {"ok": [True, "a😀"]}),
    ]:
        assert view.feed(fragment) == changes
        assert value is None or view.value in (value, {"total": 1250000} | value)
    assert view.state == "receiving"


def test_a_lone_number_needs_the_end_of_input():
    view = PartialJSON()
    assert (view.feed("12"), view.value) == ([], None)
    assert (view.close(), view.value, view.state) == ([FieldCompleted((), 12)], 12, "completed")


@pytest.mark.parametrize(
    ("text", "state", "offset", "words"),
    [
        ('["é",]', "failed", 5, "a value"),
        ('{"a" 1}', "failed", 5, "colon"),
        ('{"a":1]', "failed", 6, "bracket"),
        ('"\\x"', "failed", 2, "escape"),
        ('"a\n"', "failed", 2, "control"),
        ("[01]", "failed", 3, "number"),
        ("1.", "failed", 2, "number"),
        (f"[{'1' * 5000}]", "failed", 5001, "number"),
        ("NaN", "failed", 0, "a value"),
        ("{} x", "failed", 3, "after"),
        ("[" * 100_000, "failed", 200, "max_json_depth=200"),
        ('["a",12', "disconnected", 7, "ended"),
        ("", "disconnected", 0, "ended"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_it_says_where_and_why_it_stopped(text, state, offset, words):
    view = PartialJSON()
    view.feed(text)
    view.close()
    assert view.feed('"more"]') == []
    assert (view.state, view.offset) == (state, offset)
    assert words in view.error


def test_the_size_limit_keeps_what_came_before_it():
    view = PartialJSON(limits=Limits(max_argument_bytes=6))
    assert view.feed('["aéé"]') == [FieldDelta((0,), "aé")]
    assert (view.state, view.offset, view.value) == ("failed", 4, ["aé"])
    assert "max_argument_bytes=6" in view.error


@pytest.mark.parametrize("opening", ['"', '["', '{"a":"'])
def test_reading_the_value_does_not_copy_a_growing_string(opening):
    tracemalloc.start()
    try:
        view = PartialJSON()
        view.feed(opening + "x" * 1_000_000)
        assert view.value
        tracemalloc.reset_peak()
        before = tracemalloc.get_traced_memory()[0]
        view.feed("more")
        assert view.value
        assert tracemalloc.get_traced_memory()[1] - before < 10_000
    finally:
        tracemalloc.stop()


def test_a_string_that_was_handed_out_never_changes():
    view = PartialJSON()
    view.feed('["ab')
    held = view.value[0]
    view.feed("cd")
    assert (view.value, held) == (["abcd"], "ab")


def test_an_event_that_is_kept_never_changes():
    view, kept = PartialJSON(), []
    view.feed("[")
    for n in range(20):
        changes = view.feed(f'"{n}",')
        kept += changes if n % 3 == 0 else []
    kinds = (FieldDelta, FieldCompleted)
    assert kept == [kind((n,), str(n)) for n in range(0, 20, 3) for kind in kinds]


def test_it_takes_only_text():
    with pytest.raises(TypeError, match="takes str, not bytes"):
        PartialJSON().feed(b"{}")
