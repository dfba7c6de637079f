"""Fast, safe decoding and translation of LLM streams."""

from importlib import import_module
from typing import TYPE_CHECKING

from deltawire._base.enums import DropReason, Limits, PartKind, ProtocolName, State, StopReason
from deltawire._base.errors import (
    ConfigError,
    DeltawireError,
    ErrorInfo,
    ErrorKind,
    InvalidAnswer,
    LimitExceeded,
    MalformedRequest,
    StreamDisconnected,
    StreamError,
    StreamFailed,
    Unsupported,
)
from deltawire._base.losses import Loss, LossCode
from deltawire._core import (
    AnnotationAdded,
    ArgumentsDelta,
    AudioDelta,
    Delta,
    Event,
    FieldCompleted,
    FieldDelta,
    FieldsDropped,
    Frame,
    LogprobsAdded,
    NativeDelta,
    NativeEvent,
    Part,
    PartEnded,
    PartialJSON,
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
from deltawire._engine.decoder import Decoder
from deltawire._model.result import Result
from deltawire._servers.errors import read_error

if TYPE_CHECKING:
    from deltawire._engine.conversion import Conversion, convert_request
    from deltawire._engine.filters.base import CheckCalls, Filter, Rewriter
    from deltawire._engine.filters.redact import Redact
    from deltawire._engine.translator import (
        Reply,
        Translator,
        translate_response,
        write_error,
        write_response,
    )
    from deltawire._exchange.summary import AttemptSummary, Summary, log_unknown_events, summarize
    from deltawire._exchange.upstream import Upstream
    from deltawire._http.asynchronous import AsyncStream, acollect, astream, atap
    from deltawire._http.blocking import Stream, collect, stream, tap
    from deltawire._http.relay import relay
    from deltawire._http.transport import Transport
    from deltawire._model.requests.profile import Profile
    from deltawire._protocols.chat.encode.encoder import ChatEncoder
    from deltawire._protocols.gemini.encode.encoder import GeminiEncoder
    from deltawire._protocols.messages.encode.encoder import MessagesEncoder
    from deltawire._protocols.responses.encode.encoder import ResponsesEncoder

__version__ = "0.3.0"
__all__ = [
    "AnnotationAdded",
    "ArgumentsDelta",
    "AsyncStream",
    "AttemptSummary",
    "AudioDelta",
    "ChatEncoder",
    "CheckCalls",
    "ConfigError",
    "Conversion",
    "Decoder",
    "Delta",
    "DeltawireError",
    "DropReason",
    "ErrorInfo",
    "ErrorKind",
    "Event",
    "FieldCompleted",
    "FieldDelta",
    "FieldsDropped",
    "Filter",
    "Frame",
    "GeminiEncoder",
    "InvalidAnswer",
    "LimitExceeded",
    "Limits",
    "LogprobsAdded",
    "Loss",
    "LossCode",
    "MalformedRequest",
    "MessagesEncoder",
    "NativeDelta",
    "NativeEvent",
    "Part",
    "PartEnded",
    "PartKind",
    "PartStarted",
    "PartialJSON",
    "Profile",
    "ProtocolName",
    "ReasoningDelta",
    "Redact",
    "RefusalDelta",
    "Reply",
    "ResponsesEncoder",
    "Result",
    "Rewriter",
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
    "Transport",
    "Unsupported",
    "Upstream",
    "Usage",
    "acollect",
    "astream",
    "atap",
    "collect",
    "convert_request",
    "log_unknown_events",
    "read_error",
    "relay",
    "stream",
    "summarize",
    "tap",
    "translate_response",
    "write_error",
    "write_response",
]

# These load on first use, so that a program which only decodes starts fast.
_LAZY = {
    "_engine.conversion": ("Conversion", "convert_request"),
    "_engine.filters.base": ("CheckCalls", "Filter", "Rewriter"),
    "_engine.filters.redact": ("Redact",),
    "_engine.translator": (
        "Reply",
        "Translator",
        "translate_response",
        "write_error",
        "write_response",
    ),
    "_exchange.summary": ("AttemptSummary", "Summary", "log_unknown_events", "summarize"),
    "_exchange.upstream": ("Upstream",),
    "_http.asynchronous": ("AsyncStream", "acollect", "astream", "atap"),
    "_http.blocking": ("Stream", "collect", "stream", "tap"),
    "_http.relay": ("relay",),
    "_http.transport": ("Transport",),
    "_model.requests.profile": ("Profile",),
    "_protocols.chat.encode.encoder": ("ChatEncoder",),
    "_protocols.gemini.encode.encoder": ("GeminiEncoder",),
    "_protocols.messages.encode.encoder": ("MessagesEncoder",),
    "_protocols.responses.encode.encoder": ("ResponsesEncoder",),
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
