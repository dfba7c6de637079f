"""What each protocol's client is shown of a search, streamed and whole."""

import json
import os
import re
from contextlib import suppress
from itertools import permutations
from pathlib import Path

import pytest
from anthropic.types import Message
from google.genai.types import GenerateContentResponse
from openai.types.chat import ChatCompletion
from openai.types.responses import ResponseFunctionWebSearch

from deltawire import MalformedRequest, Redact, Unsupported, convert_request, translate_response
from tests.support import decode, frames
from tests.support import searches as s
from tests.support.gemini import ALL_PROTOCOLS, chunk
from tests.support.gemini import stream as gemini_stream

DIRECTIONS = pytest.mark.parametrize(("client", "upstream"), list(permutations(ALL_PROTOCOLS, 2)))
WAYS = pytest.mark.parametrize("way", ["streamed", "whole"])
CORPUS = os.environ.get("DELTAWIRE_CORPUS")


def convert(client, upstream, body=None, profile=None):
    profile = {"web_search": True} if profile is None else profile
    return convert_request(body or s.offer(client), client, upstream, model="m", profile=profile)


def shown(conversion, stream, way, **options):
    """The client's whole response, or what its stream adds up to."""
    if way == "whole":
        whole = translate_response(stream, conversion.target, conversion.target).content
        return conversion.response(whole, **options).body
    translator = conversion.translator(**options)
    written = b"".join(map(translator.feed, frames(stream))) + translator.close()
    return translate_response(written, conversion.source, conversion.source).body


def findings(client, body):
    """The text, each source's URL and title, and each cited span, as an SDK reads them."""
    if client == "messages":
        blocks = Message.model_validate(body).content
        results = [r for b in blocks if b.type == "web_search_tool_result" for r in b.content]
        text = "".join(block.text for block in blocks if block.type == "text")
        return text, [(result.url, result.title) for result in results], [s.CLAIM]
    if client == "gemini":
        response = GenerateContentResponse.model_validate_json(json.dumps(body))
        work, data = response.candidates[0].grounding_metadata, response.text.encode()
        spans = [data[x.segment.start_index : x.segment.end_index] for x in work.grounding_supports]
        pages = [(chunk.web.uri, chunk.web.title) for chunk in work.grounding_chunks]
        return response.text, pages, [span.decode() for span in spans]
    if client == "chat":
        message = ChatCompletion.model_validate(body).choices[0].message
        texts = [(message.content, [vars(each.url_citation) for each in message.annotations])]
    else:
        (call,) = [item for item in body["output"] if item["type"] == "web_search_call"]
        assert [item["type"] for item in body["output"]].count("message") == 1
        assert ResponseFunctionWebSearch.model_validate(call).action.sources[0].url == s.URL
        texts = [
            (c["text"], c["annotations"]) for i in body["output"] for c in i.get("content", ())
        ]
    cited = [(text, citation) for text, citations in texts for citation in citations]
    return (
        "".join(text for text, _ in texts),
        [(citation["url"].partition("?")[0], citation["title"]) for _, citation in cited],
        [text[citation["start_index"] : citation["end_index"]] for text, citation in cited],
    )


def is_failed_search(client, body):
    if client == "messages":
        call, result = Message.model_validate(body).content
        return (result.tool_use_id, result.content.error_code) == (call.id, "unavailable")
    if client == "responses":
        return [(i["type"], i["status"]) for i in body["output"]] == [("web_search_call", "failed")]
    return "web search" in body["error"]["message"]


@WAYS
@DIRECTIONS
def test_the_client_gets_the_answer_with_its_sources(client, upstream, way):
    body = shown(convert(client, upstream), s.searched(upstream), way)
    assert findings(client, body) == (s.ANSWER, [(s.URL, s.TITLE)], [s.CLAIM])
    if client == "messages":
        assert body["usage"]["server_tool_use"]["web_search_requests"] == 1


@WAYS
@DIRECTIONS
def test_a_guess_is_never_shown(client, upstream, way):
    can_fail = upstream in ("messages", "responses")
    for stream in (s.guessed(upstream), *([s.failed(upstream)] if can_fail else ())):
        conversion = convert(client, upstream)
        assert is_failed_search(client, shown(conversion, stream, way))
        translator = conversion.translator()
        assert b"Everest" not in translator.feed(stream) + translator.close()
        assert "unsearched" in [loss.code for loss in translator.losses]


@DIRECTIONS
def test_no_cut_looks_like_success(client, upstream):
    pieces = frames(s.searched(upstream))
    for count in range(len(pieces)):
        translator = convert(client, upstream).translator()
        written = translator.feed(b"".join(pieces[:count])) + translator.close()
        assert (decode(client, written)[1].state == "completed") == (
            translator.state == "completed"
        )


def test_the_answer_flows_as_soon_as_a_search_has_succeeded():
    translator = convert("messages", "responses").translator()
    assert b"Mount Columbia" in translator.feed(b"".join(frames(s.searched("responses"))[:-1]))


