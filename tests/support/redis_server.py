"""A private redis-server on loopback, or a cluster of them."""

import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

import pytest


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


class RedisServer:
    """Keeps its data in `folder` and syncs each write, so it survives `kill` and `start`."""

    def __init__(self, folder, *options):
        if shutil.which("redis-server") is None:
            pytest.skip("redis-server is not installed")
        self.redis = pytest.importorskip("redis")
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.command = [
            *("redis-server", "--bind", "127.0.0.1", "--port", str(self.port)),
            *("--dir", str(folder), "--save", "", "--appendonly", "yes"),
            *("--appendfsync", "always", *options),
        ]

    def start(self):
        self.process = subprocess.Popen(self.command, stdout=subprocess.DEVNULL)
        deadline = time.monotonic() + 30
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                with self.redis.Redis.from_url(self.url) as client:
                    client.ping()
            except self.redis.ConnectionError:
                time.sleep(0.02)
            else:
                return
        self.kill()
        pytest.fail("redis-server did not start")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def ask(self, *command):
        with self.redis.Redis.from_url(self.url) as client:
            return client.execute_command(*command)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.kill()


@pytest.fixture
def redis_server(tmp_path):
    with RedisServer(tmp_path) as server:
        yield server


@contextmanager
def cluster_of(folder, shards):
    """Give the servers of a new cluster, each with an equal run of slots."""
    with ExitStack() as stack:
        servers, buses = [], [free_port() for _ in range(shards)]
        for place, bus in enumerate(buses):
            (own := folder / f"node-{place}").mkdir()
            options = "--cluster-enabled", "yes", "--cluster-port", str(bus)
            servers.append(server := stack.enter_context(RedisServer(own, *options)))
            slots = range(16384 * place // shards, 16384 * (place + 1) // shards)
            server.ask("CLUSTER", "ADDSLOTS", *slots)
            server.ask("CLUSTER", "SET-CONFIG-EPOCH", place + 1)
            if place:
                server.ask("CLUSTER", "MEET", "127.0.0.1", servers[0].port, buses[0])
        deadline = time.monotonic() + 30
        while not all(b"cluster_state:ok" in each.ask("CLUSTER", "INFO") for each in servers):
            assert time.monotonic() < deadline, "the cluster did not form"
            time.sleep(0.05)
        yield servers


@pytest.fixture(scope="session")
def running_cluster(tmp_path_factory):
    # A cluster takes two seconds to form, so tests share one.
    with cluster_of(tmp_path_factory.mktemp("cluster"), 3) as servers:
        yield servers


@pytest.fixture
def redis_cluster(running_cluster):
    """The servers of an empty cluster of three shards."""
    for server in running_cluster:
        server.ask("FLUSHALL")
    return running_cluster


@pytest.fixture(params=["sqlite", "redis"])
def store_location(request, tmp_path):
    """An empty store of each kind, as `open_store` takes it."""
    return empty_store(request, tmp_path)


def empty_store(request, tmp_path):
    """The location of a store of the kind that is a fixture's parameter."""
    if request.param == "cluster":
        return request.getfixturevalue("redis_cluster")[0].url
    if request.param == "sqlite":
        return str(tmp_path / "store.db")
    return request.getfixturevalue("redis_server").url
