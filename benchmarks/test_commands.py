"""Whole commands, start-up included, against an interpreter that only imports orjson."""

import subprocess
import sys
from functools import partial

import pytest

from tests.support.streams import turn

REQUEST = b'{"model": "m", "messages": [{"role": "user", "content": "hi"}]}'
COMMANDS = {
    "inspect, 10 frames": (["inspect", "-"], 10),
    "translate, 30,000 frames": (["translate", "--to", "messages", "-"], 30_000),
    "convert": (["convert", "--to", "responses", "-"], None),
}


def run(arguments, data=b""):
    subprocess.run([sys.executable, *arguments], input=data, capture_output=True, check=True)


@pytest.mark.parametrize("name", COMMANDS)
def test_command(compare, name):
    words, deltas = COMMANDS[name]
    data = b"".join(turn("chat", deltas=deltas)) if deltas else REQUEST
    contenders = {
        "deltawire": partial(run, ["-m", "deltawire", *words], data),
        "python -c 'import orjson'": partial(run, ["-c", "import orjson"]),
    }
    compare(f"deltawire {name}", contenders, unit="run")
