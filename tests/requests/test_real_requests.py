import json

import pytest

from deltawire.requests import Unsupported
from tests.support import CORPUS, PROTOCOLS, label, needs_corpus
from tests.support import bodies as b
from tests.support.agent_clients import claude_code, codex
from tests.support.request_types import assert_fits_sdk

EXCHANGES = [pytest.param(p, id=label(p)) for p in sorted(CORPUS.glob("exchanges/*/*.json"))]


@pytest.mark.parametrize("target", ["chat", "responses"])
@pytest.mark.parametrize("adaptive", [True, False])
def test_claude_code_converts_under_the_defaults(target, adaptive):
    conversion = b.convert(claude_code(adaptive), "messages", target)
    assert [id_ for id_, _ in b.results(conversion.body)] == ["t1", "t2"]
    assert [tool["name"] for tool in b.definitions(conversion.body)] == ["Bash", "Fetch"]
    assert {
        ("cache_breakpoint", "system[1].cache_control"),
        ("hint_dropped", "context_management"),
        ("hint_dropped", "metadata.user_id"),
        ("tool_list_changed", "tools[1].defer_loading"),
    } <= set(b.losses(conversion))


@pytest.mark.parametrize("target", ["chat", "messages"])
@pytest.mark.parametrize(("model", "tools"), [("default", 2), ("older", 3), ("unknown", 2)])
def test_codex_needs_only_hosted_search_allowed(target, model, tools):
    body, allow = codex(model), []
    if model != "default":
        assert b.causes(body, "responses", target) == [("hosted_tool", f"tools[{tools}]")]
        allow = ["hosted_tool"]
    conversion = b.convert(body, "responses", target, allow=allow)
    assert len(conversion.body["tools"]) == tools
    [call] = [item for item in b.objects(b.turns(conversion.body)) if "name" in item]
    assert call["name"] == b.definitions(conversion.body)[0]["name"]
    assert ("unknown_field", "client_metadata") in b.losses(conversion)


@pytest.mark.parametrize("change", [{"temperature": 1}, {"messages": [{"role": "user"}]}])
def test_the_sdk_check_can_fail(change):
    with pytest.raises(AssertionError):
        assert_fits_sdk(b.request("messages") | change, "messages")


def spoken_texts(body):
    """What people and tools said, leaving out reasoning and the hosted tools' own records."""
    for item in b.turns(body) if isinstance(b.turns(body), list) else [b.user(body["input"])]:
        content = item.get("content") if "role" in item else item.get("output")
        for part in content if isinstance(content, list) else [content]:
            words = part.get("text", part.get("content")) if isinstance(part, dict) else part
            if isinstance(words, str) and words.strip():
                yield words


@needs_corpus
@pytest.mark.parametrize("path", EXCHANGES or [None])
def test_recorded_requests_convert_or_are_refused_with_a_reason(path):
    source = path.parent.name
    for turn in json.loads(path.read_bytes())["turns"]:
        body = turn["request"]
        assert b.convert(body, source, source, strict=True).body == body
        for target in set(PROTOCOLS) - {source}:
            try:
                written = json.dumps(b.convert(body, source, target).body)
            except Unsupported as error:
                assert all(cause.path.split("[")[0].split(".")[0] in body for cause in error.causes)
                if error.allowable:
                    b.convert(body, source, target, allow=error.codes)
                else:
                    assert "hosted_tool" in error.codes
            else:
                assert all(json.dumps(words)[1:-1] in written for words in spoken_texts(body))
