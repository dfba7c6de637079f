"""The whole exception tree, and the record that describes an upstream's failure."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from deltawire._result import Result


class ErrorKind(StrEnum):
    RATE_LIMIT = "rate_limit"
    OVERLOADED = "overloaded"
    CONTEXT_OVERFLOW = "context_overflow"
    AUTH = "auth"
    NOT_FOUND = "not_found"
    INVALID_REQUEST = "invalid_request"
    SERVER = "server"


@dataclass(slots=True)
class ErrorInfo:
    """Why a stream did not complete, whether by HTTP status, error event, bad bytes or a cut.

    `message` and `native` are the upstream's words and may quote the prompt: do not log them.
    """

    kind: ErrorKind
    message: str
    retryable: bool = False
    status: int | None = None
    type: str | None = None
    code: str | None = None
    request_id: str | None = None
    retry_after: float | None = None
    offset: int | None = None
    native: Any = field(default=None, repr=False)

    def __str__(self) -> str:
        facts = [
            self.kind.value,
            self.status and f"HTTP {self.status}",
            self.code or self.type,
            self.offset is not None and f"at byte {self.offset}",
            self.request_id and f"request {self.request_id}",
        ]
        return f"{self.message} ({', '.join(fact for fact in facts if fact)})"


class DeltawireError(Exception):
    """The base of every error that is not a plain mistake by the caller."""


class LimitExceeded(DeltawireError):
    """Input passed one of the `Limits`. A decoder turns this into a failed stream."""

    def __init__(self, limit: str, value: int) -> None:
        super().__init__(limit, value)
        self.limit = limit
        self.value = value

    def __str__(self) -> str:
        return f"the limit {self.limit}={self.value} was passed"


class MalformedReply(DeltawireError, ValueError):
    """The upstream broke its protocol. A decoder turns this into a failed stream."""


def wrong_type(field: str, value: object) -> MalformedReply:
    """The error for a field whose JSON type leaves no way to read it."""
    return MalformedReply(f"a frame's {field} has the wrong JSON type: {type(value).__name__}")


class StreamError(DeltawireError):
    """A stream did not complete. `result` holds all that arrived, and `error` the cause."""

    def __init__(self, result: "Result") -> None:
        super().__init__(result)
        self.result = result
        self.error = result.error

    def __str__(self) -> str:
        return f"the stream ended as {self.result.state}: {self.error}"


class StreamFailed(StreamError):
    """The upstream reported an error, sent something unreadable or passed a limit."""


class StreamDisconnected(StreamError):
    """The input ended, broke or timed out before the protocol's own end."""


def disconnected(cause: BaseException | None, offset: int, only_text: bool) -> ErrorInfo:
    """The error of a stream whose input ended early."""
    # Only the class of the cause is named, since its text can hold a URL with a key in it.
    how = "the input ended" if cause is None else f"the connection broke ({type(cause).__name__})"
    message = f"{how} before the end of the stream"
    if only_text:
        message += ", and held lines of text that are neither events nor JSON"
    elif not offset:
        message += ", with no byte received"
    return ErrorInfo(ErrorKind.SERVER, message, retryable=True, code="disconnected", offset=offset)


def unreadable(cause: BaseException, offset: int | None) -> ErrorInfo:
    """The error of a stream whose bytes pass a limit or break the protocol."""
    if isinstance(cause, LimitExceeded):
        return ErrorInfo(ErrorKind.SERVER, str(cause), code="limit_exceeded", offset=offset)
    message = str(cause) or type(cause).__name__
    return ErrorInfo(ErrorKind.SERVER, message, code="malformed_stream", offset=offset)


def interrupted(cause: BaseException, offset: int | None) -> ErrorInfo:
    """The error of a stream that an exception from this library or a callback has stopped."""
    # Only the class is named, since this message goes to the client.
    message = f"reading the stream was interrupted by {type(cause).__name__}"
    return ErrorInfo(ErrorKind.SERVER, message, code="internal_error", offset=offset)
