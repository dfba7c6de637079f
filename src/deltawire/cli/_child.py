"""Running a program beside a gateway, so that the two behave as the program would alone.

The gateway runs in a thread, and the main thread waits for the program. The program has the
terminal. Ctrl-C there reaches both processes, and an agent takes it to mean "stop this turn". So
no signal ends this process: it passes each on, and ends only when the program has.
"""

import ctypes
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import BinaryIO

import uvicorn

from deltawire.cli._serving import SERVER_OPTIONS, tune_process
from deltawire.gateway import Gateway

# Once the program has ended, no one waits for a reply. This only lets the log and the store finish.
STOP_SECONDS = 5.0

_FROM_KEYS = ("SIGINT", "SIGQUIT")
_PASSED_ON = (*_FROM_KEYS, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_PR_SET_PDEATHSIG = 1


@contextmanager
def serving(gateway: Gateway, listener: socket.socket) -> Iterator[None]:
    """Serve in a thread. The socket already listens, so a client need not wait for the start."""
    config = uvicorn.Config(gateway, log_config=None, timeout_graceful_shutdown=0, **SERVER_OPTIONS)
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(STOP_SECONDS)


class Child:
    """A program to which this process passes its signals. Starting it may raise OSError."""

    def __init__(self, command: Sequence[str], variables: Mapping[str, str]) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._early: list[int] = []  # the signals that came while it was being started
        for number in (getattr(signal, name) for name in _PASSED_ON if hasattr(signal, name)):
            # A signal that is ignored, as under `nohup`, stays so for the program too.
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._pass_on)
        if sys.platform != "win32":
            # If this were inherited as ignored, every exit status would be lost and read as 0.
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        # The user's descriptors go along, as for `<(command)`. Python's own are never inherited.
        self._process = subprocess.Popen(
            command, env=variables, close_fds=False, preexec_fn=_ending_with_parent()
        )
        for number in self._early:
            self._process.send_signal(number)

    def wait(self) -> int:
        """Return the program's exit status, which is 128 and the number if a signal ended it."""
        assert self._process is not None
        status = self._process.wait()
        return status if status >= 0 else 128 - status

    def _pass_on(self, number: int, frame: object) -> None:
        if self._process is None:
            self._early.append(number)
        # The terminal has sent it to the program too, and a second Ctrl-C makes an agent quit.
        elif not (signal.Signals(number).name in _FROM_KEYS and _is_in_foreground()):
            self._process.send_signal(number)


def _ending_with_parent() -> Callable[[], object] | None:
    """Return the call by which a program gets SIGTERM if this process is killed, on Linux.

    SIGKILL cannot be passed on, and would leave an agent running with no gateway.
    """
    if sys.platform != "linux":
        return None
    return partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM))


def leave_terminal(log: BinaryIO) -> None:
    """Send all that this process may yet write, a traceback included, to the log."""
    for stream in (sys.stdout, sys.stderr):
        if stream:
            os.dup2(log.fileno(), stream.fileno())
    tune_process()  # only now, since the program would have inherited the limit on open files


def _is_in_foreground() -> bool:
    """Whether a key pressed at a terminal sends its signal to this process and the program."""
    if sys.platform == "win32":
        return True
    with suppress(OSError), open(os.ctermid(), "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
