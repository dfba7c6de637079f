"""The durable record of calls with side effects.

Each call is one entry in a store, under its idempotency key. The entry is added atomically before
the tool runs, so of several processes that meet the same call, only one wins the claim.

    claimed -> succeeded   the tool returned, and replays get its value
            -> failed      the tool raised, and replays get the failure
            -> in_doubt    it timed out or was interrupted, and may have taken effect

An entry stays `claimed` if its process dies. Neither that nor doubt ever expires, because running
the call again could repeat its effect. Only the application can end them: with `resolve` if the
effect took place, and with `release` if it did not.

Entries outlive releases of this library, so keys, digests and the stored form must never change.
"""

import json
import math
import os
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from hashlib import sha256
from inspect import isawaitable
from operator import attrgetter
from typing import Any, NamedTuple

from deltawire._base.errors import LedgerError
from deltawire._base.reprs import short_repr
from deltawire._core import dumps, loads
from deltawire.stores import Store, StoreError
from deltawire.tools._outcome import Failure
from deltawire.tools._values import decode, encode

NAMESPACE = "calls"
_PINS = "call-digests"  # the namespace of `Ledger._pinned`
# This opens the token of each entry whose digest is that of values, where 0.2.0's is that of a
# spelling. A field of its own would make the entry unreadable to a 0.2.0 on the same store.
_BY_VALUES = "v"
# The namespace and key of the mark that `_cancel_expiries` has been through a store.
_EXPIRIES_CANCELLED = ("migrations", "calls-do-not-expire")
# A server's settings can change while we run, by a restart or by command.
RECHECK_SECONDS = 5.0


class Status(StrEnum):
    """How far a recorded call has come."""

    CLAIMED = "claimed"  # It has begun, and has no result yet.
    IN_DOUBT = "in_doubt"  # No result came in time, so it may or may not have taken effect.
    SUCCEEDED = "succeeded"
    FAILED = "failed"


class Fingerprint(NamedTuple):
    """The digests that identify a call's arguments. For an untyped tool the two are the same."""

    digest: str  # of the values that the tool would get
    spelling: str  # the digest of the JSON that the model wrote, as 0.2.0 stored it
    # That JSON itself, if it could come to another digest later: through a validator that reads the
    # clock or a database, or a stated value that only today equals a factory's.
    unsteady: str | None = None


@short_repr("message")
@dataclass(slots=True)
class Entry:
    """The ledger's record of one call.

    `key` is the call's canonical id, and `call_id` the provider's id for its first delivery.
    """

    key: str
    scope: str
    protocol: str | None
    call_id: str
    tool: str
    digest: str  # of the call's arguments
    claimed_at: float  # the Unix time at which the call was about to run
    deadline: float | None  # the Unix time by which it should have ended
    # Tells this claim from a later one for the same key, after a release.
    token: str = field(default_factory=lambda: _BY_VALUES + os.urandom(8).hex(), repr=False)
    status: Status = Status.CLAIMED
    error: Failure | None = None
    message: str | None = None
    result: str | None = field(default=None, repr=False)  # `value` as it is stored

    @property
    def value(self) -> Any:
        """What the tool returned, or None if no result is recorded."""
        return None if self.result is None else decode(self.result.encode())

    @property
    def settled(self) -> bool:
        """Whether the call is known to have succeeded or failed."""
        return self.status in (Status.SUCCEEDED, Status.FAILED)

    @property
    def returned(self) -> bool:
        """Whether there is a `value`. A call in doubt has one if it returned after its timeout."""
        return self.result is not None

    @property
    def running(self) -> bool:
        """Whether this process is still running the call, even past its timeout."""
        return is_running(self.token)

    @property
    def may_be_running(self) -> bool:
        """Whether the claim's owner still has time in which to bring a result."""
        in_time = self.deadline is None or time.time() < self.deadline
        return self.status is Status.CLAIMED and in_time


