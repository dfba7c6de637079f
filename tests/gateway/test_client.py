"""The client for upstreams, on both event loops, against h11, nginx and tinyproxy."""

import asyncio
import gzip
import socket
import ssl
import struct
import threading
import time
from contextlib import ExitStack

import pytest
import trustme

from deltawire import State
from deltawire._exchange.upstream import HttpRequest
from deltawire.gateway import Upstream
from deltawire.gateway._client import link
from deltawire.gateway._client.dial import Dialer, ProxyRefused
from deltawire.gateway._client.pool import ConnectionPool
from tests.gateway.scripts import HOSTED
from tests.support.harness import ask, gateway, http, model, result_of, says
from tests.support.loopback import PATIENCE, Loopback, Reply, json_reply
from tests.support.peers import free_port, nginx, scripted, tinyproxy

OK = b"HTTP/1.1 200 OK\r\n"
HELLO = OK + b"content-length: 5\r\n\r\nhello"
CHUNKED = OK + b"transfer-encoding: chunked\r\n\r\n"
GZIP = OK + b"content-encoding: gzip\r\ncontent-length: %d\r\n\r\n%b"


class Response:
    """A listener that keeps all that it is told."""

    may_resend = True

    def __init__(self):
        self.status = self.headers = self.cause = self.sent = None
        self.pieces, self.ended = [], asyncio.get_running_loop().create_future()

    def on_resend(self):
        pass

    def on_head(self, status, headers):
        self.status, self.headers = status, headers

    def on_data(self, chunk):
        self.pieces.append(chunk)

    def on_end(self, cause, sent=True, last=b""):
        self.cause, self.sent, self.body = cause, sent, b"".join([*self.pieces, last])
        self.ended.set_result(self)

    def on_bug(self, error):
        self.ended.set_exception(error)


class Client:
    def __init__(self, runner):
        self.run, self.pool = runner.run, ConnectionPool(Dialer(PATIENCE))

    def start(self, url, method="POST", headers=None, body=b"{}", kind=Response):
        async def start():
            response = kind()
            request = HttpRequest(method, url, headers or {}, body)
            response.call = self.pool.connect(request, response)
            return response

        return self.run(start())

    def finish(self, response):
        return self.run(asyncio.wait_for(response.ended, PATIENCE))

    def fetch(self, *arguments, **options):
        return self.finish(self.start(*arguments, **options))

    def wait(self, seconds):
        self.run(asyncio.sleep(seconds))


@pytest.fixture(params=["asyncio", "uvloop"])
def client(request):
    errors = []
    with asyncio.Runner(loop_factory=pytest.importorskip(request.param).new_event_loop) as runner:
        runner.get_loop().set_exception_handler(lambda loop, context: errors.append(context))
        client = Client(runner)
        yield client
        client.pool.close()
        client.wait(0)
    assert not errors


def sending(data, then=None, step=None):
    def answer(connection, request, body):
        for at in range(0, len(data), step or len(data) or 1):
            connection.sendall(data[at : at + (step or len(data))])
            time.sleep(0.0005 if step else 0)
        if then == "reset":
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        return then and "close"

    return answer


WHOLE = {
    "length": (HELLO, None, 1),
    "chunks": (CHUNKED + b"2;x=y\r\nhe\r\n3\r\nllo\r\n0\r\nlate: 1\r\n\r\n", None, 1),
    "close": (OK + b"\r\nhello", "close", 2),
    "1xx": (b"HTTP/1.1 100 Go\r\n\r\nHTTP/1.1 103 Hints\r\nlate: 1\r\n\r\n" + HELLO, None, 1),
    "1.0": (HELLO.replace(b"1.1", b"1.0"), None, 2),
    "last": (HELLO.replace(OK, OK + b"Connection: close\r\n"), None, 2),
    "gzip": (GZIP % (len(gzip.compress(b"hello")), gzip.compress(b"hello")), None, 1),
}


