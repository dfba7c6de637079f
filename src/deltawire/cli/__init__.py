"""The `deltawire` command. Each subcommand is a module with `configure(parser)` and `run(args)`."""

import argparse
import atexit
import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from deltawire import __version__
from deltawire.cli._io import UsageError, printable

COMMANDS = {
    "inspect": "show the timeline of a recorded stream",
    "translate": "write a stream or response in another protocol",
    "convert": "convert a request to another protocol",
    "probe": "check whether an endpoint really works for agents",
    "serve": "run a gateway that speaks all four protocols",
    "run": "run a program, such as claude or codex, on any server",
}


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        # The process is the command's own. Searching it for garbage as it ends would cost a short
        # command a tenth of its time.
        atexit.register(gc.freeze)
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="deltawire", description="Decode, translate and check LLM streams."
    )
    parser.add_argument("--version", action="version", version=f"deltawire {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        # Importing only the chosen command keeps start-up short.
        if words[:1] == [name]:
            module = import_module(f"deltawire.cli.{name}")
            module.configure(command)
            command.set_defaults(run=module.run)
    args = parser.parse_args(words)
    try:
        status: int = args.run(args)
        if sys.stdout:  # It is None in a process that was started with it closed.
            sys.stdout.flush()
    except UsageError as error:
        print(f"deltawire {args.command}: {printable(str(error))}", file=sys.stderr)
        return 2
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return 130
    return status
