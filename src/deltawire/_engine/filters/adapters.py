"""Where a `Pipeline` is joined to the rest of the library.

A pipeline takes events and gives events, so each of its users needs an adapter:

- `FilteredDecoder` stands in for a `Decoder`, for the wrappers. `display.py` builds on it.
- `filtering_sink` stands between a translator's decoder and its encoder.
- `filter_result` and `filter_error` replay a finished result or an error as events, so that whole
  responses follow the same rules as streams.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from deltawire._base.enums import ProtocolName, State
from deltawire._base.errors import ErrorInfo
from deltawire._core import (
    DELTA_OF_KIND,
    AnnotationAdded,
    ArgumentsDelta,
    AudioDelta,
    Event,
    LogprobsAdded,
    Part,
    PartEnded,
    PartStarted,
    StreamEnded,
    StreamStarted,
    ToolCall,
    ToolCallCompleted,
    ToolCallDropped,
    ToolCallStarted,
)
from deltawire._engine.decoder import Decoder
from deltawire._engine.filters.base import Filter
from deltawire._engine.filters.pipeline import Pipeline
from deltawire._engine.filters.texts import DELTAS
from deltawire._model.replies.context import ReplyContext
from deltawire._model.replies.encoder import Encoder
from deltawire._model.result import Result

_TEXT_DELTAS = frozenset(DELTAS.values())


class FilteredDecoder:
    """A decoder whose events and result have passed the filters."""

    def __init__(self, decoder: Decoder, filters: Iterable[Filter]) -> None:
        self._decoder, self._pipeline = decoder, Pipeline(filters)

    @property
    def result(self) -> Result:
        return self._pipeline.result(self._decoder.result)

    def feed(self, chunk: bytes) -> list[Event]:
        return self._filtered(self._decoder.feed(chunk))

    def close(self, error: BaseException | None = None) -> list[Event]:
        return self._filtered(self._decoder.close(error))

    def fail(self, error: ErrorInfo) -> list[Event]:
        return self._filtered(self._decoder.fail(error))

    def _filtered(self, events: list[Event]) -> list[Event]:
        self._pipeline.run(events)
        return self._pipeline.take()


def filtering_sink(
    pipeline: Pipeline, encoder: Encoder[Any], write: Callable[[list[Any], str | None], None]
) -> Callable[[list[Any], str | None], None]:
    """The function that a translator gives its events to, in place of the encoder's `write`.

    Nearly every call brings one delta of a text that is being shown. That goes through its rewriter
    and straight to the encoder's template. A delta of a call that is yet to be judged joins the
    call's other events. Only the rest take the pipeline's whole way.
    """
    shortcuts: dict[int, tuple[Callable[[str], str], Callable[[str], None], Any]] = {}
    held_calls: Mapping[int, list[Any]] = {}

    def sink(events: list[Any], source: str | None) -> None:
        event = events[0]
        try:
            if type(event) in _TEXT_DELTAS and event.index in shortcuts and len(events) == 1:
                rewrite, record, template = shortcuts[event.index]
                try:
                    if text := rewrite(event.text):
                        template.write(text)
                        record(text)
                    return
                except BaseException as error:
                    pipeline.fail(error)
            elif type(event) is ArgumentsDelta and event.index in held_calls and len(events) == 1:
                return held_calls[event.index].append(event)
            else:
                pipeline.run(events)
        except BaseException:
            flush(source)
            raise
        flush(source)

    def flush(source: str | None) -> None:
        nonlocal held_calls
        held_calls = pipeline.held_calls
        shortcuts.clear()
        if events := pipeline.take():
            write(events, source)
        for index in pipeline.rewritten:
            # The core would write this part's deltas straight to the encoder's template.
            encoder._out.route(index, None)
            slot = encoder._slots.get(index)
            if slot and slot.template and (shortcut := pipeline.shortcut(index)):
                shortcuts[index] = (*shortcut, slot.template)

    return sink


def filter_result(result: Result, filters: Iterable[Filter], client: ReplyContext) -> Result:
    """A result as it would be had its stream passed the filters."""
    pipeline = Pipeline(filters, client)
    pipeline.run(_replay(result))
    pipeline.take()
    return pipeline.result(result)


def filter_error(error: ErrorInfo, protocol: ProtocolName, filters: Iterable[Filter]) -> ErrorInfo:
    """An error as a filtered stream would end in it. If unchanged, it is the same object."""
    pipeline = Pipeline(filters)
    pipeline.run(_replay(Result(State.FAILED, protocol, error=error)))
    shown = pipeline.ending and pipeline.ending.error
    assert shown is not None
    return error if (shown.message, shown.native) == (error.message, error.native) else shown


def _replay(result: Result) -> Iterator[Event]:
    """The events of a stream that would have given this result, with one delta for each part."""
    yield StreamStarted(protocol=result.protocol)
    for index, part in enumerate(result.parts):
        if isinstance(part, ToolCall):
            yield from _replay_call(index, part)
        else:
            yield from _replay_part(index, part)
    yield StreamEnded(
        result.state,
        result.stop_reason,
        result.usage,
        result.error,
        result.raw_stop_reason,
        result.further_stops,
        result.native,
        result.losses,
    )


def _replay_call(index: int, call: ToolCall) -> Iterator[Event]:
    if call.state is State.COMPLETED:
        yield ToolCallStarted(index, call.id, call.name, choice=call.choice)
        yield ArgumentsDelta(index, call.raw_arguments, call.choice)
        yield ToolCallCompleted(index, call)
    elif not call.duplicate:
        yield ToolCallDropped(index, call)


def _replay_part(index: int, part: Part) -> Iterator[Event]:
    yield PartStarted(index, part.kind, part.choice, part.raw_kind, part.native)
    if part.size:
        yield DELTA_OF_KIND[part.kind](index, part.text, part.choice)
    for annotation in part.annotations:
        yield AnnotationAdded(index, annotation)
    if part.has_logprobs:
        yield LogprobsAdded(index, part.logprobs)
    if audio := part.audio:
        yield AudioDelta(index, audio)
    yield PartEnded(index, part)
