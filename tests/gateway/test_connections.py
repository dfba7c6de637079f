"""A client's connection, as h11 sees it, and what one request may cost the others."""

import gc
import json
import random
import socket
import threading
import tracemalloc
from contextlib import ExitStack
from itertools import islice
from urllib.parse import urlsplit

import h11
import pytest

from deltawire import State
from deltawire._exchange.exchange import Exchange
from deltawire._exchange.packing import PackedRequest
from tests import support
from tests.gateway.scripts import BUSY, response_of
from tests.support import PATHS, harness
from tests.support.agent_requests import agent_request
from tests.support.agent_turns import agent_turns
from tests.support.harness import PAIRS, ask, gateway, http, model, question, says, up_to, wait_for
from tests.support.loopback import PATIENCE, Loopback, Pause, Reply

pytestmark = pytest.mark.usefixtures("both_ways")

HEALTH = b"GET /health HTTP/1.1\r\nhost: localhost\r\n\r\n"
LARGE = "word " * 60_000


def post(body, *headers, protocol="messages"):
    head = [f"POST /v1{PATHS[protocol]}?beta=true HTTP/1.1", "host: localhost", *headers]
    return "\r\n".join([*head, f"content-length: {len(body)}", "", ""]).encode() + body


def asked(**fields):
    return json.dumps(question("messages", **fields)).encode()


