"""Spreading conversations over upstreams by weight, with weighted rendezvous hashing.

Each upstream draws a number from its own identity and the conversation's, and the best draw wins.
So every worker agrees without sharing anything, and an upstream that is added, removed or resting
moves only its own share of the conversations.
"""

from collections.abc import Sequence
from hashlib import blake2b
from math import inf, log

from deltawire._exchange.upstream import Upstream
from deltawire._model.requests.neutral import Json
from deltawire._protocols.common.opening import conversation_marks


def by_weight(upstreams: Sequence[Upstream], body: Json) -> list[Upstream]:
    """Those with a weight in this conversation's order, and then the others in their own."""
    marks = "\n".join(conversation_marks(body)).encode(errors="replace")
    conversation = blake2b(marks, digest_size=16).digest()

    def draw(upstream: Upstream) -> float:
        if upstream.weight is None:
            return inf
        bits = blake2b(upstream.identity + conversation, digest_size=6).digest()
        # The least of exponential draws falls to each in proportion to its rate.
        return -log((int.from_bytes(bits) + 0.5) / (1 << 48)) / upstream.weight

    return sorted(upstreams, key=draw)
