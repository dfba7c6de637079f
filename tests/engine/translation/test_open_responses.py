"""A Responses client gets what the Open Responses specification requires, and live heartbeats."""

import pytest

from deltawire import Translator, translate_response
from tests.support import chunk, frames, sdks, sse

NULL = type(None)
# `ResponseResource`: each required field, and the types that it allows.
REQUIRED = {
    **dict.fromkeys(("id", "object", "status", "model", "truncation", "service_tier"), (str,)),
    **dict.fromkeys(("created_at", "top_logprobs"), (int,)),
    **dict.fromkeys(
        ("top_p", "presence_penalty", "frequency_penalty", "temperature"), (int, float)
    ),
    **dict.fromkeys(("parallel_tool_calls", "store", "background"), (bool,)),
    **dict.fromkeys(("output", "tools"), (list,)),
    **dict.fromkeys(("text", "metadata"), (dict,)),
    **dict.fromkeys(("completed_at", "max_output_tokens", "max_tool_calls"), (int, NULL)),
    **dict.fromkeys(("incomplete_details", "error", "reasoning", "usage"), (dict, NULL)),
    **dict.fromkeys(("previous_response_id", "instructions"), (str, NULL)),
    **dict.fromkeys(("safety_identifier", "prompt_cache_key"), (str, NULL)),
    "tool_choice": (str, dict),
}
REQUEST = {
    "instructions": "100%j sure",
    "temperature": 0.2,
    "top_p": None,
    "reasoning": {"effort": "low"},
    "text": {"verbosity": "low"},
    "tools": [{"type": "function", "name": "now"}, {"type": "custom", "name": "sh"}],
    "service_tier": "priority",
    "truncation": "auto",
}


def upstream(stop="stop"):
    return sse(chunk({"content": "Hi"}), chunk({}, stop)) + b"data: [DONE]\n\n"


def snapshots(stream):
    return [event["response"] for event in sdks.payloads(stream) if "response" in event]


def translated(body, **options):
    translator = Translator("chat", "responses", **options)
    return translator.feed(body) + translator.close()


@pytest.mark.parametrize("request_body", [None, REQUEST])
@pytest.mark.parametrize("body", [upstream(), upstream("length"), upstream()[:-120], b""])
def test_every_snapshot_has_the_required_fields(body, request_body):
    stream = translated(body, request=request_body)
    sdks.validate_events("responses", stream)
    assert len(snapshots(stream)) == 3
    for response in snapshots(stream):
        assert [name for name, types in REQUIRED.items() if type(response[name]) not in types] == []


def test_a_whole_response_is_the_last_snapshot():
    options = {"request": REQUEST, "response_id": lambda _: "resp_1"}
    whole = translate_response(upstream(), "chat", "responses", **options).body
    last = snapshots(translated(upstream(), **options))[-1]
    assert whole | {"created_at": 0} == last | {"created_at": 0}


def test_settings_are_completed_and_claim_nothing():
    body = translate_response(upstream(), "chat", "responses", request=REQUEST).body
    blanks = {"description": None, "parameters": None, "strict": None}
    assert body["tools"] == [REQUEST["tools"][0] | blanks, REQUEST["tools"][1]]
    assert body["reasoning"] == {"effort": "low", "summary": None}
    assert body["text"] == {"verbosity": "low", "format": {"type": "text"}}
    assert (body["temperature"], body["top_p"]) == (0.2, 1)
    served = [body[name] for name in ("service_tier", "truncation", "store", "completed_at")]
    assert served == ["auto", "disabled", False, None]
    assert "strict" not in REQUEST["tools"][0]


def test_changing_one_body_leaves_the_next_alone():
    body = translate_response(upstream(), "chat", "responses").body
    body["tools"].append(1)
    body["metadata"]["a"] = body["text"]["format"]["type"] = "b"
    body = translate_response(upstream(), "chat", "responses").body
    assert (body["tools"], body["metadata"], body["text"]["format"]["type"]) == ([], {}, "text")


@pytest.mark.parametrize("source", ["chat", "messages"])
def test_heartbeats_are_numbered_events_from_the_start(source):
    rewriter = Translator("chat", source)
    body = (
        rewriter.feed(sse(chunk({"content": "Hi"}, "stop") | {"model": "real"})) + rewriter.close()
    )
    translator = Translator(source, "responses", model="asked")
    beats = [translator.heartbeat(), translator.heartbeat()]
    assert all(beat.startswith(b"event: response.") for beat in beats)
    stream = b"".join(beats + [translator.feed(f) + translator.heartbeat() for f in frames(body)])
    events = sdks.payloads(stream)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert [event["type"] for event in events].count("response.created") == 1
    assert len({response["id"] for response in snapshots(stream)}) == 1
    seen = sdks.read("responses", stream)
    assert (seen.text, seen.final.model) == ("Hi", "real")


@pytest.mark.parametrize("source", ["responses", None])
def test_an_early_heartbeat_keeps_the_id_that_the_upstream_can_continue(source):
    translator = Translator(source, "responses")
    body = translated(upstream(), response_id=lambda _: "resp_theirs")
    stream = translator.heartbeat() + translator.feed(body)
    assert sdks.read("responses", stream).final.id == "resp_theirs"


@pytest.mark.parametrize(("asked", "stored"), [(True, False), (None, True)])
def test_store_says_what_the_caller_does(asked, stored):
    options = {"request": {"store": asked}, "stored": stored}
    assert {r["store"] for r in snapshots(translated(upstream(), **options))} == {stored}
    assert translate_response(upstream(), "chat", "responses", **options).body["store"] is stored
