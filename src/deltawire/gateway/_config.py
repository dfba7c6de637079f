"""Routes, upstreams and settings. Each checks itself, so a mistake shows at start-up."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
from fnmatch import fnmatchcase
from hashlib import blake2s
from math import inf

from yarl import URL

from deltawire._endpoints import endpoint_url, request_headers
from deltawire._redaction import Secrets
from deltawire._vocabulary import check_protocol
from deltawire.requests import Profile, check_codes

_DURATIONS = ("heartbeat", "connect_timeout", "idle_timeout", "total_timeout", "store_ttl")


class ConfigError(ValueError):
    """A setting is wrong. `key` is its path, and `problem` never quotes a secret."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(key, problem)
        self.key = key
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.key}: {self.problem}"


@contextmanager
def blaming(key: str) -> Iterator[None]:
    """Report a ValueError as a mistake at `key`, or below it."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{key}.{error.key}", error.problem) from None
    except ValueError as error:
        raise ConfigError(key, str(error)) from None


def secret(variable: str) -> str:
    # The name is quoted only if it looks like one: a key is easily pasted in its place.
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", variable):
        raise ValueError("expected the name of an environment variable, in capitals")
    if not (value := os.environ.get(variable, "").strip()):
        raise ValueError(f"the environment variable {variable} is not set")
    return value


def client_keys_in(variable: str) -> list[str]:
    if not (keys := secret(variable).replace(",", " ").split()):
        raise ValueError(f"the environment variable {variable} holds no key")
    return keys


@dataclass
class Upstream:
    """One server and account. `model` replaces the client's, and `key_env` holds the key."""

    url: str = field(repr=False)
    protocol: str
    _: KW_ONLY
    model: str | None = None
    key_env: str | None = None
    profile: Profile = field(default_factory=Profile)
    allow: Sequence[str] = ()
    name: str | None = None

    def __post_init__(self) -> None:
        with blaming("protocol"):
            check_protocol(self.protocol)
        with blaming("url"):
            self.endpoint = URL(endpoint_url(self.url, self.protocol))
            if self.endpoint.user or self.endpoint.password:
                raise ValueError("a URL takes no user or password: name the key's variable")
        with blaming("allow"):
            self.allow = sorted(check_codes(self.allow))
        with blaming("key_env"):
            self.key = None if self.key_env is None else secret(self.key_env)
            self.headers = request_headers(self.protocol, self.key)
        self.secrets = Secrets(self.url, self.key)
        # The tag on this upstream's state. Replicas derive the same one, and it reveals nothing.
        identity = self.name or f"{self.endpoint} {self.key_env}"
        self.issuer = blake2s(f"{self.protocol} {identity}".encode(), digest_size=5).hexdigest()
        self.label = self.name or f"{self.endpoint.host}:{self.endpoint.port}"

    def censor(self, error: bytes) -> bytes:
        text = self.secrets.redact(error.decode(errors="surrogateescape"))
        return text.encode(errors="surrogateescape")


@dataclass
class Route:
    """The upstreams, in order of preference, for a model name or a pattern with `*` and `?`."""

    model: str
    upstreams: Sequence[Upstream]

    def __post_init__(self) -> None:
        if not self.model:
            raise ConfigError("model", "expected a model name or pattern")
        if not self.upstreams:
            raise ConfigError("upstreams", "expected at least one upstream")
        self.is_pattern = "*" in self.model or "?" in self.model
        # Brackets occur in model names, so they stand for themselves.
        self._pattern = self.model.replace("[", "[[]")

    def matches(self, model: str) -> bool:
        return fnmatchcase(model, self._pattern)


@dataclass
class Config:
    """The first route that matches a request's model takes it. Times are in seconds."""

    routes: Sequence[Route]
    _: KW_ONLY
    client_keys: Sequence[str] = field(default=(), repr=False)
    hosts: Sequence[str] = ()
    store: str | None = field(default=None, repr=False)
    store_ttl: float = 86400.0
    heartbeat: float = 15.0
    connect_timeout: float = 10.0
    # A reply that is not streamed is silent until it is whole, and the SDKs wait this long.
    idle_timeout: float = 600.0
    total_timeout: float = 3600.0
    max_body_bytes: int = 64 << 20

    def __post_init__(self) -> None:
        if not self.routes:
            raise ConfigError("routes", "expected at least one route")
        for index, route in enumerate(self.routes):
            earlier = (r for r in self.routes[:index] if r.model == "*" or not route.is_pattern)
            if shadow := next((r for r in earlier if r.matches(route.model)), None):
                problem = f"never reached, since the route {shadow.model!r} comes first"
                raise ConfigError(f"routes[{index}].model", problem)
        for name in ("client_keys", "hosts"):
            values = getattr(self, name)
            if isinstance(values, str | Mapping) or not all(v and type(v) is str for v in values):
                raise ConfigError(name, "expected a list of strings, none of them empty")
        for name in (*_DURATIONS, "max_body_bytes"):
            value = getattr(self, name)
            if type(value) not in (int, float) or not 0 < value < inf:
                raise ConfigError(name, "expected a positive number")

    def route_for(self, model: str) -> Route | None:
        return next((route for route in self.routes if route.matches(model)), None)
