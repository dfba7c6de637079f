"""Counts of tokens to and from Gemini, in the forms of Google's API and of Vertex."""

import httpx2
import pytest

from deltawire import Upstream
from tests.support.clouds import VERTEX, Cloud

SCHEMA = {"type": "object", "properties": {}}
PROMPT = {
    "contents": [{"role": "user", "parts": [{"text": "QUESTION"}]}],
    "systemInstruction": {"parts": [{"text": "RULES"}]},
    "tools": [{"functionDeclarations": [{"name": "TOOL", "parametersJsonSchema": SCHEMA}]}],
}
GEMINI = "/v1beta/models/m:countTokens"
ASKED = {
    "vertex": (GEMINI, PROMPT),
    "google": (GEMINI, {"generateContentRequest": {"model": "models/m", **PROMPT}}),
    "messages": (
        "/v1/messages/count_tokens",
        {
            "model": "m",
            "system": "RULES",
            "messages": [{"role": "user", "content": "QUESTION"}],
            "tools": [{"name": "TOOL", "input_schema": SCHEMA}],
            "tool_choice": {"type": "any"},
        },
    ),
    "responses": (
        "/v1/responses/input_tokens",
        {
            "model": "m",
            "instructions": "RULES",
            "input": "QUESTION",
            "tools": [{"type": "function", "name": "TOOL", "parameters": SCHEMA}],
        },
    ),
}


def count(client, url, protocol, model="real"):
    cloud, (path, body) = Cloud(), ASKED[client]
    transport = cloud.behind(Upstream(url, protocol, model=model))
    reply = httpx2.Client(transport=transport).post(f"http://sdk.invalid{path}", json=body)
    field = "totalTokens" if path == GEMINI else "input_tokens"
    assert (reply.status_code, reply.json().get(field)) == (200, 7), reply.text
    assert reply.json().keys() <= {field, "object"}
    assert all(word in cloud.requests[-1].content for word in (b"RULES", b"QUESTION", b"TOOL"))
    return cloud


@pytest.mark.parametrize("client", ASKED)
def test_googles_api_is_given_a_whole_request(client):
    cloud = count(client, "http://upstream.invalid", "gemini")
    assert [each.url.path for each in cloud.requests] == ["/v1beta/models/real:countTokens"]
    assert cloud.body.keys() == {"generateContentRequest"}
    assert cloud.body["generateContentRequest"]["model"] == "models/real"


@pytest.mark.parametrize("client", ASKED)
def test_vertex_is_given_the_prompts_fields(client):
    cloud = count(client, VERTEX, "gemini")
    assert str(cloud.requests[0].url) == f"{VERTEX}/publishers/google/models/real:countTokens"
    assert cloud.body.keys() == PROMPT.keys()


@pytest.mark.parametrize("client", ["google", "messages"])
@pytest.mark.parametrize("prefix", ["models/", "google/", "publishers/google/models/"])
def test_a_count_finds_its_model_under_each_name_that_a_reply_does(client, prefix):
    cloud = count(client, "http://upstream.invalid", "gemini", f"{prefix}real")
    assert cloud.requests[0].url.path == "/v1beta/models/real:countTokens"
    assert cloud.body["generateContentRequest"]["model"] == "models/real"
    cloud = count(client, VERTEX, "gemini", f"{prefix}real")
    assert str(cloud.requests[0].url) == f"{VERTEX}/publishers/google/models/real:countTokens"


@pytest.mark.parametrize("client", ["google", "vertex"])
@pytest.mark.parametrize("protocol", ["messages", "responses"])
def test_a_gemini_client_counts_at_any_counter(client, protocol):
    assert count(client, "http://upstream.invalid", protocol).body["model"] == "real"
