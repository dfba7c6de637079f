"""Counting, embedding, compacting and stored responses, through the real command."""

import json
import socket
from contextlib import ExitStack, contextmanager
from hashlib import sha256

import anthropic
import openai
import pytest

import deltawire
from deltawire._exchange.ownership import OwnedIds
from deltawire._protocols import PROTOCOLS
from deltawire.gateway import Upstream
from tests import support
from tests.support.harness import Command, ask, gateway, http, model, says, wait_for
from tests.support.loopback import Loopback, Reply, json_reply

TURN = [{"role": "user", "content": "hi"}]
KEYS = ("key-of-alice", "key-of-bob")
SECRET = "the-upstreams-key"
THOUGHT = says("responses", "Hello.", signature="SIGNED")
RESPONSE = deltawire.translate_response(THOUGHT, "responses", "responses").body
COMPACTION = {"type": "compaction", "id": "cmp_1", "encrypted_content": "PACKED"}
ITEM = {"type": "message", "id": "msg_in", "role": "user", "content": []}
ANSWERS = {
    "count_tokens": {"input_tokens": 8},
    "input_tokens": {"object": "response.input_tokens", "input_tokens": 9},
    "embeddings": {"data": [{"embedding": [0.5, -1.0]}], "usage": {"prompt_tokens": 3}},
    "compact": {"id": "resp_c", "output": [ITEM, COMPACTION], "usage": {"input_tokens": 4}},
    "input_items": {"data": [ITEM], "first_id": "msg_in", "last_id": "msg_in", "has_more": False},
    "cancel": RESPONSE | {"status": "cancelled"},
}
BUSY = json_reply({"error": {"message": "busy", "type": "overloaded_error"}}, 503)


def vendor(request):
    path = request.path.partition("?")[0]
    if request.method == "DELETE":
        return json_reply({"id": RESPONSE["id"], "deleted": True})
    if path.endswith("/responses"):
        return model("responses", THOUGHT)(request)
    if path.endswith("/messages"):
        return model("messages", says("messages", "Hello.", signature="SIGNED"))(request)
    if "stream=true" in request.path:
        return Reply(support.frames(THOUGHT)[3:])
    return json_reply(ANSWERS.get(path.rpartition("/")[2], RESPONSE))


ROUTES = {
    "plain": [("one", "responses")],
    "other": [("two", "responses")],
    "mixed": [("two", "chat"), ("one", "responses"), ("two", "responses")],
    "pair": [("one", "responses"), ("two", "responses")],
    "claude": [("one", "messages"), ("two", "messages")],
    "chat": [("two", "chat")],
}


@contextmanager
def serving(folder, keys):
    with ExitStack() as stack:
        servers = {name: stack.enter_context(Loopback(vendor)) for name in ("one", "two")}
        lines = ["rest = 0.001"]
        for name, upstreams in ROUTES.items():
            lines.append(f'[[routes]]\nmodel = "{name}"')
            for server, protocol in upstreams:
                lines.append(f'[[routes.upstreams]]\nurl = "{servers[server].url}/v1"')
                lines.append(f'protocol = "{protocol}"\nmodel = "real"\nkey_env = "KEY"')
        (folder / "routes.toml").write_text("\n".join(lines))
        environment = {"KEY": SECRET, "DELTAWIRE_CLIENT_KEYS": ",".join(keys)}
        command = stack.enter_context(
            Command(folder, "--config", folder / "routes.toml", **environment)
        )
        command.one, command.two = servers.values()
        yield command


@pytest.fixture(scope="module")
def commands(tmp_path_factory):
    with (
        serving(tmp_path_factory.mktemp("single"), KEYS[:1]) as single,
        serving(tmp_path_factory.mktemp("shared"), KEYS) as shared,
    ):
        yield {"single": single, "shared": shared}


def afresh(command):
    for server in (command.one, command.two):
        server.replies, server.requests = [vendor], []
    return command


@pytest.fixture(params=["single", "shared"])
def served(commands, request):
    return afresh(commands[request.param])


@pytest.fixture
def shared(commands):
    return afresh(commands["shared"])


@pytest.fixture
def single(commands):
    return afresh(commands["single"])


def sdk(command, key=KEYS[0]):
    return openai.OpenAI(base_url=f"{command.url}/v1", api_key=key, max_retries=0)


def claude(command):
    return anthropic.Anthropic(base_url=command.url, api_key=KEYS[0], max_retries=0)