class Ledger:
    """The record of a toolbox's calls with side effects, in which doubt is listed and resolved.

    A claim has no expiry until it is settled, so doubt never turns into a second effect.
    """

    def __init__(
        self, store: Store, retention: float | None, wait: float, allow_volatile: bool
    ) -> None:
        self._store = store
        self._retention = retention
        self._wait = wait
        self._next_check = math.inf if allow_volatile else -math.inf
        self._has_old_expiries = retention is None

    def get(self, key: str) -> Entry | None:
        """Return the entry with this key, or None if there is none."""
        stored = self._store.get(NAMESPACE, key)
        return None if stored is None else _read(stored)

    def in_doubt(self) -> list[Entry]:
        """The calls with no result that timed out or outlasted a duplicate's wait, oldest first."""
        waited_out = time.time() - self._wait
        entries = {
            entry.key: entry
            for text in (b'"status":"claimed"', b'"status":"in_doubt"')
            for entry in map(_read, self._store.containing(NAMESPACE, text))
            if not entry.settled and (entry.claimed_at <= waited_out or not entry.may_be_running)
        }
        return sorted(entries.values(), key=lambda entry: entry.claimed_at)

    def resolve(self, key: str, value: object) -> None:
        """Record that a call in doubt did take effect. Its replays then get `value`."""
        stored, entry = self._existing(key)
        if entry.settled:
            raise LedgerError(f"the call {key} already has a result")
        entry.status, entry.result = Status.SUCCEEDED, encode(value).decode()
        if not self._store.swap(NAMESPACE, key, stored, _written(entry), self._retention):
            raise LedgerError(f"the call {key} changed meanwhile: look at it again")

    def release(self, key: str, *, force: bool = False) -> None:
        """Record that a failed or doubtful call took no effect. Its next replay runs the tool.

        Within the tool's `timeout` this needs `force`, which vouches that another process has
        ended. It does not free a call that this one runs.
        """
        stored, entry = self._existing(key)
        if entry.status is Status.SUCCEEDED:
            raise LedgerError(f"the call {key} succeeded")
        if entry.running:
            raise LedgerError(f"the call {key} may still be running: this process has not ended it")
        if entry.may_be_running and not force:
            raise LedgerError(f"the call {key} may still be running: force=True if it is not")
        if not self._store.delete(NAMESPACE, key, stored):
            raise LedgerError(f"the call {key} changed meanwhile: look at it again")

    def _claim(self, entry: Entry) -> bytes | Entry:
        """Return the stored claim if this caller won it, or else the entry that was there."""
        self._check_store()
        self._cancel_expiries()
        claim = _written(entry)
        while True:
            try:
                if self._store.add(NAMESPACE, entry.key, claim):
                    return claim
            except StoreError:
                # The write may have arrived, and would put a call that never ran in doubt.
                with suppress(StoreError):
                    self._store.delete(NAMESPACE, entry.key, claim)
                raise
            if earlier := self.get(entry.key):
                return earlier

    def _pinned(self, name: str, digest: str, may_write: bool) -> str:
        """The digest that was first given under this name, so that a retry keeps its key."""
        while (first := self._store.get(_PINS, name)) is None:
            if not may_write or self._store.add(_PINS, name, digest.encode(), self._retention):
                return digest
        return first.decode()

    def _has_spelling(self, key: str, spelling: str) -> bool:
        """Whether 0.2.0 recorded a call that was spelled so under this key."""
        entry = self.get(key)
        return bool(entry and entry.digest == spelling and not entry.token.startswith(_BY_VALUES))

    def _check_store(self) -> None:
        """Raise `StoreError` if the store could forget a claim. It is asked every few seconds."""
        now = time.monotonic()
        if now < self._next_check:
            return
        if reason := self._store.volatility():
            raise StoreError(
                f"the store could forget a call, which would then run again: {reason}. "
                "To accept that, pass allow_volatile_store=True to the Toolbox"
            )
        self._next_check = now + RECHECK_SECONDS

    def _cancel_expiries(self) -> None:
        """Keep the results that 0.1.0 stored for 30 days only.

        This is done once for a store, so that it spares what is later given a `retention`.
        """
        if self._has_old_expiries and self._store.get(*_EXPIRIES_CANCELLED) is None:
            self._store.persist(NAMESPACE)
            self._store.put(*_EXPIRIES_CANCELLED, b"")
        self._has_old_expiries = False

    def _keep(self, key: str) -> None:
        """Cancel one result's expiry, in case `_cancel_expiries` came before it or missed it."""
        if self._retention is None and (stored := self._store.get(NAMESPACE, key)):
            self._store.swap(NAMESPACE, key, stored, stored)

    def _record_late(self, entry: Entry, result: bytes) -> None:
        """Add a value to an entry in doubt, unless that has been resolved meanwhile."""
        late = replace(entry, result=result.decode())
        self._store.swap(NAMESPACE, entry.key, _written(entry), _written(late))

    def _record(self, claim: bytes, entry: Entry) -> None:
        """Replace a claim by the entry that says how its call ended."""
        ttl = self._retention if entry.settled else None
        written = _written(entry)
        if not self._store.swap(NAMESPACE, entry.key, claim, written, ttl):
            # The claim was resolved, which stands, or released although the tool was running.
            self._store.add(NAMESPACE, entry.key, written, ttl)

    def _existing(self, key: str) -> tuple[bytes, Entry]:
        stored = self._store.get(NAMESPACE, key)
        if stored is None:
            raise LedgerError(f"the ledger has no call {key}")
        return stored, _read(stored)


