"""The flags that `serve` and `run` share, and how they and a TOML file become a `Config`.

The gateway's modules are imported only once they are needed, so that `--help` works without the
`gateway` extra, and a run without it ends in one line that says what to install.
"""

import argparse
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from deltawire._base.enums import Limits
from deltawire._base.errors import ConfigError, DeltawireError
from deltawire._base.losses import ALLOW_HELP
from deltawire._base.settings import Setting, at_least, check_table, config_path, settings_of
from deltawire._exchange.gateway_settings import IN_MEMORY, GatewaySettings
from deltawire._protocols import PROTOCOLS
from deltawire.cli._io import UsageError, printable

if TYPE_CHECKING:
    from deltawire.gateway import Config
    from deltawire.gateway._discovery import Discovered
    from deltawire.gateway._toml import FileReader

UPSTREAM_KEY = "DELTAWIRE_API_KEY"
CLIENT_KEYS = "DELTAWIRE_CLIENT_KEYS"
# These URLs may hold a password, which a flag would show in the list of processes.
URL_VARIABLES = {"store": "DELTAWIRE_STORE", "proxy": "DELTAWIRE_PROXY"}

# Each of these has a flag of its own name, which wins over the file.
_OVERRIDES = {
    name: declared
    for name, declared in settings_of(GatewaySettings).items()
    if declared.flag is not None
}
_LIMITS = settings_of(Limits)
# These describe the one upstream of `--upstream`, and so cannot go with `--config`.
_UPSTREAM_FLAGS = ("protocol", "model", "window", "profile", "allow")


def add_gateway_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags for the upstream or the file, and for the gateway's settings."""
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--upstream", metavar="URL", help="the base URL of the one upstream")
    source.add_argument("--config", metavar="TOML", help="a file of routes")
    add = parser.add_argument
    add(
        "--protocol",
        choices=PROTOCOLS,
        help="the upstream's protocol (default: the best that it has)",
    )
    add("--model", help="the model to ask for (default: its only one, or the client's)")
    add("--window", type=int, metavar="TOKENS", help="its context window (default: as it says)")
    add("--profile", metavar="NAME_OR_FILE", help="a built-in profile, or a TOML file of one")
    add("--allow", action="append", default=[], metavar="CODE", help=ALLOW_HELP)
    add(
        "--discovery",
        action=argparse.BooleanOptionalAction,
        help="ask --upstream what it is (with --protocol, serve asks only Ollama, on first use)",
    )
    # No flag sets these, but for `--check` of `serve`. The upstreams' answers do.
    parser.set_defaults(ignores_images=False, is_protocol_found=False, check=False, findings={})
    for name, declared in (*_OVERRIDES.items(), *_LIMITS.items()):
        _add_setting(parser, name, declared)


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


@contextmanager
def as_usage_errors() -> Iterator[None]:
    """Report a wrong setting or an unreadable file in one line."""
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


def load(args: argparse.Namespace, read: "FileReader") -> "Config":
    """Return the config of the file or of `--upstream`, with the other flags applied over it."""
    from deltawire.gateway._config import client_keys_in

    settings, limits = _given(args, _OVERRIDES), _given(args, _LIMITS)
    try:
        config = _from_file(args, read) if args.config else _from_flags(args)
        if not config.client_keys and os.environ.get(CLIENT_KEYS):
            settings["client_keys"] = client_keys_in(CLIENT_KEYS)
        settings = _urls_from_environment(config) | settings
        if limits:
            check_table(limits, dict.fromkeys(_LIMITS, at_least(1)))
            settings["limits"] = replace(config.limits or Limits(), **limits)
        config = replace(config, **settings)
    except ConfigError as error:
        key = error.key.rpartition(".")[2]
        name = {"url": "--upstream", "key_env": UPSTREAM_KEY}.get(key, _flag(key))
        raise UsageError(f"{name}: {error.problem}") from None
    if args.config and not args.check:
        config = _recognized(config, args)
    return _with_memory(config, args.workers)


