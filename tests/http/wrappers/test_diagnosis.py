import json
import re
import time
from email.utils import formatdate

import httpx
import pytest

import deltawire
from deltawire import read_error
from tests.support import CORPUS, chunk, needs_corpus, sse, translate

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


def written(target, status, headers=None, **error):
    reply = deltawire.translate_response(
        {"error": error}, "chat", target, status=status, headers=headers
    )
    return reply.status, reply.body["error"]


@pytest.mark.parametrize("status", [400, 500, None])
@pytest.mark.parametrize(
    "message",
    [
        "Input length (92964 tokens) exceeds the maximum allowed length (74362 tokens).",
        "Invalid request: Your request exceeded model token limit: 262144 (requested: 284345)",
        "Range of input length should be [1, 98304]",
        "Input length 70001 exceeds the maximum allowed input length of 65536 tokens.",
        "tokens in request more than max tokens allowed",
        "Prompt exceeds max length",
        "Input prompt (35247 tokens) is too long and exceeds limit of 1000",
        "prompt token count exceeds the limit of 128000",
        "This model's maximum context length is 4096 tokens. However, you requested 4500 tokens "
        "(4000 in the messages, 500 in the completion).",
        "This model's maximum context length is 98304 tokens. However, you requested 2048 output "
        "tokens and your prompt contains at least 96257 input tokens",
    ],
)
def test_overflows(message, status):
    error = read_error({"error": {"message": message}}, status)
    assert (error.kind, error.retryable) == ("context_overflow", False)
    status, fields = written("messages", status or 400, message=message)
    assert (status, fields["message"]) == (400, f"prompt is too long: {message}")


@pytest.mark.parametrize(
    ("message", "counts"),
    [
        (
            "'max_tokens' is too large: 128000. This model's maximum context length is 131072 "
            "tokens and your request has 12712 input tokens (128000 > 131072 - 12712).",
            "12712 + 128000 > 131072",
        ),
        ("input length and `max_tokens` exceed context limit: 9 + 8192 > 8192", "9 + 8192 > 8192"),
        (
            "This model's maximum context length is 131072 tokens. However, you requested 128000 "
            "output tokens and your prompt contains at least 3073 input tokens",
            None,
        ),
        ("`max_tokens` must be less than or equal to `8192`, less than the `context_window`", None),
    ],
)
def test_an_output_limit_is_no_long_prompt(message, counts):
    said = written("messages", 400, message=message)[1]["message"]
    assert "prompt is too long" not in said
    assert said.count(f"exceed context limit: {counts}") == 1 if counts else said == message
    assert written("responses", 400, message=message)[1]["code"] is None


@pytest.mark.parametrize(
    ("error", "is_unpaid"),
    [
        ({"code": "token_quota_exceeded", "message": "Tokens per minute limit exceeded"}, False),
        ({"code": "Throttling.AllocationQuota", "message": "Allocated quota exceeded"}, False),
        ({"message": "Too many tokens per minute for this context window"}, False),
        ({"code": "insufficient_quota", "message": "You exceeded your current quota"}, True),
        ({"message": "Insufficient Balance"}, True),
    ],
)
def test_a_passing_limit_is_no_empty_balance(error, is_unpaid):
    for headers in (None, {"x-should-retry": "false"}):
        assert (
            written("messages", 429, headers, **error)[1]["type"] == "billing_error"
        ) == is_unpaid
    stream = sse(chunk({"content": "a"}), {"error": error})
    code = "insufficient_quota" if is_unpaid else "rate_limit_exceeded"
    for target in ("chat", "responses"):
        last = json.loads(re.findall(rb"data: (\{.*)", translate("chat", target, stream)[0])[-1])
        assert last.get("response", last)["error"]["code"] == code
    assert (b"billing_error" in translate("chat", "messages", stream)[0]) == is_unpaid


@pytest.mark.parametrize(
    ("status", "message", "kind"),
    [
        (500, "Jinja Exception: System message must be at the beginning.", "server"),
        (429, "Request too large for gpt-4o on tokens per min (TPM): Limit 30000", "rate_limit"),
    ],
)
def test_errors_that_no_wait_mends(status, message, kind):
    error = read_error({"error": {"message": message}}, status)
    assert (error.kind, error.retryable) == (kind, False)
    assert written("messages", status, message=message)[1]["type"] != "billing_error"
