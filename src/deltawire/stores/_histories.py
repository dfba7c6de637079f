"""Conversations in a store, in space that grows only with what is new in each turn.

An item is kept once, under a name made from its content. A history is a JSON list, in which each
element is an item or the name of another such list. Saving a history renews all that it names, so
it outlives the earlier responses that it continues.

Renewing each item of a long conversation would cost more than all the rest of its turn. So the runs
that the gateway's cache has settled are kept for a little longer than is asked, and are then left
alone until that spare time is used up. The short run of one turn is kept as a single list, in the
client's own bytes, since parsing it and naming each item would double the cost of that turn. So
are the few items that follow it, since each entry more is another page for a disk to write.
"""

import os
import time
from collections.abc import Container, Iterable, Sequence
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
# A longer run is an old history that the cache has just met, whose items the store may well have.
MAX_WHOLE_BYTES = 1 << 16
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
        now, lifetime = time.time(), ttl + min(ttl / 20, MAX_SPARE_SECONDS)
        receipts, longer = self._receipts(settled, now + ttl, now + lifetime)
        settled_names = (receipt.name for receipt in receipts)
        has_new_run = bool(settled) and settled[-1].piece.stored is not receipts[-1]
        together = _following(items, settled[-1], wanted) if has_new_run else range(0)
        for at, item in enumerate(items):
            if isinstance(item, SettledEntries):
                names.append(next(settled_names))
            elif at not in together:
                names.append(self._add(entries, dumps([item])))
                if (item_id := str(item.get("id"))) in wanted:
                    entries[self._item_key(item_id)] = dumps(names[-1:])
            elif at == together.start:
                names.append(self._add_run(entries, dumps(items[at : together.stop])))
        entries[f"{self._owner}:{response_id}"] = self._listed(entries, names)
        batches = [(longer, lifetime), (entries, ttl)] if longer else [(entries, ttl)]
        self._store.keep_each(NAMESPACE, batches)
        for each, receipt in zip(settled, receipts, strict=True):
            each.piece.stored = receipt

    def load(self, response_id: str) -> list[Json] | None:
        """Return the items of a response's history, or None if any of them is missing."""
        return self._expand([f"{self._owner}:{response_id}"], must_be_whole=True)

    def find(self, item_ids: Sequence[str]) -> list[Json]:
        """The items with these ids that are there."""
        keys = [self._item_key(item_id) for item_id in dict.fromkeys(item_ids)]
        return self._expand([*keys], must_be_whole=False) or []

    def delete(self, response_id: str, item_ids: Iterable[str]) -> bool:
        """Make a response and these items unknown by their ids. Return whether it was there.

        Their content is left to expire, since other histories may share it.
        """
        for item_id in item_ids:
            self.entries += 1
            self._store.delete(NAMESPACE, self._item_key(item_id))
        return self._store.delete(NAMESPACE, f"{self._owner}:{response_id}")

    def _receipts(
        self, settled: list[SettledEntries], needed: float, granted: float
    ) -> tuple[list[Receipt], dict[str, bytes]]:
        """Return a receipt for each run, and the entries that the new ones among them stand for.

        An old receipt must hold until the time `needed`. A new one holds until `granted`.
        """
        held = self._still_held([each.piece.stored for each in settled], needed)
        entries = {}
        if oldest := min(filter(None, held), key=_UNTIL, default=None):
            witness = oldest.witness  # It was just found, and is older than any new run too.
        elif settled:
            entries[witness := f"#{os.urandom(16).hex()}"] = b"[]"
        receipts = [
            receipt or Receipt(self._store, self._add_run(entries, each.json()), granted, witness)
            for each, receipt in zip(settled, held, strict=True)
        ]
        return receipts, entries

    def _still_held(self, receipts: list[Receipt | None], until: float) -> list[Receipt | None]:
        """Return each receipt that holds until that time, and None for any other."""
        held = [r if r and r.store is self._store and r.until >= until else None for r in receipts]
        oldest = min(filter(None, held), key=_UNTIL, default=None)
        # A store may be emptied by a restart, or forget its oldest entries when it is full.
        if oldest and not self._store._is_far_from_eviction(NAMESPACE, oldest.witness):
            return [None] * len(receipts)
        return held

    def _add_run(self, entries: dict[str, bytes], run: bytes) -> str:
        """Add a JSON list of items, and return its name."""
        if len(run) > MAX_WHOLE_BYTES:
            run = self._listed(entries, [self._add(entries, dumps([item])) for item in loads(run)])
        return self._add(entries, run)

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


def _following(
    items: Sequence[Json | SettledEntries], run: SettledEntries, wanted: Container[str]
) -> range:
    """Return the indexes of the items after the last run, up to one that is wanted by its id."""
    start = end = items.index(run) + 1
    for item in items[start:]:
        if isinstance(item, SettledEntries) or str(item.get("id")) in wanted:
            break
        end += 1
    return range(start, end)
