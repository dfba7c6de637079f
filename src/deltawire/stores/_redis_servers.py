"""Reaching Redis, whether it is one server or a cluster. Both have the same kind of URL.

A cluster spreads keys over 16,384 slots, and refuses a command that names keys of two:

    CROSSSLOT Keys in request don't hash to the same slot

Keys have the same names in both, so data can move from a server to a cluster, and a large client's
conversations spread over all shards. In a cluster, work on many keys is therefore one command for
each, all sent as a pipeline. The methods here raise the Redis client's own exceptions.
"""

from collections.abc import Sequence
from typing import Any

from deltawire._base.errors import require

TIMEOUT_SECONDS = 5.0


class OneServer:
    """A Redis that holds all keys. Making this opens no connection."""

    def __init__(self, url: str) -> None:
        self._url, self._redis = url, require("redis", "redis")
        self.client: Any = self._redis.Redis.from_url(url, **self._options())

    def as_found(self) -> "OneServer":
        """Ask the server what it is. Return its `Cluster` if it has one, and otherwise this."""
        with self._redis.Redis.from_url(self._url, **self._options()) as asker:
            try:
                asker.execute_command("CLUSTER", "SLOTS")
            except self._redis.ResponseError:
                return self
        return Cluster(self._url)

    def primaries(self) -> list[Any]:
        """Return a client for each server that takes writes."""
        return [self.client]

    def get_many(self, names: list[str]) -> list[bytes | None]:
        return list(self.client.mget(names))

    def run_over(self, script: str, names: Sequence[Any], *arguments: object) -> list[Any]:
        """Run a script that treats each key by itself and returns a list. Return all entries."""
        return list(self.client.eval(script, len(names), *names, *arguments))

    def _options(self) -> dict[str, Any]:
        return {
            "socket_timeout": TIMEOUT_SECONDS,
            "socket_connect_timeout": TIMEOUT_SECONDS,
            # A write resent after a lost reply would find its own value and report a conflict.
            "retry": self._redis.retry.Retry(self._redis.backoff.NoBackoff(), 0),
        }


class Cluster(OneServer):
    """A Redis Cluster, whose nodes are learned from the one in the URL when this is made."""

    def __init__(self, url: str) -> None:
        self._redis = require("redis", "redis")
        # The URL's host name stays in use, since every node that it led to may be replaced.
        self.client = self._redis.RedisCluster.from_url(
            url, dynamic_startup_nodes=False, **self._options()
        )

    def primaries(self) -> list[Any]:
        # A shard may have been added since a command last had reason to ask.
        self.client.nodes_manager.initialize()
        return [self.client.get_redis_connection(node) for node in self.client.get_primaries()]

    def get_many(self, names: list[str]) -> list[bytes | None]:
        reads = self.client.pipeline()
        for name in names:
            reads.get(name)
        return list(reads.execute())

    def run_over(self, script: str, names: Sequence[Any], *arguments: object) -> list[Any]:
        # Even keys of one slot go singly, since they are on two nodes while the slot is moved.
        runs = self.client.pipeline()
        for name in names:
            runs.execute_command("EVAL", script, 1, name, *arguments)
        return [entry for entries in runs.execute() for entry in entries]
