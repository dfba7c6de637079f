"""Every client against a real server that misbehaves."""

import gzip
import itertools
import threading
from contextlib import ExitStack, closing

import anyio
import pytest

import deltawire
from deltawire import StreamDisconnected, StreamEnded, StreamFailed, TextDelta, ToolCallStarted
from tests.http.wrappers.clients import ASYNC, LONG, SYNC, AsyncClient, Reading, SyncClient
from tests.http.wrappers.turns import (
    CALL_END,
    CALL_START,
    DONE,
    FINISH,
    FRAMES,
    OVERLOADED,
    TEXT,
    WHOLE,
)
from tests.support import pieces, sse
from tests.support.loopback import Loopback, Pause, Reply, json_reply

every_client = pytest.mark.parametrize("name", [*SYNC, *ASYNC])
async_clients = pytest.mark.parametrize("name", ASYNC)
PING = b": ping\n\n"

# Trio reports the generators that httpx nests inside a response which is closed before its end.
pytestmark = pytest.mark.filterwarnings("ignore:Async generator 'http:ResourceWarning")


@pytest.fixture
def connect(name):
    with ExitStack() as exits:

        def start(*replies, timeout=LONG):
            server = exits.enter_context(Loopback(*replies))
            client = (SyncClient if name in SYNC else AsyncClient)(name, server.url, timeout)
            return exits.enter_context(closing(client)), server

        yield start


def set_linger(monkeypatch, seconds):
    monkeypatch.setattr("deltawire._exchange.deadlines.LINGER_SECONDS", seconds)


def opens(gate, kind):
    return lambda item: isinstance(item, kind) and gate.set()


def assert_completed(reading):
    result = reading.stream.result
    assert reading.error is None
    assert (result.state, result.usage.output_tokens) == ("completed", 5)
    assert [call.arguments for call in result.tool_calls] == [{"order": "A-17"}]


def assert_cut_in_the_call(reading):
    assert type(reading.error) is StreamDisconnected
    result = reading.error.result
    assert (result.state, result.text, result.tool_calls) == ("disconnected", "Grüße", [])
    assert [call.raw_arguments for call in result.dropped_calls] == ['{"order":']
    assert [type(event) for event in reading.items[-2:]] == [deltawire.ToolCallDropped, StreamEnded]


@every_client
@pytest.mark.parametrize("framing", ["chunked", "length"])
def test_whole_streams_share_one_connection(connect, framing, monkeypatch):
    set_linger(monkeypatch, LONG)
    reply = Reply([*FRAMES, Pause(0.01)], framing=framing, headers={"x-request-id": "req_1"})
    client, server = connect(reply)
    assert_completed(client.read())
    assert_completed(client.read(lambda event: isinstance(event, StreamEnded)))
    assert_completed(client.read(tap=True))
    assert_completed(last := client.read(entered=False))
    assert server.connections == 1
    summary = last.stream.summary
    assert (summary.status, summary.request_id) == (200, "req_1")
    assert summary.endpoint.startswith(server.url)


@every_client
@pytest.mark.parametrize(
    ("framing", "encoding"),
    [
        ("chunked", None),
        ("length", None),
        ("close", None),
        ("close", "gzip"),
        ("chunked", "deflate"),
    ],
)
def test_a_chunk_is_handed_on_before_the_next_is_sent(connect, framing, encoding):
    gate = threading.Event()
    client, _ = connect(Reply([TEXT, gate, *FRAMES[1:]], framing=framing, encoding=encoding))
    reading = client.read(opens(gate, TextDelta))
    assert_completed(reading)
    assert reading.stream.result.text == "Grüße"


@every_client
def test_dripped_bytes(connect):
    client, _ = connect(Reply(pieces(WHOLE, 1)))
    assert_completed(client.read())


@every_client
@pytest.mark.parametrize(
    ("end", "framing", "has_cause"),
    [
        ("reset", "chunked", True),
        ("close", "chunked", True),
        ("close", "length", True),
        ("finish", "chunked", False),
        ("finish", "close", False),
    ],
)
def test_a_cut_in_mid_arguments(connect, end, framing, has_cause):
    gate = threading.Event()
    client, server = connect(Reply([TEXT, CALL_START, gate], end=end, framing=framing))
    reading = client.read(opens(gate, ToolCallStarted))
    assert (reading.error.__cause__ is not None) == has_cause
    assert_cut_in_the_call(reading)
    if (end, framing) == ("finish", "chunked"):
        client.read()  # The body ended properly, so its connection went back to the pool.
        assert server.connections == 1
    else:
        assert server.all_closed()


