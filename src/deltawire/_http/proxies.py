"""Which proxy the environment names for a URL.

httpx reads the proxy variables only in a client, and a client logs each URL, which may hold a key.
A `Transport` therefore uses bare transports and chooses among them here. The standard library's own
test of `NO_PROXY` will not do, since it knows no networks and reads a leading dot differently.
"""

from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit
from urllib.request import getproxies

_DEFAULT_PORTS = {"http": 80, "https": 443}


def environment_proxy(scheme: str, host: str, port: int | None) -> str | None:
    """Return the URL of the proxy for this origin, or None if it is reached directly."""
    settings = getproxies()
    proxy = settings.get(scheme) or settings.get("all")
    port = port or _DEFAULT_PORTS.get(scheme)
    entries = settings.get("no", "").lower().split(",")
    if not proxy or any(_exempts(entry.strip(), scheme, host, port) for entry in entries):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _exempts(entry: str, scheme: str, host: str, port: int | None) -> bool:
    """Return whether one entry of `NO_PROXY` covers an origin. An unreadable one covers none."""
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry, strict=False)
    try:
        named = urlsplit(entry if "://" in entry else f"all://{entry}")
        if named.scheme not in ("all", scheme) or named.port not in (None, port):
            return False
    except ValueError:
        return False
    name = named.hostname or ""
    if name == "*":
        return True
    # A name covers itself and its subdomains. After a dot, it covers only the subdomains.
    name = name.removeprefix("*")
    return bool(name) and (host == name or host.endswith("." + name.removeprefix(".")))
