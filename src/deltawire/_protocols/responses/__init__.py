"""OpenAI Responses."""

from functools import cache
from typing import TYPE_CHECKING

from deltawire._model.protocol import WireProtocol
from deltawire._protocols.common.openai_endpoint import openai_endpoint
from deltawire._protocols.responses.decoder import ResponsesDecoder

if TYPE_CHECKING:
    from deltawire._model.requests.rules import RequestRules
    from deltawire._protocols.responses.encoder import ResponsesEncoder


@cache
def _encoder() -> "type[ResponsesEncoder]":
    from deltawire._protocols.responses.encoder import ResponsesEncoder

    return ResponsesEncoder


@cache
def _requests() -> "RequestRules":
    from deltawire._protocols.responses.request_rules import RULES

    return RULES


# The encoder writes out its echo of the last two as it begins, and keeps that.
_ENDPOINT = openai_endpoint("/responses", "input", "instructions", "tools")
PROTOCOL = WireProtocol("responses", _ENDPOINT, ResponsesDecoder, _encoder, _requests)
