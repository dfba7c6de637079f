"""Copilot signs its reasoning in a Chat field of its own, and wants the signature back."""

import json

import pytest

import deltawire
from deltawire.tools import Outcome, next_request
from tests import support
from tests.support.harness import question


@pytest.mark.parametrize("client", ["messages", "responses"])
def test_the_signature_returns_through_a_client_of_another_protocol(client):
    state = support.chunk({"reasoning_text": "List them.", "reasoning_opaque": "SEAL123"})
    call = support.fragment("{}", id="call_a", name="ls")
    stream = support.sse(state, call, support.chunk(finish="tool_calls"), b"[DONE]")
    request = question(client)
    reply = deltawire.convert_request(request, client, "chat").response(stream)
    result = deltawire.collect(reply.content, client)
    request = next_request(request, result, [Outcome(result.tool_calls[0], "a b")])
    turn = deltawire.convert_request(request, client, "chat").body["messages"][1]
    assert turn.get("reasoning_opaque") == "SEAL123", json.dumps(turn)
