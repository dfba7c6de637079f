"""The settings that a gateway has besides those of `Routing`, and each client's `Allowance`.

They are declared here, and not beside `gateway.Config`, because `deltawire serve --help` is made
from them, and must work where the `gateway` extra is missing and that package cannot be imported.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from deltawire._base.reprs import short_repr
from deltawire._base.settings import (
    ANY,
    FLAG,
    POSITIVE,
    TABLE,
    TEXT,
    TEXTS,
    Rule,
    at_least,
    check_settings,
    seconds,
    setting,
)
from deltawire._exchange.routing import Routing, model_pattern

# As the `store`, this keeps conversations in the gateway's own memory.
IN_MEMORY = ":memory:"

ClientKeys = Sequence[str] | Mapping[str, str | Sequence[str]]

_KEYS = Rule("a list of keys, or keys by name", lambda v: isinstance(v, Mapping) or TEXTS.fits(v))


@short_repr()
@dataclass(kw_only=True)
class Allowance:
    """One client's limits, which all its keys share. None is no limit.

    `models` also covers those that a request names in its `fallbacks`, `models` and tools, and the
    list of models shows only what it allows. `requests_per_minute` includes counts of tokens.

    `tokens_per_day` includes cached tokens, and counts every attempt of a request. Where the
    upstream states no count, four bytes are taken for a token, or 400 of a picture or other file.
    That estimate cannot see hidden reasoning, or a history that the upstream keeps. An upstream's
    failure before any output is free. A `background` request gets 403, since its tokens would
    never be seen.
    """

    models: Sequence[str] | None = field(
        default=None,
        metadata=setting(TEXTS, "The models that it may ask for, with * and ? as wildcards"),
    )
    requests_per_minute: int | None = field(
        default=None, metadata=setting(at_least(1), "How many requests it may make in a minute")
    )
    tokens_per_day: int | None = field(
        default=None,
        metadata=setting(at_least(1), "How many input and output tokens it may use in 24 hours"),
    )
    monitoring: bool = field(
        default=False, metadata=setting(FLAG, "Whether /metrics shows it every client's series")
    )

    def __post_init__(self) -> None:
        check_settings(self)
        self._patterns = [model_pattern(each) for each in self.models or ()]
        self.is_counted = bool(self.requests_per_minute or self.tokens_per_day)
        self.is_limited = self.is_counted or self.models is not None

    def allows(self, model: str) -> bool:
        """Whether the client may ask for a model by this name."""
        return self.models is None or any(each.match(model) for each in self._patterns)


@dataclass(kw_only=True)
class GatewaySettings(Routing):
    """The fields of `gateway.Config`, which adds the checks that need the gateway's own code."""

    client_keys: ClientKeys = field(
        default=(),
        repr=False,
        metadata=setting(
            _KEYS, "The keys that clients may use, with or without names", in_file=False
        ),
    )
    allowances: Mapping[str, Allowance] = field(
        default_factory=dict,
        metadata=setting(TABLE, "What each client may do, by its name", in_file=False),
    )
    hosts: Sequence[str] = field(
        default=(),
        metadata=setting(TEXTS, "Host names to serve without keys, behind your own authentication"),
    )
    store: str | None = field(
        default=None,
        repr=False,
        metadata=setting(
            ANY,
            "Where to keep responses for previous_response_id: a SQLite path or a redis:// URL",
            in_file=TEXT,
            flag="PATH_OR_URL",
        ),
    )
    store_ttl: float = field(
        default=86400.0, metadata=seconds("How long a stored response can be continued")
    )
    memory_bytes: int = field(
        default=128 << 20,
        metadata=setting(
            at_least(0),
            "The most that conversations take in memory, with one worker and no store",
            unit="bytes",
            flag="N",
        ),
    )
    ca_file: str | None = field(
        default=None,
        metadata=setting(
            TEXT, "A PEM file of authorities to trust besides the system's", flag="PEM"
        ),
    )
    proxy: str | None = field(
        default=None,
        repr=False,
        metadata=setting(
            TEXT, "An HTTP proxy through which all upstreams are reached by CONNECT", flag="URL"
        ),
    )
    capture: str | None = field(
        default=None,
        metadata=setting(TEXT, "A folder for failed exchanges, prompts included", flag="DIR"),
    )
    capture_max_bytes: int = field(
        default=256 << 20,
        metadata=setting(POSITIVE, "The most that the folder of captures may hold", unit="bytes"),
    )
