"""A tool loop's conversation in each protocol. `Conversation` is there from 0.3.0 on."""

import httpx

from deltawire import Upstream
from deltawire.requests import Message, Request
from deltawire.stores import open_store
from deltawire.testing import ScriptedModel, Turn
from deltawire.tools import Conversation, Toolbox, ToolLoop
from tests.stored.clients import ARGUMENTS, reply_of

PROTOCOLS = ("chat", "responses", "messages", "gemini")


def weather(city: str):
    return "sunny"


def run(store, key, protocol, transport, text):
    box = Toolbox()
    box.add(weather, read_only=True)
    upstream = Upstream("http://model.test", protocol, model="m")
    loop = ToolLoop(box, upstream, client=httpx.Client(transport=transport))
    with open_store(store) as opened:
        conversation = Conversation(opened, key)
        loop.run(Request(items=[Message("user", text)]), scope=text, conversation=conversation)


def signed_call(protocol):
    if protocol != "gemini":
        return reply_of(protocol, 1)
    call = {"functionCall": {"name": "weather", "args": ARGUMENTS}, "thoughtSignature": "SIGNED-1"}
    content = {"role": "model", "parts": [{"text": "Answer 1."}, call]}
    return {"candidates": [{"content": content, "finishReason": "STOP"}]}


def begin(store, protocol):
    """Keep a conversation with signed reasoning, a call and an answer under the protocol's name."""
    first, model = [httpx.Response(200, json=signed_call(protocol))], ScriptedModel(Turn("Fine."))
    transport = httpx.MockTransport(lambda ask: first.pop() if first else model.handle_request(ask))
    run(store, protocol, protocol, transport, "Where?")


def go_on(store, key, protocol):
    """Continue a conversation, and return the body that the upstream got."""
    model = ScriptedModel("Yes.")
    run(store, key, protocol, model, "Sure?")
    return model.requests[0].body
