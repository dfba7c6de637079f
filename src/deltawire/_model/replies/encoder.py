"""What the encoders share: the decisions about parts and calls, and how a stream ends.

Writing a stream is divided among three layers:

- The core's `EventWriter` follows the events, and keeps a `Slot` for each open part. It calls the
  methods that `WriterHooks` in `_core.pyi` declares.
- `Encoder` takes the decisions that are the same in every protocol, with a `VisibilityJudge`.
- A protocol's subclass writes the bytes. When a part opens, it returns a `DeltaTemplate`: the frame
  of a delta with a hole for the text. The core fills that without calling Python again.

The central rule concerns calls. Many clients run a call as soon as it closes, but the stop reason
that comes later may revoke it. So a call's deltas leave at once, and the call stays open, in
`_unsettled`, until the ending shows that its turn stands:

    _open_call -> deltas -> _finish_call -> _close_call      the turn stands
                                         -> _abandon_call    it was revoked, or the stream failed
"""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Generic, TypeVar, Unpack

from deltawire._base.enums import Json, ProtocolName, State
from deltawire._base.errors import ErrorInfo, ErrorKind
from deltawire._base.losses import Loss
from deltawire._core import (
    AnnotationAdded,
    AudioDelta,
    DeltaTemplate,
    Event,
    EventWriter,
    LogprobsAdded,
    NativeEvent,
    Part,
    PartStarted,
    Slot,
    StreamEnded,
    StreamStarted,
    ToolCall,
    ToolCallDropped,
    ToolCallStarted,
    dumps,
)
from deltawire._model.protocol import PROTOCOLS
from deltawire._model.replies.client_forms import (
    WRAPPED_FIELD,
    ClientCall,
    UpstreamCall,
    arguments_text,
    without_namespace,
)
from deltawire._model.replies.context import (
    ReplyContext,
    ReplyFormat,
    ReplyOptions,
    Stops,
    Untranslatable,
)
from deltawire._model.replies.decoder import hides_cut
from deltawire._model.replies.event_completer import EventCompleter
from deltawire._model.replies.visibility import VisibilityJudge, lose_part

COMMENT = b": keep-alive\n\n"

Place = TypeVar("Place")


def json_pattern(value: object) -> bytes:
    """JSON as a pattern for `Output.fill`, in which each string "%j" or "%b" becomes that hole.

    A stream's pattern can so come from the function that builds the same JSON for a whole response.
    """
    return dumps(value).replace(b'"%j"', b"%j").replace(b'"%b"', b"%b")


