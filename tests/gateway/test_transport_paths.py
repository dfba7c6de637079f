"""A `Transport` with upstreams serves the paths under a protocol's own, as the gateway does."""

import anthropic
import httpx2
import openai

from deltawire import Transport, Upstream
from tests.support.loopback import Loopback, json_reply


def through(sdk, upstream, own, named=(), **options):
    client = httpx2.Client(transport=Transport(upstream, pass_through=named))
    return sdk(base_url=own, api_key="unused", http_client=client, max_retries=0, **options)


def test_a_count_goes_to_the_upstream():
    with Loopback(json_reply({"input_tokens": 8})) as server, Loopback() as own:
        upstream = Upstream(server.url, "messages", model="real")
        messages = through(anthropic.Anthropic, upstream, own.url).messages
        assert messages.count_tokens(model="m", messages=[]).input_tokens == 8
    assert (server.requests[0].json["model"], own.requests) == ("real", [])


def test_a_fetch_takes_only_its_own_query_and_named_embeddings_stay_with_the_sdk():
    vectors = json_reply({"data": [{"embedding": [0.5]}]})
    with Loopback(json_reply({"id": "resp_1"})) as server, Loopback(vectors) as own:
        upstream, query = Upstream(server.url, "responses"), {"key": "the-sdks-key"}
        sdk = through(
            openai.OpenAI, upstream, f"{own.url}/v1", ["/v1/embeddings"], default_query=query
        )
        assert sdk.responses.retrieve("resp_1", include=["a"]).id == "resp_1"
        sdk.embeddings.create(model="m", input="a")
    sent = [(request.method, request.path) for request in server.requests]
    assert (sent, len(own.requests)) == ([("GET", "/v1/responses/resp_1?include%5B%5D=a")], 1)
