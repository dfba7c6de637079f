"""A gateway on a loopback port, in a thread or as the real command, and a scripted model."""

import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from functools import cache

import httpx
import uvicorn

import deltawire
from deltawire.gateway import Config, Gateway, Route, Upstream
from deltawire.gateway._direct import DirectProtocol
from tests import support
from tests.support import PATHS
from tests.support.loopback import PATIENCE, Reply, json_reply

PAIRS = [(client, upstream) for client in support.PROTOCOLS for upstream in support.PROTOCOLS]
# How `hosted` serves a gateway: as `deltawire serve` does, or as an ASGI app. A fixture sets it.
WAYS = {"direct": DirectProtocol, "asgi": "httptools"}
way = "direct"
# The command, but with uvicorn's own protocol class.
AS_ASGI = (
    "import uvicorn; run = uvicorn.run;"
    "uvicorn.run = lambda app, http, **options: run(app, **options);"
    "import deltawire.__main__"
)


def wait_for(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return value


@contextmanager
def hosted(app, **settings):
    """Serve an ASGI app in a thread, and give its URL. `settings` are uvicorn's."""
    is_gateway = isinstance(app, Gateway)
    protocol = WAYS[way if is_gateway else "asgi"]
    options = {"log_config": None, "timeout_graceful_shutdown": 1, "ws": "none", "http": protocol}
    config = uvicorn.Config(app, proxy_headers=False, **options | settings)
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        wait_for(lambda: server.started)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            # The shutdown itself is slow, but no request may log into the next test.
            wait_for(lambda: not server.server_state.tasks)
            wait_for(lambda: not (is_gateway and app._service.drivers))


def config_for(*upstreams, **settings):
    """One route for every model. An upstream may be given as a server and its protocol."""
    listed = [u if isinstance(u, Upstream) else Upstream(u[0].url, u[1]) for u in upstreams]
    return Config([Route("*", listed)], **settings)


def gateway(*upstreams, **settings):
    return hosted(Gateway(config_for(*upstreams, **settings)))


class Command:
    """`deltawire serve` on a free port, with its output in files under `folder`.

    `setup` is Python that the process runs first.
    """

    def __init__(self, folder, *arguments, setup="", **environment):
        folder.mkdir(exist_ok=True)
        self._out, self._err = folder / "stdout", folder / "stderr"
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("DELTAWIRE_")}
        program = ("-m", "deltawire") if way == "direct" else ("-c", AS_ASGI)
        if setup:
            program = "-c", f"{setup}\nimport deltawire.__main__"
        command = [sys.executable, *program, "serve", "--port", "0", *map(str, arguments)]
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self.process = subprocess.Popen(
                command, stdout=out, stderr=err, env=inherited | environment
            )

    def __enter__(self):
        def address():
            assert self.process.poll() is None, self.errors
            found = re.search(r"http://127\.0\.0\.1:\d+", self.errors)
            return "startup complete" in self.errors and found

        try:
            self.url = wait_for(address, 60)[0]
            wait_for(self._is_healthy, 60)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self.process.terminate()
        try:
            self.process.wait(PATIENCE)
        finally:
            self.process.kill()

    def _is_healthy(self):
        try:
            return http().get(f"{self.url}/health").is_success
        except httpx.ConnectError:
            return False

    @property
    def errors(self):
        return self._err.read_text()

    @property
    def records(self):
        return [json.loads(line) for line in self._out.read_text().split("\n")[:-1]]


@cache
def http():
    limits = httpx.Limits(max_keepalive_connections=0)
    return httpx.Client(timeout=PATIENCE, trust_env=False, limits=limits)


def question(protocol, text="hi", **fields):
    turn = [{"role": "user", "content": text}]
    body = {"input": turn} if protocol == "responses" else {"messages": turn}
    limit = {"max_tokens": 2000} if protocol == "messages" else {}
    return {"model": "m", "stream": True, **body, **limit, **fields}


def ask(url, protocol, headers=None, **fields):
    body = question(protocol, **fields)
    return http().post(f"{url}/v1{PATHS[protocol]}", json=body, headers=headers)


def asking(url, protocol, **fields):
    return http().stream("POST", f"{url}/v1{PATHS[protocol]}", json=question(protocol, **fields))


def result_of(response, protocol):
    return support.decode(protocol, response.content)[1]


def says(protocol, *texts, signature=None):
    """A stream with an answer, after signed reasoning if a signature is given."""
    before = _reasoning(protocol, signature)
    if protocol == "chat":
        deltas = [support.chunk({"content": text}) for text in texts]
        return _chat([*before, *deltas], "stop")
    if protocol == "messages":
        return _conforming(
            protocol, support.messages(*before, *support.text_block(bool(before) + 0, *texts))
        )
    content = [{"type": "output_text", "text": "".join(texts), "annotations": []}]
    done = {"type": "message", "id": "msg_1", "role": "assistant", "content": content}
    deltas = [("output_text.delta", {"content_index": 0, "delta": text}) for text in texts]
    events = support.item(bool(before) + 0, done, *deltas, content=[])
    return _conforming(protocol, support.responses(*before, *events))


def calls(protocol, name, arguments, signature=None, **item):
    """A stream with one call. `item` overrides the fields of a Responses item."""
    before, text = _reasoning(protocol, signature), json.dumps(arguments)
    halves = text[:5], text[5:]
    if protocol == "chat":
        opening = support.fragment(halves[0], id="call_1", name=name)
        return _chat([*before, opening, support.fragment(halves[1])], "tool_calls")
    if protocol == "messages":
        block = support.tool_block(bool(before) + 0, "toolu_1", name, *halves)
        return _conforming(protocol, support.messages(*before, *block, stop="tool_use"))
    done = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": name}
    done |= item if "input" in item else {"arguments": text, **item}
    events = support.item(bool(before) + 0, done)
    return _conforming(protocol, support.responses(*before, *events))


def _reasoning(protocol, signature):
    if signature is None:
        return []
    if protocol == "chat":
        details = [{"type": "reasoning.encrypted", "data": signature, "index": 0}]
        return [support.chunk({"reasoning_details": details})]
    if protocol == "messages":
        return support.thinking_block(0, "Let me see.", signature)
    item = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": signature}
    return support.item(0, item)


def _chat(chunks, finish):
    usage = {"prompt_tokens": 5, "completion_tokens": 7, "total_tokens": 12}
    last = support.chunk(finish=finish, usage=usage)
    return _conforming("chat", support.sse(*chunks, last, b"[DONE]"))


def _conforming(protocol, stream):
    """Fill in the fields that a vendor sends and that these short scripts leave out."""
    return support.translate(protocol, protocol, stream)[0]


def model(protocol, stream):
    """A reply that sends the stream frame by frame, or whole to a request that wants no stream."""

    def reply(request):
        if request.json.get("stream"):
            # Were the body to end after its last frame, the next request could overtake that.
            *chunks, last = (b"%x\r\n%b\r\n" % (len(f), f) for f in support.frames(stream))
            headers = {"x-request-id": "req_1", "transfer-encoding": "chunked"}
            return Reply([*chunks, last + b"0\r\n\r\n"], headers=headers, framing=None)
        body = deltawire.translate_response(stream, protocol, protocol).body
        return json_reply(body, headers={"x-request-id": "req_1"})

    return reply


def up_to(stream, text):
    """The frames up to and with the first that holds `text`, and those after it."""
    frames = support.frames(stream)
    end = next(i for i, frame in enumerate(frames) if text.encode() in frame) + 1
    return frames[:end], frames[end:]
