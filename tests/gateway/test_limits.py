"""Limits as settings, and untouched replies that pass them."""

import json
import random
import re
import tracemalloc

import pytest

import deltawire
from deltawire import Limits, State
from deltawire._exchange.relays.outline import Outline
from deltawire._exchange.relays.passthrough import Passthrough
from deltawire._exchange.relays.skimming import LongBody, is_whole_turn, tap_whole
from deltawire._model.protocol import EndingFields
from deltawire.gateway import ConfigError, load_config
from tests import support
from tests.support import endings
from tests.support.harness import Command, ask, calls, http, result_of, says, up_to
from tests.support.loopback import Loopback, Pause, Reply, json_reply

LOW = {"max_frame_bytes": 60, "max_argument_bytes": 2, "max_stream_bytes": 30}
LOW |= {"max_parts": 1, "max_json_depth": 2}
each_protocol = pytest.mark.parametrize("protocol", support.PROTOCOLS)


def tapped(protocol, chunks, limits=None, cause=None):
    relay, output = Passthrough(protocol, limits), []
    for chunk in chunks:
        output.append(relay.feed(chunk))
        if relay.ended:
            return relay, b"".join(output)
    return relay, b"".join([*output, relay.close(cause)])


@support.each_stream
def test_no_limit_changes_a_streams_bytes_or_verdict(path):
    protocol, body = path.parent.name, path.read_bytes()
    expected, plain = tapped(protocol, [body])
    # Past a limit the calls are out of sight, so they prove no ending, and pass only all together.
    has_call = any(isinstance(part, deltawire.ToolCall) for part in expected.result.parts)
    is_cut = not expected.error and not is_whole_turn(expected.result)
    needs_calls = (has_call and is_cut) or "finish_reason_missing" in expected.result.quirks
    if needs_calls or body.lstrip().startswith((b"{", b"[")):
        return
    for name, value in LOW.items():
        for chunks in ([body], support.pieces(body, 61)):
            relay, output = tapped(protocol, chunks, Limits(**{name: value}))
            if expected.error is None:
                assert relay.error is None, name
                assert output.rstrip() == plain[: len(output)].rstrip() != b""
            elif expected.error.code != "malformed_stream":
                assert relay.error.code == expected.error.code, name
                assert support.decode(protocol, output)[1].state is State.FAILED


@each_protocol
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_past_a_limit_a_cut_at_any_byte_is_an_error(protocol, line_end):
    body = calls(protocol, "f", {"path": "a.txt"}).replace(b"\n", line_end)
    for size in range(0, len(body) + 1, 3):
        was_whole = support.decode(protocol, body[:size])[1].state is State.COMPLETED
        relay, output = tapped(protocol, support.pieces(body[:size], 7), Limits(**LOW))
        assert (relay.error is None) == was_whole, size
        assert (support.decode(protocol, output)[1].state is State.COMPLETED) == was_whole


@each_protocol
@pytest.mark.parametrize("fault", [b'data: {"a":[{]\n\n', b'data: {"error":{"message":"x"}}\n\n'])
def test_past_a_limit_a_fault_holds_back_the_ending(protocol, fault):
    before, after = up_to(says(protocol, "one", "two"), "two")
    relay, output = tapped(protocol, [b"".join([*before, fault, *after])], Limits(**LOW))
    assert relay.result.state is State.FAILED
    assert output.startswith(b"".join(before)) and after[-1] not in output


def test_an_outline_is_the_same_in_any_pieces():
    chance, text = random.Random(1), '\\"}]é\\\\"' * 700
    usage = {"note": '\\"]', "counts": [[1], {"n": 2}]}
    value = {"x": [{"usage": text}] * 9, "usage": usage, "long": text, "last": True}
    data = json.dumps(value, ensure_ascii=False).replace('": [[', '":\n[[').encode()
    for _ in range(30):
        outline = Outline(EndingFields((b"usage", b"counts")))
        for piece in support.pieces(data, chance.randint(1, 5000)):
            outline.feed(piece)
        assert json.loads(outline.text) == value | {"x": None, "long": "..."}