def _urls_from_environment(config: "Config") -> dict[str, str]:
    """Return the settings that `URL_VARIABLES` give, where the config has none of its own."""
    given = {name: os.environ.get(each, "").strip() for name, each in URL_VARIABLES.items()}
    return {name: url for name, url in given.items() if url and getattr(config, name) is None}


def _recognized(config: "Config", args: argparse.Namespace) -> "Config":
    """Return a file's config once each upstream without a protocol has said what it is."""
    from deltawire.gateway._discovery import recognize

    try:
        return recognize(config, args.findings)
    except ConfigError as error:
        raise UsageError(f"{args.config}: {error}") from None


def _with_memory(config: "Config", workers: int) -> "Config":
    """Return the config with conversations kept in memory, if one process serves it."""
    if workers > 1 and config.store == IN_MEMORY:
        raise UsageError(
            "--workers: each would keep its own conversations, so give a file as store"
        )
    if workers == 1 and config.store is None and config.memory_bytes:
        return replace(config, store=IN_MEMORY)
    return config


def _from_file(args: argparse.Namespace, read: "FileReader") -> "Config":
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
    from deltawire.gateway._discovery import FIRST_GUESS
    from deltawire.requests import load_profile

    with config_path("profile"):
        profile = load_profile(args.profile) if args.profile else None
    if profile and args.ignores_images:
        profile = replace(profile, images=False)
    if profile and args.protocol in profile.avoided_protocols and not args.is_protocol_found:
        # The flag can be left out, so whoever gives it insists on that protocol.
        profile = replace(profile, avoided_protocols=())
    upstream = Upstream(
        args.upstream,
        args.protocol or FIRST_GUESS,
        model=args.model,
        window=args.window,
        key_env=UPSTREAM_KEY if os.environ.get(UPSTREAM_KEY, "").strip() else None,
        profile=profile,
        discovery=args.discovery is not False,
        allow=[code for codes in args.allow for code in codes.split(",")],
    )
    return Config([Route("*", [upstream])])


def complete(args: argparse.Namespace) -> "Discovered | None":
    """Ask `--upstream` what it is, and fill in the flags that were left out. Return the findings.

    They are kept as flags, so that each worker and each reload has the same ones.
    """
    from deltawire.gateway._discovery import discover
    from deltawire.gateway._resources import make_dialer
    from deltawire.gateway._toml import read_text

    if args.config:
        return None
    config = load(args, read_text)
    choices = f"--protocol, one of {', '.join(PROTOCOLS)}"
    # A command that names the protocol describes its server itself, and may run before that does.
    if args.discovery is False or (args.discovery is None and args.protocol):
        if args.protocol is None:
            raise UsageError(f"--no-discovery needs {choices}")
        return None
    found = discover(config.routes[0].upstreams[0], bool(args.protocol), make_dialer(config))
    if found.protocol is None:
        raise UsageError(
            f"cannot tell what --upstream is: {found.problem}. Check the URL, that the server has "
            f"started, and any key in {UPSTREAM_KEY}. To start without its answer, give {choices}"
        )
    args.is_protocol_found = not args.protocol
    args.protocol, args.model, args.window = found.protocol, found.model, found.window
    args.profile = args.profile or found.server
    # A profile in a file has the last word.
    args.ignores_images = found.ignores_images and args.profile == found.server
    return found._replace(protocol=load(args, read_text).routes[0].replying[0].protocol)


def describe(found: "Discovered", args: argparse.Namespace) -> str:
    """Return the line that says what was found, and what the gateway will therefore use."""
    model = f"model {found.model}"
    if found.model is None:
        model = "the client's model" + (f" of {len(found.models)} listed" if found.models else "")
    window = f"window {found.window} tokens" if found.window else "window unknown"
    used = f"protocol {found.protocol}, profile {args.profile or 'compatible'}, {model}, {window}"
    used += ", no images" if args.ignores_images else ""
    problem = f" ({found.problem})" if found.problem else ""
    return printable(f"Found {found.server or 'an unknown server'}{problem}: {used}")
