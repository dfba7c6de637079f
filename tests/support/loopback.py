"""A real HTTP/1.1 server on the loopback interface that follows a script, faults included.

    with Loopback(Reply([first, Pause(0.1), second], end="reset")) as server:
        httpx.post(server.url)

Replies are used in order and the last one repeats. A reply may also be a function from the
`Request` to a `Reply`. The server runs in threads, so it serves sync and async clients alike.

What `deltawire serve` asks as it starts is no part of a script. It gets 404, or what the function
`describe` makes of it, and is listed in `questions`.
"""

import json
import select
import socket
import struct
import threading
import time
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler

PATIENCE = 10.0


@dataclass
class Pause:
    seconds: float


@dataclass
class Reply:
    """Each step is bytes to send, a `Pause`, or a `threading.Event` to wait for.

    `end` is "finish" (end the body properly), "close" (hang up without doing so), "reset" (send a
    TCP reset) or "stall" (say nothing more until the client leaves). `framing` is "chunked",
    "length", "close" for a body that ends with its connection, or None to leave it to `headers`
    and the steps. `encoding` is "gzip" or "deflate", flushed at each step. With `status=None`
    the ending comes before any header.
    """

    steps: bytes | Iterable = b""
    status: int | None = 200
    headers: dict = field(default_factory=dict)
    end: str = "finish"
    framing: str | None = "chunked"
    encoding: str | None = None


def json_reply(body, status=200, headers=None):
    headers = {"content-type": "application/json", **(headers or {})}
    return Reply(json.dumps(body).encode(), status, headers, framing="length")


@dataclass
class Request:
    method: str
    path: str
    headers: Message
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Loopback:
    def __init__(self, *replies, describe=lambda request: json_reply({}, 404)):
        self.describe, self.questions = describe, []
        self.replies = list(replies)
        self.requests = []
        self.connections = 0
        self._open = set()
        self._lock = threading.Lock()
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.port = self._listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._closing = False
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def close(self):
        self._closing = True
        socket.create_connection(("127.0.0.1", self.port)).close()
        self._acceptor.join()
        self._listener.close()
        for connection in list(self._open):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    @property
    def open_connections(self):
        return len(self._open)

    def all_closed(self, timeout=PATIENCE):
        """Wait until no connection is open, and say whether that happened."""
        deadline = time.monotonic() + timeout
        while self._open and time.monotonic() < deadline:
            time.sleep(0.002)
        return not self._open

    def _accept(self):
        while True:
            connection, address = self._listener.accept()
            if self._closing:
                return connection.close()
            self.connections += 1
            self._open.add(connection)
            threading.Thread(target=self._serve, args=(connection, address), daemon=True).start()

    def _serve(self, connection, address):
        with suppress(OSError), connection:
            _Handler(connection, address, self)
        self._open.discard(connection)

    def _reply_to(self, request):
        if request.headers["user-agent"] == "deltawire-discovery":
            self.questions.append(request)
            return self.describe(request)
        with self._lock:
            reply = self.replies[min(len(self.requests), len(self.replies) - 1)]
            self.requests.append(request)
        return reply(request) if callable(reply) else reply


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        reply = self.server._reply_to(Request(self.command, self.path, self.headers, body))
        if reply.status is not None:
            self._send(reply)
        if reply.end != "finish" or reply.framing == "close" or reply.status is None:
            self.close_connection = True
        if reply.end == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        elif reply.end == "stall":
            self.connection.recv(1)

    do_GET = do_DELETE = do_POST

    def _send(self, reply):
        steps = [reply.steps] if isinstance(reply.steps, bytes) else reply.steps
        headers = {"content-type": "text/event-stream"}
        if reply.encoding:
            steps = _compressed(steps, reply)
            headers["content-encoding"] = reply.encoding
        if reply.framing == "length":
            steps = list(steps)
            size = sum(len(step) for step in steps if isinstance(step, bytes))
            headers["content-length"] = size + (reply.end != "finish")
        elif reply.framing == "chunked":
            headers["transfer-encoding"] = "chunked"
        elif reply.framing == "close":
            headers["connection"] = "close"
        self.send_response_only(reply.status)
        for name, value in (headers | {k.lower(): v for k, v in reply.headers.items()}).items():
            self.send_header(name, str(value))
        self.end_headers()
        for step in steps:
            self._take(step, reply.framing == "chunked")
        if reply.framing == "chunked" and reply.end == "finish":
            self.wfile.write(b"0\r\n\r\n")

    def _take(self, step, chunked):
        if isinstance(step, Pause):
            readable = select.select([self.connection], [], [], step.seconds)[0]
            if readable and not self.connection.recv(1, socket.MSG_PEEK):
                raise ConnectionAbortedError("the client left")
        elif isinstance(step, threading.Event):
            if not step.wait(PATIENCE):
                raise ConnectionAbortedError("the event was never set")
        elif step:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(step), step) if chunked else step)


def _compressed(steps, reply):
    packer = zlib.compressobj(wbits={"gzip": 31, "deflate": 15}[reply.encoding])
    for step in steps:
        is_data = isinstance(step, bytes)
        yield packer.compress(step) + packer.flush(zlib.Z_SYNC_FLUSH) if is_data else step
    if reply.end == "finish":
        yield packer.flush()
