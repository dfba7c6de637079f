"""An error is read against its request, and only what it names is changed (model-labelled)."""

import json

import pytest

from deltawire._servers.rejections import FIRST_TOPICS, LATER_TOPICS, Words
from tests.support import bodies as b
from tests.support.driver import routing, run
from tests.support.wordings import MESSAGES

OTHER_PNG = b.PNG[:-8] + "AAAAAAA="
HINTS = {"temperature": 0.5, "top_p": 0.5, "user": "u"}


def text(body):
    return json.dumps(body)


def corrected(protocol, body, message, is_rejected, status=400, headers=None):
    """The body that got through. The error must have been mended by the first resend."""

    def server(sent):
        return (status, {"error": {"message": message}}) if is_rejected(sent) else None

    exchange, bodies = run(routing(protocol), server, protocol, body, headers=headers)
    assert (exchange.record.error, len(bodies)) == (None, 2), exchange.record.corrections
    assert "experiment" not in exchange.record.corrections
    assert exchange.record.request_losses
    return bodies[1]


TOPICS = FIRST_TOPICS | LATER_TOPICS


@pytest.mark.parametrize("cause", sorted(MESSAGES.keys() & TOPICS.keys()))
def test_an_error_has_its_topic_in_each_servers_words(cause):
    assert [m for m in MESSAGES[cause] if cause not in Words(m).topics(TOPICS)] == []


@pytest.mark.parametrize("message", MESSAGES["output_ceiling"])
def test_the_number_in_an_error_becomes_the_limit(message):
    asked = next((n for n in (128001, 20000) if str(n) in message), 600_000)
    body = b.request("chat", max_completion_tokens=asked, **HINTS)
    sent = corrected("chat", body, message, lambda sent: sent == body)
    limit = sent["max_completion_tokens"]
    assert sent == body | {"max_completion_tokens": limit}
    assert str(limit) in message.replace(",", "") and limit % 64 == 0


def test_a_limit_is_raised_to_the_floor():
    message = "Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 16."
    body = b.request("responses", max_output_tokens=1)
    assert corrected("responses", body, message, body.__eq__)["max_output_tokens"] == 16


@pytest.mark.parametrize("message", MESSAGES["effort"])
def test_an_effort_becomes_the_nearest_that_is_listed(message):
    asked = next((e for e in ("xhigh", "minimal") if f"'{e}'" in message), "max")
    body = b.request("chat", reasoning_effort=asked, **HINTS)
    sent = corrected("chat", body, message, body.__eq__)
    assert sent == body | {"reasoning_effort": "low" if asked == "minimal" else "high"}


@pytest.mark.parametrize("message", MESSAGES["unknown_field"])
def test_a_named_field_goes_alone(message):
    more = {"prompt_cache_key": "k", "store": False, "verbosity": "low", "reasoning_effort": "low"}
    body = b.request("chat", **HINTS, **more)
    sent = corrected("chat", body, message, body.__eq__)
    (name,) = body.keys() - sent.keys()
    assert name.rpartition("_")[2] in message.lower()
    assert sent.items() <= body.items()


@pytest.mark.parametrize("message", MESSAGES["images"])
def test_a_rejected_image_becomes_a_marker(message):
    body = b.request("chat", b.user([b.text("chat", "Look."), b.IMAGE["chat"]]), **HINTS)
    sent = corrected("chat", body, message, lambda sent: b.PNG in text(sent))
    assert "[image omitted]" in text(sent) and sent.items() >= HINTS.items()


def test_only_the_image_at_the_path_is_given_up():
    other = json.loads(text(b.IMAGE["messages"]).replace(b.PNG, OTHER_PNG))
    body = b.request("messages", b.user([other, b.IMAGE["messages"]]))
    message = "messages.0.content.1.image.source.base64: image exceeds 5 MB maximum"
    assert OTHER_PNG in text(corrected("messages", body, message, lambda s: b.PNG in text(s)))


def test_one_value_of_a_header_is_left_out():
    headers = {"anthropic-beta": "kept-2026-01-01, scope-2026-01-05"}
    message = "Unexpected value(s) `scope-2026-01-05` for the `anthropic-beta` header."

    def is_rejected(sent):
        return "scope" in sent.request.headers["anthropic-beta"]

    sent = corrected("messages", b.request("messages"), message, is_rejected, headers=headers)
    assert sent.request.headers["anthropic-beta"] == "kept-2026-01-01"


def loop(p, arguments="{}", result="rain", **fields):
    turns = b.user("a"), b.call(p, "call_1", "weather", arguments), b.result(p, "call_1", result)
    return b.request(p, *turns, **{"tools": [b.tool(p)]} | fields)


def tool(p, **properties):
    return {"tools": [b.tool(p, "weather", {"type": "object", "properties": properties})]}


def thought(p):
    said = b.assistant([b.STATE[p], b.text(p, "b")]) if p == "messages" else b.assistant("b")
    return b.request(p, b.user("a"), *[b.STATE[p]] * (p == "responses"), said, b.user("c"))


