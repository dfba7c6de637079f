"""One candidate of a Gemini reply: its parts, its calls and its stop.

Nothing on the wire opens or closes a part. A text goes on until something else comes:

    {"text": "Hmm", "thought": true}     reasoning
    {"text": "Hi"}  {"text": "!"}        one text
    {"functionCall": {"name": "f"}}      a call, whole unless it says `willContinue`
    {"executableCode": {...}}            a native part, as is all hosted work and media

`STOP` can come early, and a failed turn can hold a whole call. So content after a normal stop takes
that stop back, and no call completes before the stream has closed.
"""

from zlib import adler32, crc32

from deltawire._base.enums import Json, PartKind
from deltawire._core import (
    Assembler,
    Part,
    ToolCall,
    dumps,
    list_of,
    name_of,
    object_of,
    report_conflict,
    report_unread,
    text_of,
    unread,
)
from deltawire._protocols.common.stops import Stop, prevailing, withdrawn
from deltawire._protocols.gemini.decode.arguments import PIECE_FIELDS, OutOfOrder, StreamedArguments
from deltawire._protocols.gemini.signatures import SIGNATURE, is_placeholder
from deltawire._protocols.gemini.spelling import field, in_camel_case, unstated

PART_PATH = "candidates[].content.parts[]"
GROUNDING = "groundingMetadata"
TEXT_FIELDS = frozenset(("text", "thought", SIGNATURE))
CALL_FIELDS = frozenset(("id", "name", "args", "partialArgs", "willContinue"))
_CALL_PART_FIELDS = frozenset(("functionCall", "thought", SIGNATURE))
# Looking a member up on its enum costs as much as a call.
_TEXT, _REASONING, _NATIVE = PartKind.TEXT, PartKind.REASONING, PartKind.NATIVE


