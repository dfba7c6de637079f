"""A refused request is corrected and sent again, and what is safe to share is remembered."""

import json

import pytest

import deltawire
from deltawire._exchange import lessons
from deltawire._exchange.corrections import MAX_RESENDS
from deltawire._exchange.mends import SYSTEM_ROLE
from deltawire._exchange.routing import Route, Routing
from deltawire._servers.rejections import read_window
from tests.support import PROTOCOLS, chat, chunk, sse
from tests.support.agent_clients import claude_code, codex
from tests.support.bodies import call, result
from tests.support.driver import judge, routing, run, sent, upstreams
from tests.support.servers.mocks import SERVERS
from tests.support.wordings import MESSAGES

CEILING = "Range of max_tokens should be [1, 8192]"
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}}
LIMITS = {"chat": "max_tokens", "messages": "max_tokens", "responses": "max_output_tokens"}


def refusing(message, condition, status=400):
    """A server that says `message` while the condition holds of the body."""
    return lambda body: (status, {"error": {"message": message}}) if condition(body) else None


def limit(body):
    return max(body.get(name, 0) for name in (*LIMITS.values(), "max_completion_tokens"))


OVER_CEILING = refusing(CEILING, lambda body: limit(body) > 8192)


def is_remembered(routes, **fields):
    """Whether a later request goes out changed, to a server that would take anything."""
    fresh = Routing(routes.routes)
    return run(routes, lambda _: None, **fields)[1] != run(fresh, lambda _: None, **fields)[1]


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("target", PROTOCOLS)
@pytest.mark.parametrize("client", PROTOCOLS)
def test_a_ceiling_is_corrected_reported_and_remembered(client, target, stream):
    routes, fields = routing(target), {LIMITS[client]: 64000, "stream": stream}
    exchange, bodies = run(routes, OVER_CEILING, client, **fields)
    head = sent(exchange)[0]
    assert (head.status, [*map(limit, bodies)]) == (200, [64000, 8192])
    assert "corrected=1" in head.headers["x-deltawire-losses"]
    assert exchange.record.summary(0)["corrections"] == ["output_ceiling"]
    later, bodies = run(routes, OVER_CEILING, client, **fields)
    assert [*map(limit, bodies)] == [8192]
    assert later.record.request_losses
    assert len(run(routes, OVER_CEILING, client, **fields, model="other")[1]) == 2
    assert len(run(routes, OVER_CEILING, client, **fields, now=lessons.LIFETIME)[1]) == 2


@pytest.mark.parametrize("message", MESSAGES["window_remainder"])
@pytest.mark.parametrize("target", ["chat", "messages"])
def test_the_remainder_is_for_one_request(message, target):
    routes, window = routing(target), read_window(message)
    server = refusing(message, lambda body: limit(body) == window.asked)
    exchange, (_, second) = run(routes, server, "messages", max_tokens=window.asked)
    assert exchange.record.status == 200
    assert limit(second) < window.size - window.prompt
    assert bool(limit(second)) == (window.is_exact or target == "messages")
    assert not is_remembered(routes, client="messages", max_tokens=window.asked)


@pytest.mark.parametrize("message", MESSAGES["window_remainder"])
def test_the_counts_are_read_in_their_places(message):
    window = read_window(message)
    assert window.prompt < window.size <= window.prompt + window.asked


@pytest.mark.parametrize("client", PROTOCOLS)
@pytest.mark.parametrize("most", [500, 2000, 64000])
def test_a_thinking_budget_follows_a_lowered_limit(client, most):
    mock = SERVERS["anthropic"].with_model()
    ceiling = refusing(CEILING.replace("8192", str(most)), lambda body: limit(body) > most)
    fields = {
        "chat": {"reasoning_effort": "max"},
        "responses": {"reasoning": {"effort": "max"}},
        "messages": {"thinking": {"type": "adaptive"}},
    }[client] | {LIMITS[client]: 128000}
    exchange, _ = run(routing("messages"), lambda b: judge(mock, b) or ceiling(b), client, **fields)
    assert exchange.record.error is None


