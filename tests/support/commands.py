"""Running the `deltawire` command in a process of its own."""

import subprocess
import sys

COMMAND = [sys.executable, "-m", "deltawire"]


def run(*arguments, input=b""):
    return subprocess.run([*COMMAND, *map(str, arguments)], input=input, capture_output=True)
