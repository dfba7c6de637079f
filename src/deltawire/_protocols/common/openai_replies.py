"""The error object, which both of OpenAI's protocols write alike."""

from deltawire._model.diagnosis import is_exhausted
from deltawire._model.errors import ErrorInfo, ErrorKind
from deltawire._model.replies.decoder import Json

# The type, and the code if clients know the class by one.
_LABELS = {
    ErrorKind.RATE_LIMIT: ("rate_limit_error", "rate_limit_exceeded"),
    ErrorKind.OVERLOADED: ("overloaded_error", None),
    ErrorKind.CONTEXT_OVERFLOW: ("invalid_request_error", "context_length_exceeded"),
    ErrorKind.AUTH: ("authentication_error", None),
    ErrorKind.NOT_FOUND: ("not_found_error", None),
    ErrorKind.INVALID_REQUEST: ("invalid_request_error", None),
    ErrorKind.SERVER: ("server_error", None),
}


def error_body(error: ErrorInfo) -> Json:
    error_type, code = _LABELS[error.kind]
    if is_exhausted(error):
        error_type = code = "insufficient_quota"
    fields = error.native.get("error", error.native) if isinstance(error.native, dict) else None
    param = fields.get("param") if isinstance(fields, dict) else None
    return {
        "error": {
            "message": error.message,
            "type": error_type,
            "param": param if isinstance(param, str) else None,
            "code": code or error.code or error.type,
        }
    }
