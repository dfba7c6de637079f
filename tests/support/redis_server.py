"""A private redis-server on loopback."""

import shutil
import socket
import subprocess
import time

import pytest


class RedisServer:
    """Keeps its data in `folder` and syncs each write, so it survives `kill` and `start`."""

    def __init__(self, folder, *options):
        if shutil.which("redis-server") is None:
            pytest.skip("redis-server is not installed")
        self.redis = pytest.importorskip("redis")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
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

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.kill()


@pytest.fixture
def redis_server(tmp_path):
    with RedisServer(tmp_path) as server:
        yield server


@pytest.fixture(params=["sqlite", "redis"])
def store_location(request, tmp_path):
    """An empty store of each kind, as `open_store` takes it."""
    if request.param == "sqlite":
        return str(tmp_path / "store.db")
    return request.getfixturevalue("redis_server").url
