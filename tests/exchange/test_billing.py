"""A summary says what the client got, and its attempts say what each upstream is owed."""

import json

import httpx
import pytest

import deltawire
from deltawire import Usage
from deltawire._exchange.answers import rejection
from deltawire.gateway._metrics import Metrics
from deltawire.tools import Toolbox, ToolLoop
from tests import support
from tests.support import chat, chunk, decode, fragment, messages, sse, text_block, tool_block
from tests.support.driver import begin, reply, sent, upstreams
from tests.support.harness import calls, question, says

CEILING = "max_tokens is too large: 2000. This model supports at most 1024 completion tokens"
OPENING = support.frames(messages(usage={"input_tokens": 11}))[0]
OVERLOADED = OPENING + sse({"type": "error", "error": {"type": "overloaded_error"}})
EMPTY = chat(chunk(usage={"prompt_tokens": 13, "completion_tokens": 0}))


def outline(attempts):
    return [(a.upstream, a.status, a.state, a.error_code, a.usage.input_tokens) for a in attempts]


def after_every_failure():
    exchange = begin("chat", upstreams("chat", "messages", "messages", "chat", "chat", "chat"))
    exchange.next_request(0)
    exchange.receive_end(0, ConnectionRefusedError(), sent=False)
    reply(exchange, OVERLOADED)
    reply(exchange, OPENING)
    reply(exchange, EMPTY)
    reply(exchange, {"error": {"code": "server_error"}}, 500)
    reply(exchange, says("chat", "Hi"))
    return exchange


def test_every_attempt_is_listed_with_its_upstream_outcome_and_usage():
    summary = after_every_failure().record.as_summary(0)
    assert [(a.upstream, a.status, a.state, a.usage.input_tokens) for a in summary.attempts] == [
        ("host0.test:80", None, "failed", None),
        ("host1.test:80", 200, "failed", 11),
        ("host2.test:80", 200, "disconnected", 11),
        ("host3.test:80", 200, "completed", 13),
        ("host4.test:80", 500, "failed", None),
        ("host5.test:80", 200, "completed", 5),
    ]
    assert [a.error_kind is None for a in summary.attempts] == [False] * 5 + [True]
    assert summary.attempts[3].error_code == "empty_reply"
    assert {a.model for a in summary.attempts} == {"m"}
    assert (summary.state, summary.usage) == ("completed", Usage(40, 7))
    written = json.loads(json.dumps(summary.as_dict()))
    assert written["attempts"][1]["usage"]["input_tokens"] == 11


def test_the_log_and_the_metrics_count_each_attempt():
    record, metrics = after_every_failure().record, Metrics()
    line = json.loads(json.dumps(record.summary(0)))
    assert line["usage"]["input_tokens"] == 40
    counts = [attempt["usage"]["input_tokens"] for attempt in line["attempts"]]
    assert counts == [None, 11, 11, 13, None, 5]
    metrics.count(record, "/")
    rows = [row for row in metrics.render().decode().splitlines() if 'kind="input"' in row]
    assert [(row.split("host")[1][0], float(row.split()[-1])) for row in rows] == [
        ("1", 11),
        ("2", 11),
        ("3", 13),
        ("5", 5),
    ]


def test_a_last_attempt_that_failed_is_counted_once():
    exchange, metrics = begin("chat", upstreams("messages")), Metrics()
    reply(exchange, sse({"type": "error", "error": {"type": "api_error"}}))
    assert len(exchange.record.attempts()) == 1
    exchange = begin("chat", upstreams("messages", "messages"))
    reply(exchange, OVERLOADED)
    reply(exchange, OVERLOADED)
    record = exchange.record
    assert [a.usage.input_tokens for a in record.attempts()] == [11, 11]
    assert record.as_summary(0).usage.input_tokens == record.summary(0)["usage"]["input_tokens"]
    metrics.count(record, "/")
    rows = [row for row in metrics.render().decode().splitlines() if 'kind="input"' in row]
    assert [float(row.split()[-1]) for row in rows] == [11, 11]


def test_a_corrected_request_is_two_attempts():
    exchange = begin("chat", upstreams("chat"), {"max_tokens": 2000})
    reply(exchange, {"error": {"message": CEILING}}, 400)
    reply(exchange, says("chat", "Hi"))
    attempts = exchange.record.attempts()
    assert [(a.status, a.correction) for a in attempts] == [(400, None), (200, "output_ceiling")]


def test_a_stream_that_the_client_left_has_the_counts_that_had_come():
    exchange = begin("chat", upstreams("messages"))
    exchange.next_request(0)
    exchange.receive_head(200, {}, 0)
    exchange.receive(OPENING, 0)
    exchange.abandon(rejection(499, "client_left", "the client left").error)
    wanted = ("host0.test:80", 200, "disconnected", "client_left", 11)
    assert outline(exchange.record.attempts()) == [wanted]
    assert "attempts" not in exchange.record.summary(0)


def test_a_request_that_reached_no_upstream_has_no_attempt():
    exchange = begin("chat", upstreams("messages"), {"messages": 1})
    exchange.next_request(0)
    summary = exchange.record.as_summary(0)
    assert (summary.status, summary.attempts, summary.usage) == (400, (), Usage())


