"""Safe defaults, bad requests and mounting."""

from contextlib import asynccontextmanager

import anyio
import httpx
import pytest
from fastapi import FastAPI

from deltawire.gateway import Gateway, Upstream
from tests.support import PATHS, PROTOCOLS, sse
from tests.support.harness import (
    PAIRS,
    ask,
    config_for,
    gateway,
    hosted,
    http,
    model,
    question,
    result_of,
    says,
    up_to,
)
from tests.support.loopback import Loopback, Reply, json_reply

pytestmark = pytest.mark.usefixtures("both_ways")


@pytest.fixture
def server():
    with Loopback(model("chat", says("chat", "hi"))) as server:
        yield server


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:8080"}, 200),
        ({"host": "[::1]:8080"}, 200),
        ({"host": "Named.test"}, 200),
        ({"host": "rebound.test"}, 403),
        ({"host": "127.0.0.1.rebound.test"}, 403),
        ({"host": "localhost:80@rebound.test"}, 403),
        ({"origin": "http://page.test"}, 403),
        ({"origin": "null"}, 403),
    ],
)
def test_without_keys_only_local_programs_are_served(server, headers, status):
    with gateway((server, "chat"), hosts=["named.test"]) as url:
        assert ask(url, "chat", headers).status_code == status
    assert len(server.requests) == (status == 200)


def test_without_keys_a_remote_peer_cannot_claim_a_local_host(server):
    async def status():
        app = Gateway(config_for((server, "chat")))
        transport = httpx.ASGITransport(app, client=("192.0.2.1", 5000))
        async with httpx.AsyncClient(transport=transport) as client:
            return (await client.get("http://localhost/v1/models")).status_code

    assert anyio.run(status) == 403


def test_with_keys_every_route_but_health_needs_one(server):
    with gateway((server, "chat"), client_keys=["one", "two"]) as url:
        for headers in ({}, {"x-api-key": "on"}, {"authorization": "Basic one"}):
            refused = ask(url, "messages", headers)
            assert refused.status_code == 401
            assert refused.json()["error"]["type"] == "authentication_error"
        assert http().get(f"{url}/v1/models").status_code == 401
        assert http().get(f"{url}/health").json() == {"status": "ok"}
        assert not server.requests
        assert ask(url, "chat", {"authorization": "bearer two", "host": "any.test"}).is_success
        assert ask(url, "messages", {"x-api-key": "one"}).is_success


@pytest.mark.parametrize(("client", "upstream"), PAIRS)
def test_only_the_upstreams_own_key_goes_to_it(client, upstream, monkeypatch):
    monkeypatch.setenv("TEST_KEY", "upstream-key")
    private = dict.fromkeys(("authorization", "x-api-key", "api-key", "cookie"), "client-secret")
    reply = Reply(says(upstream, "hi"), headers={"set-cookie": "session=client-secret"})
    with Loopback(reply) as server:
        named = server.url.replace("127.0.0.1", "localhost")
        with gateway(Upstream(named, upstream, key_env="TEST_KEY")) as url:
            for _ in range(2):
                response = ask(url, client, private | {"anthropic-beta": "feature"})
    headers = server.requests[1].headers
    assert "client-secret" not in f"{headers}{response.headers}"
    assert (headers["x-api-key"] or headers["authorization"]).endswith("upstream-key")
    assert headers["anthropic-beta"] == ("feature" if client == upstream else None)


@pytest.mark.parametrize("status", [401, 200, "mid-stream"])
@pytest.mark.parametrize("client", ["chat", "messages"])
def test_an_error_that_quotes_the_upstreams_key_is_censored(client, status, monkeypatch, caplog):
    monkeypatch.setenv("TEST_KEY", "upstream-key")
    error = {"error": {"message": "Incorrect key: upstream-key"}}
    late = Reply([*up_to(says("chat", "one"), "one")[0], sse(error)])
    reply = late if status == "mid-stream" else json_reply(error, status)
    with (
        Loopback(reply) as server,
        gateway(Upstream(server.url, "chat", key_env="TEST_KEY")) as url,
    ):
        response = ask(url, client)
    assert "Incorrect key" in response.text
    assert "upstream-key" not in response.text + caplog.text


@pytest.mark.parametrize("status", [302, 307])
def test_redirects_are_not_followed(server, status):
    redirect = Reply(b"", status, {"location": f"{server.url}/v1/chat/completions"})
    with Loopback(redirect) as redirector, gateway((redirector, "chat")) as url:
        responses = [ask(url, "chat"), http().get(f"{url}/v1/models")]
    assert [(r.status_code, "location" in r.headers) for r in responses] == [(502, False)] * 2
    assert not server.requests


@pytest.mark.parametrize("stated", [True, False])
def test_a_body_over_64_mib_is_refused(server, stated):
    body = b" " * ((64 << 20) + 1)
    with gateway((server, "chat")) as url:
        response = http().post(f"{url}/v1/messages", content=body if stated else iter([body]))
    assert (response.status_code, response.json()["type"]) == (413, "error")
    assert not server.requests


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_malformed_body_is_a_400(server, protocol):
    bodies = [b"", b"{", b"[]", b"\xff", b"[" * 100_000, b'{"model":7}', b'{"model":"m"}']
    bodies.append(b'{"model":"m","input":7,"messages":[7],"previous_response_id":{}}')
    with gateway((server, "chat")) as url:
        for body in bodies:
            response = http().post(f"{url}/v1{PATHS[protocol]}", content=body)
            assert response.status_code == 400
            assert "malformed request at" in response.json()["error"]["message"]
    assert not server.requests


def test_other_routes_get_a_404_in_their_protocols_shape():
    without_a_counter = Loopback(json_reply({"detail": "Not Found"}, status=404))
    with without_a_counter as server, gateway((server, "chat")) as url:
        for_anthropic = http().post(f"{url}/v1/messages/count_tokens", json=question("messages"))
        for_openai = http().get(f"{url}/v1/responses/resp_1")
    assert for_anthropic.status_code == for_openai.status_code == 404
    assert for_anthropic.json()["type"] == "error"
    assert set(for_openai.json()) == {"error"}


@pytest.mark.parametrize("middleware", [False, True])
def test_it_mounts_in_fastapi(server, middleware, logged):
    mounted = Gateway(config_for((server, "chat")))

    @asynccontextmanager
    async def lifespan(app):
        yield
        await mounted.aclose()

    app = FastAPI(lifespan=lifespan)
    app.mount("/llm", mounted)
    if middleware:
        app.middleware("http")(lambda request, call_next: call_next(request))
    with hosted(app) as url:
        for stream in (True, False):
            assert result_of(ask(f"{url}/llm", "messages", stream=stream), "messages").text == "hi"
        assert [record["state"] for record in logged(2)] == ["completed"] * 2
