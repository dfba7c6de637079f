"""The interface of a store."""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

# Some values by their keys, and for how many seconds they are to last.
Batch = tuple[Mapping[str, bytes], float]


class Count(NamedTuple):
    """What a counter held before an increment, and how many seconds it has until it expires."""

    before: int
    seconds_left: float


def incremented(
    held: bytes | None, amount: int, ttl: float, below: int | None
) -> tuple[Count, bytes | None]:
    """Apply `Store.increment` to a counter's value. Return its answer, and any new value."""
    now = time.time()
    before, expiry = map(float, held.split()) if held else (0, now)
    if expiry <= now:
        before, expiry = 0, now + ttl
    is_full = below is not None and before >= below
    new = None if is_full else b"%d %r" % (max(before + amount, 0), expiry)
    return Count(int(before), round(expiry - now, 3) or 0.001), new


class Store(ABC):
    """Bytes under a namespace and a key. Every method blocks, is atomic and is thread-safe.

    `ttl` is in seconds, and None keeps the value for good. An expired value is absent.
    A subclass that can lose a confirmed write must override `volatility`.
    """

    @abstractmethod
    def get(self, namespace: str, key: str) -> bytes | None:
        """Return the key's value, or None if it is absent."""

    @abstractmethod
    def put(self, namespace: str, key: str, value: bytes, ttl: float | None = None) -> None:
        """Set the key's value, in place of any that it has."""

    @abstractmethod
    def add(self, namespace: str, key: str, value: bytes, ttl: float | None = None) -> bool:
        """Put the value if the key is absent, and say whether it was."""

    @abstractmethod
    def swap(
        self, namespace: str, key: str, old: bytes, new: bytes, ttl: float | None = None
    ) -> bool:
        """Put `new` if the key holds `old`, and say whether it did."""

    @abstractmethod
    def delete(self, namespace: str, key: str, old: bytes | None = None) -> bool:
        """Remove the key, or with `old` only if it holds that, and say whether it was removed."""

    @abstractmethod
    def lasting(self, namespace: str) -> dict[str, bytes]:
        """The entries that have no expiry. Unlike the other methods, this is not atomic."""

    def get_many(self, namespace: str, keys: Sequence[str]) -> list[bytes | None]:
        """The value of each key. Override it to save round trips."""
        return [self.get(namespace, key) for key in keys]

    def keep(self, namespace: str, values: Mapping[str, bytes], ttl: float) -> None:
        """Have each key last for `ttl` at least. One that exists already has this value.

        This need not be atomic, but the last key becomes visible no sooner than the others.
        """
        for key, value in values.items():
            self.put(namespace, key, value, ttl)

    def keep_each(self, namespace: str, batches: Sequence[Batch]) -> None:
        """Do as `keep` does with each batch in turn. A store may save a commit by having all."""
        for values, ttl in batches:
            self.keep(namespace, values, ttl)

    def increment(
        self, namespace: str, key: str, amount: int, ttl: float, below: int | None = None
    ) -> Count:
        """Add to a counter, unless it has reached `below`. It never goes under zero.

        A counter expires `ttl` after its first increment. Only this method can read its value.
        """
        while True:
            held = self.get(namespace, key)
            count, new = incremented(held, amount, ttl, below)
            if new is None:
                return count
            if held is None and self.add(namespace, key, new, ttl):
                return count
            if held is not None and self.swap(namespace, key, held, new, count.seconds_left):
                return count

    def sweep(self) -> None:
        """Erase what has expired, if the store does not do so by itself."""
        return

    def containing(self, namespace: str, text: bytes) -> list[bytes]:
        """The lasting values that contain `text`. Override it to avoid holding all the others."""
        return [value for value in self.lasting(namespace).values() if text in value]

    def persist(self, namespace: str) -> None:
        """Remove the expiry of every value that is still there, if the store can list them."""
        return

    def volatility(self) -> str | None:
        """Why the store could lose a write that it has confirmed, or None if it cannot."""
        return "it evicts keys when full" if self.evicts() else None

    def evicts(self) -> bool:
        """Whether the store discards unexpired values when it is full."""
        return False

    def _is_far_from_eviction(self, namespace: str, key: str) -> bool:
        """Whether a key is there and, as far as the store can tell, will not soon be discarded.

        Asking must not postpone its eviction, since the key stands for others that are not read.
        """
        return self.get(namespace, key) is not None

    @abstractmethod
    def close(self) -> None:
        """Release the connections. Using the store again reopens them."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
