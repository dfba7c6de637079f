"""Routes, and the settings that every exchange over them follows."""

import re
from collections.abc import Sequence
from copy import copy
from dataclasses import KW_ONLY, dataclass
from fnmatch import translate

from deltawire._engine.filters.base import Contained, Filter, checked
from deltawire._exchange.lessons import Lessons
from deltawire._exchange.resting import Resting
from deltawire._exchange.upstream import Upstream
from deltawire._model.enums import Limits
from deltawire._model.errors import ConfigError
from deltawire._model.misuse import misused
from deltawire._model.settings import FLAG, NOT_NEGATIVE, POSITIVE, check_table, optional

NUMBERS = ("heartbeat", "connect_timeout", "idle_timeout", "total_timeout", "max_body_bytes")

FALLBACK_RULES = {"rest": NOT_NEGATIVE, "max_rest": NOT_NEGATIVE}
FALLBACK_RULES["first_output_timeout"] = optional(POSITIVE)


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

    routes: Sequence[Route]
    _: KW_ONLY
    heartbeat: float = 15.0
    connect_timeout: float = 10.0
    # A reply that is not streamed is silent until it is whole, and the SDKs wait this long.
    idle_timeout: float = 600.0
    total_timeout: float = 3600.0
    first_output_timeout: float | None = None  # after which a stream is left for a spare
    rest: float = 30.0  # for an upstream that fails and names no time
    max_rest: float = 300.0
    max_body_bytes: int = 64 << 20
    limits: Limits | None = None
    filters: Sequence[Filter] = ()
    corrections: bool = True  # whether a refused request may be changed and sent again

    def __post_init__(self) -> None:
        _check_each("routes", self.routes, Route)
        for index, route in enumerate(self.routes):
            earlier = (r for r in self.routes[:index] if r.model == "*" or not route.is_pattern)
            if shadow := next((r for r in earlier if r.matches(route.model)), None):
                problem = f"never reached, since the route {shadow.model!r} comes first"
                raise ConfigError(f"routes[{index}].model", problem)
        check_table(
            {name: getattr(self, name) for name in NUMBERS}, dict.fromkeys(NUMBERS, POSITIVE)
        )
        try:
            self.filters = Contained(checked(self.filters or ()))
        except TypeError as error:
            raise ConfigError("filters", str(error)) from None
        check_table({"corrections": self.corrections}, {"corrections": FLAG})
        check_table({name: getattr(self, name) for name in FALLBACK_RULES}, FALLBACK_RULES)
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
