"""A store in Redis, for several machines.

Each value is one Redis string, named `deltawire:NAMESPACE:KEY`. An operation that compares before
it writes is a Lua script, which Redis runs atomically.

A Redis with default settings can forget a write that it has confirmed, and a ledger that forgets a
call would run it again. `volatility` therefore asks the server how it is set up, and names the
first setting that is unsafe or cannot be seen.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import quote, urlsplit

from deltawire._base.errors import StoreError, require
from deltawire.stores._base import Store

TIMEOUT_SECONDS = 5.0

_BAD_URL = (
    "the Redis URL is invalid: expected redis://USER:PASSWORD@HOST:PORT/DB, "
    "with any / ? # or @ in a value percent-encoded"
)
_SWAP = """
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], unpack(ARGV, 2))
return 1
"""
_DELETE = """
if ARGV[1] and redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
return redis.call('DEL', KEYS[1])
"""
_LASTING = """
local values = {}
for index, key in ipairs(KEYS) do
    values[index] = redis.call('PTTL', key) == -1 and redis.call('GET', key)
end
return values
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
_PERSIST = "for _, key in ipairs(KEYS) do redis.call('PERSIST', key) end"


class RedisStore(Store):
    """A store in Redis, as durable as the server is set up to be. It connects on first use."""

    def __init__(self, url: str) -> None:
        redis = require("redis", "redis")
        self._failure, self._rejection = redis.RedisError, redis.ResponseError
        try:
            # An unescaped "/", "?" or "#" makes a host and port of the password's start.
            if "@" in "".join(urlsplit(url)[2:]):
                raise ValueError
            self._client = redis.Redis.from_url(
                url,
                socket_timeout=TIMEOUT_SECONDS,
                socket_connect_timeout=TIMEOUT_SECONDS,
                # A write resent after a lost reply would find its own value and report a conflict.
                retry=redis.retry.Retry(redis.backoff.NoBackoff(), 0),
            )
        except ValueError:
            # The parser's own message quotes the piece that it could not read.
            raise ValueError(_BAD_URL) from None
        self._swap = self._client.register_script(_SWAP)
        self._delete = self._client.register_script(_DELETE)
        self._lasting = self._client.register_script(_LASTING)
        self._renew = self._client.register_script(_RENEW)
        self._persist = self._client.register_script(_PERSIST)

    def get(self, namespace: str, key: str) -> bytes | None:
        value: bytes | None = self._ask(self._client.get, _name(namespace, key))
        return value

    def put(self, namespace: str, key: str, value: bytes, ttl: float | None = None) -> None:
        self._set(namespace, key, value, *_expiry(ttl))

    def add(self, namespace: str, key: str, value: bytes, ttl: float | None = None) -> bool:
        return self._set(namespace, key, value, "NX", *_expiry(ttl))

    def swap(
        self, namespace: str, key: str, old: bytes, new: bytes, ttl: float | None = None
    ) -> bool:
        return bool(self._ask(self._swap, [_name(namespace, key)], [old, new, *_expiry(ttl)]))

    def delete(self, namespace: str, key: str, old: bytes | None = None) -> bool:
        return bool(self._ask(self._delete, [_name(namespace, key)], [] if old is None else [old]))

    def lasting(self, namespace: str) -> dict[str, bytes]:
        return dict(self._lasting_items(namespace))

    def get_many(self, namespace: str, keys: Sequence[str]) -> list[bytes | None]:
        return list(self._ask(self._client.mget, [_name(namespace, key) for key in keys]))

    def keep(self, namespace: str, values: Mapping[str, bytes], ttl: float) -> None:
        # Only the values that are absent are sent.
        named = {_name(namespace, key): value for key, value in values.items()}
        writes = self._client.pipeline()
        for name in self._ask(self._renew, list(named), _expiry(ttl)[1:]):
            writes.execute_command("SET", name, named[name.decode()], "NX", *_expiry(ttl))
        self._ask(writes.execute)

    def containing(self, namespace: str, text: bytes) -> list[bytes]:
        # A scan may give one key twice.
        found = {key: value for key, value in self._lasting_items(namespace) if text in value}
        return list(found.values())

    def persist(self, namespace: str) -> None:
        for names in self._scan(namespace):
            self._ask(self._persist, names)

    def volatility(self) -> str | None:
        info = self._inquire(self._client.info)
        if info is None:
            return "Redis refuses INFO, so its durability is unknown"
        if _evicts(info):
            return "Redis evicts keys when full (set maxmemory-policy noeviction)"
        if not info.get("aof_enabled"):
            return "Redis has no append-only file (set appendonly yes and appendfsync always)"
        if info.get("connected_slaves"):
            return "Redis has replicas, and a failover to one loses the latest writes"
        settings = self._inquire(self._client.config_get, "*appendfsync*")
        if not settings:
            return "Redis refuses CONFIG GET, so its appendfsync is unknown"
        if settings.get("appendfsync") != "always":
            return "Redis confirms writes before they are on disk (set appendfsync always)"
        if settings.get("no-appendfsync-on-rewrite") == "yes":
            return "Redis does not sync during a rewrite (set no-appendfsync-on-rewrite no)"
        return None

    def evicts(self) -> bool:
        return _evicts(self._inquire(self._client.info, "memory") or {})

    def close(self) -> None:
        self._client.close()

    def _scan(self, namespace: str) -> Iterator[list[bytes]]:
        cursor = None
        while cursor != 0:
            pattern = _name(namespace, "*")
            cursor, names = self._ask(self._client.scan, cursor or 0, pattern, 1000)
            yield names

    def _lasting_items(self, namespace: str) -> Iterator[tuple[str, bytes]]:
        prefix = _name(namespace, "")
        for names in self._scan(namespace):
            for name, value in zip(names, self._ask(self._lasting, names), strict=True):
                if value is not None:
                    yield name.decode().removeprefix(prefix), value

    def _inquire(self, command: Callable[..., Any], *arguments: object) -> Any:
        """Return a command's answer, or None if the server forbids it, as hosted ones often do."""
        try:
            return self._ask(command, *arguments)
        except StoreError as error:
            if isinstance(error.__cause__, self._rejection):
                return None
            raise

    def _set(self, namespace: str, key: str, *arguments: object) -> bool:
        return bool(
            self._ask(self._client.execute_command, "SET", _name(namespace, key), *arguments)
        )

    def _ask(self, command: Callable[..., Any], *arguments: object) -> Any:
        """Run a command of the Redis client, and raise its failure as a `StoreError`."""
        try:
            return command(*arguments)
        except self._failure as error:
            raise StoreError(f"cannot use the Redis store: {error}") from error


def _evicts(info: dict[str, Any]) -> bool:
    return bool(info.get("maxmemory")) and info.get("maxmemory_policy") != "noeviction"


def _name(namespace: str, key: str) -> str:
    # Quoting leaves the namespace with no colon and no wildcard.
    return f"deltawire:{quote(namespace, safe='')}:{key}"


def _expiry(ttl: float | None) -> tuple[object, ...]:
    return () if ttl is None else ("PX", max(1, math.ceil(ttl * 1000)))
