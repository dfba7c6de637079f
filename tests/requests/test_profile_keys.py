"""Each profile key is declared once, and means the same within one protocol as between two."""

import json
import re
from copy import deepcopy
from functools import reduce
from operator import getitem

import pytest

from deltawire._engine import conversion
from deltawire._model.requests.fitter import LAST_RULES, ChosenRules
from deltawire._model.requests.profile import KEYS
from deltawire._protocols import PROTOCOLS as RECORDS
from deltawire.requests import Profile
from tests.support import PROTOCOLS
from tests.support import bodies as b


@pytest.mark.parametrize("name", KEYS)
def test_a_key_takes_its_default_and_rejects_a_wrong_value(name):
    assert KEYS[name].default is None or KEYS[name].rule.fits(KEYS[name].default)
    with pytest.raises(ValueError, match=f"profile key '{name}' must be"):
        Profile(**{name: 0.5})


def everything(p):
    """A request in the protocol `p` with something for each row of `EFFECTS` to change."""
    schema = b.SCHEMA | {"title": "A title"}
    body = b.request(
        p,
        b.user([b.text(p, "Look."), b.IMAGE[p], b.FILE[p]]),
        b.call(p, "call-1"),
        b.result(p, "call-1"),
        b.user([b.text(p, "One."), b.text(p, "Two.")]),
        {"role": "system", "content": "A later rule."},
        tools=[b.tool(p, "weather", schema), b.tool(p, "other")],
    )
    prompt = "x-anthropic-billing-header: 1\nA rule."
    named = {"name": "weather"}
    if p == "messages":
        choice = {"type": "tool", **named}
        return body | {"system": prompt, "output_config": {"effort": "high"}, "tool_choice": choice}
    body["temperature"] = 0.25
    b.turns(body).insert(0, {"role": "developer", "content": prompt})
    if p == "chat":
        choice = {"type": "function", "function": named}
        return body | {"reasoning_effort": "high", "tool_choice": choice}
    return body | {"reasoning": {"effort": "high"}, "tool_choice": {"type": "function", **named}}


OPENAI = ("chat", "responses")
# A key and its value, the text that it takes out of the body, the code that it reports, and the
# targets to which it applies.
EFFECTS = [
    ("mid_conversation_system", False, '"A later rule."', "instruction_role", PROTOCOLS),
    ("drop_attribution", True, "billing-header", "attribution_dropped", PROTOCOLS),
    ("developer_role", False, '"developer"', "role_changed", OPENAI),
    ("images", False, b.PNG, "media", PROTOCOLS),
    ("files", False, "application/pdf", "media", PROTOCOLS),
    ("file_part", "document_url", '"file_data"', None, ["chat"]),
    ("text_parts", False, '"One."', None, ["chat"]),
    ("user_after_tool", False, '"rain"}, {"role": "user"', "default_added", ["chat"]),
    ("id_characters", "alphanumeric", "call-1", "renamed", PROTOCOLS),
    ("id_min_length", 9, "call-1", "renamed", PROTOCOLS),
    ("rejected_keywords", ["title"], "A title", "schema_changed", PROTOCOLS),
    ("tool_choice", "required", '"other"', "tool_list_changed", PROTOCOLS),
    ("efforts", ["low"], '"high"', "reasoning_setting", PROTOCOLS),
    ("thinking", "none", '"high"', "reasoning_setting", PROTOCOLS),
    ("sampling", ["top_p"], "0.25", "sampling", OPENAI),
    ("max_output_tokens", 2000, "4096", "limit_changed", PROTOCOLS),
    ("max_tokens_field", "max_tokens", "max_completion_tokens", None, ["chat"]),
    ("rejected_fields", ["temperature"], "0.25", "hint_dropped", OPENAI),
    ("renamed_fields", {"temperature": "heat"}, '"temperature"', None, OPENAI),
]


def assert_takes_out(body, source, target, profile, text, code):
    """The profile removes the text, says so at a path of the request, and leaves that as it was."""
    given = deepcopy(body)
    plain = b.convert(body, source, target, fits_sdk=False)
    fitted = b.convert(body, source, target, fits_sdk=False, profile=profile)
    assert text in json.dumps(plain.body) and text not in json.dumps(fitted.body)
    added = set(fitted.losses) - set(plain.losses)
    assert {loss.code for loss in added} == ({code} if code else set())
    for loss in added:
        steps = [int(step) if step.isdigit() else step for step in re.findall(r"\w+", loss.path)]
        assert reduce(getitem, steps, body)
    assert body == given


@pytest.mark.parametrize(
    ("key", "value", "text", "code", "source", "target"),
    [
        pytest.param(*row, source, target, id=f"{row[0]}-{source}-{target}")
        for *row, targets in EFFECTS
        for source in (PROTOCOLS if targets != OPENAI else OPENAI)
        for target in targets
    ],
)
def test_a_key_applies_within_one_protocol_as_between_two(key, value, text, code, source, target):
    assert_takes_out(everything(source), source, target, {key: value}, text, code)


