"""The TOML file of routes."""

import os
import tomllib
from pathlib import Path
from typing import Any

from deltawire.gateway._config import Config, ConfigError, Route, Upstream, blaming, client_keys_in
from deltawire.requests import Profile, check_codes

Table = dict[str, Any]

_KINDS = {
    "a string": lambda value: type(value) is str and value != "",
    "a number": lambda value: type(value) in (int, float),
    "a table": lambda value: type(value) is dict,
    "a list of strings": lambda value: type(value) is list and all(type(v) is str for v in value),
    "a list of tables": lambda value: type(value) is list and all(type(v) is dict for v in value),
}
_FILE = {
    "routes": "a list of tables",
    "client_keys_env": "a string",
    "hosts": "a list of strings",
    "store": "a string",
    "store_ttl": "a number",
    "heartbeat": "a number",
    "connect_timeout": "a number",
    "idle_timeout": "a number",
    "total_timeout": "a number",
    "max_body_bytes": "a number",
}
_ROUTE = {"model": "a string", "upstreams": "a list of tables", "allow": "a list of strings"}
_UPSTREAM = {
    "url": "a string",
    "protocol": "a string",
    "model": "a string",
    "key_env": "a string",
    "profile": "a table",
    "allow": "a list of strings",
    "name": "a string",
}


def load_config(path: str | os.PathLike[str]) -> Config:
    """Read a file of routes. A mistake raises a ValueError that names its key or line."""
    table = _checked(read_toml(path), _FILE, "routes")
    routes = []
    for index, entry in enumerate(table.pop("routes")):
        with blaming(f"routes[{index}]"):
            routes.append(_route(entry))
    if variable := table.pop("client_keys_env", None):
        with blaming("client_keys_env"):
            table["client_keys"] = client_keys_in(variable)
    if "store" in table and "://" not in table["store"]:
        table["store"] = str(Path(path).parent / os.path.expanduser(table["store"]))
    return Config(routes, **table)


def read_toml(path: str | os.PathLike[str]) -> Table:
    return tomllib.loads(Path(path).read_text("utf-8-sig"))


def _route(table: Table) -> Route:
    _checked(table, _ROUTE, "model", "upstreams")
    with blaming("allow"):
        allowed = check_codes(table.get("allow", ()))
    upstreams = []
    for index, entry in enumerate(table["upstreams"]):
        with blaming(f"upstreams[{index}]"):
            _checked(entry, _UPSTREAM, "url", "protocol")
            with blaming("profile"):
                entry["profile"] = Profile.from_dict(entry.get("profile", {}))
            entry["allow"] = [*allowed, *entry.get("allow", ())]
            upstreams.append(Upstream(**entry))
    return Route(table["model"], upstreams)


def _checked(table: Table, kinds: dict[str, str], *required: str) -> Table:
    for key, value in table.items():
        if key not in kinds:
            raise ConfigError(key, f"unknown key: the keys here are {', '.join(kinds)}")
        if not _KINDS[kinds[key]](value):
            raise ConfigError(key, f"expected {kinds[key]}")
    for key in required:
        if key not in table:
            raise ConfigError(key, f"missing: expected {kinds[key]}")
    return table
