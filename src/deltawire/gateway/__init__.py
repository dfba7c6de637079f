"""An ASGI app that serves all four protocols over upstreams of any of them."""

from deltawire._base.errors import require

require("httptools", "gateway")
require("aiohappyeyeballs", "gateway")

from deltawire._base.errors import ConfigError  # noqa: E402
from deltawire._exchange.gateway_settings import Allowance  # noqa: E402
from deltawire._exchange.routing import Route  # noqa: E402
from deltawire._exchange.upstream import Upstream  # noqa: E402
from deltawire.gateway._app import Gateway  # noqa: E402
from deltawire.gateway._config import Config  # noqa: E402
from deltawire.gateway._toml import load_config  # noqa: E402

__all__ = ["Allowance", "Config", "ConfigError", "Gateway", "Route", "Upstream", "load_config"]