@pytest.mark.parametrize("step", [None, 1], ids=["at once", "byte by byte"])
@pytest.mark.parametrize("case", WHOLE)
def test_each_framing_gives_the_body_and_is_reused_if_it_can_be(client, case, step):
    data, then, connections = WHOLE[case]
    with scripted(sending(data, then, step)) as (url, seen):
        for _ in range(2):
            response = client.fetch(url)
            assert (response.status, response.body, response.cause) == (200, b"hello", None)
            assert not {"late", "content-encoding"} & set(response.headers)
    assert len(seen) == connections


BROKEN = {
    "short": (HELLO[:-1], "close"),
    "no last chunk": (CHUNKED + b"5\r\nhello\r\n", "close"),
    "bad chunk": (CHUNKED + b"zz\r\n", None),
    "reset": (OK + b"\r\nhello", "reset"),
    "half a head": (OK + b"content-", "close"),
    "silence": (b"", "close"),
    "not http": (b"SSH-2.0\r\n", None),
    "two lengths": (HELLO.replace(OK, OK + b"content-length: 4\r\n"), None),
    "length and chunks": (HELLO.replace(OK, CHUNKED[:-2]), None),
    "spaced name": (OK + b"content-length : 9\r\n\r\nhello", "close"),
    "tab in a name": (OK + b"content-length\t: 9\r\n\r\nhello", "close"),
    "spaced coding": (OK + b"transfer-encoding : chunked\r\n\r\n5\r\nhello\r\n", "close"),
    "folded length": (OK + b"content-length:\r\n 9\r\n\r\nhello", "close"),
    "upgrade": (b"HTTP/1.1 101 X\r\nconnection: upgrade\r\nupgrade: h2c\r\n\r\n", None),
    "long header": (OK + b"x: " + b"y" * 300_000, None),
    "many headers": (HELLO.replace(OK, OK + b"x: y\r\n" * 20_000), None),
    "long trailer": (CHUNKED + b"0\r\nx: " + b"y" * 600_000, None),
    "endless 1xx": (b"HTTP/1.1 102 Wait\r\n\r\n" * 20_000, None),
    "unknown encoding": (HELLO.replace(OK, OK + b"content-encoding: br\r\n"), None),
    "unknown coding": (OK + b"transfer-encoding: gzip, chunked\r\n\r\n0\r\n\r\n", None),
    "bad gzip": (GZIP % (5, b"\x1fello"), None),
    "cut gzip": (GZIP % (17, gzip.compress(b"hello")[:17]), None),
}


@pytest.mark.parametrize("case", BROKEN)
def test_a_broken_response_never_looks_whole_and_is_not_sent_for_again(client, case):
    with scripted(sending(*BROKEN[case])) as (url, seen):
        response = client.fetch(url)
    assert (response.cause is not None, response.sent) == (True, True)
    assert [len(requests) for requests in seen] == [1]


def test_a_reset_that_arrives_with_the_last_bytes_is_not_taken_for_a_close(client):
    is_busy, is_reset = threading.Event(), threading.Event()

    class Busy(Response):
        def on_head(self, status, headers):
            is_busy.set()
            is_reset.wait(PATIENCE)

    def answer(connection, request, body):
        connection.sendall(OK + b"\r\n")
        is_busy.wait(PATIENCE)
        sending(b"hello", "reset")(connection, request, body)
        connection.close()
        is_reset.set()
        return "close"

    with scripted(answer) as (url, _):
        assert isinstance(client.fetch(url, kind=Busy).cause, ConnectionResetError)


@pytest.mark.parametrize(("method", "status"), [("HEAD", 200), ("GET", 204), ("GET", 304)])
def test_some_responses_have_no_body_whatever_their_length(client, method, status):
    with scripted(sending(b"HTTP/1.1 %d X\r\ncontent-length: 5\r\n\r\n" % status)) as (url, _):
        responses = [client.fetch(url, method, body=None) for _ in range(2)]
    assert [(r.status, r.body, r.cause) for r in responses] == [(status, b"", None)] * 2


