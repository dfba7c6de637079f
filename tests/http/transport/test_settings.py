"""What a transport leaves as the user set it, and where requests go."""

import gzip
import json
import socket

import anthropic
import httpx
import httpx2
import openai
import pytest

from deltawire import Transport, Upstream
from tests import support
from tests.support.harness import model, question, says, up_to
from tests.support.loopback import Loopback, Reply, json_reply
from tests.support.sdk_clients import SDK_KEY, TURN, client_for, create, streamed_text, through

HELLO = says("chat", "Hel", "lo")
either_mode = pytest.mark.parametrize("upstream", ["chat", None])


@pytest.mark.parametrize("library", [httpx, httpx2])
@pytest.mark.parametrize("protocol", support.PROTOCOLS)
@pytest.mark.parametrize("encoding", [None, "gzip"])
def test_a_guard_changes_no_byte_either_way(library, protocol, encoding):
    stream = b": hello\r\n\r\n" + says(protocol, "Hel", "lo").replace(b"\n", b"\r\n")
    pieces = [stream[at : at + 7] for at in range(0, len(stream), 7)]
    content = json.dumps(question(protocol), indent=3).encode()
    reply = Reply(pieces, headers={"x-theirs": "2"}, encoding=encoding)
    with Loopback(reply) as server, library.Client(transport=Transport()) as client:
        path = f"/v1{support.PATHS[protocol]}?beta=true"
        response = client.post(server.url + path, content=content, headers={"x-mine": "1"})
    assert (response.content, response.headers["x-theirs"]) == (stream, "2")
    sent = server.requests[0]
    assert (sent.path, sent.body, sent.headers["x-mine"]) == (path, content, "1")


@pytest.mark.parametrize("status", [307, 400, 418, 500])
def test_a_guard_leaves_other_statuses_alone(status):
    summaries, reply = [], Reply(b"<p>no</p>", status, {"location": "/elsewhere"})
    with Loopback(reply) as server:
        client = httpx.Client(transport=Transport(on_summary=summaries.append))
        response = client.post(f"{server.url}/v1/chat/completions", json=question("chat"))
    assert (response.status_code, response.content) == (status, b"<p>no</p>")
    assert response.headers["location"] == "/elsewhere"
    assert [(summary.state, summary.status) for summary in summaries] == [("failed", status)]


def test_a_guard_watches_the_reply_to_a_compressed_request():
    content = gzip.compress(json.dumps(question("chat")).encode())
    with Loopback(Reply(HELLO), Reply(up_to(HELLO, "Hel")[0])) as server:
        client, url = httpx.Client(transport=Transport()), f"{server.url}/v1/chat/completions"
        assert client.post(url, content=content).content == HELLO
        with pytest.raises(httpx.ReadError, match="before the end of the stream"):
            client.post(url, content=content)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/embeddings", {"input": "a"}),
        ("/v1/threads/t_1/messages", {"content": "a"}),
        ("/v1/messages/count_tokens", {"messages": TURN}),
        ("/v1/responses", {"input": "a", "background": True}),
    ],
)
def test_a_guard_passes_other_requests_through(path, body):
    summaries = []
    with Loopback(json_reply({"status": "queued"})) as server:
        client = httpx.Client(transport=Transport(on_summary=summaries.append))
        assert client.post(server.url + path, json=body).json() == {"status": "queued"}
    assert (server.requests[0].json, summaries) == (body, [])


def test_with_upstreams_no_conversation_goes_to_the_sdks_own_url():
    without_a_counter = Loopback(json_reply({"detail": "Not Found"}, status=404))
    with Loopback(json_reply({"data": []})) as vendor, without_a_counter as server:
        transport = Transport(Upstream(server.url, "chat"), pass_through=["/v1/models"])
        sdk = client_for("messages", transport, vendor.url)
        with pytest.raises(anthropic.NotFoundError):
            sdk.messages.count_tokens(model="m", messages=TURN)
        assert list(sdk.models.list()) == []
    assert [request.path for request in vendor.requests] == ["/v1/models"]
    counters = {"/tokenize", "/v1/messages/count_tokens", "/v1/responses/input_tokens"}
    assert {request.path for request in server.requests} == counters


def test_an_upstream_gets_its_own_key_and_none_of_the_sdks_headers():
    with Loopback(Reply(HELLO)) as server:
        transport = Transport(Upstream(server.url, "chat", api_key="its-own", model="other"))
        sdk = client_for("chat", transport, organization="org-1", default_query={"key": SDK_KEY})
        streamed_text(sdk, "chat", extra_headers={"cookie": "a=1", "api-key": SDK_KEY})
    sent = server.requests[0]
    assert (sent.path, sent.json["model"]) == ("/v1/chat/completions", "other")
    assert sent.headers["authorization"] == "Bearer its-own"
    assert not {"cookie", "api-key", "openai-organization"} & {n.lower() for n in sent.headers}


