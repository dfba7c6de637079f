"""A store in Redis or in a Redis Cluster, for several machines.

Each value is one Redis string, named `deltawire:NAMESPACE:KEY`. An operation that compares before
it writes is a Lua script, which Redis runs atomically.

A Redis with default settings can forget a write that it has confirmed, and a ledger that forgets a
call would run it again. `volatility` therefore asks each server how it is set up, and names the
first setting that is unsafe or cannot be seen.
"""

import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote, urlsplit

from deltawire._base.errors import StoreError, require
from deltawire.stores._base import Count, Store

_BAD_URL = (
    "the Redis URL is invalid: expected redis://USER:PASSWORD@HOST:PORT/DB, "
    "with any / ? # or @ in a value percent-encoded"
)
# Redis serves nobody else while a script runs.
_KEYS_IN_A_SCRIPT = 1000
_SWAP = """
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], unpack(ARGV, 2))
return 1
"""
_DELETE = """
if ARGV[1] and redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
return redis.call('DEL', KEYS[1])
"""
_INCREMENT = """
local before, left = tonumber(redis.call('GET', KEYS[1]) or 0), redis.call('PTTL', KEYS[1])
if left < 0 then left = tonumber(ARGV[2]) end
if not ARGV[3] or before < tonumber(ARGV[3]) then
    local after = string.format('%.0f', math.max(before + ARGV[1], 0))
    redis.call('SET', KEYS[1], after, 'PX', math.max(left, 1))
end
return {before, left}
"""
_LASTING = """
local found = {}
for _, key in ipairs(KEYS) do
    if redis.call('PTTL', key) == -1 then found[#found + 1] = {key, redis.call('GET', key)} end
end
return found
"""
_RENEW = """
local absent = {}
for _, key in ipairs(KEYS) do
    local left = redis.call('PTTL', key)
    if left == -2 then absent[#absent + 1] = key
    elseif left >= 0 and left < tonumber(ARGV[1]) then redis.call('PEXPIRE', key, ARGV[1]) end
end
return absent
"""
_ABSENT = -2  # what PTTL answers for a key that is not there
_PERSIST = "for _, key in ipairs(KEYS) do redis.call('PERSIST', key) end return {}"


# Reaching Redis, whether it is one server or a cluster. Both have the same kind of URL.
#
# A cluster spreads keys over 16,384 slots, and refuses a command that names keys of two:
#
#     CROSSSLOT Keys in request don't hash to the same slot
#
# Keys have the same names in both, so data can move from a server to a cluster, and a large
# client's conversations spread over all shards. In a cluster, work on many keys is therefore one
# command for each, all sent as a pipeline. The methods here raise the Redis client's own
# exceptions.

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