class Candidate:
    """Follows the parts of one choice, and settles its calls at the end."""

    __slots__ = (
        "_arguments",
        "_calls",
        "_grounding",
        "_is_signed",
        "_queries",
        "_response_id",
        "_stream",
        "_text",
        "awaits_result",
        "index",
        "stop",
    )

    def __init__(self, stream: Assembler, index: int, response_id: object) -> None:
        self._stream, self.index, self._response_id = stream, index, response_id
        self._text: Part | None = None  # the open text or thought
        self._is_signed = False  # whether that text has a signature
        self._calls: list[ToolCall] = []
        self._grounding: Json = {}  # that of all the chunks so far
        self._queries: set[str] = set()  # the web searches that it names
        self._arguments: StreamedArguments | None = None  # of the last call, while it goes on
        self.awaits_result = False  # whether the frame's last content is code for the server to run
        self.stop: Stop | None = None

    def read_part(self, part: Json) -> None:
        """Read one entry of `parts`, whose keys are in camel case."""
        signature = name_of(part.get(SIGNATURE), SIGNATURE)
        if signature and is_placeholder(signature):
            signature = None
        if "functionCall" in part:
            self._read_call(
                in_camel_case(object_of(part["functionCall"], "functionCall")), signature
            )
            report_unread(self._stream, part, _CALL_PART_FIELDS, PART_PATH)
        elif part.get("text") or part.keys() <= TEXT_FIELDS:
            self._read_text(text_of(self._stream, part.get("text")), part.get("thought"), signature)
            if len(part) > 1:
                report_unread(self._stream, part, TEXT_FIELDS, PART_PATH)
        else:
            self._begin_other()
            names = [*unread(part, TEXT_FIELDS), *part.keys() - TEXT_FIELDS]
            self.add_native("executableCode" if "executableCode" in part else names[0], part)
            self.awaits_result = "executableCode" in part

    def add_native(self, kind: str, native: Json, is_aside: bool = False) -> None:
        """Add a whole part that has no neutral form."""
        stream = self._stream
        stream.reserve(len(dumps(native)) if stream.keep_text else 0)
        stream.close(stream.open(_NATIVE, kind, native, self.index, is_aside))

    def add_grounding(self, piece: Json) -> None:
        """Join a chunk's `groundingMetadata` to the rest, which becomes one part at the end.

        A chunk lists only the sources that are new, and its supports count those of all chunks.
        """
        self._stream.reserve(len(dumps(piece)))
        if type(queries := field(piece, "webSearchQueries")) is list:
            self._count_searches(queries)
        for name, value in piece.items():
            earlier = self._grounding.get(name)
            if type(earlier) is list and type(value) is list:
                earlier += unstated(earlier, value)
                continue
            if earlier and type(value) is not list and value != earlier:
                report_conflict(self._stream, f"candidates[{self.index}].{GROUNDING}.{name[:64]}")
            self._grounding[name] = value.copy() if type(value) is list else value

    def _count_searches(self, queries: list[object]) -> None:
        """Count the new queries. Google states no number, and bills each that is not empty once."""
        new = {query for query in queries if query and isinstance(query, str)} - self._queries
        self._queries |= new
        self._stream.count_searches((self._stream.usage.web_searches or 0) + len(new))

    def add_logprobs(self, logprobs: Json) -> bool:
        """Give a chunk's logprobs to the open text. False means that none is open."""
        if self._text is not None:
            self._stream.add_logprobs(self._text, [logprobs])
        return self._text is not None

    def take_stop(self, stop: Stop) -> None:
        self.stop = prevailing(self.stop, stop) if self.stop else stop

    def settle(self, stop: Stop) -> None:
        """Add the grounding, complete the calls that this stop lets stand, and drop the others."""
        if self._grounding:
            self.add_native(GROUNDING, {GROUNDING: self._grounding}, is_aside=True)
        if not self._calls:
            return
        stream = self._stream
        cut = {part.index for part in withdrawn(stream, stop, self.index)} if stop.damage else ()
        self._abandon_arguments()
        for call in self._calls:
            if call.index in cut:
                stream.drop(call, "cut")
            else:
                stream.finish(call, False)

    def _take_content(self) -> None:
        """Note that the model goes on, which shows a normal stop before this to have been early."""
        self.awaits_result = False
        if self.stop and not self.stop.damage:
            self.stop = None

    def _begin_other(self) -> None:
        """Note content that ends the open text."""
        self._take_content()
        self._close_text()

    def _close_text(self) -> None:
        if self._text is not None:
            self._stream.close(self._text)
        self._text, self._is_signed = None, False

    def _read_text(self, text: str, is_thought: object, signature: str | None) -> None:
        if is_thought and signature:
            thought = self._append(_REASONING, text)
            self._sign(thought, {"text": text, "thought": True, SIGNATURE: signature})
            self._close_text()
        elif text and signature:
            self._read_signed_text(text, signature)
        elif text:
            self._append(_REASONING if is_thought else _TEXT, text)
        elif signature:
            self._close_text()
            self._add_state({"text": "", SIGNATURE: signature})

    def _read_signed_text(self, text: str, signature: str) -> None:
        """Put the signature before a text that begins here, and else after it, to keep it whole."""
        if self._text is None or self._text.kind is not _TEXT or self._is_signed:
            self._close_text()
            self._add_state({SIGNATURE: signature})
            self._append(_TEXT, text)
        else:
            self._append(_TEXT, text)
            self._add_state({SIGNATURE: signature})
        self._is_signed = True

    def _append(self, kind: PartKind, text: str) -> Part:
        """Add to the open part of this kind, or to a new one, and return that part."""
        if text:
            self._take_content()
        part = self._text
        if part is None or part.kind is not kind:
            self._close_text()
            raw_kind = "text" if kind is _TEXT else "thought"
            self._text = part = self._stream.open(kind, raw_kind, None, self.index)
        self._stream.append(part, text)
        return part

    def _add_state(self, state: Json) -> None:
        part = self._stream.open(_REASONING, SIGNATURE, None, self.index)
        self._sign(part, state)
        self._stream.close(part)

    def _sign(self, part: Part, state: Json) -> None:
        self._stream.reserve(len(state[SIGNATURE]) + len(state.get("text", "")))
        part.opaque = state

    def _read_call(self, fields: Json, signature: str | None) -> None:
        """Read a whole call, or a piece of one whose arguments are streamed."""
        stream = self._stream
        # Google's clients run a call on sight, so an untouched stream must wait from here on.
        stream.mark_closing(True)
        self._begin_other()
        if not self._continues(fields):
            self._open_call(fields)
        call = self._calls[-1]
        if signature:
            self._sign(call, {SIGNATURE: signature})
        if self._arguments is not None:
            self._stream_arguments(call, self._arguments, fields)
        elif not call.reason:
            arguments = fields.get("args", {})
            stream.append(call, arguments if type(arguments) is str else dumps(arguments).decode())
        report_unread(stream, fields, CALL_FIELDS, f"{PART_PATH}.functionCall")

    def _continues(self, fields: Json) -> bool:
        """Whether a part brings more of the last call. A dropped one still takes its pieces."""
        if self._arguments is None:
            return False
        call = self._calls[-1]
        return fields.get("name") in (None, "", call.name) and fields.get("id") in (
            None,
            "",
            call.id,
        )

    def _open_call(self, fields: Json) -> None:
        stream = self._stream
        self._abandon_arguments()
        call = stream.open_call(self.index)
        self._calls.append(call)
        call_id = fields.get("id") or _made_up_id(self._response_id, call, fields)
        stream.identify(call, call_id, fields.get("name"))
        if fields.get("willContinue") or fields.get("partialArgs"):
            self._arguments = StreamedArguments()

    def _stream_arguments(self, call: ToolCall, arguments: StreamedArguments, fields: Json) -> None:
        stream = self._stream
        is_last = not fields.get("willContinue")
        if is_last:
            self._arguments = None
        if call.reason:
            return
        pieces = [object_of(piece, "partialArgs") for piece in list_of(fields.get("partialArgs"))]
        for piece in pieces:
            report_unread(stream, piece, PIECE_FIELDS, f"{PART_PATH}.functionCall.partialArgs[]")
        whole = object_of(fields.get("args", {}), "args")
        try:
            texts = [arguments.add((name,), value) for name, value in whole.items()]
            texts += map(arguments.add_piece, pieces)
        except OutOfOrder:
            return stream.drop(call, "conflicting_arguments")
        stream.append(call, "".join(texts) + (arguments.close() if is_last else ""))

    def _abandon_arguments(self) -> None:
        """Drop a call whose last piece never came."""
        if self._arguments is not None:
            self._stream.drop(self._calls[-1], "cut")
            self._arguments = None


def _made_up_id(response_id: object, call: ToolCall, fields: Json) -> str:
    """An id for a call of Gemini 2, which gives none. Equal replies give equal ids in any process.

    The assembler would make one only at the call's end, and its deltas would wait until then.
    """
    origin = dumps([response_id, fields.get("name"), fields.get("args")])
    return f"call_{crc32(origin):08x}{adler32(origin):08x}{call.index:02x}"
