"""Under a server's named profile, a request becomes a body that its mock takes, or is refused."""

import json
from contextlib import suppress
from functools import cache

import pytest

import deltawire
from tests.support import PROTOCOLS, needs_corpus
from tests.support import bodies as b
from tests.support.agent_clients import claude_code, codex
from tests.support.servers.conversations import conversation
from tests.support.servers.mocks import SERVERS
from tests.support.servers.recorded import recorded_requests

each_server = pytest.mark.parametrize("name", SERVERS)


@cache
def generated():
    return [(f"{p} {seed}", p, conversation(p, seed)) for p in PROTOCOLS for seed in range(200)]


def convert(server, protocol, body):
    """The conversion, or None if deltawire refuses the request."""
    with suppress(deltawire.Unsupported):
        return deltawire.convert_request(
            body, protocol, server.protocol, profile=server.profile, model="my-model"
        )


def is_reported(fault, conversion):
    """A field that the server ignores may stay in the body if a loss names it."""
    word = fault.param and fault.param.removesuffix("_tool_calls")
    return bool(word) and any(word in str(loss) for loss in conversion.losses)


def outcomes(server, requests):
    """The labels of the requests that were refused, and one label for each fault in the others."""
    refused, faults = [], {}
    for label, protocol, body in requests:
        if not (conversion := convert(server, protocol, body)):
            refused.append(label)
            continue
        if fault := server.refusal(conversion.body):
            faults.setdefault(f"{fault.status} {fault.param or ''} {fault.message}", label)
        for fault in server.ignored(conversion.body):
            if not is_reported(fault, conversion):
                faults.setdefault(f"silently ignored: {fault.message}", label)
    return refused, faults


@each_server
def test_generated_conversations_suit_the_server(name):
    refused, faults = outcomes(SERVERS[name], generated())
    assert faults == {}
    assert len(refused) < 0.25 * len(generated())


@each_server
def test_no_words_are_lost_on_the_way(name):
    for label, protocol, body in generated()[::3]:
        if conversion := convert(SERVERS[name], protocol, body):
            before, after = json.dumps(body), json.dumps(conversion.body)
            for words in ("A question.", "A rule.", "An answer.", "Looking.", "Go on.", "rain"):
                assert after.count(words) == before.count(words), (label, words)


@needs_corpus
@each_server
def test_recorded_requests_suit_the_server(name):
    refused, faults = outcomes(SERVERS[name], recorded_requests())
    assert faults == {}
    assert len(refused) < 0.25 * len(recorded_requests())


@each_server
def test_the_agents_are_never_refused(name):
    requests = [("Claude Code", "messages", claude_code(adaptive)) for adaptive in (True, False)]
    requests.append(("Codex", "responses", codex("default")))
    assert outcomes(SERVERS[name], requests) == ([], {})


def test_two_closing_assistant_messages_suit_llama_cpp():
    body = b.request("chat", b.user("hi"), b.assistant("Well,"), b.assistant("yes"))
    assert outcomes(SERVERS["llama.cpp"], [("two", "chat", body)])[1] == {}
