"""Resting, the wait for the first output, weights, and what says where a request went."""

import json
from collections import Counter

import pytest

import deltawire
from deltawire import Upstream
from deltawire._base.errors import ConfigError, Interrupted
from deltawire._exchange.balance import MAX_RESTS, by_weight
from deltawire._exchange.exchange import Exchange
from deltawire._exchange.packing import MAX_KEPT_BYTES
from deltawire._exchange.routing import Route, Routing
from deltawire._exchange.steps import Phase
from deltawire._protocols.common.recognition import conversation_marks
from tests.support import chunk, decode, sse, translate
from tests.support.driver import begin, reply, sent, upstreams
from tests.support.harness import PAIRS, question, says, up_to

BUSY = {"error": {"message": "busy"}}
PARENT = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"


def routed(*protocols, **settings):
    return Routing([Route("*", upstreams(*protocols or ("chat", "chat")))], **settings)


def start(routing, client="chat", headers=None, **fields):
    exchange = Exchange(routing, client, 0, headers or {})
    exchange.receive_request(json.dumps(question(client, **fields)).encode(), False, 0)
    return exchange


def host(request):
    return int(request.url.removeprefix("http://host")[0])


def first_choice(routing, now=0, **fields):
    return host(start(routing, **fields).next_request(now))


def error(message, **fields):
    return {"error": {"message": message, **fields}}


# Resting.


@pytest.mark.parametrize(
    ("status", "body", "headers", "seconds"),
    [
        (503, BUSY, {}, 30),
        (429, BUSY, {"retry-after": "7"}, 7),
        (429, BUSY, {"retry-after-ms": "1500"}, 1.5),
        (429, BUSY, {"retry-after": "86400"}, 300),
        (429, error("no money", code="insufficient_quota"), {}, 30),
        (401, error("bad key"), {}, 30),
        (404, error("The model `m` does not exist"), {}, 30),
        (404, b"<html><title>No tunnel</title>", {}, 30),
        (429, error("slow down", details=[{"retryDelay": "48s"}]), {}, 48),
        (200, b'data: {"error": {"type": "overloaded_error"}}\n\n', {}, 30),
        (200, says("chat", "hi"), {"retry-after": "4"}, 4),
    ],
)
def test_an_upstream_rests_for_the_time_that_it_names(status, body, headers, seconds):
    routing = routed()
    reply(start(routing), body, status, headers)
    assert [first_choice(routing, now) for now in (seconds - 0.1, seconds)] == [1, 0]


def about(topic):
    return {"messages": [{"role": "user", "content": topic}]}


EMPTY = sse(chunk({"role": "assistant"}), chunk({}, "stop"), b"[DONE]")


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (500, error("Failed to parse tool call arguments as JSON")),
        (502, b"<html><title>Bad Gateway</title>"),
        (403, error("Forbidden")),
        (200, b""),
        (200, b"".join(up_to(says("chat", "half", "rest"), "half")[0])),
        (200, EMPTY),
    ],
)
@pytest.mark.parametrize("padding", [0, MAX_KEPT_BYTES])
def test_a_failure_that_a_request_may_cause_rests_only_after_two_conversations(
    status, body, padding
):
    routing = routed(corrections=False)

    def ask(topic, *answer):
        reply(start(routing, **about(topic + "." * padding)), *answer)
        return first_choice(routing)

    assert [ask("one", body, status) for _ in range(3)] == [0, 0, 0]
    assert [ask("fine", says("chat", "hi")), ask("two", body, status)] == [0, 0]
    assert ask("three", body, status) == 1
    assert first_choice(routing, 30) == 0


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (400, error("bad field")),
        (400, error("Cannot read my invalid API key, since it is odd")),
        (402, error("This request requires more credits. You can only afford 12 tokens")),
        (403, error("Multimodal is not enabled for your organization and model")),
        (404, error("This model does not support image input")),
        (400, error("This model's maximum context length is 8192 tokens")),
        (429, error("Request too large for m on tokens per min")),
        (404, error("Item with id 'rs_1' not found")),
        (403, error("Your input was flagged")),
        (500, error("System message must be at the beginning.")),
    ],
)
@pytest.mark.parametrize("corrections", [True, False])
def test_a_fault_of_the_request_rests_nothing(status, body, corrections):
    routing = routed(corrections=corrections)
    for key in ("one", "two"):
        reply(start(routing, prompt_cache_key=key, **about("my invalid API key")), body, status)
    assert first_choice(routing) == 0


