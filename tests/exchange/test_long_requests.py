"""What a long request's reply restates, and where its correction is searched for."""

import json

import pytest

from deltawire._exchange.packing import MAX_KEPT_BYTES
from deltawire._exchange.routing import Route, Routing
from deltawire._http.callbacks import MAX_INLINE_BYTES
from tests.support import frames
from tests.support.caching import asked
from tests.support.driver import reply, sent, upstreams
from tests.support.harness import question, says

TOOL = {"type": "function", "name": "f", "description": "d" * 2000, "parameters": {}}


def long_request(client, listed, **fields):
    body = json.dumps(question(client, "x" * MAX_KEPT_BYTES, **fields)).encode()
    return asked(Routing([Route("*", upstreams(*listed))]), client, body)


@pytest.mark.parametrize("is_cut", [False, True])
@pytest.mark.parametrize("listed", [["responses"], ["responses", "responses"], ["chat"]])
def test_the_last_event_restates_the_tools_and_instructions(listed, is_cut):
    exchange = long_request("responses", listed, tools=[TOOL], instructions="Be brief.")
    exchange.next_request(0)
    exchange.receive_head(200, {"content-type": "text/event-stream"}, 0)
    for frame in frames(says(listed[0], "a", "b"))[: -2 if is_cut else None]:
        exchange.receive(frame, 0)
    exchange.receive_end(0)
    last = json.loads(sent(exchange)[1].rpartition(b"data: ")[2])["response"]
    if is_cut or listed != ["responses"]:  # Otherwise that event is the upstream's own.
        assert (last["instructions"], last["tools"]) == ("Be brief.", [TOOL | {"strict": None}])


def test_a_correction_is_searched_for_in_a_thread():
    exchange = long_request("chat", ["chat"])
    assert exchange.backlog <= MAX_INLINE_BYTES
    reply(exchange, {"error": {"message": "No."}}, 400)
    assert exchange.backlog > MAX_INLINE_BYTES
