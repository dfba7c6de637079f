"""Opening a connection: TCP, then a proxy's tunnel if one is set, then TLS."""

import asyncio
import socket
import ssl
from base64 import b64encode
from collections.abc import Callable
from functools import cached_property
from typing import TypeVar
from urllib.parse import unquote_to_bytes, urlsplit

import aiohappyeyeballs
import httptools

from deltawire.gateway._client.heads import MAX_HEAD_BYTES, Origin, origin_of, response_parser

# How long one of a host's addresses is tried alone, as RFC 8305 advises.
NEXT_ADDRESS_SECONDS = 0.25

AnyProtocol = TypeVar("AnyProtocol", bound=asyncio.Protocol)


class ProxyRefused(ConnectionError):
    """The proxy opened no tunnel."""


class Proxy:
    """An HTTP proxy. A user and password in its URL are sent to it alone."""

    def __init__(self, url: str) -> None:
        if not url.startswith("http://"):
            raise ValueError("expected a URL such as http://proxy:3128")
        self.origin, parts = origin_of(url), urlsplit(url)
        self._credentials = b""
        if parts.username is not None:
            pair = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
            self._credentials = b"proxy-authorization: Basic %b\r\n" % b64encode(pair)

    async def tunnel(self, connection: socket.socket, origin: Origin) -> None:
        """Have a new connection to the proxy lead to `origin`."""
        loop, answer = asyncio.get_running_loop(), _ProxyAnswer()
        target = origin.authority.encode()
        head = b"CONNECT %b HTTP/1.1\r\nhost: %b\r\n%b\r\n" % (target, target, self._credentials)
        await loop.sock_sendall(connection, head)
        left = MAX_HEAD_BYTES
        while answer.status < 200:
            if not (left and (data := await loop.sock_recv(connection, left))):
                raise ProxyRefused("the proxy's answer was cut, or too long")
            left -= len(data)
            try:
                answer.parser.feed_data(data)
            except (httptools.HttpParserError, httptools.HttpParserUpgrade):
                raise ProxyRefused("the proxy's answer is not HTTP") from None
        if answer.status >= 300:
            raise ProxyRefused(f"the proxy answered HTTP {answer.status}")


class _ProxyAnswer:
    """Parses a proxy's answer to CONNECT. `status` is 0 until a whole head has come."""

    def __init__(self) -> None:
        self.status = 0
        self.parser = response_parser(self)

    def on_headers_complete(self) -> None:
        self.status = self.parser.get_status_code()


class Dialer:
    """Opens connections, and trusts the system's authorities and those in `ca_file`."""

    def __init__(self, timeout: float, ca_file: str | None = None, proxy: str | None = None):
        self._timeout, self._ca_file = timeout, ca_file
        self._proxy = None if proxy is None else Proxy(proxy)

    @cached_property
    def tls(self) -> ssl.SSLContext:
        """The TLS context. It is made on first use, since reading the authorities is slow."""
        context = ssl.create_default_context()
        context.set_alpn_protocols(["http/1.1"])
        if self._ca_file is not None:
            context.load_verify_locations(self._ca_file)
        return context

    async def dial(self, origin: Origin, factory: Callable[[], AnyProtocol]) -> AnyProtocol:
        """Connect to an origin, and return the protocol that `factory` made for the connection.

        Raises OSError, which is a TimeoutError if all the steps together take too long.
        """
        loop, first = asyncio.get_running_loop(), self._proxy.origin if self._proxy else origin
        async with asyncio.timeout(self._timeout):
            addresses = await loop.getaddrinfo(first.host, first.port, type=socket.SOCK_STREAM)
            connection = await aiohappyeyeballs.start_connection(
                addresses, happy_eyeballs_delay=NEXT_ADDRESS_SECONDS
            )
            try:
                if self._proxy:
                    await self._proxy.tunnel(connection, origin)
            except BaseException:
                connection.close()
                raise
            _, protocol = await loop.create_connection(
                factory,
                sock=connection,
                ssl=self.tls if origin.is_secure else None,
                server_hostname=origin.host.rstrip(".") if origin.is_secure else None,
            )
        return protocol
