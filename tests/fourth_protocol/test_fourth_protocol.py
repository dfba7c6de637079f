"""A protocol in a folder of its own works everywhere, once one line has registered it."""

import pytest

import deltawire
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
REQUEST = {"model": "m", "stream": True, "log": [{"user": "hi"}]}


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
    there = deltawire.convert_request(REQUEST, "lines", other).body
    assert deltawire.convert_request(there, other, "lines").body == REQUEST | {"tools": []}
    assert capability("text", "lines", other) == "kept"


def test_it_runs_a_tool_turn():
    box = Toolbox()
    box.add(lambda: "noon", {"type": "object"}, name="now", read_only=True)
    with Loopback(Reply(CALLS + END), Reply(SAYS + END)) as server:
        transcript = ToolLoop(box, "lines", server.url, api_key="k").run(REQUEST, scope="s")
    assert transcript.text == "hi"
    assert server.requests[1].json["log"][-1] == {"result": "c1", "text": "noon"}
    assert (server.requests[1].path, server.requests[1].headers["x-lines-key"]) == (
        "/v1/lines",
        "k",
    )


@pytest.mark.parametrize("other", PROTOCOLS)
def test_it_is_served_and_serves(other):
    with Loopback(Reply(SAYS + END)) as server, gateway((server, "lines")) as url:
        assert deltawire.collect(ask(url, other), other).text == "hi"
        assert http().post(f"{url}/v1/lines", json=REQUEST).content == SAYS + END
    with Loopback(model(other, says(other, "hi"))) as server, gateway((server, other)) as url:
        assert http().post(f"{url}/v1/lines", json=REQUEST).content == SAYS + END
