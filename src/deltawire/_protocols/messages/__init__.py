"""Anthropic Messages."""

from functools import cache
from typing import TYPE_CHECKING

from deltawire._model.protocol import EndingFields, Endpoint, Operation, WireProtocol
from deltawire._protocols.messages.decoder import MessagesDecoder

if TYPE_CHECKING:
    from deltawire._model.requests.rules import RequestRules
    from deltawire._protocols.messages.encoder import MessagesEncoder


@cache
def _encoder() -> "type[MessagesEncoder]":
    from deltawire._protocols.messages.encoder import MessagesEncoder

    return MessagesEncoder


@cache
def _requests() -> "RequestRules":
    from deltawire._protocols.messages.request_rules import RULES

    return RULES


_ENDPOINT = Endpoint(
    "/messages",
    root=lambda base: base.removesuffix("/v1") + "/v1",  # Anthropic's SDK adds it to any base.
    key_header=lambda key: {"x-api-key": key},
    fixed_headers={"anthropic-version": "2023-06-01"},
    feature_headers=("anthropic-version", "anthropic-beta"),
    models_query="limit=1000",
    prompt_fields=("messages", "system", "tools"),
    operations=(Operation("POST", "/messages/count_tokens", has_conversation=True),),
)
_ENDING = EndingFields(
    (b"message", b"delta", b"error", b"usage", b"output_tokens_details"),
    ("message_start", "message_delta", "message_stop"),
    {b"content": b"[]"},
)
PROTOCOL = WireProtocol("messages", _ENDPOINT, MessagesDecoder, _encoder, _requests, ending=_ENDING)
