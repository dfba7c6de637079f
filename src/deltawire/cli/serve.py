"""`deltawire serve`: the gateway under uvicorn."""

import argparse
import gc
import json
import os
import signal
import sys
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from deltawire._model.errors import DeltawireError
from deltawire._model.extras import require
from deltawire._model.settings import blaming
from deltawire._protocols import PROTOCOLS
from deltawire.cli._io import UsageError

if TYPE_CHECKING:
    from deltawire.gateway import Config, Gateway

UPSTREAM_KEY = "DELTAWIRE_API_KEY"
CLIENT_KEYS = "DELTAWIRE_CLIENT_KEYS"
# Workers are fresh processes, which get the command line through this variable.
_ARGUMENTS = "DELTAWIRE_SERVE_ARGUMENTS"
# Longer than the minute for which load balancers commonly reuse a connection.
KEEP_ALIVE_SECONDS = 75

_SECONDS = {
    "store_ttl": "keep a stored response this long (default: 86400)",
    "heartbeat": "send a heartbeat after this much silence (default: 15)",
    "connect_timeout": "give up on connecting to an upstream (default: 10)",
    "idle_timeout": "give up when no byte moves for this long (default: 600)",
    "total_timeout": "give up on a whole request (default: 3600)",
}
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
    add("--allow", action="append", default=[], metavar="CODE", help="accept this loss; repeatable")
    add(
        "--host",
        default="127.0.0.1",
        help="any but loopback needs client keys (default: 127.0.0.1)",
    )
    add("--port", type=int, default=8080, help="(default: 8080)")
    add("--workers", type=int, default=1, help="the number of processes (default: 1)")
    add("--store", metavar="PATH_OR_URL", help="SQLite or Redis, for previous_response_id")
    add(
        "--no-corrections",
        dest="corrections",
        action="store_false",
        default=None,
        help="never change a request that an upstream refused and send it again",
    )
    add("--ca-file", metavar="PEM", help="authorities to trust for upstreams, besides the system's")
    add("--proxy", metavar="URL", help="an HTTP proxy to reach upstreams through, by CONNECT")
    for name, meaning in _SECONDS.items():
        add(_flag(name), type=float, metavar="SECONDS", help=meaning)
    add("--drain", type=int, default=30, metavar="SECONDS", help="grace on SIGTERM (default: 30)")


def run(args: argparse.Namespace) -> int:
    for name, least, most in (("port", 0, 65535), ("workers", 1, 1024), ("drain", 0, 86400)):
        if not least <= getattr(args, name) <= most:
            raise UsageError(f"--{name}: expected a number from {least} to {most}")
    try:
        uvicorn = require("uvicorn", "gateway")
        gateway = _gateway(args)
    except OSError as error:
        raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None
    except (DeltawireError, ValueError) as error:
        raise UsageError(str(error)) from None
    from deltawire.gateway._direct import DirectProtocol

    app: Any = gateway
    if args.workers > 1:
        os.environ[_ARGUMENTS] = json.dumps({k: v for k, v in vars(args).items() if k != "run"})
        app = f"{__name__}:worker_app"
    _prepare_process(gateway)
    # After draining, uvicorn raises the signal again, and a drained exit is a clean one.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    uvicorn.run(
        app,
        factory=args.workers > 1,
        host=args.host,
        port=args.port,
        workers=args.workers,
        http=DirectProtocol,
        ws="none",
        lifespan="on",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=args.drain,
    )
    return 0


def worker_app() -> "Gateway":
    gateway = _gateway(argparse.Namespace(**json.loads(os.environ[_ARGUMENTS])))
    _prepare_process(gateway)
    return gateway


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _gateway(args: argparse.Namespace) -> "Gateway":
    from deltawire.gateway import ConfigError, Gateway
    from deltawire.gateway._access import is_loopback
    from deltawire.gateway._config import client_keys_in

    given = {
        name: getattr(args, name)
        for name in (*_SECONDS, "store", "ca_file", "proxy", "corrections")
    }
    settings = {name: value for name, value in given.items() if value is not None}
    try:
        config = _from_file(args) if args.config else _from_flags(args)
        if not config.client_keys and os.environ.get(CLIENT_KEYS):
            settings["client_keys"] = client_keys_in(CLIENT_KEYS)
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
    return Gateway(config)


def _from_file(args: argparse.Namespace) -> "Config":
    from deltawire.gateway import load_config

    for name in _UPSTREAM_FLAGS:
        if getattr(args, name):
            raise UsageError(f"--{name} goes with --upstream: set it in {args.config}")
    try:
        return load_config(args.config)
    except ValueError as error:
        raise UsageError(f"{args.config}: {error}") from None


def _from_flags(args: argparse.Namespace) -> "Config":
    from deltawire.gateway import Config, Route, Upstream
    from deltawire.requests import load_profile

    if args.protocol is None:
        raise UsageError(f"--upstream needs --protocol, one of {', '.join(PROTOCOLS)}")
    with blaming("profile"):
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


def _prepare_process(gateway: "Gateway") -> None:
    gateway._service.log_file = sys.stdout.buffer
    # While a thread converts a large request, each of our callbacks waits this long for the GIL.
    sys.setswitchinterval(0.0002)
    # A full collection would otherwise walk every imported module while all streams wait.
    gc.freeze()
    # Requests leave no cycles, and at the usual threshold a large one sets off several collections.
    gc.set_threshold(20_000)
    # Each stream takes two descriptors, and the usual soft limit is 1,024.
    with suppress(ImportError, OSError, ValueError):
        import resource

        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