def test_a_frame_of_any_size_takes_bounded_memory():
    relay, filler, passed = Passthrough("chat"), b"x" * (1 << 20), 0
    tracemalloc.start()
    try:
        for chunk in (b'data: {"choices":[{"delta":{"content":"', *[filler] * 200):
            passed += len(relay.feed(chunk))
        assert tracemalloc.get_traced_memory()[1] < 150 << 20
    finally:
        tracemalloc.stop()
    assert passed > 150 << 20 and relay.heartbeat() == b""
    last = relay.close()
    assert last.startswith(b"\n\ndata: ") and b"disconnected" in last


@each_protocol
def test_past_a_limit_a_whole_reply_keeps_its_verdict(protocol):
    body = deltawire.translate_response(calls(protocol, "f", {"a": 1}), protocol, protocol).content
    result = tap_whole(protocol, body, Limits(**LOW))
    assert (result.state, result.quirks[-1]) == (State.COMPLETED, "past_limit")
    assert tap_whole(protocol, body[:-1], Limits(**LOW)).error
    assert tap_whole(protocol, b'{"error":{"message":"%b"}}' % (b"x" * 99), Limits(**LOW)).error


@each_protocol
def test_past_a_limit_a_text_that_met_its_token_limit_still_passes(protocol):
    body = says(protocol, "one", 'a "tool_use" of {"call_id": 1, "tool_calls": [{}]}')
    made = support.decode(protocol, body)[1].usage.output_tokens
    relay = Passthrough(protocol, Limits(**LOW), ending={"output_limit": made})
    output = b"".join([relay.feed(piece) for piece in support.frames(body) if not relay.ended])
    assert "past_limit" in relay.result.quirks
    assert support.decode(protocol, output)[1].stop_reason == "length"


@each_protocol
@pytest.mark.parametrize("limits", [LOW, {"max_parts": 1}], ids=["from the start", "later"])
@pytest.mark.parametrize("word", ["tool_use", "max_tokens", "content_filter"])
def test_past_a_limit_a_call_passes_only_in_a_whole_turn(protocol, limits, word):
    """Each turn has met its request's token limit, even the one whose stop word denies it."""
    ending, limits = {"output_limit": endings.LIMIT}, Limits(**limits)
    for size in (5, 1 << 20):
        relay = Passthrough(protocol, limits, ending=ending)
        pieces = support.pieces(endings.stream(protocol, word), size)
        output = b"".join([relay.feed(piece) for piece in pieces if not relay.ended])
        assert (relay.error.code, relay.result.state) == ("limit_exceeded", State.FAILED)
        events, result = support.decode(protocol, output)
        assert result.state is State.FAILED
        assert sum(isinstance(event, deltawire.ToolCallStarted) for event in events) <= 1

    body = endings.reply(protocol, word, False)
    assert tap_whole(protocol, body, limits, **ending).error.code == "limit_exceeded"
    relay = LongBody(protocol, lambda outline: tap_whole(protocol, outline, None, **ending), 9)
    output = b"".join([*map(relay.feed, support.pieces(body, 5)), relay.close()])
    assert relay.error.code == "limit_exceeded" and output == body[:-1]


def call_beside_image(word, size):
    """A Responses stream whose last event restates an image, after a call has been closed."""
    body = endings.stream("responses", word)
    start, key, end = body.rpartition(b'"output": [')
    image = b'{"type": "image_generation_call", "id": "ig", "result": "%b"}, ' % (b"A" * size)
    return start + key + image + end


@pytest.mark.parametrize("limits", [None, Limits(max_parts=1)], ids=["within", "past"])
def test_a_call_waits_for_an_ending_of_many_megabytes(limits):
    cut = support.pieces(call_beside_image("max_tokens", 10 << 20), 1 << 19)
    assert endings.closed_calls("responses", tapped("responses", cut, limits)[1]) <= 1
    whole = call_beside_image("tool_use", 34 << 20)
    assert tapped("responses", support.pieces(whole, 1 << 19), limits)[1] == whole


