import copy
import pickle
import tomllib

import pytest

from deltawire import DeltawireError
from deltawire._base.losses import UNSUPPORTED_CODES
from deltawire.requests import MalformedRequest, Profile, Unsupported, convert_request, held_state
from tests.requests.features import EXAMPLES
from tests.support import PROTOCOLS
from tests.support import bodies as b
from tests.support.agent_clients import claude_code, codex


def test_unsupported_lists_every_cause_with_its_path_and_code():
    body = b.request("chat", b.user("a secret"), n=2, web_search_options={}, modalities=["audio"])
    body["tools"] = [b.tool("chat")]
    error = b.refusal(body, "chat", "messages")
    assert {(cause.code, cause.path) for cause in error.causes} == {
        ("multiple_choices", "n"),
        ("hosted_tool", "web_search_options"),
        ("constraint", "modalities"),
    }
    assert isinstance(error, DeltawireError)
    assert all(str(cause) in str(pickle.loads(pickle.dumps(error))) for cause in error.causes)
    assert "secret" not in str(error)
    assert b.refusal(body, "chat", "messages", allow=error.codes[1:]).codes == error.codes[:1]
    assert b.convert(body, "chat", "messages", allow=error.codes).losses == error.causes


def test_strict_refuses_any_loss_that_is_not_allowed():
    body = b.request("chat", metadata={"a": "b"})
    assert b.causes(body, "chat", "messages", strict=True) == [("hint_dropped", "metadata")]
    assert b.convert(body, "chat", "messages", strict=True, allow=["hint_dropped"]).losses


@b.each_direction
def test_an_unknown_field_is_reported_wherever_it_is(source, target):
    parts = [b.text(source, "a"), b.IMAGE[source], b.FILE[source]]
    items = b.user(parts), b.call(source), b.result(source, content=[b.text(source, "b")])
    named = {"type": "function", "name": "weather"}
    choice = {
        "chat": {"type": "function", "function": {"name": "weather"}},
        "responses": named,
        "messages": named | {"type": "tool"},
    }[source]
    clean = b.request(source, *items, tools=[b.tool(source)], tool_choice=choice)
    for index, original in enumerate(b.objects(clean)):
        if "city" in original or original in b.objects(b.SCHEMA):
            continue
        body = copy.deepcopy(clean)
        list(b.objects(body))[index]["x_new"] = 0
        conversion = b.convert(body, source, target)
        assert [code for code, path in b.losses(conversion) if "x_new" in path] == [
            "unknown_field"
        ], original
        assert "x_new" not in str(conversion.body)


def test_a_strange_key_stays_text_in_a_path():
    [loss] = b.convert(b.request("chat", **{"a\r\nb\x1b": 1}), "chat", "messages").losses
    assert loss.path == r'["a\r\nb\u001b"]'


@pytest.mark.parametrize(
    ("body", "protocol"), [(claude_code(True), "messages"), (codex("older"), "responses")]
)
def test_the_same_protocol_passes_unchanged(body, protocol):
    assert b.convert(body, protocol, protocol, strict=True).body == body
    assert b.convert(body, protocol, protocol, model="x").body == body | {"model": "x"}


@pytest.mark.parametrize(
    ("source", "path"), [("responses", "text.format"), ("chat", "response_format")]
)
def test_fields_that_the_server_ignores_or_rejects(source, path):
    body = EXAMPLES["json_object"][source] | {"user": "u"}
    ignores = Profile(ignored_fields=["response_format", "user"])
    assert b.causes(body, source, "chat", profile=ignores) == [("schema_not_enforced", path)]
    conversion = b.convert(body, source, "chat", profile=Profile(rejected_fields=["user"]))
    assert "user" not in conversion.body
    assert b.losses(conversion) == [("hint_dropped", "user")]


def test_a_nested_field_can_be_rejected():
    body = b.request("responses", reasoning={"effort": "low", "summary": "auto"})
    profile = Profile(rejected_fields=["reasoning.summary"])
    written = b.convert(body, "responses", "responses", profile=profile).body
    assert written["reasoning"] == {"effort": "low"}


