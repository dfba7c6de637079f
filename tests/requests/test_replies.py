"""Whole tool cycles: request, translated reply, and the next request built from that reply."""

import json

import pytest

from deltawire import Decoder
from tests.support import PROTOCOLS, RECORDED, label, needs_corpus, sdks
from tests.support import bodies as b
from tests.support.agent_clients import codex

SIGNATURE = {"extra_content": {"google": {"thought_signature": "c2ln+/=="}}}
# Within one protocol, state is sealed only for a named issuer.
ROUTES = [(*pair, None) for pair in b.DIRECTIONS]
ROUTES += [(client, upstream, "eu") for client in PROTOCOLS for upstream in PROTOCOLS]


def reply(protocol, name="weather", arguments='{"city":"Oslo"}'):
    """A whole response that holds opaque state and one call, always with the id c1."""
    asked, head = b.call(protocol, "c1", name, arguments), {"id": "r1", "model": "m"}
    if protocol == "responses":
        output = [b.STATE[protocol], asked]
        return head | {"object": "response", "status": "completed", "output": output}
    if protocol == "messages":
        message = b.assistant([b.STATE[protocol], *asked["content"]], type="message")
        return head | message | {"stop_reason": "tool_use"}
    asked["tool_calls"][0] |= SIGNATURE
    choice = {"index": 0, "message": asked | b.STATE[protocol], "finish_reason": "tool_calls"}
    return head | {"object": "chat.completion", "choices": [choice]}


def received(conversion, data, streamed):
    """The items that a client adds to its history, with a stream read by the official SDK."""
    if streamed:
        translator = conversion.translator()
        final = sdks.read(conversion.source, translator.feed(data) + translator.close()).final
        body = final.model_dump(exclude_none=True, warnings=False)
    else:
        body = conversion.response(data).body
    if conversion.source == "responses":
        return body["output"]
    return [body["choices"][0]["message"] if "choices" in body else b.assistant(body["content"])]


@pytest.mark.parametrize(("client", "upstream", "issuer"), ROUTES)
@pytest.mark.parametrize("streamed", [True, False])
def test_state_returns_to_its_issuer_byte_for_byte(client, upstream, streamed, issuer):
    def converted():
        body = b.request(client, *history, tools=[b.tool(client)])
        return b.convert(body, client, upstream, fits_sdk=upstream != "chat", issuer=issuer)

    history, rounds = [b.user("Weather?")], 3
    for _ in range(rounds):
        history += received(converted(), json.dumps(reply(upstream)).encode(), streamed)
        history.append(b.result(client, b.call_ids({"input": history})[-1]))
    last = converted()
    assert len(set(b.call_ids(last.body))) == rounds
    assert "reasoning_dropped" not in b.codes(last)
    sent = json.dumps(last.body)
    if upstream != "chat":
        assert sent.count(json.dumps(b.STATE[upstream])) == rounds
        return
    assert sent.count(json.dumps(SIGNATURE)[1:-1]) == rounds
    details = [turn.get("reasoning_details") for turn in last.body["messages"][1::2]]
    assert [[detail["data"] for detail in turn] for turn in details] == [["c2VjcmV0"]] * rounds


@pytest.mark.parametrize("upstream", ["chat", "messages"])
@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize(
    ("model", "name", "arguments", "expected"),
    [
        ("default", "exec", '{"input":"a\\n"}', {"type": "custom_tool_call", "input": "a\n"}),
        ("default", "agents__exec_command", "{}", {"name": "exec_command", "namespace": "agents"}),
        ("older", "tool_search", '{"q":1}', {"type": "tool_search_call", "arguments": {"q": 1}}),
    ],
)
def test_the_client_gets_its_own_tools_back(upstream, streamed, model, name, arguments, expected):
    conversion = b.convert(codex(model), "responses", upstream, allow=["hosted_tool"])
    items = received(conversion, json.dumps(reply(upstream, name, arguments)).encode(), streamed)
    [call] = [item for item in items if item["type"] != "reasoning"]
    assert expected.items() <= call.items()


@pytest.mark.parametrize("asked", [True, False])
def test_a_chat_client_gets_usage_only_if_it_asked(asked):
    body = b.request("chat", stream=True, stream_options={"include_usage": asked})
    translator = b.convert(body, "chat", "messages").translator()
    data = json.dumps(reply("messages") | {"usage": {"input_tokens": 3, "output_tokens": 4}})
    assert (b"prompt_tokens" in translator.feed(data.encode()) + translator.close()) is asked


def opaque_values(value):
    keys = ("signature", "data", "encrypted_content", "thought_signature")
    return [item[key] for item in b.objects(value) for key in keys if item.get(key)]


@needs_corpus
def test_recorded_state_returns_through_every_foreign_client():
    checked = 0
    for path in RECORDED:
        upstream, data = path.parent.name, path.read_bytes()
        decoder = Decoder(upstream)
        decoder.feed(data)
        decoder.close()
        result = decoder.result
        state = opaque_values([part.opaque for part in result.parts])
        if not state or result.state != "completed" or result.dropped_calls:
            continue
        if upstream == "responses" and all(part.kind == "reasoning" for part in result.parts):
            state = []  # OpenAI refuses reasoning that nothing follows.
        for client in set(PROTOCOLS) - {upstream}:
            items = received(b.convert(b.request(client), client, upstream), data, False)
            items += [b.result(client, id_) for id_ in b.call_ids({"input": items})]
            body = b.request(client, b.user("hi"), *items, b.user("next"))
            sent = b.convert(body, client, upstream, fits_sdk=False).body
            assert sorted(opaque_values(sent)) == sorted(state), (label(path), client)
            checked += 1
    assert checked
