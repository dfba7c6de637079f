"""The gateway's settings. Each checks itself, so a mistake shows at start-up."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from deltawire._exchange.routing import Routing
from deltawire._exchange.upstream import read_secret
from deltawire._model.errors import ConfigError
from deltawire._model.settings import POSITIVE, TEXT, TEXTS, check_table, optional

_RULES = {"client_keys": TEXTS, "hosts": TEXTS, "store_ttl": POSITIVE}
_RULES |= dict.fromkeys(("ca_file", "proxy"), optional(TEXT))


def client_keys_in(variable: str) -> list[str]:
    """The keys in an environment variable, where commas or spaces separate them."""
    if not (keys := read_secret(variable).replace(",", " ").split()):
        raise ValueError(f"the environment variable {variable} holds no key")
    return keys


@dataclass(kw_only=True)
class Config(Routing):
    """The routes, who may use them, and where conversations are stored. Times are in seconds."""

    client_keys: Sequence[str] = field(default=(), repr=False)
    hosts: Sequence[str] = ()
    store: str | None = field(default=None, repr=False)
    store_ttl: float = 86400.0
    ca_file: str | None = None
    proxy: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_table({name: getattr(self, name) for name in _RULES}, _RULES)
        for index, route in enumerate(self.routes):
            for position, upstream in enumerate(route.upstreams):
                if "@" in urlsplit(upstream.endpoint).netloc:
                    problem = "a URL takes no user or password: name the key's variable"
                    raise ConfigError(f"routes[{index}].upstreams[{position}].url", problem)
        self.has_store = self.store is not None
        self.is_shared = len(set(self.client_keys)) > 1
