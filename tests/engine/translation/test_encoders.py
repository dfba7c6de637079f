"""The public encoders behind a decoder, with and without middleware between the two."""

import json
import random

import pytest

import deltawire
from deltawire import ArgumentsDelta, ReasoningDelta, TextDelta
from deltawire._model.envelopes import seal
from tests.engine.translation.encoders import ENCODERS
from tests.support import (
    PROTOCOLS,
    QUIRKS,
    block,
    chat,
    chunk,
    decode,
    each_stream,
    fragment,
    item,
    messages,
    responses,
    sdks,
    sse,
    text_block,
    thinking_block,
    tool_block,
    translate,
)

each_target = pytest.mark.parametrize("target", PROTOCOLS)


@each_stream
def test_an_encoder_agrees_with_the_translator(path):
    source, body = path.parent.name, path.read_bytes()
    events = decode(source, body)[0]
    for target in PROTOCOLS:
        stream, translator = translate(source, target, body)
        encoder = ENCODERS[target]()
        encoded, translated = decode(target, encoder.encode(events))[1], decode(target, stream)[1]
        assert sorted(map(str, encoder.losses)) == sorted(map(str, translator.losses))
        for name in ("state", "text", "reasoning", "raw_stop_reason", "usage"):
            assert getattr(encoded, name) == getattr(translated, name)
        assert [c.arguments for c in encoded.tool_calls] == [
            c.arguments for c in translated.tool_calls
        ]


def scored(text):
    return [{"token": text, "logprob": -1, "top_logprobs": []}]


def sample(source):
    """A reply with SECRET in its signed reasoning, its text, its logprobs and a call."""
    arguments = '{"to":"SECRET"}'
    if source == "messages":
        thinking = thinking_block(0, "SECRET", "S")
        return messages(
            *thinking, *text_block(1, "a", "SECRET"), *tool_block(2, "c", "f", arguments)
        )
    if source == "chat":
        detail = {"type": "reasoning.text", "text": "SECRET", "signature": "S"}
        text = chunk({"content": "SECRET"})
        text["choices"][0]["logprobs"] = {"content": scored("SECRET")}
        thinking = chunk({"reasoning_details": [detail]})
        return chat(thinking, chunk({"content": "a"}), text, fragment(arguments, id="c", name="f"))
    summary = [{"type": "summary_text", "text": text} for text in ("SECRET", "b")]
    reasoning = {"type": "reasoning", "id": "r", "summary": summary, "encrypted_content": "S"}
    content = [{"type": "output_text", "text": "aSECRET", "logprobs": scored("SECRET")}]
    deltas = [("output_text.delta", {"delta": text}) for text in ("a", "SECRET")]
    call = {"type": "function_call", "call_id": "c", "name": "f", "arguments": arguments}
    return responses(
        *item(0, reasoning, summary=[]),
        *item(1, {"type": "message", "id": "m", "content": content}, *deltas, content=[]),
        *item(2, call),
    )


def has_secret(event):
    return isinstance(event, TextDelta | ReasoningDelta | ArgumentsDelta) and "SECRET" in event.text


@each_target
@pytest.mark.parametrize("source", PROTOCOLS)
def test_rewritten_text_is_all_that_the_client_gets(source, target):
    events = [
        type(e)(e.index, e.text.replace("SECRET", "x")) if has_secret(e) else e
        for e in decode(source, sample(source))[0]
    ]
    encoder = ENCODERS[target]()
    stream = encoder.encode(events)
    sdks.validate_events(target, stream)
    seen = sdks.read(target, stream)
    assert (seen.text, seen.calls) == ("ax", [("c", "f", {"to": "x"})])
    assert b"SECRET" not in stream and b"deltawire.v1" not in stream
    assert "opaque_state" in {loss.code for loss in encoder.losses}


@each_target
@pytest.mark.parametrize("source", PROTOCOLS)
def test_withheld_text_appears_nowhere_and_its_call_does_not_run(source, target):
    events = [e for e in decode(source, sample(source))[0] if not has_secret(e)]
    stream = ENCODERS[target]().encode(events)
    assert b"SECRET" not in stream and b"deltawire.v1" not in stream
    assert sdks.read(target, stream).ending == "error"


def places(value):
    """Every container in a JSON value, with each of its keys."""
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


ODD_STATES = [
    {},
    {"type": "thinking", "thinking": 1, "signature": []},
    {"type": "reasoning", "id": [], "summary": 1, "content": 1},
    {"reasoning_details": [1]},
    {"call_id": [], "fields": 1},
    {"call_id": "c", "fields": {"index": []}},
]
ODD_VALUES = [None, True, 0, 1.5, "", "x\ny", [], [1], [{}], [[1]], {}, {"a": 1}, {"type": []}]
ODD_VALUES += [seal(name, name, state) for name in PROTOCOLS for state in ODD_STATES[::-1]]
NATIVE = {
    "chat": chat(
        chunk({"images": [1], "annotations": [{}], "audio": {"id": "a", "transcript": "t"}}),
        chunk({"images": {"a": 1}, "content": [{"type": "x"}]}, service_tier="flex"),
        fragment("{}", id="c", name="f", extra_content={"a": "b"}),
    ),
    "messages": messages(
        *block(0, {"type": "compaction"}, {"type": "compaction_delta", "content": "s"}),
        *block(1, {"type": "redacted_thinking", "data": "D"}, {"type": "new_delta"}),
    ),
    "responses": responses(
        *item(0, {"type": "mcp_call", "id": "i", "call_id": "c"}, ("mcp_call.completed", {})),
        *item(1, {"type": "compaction", "id": "k", "encrypted_content": "E"}),
    ),
}


@pytest.mark.parametrize("source", PROTOCOLS)
def test_no_json_type_that_an_upstream_sends_makes_a_writer_raise(source):
    rng = random.Random(source)
    quirks = [path.read_bytes() for path in QUIRKS if path.parent.name == source]
    lines = [body.splitlines() for body in [sample(source), NATIVE[source]] * 40 + quirks]
    completed = 0
    for _ in range(1500):
        try:
            payloads = [json.loads(x[6:]) for x in rng.choice(lines) if x.startswith(b"data: {")]
        except ValueError:
            continue
        spots = list(places(payloads))
        for container, key in rng.sample(spots, min(len(spots), rng.randint(1, 2))):
            if container is not payloads:
                container[key] = rng.choice(ODD_VALUES[: rng.choice([13, None])])
        body = sse(*(json.dumps(payload).encode() for payload in payloads), b"[DONE]")
        events, result = decode(source, body)
        completed += result.state == "completed"
        options = {"issuer": rng.choice([None, "eu"]), "request": rng.choice([None, {}])}
        for target in PROTOCOLS:
            encoder = ENCODERS[target](**options)
            reply = deltawire.write_response(result, target, **options)
            stream, translator = translate(source, target, body, **options)
            assert stream and encoder.encode(events) and reply.content
            assert all(map(str, [*translator.losses, *encoder.losses, *reply.losses]))
    assert completed > 500
