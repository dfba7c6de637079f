"""A history that a server rejects is mended within one protocol too, named or not."""

import json
import random

import pytest

from deltawire import convert_request
from tests.support import PROTOCOLS, decode
from tests.support import bodies as b
from tests.support.driver import routing, run, sent
from tests.support.harness import calls

LONG_NAME = "mcp__docs." + "x" * 70


def through(protocol, body, message, is_rejected):
    """The body that got past a server with this rule, and the codes of its losses."""

    def server(sent):
        return (400, {"error": {"message": message}}) if is_rejected(sent) else None

    exchange, bodies = run(routing(protocol), server, protocol, body)
    assert exchange.record.error is None and len(bodies) > 1
    return bodies[-1], {loss.code for loss in exchange.record.request_losses}


def is_unpaired(body):
    return b.call_ids(body) != [call_id for call_id, _ in b.results(body)]


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("message", ["Bad request", "No tool output found for function call a."])
def test_a_call_gets_a_result_and_a_lone_result_becomes_text(protocol, message):
    history = b.result(protocol, "z", "snow"), b.call(protocol, "a"), b.user("Stop.")
    body, codes = through(protocol, b.request(protocol, *history), message, is_unpaired)
    assert [text for _, text in b.results(body)] == ["No result was recorded for this call."]
    assert "snow" in json.dumps(body) and {"unpaired_call", "content_as_text"} <= codes


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_any_history_comes_out_paired_with_all_its_texts(protocol):
    rng, profile = random.Random(0), {"unpaired_calls": False}
    for _ in range(150):
        history = []
        for n in range(rng.randint(1, 8)):
            call_id, text = rng.choice("abc"), f"<{n}>"
            entries = b.call(protocol, call_id), b.result(protocol, call_id, text)
            history.append(rng.choice([*entries, *entries, b.user(text), b.assistant(text)]))
        given = b.request(protocol, *history)
        body = b.convert(given, protocol, protocol, profile=profile).body
        assert sorted(b.call_ids(body)) == sorted(call_id for call_id, _ in b.results(body))
        assert json.dumps(body).count("<") == json.dumps(given).count("<")
        again = b.convert(body, protocol, protocol, profile=profile)
        assert (again.body, again.losses) == (body, [])


def test_a_result_whose_call_the_server_holds_stays():
    body = b.request("responses", b.result("responses"), previous_response_id="resp_1")
    assert b.convert(body, "responses", "responses", profile={"unpaired_calls": False}).body == body


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("message", ["Bad request", "tools[0].name: string too long"])
def test_a_tool_is_renamed_for_the_server_alone(protocol, message):
    def server(body):
        if LONG_NAME in json.dumps(body):
            return 400, {"error": {"message": message}}
        return 200, calls(protocol, b.definitions(body)[0]["name"], {"city": "Oslo"})

    history = b.user("Hi"), b.call(protocol, name=LONG_NAME), b.result(protocol)
    body = b.request(protocol, *history, tools=[b.tool(protocol, LONG_NAME)], stream=True)
    exchange, _ = run(routing(protocol), server, protocol, body)
    assert [call.name for call in decode(protocol, sent(exchange)[1])[1].tool_calls] == [LONG_NAME]


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("message", ["Bad request", "This model does not support prefill."])
def test_a_rejected_prefill_is_kept_and_followed_by_the_user(protocol, message):
    body = b.request(protocol, b.user("Count."), b.assistant("One,"))
    body, codes = through(protocol, body, message, lambda s: b.turns(s)[-1]["role"] != "user")
    assert "One," in json.dumps(b.turns(body)[1]) and "prefill" in codes


def test_white_space_after_a_prefill_goes_and_the_prefill_stays():
    body = b.request("messages", b.user("Count."), b.assistant("One, "))
    message = "final assistant content cannot end with trailing whitespace"
    body, _ = through("messages", body, message, lambda sent: "One, " in json.dumps(sent))
    assert b.turns(body)[-1] == b.assistant("One,")


