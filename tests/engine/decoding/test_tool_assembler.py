import json
import random

import pytest

from deltawire import (
    ArgumentsDelta,
    LimitExceeded,
    Limits,
    ToolArgumentAssembler,
    ToolCallCompleted,
    ToolCallStarted,
)


def assemble(fragments, state="completed", cut=False):
    assembler = ToolArgumentAssembler()
    events = assembler.start(0, id="c", name="f")
    for fragment in fragments:
        events += assembler.feed(0, fragment)
    return events + assembler.close(state, cut=cut), assembler


def random_value(rng, depth=0):
    if depth and (depth > 3 or rng.random() < 0.5):
        return rng.choice(['{"', "}", "\\", "🙂", 2**70, 1.5, None, "a"])
    return {rng.choice("aab"): random_value(rng, depth + 1) for _ in range(rng.randrange(3))}


@pytest.mark.slow
def test_any_split_or_restatement_gives_the_value_and_deltas_that_join_to_it():
    rng = random.Random(2)
    for _ in range(3000):
        value = random_value(rng)
        text = json.dumps(value, ensure_ascii=rng.random() < 0.5)
        cuts = [*sorted(rng.sample(range(1, len(text)), min(len(text) - 1, 4))), len(text)]
        plain = [text[start:stop] for start, stop in zip([0, *cuts], cuts, strict=False)]
        growing = [text[:stop] for stop in cuts]
        for fragments in (plain, ["{}", *plain], [*plain, text], plain * 2, growing):
            events, assembler = assemble(fragments)
            assert assembler.calls[0].arguments == value, fragments
            deltas = [event.text for event in events if isinstance(event, ArgumentsDelta)]
            assert "".join(deltas) == assembler.calls[0].raw_arguments == text


def test_interleaved_calls_are_kept_apart_by_key():
    assembler = ToolArgumentAssembler()
    assert assembler.feed("b", '{"n":') == []
    assert assembler.start("b", id="2", name="g") == [
        ToolCallStarted(0, "2", "g"),
        ArgumentsDelta(0, '{"n":'),
    ]
    assembler.start("a", id="1", name="f")
    assembler.feed("a", '{"n":1}')
    assembler.feed("b", "2}")
    (completed,) = assembler.finish("a")
    assert isinstance(completed, ToolCallCompleted)
    assembler.close("disconnected")
    assert [call.arguments for call in assembler.calls] == [{"n": 1}]
    assert [(call.state, call.raw_arguments) for call in assembler.dropped_calls] == [
        ("disconnected", '{"n":2}')
    ]


def test_an_empty_call_needs_a_normal_end():
    assert assemble([])[1].calls[0].arguments == {}
    assert assemble([], cut=True)[1].dropped_calls[0].reason == "cut"


def test_nothing_follows_the_end():
    assembler = assemble(['{"a":1}'])[1]
    with pytest.raises(ValueError, match="completed cannot become receiving"):
        assembler.feed(0, " ")
    with pytest.raises(ValueError, match="completed cannot become receiving"):
        assembler.start(1)
    assert assembler.close("failed") == []


def test_a_passed_limit_drops_the_open_calls():
    assembler = ToolArgumentAssembler(limits=Limits(max_argument_bytes=8))
    assembler.feed(0, '{"a":1}')
    with pytest.raises(LimitExceeded, match="max_argument_bytes"):
        assembler.feed(0, "  ")
    assert (assembler.calls, len(assembler.dropped_calls)) == ([], 1)


def test_a_discarded_call_is_dropped_and_the_next_one_goes_on():
    assembler = ToolArgumentAssembler()
    for key in "ab":
        assembler.start(key, id=key, name="f")
        assembler.feed(key, '{"n": 1}')
    (dropped,) = assembler.discard("a")
    assert (dropped.id, dropped.reason, dropped.raw_arguments) == ("a", "discarded", '{"n": 1}')
    assembler.finish("b")
    assert assembler.discard("a") == assembler.discard("b") == []
    assembler.close("completed")
    assert [call.id for call in (*assembler.calls, *assembler.dropped_calls)] == ["b", "a"]
    with pytest.raises(KeyError, match=r"discard.. got the key 'c'"):
        assembler.discard("c")


def test_events_that_the_caller_keeps_never_change():
    assembler, fragments = ToolArgumentAssembler(), ['{"a":"', "b", "c", "d", "e", '"}']
    assembler.start(0, id="c", name="f")
    assembler.feed(0, fragments[0])
    kept_list = assembler.feed(0, fragments[1])
    (kept_event,) = assembler.feed(0, fragments[2])
    assembler.feed(0, fragments[3]).append("the caller's own")
    assert assembler.feed(0, fragments[4]) == [ArgumentsDelta(0, "e")]
    assembler.feed(0, fragments[5])
    assert [type(event) for event in assembler.finish(0)] == [ToolCallCompleted]
    assert assembler.close("completed") == []
    assert (kept_list, kept_event) == ([ArgumentsDelta(0, "b")], ArgumentsDelta(0, "c"))


@pytest.mark.parametrize("key", [None, 0, ("item", 1)])
def test_a_key_that_is_started_again_leads_to_the_new_call(key):
    assembler = ToolArgumentAssembler()
    for number in range(2):
        assembler.start(key, id=f"c{number}", name="f")
        assembler.feed(key, f'{{"n":{number}}}')
        assembler.finish(key)
    assert [call.arguments for call in assembler.calls] == [{"n": 0}, {"n": 1}]


@pytest.mark.parametrize("size", range(1, 11))
def test_quotes_and_escapes_count_at_every_place_of_a_short_fragment(size):
    for place in range(size):
        value = {"a": "x" * place + '"}' + "y" * 9 + "\\", "b": "}é" * 5}
        text = json.dumps(value, ensure_ascii=False)
        assembler = ToolArgumentAssembler()
        assembler.start(0, id="c", name="f")
        sent = ""
        for start in range(0, len(text), size):
            events = assembler.feed(0, text[start : start + size])
            sent += "".join(event.text for event in events if isinstance(event, ArgumentsDelta))
        assert sent == text
        assert assembler.finish(0)[-1].arguments == value
