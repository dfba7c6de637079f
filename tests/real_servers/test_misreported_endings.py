"""The profile keys for servers that report a cut or failed reply as finished."""

import json

import pytest

import deltawire
from deltawire.requests import convert_request
from tests.real_servers import cuts, recordings
from tests.support import bodies as b
from tests.support import decode
from tests.support.driver import begin, reply, sent, upstreams


def recorded(server, *wanted):
    """The last recorded reply with this protocol, stream flag and cause."""
    return [each for each in recordings.replies(server) if each[:3] == wanted][-1]


@pytest.mark.parametrize(
    ("server", "protocol", "is_streamed", "cause", "sign"),
    [
        ("ollama", "messages", False, "silence", "zero_count"),
        ("sglang", "messages", False, "abort", "plain_stop_after_call"),
        ("sglang", "messages", True, "abort", "plain_stop_after_call"),
    ],
)
def test_a_sign_fails_a_reply_only_if_it_is_named(server, protocol, is_streamed, cause, sign):
    failed = recorded(server, protocol, is_streamed, cause).body.encode()
    assert decode(protocol, failed)[1].state == "completed"
    result = decode(protocol, failed, failure_signs=[sign])[1]
    assert (result.state, result.error.code) == ("disconnected", "failure_unstated")
    assert not result.tool_calls
    whole = recorded(server, protocol, is_streamed, None).body.encode()
    assert len(decode(protocol, whole, failure_signs=[sign])[1].tool_calls) == 2


@pytest.mark.parametrize(
    ("protocol", "mark"), [("chat", b"fp_ollama"), ("responses", b'"id":"resp_')]
)
def test_a_whole_reply_that_shows_ollama_needs_no_sign_named(protocol, mark):
    failures = [r for r in recordings.replies("ollama") if r[:3] == (protocol, False, "silence")]
    for each in failures:
        with pytest.raises(deltawire.StreamDisconnected) as cut:
            deltawire.collect(each.body.encode())
        assert not cut.value.result.tool_calls
    assert cut.value.error.code == "failure_unstated"
    # The same reply may be sound at a server that never counts.
    assert deltawire.collect(each.body.encode().replace(mark, mark + b"x")).tool_calls
    assert deltawire.collect(recorded("ollama", protocol, False, None).body.encode()).tool_calls


@pytest.mark.parametrize("signs", [["zero"], "zero_count"])
def test_an_unknown_sign_is_refused(signs):
    with pytest.raises(ValueError, match="failure_signs must be a list of zero_count"):
        deltawire.Decoder("chat", failure_signs=signs)


def test_a_stream_under_a_limit_is_asked_for_its_count():
    body = cuts.request("chat", 50, True) | {"stream_options": {"include_obfuscation": False}}
    conversion = convert_request(body, "chat", "chat", profile="ollama")
    assert conversion.body["stream_options"] == body["stream_options"] | {"include_usage": True}
    assert b.losses(conversion) == [("default_added", "stream_options")]
    del body["max_tokens"]
    assert convert_request(body, "chat", "chat", profile="ollama").body == body


@pytest.mark.parametrize("wants_usage", [True, False])
def test_that_count_shows_the_cut_and_reaches_only_a_client_that_asked(wants_usage):
    cut = recorded("ollama", "chat", True, "limit")
    body = cuts.request("chat", cut.limit, True) | {
        "stream_options": {"include_usage": wants_usage}
    }
    exchange = begin("chat", upstreams("chat", profile="ollama"), body)
    request = reply(exchange, cut.body.encode())
    content = sent(exchange)[1]
    assert json.loads(request.content)["stream_options"] == {"include_usage": True}
    assert decode("chat", content)[1].stop_reason == "length"
    assert (b'"usage"' in content) is wants_usage


def test_an_assistant_message_gets_the_type_that_llama_cpp_needs():
    body = b.request("responses", b.user("Hi."), b.assistant("Hello."), b.user("More."))
    conversion = convert_request(json.dumps(body), "responses", "responses", profile="llama.cpp")
    assert conversion.body["input"][1]["type"] == "message"
