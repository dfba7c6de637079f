"""Reading a `Config` from a TOML file.

    client_keys_env = "TEAM_KEYS"

    [[routes]]
    model = "*"
    upstreams = [{ url = "http://127.0.0.1:8081/v1", protocol = "chat" }]

The keys of each table are the settings that `Config`, `Route` and `Upstream` declare. This module
adds what only a file has: `clients` and `client_keys_env`, which say where clients' keys are and
what each may do, variables for the URLs that may hold a password, a route's `allow`, which goes to
each of its upstreams, upstreams without a `protocol`, and paths that are relative to the file. An
error names the path to its key, such as `routes[0].upstreams[1].url`.
"""

import os
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from deltawire._base.enums import Limits
from deltawire._base.settings import (
    TABLE,
    TEXT,
    TEXTS,
    Rule,
    Setting,
    check_file_table,
    config_path,
)
from deltawire._exchange.gateway_settings import IN_MEMORY, Allowance
from deltawire._exchange.headers import read_secret
from deltawire._exchange.routing import Route
from deltawire._exchange.upstream import Upstream
from deltawire._http.tokens import import_hook
from deltawire._model.requests.policy import check_codes
from deltawire.gateway._config import (
    Config,
    by_position,
    check_client_name,
    client_keys_in,
    key_names,
    split_keys,
)
from deltawire.gateway._discovery import FIRST_GUESS, Unrecognized, recognize

Table = dict[str, Any]
FileReader = Callable[[Path], str]


def _file_key(rule: Rule, help: str) -> Setting:
    return Setting(rule, help, rule, unit="", flag=None, default=None)


# The keys that only a file has, by the class that its table is read into.
FILE_KEYS: dict[type, dict[str, Setting]] = {
    Config: {
        "clients": _file_key(TABLE, "A table for each client, under the name that the log shows"),
        "client_keys_env": _file_key(
            TEXT, "The variable that holds clients' keys without names, separated by commas"
        ),
        "store_env": _file_key(TEXT, "The variable that holds `store`, for a URL with a password"),
        "proxy_env": _file_key(TEXT, "The variable that holds `proxy`, for a URL with a password"),
    },
    Route: {"allow": _file_key(TEXTS, "Loss codes to accept for all of its upstreams")},
    Allowance: {
        "key_env": _file_key(TEXT, "The variable that holds its keys, unless it has `key_file`"),
        "key_file": _file_key(TEXT, "A file of its keys, which a reload reads again"),
    },
}
_CLIENT = FILE_KEYS[Allowance]


def load_config(path: str | os.PathLike[str]) -> Config:
    """Read a file of routes. A mistake raises a ValueError that names its key or line.

    An upstream without a `protocol` is asked what it is, as by `deltawire serve --upstream`. That
    blocks, so on an event loop call this in a thread.
    """
    return recognize(read_config(Path(path), read_text), {})


def read_text(path: Path) -> str:
    """A file's text, without any byte order mark."""
    return path.read_text("utf-8-sig")


def read_config(path: Path, read: FileReader) -> Config:
    """Return a file's config, before any upstream is asked. `read` gives each file's text."""
    table = tomllib.loads(read(path))
    _check(table, Config)
    routes = []
    for index, entry in enumerate(table.pop("routes")):
        with config_path(f"routes[{index}]"):
            routes.append(_route(entry, Path(path).parent))
    if variable := table.pop("client_keys_env", None):
        with config_path("client_keys_env"):
            table["client_keys"] = client_keys_in(variable)
    if "clients" in table:
        with config_path("clients"):
            unnamed = by_position(table.get("client_keys", ()))
            table["client_keys"] = _clients(table["clients"], unnamed, path.parent, read)
        table["allowances"] = {
            name: Allowance(**{key: entry[key] for key in entry.keys() - _CLIENT})
            for name, entry in table.pop("clients").items()
        }
    _read_variables(table)
    for key in ("store", "ca_file", "capture"):
        if key in table and "://" not in table[key] and table[key] != IN_MEMORY:
            table[key] = str(path.parent / os.path.expanduser(table[key]))
    if "limits" in table:
        with config_path("limits"):
            _check(table["limits"], Limits)
        table["limits"] = Limits(**table["limits"])
    return Config(routes, **table)


def _read_variables(table: Table) -> None:
    """Replace each key that names the variable for a URL with that URL."""
    for key in ("store", "proxy"):
        if variable := table.pop(f"{key}_env", None):
            with config_path(f"{key}_env"):
                if key in table:
                    raise ValueError(f"expected either {key} or {key}_env, and not both")
                table[key] = url = read_secret(variable)
                # Such a store would be taken for a SQLite file, with the password in its name.
                if "://" not in url and re.search(r":[^/]*@", url):
                    raise ValueError("the URL in the variable lacks its scheme and ://")


def _check(table: Table, kind: type) -> None:
    """Raise `ConfigError` unless a table holds only what a file may say of the class `kind`."""
    others = {name: each.rule for name, each in FILE_KEYS.get(kind, {}).items()}
    check_file_table(table, kind, **others)


def _clients(table: Table, unnamed: Table, folder: Path, read: FileReader) -> Table:
    """Return each client's keys by name, from the `clients` table and the `unnamed` keys."""
    if not table:
        # Taking the last client out must not open the gateway to all.
        raise ValueError("expected at least one client")
    keys = dict(unnamed)
    for name, entry in table.items():
        check_client_name(name)
        with config_path(name):
            if name in keys:
                raise ValueError("a key in client_keys_env already has this name")
            keys[name] = _own_keys(entry, folder, read)
    key_names(keys)
    return keys


def _own_keys(table: Any, folder: Path, read: FileReader) -> list[str]:
    """Return one client's keys, from the variable or the file that its table names."""
    if TABLE.fits(table):
        _check(table, Allowance)
    if not (TABLE.fits(table) and len(table.keys() & _CLIENT) == 1):
        raise ValueError("expected a table with either key_env or key_file")
    if "key_env" in table:
        with config_path("key_env"):
            return client_keys_in(table["key_env"])
    with config_path("key_file"):
        try:
            text = read(folder / os.path.expanduser(table["key_file"]))
        except OSError as error:
            # The path is not quoted, since a key is easily pasted in its place.
            raise ValueError(f"cannot read the file: {error.strerror}") from None
        # Each word of a comment would otherwise be a key, and so would one that was commented out.
        return split_keys(re.sub(r"(?<![^\s,])#.*", "", text), "the file")


def _route(table: Table, folder: Path) -> Route:
    """Return the route for one entry of `routes`. Key hooks are imported from `folder`."""
    _check(table, Route)
    with config_path("allow"):
        allowed = check_codes(table.get("allow", ()))
    upstreams = []
    for index, entry in enumerate(table["upstreams"]):
        with config_path(f"upstreams[{index}]"):
            kind = Upstream if "protocol" in entry else Unrecognized
            entry.setdefault("protocol", FIRST_GUESS)
            _check(entry, Upstream)
            entry["allow"] = [*allowed, *entry.get("allow", ())]
            if "key_hook" in entry:
                with config_path("key_hook"):
                    entry["key_hook"] = import_hook(entry["key_hook"], folder)
            upstreams.append(kind(**entry))
    return Route(table["model"], upstreams)