def test_a_profile_comes_from_toml():
    table = tomllib.loads('thinking = "budget"\nsampling = ["top_k"]\nthinking_budgets.low = 2048')
    assert Profile.from_dict(table).thinking_budgets == {"low": 2048}


@pytest.mark.parametrize(
    "table",
    [
        {"developer_rôle": True},
        {"developer_role": "no"},
        {"thinking": "deep"},
        {"sampling": "temperature"},
        {"default_max_tokens": True},
        {"thinking_budgets": {"low": 5}},
        {"id_min_length": 99},
    ],
)
def test_a_bad_profile_names_its_key(table):
    with pytest.raises(ValueError, match=next(iter(table))):
        Profile.from_dict(table)


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ({"allow": ["hosted"]}, "hosted"),
        ({"target": "converse"}, "converse"),
        ({"history": []}, "hist"),
    ],
)
def test_a_callers_mistake_is_a_value_error(options, word):
    with pytest.raises(ValueError, match=word):
        convert_request(b.request("chat"), "chat", **{"target": "messages"} | options)


@pytest.mark.parametrize(
    ("source", "body", "message"),
    [
        ("chat", b"{", r"at \$: expected JSON"),
        ("chat", b"\xff", r"at \$: expected JSON"),
        ("chat", [], r"at \$: expected an object, found an array"),
        ("chat", {}, "at messages: expected an array, found nothing"),
        ("chat", {"messages": [{"role": "robot", "content": ""}]}, r"\[0\].role: expected one of"),
        ("chat", {"messages": [{"role": "tool"}]}, r"\[0\].tool_call_id: expected a string"),
        ("responses", {"input": [{"type": "function_call"}]}, r"input\[0\].call_id"),
        ("responses", {"input": 3}, "expected a string or an array, found an integer"),
        ("messages", b.request("messages", max_tokens=True), "max_tokens: expected an integer"),
        ("messages", b.request("messages", b.user([{"type": "text"}])), r"content\[0\].text"),
    ],
)
def test_a_malformed_body_names_the_path_and_what_was_expected(source, body, message):
    with pytest.raises(MalformedRequest, match=message):
        convert_request(body, source, PROTOCOLS[PROTOCOLS.index(source) - 1])


def test_a_bottomless_schema_is_malformed():
    schema = {"type": "string"}
    for _ in range(220):
        schema = {"type": "array", "items": schema}
    body = b.request("responses", tools=[b.tool("responses", schema=schema)])
    with pytest.raises(MalformedRequest, match="nested at most 200 deep"):
        convert_request(body, "responses", "chat")


def mutations(value):
    """Each way of removing one value from a body or giving it another type."""
    yield from (None, 7, "x", [], {}, [None], [{}], {"type": {}})
    if isinstance(value, dict):
        for key in value:
            yield {other: value[other] for other in value if other != key}
            yield from (value | {key: changed} for changed in mutations(value[key]))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from (
                [*value[:index], changed, *value[index + 1 :]] for changed in mutations(item)
            )


@pytest.mark.parametrize("source", PROTOCOLS)
@pytest.mark.slow
def test_no_damage_to_a_body_raises_anything_else(source):
    bodies = [examples[source] for examples in EXAMPLES.values() if source in examples]
    bodies += {"chat": [], "responses": [codex("default")], "messages": [claude_code(True)]}[source]
    outcomes = set()
    for body in bodies:
        for damaged in mutations(body):
            for target in PROTOCOLS:
                try:
                    convert_request(damaged, source, target, allow=UNSUPPORTED_CODES)
                    held_state(damaged, source)
                    outcomes.add("converted")
                except (MalformedRequest, Unsupported) as error:
                    if getattr(error, "allowable", True):
                        outcomes.add(type(error))
    assert outcomes == {"converted", MalformedRequest}
