"""What proves a turn whole where no stop word does, and what a server can take back."""

import contextlib
import json

import httpx
import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletionChunk

import deltawire
from deltawire._exchange.relays.passthrough import Passthrough
from deltawire.tools import Toolbox
from tests import support
from tests.support import chunk, decode, fragment, harness, messages, sse, text_block, tool_block
from tests.support import endings as table

DONE = b"[DONE]"
TEXT, CALL = chunk({"content": "The total is 12"}), fragment('{"a":1}', 0, "c", "f")
COUNTED = chunk(usage={"completion_tokens": 4})
RUNNING = TEXT | {"usage": {"completion_tokens": 4}}
VENDOR_ERROR = {"base_resp": {"status_code": 1008, "status_msg": "insufficient balance"}}
WITHOUT_STOP = {
    "nothing": ([], "disconnected"),
    "text": ([TEXT], "disconnected"),
    "text, then usage": ([TEXT, COUNTED], "completed"),
    "usage, then text": ([TEXT, COUNTED, TEXT], "disconnected"),
    "a running usage": ([RUNNING] * 3, "disconnected"),
    "a usage of zero": ([TEXT, chunk(usage={"completion_tokens": 0})], "disconnected"),
    "a call": ([TEXT, CALL], "completed"),
    "a call, then text": ([CALL, TEXT], "disconnected"),
    "a call, then half of one": ([CALL, fragment('{"a', 1, "d", "f")], "disconnected"),
    "a vendor's error": ([TEXT, {"id": "c", "choices": None, **VENDOR_ERROR}], "failed"),
    "one after a call": ([CALL, VENDOR_ERROR], "failed"),
    "a flat one": ([TEXT, COUNTED, {"errCode": "E7", "errMsg": "engine died"}], "failed"),
    "a vendor's success": (
        [CALL | {"base_resp": {"status_code": 0, "status_msg": ""}}],
        "completed",
    ),
}


@pytest.mark.parametrize("shape_cache", [True, False])
@pytest.mark.parametrize(("frames", "state"), WITHOUT_STOP.values(), ids=WITHOUT_STOP)
def test_a_chat_stream_with_no_finish_reason(frames, state, shape_cache):
    result = decode("chat", sse(*frames, DONE), shape_cache=shape_cache)[1]
    assert result.state == state
    assert bool(result.tool_calls) == (state == "completed" and "call" in str(frames))
    if state == "disconnected":
        assert "states_stop_reason" in result.error.message


def unstated(protocol, is_streamed):
    """A text with no stop word and no count."""
    if protocol == "chat":
        body = {"choices": [{"message": {"content": "Half"}}]}
        data = sse(chunk({"content": "Half"}), DONE)
    elif protocol == "messages":
        body = {"type": "message", "content": [{"type": "text", "text": "Half"}]}
        data = messages(*text_block(0, "Half"), stop=None)
    else:
        body = {"output": [{"content": [{"type": "output_text", "text": "Half"}]}]}
        data = support.responses(status="done", **body)
    return data if is_streamed else json.dumps(body).encode()


@pytest.mark.parametrize("is_streamed", [True, False])
@pytest.mark.parametrize("upstream", support.PROTOCOLS)
def test_only_the_option_makes_a_reply_with_no_stop_whole(upstream, is_streamed):
    data = unstated(upstream, is_streamed)
    doubted = decode(upstream, data)[1]
    trusted = decode(upstream, data, states_stop_reason=False)[1]
    assert (doubted.state, doubted.text) == ("disconnected", "Half")
    assert (trusted.stop_reason, trusted.losses[0].code) == ("stop", "stop_reason_missing")

    server = httpx.MockTransport(lambda _: httpx.Response(200, content=data))
    for client in support.PROTOCOLS:
        for profile in (None, {"states_stop_reason": False}):
            target = deltawire.Upstream("http://up.test/v1", upstream, profile=profile)
            http = httpx.Client(transport=deltawire.Transport(target, transport=server))
            url, body = f"http://sdk.test/v1{support.PATHS[client]}", harness.question(client)
            try:
                is_success = http.post(url, json=body | {"stream": is_streamed}).is_success
            except httpx.ReadError:
                is_success = False
            assert is_success == bool(profile)


