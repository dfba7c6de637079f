"""One Chat choice: its deltas, the whole messages that may restate them, and why it stopped.

A choice usually has deltas and then a finish reason. Some servers also send a whole `message`,
beside each delta or at the end, and some put the true reason in another field:

    {"delta": {"content": "Hel"}}
    {"message": {"content": "Hello"}, "finish_reason": "stop", "native_finish_reason": "length"}

What was streamed stands. A message adds only what goes beyond that ("lo" here), and one that
contradicts it is reported. A message beside a delta may run ahead of the deltas, so it is held
until the choice finishes or a later message does not extend it.

Of the stated reasons the worst stands, as `common/stops.py` ranks them. A finish reason does not
settle the choice, since the usage that follows it may show that the token limit was met.
"""

from collections.abc import Iterable
from enum import Enum, auto
from typing import Any

from deltawire._base.enums import Json, PartKind, StopReason
from deltawire._base.errors import wrong_type
from deltawire._core import Assembler, Part, dumps, filled_names, report_conflict
from deltawire._model.replies.decoder import report_differing_text
from deltawire._protocols.chat.decode.content import TEXT_FIELDS, ChoiceContent, is_filled
from deltawire._protocols.chat.decode.readings import (
    IDLE,
    UNREPEATABLE,
    Reading,
)
from deltawire._protocols.chat.decode.reasoning import (
    AFTER,
    INSIDE,
    ThinkTags,
    after_opening,
)
from deltawire._protocols.chat.decode.values import CHOICE_EXTRAS, objects
from deltawire._protocols.common.bookkeeping import CHAT_DELTA
from deltawire._protocols.common.stops import (
    FAILED,
    KNOWN_STOPS,
    REVOKED,
    UNSTATED,
    Stop,
    judge,
    prevailing,
    shown_reason,
)

# Where relays state the vendor's word, which may tell of a cut that `finish_reason` hides.
REASON_FIELDS = ("finish_reason", "native_finish_reason", "finish_details", "done_reason")
# Where vLLM and SGLang put the stop string that matched. Relays of Messages put a reason there.
MATCH_FIELDS = ("stop_reason", "matched_stop")
STOP_FIELDS = frozenset({*REASON_FIELDS, *MATCH_FIELDS})


def is_reason(word: str) -> bool:
    """Whether a match field holds a reason. A stop string is the caller's, and may be any text."""
    return word in KNOWN_STOPS or word in ("error", "abort")


class Finish(Enum):
    """How far a choice's finish reason can be trusted as its end."""

    OPEN = auto()
    FINISHED = auto()
    REOPENED = auto()  # content followed a finish reason, so another one proves nothing


_LABELS = frozenset(CHAT_DELTA)
_OPEN, _FINISHED = Finish.OPEN, Finish.FINISHED
_STOP, _TOOL_CALLS, _REFUSAL = StopReason.STOP, StopReason.TOOL_CALLS, PartKind.REFUSAL


