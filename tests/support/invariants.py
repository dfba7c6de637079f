"""What must hold for any input at all. The tests and the fuzzer both check this."""

import json
import re
from collections import defaultdict

from deltawire import (
    ArgumentsDelta,
    Event,
    PartKind,
    StreamEnded,
    ToolCall,
    ToolCallCompleted,
    ToolCallDropped,
    write_response,
)
from deltawire._core import Delta
from tests.support import decode, translate


def check_events(events, result):
    assert all(isinstance(event, Event) for event in events)
    assert [type(event) for event in events].count(StreamEnded) == 1
    assert events[-1].state == result.state
    assert (result.error is None) == (result.state == "completed")
    texts, endings = defaultdict(list), defaultdict(list)
    for event in events:
        if isinstance(event, Delta):
            assert event.text
            assert not endings[event.index]
            assert isinstance(event, ArgumentsDelta) == isinstance(
                result.parts[event.index], ToolCall
            )
            texts[event.index].append(event.text)
        elif isinstance(event, ToolCallCompleted | ToolCallDropped):
            endings[event.index].append(event)
    for part in result.parts:
        is_call = part.kind is PartKind.TOOL_CALL
        if part.state == "completed" if is_call else result.text_kept:
            assert "".join(texts[part.index]) == part.text
        if isinstance(part, ToolCall):
            kinds = [type(event) for event in endings[part.index]]
            revoking = (
                ("cut", "stream_disconnected") if result.state == "disconnected" else ("cut",)
            )
            is_revoked = kinds == [ToolCallCompleted, ToolCallDropped] and part.reason in revoking
            assert is_revoked or len(kinds) == (0 if part.duplicate else 1)
            assert (part.arguments is None) == (part.state != "completed")
    for call in result.tool_calls:
        assert call.id and call.name
        assert call.free_form or json.loads(call.raw_arguments) == call.arguments
    assert len({call.id for call in result.tool_calls}) == len(result.tool_calls)


def check_decoding(protocol, chunks, **options):
    """Neither the chunking nor the shape cache may change anything."""
    events, result = decode(protocol, chunks, **options)
    plain_events, plain_result = decode(protocol, b"".join(chunks), shape_cache=False, **options)
    assert events == plain_events
    assert result == plain_result
    assert result.usage.native == plain_result.usage.native
    check_events(events, result)
    return result


def check_translation(source, target, chunks, **options):
    """Whatever comes in, what goes out is readable, and no better than what came in."""
    options["response_id"] = lambda upstream: "fixed"
    stream, translator = translate(source, target, chunks, **options)
    plain, uncached = translate(source, target, b"".join(chunks), shape_cache=False, **options)
    assert translator.losses == uncached.losses
    times = re.compile(rb'"created(_at)?":\d+')
    assert times.sub(b"", stream) == times.sub(b"", plain)
    result, seen = translator.result, decode(target, stream)[1]
    assert seen.state in ("completed", "failed")
    if seen.state == "completed":
        assert result.state == "completed"
        assert not result.dropped_calls or seen.stop_reason not in ("stop", "tool_calls")
    assert all(loss.code for loss in translator.losses)
    assert write_response(result, target).status != 200 or result.state == "completed"
