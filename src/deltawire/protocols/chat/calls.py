"""Deciding which call a Chat fragment belongs to, whatever the server does to ids and indexes."""

from typing import Any, NamedTuple

from deltawire._core import Assembler, ToolCall
from deltawire._json import dumps
from deltawire._vocabulary import State
from deltawire.protocols._reader import Json

_FRAGMENT_FIELDS = frozenset({"index", "id", "type", "function", "custom"})
_FUNCTION_FIELDS = frozenset({"name", "arguments"})
_FUNCTION = ("function", "arguments")
_CUSTOM = ("custom", "input")


class _Header(NamedTuple):
    """A name that came after its call's object had closed. An object after it is another call."""

    label: Any  # its index
    call_id: str | None
    name: str
    call: ToolCall


class CallRouter:
    __slots__ = ("by_id", "by_index", "calls", "choice", "header", "stream", "unindexed")

    def __init__(self, stream: Assembler, choice: int) -> None:
        self.stream = stream
        self.choice = choice
        self.calls: list[ToolCall] = []
        self.by_index: dict[Any, ToolCall] = {}
        self.by_id: dict[str, ToolCall] = {}
        self.unindexed = False
        self.header: _Header | None = None

    def last(self) -> ToolCall | None:
        call = self.stream.last_call
        if call is not None and call.choice == self.choice:
            return call
        return self.calls[-1] if self.calls else None

    def read(self, fragment: Json) -> tuple[str, str] | None:
        """Apply a fragment. Return where its text stands, if a repeat would only append that."""
        stream = self.stream
        field, name, text = self._unpack(fragment)
        index, call_id = fragment.get("index"), _present(fragment.get("id"))
        extras = not _FRAGMENT_FIELDS.issuperset(fragment)
        if not (call_id or name or text or extras):
            return None
        if index is None and not self.unindexed:
            self.unindexed = True
            stream.quirk("call_index_missing")
            stream.forget_shapes()
        if self.header is not None:
            if self.header.label == index and not (call_id or name):
                call_id, name = self.header.call_id, self.header.name
                self.header = None
            else:
                self._settle_header()
        call = self._find(index, call_id, name, text)
        if call is not None and name and call.name and not text and call._closed:
            self.header, name = _Header(index, call_id, name, call), None
            stream.forget_shapes()
        if call is None:
            call = self._open(field, call_id)
            self.by_index[index] = call
        elif name and call.name and name != call.name:
            stream.quirk("call_name_split")
            name = call.name + name
            extras = True
        # An unindexed fragment follows the last call touched, so only that call may keep shapes.
        if self.unindexed and call is not stream.last_call:
            stream.forget_shapes()
        if call_id and not call.id:
            self.by_id[call_id] = call
        self._apply(call, fragment, call_id, name, text)
        by_label = self.by_id.get(call_id) is call if call_id else self.by_index.get(index) is call
        opening = name and call.size == len(text)
        if extras or opening or not text or not (by_label or index is None):
            return None
        return field

    def read_whole(self, entry: Json) -> None:
        """Apply one entry of a whole message, where each is a call of its own."""
        field, name, text = self._unpack(entry)
        call_id = _present(entry.get("id"))
        self._apply(self._open(field, call_id), entry, call_id, name, text)

    def settle(self, cut: bool, unexplained: bool) -> bool:
        """Settle every call, and say whether any completed.

        With no finish reason at all, nothing vouches for a last call that has no syntax to do so.
        """
        self._settle_header()
        last = self.last()
        for call in self.calls:
            is_bare = call.free_form or not call.size
            self.stream.finish(call, cut or (unexplained and is_bare and call is last))
        return any(call.state is State.COMPLETED for call in self.calls)

    def _settle_header(self) -> None:
        """No object followed the name, so it was a repeat or the rest of its call's name."""
        header, self.header = self.header, None
        if header is not None and header.name != header.call.name:
            self.stream.quirk("call_name_split")
            self.stream.identify(header.call, None, header.call.name + header.name)

    def _unpack(self, fragment: Json) -> tuple[tuple[str, str], str | None, str]:
        field = _CUSTOM if fragment.get("custom") else _FUNCTION
        body = fragment.get(field[0]) or {}
        text = body.get(field[1])
        if text is None:
            text = ""
        elif type(text) is not str:
            self.stream.quirk("arguments_as_object")
            text = dumps(text).decode()
        return field, _present(body.get("name")), text

    def _open(self, field: tuple[str, str], call_id: str | None) -> ToolCall:
        call = self.stream.open_call(self.choice, field is _CUSTOM)
        self.calls.append(call)
        if call_id:
            self.by_id[call_id] = call
        return call

    def _apply(
        self, call: ToolCall, fragment: Json, call_id: str | None, name: str | None, text: str
    ) -> None:
        self.stream.identify(call, call_id, name)
        if not _FRAGMENT_FIELDS.issuperset(fragment):
            extra = {k: v for k, v in fragment.items() if k not in _FRAGMENT_FIELDS and v}
            if extra:
                self.stream.reserve(len(dumps(extra)))
                call.opaque = (call.opaque or {}) | extra
        function = fragment.get("function")
        if function and not _FUNCTION_FIELDS.issuperset(function):
            self.stream.reserve(len(dumps(function)))
            extra = {k: v for k, v in function.items() if k not in _FUNCTION_FIELDS and v}
            call.native = {"function": extra} if extra else call.native
        if text:
            self.stream.append(call, text)

    def _find(
        self, index: Any, call_id: str | None, name: str | None, text: str
    ) -> ToolCall | None:
        """The call that a fragment continues, or None if it opens one."""
        call = self.last() if index is None else self.by_index.get(index)
        if call_id and (known := self.by_id.get(call_id)):
            if call is not None and call.id == call_id:
                known = call
            if name and known is not call and index is not None:
                return None
            if not (name and _restarts(known, text)):
                return known
            is_placeholder = known.name in ("", name) and known.raw_arguments.strip() == "{}"
            return known if is_placeholder else None
        if call is None:
            last = self.last()
            if call_id or name or last is None or (last._closed and text.strip()):
                return None
            self.stream.quirk("call_index_drifts")
            return last
        if call_id and call.id:
            if name:
                self.stream.quirk("call_index_reused")
                return None
            self.stream.quirk("call_id_changes")
        elif name and _restarts(call, text):
            return None
        elif call_id:
            if name and call.name not in ("", name):
                return None
            self.stream.quirk("call_id_late")
        return call


def _restarts(call: ToolCall, text: str) -> bool:
    return call._closed and text.lstrip().startswith("{")


def _present(label: str | None) -> str | None:
    return label if label and not label.isspace() else None
