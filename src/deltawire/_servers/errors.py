"""Reading an upstream's error, in any server's shape, into one record.

Servers and the proxies before them do not keep to their protocol's form of an error:

    {"error": {"message": "...", "type": "rate_limit_error"}}
    [{"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "message": "..."}}]
    {"detail": [{"loc": ["body", "tools"], "msg": "..."}]}
    <html><title>502 Bad Gateway</title>

So one reader takes them all, whatever the protocol, and this file names their fields.

Nor is the status to be trusted: a bad key can be a 400, and an overflow a 500. The kind of an error
is taken first from words that leave no doubt, then from a status that has one meaning, and last
from the type and code. The kind decides whether a request is retried or goes to a fallback.
"""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from deltawire._base.errors import ErrorInfo, ErrorKind
from deltawire._core import loads

if TYPE_CHECKING:
    from deltawire._servers.rejections import Diagnosis, Window

MAX_MESSAGE_LENGTH = 500

# Patterns are compiled on first use, which keeps them out of the import time.
_OVERFLOW = (
    r"context[ _-]?(length|window|size|limit)|prompt (is )?too long|too[ _]many[ _]prompt[ _]tokens"
    r"|input (is )?too long|exceeds the maximum number of tokens|maximum prompt length"
    r"|maximum allowed (input )?length|exceeded model token limit|range of input length"
    r"|more than max tokens allowed|prompt exceeds max length|length of all messages is too long"
    r"|(input|prompt)( token count)? (\(\d+( tokens)?\) )?(is too long|exceeds the (limit|max))"
    r"|longer than the maximum model length|reduce the length of the (messages|prompt)"
    r"|input tokens exceed the configured limit|inputs. must have less than \d+ tokens"
)
_MISSING_MODEL = r"model not found|model_not_found|model .{0,200}does not exist"
_EXHAUSTED = r"quota|billing|credit|insufficient[ _]balance"
# Some servers report these two as a plain 400.
_BAD_KEY = r"api[ _-]key (is )?(not valid|invalid|expired)|(incorrect|invalid) (x-)?api[ _-]key"
_NO_CREDIT = (
    r"credit balance is too low|insufficient (account )?(balance|credits|funds)"
    r"|requires more credits|used all available credits"
)
# A limit that passes by itself, though servers also call it a quota and count it in tokens.
_PASSING = r"per[ _-]?(min(ute)?|second|hour)\b|\b[rt]pm\b|(try again|retry) in \d|throttl"
# One request is over a whole minute's allowance, so no wait helps (OpenAI, Groq).
_OVER_ALLOWANCE = "request too large for"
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


def is_error(payload: dict[str, Any], event: str = "") -> bool:
    """Whether a frame is an error. Proxies send one protocol's errors in another's stream."""
    kind = payload.get("type")
    if payload.get("error") or "error" in (event, kind, payload.get("object")):
        return True
    if kind is not None or "choices" in payload:
        return kind in ("response.error", "response.failed")
    return bool(payload.get("detail") or (payload.get("message") and payload.get("code")))


def error_in_event(body: Any) -> ErrorInfo:
    """Describe an error that came in a stream, where it may stand inside a failed response."""
    response = body.get("response") if isinstance(body, dict) else None
    nested = response.get("error") if isinstance(response, dict) else None
    return read_error({"error": nested} if nested else body)


def read_error(
    body: Any, status: int | None = None, headers: Mapping[str, str] | None = None
) -> ErrorInfo:
    """Describe an error from its body (bytes or parsed JSON), HTTP status and headers."""
    if isinstance(body, bytes | bytearray):
        body = _parsed(body)
    fields, message = _fields_and_message(body)
    error_type = _label(fields.get("type") or fields.get("status"))
    if error_type == "error":  # That is the type of the event, and says nothing of the error.
        error_type = None
    code = _label(fields.get("code"))
    stated = status if status and status >= 300 else _stated_status(fields)
    labels = f"{error_type or ''} {code or ''}".lower()
    kind, retryable = _judge(stated, labels, message)
    error = ErrorInfo(
        kind,
        message or "the upstream reported an error and gave no reason",
        retryable=retryable,
        status=status or stated,
        type=error_type,
        code=code,
        request_id=_label(fields.get("request_id")),
        native=body,
    )
    if headers:
        add_headers(error, headers)
    return error