def arguments_digest(raw_arguments: str) -> str:
    """Return a digest of JSON that ignores key order, spacing, escapes and `5.0` for `5`."""
    return sha256(_canonical(_parse(raw_arguments)).encode()).hexdigest()


def idempotency_key(*identity: object) -> str:
    """Return the key for an identity, plain enough for another service's idempotency header."""
    return "dw_" + sha256(_canonical(identity).encode()).hexdigest()[:32]


def _number(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number


# Stored keys depend on these bytes, so they come from the standard library and never change.
_parse = json.JSONDecoder(parse_float=_number).decode
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


_field_values = attrgetter(*Entry.__slots__)


def _written(entry: Entry) -> bytes:
    return dumps(dict(zip(Entry.__slots__, _field_values(entry), strict=True)))


def _read(stored: bytes) -> Entry:
    try:
        entry = Entry(**loads(stored))
        entry.status = Status(entry.status)
        entry.error = entry.error and Failure(entry.error)
    except (TypeError, ValueError) as error:
        raise StoreError("the store holds a ledger entry that this release cannot read") from error
    return entry


# A timeout ends the wait for a tool, but not its thread, nor a coroutine that ignores cancellation.
# So a claim is released only if this process is no longer running it. The register of running
# claims is one for the process, since any toolbox on the same store can do the releasing.

_running: set[str] = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_running.clear)


def is_running(token: str) -> bool:
    """Whether this process is still at work on the claim with this token."""
    return token in _running


class Execution:
    """One claim's run. It lasts until both its owner and the tool's code have left it."""

    __slots__ = ("_holders", "_lock", "_on_return", "_returned", "_token")

    def __init__(self, token: str) -> None:
        self._token = token
        self._lock = threading.Lock()
        self._holders = 1
        self._returned: list[Any] = []
        self._on_return: Callable[[Any], None] | None = None
        _running.add(token)

    def leave(self) -> None:
        """Give up one hold. The owner has the first."""
        with self._lock:
            self._holders -= 1
            if not self._holders:
                _running.discard(self._token)

    def call(self, function: Callable[[], Any]) -> Any:
        """Call the tool, and hold the execution until it has ended."""
        with self._held():
            value = function()
            if isawaitable(value):
                return self._awaited(value)
            with self._lock:
                self._returned.append(value)
                on_return = self._on_return
            if on_return is not None:
                on_return(value)
            return value

    def on_return(self, callback: Callable[[Any], None]) -> None:
        """Pass a sync tool's value to `callback`: now if it has one, or else on its own thread."""
        with self._lock:
            self._on_return = callback
            returned = self._returned.copy()
        for value in returned:
            callback(value)

    async def _awaited(self, awaitable: Awaitable[Any]) -> Any:
        with self._held():
            return await awaitable

    @contextmanager
    def _held(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                # The claim may have been released by now, so a late start could repeat the effect.
                raise TimeoutError("the call timed out before it started")
            self._holders += 1
        try:
            yield
        finally:
            self.leave()
