"""The enumerations, type names and small records that every layer shares."""

from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import Any, Literal

from deltawire._base.settings import Setting, at_least, check, setting

Json = dict[str, Any]
# The name of a protocol: OpenAI Chat Completions or Responses, Anthropic Messages, or Gemini.
ProtocolName = Literal["chat", "responses", "messages", "gemini"]
# Why a call did not complete, and so must not run.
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


def _limit(help: str, unit: str = "") -> dict[str, Setting]:
    return setting(at_least(1), help, unit=unit, flag="N")


@dataclass(frozen=True, slots=True)
class Limits:
    """What one stream may cost. Passing any of these fails the stream and names the limit."""

    max_frame_bytes: int = field(
        default=32 << 20, metadata=_limit("The largest event, or whole JSON reply", "bytes")
    )
    max_argument_bytes: int = field(
        default=16 << 20, metadata=_limit("The longest arguments of one call", "bytes")
    )
    max_stream_bytes: int = field(
        default=128 << 20, metadata=_limit("The most that is kept of one reply", "bytes")
    )
    max_parts: int = field(default=4096, metadata=_limit("The most parts in one reply"))
    max_json_depth: int = field(
        default=200, metadata=_limit("The deepest nesting in a reply's JSON")
    )

    def __post_init__(self) -> None:
        check(at_least(1), **{each.name: getattr(self, each.name) for each in fields(self)})