@pytest.mark.parametrize("protocol", ["chat", "responses"])
@pytest.mark.parametrize("message", ["Bad request", "System messages are not allowed"])
def test_a_prompt_reaches_a_server_without_the_system_role(protocol, message):
    body = b.request(protocol, {"role": "system", "content": "A rule."}, b.user("Hi"))
    body, _ = through(protocol, body, message, lambda sent: '"system"' in json.dumps(sent))
    assert "A rule." in (body["instructions"] if protocol == "responses" else json.dumps(body))


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_half_a_character_is_replaced_and_nothing_else(protocol):
    body = b.request(protocol, b.user("\U0001f600 \\ud83d \ud83d"))
    body, _ = through(protocol, body, "Bad request", lambda s: " \\ud83d" in json.dumps(s)[-30:])
    assert b.turns(body)[0]["content"] == "\U0001f600 \\ud83d \ufffd"


def test_a_prefix_that_is_off_is_left_out():
    body = b.request("chat", b.user("Hi"), b.assistant("Yes?", prefix=False), b.user("Hi"))
    body, _ = through("chat", body, "Bad request", lambda sent: "prefix" in json.dumps(sent))
    assert b.turns(body)[1] == b.assistant("Yes?")


def test_a_bare_part_is_sent_as_text():
    body = b.request("chat", b.user(b.text("chat", "Hi")))
    body, _ = through("chat", body, "Bad request", lambda sent: "type" in json.dumps(sent))
    assert b.turns(body) == [b.user("Hi")]


@pytest.mark.parametrize("message", ["Bad request", "property 'id' is unsupported"])
def test_a_message_loses_its_id_and_a_call_does_not(message):
    body = b.request("chat", b.user("Hi") | {"id": "m1"}, b.call("chat"), b.result("chat"))
    body, _ = through("chat", body, message, lambda sent: "id" in b.turns(sent)[0])
    assert all(b.call_ids(body)) and not is_unpaired(body)


@pytest.mark.parametrize("message", ["Bad request", "'response_format.type' must be 'json_schema'"])
def test_json_mode_becomes_a_schema(message):
    body = b.request("chat", response_format={"type": "json_object"})
    body, _ = through("chat", body, message, lambda sent: "json_object" in json.dumps(sent))
    assert body["response_format"]["json_schema"]["schema"] == {"type": "object"}


def test_a_search_is_not_given_up_for_a_bad_setting():
    tools = [b.tool("responses"), {"type": "web_search", "user_location": {"country": "Narnia"}}]
    error = {"message": "Invalid value for web_search", "param": "tools[1].user_location.country"}
    _, bodies = run(
        routing("responses"), lambda _: (400, {"error": error}), "responses", tools=tools
    )
    assert all(body["tools"][1] == tools[1] for body in bodies)


def says(role, *parts):
    return {"role": role, "parts": [{"text": p} if isinstance(p, str) else p for p in parts]}


CALL = {"functionCall": {"name": "f", "args": {}}}
RESULT = {"functionResponse": {"id": "own", "name": "f", "response": {"a": 1}}}
NO_RESULT = {"name": "f", "response": {"error": "No result was recorded for this call."}}
UNSIGNED = CALL | {"thoughtSignature": "skip_thought_signature_validator"}
HI = says("user", "Hi")


@pytest.mark.parametrize(
    ("profile", "given", "expected"),
    [
        (
            {"empty_values": False, "repeated_roles": False},
            [HI, says("model"), says("model", {}, ""), HI],
            [says("user", "Hi", "Hi")],
        ),
        (
            {"unpaired_calls": False},
            [HI, says("model", CALL, CALL), HI, says("user", RESULT)],
            [
                HI,
                says("model", CALL, CALL),
                says("user", RESULT, {"functionResponse": NO_RESULT}),
                HI,
            ],
        ),
        (
            {"unpaired_calls": False},
            [says("user", RESULT)],
            [says("user", '[Result of an earlier call]\n{"a":1}')],
        ),
        (
            {"kept_reasoning": "none"},
            [
                HI,
                says("model", {"text": "Hm", "thought": True}, CALL | {"thoughtSignature": "AAAA"}),
            ],
            [HI, says("model", UNSIGNED)],
        ),
        ({"unsigned_call_fields": {"a": 1}}, [says("model", CALL)], [says("model", UNSIGNED)]),
    ],
)
def test_a_gemini_history_is_made_plain(profile, given, expected):
    before = json.dumps(given)
    done = convert_request({"contents": given}, "gemini", "gemini", model="m", profile=profile)
    assert (done.body["contents"], json.dumps(given)) == (expected, before) and done.losses
