"""Reading an upstream's error, in any server's shape, into one record.

Servers and the proxies before them do not keep to their protocol's form of an error:

    {"error": {"message": "...", "type": "rate_limit_error"}}
    [{"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "message": "..."}}]
    {"detail": [{"loc": ["body", "tools"], "msg": "..."}]}
    {"base_resp": {"status_code": 1008, "status_msg": "insufficient balance"}}
    <html><title>502 Bad Gateway</title>

So one reader takes them all, whatever the protocol. It works in three steps:

    complaints.py   walks the whole body for its texts, paths and codes
    quotations.py   takes out of the texts what repeats the request or the model
    kinds.py        judges what is left, which decides about retries and fallbacks

The message keeps its quotations, since it is for the client whose request they repeat. Those three
files are imported at the first error, which keeps them out of the package's import time.
"""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from deltawire._base.errors import ErrorInfo, ErrorKind

if TYPE_CHECKING:
    from deltawire._servers.complaints import Complaint
    from deltawire._servers.kinds import Diagnosis
    from deltawire._servers.rejections import Window

MAX_MESSAGE_LENGTH = 500

_STATUS = r"[45][0-9][0-9]"
_SUCCESS_CODES = (None, "", 0, "0", 200, "200")
_REQUEST_ID_HEADERS = ("x-request-id", "request-id", "apim-request-id", "x-amzn-requestid")


def is_error(payload: dict[str, Any], event: str = "") -> bool:
    """Whether a frame is an error. Proxies send one protocol's errors in another's stream."""
    kind = payload.get("type")
    if payload.get("error") or "error" in (event, kind, payload.get("object")):
        return True
    if kind is not None or "choices" in payload:
        return kind in ("response.error", "response.failed")
    return bool(payload.get("detail") or (payload.get("message") and payload.get("code")))


def envelope_error(fields: dict[str, Any]) -> dict[str, Any] | None:
    """Return the message and code of an error in a vendor's own envelope, or None if it has none.

    Such an envelope comes under status 200, at the top or one level down. Vendors spell its two
    names differently, so they are known by their endings.
    """
    for envelope in (fields, *fields.values()):
        if type(envelope) is dict:
            code, message = _named(envelope, "code"), _named(envelope, "msg", "message")
            has_failed = code not in _SUCCESS_CODES or envelope.get("success") is False
            if has_failed and type(message) is str:
                return {"message": message, "code": code}
    return None


def error_in_event(body: Any) -> ErrorInfo:
    """Describe an error that came in a stream, where it may stand inside a failed response."""
    response = body.get("response") if isinstance(body, dict) else None
    nested = response.get("error") if isinstance(response, dict) else None
    return read_error({"error": nested} if nested else body)


def read_error(
    body: Any,
    status: int | None = None,
    headers: Mapping[str, str] | None = None,
    *,
    request: bytes | None = None,
) -> ErrorInfo:
    """Describe an error from its body (bytes or parsed JSON), HTTP status and headers.

    `request` is the body that was sent. With it, even a quotation of the prompt that nothing marks
    as one has no say in the error's kind.
    """
    from deltawire._servers.complaints import parse_body, read_complaint

    if isinstance(body, bytes | bytearray):
        body = parse_body(body.decode("utf-8-sig", "replace"))
    fields, complaint = _main_fields(body), read_complaint(body, request)
    error_type = _label(fields.get("type") or fields.get("status"))
    if error_type == "error":  # That is the type of the event, and says nothing of the error.
        error_type = None
    error = ErrorInfo(
        ErrorKind.SERVER,
        _message(complaint) or "the upstream reported an error and gave no reason",
        status=status or _stated_status(fields),
        type=error_type,
        code=_label(fields.get("code")),
        request_id=_label(fields.get("request_id")),
        retry_after=complaint.wait,
        native=body,
    )
    _judge(error, complaint)
    if headers:
        add_headers(error, headers)
    return error


def complaint_of(error: ErrorInfo, request: bytes | None = None) -> "Complaint":
    """Return all that an error says, without what it quotes of `request` or of the model."""
    from deltawire._servers.complaints import read_complaint

    own = {"message": error.message, "type": error.type, "code": error.code}
    return read_complaint(own if error.native is None else error.native, request)


def reconsider(error: ErrorInfo, request: bytes | None) -> None:
    """Judge anew an error that a decoder has read without knowing the request it may quote."""
    if error.native is not None and (complaint := complaint_of(error, request)) != complaint_of(
        error
    ):
        _judge(error, complaint)


def diagnose(error: ErrorInfo, complaint: "Complaint | None" = None) -> "Diagnosis":
    """Return the object that answers further questions about an error."""
    from deltawire._servers.kinds import Diagnosis

    status = error.status
    if status and status < 300:
        status = _stated_status(_main_fields(error.native))
    return Diagnosis(status, complaint or complaint_of(error))


