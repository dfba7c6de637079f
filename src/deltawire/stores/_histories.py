"""Conversations in a store, in space that grows only with what is new in each turn.

An item is kept once, under a name made from its content. A history is a JSON list, in which each
element is an item or the name of another such list. Saving a history renews all that it names, so
it outlives the earlier responses that it continues.

Renewing each item of a long conversation would cost more than all the rest of its turn. So the runs
that the gateway's cache has settled are kept for a little longer than is asked, and are then left
alone until that spare time is used up.
"""

import os
import time
from collections.abc import Iterable, Sequence
from hashlib import sha256
from operator import attrgetter
from typing import Any

from deltawire._base.enums import Json
from deltawire._core import dumps, loads
from deltawire._engine.reuse.request import SettledEntries
from deltawire._engine.reuse.settled import Receipt
from deltawire.stores._base import Store

NAMESPACE = "responses"
# Each full run of so many elements becomes one list. A longer history shares those runs.
RUN_LENGTH = 16
MAX_SPARE_SECONDS = 600.0
# So many bytes take a store about as long as one more entry does.
BYTES_PER_ENTRY = 4096
_UNTIL = attrgetter("until")


class Histories:
    """The conversations that one client key has stored. No entry is shared with another key."""

    def __init__(self, store: Store, owner: str) -> None:
        self._store, self._owner = store, owner
        self.entries = 0  # how many it has set out to read or write, as a measure of its work

    def save(
        self,
        response_id: str,
        items: Sequence[Json | SettledEntries],
        item_ids: Iterable[str],
        ttl: float,
    ) -> None:
        """Keep a history under its response's id, and the items with these ids under theirs."""
        settled = [item for item in items if isinstance(item, SettledEntries)]
        entries, wanted, names = dict[str, bytes](), set(item_ids), []
        settled_names = iter(self._keep_settled(settled, ttl))
        for item in items:
            if isinstance(item, SettledEntries):
                names.append(next(settled_names))
                continue
            names.append(self._add(entries, dumps([item])))
            if (item_id := str(item.get("id"))) in wanted:
                entries[self._item_key(item_id)] = dumps(names[-1:])
        entries[f"{self._owner}:{response_id}"] = self._listed(entries, names)
        self._store.keep(NAMESPACE, entries, ttl)

    def load(self, response_id: str) -> list[Json] | None:
        """Return the items of a response's history, or None if any of them is missing."""
        return self._expand([f"{self._owner}:{response_id}"], must_be_whole=True)

    def find(self, item_ids: Sequence[str]) -> list[Json]:
        """The items with these ids that are there."""
        keys = [self._item_key(item_id) for item_id in dict.fromkeys(item_ids)]
        return self._expand([*keys], must_be_whole=False) or []

    def _keep_settled(self, settled: list[SettledEntries], ttl: float) -> list[str]:
        """See that these runs of items last for `ttl`, and return the name of each."""
        now, store = time.time(), self._store
        names = self._names_lasting([each.piece.stored for each in settled], now + ttl)
        if not (missing := [at for at, name in enumerate(names) if not name]):
            return names
        entries = {(witness := f"#{os.urandom(16).hex()}"): b"[]"}
        for at in missing:
            items = [self._add(entries, dumps([item])) for item in settled[at].parse()]
            names[at] = self._add(entries, self._listed(entries, items))
        store.keep(NAMESPACE, entries, lifetime := ttl + min(ttl / 20, MAX_SPARE_SECONDS))
        for at in missing:
            settled[at].piece.stored = Receipt(store, names[at], now + lifetime, witness)
        return names

    def _names_lasting(self, receipts: list[Receipt | None], until: float) -> list[str]:
        """Return the name on each receipt that holds until that time, and "" for any other."""
        held = [r if r and r.store is self._store and r.until >= until else None for r in receipts]
        oldest = min(filter(None, held), key=_UNTIL, default=None)
        # A store may be emptied by a restart, or forget its oldest entries when it is full.
        if oldest and self._store.get(NAMESPACE, oldest.witness) is None:
            return [""] * len(receipts)
        return [receipt.name if receipt else "" for receipt in held]

    def _listed(self, entries: dict[str, bytes], names: list[str]) -> bytes:
        """Return a short list that stands for these names, and add the runs that it names."""
        rest: list[str] = []
        while names:
            whole = len(names) - len(names) % RUN_LENGTH
            rest[:0] = names[whole:]
            runs = [names[at : at + RUN_LENGTH] for at in range(0, whole, RUN_LENGTH)]
            names = [self._add(entries, dumps(run)) for run in runs]
        return dumps(rest)

    def _item_key(self, item_id: str) -> str:
        return self._name(b"id " + dumps(item_id))

    def _name(self, content: bytes) -> str:
        return "#" + sha256(dumps(self._owner) + content).hexdigest()[:32]

    def _add(self, entries: dict[str, bytes], content: bytes) -> str:
        self.entries += 1 + len(content) // BYTES_PER_ENTRY
        # The copy leaves behind the serializer's spare room, which is kilobytes for each item.
        entries[name := self._name(content)] = bytes(memoryview(content))
        return name

    def _expand(self, elements: list[Any], must_be_whole: bool) -> list[Json] | None:
        """Replace names with what they stand for, at one read of the store for each level."""
        while names := list({element for element in elements if type(element) is str}):
            self.entries += len(names)
            found = dict(zip(names, self._store.get_many(NAMESPACE, names), strict=True))
            self.entries += sum(map(len, filter(None, found.values()))) // BYTES_PER_ENTRY
            if must_be_whole and None in found.values():
                return None
            lists = {name: loads(content or b"[]") for name, content in found.items()}
            elements = [x for e in elements for x in (lists[e] if type(e) is str else [e])]
        return elements
