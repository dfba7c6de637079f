"""The official SDKs on a `Transport`, used as applications use them."""

import json

import anthropic
import httpx2
import openai

import deltawire

SDK_KEY = "sk-the-sdks-own-key"
SDK_ERRORS = (openai.APIError, anthropic.APIError)
TURN = [{"role": "user", "content": "hi"}]


def client_for(protocol, transport, url="http://sdk.invalid", is_async=False, **options):
    """By default the SDK's own URL leads nowhere, so that only an upstream can answer."""
    http = (httpx2.AsyncClient if is_async else httpx2.Client)(transport=transport)
    options = {"api_key": SDK_KEY, "http_client": http, "max_retries": 0, **options}
    if protocol == "messages":
        return (anthropic.AsyncAnthropic if is_async else anthropic.Anthropic)(
            base_url=url, **options
        )
    return (openai.AsyncOpenAI if is_async else openai.OpenAI)(base_url=f"{url}/v1", **options)


def through(protocol, server, upstream, is_async=False, **options):
    """With `upstream` None, the transport only guards."""
    if upstream is None:
        return client_for(protocol, deltawire.Transport(**options), server.url, is_async)
    transport = deltawire.Transport(deltawire.Upstream(server.url, upstream), **options)
    return client_for(protocol, transport, is_async=is_async)


def create(client, protocol, **fields):
    """An async client gives something to await."""
    if protocol == "chat":
        return client.chat.completions.create(**{"model": "m", "messages": TURN, **fields})
    if protocol == "responses":
        return client.responses.create(**{"model": "m", "input": TURN, **fields})
    return client.messages.create(**{"model": "m", "max_tokens": 99, "messages": TURN, **fields})


def text_of(protocol, event):
    """The text in one event of a raw stream."""
    if protocol == "chat":
        return (event.choices and event.choices[0].delta.content) or ""
    if protocol == "responses":
        return event.delta if event.type == "response.output_text.delta" else ""
    return getattr(event.delta, "text", "") if event.type == "content_block_delta" else ""


def streamed_text(client, protocol, **fields):
    events = create(client, protocol, stream=True, **fields)
    return "".join(text_of(protocol, event) for event in events)


def whole_text(protocol, reply):
    if protocol == "chat":
        return reply.choices[0].message.content
    return reply.output_text if protocol == "responses" else reply.content[-1].text


def whole_call(protocol, reply):
    if protocol == "messages":
        return reply.content[-1].name, reply.content[-1].input
    call = (
        reply.choices[0].message.tool_calls[0].function if protocol == "chat" else reply.output[-1]
    )
    return call.name, json.loads(call.arguments)