class Choice:
    """Reads the entries of `choices` that have one index."""

    __slots__ = ("content", "failure", "finish_state", "held", "seen", "stop", "stream")

    def __init__(self, stream: Assembler, index: int, think_tags: bool) -> None:
        self.stream = stream
        self.content = ChoiceContent(stream, index, think_tags)
        self.seen: set[str] = set()  # the fields that have brought something
        self.held: Json = {}  # a message that came beside a delta, and waits for the end
        self.finish_state = _OPEN
        self.stop = UNSTATED
        self.failure: Stop | None = None  # a finish reason that names a failure

    def read_delta(self, delta: Any) -> Reading:
        """Apply a delta."""
        if type(delta) is not dict:
            raise wrong_type("delta", delta)
        if not (delta and (names := filled_names(delta, _LABELS, is_filled))):
            return IDLE
        reading = self.content.read(delta, names)
        if reading is not IDLE and self.finish_state is _FINISHED:
            self._reopen()
        self.seen.update(names)
        if not STOP_FIELDS.isdisjoint(names):
            self.read_stops(delta)
            return UNREPEATABLE
        return reading

    def read_message(self, message: Any, delta: Json | None) -> bool:
        """Take a whole message, and say whether it holds anything. `delta` stood beside it."""
        if type(message) is not dict:
            raise wrong_type("message", message)
        if message.get("content") == {} and not message.get("tool_calls"):
            message = message | {"content": "{}"}
        names = filled_names(message, _LABELS, is_filled)
        if not names:
            return False
        news = {}
        for name in names:
            if not delta or delta.get(name) != message[name]:
                news[name] = message[name]
        held, self.held = self.held, {}
        follows = not held or _extends(message, held)
        if not follows:
            self._apply(held)
        if delta:
            # Perplexity repeats the whole text beside each delta. It may run ahead of the deltas.
            self.stream.reserve(max(0, len(dumps(news)) - len(dumps(held))), follows)
            self.held = news
        else:
            self._apply(news)
        return True

    def finish(self, reason: Any) -> None:
        """Take the choice's `finish_reason`."""
        # DashScope spells "no reason yet" as a string.
        if reason != "null":
            if self.held:
                self._release()
            self._stop(judge(reason if type(reason) is str else dumps(reason).decode()))
            if self.finish_state is _OPEN:
                self.finish_state = _FINISHED
                if not self.stop.damage:
                    if self.stream.output_limit:
                        self.stream.mark_closing()  # The usage may yet show that it was met.
                elif calls := self.content.calls:
                    # A cut call that looks whole gets its mark at the stream's end, so this frame
                    # must wait until then, even while another choice goes on.
                    self.stream.mark_closing(calls.any_looks_whole())

    def read_stops(self, fields: Json) -> None:
        """Take a cut, failure or stop string that is stated outside `finish_reason`."""
        words = [*filter(None, map(fields.get, REASON_FIELDS))]
        for name in MATCH_FIELDS:
            word = fields.get(name)
            if type(word) is str and is_reason(word):
                words.append(word)
            elif type(word) is str and word and not self.content.index:
                self.stream.native["stop_sequence"] = word
        for value in words:
            word = value.get("type") if type(value) is dict else value
            # DashScope spells "no reason yet" as a string.
            if type(word) is str and word != "null" and (stop := judge(word)).damage:
                self._stop(stop)

    def ends_in_call(self) -> bool:
        """Whether the last content is a call whose arguments are a whole JSON object."""
        if self.held:
            self._release()
        return self.content.calls is not None and self.content.calls.ends_in_valid_call()

    def settle(self, stop: Stop) -> tuple[StopReason, str | None]:
        """Close the choice at the end of a completed stream. Return its reason and its word."""
        if self.held:
            self._release()
        content = self.content
        if content.tags:
            content.release()
        if content.current is not None:
            content.close_current()
        reason = shown_reason(self.stream, stop) if stop.damage else _STOP
        if content.calls is None or not content.calls.calls:
            return reason, stop.word
        if stop.damage < REVOKED and _REFUSAL in content.texts:
            # A refusal revokes the turn's calls, whatever the finish reason says.
            stop = Stop(reason := StopReason.CONTENT_FILTER, REVOKED, stop.word)
        completed = content.calls.settle(stop)
        if stop.damage:
            return reason, stop.word
        if completed and stop.word and stop.reason is _STOP:
            self.stream.quirk("stop_with_tool_calls")
        return _TOOL_CALLS if completed else stop.reason, stop.word

    def _stop(self, stop: Stop) -> None:
        """Weigh a stated stop against the earlier ones, and report a cause that it hides."""
        earlier = self.stop
        if stop.damage is FAILED:
            self.failure = stop
        elif not earlier.damage:
            self.stop = stop
        else:
            self.stop = prevailing(earlier, stop)
            is_hidden = self.stop is earlier and stop.reason is not earlier.reason
            if stop.damage and is_hidden:
                report_conflict(self.stream, f"{CHOICE_EXTRAS}.finish_reason")

    def _reopen(self) -> None:
        self.stream.quirk("content_after_finish")
        self.finish_state = Finish.REOPENED

    def _release(self) -> None:
        """Apply the message that was held."""
        held, self.held = self.held, {}
        self._apply(held)

    def _apply(self, message: Json) -> None:
        """Apply what a message adds to all that came before it."""
        calls = objects("tool_calls", message.pop("tool_calls")) if "tool_calls" in message else []
        if "function_call" in message:
            self.stream.quirk("legacy_function_call")
            calls = [*calls, {"function": message.pop("function_call")}]
        if self.seen:
            self.stream.quirk("message_restated")
            message = dict(zip(message, map(self._news, message, message.values()), strict=True))
        if message:
            self.read_delta(message)
        if calls:
            self.seen.add("tool_calls")
            router = self.content.router()
            known = len(router.calls)
            router.read_whole(calls)
            if self.finish_state is _FINISHED and len(router.calls) > known:
                self._reopen()

    def _news(self, name: str, value: Any) -> Any:
        """The part of a message's field that has not been read yet."""
        has_entries = name in ("reasoning_details", "thinking_blocks")
        kind = PartKind.REASONING if has_entries else TEXT_FIELDS.get(name)
        if name in TEXT_FIELDS and kind and type(value) is str:
            if kind is PartKind.TEXT and self.content.tags:
                return self._rest_of_tagged(self.content.tags, value)
            return self._rest_of(self.content.texts.get(kind, ()), value)
        if kind in self.content.texts or (name in self.seen and type(value) in (list, dict)):
            # There is no telling what a list or object repeats, so it is kept apart and reported.
            extras = self.stream.native.setdefault(CHOICE_EXTRAS, {})
            self.stream.keep_fields({f"message.{name}": value}, frozenset(), extras)
            return None
        return value

    def _rest_of_tagged(self, tags: ThinkTags, whole: str) -> str:
        """What a whole answer adds, which may restate the `<think>` block or leave it out."""
        content, (inside, closing) = self.content, after_opening(whole)
        if tags.state is AFTER and inside is not None:
            reasoning, _, whole = inside.partition(closing)
            if self._rest_of(tags.parts, reasoning):
                self._report_difference()
        elif tags.state is INSIDE and inside is None:
            content.release()
            tags.state, content.seeks_tag = AFTER, False
        elif content.seeks_tag:
            rest = self._rest_of(tags.parts, inside or "") if tags.parts else whole
            if rest.startswith(tags.held):
                return rest[len(tags.held) :]
            if tags.held.isspace():  # the message has the answer without its leading blanks
                return rest
            return self._report_difference()
        return self._rest_of(content.texts.get(PartKind.TEXT, ()), whole)

    def _rest_of(self, parts: Iterable[Part], whole: str) -> str:
        """What a text adds to the parts that it restates, at a cost that follows its own size."""
        data, at = whole.encode(errors="surrogatepass"), 0
        is_kept = self.stream.keep_text
        for part in parts:
            start, at = at, at + part.size
            if at > len(data):
                break
            if is_kept and data[start:at] != part.text.encode(errors="surrogatepass"):
                break
        else:
            # Without the text, only the sizes can be compared.
            if is_kept or at in (0, len(data)):
                return data[at:].decode(errors="surrogatepass")
        return self._report_difference()

    def _report_difference(self) -> str:
        """Report a message that contradicts the deltas, and return "" as what it adds."""
        report_differing_text(self.stream)
        return ""


def is_bare_text(delta: Json) -> bool:
    """Whether a delta brings a piece of the answer and nothing else."""
    names = filled_names(delta, _LABELS, is_filled)
    return names == ["content"] and type(delta["content"]) is str


def _extends(message: Json, earlier: Json) -> bool:
    """Whether a message has each field of an earlier one, with the same value or a longer text."""
    for name, old in earlier.items():
        new = message.get(name)
        if not (new.startswith(old) if type(new) is str and type(old) is str else new == old):
            return False
    return True
