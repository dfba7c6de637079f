r"""The one rule for what a client is shown of a reply, and for how its turn ends.

A reply can hold more than its client can take: a second choice, another protocol's hosted tool, a
call that was cut, or a stop reason that the client's protocol lacks. Leaving such a thing out is
easy, but what remains must not look better than it is. Take this Chat ending:

    "tool_calls": [{"function": {"name": "rm", "arguments": "{\"pa"}}], "finish_reason": "stop"

Without the broken call it would read as a finished answer, so the reply fails instead. The rules:

- Whatever is held back is reported as a loss.
- Nothing unfinished ends as a normal stop.
- A token limit cuts only what came last, so earlier calls stand. Any other abnormal stop revokes
  the calls of its choice.

Streams ask `VisibilityJudge` event by event, and whole responses through `whole_reply`, so that
both forms of a reply show the same.
"""

from collections.abc import Iterable

from deltawire._base.enums import PartKind, State, StopReason
from deltawire._base.errors import ErrorInfo
from deltawire._base.losses import LossCode
from deltawire._core import Part, PartStarted, StreamEnded, ToolCall
from deltawire._model.replies.context import FIRST_ADDED_PART, ReplyContext, Stops, Untranslatable
from deltawire._model.replies.decoder import WHOLE_STOPS
from deltawire._model.result import Result, Shown

Ending = StreamEnded | Result

# The one stop reason whose failure has a code of its own. Proxies pass it on.
SCHEMA_FAILURE = "schema_enforcement_failed"
_NO_STOP = (None, None)
# Looking a member up on its enum costs as much as a call.
_NATIVE, _AUDIO, _COMPLETED = PartKind.NATIVE, PartKind.AUDIO, State.COMPLETED
_STOP, _TOOL_CALLS = StopReason.STOP, StopReason.TOOL_CALLS


