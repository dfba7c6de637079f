"""pydantic-ai and LangChain, on a transport to another protocol and on one that only guards."""

import anyio
import httpx2
import pytest
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from pydantic_ai import Agent
from pydantic_ai.exceptions import ModelAPIError
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from deltawire import Transport, Upstream
from tests.support.harness import calls, model, says, up_to
from tests.support.loopback import Loopback, Reply
from tests.support.sdk_clients import SDK_ERRORS, through

WAYS = [("chat", "messages"), ("responses", "chat"), ("messages", "responses")]
WAYS += [(client, None) for client, _ in WAYS]


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b + 1000


def script(protocol):
    """A call, an answer, and then an answer that is cut."""
    answer = says(protocol, "It is", " 1003.")
    call = calls(protocol, "add", {"a": 1, "b": 2}, signature="c2lnbmVk")
    return model(protocol, call), model(protocol, answer), Reply(up_to(answer, "It is")[0])


@pytest.mark.parametrize(("client", "upstream"), WAYS)
def test_pydantic_ai_finishes_a_tool_loop_and_raises_on_a_cut(client, upstream):
    async def main():
        sdk = through(client, server, upstream, is_async=True)
        if client == "messages":
            llm = AnthropicModel("m", provider=AnthropicProvider(anthropic_client=sdk))
        else:
            kind = OpenAIChatModel if client == "chat" else OpenAIResponsesModel
            llm = kind("m", provider=OpenAIProvider(openai_client=sdk))
        agent = Agent(llm, tools=[add])
        async with agent.run_stream("1 + 2?") as run:
            assert await run.get_output() == "It is 1003."
        with pytest.raises((*SDK_ERRORS, ModelAPIError)):
            async with agent.run_stream("Again?") as run:
                await run.get_output()

    with Loopback(*script(upstream or client)) as server:
        anyio.run(main)
    assert b"1003" in server.requests[1].body


@pytest.mark.parametrize(("client", "upstream"), [way for way in WAYS if way[0] != "messages"])
def test_langchain_finishes_a_tool_loop_and_raises_on_a_cut(client, upstream):
    with Loopback(*script(upstream or client)) as server:
        transport = Transport(Upstream(server.url, upstream)) if upstream else Transport()
        adder = tool(add)
        llm = ChatOpenAI(
            model="m",
            api_key="unused",
            base_url=f"{server.url}/v1",
            http_client=httpx2.Client(transport=transport),
            use_responses_api=client == "responses",
            streaming=True,
            max_retries=0,
        ).bind_tools([adder])
        messages = [HumanMessage("1 + 2?")]
        while (reply := llm.invoke(messages)).tool_calls:
            messages += [reply, *map(adder.invoke, reply.tool_calls)]
        assert reply.text == "It is 1003."
        with pytest.raises(SDK_ERRORS):
            llm.invoke("Again?")
    assert b"1003" in server.requests[1].body
