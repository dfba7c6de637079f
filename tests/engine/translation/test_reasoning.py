"""Separate reasoning items stay apart, and LiteLLM's signed blocks are reasoning state."""

import json

import pytest

from deltawire import Translator, collect, translate_response
from deltawire.tools import Outcome, next_request
from tests.support import PROTOCOLS
from tests.support.litellm_reasoning import (
    BLOCKS,
    LITELLM_FORMS,
    chat_stream,
    chat_whole,
    lite,
)


def two_items(protocol, texts, signed):
    """A whole response with a reasoning item for each text."""
    seals = [f"seal{n}" if signed else "" for n in range(len(texts))]
    pairs = list(enumerate(zip(texts, seals, strict=True)))
    if protocol == "chat":
        details = [
            {"type": "reasoning.text", "index": n, "text": text, "signature": seal or None}
            for n, (text, seal) in pairs
        ]
        return chat_whole({"reasoning_details": details, "content": "Done."})
    if protocol == "messages":
        blocks = [{"type": "thinking", "thinking": t, "signature": seal} for _, (t, seal) in pairs]
        body = {"type": "message", "role": "assistant", "stop_reason": "end_turn"}
        return json.dumps(body | {"content": blocks}).encode()
    items = [
        {"type": "reasoning", "id": f"rs_{n}", "summary": [{"type": "summary_text", "text": text}]}
        | {"encrypted_content": seal or None}
        for n, (text, seal) in pairs
    ]
    return json.dumps({"object": "response", "status": "completed", "output": items}).encode()


def forms(body, source, target):
    """The reply as a client of the target gets it: streamed, and whole."""
    translator = Translator(source, target)
    streamed = translator.feed(body) + translator.close()
    return streamed, translate_response(body, source, target).content


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("target", [*PROTOCOLS, "gemini"])
@pytest.mark.parametrize("source", PROTOCOLS)
@pytest.mark.parametrize(
    ("texts", "joined"),
    [(["**A**", "**B**", "C"], "**A**\n\n**B**\n\nC"), (["A\n", "B"], "A\nB"), (["", "B"], "B")],
)
def test_separate_items_stay_apart(texts, joined, source, target, signed):
    body = two_items(source, texts, signed)
    assert collect([body]).reasoning == joined
    streamed, whole = forms(body, source, target)
    for result in (collect([streamed]), collect([whole])):
        assert result.reasoning == joined
        assert "conflicting_text" not in {loss.code for loss in result.losses}
    if target == "chat":
        assert json.loads(whole)["choices"][0]["message"]["reasoning_content"] == joined
        frames = [json.loads(line[5:]) for line in streamed.splitlines() if b"delta" in line]
        deltas = [frame["choices"][0]["delta"] for frame in frames]
        assert "".join(delta.get("reasoning_content", "") for delta in deltas) == joined


def test_a_signature_keeps_its_text_without_the_blank_line():
    streamed, _ = forms(two_items("chat", ["A", "B"], True), "chat", "chat")
    details = [part.opaque["reasoning_details"][0] for part in collect([streamed]).parts[:2]]
    assert [(d["text"], d["signature"]) for d in details] == [("A", "seal0"), ("B", "seal1")]


def test_one_string_that_the_answer_interrupts_gets_no_blank_line():
    body = chat_stream({"reasoning": "Hel"}, {"content": "x"}, {"reasoning": "lo"})
    replies = (body, *forms(body, "chat", "chat"))
    assert [collect([reply]).reasoning for reply in replies] == ["Hello"] * 3


@pytest.mark.parametrize("form", LITELLM_FORMS)
def test_thinking_blocks_are_read_once_and_written_back_whole(form):
    body = LITELLM_FORMS[form]
    for reply in (body, *forms(body, "chat", "chat")):
        result = collect([reply])
        assert (result.reasoning, result.losses) == ("List them.\n\nUse ls.", ())
        outcomes = [Outcome(result.tool_calls[0], "a b")]
        message = next_request({"messages": []}, result, outcomes)["messages"][0]
        assert message["thinking_blocks"] == BLOCKS
        assert "reasoning_details" not in message


def test_a_signature_that_follows_the_answer_finds_its_block():
    body = chat_stream(lite("List them."), {"content": "x"}, lite("", "SEAL1"))
    for reply in forms(body, "chat", "chat"):
        again = translate_response(reply, "chat", "chat").body
        assert again["choices"][0]["message"]["thinking_blocks"] == BLOCKS[:1]


def test_blocks_of_an_unknown_form_stay_native():
    body = chat_whole({"content": "x", "thinking_blocks": [{"type": "new"}]})
    message = translate_response(body, "chat", "chat").body["choices"][0]["message"]
    assert message["thinking_blocks"] == [{"type": "new"}]
    assert translate_response(body, "chat", "messages").losses
