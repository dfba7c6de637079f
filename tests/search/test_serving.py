"""A web search through the gateway and `Transport`, with the vendors' SDKs as clients."""

import anthropic
import pytest
from google.genai import errors

from deltawire import Transport, Upstream, translate_response
from tests.support import frames
from tests.support import gemini as g
from tests.support import searches as s
from tests.support.harness import ask, gateway, model
from tests.support.loopback import Loopback, Reply, json_reply

# Claude Code's request for a search.
ERRAND = s.offer("messages", f"Perform a web search for the query: {s.QUERY}", max_uses=8)
ERRAND.pop("stream", None)


def replying(protocol, stream):
    if protocol != "gemini":
        return model(protocol, stream)
    whole = json_reply(translate_response(stream, protocol, protocol).body)
    return lambda request: Reply(frames(stream)) if "alt=sse" in request.path else whole


def both_ways(**options):
    """The message that Anthropic's SDK gets whole, and the one that it builds from a stream."""
    client = anthropic.Anthropic(api_key="k", max_retries=0, **options)
    with client, client.messages.stream(**ERRAND) as stream:
        return stream.get_final_message(), client.messages.create(**ERRAND)


def links(message):
    (call,) = [block for block in message.content if block.type == "server_tool_use"]
    (result,) = [block for block in message.content if block.type == "web_search_tool_result"]
    assert result.tool_use_id == call.id
    if not isinstance(result.content, list):
        assert len(message.content) == 2
        return result.content.error_code
    assert call.input == {"query": s.QUERY}
    return [(page.url, page.title) for page in result.content]


@pytest.mark.parametrize("local", ["chat", "responses", "messages"])
@pytest.mark.parametrize("upstream", ["responses", "gemini"])
def test_a_search_passes_over_a_local_server(local, upstream):
    reply = replying(upstream, s.searched(upstream))
    with Loopback(Reply()) as first, Loopback(reply, reply) as second:
        route = Upstream(first.url, local, profile="llama.cpp"), Upstream(second.url, upstream)
        with gateway(*route) as url:
            messages = both_ways(base_url=url)
    assert [*map(links, messages)] == [[(s.URL, s.TITLE)]] * 2
    assert not first.requests


@pytest.mark.parametrize("local", ["responses", "messages"])
def test_a_server_that_is_known_to_search_goes_before_an_unknown_one(local):
    reply = replying("responses", s.searched("responses"))
    with Loopback(Reply()) as first, Loopback(reply, reply) as second:
        route = Upstream(first.url, local), Upstream(second.url, "responses", profile="openai")
        transport = Transport(*route)
        messages = both_ways(http_client=anthropic.DefaultHttpxClient(transport=transport))
    assert [*map(links, messages)] == [[(s.URL, s.TITLE)]] * 2
    assert not first.requests


@pytest.mark.parametrize("upstream", ["responses", "gemini", "messages"])
@pytest.mark.parametrize(
    ("stream", "found"), [(s.searched, [(s.URL, s.TITLE)]), (s.guessed, "unavailable")]
)
def test_an_unknown_servers_reply_is_checked(upstream, stream, found):
    reply = replying(upstream, stream(upstream))
    with Loopback(reply, reply) as server, gateway((server, upstream)) as url:
        assert [*map(links, both_ways(base_url=url))] == [found] * 2


def test_a_search_beside_functions_is_given_up_if_the_server_rejects_it():
    message = "tools.1: 'web_search_20250305' is not supported for this model"
    error = {"type": "error", "error": {"type": "invalid_request_error", "message": message}}
    tools = [{"type": "web_search"}, {"type": "function", "name": "now", "strict": False}]
    with (
        Loopback(json_reply(error, 400), model("messages", s.guessed("messages"))) as server,
        gateway(Upstream(server.url, "messages", profile="anthropic")) as url,
    ):
        assert s.GUESS in ask(url, "responses", tools=tools).text
    assert [len(request.json["tools"]) for request in server.requests] == [2, 1]


def test_googles_sdk_gets_the_grounding_or_an_error_that_is_not_retried():
    replies = [model("responses", stream("responses")) for stream in (s.searched, s.guessed)]
    request = {"model": "m", "contents": s.QUERY, "config": {"tools": [{"google_search": {}}]}}
    with Loopback(*replies) as server:
        transport = Transport(Upstream(server.url, "responses"))
        with g.sdk(transport=transport) as client:
            (candidate,) = client.models.generate_content(**request).candidates
            with pytest.raises(errors.ClientError, match="without a web search"):
                client.models.generate_content(**request)
    assert candidate.grounding_metadata.grounding_chunks[0].web.uri == s.URL
