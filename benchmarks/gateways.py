"""Gateways as real processes on loopback, one worker each, in front of one upstream."""

import ctypes
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from benchmarks.peers import LITELLM_OFFLINE, ROSETTA_FORMATS

RELAY = "bare relay"
# Each gateway has a model of the same name for each protocol of the upstream.
MODELS = ("chat", "messages")
KEY = "sk-benchmark"


@dataclass
class Worker:
    process: subprocess.Popen
    port: int
    log: Path

    def cpu_seconds(self):
        """User and system time of all its threads."""
        clock = ctypes.c_int()
        assert ctypes.CDLL(None).clock_getcpuclockid(self.process.pid, ctypes.byref(clock)) == 0
        return time.clock_gettime(clock.value)

    def await_start(self):
        deadline = time.monotonic() + 90
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(ConnectionRefusedError), socket.socket() as attempt:
                return attempt.connect(("127.0.0.1", self.port))
            time.sleep(0.1)
        raise RuntimeError(f"a gateway did not start:\n{self.log.read_text()}")


def _program(name):
    return shutil.which(name, path=Path(sys.executable).parent) or shutil.which(name)


def _deltawire(folder, upstream, port):
    route = '[[routes]]\nmodel = "{0}"\nupstreams = [{{url = "{1}", protocol = "{0}"}}]\n'
    (folder / "routes.toml").write_text("".join(route.format(m, upstream) for m in MODELS))
    return [sys.executable, "-m", "deltawire", "serve", "--config", "routes.toml", "--port", port]


def _relay(folder, upstream, port):
    return [sys.executable, Path(__file__).with_name("bare_relay.py"), upstream, port]


def _rosetta(folder, upstream, port):
    bases = {"chat": f"{upstream}/v1", "messages": upstream}
    config = {
        "providers": {ROSETTA_FORMATS[m]: {"api_key": KEY, "base_url": bases[m]} for m in MODELS},
        "models": {model: ROSETTA_FORMATS[model] for model in MODELS},
        "server": {"open_on_no_keys": True, "admin_password": KEY},
    }
    (folder / "rosetta.json").write_text(json.dumps(config))
    options = ["--config", "rosetta.json", "--host", "127.0.0.1", "--port", port, "--no-banner"]
    return [_program("llm-rosetta-gateway"), *options]


def _litellm(folder, upstream, port):
    parameters = {
        "chat": {
            "model": "hosted_vllm/chat",
            "api_base": f"{upstream}/v1",
            "use_chat_completions_api": True,
        },
        "messages": {"model": "anthropic/messages", "api_base": upstream},
    }
    models = [{"model_name": m, "litellm_params": parameters[m] | {"api_key": KEY}} for m in MODELS]
    config = {"model_list": models, "general_settings": {"master_key": KEY}}
    (folder / "litellm.yaml").write_text(json.dumps(config))
    return [_program("litellm"), "--config", "litellm.yaml", "--host", "127.0.0.1", "--port", port]


_COMMANDS = {"deltawire": _deltawire, RELAY: _relay, "llm-rosetta": _rosetta, "LiteLLM": _litellm}


@contextmanager
def running(folder, upstream):
    """The workers by name. A peer that is not installed is None."""
    kept = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    environment = {**kept, **LITELLM_OFFLINE, "HOME": str(folder)}
    workers = dict.fromkeys(_COMMANDS)
    with ExitStack() as stack:
        for name, prepare in _COMMANDS.items():
            with socket.create_server(("127.0.0.1", 0)) as free:
                port = free.getsockname()[1]
            command, log = prepare(folder, upstream, str(port)), folder / f"{name}.log"
            if command[0]:
                output = stack.enter_context(log.open("wb"))
                process = subprocess.Popen(
                    command, cwd=folder, env=environment, stdout=output, stderr=output
                )
                stack.callback(process.wait)
                stack.callback(process.kill)
                workers[name] = Worker(process, port, log)
        for worker in filter(None, workers.values()):
            worker.await_start()
        yield workers
