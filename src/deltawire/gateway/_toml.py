"""The TOML file of routes."""

import os
import tomllib
from pathlib import Path
from typing import Any

from deltawire._exchange.routing import NUMBERS, Route
from deltawire._exchange.upstream import Upstream
from deltawire._model.requests.policy import check_codes
from deltawire._model.settings import (
    FLAG,
    NUMBER,
    TABLE,
    TABLES,
    TEXT,
    TEXTS,
    Rule,
    blaming,
    check_table,
)
from deltawire.gateway._config import Config, client_keys_in

Table = dict[str, Any]

_PROFILE = Rule("a name or a table", lambda value: TEXT.fits(value) or TABLE.fits(value))
_FILE = {"routes": TABLES, "hosts": TEXTS, "corrections": FLAG}
_FILE |= dict.fromkeys(("client_keys_env", "store", "ca_file", "proxy"), TEXT)
_FILE |= dict.fromkeys(("store_ttl", *NUMBERS), NUMBER)
_ROUTE = {"model": TEXT, "upstreams": TABLES, "allow": TEXTS}
_UPSTREAM = dict.fromkeys(("url", "protocol", "model", "key_env", "name"), TEXT)
_UPSTREAM |= {"profile": _PROFILE, "allow": TEXTS}


def load_config(path: str | os.PathLike[str]) -> Config:
    """Read a file of routes. A mistake raises a ValueError that names its key or line."""
    table = tomllib.loads(Path(path).read_text("utf-8-sig"))
    check_table(table, _FILE, "routes")
    routes = []
    for index, entry in enumerate(table.pop("routes")):
        with blaming(f"routes[{index}]"):
            routes.append(_route(entry))
    if variable := table.pop("client_keys_env", None):
        with blaming("client_keys_env"):
            table["client_keys"] = client_keys_in(variable)
    for key in ("store", "ca_file"):
        if key in table and "://" not in table[key]:
            table[key] = str(Path(path).parent / os.path.expanduser(table[key]))
    return Config(routes, **table)


def _route(table: Table) -> Route:
    check_table(table, _ROUTE, "model", "upstreams")
    with blaming("allow"):
        allowed = check_codes(table.get("allow", ()))
    upstreams = []
    for index, entry in enumerate(table["upstreams"]):
        with blaming(f"upstreams[{index}]"):
            check_table(entry, _UPSTREAM, "url", "protocol")
            entry["allow"] = [*allowed, *entry.get("allow", ())]
            upstreams.append(Upstream(**entry))
    return Route(table["model"], upstreams)
