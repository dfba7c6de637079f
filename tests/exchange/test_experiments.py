"""Plainer requests get past an error that names nothing, and later ones put the rest back."""

import json
import random

import pytest

from deltawire import Upstream
from deltawire._exchange.corrections import MAX_RESENDS
from deltawire._exchange.routing import Route, Routing
from tests.support import PROTOCOLS
from tests.support import bodies as b
from tests.support.driver import routing, run, sent
from tests.support.harness import question
from tests.support.servers.conversations import conversation
from tests.support.servers.rules import objects

SEEDS = 40
BAD = 400, {"error": {"message": "Bad request"}}
SETTINGS = {
    **{"temperature": 0.5, "top_p": 0.5, "seed": 1, "presence_penalty": 1},
    **{
        "reasoning_effort": "low",
        "max_tokens": 9000,
        "safety_identifier": "u",
        "prompt_cache_key": "k",
    },
}


def rejecting(*texts):
    return lambda body: BAD if any(text in json.dumps(body) for text in texts) else None


def image(number):
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{number:04}AAAA"}}


def tenth(routes, server, client="chat", **fields):
    for _ in range(10):
        exchange, bodies = run(routes, server, client, **fields)
        assert exchange.record.error is None
    return bodies


@pytest.mark.parametrize("seed", range(20))
def test_the_tenth_request_lacks_only_the_settings_that_are_rejected(seed):
    rng = random.Random(seed)
    rejected = rng.sample([name for name in SETTINGS if name != "max_tokens"], rng.randint(1, 2))
    (body,) = tenth(routing("chat"), rejecting(*(f'"{name}"' for name in rejected)), **SETTINGS)
    assert SETTINGS.keys() - body.keys() - {"safety_identifier", "prompt_cache_key"} <= set(
        rejected
    )


def test_in_the_end_only_what_is_rejected_stays_out():
    routes, server = routing("chat"), rejecting('"seed"', '"safety_identifier"')
    for _ in range(10):
        bodies = tenth(routes, server, **SETTINGS)
    assert SETTINGS.keys() - bodies[-1].keys() == {"seed", "safety_identifier"}


def test_a_milder_mend_takes_the_place_of_a_harsh_one():
    (body,) = tenth(routing("chat"), rejecting("xhigh"), reasoning_effort="xhigh", user="u")
    assert body["reasoning_effort"] == "high"

    def server(body):
        return BAD if body["max_tokens"] > 32000 else None

    assert (
        tenth(routing("messages"), server, "messages", max_tokens=128000)[0]["max_tokens"] == 32000
    )


def test_a_lesson_is_no_wider_than_its_evidence():
    routes = routing("chat")
    tenth(routes, rejecting("1.9", "9000"), temperature=1.9, max_tokens=9000)
    fields = {"temperature": 0.5, "max_tokens": 50}
    assert run(routes, rejecting(), **fields)[1] == [question("chat") | fields]


def test_only_a_lesson_that_keeps_the_meaning_is_shared():
    routes, server = routing("chat"), rejecting("developer", "temperature")
    fields = {"temperature": 0.5, "messages": [{"role": "developer", "content": "a"}, b.user("b")]}
    tenth(routes, server, owner="one", **fields)
    (other,) = run(routes, rejecting(), owner="two", **fields)[1]
    assert (other["temperature"], other["messages"][0]["role"]) == (0.5, "system")


def test_a_request_that_nothing_mends_gets_the_first_error():
    errors = (f"Complaint {letter}" for letter in "ABCDEFGHIJ")
    body = b.request("chat", b.user([image(1)]), b.call("chat"), b.result("chat"), **SETTINGS)
    routes = routing("chat")
    exchange, bodies = run(routes, lambda _: (400, {"error": {"message": next(errors)}}), body=body)
    head, content = sent(exchange)
    assert (head.status, json.loads(content)["error"]["message"]) == (400, "Complaint A")
    assert 2 < len(bodies) <= 1 + MAX_RESENDS
    assert not routes.lessons


def test_no_experiment_gives_up_the_task():
    fields = {
        "tools": [b.tool("chat")],
        "tool_choice": "required",
        "parallel_tool_calls": False,
        "stop": ["x"],
        "guided_regex": "a+",
        "provider": {"data_collection": "deny"},
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "a", "schema": b.SCHEMA},
        },
    }
    _, bodies = run(routing("chat"), lambda _: BAD, **SETTINGS, **fields)
    assert len(bodies) > 3
    for body in bodies:
        assert body["messages"] == bodies[0]["messages"]
        assert body["tools"][0]["function"]["parameters"]["properties"] == b.SCHEMA["properties"]
        assert all(body[key] == fields[key] for key in fields if key != "tools")


def test_the_vendors_own_client_gets_the_vendors_error():
    routes = Routing([Route("*", [Upstream("https://api.openai.com/v1", "chat")])])
    assert len(run(routes, lambda _: BAD, **SETTINGS)[1]) == 1


@pytest.mark.parametrize("is_text_only", [True, False])
def test_a_rejected_image_costs_no_other_and_no_setting(is_text_only):
    routes, turns = routing("chat"), []
    server = rejecting("base64" if is_text_only else "0001AAAA")
    for number in range(1, 11):
        turns += [b.user([b.text("chat", "Look."), image(number)]), b.assistant("Yes.")]
        exchange, bodies = run(routes, server, messages=turns[:-1], temperature=0.5, max_tokens=99)
        assert exchange.record.error is None
    assert (bodies[-1]["temperature"], bodies[-1]["max_tokens"]) == (0.5, 99)
    assert json.dumps(bodies[-1]).count("base64") == (0 if is_text_only else 9)


@pytest.mark.parametrize("spare", [None, BAD, (503, {"error": {"message": "Down"}})])
def test_media_is_given_up_only_if_no_other_upstream_takes_it(spare):
    def server(body):
        return rejecting("base64")(body) if "host0" in body.request.url else spare

    exchange, bodies = run(routing("chat", "chat"), server, messages=[b.user([image(1)])])
    assert exchange.record.error is None
    assert all("base64" in json.dumps(body) for body in bodies[:-1])
    answered = bodies[-1]
    assert ("host1" in answered.request.url) == ("base64" in json.dumps(answered)) == (not spare)


def test_a_whole_reply_is_gathered_from_a_server_that_only_streams():
    exchange, bodies = run(routing("chat"), rejecting('"stream": false'), stream=False)
    assert bodies[-1]["stream"]
    assert json.loads(sent(exchange)[1])["choices"][0]["message"]["content"] == "ok"


def test_a_gemini_upstream_loses_only_what_it_rejects():
    reply = {"candidates": [{"content": {"parts": [{"text": "ok"}]}, "finishReason": "STOP"}]}
    fields = {"stream": False, "seed": 1, "temperature": 0.5, "messages": [b.user([image(1)])]}

    def server(body):
        return rejecting("seed", "AAAA")(body) or (200, reply)

    body = tenth(routing("gemini"), server, **fields)[-1]
    assert body["generationConfig"] == {"temperature": 0.5}


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_malformed_request_gets_an_error_and_breaks_no_rule(protocol):
    """Within one protocol nothing checks a body's types, so each rule meets them unchecked."""
    for seed in range(SEEDS):
        rng, body = random.Random(seed), json.loads(json.dumps(conversation(protocol, seed)))
        for holder in rng.choices([each for each in objects(body) if each], k=3):
            holder[rng.choice([*holder])] = rng.choice([None, 1, "", [], {}, [1], [{}], {"a": []}])
        exchange, _ = run(routing(protocol), lambda _: BAD, protocol, body)
        assert exchange.record.status == 400, seed
