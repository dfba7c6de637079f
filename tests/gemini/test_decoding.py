"""Gemini's streams, arrays and whole responses."""

import json
import random

import pytest

import deltawire
from deltawire import Limits
from deltawire._protocols.gemini.decode.decoder import GeminiDecoder
from tests.support import decode, expected, frames, pieces, spelled_out
from tests.support.gemini import SIGNATURE, array, call, chunk, each_recorded, stream
from tests.support.invariants import check_decoding
from tests.support.streams import turn

CODE = {"executableCode": {"language": "PYTHON", "code": "print(1)"}}
OUTPUT = {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "1"}}
each_form = pytest.mark.parametrize("form", [stream, array])


def result_of(body, **options):
    return check_decoding("gemini", pieces(body, 7), **options)


def calls_of(result):
    return [(each.name, each.arguments) for each in result.tool_calls]


@each_recorded("streams/gemini/*.[sa][sr][er]*")
def test_a_recording_gives_its_expected_result_and_no_cut_of_it_does(path):
    body, wanted = path.read_bytes(), expected(path)
    result = check_decoding("gemini", pieces(body, 61))
    assert result == decode(None, body)[1]
    assert (result.state, result.text) == (wanted["state"], wanted["text"])
    assert (result.reasoning, result.losses) == (wanted["reasoning"], ())
    assert calls_of(result) == [(c["name"], c["arguments"]) for c in wanted["tool_calls"]]
    assert wanted["input_tokens"] == result.usage.input_tokens
    assert wanted["output_tokens"] in (None, result.usage.output_tokens)
    signed = [p for p in result.parts if p.opaque or "thoughtSignature" in (p.native or ())]
    assert len(signed) == wanted["signatures"]
    ends = [len(b"".join(frames(body)[:count])) for count in range(len(frames(body)))]
    for cut in ends + random.Random(0).sample(range(len(body.rstrip())), 5):
        partial = decode("gemini", body[:cut])[1]
        assert (partial.state, partial.tool_calls) == ("disconnected", [])


@each_form
def test_a_reply_is_whole_only_once_its_body_has_closed(form):
    body = form(chunk({"text": "Hm", "thought": True}), chunk("Hi"), chunk(call(), finish="STOP"))
    for protocol in ("gemini", None):
        result = check_decoding(protocol, pieces(body, 1))
        assert (result.reasoning, result.text, result.stop_reason) == ("Hm", "Hi", "tool_calls")
    for cut in range(len(body.rstrip())):
        result = decode("gemini", body[:cut])[1]
        assert (result.state, result.tool_calls) == ("disconnected", [])
    decoder = deltawire.Decoder("gemini")
    assert deltawire.ToolCallCompleted not in map(type, decoder.feed(body))
    decoder.close(OSError())
    assert (decoder.result.state, decoder.result.tool_calls) == ("disconnected", [])


def test_an_arrays_member_is_read_as_it_arrives():
    body = array(chunk("a]}"), chunk("b", finish="STOP"))
    events = deltawire.Decoder("gemini").feed(body[: body.index(b"\n,")])
    assert events[-1] == deltawire.TextDelta(0, "a]}")


@pytest.mark.parametrize("tail", [b",]", b"]x", b",7]", b"{}]", b',{"a":}]', b',{"error":"x"}]'])
def test_a_damaged_array_fails(tail):
    assert result_of(array(chunk("a", finish="STOP"))[:-1] + tail).state == "failed"


def test_an_arrays_member_is_held_to_the_frame_limit():
    members = [chunk("a")] * 9
    for text, state in (("a", "completed"), ("a" * 600, "failed")):
        body = array(*members, chunk(text, finish="STOP"))
        assert result_of(body, limits=Limits(max_frame_bytes=600)).state == state


@each_form
def test_an_early_stop_is_no_ending(form):
    chunks = [chunk(CODE, finish="STOP"), chunk(OUTPUT), chunk("1", finish="STOP"), chunk("!")]
    states = [result_of(form(*chunks[:count])).state for count in (1, 2, 3, 4)]
    assert states == ["disconnected", "disconnected", "completed", "disconnected"]
    assert result_of(form(*chunks[:3], chunk(""))).state == "completed"


