"""Running the programs in `examples/` against a server."""

import os
import subprocess
import sys

from tests.support import ROOT
from tests.support.loopback import Loopback

EXAMPLES = ROOT / "examples"


def environment(server):
    urls = dict.fromkeys(["OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"], server.url)
    keys = dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY"], "test")
    return {"PYTHONPATH": os.environ.get("PYTHONPATH", ""), "PYTHONUTF8": "1"} | urls | keys


def run(name, reply):
    with Loopback(reply) as server:
        command = [sys.executable, EXAMPLES / name]
        return subprocess.run(command, env=environment(server), capture_output=True, text=True)
