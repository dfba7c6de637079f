"""Reading an upstream's error, in any server's shape, into one record."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from deltawire._errors import ErrorInfo, ErrorKind
from deltawire._json import loads

MAX_MESSAGE_LENGTH = 500

# Patterns are compiled on first use, which keeps them out of the import time.
_OVERFLOW = (
    r"context[ _-]?(length|window|size|limit)|prompt (is )?too long|too[ _]many[ _]prompt[ _]tokens"
    r"|input (is )?too long|exceeds the maximum number of tokens|maximum prompt length"
)
_MISSING_MODEL = r"model not found|model_not_found|model .{0,200}does not exist"
_EXHAUSTED = r"quota|billing|credit|insufficient[ _]balance"
_KIND_BY_LABEL = (
    (r"overload|unavailable|capacity|slow_down|insufficient_system", ErrorKind.OVERLOADED),
    (r"rate_?limit|too_many_requests|resource_exhausted|" + _EXHAUSTED, ErrorKind.RATE_LIMIT),
    (r"auth|permission|api_key|forbidden", ErrorKind.AUTH),
    (r"not_found", ErrorKind.NOT_FOUND),
    (r"invalid|bad.?request|too_large|policy|content_filter", ErrorKind.INVALID_REQUEST),
)
_KIND_BY_STATUS = {
    401: ErrorKind.AUTH,
    402: ErrorKind.RATE_LIMIT,
    403: ErrorKind.AUTH,
    404: ErrorKind.NOT_FOUND,
    408: ErrorKind.SERVER,
    409: ErrorKind.SERVER,
    429: ErrorKind.RATE_LIMIT,
    503: ErrorKind.OVERLOADED,
    529: ErrorKind.OVERLOADED,
}
_RETRYABLE = (ErrorKind.RATE_LIMIT, ErrorKind.OVERLOADED, ErrorKind.SERVER)
_REQUEST_ID_HEADERS = ("x-request-id", "request-id", "apim-request-id", "x-amzn-requestid")


def read_error(
    body: Any, status: int | None = None, headers: Mapping[str, str] | None = None
) -> ErrorInfo:
    """Describe an error from its body (bytes or parsed JSON), HTTP status and headers."""
    if isinstance(body, bytes):
        body = _parsed(body)
    outer = body[0] if isinstance(body, list) and body else body
    outer = outer if isinstance(outer, dict) else {"message": outer}
    inner = outer.get("error") or outer.get("detail")
    fields = {**outer, **inner} if isinstance(inner, dict) else {"message": inner, **outer}
    message = _message(fields.get("message")) or _message(inner)
    error_type = _label(fields.get("type") or fields.get("status"))
    error_type = None if error_type == "error" else error_type
    code = _label(fields.get("code"))
    stated = status if status and status >= 300 else _stated_status(fields)
    labels = f"{error_type or ''} {code or ''}".lower()
    kind = _classify(stated, labels, message.lower())
    exhausted = stated == 402 or bool(re.search(_EXHAUSTED, labels))
    error = ErrorInfo(
        kind,
        message or "the upstream reported an error and gave no reason",
        retryable=kind in _RETRYABLE and not exhausted,
        status=status or stated,
        type=error_type,
        code=code,
        request_id=_label(fields.get("request_id")),
        native=body,
    )
    if headers:
        add_headers(error, headers)
    return error


def add_headers(error: ErrorInfo, headers: Mapping[str, str]) -> None:
    """Complete an error with what the response's headers say."""
    lowered = {name.lower(): value for name, value in headers.items()}
    error.request_id = request_id(lowered) or error.request_id
    error.retry_after = _retry_after(lowered)
    advice = lowered.get("x-should-retry")
    if advice in ("true", "false"):
        error.retryable = advice == "true"


def request_id(headers: Mapping[str, str]) -> str | None:
    """The upstream's id for a request, from headers that answer to lower-case names."""
    for name in _REQUEST_ID_HEADERS:
        if value := headers.get(name):
            return _label(value)
    return None


def _parsed(body: bytes) -> Any:
    text = body.decode("utf-8-sig", "replace").strip()
    with suppress(ValueError):
        return loads(text)
    if not text.startswith("<"):
        return text
    title = re.search(r"<title>([^<]{1,200})", text, re.IGNORECASE)
    return "the upstream sent a web page" + (f": {title[1]}" if title else "")


def _message(value: Any) -> str:
    if isinstance(value, dict):
        value = value.get("message") or value.get("detail")
    if isinstance(value, list):
        # A validation report. Its `input` fields repeat the request, so they are left out.
        value = "; ".join(str(entry.get("msg")) for entry in value if isinstance(entry, dict))
    if not isinstance(value, str):
        return ""
    text = " ".join(value[: 4 * MAX_MESSAGE_LENGTH].split())
    return text if len(text) <= MAX_MESSAGE_LENGTH else text[: MAX_MESSAGE_LENGTH - 1] + "…"


def _label(value: Any) -> str | None:
    return str(value)[:128] if type(value) in (str, int) and value != "" else None


def _stated_status(fields: dict[str, Any]) -> int | None:
    for name in ("status_code", "status", "code"):
        if re.fullmatch(r"[45][0-9][0-9]", _label(fields.get(name)) or ""):
            return int(fields[name])
    return None


def _classify(status: int | None, labels: str, message: str) -> ErrorKind:
    by_status = _KIND_BY_STATUS.get(status or 0)
    if by_status not in (ErrorKind.AUTH, ErrorKind.RATE_LIMIT):
        if re.search(_OVERFLOW, f"{labels} {message}"):
            return ErrorKind.CONTEXT_OVERFLOW
        if re.search(_MISSING_MODEL, f"{labels} {message}"):
            return ErrorKind.NOT_FOUND
    if by_status:
        return by_status
    by_label = next((kind for pattern, kind in _KIND_BY_LABEL if re.search(pattern, labels)), None)
    if status and status < 500:
        return by_label or ErrorKind.INVALID_REQUEST
    if by_label and not (status and by_label is ErrorKind.INVALID_REQUEST):
        return by_label
    return ErrorKind.OVERLOADED if "overloaded" in message else ErrorKind.SERVER


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, scale in (("retry-after-ms", 1000), ("retry-after", 1)):
        if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", headers.get(name, "").strip()):
            return float(headers[name]) / scale
    if "retry-after" in headers:
        from email.utils import parsedate_to_datetime

        with suppress(ValueError, OverflowError):
            return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
