"""The soak's upstream and clients. Every reply is checked against what its upstream sent.

A request's text names it and its fate, such as `r17-cut`. The upstream answers with words that hold
that name, so a reply that reaches the wrong client cannot pass.
"""

import asyncio
import random
import re
import socket
import struct
from collections import Counter
from itertools import count
from time import monotonic

import aiohttp
from aiohttp import web

from deltawire import State
from tests import support
from tests.support import PATHS
from tests.support.harness import question, says, up_to

PROTOCOLS = ("chat", "messages", "responses")
FATES = ["whole"] * 12 + ["reset", "cut", "stall", "refuse", "vanish"]
NAME = re.compile(r"r\d+-[a-z]+")
TURNS = 6


def words(name):
    return [f"[{name} é {number}]" for number in range(6)]


async def answer(heard, request):
    """Answer as the last name in the request says. Note its names and its earlier replies."""
    protocol = next(each for each in PROTOCOLS if request.path.endswith(PATHS[each]))
    text = await request.text()
    name = NAME.findall(text)[-1]
    fate = name.partition("-")[2]
    heard[name] = list(dict.fromkeys(NAME.findall(text))), text.count(" 5]")
    if fate == "refuse":
        return web.json_response({"error": {"message": "Overloaded"}}, status=503)
    before, after = up_to(says(protocol, *words(name)), words(name)[2])
    response = web.StreamResponse()
    await response.prepare(request)
    await response.write(b"".join(before))
    await asyncio.sleep(0.3)
    if fate in ("stall", "vanish"):
        await asyncio.Future()  # until the gateway hangs up
    await response.write(b"".join(after) if fate == "whole" else after[0][:25])
    if fate == "reset":
        connection = request.transport.get_extra_info("socket")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        request.transport.abort()
    return response


class Traffic:
    """Clients that spread their requests over the replicas that are up.

    `outcomes` counts how requests ended. Any ending that nothing excuses raises AssertionError.
    """

    def __init__(self, session, replicas, heard):
        self.outcomes = Counter()
        self.store_is_back = 0.0  # the time from which Redis has to answer
        self.admitted = 0  # requests of the limited client
        self._session, self._replicas, self._heard = session, replicas, heard
        self._rng, self._numbers = random.Random(29), count()

    async def ask_once(self):
        """Send one request of any protocol, to an upstream of any, with any fate."""
        protocol, upstream = self._rng.choice(PROTOCOLS), self._rng.choice(PROTOCOLS)
        await self._ask("free", protocol, self._rng.choice(FATES), model=upstream)

    async def ask_limited(self):
        if await self._ask("limited", "chat", "whole", model="chat"):
            self.admitted += 1

    async def converse(self):
        """Hold a stored conversation, whose turns land on either replica."""
        names, previous = [], None
        for _ in range(TURNS):
            began, fields = monotonic(), {"model": "chat", "previous_response_id": previous}
            if not (turn := await self._ask("talker", "responses", "whole", **fields)):
                continue  # Like a real client, it goes on from the last reply that it got.
            name, result, heard = turn
            assert heard == ([*names, name], len(names)), (name, heard)
            self.outcomes["continued"] += bool(previous)
            if began >= self.store_is_back:  # Otherwise the reply may not have been stored.
                names, previous = [*names, name], result.id

    async def _ask(self, client, protocol, fate, **fields):
        """Return the name, the result and what the upstream heard, if the reply was whole."""
        name, began = f"r{next(self._numbers)}-{fate}", monotonic()
        replica = self._rng.choice([each for each in self._replicas if each.is_up])
        life, received = replica.life, b""
        body, key = question(protocol, name, **fields), {"x-api-key": f"key-of-{client}"}
        url = f"{replica.url}/v1{PATHS[protocol]}"
        try:
            async with self._session.post(url, json=body, headers=key) as response:
                if response.status != 200:
                    return await self._check_refusal(response, client, fate, began)
                async for piece in response.content.iter_any():
                    received += piece
                    if fate == "vanish":
                        self.outcomes["hung up"] += 1
                        return response.close()
        except aiohttp.ClientError:
            assert replica.life != life, f"{name} lost its connection to a replica that was up"
            result = support.decode(protocol, received)[1]
            assert result.state is not State.COMPLETED or result.text == "".join(words(name))
            self.outcomes["lost with its replica"] += 1
            return None
        finally:
            heard = self._heard.pop(name, None)
        result = support.decode(protocol, received)[1]
        assert set(NAME.findall(received.decode())) == {name}
        state, said = (State.COMPLETED, 6) if fate == "whole" else (State.FAILED, 3)
        assert (result.state, result.text) == (state, "".join(words(name)[:said])), name
        self.outcomes[fate] += 1
        return (name, result, heard) if fate == "whole" else None

    async def _check_refusal(self, response, client, fate, began):
        text = await response.text()
        if response.status == 429 and client == "limited":
            assert 0 < int(response.headers["retry-after"]) <= 60
            self.outcomes["over its limit"] += 1
        elif response.status == 503 and "store_unavailable" in text:
            assert client != "free" and began < self.store_is_back, text
            self.outcomes["refused without Redis"] += 1
        else:
            assert (fate, response.status) == ("refuse", 503), text
            self.outcomes[fate] += 1
