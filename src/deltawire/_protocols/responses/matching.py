"""Deciding which item an event or a snapshot's entry is about, whatever happens to its labels."""

from typing import Any

from deltawire._core import Assembler, ToolCall, label_of, name_of
from deltawire._model.replies.decoder import Json
from deltawire._protocols.responses.items import ARGUMENT_FIELDS, Item, type_of


class Matcher:
    """The items so far, under each label that has been given them."""

    __slots__ = ("by_id", "by_index", "items", "stream")

    def __init__(self, stream: Assembler) -> None:
        self.stream = stream
        self.items: list[Item] = []
        self.by_id: dict[str, Item] = {}  # call ids and item ids
        self.by_index: dict[Any, Item] = {}

    def labelled(self, index: Any, item_id: Any) -> Item | None:
        """The item of any type at an index, or else with an id."""
        item = self.by_index.get(label_of(index, "output_index"))
        return item or self.by_id.get(label_of(item_id, "item_id"))

    def label(self, item: Item, native: Json, index: Any) -> None:
        """Let an item be found by its index and its ids."""
        if index is not None:
            self.by_index[label_of(index, "output_index")] = item
            item.index = index
        if item_id := native.get("id"):
            self.by_id[item_id] = item
        if item.type in ARGUMENT_FIELDS and (call_id := native.get("call_id")):
            self.by_id[call_id] = item

    def find(self, item_type: str, call_id: Any, item_id: Any, index: Any) -> Item | None:
        """The item that an event is about: by call id, then by item id, then by index."""
        at_index = self.by_index.get(index if type(index) is int else label_of(index, "index"))
        if at_index is not None and at_index.type == item_type:
            known = at_index.native
            # This also tells apart items that share an id.
            if item_id == known.get("id") and (not call_id or call_id == known.get("call_id")):
                return at_index
        else:
            at_index = None
        if at_index is not None and at_index.drifting and not call_id:
            return at_index
        for label in (call_id, item_id):
            if (
                item := self.by_id.get(label_of(label, "id"))
            ) is not None and item.type == item_type:
                return item
        if at_index is not None:
            if item_id and at_index.native.get("id") and not at_index.drifting:
                # Copilot encrypts the id afresh for each event.
                self.stream.quirk("item_id_changes")
                at_index.drifting = True
            return at_index
        return self._unlabelled(item_type, item_id) if index is None else None

    def _unlabelled(self, item_type: str, item_id: Any) -> Item | None:
        """Some servers send no index, and then an event is about the item that is open."""
        if self.items and (last := self.items[-1]).type == item_type:
            labelled = item_id and (last.native.get("id") or last.native.get("call_id"))
            return None if last.done or labelled else last
        return None

    def pair(self, output: list[Json]) -> list[tuple[Json, Item | None]]:
        """Match snapshot entries to streamed items: by id, and else in order within each type."""
        if not self.items:
            return [(native, None) for native in output]
        unmatched = dict.fromkeys(self.items)
        pairs: list[tuple[Json, Item | None]] = []
        for native in output:
            item = self.by_id.get(native.get("id", "")) or self.by_id.get(native.get("call_id", ""))
            if item in unmatched and item and item.type == type_of(native):
                del unmatched[item]
                pairs.append((native, item))
            else:
                pairs.append((native, None))
        if not unmatched:
            return pairs
        spare: dict[tuple[str, Any], list[Item]] = {}
        for item in reversed(unmatched):
            name = item.part.name if isinstance(item.part, ToolCall) else None
            spare.setdefault((item.type, name or None), []).append(item)
        for position, (native, item) in enumerate(pairs):
            item_type = type_of(native)
            name = name_of(native.get("name"), "name")
            same = spare.get((item_type, name)) or spare.get((item_type, None))
            if item is None and same:
                pairs[position] = (native, same.pop())
        return pairs
