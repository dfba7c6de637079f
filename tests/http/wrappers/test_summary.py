import json
import logging
import time

import httpx
import pytest

import deltawire
from tests.http.wrappers.turns import CALL_START, DONE, FRAMES, TEXT, WHOLE, chunk
from tests.support import decode, sse

KEY = "sk-" + "a1B2" * 8


def summary_of(body, status=200, url="https://llm.example/v1/chat/completions", **headers):
    request, summaries = httpx.Request("POST", url), []
    response = httpx.Response(status, headers=headers, content=iter([body]), request=request)
    try:
        deltawire.collect(response, "chat", on_summary=summaries.append)
    except deltawire.StreamError as error:
        assert KEY not in str(error)
    [summary] = summaries
    return summary


def everything_in(summary):
    return f"{summary} {json.dumps(summary.as_dict())} {json.dumps(summary.attributes())}"


def test_attributes_of_a_completed_stream():
    attributes = summary_of(WHOLE, **{"X-Request-Id": "req_1"}).attributes()
    assert attributes.pop("gen_ai.response.time_to_first_chunk") > 0
    assert attributes == {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.stream": True,
        "gen_ai.response.id": "chatcmpl-1",
        "gen_ai.response.model": "demo",
        "gen_ai.response.finish_reasons": ("tool_calls",),
        "gen_ai.usage.input_tokens": 12,
        "gen_ai.usage.output_tokens": 5,
        "http.response.status_code": 200,
        "server.address": "llm.example",
        "url.full": "https://llm.example/v1/chat/completions",
        "deltawire.protocol": "chat",
        "deltawire.state": "completed",
        "deltawire.request_id": "req_1",
        "deltawire.tool_calls": 1,
        "deltawire.dropped_calls": 0,
    }


def test_a_cut_stream_has_an_error_and_no_finish_reason():
    attributes = summary_of(TEXT + CALL_START).attributes()
    assert (attributes["error.type"], attributes["deltawire.dropped_calls"]) == ("disconnected", 1)
    assert "gen_ai.response.finish_reasons" not in attributes


def test_no_output_argument_or_native_usage_is_in_it():
    usage = sse({"choices": [], "usage": {"completion_tokens": 5, "echo": "Swordfish"}})
    summary = summary_of(b"".join(FRAMES[:-1]) + usage + DONE)
    assert summary.usage.native is None
    for private in ("Grüße", "Gr\\u00fc", "A-17", "Swordfish"):
        assert private not in everything_in(summary)


def test_an_error_that_quotes_the_request_stays_out_of_it():
    quote = f"cannot answer my secret question with {KEY}"
    error = {"message": quote, "type": quote, "code": KEY}
    summary = summary_of(json.dumps({"error": error}).encode(), 400)
    assert (summary.status, summary.error_kind) == (400, "invalid_request")
    assert "secret" not in everything_in(summary)
    assert KEY not in everything_in(summary)


@pytest.mark.parametrize(
    ("url", "endpoint"),
    [
        (
            "https://me:hunter2@llm.example:8443/v1?key=hunter2#hunter2",
            "https://llm.example:8443/v1",
        ),
        ("https://me:p@hunter2@llm.example/v1;key=hunter2", "https://llm.example/v1"),
        ("me:hunter2@llm.example/v1?next=https://hunter2", "//llm.example/v1"),
        (f"http://[::1]/{KEY}/v1", "http://[::1]/(key)/v1"),
        ("/v1/messages?key=hunter2", "/v1/messages"),
        ("http://me:hunter2/x@llm.example/v1", None),
        ("http://[broken?key=hunter2", None),
    ],
)
def test_the_endpoint_holds_no_secret(url, endpoint):
    summary = deltawire.summarize(decode("chat", WHOLE)[1], endpoint=url)
    assert summary.endpoint == endpoint
    assert "hunter2" not in everything_in(summary)


@pytest.mark.parametrize(
    "name",
    [
        "a\r\nb\u2028\x1b[2J\ud800",
        "c" * 10_000,
        "我的病历请保密",
        "мой_пароль",
        "two words",
        "ann@mail.example",
    ],
    ids=range(6),
)
def test_a_name_that_could_quote_the_prompt_is_omitted(name):
    body = sse({"id": name, "model": name, "choices": [{"delta": {"content": "x"}}]})
    body += b"data: " + json.dumps({"type": name}).encode() + b"\n\n"
    summary = summary_of(body + sse({"error": {"type": name, "code": name}}))
    names = [summary.model, summary.response_id, summary.error_type, summary.error_code]
    for text in [*names, *summary.unknown_events]:
        assert text == "(omitted)"
    assert len(summary.unknown_events) == 1


@pytest.mark.parametrize("quote", ["patient_has_hiv", "invalid:swordfish-plan", "123-45-6789"])
def test_a_quote_that_is_spelt_like_a_code_is_omitted(quote):
    summary = summary_of(json.dumps({"error": {"type": quote, "code": quote}}).encode(), 400)
    assert (summary.error_type, summary.error_code) == ("(omitted)", "(omitted)")


@pytest.mark.parametrize("code", ["rate_limit_exceeded", "BadRequestError", "UNAVAILABLE", "1301"])
def test_real_codes_are_kept(code):
    assert summary_of(json.dumps({"error": {"code": code}}).encode(), 400).error_code == code


def test_words_are_no_request_id():
    assert summary_of(WHOLE, **{"x-request-id": "patient-has-hiv"}).request_id == "(omitted)"


def test_the_first_delta_is_timed_and_not_the_first_frame():
    def slow_start():
        yield chunk({"role": "assistant", "content": ""})
        time.sleep(0.02)
        yield TEXT
        time.sleep(0.02)
        yield WHOLE

    with deltawire.tap(slow_start(), started_at=time.monotonic() - 5) as chunks:
        next(chunks)
        assert chunks.summary.time_to_first_delta is None
        list(chunks)
    summary = chunks.summary
    assert 5.02 <= summary.time_to_first_delta <= summary.duration - 0.02
    assert summary == chunks.summary


def test_a_gateway_can_summarize_its_own_translator():
    translator = deltawire.Translator("chat", "messages")
    translator.feed(WHOLE)
    summary = deltawire.summarize(
        translator.result, status=200, headers={"Request-Id": "req_4"}, time_to_first_delta=0.25
    )
    assert (summary.state, summary.request_id) == ("completed", "req_4")
    assert (summary.usage.output_tokens, summary.time_to_first_delta) == (5, 0.25)


def test_each_unknown_event_type_is_logged_once_without_its_data(caplog):
    unknown = sse(*({"type": name, "text": "Swordfish"} for name in ["new", "new_event", "new"]))
    with caplog.at_level(logging.DEBUG, "deltawire"):
        assert summary_of(unknown + WHOLE).unknown_events == ("new", "new_event")
    assert caplog.record_tuples == [
        ("deltawire", logging.DEBUG, f"unknown event type in a chat stream: {name}")
        for name in ("new", "new_event")
    ]
