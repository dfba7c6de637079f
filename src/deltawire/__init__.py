"""Fast, safe decoding and translation of LLM streams."""

from importlib import import_module
from typing import TYPE_CHECKING

from deltawire._core import (
    AnnotationAdded,
    ArgumentsDelta,
    AudioDelta,
    Event,
    Frame,
    LogprobsAdded,
    NativeDelta,
    NativeEvent,
    Part,
    PartEnded,
    PartStarted,
    ReasoningDelta,
    RefusalDelta,
    StreamEnded,
    StreamStarted,
    TextDelta,
    Tokenizer,
    ToolArgumentAssembler,
    ToolCall,
    ToolCallCompleted,
    ToolCallDropped,
    ToolCallStarted,
    TranscriptDelta,
    Usage,
)
from deltawire._decoder import Decoder
from deltawire._diagnosis import read_error
from deltawire._errors import (
    DeltawireError,
    ErrorInfo,
    ErrorKind,
    LimitExceeded,
    StreamDisconnected,
    StreamError,
    StreamFailed,
)
from deltawire._losses import Loss
from deltawire._result import Result
from deltawire._vocabulary import Limits, PartKind, State, StopReason

if TYPE_CHECKING:
    from deltawire._translator import (
        Reply,
        Translator,
        translate_response,
        write_error,
        write_response,
    )
    from deltawire.live.asynchronous import AsyncStream, acollect, astream, atap
    from deltawire.live.blocking import Stream, collect, stream, tap
    from deltawire.live.summary import Summary, log_unknown_events, summarize
    from deltawire.protocols.chat.encoder import ChatEncoder
    from deltawire.protocols.messages.encoder import MessagesEncoder
    from deltawire.protocols.responses.encoder import ResponsesEncoder
    from deltawire.requests import (
        Conversion,
        MalformedRequest,
        Profile,
        Unsupported,
        convert_request,
    )

__all__ = [
    "AnnotationAdded",
    "ArgumentsDelta",
    "AsyncStream",
    "AudioDelta",
    "ChatEncoder",
    "Conversion",
    "Decoder",
    "DeltawireError",
    "ErrorInfo",
    "ErrorKind",
    "Event",
    "Frame",
    "LimitExceeded",
    "Limits",
    "LogprobsAdded",
    "Loss",
    "MalformedRequest",
    "MessagesEncoder",
    "NativeDelta",
    "NativeEvent",
    "Part",
    "PartEnded",
    "PartKind",
    "PartStarted",
    "Profile",
    "ReasoningDelta",
    "RefusalDelta",
    "Reply",
    "ResponsesEncoder",
    "Result",
    "State",
    "StopReason",
    "Stream",
    "StreamDisconnected",
    "StreamEnded",
    "StreamError",
    "StreamFailed",
    "StreamStarted",
    "Summary",
    "TextDelta",
    "Tokenizer",
    "ToolArgumentAssembler",
    "ToolCall",
    "ToolCallCompleted",
    "ToolCallDropped",
    "ToolCallStarted",
    "TranscriptDelta",
    "Translator",
    "Unsupported",
    "Usage",
    "acollect",
    "astream",
    "atap",
    "collect",
    "convert_request",
    "log_unknown_events",
    "read_error",
    "stream",
    "summarize",
    "tap",
    "translate_response",
    "write_error",
    "write_response",
]

# These load on first use, so that a program which only decodes starts fast.
_LAZY = {
    "live.asynchronous": ("AsyncStream", "acollect", "astream", "atap"),
    "live.blocking": ("Stream", "collect", "stream", "tap"),
    "live.summary": ("Summary", "log_unknown_events", "summarize"),
    "_translator": ("Reply", "Translator", "translate_response", "write_error", "write_response"),
    "protocols.chat.encoder": ("ChatEncoder",),
    "protocols.messages.encoder": ("MessagesEncoder",),
    "protocols.responses.encoder": ("ResponsesEncoder",),
    "requests": ("Conversion", "MalformedRequest", "Profile", "Unsupported", "convert_request"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _LAZY.items():
            if name in names:
                globals()[name] = value = getattr(import_module(f"deltawire.{module}"), name)
                return value
        raise AttributeError(f"module 'deltawire' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