def test_an_upstreams_url_may_hold_credentials_and_is_not_logged(caplog):
    caplog.set_level("INFO")
    with Loopback(Reply(HELLO)) as server:
        url = server.url.replace("//", "//user:pass@") + "/v1?key=in-the-query"
        assert (
            streamed_text(client_for("chat", Transport(Upstream(url, "chat"))), "chat") == "Hello"
        )
    assert server.requests[0].headers["authorization"] == "Basic dXNlcjpwYXNz"
    assert "HTTP Request" in caplog.text
    assert "in-the-query" not in caplog.text


def test_the_next_upstream_takes_over_and_losses_are_reported():
    summaries = []
    with (
        Loopback(json_reply({"error": {"message": "busy"}}, 503)) as first,
        Loopback(model("messages", says("messages", "Hello"))) as second,
    ):
        upstreams = Upstream(first.url, "chat"), Upstream(second.url, "messages")
        sdk = client_for("chat", Transport(*upstreams, on_summary=summaries.append))
        assert streamed_text(sdk, "chat", seed=1) == "Hello"
    assert "seed" in [loss.path for loss in summaries[0].losses]


def test_a_request_that_cannot_be_converted_says_what_to_allow():
    with Loopback(Reply(HELLO)) as server, pytest.raises(openai.BadRequestError, match="Upstream"):
        create(through("chat", server, "responses"), "chat", stop=["x"])
    assert server.requests == []


@either_mode
@pytest.mark.parametrize("status", [None, 200], ids=["before_the_head", "in_the_stream"])
def test_the_sdks_timeout_applies(upstream, status):
    with Loopback(Reply(up_to(HELLO, "Hel")[0], status, end="stall")) as server:
        with pytest.raises(openai.APITimeoutError):
            streamed_text(through("chat", server, upstream), "chat", timeout=0.1)
        assert server.all_closed()


def test_an_upstream_that_is_down_is_a_connection_error():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        transport = Transport(Upstream(f"http://127.0.0.1:{unused.getsockname()[1]}", "chat"))
        with pytest.raises(anthropic.APIConnectionError):
            create(client_for("messages", transport), "messages")


def test_the_sdk_does_not_repeat_a_request_whose_hosted_tool_may_have_run():
    with Loopback(Reply(status=None, end="reset")) as server:
        sdk = through("responses", server, "responses").with_options(max_retries=2)
        with pytest.raises(openai.InternalServerError):
            create(sdk, "responses", tools=[{"type": "mcp", "server_label": "a"}])
    assert len(server.requests) == 1


@pytest.mark.parametrize("guards", [True, False])
@pytest.mark.parametrize("from_environment", [True, False])
def test_a_proxy_is_used(monkeypatch, guards, from_environment):
    with Loopback(Reply(HELLO)) as proxy:
        for name in ("no_proxy", "NO_PROXY", "http_proxy"):
            monkeypatch.delenv(name, raising=False)
        if from_environment:
            monkeypatch.setenv("http_proxy", proxy.url)
        upstreams = [] if guards else [Upstream("http://sdk.invalid", "chat")]
        transport = Transport(*upstreams, proxy=None if from_environment else proxy.url)
        assert streamed_text(client_for("chat", transport), "chat") == "Hello"
    assert proxy.requests[0].path == "http://sdk.invalid/v1/chat/completions"


def test_the_users_own_transport_makes_the_connections():
    inner = httpx2.MockTransport(lambda request: httpx2.Response(200, content=HELLO))
    transport = Transport(Upstream("http://up.invalid", "chat"), transport=inner)
    assert streamed_text(client_for("messages", transport), "messages") == "Hello"


def test_mistakes_are_named_at_once():
    with pytest.raises(TypeError, match=r"must be an Upstream, .* not str"):
        Transport("http://up.invalid")
    with pytest.raises(TypeError, match=r"Transport\(\*upstreams\), not list"):
        Transport([Upstream("http://up.invalid", "chat")])
    with pytest.raises(TypeError, match="proxy"):
        Transport(proxy="http://proxy.invalid", transport=httpx2.HTTPTransport())


@pytest.mark.parametrize("library", [httpx, httpx2])
def test_a_request_that_an_upstream_wants_in_chunks_states_no_length(library):
    def answer(request):
        sent.append(request.headers)
        return library.Response(200, content=HELLO, headers={"content-type": "text/event-stream"})

    sent, chunked = [], {"Transfer-Encoding": "chunked"}
    upstream = Upstream("http://upstream.invalid", "chat", headers=chunked)
    transport = Transport(upstream, transport=library.MockTransport(answer))
    with library.Client(transport=transport) as client:
        client.post("http://sdk.invalid/v1/chat/completions", json=question("chat"))
    assert (sent[0]["transfer-encoding"], sent[0].get("content-length")) == ("chunked", None)
