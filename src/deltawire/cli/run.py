"""`deltawire run`: runs a program against a gateway of its own, which ends with it.

    deltawire run --upstream http://127.0.0.1:8000 -- claude

The gateway takes a free port on loopback, and one key that is made for this run, so that no other
user of the machine can spend the upstream's. Only a mistake that keeps the program from starting is
ever written to the terminal.
"""

import argparse
import copy
import os
import secrets
import socket
import sys
from dataclasses import replace
from typing import TYPE_CHECKING, BinaryIO

from deltawire._base.errors import require
from deltawire.cli import _gateway_flags as flags
from deltawire.cli import _programs
from deltawire.cli._io import UsageError, printable

if TYPE_CHECKING:
    from deltawire.gateway import Config, Gateway
    from deltawire.gateway._discovery import Discovered

_NAMES_SHOWN = 10


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --upstream URL [options] -- PROGRAM [ARGUMENT ...]"
    parser.epilog = (
        f"{flags.UPSTREAM_KEY} holds the key for --upstream. The program never gets it. "
        "It finds the gateway in OPENAI_BASE_URL, ANTHROPIC_BASE_URL and GOOGLE_GEMINI_BASE_URL, "
        "with a key for this run in each SDK's usual variable, and its model and window in "
        "DELTAWIRE_MODEL and DELTAWIRE_WINDOW. Codex gets these as -c arguments, and your own win. "
        "Signals are passed on. The exit status is the program's, or 128 plus the signal that "
        "ended it."
    )
    flags.add_gateway_flags(parser)
    parser.set_defaults(workers=1, discovery=True)  # A program needs its model and window.
    parser.add_argument("--log", metavar="FILE", help="add what was found and each request to it")
    parser.add_argument("program", nargs=argparse.REMAINDER, help="the program and its arguments")


def run(args: argparse.Namespace) -> int:
    command = args.program[1:] if args.program[:1] == ["--"] else args.program
    if not command or not command[0]:
        raise UsageError("name the program after --, as in: deltawire run --upstream URL -- claude")
    if settings := _programs.bypassing_settings(command, os.environ):
        raise UsageError(
            f"{settings} selects a Google account, so Gemini CLI would go past the gateway: "
            "remove security.auth.selectedType there, or set it to gemini-api-key"
        )
    with flags.as_usage_errors():
        require("uvicorn", "gateway")
        from deltawire.gateway import Gateway
        from deltawire.gateway._toml import read_text

        given = copy.copy(args)
        found = flags.complete(args)
        model, window = _model_and_window(command, found, args, given)
        config = flags.load(args, read_text)
        hidden, key = _secrets_of(config), "dw-" + secrets.token_hex(24)
        gateway = Gateway(replace(config, client_keys={"run": key}))
    log = _open_log(args.log, f"{flags.describe(found, args)}\n" if found else "")
    with log, socket.create_server(("127.0.0.1", 0)) as listener:
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        offer = _programs.Offer(origin, key, model, window, args.profile == "anthropic")
        variables = _programs.environment(command, offer, os.environ, hidden)
        return _run_beside(gateway, listener, log, _programs.arguments(command, offer), variables)


def _run_beside(
    gateway: "Gateway",
    listener: socket.socket,
    log: BinaryIO,
    command: list[str],
    variables: dict[str, str],
) -> int:
    """Run the program while the gateway serves, and return its status as a shell would."""
    from deltawire.cli import _child
    from deltawire.gateway._log import LogFile

    try:
        child = _child.Child(command, variables)
    except OSError as error:
        problem = printable(f"cannot run {command[0]}: {error.strerror}")
        print(f"deltawire run: {problem}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126
    _child.leave_terminal(log)
    gateway._service.log_file = LogFile(log)
    with _child.serving(gateway, listener):
        return child.wait()


def _model_and_window(
    command: list[str],
    found: "Discovered | None",
    args: argparse.Namespace,
    given: argparse.Namespace,
) -> tuple[str | None, int | None]:
    """Return what the program is told of its model. `given` is `args` before any finding.

    An agent whose every request would name a model that the upstream lacks is refused.
    """
    if not found or found.model or not _programs.lacks_model(command, found.models):
        return args.model, args.window
    given.model = _programs.named_model(command)
    if not given.model:
        more = ", ..." if len(found.models) > _NAMES_SHOWN else ""
        names = ", ".join(found.models[:_NAMES_SHOWN]) + more
        raise UsageError(f"the upstream has several models: choose one with --model ({names})")
    # Only the agent is told, so that it can still change models. Its flag may also hold an alias.
    flags.complete(given)
    is_known = given.model in found.models or given.window != args.window
    return given.model if is_known else None, given.window


def _secrets_of(config: "Config") -> set[str]:
    """Return the upstreams' credentials, and the keys of any gateway that the user also runs."""
    keys = {key for route in config.routes for each in route.upstreams for key in each._keys}
    return {*keys, *config.key_names} - {""}


def _open_log(path: str | None, first_line: str) -> BinaryIO:
    try:
        log = open(path or os.devnull, "ab")  # noqa: SIM115
        os.write(log.fileno(), first_line.encode())
        return log
    except OSError as error:
        raise UsageError(f"--log: cannot write {path}: {error.strerror}") from None
