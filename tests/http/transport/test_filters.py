"""Filters under an SDK."""

import openai
import pytest

from deltawire import CheckCalls, Redact
from tests.http.transport.ways import every_way
from tests.support.harness import calls, model, says
from tests.support.loopback import Loopback, Reply, json_reply
from tests.support.sdk_clients import SDK_ERRORS, create, streamed_text, through, whole_text

EMAIL = Redact(r"[\w.]+@[\w.]+\w", "[email]")


@every_way
def test_streamed_and_whole_replies_are_filtered(client, upstream):
    spoken, summaries = upstream or client, []
    with Loopback(model(spoken, says(spoken, "Ask ada@exa", "mple.com."))) as server:
        sdk = through(client, server, upstream, filters=[EMAIL], on_summary=summaries.append)
        assert streamed_text(sdk, client) == "Ask [email]."
        assert whole_text(client, create(sdk, client)) == "Ask [email]."
    assert all("text_filtered" in str(summary.losses) for summary in summaries)


@every_way
def test_a_filter_that_raises_fails_the_request(client, upstream):
    spoken = upstream or client
    with Loopback(model(spoken, calls(spoken, "rm", {"path": "/"}))) as server:
        sdk = through(client, server, upstream, filters=[CheckCalls(lambda call: 1 / 0)])
        for stream in (True, False):
            with pytest.raises(SDK_ERRORS):
                list(create(sdk, client, stream=stream))


@pytest.mark.parametrize("protocol", ["chat", "responses", "messages"])
def test_a_guard_with_filters_hands_over_state_as_its_issuer_wrote_it(protocol):
    with Loopback(Reply(says(protocol, "Hi.", signature="c2lnbmVk"))) as server:
        events = create(through(protocol, server, None, filters=[EMAIL]), protocol, stream=True)
        seen = "".join(event.model_dump_json() for event in events)
    assert '"c2lnbmVk"' in seen
    assert "deltawire" not in seen


def test_a_reply_that_would_come_later_unfiltered_is_refused():
    with Loopback() as server, pytest.raises(openai.BadRequestError, match="background"):
        create(through("responses", server, None, filters=[EMAIL]), "responses", background=True)


@every_way
@pytest.mark.parametrize(
    "reply",
    [
        json_reply({"error": {"message": "Failed to parse input: Ask ada@example.com"}}, 500),
        json_reply({"error": {"message": "No call", "failed_generation": "ada@example.com"}}, 400),
        Reply(b"bad output " * 999 + b"ada@example.com", 500, {"content-type": "text/plain"}),
    ],
)
def test_an_error_status_that_quotes_the_model_is_filtered(client, upstream, reply):
    with Loopback(reply) as server, pytest.raises(SDK_ERRORS) as raised:
        create(through(client, server, upstream, filters=[EMAIL], verify=False), client)
    assert raised.value.status_code == reply.status
    assert "ada@" not in raised.value.response.text


def test_a_filter_does_not_keep_a_refusal_from_being_corrected():
    words = "Unsupported parameter: 'max_tokens' is not supported with this model."
    refusal = json_reply({"error": {"message": words}}, 400)
    with Loopback(refusal, model("chat", says("chat", "Hello."))) as server:
        sdk = through("messages", server, "chat", filters=[Redact("max_tokens", "x")])
        assert streamed_text(sdk, "messages") == "Hello."