@pytest.mark.parametrize(("later", "stands"), [("Now I wi", True), ("\n", False), ("", False)])
def test_only_later_content_vouches_for_a_call_at_a_limit(later, stands):
    streams = {
        "chat": support.chat(CALL, chunk({"content": later}), finish="length"),
        "messages": messages(
            *tool_block(0, "c", "f", '{"a":1}'), *text_block(1, later), stop="max_tokens"
        ),
    }
    for protocol, data in streams.items():
        for keep_text in (True, False):
            assert bool(decode(protocol, data, keep_text=keep_text)[1].tool_calls) == stands
    assert untouched("messages", streams["messages"]).count(b'"content_block_stop"') == 1 + stands


def untouched(protocol, data, split=support.frames):
    """What a guard passes on of a stream that comes in the pieces that `split` makes."""
    kind = {"content-type": "text/event-stream"}
    server = httpx.MockTransport(lambda _: httpx.Response(200, headers=kind, content=split(data)))
    http = httpx.Client(transport=deltawire.Transport(transport=server))
    url, body = f"http://sdk.test/v1{support.PATHS[protocol]}", harness.question(protocol)
    return http.post(url, json=body | {"stream": True}).content


@pytest.mark.parametrize("aside", [{"token_ids": [1]}, {"provider_specific_fields": {"a": "b"}}])
def test_an_unknown_chat_field_is_no_content_after_a_call(aside):
    assert decode("chat", support.chat(CALL, chunk(aside), finish="length"))[1].tool_calls == []
    assert decode("chat", sse(CALL, chunk(aside), DONE))[1].stop_reason == "tool_calls"


@pytest.mark.parametrize("is_strict", [True, False])
@pytest.mark.parametrize("closing", ["earlier", "with the finish"])
def test_the_sdk_gets_no_valid_json_for_a_call_that_its_server_closed(closing, is_strict):
    opening = chunk({"role": "assistant"})
    first, last = fragment('{"a":1', 0, "c", "f", type="function"), fragment("}")
    if closing == "earlier":
        data = support.chat(opening, first, last, finish="length")
    else:
        data = sse(opening, first, chunk(last["choices"][0]["delta"], "length"), DONE)
    tools = [{"type": "function", "function": {"name": "f", "strict": is_strict}}]
    for shown in (untouched("chat", data), support.translate("chat", "chat", data)[0]):
        state = ChatCompletionStreamState(input_tools=tools)
        with contextlib.suppress(openai.LengthFinishReasonError):
            for frame in support.frames(shown)[:-1]:
                fields = json.loads(frame[len("data:") :]) | {"object": "chat.completion.chunk"}
                state.handle_chunk(ChatCompletionChunk.construct(**fields))
        choice = state.current_completion_snapshot.choices[0]
        assert choice.finish_reason == "length"
        if not is_strict:
            assert choice.message.tool_calls[0].function.arguments == '{"a":1} [cut]'


@pytest.mark.parametrize("cut", [0, 1])
@pytest.mark.parametrize(("sent", "shown"), [('{"a":1}', '{"a":1} [cut]'), ('{"a":', '{"a":')])
def test_a_cut_call_gets_its_mark_while_another_choice_goes_on(cut, sent, shown):
    def of(index, frame):
        return frame | {"choices": [frame["choices"][0] | {"index": index}]}

    ending = [of(cut, fragment(sent, 0, "c", "f")), of(cut, chunk({}, "length"))]
    others = [of(1 - cut, frame) for frame in (TEXT, TEXT, chunk({}, "stop"))]
    relay = Passthrough("chat")
    passed = [relay.feed(frame) for frame in support.frames(sse(*ending, *others, DONE))]
    result = decode("chat", b"".join(passed))[1]
    assert [call.raw_arguments for call in result.choice(cut).dropped_calls] == [shown]
    assert result.choice(cut).stop_reason == "length"
    assert result.choice(1 - cut).text == 2 * "The total is 12"
    # Only a call that needs its mark makes the other choice wait.
    assert bool(passed[2]) == (sent == shown)


def test_a_limit_drops_each_call_that_it_may_have_cut():
    first, second = fragment('{"a":', 0, "c", "f"), fragment('{"b":2}', 1, "d", "f")
    interleaved = support.chat(first, second, fragment("1}", 0), finish="length")
    repeated = support.chat(CALL, fragment('{"a":1}', 1, "c", "f"), finish="length")
    assert decode("chat", interleaved)[1].tool_calls == decode("chat", repeated)[1].tool_calls == []

    assembler = deltawire.ToolArgumentAssembler()
    for key in "ab":
        assembler.start(key, id=key, name="f")
        assembler.feed(key, '{"a":1}')
        assembler.finish(key)
    assembler.close("completed", cut=True)
    assert [call.id for call in assembler.calls] == ["a"]


