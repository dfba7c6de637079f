"""Converting an agent's request with no cache, bytes to bytes. test_agent.py has its next turn.

The peers work on dicts. Each is timed between orjson's load and dump, which is faster than the
standard library's `json` that they use themselves.
"""

from importlib import import_module
from importlib.util import find_spec
from itertools import permutations
from types import SimpleNamespace

import orjson
import pytest

from benchmarks.peers import OXA_MODULES, ROSETTA_FORMATS, litellm_module
from deltawire._core import dumps
from deltawire.requests import convert_request
from tests.support.agent_requests import agent_request

DIRECTIONS = list(permutations(("chat", "responses", "messages"), 2))
# LiteLLM looks the model up, and is slower for one that it does not know.
MODELS = {"chat": "gpt-4o", "responses": "gpt-4o", "messages": "claude-sonnet-4-5"}
TARGETS = {"orjson load and dump": 0.25, "llm-rosetta": 2.0, "elkpi-oxa": 2.0, "LiteLLM": 2.0}


def rosetta(source, target):
    pipeline = import_module("llm_rosetta.pipeline").ConversionPipeline
    return lambda body: pipeline(ROSETTA_FORMATS[source], ROSETTA_FORMATS[target]).convert_request(
        body
    )


def oxa(source, target):
    decode = import_module(OXA_MODULES[source]).decode_request
    encode = import_module(OXA_MODULES[target]).encode_request
    return lambda body: encode(decode(body)[0])[0]


def litellm(source, target):
    """Its adapters alone, without the router and logging that a real call passes through."""

    def adapter(module, name):
        return getattr(litellm_module(f"{module}.transformation"), name)()

    def to_chat():
        if source == "messages":
            bridge = adapter("llms.anthropic.pass_through.adapters", "AnthropicAdapter")
            return bridge.translate_completion_input_params
        bridge = adapter(
            "responses.litellm_completion_transformation", "LiteLLMCompletionResponsesConfig"
        )
        convert = bridge.transform_responses_api_request_to_chat_completion_request
        return lambda body: convert(body["model"], body["input"], body)

    def from_chat():
        if target == "messages":
            config = adapter("llms.anthropic.chat", "AnthropicConfig")

            def convert(body):
                settings = {key: body[key] for key in ("tools", "max_tokens")}
                settings = config.map_openai_params(settings, {}, body["model"], False)
                return config.transform_request(body["model"], body["messages"], settings, {}, {})

            return convert
        bridge = adapter(
            "completion_extras.litellm_responses_transformation",
            "LiteLLMResponsesTransformationHandler",
        )

        def convert(body):
            settings = {key: body[key] for key in ("tools", "max_tokens")}
            model, log = body["model"], SimpleNamespace()
            sent = bridge.transform_request(model, body["messages"], settings, {}, {}, log)
            return {key: value for key, value in sent.items() if value is not log}

        return convert

    if (source, target) == ("messages", "responses"):
        module = "llms.anthropic.pass_through.responses_adapters"
        return adapter(module, "LiteLLMAnthropicToResponsesAPIAdapter").translate_request
    if "chat" in (source, target):
        return to_chat() if target == "chat" else from_chat()
    first, second = to_chat(), from_chat()
    return lambda body: second(first(body))


PEERS = {
    "llm-rosetta": ("llm_rosetta", rosetta),
    "elkpi-oxa": ("oxa", oxa),
    "LiteLLM": ("litellm", litellm),
}


def contenders(data, source, target):
    def around(convert):
        return convert and (lambda: orjson.dumps(convert(orjson.loads(data))))

    found = {
        "deltawire": lambda: dumps(convert_request(data, source, target).body),
        "orjson load and dump": lambda: orjson.dumps(orjson.loads(data)),
    }
    for name, (module, build) in PEERS.items():
        convert = build(source, target) if find_spec(module) else None
        found[name] = around(convert)
    for name, function in found.items():
        assert not function or len(function()) > 0.9 * len(data), f"{name} dropped the history"
    return found


@pytest.mark.parametrize(("source", "target"), DIRECTIONS)
def test_agent_request(compare, source, target):
    found = contenders(agent_request(source, 200_000, model=MODELS[target]), source, target)
    compare(f"200 KB, {source} to {target}", found, unit="request", targets=TARGETS)
