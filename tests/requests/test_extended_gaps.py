"""An ordinary turn joins the settled part of its conversation without being converted twice."""

import json
from itertools import islice, permutations

import pytest

from deltawire._core import has_object_named
from deltawire._engine import conversion
from deltawire._engine.reuse.settled import with_more
from deltawire.requests import ConversionCache, convert_request
from tests.support import PROTOCOLS
from tests.support.agent_turns import agent_turns, parsed_sizes


@pytest.mark.parametrize(("source", "target"), list(permutations(PROTOCOLS, 2)))
def test_each_turn_is_written_once_and_then_never_parsed(monkeypatch, source, target):
    cache, write, writes = ConversionCache(), conversion._write, []
    monkeypatch.setattr(conversion, "_write", lambda *given: writes.append(1) or write(*given))
    for turn, body in enumerate(islice(agent_turns(source, 150_000), 6)):
        writes.clear()
        with parsed_sizes() as sizes:
            made = convert_request(body, source, target, cache=cache)
        if turn > 1:
            assert len(writes) == 1
            assert sum(sizes) < 50_000  # the prompt, the guard and one turn
        plain = convert_request(body, source, target)
        assert (made.content, made.losses) == (plain.content, plain.losses)


def test_a_loss_that_names_no_entry_is_not_settled_away():
    image = {"type": "input_image", "image_url": "data:image/png;base64,iVBORw0KGgo="}
    cache, options = ConversionCache(), {"profile": "sglang"}
    for body in islice(agent_turns("responses", 100_000), 6):
        request = json.loads(body)
        for item in request["input"][3::12]:
            item["output"] = [{"type": "input_text", "text": item["output"]}, image]
        given = json.dumps(request).encode(), "responses", "responses"
        made, plain = (convert_request(*given, cache=c, **options) for c in (cache, None))
        assert plain.losses
        assert (made.content, made.losses) == (plain.content, plain.losses)


@pytest.mark.parametrize("source", ["chat", "messages"])
def test_a_reply_cannot_use_a_settled_id_again(source):
    cache = ConversionCache()
    for body in islice(agent_turns(source, 100_000), 9):
        made = convert_request(body, source, "responses", cache=cache)
    plain = convert_request(body, source, "responses")
    ids = [item["call_id"] for item in plain.body["input"] if item.get("type") == "function_call"]
    assert len(made._names.upstream_ids) < len(ids) // 4
    for used in ids:
        calls, expected = made.calls(), plain.calls()
        issued = [calls.client_id(each) for each in ("new", used, used)]
        assert issued == [expected.client_id(each) for each in ("new", used, used)]
        assert used not in issued


def test_settled_ids_stay_in_a_few_sets():
    sets = ()
    for turn in range(1000):
        sets = with_more(sets, range(turn * 10, turn * 10 + 10))
        assert len(sets) <= 6
    assert set().union(*sets) == set(range(10_000))


@pytest.mark.parametrize(
    ("value", "is_found"),
    [
        ([{"a": [{"mark": {}}]}], True),
        ([{"a": {"mark": None, "b": "mark"}, "mark": [{}]}], False),
        ([{"text": '"mark":{}'}], False),
        ([[[[[[]]]]]], True),  # too deep to tell
    ],
)
def test_a_named_object_is_found_at_any_depth(value, is_found):
    assert has_object_named(value, ("other", "mark"), 5) is is_found
