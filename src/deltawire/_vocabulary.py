"""The enumerations and small records that every layer shares."""

from dataclasses import dataclass, fields
from enum import StrEnum

PROTOCOLS = ("chat", "responses", "messages")


def check_protocol(name: str) -> str:
    if name not in PROTOCOLS:
        raise ValueError(f"unknown protocol {name!r}: use 'chat', 'responses' or 'messages'")
    return name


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
        for field in fields(self):
            value = getattr(self, field.name)
            if type(value) is not int or not 0 < value < 1 << 62:
                raise ValueError(f"{field.name} must be a positive integer, not {value!r}")