def test_a_limit_cuts_a_native_call_too():
    shell = {"type": "local_shell_call", "id": "s", "call_id": "c", "status": "completed"}
    limit = {"incomplete_details": {"reason": "max_output_tokens"}}
    for final, closed in [({}, 1), ({"status": "incomplete", **limit}, 0)]:
        data = support.responses(*support.item(0, shell), output=[shell], **final)
        shown = support.translate("responses", "responses", data)[0]
        assert table.closed_calls("responses", shown) == closed


def test_a_response_that_echoes_its_limit_needs_no_request():
    data = support.responses(max_output_tokens=7)
    assert decode("responses", data)[1].stop_reason == "length"


def test_a_hidden_limit_changes_only_the_ending_of_a_stream_that_comes_at_once():
    call = {"type": "function_call", "id": "i", "call_id": "c", "name": "f", "arguments": ""}
    added = support.item(0, call, ("function_call_arguments.delta", {"delta": '{"a'}))[:-1]
    data = support.responses(*added, max_output_tokens=7)
    shown = support.frames(untouched("responses", data, split=lambda whole: [whole]))
    assert shown[:-1] == support.frames(data)[:-1]
    assert shown[-1].startswith(b"event: response.incomplete")


def test_the_limit_that_counts_is_the_one_sent_upstream():
    asked = harness.question("messages", max_tokens=table.LIMIT)
    conversion = deltawire.convert_request(
        asked, "messages", "chat", profile={"rejected_fields": ["max_completion_tokens"]}
    )
    assert table.LIMIT not in conversion.body.values()
    reply = conversion.response(table.whole("chat", "tool_calls"))
    assert reply.body["stop_reason"] == "tool_use"


def fallback(index):
    return support.block(index, {"type": "fallback", "from": {"model": "m"}, "to": {"model": "n"}})


def incomplete(events):
    return [*events[:-1], events[-1] | {"incomplete": True}]


DECLINED = tool_block(0, "first", "run", '{"by":"m"}')
HANDED_OVER = {
    "closed": [*DECLINED, *fallback(1), *tool_block(2, "second", "run", '{"by":"n"}')],
    "incomplete": [
        *incomplete(DECLINED),
        *fallback(0),
        *tool_block(1, "second", "run", '{"by":"n"}'),
    ],
}


@pytest.mark.parametrize("events", HANDED_OVER.values(), ids=HANDED_OVER)
def test_only_the_model_that_took_over_has_its_calls_run(events):
    data, ran, box = messages(*events, stop="tool_use"), [], Toolbox()
    result = decode("messages", data)[1]
    assert ([c.reason for c in result.dropped_calls], result.model) == (["superseded"], "n")
    box.add(lambda by: ran.append(by), {"type": "object"}, name="run", read_only=True)
    box.run(result, scope="task")
    assert ran == ["n"]

    shown = support.translate("messages", "responses", data)[0]
    assert table.closed_calls("responses", shown) == 1 and b"response.completed" in shown
    # A Chat client has had the first call's deltas, and nothing in its protocol can disown them.
    assert support.translate("messages", "chat", data)[1].error.code == "broken_tool_call"
    whole = deltawire.translate_response(data, "messages", "chat").body["choices"][0]["message"]
    assert [call["id"] for call in whole["tool_calls"]] == ["second"]


@pytest.mark.parametrize("block", [DECLINED, text_block(0, "Half")], ids=["call", "text"])
def test_an_incomplete_block_with_no_fallback_leaves_the_turn_unfinished(block):
    result = decode("messages", messages(*incomplete(block), stop="tool_use"))[1]
    assert (result.stop_reason, result.tool_calls, result.parts[0].state) == ("other", [], "failed")
    assert result.text == ""
    body = table.whole("messages", "tool_use") | {"incomplete_content": [{"type": "text"}]}
    assert decode("messages", json.dumps(body).encode())[1].tool_calls == []


def test_the_usage_is_the_answers_own_and_the_summary_counts_all_iterations():
    own = {"input_tokens": 181, "cache_read_input_tokens": 0, "output_tokens": 8}
    compaction = {"input_tokens": 100, "cache_read_input_tokens": 5000, "output_tokens": 83}
    iterations = [{"type": "compaction", **compaction}, {"type": "message", **own}]
    final = json.dumps(own | {"iterations": iterations}).encode()
    data = messages(usage=compaction).replace(b'{"output_tokens": 7}', final)
    result = decode("messages", data)[1]
    assert result.usage == deltawire.Usage(181, 8, 0)
    assert deltawire.summarize(result).usage == deltawire.Usage(5281, 91, 5000, 0)