class RedisStore(Store):
    """A store in Redis, as durable as the server is set up to be. It connects on first use.

    For a cluster, `url` names any of its nodes.

    A ledger needs `appendonly yes`, `appendfsync always`, `no-appendfsync-on-rewrite no`, no
    eviction and no replica, since a failover loses the latest writes. It checks every shard with
    `INFO` and `CONFIG GET`, which some hosted servers refuse. Conversations can use any Redis.
    """

    def __init__(self, url: str) -> None:
        redis = require("redis", "redis")
        self._failures = redis.RedisError, redis.exceptions.RedisClusterException
        self._rejection = redis.ResponseError
        try:
            # An unescaped "/", "?" or "#" makes a host and port of the password's start.
            if "@" in "".join(urlsplit(url)[2:]):
                raise ValueError
            self._named = OneServer(url)
        except ValueError:
            # The parser's own message quotes the piece that it could not read.
            raise ValueError(_BAD_URL) from None
        self._found: OneServer | None = None
        self._lock = threading.Lock()

    def get(self, namespace: str, key: str) -> bytes | None:
        value: bytes | None = self._ask("GET", _name(namespace, key))
        return value

    def _is_far_from_eviction(self, namespace: str, key: str) -> bool:
        # A server that evicts counts GET as a use of the key, but not PTTL.
        return bool(self._ask("PTTL", _name(namespace, key)) != _ABSENT)

    def put(self, namespace: str, key: str, value: bytes, ttl: float | None = None) -> None:
        self._ask("SET", _name(namespace, key), value, *_expiry(ttl))

    def add(self, namespace: str, key: str, value: bytes, ttl: float | None = None) -> bool:
        return bool(self._ask("SET", _name(namespace, key), value, "NX", *_expiry(ttl)))

    def swap(
        self, namespace: str, key: str, old: bytes, new: bytes, ttl: float | None = None
    ) -> bool:
        return bool(self._ask("EVAL", _SWAP, 1, _name(namespace, key), old, new, *_expiry(ttl)))

    def delete(self, namespace: str, key: str, old: bytes | None = None) -> bool:
        expected = [] if old is None else [old]
        return bool(self._ask("EVAL", _DELETE, 1, _name(namespace, key), *expected))

    def increment(
        self, namespace: str, key: str, amount: int, ttl: float, below: int | None = None
    ) -> Count:
        # The server's clock ends the period, so the callers' clocks need not agree.
        arguments = [amount, _expiry(ttl)[1], *([] if below is None else [below])]
        before, left = self._ask("EVAL", _INCREMENT, 1, _name(namespace, key), *arguments)
        return Count(before, left / 1000)

    def lasting(self, namespace: str) -> dict[str, bytes]:
        return dict(self._lasting_items(namespace))

    def get_many(self, namespace: str, keys: Sequence[str]) -> list[bytes | None]:
        with self._reached() as redis:
            return redis.get_many([_name(namespace, key) for key in keys])

    def keep(self, namespace: str, values: Mapping[str, bytes], ttl: float) -> None:
        named = {_name(namespace, key).encode(): value for key, value in values.items()}
        with self._reached() as redis:
            # Only the values that are absent are sent.
            every, absent = list(named), []
            for at in range(0, len(every), _KEYS_IN_A_SCRIPT):
                some = every[at : at + _KEYS_IN_A_SCRIPT]
                absent += redis.run_over(_RENEW, some, _expiry(ttl)[1])
            # Shards write side by side, so the last key waits until the others are there.
            for names in (absent[:-1], absent[-1:]):
                writes = redis.client.pipeline(transaction=False)
                for name in names:
                    writes.execute_command("SET", name, named[name], "NX", *_expiry(ttl))
                writes.execute()

    def containing(self, namespace: str, text: bytes) -> list[bytes]:
        # A scan may give one key twice.
        found = {key: value for key, value in self._lasting_items(namespace) if text in value}
        return list(found.values())

    def persist(self, namespace: str) -> None:
        with self._reached() as redis:
            for names in _scan(redis, namespace):
                redis.run_over(_PERSIST, names)

    def volatility(self) -> str | None:
        with self._reached() as redis:
            return next(filter(None, map(self._volatility_of, redis.primaries())), None)

    def evicts(self) -> bool:
        with self._reached() as redis:
            return any(
                _evicts(self._inquire(each.info, "memory") or {}) for each in redis.primaries()
            )

    def close(self) -> None:
        with self._lock:
            found, self._found = self._found, None
        (found or self._named).client.close()

    def _volatility_of(self, server: Any) -> str | None:
        info = self._inquire(server.info)
        if info is None:
            return "Redis refuses INFO, so its durability is unknown"
        if _evicts(info):
            return "Redis evicts keys when full (set maxmemory-policy noeviction)"
        if not info.get("aof_enabled"):
            return "Redis has no append-only file (set appendonly yes and appendfsync always)"
        if info.get("connected_slaves"):
            return "Redis has replicas, and a failover to one loses the latest writes"
        settings = self._inquire(server.config_get, "*appendfsync*")
        if not settings:
            return "Redis refuses CONFIG GET, so its appendfsync is unknown"
        if settings.get("appendfsync") != "always":
            return "Redis confirms writes before they are on disk (set appendfsync always)"
        if settings.get("no-appendfsync-on-rewrite") == "yes":
            return "Redis does not sync during a rewrite (set no-appendfsync-on-rewrite no)"
        return None

    def _lasting_items(self, namespace: str) -> Iterator[tuple[str, bytes]]:
        prefix = _name(namespace, "")
        with self._reached() as redis:
            for names in _scan(redis, namespace):
                for name, value in redis.run_over(_LASTING, names):
                    yield name.decode().removeprefix(prefix), value

    def _inquire(self, command: Callable[..., Any], *arguments: object) -> Any:
        """Return a command's answer, or None if the server forbids it, as hosted ones often do."""
        try:
            return command(*arguments)
        except self._rejection:
            return None

    def _ask(self, *command: object) -> Any:
        """Return the answer to a command that names one key."""
        with self._reached() as redis:
            return redis.client.execute_command(*command)

    @contextmanager
    def _reached(self) -> Iterator[OneServer]:
        """Give the server or its cluster, and raise any failure in the block as a `StoreError`."""
        try:
            yield self._found or self._find()
        except self._failures as error:
            raise StoreError(f"cannot use the Redis store: {error}") from error

    def _find(self) -> OneServer:
        # Asking under the lock would make each thread wait out the timeouts of those before it.
        found = self._named.as_found()
        with self._lock:
            kept = self._found = self._found or found
        if found is not kept:
            found.client.close()
        return kept


def _scan(redis: OneServer, namespace: str) -> Iterator[list[bytes]]:
    """Yield the names of a namespace's keys, in batches."""
    for server in redis.primaries():
        cursor = None
        while cursor != 0:
            cursor, names = server.scan(cursor or 0, _name(namespace, "*"), 1000)
            yield names


def _evicts(info: dict[str, Any]) -> bool:
    return bool(info.get("maxmemory")) and info.get("maxmemory_policy") != "noeviction"


def _name(namespace: str, key: str) -> str:
    # Quoting leaves the namespace with no colon and no wildcard.
    return f"deltawire:{quote(namespace, safe='')}:{key}"


def _expiry(ttl: float | None) -> tuple[object, ...]:
    return () if ttl is None else ("PX", max(1, math.ceil(ttl * 1000)))
