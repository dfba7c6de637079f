"""The record of Anthropic Messages.

Its parts load when they are first asked for, so that `import deltawire` stays quick.
"""

from functools import cache
from typing import TYPE_CHECKING

from deltawire._base.enums import Json
from deltawire._model.protocol import Counter, EndingFields, Endpoint, Operation, WireProtocol
from deltawire._protocols.common.endpoints import CACHE_FORMS, MODEL_LIST
from deltawire._protocols.messages.clouds import FIRST_VERSION, VERSION_HEADER, variants

if TYPE_CHECKING:
    from deltawire._model.replies.structure import Structure
    from deltawire._model.requests.rules import RequestRules
    from deltawire._protocols.messages.decode.decoder import MessagesDecoder
    from deltawire._protocols.messages.encode.encoder import MessagesEncoder


@cache
def _decoder() -> "type[MessagesDecoder]":
    from deltawire._protocols.messages.decode.decoder import MessagesDecoder

    return MessagesDecoder


@cache
def _encoder() -> "type[MessagesEncoder]":
    from deltawire._protocols.messages.encode.encoder import MessagesEncoder

    return MessagesEncoder


@cache
def _requests() -> "RequestRules":
    from deltawire._protocols.messages.request.rules import RULES

    return RULES


@cache
def _structure() -> "Structure":
    from deltawire._protocols.messages.structure import STRUCTURE

    return STRUCTURE


def _is_request(body: Json) -> bool:
    from deltawire._protocols.common.recognition import is_messages_request

    return is_messages_request(body)


_COUNTER = Counter(
    "/messages/count_tokens",
    ("model", "messages", "system", "tools", "tool_choice", "thinking", "output_config"),
    "input_tokens",
)
_ENDPOINT = Endpoint(
    "/messages",
    root=lambda base: base.removesuffix("/v1") + "/v1",  # Anthropic's SDK adds it to any base.
    key_header=lambda key: {"x-api-key": key},
    model_field="model",
    stream_field="stream",
    telling_headers=("anthropic-version",),
    fixed_headers={VERSION_HEADER: FIRST_VERSION},
    feature_headers=("anthropic-version", "anthropic-beta"),
    model_list=MODEL_LIST._replace(query="limit=1000"),
    prompt_fields=("messages", "system", "tools"),
    json_text_fields=("input",),  # where a client has left a call's arguments as their text
    media_fields=("data",),
    argument_fields=("input",),
    forms=CACHE_FORMS,
    operations=(Operation("POST", _COUNTER.path, "A count of tokens", has_conversation=True),),
    counter=_COUNTER,
    paths_without_output=(
        ("GET", "/models"),
        ("GET", "/models/{model}"),
        ("POST", "/files"),
        ("GET", "/files"),
        ("GET", "/files/{id}"),
        ("DELETE", "/files/{id}"),
        (
            "POST",
            "/projects/{id}/locations/{id}/publishers/anthropic/models/count-tokens:rawPredict",
        ),
        ("POST", "/model/{model}/count-tokens"),
    ),
)
_ENDING = EndingFields(
    (
        *(b"message", b"delta", b"error", b"usage", b"output_tokens_details"),
        *(b"cache_creation", b"server_tool_use", b"iterations"),
    ),
    ("message_start", "message_delta", "message_stop"),
    {b"content": b"[]"},
    call_pattern=b'"tool_use"',
)
PROTOCOL = WireProtocol(
    "messages",
    _ENDPOINT,
    _decoder,
    _encoder,
    _requests,
    ending=_ENDING,
    structure=_structure,
    clouds=variants(_ENDPOINT),
    is_request=_is_request,
)