def test_an_attempts_labels_hold_neither_the_prompt_nor_the_key():
    key = "pelican0123456789"
    listed = upstreams("messages", "chat", api_key=key)
    exchange = begin("chat", listed, {"text": "I have walrusitis"})
    opening = OPENING.replace(b'"m1"', b'"walrusitis"').replace(b'"m"', b'"%b"' % key.encode())
    reply(exchange, opening, headers={"x-request-id": "walrusitis"})
    reply(exchange, says("chat", "Hi"))
    shown = f"{exchange.record.summary(0)} {exchange.record.attempts()}"
    assert len(exchange.record.attempts()) == 2
    assert "walrus" not in shown
    assert key not in shown


def test_a_wrapper_has_one_attempt():
    request = httpx.Request("POST", "https://llm.example/v1/messages?key=secret")
    chunks = deltawire.tap(httpx.Response(200, content=OPENING, request=request))
    with pytest.raises(deltawire.StreamDisconnected), chunks:
        list(chunks)
    (attempt,) = chunks.summary.attempts
    assert (attempt.upstream, attempt.state) == ("llm.example:443", "disconnected")
    assert attempt.usage == chunks.summary.usage == Usage(11)


def test_a_tool_loop_adds_up_every_attempt_of_every_turn():
    box = Toolbox()

    def now() -> int:
        """Tell the time."""
        return 12

    box.add(now, read_only=True)
    answers = [
        httpx.Response(400, json={"error": {"message": CEILING}}),
        httpx.Response(200, content=OPENING, headers={"retry-after": "0"}),
        httpx.Response(200, content=messages(*tool_block(0, "t", "now", "{}"), stop="tool_use")),
        httpx.Response(200, content=says("messages", "Noon")),
    ]
    client = httpx.Client(transport=httpx.MockTransport(lambda request: answers.pop(0)))
    loop = ToolLoop(box, "messages", "http://host.test", client=client, max_retry_wait=0)
    transcript = loop.run(question("messages"), scope="s")
    states = [attempt.state for attempt in transcript.attempts]
    assert states == ["failed", "disconnected", "completed", "completed"]
    assert transcript.usage == Usage(21, 14)


# What the client got.

BROKEN_CALL = chat(fragment('{"pa', id="c", name="rm"), chunk(usage={"prompt_tokens": 9}))
CALL = tool_block(0, "t", "rm", "{}")


@pytest.mark.parametrize(
    ("source", "stream", "wanted"),
    [
        ("chat", BROKEN_CALL, ("failed", "broken_tool_call", None, 0, 1)),
        (
            "messages",
            messages(*text_block(0, "Hi"), stop="pause_turn"),
            ("completed", None, "length", 0, 0),
        ),
        (
            "messages",
            messages(*CALL, stop="pause_turn"),
            ("failed", "broken_tool_call", None, 0, 1),
        ),
        ("messages", messages(*CALL, stop="refusal"), ("completed", None, "content_filter", 0, 1)),
    ],
    ids=["broken call", "pause", "call before a pause", "revoked call"],
)
@pytest.mark.parametrize("is_streamed", [True, False])
def test_a_summary_has_the_clients_ending_and_the_upstreams_bill(
    source, stream, wanted, is_streamed
):
    exchange = begin("responses", upstreams(source), {"stream": is_streamed})
    reply(exchange, stream)
    sent(exchange)
    whole = deltawire.translate_response(stream, source, "responses")
    translation = support.translate(source, "responses", stream)[1] if is_streamed else whole
    for summary in (
        exchange.record.as_summary(0),
        deltawire.summarize(translation),
        deltawire.summarize(translation.result),
    ):
        ending = summary.state, summary.error_code, summary.stop_reason
        assert (*ending, summary.tool_calls, summary.dropped_calls) == wanted
        (attempt,) = summary.attempts
        assert (attempt.state, attempt.usage) == ("completed", decode(source, stream)[1].usage)
    assert [loss.code for loss in deltawire.summarize(translation).losses] == [
        loss.code for loss in translation.losses
    ]


def test_a_transports_error_has_the_clients_ending():
    server = httpx.MockTransport(lambda _: httpx.Response(200, content=iter(frames)))
    frames = [sse(chunk({"content": "Hi"})), BROKEN_CALL]
    transport = deltawire.Transport(*upstreams("chat"), transport=server)
    with httpx.Client(transport=transport) as client, pytest.raises(httpx.ReadError) as caught:
        client.post("http://sdk.test/v1/messages", json=question("messages"))
    cause = caught.value.__cause__
    assert (type(cause), cause.error.code) == (deltawire.StreamFailed, "broken_tool_call")


def test_a_call_that_a_filter_refused_is_not_counted_as_given():
    stream, refuse = calls("chat", "rm", {"path": "/"}), deltawire.CheckCalls(lambda call: False)
    output, translator = support.translate("chat", "messages", stream, filters=[refuse])
    summary = deltawire.summarize(translator)
    assert (summary.tool_calls, summary.usage) == (0, Usage(5, 7))
    assert summary.stop_reason == decode("messages", output)[1].stop_reason


def ending_of(summary):
    return summary.state == "completed", summary.stop_reason, summary.tool_calls


@support.each_stream
def test_a_translators_summary_agrees_with_what_its_client_reads(path):
    source, stream = path.parent.name, path.read_bytes()
    for target in (*support.PROTOCOLS, "gemini"):
        output, translator = support.translate(source, target, stream)
        got = decode(target, output)[1]
        # A Gemini client is sent only whole calls, and runs them whatever the stop.
        given = got.tool_calls + (got.dropped_calls if target == "gemini" else [])
        is_whole = got.state == "completed"
        wanted = is_whole, got.stop_reason, len(given) if is_whole else 0
        assert ending_of(deltawire.summarize(translator)) == wanted, target
