"""Conversations in a store, where a turn takes space only for the end of its history.

An item is kept once, under a name made from its content. A history is a JSON list, in which each
element is an item or the name of another such list. Saving a history renews all that it names, so
it outlives the earlier responses that it continues.

Parsing, naming and renewing each item of a long conversation would cost more than all the rest of
its turn. So each run that the gateway's cache has settled is kept as one list, in the client's own
bytes. It is kept for a little longer than is asked, and is then left alone until that spare time is
used up. The few items that follow the runs stand in the response's own list, since each entry more
is another page for a disk to write. So each turn keeps them anew, up to `MAX_WHOLE_BYTES`.
"""

import os
import time
from collections.abc import Iterable, Sequence
from hashlib import sha256
from operator import attrgetter
from typing import Any

from deltawire._base.enums import Json
from deltawire._core import dumps, loads
from deltawire._engine.reuse.settled import Receipt
from deltawire._engine.reuse.unparsed import UnparsedHistory
from deltawire.stores._base import Store

NAMESPACE = "responses"
# Each full run of so many elements becomes one list. A longer history shares those runs.
RUN_LENGTH = 16
MAX_SPARE_SECONDS = 600.0
# A longer list is kept item by item, since the store may well have most of those already.
MAX_WHOLE_BYTES = 1 << 16
# So many bytes take a store about as long as one more entry does.
BYTES_PER_ENTRY = 4096
_STORED, _NAME, _UNTIL = map(attrgetter, ("stored", "name", "until"))


class Histories:
    """The conversations that one client key has stored. No entry is shared with another key."""

    def __init__(self, store: Store, owner: str) -> None:
        self._store, self._owner = store, owner
        self.entries = 0  # how many it has set out to read or write, as a measure of its work

    def save(
        self,
        response_id: str,
        items: Sequence[Json | UnparsedHistory],
        item_ids: Iterable[str],
        ttl: float,
    ) -> None:
        """Keep a history under its response's id, and the items with these ids under theirs.

        Only the first of `items` may be an `UnparsedHistory`.
        """
        key, wanted = f"{self._owner}:{response_id}", set(item_ids)
        parsed = [item for item in items if not isinstance(item, UnparsedHistory)]
        if items and isinstance(items[0], UnparsedHistory):
            return self._save_unparsed(key, items[0], parsed, wanted, ttl)
        entries, names = dict[str, bytes](), []
        for item in parsed:
            names.append(self._add(entries, dumps([item])))
            if (item_id := str(item.get("id"))) in wanted:
                entries[self._item_key(item_id)] = dumps(names[-1:])
        entries[key] = self._listed(entries, names)
        self._store.keep(NAMESPACE, entries, ttl)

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

    def _save_unparsed(
        self, key: str, history: UnparsedHistory, output: list[Json], wanted: set[str], ttl: float
    ) -> None:
        """Keep what the store lacks of a history, with the items that answer it."""
        now, lifetime = time.time(), ttl + min(ttl / 20, MAX_SPARE_SECONDS)
        receipts, runs = self._receipts(history, now + ttl, now + lifetime)
        entries, elements = {}, [dumps([*map(_NAME, receipts)])[1:-1], history.rest]
        for item in output:
            elements.append(text := dumps(item))
            if (item_id := str(item.get("id"))) in wanted:
                entries[self._item_key(item_id)] = b"[%b]" % text
        entries[key] = self._shortened(entries, b"[%b]" % b",".join(elements))
        batches = [(runs, lifetime), (entries, ttl)] if runs else [(entries, ttl)]
        self._store.keep_each(NAMESPACE, batches)
        for piece, receipt in zip(history.pieces, receipts, strict=True):
            piece.stored = receipt

    def _receipts(
        self, history: UnparsedHistory, needed: float, granted: float
    ) -> tuple[list[Receipt], dict[str, bytes]]:
        """Return a receipt for each run, and the entries that the new ones among them stand for.

        An old receipt must hold until the time `needed`. A new one holds until `granted`.
        """
        store, entries = self._store, dict[str, bytes]()
        held = [
            old if old and old.store is store and old.until >= needed else None
            for old in map(_STORED, history.pieces)
        ]
        oldest = min(filter(None, held), key=_UNTIL, default=None)
        # A store may be emptied by a restart, or forget its oldest entries when it is full.
        if oldest and store._is_far_from_eviction(NAMESPACE, oldest.witness):
            witness = oldest.witness  # It is older than any new run too.
        else:
            held = [None] * len(held)
            entries[witness := _random_name()] = b"[]"

        def written(number: int) -> Receipt:
            # No other history has the very same run, so a name from its content would not pay.
            name = old.name if (old := history.pieces[number].stored) else _random_name()
            self._put(entries, name, self._shortened(entries, history.run(number)))
            return Receipt(store, name, granted, witness)

        return [old or written(number) for number, old in enumerate(held)], entries

    def _shortened(self, entries: dict[str, bytes], listed: bytes) -> bytes:
        """Return a JSON list as it is, or if it is long, one that stands for it."""
        if len(listed) <= MAX_WHOLE_BYTES:
            return listed
        names = [e if type(e) is str else self._add(entries, dumps([e])) for e in loads(listed)]
        return self._listed(entries, names)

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
        # The copy leaves behind the serializer's spare room, which is kilobytes for each item.
        self._put(entries, name := self._name(content), bytes(memoryview(content)))
        return name

    def _put(self, entries: dict[str, bytes], name: str, content: bytes) -> None:
        self.entries += 1 + len(content) // BYTES_PER_ENTRY
        entries[name] = content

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


def _random_name() -> str:
    return "#" + os.urandom(16).hex()
