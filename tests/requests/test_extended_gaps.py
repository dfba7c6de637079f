"""An ordinary turn joins the settled part of its conversation without being converted twice."""

import json
from itertools import islice, permutations

import pytest

from deltawire._engine import conversion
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
