"""A real llama.cpp behind `deltawire serve`, under a template that refuses a later system message.

Start this with `make llama LLAMA_SERVER=path/to/llama-server LLAMA_MODEL=path/to/model.gguf`.
Any small chat model will do. The requests have the agents' shapes, but not their long prompts.
"""

import os
import socket
import subprocess
from contextlib import suppress
from itertools import chain
from pathlib import Path

import httpx
import pytest

from tests.interop import manual
from tests.support import PATHS, decode
from tests.support import bodies as b
from tests.support.agent_clients import claude_code, codex
from tests.support.harness import Command, wait_for
from tests.support.servers.mocks import SERVERS

LIMIT = 48  # Enough for one whole call.
SERVER, MODEL = os.environ.get("LLAMA_SERVER"), os.environ.get("LLAMA_MODEL")
pytestmark = pytest.mark.skipif(not (SERVER and MODEL), reason="set LLAMA_SERVER and LLAMA_MODEL")


def post(url, protocol, body):
    return httpx.post(f"{url}/v1{PATHS[protocol]}", json=body, timeout=120, trust_env=False)


@pytest.fixture(scope="module")
def llama():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url, template = f"http://127.0.0.1:{port}", Path(__file__).with_name("strict.jinja")
    command = [SERVER, "-m", MODEL, "--chat-template-file", template, "--jinja", "--offline"]
    command += f"--host 127.0.0.1 --port {port} -c 4096 -t 1 -np 1 --temp 0".split()

    def is_ready():
        assert process.poll() is None, "llama-server has exited"
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/health", trust_env=False).is_success

    with subprocess.Popen(command) as process:
        try:
            wait_for(is_ready, 120)
            yield url
        finally:
            process.kill()


def claude_code_request():
    """A turn after two calls, with a later system message and an image in a result."""
    return claude_code(adaptive=True) | {"max_tokens": LIMIT}


def codex_request():
    """Developer messages at the start, and another after a sandbox change."""
    body = codex("default")
    later = [b.assistant("Done."), {"role": "developer", "content": "Read only."}, b.user("Hello?")]
    return body | {"input": body["input"] + later, "max_output_tokens": LIMIT}


def test_the_server_refuses_a_later_system_message_as_its_mock_does(llama):
    body = b.request("chat", b.user("Hi."), {"role": "system", "content": "A rule."})
    response, fault = post(llama, "chat", body), SERVERS["llama.cpp"].refusal(body)
    assert response.status_code in (400, fault.status)
    assert response.json()["error"]["message"].endswith(fault.message.splitlines()[-1])


@pytest.mark.parametrize("profile", [True, False], ids=["profile", "corrections"])
@pytest.mark.parametrize(
    ("protocol", "request_of"), [("messages", claude_code_request), ("responses", codex_request)]
)
def test_a_request_in_an_agents_shape_is_answered(protocol, request_of, profile, llama, tmp_path):
    flags = manual.serve_flags("llama.cpp", llama)
    if not profile:
        del flags["--profile"]
    with Command(tmp_path, *chain(*flags.items())) as gateway:
        response = post(gateway.url, protocol, request_of())
    assert response.status_code == 200, response.text
    result = decode(protocol, response.content)[1]
    assert result.state == "completed"
    assert result.text or result.tool_calls
    assert 0 < result.usage.output_tokens <= LIMIT
