"""Breakpoints carry over where the target has them, and conversations are cached unasked."""

import pytest

from tests.support import bodies as b
from tests.support.agent_clients import claude_code

MARK = {"type": "ephemeral"}
EXPLICIT = {"prompt_cache_breakpoint": {"mode": "explicit"}}
TALK = b.user("a"), b.assistant("b"), b.user("c")
each_source = pytest.mark.parametrize("source", ["chat", "responses"])


def marked(body, field="cache_control"):
    return [(o.get("text") or o.get("type"), o[field]) for o in b.objects(body) if field in o]


@each_source
def test_only_a_conversation_is_cached_unasked(source):
    def written(*items, profile=None, **fields):
        return b.convert(
            b.request(source, *items, **fields), source, "messages", profile=profile
        ).body

    assert marked(written()) == []
    assert written(*TALK)["cache_control"] == written(prompt_cache_key="k")["cache_control"] == MARK
    assert marked(written(*TALK, profile="compatible")) == [("c", MARK)]
    assert marked(written(*TALK, profile={"auto_cache": "none"})) == []
    assert marked(written(*TALK, prompt_cache_options={"mode": "explicit"})) == []


@each_source
def test_the_latest_four_breakpoints_are_kept(source):
    body = b.request(source, b.user([b.text(source, word) | EXPLICIT for word in "abcde"]))
    for target in {"chat", "responses", "messages"} - {source}:
        conversion = b.convert(body, source, target)
        field = "cache_control" if target == "messages" else "prompt_cache_breakpoint"
        assert [text for text, _ in marked(conversion.body, field)] == [*"bcde"]
        assert [code for code, _ in b.losses(conversion)] == ["cache_breakpoint"]


def test_tools_results_and_lifetimes_keep_their_order():
    long = {"cache_control": MARK | {"ttl": "1h"}}
    result = b.result("chat", content=[b.text("chat", "r") | long])
    system = {"role": "system", "content": "s", "cache_control": MARK}
    body = b.request(
        "chat", system, b.user("a"), b.call("chat"), result, tools=[b.tool("chat") | long]
    )
    conversion = b.convert(body, "chat", "messages")
    assert conversion.body["tools"][0]["cache_control"] == long["cache_control"]
    assert marked([conversion.body["system"], conversion.body["messages"]]) == [
        ("s", MARK),
        ("tool_result", MARK),
    ]
    assert [loss.detail for loss in conversion.losses] == ["its lifetime is now 5m"]


def test_anthropics_breakpoints_reach_only_servers_known_to_take_them():
    def count(field, profile):
        conversion = b.convert(
            claude_code(True), "messages", "chat", fits_sdk=False, profile=profile
        )
        return len(marked(conversion.body, field))

    assert count("prompt_cache_breakpoint", None) == count("cache_control", "compatible") == 0
    assert count("cache_control", "openrouter") == 3
    assert count("prompt_cache_breakpoint", {"cache_field": "prompt_cache_breakpoint"}) == 3