class Wire:
    def __init__(self, url):
        self.socket = socket.create_connection(("127.0.0.1", urlsplit(url).port), PATIENCE)
        self.send, self._unread = self.socket.sendall, b""

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.socket.close()

    def response(self, method="GET"):
        parser, body = h11.Connection(h11.CLIENT), b""
        parser.send(h11.Request(method=method, target="/", headers=[("host", "localhost")]))
        if self._unread:
            parser.receive_data(self._unread)
        while not isinstance(event := parser.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                parser.receive_data(self.socket.recv(1 << 16))
            elif isinstance(event, h11.Data):
                body += event.data
            else:
                status = event.status_code
                if status < 200:
                    break
        self._unread = parser.trailing_data[0]
        return status, body


@pytest.fixture
def url():
    def echo(request):
        return model("chat", says("chat", request.json["messages"][0]["content"]))(request)

    with Loopback(echo) as server, gateway((server, "chat")) as url:
        yield url


def text_of(response):
    assert response[0] == 200
    return support.decode("messages", response[1])[1].text


def test_requests_that_are_sent_ahead_are_answered_in_order(url):
    with Wire(url) as wire:
        for _ in range(2):
            head = HEALTH.replace(b"GET", b"HEAD")
            wire.send(post(asked(text="a")) + head + post(asked(text="b", stream=False)) + HEALTH)
            assert text_of(wire.response()) == "a"
            assert wire.response("HEAD") == (200, b"")
            assert text_of(wire.response()) == "b"
            assert wire.response() == (200, b'{"status":"ok"}')


def test_a_chunked_request_may_come_byte_by_byte(url):
    body = asked(text="a")
    head = b"POST /v1/messages HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n"
    with Wire(url) as wire:
        wire.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in head + b"%x\r\n%b\r\n0\r\nx: y\r\n\r\n" % (len(body), body):
            wire.send(bytes([byte]))
        assert text_of(wire.response()) == "a"


def test_a_client_that_asks_first_is_told_to_go_on(url):
    body = asked(text="a")
    with Wire(url) as wire:
        for _ in range(2):
            wire.send(post(body, "Expect: 100-continue").removesuffix(body))
            assert wire.response()[0] == 100
            wire.send(body)
            assert text_of(wire.response()) == "a"


def test_the_body_of_a_refused_request_is_never_taken_for_a_request(url):
    with Wire(url) as wire:
        wire.send(post(HEALTH * 5000, "origin: null") + post(asked(text="a")))
        assert wire.response()[0] == 403
        assert text_of(wire.response()) == "a"


@pytest.mark.parametrize(
    "data", [b"\x16\x03\x01 hello", post(b"{}", "transfer-encoding: chunked"), post(b"", "a b: c")]
)
def test_what_is_not_http_gets_a_400_and_the_connection_ends(url, data):
    with Wire(url) as wire:
        wire.send(data)
        assert (wire.response()[0], wire.socket.recv(1)) == (400, b"")


def test_a_head_that_never_ends_is_refused(url):
    if harness.way == "asgi":
        pytest.skip("the server that hosts the app reads the head")
    with Wire(url) as wire:
        wire.send(HEALTH[:-2] + b"x: " + b"y" * 66_000)
        assert wire.response()[0] == 400


def test_a_large_conversion_holds_up_nobody_and_its_client_may_leave(monkeypatch, logged):
    begun, go_on, convert = threading.Event(), threading.Event(), Exchange.next_request

    def slowly(exchange, now):
        if exchange.backlog > len(LARGE):
            begun.set()
            assert go_on.wait(PATIENCE)
        return convert(exchange, now)

    monkeypatch.setattr(Exchange, "next_request", slowly)
    with Loopback(model("chat", says("chat", "hi"))) as server, gateway((server, "chat")) as url:
        with Wire(url) as wire:
            wire.send(post(asked(text=LARGE)))
            assert begun.wait(PATIENCE)
        assert ask(url, "messages").is_success
        go_on.set()
        assert {record.get("error_code") for record in logged(2)} == {None, "client_left"}
    assert len(server.requests) == 1


@pytest.mark.parametrize("stream", [True, False])
def test_large_bodies_fall_back_and_are_stored_like_small_ones(stream, tmp_path):
    answer = model("chat", says("chat", LARGE.upper()))
    with (
        Loopback(BUSY) as one,
        Loopback(answer) as two,
        gateway((one, "chat"), (two, "chat"), store=str(tmp_path / "store.db")) as url,
    ):
        previous = None
        for text in (LARGE, "second", "third"):
            reply = ask(url, "responses", text=text, stream=stream, previous_response_id=previous)
            previous = response_of(reply)["id"]
    said = [message["content"] for message in two.requests[2].json["messages"]]
    assert said == [LARGE, LARGE.upper(), "second", LARGE.upper(), "third"]


@pytest.mark.parametrize("silence", [0, 0.1], ids=["at once", "after a heartbeat"])
def test_the_last_event_echoes_the_settings_of_a_request_that_was_freed(silence):
    text = "prose " * 500
    settings = {"instructions": text, "metadata": {"a": text}, "temperature": 0.5}
    tool = {"type": "function", "name": "f", "description": text, "parameters": {}, "strict": False}
    settings["tools"] = [tool]
    with (
        Loopback(Reply([Pause(silence), says("chat", "hi")])) as server,
        gateway((server, "chat"), heartbeat=0.02) as url,
    ):
        reply = ask(url, "responses", text=LARGE, **settings)
    last = json.loads(support.frames(reply.content)[-1].partition(b"data: ")[2])["response"]
    assert {name: last[name] for name in settings} == settings


@pytest.mark.parametrize("words", [5, 500, 50_000])
def test_a_packed_request_reads_as_it_did(words):
    text = " ".join(map(str, random.Random(0).choices(range(999), k=words)))
    kept = {"tools": [{"description": text, "maximum": 2**70}], "user": text, "n": 2}
    request = PackedRequest(kept | {"messages": [text]})
    request.pack(["messages"])
    assert {name: request.get(name) for name in kept} == dict(request.items()) == kept
    assert request.get("messages") is None


def test_tools_keep_their_names_and_kinds_after_the_request_was_freed():
    def answer(request):
        name = request.json["tools"][int(request.json["model"])]["function"]["name"]
        return model("chat", harness.calls("chat", name, {"input": "text"}))(request)

    plain = {"type": "function", "name": "plain", "strict": False}
    tools = [plain, plain | {"name": "a.b"}, {"type": "custom", "name": "free"}]
    with Loopback(answer) as server, gateway((server, "chat")) as url:
        replies = [ask(url, "responses", text=LARGE, tools=tools, model=n) for n in "012"]
    called = [response_of(reply)["output"][0] for reply in replies]
    assert [item["name"] for item in called] == ["plain", "a.b", "free"]
    assert [item["type"] for item in called] == ["function_call"] * 2 + ["custom_tool_call"]


def test_a_late_list_of_models_does_not_follow_its_timeout():
    late = Reply([Pause(0.2), b'{"data":[{"id":"m"}]}'])
    with Loopback(late) as server, gateway((server, "chat"), total_timeout=0.05) as url:
        assert http().get(f"{url}/v1/models").status_code == 504


@pytest.mark.parametrize("is_early", [True, False])
def test_a_request_that_was_freed_is_still_never_quoted(is_early, logged):
    labels = {"id": "swordfish" if is_early else "chatcmpl-9Zk3Qw7", "model": "served-v2"}
    error = {"error": {"type": "server_error", "code": "48151", "request_id": "swordfish"}}
    resume = threading.Event()
    steps = [support.sse(support.chunk({"content": "hi"}) | labels), resume, support.sse(error)]
    with Loopback(Reply(steps)) as server, gateway((server, "chat")) as url:
        with harness.asking(url, "messages", text=f"{LARGE} swordfish 48151") as response:
            resume.set()
            response.read()
        (record,) = logged()
    assert "swordfish" not in str(record)
    assert (record["error_type"], record["error_code"]) == ("server_error", "(omitted)")
    assert record["model"] == "served-v2"
    assert record["response_id"] == ("(omitted)" if is_early else labels["id"])


@pytest.mark.parametrize(("client", "upstream"), PAIRS)
def test_an_open_stream_holds_little_of_its_request(client, upstream):
    before, after = up_to(says(upstream, "one", "two"), "one")
    body = json.dumps(json.loads(agent_request(client, 200_000)) | {"stream": True}).encode()
    resume, count = threading.Event(), 8
    with (
        Loopback(*[Reply([*before, *after])] * 2, Reply([*before, resume, *after])) as server,
        gateway((server, upstream)) as url,
        ExitStack() as stack,
    ):
        # The conversion cache takes its one copy of a conversation when that comes a second time.
        for _ in range(2):
            warm = http().post(f"{url}/v1{PATHS[client]}", content=body)
            assert harness.result_of(warm, client).state is State.COMPLETED
        gc.disable()  # Nothing may wait for the collector.
        tracemalloc.start()
        stack.callback(gc.enable)
        stack.callback(tracemalloc.stop)
        stack.callback(resume.set)
        for _ in range(count):
            wire, got = stack.enter_context(Wire(url)), b""
            wire.send(post(body, protocol=client))
            while b'"one"' not in got:
                got += wire.socket.recv(1 << 16)
        wait_for(lambda: http().get(f"{url}/health").is_success)
        traces = tracemalloc.take_snapshot().statistics("filename")
    mocks = ("loopback.py", "socket.py", __file__)
    held = sum(each.size for each in traces if not each.traceback[0].filename.endswith(mocks))
    assert held / count < 120_000


@pytest.mark.parametrize(("client", "upstream"), [("messages", "chat"), ("chat", "messages")])
def test_a_reused_conversion_arrives_whole(client, upstream):
    bodies = list(islice(agent_turns(client, 100_000), 5))
    with Loopback(*[Reply(says(upstream, "one"))] * 6) as server:
        for turns in (bodies, bodies[-1:]):  # The second gateway has nothing to reuse.
            with gateway((server, upstream)) as url:
                for body in turns:
                    assert http().post(f"{url}/v1{PATHS[client]}", content=body).is_success
    reused, plain = server.requests[-2:]
    assert len(reused.body) > 190_000
    assert reused.body == plain.body