def test_any_request_arrives_as_one_request(client):
    headers = {"X-Key": "é k", "Content-Length": "1", "transfer-encoding": "chunked", "Host": "x"}
    with scripted(sending(HELLO)) as (url, seen):
        client.fetch(f"{url}/a b/é%2F?q=1 HTTP/1.1#part", "PATCH", headers, b"x" * 3_000_000)
    ((request, body),) = seen[0]
    assert (request.method, request.target) == (b"PATCH", b"/a%20b/%C3%A9%2F?q=1%20HTTP/1.1")
    got = dict(request.headers)
    assert (got[b"x-key"].decode(), got[b"host"].decode(), len(body)) == ("é k", url[7:], 3_000_000)


@pytest.mark.parametrize(
    "fields",
    [
        *[{"headers": {"x": f"secret{c}y: z"}} for c in ("\r\n", "\n", "\r", "\0")],
        *[{"headers": {name: "secret"}} for name in ("", "a b", "a:", "a\n", "a\r\nb")],
        *[{"method": method} for method in ("GET /secret", "GET\n", "CONNECT")],
    ],
)
def test_nothing_can_split_a_request(client, fields):
    with scripted(sending(HELLO)) as (url, seen), pytest.raises(ValueError) as raised:
        client.fetch(url, **fields)
    assert ("secret" in str(raised.value), seen) == (False, [])


@pytest.mark.parametrize("pause", [0, 0.02])
def test_bytes_after_a_response_are_never_the_next_ones(client, pause):
    def answer(connection, request, body):
        if pause:
            connection.sendall(HELLO)
            time.sleep(pause)
        connection.sendall((b"" if pause else HELLO) + HELLO.replace(b"hello", b"stale"))

    with scripted(answer) as (url, seen):
        for _ in range(2):
            assert client.fetch(url).body == b"hello"
            client.wait(pause * 5)
    assert len(seen) == 2


def test_a_connection_is_not_reused_after_a_reply_that_was_left(client):
    with Loopback(Reply(b"first", end="stall"), Reply(b"second")) as server:
        response = client.start(server.url)
        while not response.pieces:
            client.wait(0.005)
        response.call.close()
        assert (client.fetch(server.url).body, server.connections) == (b"second", 2)
    assert not response.ended.done()


def test_an_idle_connection_is_closed_in_time(client, monkeypatch):
    monkeypatch.setattr(link, "IDLE_SECONDS", 0.02)
    with Loopback(Reply(b"hello")) as server:
        client.fetch(server.url)
        client.wait(0.1)
        assert server.all_closed()


class Slow(Response):
    def on_data(self, chunk):
        if not self.pieces:
            self.call.pause()
        self.pieces.append(chunk)


@pytest.mark.parametrize("encoding", [None, "gzip"])
def test_a_paused_reader_is_handed_nothing_and_loses_nothing(client, encoding):
    with Loopback(Reply([b"x" * (1 << 20)] * 20, encoding=encoding)) as server:
        response = client.start(server.url, kind=Slow)
        while not response.pieces:
            client.wait(0.005)
        client.wait(0.05)
        assert len(response.pieces) == 1
        client.run(resume(response))
        assert len(client.finish(response).body) == 20 << 20
        assert max(map(len, response.pieces)) <= 1 << 18
        assert (client.fetch(server.url).cause, server.connections) == (None, 1)


async def resume(response):
    response.call.resume()


def test_a_refused_connection_has_sent_nothing(client):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        response = client.fetch(f"http://127.0.0.1:{unused.getsockname()[1]}")
    assert (type(response.cause), response.sent) == (ConnectionRefusedError, False)


@pytest.mark.parametrize("through_proxy", [False, True])
def test_the_timeout_covers_the_handshake_and_the_tunnel(client, through_proxy):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        client.pool = ConnectionPool(
            Dialer(0.1, proxy=f"http://{address}" if through_proxy else None)
        )
        response = client.fetch(f"https://{address}")
    assert (type(response.cause), response.sent) == (TimeoutError, False)


@pytest.fixture
def authority(tmp_path):
    authority = trustme.CA()
    authority.file = str(tmp_path / "ca.pem")
    authority.cert_pem.write_to_path(authority.file)
    return authority