@pytest.mark.parametrize("stream", [True, False])
def test_a_failed_filter_rests_nothing(stream):
    routing = routed(filters=[deltawire.Redact("hi", lambda found: 1 / 0)])
    reply(exchange := start(routing, stream=stream), says("chat", "hi"))
    assert (exchange.record.error.code, first_choice(routing)) == ("filter_failed", 0)


@pytest.mark.parametrize(
    "end",
    [
        lambda exchange: exchange.abandon(deltawire.read_error(b"", 499)),
        lambda exchange: exchange.interrupt(Interrupted("shutdown", "going down"), 1),
        lambda exchange: exchange.tick(600),  # as when the client has stopped reading
    ],
)
def test_an_end_on_this_side_rests_nothing(end):
    exchange = start(routing := routed())
    exchange.next_request(0)
    exchange.receive_head(200, {}, 0)
    exchange.receive(b"".join(up_to(says("chat", "half", "rest"), "half")[0]), 0)
    end(exchange)
    assert (exchange.phase, first_choice(routing, 1)) == (Phase.DONE, 0)


@pytest.mark.parametrize("status", [403, 404, 429, 500])
def test_an_answer_rests_an_upstream_only_for_that_model(status):
    routing = routed()
    for topic in ("one", "two")[: 2 if status in (403, 500) else 1]:
        reply(start(routing, model="odd", **about(topic)), error("no such model"), status)
    assert [first_choice(routing, model=name) for name in ("odd", "m")] == [1, 0]


def test_an_upstream_that_cannot_be_reached_rests_for_every_model():
    exchange = start(routing := routed(), model="other")
    exchange.next_request(0)
    exchange.receive_end(0, ConnectionRefusedError(), sent=False)
    assert first_choice(routing) == 1


def test_when_all_rest_the_soonest_is_tried_and_success_ends_its_rest():
    exchange = start(routing := routed())
    reply(exchange, BUSY, 429, {"retry-after": "60"})
    reply(exchange, BUSY, 429, {"retry-after": "20"})
    exchange = start(routing)
    assert host(reply(exchange, BUSY, 429, {"retry-after": "100"}, now=1)) == 1
    assert host(reply(exchange, says("chat", "hi"), now=1)) == 0
    assert routing.resting.left(routing.routes[0].upstreams[0], "m", 2) == 0


def test_a_stream_from_before_the_failure_does_not_end_the_rest():
    earlier = start(routing := routed())
    earlier.next_request(0)
    reply(start(routing), BUSY, 429, now=1)
    earlier.receive_head(200, {}, 2)
    earlier.receive(says("chat", "hi"), 2)
    assert first_choice(routing, 3) == 1


def test_a_handle_stays_with_its_resting_issuer_and_reasoning_moves_on():
    routing = routed("responses", "responses")
    reply(first := start(routing, "responses", stream=False), says("responses", "a", signature="s"))
    response = json.loads(sent(first)[1])
    reply(start(routing, "responses"), BUSY, 503)
    assert first_choice(routing, client="responses", previous_response_id=response["id"]) == 0
    assert first_choice(routing, client="responses", conversation="conv_1") == 0
    history = [{"role": "user", "content": "q"}, *response["output"]]
    assert first_choice(routing, client="responses", input=history) == 1