def is_exhausted(error: ErrorInfo) -> bool:
    """Whether a balance or quota is used up, as against a limit that passes by itself."""
    if error.kind is not ErrorKind.RATE_LIMIT or error.retryable:
        return False
    return error.native is None or diagnose(error).is_unpaid()


def crowded_window(error: ErrorInfo) -> "Window | None":
    """Return the exact counts, if the prompt fits its window and only the limit does not."""
    from deltawire._servers.rejections import read_window

    if error.kind is not ErrorKind.INVALID_REQUEST:
        return None
    window = read_window(complaint_of(error).text)
    return window if window and window.is_exact and window.has_room else None


def add_headers(error: ErrorInfo, headers: Mapping[str, str]) -> None:
    """Complete an error with the request id and the advice on retrying in a response's headers."""
    lowered = {name.lower(): value for name, value in headers.items()}
    error.request_id = request_id(lowered) or error.request_id
    if (seconds := retry_after(lowered)) is not None:
        error.retry_after = seconds
    advice = lowered.get("x-should-retry")
    if advice in ("true", "false"):
        error.retryable = advice == "true"


def request_id(headers: Mapping[str, str]) -> str | None:
    """The upstream's id for a request, from headers that answer to lower-case names."""
    for name in _REQUEST_ID_HEADERS:
        if value := headers.get(name):
            return _label(value)
    return None


def _main_fields(body: Any) -> dict[str, Any]:
    """Return the fields of the outermost error as one table, however they were nested."""
    outer = body[0] if isinstance(body, list) and body else body
    if not isinstance(outer, dict):
        return {}
    inner = outer.get("error") or outer.get("detail")
    if isinstance(inner, dict):
        return {**outer, **inner}
    return {**(envelope_error(outer) or {}), **outer}


def _named(fields: dict[str, Any], *endings: str) -> Any:
    """Return the value of the first field whose name has one of these endings, or None."""
    return next((value for name, value in fields.items() if name.lower().endswith(endings)), None)


def _judge(error: ErrorInfo, complaint: "Complaint") -> None:
    """Set an error's kind, and whether sending the same request again may help."""
    diagnosis = diagnose(error, complaint)
    error.kind = diagnosis.kind()
    error.retryable = diagnosis.is_retryable(error.kind)
    if error.kind in (ErrorKind.CONTEXT_OVERFLOW, ErrorKind.SERVER):
        from deltawire._servers.rejections import blames_limit

        if blames_limit(complaint.text):
            error.kind, error.retryable = ErrorKind.INVALID_REQUEST, False


def _message(complaint: "Complaint") -> str:
    """Return an error's texts as one line, shortened and with keys masked."""
    line = ""
    for text in complaint.verbatim:
        text = " ".join(text[: 4 * MAX_MESSAGE_LENGTH].split())
        if text not in line:
            # Words such as "Provider returned error" only introduce the cause.
            joint = ": " if line.lower().endswith(("error", "failed")) else "; "
            line = line + joint + text if line else text
    # A message as short as "Invalid value" tells nothing without its place.
    if line.count(" ") < 3 and complaint.paths and complaint.paths[0] not in line:
        line = f"{line} (at {complaint.paths[0]})".lstrip()
    line = _harmless(line)
    return line if len(line) <= MAX_MESSAGE_LENGTH else line[: MAX_MESSAGE_LENGTH - 1] + "…"


def _label(value: Any) -> str | None:
    return _harmless(str(value)[:128]) if type(value) in (str, int) and value != "" else None


def _stated_status(fields: dict[str, Any]) -> int | None:
    """Return the HTTP status that an error gives in its own fields, as one in a stream may."""
    for name in ("status_code", "http_status_code", "status", "code"):
        if type(fields.get(name)) in (str, int) and re.fullmatch(_STATUS, str(fields[name])):
            return int(fields[name])
    return None


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a response asks to wait, from headers that answer to lower-case names."""
    for name, scale in (("retry-after-ms", 1000), ("retry-after", 1)):
        if name in headers and re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", headers[name].strip()):
            return float(headers[name]) / scale
    if "retry-after" in headers:
        from datetime import UTC
        from email.utils import parsedate_to_datetime

        with suppress(ValueError, OverflowError):
            date = parsedate_to_datetime(headers["retry-after"])
            # The asctime form names no zone, and is in UTC like the others (RFC 9110, 5.6.7).
            return max(0.0, date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time())
    return None


def _harmless(text: str) -> str:
    # Its module needs urllib, which a program that meets no error should not have to import.
    from deltawire._base.redaction import harmless

    return harmless(text)
