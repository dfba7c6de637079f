"""What a script is made of: the model's turns, and the faults that can befall them.

A fault can be a step of its own, and then comes in place of a reply. As a turn's `fault` it comes
after the turn's last delta, in place of the ending:

    HttpError(429)                          an error status
    Turn("Hello", fault=HttpError(529))     status 200, "Hello", and then an error event
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any
from uuid import uuid4

from deltawire._base.enums import PartKind, State, StopReason
from deltawire._base.errors import ErrorInfo, misused
from deltawire._base.reprs import short_repr
from deltawire._base.settings import NOT_NEGATIVE, Rule, at_least, check, one_of, optional
from deltawire._core import (
    DELTA_OF_KIND,
    Event,
    Part,
    PartEnded,
    PartStarted,
    StreamEnded,
    StreamStarted,
    ToolCall,
    ToolCallCompleted,
    ToolCallStarted,
    Usage,
    dumps,
    loads,
)
from deltawire._model.result import Result
from deltawire._servers.errors import read_error

Text = str | Sequence[str]
ScriptedCall = tuple[str, Mapping[str, Any] | str] | ToolCall

_ERROR_STATUS = Rule("from 400 to 599", lambda value: type(value) is int and 400 <= value < 600)
_STOP_REASON = one_of("stop", "tool_calls", "length", "content_filter")
_WORD = re.compile(r"\s*\S+|\s+")


@dataclass(frozen=True, slots=True)
class Cut:
    """The body ends early, and the connection shows no error.

    With `at`, that many bytes are sent. Otherwise a stream has all its deltas but no ending, and a
    whole response has half its bytes.
    """

    at: int | None = None

    def __post_init__(self) -> None:
        check(optional(at_least(0)), at=self.at)


@dataclass(frozen=True, slots=True)
class Disconnect:
    """The connection fails: with httpx's `ConnectError` as a step, and `ReadError` in a turn."""


@dataclass(frozen=True, slots=True)
class HttpError:
    """The server reports an error in its protocol's form. `retry_after` is in seconds."""

    status: int = 500
    message: str = "The scripted model failed."
    _: KW_ONLY
    code: str | None = None
    retry_after: float | None = None

    def __post_init__(self) -> None:
        check(_ERROR_STATUS, status=self.status)
        check(optional(NOT_NEGATIVE), retry_after=self.retry_after)

    def _info(self) -> ErrorInfo:
        """Return the error as this library would read it, so that it has the matching kind."""
        error = read_error(self.message, self.status)
        error.code = self.code
        return error


# An exception is raised as it is, such as httpx's `ReadTimeout`.
ScriptedFault = Cut | Disconnect | HttpError | Exception


@short_repr()
@dataclass(frozen=True, slots=True)
class Turn:
    """One reply of the model: its reasoning, its text and its calls, in that order.

    A text is streamed word by word, or give a list of its deltas. A call is a tool's name with the
    arguments, as a dict or as JSON text, and gets a new id each time. A `ToolCall` keeps its own.
    Without a `stop_reason`, the turn ends normally. Reasoning has no signature.

    A `fault` comes after the last delta, in place of the ending. An `HttpError` is then an error
    event, or the status if the reply is not streamed. Invalid argument JSON cannot be sent in
    Gemini or in a whole Messages reply, and raises `ScriptError`.
    """

    text: Text = ""
    _: KW_ONLY
    reasoning: Text = ""
    calls: Sequence[ScriptedCall] = ()
    usage: Usage = field(default_factory=Usage)
    stop_reason: StopReason | str | None = None
    fault: ScriptedFault | None = None

    def __post_init__(self) -> None:
        for name, text in (("text", self.text), ("reasoning", self.reasoning)):
            if not isinstance(text, str | list | tuple) or not all(type(t) is str for t in text):
                raise misused(name, "a string or a list of strings", text)
        if not isinstance(self.calls, list | tuple) or not all(map(_is_call, self.calls)):
            raise TypeError("calls must be a list of (name, arguments) pairs or of ToolCalls")
        if not isinstance(self.usage, Usage):
            raise misused("usage", "a deltawire.Usage", self.usage)
        if not isinstance(self.fault, ScriptedFault | None):
            raise misused("fault", "a Cut(), Disconnect(), HttpError() or exception", self.fault)
        check(optional(_STOP_REASON), stop_reason=self.stop_reason)

    def _result(self, model: str) -> Result:
        """Return the turn as it would be with no fault, under new ids."""
        parts: list[Part] = []
        for kind, text in ((PartKind.REASONING, self.reasoning), (PartKind.TEXT, self.text)):
            if whole := "".join(text):
                parts.append(Part(kind, whole, index=len(parts)))
        for call in self.calls:
            parts.append(_as_tool_call(call).replace(index=len(parts)))
        usual = StopReason.TOOL_CALLS if self.calls else StopReason.STOP
        stop = StopReason(self.stop_reason or usual)
        return Result(State.COMPLETED, model=model, parts=parts, stop_reason=stop, usage=self.usage)

    def _events(self, result: Result) -> list[Event]:
        """Return the events of the turn's result. The last is the ending."""
        events: list[Event] = [StreamStarted(model=result.model, usage=_at_start(self.usage))]
        given = {PartKind.REASONING: self.reasoning, PartKind.TEXT: self.text}
        for part in result.parts:
            events += _part_events(part, given.get(part.kind, part.text))
        return [*events, StreamEnded(State.COMPLETED, result.stop_reason, self.usage)]


def _is_call(call: object) -> bool:
    match call:
        case ToolCall() | (str(), str() | Mapping()):
            return True
    return False


def _as_tool_call(call: ScriptedCall) -> ToolCall:
    """Return a scripted call as a part. Text that is no JSON object leaves its arguments None."""
    if isinstance(call, ToolCall):
        return call
    name, given = call
    text = given if isinstance(given, str) else dumps(dict(given)).decode()
    try:
        parsed = loads(text)
    except ValueError:
        parsed = None
    arguments = parsed if isinstance(parsed, dict) else None
    return ToolCall(f"call_{uuid4().hex[:24]}", name, arguments, raw_arguments=text)


def _at_start(usage: Usage) -> Usage:
    """Return the counts that a server knows before it has written anything."""
    return Usage(usage.input_tokens, None, usage.cache_read_tokens, usage.cache_write_tokens)


def _part_events(part: Part, text: Text) -> Iterator[Event]:
    """Yield a part's start, deltas and end."""
    index = part.index
    if isinstance(part, ToolCall):
        yield ToolCallStarted(index, part.id, part.name, part.namespace, part.free_form)
    else:
        yield PartStarted(index, part.kind)
    for delta in _WORD.findall(text) if isinstance(text, str) else text:
        yield DELTA_OF_KIND[part.kind](index, delta)
    yield ToolCallCompleted(index, part) if isinstance(part, ToolCall) else PartEnded(index, part)