@pytest.mark.parametrize("client", PROTOCOLS)
def test_missing_reasoning_is_replayed(client):
    messages = [{"role": "user", "content": "hi"}, call("chat", "c1", "f", "{}")]
    body = {"model": "m", "messages": [*messages, result("chat", "c1", "done")]}
    body = deltawire.convert_request(body, "chat", client).body
    exchange, _ = run(routing("chat"), lambda b: judge(SERVERS["deepseek"], b), client, body)
    assert (exchange.record.status, exchange.record.corrections) == (200, ["reasoning_missing"])


def test_an_upstreams_profile_can_keep_think_tags():
    routes = Routing([Route("*", upstreams("chat", profile={"think_tags": False}))])
    for stream in (True, False):
        answer = 200, chat(chunk({"content": "<think>a</think>b"}))
        exchange, _ = run(routes, lambda _, answer=answer: answer, "messages", stream=stream)
        assert exchange.record.result.text == "<think>a</think>b"


def test_a_full_window_is_left_to_the_client():
    message = "input length and `max_tokens` exceed context limit: 199900 + 4096 > 200000"
    exchange, bodies = run(routing("chat"), refusing(message, bool), "messages", max_tokens=4096)
    assert len(bodies) == 1
    assert b"prompt is too long" in sent(exchange)[1]


@pytest.mark.parametrize("decoded", [True, False])
@pytest.mark.parametrize("status", [200, 500])
def test_a_refusal_in_a_stream_or_from_a_template(status, decoded):
    message = (
        "Unable to generate parser for this template. Automatic parser generation failed: "
        "Error: Jinja Exception: System message must be at the beginning."
    )
    routes, error = routing("chat"), {"error": {"message": message}}
    messages = [{"role": "user", "content": "hi"}, {"role": "system", "content": "Be brief."}]

    def server(body):
        if any(message["role"] == "system" for message in body["messages"][1:]):
            return status, sse(error) if status == 200 else error

    exchange, bodies = run(routes, server, decoded=decoded, messages=messages, stream=True)
    assert (exchange.record.error, len(bodies)) == (None, 2)
    assert "Be brief." in json.dumps(bodies[1])
    assert is_remembered(routes, messages=messages)


def test_nothing_is_sent_again_after_output():
    stream = sse({"choices": [{"delta": {"content": "a"}}]}, {"error": {"message": CEILING}})
    for is_streamed in (True, False):
        _, bodies = run(
            routing("chat"), lambda _: (200, stream), max_tokens=9000, stream=is_streamed
        )
        assert len(bodies) == 1


@pytest.mark.parametrize(("status", "tries"), [(400, 2), (500, 1)])
def test_a_hosted_tool_is_offered_again_only_after_failed_validation(status, tries):
    server = refusing(CEILING, lambda body: limit(body) > 8192, status)
    fields = {"max_output_tokens": 9000, "tools": [{"type": "web_search"}]}
    assert len(run(routing("responses"), server, "responses", **fields)[1]) == tries


def test_the_setting_turns_it_off():
    exchange, bodies = run(routing("chat", corrections=False), OVER_CEILING, max_tokens=9000)
    head = sent(exchange)[0]
    assert (head.status, head.headers["x-should-retry"], len(bodies)) == (400, "false", 1)


def test_resends_are_few_and_a_failure_teaches_nothing():
    routes = routing("chat")

    def server(body):
        return 400, {"error": {"message": CEILING.replace("8192", str(limit(body) - 1))}}

    exchange, bodies = run(routes, server, max_tokens=9000)
    assert (exchange.record.status, len(bodies)) == (400, 1 + MAX_RESENDS)
    assert not is_remembered(routes, max_tokens=9000)


def test_many_unknown_hints_still_get_through():
    hints = ("user", "verbosity", "prompt_cache_key", "service_tier", "safety_identifier")

    def server(body):
        if name := next((name for name in hints if name in body), None):
            return 400, {"error": {"message": f"property '{name}' is unsupported"}}

    assert run(routing("chat"), server, **dict.fromkeys(hints, "x"))[0].record.status == 200


