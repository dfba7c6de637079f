"""Waves of 1,000 concurrent streams through one worker, with faults on both sides."""

import asyncio
import random
import re
import socket
import struct
import sys
import sysconfig
from collections import Counter
from itertools import pairwise
from pathlib import Path
from statistics import median

import aiohttp
import pytest
from aiohttp import web

from deltawire import State
from tests import support
from tests.support import PATHS
from tests.support.harness import PAIRS, Command, question, says, up_to, wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

STREAMS, WAVES = 1000, 8
FATES = ["whole"] * 7 + ["reset", "cut", "vanish"]


def texts(name):
    return [f"[{name} é {number}]" for number in range(8)]


class Wave:
    """The upstream holds every stream half-way until all of them are open."""

    def __init__(self, number):
        self.rng = random.Random(number)
        self.fates = {f"w{number}s{n}": self.rng.choice(FATES) for n in range(STREAMS)}
        self.open = 0
        self.all_open = asyncio.Event()

    async def answer(self, request):
        protocol = next(name for name, path in PATHS.items() if request.path.endswith(path))
        name = re.search(r"w\d+s\d+", await request.text())[0]
        before, after = up_to(says(protocol, *texts(name)), texts(name)[3])
        response = web.StreamResponse()
        response.force_close()
        await response.prepare(request)
        await response.write(b"".join(before))
        await self.all_open.wait()
        if self.fates[name] == "vanish":
            await asyncio.Future()  # until the gateway hangs up
        if self.fates[name] == "whole":
            for piece in support.pieces(b"".join(after), self.rng.randrange(200, 900)):
                await response.write(piece)
                await asyncio.sleep(0)
            return response
        await response.write(after[0][:25])
        if self.fates[name] == "reset":
            connection = request.transport.get_extra_info("socket")
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            request.transport.abort()
        return response

    async def client(self, session, url, name):
        protocol, upstream = self.rng.choice(PAIRS)
        body = question(protocol, name, model=upstream)
        async with session.post(f"{url}/v1{PATHS[protocol]}", json=body) as response:
            received = await response.content.readany()
            self.open += 1
            if self.open == STREAMS:
                self.all_open.set()
            await self.all_open.wait()
            if self.fates[name] == "vanish":
                return response.close()
            received += await response.read()
        result = support.decode(protocol, received)[1]
        assert set(re.findall(rb"w\d+s\d+", received)) == {name.encode()}
        if self.fates[name] == "whole":
            assert (result.state, result.text) == (State.COMPLETED, "".join(texts(name)))
        else:
            assert (result.state, result.text) == (State.FAILED, "".join(texts(name)[:4]))

    async def run(self, listener, url):
        app = web.Application()
        app.router.add_post("/{path:.*}", self.answer)
        server = web.AppRunner(app, access_log=None, handler_cancellation=True)
        await server.setup()
        await web.SockSite(server, listener.dup(), backlog=2 * STREAMS).start()
        async with asyncio.timeout(120):
            async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
                await asyncio.gather(*[self.client(session, url, name) for name in self.fates])
            while server.server.connections:
                await asyncio.sleep(0.01)
        await server.cleanup()


@pytest.fixture
def many_descriptors():
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < 3 * STREAMS:
        pytest.skip("the limit on open files is too low")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_a_thousand_streams_stay_apart_and_leave_nothing_behind(
    tmp_path, many_descriptors, both_ways
):
    route = '[[routes]]\nmodel = "{0}"\nupstreams = [{{url = "{1}", protocol = "{0}"}}]\n'
    memory, fates = [], Counter()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        upstream = f"http://127.0.0.1:{listener.getsockname()[1]}"
        # Conversations that are kept in memory, up to their bound, would look like a leak.
        routes = "".join(route.format(p, upstream) for p in PATHS)
        (tmp_path / "routes.toml").write_text(f"memory_bytes = 0\n{routes}")
        with Command(
            tmp_path, "--config", tmp_path / "routes.toml", "--connect-timeout", 60
        ) as cmd:
            process = Path(f"/proc/{cmd.process.pid}")
            at_rest = len(list((process / "fd").iterdir()))
            for number in range(WAVES):
                wave = Wave(number)
                asyncio.run(wave.run(listener, cmd.url))
                fates.update(wave.fates.values())
                wait_for(lambda: len(list((process / "fd").iterdir())) <= at_rest)
                memory.append(
                    int(re.search(r"VmRSS:\s*(\d+)", (process / "status").read_text())[1])
                )
    print("resident kB after each wave:", memory, "descriptors:", at_rest, dict(fates))
    assert Counter(record.get("error_code") for record in cmd.records) == {
        None: fates["whole"],
        "disconnected": fates["reset"] + fates["cut"],
        "client_left": fates["vanish"],
    }
    assert "Traceback" not in cmd.errors
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        return  # orjson's experimental free-threaded build leaks in every `loads`
    # The heap reaches its working size in a step or two. A leak would add to it with every wave.
    assert median(after - before for before, after in pairwise(memory)) < 0.5 * STREAMS
    assert memory[-1] < 1.25 * memory[0]
