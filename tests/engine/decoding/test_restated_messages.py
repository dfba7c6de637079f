"""A message that restates the text beside each delta reads the same with and without shapes."""

import json
import random

import pytest

from deltawire import Decoder, ReasoningDelta, Translator
from tests.support import spelled_out

WORDS = ["one", " two", " é", "\n", '"', "<think>", "</think>", "<", " 😀"]


def bent_message(rng, whole, word):
    return rng.choice(
        [
            None,
            "text",
            {},
            {"content": word},
            {"content": whole + " more"},
            {"content": whole[:-1]},
            {"content": "other"},
            {"content": whole, "refusal": "no"},
            {"content": whole, "tool_calls": [{"id": "c", "function": {"name": "f"}}]},
        ]
    )


def stream(rng):
    whole, frames = "", []
    for count in range(1, 12):
        word = rng.choice(WORDS)
        whole += word
        message = {"role": "assistant", "content": whole}
        if rng.random() < 0.1:
            message = bent_message(rng, whole, word)
        choice = {"index": 0, "message": message, "delta": {"role": "assistant", "content": word}}
        if rng.random() < 0.05:
            choice["logprobs"] = {"content": [{"token": word}]}
        usage = {"prompt_tokens": 3, "completion_tokens": count}
        frames.append({"id": "r", "created": 1, "usage": usage, "choices": [choice]})
    frames.append({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]})
    return [b"data: %b\n\n" % json.dumps(frame).encode() for frame in frames]


def decoded(chunks, **options):
    decoder = Decoder("chat", **options)
    events = [spelled_out(event) for chunk in chunks for event in decoder.feed(chunk)]
    decoder.close()
    return events, decoder.result


def translated(chunks, **options):
    translator = Translator("chat", "messages", **options)
    return [*map(translator.feed, chunks), translator.close()], translator.losses


@pytest.mark.parametrize("keep_text", [True, False])
@pytest.mark.slow
def test_shapes_change_no_event(keep_text):
    for seed in range(400):
        chunks = stream(random.Random(seed))
        slow = decoded(chunks, keep_text=keep_text, shape_cache=False)
        assert decoded(chunks, keep_text=keep_text) == slow, seed


def test_shapes_change_no_translation():
    for seed in range(200):
        chunks = stream(random.Random(seed))
        assert translated(chunks) == translated(chunks, shape_cache=False), seed


def block(text):
    return {"thinking_blocks": [{"type": "thinking", "thinking": text, "signature": "seal"}]}


@pytest.mark.parametrize("keep_text", [True, False])
@pytest.mark.parametrize(
    ("later", "whole"),
    [
        ([block("List all files.")], "List all files."),
        ([{"reasoning_content": "List all files.", **block("List all files.")}], "List all files."),
        ([{"content": "x"}, block("List all\nfiles.")], "List all files."),
        ([block(" Then run them.")], "List all files. Then run them."),  # new, and just as long
    ],
)
def test_restated_thinking_counts_once_whether_or_not_text_is_kept(later, whole, keep_text):
    deltas = [*({"reasoning_content": word} for word in ("List", " all", " files.")), *later]
    last = {"message": {"reasoning_content": whole, **block(whole)}, "finish_reason": "stop"}
    choices = [*({"delta": delta} for delta in deltas), last]
    body = "".join(f"data: {json.dumps({'choices': [choice]})}\n\n" for choice in choices)
    decoder = Decoder("chat", keep_text=keep_text)
    events = decoder.feed(body.encode()) + decoder.close()
    assert "".join(event.text for event in events if type(event) is ReasoningDelta) == whole
    assert (decoder.result.state, decoder.result.losses) == ("completed", ())