def test_a_count_has_the_routes_model_and_key_and_opened_state(served):
    reply = claude(served).messages.create(model="claude", max_tokens=9, messages=TURN)
    assert reply.content[0].signature != "SIGNED"
    history = [*TURN, {"role": "assistant", "content": reply.content}, *TURN]
    count = claude(served).beta.messages.count_tokens(model="claude", messages=history)
    sent = served.one.requests[-1]
    assert (count.input_tokens, sent.path) == (8, "/v1/messages/count_tokens")
    assert (set(sent.json), sent.json["model"]) == ({"model", "messages"}, "real")
    assert sent.json["messages"][1]["content"][0]["signature"] == "SIGNED"
    assert sent.headers["x-api-key"] == SECRET
    assert "token-counting" in sent.headers["anthropic-beta"]


def test_a_count_follows_the_route_and_falls_back(served):
    served.one.replies, served.two.replies = [BUSY], [BUSY, vendor]
    count = sdk(served).responses.input_tokens.count(
        model="mixed", input="hi", tools=[{"type": "web_search"}]
    )
    assert count.input_tokens == 9
    assert [r.path for r in served.two.requests] == ["/v1/responses/input_tokens"] * 2


@pytest.mark.parametrize("name", ["chat", "plain"])
def test_embeddings_pass_and_are_logged(single, name):
    before = len(single.records)
    answer = sdk(single).embeddings.create(model=name, input=[[1, 2]], encoding_format="float")
    (sent,) = single.one.requests + single.two.requests
    assert answer.data[0].embedding == [0.5, -1.0]
    assert sent.json == {"model": "real", "input": [[1, 2]], "encoding_format": "float"}
    assert sent.headers["authorization"] == f"Bearer {SECRET}"
    wait_for(lambda: any(r["usage"]["input_tokens"] == 3 for r in single.records[before:]))


@pytest.mark.parametrize(
    ("path", "name", "needed"),
    [
        ("responses/compact", "claude", "responses"),
        ("embeddings", "claude", "chat or responses"),
    ],
)
def test_without_such_an_upstream_the_404_says_why(single, path, name, needed):
    url, body = f"{single.url}/v1/{path}", {"model": name, "input": "hi", "messages": TURN}
    refused = http().post(url, json=body, headers={"x-api-key": KEYS[0]})
    assert refused.status_code == 404
    assert f"needs a {needed} upstream" in refused.json()["error"]["message"]
    assert http().post(url, json=body).status_code == 401
    assert single.one.requests == single.two.requests == []


@pytest.mark.parametrize("status", [404, 405, 501])
def test_an_upstream_that_lacks_the_path_is_a_404_and_still_serves_replies(status):
    lacking = Reply(b"<html>no</html>", status)
    counters = 3
    with (
        Loopback(*[lacking] * counters, vendor) as one,
        Loopback(lacking) as two,
        gateway((one, "messages"), (two, "messages")) as url,
    ):
        refused = http().post(f"{url}/v1/messages/count_tokens", json={"messages": TURN})
        assert (refused.status_code, refused.json()["type"]) == (404, "error")
        assert "has no counter" in refused.text
        assert ask(url, "messages").is_success
    assert (len(one.requests), len(two.requests)) == (counters + 1, counters)


@pytest.mark.parametrize(
    "reply",
    [
        Reply(b'{"data":[{"embedding":[0.5', framing="close"),
        Reply(b"<html>hello</html>"),
        json_reply({"error": {"message": f"{SECRET} is wrong"}}),
        json_reply({"error": {"message": f"{SECRET} is wrong"}}, 401),
    ],
)
def test_a_cut_or_failed_answer_is_an_error_without_the_key(single, reply):
    single.two.replies = [reply]
    with pytest.raises(openai.APIStatusError) as caught:
        sdk(single).embeddings.create(model="chat", input="a")
    assert SECRET not in caught.value.response.text


def test_a_compaction_returns_to_its_issuer_alone(served):
    served.one.replies = [BUSY, vendor]
    compacted = sdk(served).responses.compact(model="pair", input=TURN)
    assert compacted.output[1].encrypted_content.startswith("deltawire.v1.")
    sdk(served).responses.create(model="pair", input=[compacted.output[1].to_dict(), *TURN])
    assert served.two.requests[-1].json["input"][0] == COMPACTION
    assert len(served.one.requests) == 1


