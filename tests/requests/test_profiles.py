"""Built-in profiles, their choice by host, and what they do within one protocol."""

import contextlib
import copy
import random

import pytest

from deltawire._engine.conversion import fit_request
from deltawire._servers.profiles import SERVERS
from deltawire.gateway import Upstream
from deltawire.requests import (
    MalformedRequest,
    Profile,
    Unsupported,
    capability,
    convert_request,
    load_profile,
)
from tests.requests.features import EXAMPLES
from tests.support import PROTOCOLS
from tests.support import bodies as b
from tests.support.agent_clients import claude_code, codex

each_protocol = pytest.mark.parametrize("p", PROTOCOLS)


def fitted(body, p, **profile):
    """The tool loop's way and the gateway's must agree."""
    conversion = b.convert(body, p, p, profile=profile)
    assert fit_request(body, p, None, profile, ()).body == conversion.body
    return conversion


@pytest.mark.parametrize("name", SERVERS)
@pytest.mark.parametrize("target", PROTOCOLS)
def test_the_agents_need_no_allow(name, target):
    assert all(fact.source for fact in SERVERS[name].facts)
    requests = [("messages", claude_code(adaptive)) for adaptive in (True, False)]
    requests += [("responses", codex(model)) for model in ("default", "older", "unknown")]
    for source, body in requests:
        assert b.convert(body, source, target, fits_sdk=False, profile=name).body[
            "tools" if source != target else "model"
        ]


def test_a_lone_web_search_stays_refused():
    body = b.request("responses", tools=[{"type": "web_search"}])
    assert not b.refusal(body, "responses", "chat", profile="vllm").allowable
    own = {"rejected_tools": ["web_search"]}
    assert not b.refusal(body, "responses", "responses", profile=own).allowable


@pytest.mark.parametrize(
    ("url", "endpoint", "name"),
    [
        ("https://api.groq.com", "https://api.groq.com/openai/v1", "groq"),
        ("https://a.openai.azure.com/openai/", "https://a.openai.azure.com/openai/v1", "azure"),
        ("https://api.deepseek.com/beta", "https://api.deepseek.com/beta", "deepseek"),
        ("https://api.groq.com.example", "https://api.groq.com.example/v1", "compatible"),
    ],
)
def test_an_upstream_knows_its_host(url, endpoint, name):
    upstream = Upstream(url, "chat")
    assert upstream.endpoint == endpoint + "/chat/completions"
    assert (upstream.profile, upstream.has_profile) == (
        load_profile(name).for_protocol("chat"),
        False,
    )
    assert Upstream(url, "chat", profile=name).has_profile


def test_a_file_extends_a_built_in_profile(tmp_path):
    (file := tmp_path / "p.toml").write_text('extends = "deepseek"\nfiles = true')
    profile = load_profile(file).for_protocol("chat")
    assert (profile.files, profile.max_tokens_field) == (True, "max_tokens")
    for bad in ("deepsek", {"extends": "deepsek"}):
        with pytest.raises(ValueError, match="deepseek"):
            convert_request(b.request("chat"), "chat", "chat", profile=bad)


@each_protocol
def test_default_keys_change_nothing_within_a_protocol(p):
    body = {"messages": claude_code(True), "responses": codex("default")}.get(p) or b.request(
        p, max_tokens=5
    )
    assert b.convert(body, p, p, profile=Profile(), strict=True).body == body


@each_protocol
@pytest.mark.parametrize("source", PROTOCOLS)
def test_a_ceiling_and_a_text_only_model_are_mended(source, p):
    body = b.request(source, b.user([b.text(source, "a"), b.IMAGE[source]]))
    profile = {"max_output_tokens": 100, "images": False}
    conversion = b.convert(body, source, p, profile=profile)
    assert conversion.body[b.LIMIT.get(p, "max_tokens")] == 100
    assert b.PNG not in str(conversion.body) and "[image omitted]" in str(conversion.body)
    assert b.codes(conversion) == {"limit_changed", "media"}
    assert b.refusal(body, source, p, profile=profile, strict=True)


