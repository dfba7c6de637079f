"""Responses and Messages: stops that take calls back, and values in unusual places."""

import json
import sys

import pytest

from tests.support import (
    PROTOCOLS,
    block,
    decode,
    frames,
    item,
    messages,
    responses,
    sse,
    text_block,
    tool_block,
    translate,
)
from tests.support.invariants import check_decoding

LIMIT = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
FILTER = {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}
FUNCTION = {"type": "function_call", "id": "i", "call_id": "a", "name": "f", "arguments": '{"a":1}'}
CUSTOM = {"type": "custom_tool_call", "id": "i", "call_id": "a", "name": "sh", "input": "rm /tmp"}
TOOL_USE = {"type": "tool_use", "id": "t", "name": "f", "input": {"a": 1}}
DONE, BEGUN, CUT = ({"status": status} for status in ("completed", "in_progress", "incomplete"))


def whole(**fields):
    return json.dumps(fields).encode()


def message(*sections):
    return {"type": "message", "id": "m", "content": list(sections)}


def codes(result):
    return [loss.code for loss in result.losses]


REFUSAL = message({"type": "refusal", "refusal": "No"})
TAKEN_BACK = {
    **{
        f"stop {stop}, {form}": ("messages", body)
        for stop in ("refusal", "schema_enforcement_failed")
        for form, body in {
            "streamed": messages(
                *tool_block(0, "t", "f", '{"a":1}'), *text_block(1, "x"), stop=stop
            ),
            "whole": whole(content=[TOOL_USE, {"type": "text", "text": "x"}], stop_reason=stop),
        }.items()
    },
    "refusal after a limit": (
        "messages",
        messages(
            *tool_block(0, "t", "f", '{"a":1}'),
            {"type": "message_delta", "delta": {"stop_reason": "max_tokens"}},
            stop="refusal",
        ),
    ),
    "filter, streamed": ("responses", responses(*item(0, FUNCTION | DONE), **FILTER)),
    "filter, whole": ("responses", whole(output=[FUNCTION | DONE, message()], **FILTER)),
    "refusal, streamed": ("responses", responses(*item(0, FUNCTION | DONE), *item(1, REFUSAL))),
    "refusal, whole": ("responses", whole(output=[FUNCTION | DONE, REFUSAL])),
    "done as in_progress": ("responses", responses(*item(0, FUNCTION | BEGUN), **LIMIT)),
    "done as in_progress, no status in the snapshot": (
        "responses",
        responses(*item(0, FUNCTION | BEGUN), output=[FUNCTION], **LIMIT),
    ),
    "done as incomplete": ("responses", responses(*item(0, FUNCTION | CUT))),
    "free-form with no status": ("responses", responses(*item(0, CUSTOM), **LIMIT)),
    "limit beside completed": (
        "responses",
        responses(*item(0, CUSTOM | BEGUN), incomplete_details=LIMIT["incomplete_details"]),
    ),
    "cut only in the snapshot": (
        "responses",
        responses(*item(0, CUSTOM | DONE), output=[CUSTOM | CUT], **LIMIT),
    ),
}


@pytest.mark.parametrize(("protocol", "body"), TAKEN_BACK.values(), ids=TAKEN_BACK)
def test_a_call_that_a_stop_takes_back_is_dropped(protocol, body):
    result = decode(protocol, body)[1]
    assert result.tool_calls == []
    assert [(call.reason, call.arguments) for call in result.dropped_calls] == [("cut", None)]


@pytest.mark.parametrize(("protocol", "body"), TAKEN_BACK.values(), ids=TAKEN_BACK)
def test_a_call_that_a_stop_takes_back_is_never_closed(protocol, body):
    for target in PROTOCOLS:
        seen = decode(target, translate(protocol, target, body)[0])[1]
        assert seen.stop_reason not in ("stop", "tool_calls")
        # Chat closes no call, so it has only its finish reason to disown deltas already sent.
        assert seen.tool_calls == [] or target == "chat"


@pytest.mark.parametrize("call", [FUNCTION | BEGUN, CUSTOM | BEGUN, CUSTOM])
def test_a_normal_stop_vouches_for_a_call_whose_status_does_not(call):
    assert len(check_decoding("responses", frames(responses(*item(0, call)))).tool_calls) == 1


@pytest.mark.parametrize("reason", ["error", "server_error", "aborted", "MALFORMED_FUNCTION_CALL"])
def test_a_stop_reason_that_names_a_failure_fails_the_stream(reason):
    assert decode("messages", messages(*text_block(0, "a"), stop=reason))[1].state == "failed"
    body = responses(status="incomplete", incomplete_details={"reason": reason})
    assert decode("responses", body)[1].state == "failed"


def test_a_supplied_stop_reason_is_a_loss():
    unstated = decode("messages", messages(stop=None), states_stop_reason=False)[1]
    assert codes(unstated) == ["stop_reason_missing"]
    assert codes(decode("responses", responses(status="incomplete"))[1]) == ["stop_reason_missing"]


