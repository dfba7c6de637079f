"""With no profile, and with mocks whose errors say only "Bad request", experiments get through."""

import json
from contextlib import suppress

import pytest

import deltawire
from deltawire._exchange.routing import Route, Routing
from tests.support import PROTOCOLS
from tests.support import bodies as b
from tests.support.agent_clients import claude_code, codex
from tests.support.driver import judge, run, upstreams
from tests.support.servers.anthropic_rules import OLDER_MODEL
from tests.support.servers.conversations import conversation
from tests.support.servers.mocks import SERVERS

MODELS = {name: server.with_model() for name, server in SERVERS.items() if "azure" not in name}
MODELS["older claude"] = SERVERS["anthropic"].with_model(*OLDER_MODEL)
each_model = pytest.mark.parametrize("name", MODELS)
WORDS = ("A question.", "A rule.", "An answer.", "Looking.", "Go on.", "rain")


def ask(mock, client, body, routes=None):
    routes = routes or without_profile(mock)
    return run(routes, lambda sent: judge(mock, sent), client, body)


def without_profile(mock):
    return Routing([Route("*", upstreams(mock.protocol, model="my-model"))])


def can_be_sent(mock, client, body):
    """Whether the server's own profile gets the request through with all its demands."""
    with suppress(deltawire.Unsupported):
        done = deltawire.convert_request(
            body, client, mock.protocol, profile=mock.profile, model="my-model"
        )
        is_whole = all(loss.code != "schema_not_enforced" for loss in done.losses)
        return is_whole and not mock.refusal(done.body)
    return False


def check_conversations(mock, seeds):
    failed, corrected = [], 0
    for client in PROTOCOLS:
        for seed in seeds:
            body = conversation(client, seed)
            exchange, bodies = ask(mock, client, body)
            if bodies and exchange.record.error and can_be_sent(mock, client, body):
                failed.append((client, seed, mock.refusal(bodies[-1]).message))
            elif not exchange.record.error:
                corrected += len(bodies) > 1
                before, after = json.dumps(body), json.dumps(bodies[-1])
                assert [*map(after.count, WORDS)] == [*map(before.count, WORDS)], (client, seed)
    assert failed == []
    return corrected


@each_model
def test_generated_conversations_get_through(name):
    check_conversations(MODELS[name].unworded(), range(12))


@pytest.mark.parametrize("name", ["mistral", "deepseek", "groq", "gemini"])
def test_they_do_with_the_servers_own_words_too(name):
    assert check_conversations(MODELS[name], range(12, 20))


def agent_turns(client):
    """Ten requests of an agent's conversation, each with one more call and result."""
    body = claude_code(True) | {"max_tokens": 128000} if client == "messages" else codex("local")
    body["tools"] = [tool for tool in body["tools"] if tool.get("type") != "web_search"]
    key = "messages" if client == "messages" else "input"
    history, name = body[key][: 2 if client == "messages" else 4], body["tools"][0]["name"]
    for turn in range(10):
        yield body | {key: history}
        history = [*history, b.call(client, f"call_{turn}", name), b.result(client, f"call_{turn}")]


@each_model
@pytest.mark.parametrize("client", ["messages", "responses"])
def test_an_agents_tenth_request_goes_at_once_with_all_that_the_server_takes(name, client):
    mock = MODELS[name].unworded()
    routes = without_profile(mock)
    for body in agent_turns(client):
        body |= {"temperature": 1} | (
            {} if "thinking" in body else {"reasoning": {"effort": "low"}}
        )
        exchange, bodies = ask(mock, client, body, routes)
        assert exchange.record.error is None, mock.refusal(bodies[-1])
    (tenth,) = bodies
    _, (whole,) = run(without_profile(mock), lambda _: None, client, body)
    settings = ("temperature", "reasoning_effort", "reasoning", "max_tokens", "max_output_tokens")
    for key in whole.keys() & set(settings):
        assert tenth.get(key) == whole[key] or mock.refusal(tenth | {key: whole[key]}), key


@each_model
def test_the_agents_get_through_with_an_image_and_unsigned_thinking(name):
    mock = MODELS[name].unworded()
    for client, body in (("messages", claude_code(True)), ("responses", codex("default"))):
        exchange, bodies = ask(mock, client, body)
        assert exchange.record.error is None, mock.refusal(bodies[-1])
        assert (b.PNG in json.dumps(bodies[-1])) == (name != "deepseek")


def test_reasoning_that_the_server_demands_outlasts_the_loss_of_an_image():
    thought = b.call("chat") | {"reasoning_content": "Hm."}
    body = b.request("chat", b.user([b.IMAGE["chat"]]), thought, b.result("chat"))
    exchange, bodies = ask(MODELS["deepseek"].unworded(), "chat", body)
    assert exchange.record.error is None
    assert bodies[-1]["messages"][1]["reasoning_content"] == "Hm."
