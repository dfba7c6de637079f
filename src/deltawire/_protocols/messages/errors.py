"""The error object of Messages."""

from deltawire._model.diagnosis import crowded_window, is_exhausted
from deltawire._model.errors import ErrorInfo, ErrorKind
from deltawire._model.replies.decoder import Json

_ERROR_TYPES = {
    ErrorKind.RATE_LIMIT: "rate_limit_error",
    ErrorKind.OVERLOADED: "overloaded_error",
    ErrorKind.CONTEXT_OVERFLOW: "invalid_request_error",
    ErrorKind.AUTH: "authentication_error",
    ErrorKind.NOT_FOUND: "not_found_error",
    ErrorKind.INVALID_REQUEST: "invalid_request_error",
    ErrorKind.SERVER: "api_error",
}
# The protocol has no type for an overflow, and its clients look for these words.
_OVERFLOW = "prompt is too long"
# On these words and the three counts, Claude Code lowers its output limit and tries again.
_CROWDED = "input length and `max_tokens` exceed context limit"


def error_body(error: ErrorInfo) -> Json:
    error_type, message = _ERROR_TYPES[error.kind], error.message
    if error.kind is ErrorKind.CONTEXT_OVERFLOW and _OVERFLOW not in message:
        message = f"{_OVERFLOW}: {message}"
    elif (window := crowded_window(error)) and not message.startswith(_CROWDED):
        message = f"{_CROWDED}: {window.prompt} + {window.asked} > {window.size}. {message}"
    elif is_exhausted(error):
        error_type = "billing_error"
    elif error.status == 403:
        error_type = "permission_error"
    fields = {"type": error_type, "message": message}
    if error.code:
        fields["code"] = error.code
    return {"type": "error", "error": fields, "request_id": error.request_id}