@pytest.mark.parametrize(
    ("line", "state"),
    [
        (b'100 1210 data: {"type":"ping"}', "failed"),
        (b'ata: {"type":"ping"}', "failed"),
        (b"upstream connect error or disconnect/reset before headers", "failed"),
        (b"no healthy upstream", "completed"),
    ],
)
def test_a_stray_line_is_never_silent(line, state):
    first, *rest = frames(messages(*text_block(0, "a")))
    result = decode("messages", [first, line + b"\n\n", *rest])[1]
    assert result.state == state
    assert state == "failed" or codes(result) == ["unread_line"]


@pytest.mark.parametrize(("value", "text"), [(0, "0"), (42, "42"), ({"a": 1}, '{"a":1}')])
def test_text_is_read_whatever_its_type(value, text):
    delta = {"type": "response.output_text.delta", "output_index": 0, "delta": value}
    for protocol, body in [
        ("messages", messages(*text_block(0, value))),
        ("messages", whole(content=[{"type": "text", "text": value}])),
        ("responses", responses(delta)),
        ("responses", whole(output=[message({"type": "output_text", "text": value})])),
    ]:
        assert check_decoding(protocol, frames(body)).text == text


def test_text_is_read_wherever_it_stands():
    section = {"type": "output_text", "text": "4"}
    result = decode("responses", whole(output=[message(section)], reasoning="Two and two."))[1]
    assert [part.text for part in result.parts] == ["Two and two.", "4"]
    assert decode("responses", whole(output=[], output_text="4"))[1].text == "4"
    in_part_event = item(0, message(), ("content_part.done", {"part": section}))
    assert decode("responses", responses(*in_part_event))[1].text == "4"
    assert decode("responses", responses(item(0, message(section))[0]))[1].text == "4"
    assert decode("messages", whole(content="4"))[1].text == "4"


def test_counts_are_read_wherever_they_stand():
    zeros = {"input_tokens": 0, "cache_read_input_tokens": 0, "output_tokens": 4}
    start = {"usage": {"input_tokens": 10, "cache_read_input_tokens": 5}}
    body = sse(
        {"type": "message_start", "message": start}, {"type": "message_stop", "usage": zeros}
    )
    usage = decode("messages", body)[1].usage
    assert (usage.input_tokens, usage.cache_read_tokens, usage.output_tokens) == (15, 5, 4)

    counts = {"prompt_tokens": 3, "output_tokens": 4, "reasoning_tokens": 2, "total_tokens": 9}
    usage = decode("responses", responses(usage=counts))[1].usage
    assert (usage.input_tokens, usage.output_tokens, usage.reasoning_tokens) == (3, 6, 2)


@pytest.mark.parametrize("number", [b"0.5", b"1.000000000000000001"])
def test_a_decimal_that_came_parsed_keeps_its_digits(number):
    for protocol, body in [
        ("messages", whole(content=[TOOL_USE], stop_reason="tool_use")),
        ("responses", whole(status="completed", output=[FUNCTION | {"arguments": {"a": 1}}])),
    ]:
        result = decode(protocol, body.replace(b": 1}", b": %b}" % number))[1]
        assert (result.tool_calls[0].raw_arguments, result.losses) == (
            f'{{"a":{number.decode()}}}',
            (),
        )


def calls_made(protocol, body):
    """A count of the work, which unlike a time is the same on every run."""
    count = 0

    def note(frame, event, argument):
        nonlocal count
        count += 1

    sys.setprofile(note)
    try:
        assert decode(protocol, body)[1].state == "completed"
    finally:
        sys.setprofile(None)
    return count


def annotated(count):
    citations = [{"url": str(number)} for number in range(count)]
    done = message({"type": "output_text", "text": "a", "annotations": citations})
    events = [("output_text.annotation.added", {"annotation": entry}) for entry in citations]
    return responses(*item(0, done, *events, content=[]), output=[done])


def many_calls(count):
    calls = [FUNCTION | BEGUN | {"id": f"i{n}", "call_id": f"c{n}"} for n in range(count)]
    return responses(*(e for n, call in enumerate(calls) for e in item(n, call)), output=calls)


def many_sections(count):
    sections = [{"type": "output_text", "text": str(n)} for n in range(count)]
    events = [
        ("content_part.done", {"content_index": n, "part": s}) for n, s in enumerate(sections)
    ]
    return responses(*item(0, message(*sections), *events), output=[message(*sections[::-1])])


def many_signatures(count):
    deltas = [{"type": "signature_delta", "signature": "s" * 1000}] * count
    return messages(*block(0, {"type": "thinking"}, *deltas))


@pytest.mark.parametrize("make", [annotated, many_calls, many_sections, many_signatures])
@pytest.mark.slow
def test_work_grows_linearly(make):
    protocol = "messages" if make is many_signatures else "responses"
    assert calls_made(protocol, make(1000)) < 12 * calls_made(protocol, make(100))
