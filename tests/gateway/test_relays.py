"""A stream that keeps its protocol passes untouched, unless it would hide a failure."""

import pytest

from deltawire import State
from deltawire._exchange.relays.passthrough import Passthrough
from tests import support
from tests.support import endings as table
from tests.support import sdks
from tests.support.harness import calls, says, up_to


def tapped(protocol, chunks, cause=None):
    relay, output = Passthrough(protocol), b""
    for chunk in chunks:
        output += relay.feed(chunk)
        if relay.ended:
            return output
    return output + relay.close(cause)


@support.each_stream
def test_the_client_reaches_the_verdict_of_the_tap(path):
    protocol, body = path.parent.name, path.read_bytes()
    original = support.decode(protocol, body)[1]
    for chunks in ([body], support.frames(body), support.pieces(body, 61)):
        output = tapped(protocol, chunks)
        seen = support.decode(protocol, output)[1]
        assert seen.text == original.text
        if original.state is not State.COMPLETED:
            assert seen.state is State.FAILED
        elif body.lstrip().startswith(b"{"):
            assert seen.state is State.COMPLETED
            assert output.startswith((b"data:", b"event:"))
        elif support.label(path) == "messages/llamacpp-tool-call":
            # The limit came right after a valid call, whose closing frame alone is left out.
            closing = [f for f in support.frames(body) if b"content_block_stop" in f][-1]
            assert output == body.replace(closing, b"")
        else:
            assert seen.state is State.COMPLETED
            assert body.startswith(output) or output == body + b"\n\n"


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
@pytest.mark.parametrize("protocol", support.PROTOCOLS)
def test_no_whole_frame_waits_for_the_next(protocol, line_end):
    first, *others = support.frames(says(protocol, "a", "b").replace(b"\n", line_end))
    relay, unknown = Passthrough(protocol), support.sse({"type": "novel"})
    assert relay.feed(unknown + first) == unknown + first
    assert [relay.feed(frame) for frame in others] == others


@pytest.mark.parametrize("protocol", ["responses", "messages"])
def test_a_calls_closing_waits_only_for_the_next_call_or_the_ending(protocol):
    relay, passed = Passthrough(protocol), b""
    body = table.stream(protocol, "tool_use")
    for frame in support.frames(body):
        passed += relay.feed(frame)
        if table.closed_calls(protocol, frame):
            assert frame not in passed
        elif b"message_delta" not in frame:
            assert passed.endswith(frame)
    assert passed == body


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("protocol", support.PROTOCOLS)
def test_a_cut_at_any_byte_is_a_whole_error_frame(protocol, line_end):
    body = calls(protocol, "f", {"path": "a.txt"}).replace(b"\n", line_end)
    for size in range(0, len(body), 7):
        if support.decode(protocol, body[:size])[1].state is not State.COMPLETED:
            output = tapped(protocol, support.pieces(body[:size], 50), ConnectionResetError())
            assert support.decode(protocol, output)[1].error.code == "disconnected"


@pytest.mark.parametrize(
    "fault",
    [
        b"data: {broken\n\n",
        b'error: {"message":"boom"}\n\n',
        b'data: {"type":"error","message":"boom"}\n\n',
        b'data: {"error":{"message":"boom"}}\n\n',
    ],
)
@pytest.mark.parametrize("protocol", support.PROTOCOLS)
def test_the_sdk_raises_though_the_upstream_goes_on_to_a_normal_end(protocol, fault):
    before, after = up_to(calls(protocol, "lookup", {}), "lookup")
    output = tapped(protocol, [b"".join([*before, fault, *after])])
    assert output.startswith(b"".join(before))
    assert after[-1] not in output
    assert sdks.read(protocol, output).ending == "error"


@pytest.mark.parametrize(
    ("protocol", "error"),
    [
        ("chat", {"error": {"message": "busy", "extra": 1}}),
        ("messages", {"type": "error", "error": {"type": "overloaded_error", "message": "busy"}}),
        ("responses", {"type": "response.failed", "response": {"error": {"message": "busy"}}}),
    ],
)
def test_the_upstreams_own_error_event_passes_untouched(protocol, error):
    chunks = [*up_to(calls(protocol, "lookup", {}), "lookup")[0], support.sse(error)]
    assert tapped(protocol, chunks) == b"".join(chunks)
