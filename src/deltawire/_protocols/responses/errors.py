"""The error of a failed response."""

from deltawire._model.diagnosis import is_exhausted
from deltawire._model.errors import ErrorInfo, ErrorKind
from deltawire._model.replies.decoder import Json

_FAILURE_CODES = {
    ErrorKind.RATE_LIMIT: "rate_limit_exceeded",
    ErrorKind.CONTEXT_OVERFLOW: "context_length_exceeded",
    ErrorKind.INVALID_REQUEST: "invalid_prompt",
}


def response_error(error: ErrorInfo) -> Json:
    """The `error` field, by whose code Codex decides what to do."""
    code = "insufficient_quota" if is_exhausted(error) else _FAILURE_CODES.get(error.kind)
    return {"code": code or "server_error", "message": error.message}
