"""`deltawire serve`: turns flags and a TOML file into a `Config`, and runs it under uvicorn.

The gateway's modules are imported only once they are needed, so that `--help` works without the
`gateway` extra, and a run without it ends in one line that says what to install.
"""

import argparse
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from deltawire._base.enums import Limits
from deltawire._base.errors import DeltawireError, require
from deltawire._base.losses import ALLOW_HELP
from deltawire._base.settings import Setting, at_least, check_table, config_path, settings_of
from deltawire._exchange.gateway_settings import GatewaySettings
from deltawire._protocols import PROTOCOLS
from deltawire.cli._io import UsageError

if TYPE_CHECKING:
    from deltawire.gateway import Config
    from deltawire.gateway._toml import Read

UPSTREAM_KEY = "DELTAWIRE_API_KEY"
CLIENT_KEYS = "DELTAWIRE_CLIENT_KEYS"

# Each of these has a flag of its own name, which wins over the file.
_OVERRIDES = {
    name: declared
    for name, declared in settings_of(GatewaySettings).items()
    if declared.flag is not None
}
_LIMITS = {
    "max_frame_bytes": "The most bytes in one event or whole reply that is translated",
    "max_argument_bytes": "The most bytes in one translated call's arguments",
    "max_stream_bytes": "The most bytes that are kept of one reply",
    "max_parts": "The most parts in one translated reply",
    "max_json_depth": "The deepest nesting in a translated reply's JSON",
}
# These describe the one upstream of `--upstream`, and so cannot go with `--config`.
_UPSTREAM_FLAGS = ("protocol", "model", "profile", "allow")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        f"{UPSTREAM_KEY} holds the key for --upstream. "
        f"{CLIENT_KEYS} holds the keys that clients may use, separated by commas."
    )
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--upstream", metavar="URL", help="the base URL of the one upstream")
    source.add_argument("--config", metavar="TOML", help="a file of routes")
    add = parser.add_argument
    add("--protocol", choices=PROTOCOLS, help="what --upstream speaks")
    add("--model", help="the model to ask --upstream for (default: the client's)")
    add("--profile", metavar="NAME_OR_FILE", help="a built-in profile, or a TOML file of one")
    add("--allow", action="append", default=[], metavar="CODE", help=ALLOW_HELP)
    add(
        "--host",
        default="127.0.0.1",
        help="any but loopback needs client keys (default: 127.0.0.1)",
    )
    add("--port", type=int, default=8080, help="(default: 8080)")
    add("--workers", type=int, default=1, help="the number of processes (default: 1)")
    add("--check", action="store_true", help="validate the config and exit")
    add("--drain", type=int, default=30, metavar="SECONDS", help="grace on SIGTERM (default: 30)")
    for name, declared in _OVERRIDES.items():
        _add_setting(parser, name, declared)
    for name, meaning in _LIMITS.items():
        unit = "bytes" if name.endswith("_bytes") else ""
        limit = Setting(at_least(1), meaning, None, unit, "N", getattr(Limits(), name))
        _add_setting(parser, name, limit)


def _add_setting(parser: argparse.ArgumentParser, name: str, declared: Setting) -> None:
    """Add a setting's flag. If not given, it is None, and the file's value holds."""
    meaning = declared.help[0].lower() + declared.help[1:]
    if declared.default is True:
        meaning = f"set to false: {meaning}"
        parser.add_argument(
            _flag(f"no_{name}"), dest=name, action="store_false", default=None, help=meaning
        )
    else:
        parse = {"SECONDS": float, "N": int}.get(declared.flag or "", str)
        meaning += f" (default: {declared.shown_default()})"
        parser.add_argument(_flag(name), type=parse, metavar=declared.flag, help=meaning)


def run(args: argparse.Namespace) -> int:
    for name, least, most in (("port", 0, 65535), ("workers", 1, 1024), ("drain", 0, 86400)):
        if not least <= getattr(args, name) <= most:
            raise UsageError(f"--{name}: expected a number from {least} to {most}")
    load = partial(_config, args)
    with _as_usage_errors():
        require("uvicorn", "gateway")
        from deltawire.cli import _serving
        from deltawire.gateway import Gateway
        from deltawire.gateway._resources import check_resources
        from deltawire.gateway._toml import read_text

        if args.check:
            check_resources(load(read_text))
            print("the config is valid")
            return 0
        if args.workers > 1:
            serve = _serving.Supervisor(_serving.proven_files(load), load, args).run
        else:
            serve = partial(_serving.run_alone, Gateway(load(read_text)), load, args)
    serve()
    return 0


@contextmanager
def _as_usage_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None
    except (DeltawireError, ValueError) as error:
        raise UsageError(str(error)) from None


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _given(args: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(args, name)) is not None}


def _config(args: argparse.Namespace, read: "Read") -> "Config":
    """Return the config of the file or of `--upstream`, with the other flags applied over it.

    A reload calls this too, and so keeps the flags and the rule that remote clients need keys.
    """
    from deltawire.gateway import ConfigError
    from deltawire.gateway._access import is_loopback
    from deltawire.gateway._config import client_keys_in

    settings, limits = _given(args, _OVERRIDES), _given(args, _LIMITS)
    try:
        config = _from_file(args, read) if args.config else _from_flags(args)
        if not config.client_keys and os.environ.get(CLIENT_KEYS):
            settings["client_keys"] = client_keys_in(CLIENT_KEYS)
        if limits:
            check_table(limits, dict.fromkeys(_LIMITS, at_least(1)))
            settings["limits"] = replace(config.limits or Limits(), **limits)
        config = replace(config, **settings)
    except ConfigError as error:
        key = error.key.rpartition(".")[2]
        name = {"url": "--upstream", "key_env": UPSTREAM_KEY}.get(key, _flag(key))
        raise UsageError(f"{name}: {error.problem}") from None
    if not config.client_keys and not is_loopback(args.host):
        raise UsageError(
            f"--host {args.host} would let other machines use the upstream's key: "
            f"set {CLIENT_KEYS} to the keys that clients must send"
        )
    return config


def _from_file(args: argparse.Namespace, read: "Read") -> "Config":
    from deltawire.gateway._toml import read_config

    for name in _UPSTREAM_FLAGS:
        if getattr(args, name):
            raise UsageError(f"--{name} goes with --upstream: set it in {args.config}")
    try:
        return read_config(Path(args.config), read)
    except ValueError as error:
        raise UsageError(f"{args.config}: {error}") from None


def _from_flags(args: argparse.Namespace) -> "Config":
    from deltawire.gateway import Config, Route, Upstream
    from deltawire.requests import load_profile

    if args.protocol is None:
        raise UsageError(f"--upstream needs --protocol, one of {', '.join(PROTOCOLS)}")
    with config_path("profile"):
        profile = load_profile(args.profile) if args.profile else None
    upstream = Upstream(
        args.upstream,
        args.protocol,
        model=args.model,
        key_env=UPSTREAM_KEY if os.environ.get(UPSTREAM_KEY, "").strip() else None,
        profile=profile,
        allow=[code for codes in args.allow for code in codes.split(",")],
    )
    return Config([Route("*", [upstream])])
