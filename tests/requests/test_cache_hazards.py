"""Things in a request that reach further than their place suggests, and so could fool the cache."""

import gc
import json
import tracemalloc
from itertools import islice

import pytest

from deltawire import convert_request
from deltawire._model.requests.media import fingerprint
from deltawire.requests import ConversionCache
from tests.support.agent_turns import MARK, agent_turns, parsed_sizes
from tests.support.harness import says
from tests.support.histories import PNG

TEXT = {"type": "text", "text": "a"}
FILE = {"filename": "a.pdf", "file_data": "data:application/pdf;base64,JVBERi0x"}
CALL = {"id": "c", "type": "function", "function": {"name": "tool_1", "arguments": "{}"}}
SEARCHED = {"type": "search_result", "source": "s", "title": "t", "content": [TEXT | MARK]}
DOCUMENT = {"type": "document", "source": {"type": "content", "content": [TEXT | MARK]}}


def said(*parts):
    return {"role": "user", "content": list(parts)}


def called(call):
    result = {"role": "tool", "tool_call_id": "c", "content": "a"}
    return [{"role": "assistant", "tool_calls": [call]}, result]


def assert_equal(body, source, target, cache, **options):
    cached = convert_request(body, source, target, cache=cache, **options)
    content, plain = cached.content, convert_request(body, source, target, **options)
    assert (content == plain.content, cached.losses) == (True, plain.losses)


@pytest.mark.parametrize(
    ("source", "target", "entries"),
    [
        ("chat", "messages", called(CALL | MARK)),
        ("chat", "responses", [said({"type": "file", "file": FILE | MARK})]),
        ("messages", "chat", [said(SEARCHED)]),
        ("messages", "responses", [said(DOCUMENT)]),
    ],
)
def test_a_nested_breakpoint_counts_towards_the_most_that_a_server_takes(source, target, entries):
    cache, profile = ConversionCache(), {"cache_field": "cache_control"}
    for turn, body in enumerate(islice(agent_turns(source, 150_000), 3)):
        parsed = json.loads(body)
        at = [i for i, each in enumerate(parsed["messages"]) if each["role"] == "assistant"][20]
        parsed["messages"][at:at] = entries
        parsed["messages"][0] |= MARK  # With none of its own, a client is given one.
        parsed["messages"] += [said(TEXT | MARK)] * 4 * (turn == 2)
        assert_equal(json.dumps(parsed).encode(), source, target, cache, profile=profile)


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


def test_the_size_counts_all_that_the_tools_keep_alive():
    cache, bodies = ConversionCache(), []
    for body in islice(agent_turns("chat", 100_000), 3):
        parsed = json.loads(body)
        parsed["tools"][-1]["function"]["parameters"]["examples"] = [[{}]] * 5000
        bodies.append(json.dumps(parsed).encode())
    convert_request(bodies[0], "chat", "messages")
    tracemalloc.start()
    for body in bodies:
        convert_request(body, "chat", "messages", cache=cache)
    gc.collect()
    used = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert 500_000 < used < 1.25 * cache.size


def image(letter):
    return {
        "type": "image_url",
        "image_url": {"url": f"data:image/png;base64,{PNG}{letter * 10**5}"},
    }


@pytest.mark.parametrize("target", ["chat", "messages", "responses", "gemini"])
def test_a_rejected_image_is_known_in_the_settled_part_and_after_it(target):
    cache, rejected, taken = ConversionCache(), image("B"), image("C")
    profile = {"rejected_images": [fingerprint(rejected["image_url"]["url"])]}
    for body in islice(agent_turns("chat", 200_000, growth=9000), 4):
        parsed = json.loads(body)
        parsed["messages"][20:20] = [said(rejected, taken)]
        parsed["messages"].append(said(rejected))
        with parsed_sizes() as sizes:
            assert_equal(
                sent := json.dumps(parsed).encode(), "chat", target, cache, profile=profile
            )
    assert sum(sizes) - len(sent) < 180_000


@pytest.mark.parametrize("source", ["chat", "messages"])
def test_a_rejected_path_is_reported_for_each_entry_and_reused(source):
    cache, profile = ConversionCache(), {"rejected_paths": ["messages.*.tool_calls.*.type"]}
    for body in islice(agent_turns(source, 200_000, growth=9000), 4):
        with parsed_sizes() as sizes:
            assert_equal(body, source, "chat", cache, profile=profile)
    assert sum(sizes) - len(body) < 60_000
    losses = convert_request(body, source, "chat", profile=profile).losses
    paths = [loss.path for loss in losses if "the server rejects" in loss.detail]
    assert len(paths) == body.count(b'"role":"assistant"')
    assert source != "chat" or paths[:2] == ["messages[2]", "messages[4]"]


@pytest.mark.parametrize("target", ["messages", "responses"])
def test_the_id_that_a_legacy_call_is_given_may_be_a_settled_one(target):
    legacy = [
        {"role": "assistant", "function_call": CALL["function"]},
        {"role": "function", "name": "tool_1", "content": "a"},
    ]
    cache, (asking, result) = ConversionCache(), called(CALL | {"id": "call_tool_1"})
    for turn, body in enumerate(islice(agent_turns("chat", 150_000), 3)):
        parsed = json.loads(body)
        at = [i for i, each in enumerate(parsed["messages"]) if each["role"] == "assistant"][20]
        parsed["messages"][at:at] = asking, result | {"tool_call_id": "call_tool_1"}
        parsed["messages"] += legacy * (turn == 2)
        assert_equal(json.dumps(parsed).encode(), "chat", target, cache)


def test_a_history_that_is_rewritten_within_its_protocol_keeps_its_settled_ids():
    cache, profile = ConversionCache(), {"extended_items": False, "id_max_length": 9}
    for body in islice(agent_turns("responses", 150_000), 4):
        parsed = json.loads(body)
        parsed["tools"].append({"type": "custom", "name": "patch"})
        arguments = json.dumps(parsed).encode(), "responses", "responses"
        with parsed_sizes() as sizes:
            cached = convert_request(*arguments, profile=profile, cache=cache)
        assert cached.client_ids == convert_request(*arguments, profile=profile).client_ids != {}
    assert sum(sizes) < len(body) / 2


def test_editing_a_reply_does_not_change_the_tools_that_are_remembered():
    cache = ConversionCache()
    for body in islice(agent_turns("responses", 100_000), 5):
        made = convert_request(body, "responses", "chat", cache=cache)
        plain = convert_request(body, "responses", "chat")
        tools = made.response(says("chat", "hi")).body["tools"]
        assert made.content == plain.content
        assert tools == plain.response(says("chat", "hi")).body["tools"]
        for tool in tools:
            tool["parameters"].clear()
    assert made._names.repeated_tools


def test_the_word_json_in_a_settled_message_spares_the_reminder_when_the_prompt_drops_it():
    cache = ConversionCache()
    for turn, body in enumerate(islice(agent_turns("responses", 150_000, growth=2000), 4)):
        parsed = json.loads(body) | {"text": {"format": {"type": "json_object"}}}
        parsed["instructions"] = "Write JSON." if turn < 2 else None
        entries = parsed["input"]
        at = [i for i, each in enumerate(entries) if "output" in each][20]
        entries.insert(at + 1, {"role": "user", "content": "I want JSON."})
        assert_equal(json.dumps(parsed).encode(), "responses", "chat", cache)