def test_rests_can_be_turned_off_are_bounded_and_outlive_a_reload():
    reply(start(off := routed(max_rest=0)), BUSY, 429, {"retry-after": "9"})
    assert first_choice(off) == 0
    old, new = routed(), routed()
    for number in range(MAX_RESTS + 5):
        old.resting.begin(old.routes[0].upstreams[0], str(number), 0, 9)
    reply(start(old), BUSY, 503)
    new.inherit(old)
    assert (first_choice(new), len(new.resting._rests)) == (1, MAX_RESTS)


# Empty replies.


def answered(exchange, protocol, chat_stream, is_streamed):
    """Answer frame by frame with what a Chat stream says, in the upstream's protocol."""
    exchange.next_request(0)
    exchange.receive_head(200, {}, 0)
    if is_streamed:
        frames = translate("chat", protocol, chat_stream)[0].split(b"\n\n")
        pieces = [frame + b"\n\n" for frame in frames if frame]
    else:
        pieces = [deltawire.translate_response(chat_stream, "chat", protocol).content]
    for piece in pieces:
        if exchange.is_connected:
            exchange.receive(piece, 0)
    if exchange.is_connected:
        exchange.receive_end(0)


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(("client", "upstream"), PAIRS)
def test_an_empty_reply_fails_unless_its_upstream_is_the_last(client, upstream, stream):
    exchange = start(routed(upstream, upstream), client, stream=stream)
    answered(exchange, upstream, EMPTY, stream)
    assert (exchange.phase, sent(exchange)) == (Phase.READY, (None, b""))
    assert exchange.record.passed_over[0]["error_code"] == "empty_reply"
    answered(exchange, upstream, EMPTY, stream)
    head, body = sent(exchange)
    assert (head.status, decode(client, body)[1].state) == (200, "completed")


@pytest.mark.parametrize(
    ("frames", "settings"),
    [
        ([chunk({}, "content_filter")], {}),
        ([chunk({}, "length")], {}),
        ([chunk({}, "stop") | {"usage": {"prompt_tokens": 5, "completion_tokens": 1}}], {}),
        ([chunk({"content": "hi"}, "stop")], {"filters": [deltawire.Redact("hi", "")]}),
    ],
)
@pytest.mark.parametrize("stream", [True, False])
def test_a_reply_that_is_empty_for_a_reason_is_the_answer(frames, settings, stream):
    exchange = start(routed(**settings), stream=stream)
    answered(exchange, "chat", sse(*frames, b"[DONE]"), stream)
    assert (sent(exchange)[0].status, exchange.record.passed_over) == (200, [])


@pytest.mark.parametrize("stream", [True, False])
def test_an_empty_reply_passes_if_no_fallback_can_take_the_request(stream):
    exchange = start(routed("chat", "responses"), stream=stream, stop=["x"])
    for _ in range(2):
        answered(exchange, "chat", EMPTY, stream)
    assert (sent(exchange)[0].status, exchange.record.error) == (200, None)


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (404, error("Item with id 'model' not found.")),
        (400, error("model not found is not a valid role")),
        (200, sse(error("Unknown tool overloaded"))),
    ],
)
def test_words_that_a_client_chose_rest_an_upstream_for_no_other(status, body):
    routing = routed()
    exchange = start(routing)
    exchange.owner = "a"
    reply(exchange, body, status)
    assert first_choice(routing) == 0


def test_one_clients_bad_conversations_rest_an_upstream_for_it_alone():
    routing = routed()

    def ask(owner, topic):
        exchange = start(routing, **about(topic))
        exchange.owner = owner
        return host(reply(exchange, error("Oops"), 500))

    assert [ask("a", topic) for topic in ("one", "two", "three")] == [0, 0, 1]
    assert first_choice(routing) == 0
    assert (ask("b", "four"), first_choice(routing)) == (0, 1)


