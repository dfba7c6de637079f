"""Which offers of a web search cross, and what is sent back in later requests."""

import json

import pytest

from deltawire import Unsupported, convert_request
from deltawire._engine.conversion import fit_request
from tests.support import searches as s
from tests.support.gemini import ALL_PROTOCOLS
from tests.support.servers.google_rules import objections

SEARCHING = {"web_search": True}
FUNCTION = {"type": "function", "name": "now", "parameters": {"type": "object"}, "strict": False}
EVERYTHING = ("hosted_tool", "constraint", "unknown_field")


def convert(body, source, target, profile=None, **options):
    return convert_request(body, source, target, model="m", profile=profile, **options)


def codes(conversion):
    return {(loss.path, loss.code) for loss in conversion.losses}


def test_claude_codes_search_goes_to_responses_and_asks_for_the_sources():
    body = s.offer("messages", max_uses=8, allowed_domains=["a.org"])
    sent = convert(body | {"tool_choice": {"type": "auto"}}, "messages", "responses").body
    assert sent["tools"] == [{"type": "web_search", "filters": {"allowed_domains": ["a.org"]}}]
    assert (sent["tool_choice"], sent["max_tool_calls"]) == ("required", 8)
    assert "web_search_call.action.sources" in sent["include"]


def test_claude_codes_search_goes_to_gemini_and_reports_what_has_no_place():
    conversion = convert(s.offer("messages", max_uses=8), "messages", "gemini")
    assert conversion.body["tools"] == [{"googleSearch": {}}]
    assert not objections(conversion.body, "gemini-3.5-flash")
    assert ("tools[0].max_uses", "hint_dropped") in codes(conversion)


def test_a_location_crosses():
    place = {"type": "approximate", "approximate": {"city": "Oslo"}}
    sent = convert(s.offer("chat", user_location=place), "chat", "messages").body
    assert sent["tools"][0]["user_location"] == {"type": "approximate", "city": "Oslo"}
    back = convert(sent, "messages", "chat", SEARCHING).body
    assert back["web_search_options"] == {"user_location": place}


@pytest.mark.parametrize(
    ("source", "settings", "kept"),
    [
        ("messages", {"allowed_domains": ["a.org"]}, {"responses"}),
        ("messages", {"allowed_domains": ["a.org/blog"]}, set()),
        ("messages", {"blocked_domains": ["a.org"]}, set()),
        ("responses", {"filters": {"allowed_domains": ["a.org"]}}, {"messages"}),
        ("responses", {"filters": {"new_limit": ["a.org"]}}, set()),
        ("responses", {"external_web_access": False}, set()),
        ("gemini", {"exclude_domains": ["a.org"]}, {"messages"}),
        ("gemini", {"timeRangeFilter": {"startTime": "2026"}}, set()),
    ],
)
def test_a_limit_is_kept_or_refused_whatever_is_allowed(source, settings, kept):
    for target in set(ALL_PROTOCOLS) - {source}:
        arguments = s.offer(source, **settings), source, target, SEARCHING
        if target in kept:
            assert "a.org" in json.dumps(convert(*arguments).body["tools"])
            continue
        with pytest.raises(Unsupported) as caught:
            convert(*arguments, allow=EVERYTHING)
        assert not caught.value.allowable


@pytest.mark.parametrize("source", ["messages", "gemini"])
@pytest.mark.parametrize(
    ("target", "profile"),
    [("chat", None), ("chat", "openai"), ("responses", "vllm"), ("responses", "ollama")],
)
def test_a_server_that_does_not_search_is_never_asked(source, target, profile):
    with pytest.raises(Unsupported, match=r"the server (does not|is not known to) search"):
        convert(s.offer(source), source, target, profile, allow=EVERYTHING)


@pytest.mark.parametrize(
    ("source", "choice"),
    [
        ("messages", {"type": "tool", "name": "web_search"}),
        ("messages", {"type": "any"}),
        ("responses", {"type": "web_search"}),
        ("responses", "required"),
    ],
)
def test_a_forced_search_crosses(source, choice):
    sent = convert(s.offer(source) | {"tool_choice": choice}, source, "gemini").body
    assert (sent["tools"], sent.get("toolConfig")) == ([{"googleSearch": {}}], None)


def test_a_search_that_the_choice_forbids_is_not_sent():
    body = s.offer("messages") | {"tool_choice": {"type": "none"}}
    assert "tools" not in convert(body, "messages", "responses", "openai").body


@pytest.mark.parametrize(
    ("profile", "is_live", "is_sent"),
    [("anthropic", True, True), ("anthropic", False, False), ("compatible", True, False)],
)
def test_a_search_beside_functions_needs_a_known_server_and_live_access(profile, is_live, is_sent):
    body = s.offer("responses", external_web_access=is_live)
    body["tools"].append(FUNCTION)
    conversion = convert(body, "responses", "messages", profile)
    assert (s.TOOLS["messages"] in conversion.body["tools"]) == is_sent
    assert (("tools[0]", "hosted_tool") in codes(conversion)) != is_sent


def continued(client, upstream, stream):
    """The client's next request, with what it was shown of this stream."""
    body = s.offer(client)
    reply = convert(body, client, upstream, SEARCHING).response(stream).body
    later = {"role": "user", "content": "And then?"}
    if client == "responses":
        body["input"] += [*reply["output"], later]
    elif client == "gemini":
        body["contents"] += reply["candidates"][0]["content"], {"parts": [{"text": "And then?"}]}
    elif client == "chat":
        body["messages"] += reply["choices"][0]["message"], later
    else:
        body["messages"] += {"role": "assistant", "content": reply["content"]}, later
    return body


@pytest.mark.parametrize("stream", [s.searched, s.guessed])
@pytest.mark.parametrize("upstream", ["responses", "gemini"])
@pytest.mark.parametrize("profile", [None, "anthropic"])
def test_what_was_written_for_a_client_goes_to_anthropic_as_text(upstream, stream, profile):
    body = continued("messages", upstream, stream(upstream))
    conversion = convert(body, "messages", "messages", profile)
    blocks = conversion.body["messages"][1]["content"]
    assert {block["type"] for block in blocks} == {"text"}
    assert (s.URL in json.dumps(blocks)) == (stream is s.searched)
    assert "content_as_text" in [loss.code for loss in conversion.losses]
    # A tool loop's request takes this other way.
    assert fit_request(body, "messages", "m", profile, ()).body == conversion.body


def test_what_was_written_for_a_client_goes_to_openai_as_text():
    body = continued("responses", "gemini", s.searched("gemini"))
    items = convert(body, "responses", "responses").body["input"]
    assert {item.get("type", "message") for item in items} == {"message"}


@pytest.mark.parametrize("client", ["responses", "chat", "gemini"])
def test_anthropics_own_results_return_to_it_alone(client):
    body = continued(client, "messages", s.searched("messages"))
    blocks = convert(body, client, "messages", "anthropic").body["messages"][1]["content"]
    own = [block for block in blocks if block["type"] != "text"]
    assert own == [s.CALL | {"input": {"query": s.QUERY}}, s.RESULT]
    other = convert(body, client, "messages", "anthropic", issuer="another")
    assert b"Y2lwaGVy" not in other.content
