"""`make soak`: two replicas on Redis for ten minutes, with faults, reloads and kills.

The load is light, since the point is time. `SOAK_SECONDS` changes the length. One replica lives
throughout, and its memory and descriptors must stay flat. The other is killed twice, and Redis
once.
"""

import asyncio
import os
import re
import signal
import socket
from functools import partial
from math import ceil, inf
from pathlib import Path
from statistics import median
from time import monotonic

import aiohttp
from aiohttp import web

from tests.soak.traffic import PROTOCOLS, Traffic, answer
from tests.support.harness import Command
from tests.support.redis_server import RedisServer

SECONDS = float(os.environ.get("SOAK_SECONDS", 600))
SAMPLES = 40
LIMIT = 30  # requests a minute, for a client that sends twice as many
KEYS = {name.upper(): f"key-of-{name}" for name in ("free", "talker", "limited", "guest")}
CONFIG = """
store = "{store}"
store_ttl = {ttl}
idle_timeout = 4

[clients]
free.key_env = "FREE"
talker = {{ key_env = "TALKER", tokens_per_day = 1_000_000_000 }}
limited = {{ key_env = "LIMITED", requests_per_minute = {limit} }}
{guest}
"""
ROUTE = '[[routes]]\nmodel = "{0}"\nupstreams = [{{ url = "{1}", protocol = "{0}" }}]\n'


class Replica:
    """A gateway's process. `life` changes when it is killed."""

    def __init__(self, folder, config):
        self._folder, self._config = folder, config
        self.life, self.is_up, self.commands = 0, False, []

    async def start(self):
        command = Command(self._folder / str(self.life), "--config", self._config, **KEYS)
        self.commands.append(command)
        await asyncio.to_thread(command.__enter__)
        self.url, self.process, self.is_up = command.url, command.process, True

    def kill(self):
        self.life, self.is_up = self.life + 1, False
        self.process.kill()

    def sample(self):
        """Return its resident memory in MiB, and its open descriptors."""
        process = Path(f"/proc/{self.process.pid}")
        memory = int(re.search(r"VmRSS:\s*(\d+)", (process / "status").read_text())[1])
        return round(memory / 1024, 1), len(list((process / "fd").iterdir()))


class Soak:
    def __init__(self, folder, redis, upstream):
        self._path, self._redis, self._upstream = folder / "gateway.toml", redis, upstream
        self.replicas = [Replica(folder / name, self._path) for name in "ab"]
        self.samples, self.reloads = [], 0
        for name in "ab":
            (folder / name).mkdir()
        self._configure()

    async def run(self, listener):
        app, heard = web.Application(), {}
        app.router.add_post("/{path:.*}", partial(answer, heard))
        server = web.AppRunner(app, access_log=None, handler_cancellation=True)
        await server.setup()
        await web.SockSite(server, listener).start()
        await asyncio.gather(*[replica.start() for replica in self.replicas])
        timeout = aiohttp.ClientTimeout(30)
        async with aiohttp.ClientSession(timeout=timeout) as session, asyncio.TaskGroup() as tasks:
            self.traffic = traffic = Traffic(session, self.replicas, heard)
            self._tasks, self._began = tasks, monotonic()
            paces = {traffic.ask_once: 0.1, traffic.converse: 2, traffic.ask_limited: 30 / LIMIT}
            paces |= {self._reload: SECONDS / 30, self._sample: SECONDS / SAMPLES}
            for action, seconds in paces.items():
                tasks.create_task(self._every(seconds, action))
            tasks.create_task(self._break_things(session))
        await server.cleanup()

    async def _every(self, seconds, action):
        while monotonic() < self._began + SECONDS:
            self._tasks.create_task(action())
            await asyncio.sleep(seconds)

    async def _break_things(self, session):
        for share, fault in ((0.3, self._kill), (0.5, self._lose_redis), (0.7, self._kill)):
            await asyncio.sleep(self._began + share * SECONDS - monotonic())
            await fault(session)

    async def _kill(self, session):
        self.replicas[1].kill()
        await self.replicas[1].start()

    async def _lose_redis(self, session):
        async def ready():
            async with session.get(f"{self.replicas[0].url}/ready") as response:
                return response.status

        self.traffic.store_is_back = inf
        self._redis.kill()
        assert await ready() == 503
        await asyncio.sleep(3)
        await asyncio.to_thread(self._redis.start)
        self.traffic.store_is_back = monotonic()
        assert await ready() == 200

    async def _reload(self):
        self.reloads += 1
        self._configure()
        for replica in self.replicas:
            if replica.is_up:
                replica.process.send_signal(signal.SIGHUP)

    def _configure(self):
        """Write the file. A client comes and goes, and every third change reopens the store."""
        guest = 'guest.key_env = "GUEST"' if self.reloads % 2 else ""
        ttl = 120 + self.reloads // 3
        text = CONFIG.format(store=self._redis.url, ttl=ttl, limit=LIMIT, guest=guest)
        new = self._path.with_suffix(".new")
        new.write_text(text + "".join(ROUTE.format(each, self._upstream) for each in PROTOCOLS))
        new.replace(self._path)

    async def _sample(self):
        sizes = [each.sample() if each.is_up else ("-", "-") for each in self.replicas]
        self.samples.append(sizes[0])
        shown = "".join(f"{memory:>9} MiB{files:>4} descriptors" for memory, files in sizes)
        print(f"{monotonic() - self._began:5.0f} s{shown}", flush=True)


def test_two_replicas_on_redis(tmp_path):
    with RedisServer(tmp_path) as redis, socket.create_server(("127.0.0.1", 0)) as listener:
        soak = Soak(tmp_path, redis, f"http://127.0.0.1:{listener.getsockname()[1]}")
        try:
            print()
            asyncio.run(soak.run(listener))
        finally:
            commands = [command for replica in soak.replicas for command in replica.commands]
            for command in commands:
                command.__exit__()
    outcomes, admitted = soak.traffic.outcomes, soak.traffic.admitted
    print(
        dict(outcomes), f"\n{soak.reloads} reloads; {admitted} passed the limit of {LIMIT} a minute"
    )
    assert not any("Traceback" in each.errors or "Kept the old" in each.errors for each in commands)
    assert commands[0].errors.count("Reloaded the config") == soak.reloads
    assert outcomes["continued"] and outcomes["over its limit"]
    assert LIMIT * (SECONDS // 61) * 0.9 <= admitted <= LIMIT * ceil(SECONDS / 60)

    # The first quarter is for the heap and the pools to reach their working sizes.
    quarter = len(soak.samples) // 4
    early, late = soak.samples[quarter : 2 * quarter], soak.samples[-quarter:]
    (memory, files), (late_memory, late_files) = (
        [*map(median, zip(*each, strict=True))] for each in (early, late)
    )
    print(f"second quarter: {memory} MiB, {files} descriptors; last: {late_memory}, {late_files}")
    assert late_memory < memory * 1.05 and late_files <= files + 10