def is_exhausted(error: ErrorInfo) -> bool:
    """Whether a balance or quota is used up, as against a limit that passes by itself."""
    if error.kind is not ErrorKind.RATE_LIMIT or error.retryable:
        return False
    labels = f"{error.type} {error.code}".lower()
    return error.native is None or _is_unpaid(error.status, labels, error.message.lower())


def crowded_window(error: ErrorInfo) -> "Window | None":
    """Return the exact counts, if the prompt fits its window and only the limit does not."""
    found = _diagnosis(error.message) if error.kind is ErrorKind.INVALID_REQUEST else None
    window = found.window if found else None
    return window if window and window.is_exact and window.has_room else None


def add_headers(error: ErrorInfo, headers: Mapping[str, str]) -> None:
    """Complete an error with the request id and the advice on retrying in a response's headers."""
    lowered = {name.lower(): value for name, value in headers.items()}
    error.request_id = request_id(lowered) or error.request_id
    error.retry_after = retry_after(lowered)
    advice = lowered.get("x-should-retry")
    if advice in ("true", "false"):
        error.retryable = advice == "true"


def request_id(headers: Mapping[str, str]) -> str | None:
    """The upstream's id for a request, from headers that answer to lower-case names."""
    for name in _REQUEST_ID_HEADERS:
        if value := headers.get(name):
            return _label(value)
    return None


def _fields_and_message(body: Any) -> tuple[dict[str, Any], str]:
    """Return an error's fields as one table, however they were nested, and its message."""
    outer = body[0] if isinstance(body, list) and body else body
    outer = outer if isinstance(outer, dict) else {"message": outer}
    inner = outer.get("error") or outer.get("detail")
    fields = {**outer, **inner} if isinstance(inner, dict) else {"message": inner, **outer}
    message = _message(fields.get("message")) or _message(inner)
    if relayed := _relayed(fields.get("metadata")):
        message = _message(f"{message}: {relayed}")
    return fields, message


def _judge(status: int | None, labels: str, message: str) -> tuple[ErrorKind, bool]:
    """Return an error's kind, and whether sending the same request again may help."""
    words = message.lower()
    kind = _classify(status, labels, words)
    if kind in (ErrorKind.CONTEXT_OVERFLOW, ErrorKind.SERVER) and (found := _diagnosis(message)):
        # A chat template's rejection comes as a 500. It stays one, as another upstream may do.
        return ErrorKind.INVALID_REQUEST if found.blames_limit else kind, False
    is_final = _is_unpaid(status, labels, words) or _OVER_ALLOWANCE in words
    return kind, kind in _RETRYABLE and not is_final


def _parsed(body: bytes | bytearray) -> Any:
    """Return the JSON in a body or its first frame, or else its text or the title of its page."""
    text = body.decode("utf-8-sig", "replace").strip()
    frame = re.match(r"(?:event:.*\n)?data:(.*)", text)
    with suppress(ValueError):
        return loads(frame[1] if frame else text)
    if not text.startswith("<"):
        return text
    title = re.search(r"<title>([^<]{1,200})", text, re.IGNORECASE)
    return "the upstream sent a web page" + (f": {title[1]}" if title else "")


def _relayed(metadata: Any) -> str:
    """The provider's own message, which a router such as OpenRouter passes on as a string."""
    raw = metadata.get("raw") if isinstance(metadata, dict) else None
    if isinstance(raw, str):
        raw = _parsed(raw.encode(errors="replace"))
    return _message(raw.get("error") or raw if isinstance(raw, dict) else raw)


def _complaint(entry: Any) -> str:
    """Return one entry of a validation report as `place: text`."""
    # The `input` field of a validation report repeats the request, so it is left out.
    if not isinstance(entry, dict):
        return entry if isinstance(entry, str) else ""
    steps = entry["loc"] if isinstance(entry.get("loc"), list) else []
    place = ".".join(_label(step) or "" for step in steps)
    text = entry.get("msg") or entry.get("message")
    return "" if not isinstance(text, str) else f"{place}: {text}" if place else text


