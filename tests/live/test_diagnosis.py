import json
import time
from email.utils import formatdate

import httpx
import pytest

import deltawire
from deltawire import read_error
from tests.support import CORPUS, needs_corpus

# Model-labelled from each recording's message, for those whose status alone would mislead.
BY_NAME = {
    "anthropic-messages-400-001": "context_overflow",
    "deepseek-chat-400-001": "context_overflow",
    "llamacpp-chat-400-001": "context_overflow",
    "llamacpp-chat-500-001": "context_overflow",
    "ollama-chat-400-001": "context_overflow",
    "perplexity-chat-400-001": "context_overflow",
    "openai-responses-400-001": "not_found",
    "xai-responses-400-001": "not_found",
}
BY_STATUS = {
    400: "invalid_request",
    401: "auth",
    402: "rate_limit",
    403: "auth",
    404: "not_found",
    422: "invalid_request",
    429: "rate_limit",
    500: "server",
}


@needs_corpus
@pytest.mark.parametrize("path", sorted(CORPUS.glob("errors/*.json")), ids=lambda path: path.stem)
def test_recorded_errors(path):
    recording = json.loads(path.read_bytes())
    status, headers, body = recording["status"], recording["headers"], recording["body"]
    with pytest.raises(deltawire.StreamFailed) as caught:
        deltawire.collect(httpx.Response(status, headers=headers, json=body))
    error = caught.value.error
    kind = BY_NAME.get(path.stem, BY_STATUS[status])
    assert (error.status, error.kind) == (status, kind)
    assert error.retryable == (status == 429 or kind == "server")
    assert error.request_id == (headers.get("request-id") or body.get("request_id"))
    assert error.retry_after == (
        float(headers["retry-after"]) if "retry-after" in headers else None
    )
    fields = body["error"] if isinstance(body.get("error"), dict) else body
    assert error.type == (fields.get("type") or None)
    assert error.code == (str(fields["code"]) if fields.get("code") else None)
    said = fields.get("message") or fields.get("error") or fields["detail"]
    assert (said if isinstance(said, str) else said[0]["msg"]) in error.message


@pytest.mark.parametrize(
    ("status", "error", "kind", "retryable"),
    [
        (429, {"code": "insufficient_quota"}, "rate_limit", False),
        (429, {"type": "engine_overloaded_error"}, "overloaded", True),
        (429, {"message": "Too many tokens for this context window a minute"}, "rate_limit", True),
        (400, {"message": "Your credit balance is too low"}, "rate_limit", False),
        (400, {"message": "API key not valid.", "status": "INVALID_ARGUMENT"}, "auth", False),
        (413, {"type": "request_too_large"}, "invalid_request", False),
        (529, {}, "overloaded", True),
        (None, {"code": "context_length_exceeded"}, "context_overflow", False),
        (None, {"message": "Rate limit reached"}, "rate_limit", True),
        (None, {"code": 503, "message": "Try later"}, "overloaded", True),
        (None, {"message": "Something broke"}, "server", True),
    ],
)
def test_classes(status, error, kind, retryable):
    found = read_error({"error": error}, status)
    assert (found.kind, found.retryable) == (kind, retryable)


RELAYED = {"message": "Provider error", "metadata": {"raw": '{"error":{"message":"Too hot"}}'}}


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"", "the upstream reported an error and gave no reason"),
        (b"upstream connect\r\nerror \x1b[31m\xff", "upstream connect error ?[31m\ufffd"),
        (b"<html><title>502 Bad Gateway</title>", "the upstream sent a web page: 502 Bad Gateway"),
        (b'event: error\r\ndata: {"error":{"message":"Busy"}}\r\n\r\n', "Busy"),
        (b'\xef\xbb\xbf[{"error":{"message":"Busy"}}]', "Busy"),
        ({"error": RELAYED}, "Provider error: Too hot"),
        ({"message": ["a is missing", "b is too"]}, "a is missing; b is too"),
        ({"detail": [{"loc": ["body", 0], "msg": "Required", "input": "hi"}]}, "body.0: Required"),
        ({"error": "Wrong key sk-proj-0123456789abcdefgh."}, "Wrong key (key)."),
        pytest.param(b"[" * 100_000, "[" * 499 + "…", id="deep"),
    ],
)
def test_messages(body, message):
    assert read_error(body, 502).message == message


def test_retry_advice_in_headers():
    def advice(**headers):
        return read_error(b"", 503, {k.replace("_", "-"): v for k, v in headers.items()})

    assert advice(Retry_After="2", retry_after_ms="1500").retry_after == 1.5
    assert 0 < advice(retry_after=formatdate(time.time() + 600, usegmt=True)).retry_after <= 600
    assert [advice(retry_after=text).retry_after for text in ("soon", "-1", "nan")] == [None] * 3
    assert not advice(x_should_retry="false").retryable