def test_an_empty_reply_to_a_request_with_a_hosted_tool_is_not_asked_again():
    tools = [{"type": "mcp", "server_label": "a", "server_url": "https://a.test"}]
    exchange = start(routed("responses", "responses"), "responses", tools=tools)
    answered(exchange, "responses", EMPTY, True)
    assert (sent(exchange)[0].status, exchange.record.passed_over) == (200, [])


def test_an_opening_waits_for_output_only_until_a_heartbeat_is_due():
    rest = opened(exchange := start(routed("messages", "messages"), "messages"), "messages")
    assert sent(exchange) == (None, b"")
    exchange.tick(15)
    head, opening = sent(exchange)
    assert head.status == 200 and opening.startswith(b"event: message_start")
    exchange.receive(b"".join(rest), 16)
    assert decode("messages", opening + sent(exchange)[1])[1].text == "word"


# The first output.


def opened(exchange, protocol, now=0):
    """Answer with all that comes ahead of the text. Return the other frames."""
    exchange.next_request(now)
    exchange.receive_head(200, {}, now)
    opening, rest = up_to(says(protocol, "word"), "word")
    for frame in (*opening[:-1], b": ping\n\n"):
        exchange.receive(frame, now)
    return [opening[-1], *rest]


@pytest.mark.parametrize(("client", "upstream"), PAIRS)
def test_an_opening_is_no_output_and_the_client_sees_none_of_it(client, upstream):
    routing = routed(upstream, upstream, first_output_timeout=20)
    opened(exchange := start(routing, client), upstream)
    exchange.tick(15)
    assert exchange.due == 20
    exchange.tick(20)
    assert (exchange.phase, sent(exchange)) == (Phase.READY, (None, b""))
    rest = opened(exchange, upstream, 20)
    exchange.tick(100)  # The last one is waited for.
    exchange.receive(b"".join(rest), 100)
    head, body = sent(exchange)
    assert decode(client, body)[1].text == "word"
    assert head.headers["x-deltawire-upstream"] == "host1.test:80"
    assert exchange.record.passed_over[0]["error_code"] == "first_output_timeout"
    # A long prompt is slow too, so it takes a second conversation to rest the upstream.
    opened(other := start(routing, **about("other")), upstream, 20)
    other.tick(40)
    assert (other.record.upstream.label, first_choice(routing, 41)) == ("host0.test:80", 1)


@pytest.mark.parametrize("filters", [[], [deltawire.Redact("word[a-z ]*x", "")]])
@pytest.mark.parametrize(("client", "upstream"), PAIRS)
def test_output_in_time_ends_the_wait(client, upstream, filters):
    exchange = start(routed(upstream, upstream, first_output_timeout=5, filters=filters), client)
    first, *rest = opened(exchange, upstream)
    exchange.receive(first, 4)
    exchange.tick(6)
    exchange.receive(b"".join(rest), 7)
    result = decode(client, sent(exchange)[1])[1]
    assert (result.state, result.text, result.quirks) == ("completed", "word", [])


@pytest.mark.parametrize("fields", [{"stream": False}, {"tools": [{"type": "web_search"}]}])
def test_a_whole_reply_and_a_hosted_tool_are_waited_for(fields):
    routing = routed("responses", "responses", first_output_timeout=5)
    (exchange := start(routing, "responses", **fields)).next_request(0)
    exchange.tick(100)
    assert exchange.phase is Phase.SENT


def test_a_resting_spare_is_not_worth_leaving_for():
    exchange = start(routing := routed(first_output_timeout=5))
    routing.resting.begin(routing.routes[0].upstreams[1], None, 0, 60)
    exchange.next_request(0)
    exchange.tick(10)
    assert exchange.phase is Phase.SENT


def test_the_slow_upstream_is_asked_again_if_no_spare_can_take_the_request():
    exchange = start(routed("chat", "messages", first_output_timeout=5), n=2)
    exchange.next_request(0)
    exchange.tick(5)
    assert host(exchange.next_request(5)) == 0
    exchange.tick(100)
    assert exchange.phase is Phase.SENT


