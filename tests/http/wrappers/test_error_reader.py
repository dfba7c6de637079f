"""The error reader: the whole body is walked, and quotations have no say (model-labelled)."""

import json
import random
import time

import pytest

import deltawire
from deltawire import read_error
from deltawire._servers.errors import complaint_of
from tests.support import PROTOCOLS, sse
from tests.support.driver import begin, reply, upstreams

CAUSE = "the walrus field is not taken"


def said(message, **fields):
    return {"error": {"message": message, **fields}}


def routed(raw):
    return said("Provider returned error", code=400, metadata={"raw": json.dumps(raw)})


@pytest.mark.parametrize(
    "body",
    [
        routed({"code": 400, "msg": CAUSE}),
        routed({"error": {"message": {"message": CAUSE}}}),
        routed([{"error": {"message": json.dumps({"errorMessage": CAUSE})}}]),
        said("Param Incorrect", param=CAUSE),
        said("Invalid", details=[{"fieldViolations": [{"field": "a.b", "description": CAUSE}]}]),
        said("Invalid", innererror={"code": "Odd", "message": CAUSE}),
        said(f"BadRequestError: Error code: 400 - {said(CAUSE)} Received Model Group=m"),
        said(f'upstream error: "{CAUSE}"'),
        said(json.dumps(said(CAUSE, padding="x" * 99))[:-40]),
        {"errors": [{"message": CAUSE, "code": 5006}], "success": False},
        {"object": "error", "message": {"detail": [{"loc": ["body"], "msg": CAUSE}]}},
    ],
)
def test_a_cause_is_found_wherever_it_stands_and_reaches_every_client(body):
    assert CAUSE in complaint_of(read_error(body, 400)).text
    for target in PROTOCOLS:
        answer = deltawire.translate_response(body, "chat", target, status=400)
        assert CAUSE in answer.body["error"]["message"]


@pytest.mark.parametrize("source", PROTOCOLS)
@pytest.mark.parametrize(
    ("envelope", "status", "kind"),
    [
        ({"code": 401, "msg": CAUSE, "success": False}, 401, "auth"),
        ({"success": False, "errorMsg": CAUSE}, 502, "server"),
        ({"choices": None, "base_resp": {"status_code": 2013, "status_msg": CAUSE}}, 502, "server"),
    ],
)
def test_an_envelope_under_status_200_is_an_error_in_its_own_words(source, envelope, status, kind):
    answer = deltawire.translate_response(json.dumps(envelope).encode(), source, "messages")
    assert (answer.status, answer.error.kind, answer.error.message) == (status, kind, CAUSE)


def test_paths_and_codes_are_gathered_without_the_repeated_input():
    report = [
        {"type": "extra", "loc": ("body", "messages", 1), "msg": "No", "input": {"msg": "mine"}},
        {"type": "value", "loc": ("body",), "msg": "Odd", "ctx": {"error": ValueError("Why")}},
    ]
    error = read_error(said(f"2 errors: {report}", param="tools[0].strict", code=400), 400)
    complaint = complaint_of(error)
    assert complaint.texts == ["2 errors:", "body.messages.1: No", "body: Odd"]
    assert complaint.paths == ["body.messages.1", "body", "tools[0].strict"]
    assert complaint.codes == ["extra", "value", "400"]
    assert read_error(said("Invalid value", param="top_k")).message == "Invalid value (at top_k)"


BAITS = ["invalid API key", "my prompt is too long", "that model does not exist", "out of credits"]
MARKED = [
    "Invalid content: 'Why does it print {}?'",
    'invalid type: string "It\'s \\"{}\\" again", expected a sequence',
    "Bad value [type=list_type, input_value=see {} here, input_type=str]",
    "Failed to parse input at pos 0: I think ' {} <tool_call>",
    'Failed to parse input at pos 0: {{"error": {{"message": "{}"}}}}',
    "error parsing tool call: raw='{}', err=unexpected end",
    "[{{'loc': ('body', 0), 'msg': 'Bad', 'input': {{'message': '{}'}}}}]",
    "Invalid message {{'role': 'user', 'content': '{}'}}",
    "Invalid content: 'It was cut after {}",
]