@pytest.mark.parametrize(
    "fields",
    [
        {"tools": [{"type": "function", "function": {"name": "f"}}]},
        {"tool_choice": "required"},
        {"response_format": {"type": "json_schema", "json_schema": {"schema": {}}}},
        {"parallel_tool_calls": False},
        {"stop": ["x"]},
    ],
)
def test_a_demand_is_never_dropped(fields):
    server = refusing(f"property '{next(iter(fields))}' is unsupported", bool)
    exchange, bodies = run(routing("chat"), server, **fields)
    assert (exchange.record.status, len(bodies)) == (400, 1)


@pytest.mark.parametrize("name", ["max_tokens", "max_completion_tokens"])
def test_the_limit_is_renamed_and_nothing_else_changes(name):
    server = refusing(f"body.{name}: Extra inputs are not permitted", lambda b: name in b, 422)
    _, (first, second) = run(routing("chat"), server, body={"model": "m", "messages": [], name: 9})
    assert (limit(second), len(first.keys() ^ second.keys())) == (9, 2)


def test_images_are_taken_from_one_request_only():
    routes, fields = routing("chat"), {"messages": [{"role": "user", "content": [IMAGE]}]}
    server = refusing("m is not a multimodal model", lambda body: "base64" in json.dumps(body))
    exchange, _ = run(routes, server, **fields)
    assert (exchange.record.status, exchange.record.corrections) == (200, ["images"])
    assert not is_remembered(routes, **fields)


@pytest.mark.parametrize("message", ["image input is not supported", "Unexpected message role."])
def test_a_spare_follows_what_cannot_or_should_not_be_corrected(message):
    answers = [None, (500, {"error": {"message": message}})]
    fields = {"messages": [{"role": "user", "content": [IMAGE]}]}
    exchange, bodies = run(routing("chat", "chat"), lambda _: answers.pop(), **fields)
    record = exchange.record
    assert (record.status, len(record.passed_over), record.corrections) == (200, 1, [])
    assert bodies[0] == bodies[1]


@pytest.mark.parametrize(
    ("message", "fields"),
    [
        (f"Bad value: {CEILING}", {"user": CEILING.upper()}),
        (f"Bad value: {CEILING}", {"user": CEILING.replace(" ", "\n")}),
        (CEILING, {"image": {"url": "https://example.test/a.png"}}),
        (CEILING.replace("8192", "5"), {}),
    ],
)
def test_a_client_cannot_put_a_lesson_in_the_servers_mouth(message, fields):
    routes, answers = routing("chat"), [None, (400, {"error": {"message": message}})]
    exchange, _ = run(routes, lambda _: answers.pop(), max_tokens=9000, **fields)
    assert exchange.record.status == 200
    assert not is_remembered(routes, max_tokens=9000)


def test_a_lesson_stays_with_the_features_it_was_learned_under():
    routes, beta = routing("messages"), {"anthropic-beta": "long-output"}
    run(routes, OVER_CEILING, "messages", max_tokens=9000)
    assert is_remembered(routes, client="messages", max_tokens=9000)
    assert not is_remembered(routes, client="messages", max_tokens=9000, headers=beta)


def test_the_memory_is_bounded():
    memory, lesson = lessons.Lessons(), lessons.Lesson((SYSTEM_ROLE,))
    for model in range(lessons.MAX_LESSONS + 1):
        memory.revise(model, lambda _: lesson, 0)
    assert (memory.recall(0, 0).mends, memory.recall(1, 0).mends) == ((), lesson.mends)


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("name", SERVERS)
def test_the_agents_get_through_to_each_model(name, named):
    mock = SERVERS[name].with_model()
    options = {"profile": mock.profile if named else None, "model": "my-model"}
    first = claude_code(True) | {"max_tokens": 128000}
    first["messages"][2]["content"][0]["signature"] = "c2lnbmVk"
    for client, body in (("messages", first), ("responses", codex("default"))):
        routes = Routing([Route("*", upstreams(mock.protocol, **options))])
        exchange, _ = run(routes, lambda b: judge(mock, b), client, body)
        assert exchange.record.error is None, exchange.record.error.message
