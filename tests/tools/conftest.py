from functools import partial

import anyio
import pytest

from deltawire.tools import Toolbox
from tests.support.redis_server import redis_cluster, redis_server, running_cluster, store_location

__all__ = ["redis_cluster", "redis_server", "running_cluster", "store_location"]


@pytest.fixture(params=["sync", "asyncio", "trio"])
def backend(request):
    return request.param


@pytest.fixture
def run(backend):
    """Call `run` or `arun` of a toolbox or a loop."""

    def call(runner, subject, scope="request-1", **options):
        if backend == "sync":
            return runner.run(subject, scope=scope, **options)
        return anyio.run(partial(runner.arun, subject, scope=scope, **options), backend=backend)

    return call


@pytest.fixture
def box(tmp_path):
    with Toolbox(tmp_path / "calls.db") as box:
        yield box
