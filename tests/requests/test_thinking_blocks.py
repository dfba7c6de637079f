"""A signature in Chat's `thinking_blocks` returns to its issuer, and to nobody else."""

import json

import pytest

from deltawire import collect, convert_request
from deltawire.tools import Outcome, next_request
from tests.support import PROTOCOLS
from tests.support.litellm_reasoning import BLOCKS, LITELLM_FORMS, chat_stream, lite

ASK = {"role": "user", "content": "Files?"}
FIRST = {
    "chat": {"model": "m", "messages": [ASK]},
    "messages": {"model": "m", "max_tokens": 9000, "messages": [ASK]},
    "responses": {"model": "m", "input": [ASK]},
}


def second_request(client, form, streamed, issuer):
    """What a client sends after it has had the upstream's turn, and has run the call."""
    first = FIRST[client] | {"stream": streamed}
    conversion = convert_request(first, client, "chat", issuer=issuer)
    if streamed:
        translator = conversion.translator()
        seen = translator.feed(LITELLM_FORMS[form]) + translator.close()
    else:
        seen = conversion.response(LITELLM_FORMS[form]).content
    result = collect([seen])
    return next_request(first, result, [Outcome(result.tool_calls[0], "a b")])


@pytest.mark.parametrize("issuer", [None, "lite"])
@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("form", LITELLM_FORMS)
@pytest.mark.parametrize("client", PROTOCOLS)
def test_the_blocks_return_whole(client, form, streamed, issuer):
    request = second_request(client, form, streamed, issuer)
    message = convert_request(request, client, "chat", issuer=issuer).body["messages"][1]
    assert message["thinking_blocks"] == BLOCKS
    assert "reasoning_details" not in message


@pytest.mark.parametrize("target", PROTOCOLS)
@pytest.mark.parametrize("client", PROTOCOLS)
def test_no_other_upstream_gets_them(client, target):
    request = second_request(client, "fragments", True, "lite")
    conversion = convert_request(request, client, target, issuer="other")
    assert "SEAL" not in json.dumps(conversion.body)
    assert "reasoning_dropped" in {loss.code for loss in conversion.losses}


@pytest.mark.parametrize("target", ["messages", "responses"])
def test_blocks_in_a_chat_history_are_state_and_no_unknown_field(target):
    conversion = convert_request(second_request("chat", "whole", False, None), "chat", target)
    assert "SEAL" not in json.dumps(conversion.body)
    codes = {loss.code for loss in conversion.losses if "thinking_blocks" in loss.path}
    assert codes == {"reasoning_dropped"}


def test_a_block_that_is_signed_and_then_restated_returns_once():
    deltas = [lite("List them."), lite("", "SEAL1"), {"content": "Done."}]
    result = collect([chat_stream(*deltas, {"thinking_blocks": BLOCKS[:1]})])
    assert next_request(FIRST["chat"], result, [])["messages"][1]["thinking_blocks"] == BLOCKS[:1]
