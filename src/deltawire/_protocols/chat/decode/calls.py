"""Deciding which call a Chat fragment belongs to, whatever the server does to ids and indexes.

OpenAI gives each call an index, and sends its id and name once:

    {"index": 0, "id": "a", "function": {"name": "ls", "arguments": ""}}
    {"index": 0, "function": {"arguments": "{}"}}

Other servers leave out the index, give every call index 0, or count fragments in it. They send the
id late, change it with each fragment, or give all calls the same one. They repeat the name, or
stream it in pieces. A wrong guess would join two calls or split one, so the evidence is ranked:

1. A known id continues its call, unless the fragment has a name and also has another index or
   opens a second object.
2. Otherwise a known index continues its call, unless the fragment has a name and also has another
   id or opens a second object. A fragment with no index is taken to have that of the last call.
3. At a new index, a fragment with no id and no name continues the last call while that call's
   JSON is open. Any other fragment opens a call.

Chat marks no end for a call, so all are settled at the end of the stream, by how the turn stopped.
What the arguments add up to is the core's business, in `calls.pxi`.
"""

from typing import Any, NamedTuple

from deltawire._base.enums import Json, State
from deltawire._base.errors import wrong_type
from deltawire._core import Assembler, ToolCall, dumps, label_of, object_of, unread
from deltawire._model.replies.decoder import as_object, hides_cut
from deltawire._protocols.chat.decode.readings import (
    IDLE,
    UNREPEATABLE,
    Reading,
    appended,
)
from deltawire._protocols.chat.decode.values import CUT_MARK, is_blank, written_text
from deltawire._protocols.common.stops import Stop, withdrawn

_PATH = "choices[].delta.tool_calls[]"
_FRAGMENT_FIELDS = frozenset({"index", "id", "type", "function", "custom"})
_FUNCTION = ("function", "arguments")
_CUSTOM = ("custom", "input")
_COMPLETED = State.COMPLETED
_BODY_FIELDS = {field: frozenset({"name", field[1]}) for field in (_FUNCTION, _CUSTOM)}
_APPENDED = {field: appended(("tool_calls", 0, *field)) for field in (_FUNCTION, _CUSTOM)}


class _Fragment:
    """One entry of `tool_calls`, with its types checked. Blank ids and names mean absent."""

    __slots__ = ("field", "id", "index", "is_empty", "name", "native", "opaque", "parsed", "text")

    def __init__(self, stream: Assembler, entry: Json) -> None:
        kind, body, other = entry.get("type"), entry.get("function"), entry.get("custom")
        self.field = _FUNCTION
        if other and not is_blank(other) and (kind == "custom" or is_blank(body)):
            self.field, body, other = _CUSTOM, other, body
        body = object_of(body or {}, self.field[0])
        self.index = label_of(entry.get("index"), "call index")  # only a label, never a position
        call_id, name, text = entry.get("id"), body.get("name"), body.get(self.field[1])
        self.id = _label("call id", call_id) if call_id else None
        self.name = _label("call name", name) if name else None
        self.parsed = type(text) is dict
        if type(text) is not str and text is not None:
            stream.quirk("arguments_as_object")
            text = written_text(text)
        self.text: str = text or ""
        self.opaque = unread(entry, _FRAGMENT_FIELDS)  # such as Gemini's thought signature
        self.native = unread(body, _BODY_FIELDS[self.field])
        self.is_empty = not any((self.text, self.id, self.name, self.opaque, self.native))
        if other and not is_blank(other):
            stream.lose(_PATH, "native_field", "the call has both a function and a custom body")
        if kind and kind not in ("function", "custom"):
            stream.lose(f"{_PATH}.type", "native_field", "the call's type is unknown")


class _Header(NamedTuple):
    """A name that came after its call's JSON had closed, and waits for the next fragment.

    If arguments follow at its index, it begins another call. Otherwise it was a repeat, or the rest
    of its call's name.
    """

    label: Any  # its index
    call_id: str | None
    name: str
    call: ToolCall


