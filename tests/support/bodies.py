"""Small request bodies, and a `convert` that checks what must hold of every conversion."""

import copy
import json
from itertools import permutations

import pytest

from deltawire._model.envelopes import seal
from deltawire.requests import Unsupported, convert_request
from tests.support import PROTOCOLS
from tests.support.request_types import assert_fits_sdk

DIRECTIONS = list(permutations(PROTOCOLS, 2))
each_direction = pytest.mark.parametrize(("source", "target"), DIRECTIONS)

SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}
PNG, PDF = "iVBORw0KGgo=", "JVBERi0xLjQK"
PNG_URL, PDF_URL = f"data:image/png;base64,{PNG}", f"data:application/pdf;base64,{PDF}"
IMAGE = {
    "chat": {"type": "image_url", "image_url": {"url": PNG_URL}},
    "responses": {"type": "input_image", "image_url": PNG_URL, "detail": "auto"},
    "messages": {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": PNG},
    },
}
FILE = {
    "chat": {"type": "file", "file": {"filename": "a.pdf", "file_data": PDF_URL}},
    "responses": {"type": "input_file", "filename": "a.pdf", "file_data": PDF_URL},
    "messages": {
        "type": "document",
        "source": {"type": "base64", "media_type": "application/pdf", "data": PDF},
        "title": "a.pdf",
    },
}
STATE = {
    "chat": {"reasoning_details": [{"type": "reasoning.encrypted", "data": "c2VjcmV0", "id": "r"}]},
    "responses": {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "gAAA=="},
    "messages": {"type": "thinking", "thinking": "Let me see.", "signature": "EqQB+/=="},
}
LIMIT = {"chat": "max_completion_tokens", "responses": "max_output_tokens"}


def request(protocol, *items, **fields):
    key = "input" if protocol == "responses" else "messages"
    limit = LIMIT.get(protocol, "max_tokens")
    return {"model": "m", limit: 4096, key: list(items) or [user("hi")], **fields}


def turns(body):
    return body["input"] if "input" in body else body["messages"]


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **fields):
    return {"role": "assistant", "content": content, **fields}


def text(protocol, words):
    return {"type": "input_text" if protocol == "responses" else "text", "text": words}


def tool(protocol, name="weather", schema=SCHEMA, **fields):
    if protocol == "messages":
        return {"name": name, "input_schema": schema, **fields}
    function = {"name": name, "parameters": schema, **fields}
    if protocol == "chat":
        return {"type": "function", "function": function}
    return {"type": "function", **function}


def call(protocol, call_id="c1", name="weather", arguments='{"city":"Oslo"}'):
    if protocol == "responses":
        return {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}
    if protocol == "messages":
        block = {"type": "tool_use", "id": call_id, "name": name, "input": json.loads(arguments)}
        return assistant([block])
    function = {"name": name, "arguments": arguments}
    return assistant(None, tool_calls=[{"id": call_id, "type": "function", "function": function}])


def result(protocol, call_id="c1", content="rain", **fields):
    if protocol == "responses":
        return {"type": "function_call_output", "call_id": call_id, "output": content}
    if protocol == "messages":
        return user([{"type": "tool_result", "tool_use_id": call_id, "content": content, **fields}])
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def carrier(protocol, opaque, words=""):
    """Reasoning as a client of this protocol replays it."""
    if protocol == "messages":
        return assistant([{"type": "thinking", "thinking": words, "signature": opaque}])
    if protocol == "responses":
        summary = [{"type": "summary_text", "text": words}] if words else []
        return {"type": "reasoning", "summary": summary, "encrypted_content": opaque or None}
    detail = {"type": "reasoning.encrypted", "data": opaque, "format": "deltawire-v1", "index": 0}
    fields = {"reasoning_content": words, "reasoning_details": [detail] if opaque else None}
    return assistant(None, **{key: value for key, value in fields.items() if value})


def sealed(protocol, issuer=None):
    return seal(issuer or protocol, protocol, STATE[protocol])


def objects(value):
    """Every object within a JSON value, in order."""
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from objects(inner)


def call_ids(body):
    kinds = ("function", "custom", "tool_use", "function_call", "custom_tool_call")
    found = [item for item in objects(turns(body)) if item.get("type") in kinds]
    return [item.get("call_id", item.get("id")) for item in found]


def results(body):
    """Each result's call id and content."""
    return [
        (item[key], item.get("content", item.get("output")))
        for item in objects(turns(body))
        for key in ("tool_call_id", "tool_use_id", "call_id")
        if key in item and "name" not in item
    ]


def definitions(body):
    return [entry.get("function", entry) for entry in body["tools"]]


def convert(body, source, target, fits_sdk=True, **options):
    before = copy.deepcopy(body)
    conversion = convert_request(body, source, target, **options)
    assert body == before
    if fits_sdk and source != target:
        assert_fits_sdk(conversion.body, target)
    return conversion


def losses(conversion):
    return [(loss.code, loss.path) for loss in conversion.losses]


def codes(conversion):
    return {loss.code for loss in conversion.losses}


def refusal(body, source, target, **options):
    with pytest.raises(Unsupported) as raised:
        convert_request(body, source, target, **options)
    return raised.value


def causes(body, source, target, **options):
    return [(cause.code, cause.path) for cause in refusal(body, source, target, **options).causes]
