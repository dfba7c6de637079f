"""What the installed SDKs say that a reply can hold, read from their own types."""

from types import UnionType
from typing import Annotated, Literal, NamedTuple, Union, get_args, get_origin

from anthropic import types as messages
from anthropic.types import beta as beta_messages
from openai.types import beta as beta_responses
from openai.types import chat, responses
from pydantic import BaseModel

# The type of each protocol's events, by the name under which its SDK exports it.
ROOTS = {
    "chat": [chat.ChatCompletionChunk],
    "responses": [responses.ResponseStreamEvent, beta_responses.BetaResponseStreamEvent],
    "messages": [messages.RawMessageStreamEvent, beta_messages.BetaRawMessageStreamEvent],
}


class Found(NamedTuple):
    """A name that an SDK defines in `model`. `owner` is the type of its event, block or item."""

    kind: str
    name: str
    model: type[BaseModel]
    owner: str = ""


def alternatives(annotation):
    """The models, literal values and plain types in an annotation, through unions and lists."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return list(arguments)
    if origin in (Annotated, list):
        return alternatives(arguments[0])
    if origin in (Union, UnionType):
        return [each for argument in arguments for each in alternatives(argument)]
    return [annotation]


def fields(model):
    """A model's annotations, by the names that its fields have on the wire."""
    model.model_rebuild()
    return {field.alias or name: field.annotation for name, field in model.model_fields.items()}


def words(model, field):
    return [each for each in alternatives(fields(model).get(field)) if isinstance(each, str)]


def models(annotation):
    """The models in an annotation. Finding none means that the walk has lost its way."""
    types = [each for each in alternatives(annotation) if type(each) is type(BaseModel)]
    assert types, f"{annotation} holds no model, so the walk must be taught the SDK's new layout"
    return types


def _inside(model, field):
    return models(fields(model)[field])


def _fields(kind, model, owner=""):
    return [Found(kind, name, model, owner) for name in fields(model)]


def _words(kind, model, field, owner=""):
    return [Found(kind, word, model, owner) for word in words(model, field)]


def _chat(chunk):
    yield from _fields("chunk field", chunk)
    for choice in _inside(chunk, "choices"):
        yield from _fields("choice field", choice)
        yield from _words("stop word", choice, "finish_reason")
        for delta in _inside(choice, "delta"):
            yield from _fields("delta field", delta)
            for call in _inside(delta, "tool_calls"):
                yield from _fields("call field", call)
                yield from _words("call type", call, "type")


def _messages(event):
    (name,) = words(event, "type")
    yield Found("event", name, event)
    yield from _fields("event field", event, name)
    if name == "content_block_delta":
        for delta in _inside(event, "delta"):
            yield from _words("delta", delta, "type")
    elif name == "content_block_start":
        for block in _inside(event, "content_block"):
            yield from _block(block)
    elif name in ("message_start", "message_delta"):
        for message in _inside(event, "message" if name == "message_start" else "delta"):
            yield from _fields("message field", message)
            yield from _words("stop word", message, "stop_reason")
            for block in _inside(message, "content") if "content" in fields(message) else ():
                yield from _block(block)


def _block(block):
    (name,) = words(block, "type")
    yield Found("block", name, block)
    yield from _fields("call field" if name == "tool_use" else "block field", block, name)


def _responses(event):
    (name,) = words(event, "type")
    yield Found("event", name, event)
    yield from _fields("event field", event, name)
    if name == "response.output_item.done":
        for item in _inside(event, "item"):
            yield from _item(item)
    elif "response" in fields(event):
        for response in _inside(event, "response"):
            yield from _response(response)


def _response(response):
    yield from _fields("response field", response)
    yield from _words("response status", response, "status")
    for details in _inside(response, "incomplete_details"):
        yield from _fields("details field", details)
        yield from _words("stop word", details, "reason")
    for item in _inside(response, "output"):
        yield from _item(item)


def _item(item):
    (name,) = words(item, "type")
    yield Found("item", name, item)
    yield from _fields("item field", item, name)
    yield from _words("item status", item, "status", name)
    for section in _inside(item, "content") if name == "message" else ():
        yield from _words("section", section, "type")


def walk(protocol, roots=None):
    """Everything that the events of a protocol define, once for each model that defines it."""
    read = {"chat": _chat, "responses": _responses, "messages": _messages}[protocol]
    events = [event for root in roots or ROOTS[protocol] for event in models(root)]
    return list(dict.fromkeys(found for event in events for found in read(event)))
