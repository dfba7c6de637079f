"""Routes, and the settings that every exchange over them follows.

Which upstreams have failed of late, and which failures say anything about an upstream.

Spreading conversations over upstreams by weight, with weighted rendezvous hashing.

Each upstream draws a number from its own identity and the conversation's, and the best draw wins.
So every worker agrees without sharing anything, and an upstream that is added, removed or resting
moves only its own share of the conversations.
"""

import re
from collections.abc import Sequence
from copy import copy
from dataclasses import KW_ONLY, dataclass, field
from fnmatch import translate
from hashlib import blake2b
from math import inf, log

from deltawire._base.enums import Json, Limits, ProtocolName
from deltawire._base.errors import ConfigError, ErrorInfo, ErrorKind, misused
from deltawire._base.settings import (
    ANY,
    FLAG,
    NOT_NEGATIVE,
    POSITIVE,
    TABLE,
    TABLES,
    TEXT,
    check_settings,
    seconds,
    setting,
)
from deltawire._engine.filters.base import FILTER_FAILED, Contained, Filter, checked
from deltawire._exchange.lessons import Lessons
from deltawire._exchange.upstream import Upstream
from deltawire._protocols import PROTOCOLS
from deltawire._servers.rejections import diagnose

MAX_RESTS = 1024
# Another upstream would find the same fault, and the client must act on it.
REQUEST_AT_FAULT = (ErrorKind.INVALID_REQUEST, ErrorKind.CONTEXT_OVERFLOW)
_FOUND_ON_THIS_SIDE = (FILTER_FAILED, "limit_exceeded", "internal_error")
_MODERATED = r"moderat|flagged|content.(policy|filter)"


def blames_upstream(error: ErrorInfo, model: str) -> bool:
    """Whether other requests for this model are likely to fail there too."""
    if error.kind in REQUEST_AT_FAULT or error.code in _FOUND_ON_THIS_SIDE:
        return False
    words = f"{error.code} {error.message}".lower()
    if error.kind in (ErrorKind.SERVER, ErrorKind.NOT_FOUND) and diagnose(error.message):
        return False  # A chat template's refusal comes as a 500, and a router's as a 404.
    if error.kind is ErrorKind.NOT_FOUND:
        # An API says this also of a file or item that the request names.
        is_model = "model" in words or "deployment" in words or model.lower() in _names(words)
        return is_model or not isinstance(error.native, dict)
    if error.kind is ErrorKind.AUTH:
        return not re.search(_MODERATED, words)
    if error.kind is ErrorKind.RATE_LIMIT:
        # No wait helps one request that is over a whole allowance, and others may fit.
        return "request too large" not in words
    return True


def _names(words: str) -> list[str]:
    return re.findall(r"[\w./:@-]*\w", words)


class Resting:
    """When each rest began and ends. It holds for one model, or with None for the whole upstream.

    Threads can share it with no lock, as they do `Lessons`: a race can only lose a rest.
    """

    __slots__ = ("_rests",)

    def __init__(self) -> None:
        self._rests: dict[tuple[bytes, str | None], tuple[float, float]] = {}

    def left(self, upstream: Upstream, model: str, now: float) -> float:
        """The seconds for which an upstream has yet to rest."""
        if not (rests := self._rests):
            return 0.0
        ends = [rests.get((upstream.identity, scope), (now, now))[1] for scope in (model, None)]
        return max(now, *ends) - now

    def begin(self, upstream: Upstream, model: str | None, now: float, seconds: float) -> None:
        """A failure never shortens a rest that has begun."""
        rests, key = self._rests, (upstream.identity, model)
        rests[key] = now, max(now + seconds, rests.pop(key, (now, now))[1])
        # Clients choose the names, so there is no end to them.
        for oldest in list(rests)[:-MAX_RESTS]:
            rests.pop(oldest, None)

    def end(self, upstream: Upstream, model: str, sent: float) -> None:
        """A request has succeeded. That proves nothing if it was sent before the failure."""
        for key in ((upstream.identity, model), (upstream.identity, None)):
            if (rest := self._rests.get(key)) and rest[0] <= sent:
                self._rests.pop(key, None)


def by_weight(upstreams: Sequence[Upstream], body: Json, protocol: ProtocolName) -> list[Upstream]:
    """Those with a weight in this conversation's order, and then the others in their own."""
    marks = "\n".join(PROTOCOLS[protocol].requests().conversation_marks(body)).encode(
        errors="replace"
    )
    conversation = blake2b(marks, digest_size=16).digest()

    def draw(upstream: Upstream) -> float:
        if upstream.weight is None:
            return inf
        bits = blake2b(upstream.identity + conversation, digest_size=6).digest()
        # The least of exponential draws falls to each in proportion to its rate.
        return -log((int.from_bytes(bits) + 0.5) / (1 << 48)) / upstream.weight

    return sorted(upstreams, key=draw)


