"""Things in a request that reach further than their place suggests, and so could fool the cache."""

import json
from itertools import islice

import pytest

from deltawire import convert_request
from deltawire.requests import ConversionCache
from tests.requests.histories import PNG
from tests.support.agent_turns import agent_turns, parsed_sizes
from tests.support.harness import says


def said(*parts):
    return {"role": "user", "content": list(parts)}


def assert_equal(body, source, target, cache, **options):
    cached = convert_request(body, source, target, cache=cache, **options)
    content, plain = cached.content, convert_request(body, source, target, **options)
    assert (content == plain.content, cached.losses) == (True, plain.losses)


def test_an_image_outside_the_history_is_restated_whole():
    url = f"data:image/png;base64,{PNG}{'B' * 10**5}"
    tool = {"type": "image_generation", "input_image_mask": {"image_url": url}}
    body = json.dumps({"model": "m", "input": [said()], "tools": [tool]}).encode()
    made = convert_request(body, "responses", "responses", cache=ConversionCache())
    translator = made.translator()
    is_whole = url.encode() in translator.feed(says("responses", "hi"))
    assert is_whole


def gemini_turns(has_ids):
    """Yield an agent's requests in Gemini's protocol."""
    for body in islice(agent_turns("chat", 200_000, growth=9000), 4):
        parsed = convert_request(body, "chat", "gemini").body
        for part in (part for content in parsed["contents"] for part in content["parts"]):
            if not has_ids:
                part.get("functionCall", part.get("functionResponse", {})).pop("id", None)
        yield json.dumps(parsed).encode()


@pytest.mark.parametrize("target", ["chat", "messages", "responses", "gemini"])
@pytest.mark.parametrize("has_ids", [True, False])
def test_a_gemini_history_is_reused_if_its_calls_have_ids(target, has_ids):
    cache = ConversionCache()
    for body in gemini_turns(has_ids):
        with parsed_sizes() as sizes:
            assert_equal(body, "gemini", target, cache, model="m")
    assert (sum(sizes) - len(body) < 90_000) is has_ids


@pytest.mark.parametrize("source", ["chat", "messages", "responses"])
def test_a_history_is_reused_for_gemini(source):
    cache = ConversionCache()
    for body in islice(agent_turns(source, 200_000, growth=9000), 4):
        with parsed_sizes() as sizes:
            assert_equal(body, source, "gemini", cache)
    assert sum(sizes) - len(body) < 60_000
