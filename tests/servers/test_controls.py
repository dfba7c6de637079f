"""The mocks themselves: they take what their real servers took, and they can refuse."""

import pytest

from tests.support import bodies as b
from tests.support import needs_corpus
from tests.support.agent_clients import claude_code, codex
from tests.support.servers.conversations import conversation
from tests.support.servers.mocks import SERVERS
from tests.support.servers.recorded import recorded_requests

# GPUStack runs vLLM. The corpus has no request to SGLang.
PROVIDERS = {"llama.cpp": "llamacpp", "vllm": "gpustack"}
VENDORS = {"chat": "openai-chat", "responses": "openai", "messages": "anthropic"}


@needs_corpus
@pytest.mark.parametrize("name", sorted(SERVERS.keys() - {"sglang"}))
def test_a_mock_accepts_what_its_real_server_accepted(name):
    server = SERVERS[name]
    prefix = f"{server.protocol}/{PROVIDERS.get(name, server.profile)}-"
    own = {label: body for label, _, body in recorded_requests() if label.startswith(prefix)}
    assert own
    assert {label: fault for label, body in own.items() if (fault := server.refusal(body))} == {}


@pytest.mark.parametrize("protocol", VENDORS)
def test_generated_conversations_are_valid_for_their_own_vendor(protocol):
    server = SERVERS[VENDORS[protocol]]
    assert {server.refusal(conversation(protocol, seed)) for seed in range(200)} == {None}


def test_the_vendors_accept_their_own_agents():
    request = claude_code(adaptive=True)
    request["messages"][2]["content"][0]["signature"] = "signed"
    assert SERVERS["anthropic"].refusal(request) is None
    assert SERVERS["openai"].refusal(codex("default")) is None


SYSTEM, DEVELOPER = ({"role": role, "content": "A rule."} for role in ("system", "developer"))
USER, LOOP = b.user("hi"), [b.user("hi"), b.call("chat"), b.result("chat")]


@pytest.mark.parametrize(
    ("name", "change", "status", "words"),
    [
        ("openai", {"max_output_tokens": 1}, 400, "below minimum"),
        ("openai-chat", {"metadata": {"a": "b"}}, 400, "'store' is enabled"),
        ("anthropic", {"messages": [USER, SYSTEM, USER]}, 400, "must precede"),
        ("vllm", {"max_completion_tokens": 131072}, 400, "at least 131073 tokens"),
        ("sglang", {"messages": [DEVELOPER, USER]}, 400, "'role' must be one of"),
        ("llama.cpp", {"messages": [USER, SYSTEM]}, 500, "must be at the beginning"),
        ("ollama", {}, 200, "max_completion_tokens"),
        ("deepseek", {"messages": LOOP}, 400, "must be passed back"),
        ("mistral", {}, 422, "Extra inputs"),
        ("groq", {"prompt_cache_key": "k"}, 400, "'prompt_cache_key' is unsupported"),
        ("gemini", {"messages": LOOP}, 400, "thought_signature"),
        ("openrouter", {"messages": LOOP[:2]}, 400, "must be followed by tool messages"),
        ("xai", {"presence_penalty": 0}, 400, "presencePenalty"),
    ],
)
def test_a_mock_can_find_fault(name, change, status, words):
    server = SERVERS[name].with_model()
    fault = next(server.faults(b.request(server.protocol) | change))
    assert fault.status == status
    assert words in str(server.error(fault))
