"""Every recorded stream, translated to every target."""

import json
import re

import pytest

import deltawire
from deltawire import StopReason
from tests.support import (
    PROTOCOLS,
    decode,
    each_stream,
    expected,
    frames,
    label,
    pieces,
    sdks,
    translate,
)

each_target = pytest.mark.parametrize("target", PROTOCOLS)
STABLE = {"response_id": lambda upstream: upstream or "fixed"}
# In its own protocol a hosted-tool item or a citation passes unchanged. In these recordings the
# provider's own ones lack fields that the SDK's types require.
OFF_TYPE = {
    *(f"responses/openai-hosted-tool-{number:03}" for number in (2, 4, 5, 10, 19)),
    "responses/xai-custom-tool-001",
    "responses/xai-hosted-tool-001",
    *(f"chat/xiaomi-citations-{number:03}" for number in (1, 2, 3)),
}


def expected_ending(result, target):
    if result.state != "completed":
        return "error"
    if result.stop_reason not in (StopReason.STOP, StopReason.TOOL_CALLS):
        return "limit"
    if result.dropped_calls:
        return "error"
    if result.tool_calls:
        return "tool_calls"
    return "limit" if result.refusal and target == "messages" else "stop"


def calls_of(result):
    """Free-form calls are a function's one field to a protocol that lacks them."""
    return [
        (call.id, call.name, {"input": call.arguments} if call.free_form else call.arguments)
        for call in result.tool_calls
    ]


def shown_text(result, target):
    return result.text + result.refusal if target == "messages" else result.text


@each_target
@each_stream
def test_the_official_sdk_reads_the_translation(path, target):
    source = path.parent.name
    stream, translator = translate(source, target, frames(path.read_bytes()))
    result, wanted = translator.result, expected(path)
    seen = sdks.read(target, stream)

    if not (source == target and label(path) in OFF_TYPE):
        sdks.validate_events(target, stream)
    assert result.text == wanted["text"]
    assert seen.ending == expected_ending(result, target)
    if seen.ending != "error":
        assert seen.text == shown_text(result, target)
        free_form = {call.id for call in result.tool_calls if call.free_form}
        if target == "chat" and seen.ending == "length":
            # Chat cannot take back the deltas of a cut call. Its ending says not to run that.
            free_form |= {call.id for call in result.dropped_calls}
        functions = [(name, arguments) for i, name, arguments in seen.calls if i not in free_form]
        assert functions == [(call["name"], call["arguments"]) for call in wanted["tool_calls"]]


@each_target
@each_stream
def test_whole_responses_agree_with_streams(path, target):
    source, body = path.parent.name, path.read_bytes()
    stream, translator = translate(source, target, body)
    reply = deltawire.translate_response(body, source, target)

    assert (reply.status == 200) == (translator.error is None)
    if reply.status == 200:
        if not (source == target and label(path) in OFF_TYPE):
            sdks.validate_response(target, json.loads(reply.content))
        whole, streamed = decode(target, reply.content)[1], decode(target, stream)[1]
        # An encrypted item is replayed as it finally stood, even if its deltas said otherwise.
        reasoning = [] if "text_differs_in_done" in reply.result.quirks else ["reasoning"]
        for name in ("state", "text", "refusal", "stop_reason", *reasoning):
            assert getattr(whole, name) == getattr(streamed, name)
        # A whole response cannot show that the call before a limit was finished.
        unsure = [(call.id, call.name) for call in whole.dropped_calls]
        assert calls_of(whole) == [call for call in calls_of(streamed) if call[:2] not in unsure]
        assert not unsure or whole.stop_reason == "length"
        assert whole.usage.output_tokens == streamed.usage.output_tokens
        ignored = ("native_event", "usage_unknown")
        assert {loss.code for loss in reply.losses if loss.code not in ignored} == {
            loss.code for loss in translator.losses if loss.code not in ignored
        }


@each_target
@each_stream
def test_output_depends_on_neither_chunking_nor_the_shape_cache(path, target):
    def output(chunks, **options):
        stream = translate(path.parent.name, target, chunks, **STABLE, **options)[0]
        return re.sub(rb'"created(_at)?":\d+', b"", stream)

    body = path.read_bytes()
    assert output(frames(body)) == output(body, shape_cache=False) == output(pieces(body, 61))


def opaque_values(result):
    text = json.dumps([part.opaque for part in result.parts])
    return sorted(re.findall(r'"(?:\w*signature|data|encrypted_content)": "([^"]+)"', text))


@each_target
@each_stream
def test_a_round_trip_keeps_the_reply(path, target):
    source = path.parent.name
    there, translator = translate(source, target, path.read_bytes())
    original, back = translator.result, decode(source, translate(target, source, there)[0])[1]

    if translator.error:
        assert back.state == "failed"
        assert back.error.kind == translator.error.kind
        return
    assert back.text == shown_text(original, target)
    assert back.reasoning == original.reasoning
    assert calls_of(back) == calls_of(original)
    assert opaque_values(back) == opaque_values(original)
    if not (original.refusal and target == "messages"):
        assert back.stop_reason == original.stop_reason
    if (original.usage.cache_read_tokens or 0) <= (original.usage.input_tokens or 0):
        assert original.usage.input_tokens in (None, back.usage.input_tokens)
    for name in ("output", "cache_read", "cache_write", "reasoning"):
        assert getattr(original.usage, f"{name}_tokens") in (
            None,
            getattr(back.usage, f"{name}_tokens"),
        )
