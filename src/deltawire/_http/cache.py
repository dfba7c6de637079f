"""`ConversionCache`: the bounds, the clock and the lock around what `_engine/reuse` remembers.

Each party has a shelf of its own, so that the time which a request takes tells nothing of another
party's prompts. The shelves share one bound, and when that is passed, the fullest gives way.

Requests that never come back must not push out those that do. So a shelf has a few *credits*.
Keeping a conversation at first sight spends one, and a hit earns one. With none left, a
conversation is kept only when it is seen again.
"""

import os
import threading
import weakref
from collections.abc import Hashable
from time import monotonic

from deltawire._base.enums import ProtocolName
from deltawire._base.settings import CACHE_BYTES, CACHE_TTL, NOT_NEGATIVE, POSITIVE, check
from deltawire._engine.conversion import Conversion
from deltawire._engine.reuse.checks import Convert
from deltawire._engine.reuse.request import LongRequest
from deltawire._engine.reuse.settled import Settled

MAX_CREDITS = 16
MAX_FAILURES = 3  # in a row, after which a conversation is left alone until it has doubled
MAX_SIGHTINGS = 1024
MAX_CANDIDATES = 256
MAX_EMPTY_SHELVES = 1024  # A `Transport` has a party for each key, and tokens are renewed forever.

_caches: "weakref.WeakSet[ConversionCache]" = weakref.WeakSet()


class ConversionCache:
    """Remembers the settled part of long conversations, so that only what is new is converted.

    Pass it to `convert_request` with a body in bytes. Results are the same with it and without.
    It holds prompts in memory: two to three times each conversation's size, `max_bytes` in all, and
    each for `ttl` seconds after its last turn. Threads can share one. Parties whose prompts must
    stay apart should not, since a quick answer shows that the same prompt was sent before.

    A history of 16 entries and 32 KB or more settles when it is seen for the second time, or for
    the third if many others have come only once. The tools' descriptions may change freely. So may
    the token limit, except Gemini's, and the system prompt, unless it is an entry of the history as
    in Chat. An edit to the history, or a change to the tools' names or another setting, makes it
    settle anew, which costs two whole conversions or more.

    Nothing is reused with `history=`, where calls share an id or Gemini's have none, or under a
    profile key that looks beyond one turn, such as `kept_reasoning`, `unpaired_calls` or
    `duplicates`.
    """

    def __init__(self, max_bytes: int = CACHE_BYTES, ttl: float = CACHE_TTL) -> None:
        check(NOT_NEGATIVE, max_bytes=max_bytes)
        check(POSITIVE, ttl=ttl)
        self._max_bytes, self._ttl = max_bytes, ttl
        self._reset()
        _caches.add(self)

    @property
    def size(self) -> int:
        """About how many bytes it holds now."""
        return self._size

    def clear(self) -> None:
        """Forget every conversation."""
        with self._lock:
            for shelf in list(self._stocked):
                shelf.expire(float("inf"))

    def _reset(self) -> None:
        """Start empty. A forked child does so, since it has no timer and may have a held lock."""
        self._lock = threading.Lock()
        self._shelves: dict[Hashable, _Shelf] = {}
        self._stocked: set[_Shelf] = set()  # those that hold a conversation
        self._size = 0
        self._timer: threading.Timer | None = None

    def _open(
        self, content: bytes, protocol: ProtocolName, party: str, passes_unchanged: bool = True
    ) -> LongRequest | None:
        """Return a party's request with what is known of it, or None if nothing can be."""
        if not self._max_bytes:
            return None
        shelf = self._shelves.get(party) or self._new_shelf(party)
        return LongRequest.of(content, protocol, shelf, passes_unchanged)

    def _new_shelf(self, party: str) -> "_Shelf":
        """Return a shelf for a party that has none, and forget the empty ones if they are many."""
        with self._lock:
            if len(self._shelves) > MAX_EMPTY_SHELVES + 2 * len(self._stocked):
                self._shelves = {key: each for key, each in self._shelves.items() if each.kept}
            return self._shelves.setdefault(party, _Shelf(self))

    def _convert(
        self,
        content: bytes,
        source: ProtocolName,
        target: ProtocolName,
        convert: Convert,
        setting: object,
    ) -> Conversion | None:
        """Serve `convert_request`. Return None if it must convert the bytes itself."""
        request = self._open(content, source, "", passes_unchanged=False)
        # Rounded numbers are found in the request's text, which `convert` is not given.
        if request is None or request.may_round():
            return None
        return request.convert(convert, target, setting)

    def _trim(self) -> None:
        """Keep to the bound on bytes, and see that the timer runs. The lock is held."""
        while self._size > self._max_bytes:
            fullest = max(self._stocked, key=lambda shelf: shelf.size)
            fullest.remove(next(iter(fullest.kept)))
        if self._size and not self._timer:
            due = min(next(iter(shelf.kept.values()))[0] for shelf in self._stocked)
            # A busy cache must not start a thread for each conversation that expires.
            wait = max(due - monotonic(), self._ttl / 100)
            self._timer = threading.Timer(wait, _expire, [weakref.ref(self)])
            self._timer.name, self._timer.daemon = "deltawire-cache", True
            self._timer.start()

    def __del__(self) -> None:
        if timer := getattr(self, "_timer", None):
            timer.cancel()


