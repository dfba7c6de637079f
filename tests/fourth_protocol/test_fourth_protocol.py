"""A protocol in a folder of its own works everywhere, once one line has registered it."""

import httpx
import pytest

import deltawire
from deltawire import Transport, Upstream, convert_request
from deltawire._protocols import PROTOCOLS as REGISTRY
from deltawire.requests import capability
from deltawire.tools import Toolbox, ToolLoop
from tests.fourth_protocol import lines
from tests.support import PROTOCOLS
from tests.support.harness import ask, calls, gateway, http, model, question, says
from tests.support.loopback import Loopback, Reply

SAYS = b'event: lines.entry\ndata: {"say":"hi"}\n\n'
CALLS = b'event: lines.entry\ndata: {"call":"c1","name":"now","args":"{}"}\n\n'
END = b'event: lines.end\ndata: {"stop":"stop"}\n\n'
REQUEST = {"log": [{"user": "hi"}]}
WHOLE = b'{"lines":[{"say":"hi"}]}'
STREAM_PATH = "/v1/models/m:stream?alt=sse"


@pytest.fixture(autouse=True)
def registered():
    REGISTRY.register(lines.PROTOCOL)
    yield
    del REGISTRY["lines"]


@pytest.mark.parametrize("protocol", ["lines", None])
def test_it_decodes(protocol):
    result = deltawire.collect(SAYS + CALLS + END, protocol)
    assert (result.protocol, result.text, result.tool_calls[0].name) == ("lines", "hi", "now")
    with pytest.raises(deltawire.StreamDisconnected):
        deltawire.collect(SAYS + CALLS, protocol)


@pytest.mark.parametrize("other", PROTOCOLS)
def test_it_translates_both_ways(other):
    theirs = deltawire.collect(deltawire.Translator("lines", other).feed(SAYS + CALLS + END), other)
    assert (theirs.text, theirs.tool_calls[0].arguments) == ("hi", {})
    translator = deltawire.Translator(other, "lines")
    ours = deltawire.collect(translator.feed(calls(other, "now", {"a": 1})), "lines")
    assert ours.tool_calls[0].arguments == {"a": 1}
    reply = deltawire.translate_response(says(other, "hi"), other, "lines")
    assert (reply.body, reply.losses) == ({"lines": [{"say": "hi"}]}, [])


@pytest.mark.parametrize("other", PROTOCOLS)
def test_it_converts_both_ways(other):
    assert deltawire.convert_request(question(other), other, "lines").body["log"] == REQUEST["log"]
    there = convert_request(REQUEST, "lines", other, model="m", stream=True)
    assert (there.body["model"], there.body["stream"], there.stream) == ("m", True, True)
    back = convert_request(there.body, other, "lines")
    assert (back.body, back.path) == (REQUEST | {"kit": []}, "/models/m:stream?alt=sse")
    assert capability("text", "lines", other) == "kept"


def test_it_runs_a_tool_turn():
    box, request = Toolbox(), {"model": "m", **REQUEST}
    box.add(lambda: "noon", {"type": "object"}, name="now", read_only=True)
    with Loopback(Reply(CALLS + END), Reply(SAYS + END)) as server:
        transcript = ToolLoop(box, "lines", server.url, api_key="k").run(request, scope="s")
    assert transcript.text == "hi"
    assert server.requests[1].json["log"][-1] == {"result": "c1", "text": "noon"}
    assert server.requests[1].json.keys() == {"log", "kit"}
    assert (server.requests[1].path, server.requests[1].headers["x-lines-pass"]) == (
        STREAM_PATH,
        "k",
    )


@pytest.mark.parametrize("source", ["lines", None, *PROTOCOLS])
def test_a_given_model_goes_in_the_url_and_not_in_the_body(source):
    body = question(source) | {"stream": False} if source in PROTOCOLS else REQUEST
    conversion = convert_request(body, source, "lines", model="a/b c?")
    assert (conversion.model, conversion.path) == ("a/b c?", "/models/a/b%20c%3F:say")
    assert conversion.source == (source or "lines") and "model" not in conversion.body


@pytest.mark.parametrize("other", PROTOCOLS)
@pytest.mark.parametrize("stray", [{"model": "another"}, {"stream": True}, {"model": 7}])
def test_a_stray_model_or_stream_flag_in_its_body_is_reported(other, stray):
    conversion = convert_request(REQUEST | stray, "lines", other, model="m")
    assert (conversion.model, conversion.body.get("stream")) == ("m", None)
    assert [loss.path for loss in conversion.losses if loss.code == "unknown_field"] == [*stray]


