"""What became of one call, and of a whole tool loop, for the caller and for the model."""

import json
from collections.abc import Set
from dataclasses import dataclass, field
from decimal import Decimal
from enum import StrEnum
from pathlib import PurePath
from typing import Any

from deltawire._core import ToolCall, dumps, loads
from deltawire._model.enums import State, StopReason
from deltawire._model.result import Result


class Failure(StrEnum):
    """Why a call has no value."""

    UNKNOWN_TOOL = "unknown_tool"
    TOO_MANY_CALLS = "too_many_calls"
    ARGUMENTS_TOO_LARGE = "arguments_too_large"
    INVALID_ARGUMENTS = "invalid_arguments"
    DENIED = "denied"
    BUSY = "busy"
    TIMEOUT = "timeout"
    TOOL_ERROR = "tool_error"
    EXCEPTION = "exception"
    RESULT_WITHHELD = "result_withheld"
    KEY_CONFLICT = "key_conflict"
    STORE_UNAVAILABLE = "store_unavailable"
    IN_DOUBT = "in_doubt"
    SKIPPED = "skipped"


@dataclass(slots=True)
class Outcome:
    """`error` and `message` are safe to show to the model. `exception` is for the caller alone."""

    call: ToolCall = field(repr=False)
    value: Any = None
    error: Failure | None = None
    message: str | None = None
    key: str | None = None
    replayed: bool = False
    exception: BaseException | None = field(default=None, repr=False, compare=False)
    # The value as it was when the tool returned, whatever is done to it afterwards.
    _json: bytes | None = field(default=None, repr=False, compare=False, kw_only=True)

    @property
    def id(self) -> str:
        return self.call.id

    @property
    def name(self) -> str:
        return self.call.name

    @property
    def ok(self) -> bool:
        return self.error is None

    @property
    def content(self) -> str:
        """The text for the model: a string value as it is, and anything else as JSON."""
        if self.error is not None:
            return dumps({"error": {"code": self.error, "message": self.message}}).decode()
        encoded = self._json or encode(self.value)
        return str(loads(encoded)) if encoded.startswith(b'"') else encoded.decode()


def encode(value: object) -> bytes:
    """A tool's value as JSON. Raises TypeError or ValueError for one that has no such form."""
    try:
        return dumps(value)
    except TypeError:
        return dumps(json.loads(json.dumps(value, default=_plain)))


def _plain(value: Any) -> object:
    # No fallback to repr(), which would hand the model whatever an object holds.
    if isinstance(value, Decimal | PurePath):
        return str(value)
    if isinstance(value, Set):
        return list(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__ if name[0] != "_"}
    return loads(dumps(value))


@dataclass(slots=True)
class Transcript:
    """Where a loop stands. `request` holds every whole turn, ready to be extended and sent."""

    request: dict[str, Any] = field(repr=False)
    results: list[Result] = field(default_factory=list, repr=False)
    outcomes: list[Outcome] = field(default_factory=list)

    @property
    def result(self) -> Result:
        """The last response. `results` has them all, with those that were retried."""
        return self.results[-1]

    @property
    def text(self) -> str:
        """The text of the last turn, with that of the paused responses that it resumed."""
        texts = [self.result.text]
        for result in reversed(self.results[:-1]):
            if result.state is State.COMPLETED and not result.dropped_calls:
                if result.stop_reason is not StopReason.PAUSE or result.tool_calls:
                    break
                texts.append(result.text)
        return "".join(reversed(texts))


class Halt(StrEnum):
    """Why a loop stopped with no final answer."""

    UPSTREAM = "upstream"
    INCOMPLETE = "incomplete"
    DROPPED_CALLS = "dropped_calls"
    CLIENT_ITEM = "client_item"
    MAX_TURNS = "max_turns"
