"""The upstream and the clients around the gateways that are measured, both in this process."""

import asyncio
import os
import re
import socket
import ssl
import subprocess
from time import perf_counter

import aiohttp
from aiohttp import web

import deltawire
from benchmarks import gateways
from tests.support import streams

IS_QUICK = bool(os.environ.get("BENCH_QUICK"))
FRAME_GAP = 0.005
CHEAPER = "the cheaper Rust gateway"
# The upstream replaces this with the time at which it writes the frame.
STAMP = "@now@"
LATENCY_DELTAS = 5


class Bench:
    """The upstream, which answers as `answer` says, and the gateways in front of it."""

    def __init__(self, folders, stack):
        self._folders, self._stack, self._workers = folders, stack, {}
        self._listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
        self.port, self._tls_port = (each.getsockname()[1] for each in self._listeners)
        self.answer = None

    async def start(self):
        async def handle(request):
            body = await request.read()
            self.asked_at = perf_counter()
            return await self.answer(request, body)

        self._ca_file, tls = certificates(self._folders.mktemp("tls"))
        app = web.Application(client_max_size=1 << 24)
        app.router.add_post("/{path:.*}", handle)
        self.server = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await self.server.setup()
        for listener, context in zip(self._listeners, (None, tls), strict=True):
            await web.SockSite(self.server, listener, ssl_context=context, backlog=4096).start()
        self.session = self.new_session()

    @staticmethod
    def new_session(idle_seconds=2):
        return aiohttp.ClientSession(
            headers={"authorization": f"Bearer {gateways.KEY}", "content-type": "application/json"},
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=idle_seconds),
        )

    async def stop(self):
        await self.session.close()
        await self.server.cleanup()

    def fresh(self, names, tls=False):
        """New workers, for as long as the `with` block lasts."""
        upstream = f"https://localhost:{self._tls_port}" if tls else f"http://127.0.0.1:{self.port}"
        folder = self._folders.mktemp("gateways")
        return gateways.running(folder, upstream, names, self._ca_file if tls else None)

    def workers(self, peers, client, tls=False):
        """Ours and the peers that serve this client. Each starts when first needed, and stays."""
        peers = [n for n in peers if n != "TensorZero" or client == "chat"]
        names = list(dict.fromkeys(["deltawire", *peers]))
        started = self._workers.setdefault(tls, {})
        started |= self._stack.enter_context(
            self.fresh([n for n in names if n not in started], tls)
        )
        return {name: started[name] for name in names}

    async def ask(self, url, body, session=None):
        """Each chunk, with the time of its arrival."""
        async with (session or self.session).post(url, data=body) as response:
            assert response.status == 200, await response.text()
            return [(perf_counter(), chunk) async for chunk in response.content.iter_any()]


def certificates(folder):
    """The file of a new authority, and a server's context with a certificate from it."""
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for options in (
        "-keyout ca.key -out ca.pem -subj /CN=ca -addext keyUsage=keyCertSign",
        "-keyout own.key -out own.pem -subj /CN=localhost -CA ca.pem -CAkey ca.key "
        "-addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE",
    ):
        subprocess.run(f"{new} {options}".split(), cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "own.pem", folder / "own.key")
    return folder / "ca.pem", context


async def write_frames(request, frames, hold=None):
    """Stream a reply. With `hold`, its second half waits for that event."""
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    for number, frame in enumerate(frames):
        if number:
            await asyncio.sleep(FRAME_GAP)
        if hold and number == len(frames) // 2:
            await hold.wait()
        await response.write(frame.replace(STAMP.encode(), b"@%.7f@" % perf_counter()))
    await response.write_eof()
    return response


def answering(protocol, deltas):
    """The upstream's way to answer, and the text of that answer."""
    frames = streams.turn(protocol, "text", deltas or 20)
    whole = deltawire.translate_response(b"".join(frames), protocol, protocol).content

    async def answer(request, body):
        if deltas:
            return await write_frames(request, frames)
        return web.Response(body=whole, content_type="application/json")

    return answer, "".join(streams.tokens(deltas or 20))


def text_of(protocol, chunks):
    return deltawire.collect([chunk for _, chunk in chunks], protocol).text


def present(workers):
    return {name: worker for name, worker in workers.items() if worker}


async def delays(bench, url, protocol, body):
    """For each delta, how long it spent outside the upstream. The first also bears the request."""
    start = perf_counter()
    chunks = await bench.ask(url, body)
    decoder, found = deltawire.Decoder(protocol), []
    for arrival, chunk in chunks:
        for event in decoder.feed(chunk):
            if isinstance(event, deltawire.TextDelta):
                written = map(float, re.findall("@([0-9.]+)@", event.text))
                found += [arrival - moment for moment in written]
    assert len(found) == LATENCY_DELTAS
    found[0] += bench.asked_at - start
    return found
