"""The record of OpenAI Chat Completions.

Its parts load when they are first asked for, so that `import deltawire` stays quick.
"""

from functools import cache
from typing import TYPE_CHECKING

from deltawire._model.protocol import Counter, EndingFields, WireProtocol
from deltawire._protocols.common.endpoints import CACHE_FORMS, openai_endpoint

if TYPE_CHECKING:
    from deltawire._core import Assembler
    from deltawire._model.replies.structure import Structure
    from deltawire._model.requests.rules import RequestRules
    from deltawire._protocols.chat.decode.decoder import ChatDecoder
    from deltawire._protocols.chat.encode.encoder import ChatEncoder


@cache
def _decoder() -> "type[ChatDecoder]":
    from deltawire._protocols.chat.decode.decoder import ChatDecoder

    return ChatDecoder


def _tag_keeping_decoder(stream: "Assembler") -> "ChatDecoder":
    return _decoder()(stream, think_tags=False)


@cache
def _encoder() -> "type[ChatEncoder]":
    from deltawire._protocols.chat.encode.encoder import ChatEncoder

    return ChatEncoder


@cache
def _requests() -> "RequestRules":
    from deltawire._protocols.chat.request.rules import RULES

    return RULES


@cache
def _structure() -> "Structure":
    from deltawire._protocols.chat.structure import STRUCTURE

    return STRUCTURE


_ENDING = EndingFields(
    (
        b"choices",
        b"error",
        b"finish_details",
        b"usage",
        b"prompt_tokens_details",
        b"completion_tokens_details",
        *(b"cache_creation", b"cache_creation_token_details"),
        *(b"server_tool_use", b"server_tool_use_details"),
    ),
    # Content after a finish reason means that only `[DONE]` can end the stream.
    stand_ins={b"delta": b'{"content":"."}'},
    call_pattern=rb'"(?:tool_calls|function_call)"\s*:\s*(?:\[\s*)?\{',
)
# OpenAI counts no Chat request. This is the tokenizer of vLLM and SGLang, which renders the same
# prompt as a reply would have.
_COUNTER = Counter(
    "/tokenize",
    (
        *("model", "messages", "tools", "tool_choice", "reasoning_effort"),
        *("chat_template_kwargs", "continue_final_message", "add_generation_prompt"),
    ),
    "count",
    is_beside_root=True,
)
# What Chat's servers spell in several ways, by the profile key that chooses.
_FORMS = CACHE_FORMS | {
    "max_tokens_field": ("max_completion_tokens", "max_tokens"),
    "file_part": ("file", "document_url", "image_url"),
    "prefill_field": ("prefix", "continue_final_message"),
    "thinking_field": ("thinking", "reasoning"),
    "reasoning_field": ("reasoning_content", "reasoning"),
    "forced_call_switches": ("thinking", "enable_thinking", "effort"),
}
PROTOCOL = WireProtocol(
    "chat",
    openai_endpoint("/chat/completions", "messages")._replace(
        counter=_COUNTER,
        forms=_FORMS,
        stream_counts=lambda: {"stream_options": {"include_usage": True}},
    ),
    _decoder,
    _encoder,
    _requests,
    _tag_keeping_decoder,
    _ENDING,
    _structure,
    is_request=lambda body: "messages" in body,
)
