"""Claude on Vertex behind the gateway, the tool loop and the probe, on a loopback server."""

import json
from dataclasses import replace

import pytest

from deltawire import Upstream
from deltawire._servers.profiles import SERVERS
from deltawire.gateway._client.dial import Dialer
from deltawire.gateway._discovery import discover
from deltawire.probe import Target, probe
from deltawire.tools import Toolbox, ToolLoop
from tests.support.clouds import LOCATION
from tests.support.harness import ask, calls, gateway, http, model, question, result_of, says
from tests.support.loopback import Loopback, json_reply

MODELS = f"{LOCATION}/publishers/anthropic/models"
HELLO = says("messages", "OK")


def vertex(stream=HELLO):
    """A reply that first holds the request to Vertex's rules."""

    def reply(request):
        body, is_count = request.json, request.path == f"{MODELS}/count-tokens:rawPredict"
        method = "streamRawPredict" if body.get("stream") else "rawPredict"
        if request.headers["authorization"] != "Bearer token":
            return json_reply([{"error": {"code": 401, "status": "UNAUTHENTICATED"}}], 401)
        if not (is_count or request.path == f"{MODELS}/claude@1:{method}"):
            return json_reply({"error": {"code": 404, "status": "NOT_FOUND"}}, 404)
        if ("model" in body) != is_count or body["anthropic_version"] != "vertex-2023-10-16":
            return json_reply({"error": {"message": "Extra inputs are not permitted"}}, 400)
        return json_reply({"input_tokens": 7}) if is_count else model("messages", stream)(request)

    return reply


def test_the_gateway_replies_and_counts_and_renews_a_token():
    tokens = iter(["stale", *["token"] * 9])
    with Loopback(vertex()) as server:
        hook = tokens.__next__
        upstream = Upstream(server.url + LOCATION, "messages", model="claude@1", key_hook=hook)
        with gateway(upstream) as url:
            for client in ("chat", "responses", "messages"):
                assert result_of(ask(url, client), client).text == "OK"
            counted = question("messages", stream=False)
            assert http().post(f"{url}/v1/messages/count_tokens", json=counted).json() == {
                "input_tokens": 7
            }


def test_a_long_conversation_reaches_vertex_whole_from_the_cache():
    with Loopback(vertex()) as server:
        upstream = Upstream(server.url + LOCATION, "messages", api_key="token")
        with gateway(upstream) as url:
            for size in (41, 43, 45, 47):
                roles = ["user", "assistant"] * 30
                turns = [{"role": roles[n], "content": f"{n} " * 2000} for n in range(size)]
                assert ask(url, "chat", model="claude@1", messages=turns).status_code == 200
                assert len(server.requests[-1].json["messages"]) == size


def test_the_tool_loop_runs_on_vertex():
    box = Toolbox()
    box.add(lambda: "noon", {"type": "object"}, name="now", read_only=True)
    with Loopback(vertex(calls("messages", "now", {})), vertex()) as server:
        upstream = Upstream(server.url + LOCATION, "messages", key_hook=lambda: "token")
        transcript = ToolLoop(box, upstream).run(question("messages", model="claude@1"), scope="s")
    assert transcript.text == "OK"
    assert "noon" in json.dumps(server.requests[1].json["messages"][-1])


def test_the_probe_reaches_vertex():
    with Loopback(vertex()) as server:
        target = Target(server.url + LOCATION, "messages", "claude@1", key_hook=lambda: "token")
        (report,) = probe(target, checks=["text"])
    assert report.answered
    assert {request.path for request in server.requests} == {f"{MODELS}/claude@1:streamRawPredict"}


def test_discovery_takes_a_clouds_protocol_from_the_model():
    with Loopback() as server:
        upstream = Upstream(server.url + LOCATION, "chat", model="claude@1")
        assert discover(upstream, False, Dialer(1))[:2] == ("vertex", "messages")
        assert discover(replace(upstream, model=None), False, Dialer(1)).protocol is None


@pytest.mark.parametrize("action", ["converse", "invoke-with-response-stream"])
def test_the_gateway_names_what_it_lacks_of_aws(action):
    key, signed = "a-client-key-of-some-length", "AWS4-HMAC-SHA256 Credential=x"
    with Loopback() as server, gateway((server, "chat"), client_keys=[key]) as url:
        path = f"{url}/model/m/{action}"
        lacking = http().post(path, json={}, headers={"authorization": f"Bearer {key}"})
        unknown = http().post(path, json={}, headers={"authorization": signed})
    assert (lacking.status_code, "InvokeModel or Converse" in lacking.text) == (404, True)
    assert (unknown.status_code, "SigV4" in unknown.text) == (401, True)


@pytest.fixture
def bedrock(monkeypatch):
    """A local server that is taken for Bedrock's runtime, and whose Claude has no formats."""

    def reply(request):
        if (request.path, request.headers["x-api-key"]) != ("/anthropic/v1/messages", "key"):
            return json_reply({"message": "UnknownOperationException"}, 404)
        if "format" in request.json.get("output_config", {}):
            message = "output_config.format: Extra inputs are not permitted"
            return json_reply({"error": {"type": "invalid_request_error", "message": message}}, 400)
        return model("messages", HELLO)(request)

    monkeypatch.setitem(SERVERS, "bedrock", SERVERS["bedrock"]._replace(hosts=("127.0.0.1",)))
    with Loopback(reply) as server:
        yield server


def test_the_gateway_and_the_tool_loop_reach_bedrock(bedrock):
    upstream = Upstream(bedrock.url, "messages", api_key="key")
    form = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"type": "object"}}}
    with gateway(upstream) as url:
        assert result_of(ask(url, "chat", response_format=form), "chat").text == "OK"
    loop = ToolLoop(Toolbox(), "messages", bedrock.url, api_key="key")
    assert loop.run(question("messages"), scope="s").text == "OK"
    assert len(bedrock.requests) == 2


@pytest.mark.parametrize(("allow", "status"), [([], 400), (["schema_not_enforced"], 200)])
def test_a_messages_clients_format_moves_to_the_prompt_only_if_allowed(bedrock, allow, status):
    config = {"format": {"type": "json_schema", "schema": {"type": "object"}}}
    with gateway(Upstream(bedrock.url, "messages", api_key="key", allow=allow)) as url:
        assert ask(url, "messages", output_config=config).status_code == status