@pytest.mark.parametrize("through_proxy", [False, True])
def test_certificates_are_checked(client, authority, tmp_path, through_proxy):
    with Loopback(Reply(b"hello")) as server, ExitStack() as stack:
        port = stack.enter_context(nginx(tmp_path, server.url, authority.issue_cert("localhost")))
        proxy = None
        if through_proxy:
            proxy = f"http://127.0.0.1:{stack.enter_context(tinyproxy(tmp_path))}"
        client.pool = ConnectionPool(Dialer(PATIENCE, proxy=proxy))
        untrusted = client.fetch(f"https://localhost:{port}")
        client.pool = ConnectionPool(Dialer(PATIENCE, authority.file, proxy))
        misnamed = client.fetch(f"https://127.0.0.1:{port}")
        for refused in (untrusted, misnamed):
            assert (type(refused.cause), refused.sent) == (ssl.SSLCertVerificationError, False)
        assert not server.requests
        assert [client.fetch(f"https://localhost:{port}").body for _ in "ab"] == [b"hello"] * 2
        assert sum(map(len, client.pool.idle.values())) == 1


def test_a_proxys_password_goes_to_it_alone(client, tmp_path):
    with Loopback(Reply(b"hello")) as server, tinyproxy(tmp_path, "BasicAuth me a.b") as port:
        client.pool = ConnectionPool(Dialer(PATIENCE, proxy=f"http://me:wrong@127.0.0.1:{port}"))
        refused = client.fetch(server.url)
        client.pool = ConnectionPool(Dialer(PATIENCE, proxy=f"http://me:a%2Eb@127.0.0.1:{port}"))
        assert client.fetch(server.url).body == b"hello"
    assert (type(refused.cause), refused.sent) == (ProxyRefused, False)
    assert [request.headers["proxy-authorization"] for request in server.requests] == [None]


def test_the_gateway_streams_through_a_proxy_tls_and_gzip(authority, tmp_path, both_ways):
    texts = [f"word {number} " for number in range(500)]
    zipped = "gzip on; gzip_types *; gzip_proxied any;"
    replies = model("chat", says("chat", *texts)), json_reply({"data": [{"id": "small"}]})
    with (
        Loopback(*replies) as server,
        nginx(tmp_path, server.url, authority.issue_cert("localhost"), zipped) as port,
        tinyproxy(tmp_path) as proxy,
    ):
        upstream = Upstream(
            f"https://localhost:{port}", "chat", headers={"accept-encoding": "gzip"}
        )
        with gateway(upstream, ca_file=authority.file, proxy=f"http://127.0.0.1:{proxy}") as url:
            result = result_of(ask(url, "messages"), "messages")
            assert http().get(f"{url}/v1/models").json()["data"][0]["id"] == "small"
    assert (result.state, result.text) == (State.COMPLETED, "".join(texts))


def test_proxy_variables_are_ignored(monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    with Loopback(model("chat", says("chat", "hi"))) as server, gateway((server, "chat")) as url:
        assert ask(url, "chat").is_success


@pytest.mark.parametrize(
    ("fields", "last_words", "fresh_ones_answer", "status", "counts"),
    [
        ({}, b"", True, 200, [2, 1]),
        ({}, b"", False, 502, [2, 1]),
        ({}, b"HTTP/1.1 2", True, 502, [2]),
        (HOSTED["chat"], b"", True, 502, [2]),
    ],
    ids=["resent", "only once", "not after a byte", "never with a hosted tool"],
)
@pytest.mark.parametrize("then", ["close", "reset"])
def test_a_stale_connection(fields, last_words, fresh_ones_answer, status, counts, then):
    stream, state, answered = says("chat", "hi"), threading.local(), []

    def answer(connection, request, body):
        if hasattr(state, "is_used") or (answered and not fresh_ones_answer):
            sending(last_words)(connection, request, body)
            time.sleep(0.02 if last_words else 0)
            return sending(b"", then)(connection, request, body)
        state.is_used = True
        answered.append(body)
        connection.sendall(OK + b"content-length: %d\r\n\r\n%b" % (len(stream), stream))

    with scripted(answer) as (address, seen), gateway(Upstream(address, "chat")) as url:
        assert [ask(url, "chat", **f).status_code for f in ({}, fields)] == [200, status]
    assert [len(requests) for requests in seen] == counts