def test_an_upstream_has_its_own_wait_and_the_total_still_holds():
    listed = upstreams("chat", "chat", "chat", first_output_timeout=8)
    exchange = begin("chat", listed, first_output_timeout=1, total_timeout=10)
    for now, due in ((0, 8), (8, 10)):
        exchange.next_request(now)
        assert exchange.due == due
        exchange.tick(due)
    assert exchange.record.error.code == "total_timeout"


# Weights.


def weighted(*weights, protocol="chat"):
    return [Upstream(f"http://host{n}.test", protocol, weight=w) for n, w in enumerate(weights)]


def agent_request(task):
    shared = {"role": "user", "content": "the project's notes " * 1000}
    return {
        "messages": [
            {"role": "system", "content": "s"},
            shared,
            *question("chat", task)["messages"],
        ]
    }


def test_conversations_spread_by_weight_and_spares_keep_their_order():
    listed = weighted(None, 3, 1, None)
    orders = [by_weight(listed, agent_request(f"task {n}"), "chat") for n in range(2000)]
    assert 1420 < Counter(order[0].weight for order in orders)[3] < 1580
    assert all(order[2:] == [listed[0], listed[3]] for order in orders)


def test_every_process_makes_the_same_choice():
    routing = Routing([Route("*", weighted(1, 1, 1))])
    assert (
        "".join(str(first_choice(routing, text=f"task {n}")) for n in range(12)) == "101211020022"
    )


def test_an_added_upstream_takes_only_its_own_share():
    two, three = weighted(1, 1), weighted(1, 1, 1)
    for body in (agent_request(str(n)) for n in range(100)):
        assert by_weight(three, body, "chat")[0] in (by_weight(two, body, "chat")[0], three[2])


def test_a_conversation_is_known_by_what_does_not_change():
    marked = [{"type": "text", "text": "task", "cache_control": {"type": "ephemeral"}}]
    later = [{"role": "assistant", "content": "a"}, {"role": "user", "content": marked}]
    bodies = [
        {"system": "at noon", "messages": [{"role": "user", "content": marked}]},
        {"system": "at one", "messages": [{"role": "user", "content": "task"}, *later]},
        {"input": "task"},
        {"input": [{"role": "user", "content": "task"}, {"type": "reasoning"}, *later]},
    ]
    assert len({tuple(conversation_marks(body)) for body in bodies}) == 1
    keyed = [{"prompt_cache_key": "k", "input": text} for text in "ab"]
    assert conversation_marks(keyed[0]) == conversation_marks(keyed[1])


def test_images_tell_conversations_apart_and_a_large_opening_is_sampled():
    def marks(url, count=1):
        blocks = [{"type": "image_url", "image_url": {"url": url}}] * count
        return conversation_marks({"messages": [{"role": "user", "content": blocks}] * count})

    assert marks("a") != marks("b")
    assert sum(map(len, marks("x" * 1_000_000, 1000))) < 70_000


@pytest.mark.parametrize("entries", [None, 3, [3], [{"role": "user"}], "\ud800"])
def test_any_body_can_be_weighed(entries):
    assert len(by_weight(weighted(1, 1), {"messages": entries, "prompt_cache_key": 3}, "chat")) == 2


def test_signed_reasoning_outweighs_the_weights():
    routing = Routing([Route("*", weighted(1, 1, protocol="messages"))])
    first = start(routing, "messages", stream=False)
    issuer = host(reply(first, says("messages", "a", signature="s")))
    answer = {"role": "assistant", "content": json.loads(sent(first)[1])["content"]}
    for number in range(10):
        turn = {"role": "user", "content": str(number)}
        assert first_choice(routing, client="messages", messages=[turn, answer, turn]) == issuer


