"""The record of OpenAI Responses.

Its parts load when they are first asked for, so that `import deltawire` stays quick.
"""

from functools import cache
from typing import TYPE_CHECKING

from deltawire._model.protocol import Counter, EndingFields, WireProtocol
from deltawire._protocols.common.endpoints import openai_endpoint
from deltawire._protocols.responses.operations import OPERATIONS

if TYPE_CHECKING:
    from deltawire._model.replies.structure import Structure
    from deltawire._model.requests.rules import RequestRules
    from deltawire._protocols.responses.decode.decoder import ResponsesDecoder
    from deltawire._protocols.responses.encode.encoder import ResponsesEncoder


@cache
def _decoder() -> "type[ResponsesDecoder]":
    from deltawire._protocols.responses.decode.decoder import ResponsesDecoder

    return ResponsesDecoder


@cache
def _encoder() -> "type[ResponsesEncoder]":
    from deltawire._protocols.responses.encode.encoder import ResponsesEncoder

    return ResponsesEncoder


@cache
def _requests() -> "RequestRules":
    from deltawire._protocols.responses.request.rules import RULES

    return RULES


@cache
def _structure() -> "Structure":
    from deltawire._protocols.responses.structure import STRUCTURE

    return STRUCTURE


# The encoder writes out its echo of the last two as it begins, and keeps that.
_ENDPOINT = openai_endpoint("/responses", "input", "instructions", "tools", operations=OPERATIONS)
_COUNTER = Counter(
    "/responses/input_tokens",
    ("model", "input", "instructions", "tools", "tool_choice", "reasoning", "text"),
    "input_tokens",
    {"object": "response.input_tokens"},
)
_ENDPOINT = _ENDPOINT._replace(counter=_COUNTER, resume_field="background")
_STATUSES = ("created", "completed", "incomplete", "failed", "cancelled", "done")
_ENDING = EndingFields(
    (
        b"response",
        b"error",
        b"incomplete_details",
        b"usage",
        b"input_tokens_details",
        b"output_tokens_details",
        *(b"tool_usage", b"web_search"),
        *(b"server_side_tool_usage_details", b"server_tool_use_details"),
    ),
    tuple(f"response.{status}" for status in _STATUSES),
    {b"output": b"[]"},
    call_pattern=b'"(?:call_id|function_call)"',
)
PROTOCOL = WireProtocol(
    "responses",
    _ENDPOINT,
    _decoder,
    _encoder,
    _requests,
    ending=_ENDING,
    structure=_structure,
    is_request=lambda body: "messages" not in body,
)