# A protocol, a request, an error, the text that the server rejects, and one that must stay.
CASES = [
    (
        "responses",
        b.request("responses", b.user("a") | {"status": "completed"}, temperature=0.5),
        "Unknown parameter: 'input[0].status'.",
        *("status", "temperature"),
    ),
    (
        "responses",
        b.request("responses", reasoning={"effort": "low", "$comment": "x"}),
        "Unknown parameter: 'reasoning.$comment'.",
        *("$comment", "effort"),
    ),
    (
        "messages",
        b.request(
            "messages",
            system=[
                b.text("messages", "a")
                | {"cache_control": {"type": "ephemeral", "scope": "global"}}
            ],
        ),
        "system.0.cache_control.ephemeral.scope: Extra inputs are not permitted",
        *("scope", "ephemeral"),
    ),
    (
        "messages",
        loop("messages", tools=[b.tool("messages", defer_loading=True)]),
        "tools.0.custom.defer_loading: Extra inputs are not permitted",
        *("defer_loading", "input_schema"),
    ),
    (
        "messages",
        b.request("messages", temperature=0.5, top_p=0.5),
        "`temperature` and `top_p` cannot both be specified for this model.",
        *("temperature", "top_p"),
    ),
    (
        "chat",
        b.request("chat", think_level=1, seed=1),
        "unknown field `think_level`, expected one of `model`, `seed`",
        *("think_level", "seed"),
    ),
    (
        "chat",
        b.request("chat", b.user("a"), b.user("b")),
        "The model does not support successive user or assistant messages.",
        *('"a"}, {"role": "user"', "a\\n\\nb"),
    ),
    ("chat", loop("chat", '{"a'), "invalid tool call arguments", '"{\\"a"', "invalid_arguments"),
    ("responses", loop("responses", "["), "function.arguments must be JSON", '"["', "invalid_arg"),
    ("chat", loop("chat", result=""), "tool message must not be empty", '"content": ""', "[empty"),
    (
        "messages",
        b.request("messages", b.user([b.text("messages", ""), b.text("messages", "a")])),
        "messages: text content blocks must be non-empty",
        *('"text": ""', '"a"'),
    ),
    ("chat", b.request("chat", tools=[]), "[] is too short - 'tools'", "tools", "messages"),
    (
        "chat",
        loop("chat", **tool("chat", a={"type": "array"})),
        "Invalid schema for function 'weather': array schema missing items.",
        *('"array"}', '"items": {}'),
    ),
    (
        "chat",
        loop("chat", **tool("chat", a={"type": ["string", "null"]})),
        "tools[0].function.parameters.properties.a.type: must be a string",
        *('["string"', "anyOf"),
    ),
    (
        "chat",
        loop("chat", **tool("chat", a={"type": "string", "format": "uri"})),
        "Invalid schema: only 'enum' and 'date-time' are supported formats",
        *('"format": "uri"', "uri"),
    ),
    (
        "messages",
        thought("messages"),
        "messages.1.content.0: Invalid `signature` in `thinking` block",
        *("signature", '"b"'),
    ),
    (
        "responses",
        thought("responses"),
        "The encrypted content for item rs_1 could not be verified.",
        *("encrypted_content", '"b"'),
    ),
    (
        "responses",
        loop("responses", tools=[b.tool("responses"), {"type": "web_search"}]),
        "Unsupported tool type: web_search",
        *("web_search", "weather"),
    ),
]


@pytest.mark.parametrize(
    ("p", "body", "message", "rejected", "kept"), CASES, ids=[c[2] for c in CASES]
)
def test_what_an_error_names_is_changed(p, body, message, rejected, kept):
    assert kept in text(corrected(p, body, message, lambda sent: rejected in text(sent)))


@pytest.mark.parametrize(
    "message",
    [
        "Bad request",
        "Error while communicating with MCP server: invalid `temperature`",
        "Failed to download image",
    ],
)
def test_a_hosted_tool_that_may_have_run_is_not_offered_again(message):
    turn, tools = b.user([b.IMAGE["responses"]]), [{"type": "mcp", "server_label": "a"}]
    body = b.request("responses", turn, tools=tools, **HINTS)
    rejection = 400, {"error": {"message": message}}
    assert len(run(routing("responses"), lambda _: rejection, "responses", body)[1]) == 1


def test_the_bounds_of_a_hosted_tool_are_never_removed():
    tools = [{"type": "mcp", "server_label": "a", "require_approval": "always"}]
    rejection = 400, {"error": {"message": "Unknown parameter: 'tools[0].require_approval'."}}
    assert len(run(routing("responses"), lambda _: rejection, "responses", tools=tools)[1]) == 1


@pytest.mark.parametrize(
    "message",
    ["Your request was flagged by moderation", "Failed to parse input at pos 0: bad max_tokens"],
)
def test_moderation_and_the_models_own_faults_are_passed_on(message):
    rejection = 400, {"error": {"message": message}}
    assert len(run(routing("chat"), lambda _: rejection, max_tokens=9000, **HINTS)[1]) == 1


@pytest.mark.parametrize(
    ("field", "value", "may_go"),
    [
        ("reasoning_format", "parsed", True),
        ("safe_mode", False, True),
        ("safe_mode", True, False),
        ("allow_fallbacks", False, False),
    ],
)
@pytest.mark.parametrize("is_named", [True, False])
def test_a_field_that_binds_nothing_goes_only_if_it_is_named(field, value, may_go, is_named):
    body = b.request("chat", **{field: value})
    message = f"`{field}` is not supported with this model" if is_named else "Bad request"

    def server(sent):
        return (400, {"error": {"message": message}}) if field in sent else None

    exchange, bodies = run(routing("chat"), server, "chat", body)
    assert (field not in bodies[-1]) == (exchange.record.error is None) == (may_go and is_named)
