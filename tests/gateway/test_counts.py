"""A count of tokens reaches whatever counter an upstream has, and is never made up."""

import pytest

from deltawire.gateway import Upstream
from tests.support.described import by_path
from tests.support.harness import gateway, http
from tests.support.loopback import Loopback, json_reply

SCHEMA = {"type": "object", "properties": {}}
ASKED = {
    "messages/count_tokens": {
        "system": "RULES",
        "messages": [{"role": "user", "content": "QUESTION"}],
        "tools": [{"name": "TOOL", "input_schema": SCHEMA}],
    },
    "responses/input_tokens": {
        "instructions": "RULES",
        "input": "QUESTION",
        "tools": [{"type": "function", "name": "TOOL", "parameters": SCHEMA}],
    },
}
COUNTERS = {
    "/tokenize": ({"count": 7, "tokens": [1] * 7}, {"messages"}),
    "/v1/messages/count_tokens": ({"input_tokens": 7}, {"system", "messages"}),
    "/v1/responses/input_tokens": ({"input_tokens": 7}, {"input"}),
}
each_client = pytest.mark.parametrize("path", ASKED)


def count(paths, path, protocol="chat"):
    with Loopback(by_path(paths)) as server:
        upstream = Upstream(server.url, protocol, model="real", api_key="sk-upstream")
        with gateway(upstream) as url:
            return http().post(f"{url}/v1/{path}", json={"model": "m", **ASKED[path]}), server


@each_client
@pytest.mark.parametrize("protocol", ["chat", "messages"])
@pytest.mark.parametrize("counter", COUNTERS)
def test_any_counter_is_given_the_whole_prompt(counter, protocol, path):
    answer, fields = COUNTERS[counter]
    # llama.cpp's tokenizer answers any conversation so.
    reply, server = count({"/tokenize": {"tokens": []}, counter: answer}, path, protocol)
    assert (reply.status_code, reply.json()["input_tokens"]) == (200, 7)
    assert reply.json().keys() <= {"input_tokens", "object"}
    sent = server.requests[-1]
    assert (sent.path, sent.json["model"]) == (counter, "real")
    assert sent.json.keys() - {"instructions"} == {"model", "tools", *fields}
    assert all(word in sent.body for word in (b"RULES", b"QUESTION", b"TOOL"))
    assert "sk-upstream" in str(sent.headers)
    assert "default_added" not in reply.headers.get("x-deltawire-losses", "")


@each_client
def test_without_a_counter_there_is_no_count(path):
    reply, server = count({}, path)
    assert reply.status_code == 404
    assert {request.path for request in server.requests} == set(COUNTERS)


@each_client
@pytest.mark.parametrize("status", [400, 401, 429])
def test_a_counters_refusal_reaches_the_client(status, path):
    reply, server = count({"/tokenize": json_reply({"error": {"message": "no"}}, status)}, path)
    assert (reply.status_code, reply.json()["error"]["message"]) == (status, "no")
    assert len(server.requests) == 1
