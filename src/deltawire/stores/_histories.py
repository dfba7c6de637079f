"""Conversations in a store, in space that grows only with what is new in each turn.

An item is kept once, under a name made from its content. A history is a JSON list, in which each
element is an item or the name of another such list. Saving a history renews all that it names, so
it outlives the earlier responses that it continues.
"""

from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import Any

from deltawire._base.enums import Json
from deltawire._core import dumps, loads
from deltawire.stores._base import Store

NAMESPACE = "responses"
# Each full run of so many elements becomes one list. A longer history shares those runs.
RUN_LENGTH = 16


class Histories:
    """The conversations that one client key has stored. No entry is shared with another key."""

    def __init__(self, store: Store, owner: str) -> None:
        self._store, self._owner = store, owner

    def save(
        self, response_id: str, items: list[Json], item_ids: Iterable[str], ttl: float
    ) -> None:
        """Keep a history under its response's id, and the items with these ids under theirs."""
        entries: dict[str, bytes] = {}
        names = [self._add(entries, dumps([item])) for item in items]
        by_id = {str(item.get("id")): name for item, name in zip(items, names, strict=True)}
        for item_id in by_id.keys() & item_ids:
            entries[self._item_key(item_id)] = dumps([by_id[item_id]])
        rest: list[str] = []
        while names:
            whole = len(names) - len(names) % RUN_LENGTH
            rest[:0] = names[whole:]
            runs = [names[at : at + RUN_LENGTH] for at in range(0, whole, RUN_LENGTH)]
            names = [self._add(entries, dumps(run)) for run in runs]
        entries[f"{self._owner}:{response_id}"] = dumps(rest)
        self._store.keep(NAMESPACE, entries, ttl)

    def load(self, response_id: str) -> list[Json] | None:
        """Return the items of a response's history, or None if any of them is missing."""
        return self._expand([f"{self._owner}:{response_id}"], must_be_whole=True)

    def find(self, item_ids: Sequence[str]) -> list[Json]:
        """The items with these ids that are there."""
        keys = [self._item_key(item_id) for item_id in dict.fromkeys(item_ids)]
        return self._expand([*keys], must_be_whole=False) or []

    def _item_key(self, item_id: str) -> str:
        return self._name(b"id " + dumps(item_id))

    def _name(self, content: bytes) -> str:
        return "#" + sha256(dumps(self._owner) + content).hexdigest()[:32]

    def _add(self, entries: dict[str, bytes], content: bytes) -> str:
        entries[name := self._name(content)] = content
        return name

    def _expand(self, elements: list[Any], must_be_whole: bool) -> list[Json] | None:
        """Replace names with what they stand for, at one read of the store for each level."""
        while names := list({element for element in elements if type(element) is str}):
            found = dict(zip(names, self._store.get_many(NAMESPACE, names), strict=True))
            if must_be_whole and None in found.values():
                return None
            lists = {name: loads(content or b"[]") for name, content in found.items()}
            elements = [x for e in elements for x in (lists[e] if type(e) is str else [e])]
        return elements
