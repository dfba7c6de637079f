"""Clients whose conversations depend on what a gateway stored or gave them.

This uses only public names, so that it runs under any release from 0.2.0 on. Each client talks for
a while, and yields the requests with which it would go on.
"""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import permutations

from fastapi.testclient import TestClient

from deltawire.gateway import Config, Gateway, Route, Upstream

OWNER, STRANGER = "the-key-of-the-owner", "the-key-of-a-stranger"
PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
HISTORY_FIELDS = ("messages", "input", "previous_response_id")
A_CENTURY = 100 * 365 * 86400
ARGUMENTS = {"city": "Tromsø"}
IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,iVBORw0KGgo="}


def reply_of(protocol, n):
    """Return a whole reply with signed reasoning, a text and a call, each marked with `n`."""
    text, signature, call_id = f"Answer {n}.", f"SIGNED-{n}", f"call_{n}"
    function = {"name": "weather", "arguments": json.dumps(ARGUMENTS)}
    if protocol == "chat":
        details = [{"type": "reasoning.encrypted", "data": signature, "index": 0}]
        call = {"id": call_id, "type": "function", "function": function}
        call["extra_content"] = {"google": {"thought_signature": f"CALL-{signature}"}}
        message = {"content": text, "reasoning_details": details, "tool_calls": [call]}
        choice = {"index": 0, "message": {"role": "assistant", **message}}
        return {"object": "chat.completion", "choices": [choice | {"finish_reason": "tool_calls"}]}
    if protocol == "messages":
        content = [
            {"type": "thinking", "thinking": "Let me see.", "signature": signature},
            {"type": "text", "text": text},
            {"type": "tool_use", "id": call_id, "name": "weather", "input": ARGUMENTS},
        ]
        return {"type": "message", "content": content, "stop_reason": "tool_use"}
    parts = [{"type": "output_text", "text": text, "annotations": []}]
    output = [
        {"type": "reasoning", "id": f"rs_{n}", "summary": [], "encrypted_content": signature},
        {"type": "message", "id": f"msg_{n}", "role": "assistant", "content": parts},
        {"type": "function_call", "id": f"fc_{n}", "call_id": call_id, **function},
    ]
    return {"object": "response", "id": f"resp_{n}", "status": "completed", "output": output}


class _Model(BaseHTTPRequestHandler):
    def do_POST(self):
        bodies = self.server.bodies
        bodies.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        protocol = next(name for name, path in PATHS.items() if path == self.path)
        content = json.dumps(reply_of(protocol, len(bodies))).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


class Served:
    """A gateway, in which each model's name is the protocol of its upstream."""

    def __init__(self, http, bodies):
        self._http, self._bodies = http, bodies

    def send(self, protocol, body, key=OWNER):
        return self._http.post(PATHS[protocol], json=body, headers={"x-api-key": key})

    def ask(self, protocol, body):
        response = self.send(protocol, body)
        assert response.is_success, response.text
        return response.json()

    def history_sent(self, protocol, body):
        """Send a request, and return the history that the upstream got for it."""
        self.ask(protocol, body)
        return {name: value for name, value in self._bodies[-1].items() if name in HISTORY_FIELDS}


@contextmanager
def served(store):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Model) as server:
        server.bodies, url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        # A name keeps an upstream's issuer the same on any port.
        profile = {"auto_cache": "none"}
        routes = [Route(p, [Upstream(url, p, name=p, profile=profile)]) for p in PATHS]
        config = Config(routes, client_keys=[OWNER, STRANGER], store=store, store_ttl=A_CENTURY)
        try:
            with TestClient(Gateway(config), base_url="http://127.0.0.1") as http:
                yield Served(http, server.bodies)
        finally:
            server.shutdown()


def request(protocol, upstream, entries, **fields):
    if protocol == "responses":
        return {"model": upstream, "input": entries, **fields}
    return {"model": upstream, "messages": entries, "max_tokens": 2000, **fields}


def user(content):
    return {"role": "user", "content": content}


def result_for(response):
    call_id = next(item["call_id"] for item in response["output"] if "call_id" in item)
    return {"type": "function_call_output", "call_id": call_id, "output": "sunny"}


def stored_conversations(gateway):
    """Yield requests that continue a stored history, at its start and past a run of 16 items."""
    for upstream in ("chat", "messages"):
        responses, entries, link = [], [user([{"type": "input_text", "text": "Where?"}, IMAGE])], {}
        for turn in range(1, 6):
            response = gateway.ask("responses", request("responses", upstream, entries, **link))
            responses.append(response)
            entries = [result_for(response), user(f"Question {turn}?")]
            link = {"previous_response_id": response["id"]}
            if turn in (1, 5):
                body = request("responses", upstream, entries, **link)
                yield f"history of {turn} on {upstream}", "responses", body
        yield f"stored items on {upstream}", "responses", referring(responses[2], upstream)


def referring(response, upstream):
    references = [{"type": "item_reference", "id": item["id"]} for item in response["output"]]
    return request("responses", upstream, [user("Where?"), *references, result_for(response)])


def locked_ids(gateway):
    """Yield requests with a Responses upstream's ids, which are locked to the client's key."""
    response = gateway.ask("responses", request("responses", "responses", [user("Where?")]))
    link = {"previous_response_id": response["id"]}
    body = request("responses", "responses", [result_for(response)], **link)
    yield "locked response", "responses", body
    yield "locked items", "responses", referring(response, "responses")


def envelopes(gateway):
    """Yield requests that bring back another protocol's signed reasoning."""
    for protocol, upstream in permutations(PATHS, 2):
        fields = {"store": False} if protocol == "responses" else {}
        reply = gateway.ask(protocol, request(protocol, upstream, [user("Where?")], **fields))
        entries = [user("Where?"), *answered(protocol, reply)]
        body = request(protocol, upstream, entries, **fields)
        yield f"envelope of {upstream} in {protocol}", protocol, body


def answered(protocol, reply):
    """Return a reply as its client sends it back, with a result for its call."""
    if protocol == "responses":
        return [*reply["output"], result_for(reply)]
    if protocol == "chat":
        message = reply["choices"][0]["message"]
        call_id = message["tool_calls"][0]["id"]
        return [message, {"role": "tool", "tool_call_id": call_id, "content": "sunny"}]
    call_id = next(block["id"] for block in reply["content"] if block["type"] == "tool_use")
    result = {"type": "tool_result", "tool_use_id": call_id, "content": "sunny"}
    return [{"role": "assistant", "content": reply["content"]}, user([result])]
