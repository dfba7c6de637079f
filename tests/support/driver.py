"""Driving an exchange by hand, with no socket and a clock that the test sets."""

import json

from deltawire import Upstream
from deltawire._exchange.exchange import Exchange
from deltawire._exchange.routing import Route, Routing
from deltawire._exchange.steps import Head
from tests.support.harness import question


def upstreams(*protocols, **options):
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
