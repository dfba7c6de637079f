"""However a reply ends, no fragment of a secret leaves with its last words or with its error."""

import json

import httpx
import pytest

import deltawire
from deltawire import Redact, StreamError, Transport, Upstream
from tests.engine.filters.patterns import EMAIL
from tests.engine.filters.secret_replies import STEM, WRITERS, readable, typed
from tests.support import PROTOCOLS, sse
from tests.support.harness import question
from tests.support.wordings import MESSAGES

FILTERS = [Redact(EMAIL, "#")]
FRAGMENT = f"{STEM}@vau"
PATHS = {"chat": "chat/completions", "responses": "responses", "messages": "messages"}
LIMITS = {"chat": "max_tokens", "responses": "max_output_tokens", "messages": "max_tokens"}


def answers(source, target, body, status=200, limit=100):
    """What a client gets through a guard, and through a transport with an upstream."""
    mock = httpx.MockTransport(lambda request: httpx.Response(status, content=body))
    for protocol, upstreams in ((source, []), (target, [Upstream("http://up.test", source)])):
        transport = Transport(*upstreams, filters=FILTERS, transport=mock, corrections=False)
        request = question(protocol) | {"stream": not body.startswith(b"{")}
        request |= {LIMITS[protocol]: limit}
        with httpx.Client(transport=transport) as client:
            yield client.post(f"http://sdk.test/v1/{PATHS[protocol]}", json=request).text


def bodies(source, is_cut):
    """A reply of 70 tokens that ends in a fragment, whole and streamed."""
    text = f"see {FRAGMENT}"
    part = {
        "chat": {"content": text},
        "messages": typed("text", text=text),
        "responses": typed("message", role="assistant", content=[typed("output_text", text=text)]),
    }[source]
    usage = {"completion_tokens" if source == "chat" else "output_tokens": 70}
    whole, stream = WRITERS[source]([part], {"usage": usage}, is_cut, lambda text: [text])
    if source == "messages":
        stream = stream.replace(
            b'"message_delta",', b'"message_delta","usage":{"output_tokens":70},'
        )
    return json.dumps(whole).encode(), stream


@pytest.mark.parametrize("target", PROTOCOLS)
@pytest.mark.parametrize("source", PROTOCOLS)
def test_a_limit_that_shows_only_in_the_count(source, target):
    for body in bodies(source, False):
        for shown in answers(source, target, body, limit=70):
            assert "see " in shown and STEM not in shown
        assert all(FRAGMENT in shown for shown in answers(source, target, body, limit=71))


@pytest.mark.parametrize("word", [b"novel", b"MAX_TOKENS", b"guardrail_intervened", b"aborted"])
@pytest.mark.parametrize("source", PROTOCOLS)
def test_an_unknown_stop_word(source, word):
    known = {"chat": b"length", "messages": b"max_tokens", "responses": b"max_output_tokens"}
    for body in bodies(source, True):
        assert STEM not in readable(source, "messages", body.replace(known[source], word), FILTERS)


@pytest.mark.parametrize(
    ("status", "fields"),
    [
        (500, {"message": f"Failed to parse input at pos 9: write to {FRAGMENT}"}),
        (500, {"message": f"""bad call: raw='{{"to":"{FRAGMENT}', err=unexpected end"""}),
        (500, {"message": f"cannot parse mail to {STEM}.smi"}),
        (500, {"message": f"could not read `mail {FRAGMENT}`, so try again."}),
        (400, {"message": f"""Invalid JSON [input_value='[{{"to": "{FRAGMENT}', type=str]"""}),
        (400, {"message": f"bad output: {FRAGMENT}... (truncated)"}),
        (400, {"message": "word " * 98 + f"{FRAGMENT}lt.test"}),  # The library cuts this itself.
        (400, {"message": f"cannot parse: mail {FRAGMENT}"}),
        (400, {"message": f"the value '{FRAGMENT}' is cut, so try again."}),
        (429, {"message": f"stopped at {STEM}@ for now"}),
        (500, {"message": f"read {FRAGMENT} and then nothing;"}),
        (500, {"message": f"bad call (to={FRAGMENT},err=eof)"}),
        (400, {"message": "Failed.", "failed_generation": f"<function=send>to {FRAGMENT}"}),
        (400, {"message": "Failed.", "failed_generation": json.dumps({"to": FRAGMENT})}),
    ],
)
@pytest.mark.parametrize("source", PROTOCOLS)
def test_an_error_that_quotes_a_fragment(source, status, fields):
    error = typed("error", error=fields | {"code": status})
    assert STEM not in readable(source, source, sse(error), FILTERS)
    assert STEM not in "".join(answers(source, "messages", json.dumps(error).encode(), status))
    with pytest.raises(StreamError) as caught:
        deltawire.collect([sse(error)], source, filters=FILTERS)
    assert ("error", "text_filtered") in [(e.path, e.code) for e in caught.value.result.losses]


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, "Unknown parameter: 'messages[0].foo'."),
        (400, "input length and `max_tokens` exceed context limit: 190000 + 20000 > 200000"),
        (429, "Rate limit reached. Please try again in 1.2s."),
        (500, "The server couldn't process your request. Sorry about that!"),
    ],
)
def test_an_ordinary_error_keeps_its_words(status, message):
    body = json.dumps({"error": {"message": message, "param": "messages[0].foo"}}).encode()
    assert next(answers("chat", "chat", body, status)) == body.decode()


def shown_message(message, status, filters):
    body = {"error": {"message": message}}
    reply = deltawire.translate_response(body, "chat", "chat", status=status, filters=filters)
    return reply.error.message


@pytest.mark.parametrize(
    ("pattern", "fragment"),
    [
        (EMAIL, FRAGMENT),
        (r"(?:\d[ -]?){15}\d", "4111 1111 1111 11"),
        (r"\d{16}", "41111111111111"),
        (r"\d{3}-\d\d-\d{4}", "123-45-67"),
        (r"sk-\w{40}", "sk-abcdef"),
    ],
)
def test_a_fragment_goes_and_the_delay_after_it_stays(pattern, fragment):
    message = "Stopped at ({}). Limit 30,000, used 29000. Please try again in 6m0.5s."
    filters = [Redact(pattern, "#")]
    assert shown_message(message.format(fragment), 429, filters) == message.format("…")


@pytest.mark.parametrize("message", MESSAGES["window_remainder"] + MESSAGES["output_ceiling"])
def test_a_limit_survives_the_filters(message):
    assert shown_message(message, 400, [*FILTERS, Redact(r"(?:\d[ -]?){15}\d", "#")]) == message
