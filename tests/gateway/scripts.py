"""Replies and requests that several of the gateway's tests use."""

import deltawire
from tests.support.harness import model, says
from tests.support.loopback import json_reply

HOSTED = {
    "chat": {"web_search_options": {}},
    "responses": {"tools": [{"type": "mcp", "server_label": "pay"}]},
    "messages": {"mcp_servers": [{"type": "url", "name": "pay"}]},
}
BUSY = json_reply({"error": {"message": "busy"}}, 503)


def answering(protocol, text="hi", signature=None):
    return model(protocol, says(protocol, text, signature=signature))


def response_of(response):
    """The Responses object of a reply, streamed or not."""
    assert response.status_code == 200, response.text
    return deltawire.translate_response(response.content, "responses", "responses").body


def follow_up(protocol, response):
    """A request whose history holds the reply, as the client would replay it."""
    body = deltawire.translate_response(response.content, protocol, protocol).body
    if protocol == "responses":
        said = body["output"]
    elif protocol == "chat":
        said = [body["choices"][0]["message"]]
    else:
        said = [{"role": "assistant", "content": body["content"]}]
    asked = {"role": "user", "content": "and?"}
    return {"input" if protocol == "responses" else "messages": [asked, *said, asked]}
