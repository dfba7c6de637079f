"""Ordinary clients and upstreams that offer an upgrade, bend HTTP, or hang up."""

import gzip
import json
import shutil
import socket
import subprocess
import sys
import threading
import time
from http.client import HTTPResponse
from importlib import import_module

import pytest

from deltawire.gateway import Gateway, Upstream
from tests.gateway.operating import lines
from tests.support import harness
from tests.support.harness import Command, ask, config_for, hosted, http, question
from tests.support.loopback import PATIENCE, Loopback, json_reply
from tests.support.peers import scripted

ANSWER = {"choices": [{"message": {"role": "assistant", "content": "ok"}, "finish_reason": "stop"}]}
BODY = json.dumps(ANSWER).encode()
OK = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n"
SIZED = b"content-length: %d\r\n\r\n%b" % (len(BODY), BODY)
CHUNKS = b"transfer-encoding: chunked\r\n\r\n%x%%b\r\n%b\r\n0\r\n\r\n" % (len(BODY), BODY)
ZIPPED = b"content-length: %d\r\n\r\n%b" % (len(gzip.compress(BODY)), gzip.compress(BODY))
BENT = {
    "padded chunk size": OK + CHUNKS % b"  ",
    "tab after a chunk size": OK + CHUNKS % b"\t",
    "bare LF": (OK + SIZED).replace(b"\r", b""),
    "folded header": OK + b"x-request-id: a;\r\n b\r\n\tc\r\n" + SIZED,
    "folded at a bare LF": OK + b"x-policy: a;\n b\n" + SIZED,
    "control character": OK + b"x-request-id: a\x01\x7f\xe9b\r\n" + SIZED,
    "charset as encoding": OK + b"content-encoding: UTF-8\r\n" + SIZED,
    "list of encodings": OK + b"content-encoding: identity, GZIP\r\n" + ZIPPED,
    "length beside chunks": OK + b"content-length: 3\r\n" + CHUNKS % b"",
    "length after chunks": OK + (CHUNKS % b"").replace(b"\r\n", b"\r\ncontent-length: 3\r\n", 1),
    "length twice": OK + b"Content-Length: %d\r\nx: y\r\n" % len(BODY) + SIZED,
    "list of lengths": OK + SIZED.replace(b": ", b": %d, " % len(BODY), 1),
    "no reason": OK.replace(b" OK", b"") + SIZED,
    "later version": OK.replace(b"1.1", b"1.2") + SIZED,
    "long head": OK + b"x: %b\r\n" % (b"y" * 90_000) + SIZED,
    "offer of h2": OK + b"upgrade: h2,h2c\r\nconnection: Upgrade\r\n" + SIZED,
}
zstd = import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
FRAMES = zstd.compress(BODY[:9]) + zstd.compress(BODY[9:])
ZSTD = {"zstd": FRAMES, "cut zstd": FRAMES + FRAMES[:5], "not zstd": BODY}
H2C = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABkAAQAAP__\r\n"
WEBSOCKET = (
    b"GET /v1/responses HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\n"
    b"Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
    b"Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n"
)
JAVA = """
import java.net.URI;
import java.net.http.*;

class Ask {
    public static void main(String[] given) throws Exception {
        var client = HttpClient.newHttpClient();
        var sized = HttpRequest.BodyPublishers.ofString(given[1]);
        var chunked = HttpRequest.BodyPublishers.fromPublisher(sized);
        for (var body : java.util.List.of(sized, chunked, sized)) {
            var request = HttpRequest.newBuilder(URI.create(given[0])).POST(body).build();
            System.out.println(client.send(request, HttpResponse.BodyHandlers.ofString()).body());
        }
    }
}
"""
on_connection = threading.local()


def answer(connection, request, body):
    """Reply as the prompt says. "drop N" hangs up after N seconds, on a connection in use."""
    text = json.loads(body)["messages"][0]["content"]
    if text.startswith("drop") and hasattr(on_connection, "is_used"):
        time.sleep(float(text.split()[1]))
        return "close"
    on_connection.is_used = True
    if text.startswith("slowly "):
        reply = b"HTTP/1.1 100 Continue\r\n\r\n" + BENT[text.removeprefix("slowly ")]
        for at in range(0, len(reply), 7):
            connection.sendall(reply[at : at + 7])
            time.sleep(0.002)
    elif packed := ZSTD.get(text):
        head = b"content-encoding: zstd\r\ncontent-length: %d\r\n\r\n" % len(packed)
        connection.sendall(OK + head + packed)
    else:
        connection.sendall(BENT.get(text, OK + SIZED))
    return None


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with scripted(answer) as (upstream, seen):
        flags = "--upstream", upstream, "--protocol", "chat", "--no-discovery"
        with Command(tmp_path_factory.mktemp("peers"), *flags) as command:
            command.upstream, command.seen = upstream, seen
            yield command


def connect(url):
    return socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])), PATIENCE)


def response_on(client):
    response = HTTPResponse(client)
    response.begin()
    return response.status, response.read()


def offering(chunked=False):
    """The head and the body of a request that offers h2c."""
    body = json.dumps(question("chat", stream=False)).encode()
    head = b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\n" + H2C
    if chunked:
        return head + b"Transfer-Encoding: chunked\r\n\r\n", b"%x\r\n%b\r\n0\r\n\r\n" % (
            len(body),
            body,
        )
    return head + b"Content-Length: %d\r\n\r\n" % len(body), body