@dataclass
class Route:
    """The upstreams, in order of preference, for a model name or a pattern with `*` and `?`."""

    model: str = field(metadata=setting(ANY, "A name, or a pattern with * and ?", in_file=TEXT))
    upstreams: Sequence[Upstream] = field(
        metadata=setting(ANY, "Those that can serve it, in order of preference", in_file=TABLES)
    )

    def __post_init__(self) -> None:
        if not self.model:
            raise ConfigError("model", "expected a model name or pattern")
        if not self.upstreams:
            raise ConfigError("upstreams", "expected at least one upstream")
        _check_each("upstreams", self.upstreams, Upstream)
        self._check_accounts()
        self.has_choice = len(self.upstreams) > 1
        self.is_weighted = any(upstream.weight for upstream in self.upstreams)
        self.is_pattern = "*" in self.model or "?" in self.model
        # Brackets occur in model names, so they stand for themselves.
        self._pattern = re.compile(translate(self.model.replace("[", "[[]")))

    def matches(self, model: str) -> bool:
        return self._pattern.match(model) is not None if self.is_pattern else model == self.model

    def _check_accounts(self) -> None:
        """An issuer's tag cannot depend on a hook or on headers, so it may not tell two apart."""
        accounts: dict[str, object] = {}
        for index, upstream in enumerate(self.upstreams):
            if not (upstream.name or upstream.key_env or upstream.api_key):
                account = upstream.key_hook, upstream.headers_env
                if accounts.setdefault(upstream.issuer, account) != account:
                    problem = "missing: an earlier upstream has this URL and other credentials"
                    raise ConfigError(f"upstreams[{index}].name", problem)


@dataclass
class Routing:
    """The first route that matches a request's model takes it. Times are in seconds."""

    routes: Sequence[Route] = field(
        metadata=setting(
            ANY, "The routes, of which the first that matches is taken", in_file=TABLES
        )
    )
    _: KW_ONLY
    heartbeat: float = field(
        default=15.0, metadata=seconds("Silence after which a stream gets a heartbeat")
    )
    connect_timeout: float = field(
        default=10.0,
        metadata=seconds("For connecting to an upstream, with the proxy's tunnel and TLS"),
    )
    # A reply that is not streamed is silent until it is whole, and the SDKs wait this long.
    idle_timeout: float = field(
        default=600.0,
        metadata=seconds("For an upstream that sends nothing, or a client that reads nothing"),
    )
    total_timeout: float = field(
        default=3600.0, metadata=seconds("For the whole request, fallbacks included")
    )
    first_output_timeout: float | None = field(
        default=None,
        metadata=seconds("How long a stream may go without output before a fallback is asked"),
    )
    rest: float = field(
        default=30.0,
        metadata=setting(
            NOT_NEGATIVE, "How long an upstream rests if it fails and names no time", unit="s"
        ),
    )
    max_rest: float = field(
        default=300.0,
        metadata=setting(NOT_NEGATIVE, "The longest rest. 0 turns resting off", unit="s"),
    )
    max_body_bytes: int = field(
        default=64 << 20,
        metadata=setting(
            POSITIVE,
            "A larger request, unpacked and with its stored history, gets 413",
            unit="bytes",
            flag="N",
        ),
    )
    limits: Limits | None = field(
        default=None, metadata=setting(ANY, "A table of limits on a reply", in_file=TABLE)
    )
    filters: Sequence[Filter] = field(
        default=(), metadata=setting(ANY, "The filters that each reply passes", in_file=False)
    )
    corrections: bool = field(
        default=True,
        metadata=setting(
            FLAG,
            "Whether a request that an upstream rejects may be corrected and sent again",
            flag="",
        ),
    )

    def __post_init__(self) -> None:
        _check_each("routes", self.routes, Route)
        for index, route in enumerate(self.routes):
            earlier = (r for r in self.routes[:index] if r.model == "*" or not route.is_pattern)
            if shadow := next((r for r in earlier if r.matches(route.model)), None):
                problem = f"never reached, since the route {shadow.model!r} comes first"
                raise ConfigError(f"routes[{index}].model", problem)
        check_settings(self)
        try:
            self.filters = Contained(checked(self.filters or ()))
        except TypeError as error:
            raise ConfigError("filters", str(error)) from None
        self.lessons, self.resting = Lessons(), Resting()
        self._by_operation: dict[str, Routing] = {}
        self.has_store = False  # whether the driver can load and save conversations
        self.is_shared = False  # whether several client keys use the same upstreams

    def inherit(self, earlier: "Routing") -> None:
        """Share what the settings that these replace have learned. It is keyed by value."""
        self.lessons, self.resting = earlier.lessons, earlier.resting

    def for_operation(self, path: str) -> "Routing":
        """The same routes for a path whose failures and refusals say nothing of replies."""
        if path not in self._by_operation:
            routing = copy(self)
            routing.resting, routing.corrections = Resting(), False
            self._by_operation[path] = routing
        return self._by_operation[path]

    def route_for(self, model: str) -> Route | None:
        for route in self.routes:
            if route.matches(model):
                return route
        return None


def _check_each(argument: str, values: object, kind: type) -> None:
    for value in values if isinstance(values, Sequence) else [None]:
        if not isinstance(value, kind):
            raise misused(argument, f"a list of {kind.__name__}s", value or values)
