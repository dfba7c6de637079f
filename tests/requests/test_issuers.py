"""Unsigned reasoning and compactions go only to the upstream that issued them."""

import json

import pytest

from deltawire import convert_request
from deltawire._model.envelopes import MARK, seal
from deltawire.requests import held_state
from tests.support import PROTOCOLS
from tests.support import bodies as b

REPLAY = {"reasoning_replay": True}


def history(client, tag):
    if client == "chat":
        details = [{"type": "reasoning.encrypted", "data": tag}]
        said = {"role": "assistant", "content": "hi", "reasoning_content": "THOUGHT"}
        return {"messages": [b.user("a"), said | {"reasoning_details": details}, b.user("b")]}
    if client == "messages":
        blocks = [{"type": "thinking", "thinking": "THOUGHT", "signature": s} for s in ("", tag)]
        said = {"role": "assistant", "content": [*blocks, {"type": "text", "text": "hi"}]}
        return {"messages": [b.user("a"), said, b.user("b")]}
    summary = [{"type": "summary_text", "text": "THOUGHT"}]
    thought = {"type": "reasoning", "summary": summary, "encrypted_content": tag}
    return {"input": [b.user("a"), thought, {"role": "assistant", "content": "hi"}, b.user("b")]}


@pytest.mark.parametrize("upstream", PROTOCOLS)
@pytest.mark.parametrize("client", PROTOCOLS)
def test_unsigned_reasoning_returns_only_to_its_issuer(client, upstream):
    body = history(client, seal("one", upstream, {}))
    for issuer in ("one", "two"):
        conversion = convert_request(
            body, client, upstream, issuer=issuer, origin="two", profile=REPLAY
        )
        sent = json.dumps(conversion.body)
        assert MARK not in sent
        assert ("THOUGHT" in sent) == (issuer == "one")
        assert ("reasoning_dropped" in b.codes(conversion)) == (issuer == "two")
    assert not held_state(body, client).issuers


@pytest.mark.parametrize("upstream", PROTOCOLS)
def test_untagged_reasoning_is_its_origins(upstream):
    body = {"messages": [{"role": "assistant", "content": "hi", "reasoning_content": "THOUGHT"}]}
    conversion = convert_request(body, "chat", upstream, issuer="a", origin="b", profile=REPLAY)
    assert "THOUGHT" not in json.dumps(conversion.body)


def test_a_compaction_block_is_opened_for_its_issuer_and_refused_for_others():
    block = {"type": "compaction", "content": "summary", "encrypted_content": "state"}
    shown = block | {"encrypted_content": seal("one", "messages", block)}
    body = {"messages": [{"role": "assistant", "content": [shown]}, b.user("And?")]}
    sent = convert_request(body, "messages", "messages", issuer="one").body
    assert sent["messages"][0]["content"] == [block]
    assert b.refusal(body, "messages", "messages", issuer="two").codes == ["state_handle"]
    assert held_state(body, "messages").handle_issuers == {"one"}
    assert held_state(sent, "messages").handle
