"""Every supported client behind one blocking interface, so that each test is written once."""

from contextlib import AsyncExitStack, ExitStack, contextmanager
from dataclasses import dataclass, field

import aiohttp
import anthropic
import httpx
import httpx2
import httpx_sse
import openai
import requests
from anyio.from_thread import start_blocking_portal

import deltawire

ASK = {"model": "m", "messages": [{"role": "user", "content": "hi"}], "stream": True}
LONG = 30.0


def plain(library, name):
    def make(url, timeout):
        client = getattr(library, name)(timeout=timeout, verify=False, trust_env=False)
        return client, lambda: client.stream("POST", url)

    return make


def event_source(name, connect):
    def make(url, timeout):
        client, _ = plain(httpx, name)(url, timeout)
        return client, lambda: connect(client, "POST", url)

    return make


def sdk(client_type, transport):
    def make(url, timeout):
        http, _ = plain(httpx2, transport)(url, timeout)
        client = client_type(
            base_url=url, api_key="test", max_retries=0, timeout=timeout, http_client=http
        )
        api = client.chat.completions if hasattr(client, "chat") else client.messages
        return client, lambda: api.with_streaming_response.create(max_tokens=9, **ASK)

    return make


def requests_session(url, timeout):
    session = requests.Session()
    session.trust_env = False
    return session, lambda: session.post(url, stream=True, timeout=timeout)


def aiohttp_session(**options):
    def make(url, timeout):
        session = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(sock_read=timeout), **options)
        return session, lambda: session.post(url)

    return make


SYNC = {
    "httpx": plain(httpx, "Client"),
    "httpx2": plain(httpx2, "Client"),
    "httpx-sse": event_source("Client", httpx_sse.connect_sse),
    "openai": sdk(openai.OpenAI, "Client"),
    "anthropic": sdk(anthropic.Anthropic, "Client"),
    "requests": requests_session,
}
ON_ANYIO = {
    "httpx": plain(httpx, "AsyncClient"),
    "httpx2": plain(httpx2, "AsyncClient"),
    "httpx-sse": event_source("AsyncClient", httpx_sse.aconnect_sse),
    "openai": sdk(openai.AsyncOpenAI, "AsyncClient"),
    "anthropic": sdk(anthropic.AsyncAnthropic, "AsyncClient"),
}
ASYNC = {f"{name}/{loop}": make for name, make in ON_ANYIO.items() for loop in ("asyncio", "trio")}
ASYNC["aiohttp/asyncio"] = aiohttp_session()
ASYNC["aiohttp-undecoded/asyncio"] = aiohttp_session(auto_decompress=False)


@dataclass
class Reading:
    """What a consumer saw. `each` is called with every item, and leaves by returning True."""

    each: object
    items: list = field(default_factory=list)
    error: deltawire.StreamError | None = None
    stream: object = None

    def take(self, item):
        self.items.append(item)
        return self.each(item) if self.each else False

    @contextmanager
    def catching(self):
        try:
            yield
        except deltawire.StreamError as error:
            self.error = error


class SyncClient:
    """The request stays entered until the client closes, so only deltawire can release it."""

    def __init__(self, name, url, timeout):
        self._exits = ExitStack()
        client, self.request = SYNC[name](url, timeout)
        self._exits.enter_context(client)

    def read(self, each=None, tap=False, entered=True, **options):
        reading = Reading(each)
        source = self._exits.enter_context(self.request()) if entered else self.request()
        reading.stream = (deltawire.tap if tap else deltawire.stream)(source, **options)
        with reading.catching(), reading.stream as items:
            for item in items:
                if reading.take(item):
                    break
        return reading

    def close(self):
        self._exits.close()


class AsyncClient:
    def __init__(self, name, url, timeout):
        self._thread = ExitStack()
        self.portal = self._thread.enter_context(start_blocking_portal(name.partition("/")[2]))
        self._exits = AsyncExitStack()
        client, self.request = self.portal.call(ASYNC[name], url, timeout)
        self.portal.call(self._exits.enter_async_context, client)

    def read(self, each=None, **options):
        reading = Reading(each)
        self.portal.call(lambda: self.consume(reading, **options))
        return reading

    async def consume(self, reading, tap=False, entered=True, **options):
        source = self.request()
        if entered:
            source = await self._exits.enter_async_context(source)
        reading.stream = (deltawire.atap if tap else deltawire.astream)(source, **options)
        with reading.catching():
            async with reading.stream as items:
                async for item in items:
                    if reading.take(item):
                        break

    def close(self):
        with self._thread:
            self.portal.call(self._exits.aclose)