class Encoder(EventWriter, Generic[Place]):
    """Writes neutral events as one protocol's stream.

    A decoder's events say which protocol they come from. For others `source` does, and it defaults
    to this one.
    """

    __slots__ = ("_completer", "_context", "_ending", "_out", "_visibility")

    format: ClassVar[ReplyFormat]
    # Whether a call that has begun can be left unclosed while the turn's other calls stand.
    can_abandon_calls: ClassVar[bool] = False

    def __init__(self, source: ProtocolName | None = None, **options: Unpack[ReplyOptions]) -> None:
        format = self.format
        source = format.name if source is None else PROTOCOLS[source].name
        self._context = context = ReplyContext(source, format, **options)
        self._visibility = visibility = VisibilityJudge(context)
        self._out = self._attach(context, visibility)
        self._ending: StreamEnded | None = None
        self._completer: EventCompleter | None = None

    def encode(self, events: Event | Iterable[Event]) -> bytes:
        """Return the bytes for these events. Starts and ends of parts may be left out.

        Give text as deltas, and a call as deltas or whole. A call that never completes fails the
        stream. A decoder's deltas may be withheld or rewritten on the way, since done events and
        snapshots are built from those that were given. Changed text loses its signature and its
        logprobs, and a call whose given arguments are no JSON object is dropped.
        """
        self._completer = self._completer or EventCompleter(self._context)
        for event in [events] if isinstance(events, Event) else events:
            completed = self._completer.complete(event)
            self._write(completed, self._context.source)
            if isinstance(event, StreamEnded):
                self._ending = event
        return self._out.take()

    def heartbeat(self) -> bytes:
        """Bytes that keep a silent connection alive and that the protocol's clients ignore."""
        self._beat()
        return self._out.take()

    @property
    def sent(self) -> bool:
        """Whether any byte has been handed out. Until then, another upstream can be tried."""
        return self._out.used

    @property
    def losses(self) -> list[Loss]:
        """All that the client has not been shown so far."""
        ending = self._ending or StreamEnded()
        return self._context.all_losses(ending.losses, ending.native, ending.usage)

    # The core calls the methods below by name, as `WriterHooks` declares, or through `_on_other`.

    def _recover(self, failure: BaseException) -> bool:
        """Take an exception that stopped the writing. False passes it on to the caller."""
        if isinstance(failure, Untranslatable):
            self._end_with(failure.error)
            return True
        # The remaining events are lost, so a caller who goes on can only get a failure.
        self.error = ErrorInfo(ErrorKind.SERVER, "the reply could not be written")
        return False

    def _on_other(self, event: Event) -> None:
        """Take an event that the core has no step of its own for."""
        # Events that are only for display repeat what the deltas say, and have no handler.
        if handler := _HANDLERS.get(type(event)):
            handler(self, event)

    def _start_native(self, slot: Slot[Place]) -> bool:
        """Open a native or audio part, or report it as lost. Returns whether it is shown."""
        return self._open_native(slot) or lose_part(
            self._context, slot.index, slot.kind, slot.raw_kind
        )

    def _end_native(self, slot: Slot[Place], part: Part) -> None:
        """Report a native part that was cut, and let one that a client would run wait as a call."""
        if part.state is not _COMPLETED:
            self._visibility.cut_part(part)
        elif self._visibility.is_runnable(part):
            self._unsettled[slot.index] = slot

    def _next_waiting(self, ended: Slot[Place]) -> list[Event] | None:
        """The held events of the part that waited for `ended` to end, or None if none did."""
        for index, held in self._held.items():
            start = held[0]
            if type(start) is PartStarted and (start.kind, start.choice) == (
                ended.kind,
                ended.choice,
            ):
                return self._held.pop(index)
        return None

    def _waits(self, choice: int, event: ToolCallStarted | ToolCallDropped) -> bool:
        """Hold a further choice's call until it is known whether the first choice has none.

        Returns whether the event was held.
        """
        if self._visibility.shows_choice(choice) or choice == self._visibility.adopted:
            return False
        self._held[event.index] = [event]
        return True

    def _begin_reshaping(self, slot: Slot[Place]) -> None:
        """Begin a call whose form differs between the upstream and the client.

        Free-form text can stream inside a function's one field. The reverse needs the parsed
        arguments, and so waits for `_amend_call`.
        """
        if slot.template and slot.start.free_form:
            slot.template.write(f'{{"{WRAPPED_FIELD}":"')

    def _reshape_arguments(self, slot: Slot[Place], text: str) -> None:
        """Write a delta of free-form text as part of a JSON string."""
        if slot.template and slot.start.free_form:
            slot.template.write(dumps(text)[1:-1].decode())

    def _amend_call(self, slot: Slot[Place], call: ToolCall) -> None:
        """Take the end of a call that is reshaped, or that differs from its announcement."""
        assert slot.template is not None
        if call.name != slot.start.name:
            raise Untranslatable("tool_name_changed", "a call's name changed after it was sent")
        if call.namespace and not slot.call.namespace:
            slot.call.namespace = call.namespace
            self._add_namespace(slot)
        if slot.call.free_form and not call.free_form:
            slot.template.write(arguments_text(self._context, call, slot.call))
        elif call.free_form and not slot.call.free_form:
            slot.template.write('"}')

    def _on_call_drop(self, event: ToolCallDropped) -> None:
        """Abandon a call that did not complete, so that the client cannot run it."""
        if event.call.choice and self._waits(event.call.choice, event):
            return
        self._visibility.drop_call(event.call)
        if slot := self._slots.pop(event.index, None) or self._unsettled.pop(event.index, None):
            self._abandon_call(slot)
            if hides_cut(event.call):
                self._disown_arguments(slot)
            self._out.route(slot.index, None)
            if event.call.reason == "superseded" and not self.can_abandon_calls:
                message = "another model took over from a tool call that had already been sent"
                raise Untranslatable("broken_tool_call", message)

    def _on_annotation(self, event: AnnotationAdded) -> None:
        slot = self._slots.get(event.index)
        if slot and self._visibility.shows_data(event.index, "citations"):
            self._annotate(slot, event.annotation)

    def _on_logprobs(self, event: LogprobsAdded) -> None:
        slot = self._slots.get(event.index)
        is_shown = slot and self._context.is_native and self._add_logprobs(slot, event.logprobs)
        if not is_shown:
            self._context.lose_form(event.index, "logprobs")

    def _on_audio(self, event: AudioDelta) -> None:
        if slot := self._slots.get(event.index):
            self._add_audio(slot, event.data)

    def _on_native_event(self, event: NativeEvent) -> None:
        context = self._context
        if event.index is not None and (f"parts[{event.index}]", "native_part") in context.losses:
            return
        slot = None if event.index is None else self._slots.get(event.index)
        if not (slot and context.is_native and self._forward(slot, event)):
            context.lose_event(event.type)

    def _on_end(self, event: StreamEnded) -> list[Event] | None:
        """Settle the open calls and end the client's stream.

        If held calls must be written first, returns their events, with the ending again after them.
        """
        self._ending = event
        if self.error or event.state != _COMPLETED:
            error = self.error or event.error
            message = f"the stream ended as {event.state}"
            self._end_with(error or ErrorInfo(ErrorKind.SERVER, message), event)
            return None
        if self._held and (adopted := self._adopt_calls()):
            return [*adopted, event]
        visibility = self._visibility
        stops = visibility.settle(event)
        for slot in self._unsettled.values():
            if (slot.choice or visibility.adopted) in visibility.revoked:
                visibility.revoke_call(slot.index)
                self._abandon_call(slot)
                self._disown_arguments(slot)
            else:
                self._close_call(slot)
        self._complete(event, stops)
        self._out.closed = True
        return None

    def _adopt_calls(self) -> list[Event]:
        """The events of the waiting calls that the client is to get."""
        calls = [
            (getattr(held[0], "call", held[0]).choice, held)
            for held in self._held.values()
            if type(held[0]) is not PartStarted
        ]
        self._held.clear()
        self._visibility.adopt(choice for choice, _ in calls)
        adopted = self._visibility.adopted
        return [event for choice, held in calls if choice == adopted for event in held]

    def _end_with(self, error: ErrorInfo, ending: StreamEnded | None = None) -> None:
        """End the stream in an error, and abandon the calls that were waiting to be closed."""
        self.error = error
        self._visibility.fail(error)
        for slot in self._unsettled.values():
            self._visibility.revoke_call(slot.index)
            self._abandon_call(slot)
        self._fail(error, ending or StreamEnded(State.FAILED))
        self._out.closed = True

    # Each protocol fills in the rest. `WriterHooks` declares those that the core calls itself.

    @staticmethod
    def _client_call(context: ReplyContext, upstream: UpstreamCall) -> ClientCall:
        """A call as the client is to see it."""
        raise NotImplementedError

    def _begin(self, start: StreamStarted) -> None:
        """Open the stream, and set up any state. Only `_fail` and `_beat` can come sooner."""
        raise NotImplementedError

    def _open_text(self, slot: Slot[Place]) -> DeltaTemplate:
        """Announce a part at its first delta, so that empty ones are never shown."""
        raise NotImplementedError

    def _open_native(self, slot: Slot[Place]) -> bool:
        """Announce a native or audio part of this protocol. False means that it has no place."""
        raise NotImplementedError

    def _close_part(self, slot: Slot[Place], part: Part) -> None:
        """Write the end of a part that is no call, with any opaque state that it has."""
        raise NotImplementedError

    def _open_call(self, slot: Slot[Place]) -> DeltaTemplate:
        """Announce a call, and return the template of its deltas."""
        raise NotImplementedError

    def _finish_call(self, slot: Slot[Place], call: ToolCall) -> None:
        """Take a completed call, without writing what would make the client run it."""
        raise NotImplementedError

    def _annotate(self, slot: Slot[Place], annotation: Any) -> None:
        """Write a citation. Only one of the client's own protocol gets here."""
        raise NotImplementedError

    def _complete(self, ending: StreamEnded, stops: Stops) -> None:
        """Write the ending of a completed stream, given each choice's stop reason."""
        raise NotImplementedError

    def _fail(self, error: ErrorInfo, ending: StreamEnded) -> None:
        """Write an error, in a form for which the protocol's clients raise."""
        raise NotImplementedError

    def _begin_late(self, start: StreamStarted) -> None:
        """Take the upstream's start, which has come after the client's stream was opened."""

    def _add_namespace(self, slot: Slot[Place]) -> None:
        """Take a namespace that came only with a call's end. By default it is reported as lost."""
        without_namespace(self._context, slot.index, slot.call)

    def _close_call(self, slot: Slot[Place]) -> None:
        """Write what lets the client run a call, now that its turn stands."""

    def _abandon_call(self, slot: Slot[Place]) -> None:
        """Leave a call unclosed, since some clients run a call as soon as it closes."""

    def _disown_arguments(self, slot: Slot[Place]) -> None:
        """Keep a client from running an abandoned call whose JSON it has had whole."""

    def _add_logprobs(self, slot: Slot[Place], logprobs: list[Any]) -> bool:
        """Write logprobs of this protocol. False means that they have no place."""
        return False

    def _add_audio(self, slot: Slot[Place], data: bytes) -> None:
        """Write a piece of sound. Only a protocol whose `_open_native` takes audio gets here."""

    def _forward(self, slot: Slot[Place], event: NativeEvent) -> bool:
        """Pass on an unknown event of an open part. False means that it has no place."""
        return False

    def _final_response(self) -> Json | None:
        """The response that ended a completed stream, if any, less its echo of the request."""
        return None

    def _beat(self) -> None:
        """Write a heartbeat."""
        self._out.write(COMMENT)


_COMPLETED = State.COMPLETED  # looking a member up on its enum costs as much as a call
_HANDLERS: dict[type, Callable[[Any, Any], None]] = {
    ToolCallDropped: Encoder._on_call_drop,
    AnnotationAdded: Encoder._on_annotation,
    LogprobsAdded: Encoder._on_logprobs,
    AudioDelta: Encoder._on_audio,
    NativeEvent: Encoder._on_native_event,
}
