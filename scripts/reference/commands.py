"""commands.md: each subcommand's arguments, and the probe's checks.

The tables are made from the parsers, since `--help` is laid out differently by each version of
Python and for each width of terminal.
"""

import argparse
import inspect
from collections.abc import Iterator
from importlib import import_module

from deltawire.cli import COMMANDS
from deltawire.probe import Verdict
from deltawire.probe._run import _CHECKS

from .markdown import codes, escaped, sentence, table
from .source import members

TITLE = "Commands"
CONTENTS = "Each command's arguments and flags, and the probe's checks"


def page() -> Iterator[str]:
    yield (
        "`deltawire COMMAND --help` prints the same, and `deltawire --version` the installed "
        "version. A command that is used wrongly exits with 2."
    )
    for name, summary in COMMANDS.items():
        parser = argparse.ArgumentParser(add_help=False)
        import_module(f"deltawire.cli.{name}").configure(parser)
        yield f"## {name}"
        yield sentence(summary)
        shown = [action for action in parser._actions if action.help != argparse.SUPPRESS]
        yield table(("Argument", "Meaning"), [(_form(each), _meaning(each)) for each in shown])
        yield escaped(parser.epilog or "")
    yield "## Probe checks"
    checks = [
        (f"`{name}`", escaped(" ".join((inspect.getdoc(check) or "").split("\n\n")[0].split())))
        for name, check in _CHECKS.items()
    ]
    yield table(("Check", "What it does"), checks)
    verdicts = members(Verdict)
    rows = [(f"`{each}`", sentence(verdicts[each.name][0].comment())) for each in Verdict]
    yield table(("Verdict", "Meaning"), rows)


def _form(action: argparse.Action) -> str:
    """Return an argument as it is typed, such as `--port PORT`."""
    value = str(action.metavar or action.dest.upper())
    if action.choices and not action.metavar:
        value = "|".join(action.choices)
    if action.nargs in ("+", "*", argparse.REMAINDER):
        value += " ..."
    if action.nargs == 0:
        return codes(action.option_strings)
    return codes([f"{flag} {value}" for flag in action.option_strings] or [value])


def _meaning(action: argparse.Action) -> str:
    is_required = action.required and action.option_strings
    return sentence((action.help or "") % vars(action)) + (" Required." if is_required else "")
