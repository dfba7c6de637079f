"""The SDKs' clients for the clouds, on a `Transport`."""

import struct
import zlib

import anthropic
import anyio
import httpx2
import pytest

from deltawire import Decoder, Redact, Upstream
from tests.support.clouds import RUNTIME, VERTEX, Cloud, cloud_client
from tests.support.harness import says, up_to
from tests.support.sdk_clients import TURN, create, streamed_text, text_of

MASK = [Redact("WALRUS", "[name]")]
REPLY = says("messages", "Ask WAL", "RUS.")
each_way = pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])


def text_on_vertex(transport, is_async, stream):
    client = cloud_client("AnthropicVertex", transport, is_async)

    async def main():
        reply = await create(client, "messages", stream=stream)
        if not stream:
            return reply.content[0].text
        return "".join([text_of("messages", event) async for event in reply])

    if is_async:
        return anyio.run(main)
    if stream:
        return streamed_text(client, "messages")
    return create(client, "messages").content[0].text


@each_way
@pytest.mark.parametrize("stream", [False, True])
def test_a_guard_filters_vertex_and_leaves_its_request_alone(is_async, stream):
    cloud, summaries = Cloud(stream=REPLY), []
    assert text_on_vertex(cloud, is_async, stream) == "Ask WALRUS."
    guard = cloud.behind(filters=MASK, on_summary=summaries.append)
    assert text_on_vertex(guard, is_async, stream) == "Ask [name]."
    bare, guarded = cloud.requests
    assert (guarded.url, guarded.headers, guarded.content) == (bare.url, bare.headers, bare.content)
    assert [summary.state for summary in summaries] == ["completed"]


@each_way
def test_a_guard_raises_for_a_cut_on_vertex(is_async):
    cloud = Cloud(stream=b"".join(up_to(REPLY, "Ask WAL")[0]))
    with pytest.raises(anthropic.APIError):
        text_on_vertex(cloud.behind(), is_async, True)


@each_way
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("protocol", ["chat", "messages"])
def test_upstreams_serve_vertexs_client(protocol, is_async, stream):
    cloud = Cloud(protocol)
    transport = cloud.behind(Upstream("http://upstream.invalid", protocol))
    assert text_on_vertex(transport, is_async, stream) == "Hello."
    (sent,) = cloud.requests
    assert (sent.url.host, cloud.body["model"]) == ("upstream.invalid", "m")
    assert "anthropic_version" not in cloud.body
    assert "authorization" not in sent.headers


def test_vertexs_client_reaches_vertex_as_an_upstream_unchanged():
    cloud = Cloud()
    for transport in (cloud, cloud.behind(Upstream(VERTEX, "messages", api_key="token"))):
        client = cloud_client("AnthropicVertex", transport)
        assert client.messages.count_tokens(model="m", messages=TURN).input_tokens == 7
        create(client, "messages", model="claude@1")
    sent = [
        (each.url, httpx2.Response(200, content=each.content).json()) for each in cloud.requests
    ]
    assert sent[:2] == sent[2:]


def test_a_body_for_vertex_that_is_no_json_gets_400():
    client = httpx2.Client(transport=Cloud().behind(Upstream("http://upstream.invalid", "chat")))
    reply = client.post(f"{VERTEX}/publishers/anthropic/models/m:rawPredict", content=b"{")
    assert (reply.status_code, reply.json()["type"]) == (400, "error")


@pytest.mark.parametrize(
    ("upstreams", "filters", "stream"),
    [
        ([], [], True),
        ([], MASK, False),
        ([Upstream("http://upstream.invalid", "messages")], [], False),
    ],
)
def test_bedrocks_own_api_is_refused(upstreams, filters, stream):
    cloud = Cloud()
    client = cloud_client("AnthropicBedrock", cloud.behind(*upstreams, filters=filters))
    with pytest.raises(anthropic.BadRequestError, match=r"binary event stream.*BedrockMantle"):
        create(client, "messages", stream=stream)
    assert cloud.requests == []


def test_a_plain_guard_passes_bedrocks_whole_replies_and_named_streams():
    cloud = Cloud()
    create(cloud_client("AnthropicBedrock", cloud.behind()), "messages")
    named = cloud.behind(pass_through=["/model/*"])
    httpx2.Client(transport=named).post(f"{RUNTIME}/model/m/invoke-with-response-stream", json={})
    paths = [request.url.path for request in cloud.requests]
    assert paths == ["/model/m/invoke", "/model/m/invoke-with-response-stream"]


@pytest.mark.parametrize("protocol", [None, "messages", "chat"])
@pytest.mark.parametrize("size", [1, 1000])
def test_a_decoder_names_awss_binary_stream(protocol, size):
    named = {b":event-type": b"chunk", b":message-type": b"event"}
    headers = b"".join(b"%c%b\x07\0%c%b" % (len(k), k, len(v), v) for k, v in named.items())
    payload = b'{"bytes":"e30="}'
    message = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message += struct.pack(">I", zlib.crc32(message)) + headers + payload
    body, decoder = 3 * (message + struct.pack(">I", zlib.crc32(message))), Decoder(protocol)
    for at in range(0, len(body), size):
        decoder.feed(body[at : at + size])
    decoder.close()
    assert decoder.result.state == "failed"
    assert "binary event stream" in decoder.result.error.message
