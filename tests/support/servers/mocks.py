"""Every mock by name, and a loopback server that holds requests to one mock's rules."""

import json
from dataclasses import dataclass
from itertools import count

from tests import support
from tests.support import harness
from tests.support.loopback import Loopback, json_reply
from tests.support.servers import anthropic_rules, hosted_rules, openai_rules, self_hosted_rules

SERVERS = {
    "openai": openai_rules.RESPONSES,
    "openai-chat": openai_rules.CHAT,
    "azure": openai_rules.AZURE_RESPONSES,
    "azure-chat": openai_rules.AZURE_CHAT,
    "anthropic": anthropic_rules.ANTHROPIC,
    "vllm": self_hosted_rules.VLLM,
    "sglang": self_hosted_rules.SGLANG,
    "llama.cpp": self_hosted_rules.LLAMA_CPP,
    "ollama": self_hosted_rules.OLLAMA,
    "deepseek": hosted_rules.DEEPSEEK,
    "mistral": hosted_rules.MISTRAL,
    "groq": hosted_rules.GROQ,
    "gemini": hosted_rules.GEMINI,
    "openrouter": hosted_rules.OPENROUTER,
    "xai": hosted_rules.XAI,
}

# What a model sends with a call, and needs back with its result.
STATE = "b3BhcXVlIHN0YXRl"
CHAT_STATE = {
    "deepseek": ({"reasoning_content": STATE}, {}),
    "gemini": ({}, {"extra_content": {"google": {"thought_signature": STATE}}}),
    "openrouter": ({"reasoning_details": [{"type": "reasoning.encrypted", "data": STATE}]}, {}),
}


@dataclass
class Call:
    """A call that the model makes. A string for `arguments` is the input of a free-form tool."""

    name: str
    arguments: dict | str
    namespace: str | None = None


class Mock(Loopback):
    """`model` takes each body that the server accepts, and gives a `Call` or the answer's text."""

    def __init__(self, server, model):
        self.server, self.model = server, model
        self.accepted, self.refused = [], []
        self._numbers = count(1)
        super().__init__(self._answer)
        self.base_url = self.url + server.base_path

    @property
    def has_state(self):
        return self.server.protocol != "chat" or self.server.profile in CHAT_STATE

    def _answer(self, request):
        server, body = self.server, request.json
        if request.path.partition("?")[0] != (server.base_path or "/v1") + self._endpoint:
            return json_reply({"error": {"message": f"No route for {request.path}"}}, 404)
        if fault := server.refusal(body):
            self.refused.append(fault)
            return json_reply(server.error(fault), fault.status)
        self.accepted.append(body)
        step = self.model(body)
        if isinstance(step, str):
            return harness.model(server.protocol, harness.says(server.protocol, step))(request)
        return harness.model(server.protocol, self._call(step, body))(request)

    @property
    def _endpoint(self):
        return support.PATHS[self.server.protocol]

    def _call(self, call, body):
        protocol, id_ = self.server.protocol, f"call{next(self._numbers):05}"
        is_free = isinstance(call.arguments, str)
        if protocol == "responses":
            item = {"type": "custom_tool_call", "input": call.arguments} if is_free else {}
            item |= {"namespace": call.namespace} if call.namespace else {}
            return harness.calls(protocol, call.name, call.arguments, STATE, call_id=id_, **item)
        names = [tool.get("function", tool)["name"] for tool in body["tools"]]
        (name,) = [name for name in names if name.rpartition("__")[2] == call.name]
        arguments = {"input": call.arguments} if is_free else call.arguments
        if protocol == "messages":
            return harness.calls(protocol, name, arguments, STATE).replace(b"toolu_1", id_.encode())
        delta, extra = CHAT_STATE.get(self.server.profile, ({}, {}))
        opening = support.chunk({"role": "assistant", **delta})
        fragment = support.fragment(json.dumps(arguments), 0, id_, name, type="function", **extra)
        return support.chat(opening, fragment, finish="tool_calls")
