"""A guard leaves out the reasoning whose state a filter dropped, and changes nothing else."""

import gzip
import json

import anyio
import httpx2
import pytest

from deltawire import Redact, Transport
from deltawire._model.envelopes import DROPPED
from tests import support
from tests.support.harness import model, question, says
from tests.support.loopback import Loopback, json_reply
from tests.support.sdk_clients import SDK_KEY, TURN, client_for, create, whole_text

MASK = [Redact("WALRUS", "[name]")]
THOUGHT = "They mean [name]."
ANSWER = {"role": "assistant", "content": "Yes."}
MASKED = {
    "chat": [
        ANSWER
        | {
            "reasoning": THOUGHT,
            "reasoning_details": [{"type": "reasoning.encrypted", "data": DROPPED}],
        }
    ],
    "responses": [
        {
            "type": "reasoning",
            "id": "rs_1",
            "summary": [{"type": "summary_text", "text": THOUGHT}],
            "encrypted_content": DROPPED,
        },
        ANSWER,
    ],
    "messages": [
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": THOUGHT, "signature": DROPPED},
                {"type": "text", "text": "Yes."},
            ],
        }
    ],
}
each_protocol = pytest.mark.parametrize("protocol", support.PROTOCOLS)


def history(protocol):
    return {"input" if protocol == "responses" else "messages": [*TURN, *MASKED[protocol], *TURN]}


def is_mended(request):
    text = request.body.decode()
    return "Yes." in text and DROPPED not in text and THOUGHT not in text


@each_protocol
@pytest.mark.parametrize("filters", [MASK, []])
@pytest.mark.parametrize("is_async", [False, True])
def test_the_mended_request_has_the_sdks_headers_and_its_loss_is_told(protocol, filters, is_async):
    async def ask():
        reply = create(client, protocol, **history(protocol), extra_headers={"x-mine": "1"})
        return await reply if is_async else reply

    summaries = []
    with Loopback(model(protocol, says(protocol, "So."))) as server:
        transport = Transport(filters=filters, on_summary=summaries.append)
        client = client_for(protocol, transport, server.url, is_async, default_query={"a": "1"})
        assert whole_text(protocol, anyio.run(ask)) == "So."
    [sent] = server.requests
    assert is_mended(sent)
    assert (sent.path, sent.headers["x-mine"]) == (f"/v1{support.PATHS[protocol]}?a=1", "1")
    assert SDK_KEY in str(sent.headers)
    assert [loss.code for loss in summaries[0].losses] == ["reasoning_dropped"]


@pytest.mark.parametrize(
    ("protocol", "path"),
    [("messages", "/v1/messages/count_tokens"), ("responses", "/v1/responses/input_tokens")],
)
def test_a_count_and_a_compressed_body_are_mended_too(protocol, path):
    content = gzip.compress(json.dumps({"model": "m", **history(protocol)}).encode())
    with Loopback(json_reply({"input_tokens": 3})) as server:
        client = httpx2.Client(transport=Transport(filters=MASK))
        answer = client.post(
            server.url + path, content=content, headers={"content-encoding": "gzip"}
        )
    assert answer.json() == {"input_tokens": 3}
    assert is_mended(server.requests[0])
    assert "content-encoding" not in server.requests[0].headers


@each_protocol
def test_a_request_that_only_mentions_the_marker_keeps_its_bytes(protocol):
    content = json.dumps(question(protocol) | {"model": DROPPED}, indent=3).encode()
    with Loopback(model(protocol, says(protocol, "So."))) as server:
        client = httpx2.Client(transport=Transport(filters=MASK))
        client.post(f"{server.url}/v1{support.PATHS[protocol]}", content=content)
    assert server.requests[0].body == content


def test_a_signed_request_that_needs_mending_is_refused():
    with Loopback() as server:
        answer = httpx2.Client(transport=Transport(filters=MASK)).post(
            f"{server.url}/v1/messages",
            json=question("messages") | history("messages"),
            headers={"authorization": "AWS4-HMAC-SHA256 Credential=x"},
        )
    assert (answer.status_code, server.requests) == (400, [])
    assert "API key" in answer.json()["error"]["message"]