@pytest.mark.parametrize("bait", BAITS)
def test_a_marked_quotation_does_not_choose_the_kind(bait):
    assert read_error(said(bait), 400).kind != "invalid_request"
    bodies = [said(form.format(bait)) for form in MARKED]
    bodies += [said("No", failed_generation=bait), {"detail": [{"loc": [bait], "msg": "No"}]}]
    assert {read_error(body, 400).kind for body in bodies} == {"invalid_request"}


@pytest.mark.parametrize("bait", BAITS)
@pytest.mark.parametrize("status", [400, 200])
def test_an_unmarked_quotation_is_known_from_the_request(bait, status):
    prompt = f"Please tell me at once, dear model,\nwhy {bait}, and what I can do about that."
    error = said(f"Cannot take {prompt[:70]}... here", type="invalid_request_error")
    fields = {"messages": [{"role": "user", "content": prompt}]}
    exchange = begin("chat", upstreams("chat"), fields, corrections=False)
    reply(exchange, error if status == 400 else sse(error), status)
    assert exchange.record.error.kind == "invalid_request"


def test_an_error_that_was_pasted_into_the_prompt_still_counts_when_it_recurs():
    words = "prompt is too long: 9 tokens > 8 maximum"
    request = json.dumps({"messages": [{"role": "user", "content": words}]}).encode()
    assert read_error(said(words), 400, request=request).kind == "context_overflow"


@pytest.mark.parametrize(
    "error",
    [
        said("No", code="model_max_prompt_tokens_exceeded"),
        said("No", details={"error_code": "input_too_long"}),
        said("context_length_exceeded"),
        routed(said("Too many input tokens. Max input tokens: 8192, request input token count: 9")),
        said("The engine prompt length 9 exceeds the max_model_len 8."),
        said("`inputs` must have less than 4096 tokens. Given: 5000"),
        said("Prompt contains 40000 tokens, too large for model with 32768 maximum context length"),
        said("invalid params, context window exceeds limit (2013)"),
        said("Your input exceeds the context window of this model."),
        said("The number of tokens to keep from the initial prompt is greater than the context"),
        said("Context limit reached"),
        said("litellm.ContextWindowExceededError: no"),
        said("Your prompt is 9000 tokens but this model supports at most 8192"),
        said("The conversation has grown too long."),
        said("输入长度超过模型上限"),
    ],
)
def test_an_overflow_is_known_by_its_shape(error):
    assert read_error(error, 400).kind == "context_overflow"


@pytest.mark.parametrize(
    "error",
    [
        said("Argument not supported: search_context_size"),
        said("'context_length' exceeds the maximum of 3", param="context_length"),
        said("Unknown field max_prompt_tokens, expected only max_input_length"),
        said("Invalid 'input[3].call_id': string too long. Expected a maximum length of 64"),
        said("Invalid 'messages': array too long", code="array_above_max_length"),
        said("The input image exceeds the maximum length of 8000 pixels"),
        said("max_tokens: Input should be less than or equal to 8192 tokens"),
        said("max_tokens exceeds the output token limit"),
        said("max_tokens must be less than the context length"),
        said("This context window is only available with the long context beta"),
        said("Prompt length must be greater than 0"),
        said("Too many images in the conversation, max 5 of 1000 tokens each"),
        said("thinking.budget_tokens must be less than 32000 tokens"),
        said("Invalid 'input': string too long. Expected a maximum length of 10485760"),
        said("context deadline exceeded"),
        said("Request exceeds the maximum size", type="request_too_large"),
    ],
)
def test_other_things_that_are_too_large_are_no_overflow(error):
    assert read_error(error, 400).kind == "invalid_request"


