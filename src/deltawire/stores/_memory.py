"""A store in one process's memory, for the conversations of a gateway that was given no other."""

import threading
from collections import OrderedDict
from collections.abc import Mapping
from math import inf
from time import monotonic

from deltawire._base.errors import StoreError
from deltawire.stores._base import Store

# What Python spends on an entry besides its key and value. Many small ones must fill the store too.
ENTRY_BYTES = 350
# An entry is near its eviction once this share of the store's size has been written after it.
NEARLY_EVICTED = 0.75

_Name = tuple[str, str]  # a namespace and a key
# A value, the time at which it expires, and how many bytes the store had been given before it.
_Entry = tuple[bytes | None, float, int]
_ABSENT: _Entry = None, 0.0, 0


class MemoryStore(Store):
    """Holds at most `max_bytes`, and makes room by forgetting what was written longest ago."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes, self._bytes = max_bytes, 0
        self._written = 0  # in bytes, whether or not they are still held
        self._entries: OrderedDict[_Name, _Entry] = OrderedDict()  # in the order of their writes
        self._lock = threading.RLock()

    def get(self, namespace: str, key: str) -> bytes | None:
        with self._lock:
            value, expiry, _ = self._entries.get((namespace, key), _ABSENT)
        return value if expiry > monotonic() else None

    def put(self, namespace: str, key: str, value: bytes, ttl: float | None = None) -> None:
        self._write(namespace, {key: value}, inf if ttl is None else ttl, may_shorten=True)

    def add(self, namespace: str, key: str, value: bytes, ttl: float | None = None) -> bool:
        return self._put_if(namespace, key, None, value, ttl)

    def swap(
        self, namespace: str, key: str, old: bytes, new: bytes, ttl: float | None = None
    ) -> bool:
        return self._put_if(namespace, key, old, new, ttl)

    def delete(self, namespace: str, key: str, old: bytes | None = None) -> bool:
        with self._lock:
            held = self.get(namespace, key)
            if is_removed := held is not None and old in (None, held):
                self._forget((namespace, key))
        return is_removed

    def lasting(self, namespace: str) -> dict[str, bytes]:
        with self._lock:
            return {
                key: value
                for (space, key), (value, expiry, _) in self._entries.items()
                if space == namespace and expiry == inf and value is not None
            }

    def keep(self, namespace: str, values: Mapping[str, bytes], ttl: float) -> None:
        self._write(namespace, values, ttl, may_shorten=False)

    def sweep(self) -> None:
        """Erase the oldest entries that have expired. Under one `ttl`, no later one has."""
        with self._lock:
            while self._entries and self.get(*(oldest := next(iter(self._entries)))) is None:
                self._forget(oldest)

    def evicts(self) -> bool:
        return True

    def close(self) -> None:
        """Do nothing, since there is no connection, and a gateway may serve again."""

    def _is_far_from_eviction(self, namespace: str, key: str) -> bool:
        with self._lock:
            _, expiry, written = self._entries.get((namespace, key), _ABSENT)
            since = self._written - written
        return expiry > monotonic() and since < NEARLY_EVICTED * self._max_bytes

    def _write(
        self, namespace: str, values: Mapping[str, bytes], ttl: float, may_shorten: bool
    ) -> None:
        """Make these the newest entries. Unless `may_shorten`, each keeps a later expiry."""
        # What could never fit would push out every other conversation, and then its own start.
        if (size := sum(map(_size, values, values.values()))) > self._max_bytes:
            raise StoreError(f"the store's memory holds only {self._max_bytes} bytes")
        expiry = monotonic() + ttl
        with self._lock:
            for key, value in values.items():
                earlier = self._forget((namespace, key))
                until = expiry if may_shorten else max(expiry, earlier)
                self._entries[namespace, key] = value, until, self._written
            self._bytes += size
            self._written += size
            while self._bytes > self._max_bytes:
                self._forget(next(iter(self._entries)))

    def _put_if(
        self, namespace: str, key: str, old: bytes | None, new: bytes, ttl: float | None
    ) -> bool:
        with self._lock:
            if is_put := self.get(namespace, key) == old:
                self.put(namespace, key, new, ttl)
        return is_put

    def _forget(self, name: _Name) -> float:
        """Remove any entry of this name, and return its expiry, or else 0."""
        value, expiry, _ = self._entries.pop(name, _ABSENT)
        if value is not None:
            self._bytes -= _size(name[1], value)
        return expiry


def _size(key: str, value: bytes) -> int:
    return ENTRY_BYTES + len(key) + len(value)
