"""A response's list of items: which one an event means, and which of them a stop has cut.

An event names its item by up to three labels, and none is reliable. Some servers leave out the
index, some give several items one id, and Copilot encrypts the id afresh for each event. `Matcher`
takes an item whose index and ids all agree, and otherwise tries the call id, the item id and the
index in that order.

An item's done event does not prove that the model finished it, since some servers close every item
when they meet the token limit:

    response.output_item.done   {"item": {"type": "custom_tool_call", "input": "rm -r /tm"}}
    response.incomplete         {"response": {"incomplete_details": {"reason": "max_tokens"}}}

So `OutputItems` settles a runnable item, one that a client would act on, at its done event only if
it is a call that looks whole, which the ending can still revoke. Any other waits until a later
item or a normal stop vouches for it.
"""

from typing import Any

from deltawire._base.enums import Json, PartKind, State
from deltawire._core import Assembler, ToolCall, label_of, list_of, name_of
from deltawire._model.replies.decoder import as_object, hides_cut
from deltawire._protocols.common.stops import CUT, REVOKED, WHOLE, Stop, withdrawn
from deltawire._protocols.responses.decode.items import (
    ARGUMENT_FIELDS,
    REPLAYING,
    SECTION_FIELDS,
    OutputItem,
    Stage,
    type_of,
)


class Matcher:
    """The items so far, under each label that has been given them."""

    __slots__ = ("by_id", "by_index", "items", "stream")

    def __init__(self, stream: Assembler) -> None:
        self.stream = stream
        self.items: list[OutputItem] = []
        self.by_id: dict[str, OutputItem] = {}  # call ids and item ids
        self.by_index: dict[Any, OutputItem] = {}

    def labelled(self, index: Any, item_id: Any) -> OutputItem | None:
        """The item of any type at an index, or else with an id."""
        item = self.by_index.get(label_of(index, "output_index"))
        return item or self.by_id.get(label_of(item_id, "item_id"))

    def label(self, item: OutputItem, native: Json, index: Any) -> None:
        """Let an item be found by its index and its ids."""
        if index is not None:
            self.by_index[label_of(index, "output_index")] = item
            item.index = index
        if item_id := native.get("id"):
            self.by_id[item_id] = item
        if item.type in ARGUMENT_FIELDS and (call_id := native.get("call_id")):
            self.by_id[call_id] = item

    def find(self, item_type: str, call_id: Any, item_id: Any, index: Any) -> OutputItem | None:
        """The item that an event is about: by call id, then by item id, then by index."""
        at_index = self.by_index.get(index if type(index) is int else label_of(index, "index"))
        if at_index is not None and at_index.type == item_type:
            known = at_index.native
            # This also tells apart items that share an id.
            if item_id == known.get("id") and (not call_id or call_id == known.get("call_id")):
                return at_index
        else:
            at_index = None
        return self._find_loosely(item_type, call_id, item_id, at_index, index is not None)

    def _find_loosely(
        self,
        item_type: str,
        call_id: Any,
        item_id: Any,
        at_index: OutputItem | None,
        has_index: bool,
    ) -> OutputItem | None:
        """The item of an event whose labels do not all agree. `at_index` is of the right type."""
        if at_index is not None and at_index.drifting and not call_id:
            return at_index
        for label in (call_id, item_id):
            item = self.by_id.get(label_of(label, "id"))
            if item is not None and item.type == item_type:
                return item
        if at_index is None:
            return None if has_index else self._unlabelled(item_type, item_id)
        if item_id and at_index.native.get("id") and not at_index.drifting:
            # Copilot encrypts the id afresh for each event.
            self.stream.quirk("item_id_changes")
            at_index.drifting = True
        return at_index

    def _unlabelled(self, item_type: str, item_id: Any) -> OutputItem | None:
        """The open item of a type, for the events of servers that send no index, or None."""
        if self.items and (last := self.items[-1]).type == item_type:
            labelled = item_id and (last.native.get("id") or last.native.get("call_id"))
            return None if last.done or labelled else last
        return None

    def pair(self, output: list[Json]) -> list[tuple[Json, OutputItem | None]]:
        """Match snapshot entries to streamed items: by id, and else in order within each type."""
        if not self.items:
            return [(native, None) for native in output]
        unmatched = dict.fromkeys(self.items)
        pairs: list[tuple[Json, OutputItem | None]] = []
        for native in output:
            item = self.by_id.get(native.get("id", "")) or self.by_id.get(native.get("call_id", ""))
            if item in unmatched and item and item.type == type_of(native):
                del unmatched[item]
                pairs.append((native, item))
            else:
                pairs.append((native, None))
        if unmatched:
            self._pair_in_order(pairs, [*unmatched])
        return pairs

    def _pair_in_order(
        self, pairs: list[tuple[Json, OutputItem | None]], unmatched: list[OutputItem]
    ) -> None:
        """Give each entry that has no item the first unmatched one of its type and tool name."""
        candidates: dict[tuple[str, Any], list[OutputItem]] = {}
        for item in reversed(unmatched):
            name = item.part.name if isinstance(item.part, ToolCall) else None
            candidates.setdefault((item.type, name or None), []).append(item)
        for position, (native, paired) in enumerate(pairs):
            item_type = type_of(native)
            name = name_of(native.get("name"), "name")
            same = candidates.get((item_type, name)) or candidates.get((item_type, None))
            if paired is None and same:
                pairs[position] = (native, same.pop())


