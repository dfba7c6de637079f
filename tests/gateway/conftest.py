import logging

import pytest

from tests.support import harness
from tests.support.harness import wait_for
from tests.support.redis_server import redis_cluster, redis_server, running_cluster, store_location

__all__ = ["redis_cluster", "redis_server", "running_cluster", "store_location"]


@pytest.fixture(params=harness.WAYS)
def both_ways(request, monkeypatch):
    """Run a test against the direct way of serving, and against the ASGI app."""
    monkeypatch.setattr(harness, "way", request.param)


@pytest.fixture
def logged(caplog):
    """A function that waits for that many summary records, and returns them."""
    caplog.set_level(logging.INFO, "deltawire.gateway")

    def records(count=1):
        def so_far():
            return [r.summary for r in caplog.records if r.name == "deltawire.gateway"]

        wait_for(lambda: len(so_far()) >= count)
        assert len(so_far()) == count
        return so_far()

    return records
