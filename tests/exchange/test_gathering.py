"""The profile key `stream_only`: the upstream streams, and the client gets a whole reply."""

import json

import pytest

import deltawire
from deltawire import Upstream
from deltawire._exchange.exchange import Exchange
from deltawire._exchange.routing import Route, Routing
from tests.support import decode
from tests.support.driver import reply, sent
from tests.support.harness import PAIRS, question, says, up_to


def asked(client, protocol, stream=False, **profile):
    upstream = Upstream("http://host0.test", protocol, profile={"stream_only": True, **profile})
    exchange = Exchange(Routing([Route("*", [upstream])]), client, 0)
    exchange.receive_request(json.dumps(question(client, stream=stream)).encode(), False, 0)
    return exchange


@pytest.mark.parametrize(("client", "upstream"), PAIRS)
def test_a_whole_reply_is_gathered_from_the_stream(client, upstream):
    request = reply(exchange := asked(client, upstream), says(upstream, "one ", "two"))
    body = json.loads(request.content)
    assert body["stream"] is True
    assert body.get("stream_options") == ({"include_usage": True} if upstream == "chat" else None)
    head, answer = sent(exchange)
    assert (head.status, head.headers["content-type"]) == (200, "application/json")
    assert json.loads(answer) and decode(client, answer)[1].text == "one two"
    assert ("stream", "default_added") in [(x.path, x.code) for x in exchange.record.losses]


@pytest.mark.parametrize(("client", "upstream"), PAIRS)
def test_a_cut_stream_is_an_error_status(client, upstream):
    cut = b"".join(up_to(says(upstream, "half", "rest"), "half")[0])
    reply(exchange := asked(client, upstream), cut)
    head, answer = sent(exchange)
    assert head.status == 502 and b"half" not in answer


def test_a_request_for_a_stream_stays_as_it_is():
    exchange = asked("chat", "chat", stream=True)
    assert json.loads(exchange.next_request(0).content) == question("chat", stream=True)


def test_the_profile_can_still_leave_out_the_counts():
    profile = {"stream_only": True, "rejected_fields": ["stream_options"]}
    request = question("messages", stream=False)
    conversion = deltawire.convert_request(request, "messages", "chat", profile=profile)
    assert conversion.body["stream"] is True and "stream_options" not in conversion.body
    assert not conversion.stream
    assert conversion.response(says("chat", "hi")).body["content"][0]["text"] == "hi"
