"""Start a real server, as `install.sh` left it in $SERVERS_DIR, with a script for its model.

To keep one running for a command of your own, which finds it at $SERVER_URL:

    scripts/loopback.sh python -m tests.real_servers.servers vllm sh
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tests.support import ROOT
from tests.support.harness import http, wait_for

INSTALLED = Path(os.environ.get("SERVERS_DIR") or ROOT / "build" / "servers").resolve()
ENGINES = Path(__file__).resolve().with_name("engines")
PYTHON = INSTALLED / "engines" / "bin" / "python"
MODEL, WINDOW = "m", 65536
STARTUP_SECONDS = 600
OFFLINE = dict.fromkeys(
    (
        *("HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "DO_NOT_TRACK", "VLLM_NO_USAGE_STATS"),
        *("OLLAMA_NO_CLOUD", "OMP_NUM_THREADS"),
    ),
    "1",
)
PARSERS = ("--tool-call-parser", "qwen3_coder", "--reasoning-parser", "qwen3")


class Server:
    """A running server. `name` is also that of its profile."""

    def __init__(self, name, folder):
        self.name, self.folder = name, folder
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.environment = OFFLINE | {"PATH": os.defpath, "HOME": folder, "SCRIPT_DIR": folder}
        self.process = None

    def say(self, *replies, failure=None, after=None):
        """Script the model, as `engines/script.py` describes, and forget what it has seen."""
        script = {"replies": replies, "failure": failure, "after": after}
        (self.folder / "say.json").write_text(json.dumps(script))
        (self.folder / "seen.jsonl").write_text("")

    @property
    def seen(self):
        """What the model has been given since `say`."""
        return [json.loads(line) for line in (self.folder / "seen.jsonl").read_text().splitlines()]

    def start(self, *command, ready, **variables):
        """Run the server, and wait until a GET of the path `ready` succeeds."""
        self.environment |= variables
        log = self.folder / "server.log"
        with log.open("wb") as out:
            self.process = subprocess.Popen(
                list(map(str, command)),
                env=self.environment,
                cwd=self.folder,
                stdout=out,
                stderr=out,
                start_new_session=True,
            )

        def is_ready():
            assert self.process.poll() is None, log.read_text()[-4000:]
            time.sleep(0.5)
            with suppress(httpx.TransportError):
                return http().get(self.url + ready).is_success

        wait_for(is_ready, STARTUP_SECONDS)

    def stop(self):
        if self.process:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


def _vllm(server):
    server.start(
        *(PYTHON, ENGINES / "vllm_front.py", "--model", INSTALLED / "model", *PARSERS),
        *("--served-model-name", MODEL, "--host", "127.0.0.1", "--port", server.port),
        *("--max-model-len", WINDOW, "--enable-auto-tool-choice"),
        ready="/v1/models",
    )


def _sglang(server):
    server.start(
        *(PYTHON, ENGINES / "sglang_front.py", "--model-path", INSTALLED / "model", *PARSERS),
        *("--served-model-name", MODEL, "--host", "127.0.0.1", "--port", server.port),
        *("--context-length", WINDOW, "--device", "cpu", "--skip-server-warmup"),
        ready="/v1/models",
        PYTHONPATH=INSTALLED / "triton",
        SGLANG_USE_CPU_ENGINE="1",
    )


def _ollama(server):
    real, front = INSTALLED / "ollama" / "bin" / "ollama", server.folder / "ollama"
    shutil.copy(real, front)
    server.start(
        *(front, "serve"),
        ready="/api/tags",
        LD_LIBRARY_PATH=INSTALLED / "ollama" / "lib",
        OLLAMA_HOST=f"127.0.0.1:{server.port}",
        OLLAMA_CONTEXT_LENGTH=str(WINDOW),
    )
    # Ollama starts its runner from its own path, so the scripted one takes that place.
    front.unlink()
    front.write_text(f'#!/bin/sh\nexec "{PYTHON}" "{ENGINES}/ollama_runner.py" "{real}" "$@"\n')
    front.chmod(0o755)
    recipe = f"FROM {INSTALLED}/model/model.gguf\nRENDERER qwen3.5\nPARSER qwen3.5\n"
    (server.folder / "Modelfile").write_text(recipe)
    create = [real, "create", MODEL]
    subprocess.run(
        create, env=server.environment, cwd=server.folder, check=True, capture_output=True
    )


def _llama_cpp(server):
    (packages,) = INSTALLED.glob("engines/lib/python*/site-packages")
    server.start(
        *(INSTALLED / "llama_cpp/bin/llama-server", "-m", INSTALLED / "model/model.gguf"),
        *("--alias", MODEL, "--host", "127.0.0.1", "--port", server.port, "-c", WINDOW),
        *("-t", 1, "-np", 1, "--temp", 0, "--jinja", "--offline", "--no-warmup"),
        *("--no-cache-prompt", "--cache-ram", 0),
        ready="/health",
        LD_PRELOAD=INSTALLED / "llama_shim" / "llama_shim.so",
        PYTHONPATH=f"{ENGINES}:{packages}",
    )


STARTERS = {"vllm": _vllm, "sglang": _sglang, "ollama": _ollama, "llama.cpp": _llama_cpp}


@contextmanager
def running(name):
    """Start a server, which may run only where nothing but loopback exists."""
    if [interface for _, interface in socket.if_nameindex()] != ["lo"]:
        raise RuntimeError("the servers run only in a namespace without a network")
    with tempfile.TemporaryDirectory() as folder:
        server = Server(name, Path(folder))
        server.say("Hello.")
        try:
            STARTERS[name](server)
            yield server
        finally:
            server.stop()


if __name__ == "__main__":
    with running(sys.argv[1]) as started:
        found_at = {"SERVER_URL": started.url, "SCRIPT_DIR": str(started.folder)}
        sys.exit(subprocess.call(sys.argv[2:], env=os.environ | found_at))
