"""Passing a recorded reply through an exchange, with no server."""

from tests.real_servers import cuts
from tests.support import frames
from tests.support.driver import begin, sent


def replay(reply, client, listed):
    """What a client makes of a recorded reply that has passed through an exchange."""
    exchange = begin(client, listed, cuts.request(client, reply.limit, reply.is_streamed))
    # An exchange may ask again, and the server then does the same.
    while exchange.record.status is None:
        if exchange.next_request(0) is None:
            break
        exchange.receive_head(reply.status, {}, 0)
        for frame in frames(reply.body.encode()):
            if exchange.is_connected:
                exchange.receive(frame, 0)
        if exchange.is_connected:
            exchange.receive_end(0, EOFError() if reply.is_broken else None)
    head, content = sent(exchange)
    return cuts.view(client, head.status, content)