def test_a_call_never_passes_for_want_of_room_to_hold_it():
    start = endings.stream("responses", "tool_use").rpartition(b'"output": [')[0] + b'"x": "'
    relay, output = tapped("responses", [start, *[b"A" * (1 << 20)] * 140])
    assert "max_stream_bytes" in relay.error.message
    assert endings.closed_calls("responses", output) == 1 and len(output) < len(start) + 2000


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A route for each protocol, under its name."""
    folder = tmp_path_factory.mktemp("limits")
    with Loopback() as server:
        lines = ["heartbeat = 0.02\n[limits]\nmax_stream_bytes = 1_000_000\nmax_parts = 5000"]
        for name in support.PROTOCOLS:
            lines.append(f'[[routes]]\nmodel = "{name}"\n[[routes.upstreams]]')
            lines.append(f'url = "{server.url}"\nprotocol = "{name}"')
        (folder / "routes.toml").write_text("\n".join(lines))
        with Command(folder, "--config", folder / "routes.toml", "--max-parts", 3) as command:

            def answer(reply, protocol, client=None, **fields):
                server.replies = [reply]
                return ask(command.url, client or protocol, model=protocol, **fields)

            answer.url, answer.server = command.url, server
            yield answer


def without_heartbeats(content):
    return re.sub(rb"(?m)^(: .*|event: ping\ndata: .*)\n\n", b"", content)


@pytest.mark.parametrize("kind", ["image", "calls", "deep"])
def test_a_valid_stream_passes_whole(served, kind):
    if kind == "calls":
        frames = [support.fragment("{}", index=n, id=f"c{n}", name="f") for n in range(5000)]
    else:
        value = b'"%b"' % (b"A" * (34 << 20)) if kind == "image" else b"[" * 3000 + b"]" * 3000
        frames = [b'{"choices":[{"delta":{"images":[%b]}}]}' % value]
    start, end = support.sse(*frames), support.sse(support.chunk(finish="stop"), b"[DONE]")
    assert without_heartbeats(served(Reply([start, end]), "chat").content) == start + end
    cut = served(Reply(start), "chat").content
    assert b'"disconnected"' in cut[-300:] and b"[DONE]" not in cut[-300:]


def test_a_translated_reply_is_held_to_the_flag_and_the_file(served):
    frames = [support.fragment("{}", index=n, id=f"c{n}", name="f") for n in range(4)]
    many = served(Reply(support.sse(*frames, b"[DONE]")), "chat", "messages")
    assert "max_parts" in many.text
    assert (
        "max_stream_bytes" in served(Reply(says("chat", "x" * 10**6, "y")), "chat", "messages").text
    )


@each_protocol
def test_a_whole_reply_too_large_to_hold_flows_on_unless_it_is_cut(served, protocol):
    body = deltawire.translate_response(says(protocol, "x" * 3_000_000), protocol, protocol).content
    assert served(Reply(body), protocol, stream=False).content == body
    for broken in (Reply(body[:-1]), Reply(body, end="close")):
        with pytest.raises(ValueError):
            served(broken, protocol, stream=False).json()


def test_large_embeddings_flow_on(served):
    answer = {"data": [{"embedding": [0.123456] * 1536}] * 200}
    served.server.replies = [json_reply(answer)]
    assert http().post(f"{served.url}/v1/embeddings", json={"model": "chat"}).json() == answer


@pytest.mark.parametrize("is_cut", [False, True])
def test_every_added_event_takes_the_next_number(served, is_cut):
    before, after = up_to(says("responses", "one", "two"), "one")
    steps = [*before, Pause(0.1), after[0], Pause(0.1), *([] if is_cut else after[1:])]
    answer = served(Reply(steps), "responses", temperature=0.25, text="x" * 20_000)
    assert '"temperature":0.25' in answer.text
    numbers = [int(number) for number in re.findall(r'"sequence_number":(\d+)', answer.text)]
    assert answer.text.count("event: response.in_progress") > 2
    assert numbers == list(range(answer.text.count("data: ")))
    assert result_of(answer, "responses").state is (State.FAILED if is_cut else State.COMPLETED)


def test_a_stream_that_can_be_resumed_keeps_the_upstreams_numbers(served):
    before, after = up_to(says("responses", "one", "two"), "one")
    answer = served(Reply([*before, Pause(0.1), *after]), "responses", background=True)
    assert answer.content.endswith(b"".join(after))


@pytest.mark.parametrize("line", ["max_parts = 0", "max_parts = 1.5", "max_part = 1"])
def test_a_wrong_limit_is_named(tmp_path, line):
    route = '[[routes]]\nmodel = "*"\nupstreams = [{url = "http://127.0.0.1:1", protocol = "chat"}]'
    (tmp_path / "routes.toml").write_text(f"[limits]\n{line}\n{route}")
    with pytest.raises(ConfigError, match=r"limits\.max_part"):
        load_config(tmp_path / "routes.toml")