@pytest.mark.parametrize("weight", [0, -1, True, "1", float("nan")])
def test_a_weight_is_a_positive_number(weight):
    with pytest.raises(ConfigError, match="weight: expected a positive number"):
        weighted(weight)


# Where a request went.


@pytest.mark.parametrize(("status", "body"), [(200, says("chat", "hi")), (400, BUSY), (503, BUSY)])
@pytest.mark.parametrize(
    ("name", "shown"), [(None, "host.test:8000"), ("é\r\nx: 1", "%C3%A9%0D%0Ax:%201")]
)
def test_a_header_names_the_upstream(status, body, name, shown):
    upstream = Upstream("http://u:secret@host.test:8000/secret?key=secret", "chat", name=name)
    reply(exchange := begin("chat", [upstream], corrections=False), body, status)
    assert sent(exchange)[0].headers["x-deltawire-upstream"] == shown


@pytest.mark.parametrize(
    ("code", "request_id", "logged"),
    [
        ("model_not_found", "req_12ab", ["model_not_found", "req_12ab"]),
        ("patient_has_flu", "req_zebra77", ["(omitted)", "(omitted)"]),
        ("invalid_api_key", "0123456789abcdef", ["invalid_api_key", "[key]"]),
    ],
)
def test_the_log_says_why_an_upstream_was_passed_over(code, request_id, logged):
    listed = upstreams("chat", "chat", api_key="0123456789abcdef")
    exchange = begin("chat", listed, {"text": "zebra77"})
    reply(exchange, error("no", code=code), 404, {"x-request-id": request_id})
    reply(exchange, says("chat", "hi"))
    (entry,) = exchange.record.summary(0)["passed_over"]
    assert [entry["error_code"], entry["request_id"]] == logged


def test_a_model_is_no_quote_once_its_upstream_has_named_it_unprompted():
    def logged(listed, text, model):
        exchange = begin("chat", listed, {"text": text})
        reply(exchange, sse(chunk({"content": "hi"}, "stop", model=model)))
        return exchange.record.summary(0)["model"]

    listed = upstreams("chat")
    texts = ("zebra77", "zebra77", "hello", "zebra77")
    expected = ["(omitted)", "(omitted)", "zebra77", "zebra77"]
    assert [logged(listed, text, "zebra77") for text in texts] == expected
    assert logged(listed, "okapi88", "okapi88") == "(omitted)"
    assert logged(upstreams("chat"), "zebra77", "zebra77") == "(omitted)"


@pytest.mark.parametrize(("client", "upstream"), PAIRS)
def test_the_trace_goes_to_each_upstream(client, upstream):
    trace = {"traceparent": PARENT, "tracestate": "a=1,t@v=x y"}
    exchange = start(routed(upstream, upstream), client, trace)
    for _ in range(2):
        assert reply(exchange, BUSY, 503).headers.items() >= trace.items()


@pytest.mark.parametrize(
    ("parent", "state", "passed"),
    [
        (PARENT, "no pair", ["traceparent"]),
        (PARENT, "a=1\r\nb: 2", ["traceparent"]),
        (PARENT, ",".join(f"k{n}=1" for n in range(33)), ["traceparent"]),
        (f"01{PARENT[2:]}-more", "a=1 , ,b=2", ["traceparent", "tracestate"]),
        (f"{PARENT}-", "a=1", []),
        (f"{PARENT}\n", "a=1", []),
        (f"{PARENT},{PARENT}", "a=1", []),
        (f"ff{PARENT[2:]}", "a=1", []),
        (PARENT.upper(), "a=1", []),
        (f"00-{'0' * 32}{PARENT[35:]}", "a=1", []),
        (f"{PARENT[:36]}{'0' * 16}-01", "a=1", []),
    ],
)
def test_only_a_well_formed_trace_goes(parent, state, passed):
    exchange = start(routed(), headers={"traceparent": parent, "tracestate": state})
    assert [name for name in exchange.next_request(0).headers if "trace" in name] == passed