TITLED = b.tool("responses", schema=b.SCHEMA | {"title": "A title"})
NO_TITLE = ({"rejected_keywords": ["title"]}, "A title", "schema_changed")
ADDED = {"type": "tool_definition", "definition": b.tool("messages", schema=TITLED["parameters"])}
AUDIO = {"type": "input_audio", "audio_url": "data:audio/wav;base64,UklGRg=="}
# The rarer places of each protocol: its request, the profile, the text that goes, and the code.
RARER_PLACES = {
    "a namespace": (
        "responses",
        b.request("responses", tools=[{"type": "namespace", "name": "n", "tools": [TITLED]}]),
        *NO_TITLE,
    ),
    "additional tools": (
        "responses",
        b.request("responses", {"type": "additional_tools", "tools": [TITLED]}, b.user("a")),
        *NO_TITLE,
    ),
    "a tool addition": (
        "messages",
        b.request(
            "messages",
            b.user("a"),
            {"role": "system", "content": [{"type": "tool_addition", "tool": ADDED}]},
        ),
        *NO_TITLE,
    ),
    "an effort in the reasoning object": (
        "chat",
        b.request("chat", reasoning={"effort": "high"}),
        *({"efforts": ["low"]}, '"high"', "reasoning_setting"),
    ),
    "the reasoning object": (
        "chat",
        b.request("chat", reasoning={"effort": "high"}),
        *({"thinking": "none"}, '"high"', "reasoning_setting"),
    ),
    "audio in a result": (
        "responses",
        b.request("responses", b.call("responses"), b.result("responses", content=[AUDIO])),
        *({"audio": False}, "UklGRg==", "media"),
    ),
    "the instructions field": (
        "responses",
        b.request("responses", instructions="x-anthropic-billing-header: 1\nA rule."),
        *({"drop_attribution": True}, "billing-header", "attribution_dropped"),
    ),
}


@pytest.mark.parametrize("target", PROTOCOLS)
@pytest.mark.parametrize("place", RARER_PLACES)
def test_a_key_reaches_the_rarer_places(place, target):
    source, body, profile, text, code = RARER_PLACES[place]
    fitted = b.convert(body, source, target, fits_sdk=False, profile=profile)
    assert text not in json.dumps(fitted.body) and code in b.codes(fitted)
    if source == target:
        assert_takes_out(body, source, target, profile, text, code)


@pytest.mark.parametrize("source", OPENAI)
@pytest.mark.parametrize("target", OPENAI)
def test_opening_instructions_are_joined_alike_on_both_routes(source, target):
    opening = [{"role": "system", "content": text} for text in ("One.", "Two.")]
    body = b.request(source, *opening, b.user("a"))
    fitted = b.convert(body, source, target, profile={"mid_conversation_system": False})
    first, _ = b.turns(fitted.body)
    assert first["content"] == [b.text(target, "One."), b.text(target, "Two.")]
    assert not fitted.losses


@pytest.mark.parametrize("source", PROTOCOLS)
@pytest.mark.parametrize("target", PROTOCOLS)
def test_rules_are_left_out_only_where_they_would_change_nothing(source, target, monkeypatch):
    def every_rule(profile, places, writer):
        return ChosenRules(profile, places, writer is None).functions

    profile = {"drop_attribution": True, "tool_choice": "auto"}
    profile |= {"developer_role": False, "mid_conversation_system": False}
    whole = everything(source)
    unchosen = {key: whole[key] for key in whole if key != "tool_choice"}
    bare = b.request(source, b.user("x-anthropic-billing-header: 1"), tools=whole["tools"])
    bodies = whole, unchosen, bare, bare | {"tool_choice": whole["tool_choice"]}

    def outcomes():
        options = {"fits_sdk": False, "profile": profile, "allow": ["constraint"]}
        made = [b.convert(body, source, target, **options) for body in bodies]
        return [(each.body, each.losses) for each in made]

    sparing = outcomes()
    monkeypatch.setattr(conversion, "rules_for", every_rule)
    assert sparing == outcomes()


def test_every_key_has_a_row_or_another_reader():
    rows = [rule for p in PROTOCOLS for rule in RECORDS[p].requests().places.rules]
    ruled = {key for rule in (*rows, *LAST_RULES) for key in rule.keys.split()}
    between_only = {"freeform_tools", "web_search", "drop_web_search", "auto_cache", "max_tools"}
    between_only |= {"stated_defaults"}
    others = {"default_max_tokens", "ordered_results", "think_tags", "states_stop_reason"}
    others |= {"states_limit", "failure_signs"}  # They concern the reply's ending.
    others |= {"avoided_protocols", "trims_prompt"}  # The exchange reads them.
    others |= {"hosted_tools"}  # The rules for `extended_items` read it.
    others |= {"rejected_features"}  # It concerns headers, which the exchange sends.
    assert set(KEYS) - ruled == between_only | others | {"stream_only", "protocols"}


def test_editing_the_switch_that_stops_thinking_changes_no_other_request():
    profile = {"forced_call_switches": ["thinking"]}
    for _ in range(2):
        made = conversion.convert_request(everything("chat"), "chat", "chat", profile=profile)
        assert made.body["thinking"] == {"type": "disabled"}
        made.body["thinking"]["type"] = "enabled"