@each_protocol
def test_a_later_instruction_moves_and_other_fields_stay(p):
    body = b.request(p, b.user("a") | {"mine": 1}, {"role": "system", "content": "b"}, own={"x": 1})
    conversion = fitted(body, p, mid_conversation_system=False)
    key = "input" if p == "responses" else "messages"
    assert conversion.body == body | {key: [body[key][0], b.user("<system>\nb\n</system>")]}
    assert b.codes(conversion) == {"instruction_role"}


@each_protocol
def test_unsigned_reasoning_can_be_left_out(p):
    body = b.request(p, b.user("a"), b.carrier(p, "", "Hm."), b.assistant("b"), b.user("c"))
    assert "Hm." not in str(fit_request(body, p, None, {"reasoning_replay": False}, ()).body)


def test_chat_fields_are_renamed_added_and_replayed():
    body = b.request("chat", b.user("a"), b.call("chat"), b.result("chat"), seed=1, x={"a": 1})
    written = fitted(
        body,
        "chat",
        max_tokens_field="max_tokens",
        reasoning_replay=True,
        renamed_fields={"seed": "random_seed"},
        extra_fields={"x": {"a": 2, "b": 3}},
    ).body
    assert (written["max_tokens"], written["random_seed"], written["x"]) == (
        4096,
        1,
        {"a": 1, "b": 3},
    )
    assert written["messages"][1]["reasoning_content"] == ""
    assert not {"seed", "max_completion_tokens"} & set(written)


def test_the_thinking_mode_changes_within_messages():
    written = fitted(claude_code(False), "messages", thinking="adaptive").body
    assert written["thinking"] == {"type": "adaptive", "display": "omitted"}
    written = fitted(
        claude_code(True), "messages", thinking="budget", thinking_budgets={"high": 4000}
    ).body
    assert written["thinking"]["budget_tokens"] == 4000 and "output_config" not in written
    assert (
        fitted(claude_code(False), "messages", max_output_tokens=8000).body["thinking"][
            "budget_tokens"
        ]
        == 4000
    )
    assert not {"thinking", "context_management"} & set(
        fitted(claude_code(True), "messages", thinking="none").body
    )


def test_a_forced_tool_is_sent_alone_or_refused():
    tools = [b.tool("messages", name) for name in "fg"]
    body = b.request("messages", tools=tools, tool_choice={"type": "tool", "name": "g"})
    written = b.convert(body, "messages", "chat", profile="llama.cpp").body
    assert ([t["name"] for t in b.definitions(written)], written["tool_choice"]) == (
        ["g"],
        "required",
    )
    assert b.causes(body, "messages", "chat", profile="ollama") == [("constraint", "tool_choice")]
    written = b.convert(body, "messages", "chat", fits_sdk=False, profile="deepseek").body
    assert written["thinking"] == {"type": "disabled"}


@each_protocol
@pytest.mark.slow
def test_a_damaged_body_raises_only_our_own_errors(p):
    rng = random.Random(p)
    bodies = [examples[p] for examples in EXAMPLES.values() if p in examples]
    bodies += {"messages": [claude_code(True)] * 20, "responses": [codex("older")] * 20}.get(p, [])
    picky = {"images": False, "thinking": "budget", "max_output_tokens": 2000}
    picky |= {"rejected_keywords": ["type"], "thinking_budgets": {"high": 4000}, "id_max_length": 9}
    for _ in range(400):
        body = copy.deepcopy(rng.choice(bodies))
        holder = rng.choice([found for found in b.objects(body) if found])
        holder[rng.choice([*holder])] = rng.choice([None, 7, "", "x", [], [7], [{}], {}, {"a": []}])
        profile = {"extends": rng.choice([*SERVERS]), **rng.choice([{}, picky])}
        with contextlib.suppress(MalformedRequest, Unsupported):
            b.convert(body, p, rng.choice([p, *PROTOCOLS]), fits_sdk=False, profile=profile)


def test_a_capability_follows_the_profile():
    assert capability("inline_pdf", "messages", "chat", profile="deepseek") == "lossy"
    assert capability("tool_choice", "messages", "chat", profile="ollama") == "unsupported"
    assert capability("cache_breakpoint", "messages", "chat", profile="openrouter") == "kept"
