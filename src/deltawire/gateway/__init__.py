"""An ASGI app that serves all three protocols over upstreams of any of them."""

from deltawire._extras import require

require("aiohttp", "gateway")

from deltawire.gateway._app import Gateway  # noqa: E402
from deltawire.gateway._config import Config, ConfigError, Route, Upstream  # noqa: E402
from deltawire.gateway._toml import load_config  # noqa: E402

__all__ = ["Config", "ConfigError", "Gateway", "Route", "Upstream", "load_config"]
