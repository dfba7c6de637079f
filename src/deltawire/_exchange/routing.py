"""Routes, and the settings that every exchange over them follows.

A `Routing` outlives its requests, so it also holds what they have learned: the corrections that
worked, and which upstreams are resting.
"""

import re
from collections.abc import Sequence
from copy import copy
from dataclasses import KW_ONLY, dataclass, field
from fnmatch import translate
from typing import TYPE_CHECKING

from deltawire._base.copies import RebuiltFromFields
from deltawire._base.enums import Limits
from deltawire._base.errors import ConfigError, misused
from deltawire._base.reprs import short_repr
from deltawire._base.settings import (
    ANY,
    CACHE_BYTES,
    CACHE_TTL,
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
from deltawire._engine.filters.base import Contained, Filter, checked
from deltawire._exchange.balance import Resting
from deltawire._exchange.lessons import Lessons
from deltawire._exchange.upstream import Upstream

if TYPE_CHECKING:
    from deltawire._http.cache import ConversionCache


def model_pattern(text: str) -> re.Pattern[str]:
    """Compile a model's name, in which `*` and `?` are wildcards."""
    # Brackets occur in model names, so they stand for themselves.
    return re.compile(translate(text.replace("[", "[[]")))


@short_repr()
@dataclass
class Route(RebuiltFromFields):
    """The upstreams, in order of preference, for a model name or a pattern with `*` and `?`.

    A route with several upstreams translates even within one protocol, to tag state with its
    issuer. A request that offers a hosted tool falls back only if no connection was made, or the
    upstream answered 401 to 405, 429, or 503 or 529 with a JSON error.

    How widely an upstream rests depends on how it failed:

    - For every model, if no connection could be made or its key hook failed.
    - For that model, after a 401, 402, 429, 503 or 529.
    - For that model and client key, if it says that a model or path is missing, or its stream says
      that it is overloaded.
    - For that model, once two conversations have met another error, a cut, a timeout or an empty
      reply, with no success between. If both came with one client key, it rests for that key alone.
    - Not at all, if the request was at fault, a filter failed or the client left.
    """

    model: str = field(
        metadata=setting(ANY, "A model's name, in which * and ? are wildcards", in_file=TEXT)
    )
    upstreams: Sequence[Upstream] = field(
        metadata=setting(ANY, "The upstreams, in order of preference", in_file=TABLES)
    )

    def __post_init__(self) -> None:
        if not self.model:
            raise ConfigError("model", "expected a model name or pattern")
        if not self.upstreams:
            raise ConfigError("upstreams", "expected at least one upstream")
        _check_each("upstreams", self.upstreams, Upstream)
        self._check_accounts()
        self.replying = [upstream.stand_in or upstream for upstream in self.upstreams]
        self.has_choice = len(self.upstreams) > 1
        self.is_weighted = any(upstream.weight for upstream in self.upstreams)
        self.is_pattern = "*" in self.model or "?" in self.model
        self._pattern = model_pattern(self.model)

    def matches(self, model: str) -> bool:
        return self._pattern.match(model) is not None if self.is_pattern else model == self.model

    def _check_accounts(self) -> None:
        """Demand a name of an upstream that only its hook or headers tell from an earlier one.

        An issuer's tag depends on neither, so the two would be sent each other's state.
        """
        accounts: dict[str, object] = {}
        for index, upstream in enumerate(self.upstreams):
            if not (upstream.name or upstream.key_env or upstream.api_key):
                account = upstream.key_hook, upstream.headers_env
                if accounts.setdefault(upstream.issuer, account) != account:
                    problem = "missing: an earlier upstream has this URL and other credentials"
                    raise ConfigError(f"upstreams[{index}].name", problem)


@dataclass
class Routing(RebuiltFromFields):
    """The first route that matches a request's model takes it. Times are in seconds."""

    routes: Sequence[Route] = field(
        metadata=setting(
            ANY, "The routes, of which the first that matches is taken", in_file=TABLES
        )
    )
    _: KW_ONLY
    heartbeat: float = field(
        default=15.0, metadata=seconds("How long a stream may be silent before it gets a heartbeat")
    )
    connect_timeout: float = field(
        default=10.0,
        metadata=seconds("The longest wait to connect to an upstream, proxy and TLS included"),
    )
    # A reply that is not streamed is silent until it is whole, and the SDKs wait this long.
    idle_timeout: float = field(
        default=600.0,
        metadata=seconds("How long an upstream may send nothing, or a client read nothing"),
    )
    total_timeout: float = field(
        default=3600.0, metadata=seconds("The longest that a request may take, fallbacks included")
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
    cache_bytes: int = field(
        default=CACHE_BYTES,
        metadata=setting(
            NOT_NEGATIVE,
            "Memory for the prompts of long conversations, in each worker. 0 keeps none",
            unit="bytes",
            flag="N",
        ),
    )
    cache_ttl: float = field(
        default=CACHE_TTL,
        metadata=seconds("How long a conversation's prompt stays cached after its last turn"),
    )
    max_body_values: int = field(
        default=500_000,
        metadata=setting(POSITIVE, "A request with more JSON values gets 413", flag="N"),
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
        self.cache: ConversionCache | None = None  # It needs a lock, so the driver brings it.
        self.has_store = False  # whether the driver can load and save conversations
        self.has_keys = False  # whether clients bring keys, to which their ids are then locked
        self.is_shared = False  # whether several client keys use the same upstreams

    def inherit(self, earlier: "Routing") -> None:
        """Take over the lessons and rests of the settings that these replace in a reload."""
        self.lessons, self.resting = earlier.lessons, earlier.resting

    def for_operation(self, path: str) -> "Routing":
        """Return the same routes with rests of their own and no corrections, for an operation.

        That a server cannot count tokens says nothing about its replies.
        """
        if path not in self._by_operation:
            routing = copy(self)
            routing.resting, routing.corrections = Resting(), False
            self._by_operation[path] = routing
        return self._by_operation[path]

    def route_for(self, model: str) -> Route | None:
        """Return the first route that matches a model, if any does."""
        for route in self.routes:
            if route.matches(model):
                return route
        return None


def _check_each(argument: str, values: object, kind: type) -> None:
    """Raise TypeError unless an argument is a list of one class. It names the entry at fault."""
    if isinstance(values, str) or not isinstance(values, Sequence):
        raise misused(argument, f"a list of {kind.__name__}s", values)
    for index, value in enumerate(values):
        if not isinstance(value, kind):
            raise misused(f"{argument}[{index}]", f"one {kind.__name__}", value)