def test_a_compaction_opens_the_id_that_it_continues(served):
    first = sdk(served).responses.create(model="pair", input="hi")
    sdk(served).responses.compact(model="pair", previous_response_id=first.id)
    assert served.one.requests[-1].json["previous_response_id"] == RESPONSE["id"]


@pytest.mark.parametrize("name", ["plain", "pair"])
def test_a_stored_response_is_fetched_as_it_was_given(served, name):
    responses, path = sdk(served).responses, f"/v1/responses/{RESPONSE['id']}"
    made = responses.create(model=name, input="hi")
    fetched = responses.retrieve(made.id, include=["reasoning.encrypted_content"])
    assert (fetched.id, fetched.output) == (made.id, made.output)
    page = responses.input_items.list(made.id, limit=1)
    responses.input_items.list(made.id, after=page.data[0].id)
    assert responses.cancel(made.id).id == made.id
    responses.delete(made.id)
    assert [(r.method, r.path) for r in served.one.requests[1:]] == [
        ("GET", f"{path}?include%5B%5D=reasoning.encrypted_content"),
        ("GET", f"{path}/input_items?limit=1"),
        ("GET", f"{path}/input_items?after=msg_in"),
        ("POST", f"{path}/cancel"),
        ("DELETE", path),
    ]
    assert served.two.requests == []
    assert not any(made.id in record["path"] for record in served.records)


def test_a_bare_id_is_found_on_a_later_route(served):
    served.one.replies = [json_reply({"error": {"message": "no such response"}}, 404)]
    made = sdk(served).responses.create(model="other", input="hi")
    assert sdk(served).responses.retrieve(made.id).output_text == "Hello."


@pytest.mark.parametrize("status", ["failed", "in_progress"])
def test_a_response_is_fetched_in_any_state(single, status):
    stored = RESPONSE | {"status": status, "error": {"code": "server_error", "message": "no"}}
    single.one.replies = [json_reply(stored)]
    assert sdk(single).responses.retrieve("resp_1").status == status


def test_a_stream_is_resumed_unless_it_was_translated(served):
    responses = sdk(served).responses
    made = responses.create(model="plain", input="hi")
    events = list(responses.retrieve(made.id, stream=True, starting_after=2))
    assert (events[0].sequence_number, events[-1].response.id) == (3, made.id)
    with pytest.raises(openai.BadRequestError, match="translated"):
        responses.retrieve(responses.create(model="pair", input="hi").id, stream=True)


@pytest.mark.parametrize("name", ["plain", "pair"])
def test_no_key_can_use_anothers_id(shared, name):
    made, theirs = sdk(shared).responses.create(model=name, input="hi"), sdk(shared, KEYS[1])
    responses = theirs.responses
    for given in (made.id, RESPONSE["id"]):
        for use in (responses.retrieve, responses.cancel, responses.delete):
            with pytest.raises(openai.NotFoundError, match="under this key"):
                use(given)
        with pytest.raises(openai.NotFoundError):
            responses.input_items.list(given)
        for use in (responses.compact, responses.input_tokens.count):
            with pytest.raises(openai.BadRequestError, match="under this key"):
                use(model=name, previous_response_id=given)
    assert len(shared.one.requests) == 1


def test_an_echo_does_not_make_an_id_the_clients_own(shared):
    responses = sdk(shared).responses
    listed = responses.input_items.list(responses.create(model="plain", input=[ITEM]).id).data[0]
    compacted = responses.compact(model="plain", input=[ITEM]).output[0]
    for item in (listed, compacted):
        with pytest.raises(openai.BadRequestError, match="under this key"):
            responses.create(model="plain", input=[{"type": "item_reference", "id": item.id}])


def test_a_minted_id_has_no_upstream(served):
    served.two.replies = [model("chat", says("chat", "hi"))]
    made = sdk(served).responses.create(model="chat", input="hi")
    with pytest.raises(openai.NotFoundError, match="no upstream has it"):
        sdk(served).responses.retrieve(made.id)


