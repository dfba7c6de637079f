"""What the three encoders share: following parts and calls, and deciding how a stream ends."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Generic, TypeVar, Unpack

from deltawire._core import (
    AnnotationAdded,
    ArgumentsDelta,
    AudioDelta,
    Delta,
    DeltaTemplate,
    Event,
    LogprobsAdded,
    NativeDelta,
    NativeEvent,
    Output,
    Part,
    PartEnded,
    PartStarted,
    ReasoningDelta,
    RefusalDelta,
    StreamEnded,
    StreamStarted,
    TextDelta,
    ToolCall,
    ToolCallCompleted,
    ToolCallDropped,
    ToolCallStarted,
    TranscriptDelta,
    dumps,
)
from deltawire._model.enums import PartKind, ProtocolName, State
from deltawire._model.errors import ErrorInfo, ErrorKind
from deltawire._model.losses import Loss
from deltawire._model.protocol import PROTOCOLS
from deltawire._model.replies.client_calls import (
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
from deltawire._model.replies.own_events import OwnEvents
from deltawire._model.replies.visibility import Visibility, lose_part

COMMENT = b": keep-alive\n\n"

Place = TypeVar("Place")


class Slot(Generic[Place]):
    """An open part. `place` is where the protocol has put it, once it has had to."""

    __slots__ = (
        "call",
        "choice",
        "index",
        "kind",
        "native",
        "place",
        "raw_kind",
        "start",
        "template",
    )

    call: ClientCall
    start: ToolCallStarted

    def __init__(
        self, index: int, kind: PartKind, choice: int, raw_kind: str | None, native: Any
    ) -> None:
        self.index = index
        self.kind = kind
        self.choice = choice
        self.raw_kind = raw_kind
        self.native = native
        self.template: DeltaTemplate | None = None
        self.place: Place | None = None


class Encoder(Generic[Place]):
    """Writes neutral events as one protocol's stream.

    A decoder's events say which protocol they come from. For others `source` does, and it defaults
    to this one.
    """

    __slots__ = (
        "_context",
        "_ending",
        "_held",
        "_out",
        "_own",
        "_slots",
        "_speakers",
        "_started",
        "_unsettled",
        "_visibility",
        "error",
    )

    format: ClassVar[ReplyFormat]

    def __init__(self, source: ProtocolName | None = None, **options: Unpack[ReplyOptions]) -> None:
        source = self.format.name if source is None else PROTOCOLS[source].name
        self._context = ReplyContext(source, self.format, **options)
        self._visibility = Visibility(self._context)
        self._out = Output()
        self._slots: dict[int, Slot[Place]] = {}
        # The events of parts that wait. Two open parts of one kind would be shuffled together, so
        # the later waits for the earlier. A call in a further choice waits for the stream's end.
        self._held: dict[int | None, list[Any]] = {}
        self._speakers: dict[tuple[PartKind, int], int] = {}
        # Clients run a call as it closes, so a completed one stays open until the turn stands.
        self._unsettled: dict[int, Slot[Place]] = {}
        self._started = False
        self._ending: StreamEnded | None = None
        self._own: OwnEvents | None = None
        self.error: ErrorInfo | None = None

    def encode(self, events: Event | Iterable[Event]) -> bytes:
        """Return the bytes for these events. Starts and ends of parts may be left out."""
        self._own = self._own or OwnEvents(self._context)
        for event in [events] if isinstance(events, Event) else events:
            completed = self._own.complete(event)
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

    def _write(self, events: list[Event], source: str | None) -> None:
        if source != self._context.source:
            self._context.set_source(source)
        if self.error:
            events = [event for event in events if isinstance(event, StreamEnded)]
        events.reverse()
        try:
            while events and not self._out.closed:
                event = events.pop()
                if self._held and (held := self._held.get(getattr(event, "index", None))):
                    held.append(event)
                elif released := _HANDLERS[type(event)](self, event):
                    events += reversed(released)
        except Untranslatable as failure:
            self._end_with(failure.error)
        except BaseException:
            # The remaining events are lost, so a caller who goes on can only get a failure.
            self.error = ErrorInfo(ErrorKind.SERVER, "the reply could not be written")
            raise

    def _on_start(self, event: StreamStarted) -> None:
        if not self._started:
            self._begin(event)
            self._started = True

    def _on_part_start(self, event: PartStarted) -> None:
        if not self._visibility.shows_part(event):
            return
        kind = event.kind
        slot: Slot[Place] = Slot(event.index, kind, event.choice, event.raw_kind, event.native)
        if kind is _NATIVE or kind is _AUDIO:
            if not self._open_native(slot):
                lose_part(self._context, event.index, kind, event.raw_kind)
                return
        elif slot.index != self._speakers.setdefault((kind, slot.choice), slot.index):
            self._held[slot.index] = [event]
            return
        self._slots[event.index] = slot

    def _on_delta(self, event: Delta) -> None:
        if slot := self._slots.get(event.index):
            if slot.template is None:
                slot.template = self._open_text(slot)
                self._out.route(slot.index, slot.template)
            slot.template.write(event.text)

    def _on_part_end(self, event: PartEnded) -> list[Event] | None:
        """Return the events of the part that was waiting for this one."""
        slot, part = self._slots.pop(event.index, None), event.part
        if slot is None:
            return None
        if slot.kind is _NATIVE and part.state is not State.COMPLETED:
            self._visibility.cut_part(part)
        elif slot.kind is _NATIVE and self._visibility.is_runnable(part):
            self._unsettled[slot.index] = slot
        self._visibility.end_part(part)
        self._close_part(slot, part)
        self._out.route(slot.index, None)
        self._speakers.pop((slot.kind, slot.choice), None)
        for index, held in self._held.items():
            if type(held[0]) is PartStarted and (held[0].kind, held[0].choice) == (
                slot.kind,
                slot.choice,
            ):
                return self._held.pop(index)
        return None

    def _on_call_start(self, event: ToolCallStarted) -> None:
        if event.choice and self._waits(event.choice, event):
            return
        choice = event.choice if self._visibility.takes_choices else 0
        slot: Slot[Place] = Slot(event.index, PartKind.TOOL_CALL, choice, None, event.native)
        slot.start = event
        slot.call = self._client_call(self._context, event)
        self._slots[event.index] = slot
        slot.template = self._open_call(slot)
        if slot.call.free_form == event.free_form:
            self._out.route(slot.index, slot.template)
        elif event.free_form:
            slot.template.write(f'{{"{WRAPPED_FIELD}":"')

    def _waits(self, choice: int, event: ToolCallStarted | ToolCallDropped) -> bool:
        """Hold a further choice's call, until it is known whether the first choice has none."""
        if self._visibility.shows_choice(choice) or choice == self._visibility.adopted:
            return False
        self._held[event.index] = [event]
        return True

    def _on_arguments(self, event: ArgumentsDelta) -> None:
        slot = self._slots.get(event.index)
        if slot is None or slot.template is None:
            return
        if slot.call.free_form == slot.start.free_form:
            slot.template.write(event.text)
        elif slot.start.free_form:
            slot.template.write(dumps(event.text)[1:-1].decode())

    def _on_call_end(self, event: ToolCallCompleted) -> None:
        slot, call = self._slots.pop(event.index, None), event.call
        if slot is None or slot.template is None:
            return
        if call.name != slot.start.name:
            raise Untranslatable("tool_name_changed", "a call's name changed after it was sent")
        if call.namespace and not slot.call.namespace:
            slot.call = slot.call._replace(namespace=call.namespace)
            self._add_namespace(slot)
        if slot.call.free_form and not call.free_form:
            slot.template.write(arguments_text(self._context, call, slot.call))
        elif call.free_form and not slot.call.free_form:
            slot.template.write('"}')
        self._visibility.complete_call(call)
        self._unsettled[slot.index] = slot
        self._finish_call(slot, call)
        self._out.route(slot.index, None)

    def _on_call_drop(self, event: ToolCallDropped) -> None:
        if event.call.choice and self._waits(event.call.choice, event):
            return
        self._visibility.drop_call(event.call)
        if slot := self._slots.pop(event.index, None) or self._unsettled.pop(event.index, None):
            self._abandon_call(slot)
            self._out.route(slot.index, None)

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
        if self.error or event.state != State.COMPLETED:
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
        self.error = error
        for slot in self._unsettled.values():
            self._visibility.revoke_call(slot.index)
            self._abandon_call(slot)
        self._fail(error, ending or StreamEnded(State.FAILED))
        self._out.closed = True

    # Each protocol fills in the rest.

    @staticmethod
    def _client_call(context: ReplyContext, upstream: UpstreamCall) -> ClientCall:
        raise NotImplementedError

    def _begin(self, start: StreamStarted) -> None:
        raise NotImplementedError

    def _open_text(self, slot: Slot[Place]) -> DeltaTemplate:
        """Announce a part at its first delta, so that empty ones are never shown."""
        raise NotImplementedError

    def _open_native(self, slot: Slot[Place]) -> bool:
        """Announce a native or audio part of this protocol. False means that it has no place."""
        raise NotImplementedError

    def _close_part(self, slot: Slot[Place], part: Part) -> None:
        raise NotImplementedError

    def _open_call(self, slot: Slot[Place]) -> DeltaTemplate:
        raise NotImplementedError

    def _finish_call(self, slot: Slot[Place], call: ToolCall) -> None:
        """Take a completed call, without writing what would make the client run it."""
        raise NotImplementedError

    def _annotate(self, slot: Slot[Place], annotation: Any) -> None:
        raise NotImplementedError

    def _complete(self, ending: StreamEnded, stops: Stops) -> None:
        raise NotImplementedError

    def _fail(self, error: ErrorInfo, ending: StreamEnded) -> None:
        raise NotImplementedError

    def _add_namespace(self, slot: Slot[Place]) -> None:
        """A call's namespace has come only with its end."""
        without_namespace(self._context, slot.index, slot.call)

    def _close_call(self, slot: Slot[Place]) -> None:
        """The turn stands, so the client may run the call."""

    def _abandon_call(self, slot: Slot[Place]) -> None:
        """Leave a call unclosed, since some clients run a call as soon as it closes."""

    def _add_logprobs(self, slot: Slot[Place], logprobs: list[Any]) -> bool:
        return False

    def _add_audio(self, slot: Slot[Place], data: bytes) -> None:
        """Only a protocol whose `_open_native` takes audio gets here."""

    def _forward(self, slot: Slot[Place], event: NativeEvent) -> bool:
        return False

    def _beat(self) -> None:
        self._out.write(COMMENT)


_NATIVE, _AUDIO = PartKind.NATIVE, PartKind.AUDIO
_HANDLERS: dict[type, Callable[[Any, Any], list[Event] | None]] = {
    StreamStarted: Encoder._on_start,
    PartStarted: Encoder._on_part_start,
    **dict.fromkeys(
        (TextDelta, RefusalDelta, ReasoningDelta, TranscriptDelta, NativeDelta), Encoder._on_delta
    ),
    PartEnded: Encoder._on_part_end,
    ToolCallStarted: Encoder._on_call_start,
    ArgumentsDelta: Encoder._on_arguments,
    ToolCallCompleted: Encoder._on_call_end,
    ToolCallDropped: Encoder._on_call_drop,
    AnnotationAdded: Encoder._on_annotation,
    LogprobsAdded: Encoder._on_logprobs,
    AudioDelta: Encoder._on_audio,
    NativeEvent: Encoder._on_native_event,
    StreamEnded: Encoder._on_end,
}
