"""Driving an exchange by hand, with no socket and a clock that the test sets."""

import json

from deltawire import Upstream
from deltawire._exchange.exchange import Exchange
from deltawire._exchange.routing import Route, Routing
from deltawire._exchange.steps import Head, Phase
from tests.support.harness import question, says


def upstreams(*protocols, **options):
    options = {"discovery": False} | options  # No server is there to describe its models.
    return [Upstream(f"http://host{n}.test", name, **options) for n, name in enumerate(protocols)]


def begin(client, listed, fields=None, **settings):
    """An exchange that has had the client's whole request at time 0."""
    exchange = Exchange(Routing([Route("*", listed)], **settings), client, 0)
    exchange.receive_request(json.dumps(question(client, **fields or {})).encode(), False, 0)
    return exchange


def reply(exchange, body, status=200, headers=None, now=0):
    """Send the next request and answer it. Return that request."""
    request = exchange.next_request(now)
    exchange.receive_head(status, headers or {}, now)
    exchange.receive(body if isinstance(body, bytes) else json.dumps(body).encode(), now)
    if exchange.is_connected:
        exchange.receive_end(now)
    return request


def sent(exchange):
    """Take the output: the head if there is one, and the bytes."""
    output = list(exchange.output)
    exchange.output.clear()
    head = next((step for step in output if type(step) is Head), None)
    return head, b"".join(step for step in output if type(step) is bytes)


def routing(*protocols, **settings):
    return Routing([Route("*", upstreams(*protocols))], **settings)


def judge(mock, body):
    """The status and body with which a strict mock rejects a request, or None if it takes it."""
    return (fault := mock.refusal(body)) and (fault.status, mock.error(fault))


def run(routes, server, client="chat", body=None, now=0, headers=None, decoded=False, **fields):
    """Drive one exchange to its end. Return it, and the bodies that went upstream.

    `server` gives a status and an answer for a body, or None to say "ok". The field `owner` is the
    client's key.
    """
    exchange, bodies = Exchange(routes, client, now, headers or {}, decoded=decoded), []
    exchange.owner = fields.pop("owner", "")
    exchange.receive_request(json.dumps(body or question(client) | fields).encode(), False, now)
    while exchange.phase is not Phase.DONE:
        if request := exchange.next_request(now):
            bodies.append(Sent(json.loads(request.content)))
            bodies[-1].request = request
            protocol = exchange.record.upstream.protocol
            status, answer = server(bodies[-1]) or (200, says(protocol, "ok"))
            exchange.receive_head(status, {}, now)
            exchange.receive(answer if type(answer) is bytes else json.dumps(answer).encode(), now)
            if exchange.is_connected:
                exchange.receive_end(now)
    return exchange, bodies


class Sent(dict):
    """A body that went upstream, with its HTTP `request`."""