@WAYS
def test_a_later_answer_needs_no_search_of_its_own(way):
    body = s.offer("messages")
    body["messages"] += {"role": "assistant", "content": "a"}, {"role": "user", "content": "b"}
    reply = shown(convert("messages", "gemini", body), s.guessed("gemini"), way)
    assert [block["text"] for block in reply["content"]] == [s.GUESS]


@WAYS
@pytest.mark.parametrize(
    ("url", "is_kept"),
    [("https://www.a.org/x", True), ("https://nota.org/", False), ("https://a.org@b.org/", False)],
)
def test_an_unknown_server_is_held_to_the_allowed_domains(url, is_kept, way):
    body = s.offer("messages", allowed_domains=["A.org"])
    conversion = convert("messages", "responses", body, "compatible")
    reply = shown(conversion, s.searched("responses", url), way)
    assert (url in json.dumps(reply), "Columbia" in json.dumps(reply)) == (is_kept, is_kept)


@WAYS
@DIRECTIONS
def test_filters_see_the_sources_and_the_queries(client, upstream, way):
    filters = [Redact("Berg|Columbia", "***")]
    body = shown(convert(client, upstream), s.searched(upstream), way, filters=filters)
    # A changed text loses its citations, which are all that shows a search in Chat.
    assert is_failed_search(client, body) if upstream == "chat" else "Mount ***" in json.dumps(body)
    assert not re.search("Berg|Columbia", json.dumps(body))


def mutations(value):
    """Each copy of some JSON in which one value has become null, a number, a list or an object."""
    yield from (None, -7, [[]], {"type": {}})
    if isinstance(value, dict):
        for key in value:
            yield from (value | {key: changed} for changed in mutations(value[key]))
    elif isinstance(value, list):
        for at, entry in enumerate(value):
            yield from ([*value[:at], changed, *value[at + 1 :]] for changed in mutations(entry))


@DIRECTIONS
def test_a_value_of_the_wrong_type_raises_nothing_but_a_clear_error(client, upstream):
    conversion = convert(client, upstream)
    for reply in mutations(translate_response(s.searched(upstream), upstream, upstream).body):
        content, translator = json.dumps(reply).encode(), conversion.translator()
        translator.feed(content), translator.close()
        assert (conversion.response(content).error is None) == (translator.error is None)
    settings = {"user_location": {"city": "a"}, "filters": {"allowed_domains": ["a"]}}
    for setting in (*settings.items(), ("blocked_domains", ["a"]), ("excludeDomains", ["a"])):
        for body in mutations(s.offer(client, **dict([setting]))):
            with suppress(MalformedRequest, Unsupported):
                convert(client, upstream, body)


def recorded():
    """Each recorded stream with a search, under its protocol."""
    signs = {
        "responses": b'"type":"web_search_call"',
        "gemini": b"webSearchQueries",
        "messages": b"web_search_tool_result",
    }
    paths = sorted(Path(CORPUS).glob("**/streams/*/*.sse")) if CORPUS else ()
    return [
        pytest.param(path.parent.name, path, id=path.name)
        for path in paths
        if signs.get(path.parent.name, b"\0") in path.read_bytes()
    ]


@pytest.mark.parametrize(("upstream", "path"), recorded())
def test_a_recorded_search_reaches_every_client(upstream, path):
    stream = path.read_bytes()
    result = decode(upstream, stream)[1]
    cited = {entry["url"].partition("?")[0] for part in result.parts for entry in part.annotations}
    for client in set(ALL_PROTOCOLS) - {upstream}:
        for way in ("streamed", "whole"):
            body = shown(convert(client, upstream), stream, way)
            assert decode(client, json.dumps(body).encode())[1].text == result.text
            assert all(json.dumps(url)[1:-1] in json.dumps(body) for url in cited)


@WAYS
@pytest.mark.parametrize("client", ["messages", "responses", "chat"])
def test_geminis_sources_are_joined_across_its_chunks(client, way):
    """Each chunk lists only its new sources, and a support counts them from the first chunk on."""
    pages = [{"web": {"uri": f"https://{name}.example/", "title": name}} for name in "ab"]
    support = {"segment": {"startIndex": 4, "endIndex": 7}, "groundingChunkIndices": [1]}
    first = {"webSearchQueries": ["q"], "groundingChunks": pages[:1]}
    last = {"webSearchQueries": ["q"], "groundingChunks": pages[1:], "groundingSupports": [support]}
    body = gemini_stream(
        chunk("one ", groundingMetadata=first), chunk("two", finish="STOP", groundingMetadata=last)
    )
    written = json.dumps(shown(convert(client, "gemini"), body, way))
    assert "https://b.example/" in written
    assert client == "chat" or "https://a.example/" in written
    assert client == "messages" or '"start_index": 4' in written