@pytest.mark.parametrize(
    ("word", "ending", "standing"),
    [
        (1, "tool_calls", ["f", "g"]),
        *((word, "length", ["f"]) for word in ("MAX_TOKENS", "CONTINUATION", 2)),
        *((word, "content_filter", []) for word in ("SAFETY", "LANGUAGE", "MODEL_ARMOR", 3)),
        *((word, "other", []) for word in ("OTHER", "NO_IMAGE", "NOVEL", 9)),
        *((word, None, []) for word in ("MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL")),
        *((word, None, []) for word in ("TOO_MANY_TOOL_CALLS", "FINISH_REASON_UNSPECIFIED")),
    ],
)
def test_the_stop_decides_which_whole_calls_stand(word, ending, standing):
    whole = chunk(call("f"), call("g"), finish=word, finishMessage="a secret")
    for body in (stream(whole), json.dumps(whole).encode()):
        result = result_of(body)
        assert (result.stop_reason, [c.name for c in result.tool_calls]) == (ending, standing)
        assert "secret" not in spelled_out(result.error)


def test_a_count_at_the_limit_is_a_cut():
    result = result_of(stream(chunk(call(), finish="STOP")), output_limit=7)
    assert (result.stop_reason, result.tool_calls) == ("length", [])


def test_a_blocked_prompt_is_a_content_filter():
    result = result_of(stream({"promptFeedback": {"blockReason": "JAILBREAK"}}))
    assert (result.stop_reason, result.raw_stop_reason) == ("content_filter", "JAILBREAK")


@pytest.mark.parametrize("frame", [b"data: %b\r\n\r\n", b"%b\n", b"[%b]"])
def test_an_error_after_the_stop_fails_the_turn(frame):
    error = {"error": {"code": 503, "message": "busy", "status": "UNAVAILABLE"}}
    tail = json.dumps(error, indent=None if b"data" in frame else 2).encode()
    result = result_of(stream(chunk(call(), finish="STOP")) + frame % tail)
    assert (result.state, result.error.kind, result.tool_calls) == ("failed", "overloaded", [])


def test_every_candidate_needs_its_own_stop():
    first, second = chunk("a", finish="STOP"), chunk("b", index=1)
    assert result_of(stream(first, second)).state == "disconnected"
    result = result_of(stream(second, first, chunk(finish="MAX_TOKENS", index=1)))
    assert (result.text, result.choice(1).text, result.choice(1).stop_reason) == (
        "a",
        "b",
        "length",
    )


def test_snake_case_and_nulls_are_read():
    part = {"function_call": {"name": "f", "args": {"a_b": None}, "id": None}, "text": None}
    candidate = {"content": {"parts": [part | {"thought_signature": SIGNATURE}]}}
    counts = {"prompt_token_count": 3, "tool_use_prompt_token_count": 1, "thoughts_token_count": 2}
    whole = {"candidates": [candidate | {"finish_reason": "STOP"}], "usage_metadata": counts}
    result = result_of(stream(whole))
    assert calls_of(result) == [("f", {"a_b": None})]
    assert result.tool_calls[0].opaque == {"thoughtSignature": SIGNATURE}
    assert (result.usage.input_tokens, result.usage.output_tokens, result.losses) == (4, 2, ())


def test_equal_calls_without_ids_are_both_kept():
    result = result_of(stream(chunk(call(), call(), finish="STOP")))
    assert (len({each.id for each in result.tool_calls}), result.quirks) == (2, [])


def streamed(*values, closed=True):
    parts = [{"name": "f", "willContinue": True}]
    parts += [{"partialArgs": [{"jsonPath": p, **v}], "willContinue": True} for p, v in values]
    chunks = [chunk({"functionCall": part}) for part in parts + [{}] * closed]
    return stream(*chunks, chunk("", finish="STOP"))


def text(value):
    return {"stringValue": value}