@every_client
def test_bytes_that_came_before_a_cut_reach_a_slow_reader(name, connect):
    gate = threading.Event()
    client, server = connect(Reply([TEXT, gate, CALL_START], end="close"))
    if name in SYNC:
        reading = client.read(lambda _: gate.set() or not server.all_closed())
    else:
        reading = Reading(None)

        async def read_slowly():
            with reading.catching():
                async with deltawire.astream(client.request()) as events:
                    async for event in events:
                        reading.take(event)
                        gate.set()
                        await anyio.to_thread.run_sync(server.all_closed)
                        await anyio.sleep(0.002)

        client.portal.call(read_slowly)
    assert_cut_in_the_call(reading)
    assert server.all_closed()


@every_client
def test_the_clients_read_timeout_is_a_disconnect(connect):
    client, server = connect(Reply(TEXT + CALL_START, end="stall"), timeout=0.5)
    reading = client.read()
    assert_cut_in_the_call(reading)
    assert server.all_closed()
    assert "Timeout" in type(reading.error.__cause__).__name__


@async_clients
@pytest.mark.parametrize("deadline", ["idle_timeout", "total_timeout"])
def test_a_deadline_is_a_disconnect(connect, deadline):
    pings = itertools.cycle([Pause(0.01), PING]) if deadline == "total_timeout" else []
    client, server = connect(Reply(itertools.chain([TEXT + CALL_START], pings), end="stall"))
    reading = client.read(**{deadline: 0.25})
    assert_cut_in_the_call(reading)
    assert server.all_closed()
    assert isinstance(reading.error.__cause__, TimeoutError)
    assert reading.stream.summary.error_code == deadline


@async_clients
def test_a_deadline_covers_the_wait_for_headers(connect):
    client, server = connect(Reply(status=None, end="stall"))
    reading = client.read(entered=False, idle_timeout=0.1)
    assert type(reading.error) is StreamDisconnected
    assert reading.error.error.code == "idle_timeout"
    assert server.all_closed()


@every_client
@pytest.mark.parametrize("framing", ["close", "chunked"])
def test_a_gzip_body_without_its_trailer_is_not_a_clean_end(connect, framing):
    whole = gzip.compress(TEXT + CALL_START + CALL_END + FINISH)
    gzipped = {"headers": {"content-encoding": "gzip"}, "framing": framing}
    gate = threading.Event()
    client, _ = connect(
        Reply([whole[:-8], gate, whole[-8:]], **gzipped), Reply(whole[:-8], **gzipped)
    )
    assert client.read(opens(gate, TextDelta)).stream.result.state == "completed"
    reading = client.read()
    assert type(reading.error) is StreamDisconnected
    assert reading.error.result.tool_calls == []


def test_aiohttp_is_seen_to_miss_a_trailer_in_mid_stream():
    gate, whole = threading.Event(), gzip.compress(TEXT + FINISH)
    with Loopback(Reply([whole[:-8], gate], headers={"content-encoding": "gzip"})) as server:
        client = AsyncClient("aiohttp/asyncio", server.url, LONG)
        reading = client.read(opens(gate, TextDelta))
        client.close()
    assert type(reading.error) is StreamDisconnected


@every_client
def test_a_gzip_body_cut_in_mid_arguments(connect):
    client, server = connect(
        Reply([TEXT, CALL_START], end="close", framing="close", encoding="gzip")
    )
    assert_cut_in_the_call(client.read())
    assert server.all_closed()


@every_client
def test_an_error_event_after_200(connect):
    headers = {"request-id": "req_2", "retry-after": "3"}
    client, server = connect(Reply([TEXT, CALL_START, OVERLOADED], headers=headers, end="close"))
    reading = client.read()
    assert type(reading.error) is StreamFailed
    error = reading.error.error
    assert (error.kind, error.type, error.retryable) == ("overloaded", "overloaded_error", True)
    assert (error.request_id, error.retry_after) == ("req_2", 3)
    assert (reading.error.result.text, reading.error.result.tool_calls) == ("Grüße", [])
    assert server.all_closed()


@every_client
def test_a_web_page_after_200(connect):
    page = b"<html><title>Sign in</title></html>"
    client, server = connect(Reply(page, headers={"content-type": "text/html"}, framing="close"))
    reading = client.read()
    assert type(reading.error) is StreamFailed
    assert "Sign in" in reading.error.error.message
    assert server.all_closed()