class CallRouter:
    """The calls of one choice, under each index and id that the server has given them."""

    __slots__ = (
        "by_id",
        "by_index",
        "calls",
        "choice",
        "contradicted",
        "header",
        "sent_ids",
        "stream",
        "unindexed",
        "unstreamed",
    )

    def __init__(self, stream: Assembler, choice: int) -> None:
        self.stream = stream
        self.choice = choice
        self.calls: list[ToolCall] = []
        self.by_index: dict[Any, ToolCall] = {}
        self.by_id: dict[str, ToolCall] = {}
        self.unindexed = False
        self.header: _Header | None = None
        # The next three are keyed by the index of a call's part, and not by the server's index.
        self.sent_ids: dict[int, str] = {}  # a call's own id may be one that we minted
        self.unstreamed: set[int] = set()  # a whole message brought the call
        self.contradicted: set[int] = set()  # a whole message disagrees with the deltas

    def last(self) -> ToolCall | None:
        """The call that was touched last."""
        call = self.stream.last_call
        if call is not None and call.choice == self.choice:
            return call
        return self.calls[-1] if self.calls else None

    def read(self, entry: Json) -> Reading:
        """Apply a fragment. The reading has the path of the first entry of `tool_calls`."""
        piece = _Fragment(self.stream, entry)
        if piece.is_empty:
            return IDLE
        rerouted = self.header is not None  # a repeat of this fragment might go to another call
        if self.header is not None:
            self._resume_header(self.header, piece)
        if piece.index is None and not self.unindexed:
            self.unindexed = True
            self.stream.quirk("call_index_missing")
            rerouted |= bool(self.calls)
        call = self._find(piece)
        if call is None:
            call = self.by_index[piece.index] = self._open(piece)
        elif piece.name and call.name:
            rerouted |= self._rename(call, piece, piece.name)
        # An unindexed fragment follows the last call touched, so only that call may have shapes.
        if self.unindexed and not rerouted:
            rerouted = call is not self.stream.last_call
        self._apply(call, piece)
        return (
            UNREPEATABLE if rerouted or not self._repeats(call, piece) else _APPENDED[piece.field]
        )

    def read_whole(self, entries: list[Json]) -> None:
        """Apply the calls of a whole message. Each restates an earlier call, or is a new one."""
        if self.header is not None:
            self._settle_header()
        earlier = len(self.calls)
        for position, entry in enumerate(entries):
            piece = _Fragment(self.stream, entry)
            if piece.is_empty:
                continue
            call = self._restated(piece, position, earlier) if earlier else None
            if call is None or not self._restate(call, piece):
                call = self._open(piece)
                self.unstreamed.add(call.index)
                self._apply(call, piece)

    def ends_in_valid_call(self) -> bool:
        """Whether no content has followed the last call, and its arguments are one JSON object."""
        last = self.last()
        if last is None or last.free_form or not (last.name and last._closed):
            return False
        return last._is_object() and last.index in self.stream.last_parts(self.choice)

    def any_looks_whole(self) -> bool:
        """Whether any call's JSON has closed, so that a client might run it."""
        return any(call._closed and not call.free_form for call in self.calls)

    def settle(self, stop: Stop) -> bool:
        """Settle every call, and say whether any completed."""
        if self.header is not None:
            self._settle_header()
        is_cut = bool(stop.damage)
        lost = {part.index for part in withdrawn(self.stream, stop, self.choice)} if is_cut else ()
        completed = False
        for call in self.calls:
            if call.index in self.contradicted:
                self.stream.drop(call, "conflicting_arguments")
            elif call.index in lost:
                self.stream.drop(call, "cut")
            else:
                # With no finish reason, only its syntax can vouch for the last call.
                is_bare = stop.word is None and (call.free_form or not call.size)
                self.stream.finish(call, is_cut or (is_bare and call is self.last()))
            completed |= call.state is _COMPLETED
        return completed

    def with_cut_marks(self, entries: list[Json]) -> list[Json]:
        """The fragments of a last chunk, changed so that no dropped call's JSON parses."""
        entries = entries.copy()
        places = {label_of(e.get("index"), "call index"): at for at, e in enumerate(entries)}
        labels = {call.index: label for label, call in self.by_index.items()}
        for call in self.calls:
            if call.index not in labels or call.free_form or not hides_cut(call):
                continue
            label = labels[call.index]
            if label not in places:
                places[label] = len(entries)
                entries.append({} if label is None else {"index": label})
            entry = entries[places[label]]
            function = as_object(entry.get("function"))
            marked = {"arguments": written_text(function.get("arguments")) + CUT_MARK}
            entries[places[label]] = entry | {"function": function | marked}
        return entries

    def _find(self, piece: _Fragment) -> ToolCall | None:
        """The call that a fragment continues, or None if it opens one."""
        call = self.last() if piece.index is None else self.by_index.get(piece.index)
        if piece.id and (known := self.by_id.get(piece.id)):
            return _with_known_id(known, call, piece)
        if call is not None:
            return self._at_known_index(call, piece) if piece.id or piece.name else call
        # Some servers count fragments in `index`, so a bare one continues an unfinished call.
        last = self.last()
        if piece.id or piece.name or last is None or (last._closed and piece.text.strip()):
            return None
        self.stream.quirk("call_index_drifts")
        return last

    def _at_known_index(self, call: ToolCall, piece: _Fragment) -> ToolCall | None:
        """The call at a fragment's index, or None if its id or name shows another call."""
        if piece.id and call.id:
            # Some servers give every call index 0, and others give every fragment a new id.
            if piece.name:
                self.stream.quirk("call_index_reused")
                return None
            self.stream.quirk("call_id_changes")
            self.stream.lose(f"{_PATH}.id", "native_field", "a call's first id stands")
        elif piece.name and _restarts(call, piece.text):
            return None
        elif piece.id:
            if piece.name and call.name not in ("", piece.name):
                return None
            self.stream.quirk("call_id_late")
        return call

    def _rename(self, call: ToolCall, piece: _Fragment, name: str) -> bool:
        """Take a further name for a call. False means that it only repeats the name."""
        if call._closed and not piece.text:
            self.header, piece.name = _Header(piece.index, piece.id, name, call), None
        elif name != call.name:
            # Some servers stream the name in pieces.
            self.stream.quirk("call_name_split")
            piece.name = call.name + name
        else:
            return False
        return True

    def _resume_header(self, header: _Header, piece: _Fragment) -> None:
        """Give a waiting name to the fragment that follows it, if that opens its call."""
        if header.label == piece.index and not (piece.id or piece.name):
            piece.id, piece.name, self.header = header.call_id, header.name, None
        else:
            self._settle_header()

    def _settle_header(self) -> None:
        """Take a waiting name that no arguments followed as a repeat, or as more of a name."""
        header, self.header = self.header, None
        if header is not None and header.name != header.call.name:
            self.stream.quirk("call_name_split")
            self.stream.identify(header.call, None, header.call.name + header.name)

    def _repeats(self, call: ToolCall, piece: _Fragment) -> bool:
        """Whether the same fragment with other text would only add that text to this call."""
        if piece.opaque or piece.native or piece.parsed or not piece.text:
            return False
        if piece.name and call.size == len(piece.text):
            return False
        if piece.id:
            return self.by_id.get(piece.id) is call
        return call is (self.calls[-1] if piece.index is None else self.by_index.get(piece.index))

    def _restated(self, piece: _Fragment, position: int, earlier: int) -> ToolCall | None:
        """The call that an entry of a message may restate. Place comes first, as ids can repeat."""
        if position < earlier:
            call = self.calls[position]
            sent_id = self.sent_ids.get(call.index)
            if sent_id == piece.id if sent_id and piece.id else call.name in ("", piece.name):
                return call
        if piece.id:
            return self.by_id.get(piece.id)
        call_at_index = self.by_index.get(piece.index)
        return call_at_index if call_at_index and call_at_index.name == piece.name else None

    def _restate(self, call: ToolCall, piece: _Fragment) -> bool:
        """Add what an entry knows of a call. False means that it is another call."""
        if call.index in self.contradicted:
            return True
        same_name = not (piece.name and call.name) or piece.name == call.name
        # A far shorter text is not compared, so that the cost follows the size of the frame.
        fits = not piece.text or call.size <= 16 * len(piece.text) + 256
        if same_name and fits and self.stream.restate(call, piece.text):
            piece.text = ""
            self._apply(call, piece)
        elif call.index in self.unstreamed:
            return False
        else:
            self.contradicted.add(call.index)
        return True

    def _open(self, piece: _Fragment) -> ToolCall:
        call = self.stream.open_call(self.choice, piece.field is _CUSTOM)
        self.calls.append(call)
        return call

    def _apply(self, call: ToolCall, piece: _Fragment) -> None:
        """Give a call a fragment's id, name, unknown fields and text."""
        stream = self.stream
        if piece.id and not call.id:
            self.by_id[piece.id], self.sent_ids[call.index] = call, piece.id
        stream.identify(call, piece.id, piece.name)
        if piece.opaque:
            call.opaque = self._merged(call.opaque or {}, piece.opaque)
        if piece.native:
            kept = call.native["function"] if call.native else {}
            call.native = {"function": self._merged(kept, piece.native)}
        if piece.text:
            stream.append(call, piece.text)

    def _merged(self, kept: Json, fields: Json) -> Json:
        """`kept` with a fragment's unknown fields added. A replaced value is reported."""
        self.stream.reserve(len(dumps(fields)))
        if any(kept.get(name, value) != value for name, value in fields.items()):
            self.stream.lose(_PATH, "native_field", "a later value replaced a field of the call")
        kept.update(fields)
        return kept


def _with_known_id(known: ToolCall, at_index: ToolCall | None, piece: _Fragment) -> ToolCall | None:
    """The call that a fragment with a known id continues, or None if it opens one.

    An id alone does not decide, because some servers give all their calls the same one.
    """
    if at_index is not None and at_index.id == piece.id:
        known = at_index
    if not piece.name:
        return known
    if known is not at_index and piece.index is not None:
        return None
    if not _restarts(known, piece.text):
        return known
    # Some servers open a call with `{}`, and then send it again with its real arguments.
    is_placeholder = known.name in ("", piece.name) and known.raw_arguments.strip() == "{}"
    return known if is_placeholder else None


def _restarts(call: ToolCall, text: str) -> bool:
    """Whether a text opens an object after the call's own has closed, as another call does."""
    return call._closed and text.lstrip().startswith("{")


def _label(field: str, value: Any) -> str | None:
    """An id or name as a string, or None if it is white space. An integer is accepted."""
    if type(value) is str:
        return None if value.isspace() else value
    if type(value) is not int:
        raise wrong_type(field, value)
    return str(value)
