"""`Config`, the gateway's settings, and the rules for clients' keys and their names.

A config checks itself when it is made, so that a mistake shows at start-up or at a reload, and
never in a request. No error quotes a value, since a key is easily pasted in the wrong place.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from deltawire._base.errors import ConfigError
from deltawire._base.redaction import harmless
from deltawire._base.reprs import short_repr
from deltawire._base.settings import (
    TEXT,
    TEXTS,
    Rule,
    check_table,
    config_path,
)
from deltawire._exchange.gateway_settings import Allowance, ClientKeys, GatewaySettings
from deltawire._exchange.headers import read_secret
from deltawire._exchange.routing import Routing
from deltawire._exchange.upstream import Upstream
from deltawire._http.cache import ConversionCache
from deltawire.gateway._client.heads import RESERVED_HEADERS

_OWN_KEYS = Rule("a key or a list of keys", lambda v: TEXT.fits(v) or (TEXTS.fits(v) and bool(v)))


def client_keys_in(variable: str) -> list[str]:
    """The keys in an environment variable, where commas or spaces separate them."""
    return split_keys(read_secret(variable), f"the environment variable {variable}")


def split_keys(text: str, source: str) -> list[str]:
    """The keys in a text, of which there must be one at least."""
    if not (keys := text.replace(",", " ").split()):
        raise ValueError(f"{source} holds no key")
    return keys


def by_position(keys: Sequence[str]) -> dict[str, str]:
    """Return keys under the names `key-1`, `key-2` and so on.

    A name is logged, and one that was derived from a short key would let a reader guess the key.
    """
    return {f"key-{place}": key for place, key in enumerate(dict.fromkeys(keys), 1)}


def check_client_name(name: object) -> None:
    """Raise ValueError for a name that is unfit for the log, such as a key put in its place."""
    if not (isinstance(name, str) and re.fullmatch(r"[\w.@-]{1,64}", name)):
        raise ValueError("a client's name is up to 64 letters, digits and the signs . _ @ -")
    if harmless(name) != name:
        raise ValueError("a client's name looks like a key: the name comes first")


def key_names(keys: ClientKeys) -> dict[str, str]:
    """Return each key's client name. Raise ValueError for a bad name, or for a key with two."""
    names: dict[str, str] = {}
    for name, own in (keys if isinstance(keys, Mapping) else by_position(keys)).items():
        check_client_name(name)
        check_table({name: own}, {name: _OWN_KEYS})
        for key in [own] if isinstance(own, str) else own:
            if names.setdefault(key, name) != name:
                raise ConfigError(name, f"has the same key as {names[key]}")
    return names


def _check_allowances(allowances: Mapping[str, Allowance], clients: set[str]) -> None:
    """Raise `ConfigError` for an allowance under a wrong name, which would limit no one."""
    if not all(isinstance(each, Allowance) for each in allowances.values()):
        raise ConfigError("allowances", "expected an Allowance for each name")
    if allowances.keys() - clients:
        raise ConfigError("allowances", "one of its names is not that of a client in client_keys")


def _check_upstream(upstream: Upstream) -> None:
    """Raise `ConfigError` for what the gateway's HTTP client would silently leave out."""
    if "@" in urlsplit(upstream.endpoint).netloc:
        raise ConfigError("url", "a URL takes no user or password: name the key's variable")
    for option in ("headers", "headers_env"):
        for name in RESERVED_HEADERS.intersection(map(str.lower, getattr(upstream, option))):
            raise ConfigError(f"{option}.{name}", "the gateway sets this header itself")


@short_repr()
@dataclass(kw_only=True)
class Config(GatewaySettings):
    """The routes, who may use them, and where conversations are stored. Times are in seconds.

    A stored item stays while an unexpired response holds it, and the old part of a long
    conversation up to ten minutes longer. A SQLite file has it overwritten within ten seconds after
    that. Redis expires it, but keeps it in its own files until their next rewrite.

    A translated reply that passes one of the `limits` fails. An untouched one goes on and is only
    watched for its ending, with the quirk `past_limit`. It fails too if it has a call and its turn
    is not whole, if it is Gemini's, or if it is too large to have its ids encrypted for a key.

    With `filters`, a compaction and every use of a stored response but its deletion get 400, since
    no filter would see the answer.

    One capture takes at most a sixteenth of `capture_max_bytes`, and so much memory while its
    request is open. If its bodies do not fit, its `about.json` says `"whole": false`.
    """

    def __post_init__(self) -> None:
        if not self.routes:
            raise ConfigError("routes", "expected at least one route")
        super().__post_init__()
        # A reload starts with an empty cache, so no prompt outlives its client's key or its bound.
        self.cache = ConversionCache(self.cache_bytes, self.cache_ttl)
        for index, route in enumerate(self.routes):
            for position, upstream in enumerate(route.upstreams):
                with config_path(f"routes[{index}].upstreams[{position}]"):
                    _check_upstream(upstream)
        self.has_store = self.store is not None
        with config_path("client_keys"):
            self.key_names = key_names(self.client_keys)
        self.has_keys, self.is_shared = bool(self.key_names), len(self.key_names) > 1
        _check_allowances(self.allowances, set(self.key_names.values()))

    def inherit(self, earlier: Routing) -> None:
        """Take over what an earlier config has learned of the upstreams that are unchanged."""
        super().inherit(earlier)
        before = [upstream for route in earlier.routes for upstream in route.replying]
        kept = [each for route in self.routes for each in route.replying if each in before]
        # A lesson would go on changing requests after corrections were turned off.
        taught = {(each.issuer, each.endpoint) for each in kept if self.corrections}
        self.lessons = earlier.lessons.of(taught)
