"""What the tests of `ConversionCache` share."""

import pytest

from deltawire._engine.reuse import abridged, learning, request, settled
from deltawire._exchange.exchange import Exchange
from deltawire._exchange.routing import Route, Routing
from deltawire.requests import ConversionCache


@pytest.fixture
def tiny(monkeypatch):
    """Make the thresholds so small that a short history has several gaps."""
    for module in (learning, settled):
        monkeypatch.setattr(module, "MIN_RUN_BYTES", 256)
    monkeypatch.setattr(request, "MIN_REQUEST_BYTES", 0)
    monkeypatch.setattr(abridged, "MIN_MEDIA_BYTES", 900)
    monkeypatch.setattr("deltawire._http.cache.MAX_FAILURES", 100)
    monkeypatch.setattr("deltawire._http.cache.MAX_CREDITS", 100)


def routings(listed, **attributes):
    """The same routes with a cache and with none."""
    pair = Routing([Route("*", listed)]), Routing([Route("*", listed)])
    pair[0].cache = ConversionCache()
    for routing in pair:
        vars(routing).update(attributes)
    return pair


def asked(routing, client, body, owner=""):
    exchange = Exchange(routing, client, 0)
    exchange.owner = owner
    exchange.receive_request(body[:1000], True, 0)
    exchange.receive_request(body[1000:], False, 0)
    return exchange
