import logging
from dataclasses import fields

import pytest

from deltawire import Summary
from deltawire.gateway._log import LOG_FIELDS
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
        undeclared = set().union(*so_far()) - {*LOG_FIELDS, *(f.name for f in fields(Summary))}
        assert not undeclared, "add these to LOG_FIELDS, so that the reference has them"
        return so_far()

    return records
