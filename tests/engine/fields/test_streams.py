import asyncio
import json
import pickle
from dataclasses import make_dataclass

import orjson
import pytest

import deltawire
from deltawire import FieldCompleted, FieldDelta, FieldsDropped, Limits, ToolCallDropped
from tests.support import (
    QUIRKS,
    chat,
    chunk,
    decode,
    fragment,
    frames,
    label,
    messages,
    spelled_out,
    sse,
    tool_block,
)
from tests.support.field_invariants import FIELD_EVENTS, check_stream

CALL = chat(fragment('{"a":"x', id="c", name="f"), fragment('y"}'), finish="tool_calls")


def fields(events):
    return [event for event in events if isinstance(event, FIELD_EVENTS)]


def answer(*texts, finish="stop"):
    return chat(*(chunk({"content": text}) for text in texts), finish=finish)


@pytest.mark.parametrize("path", QUIRKS, ids=label)
def test_no_wrong_view_stands_in_a_bent_or_cut_stream(path):
    chunks = frames(path.read_bytes())
    for count in range(len(chunks) + 1):
        check_stream(path.parent.name, chunks[:count])


def test_interleaved_calls_have_their_own_fields():
    body = chat(
        fragment('{"a":"x', id="c", name="f"),
        fragment('{"b":[1', 1, id="d", name="f"),
        fragment('y"}'),
        fragment("2]}", 1),
    )
    assert fields(check_stream("chat", body)) == [
        FieldDelta(("a",), "x", 0),
        FieldDelta(("a",), "y", 0),
        FieldCompleted(("a",), "xy", 0),
        FieldCompleted((), {"a": "xy"}, 0),
        FieldCompleted(("b", 0), 12, 1),
        FieldCompleted(("b",), [12], 1),
        FieldCompleted((), {"b": [12]}, 1),
    ]


def test_a_revoked_call_is_withdrawn():
    events = check_stream("messages", messages(*tool_block(0, "c", "f", '{"a":1}'), stop="refusal"))
    assert events[events.index(FieldsDropped(0)) + 1].__class__ is ToolCallDropped


def test_a_json_answer_has_fields():
    assert fields(check_stream("chat", answer("\n", ' ["a', '"]', "\n"))) == [
        FieldDelta((0,), "a", 0),
        FieldCompleted((0,), "a", 0),
        FieldCompleted((), ["a"], 0),
    ]


@pytest.mark.parametrize(
    "body", [answer("[1]", " See", " {}"), answer('{"a":"x', finish="length"), answer('["a', '"}')]
)
def test_an_answer_that_is_not_whole_json_is_withdrawn(body):
    assert fields(check_stream("chat", body))[-1] == FieldsDropped(0)


@pytest.mark.parametrize("texts", [["Use ", '{"a":1}'], ['"Hi"'], ["12 "], ["[1] See"], ["[", "x"]])
def test_prose_has_no_fields(texts):
    assert fields(check_stream("chat", answer(*texts))) == []


def test_a_free_form_call_has_no_fields():
    call = {"index": 0, "id": "c", "type": "custom", "custom": {"name": "f", "input": '{"a":1}'}}
    events, result = decode("chat", chat(chunk({"tool_calls": [call]})), fields=True)
    assert (fields(events), result.tool_calls[0].free_form) == ([], True)


def test_a_limit_ends_an_answers_fields_and_not_its_stream():
    events = check_stream("chat", answer('["a', "b" * 9, '"]'), limits=Limits(max_argument_bytes=9))
    assert (fields(events)[-1], events[-1].state) == (FieldsDropped(0), "completed")


def test_failing_a_stream_withdraws_its_fields():
    decoder = deltawire.Decoder("chat", fields=True)
    decoder.feed(sse(chunk({"content": '["a'})))
    assert FieldsDropped(0) in decoder.fail(deltawire.ErrorInfo(deltawire.ErrorKind.SERVER, "m"))


@pytest.mark.slow
def test_the_wrappers_yield_the_same_events():
    async def read():
        return [event async for event in deltawire.astream(CALL, fields=True)]

    expected = check_stream("chat", CALL)
    assert list(deltawire.stream(CALL, fields=True)) == asyncio.run(read()) == expected
    assert pickle.loads(pickle.dumps(expected)) == expected


@pytest.mark.parametrize("path", QUIRKS, ids=label)
def test_every_event_and_result_has_a_json_form(path):
    events, result = decode(path.parent.name, path.read_bytes(), fields=True)
    for record in [*events, result, result.usage, *result.parts]:
        plain = record.as_dict()
        assert plain["type"] == type(record).__name__
        assert repr(json.loads(json.dumps(plain, allow_nan=False))) == repr(plain)


def test_the_json_form_holds_the_values():
    events, result = decode("chat", CALL)
    call = orjson.loads(orjson.dumps(events[-2].as_dict()))["call"]
    assert (call["type"], call["name"], call["arguments"]) == ("ToolCall", "f", {"a": "xy"})
    assert result.as_dict()["tool_calls"] == [call]
    assert deltawire.AudioDelta(0, b"\xff").as_dict()["data"] == "/w=="
    native = {"type": "NativeEvent", "index": None, "native_type": "ping", "data": {}}
    assert deltawire.NativeEvent(None, "ping", {}).as_dict() == native


@pytest.mark.parametrize("name", ["Part", "ToolCall", "Result"])
def test_the_json_form_takes_no_other_class_for_one_of_the_same_name(name):
    own = make_dataclass(name, ["score"])
    assert deltawire.NativeEvent(None, "note", own(3)).as_dict()["data"] == {"score": 3}


def test_fields_never_show_what_a_filter_removed():
    body = chat(
        *(chunk({"content": text}) for text in ('{"to": "ann@exa', 'mple.com"}')),
        fragment('{"path":"/etc"}', id="c", name="rm"),
        fragment('{"path":"."}', 1, id="d", name="ls"),
    )
    redact = deltawire.Redact(r"[\w.]+@[\w.]+\w", "[email]")
    check = deltawire.CheckCalls(lambda call: call.name != "rm")
    shown = fields(deltawire.stream(body, fields=True, filters=[redact, check]))
    assert FieldCompleted((), {"to": "[email]"}, 0) in shown
    assert not any(word in spelled_out(shown) for word in ("ann", "/etc"))
    shown = fields(deltawire.stream(CALL, fields=True, filters=[redact, check]))
    assert shown[-1] == FieldCompleted((), {"a": "xy"}, 0)


def test_a_tap_has_no_fields():
    with pytest.raises(ValueError, match="no fields"):
        deltawire.tap(CALL, fields=True)


@pytest.mark.parametrize("name", ["ChatEncoder", "ResponsesEncoder", "MessagesEncoder"])
@pytest.mark.parametrize("body", [CALL, answer("[1]", " See")])
def test_encoders_ignore_field_events(name, body):
    def encoded(**options):
        return getattr(deltawire, name)().encode(decode("chat", body, **options)[0])

    assert encoded(fields=True) == encoded()