@pytest.mark.parametrize(
    "step",
    [
        "..",
        "%2e%2e",
        "../models",
        "..%2ffiles",
        "a%2Finput_items",
        "a%252fb",
        "a%3fb",
        "a%23b",
        "a%5cb",
        "a%0d%0ab",
        "a;b",
        "compact",
        "{tag}..",
        "{tag}compact",
        "{tag}%2e%2e",
    ],
)
def test_an_id_reaches_no_other_path(single, step):
    locked = sdk(single).responses.create(model="pair", input="hi").id
    chaining = PROTOCOLS["responses"].requests().chaining
    bare = OwnedIds(sha256(KEYS[0].encode()).hexdigest(), True, chaining).unlock(locked)
    tag = bare.removesuffix(RESPONSE["id"])
    head = f"GET /v1/responses/{step.format(tag=tag)} HTTP/1.1\r\nx-api-key: {KEYS[0]}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", int(single.url.rpartition(":")[2]))) as raw:
        raw.sendall(head.encode())
        assert raw.recv(4096).startswith(b"HTTP/1.1 404")
    assert len(single.one.requests + single.two.requests) == 1


@pytest.mark.usefixtures("both_ways")
def test_a_query_stays_a_query_and_leaves_the_upstreams_own():
    with Loopback(vendor) as server:
        upstream = Upstream(f"{server.url}/v1?api-version=1", "responses")
        with gateway(upstream) as url:
            assert http().get(f"{url}/v1/responses/r?api-version=2&a=/../%23%0d%0a").is_success
    assert server.requests[0].path == "/v1/responses/r?api-version=1&a=%2F..%2F%23%0D%0A"


def test_nothing_that_a_model_wrote_gets_past_filters():
    filters = [deltawire.Redact("Hello", "[x]")]
    with Loopback(vendor) as server, gateway((server, "responses"), filters=filters) as url:
        body, root = json.dumps({"input": "hi"}), f"{url}/v1/responses"
        answers = [http().get(f"{root}/r"), http().get(f"{root}/r/input_items")]
        answers += [http().post(f"{root}/{path}", content=body) for path in ("compact", "r/cancel")]
        assert [a.status_code for a in answers if "filter" in a.text] == [400] * 4
        assert server.requests == []
        assert http().post(f"{root}/input_tokens", content=body).is_success


def test_the_sdk_counts_retrieves_and_compacts():
    with Loopback(vendor) as server, gateway((server, "responses")) as url:
        responses = openai.OpenAI(base_url=f"{url}/v1", api_key="unused").responses
        assert responses.input_tokens.count(model="m", input="Hello").input_tokens == 9
        made = responses.create(model="m", input="Hello")
        assert responses.retrieve(made.id).output_text == "Hello."
        shorter = responses.compact(model="m", previous_response_id=made.id)
        responses.create(model="m", input=[*(item.to_dict() for item in shorter.output), *TURN])
    assert COMPACTION in server.requests[-1].json["input"]


def test_a_stored_conversation_is_replayed_to_be_compacted(tmp_path):
    with (
        Loopback(model("chat", says("chat", "Earlier."))) as first,
        Loopback(vendor) as second,
        gateway((first, "chat"), (second, "responses"), store=str(tmp_path / "store")) as url,
    ):
        responses = openai.OpenAI(base_url=f"{url}/v1", api_key="k").responses
        made = responses.create(model="m", input="hi")
        responses.compact(model="m", previous_response_id=made.id)
    assert set(second.requests[0].json) == {"model", "input"}
    assert b"Earlier." in second.requests[0].body


@pytest.mark.parametrize("path", ["input_tokens", "compact"])
@pytest.mark.parametrize("models", [[None], ["renamed", "spare"]])
def test_a_body_with_no_input_is_the_upstreams_to_judge(path, models):
    body = {"model": "m", "instructions": "Be brief."}
    with Loopback(vendor) as server:
        upstreams = [Upstream(server.url, "responses", model=name) for name in models]
        with gateway(*upstreams) as url:
            assert http().post(f"{url}/v1/responses/{path}", json=body).status_code == 200
    assert server.requests[0].json == body | {"model": models[0] or "m"}


@pytest.mark.parametrize(("fallback", "status"), [("small", 200), (None, 200), ("large", 503)])
def test_embeddings_fall_back_only_to_the_same_model(fallback, status):
    busy, vectors = json_reply({"error": {"message": "Busy."}}, 503), json_reply({"data": []})
    with Loopback(busy) as first, Loopback(vectors) as second:
        listed = Upstream(first.url, "chat"), Upstream(second.url, "chat", model=fallback)
        with gateway(*listed) as url:
            for _ in range(2):  # The second finds the first upstream resting.
                answer = http().post(f"{url}/v1/embeddings", json={"model": "small", "input": "a"})
                assert answer.status_code == status