_TOOL_CALL, _REFUSAL = PartKind.TOOL_CALL, PartKind.REFUSAL
_COMPLETED, _FAILED = State.COMPLETED, State.FAILED


class OutputItems:
    """The items of one response."""

    __slots__ = ("counts_searches", "matcher", "stream", "unfinished", "waiting")

    def __init__(self, stream: Assembler) -> None:
        self.stream = stream
        self.matcher = Matcher(stream)
        self.counts_searches = True  # until the response states their number
        # Runnable items that are done, and that a limit may yet turn out to have cut.
        self.waiting: dict[OutputItem, None] = {}  # any later item vouches for these
        self.unfinished: dict[
            OutputItem, None
        ] = {}  # done as `in_progress`: only a normal stop does

    def add(self, native: Json, index: Any) -> OutputItem:
        """Open a new item."""
        if self.waiting:
            self._settle(False)
        if items := self.matcher.items:
            items[-1].hold_place()
        self.stream.reserve(1024)
        item = OutputItem(self.stream, native)
        items.append(item)
        self.matcher.label(item, native, index)
        return item

    def announce(self, native: Json, index: Any) -> None:
        """Take an item's opening form."""
        item = self.matcher.labelled(index, native.get("id"))
        if item is not None and item.may_be_replayed_by(native, index):
            # Its done event will show whether this is a replay or an item of its own.
            item.stage = REPLAYING
            return
        self.stream.keep_frame()
        if item is not None and item.awaits(native):
            item.describe(native)
            self.matcher.label(item, native, index)
        else:
            self.add(native, index)

    def conclude(self, native: Json, index: Any) -> None:
        """Take an item's done event."""
        item_type = type_of(native)
        call_id = native.get("call_id") if item_type in ARGUMENT_FIELDS else None
        item = self.matcher.find(item_type, call_id, native.get("id"), index)
        if item is not None and item.done:
            if item.is_repeated_by(native, index):
                self.stream.quirk("item_done_repeated")
                return item.compare_with(native)
            item = None
        self.stream.keep_frame()
        self._finish(item or self.add(native, index), native)

    def is_restated_by(self, snapshot: list[Any]) -> bool:
        """Whether every item is settled, and the snapshot only repeats their final forms."""
        items = self.matcher.items
        if self.waiting or self.unfinished or len(snapshot) != len(items):
            return False
        return snapshot == [item.native for item in items if item.done]

    def refuses_calls(self, snapshot: list[Json]) -> bool:
        """Whether the turn has both calls and a refusal, which revokes them."""
        has_call = has_refusal = False
        for part in self.stream.parts:
            kind = part.kind
            has_call = has_call or kind is _TOOL_CALL
            has_refusal = has_refusal or kind is _REFUSAL
        for native in snapshot:
            has_call = has_call or "call_id" in native
        if has_call and not has_refusal:
            for native in snapshot:
                for section in list_of(native.get("content")):
                    has_refusal |= bool(as_object(section).get("refusal"))
        return has_call and has_refusal

    def ends_unfinished(self, snapshot: list[Json]) -> bool:
        """Whether the last item is text or reasoning that calls itself incomplete."""
        if snapshot:
            last = snapshot[-1]
            if last.get("status") == "incomplete" and type_of(last) in SECTION_FIELDS:
                return True
        items = self.matcher.items
        if not items or len(items) < len(snapshot):
            return False
        return items[-1].part is None and items[-1].native.get("status") == "incomplete"

    def hides_cut(self, native: Any, index: Any) -> bool:
        """Whether an item's final form is that of one which was abandoned, and does not show it."""
        fields = as_object(native)
        if type_of(fields) in SECTION_FIELDS:
            return False
        item = self.matcher.find(type_of(fields), fields.get("call_id"), fields.get("id"), index)
        if fields.get("status") == "incomplete":
            return item is not None and _looks_runnable(item)
        return item is None or (item.part is not None and item.part.state is not _COMPLETED)

    def end(self, snapshot: list[Json], stop: Stop, streamed: bool) -> None:
        """Settle every item by the final snapshot and by the way that the turn stopped."""
        cut, revoked = stop.damage is not WHOLE, stop.damage is REVOKED
        if cut:
            self._keep_waiting()
        # Only what follows a waiting call in the snapshot's order can vouch for it.
        unplaced, self.waiting = self.waiting, {}
        pairs = self.matcher.pair(snapshot)
        streamed_last = self._left_last(pairs) if cut else None
        for native, paired in pairs:
            is_last = paired is not None or native is snapshot[-1]
            item = self._snapshot_item(native, paired, streamed)
            if item.part is not None and item.part.state is _COMPLETED:
                self._confirm(item, native, cut)
            elif item.is_runnable() and (revoked or self._is_cut(item, native, cut, is_last)):
                item.restate_arguments(native.get(ARGUMENT_FIELDS.get(item.type, "")))
                item.abandon()
            elif item.done and item not in unplaced and item not in self.unfinished:
                item.compare_with(native)
            else:
                unplaced.pop(item, None)
                self.unfinished.pop(item, None)
                self._finish(item, native, may_settle=not cut)
        if unplaced:
            self.waiting |= unplaced
        if stop.damage is CUT:
            self._drop_last(stop, streamed_last)
        self._end_the_rest(cut, revoked)

    def _snapshot_item(self, native: Json, paired: OutputItem | None, streamed: bool) -> OutputItem:
        """The item for an entry of the snapshot, which is opened here if no event brought it."""
        if paired is None:
            if streamed:
                self.stream.quirk("item_only_in_snapshot")
            return self.add(native, None)
        if not paired.done:
            self.stream.quirk("item_done_missing")
        return paired

    def _confirm(self, item: OutputItem, native: Json, cut: bool) -> None:
        """Compare a completed item with the snapshot's form, and revoke it if that shows a cut."""
        status = native.get("status")
        if item.is_runnable() and (status == "incomplete" or (cut and status == "in_progress")):
            item.abandon()
        else:
            item.compare_with(native)

    def _keep_waiting(self) -> None:
        """Keep a call's frames held, which any new content in the snapshot would otherwise free."""
        if any(item.is_runnable() for item in self.matcher.items):
            self.stream.mark_closing(True)

    def _left_last(self, pairs: list[tuple[Json, OutputItem | None]]) -> OutputItem | None:
        """The last streamed item, unless the snapshot has a new one after it.

        One that only the snapshot has is opened last, even if it stands first, as reasoning does.
        """
        last = self.matcher.items[-1] if self.matcher.items else None
        order = [paired for _, paired in pairs]
        return None if last in order and None in order[order.index(last) :] else last

    def _drop_last(self, stop: Stop, streamed_last: OutputItem | None) -> None:
        """Abandon what a token limit may have cut, whatever its status says."""
        items = self.matcher.items
        last = {part.index for part in withdrawn(self.stream, stop)}
        for item in items:
            # The snapshot can add text to an earlier item, which proves nothing about the last.
            is_last = item is items[-1] or item is streamed_last
            if item.part and item.is_runnable() and (is_last or item.part.index in last):
                item.abandon()

    def _end_the_rest(self, cut: bool, revoked: bool) -> None:
        """Settle or abandon the items that the snapshot has left open."""
        for item in self.matcher.items:
            if not item.done:
                self.stream.quirk("item_done_missing")
            is_cut = cut and (item.stage is Stage.OPEN or item in self.unfinished)
            if (revoked or is_cut) and item.is_runnable():
                item.abandon()
            elif not item.done:
                self._finish(item, item.assumed_end())
        if self.waiting or self.unfinished:
            self.waiting |= self.unfinished
            self._settle(cut)

    def _finish(self, item: OutputItem, native: Json, may_settle: bool = True) -> None:
        """Apply an item's final form, and then settle it, abandon it or make it wait."""
        item.finish(native)
        if item.part is None:
            return
        status = native.get("status")
        if not item.is_runnable():
            item.settle(None)
            self._count_search(item, native)
        elif status == "incomplete" or (status == "failed" and item.type in ARGUMENT_FIELDS):
            item.abandon()
            if _looks_runnable(item):
                self.stream.mark_closing()
        elif status == "in_progress":
            self.unfinished[item] = None
        else:
            # Some servers close every item at a limit. A call can still be revoked then, but a
            # native item cannot, and free text does not show that it was cut.
            can_settle = item.type == "function_call" or (status and item.type in ARGUMENT_FIELDS)
            if not (may_settle and can_settle and item.settle(None)):
                self.waiting[item] = None
            if item.part.state is not _FAILED:
                self.stream.mark_closing()

    def _count_search(self, item: OutputItem, native: Json) -> None:
        """Count an item if it has run a web search. To open or read a page is not billed."""
        if item.type != "web_search_call" or not self.counts_searches:
            return
        has_run = native.get("status") not in ("failed", "incomplete", "in_progress")
        if has_run and as_object(native.get("action")).get("type") in ("search", None):
            self.stream.count_searches((self.stream.usage.web_searches or 0) + 1)

    def _settle(self, cut: bool) -> None:
        """Settle the waiting items. `cut` says that the turn did not stop normally."""
        for item in self.waiting:
            item.settle(cut)
        self.waiting.clear()

    def _is_cut(self, item: OutputItem, native: Json, cut: bool, is_last: bool) -> bool:
        """Whether the final snapshot shows a runnable item as one that was not finished."""
        status = native.get("status")
        if status == "incomplete" or not cut or status == "completed":
            return status == "incomplete"
        # Without a status, only a function's arguments can vouch for an item that had no end.
        is_unsure = item.stage is Stage.OPEN and item.type != "function_call" and is_last
        return is_unsure or status == "in_progress" or item in self.unfinished


def _looks_runnable(item: OutputItem) -> bool:
    """Whether a cut call's JSON is closed, as vLLM closes it. Codex reads no item's status."""
    return isinstance(item.part, ToolCall) and not item.part.free_form and hides_cut(item.part)
