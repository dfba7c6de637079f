"""The mends that need the reply or the store, through the gateway and with the vendors' SDKs."""

import anthropic
import openai
import pytest

from deltawire.gateway import Upstream
from tests.support import PROTOCOLS
from tests.support import bodies as b
from tests.support.harness import ask, calls, gateway, model, result_of, says
from tests.support.loopback import Loopback

each_way = pytest.mark.parametrize("stream", [True, False])


def ollama(server):
    return Upstream(server.url, "responses", profile="ollama")


@each_way
def test_a_flattened_call_comes_back_under_the_clients_names(stream):
    tools = [
        {"type": "namespace", "name": "files", "tools": [b.tool("responses", "read")]},
        {"type": "custom", "name": "patch"},
    ]
    replies = calls("responses", "files__read", {}), calls("responses", "patch", {"input": "+x"})
    with (
        Loopback(*[model("responses", reply) for reply in replies]) as server,
        gateway(ollama(server)) as url,
    ):
        answers = [ask(url, "responses", tools=tools, stream=stream) for _ in replies]
    read, patch = [result_of(answer, "responses").tool_calls[0] for answer in answers]
    assert (read.name, read.namespace) == ("read", "files")
    assert (patch.name, patch.free_form, patch.raw_arguments) == ("patch", True, "+x")


@each_way
@pytest.mark.parametrize("keys", [[], ["key-1", "key-2"]])
def test_the_store_supplies_the_history_that_a_server_does_not_keep(stream, keys, tmp_path):
    replies = calls("responses", "weather", {}), says("responses", "Rain.")
    with (
        Loopback(*[model("responses", reply) for reply in replies]) as server,
        gateway(ollama(server), store=str(tmp_path / "store"), client_keys=keys) as url,
        openai.OpenAI(base_url=f"{url}/v1", api_key="key-1", max_retries=0) as client,
    ):

        def create(**fields):
            answer = client.responses.create(model="m", stream=stream, **fields)
            return [*answer][-1].response if stream else answer

        first = create(input="QUESTION")
        result = b.result("responses", first.output[0].call_id)
        second = create(input=[result], previous_response_id=first.id)
        create(input=[{"type": "item_reference", "id": second.output[0].id}, b.user("Sure?")])
        if keys:
            with pytest.raises(openai.BadRequestError, match="was not found"):
                client.with_options(api_key="key-2").responses.create(
                    model="m", input="a", previous_response_id=first.id
                )
    _, continued, referring = [request.json for request in server.requests]
    assert "previous_response_id" not in continued and second.output_text == "Rain."
    question, call, answer = continued["input"]
    assert (question["content"], call["name"], answer) == ("QUESTION", "weather", result)
    assert "Rain." in str(referring["input"][0])


def test_without_a_store_a_continued_response_is_refused():
    with (
        Loopback(model("responses", says("responses", "Hi."))) as server,
        gateway(ollama(server)) as url,
    ):
        first = ask(url, "responses", stream=False).json()
        error = ask(url, "responses", previous_response_id=first["id"]).json()["error"]
    assert error["code"] == "previous_response_not_found" and len(server.requests) == 1


@each_way
@pytest.mark.parametrize(
    ("protocol", "profile"), [*[(protocol, None) for protocol in PROTOCOLS], ("messages", "vllm")]
)
def test_anthropics_default_tool_runner_works_on_any_upstream(protocol, profile, stream):
    ran = []

    @anthropic.beta_tool
    def weather(city: str) -> str:
        """Tell the weather."""
        ran.append(city)
        return "RESULT"

    replies = calls(protocol, "weather", {"city": "Oslo"}), says(protocol, "Rain.")
    with (
        Loopback(*[model(protocol, reply) for reply in replies]) as server,
        gateway(Upstream(server.url, protocol, profile=profile)) as url,
        anthropic.Anthropic(base_url=url, api_key="k", max_retries=0) as client,
    ):
        runner = client.beta.messages.tool_runner(
            model="m", max_tokens=99, messages=[b.user("QUESTION")], tools=[weather], stream=stream
        )
        assert runner.until_done().content[0].text == "Rain."
    _, last = [request.json for request in server.requests]
    assert ran == ["Oslo"] and "thread" not in last and last["tools"]
    assert all(word in str(last) for word in ("QUESTION", "Oslo", "RESULT"))


def test_a_thread_goes_on_at_a_server_that_keeps_it():
    thread = {"type": "continue", "previous_message_id": "msg_1"}
    with (
        Loopback(model("messages", says("messages", "Hi."))) as server,
        gateway(Upstream(server.url, "messages", profile="anthropic")) as url,
    ):
        assert ask(url, "messages", thread=thread).status_code == 200
    assert server.requests[0].json["thread"] == thread