class VisibilityJudge:
    """Follows one reply's parts and calls, and decides which of them the client is shown."""

    __slots__ = ("_branched", "_completed", "_context", "_dropped", "adopted", "revoked")

    def __init__(self, context: ReplyContext) -> None:
        self._context = context
        self._completed: set[int] = set()  # the choices that have a whole call
        self._dropped: set[int] = set()  # those that have a cut or invalid one
        self._branched = False  # whether any part was in a further choice
        self.adopted = 0  # the choice whose calls a client of one answer is shown
        self.revoked: tuple[int, ...] = ()  # the choices whose stop has withdrawn their calls

    @property
    def takes_choices(self) -> bool:
        """Whether the client takes several answers."""
        return self._context.format.takes_choices(self._context.request)

    def shows_choice(self, choice: int) -> bool:
        """Whether the client can be shown a choice after the first."""
        self._branched = True
        if not self.takes_choices:
            self._context.lose(f"choices[{choice}]", "further_choice", "the client takes only one")
            return False
        return True

    def shows_part(self, part: Part | PartStarted) -> bool:
        """Whether the client can be shown a part that is no call.

        One of the first choice that has text and no native data always is, and nobody need ask.
        """
        context, kind = self._context, part.kind
        if part.choice and not self.shows_choice(part.choice):
            return False
        has_no_text, request = kind is _NATIVE or kind is _AUDIO, context.request
        if context.is_native or not (has_no_text or request) or part.index >= FIRST_ADDED_PART:
            return True
        if has_no_text:
            return lose_part(context, part.index, kind, part.raw_kind)
        if (
            request
            and part.native
            and context.source_fields().is_commentary(part.native)
            and context.format.wants_json(request)
        ):
            context.lose(part.index, "commentary", "it would spoil the structured answer")
            return False
        return True

    def shows_data(self, index: int, code: LossCode) -> bool:
        """Whether the client can be shown a part's citations or logprobs."""
        context = self._context
        is_shown = context.shows_citations if code == "citations" else context.is_native
        if not is_shown:
            context.lose_form(index, code)
        return is_shown

    def end_part(self, part: Part) -> None:
        """Report the native fields that the client misses of a part that it is shown."""
        context, native = self._context, part.native
        # An envelope carries the whole of a part's state.
        if native is not part.opaque and isinstance(native, dict) and part.index < FIRST_ADDED_PART:
            fields = context.source_fields()
            for name in fields.in_part(native, context.is_native):
                context.lose_form(part.index, fields.codes.get(name, "native_field"))

    def cut_part(self, part: Part) -> None:
        """Report a part that did not complete, and that the client therefore does not get."""
        detail = f"the {str(part.raw_kind)[:64]!r} did not complete"
        self._context.lose(part.index, "dropped_call", detail)

    def complete_call(self, call: ToolCall) -> None:
        """Note a whole call, which makes its turn end with the stop reason `tool_calls`."""
        self._completed.add(call.choice)
        if call.native:
            self.end_part(call)

    def drop_call(self, call: ToolCall) -> None:
        """Report a call that did not complete. Its turn can then no longer end normally."""
        if call.reason == "superseded":
            # Another model has taken over. It makes its own calls, and the turn may yet be whole.
            self._completed.discard(call.choice)
        else:
            self._dropped.add(call.choice)
        self._context.lose(call.index, "dropped_call", f"the call did not complete: {call.reason}")

    def revoke_call(self, index: int) -> None:
        """Report a whole call that the turn's ending has withdrawn."""
        self._context.lose(index, "dropped_call", "the way that the turn ended withdrew the call")

    def adopt(self, choices_with_calls: Iterable[int]) -> None:
        """Pick the choice whose calls a client of one answer gets.

        Some servers put a turn's text in one choice and its calls in the next. Where several have
        calls they are alternatives, and running them all would repeat the effect.
        """
        self.adopted = min((*choices_with_calls, *self._completed, *self._dropped), default=0)

    def settle(self, ending: Ending) -> Stops:
        """Return the stop reason that the client is shown for each choice, and fill `revoked`.

        Raises `Untranslatable` if no stop reason would be honest.
        """
        reason = stated = ending.stop_reason
        raw, further = ending.raw_stop_reason, ending.further_stops
        if self.adopted and (reason is None or reason in WHOLE_STOPS):
            reason, raw = (further or {}).get(self.adopted, _NO_STOP)
        stops = {0: self._stop(self.adopted, reason, raw)}
        if further or self._branched:
            for choice in {*self._completed, *self._dropped, *(further or ())} - {0}:
                if self.shows_choice(choice):
                    stops[choice] = self._stop(choice, *(further or {}).get(choice, _NO_STOP))
        if stops[0] is not stated or self.adopted or self.revoked:
            self._note_shown(stops[0], reason)
        return stops

    def fail(self, error: ErrorInfo) -> None:
        """Note that the client's reply ends in an error, which leaves it no call to run."""
        self._context.shown = Shown(error, None, self.adopted, False)

    def _note_shown(self, stop: StopReason, upstreams: StopReason | None) -> None:
        """Note the ending of a reply that the client is shown with this stop."""
        context = self._context
        if stop is StopReason.LENGTH and context.is_native and context.format.keeps_raw_stop:
            stop = upstreams or stop  # The encoder writes the upstream's own word in its place.
        context.shown = Shown(None, stop, self.adopted, self.adopted not in self.revoked)

    def _stop(self, choice: int, reason: StopReason | None, raw: str | None) -> StopReason:
        """The stop reason to show for one choice. Nothing unfinished ends as a normal stop."""
        context = self._context
        if reason is None or reason in WHOLE_STOPS:
            if choice in self._dropped:
                raise broken_call()
            return _TOOL_CALLS if choice in self._completed else _STOP
        if reason is StopReason.LENGTH:
            return reason  # It cut what came last, and an earlier call is whole.
        self.revoked += (choice,)
        if reason is StopReason.CONTENT_FILTER:
            return reason
        if not (context.is_native and context.format.keeps_raw_stop):
            if choice in self._completed or choice in self._dropped:
                # Chat cannot take back a call's deltas, and a token limit would not disown them.
                raise _withdrawal(raw)
            code: LossCode = "pause_turn" if reason is StopReason.PAUSE else "stop_reason"
            context.lose("stop_reason", code, "the upstream's reason is shown as a token limit")
        return StopReason.LENGTH

    def whole_reply(self, result: Result) -> tuple[list[Part], Stops]:
        """The parts of a completed result that the client is shown, and its stops."""
        if result.further_stops and not self.takes_choices:
            self.adopt(part.choice for part in result.parts if isinstance(part, ToolCall))
        parts = []
        for part in result.parts:
            if self._shows_whole(part):
                parts.append(part)
        for name in result.unknown_events:
            self._context.lose_event(name)
        stops = self.settle(result)
        if self.revoked:
            revoked = {p.index for p in parts if p.choice in self.revoked and self.is_runnable(p)}
            for index in sorted(revoked):
                self.revoke_call(index)
            parts = [part for part in parts if part.index not in revoked]
        return parts, stops

    def is_runnable(self, part: Part) -> bool:
        """Whether a client would act on a part: a call, or a native one such as a shell call."""
        return isinstance(part, ToolCall) or (
            part.kind is _NATIVE and self._context.format.is_native_call(part.native)
        )

    def _shows_whole(self, part: Part) -> bool:
        """Whether a part of a whole response is shown. What it loses is reported."""
        if type(part) is ToolCall:
            if part.choice and not (self.shows_choice(part.choice) or part.choice == self.adopted):
                return False
            if part.reason:
                if not part.duplicate:
                    self.drop_call(part)
                return False
            self.complete_call(part)
        elif not self.shows_part(part):
            return False
        elif part.state is not _COMPLETED:
            self.cut_part(part)
            return False
        elif part.native:
            self.end_part(part)
        if not self._context.is_native:
            if part.annotations:
                self.shows_data(part.index, "citations")
            if part.has_logprobs:
                self.shows_data(part.index, "logprobs")
        return True


def broken_call() -> Untranslatable:
    """The failure for a turn that claims to be whole, and has a call that is not."""
    return Untranslatable(
        "broken_tool_call", "the upstream sent a tool call that is cut or invalid"
    )


def _withdrawal(raw: str | None) -> Untranslatable:
    """The failure for calls revoked by a stop that the client's protocol lacks."""
    if (raw or "").lower() == SCHEMA_FAILURE:
        return Untranslatable(SCHEMA_FAILURE, "the upstream withdrew a call that broke its schema")
    message = "the upstream stopped for a reason that does not show its tool calls to be whole"
    return Untranslatable("broken_tool_call", message)


def lose_part(context: ReplyContext, index: int, kind: PartKind, raw_kind: str | None) -> bool:
    """Report a native or audio part that has no place. It is not shown, so this returns False."""
    if kind is _AUDIO:
        context.lose(index, "audio", f"{context.target} cannot show audio or its transcript")
    else:
        context.lose(index, "native_part", f"{context.target} cannot show {str(raw_kind)[:64]!r}")
    return False
