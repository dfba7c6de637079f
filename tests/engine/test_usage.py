"""`Usage`: cache writes by lifetime, counts of web searches, and sums."""

import copy
import json
import pickle

import pytest

import deltawire
from deltawire import Limits, Usage
from deltawire._exchange.relays.skimming import tap_whole
from tests import support
from tests.support import block, chat, chunk, decode, item, messages, responses, sse, text_block

SPLIT = {"ephemeral_5m_input_tokens": 30, "ephemeral_1h_input_tokens": 70}
WRITTEN = {"input_tokens": 5, "cache_creation_input_tokens": 100, "cache_creation": SPLIT}
CHAT = {"prompt_tokens": 105, "completion_tokens": 7, "cache_creation_input_tokens": 100}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "s", "content": []}
FAILED = FOUND | {"content": {"type": "web_search_tool_result_error", "error_code": "unavailable"}}


def counted_chat(**usage):
    return chat(chunk({"content": "Hi"}, usage=CHAT | usage))


def searching_messages(*results, **usage):
    blocks = [event for index, result in enumerate(results) for event in block(index, result)]
    return messages(*blocks, usage={"input_tokens": 5, **usage})


def searching_responses(*actions, state="completed", **final):
    events = []
    for index, action in enumerate(actions):
        call = {"type": "web_search_call", "id": f"ws_{index}", "status": state}
        events += item(index, call | {"action": {"type": action}}, status="in_progress")
    return responses(*events, **final)


def grounded(*lists):
    def grounding(queries, **fields):
        content = {"parts": [{"text": "Hi"}]}
        entry = {"content": content, "groundingMetadata": {"webSearchQueries": queries}, **fields}
        return {"candidates": [entry], "usageMetadata": {"promptTokenCount": 5}}

    return sse(*map(grounding, lists[:-1]), grounding(lists[-1], finishReason="STOP"))


XAI = {"input_tokens": 5, "server_side_tool_usage_details": {"web_search_calls": 3}}
SEARCHES = [
    ("messages", searching_messages(FOUND, server_tool_use={"web_search_requests": 3}), 3),
    ("messages", searching_messages(FOUND, FAILED, FOUND), 2),
    ("messages", searching_messages(FOUND, server_tool_use={"web_search_requests": 0}), 1),
    ("messages", searching_messages(FAILED), None),
    ("responses", searching_responses("search", "open_page", "find_in_page", "search"), 2),
    ("responses", searching_responses("search", state="failed"), None),
    ("responses", searching_responses("search", tool_usage={"web_search": {"num_requests": 2}}), 2),
    ("responses", searching_responses(tool_usage={"web_search": {"num_requests": 0}}), None),
    ("responses", searching_responses("search", usage=XAI), 3),
    ("chat", counted_chat(server_tool_use_details={"web_search_requests": 2}), 2),
    ("chat", counted_chat(prompt_tokens_details={"web_search_requests": 2}), 2),
    ("chat", counted_chat(num_search_queries=4), 4),
    ("chat", counted_chat(), None),
    ("gemini", grounded(["a", ""], ["a", "b"], ["c"]), 3),
    ("gemini", grounded([""]), None),
]
LIFETIMES = [
    ("messages", messages(*text_block(0, "Hi"), usage=WRITTEN)),
    ("chat", counted_chat(cache_creation=SPLIT)),
    ("chat", counted_chat(prompt_tokens_details={"cache_creation_token_details": SPLIT})),
]


def usages(protocol, stream):
    """Yield a reply's usage by each way of reading it: streamed or whole, translated or not."""
    for options in ({}, {"keep_text": False}, {"shape_cache": False}):
        yield decode(protocol, support.frames(stream), **options)[1].usage
    whole = deltawire.translate_response(stream, protocol, protocol).content
    yield decode(protocol, whole)[1].usage
    for target in (*support.PROTOCOLS, "gemini"):
        yield deltawire.summarize(support.translate(protocol, target, stream)[1]).usage
        yield deltawire.summarize(deltawire.translate_response(whole, protocol, target)).usage


@pytest.mark.parametrize(("protocol", "stream", "count"), SEARCHES, ids=range(len(SEARCHES)))
def test_web_searches_are_counted_however_a_reply_is_read(protocol, stream, count):
    assert {usage.web_searches for usage in usages(protocol, stream)} == {count}


@pytest.mark.parametrize(
    ("protocol", "stream"),
    [("messages", searching_messages(FOUND)), ("responses", searching_responses("search"))],
    ids=["messages", "responses"],
)
def test_a_cut_stream_counts_the_searches_that_it_showed(protocol, stream):
    result = decode(protocol, support.frames(stream)[:3])[1]
    assert (result.state, result.usage.web_searches) == ("disconnected", 1)


@pytest.mark.parametrize(("protocol", "stream"), LIFETIMES, ids=range(len(LIFETIMES)))
def test_cache_writes_have_their_lifetimes_however_a_reply_is_read(protocol, stream):
    wanted = Usage(105, 7, None, 100, cache_write_5m_tokens=30, cache_write_1h_tokens=70)
    assert set(usages(protocol, stream)) == {wanted}


def test_a_reply_that_wrote_and_searched_nothing_has_none_of_those_counts():
    zeros = {"cache_creation_input_tokens": 0, "cache_creation": dict.fromkeys(SPLIT, 0)}
    stream = searching_messages(server_tool_use={"web_search_requests": 0}, **zeros)
    assert decode("messages", stream)[1].usage == Usage(5, 7, None, 0)


def whole_message(**usage):
    content = [{"type": "text", "text": "Hi " * 1000}]
    message = {"type": "message", "content": content, "stop_reason": "end_turn", "usage": usage}
    return json.dumps(message).encode()


@pytest.mark.parametrize("limits", [None, Limits(max_frame_bytes=1000, max_stream_bytes=1000)])
def test_a_summary_adds_the_lifetimes_of_iterations_even_past_a_limit(limits):
    usage = WRITTEN | {"output_tokens": 7}
    searches = {"web_search_requests": 2}
    body = whole_message(**usage, server_tool_use=searches, iterations=[usage, usage])
    result = tap_whole("messages", body, limits)
    assert ("past_limit" in result.quirks) == bool(limits)
    assert deltawire.summarize(result).usage == Usage(
        210, 14, 0, 200, cache_write_5m_tokens=60, cache_write_1h_tokens=140, web_searches=2
    )


def test_a_sum_adds_the_counts_that_are_known():
    first = Usage(10, 2, 4, None, None, {"input_tokens": 10}, cache_write_1h_tokens=3)
    second = Usage(5, None, 0, None, 1, web_searches=1)
    total = Usage(15, 2, 4, None, 1, cache_write_1h_tokens=3, web_searches=1)
    assert first + second == second + first == sum([first, second]) == total
    assert (first + second).native is sum([first]).native is None
    assert sum([], Usage()) == Usage()
    assert pickle.loads(pickle.dumps(total)) == copy.deepcopy(total) == total
    assert json.loads(json.dumps(total.as_dict()))["web_searches"] == 1


@pytest.mark.parametrize("other", [1, None, {"input_tokens": 1}])
def test_only_usages_can_be_added(other):
    with pytest.raises(TypeError):
        Usage(1) + other
    with pytest.raises(TypeError):
        other + Usage(1)
