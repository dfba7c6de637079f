"""The processes of `deltawire serve`, and how they reload the config on SIGHUP.

With one worker, the gateway runs in this process. With several, a `Supervisor` binds the socket and
starts the workers, and each of them builds a gateway of its own.

A reload must neither cut a stream nor let a bad file take the service down. So the supervisor first
proves that the new files work, and only then passes the signal on. Each worker swaps its config in
place, and open requests end under the old one. A config that fails is logged, and the old one
stays.

SIGTERM must end the gateway whatever is stuck. So no process waits for the reader of its output,
and one that is still there `EXIT_SECONDS` after its drain exits without cleaning up.
"""

import asyncio
import gc
import logging
import os
import signal
import sys
import threading
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import uvicorn
from uvicorn.supervisors import Multiprocess

from deltawire.cli._io import printable
from deltawire.gateway import Config, Gateway
from deltawire.gateway._counters import SharedCounts, SharedSlots
from deltawire.gateway._direct import DirectProtocol
from deltawire.gateway._log import LogFile, QueuedText
from deltawire.gateway._metrics import Metrics
from deltawire.gateway._resources import Resources
from deltawire.gateway._toml import FileReader, read_text

# Longer than the minute for which load balancers commonly reuse a connection.
KEEP_ALIVE_SECONDS = 75
EXIT_SECONDS = 8.0
# uvicorn applies this in each process, before it logs anything.
_LOGGING = uvicorn.config.LOGGING_CONFIG | {
    "handlers": {
        name: {"()": f"{__name__}._error_handler", "formatter": name}
        for name in uvicorn.config.LOGGING_CONFIG["handlers"]
    }
}
# The arguments for uvicorn's `Config` that no flag changes.
SERVER_OPTIONS: dict[str, Any] = {
    "http": DirectProtocol,
    "ws": "none",
    "lifespan": "on",
    "access_log": False,
    "proxy_headers": False,
    "server_header": False,
    "timeout_keep_alive": KEEP_ALIVE_SECONDS,
}

logger = logging.getLogger("uvicorn.error")

ConfigLoader = Callable[
    [FileReader], Config
]  # gives the config, with the flags applied and checked


def run_alone(gateway: Gateway, load: ConfigLoader, args: Namespace) -> None:
    """Serve in this process."""
    _prepare_process(gateway, load)
    # After draining, uvicorn raises the signal again, and a drained exit is a clean one.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    uvicorn.run(gateway, **_options(args))


def proven_files(load: ConfigLoader) -> dict[Path, str]:
    """Load the config and open its resources as a trial. Return the text of each file read."""
    files: dict[Path, str] = {}
    Resources(load(lambda path: files.setdefault(path, read_text(path)))).close()
    return files


class Supervisor(Multiprocess):
    """Passes SIGHUP on to the workers. uvicorn would restart them, which cuts long streams."""

    def __init__(self, files: dict[Path, str], load: ConfigLoader, args: Namespace) -> None:
        # A worker that replaces another starts from the last good files, whatever is now on disk.
        self._files, self._load = files, load
        shared = (SharedSlots(), SharedCounts()) if os.name == "posix" else None
        app = partial(_worker, files, load, shared)
        config = uvicorn.Config(app, factory=True, **_options(args))
        super().__init__(config, sockets=[config.bind_socket()])
        signal.signal(signal.SIGTERM, partial(self._on_term, args.drain))

    def _on_term(self, drain: float, *_: object) -> None:
        """Queue the signal as uvicorn does, which then waits for its workers without a limit."""
        self.signal_queue.append(signal.SIGTERM)
        _exit_after(drain + EXIT_SECONDS + 1, self._kill_workers)

    def _kill_workers(self) -> None:
        for worker in self.processes:
            worker.process.kill()

    def terminate_all(self) -> None:
        """Stop listening too, or new clients and `/ready` would hang during the drain."""
        for listener in self.sockets:
            listener.close()
        super().terminate_all()

    def handle_hup(self) -> None:
        with _keeping_the_old_config():
            files = proven_files(self._load)
            self._files.clear()
            self._files.update(files)
            # A worker that has no handler yet is ended by the signal, and replaced.
            for worker in self.processes:
                if worker.pid and worker.exitcode is None:
                    os.kill(worker.pid, signal.SIGHUP)


