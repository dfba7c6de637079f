"""What the three encoders share: following parts and calls, and deciding how a stream ends."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Generic, TypeVar, Unpack

from deltawire._core import (
    AnnotationAdded,
    ArgumentsDelta,
    AudioDelta,
    Delta,
    Event,
    Lane,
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
from deltawire._errors import WRONG_TYPE, ErrorInfo, ErrorKind, unreadable
from deltawire._losses import Loss
from deltawire._vocabulary import PartKind, State, StopReason, check_protocol
from deltawire.protocols._audience import (
    WRAPPED_FIELD,
    Audience,
    ClientCall,
    ReplyOptions,
    Untranslatable,
    UpstreamCall,
    without_namespace,
)
from deltawire.protocols._own_events import OwnEvents

COMMENT = b": keep-alive\n\n"

Place = TypeVar("Place")


class Slot(Generic[Place]):
    """An open part. `place` is where the protocol has put it, once it has had to."""

    __slots__ = ("call", "choice", "index", "kind", "lane", "native", "place", "raw_kind", "start")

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
        self.lane: Lane | None = None
        self.place: Place | None = None


class Encoder(Generic[Place]):
    """Writes neutral events as one protocol's stream.

    `source` names the protocol that the events were decoded from, and defaults to this one.
    """

    __slots__ = ("_audience", "_held", "_out", "_own", "_slots", "_speakers", "_started", "error")

    protocol: ClassVar[str]
    _shows_choices: ClassVar[bool] = False

    def __init__(self, source: str | None = None, **options: Unpack[ReplyOptions]) -> None:
        source = self.protocol if source is None else check_protocol(source)
        self._audience = Audience(source, self.protocol, **options)
        self._out = Output()
        self._slots: dict[int, Slot[Place]] = {}
        # Two open parts of one kind would be shuffled together, so the later one's events wait.
        self._speakers: dict[tuple[PartKind, int], int] = {}
        self._held: dict[int | None, list[Any]] = {}
        self._started = False
        self._own: OwnEvents | None = None
        self.error: ErrorInfo | None = None

    def encode(self, events: Event | Iterable[Event]) -> bytes:
        """Return the bytes for these events. Starts and ends of parts may be left out."""
        self._own = self._own or OwnEvents()
        for event in [events] if isinstance(events, Event) else events:
            self._write(self._own.complete(event), self._audience.source)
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
        return list(self._audience.losses.values())

    def _write(self, events: list[Event], source: str | None) -> None:
        if source != self._audience.source:
            self._audience.set_source(source)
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
        except WRONG_TYPE as cause:
            # Native data reaches an encoder unchecked, and a wrong type in it fails the stream.
            self._end_with(unreadable(cause, None))

    def _on_start(self, event: StreamStarted) -> None:
        if not self._started:
            self._started = True
            self._begin(event)

    def _on_part_start(self, event: PartStarted) -> None:
        kind = event.kind
        if event.choice and not self._shows_choices:
            return self._audience.lose_choice(event.choice)
        slot: Slot[Place] = Slot(event.index, kind, event.choice, event.raw_kind, event.native)
        if kind is _NATIVE or kind is _AUDIO:
            if not (self._audience.is_native and self._open_native(slot)):
                return self._audience.lose_part(event.index, kind, event.raw_kind)
        elif slot.index != self._speakers.setdefault((kind, slot.choice), slot.index):
            self._held[slot.index] = [event]
            return
        self._slots[event.index] = slot

    def _on_delta(self, event: Delta) -> None:
        if slot := self._slots.get(event.index):
            if slot.lane is None:
                slot.lane = self._open_text(slot)
                self._out.route(slot.index, slot.lane)
            slot.lane.write(event.text)

    def _on_part_end(self, event: PartEnded) -> list[Event] | None:
        """Return the events of the part that was waiting for this one."""
        slot, part = self._slots.pop(event.index, None), event.part
        if slot is None:
            return None
        if slot.kind is _NATIVE and part.state is not State.COMPLETED:
            self._audience.lose_cut_part(part)
        self._audience.check_extras(part)
        self._close_part(slot, part)
        self._out.route(slot.index, None)
        self._speakers.pop((slot.kind, slot.choice), None)
        for index, held in self._held.items():
            if (held[0].kind, held[0].choice) == (slot.kind, slot.choice):
                return self._held.pop(index)
        return None

    def _on_call_start(self, event: ToolCallStarted) -> None:
        audience = self._audience
        if event.choice and not self._shows_choices:
            return audience.lose_choice(event.choice)
        slot: Slot[Place] = Slot(event.index, PartKind.TOOL_CALL, event.choice, None, event.native)
        slot.start = event
        slot.call = self._client_call(audience, event)
        self._slots[event.index] = slot
        slot.lane = self._open_call(slot)
        if slot.call.free_form == event.free_form:
            self._out.route(slot.index, slot.lane)
        elif event.free_form:
            slot.lane.write(f'{{"{WRAPPED_FIELD}":"')

    def _on_arguments(self, event: ArgumentsDelta) -> None:
        slot = self._slots.get(event.index)
        if slot is None or slot.lane is None:
            return
        if slot.call.free_form == slot.start.free_form:
            slot.lane.write(event.text)
        elif slot.start.free_form:
            slot.lane.write(dumps(event.text)[1:-1].decode())

    def _on_call_end(self, event: ToolCallCompleted) -> None:
        slot, call = self._slots.pop(event.index, None), event.call
        if slot is None or slot.lane is None:
            return
        if call.name != slot.start.name:
            raise Untranslatable("tool_name_changed", "a call's name changed after it was sent")
        if call.namespace and not slot.call.namespace:
            slot.call = slot.call._replace(namespace=call.namespace)
            self._add_namespace(slot)
        if slot.call.free_form and not call.free_form:
            slot.lane.write(self._audience.unwrap(call))
        elif call.free_form and not slot.call.free_form:
            slot.lane.write('"}')
        self._audience.check_extras(call)
        self._audience.choices_with_calls.add(slot.choice)
        self._close_call(slot, call)
        self._out.route(slot.index, None)

    def _on_call_drop(self, event: ToolCallDropped) -> None:
        if event.call.choice and not self._shows_choices:
            return self._audience.lose_choice(event.call.choice)
        self._audience.lose_call(event.call)
        if slot := self._slots.pop(event.index, None):
            self._abandon_call(slot)
            self._out.route(slot.index, None)

    def _on_annotation(self, event: AnnotationAdded) -> None:
        if slot := self._slots.get(event.index):
            if not self._audience.is_native:
                return self._audience.lose_citations(event.index)
            self._annotate(slot, event.annotation)

    def _on_logprobs(self, event: LogprobsAdded) -> None:
        slot = self._slots.get(event.index)
        if not (self._audience.is_native and slot and self._add_logprobs(slot, event.logprobs)):
            self._audience.lose_logprobs(event.index)

    def _on_audio(self, event: AudioDelta) -> None:
        if slot := self._slots.get(event.index):
            self._add_audio(slot, event.data)

    def _on_native_event(self, event: NativeEvent) -> None:
        audience = self._audience
        if event.index is not None and (f"parts[{event.index}]", "native_part") in audience.losses:
            return
        slot = None if event.index is None else self._slots.get(event.index)
        if not (slot and audience.is_native and self._forward(slot, event)):
            audience.lose_event(event.type)

    def _on_end(self, event: StreamEnded) -> None:
        if event.state != State.COMPLETED:
            message = f"the stream ended as {event.state}"
            return self._end_with(event.error or ErrorInfo(ErrorKind.SERVER, message), event)
        self._complete(event, self._audience.stop(event.stop_reason, event.raw_stop_reason))
        self._out.closed = True

    def _end_with(self, error: ErrorInfo, ending: StreamEnded | None = None) -> None:
        self.error = error
        self._fail(error, ending or StreamEnded(State.FAILED))
        self._out.closed = True

    # Each protocol fills in the rest.

    @staticmethod
    def _client_call(audience: Audience, upstream: UpstreamCall) -> ClientCall:
        raise NotImplementedError

    def _begin(self, start: StreamStarted) -> None:
        raise NotImplementedError

    def _open_text(self, slot: Slot[Place]) -> Lane:
        """Announce a part at its first delta, so that empty ones are never shown."""
        raise NotImplementedError

    def _open_native(self, slot: Slot[Place]) -> bool:
        """Announce a native or audio part of this protocol. False means that it has no place."""
        raise NotImplementedError

    def _close_part(self, slot: Slot[Place], part: Part) -> None:
        raise NotImplementedError

    def _open_call(self, slot: Slot[Place]) -> Lane:
        raise NotImplementedError

    def _close_call(self, slot: Slot[Place], call: ToolCall) -> None:
        raise NotImplementedError

    def _annotate(self, slot: Slot[Place], annotation: Any) -> None:
        raise NotImplementedError

    def _complete(self, ending: StreamEnded, stop: StopReason) -> None:
        raise NotImplementedError

    def _fail(self, error: ErrorInfo, ending: StreamEnded) -> None:
        raise NotImplementedError

    def _add_namespace(self, slot: Slot[Place]) -> None:
        """A call's namespace has come only with its end."""
        without_namespace(self._audience, slot.index, slot.call)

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
