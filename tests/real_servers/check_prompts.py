"""What the model saw of a request, on each real server. Start this with `make servers`."""

import pytest

from tests.real_servers import cuts
from tests.real_servers.parts import parts_of
from tests.support import PROTOCOLS, decode
from tests.support import bodies as b

PARTS = [
    pytest.param(client, part, id=f"from-{client}-{name}")
    for client in PROTOCOLS
    for name, part in parts_of(client).items()
]
each_client = pytest.mark.parametrize("client", PROTOCOLS, ids="from-{}".format)


def losses(response):
    listed = response.headers.get("x-deltawire-losses", "").split(",")
    return {entry.partition("=")[0].strip() for entry in listed}


def output_schema(client):
    schema = {"type": "object", "properties": {"Q_ANSWER": {"const": 1}}, "required": ["Q_ANSWER"]}
    named = {"name": "answer", "schema": schema}
    return {
        "chat": {"response_format": {"type": "json_schema", "json_schema": named}},
        "responses": {"text": {"format": {"type": "json_schema", **named}}},
        "messages": {"output_config": {"format": {"type": "json_schema", "schema": schema}}},
    }[client]


@pytest.mark.parametrize(("client", "part"), PARTS)
def test_a_part_is_seen_or_its_loss_is_told(server, gateway, client, part, record_property):
    server.say("Done.")
    response = gateway.post(client, part.body)
    if part.excuses and response.is_client_error:
        record_property("part", "refused")
        return
    assert response.status_code == 200, response.text
    prompt = server.seen[-1]["prompt"]
    missing = part.missing(prompt)
    assert not missing or losses(response) & {*part.excuses}, f"{missing} in {prompt}"
    record_property("part", "reported" if missing else "seen")


@each_client
def test_the_models_own_reasoning_returns_within_a_tool_turn(server, gateway, client):
    server.say("Q_THOUGHT\n</think>\n\n" + cuts.written(("rm", cuts.CALLS[0])), "Done.")
    body = cuts.request(client, cuts.AMPLE, False)
    response = gateway.post(client, body)
    reply, (call,) = response.json(), decode(client, response.content)[1].tool_calls
    if client == "chat":
        said = [reply["choices"][0]["message"]]
    else:
        said = reply["output"] if client == "responses" else [b.assistant(reply["content"])]
    b.turns(body).extend([*said, b.result(client, call.id, "Q_RESULT")])
    response = gateway.post(client, body)
    assert response.status_code == 200, response.text
    assert "Q_RESULT" in server.seen[1]["prompt"].partition("Q_THOUGHT")[2]


@pytest.mark.parametrize("way", ["previous_response_id", "item_reference"])
def test_an_earlier_response_is_continued(server, gateway, way):
    server.say("Q_SAID", "Done.")
    first = gateway.post("responses", b.request("responses", b.user("Q_USER"))).json()
    if way == "item_reference":
        named = [{"type": way, "id": item["id"]} for item in first["output"]]
        body = b.request("responses", b.user("Q_USER"), *named, b.user("Q_NEXT"))
    else:
        body = b.request("responses", b.user("Q_NEXT"), previous_response_id=first["id"])
    response = gateway.post("responses", body)
    assert response.status_code == 200, response.text
    before, _, after = server.seen[1]["prompt"].partition("Q_SAID")
    assert ("Q_USER" in before, "Q_NEXT" in after) == (True, True)


@each_client
def test_an_output_schema_binds_the_model_or_its_loss_is_told(server, gateway, client):
    server.say("Q_PROSE")
    response = gateway.post(
        client, cuts.request(client, 40, False) | output_schema(client) | {"tools": []}
    )
    if response.is_client_error or "schema_not_enforced" in losses(response):
        return
    assert response.status_code == 200, response.text
    # Only llama.cpp's scripted model obeys a grammar. The others note that they were given one.
    assert server.seen[-1]["has_grammar"] or "Q_PROSE" not in response.text


@each_client
def test_tools_stay_usable_beside_an_output_schema(server, gateway, client):
    server.say(cuts.TURN)
    response = gateway.post(client, cuts.request(client, 200, False) | output_schema(client))
    assert response.status_code == 200, response.text
    assert not server.seen[-1]["has_grammar"]
    assert "Q_ANSWER" in server.seen[-1]["prompt"]
    assert cuts.view(client, 200, response.content) == cuts.View(True, cuts.CALLS)