def _options(args: Namespace) -> dict[str, Any]:
    """Return the arguments for uvicorn's `Config`."""
    return SERVER_OPTIONS | {
        "host": args.host,
        "port": args.port,
        "workers": args.workers,
        "timeout_graceful_shutdown": args.drain,
        "log_config": _LOGGING,
    }


def _queued_errors() -> QueuedText:
    """Return `sys.stderr`, after replacing it with one that never blocks."""
    errors = sys.stderr if isinstance(sys.stderr, QueuedText) else QueuedText(sys.stderr)
    sys.stderr = errors
    return errors


def _error_handler() -> logging.Handler:
    return logging.StreamHandler(_queued_errors())


def _exit_after(seconds: float, last_step: Callable[[], None] = lambda: None) -> None:
    """End this process with the status 1 if it is still running after so long."""

    def give_up() -> None:
        logger.error("Gave up waiting for a clean exit [%d]", os.getpid())
        last_step()
        os._exit(1)

    timer = threading.Timer(seconds, give_up)
    timer.daemon = True
    timer.start()


def _worker(
    files: dict[Path, str], load: ConfigLoader, shared: tuple[SharedSlots, SharedCounts] | None
) -> Gateway:
    """Build the gateway of one worker process, from the files that the supervisor has proven."""
    gateway = Gateway(load(files.__getitem__))
    if shared:
        gateway._service.metrics, gateway._service.shares.memory = Metrics(shared[0]), shared[1]
    _prepare_process(gateway, load)
    return gateway


@contextmanager
def _keeping_the_old_config() -> Iterator[None]:
    """Log an exception from a reload in place of raising it."""
    try:
        yield
    except Exception as error:
        logger.error("Kept the old config: %s", printable(str(error)))


def _reload_on_hangup(gateway: Gateway, load: ConfigLoader) -> None:
    """Have SIGHUP reload the gateway. Reloads run one at a time, in the order of their signals."""
    in_order = asyncio.Lock()

    async def reload() -> None:
        async with in_order:
            with _keeping_the_old_config():
                await gateway.reload(await asyncio.to_thread(load, read_text))
                logger.info("Reloaded the config [%d]", os.getpid())

    def on_hangup(*_: object) -> None:
        with suppress(RuntimeError):  # There is no loop before the start or after the drain.
            loop = asyncio.get_running_loop()
            asyncio.run_coroutine_threadsafe(reload(), loop)

    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, on_hangup)


def _prepare_process(gateway: Gateway, load: ConfigLoader) -> None:
    """Set up a serving process: its reloading, its log, and Python's settings for many streams."""
    _reload_on_hangup(gateway, load)
    service = gateway._service
    service.log_file = LogFile(sys.stdout, partial(service.metrics.count_dropped_lines, "stdout"))
    _queued_errors().log.on_drop = partial(service.metrics.count_dropped_lines, "stderr")
    service.after_drain = partial(_exit_after, EXIT_SECONDS)
    tune_process()


def tune_process() -> None:
    """Change Python's and the system's settings to suit a process that serves many streams."""
    # While a thread converts a large request, each of our callbacks waits this long for the GIL.
    sys.setswitchinterval(0.0002)
    # A full collection would otherwise walk every imported module while all streams wait.
    gc.freeze()
    # Requests leave no cycles, and at the usual threshold a large one sets off several collections.
    gc.set_threshold(20_000)
    # Each stream takes two descriptors, and the usual soft limit is 1,024.
    with suppress(ImportError, OSError, ValueError):
        import resource

        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
