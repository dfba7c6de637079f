"""Reading the input file and writing untrusted text to a terminal."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from typing import cast


class UsageError(Exception):
    """The command was called wrongly. It ends with this message and exit status 2."""


@contextmanager
def open_input(name: str) -> Iterator[BufferedReader]:
    """Open FILE, or standard input for `-`."""
    if name == "-":
        yield cast(BufferedReader, sys.stdin.buffer)
        return
    try:
        file = open(name, "rb")  # noqa: SIM115
    except OSError as error:
        raise UsageError(f"cannot read {name}: {error.strerror}") from None
    with file:
        yield file


def printable(text: str) -> str:
    """Escape whatever a terminal would obey instead of showing."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
