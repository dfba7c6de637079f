"""The enumerations, type names and small records that every layer shares."""

from dataclasses import dataclass, fields
from enum import StrEnum
from typing import Any, Literal

from deltawire._base.settings import at_least, check

Json = dict[str, Any]
ProtocolName = Literal["chat", "responses", "messages", "gemini"]
DropReason = Literal[
    "cut", "invalid_json", "not_an_object", "missing_name", "conflicting_arguments", "duplicate",
    "stream_failed", "stream_disconnected", "discarded", "superseded",
]  # fmt: skip


class State(StrEnum):
    """Where a stream, or one part of it, is in its life. The last three are final."""

    CREATED = "created"
    RECEIVING = "receiving"
    COMPLETED = "completed"
    FAILED = "failed"
    DISCONNECTED = "disconnected"


class StopReason(StrEnum):
    """Why a completed stream stopped. Only STOP and TOOL_CALLS mean that the turn is whole."""

    STOP = "stop"
    TOOL_CALLS = "tool_calls"
    LENGTH = "length"
    CONTENT_FILTER = "content_filter"
    PAUSE = "pause"
    OTHER = "other"


class PartKind(StrEnum):
    """What a part of a reply holds. A native part has no neutral form."""

    TEXT = "text"
    REFUSAL = "refusal"
    REASONING = "reasoning"
    TOOL_CALL = "tool_call"
    AUDIO = "audio"
    NATIVE = "native"


@dataclass(frozen=True, slots=True)
class Limits:
    """What one stream may cost. Passing any of these fails the stream and names the limit."""

    max_frame_bytes: int = 32 << 20
    max_argument_bytes: int = 16 << 20
    max_stream_bytes: int = 128 << 20
    max_parts: int = 4096
    max_json_depth: int = 200

    def __post_init__(self) -> None:
        check(at_least(1), **{field.name: getattr(self, field.name) for field in fields(self)})
