"""Rows of counters in memory that all of a gateway's workers can read.

Each worker writes only to a slot of its own, so counting takes no lock and no system call. A slot
is its length in use and then its rows. A row is two sizes, its key as JSON, and its numbers.

A limit must be checked and counted in one step, so `SharedCounts` does take a lock.

prometheus-client only formats the sums. Its own mode for several processes takes a lock for each
addition, is switched on for a whole process, and leaves files behind.
"""

import mmap
import os
import struct
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import count
from multiprocessing import reduction
from typing import Any

from deltawire._core import dumps, loads
from deltawire.stores._base import Count, incremented

# Only the pages in use take memory. A row takes about 150 bytes.
SLOT_BYTES = 16 << 20
OTHER = "(other)"
_KEPT_FOR_OTHER = 4096
_USED, _SIZES = struct.Struct("Q"), struct.Struct("II")
_NUMBER_BYTES = 8

CounterKey = tuple[str | None, ...]  # the name of a table, and then labels


class UnnamedFile:
    """A file with no name, which spawned workers inherit. It is gone when the last of them is."""

    def __init__(self, descriptor: Any = None) -> None:
        if descriptor is not None:
            self._file: int = descriptor.detach()
        elif hasattr(os, "memfd_create"):
            self._file = os.memfd_create("deltawire-counts")
        else:
            with tempfile.TemporaryFile() as file:
                self._file = os.dup(file.fileno())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (reduction.DupFd(self._file),)


class SharedCounts(UnnamedFile):
    """`Store.increment` for workers that have no store. The file is one JSON object."""

    _threads_lock = threading.Lock()  # A file's lock only keeps other processes out.

    def increment(
        self, namespace: str, key: str, amount: int, ttl: float, below: int | None = None
    ) -> Count:
        import fcntl

        with self._threads_lock:
            fcntl.lockf(self._file, fcntl.LOCK_EX)
            try:
                text = os.pread(self._file, os.fstat(self._file).st_size, 0)
                values, name = loads(text or b"{}"), f"{namespace}:{key}"
                answer, new = incremented(values.get(name, "").encode(), amount, ttl, below)
                if new:
                    # With padding it takes one write, so a worker that is killed leaves it whole.
                    os.pwrite(self._file, dumps(values | {name: new.decode()}).ljust(len(text)), 0)
                return answer
            finally:
                fcntl.lockf(self._file, fcntl.LOCK_UN)


class SharedSlots(UnnamedFile):
    """The slots in which workers count for `/metrics`."""

    def claim(self) -> mmap.mmap:
        """The first free slot. A lock ends with its process, so a successor goes on counting."""
        import fcntl

        for start in count(0, SLOT_BYTES):
            with suppress(BlockingIOError, PermissionError):
                fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, start)
                break
        # Unlike setting the file's size, this cannot cut off the slot of a faster worker.
        os.pwrite(self._file, b"\0", start + SLOT_BYTES - 1)
        return mmap.mmap(self._file, SLOT_BYTES, offset=start)

    def read(self) -> Iterator[bytes]:
        """The part in use of each slot. Closing a second mapping would drop this process's lock."""
        for start in range(0, os.fstat(self._file).st_size, SLOT_BYTES):
            (used,) = _USED.unpack(os.pread(self._file, _USED.size, start))
            yield os.pread(self._file, used, start + _USED.size)


class Counters(dict[CounterKey, Any]):
    """`counters[key][column] += 1` counts. `widths` has the number of columns of each table."""

    def __init__(self, widths: Mapping[str, int], shared: SharedSlots | None = None) -> None:
        self._widths, self._shared, self._lock = widths, shared, threading.Lock()
        slot = shared.claim() if shared else mmap.mmap(-1, SLOT_BYTES, access=mmap.ACCESS_COPY)
        self._used = memoryview(slot)[: _USED.size].cast("Q")
        self._rows = memoryview(slot)[_USED.size : -_NUMBER_BYTES]
        self.update(_rows_in(self._rows[: self._used[0]]))

    def __missing__(self, key: CounterKey) -> Any:
        if self._used[0] > len(self._rows) - _KEPT_FOR_OTHER:
            key = key[0], *[OTHER] * (len(key) - 1)
        with self._lock:
            if key not in self:
                self._append(key)
        return self[key]

    def totals(self) -> dict[CounterKey, list[float]]:
        """Each row, summed over all workers that there have been."""
        totals: dict[CounterKey, list[float]] = {}
        for slot in self._shared.read() if self._shared else [bytes(self._rows[: self._used[0]])]:
            for key, row in _rows_in(memoryview(slot)):
                so_far = totals.get(key, [0.0] * len(row))
                totals[key] = [a + b for a, b in zip(so_far, row, strict=True)]
        return totals

    def _append(self, key: CounterKey) -> None:
        text, width, start = dumps(key), self._widths[str(key[0])] * _NUMBER_BYTES, self._used[0]
        text += b" " * (-len(text) % _NUMBER_BYTES)  # so that each number is written in one step
        row = _SIZES.pack(len(text), width) + text + bytes(width)
        end = start + len(row)
        self._rows[start:end] = row
        self._used[0] = end  # Only now can a reader see the row.
        self[key] = self._rows[end - width : end].cast("d")


def _rows_in(data: memoryview) -> Iterator[tuple[CounterKey, Any]]:
    at = 0
    while at < len(data):
        key_size, width = _SIZES.unpack_from(data, at)
        key_at = at + _SIZES.size
        at = key_at + key_size + width
        yield tuple(loads(bytes(data[key_at : at - width]))), data[at - width : at].cast("d")