@pytest.mark.parametrize(
    ("status", "error", "kind", "retryable"),
    [
        (429, said("No", details={"error_code": "contract_spend_limit_reached"}), "rate_limit", 0),
        (429, said("No", details={"error_code": "ramp_limit_exceeded"}), "rate_limit", 1),
        (400, said("You have reached your specified API usage limits."), "rate_limit", 0),
        (429, said("No", details=[{"quotaId": "RequestsPerDayPerProject"}]), "rate_limit", 0),
        (429, said("No", details=[{"quotaId": "RequestsPerMinutePerProject"}]), "rate_limit", 1),
        (500, said("tools param requires --jinja flag"), "server", 0),
        (500, said("Cannot use both json_schema and grammar"), "server", 0),
        (500, said("Only user and assistant roles are supported!"), "server", 0),
        (None, said("Your token limit is reached", code="rate_limit_exceeded"), "rate_limit", 1),
        (501, said("No"), "server", 0),
        (500, said("The model must be loaded first, try again later"), "server", 1),
        (500, said("Failed to parse input at pos 0: it must be unsupported"), "server", 1),
        (500, said("runtime error: invalid memory address"), "server", 1),
        (None, said("No", code="image_too_small"), "invalid_request", 0),
    ],
)
def test_what_no_wait_mends_is_not_retryable(status, error, kind, retryable):
    found = read_error(error, status)
    assert (found.kind, found.retryable) == (kind, retryable)


def test_a_wait_in_the_body_counts_unless_a_header_names_one():
    body = [said("No", details=[{"@type": "google.rpc.RetryInfo", "retryDelay": "48.5s"}])]
    waits = [read_error(body, 429, h).retry_after for h in ({"a": "b"}, {"retry-after": "3"})]
    assert waits == [48.5, 3]


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="the time zone cannot be set")
def test_a_date_without_a_zone_is_in_utc():
    soon = time.asctime(time.gmtime(time.time() + 600))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "WEST8")
        time.tzset()
        wait = read_error(b"", 429, {"retry-after": soon}).retry_after
    time.tzset()
    assert 0 < wait <= 600


def test_any_text_can_be_read():
    rng = random.Random(0)
    pieces = [*"{}[]()'\"\\:, ", '{"', "{'message'", '"loc"', "raw=", "\ud800", "1", "a b", "\n"]
    for _ in range(1500):
        text = "".join(rng.choices(pieces, k=rng.randrange(30)))
        error = read_error(said(text, param=text), 400, request=json.dumps([text]).encode())
        assert error.kind == "invalid_request" and error.message.isprintable()


@pytest.mark.parametrize(
    ("words", "is_overflow"),
    [
        ("Requested tokens (5000) exceed n_ctx (4096)", True),
        ("5000 tokens exceed n_ctx.", True),
        ("Request body too large for gpt-4o model. Max size: 8000 tokens.", True),
        ("Your request exceeded model token limit: 262144", True),
        ("Token limit reached", False),
        ("max_tokens=9000 cannot be greater than max_model_len=4096", False),
        ("'num_ctx' must be at most 4096", False),
        ("Request body too large. Max size: 8000 bytes.", False),
    ],
)
def test_an_overflow_needs_a_window_or_a_count_of_tokens(words, is_overflow):
    assert (read_error(said(words), 400).kind == "context_overflow") is is_overflow


@pytest.mark.parametrize("protocol", ["chat", "responses", "messages", "gemini"])
def test_an_envelope_in_a_frame_is_the_cause_in_each_protocol(protocol):
    decoder = deltawire.Decoder(protocol)
    decoder.feed(b'data: {"base_resp":{"status_code":1008,"status_msg":"insufficient balance"}}')
    decoder.feed(b"\n\n")
    decoder.close()
    assert (decoder.result.state, decoder.result.error.kind) == ("failed", "rate_limit")