def test_only_a_url_protocol_takes_the_stream_flag_beside_its_body():
    with pytest.raises(ValueError, match="chat has that in the body"):
        convert_request(question("chat"), "chat", "lines", stream=True)


@pytest.mark.parametrize("other", PROTOCOLS)
def test_it_is_served_and_serves(other):
    with Loopback(Reply(SAYS + END)) as server, gateway((server, "lines")) as url:
        assert deltawire.collect(ask(url, other, model="m"), other).text == "hi"
        assert http().post(url + STREAM_PATH, json=REQUEST).content == SAYS + END
    assert [request.path for request in server.requests] == [STREAM_PATH] * 2
    with Loopback(model(other, says(other, "hi"))) as server, gateway((server, other)) as url:
        assert http().post(url + STREAM_PATH, json=REQUEST).content == SAYS + END
        assert http().post(f"{url}/v2/models/a/b:say", json=REQUEST).content == WHOLE
    sent = [(request.json["model"], request.json.get("stream")) for request in server.requests]
    assert sent == [("m", True), ("a/b", None)]


@pytest.mark.parametrize("name", ["../files", "a//b", "a/./b", "", "a\nb"])
def test_a_models_name_cannot_lead_to_another_path(name):
    with Loopback(Reply(SAYS + END)) as server, gateway((server, "lines")) as url:
        response = ask(url, "chat", model=name)
    assert (response.status_code, server.requests) == (400, [])
    assert "model" in response.json()["error"]["message"]


def test_the_gateway_finds_a_clients_key_and_keeps_it_from_the_upstream():
    key = "a-client-key-of-some-length"
    with Loopback(Reply(SAYS + END)) as server:
        upstream = Upstream(server.url, "lines", model="theirs", api_key="upstreams")
        with gateway(upstream, client_keys=[key]) as url:
            ways = [(f"&pass={key}", {}), ("", {"x-lines-pass": key}), ("&pass=wrong", {})]
            posts = [http().post(url + STREAM_PATH + q, json=REQUEST, headers=h) for q, h in ways]
    assert [response.status_code for response in posts] == [200, 200, 401]
    sent = [(request.path, request.headers["x-lines-pass"]) for request in server.requests]
    assert sent == [("/v1/models/theirs:stream?alt=sse", "upstreams")] * 2


def test_the_gateway_lists_models_and_counts_tokens():
    with Loopback(Reply(b'{"names":["m"]}')) as server, gateway((server, "lines")) as url:
        assert http().get(f"{url}/v2/models").json() == {"names": ["m"]}
        assert http().get(f"{url}/v1/models").json()["data"][0]["id"] == "m"
        assert http().post(f"{url}/v2/models/m:count", json=REQUEST).status_code == 200
    assert (server.requests[-1].path, server.requests[-1].json) == ("/v1/models/m:count", REQUEST)


@pytest.mark.parametrize(("search", "sent"), [(False, 2), (True, 1)])
def test_a_request_with_a_hosted_tool_is_not_sent_twice(search, sent):
    with Loopback(Reply(b"{}", status=504)) as server:
        upstreams = [Upstream(server.url, "lines", name=name, weight=1) for name in "ab"]
        with gateway(*upstreams) as url:
            http().post(url + STREAM_PATH, json=REQUEST | {"search": search})
    assert len(server.requests) == sent


@pytest.mark.parametrize("other", PROTOCOLS)
def test_a_transport_answers_its_client_from_another_protocol(other):
    with Loopback(model(other, says(other, "hi"))) as server:
        client = httpx.Client(transport=Transport(Upstream(server.url, other)))
        with client:
            assert client.post(f"{server.url}/x{STREAM_PATH}", json=REQUEST).content == SAYS + END
    assert server.requests[0].json["model"] == "m"


def test_a_transport_guards_its_stream():
    client = httpx.Client(transport=Transport())
    with Loopback(Reply(SAYS)) as server, client, pytest.raises(httpx.ReadError, match="ended"):
        client.post(server.url + STREAM_PATH, json=REQUEST)
    assert server.requests[0].path == STREAM_PATH


def test_a_key_in_its_header_is_known_for_a_secret():
    headers = {"x-lines-pass": "a-long-secret"}
    for upstream in (
        Upstream.of_request("http://127.0.0.1/v1/models/m:say", "lines", headers),
        Upstream("http://127.0.0.1", "lines", headers=headers),
    ):
        assert upstream.secrets.redact("bad a-long-secret") == "bad [key]"