def test_streamed_arguments_are_joined_and_leave_as_they_come():
    body = streamed(
        *(("$.a[0].b", text('x"')), ("$.a[0].b", text("\ny")), ("$.a[1][0]", {"numberValue": 0})),
        *(("$['c.\\'d']", {"boolValue": False}), ("$.e-f.g", {"nullValue": None})),
    )
    wanted = {"a": [{"b": 'x"\ny'}, [0]], "c.'d": False, "e-f": {"g": None}}
    assert calls_of(result_of(body)) == [("f", wanted)]
    events = deltawire.Decoder("gemini").feed(b"".join(frames(body)[:2]))
    assert events[-1].text == '{"a":[{"b":"x\\"'
    assert calls_of(result_of(streamed())) == [("f", {})]


@pytest.mark.parametrize(
    "body",
    [
        streamed(("$.a", text("x")), closed=False),
        streamed(("$.a", text("x")), ("$.b", text("y")), ("$.a", text("z")), ("$.c", text(""))),
        streamed(("$.a[1]", text("x"))),
        streamed(("$.a[0]", text("x")), ("$.a.b", text("y"))),
        streamed(("$.a", text("x")), ("$.a.b", text("y"))),
        streamed(("$.a", {})),
        streamed(("$..a", text("x"))),
    ],
    ids=["unclosed", "revisited", "skipped", "mixed", "deeper", "no value", "no place"],
)
def test_streamed_arguments_that_do_not_add_up_drop_their_call(body):
    result = result_of(body)
    assert (result.tool_calls, len(result.dropped_calls)) == ([], 1)


def test_grounding_is_a_native_part_that_leaves_the_text_whole():
    grounding = {"webSearchQueries": ["q"], "groundingChunks": [{"web": {"uri": "https://a.b"}}]}
    result = result_of(stream(chunk("a", groundingMetadata=grounding), chunk("b", finish="STOP")))
    assert [(p.raw_kind, p.text, p.native) for p in result.parts] == [
        ("text", "ab", None),
        ("groundingMetadata", "", {"groundingMetadata": grounding}),
    ]


@pytest.mark.parametrize("protocol", ["gemini", "vertex"])
def test_frames_with_a_running_usage_bypass_python(protocol, monkeypatch):
    read, original = [], GeminiDecoder.read
    monkeypatch.setattr(GeminiDecoder, "read", lambda *given: read.append(1) or original(*given))
    result = decode("gemini", turn(protocol, deltas=300))[1]
    assert (len(read), result.usage.output_tokens) == (2, 300 + 185)


@pytest.mark.parametrize("word", ["BLOCK_REASON_UNSPECIFIED", "BLOCKED_REASON_UNSPECIFIED"])
def test_an_unset_reason_blocks_nothing(word):
    body = stream(chunk(call(), finish="STOP") | {"promptFeedback": {"blockReason": word}})
    assert calls_of(result_of(body)) == [("f", {})]


@pytest.mark.parametrize(("last", "calls"), [("$.a", [("f", {"a": "x"})]), ("$.b", [])])
def test_a_piece_without_a_value_can_only_end_a_string(last, calls):
    opening = {"jsonPath": "$.a", "stringValue": "x", "willContinue": True}
    body = stream(
        chunk({"functionCall": {"name": "f", "partialArgs": [opening], "willContinue": True}}),
        chunk({"functionCall": {"partialArgs": [{"jsonPath": last}]}}, finish="STOP"),
    )
    assert calls_of(result_of(body)) == calls


@pytest.mark.parametrize("widest", ["\x7f", "\xff", "\u0100", "\u0800", "\uffff", "\U0010ffff"])
def test_a_sentence_in_each_frame_is_read_in_any_script(widest):
    rng = random.Random(1)
    letters = ["a", "plain words", '"', "\n", widest, min(widest, "é"), min(widest, "語")]
    texts = ["".join(rng.choices(letters, k=rng.randrange(20, 400))) for _ in range(60)]
    decoder = deltawire.Decoder("gemini")
    for escaped in (True, False):
        for text in texts:
            frame = f"data: {json.dumps(chunk(text), ensure_ascii=escaped)}\r\n\r\n"
            # Strings of unequal widths are never equal, so this checks the width too.
            assert decoder.feed(frame.encode())[-1].text == text


def test_work_that_google_cancels_may_be_tried_again():
    error = {"code": 499, "message": "The operation was cancelled.", "status": "CANCELLED"}
    found = decode("gemini", stream(chunk("a"), {"error": error}))[1].error
    assert (found.kind, found.retryable) == ("server", True)
