"""Other translators, driven bytes to bytes. Each is given orjson and the cheapest framing."""

import os
from importlib import import_module
from importlib.util import find_spec

from orjson import dumps, loads

ROSETTA_FORMATS = {"chat": "openai_chat", "responses": "openai_responses", "messages": "anthropic"}
OXA_MODULES = {
    "chat": "oxa.openai.chatcompletions",
    "responses": "oxa.openai.responses",
    "messages": "oxa.anthropic.messages",
}
# LiteLLM calls out at import unless it is told to use its bundled copies.
LITELLM_OFFLINE = {
    f"LITELLM_LOCAL_{table}": "True"
    for table in (
        "MODEL_COST_MAP",
        "ANTHROPIC_BETA_HEADERS",
        "AUTOROUTER_PRESETS",
        "BLOG_POSTS",
        "POLICY_TEMPLATES",
    )
}
_MESSAGES = [{"role": "user", "content": "hi"}]
_REQUESTS = {
    "chat": {"model": "m", "messages": _MESSAGES},
    "responses": {"model": "m", "input": _MESSAGES},
    "messages": {"model": "m", "messages": _MESSAGES, "max_tokens": 64},
}


def litellm_module(name):
    os.environ.update(LITELLM_OFFLINE)
    return import_module(f"litellm.{name}")


def _payloads(frames):
    for frame in frames:
        if (start := frame.find(b"data: {")) >= 0:
            yield loads(frame[start + 6 :])


def _frame(event):
    if "type" in event:
        return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), dumps(event))
    return b"data: %b\n\n" % dumps(event)


def _rosetta_pipeline(source, target):
    """Its request is converted once, outside the timing."""
    pipeline_type = import_module("llm_rosetta.pipeline").ConversionPipeline
    pipeline = pipeline_type(ROSETTA_FORMATS[target], ROSETTA_FORMATS[source])
    pipeline.convert_request(_REQUESTS[target])
    return pipeline


def _rosetta_stream(source, target):
    pipeline = _rosetta_pipeline(source, target)

    def translate(frames):
        process = pipeline.create_stream_processor().process_chunk
        return [_frame(event) for payload in _payloads(frames) for event in process(payload)]

    return translate


def _rosetta_response(source, target):
    convert = _rosetta_pipeline(source, target).convert_response
    return lambda body: dumps(convert(loads(body)))


def _oxa_stream(source, target):
    reader, writer = (import_module(OXA_MODULES[name]) for name in (source, target))

    def translate(frames):
        decoder, apply = reader.StreamDecoder(), writer.StreamEncoder().apply
        output = []
        for payload in _payloads(frames):
            for neutral in decoder.feed(payload):
                output += map(_frame, apply(neutral)[0])
        for neutral in decoder.flush():
            output += map(_frame, apply(neutral)[0])
        return output

    return translate


def _oxa_response(source, target):
    decode = import_module(OXA_MODULES[source]).decode_response
    encode = import_module(OXA_MODULES[target]).encode_response
    return lambda body: dumps(encode(decode(loads(body))[0])[0])


def _litellm_stream(source, target):
    """Its adapters alone, without the stream wrapper and logging that a real call adds."""
    if (source, target) == ("chat", "messages"):
        chunk_type = litellm_module("types.utils").ModelResponseStream
        adapters = litellm_module("llms.anthropic.pass_through.adapters.streaming_iterator")

        def translate(frames):
            chunks = (chunk_type(**payload) for payload in _payloads(frames))
            return [_frame(event) for event in adapters.AnthropicStreamWrapper(chunks, "m")]

        return translate
    if target != "chat":
        return None
    if source == "messages":
        parser_type = litellm_module("llms.anthropic.chat.handler").ModelResponseIterator
    else:
        bridge = litellm_module("completion_extras.litellm_responses_transformation.transformation")
        parser_type = bridge.OpenAiResponsesToChatCompletionStreamIterator

    def translate(frames):
        parse = parser_type(None, True).chunk_parser
        return [
            _frame(parse(payload).model_dump(exclude_none=True)) for payload in _payloads(frames)
        ]

    return translate


def _litellm_response(source, target):
    if (source, target) != ("chat", "messages"):
        return None
    response_type = litellm_module("types.utils").ModelResponse
    adapters = litellm_module("llms.anthropic.pass_through.adapters.transformation")
    convert = adapters.LiteLLMAnthropicMessagesAdapter().translate_openai_response_to_anthropic
    return lambda body: dumps(convert(response_type(**loads(body))))


_PEERS = {
    "llm-rosetta": ("llm_rosetta", _rosetta_stream, _rosetta_response),
    "elkpi-oxa": ("oxa", _oxa_stream, _oxa_response),
    "LiteLLM": ("litellm", _litellm_stream, _litellm_response),
}


def translators(source, target, whole=False):
    """By name, each peer that has this direction. One that is not installed is None."""
    found = {}
    for name, (module, for_streams, for_responses) in _PEERS.items():
        if not find_spec(module):
            found[name] = None
        elif translate := (for_responses if whole else for_streams)(source, target):
            found[name] = translate
    return found