def _expire(reference: "weakref.ref[ConversionCache]") -> None:
    """Drop what has expired, also when no request comes."""
    if cache := reference():
        with cache._lock:
            for shelf in list(cache._stocked):
                shelf.expire(monotonic())
            cache._timer = None
            cache._trim()


def _after_fork() -> None:
    for cache in _caches:
        cache._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class _Shelf:
    """One party's conversations, as `Shelf` describes."""

    def __init__(self, cache: ConversionCache) -> None:
        # With no cycle of references, a cache that is dropped frees its prompts at once.
        self._cache, self._lock = weakref.ref(cache), cache._lock
        self.kept: dict[Settled, tuple[float, int]] = {}  # its expiry and size, the oldest first
        self.size = 0
        self._by_key: dict[Hashable, list[Settled]] = {}
        self._failures: dict[Hashable, int] = {}  # for each conversation that has been seen
        self._credits = MAX_CREDITS

    def candidates(self, key: Hashable) -> list[Settled]:
        with self._lock:
            self.expire(monotonic())
            return self._by_key.get(key, [])[:-MAX_CANDIDATES:-1]

    def keep(self, settled: Settled | None, replaced: Settled | None) -> None:
        if (cache := self._cache()) is None:
            return
        with self._lock:
            size = settled.size if settled else 0
            for old in (replaced, settled):
                if old in self.kept:
                    self.remove(old)
            if settled and size <= cache._max_bytes:
                self.kept[settled] = monotonic() + cache._ttl, size
                self._by_key.setdefault(settled.key, []).append(settled)
                self._resize(size)
                cache._trim()

    def admits(self, sighting: Hashable) -> bool:
        with self._lock:
            if sighting in self._failures:
                return self._failures[sighting] < MAX_FAILURES
            self._note(sighting, 0)
            has_credit, self._credits = self._credits > 0, max(self._credits - 1, 0)
            return has_credit

    def note_outcome(self, sighting: Hashable, has_paid: bool) -> None:
        with self._lock:
            self._note(sighting, 0 if has_paid else self._failures.get(sighting, 0) + 1)
            self._credits = min(self._credits + has_paid, MAX_CREDITS)

    def expire(self, now: float) -> None:
        """Remove the conversations whose time has come. The lock is held."""
        while self.kept and self.kept[oldest := next(iter(self.kept))][0] <= now:
            self.remove(oldest)

    def remove(self, settled: Settled) -> None:
        """Remove a conversation that is kept. The lock is held."""
        self._resize(-self.kept.pop(settled)[1])
        self._by_key[settled.key].remove(settled)
        if not self._by_key[settled.key]:
            del self._by_key[settled.key]

    def _resize(self, change: int) -> None:
        self.size += change
        if cache := self._cache():
            cache._size += change
            (cache._stocked.add if self.kept else cache._stocked.discard)(self)

    def _note(self, sighting: Hashable, failures: int) -> None:
        self._failures[sighting] = failures
        if len(self._failures) > MAX_SIGHTINGS:
            del self._failures[next(iter(self._failures))]
