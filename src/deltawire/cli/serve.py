"""`deltawire serve`: runs the gateway that its flags or a TOML file describe, under uvicorn."""

import argparse
import sys
from functools import partial
from typing import TYPE_CHECKING

from deltawire._base.errors import require
from deltawire.cli import _gateway_flags as flags
from deltawire.cli._gateway_flags import CLIENT_KEYS, UPSTREAM_KEY
from deltawire.cli._io import UsageError

if TYPE_CHECKING:
    from deltawire.gateway import Config
    from deltawire.gateway._toml import FileReader


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        f"{UPSTREAM_KEY} holds the key for --upstream. "
        f"{CLIENT_KEYS} holds the keys that clients may use, separated by commas. "
        f"{' and '.join(flags.URL_VARIABLES.values())} can stand for --store and --proxy, "
        "which keeps a password out of the list of processes."
    )
    flags.add_gateway_flags(parser)
    add = parser.add_argument
    add(
        "--host",
        default="127.0.0.1",
        help="the address to listen on; any but loopback needs client keys (default: 127.0.0.1)",
    )
    add("--port", type=int, default=8080, help="the port to listen on (default: 8080)")
    add("--workers", type=int, default=1, help="the number of processes (default: 1)")
    add("--check", action="store_true", help="validate the config and exit")
    add(
        "--drain",
        type=int,
        default=30,
        metavar="SECONDS",
        help="how long open requests may go on after SIGTERM (default: 30)",
    )


def run(args: argparse.Namespace) -> int:
    for name, least, most in (("port", 0, 65535), ("workers", 1, 1024), ("drain", 0, 86400)):
        if not least <= getattr(args, name) <= most:
            raise UsageError(f"--{name}: expected a number from {least} to {most}")
    load = partial(_config, args)
    with flags.as_usage_errors():
        require("uvicorn", "gateway")
        from deltawire.cli import _serving
        from deltawire.gateway import Gateway
        from deltawire.gateway._resources import check_resources
        from deltawire.gateway._toml import read_text

        if args.check:
            check_resources(load(read_text))
            print("the config is valid")
            return 0
        load(read_text)  # A wrong flag is named before the upstream is asked anything.
        if found := flags.complete(args):
            print(flags.describe(found, args), file=sys.stderr)
        if args.workers > 1:
            serve = _serving.Supervisor(_serving.proven_files(load), load, args).run
        else:
            serve = partial(_serving.run_alone, Gateway(load(read_text)), load, args)
    serve()
    return 0


def _config(args: argparse.Namespace, read: "FileReader") -> "Config":
    """Return the config to serve. A reload calls this too, so remote clients always need keys."""
    from deltawire.gateway._access import is_loopback

    config = flags.load(args, read)
    if not config.client_keys and not is_loopback(args.host):
        raise UsageError(
            f"--host {args.host} would let other machines use the upstream's key: "
            f"set {CLIENT_KEYS} to the keys that clients must send"
        )
    return config
