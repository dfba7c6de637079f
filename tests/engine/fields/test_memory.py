"""Field events and their values stay within `max_stream_bytes`, however the JSON is shaped."""

import tracemalloc

import pytest

from deltawire import Decoder, FieldCompleted, FieldsDropped, Limits, PartialJSON
from tests.support import chat, chunk, fragment, frames, sse

LIMITS = Limits(max_stream_bytes=2 << 20)
COUNT = 40_000
SHAPES = {
    "deep": "[" * 190 + "1," * COUNT,
    "lists": "[" + "[]," * COUNT,
    "objects": "[" + '{"a":""},' * COUNT,
    "deep strings": '{"a":' * 190 + "[" + '"ab",' * COUNT,
    "deep again and again": "[" + ("[" * 190 + "]" * 190 + ",") * 400,
}


def peak_of(body, **options):
    """The most memory that decoding takes while the caller keeps every event."""
    tracemalloc.start()
    try:
        decoder = Decoder("chat", limits=LIMITS, **options)
        events = [decoder.feed(frame) for frame in frames(body)]
        assert events
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("parts", [1, 8])
@pytest.mark.parametrize("shape", SHAPES)
def test_all_parts_share_the_limit(shape, parts):
    text = SHAPES[shape][: len(SHAPES[shape]) // parts]
    body = sse(*[chunk({"content": text}, choice=n) for n in range(parts)])
    assert peak_of(body, fields=True) - peak_of(body) < LIMITS.max_stream_bytes


def test_text_that_is_not_kept_counts_too():
    deltas = ['["', *["a" * 50_000] * 8]
    body = sse(*[chunk({"content": text}, choice=n) for n in range(8) for text in deltas])
    events = Decoder("chat", limits=LIMITS, fields=True, keep_text=False).feed(body)
    assert any(type(event) is FieldsDropped for event in events)


def test_past_the_limit_the_fields_are_taken_down_and_the_call_stands():
    body = chat(fragment('{"a":[0,', id="c", name="f"), fragment("1," * COUNT + "1]}"))
    decoder = Decoder("chat", limits=LIMITS, fields=True)
    kinds = [type(event) for event in decoder.feed(body)]
    assert [k for k in kinds if k in (FieldCompleted, FieldsDropped)] == [
        FieldCompleted,
        FieldsDropped,
    ]
    assert len(decoder.result.tool_calls[0].arguments["a"]) == COUNT + 2


def test_partial_json_names_the_limit():
    reader = PartialJSON(limits=LIMITS)
    reader.feed(SHAPES["deep"])
    assert (reader.state, "max_stream_bytes" in reader.error) == ("failed", True)
