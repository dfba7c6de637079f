"""Who may use the gateway.

With client keys, a request must bring one. Without them the gateway spends its upstreams' keys for
anyone who reaches it, so it serves only this machine and the hosts that it was told of. A web page
in a local browser is on this machine too. It gives itself away by `origin`, or, if its own name has
been pointed at 127.0.0.1, by `host`.
"""

import re
from functools import lru_cache
from hashlib import sha256
from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import parse_qsl

from deltawire._exchange.answers import rejection
from deltawire._protocols import PROTOCOLS
from deltawire._servers.clouds import NO_SIGV4, is_aws_signing
from deltawire.gateway._config import Config

MAX_HOST_LENGTH = 300
_HOST = re.compile(r"\[([^]]+)\](?::[0-9]*)?|([^:]+)(?::[0-9]*)?").fullmatch


@lru_cache(maxsize=256)
def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_loopback(host: str) -> bool:
    """Whether a host name or address is this machine's own."""
    address = _address(host)
    return address.is_loopback if address else host == "localhost"


@lru_cache(maxsize=256)
def _place(host_header: str, peer: str | None) -> tuple[str, bool]:
    """Return the host that a request names, and whether that and its sender are this machine."""
    found = _HOST(host_header.lower()) if len(host_header) < MAX_HOST_LENGTH else None
    host = (found[1] or found[2]) if found else ""
    is_remote = peer is not None and _address(peer) is not None and not is_loopback(peer)
    return host, is_loopback(host) and not is_remote


@lru_cache(maxsize=32)
def _digest(key: str) -> str:
    """Return a key's digest. The cache goes by a hash too, so its speed tells no part of a key."""
    return sha256(key.strip().encode("latin-1")).hexdigest()


def _key_in(headers: dict[str, str], name: str) -> str:
    """Return the key that a header holds, or "". In `authorization` it follows a scheme."""
    if name != "authorization":
        return headers.get(name, "")
    scheme, _, token = headers.get(name, "").partition(" ")
    return token if scheme.lower() == "bearer" else ""


class Access:
    """The checks of one config. Each raises `Rejection` for a request that may not be served."""

    def __init__(self, config: Config) -> None:
        # Looking up a digest takes no time that depends on how much of a key is right.
        self.names = {sha256(k.encode()).hexdigest(): name for k, name in config.key_names.items()}
        self._hosts = {host.lower() for host in config.hosts}
        # A client may give its key in any protocol's header, whichever protocol it speaks.
        named = (name for each in PROTOCOLS.values() for name in each.endpoint.key_header(""))
        self._key_headers = list(dict.fromkeys(named))

    def check_place(self, headers: dict[str, str], peer: str | None) -> None:
        """Without keys, keep out other machines, and web pages that a local browser shows."""
        if self.names:
            return
        if "origin" in headers:
            message = "a gateway without client keys takes no requests from a browser"
            raise rejection(403, "origin_refused", message)
        host, is_local = _place(headers.get("host", "")[:MAX_HOST_LENGTH], peer)
        if not is_local and host not in self._hosts:
            message = "a gateway without client keys answers only to a loopback host"
            raise rejection(403, "host_refused", message)

    def identify(self, headers: dict[str, str], parameter: str = "", raw: bytes = b"") -> str:
        """Return the digest of the client's key, which owns whatever is stored for it.

        A protocol may allow the key as a `parameter` in the query of `raw`, the URL as it was sent.
        """
        for name in self._key_headers:
            if name in headers and (digest := self._admitted(_key_in(headers, name))):
                return digest
        if parameter:
            query = parse_qsl(raw.partition(b"?")[2].decode("latin-1"), encoding="latin-1")
            if digest := self._admitted(dict(query).get(parameter, "")):
                return digest
        if self.names:
            message = "the request has no valid key for this gateway"
            if is_aws_signing(headers.get("authorization", "")):
                message += f", and {NO_SIGV4}: give the client the key as its API key"
            raise rejection(401, "invalid_api_key", message)
        return "anonymous"

    def _admitted(self, key: str) -> str | None:
        """Return a key's digest, unless the key is empty or the gateway knows only others."""
        digest = _digest(key) if key else None
        return digest if digest in self.names or not self.names else None
