"""Every exception of the library, and `ErrorInfo`, the record of why a stream did not complete.

    DeltawireError
        StreamError: StreamFailed, StreamDisconnected, TurnIncomplete
        LimitExceeded, InvalidAnswer                  reading a reply
        MalformedRequest, Unsupported                 converting a request
        ToolError, LedgerError, LoopStopped           running tools
        StoreError: ConversationChanged
        EndpointError, MissingExtra
    ConfigError, a ValueError                         a wrong setting
    ScriptError, a BaseException                      a test's script has no answer

A caller's own mistake is a plain TypeError or ValueError. The exceptions that callers see pass all
their arguments on to `Exception`, so that they can be pickled between processes.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal

from deltawire._base.losses import IF_ALLOWED, Loss, LossCode
from deltawire._base.reprs import record_repr, short_repr

if TYPE_CHECKING:
    from deltawire._model.result import Result
    from deltawire.tools._outcome import Halt, Transcript


NOT_ALLOWABLE = (
    "This cannot be allowed: its only or forced tool is hosted, "
    "and the model would make up that tool's results"
)


class ErrorKind(StrEnum):
    """The class of an upstream's error, which is the same in every protocol."""

    RATE_LIMIT = "rate_limit"
    OVERLOADED = "overloaded"
    CONTEXT_OVERFLOW = "context_overflow"
    AUTH = "auth"
    NOT_FOUND = "not_found"
    INVALID_REQUEST = "invalid_request"
    SERVER = "server"


@short_repr("message")
@dataclass(slots=True)
class ErrorInfo:
    """Why a stream did not complete, whether by HTTP status, error event, bad bytes or a cut.

    `message` and `native` are the upstream's words and may quote the prompt: do not log them.

    `type`, `code` and `request_id` are the upstream's own. Where the fault was found on this side,
    `code` is one such as `malformed_stream`, `limit_exceeded`, `disconnected`,
    `stop_reason_missing` or `failure_unstated`. Inside a stream, `status` is the one that the error
    states, if any.

    `retryable` says whether another try may help, which it will not for an empty balance or a spend
    cap. `retry_after` is the wait in seconds that a header or the body asks for.
    """

    kind: ErrorKind
    message: str
    retryable: bool = False  # whether the same request could succeed later
    status: int | None = None  # the HTTP status
    type: str | None = None
    code: str | None = None
    request_id: str | None = None
    retry_after: float | None = None  # the seconds that the upstream asks to be given
    offset: int | None = None  # the byte of the stream at which it went wrong
    native: Any = field(default=None, repr=False)  # the upstream's own error, parsed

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

    def as_dict(self) -> dict[str, Any]:
        """The error's message, with the name of its class under "type"."""
        return {"type": type(self).__name__, "message": str(self)}


class LimitExceeded(DeltawireError):
    """Input passed one of the `Limits`. A decoder turns this into a failed stream."""

    def __init__(self, limit: str, value: int) -> None:
        super().__init__(limit, value)
        self.limit = limit
        self.value = value

    def __str__(self) -> str:
        return f"the limit {self.limit}={self.value} was passed"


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


class InvalidAnswer(DeltawireError, ValueError):
    """`result.parse` has no valid answer to give. For a mismatch, `problems` has each path.

    `reason` is `cut` if the stream did not complete, paused or stopped for an unknown reason, and
    `length` after a token limit, even if the text parses. It is `refusal` for the model's refusal
    or a content filter, and otherwise `not_json` or `mismatch`. The message can name keys, but
    quotes no value unless a pydantic validator does.
    """

    def __init__(
        self,
        reason: Literal["cut", "length", "refusal", "not_json", "mismatch"],
        detail: str,
        result: "Result",
        problems: Sequence[str] = (),
    ) -> None:
        super().__init__(reason, detail, result, problems)
        self.reason = reason
        self.result = result
        self.problems = list(problems)

    def __str__(self) -> str:
        return f"the answer {self.args[1]}"


class MalformedRequest(DeltawireError, ValueError):
    """The body is not a request in its protocol. The message never quotes its content."""

    def __init__(self, path: str, expected: str, found: str) -> None:
        super().__init__(path, expected, found)
        self.path = path
        self.expected = expected
        self.found = found

    def __str__(self) -> str:
        return f"malformed request at {self.path}: expected {self.expected}, found {self.found}"


class Unsupported(DeltawireError):
    """The target cannot be asked the same thing. `causes` holds every reason, as a `Loss`.

    `allowable` is false if no `allow=` would let the request through.
    """

    def __init__(self, target: str, causes: "list[Loss]", allowable: bool = True) -> None:
        super().__init__(target, causes, allowable)
        self.allowable = allowable
        self.target = target
        self.causes = causes

    @property
    def codes(self) -> "list[LossCode]":
        """What to pass as `allow=` to convert the request anyway."""
        return sorted({cause.code for cause in self.causes})

    @property
    def if_allowed(self) -> str:
        """What the model would then not see, or not be held to, in words."""
        effects = [f"With {c}, {IF_ALLOWED.get(c, 'it is changed or dropped')}" for c in self.codes]
        return ". ".join(effects)

    def __str__(self) -> str:
        causes = "; ".join(map(str, self.causes))
        advice = f"{self.if_allowed}. To convert it anyway, allow {', '.join(self.codes)}"
        advice = advice if self.allowable else NOT_ALLOWABLE
        return f"cannot convert the request to {self.target}: {causes}. {advice}"


