"""Results stand in the order of their calls, since many templates show the model no ids."""

import copy
import json
import re
from itertools import permutations

import pytest

from deltawire import convert_request
from deltawire._servers.profiles import SERVERS
from deltawire.requests import Call, CallResult, Profile, Request, write_request
from tests.support import PROTOCOLS
from tests.support import gemini as g

USER = {"role": "user", "content": "Go."}
VENDORS = ("openai", "anthropic")


def chat(step):
    if step.islower():
        return [{"role": "tool", "tool_call_id": c, "content": f"<{c}>"} for c in step]
    function = {"name": "f", "arguments": "{}"}
    calls = [{"id": c, "type": "function", "function": function} for c in step.lower()]
    return [{"role": "assistant", "tool_calls": calls}]


def responses(step):
    if step.islower():
        return [{"type": "function_call_output", "call_id": c, "output": f"<{c}>"} for c in step]
    call = {"type": "function_call", "name": "f", "arguments": "{}"}
    return [call | {"call_id": c} for c in step.lower()]


def messages(step):
    if step.islower():
        blocks = [{"type": "tool_result", "tool_use_id": c, "content": f"<{c}>"} for c in step]
        return [{"role": "user", "content": blocks}]
    blocks = [{"type": "tool_use", "id": c, "name": "f", "input": {}} for c in step.lower()]
    return [{"role": "assistant", "content": blocks}]


def gemini(step, label="id"):
    if step.islower():
        given = [{"name": "f", label: c, "response": {"output": f"<{c}>"}} for c in step]
        return [g.content("user", *({"functionResponse": result} for result in given))]
    return [g.content("model", *({"functionCall": {"name": "f", label: c}} for c in step.lower()))]


def gemini_request(script, label):
    user = g.content("user", "Go.")
    steps = [[user] if step == "." else gemini(step, label) for step in script.split()]
    return {"contents": [user, *(content for step in steps for content in step)]}


def request(protocol, script):
    """In a script, capitals are a turn's calls, small letters its results, and a dot user text."""
    write = {"chat": chat, "responses": responses, "messages": messages}[protocol]
    entries = [e for step in script.split() for e in ([USER] if step == "." else write(step))]
    return {"model": "m", "input" if protocol == "responses" else "messages": [USER, *entries]}


def results(body):
    return "".join(re.findall(r"<(\w)>", json.dumps(body)))


def moved(conversion):
    return [loss.path for loss in conversion.losses if loss.code == "reordered"]


@pytest.mark.parametrize("target", PROTOCOLS)
@pytest.mark.parametrize("source", PROTOCOLS)
def test_every_order_becomes_that_of_the_calls(source, target):
    profile = "vllm" if source == target else None
    expected = convert_request(request(source, "ABC abc DE de"), source, target, profile=profile)
    for order in map("".join, permutations("abc")):
        given = request(source, f"ABC {order} DE de")
        before = copy.deepcopy(given)
        conversion = convert_request(given, source, target, profile=profile)
        assert conversion.body == expected.body
        assert bool(moved(conversion)) == (order != "abc")
        assert given == before


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ("AB b a", "AB ab"),
        ("AB b . a", "AB ab ."),
        ("AB b C c a", "AB ab C c"),  # a late result
        ("AB ba AB ba", "AB ab AB ab"),  # ids that each turn uses again
        ("ABA baa", "ABA aba"),  # one id for two calls
        ("AB bab", "AB abb"),  # a further output
        ("A a B ba", "A a B ba"),  # a further output after the model has gone on
        ("AB xba", "AB xab"),  # a result whose call only the server holds
    ],
)
def test_within_one_protocol_only_results_move(protocol, given, sent):
    conversion = convert_request(request(protocol, given), protocol, protocol, profile="compatible")
    assert conversion.body == request(protocol, sent)
    assert bool(moved(conversion)) == (given != sent)


@pytest.mark.parametrize("label", ["id", "name"])
@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ("ABC cab DE ed", "ABC abc DE de"),
        ("AB b . a", "AB ab ."),
        ("AB ba AB ba", "AB ab AB ab"),
        ("ABA baa", "ABA aba"),
        ("AB ab", "AB ab"),
    ],
)
def test_within_gemini_results_follow_their_calls_by_id_or_else_by_name(label, given, sent):
    body = gemini_request(given, label)
    for profile, expected in (({"ordered_results": True}, sent), (None, given)):
        conversion = convert_request(body, "gemini", "gemini", model="m", profile=profile)
        assert conversion.body == gemini_request(expected, label)
        assert bool(moved(conversion)) == (given != expected)
    assert body == gemini_request(given, label)


@pytest.mark.parametrize(
    ("protocol", "path"),
    [("chat", "messages[3]"), ("responses", "input[4]"), ("messages", "messages[2].content[1]")],
)
def test_a_loss_names_the_result_that_moved(protocol, path):
    for target in PROTOCOLS:
        conversion = convert_request(request(protocol, "AB ba"), protocol, target, profile="vllm")
        assert moved(conversion) == [path]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_which_profiles_order_results_within_one_protocol(protocol):
    silent = [None, Profile(), {"think_tags": False}, {"states_stop_reason": False}]
    keeping = [*VENDORS, *silent, {"extends": "openai", "images": False}]
    keeping.append({"extends": "vllm", "ordered_results": False})
    ordering = [*(SERVERS.keys() - VENDORS), {"images": False}, {"ordered_results": True}]
    for profiles, order in ((keeping, "ba"), (ordering, "ab")):
        for profile in profiles:
            body = convert_request(request(protocol, "AB ba"), protocol, protocol, profile=profile)
            assert results(body.body) == order, profile


@pytest.mark.parametrize("target", PROTOCOLS)
def test_a_missing_result_is_supplied_in_its_calls_place(target):
    items = [Call("a", "f", {}), Call("b", "f", {}), CallResult("b", "<b>")]
    text = json.dumps(write_request(Request("m", items), target, allow=["unpaired_call"]).body)
    assert text.index("No result was recorded") < text.index("<b>")


def test_media_follows_the_results_that_it_was_taken_from():
    given = request("chat", "AB ba")
    for message in given["messages"][2:]:
        image = {"type": "image_url", "image_url": {"url": f"https://x.test/{message['content']}"}}
        message["content"] = [image]
    sent = convert_request(given, "chat", "chat", profile="vllm").body["messages"]
    assert [m.get("tool_call_id") or m["role"] for m in sent[2:]] == ["a", "b", "user"]
    assert results(sent[-1]) == "ab"