def check_offers_are_ignored(url):
    with connect(url) as client:
        for head, body in (offering(), offering(chunked=True)):
            client.sendall(head + body)
            assert response_on(client) == (200, BODY)
            client.sendall(head)
            time.sleep(0.02)
            client.sendall(body)
            assert response_on(client) == (200, BODY)


def test_an_offer_of_h2c_is_ignored(served):
    check_offers_are_ignored(served.url)


def test_offers_may_be_pipelined_and_may_close(served):
    request = b"".join(offering())
    with connect(served.url) as client:
        client.sendall(request * 2 + request.replace(b"Upgrade, ", b"Upgrade, close, "))
        assert client.makefile("rb").read().count(BODY) == 3


def test_no_tunnel_is_opened(served):
    with connect(served.url) as client:
        client.sendall(b"CONNECT /v1 HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert response_on(client)[0] == 404
        assert client.recv(1) == b""


@pytest.mark.skipif(not shutil.which("javac"), reason="needs a JDK")
def test_javas_own_client_is_served(served, tmp_path):
    (tmp_path / "Ask.java").write_text(JAVA)
    given = f"{served.url}/v1/chat/completions", json.dumps(question("chat", stream=False))
    command = ["java", "-XX:TieredStopAtLevel=1", tmp_path / "Ask.java", *given]
    assert subprocess.check_output(command, timeout=60).splitlines() == [BODY] * 3


def test_a_mounted_app_ignores_an_offer_if_its_server_does(served):
    with hosted(Gateway(config_for(Upstream(served.upstream, "chat"))), http="h11") as url:
        check_offers_are_ignored(url)


def test_a_mounted_app_says_so_if_its_server_drops_the_body(served):
    app = Gateway(config_for(Upstream(served.upstream, "chat")))
    with hosted(app, http="httptools") as url, connect(url) as client:
        client.sendall(b"".join(offering()))
        status, body = response_on(client)
    assert (status, b"--http h11" in body) == (400, True)


def test_a_websocket_gets_426_and_the_connection_goes_on(served):
    with connect(served.url) as client:
        client.sendall(WEBSOCKET)
        status, body = response_on(client)
        assert (status, json.loads(body)["error"]["code"]) == (426, "websocket_unsupported")
        client.sendall(b"".join(offering()))
        assert response_on(client) == (200, BODY)


@pytest.mark.parametrize("library", ["none", "websockets-sansio"])
def test_a_mounted_app_gives_a_websocket_426(served, library):
    app = Gateway(config_for(Upstream(served.upstream, "chat")))
    with hosted(app, http="httptools", ws=library) as url, connect(url) as client:
        client.sendall(WEBSOCKET)
        status, body = response_on(client)
    assert (status, json.loads(body)["error"]["code"]) == (426, "websocket_unsupported")


@pytest.mark.parametrize("case", BENT)
def test_a_reply_that_httpx_reads_is_read(served, case):
    for url in (served.upstream, served.url, served.url):
        assert ask(url, "chat", text=case, stream=False).content == BODY


@pytest.mark.parametrize("case", ["length twice", "list of lengths"])
def test_a_repeated_length_is_read_from_a_head_in_pieces(served, case):
    assert ask(served.url, "chat", text=f"slowly {case}", stream=False).content == BODY


@pytest.mark.parametrize(("case", "status"), [("zstd", 200), ("cut zstd", 502), ("not zstd", 502)])
def test_zstd_is_undone_though_it_was_not_asked_for(served, case, status):
    reply = ask(served.url, "chat", text=case, stream=False)
    assert (reply.status_code, reply.content == BODY) == (status, status == 200)


@pytest.mark.parametrize(("seconds", "status", "resent"), [(0, 200, 1), (1.2, 502, None)])
def test_a_request_is_sent_again_only_after_a_hangup_at_once(served, seconds, status, resent):
    text, logged = f"drop {seconds}", len(served.records)
    assert ask(served.url, "chat", stream=False).is_success
    assert ask(served.url, "responses", text=text, stream=False).status_code == status
    sent = [body for requests in served.seen for _, body in requests if text.encode() in body]
    assert len(sent) == 1 + (resent or 0)
    harness.wait_for(lambda: lines(served, logged + 2)[-1]["client_protocol"] == "responses")
    assert [line.get("resent") for line in served.records[-2:]] == [None, resent]


def test_a_connection_in_steady_use_is_replaced_at_its_greatest_age(tmp_path):
    setup = "from deltawire.gateway._client import link; link.MAX_AGE_SECONDS = 0.3"
    with Loopback(json_reply(ANSWER)) as server:
        flags = "--upstream", server.url, "--protocol", "chat", "--no-discovery"
        with Command(tmp_path, *flags, setup=setup) as command:
            body, url = question("chat", stream=False), f"{command.url}/v1/chat/completions"
            harness.wait_for(lambda: http().post(url, json=body).json() and server.connections > 2)
            assert len(server.requests) > server.connections
            assert server.all_closed()  # An idle one goes at that age too.
            assert not any("resent" in line for line in command.records)