class ToolError(DeltawireError):
    """Raise this in a tool or hook to tell the model why. No other error's text is shown."""


class TurnIncomplete(StreamError):
    """The stream has not ended yet, a limit or filter stopped it, or a call was dropped."""

    def __str__(self) -> str:
        result = self.result
        if result.stop_reason is None:
            return f"the turn is not whole: the stream is still {result.state}"
        if dropped := result.dropped_calls:
            return (
                f"the turn is not whole: a call was dropped as {dropped[0].reason}, "
                f"and the stop reason is {result.stop_reason}"
            )
        return f"the turn is not whole: its stop reason is {result.stop_reason}"


class LedgerError(DeltawireError):
    """A ledger entry is absent, or is not in a state that allows the change."""


class LoopStopped(DeltawireError):
    """The loop ended with no final answer. `transcript` has all that arrived and all that ran.

    `result` is the last response. If that waits for the caller to act on an item, its items and
    calls are unmasked here, and only here.
    """

    def __init__(
        self, reason: "Halt", detail: str, transcript: "Transcript", result: "Result | None" = None
    ) -> None:
        super().__init__(reason, detail, transcript)
        self.reason = reason
        self.transcript = transcript
        self.result = result or transcript.result
        self.error: ErrorInfo | None = transcript.result.error

    def __str__(self) -> str:
        return f"the loop stopped with no final answer: {self.args[1]}"

    def __repr__(self) -> str:
        # The message may hold the upstream's words, which may quote the prompt.
        return record_repr(self, {"reason": self.reason, "error": self.error})

    def as_dict(self) -> dict[str, Any]:
        """The type and message, with the reason, error and transcript as plain JSON values."""
        from deltawire._base.json_form import selected

        return selected(self, "reason", "error", "transcript", message=str(self))


class StoreError(DeltawireError):
    """The store cannot be used. A write that raised this may still have been applied."""


class ConversationChanged(StoreError):
    """A run cannot go on, since its conversation has changed, or has used its scope already."""


class EndpointError(DeltawireError):
    """No check can run. `problem` is unreachable, key, model, path, protocol or unavailable."""

    def __init__(self, problem: str, message: str) -> None:
        super().__init__(problem, message)
        self.problem = problem

    def __str__(self) -> str:
        return str(self.args[1])


class MissingExtra(DeltawireError, ImportError):
    """A feature needs a package that only one of the extras installs."""


class ConfigError(ValueError):
    """A setting is wrong. `key` is its path, and `problem` never quotes a secret."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(key, problem)
        self.key = key
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.key}: {self.problem}"


class ScriptError(BaseException):
    """The script of a `ScriptedModel` has no answer to give, which is a mistake in the test.

    It is no `Exception`, since SDKs and retry loops would take that for a broken connection.
    """


# The exceptions below are internal: a caller sees them only as a stream's or a request's error.


class MalformedReply(DeltawireError, ValueError):
    """The upstream broke its protocol. A decoder turns this into a failed stream."""


def wrong_type(field: str, value: object) -> MalformedReply:
    """The error for a field whose JSON type leaves no way to read it."""
    return MalformedReply(f"a frame's {field} has the wrong JSON type: {type(value).__name__}")


class NotOwned(Exception):
    """A request names stored state that another client's key received."""

    def __init__(self, path: str, why: str) -> None:
        super().__init__(f"{path} cannot be used with several client keys: {why}")


class Interrupted(Exception):
    """This side stopped waiting for a stream. `code` becomes the code of the stream's error."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class DeadlinePassed(Interrupted, TimeoutError):
    """It stopped for the idle or the total timeout."""


def disconnected(cause: BaseException | None, offset: int, only_text: bool) -> ErrorInfo:
    """The error of a stream whose input ended early."""
    if isinstance(cause, Interrupted):
        return ErrorInfo(ErrorKind.SERVER, str(cause), True, code=cause.code, offset=offset)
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


# Errors for a caller's mistakes. They name what was passed, and never quote its content.


def misused(argument: str, expected: str, value: object) -> TypeError:
    """Return the TypeError for an argument of the wrong type. It names only the value's type."""
    return TypeError(f"{argument} must be {expected}, not {type(value).__name__}")


def unknown_option(given: Iterable[str], known: Iterable[str]) -> TypeError:
    """Return the TypeError for the first unknown keyword argument, with the closest known one."""
    from difflib import get_close_matches

    name = next(iter(given))
    others = [option for option in known if option != name]  # a sibling function may take it
    hint = "".join(f": did you mean {close!r}?" for close in get_close_matches(name, others, 1))
    return TypeError(f"there is no option {name!r}{hint}")


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or say in one line which extra provides it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        message = (
            f'{error.name} is not installed: run pip install ".[{extra}]" in deltawire\'s clone'
        )
        raise MissingExtra(message, name=error.name) from None