def _message(value: Any) -> str:
    """Return the text in a value of any type as one line, shortened and with keys masked."""
    if isinstance(value, dict):
        value = value.get("message") or value.get("detail")
    if isinstance(value, list):
        value = "; ".join(filter(None, map(_complaint, value)))
    if not isinstance(value, str):
        return ""
    text = _harmless(" ".join(value[: 4 * MAX_MESSAGE_LENGTH].split()))
    return text if len(text) <= MAX_MESSAGE_LENGTH else text[: MAX_MESSAGE_LENGTH - 1] + "…"


def _label(value: Any) -> str | None:
    return _harmless(str(value)[:128]) if type(value) in (str, int) and value != "" else None


def _stated_status(fields: dict[str, Any]) -> int | None:
    """Return the HTTP status that an error gives in its own fields, as one in a stream may."""
    for name in ("status_code", "status", "code"):
        if re.fullmatch(r"[45][0-9][0-9]", _label(fields.get(name)) or ""):
            return int(fields[name])
    return None


def _diagnosis(message: str) -> "Diagnosis | None":
    from deltawire._servers.rejections import diagnose

    return diagnose(message)


def _is_unpaid(status: int | None, labels: str, message: str) -> bool:
    if status == 402 or re.search(_NO_CREDIT, message):
        return True
    return bool(re.search(_EXHAUSTED, labels)) and not re.search(_PASSING, f"{labels} {message}")


def _classify(status: int | None, labels: str, message: str) -> ErrorKind:
    """Return an error's kind. `labels` are its type and code, and both texts are in lower case."""
    by_status = _KIND_BY_STATUS.get(status or 0)
    # A limit on tokens per minute is worded much like an overflow, so these statuses come first.
    is_decided = by_status in (ErrorKind.AUTH, ErrorKind.RATE_LIMIT)
    if not is_decided and (by_words := _kind_by_words(labels, message)):
        return by_words
    if status == 403 and re.search(_NO_CREDIT, message):
        return ErrorKind.RATE_LIMIT
    if status == 429 and "overload" in labels:
        return ErrorKind.OVERLOADED
    return by_status or _kind_by_labels(status, labels, message)


def _kind_by_words(labels: str, message: str) -> ErrorKind | None:
    """Return the kind of an error whose words leave no doubt, or else None."""
    if re.search(_OVERFLOW, f"{labels} {message}") and not re.search(_PASSING, message):
        return ErrorKind.CONTEXT_OVERFLOW
    if re.search(_MISSING_MODEL, f"{labels} {message}"):
        return ErrorKind.NOT_FOUND
    if re.search(_BAD_KEY, message):
        return ErrorKind.AUTH
    return ErrorKind.RATE_LIMIT if re.search(_NO_CREDIT, message) else None


def _kind_by_labels(status: int | None, labels: str, message: str) -> ErrorKind:
    """Return the kind of an error that has no status, or one as vague as 400 or 500."""
    by_label = next((kind for pattern, kind in _KIND_BY_LABEL if re.search(pattern, labels)), None)
    if status and status < 500:
        return by_label or ErrorKind.INVALID_REQUEST
    if by_label and not (status and by_label is ErrorKind.INVALID_REQUEST):
        return by_label
    if re.search(r"rate[ -]limit|too many requests|(tokens|requests) per min", message):
        return ErrorKind.RATE_LIMIT
    return ErrorKind.OVERLOADED if "overloaded" in message else ErrorKind.SERVER


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a response asks to wait, from headers that answer to lower-case names."""
    for name, scale in (("retry-after-ms", 1000), ("retry-after", 1)):
        if name in headers and re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", headers[name].strip()):
            return float(headers[name]) / scale
    if "retry-after" in headers:
        from email.utils import parsedate_to_datetime

        with suppress(ValueError, OverflowError):
            return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None


def _harmless(text: str) -> str:
    # Its module needs urllib, which a program that meets no error should not have to import.
    from deltawire._base.redaction import harmless

    return harmless(text)
