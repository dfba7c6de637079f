"""Whatever befalls an exchange, the same is sent and stored with a `ConversionCache` as without."""

import os
import random

import pytest

from deltawire._base.losses import UNSUPPORTED_CODES
from deltawire._exchange.steps import Save
from deltawire.stores._histories import Histories
from deltawire.stores._memory import MemoryStore
from tests.support import PROTOCOLS
from tests.support.caching import asked, routings, tiny  # noqa: F401 (`tiny` is a fixture)
from tests.support.driver import upstreams
from tests.support.harness import says
from tests.support.histories import Conversation

SEEDS = int(os.environ.get("DELTAWIRE_CACHE_SEEDS", "1"))
ERRORS = [
    (503, "Busy"),
    (400, "Bad request"),
    (400, "Could not process image"),
    (400, "Invalid `signature` in `thinking` block"),
    (400, "messages.2.content.0.cache_control: Extra inputs are not permitted"),
]


def course(routing, store, client, body, owner, errors):
    """Return each request that is sent, with its losses, and then the history that is stored."""
    exchange, seen = asked(routing, client, body, owner), []
    for error in (*errors, None):
        if not (request := exchange.next_request(0)):
            break
        record = exchange.record
        seen.append((request.url, request.content, record.request_losses, exchange.may_have_acted))
        status, message = error or (200, "")
        kind = "application/json" if error else "text/event-stream"
        failure = b'{"error": {"message": "%b"}}' % message.encode()
        exchange.receive_head(status, {"content-type": kind}, 0)
        exchange.receive(failure if error else says(record.upstream.protocol, "hi"), 0)
        if exchange.is_connected:
            exchange.receive_end(0)
    for save in (step for step in exchange.output if type(step) is Save):
        Histories(store, owner).save(save.response_id, save.items(), save.item_ids, 60)
        seen.append(Histories(store, owner).load(save.response_id)[:-1])
    return seen


@pytest.mark.usefixtures("tiny")
@pytest.mark.parametrize("client", PROTOCOLS)
@pytest.mark.parametrize("seed", range(3 * SEEDS))
def test_fallbacks_corrections_keys_and_the_store(monkeypatch, client, seed):
    monkeypatch.setattr("deltawire._exchange.intake.MIN_REQUEST_BYTES", 0)
    rng = random.Random(f"{client} {seed}")
    listed = upstreams(*rng.choices(PROTOCOLS, k=1 + seed % 2), allow=UNSUPPORTED_CODES)
    pair = routings(listed, has_store=True, has_keys=True, is_shared=True, max_rest=0)
    stores = MemoryStore(1 << 24), MemoryStore(1 << 24)
    conversation = Conversation(client, listed[0].protocol, seed, 0.03)
    conversation.body |= {"stream": True} | ({"store": True} if client == "responses" else {})
    for turn in range(8):
        turn_of = conversation.next(), rng.choice("aaab"), rng.sample(ERRORS, turn % 3)
        cached, plain = (course(*each, client, *turn_of) for each in zip(pair, stores, strict=True))
        is_same = cached == plain
        assert cached and is_same, f"turn {turn}"
    assert pair[0].cache.size