@every_client
def test_a_bad_status(connect):
    body = {"error": {"type": "tokens", "code": "rate_limit_exceeded", "message": "Slow down"}}
    client, server = connect(json_reply(body, 429, {"retry-after": "7", "x-request-id": "req_3"}))
    for _ in range(2):
        reading = client.read(entered=False)
        assert type(reading.error) is StreamFailed
        assert reading.error.error == deltawire.ErrorInfo(
            "rate_limit",
            "Slow down",
            True,
            429,
            "tokens",
            "rate_limit_exceeded",
            "req_3",
            7,
            None,
            body,
        )
        assert [type(event) for event in reading.items] == [StreamEnded]
    assert server.connections == 1


# The SDKs read an error's whole body before they return.
@pytest.mark.parametrize(
    "name", [n for n in [*SYNC, *ASYNC] if n.startswith(("http", "re", "aio"))]
)
@pytest.mark.parametrize("step", [[b"x" * 65536], [b"x", Pause(0.01)]], ids=["fast", "slow"])
def test_an_endless_error_body_is_left_unread(connect, step, monkeypatch):
    monkeypatch.setattr(
        "deltawire._exchange.deadlines.MAX_ERROR_SECONDS", 0.05 if step[1:] else LONG
    )
    client, server = connect(Reply(itertools.cycle(step), 502))
    error = client.read().error.error
    assert (error.status, error.kind) == (502, "server")
    assert len(error.message) <= 500
    assert server.all_closed()


@every_client
@pytest.mark.parametrize("how", ["silent", "silent-unframed", "pinging"])
def test_a_connection_held_open_after_the_end(connect, how, monkeypatch):
    set_linger(monkeypatch, 0.03)
    pings = itertools.cycle([Pause(0.005), PING]) if how == "pinging" else []
    framing = "close" if how == "silent-unframed" else "chunked"
    reply = Reply(itertools.chain([WHOLE], pings), end="stall", framing=framing)
    client, server = connect(reply, timeout=None)
    assert_completed(client.read())
    assert server.all_closed()


@every_client
def test_leaving_early_closes_the_response(connect):
    client, server = connect(Reply([TEXT + CALL_START + CALL_END + FINISH], end="stall"))
    reading = client.read(lambda event: isinstance(event, TextDelta))
    result = reading.stream.result
    assert reading.error is None
    assert (result.state, result.error.code, result.tool_calls) == (
        "disconnected",
        "closed_early",
        [],
    )
    assert server.all_closed()


@async_clients
def test_cancellation_closes_the_response(connect):
    client, server = connect(Reply([TEXT, CALL_START], end="stall"))
    summaries = []

    async def cancel_while_reading():
        with anyio.CancelScope() as scope:
            reading = Reading(lambda event: isinstance(event, ToolCallStarted) and scope.cancel())
            await client.consume(reading, on_summary=summaries.append)
        return scope.cancelled_caught

    assert client.portal.call(cancel_while_reading)
    assert [(s.state, s.error_code) for s in summaries] == [("disconnected", "closed_early")]
    assert server.all_closed()


@every_client
def test_a_tap_passes_every_byte_at_once(connect, monkeypatch):
    set_linger(monkeypatch, LONG)
    gate = threading.Event()
    client, _ = connect(Reply([TEXT[:9], gate, TEXT[9:], *FRAMES[1:], Pause(0.01), DONE]))
    reading = client.read(opens(gate, bytes), tap=True)
    assert_completed(reading)
    assert b"".join(reading.items) == WHOLE + DONE
    assert (reading.stream.result.text, reading.stream.status) == ("", 200)


@every_client
def test_a_tap_passes_a_bad_stream_on_and_then_raises(connect):
    garbled = [TEXT, sse(b"{oops"), Pause(0.01), WHOLE]
    refusal = json_reply({"error": "no"}, 400)
    client, _ = connect(Reply([TEXT, CALL_START], end="close"), Reply(garbled), refusal)
    for sent, failure in [
        (TEXT + CALL_START, StreamDisconnected),
        (TEXT + garbled[1] + WHOLE, StreamFailed),
        (refusal.steps, StreamFailed),
    ]:
        reading = client.read(tap=True, entered=False)
        assert (b"".join(reading.items), type(reading.error)) == (sent, failure)
