"""Gateways as real processes on loopback, one worker each, in front of one upstream."""

import ctypes
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from http.client import HTTPConnection
from importlib.util import find_spec
from pathlib import Path

from benchmarks.peers import LITELLM_OFFLINE, ROSETTA_FORMATS
from tests.support import PATHS
from tests.support.peers import free_port, nginx_config

RELAY = "bare relay"
RUST = ("Switchyard", "TensorZero")
COMPILED = (*RUST, "nginx")
IN_PYTHON = (RELAY, "llm-rosetta", "LiteLLM")
UNTRANSLATING = (RELAY, "nginx", "direct")
# Our own gateway under other settings.
VARIANTS = {
    "cache off": ["--cache-bytes", "0"],
    "four workers": ["--workers", "4"],
    "SQLite store": ["--store", "store.db"],
}
# Each gateway has a model of the same name for each protocol of the upstream.
MODELS = ("chat", "messages")
KEY = (
    "sk-benchmark-0123456789abcdefghijklmnopqrstuvwxyz"  # long, as Switchyard blanks it in replies
)
RUST_SETTINGS = {"TOKIO_WORKER_THREADS": "1", "RUST_LOG": "warn", "DO_NOT_TRACK": "1"}


@dataclass
class Worker:
    name: str
    process: subprocess.Popen
    port: int
    log: Path

    def cpu_seconds(self):
        """User and system time of all its threads and worker processes."""
        clock, seconds = ctypes.c_int(), 0.0
        for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
            with suppress(ProcessLookupError):
                if os.getpgid(pid) == self.process.pid:
                    assert ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) == 0
                    seconds += time.clock_gettime(clock.value)
        return seconds

    def resident_bytes(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return 1024 * int(re.search(r"VmRSS:\s*(\d+)", status)[1])

    def url(self, protocol):
        root = "/openai/v1" if self.name == "TensorZero" else "/v1"
        return f"http://127.0.0.1:{self.port}{root}{PATHS[protocol]}"

    def await_start(self):
        deadline = time.monotonic() + 90
        while self.process.poll() is None and time.monotonic() < deadline:
            if chosen := re.search(r"^chose http://[^:]+:(\d+)", self.log.read_text(), re.M):
                self.port = int(chosen[1])
            with suppress(ConnectionRefusedError), socket.socket() as attempt:
                return attempt.connect(("127.0.0.1", self.port))
            time.sleep(0.1)
        raise RuntimeError(f"a gateway did not start:\n{self.log.read_text()}")


def model_for(name, upstream):
    return f"tensorzero::model_name::{upstream}" if name == "TensorZero" else upstream


def _program(name):
    return shutil.which(name, path=f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin")


def _hosting(module, code):
    """The command for a server that comes inside a wheel. It runs only where it cannot call out."""
    is_cut_off = [name for _, name in socket.if_nameindex()] == ["lo"]
    python = sys.executable if is_cut_off and find_spec(module) else None
    return [python, "-u", "-c", f"{code}; import signal; signal.pause()"]


def _deltawire(folder, upstream, port, options=()):
    route = '[[routes]]\nmodel = "{0}"\nupstreams = [{{url = "{1}", protocol = "{0}"}}]\n'
    (folder / "routes.toml").write_text("".join(route.format(m, upstream) for m in MODELS))
    serve = ["serve", "--config", "routes.toml", "--port", port, *options]
    return [sys.executable, "-m", "deltawire", *serve]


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


def _switchyard(folder, upstream, port):
    lines = ["schema_version = 1"]
    for m, form in zip(MODELS, ("openai_chat", "anthropic_messages"), strict=True):
        server = f'base_url = "{upstream}/v1", api_key_env = "MOCK_KEY"'
        lines.append(f'llm_clients.{m} = {{format = "{form}", {server}}}')
        lines.append(f'targets.{m} = {{id = "{m}", llm_client = "{m}"}}')
        lines.append(f'routes.{m} = {{id = "{m}", type = "passthrough", target = "{m}"}}')
    (folder / "switchyard.toml").write_text("\n".join(lines))
    code = f"from switchyard_rust.server import Server; server = Server('switchyard.toml', {port})"
    return _hosting("switchyard_rust", code)


def _tensorzero(folder, upstream, port):
    lines = ["gateway.disable_pseudonymous_usage_analytics = true"]
    lines.append("gateway.observability.enabled = false")
    for m, kind in zip(MODELS, ("openai", "anthropic"), strict=True):
        server = f'api_base = "{upstream}/v1/", api_key_location = "env::MOCK_KEY"'
        lines.append(f'models.{m}.routing = ["mock"]')
        lines.append(
            f'models.{m}.providers.mock = {{type = "{kind}", model_name = "{m}", {server}}}'
        )
    (folder / "tensorzero.toml").write_text("\n".join(lines))
    code = (
        "from tensorzero import _start_http_gateway as start;"
        "server = start(config_file='tensorzero.toml', clickhouse_url=None, postgres_url=None,"
        "valkey_url=None, async_setup=False); print('chose', server.base_url)"
    )
    return _hosting("tensorzero", code)


def _nginx(folder, upstream, port):
    scheme, _, address = upstream.partition("://")
    servers = f"""upstream mock {{ server {address}; keepalive 256; }}
        server {{ listen 127.0.0.1:{port} backlog=2048; client_body_buffer_size 1m;
            location / {{ proxy_pass {scheme}://mock; proxy_set_header connection ""; }} }}"""
    (folder / "nginx.conf").write_text(nginx_config(servers))
    return [_program("nginx"), "-e", "stderr", "-p", folder, "-c", "nginx.conf"]


_COMMANDS = {"deltawire": _deltawire, RELAY: _relay, "llm-rosetta": _rosetta, "LiteLLM": _litellm}
_COMMANDS |= {"Switchyard": _switchyard, "TensorZero": _tensorzero, "nginx": _nginx}
_COMMANDS |= {name: partial(_deltawire, options=options) for name, options in VARIANTS.items()}


@contextmanager
def running(folder, upstream, names, ca_file=None):
    """The workers by name. A peer that is not installed is None."""
    kept = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    environment = {**kept, **LITELLM_OFFLINE, **RUST_SETTINGS, "HOME": str(folder), "MOCK_KEY": KEY}
    environment |= {"SSL_CERT_FILE": str(ca_file)} if ca_file else {}
    workers = dict.fromkeys(names)
    with ExitStack() as stack:
        for name in names:
            port, log = free_port(), folder / f"{name}.log"
            command = _COMMANDS[name](folder, upstream, str(port))
            if command[0]:
                output = stack.enter_context(log.open("wb"))
                process = subprocess.Popen(
                    command,
                    cwd=folder,
                    env=environment,
                    stdout=output,
                    stderr=output,
                    process_group=0,
                )
                stack.callback(process.wait)
                stack.callback(_kill, process)
                workers[name] = Worker(name, process, port, log)
        for worker in filter(None, workers.values()):
            worker.await_start()
        yield workers
        if ours := workers.get("deltawire"):
            _check_metrics(ours)


def _kill(process):
    """End a gateway with the workers that it started, which are all in its own process group."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def _check_metrics(worker):
    """The targets are for a gateway that counts its requests."""
    with closing(HTTPConnection("127.0.0.1", worker.port, timeout=30)) as connection:
        has_served = '"state":' in worker.log.read_text()
        connection.request("GET", "/metrics")
        assert b"deltawire_requests_total{" in connection.getresponse().read() or not has_served
