"""Reading a stream as an application would: through the official SDK's stream helper."""

import json
from dataclasses import dataclass, field
from functools import cache

import anthropic
import httpx2
import openai
from anthropic.types.beta import BetaMessage, BetaRawMessageStreamEvent
from httpx_sse._decoders import SSEDecoder
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

EVENT_TYPES = {
    "chat": ChatCompletionChunk,
    "responses": ResponseStreamEvent,
    "messages": BetaRawMessageStreamEvent,
}
RESPONSE_TYPES = {"chat": ChatCompletion, "responses": Response, "messages": BetaMessage}
adapter = cache(TypeAdapter)


@dataclass
class Seen:
    ending: str  # "stop", "tool_calls", "limit" or "error"
    text: str = ""
    calls: list = field(default_factory=list)  # (id, name, arguments)
    final: object = None


def payloads(stream):
    """The JSON of each frame, read by another library than the one under test."""
    decoder = SSEDecoder()
    frames = filter(None, map(decoder.decode, stream.decode().split("\n")))
    return [json.loads(frame.data) for frame in frames if frame.data not in ("", "[DONE]")]


def validate_events(protocol, stream):
    # Codex knows an overflow and an empty balance by these codes, which the SDK's list lacks.
    for code in (b"context_length_exceeded", b"insufficient_quota"):
        stream = stream.replace(b'"code":"%b"' % code, b'"code":"invalid_prompt"')
    for payload in payloads(stream):
        is_error = "error" in payload and protocol != "responses"
        if not is_error and payload.get("type") != "ping":
            adapter(EVENT_TYPES[protocol]).validate_python(payload)


def validate_response(protocol, body):
    adapter(RESPONSE_TYPES[protocol]).validate_python(body)


_body = [b""]


@cache
def _client(kind):
    def answer(request):
        return httpx2.Response(200, content=_body[0], headers={"content-type": "text/event-stream"})

    transport = httpx2.MockTransport(answer)
    return kind(api_key="test", http_client=httpx2.Client(transport=transport), max_retries=0)


def read(protocol, stream):
    _body[0] = stream
    try:
        return _READERS[protocol]()
    except (openai.APIError, anthropic.APIError) as error:
        return Seen("error", final=error)


def _read_chat():
    with _client(openai.OpenAI).chat.completions.stream(model="m", messages=[]) as stream:
        final = stream.until_done().current_completion_snapshot
    choice = final.choices[0]
    calls = [(c.id, c.function.name, c.function.arguments) for c in choice.message.tool_calls or ()]
    ending = choice.finish_reason if choice.finish_reason in ("stop", "tool_calls") else "limit"
    return Seen(ending, choice.message.content or "", _parsed(calls), final)


def _read_responses():
    with _client(openai.OpenAI).responses.stream(model="m", input="") as stream:
        last = list(stream)[-1]
        whole = last.type == "response.completed"
        final = stream.get_final_response() if whole else last.response
    calls = [(c.call_id, c.name, c.arguments) for c in final.output if c.type == "function_call"]
    runnable = calls or any(item.type == "custom_tool_call" for item in final.output)
    ending = "limit" if not whole else "tool_calls" if runnable else "stop"
    return Seen(ending, final.output_text, _parsed(calls), final)


def _read_messages():
    messages = _client(anthropic.Anthropic).beta.messages
    with messages.stream(model="m", max_tokens=1, messages=[]) as stream:
        closed = [event.content_block for event in stream if event.type == "content_block_stop"]
        final = stream.get_final_message()
    text = "".join(block.text for block in final.content if block.type == "text")
    calls = [(block.id, block.name, block.input) for block in closed if block.type == "tool_use"]
    endings = {"end_turn": "stop", "stop_sequence": "stop", "tool_use": "tool_calls"}
    return Seen(endings.get(final.stop_reason, "limit"), text, calls, final)


def _parsed(calls):
    def arguments(text):
        try:
            return json.loads(text)
        except ValueError:
            return None

    return [(i, name, arguments(text)) for i, name, text in calls if arguments(text) is not None]


_READERS = {"chat": _read_chat, "responses": _read_responses, "messages": _read_messages}
